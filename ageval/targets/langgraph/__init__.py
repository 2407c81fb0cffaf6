"""A local LangGraph graph is the usual target. `graph.py` runs it, with the help of the rest."""
