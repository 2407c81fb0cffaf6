"""Threads from the databases of LangGraph's checkpointers, read with SQL and never by a saver."""
