"""A fault, as plain data that any process can plant."""

from dataclasses import dataclass
from typing import Literal

FaultKind = Literal["prompt", "tool_definition", "tool_result", "route", "node"]
EMPTIED, RENUMBERED = "emptied", "numbers changed"


@dataclass(frozen=True)
class InjectedFault:
    """One thing that is to go wrong."""

    kind: FaultKind
    node: str | None = None
    tool: str | None = None
    text: str = ""  # the sentence to leave out, or how a tool's result is spoilt
    turn: tuple[str, str] | None = None  # where a router would go, and where it goes instead
