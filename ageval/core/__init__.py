"""The records, settings and helpers that every other package builds on.

Start with `records`, which defines what a run consists of, and `cases`, which defines what it is
run on. Nothing here imports LangGraph or LangChain until a function needs them.
"""
