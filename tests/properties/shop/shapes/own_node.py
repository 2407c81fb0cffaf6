"""A graph with a node of its own that runs the tools."""

from .calling import acall_tools, call_tools
from .options import IS_ASYNC
from .parts import tool_loop


def act(state):
    return {"messages": call_tools(state["messages"][-1].tool_calls)}


async def aact(state):
    return {"messages": await acall_tools(state["messages"][-1].tool_calls)}


target = tool_loop(aact if IS_ASYNC else act)
