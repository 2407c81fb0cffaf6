"""An agent that is a node of another graph."""

from langgraph.graph import START, MessagesState, StateGraph

from .parts import prebuilt_agent
from .tools import TOOLS

builder = StateGraph(MessagesState)
builder.add_node("greet", lambda state: {"messages": []})
builder.add_node("desk", prebuilt_agent(list(TOOLS.values())))
builder.add_edge(START, "greet")
builder.add_edge("greet", "desk")
target = builder.compile()
