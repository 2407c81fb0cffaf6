"""A graph that answers the model's calls with plain functions."""

from langchain_core.messages import ToolMessage

from .parts import tool_loop
from .tools import FUNCTIONS


def act(state):
    replies = []
    for call in state["messages"][-1].tool_calls:
        result = FUNCTIONS[call["name"]](**call["args"])
        replies.append(ToolMessage(result, name=call["name"], tool_call_id=call["id"]))
    return {"messages": replies}


target = tool_loop(act)
