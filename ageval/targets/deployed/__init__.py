"""A graph on a LangGraph server as a target."""
