"""Threads from files of traces. Each format has a small reader, and all give plain `Span`s."""
