"""A graph with a ToolNode."""

from langgraph.prebuilt import ToolNode

from .parts import tool_loop
from .tools import TOOLS

target = tool_loop(ToolNode(list(TOOLS.values())))
