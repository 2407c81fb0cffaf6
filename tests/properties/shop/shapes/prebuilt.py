"""The library's own agent."""

from .parts import prebuilt_agent
from .tools import TOOLS

target = prebuilt_agent(list(TOOLS.values()))
