"""A LangGraph graph as a target."""
