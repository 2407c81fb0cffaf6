"""A thread of traffic as plain data, whichever source it came from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from ageval.core.diagnostics import Diagnostic

Ending = Literal["done", "paused", "error", "unfinished"]
Progress = Callable[[str, int, int], None]  # of a label, how much is done, and the total

# What a stored value of the wrong shape raises, wherever it is first looked at.
DAMAGE = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)


class Unusable(Exception):
    """A thread that cannot become a case. The message says why, of "it"."""


@dataclass(slots=True, eq=False)
class ToolCall:
    """A call that a model asked for or a node made, and what came of it."""

    name: str
    args: dict[str, Any]
    batch: int = 0  # calls that were asked for together have no order
    # "unsure": a node answered it, and the source does not say whether the tool ran.
    fate: Literal["asked", "ran", "unsure", "handed_off"] = "asked"
    result: Any = None
    raised: str | None = None  # as `Class: message`
    failed: bool = False  # it raised, or its result reports an error
    steers: bool = False  # it also wrote to the state, or chose the next node
    answers: list[Any] = field(default_factory=list)  # to interrupts inside it
    is_retriever: bool = False


@dataclass(slots=True)
class Turn:
    """One input, with all that the graph did about it."""

    input: Any
    nodes: list[str] = field(default_factory=list)
    calls: list[ToolCall] = field(default_factory=list)
    answers: list[Any] = field(default_factory=list)  # to interrupts
    ending: Ending = "done"
    last_node: str = ""  # where it paused or raised, if that is known
    error: str = ""  # as `Class: message`

    @property
    def made(self) -> list[ToolCall]:
        return [call for call in self.calls if call.fate != "asked"]


@dataclass(slots=True)
class Thread:
    """One conversation."""

    id: str
    turns: list[Turn]
    metadata: dict[str, Any] = field(default_factory=dict)
    credentials: list[str] = field(default_factory=list)  # the paths masked in its metadata

    @property
    def made(self) -> list[ToolCall]:
        return [call for turn in self.turns for call in turn.made]


@dataclass(frozen=True)
class Traffic:
    """An open source. A thread is read when it is wanted, so that few are in memory."""

    name: str  # free of passwords
    ids: Sequence[str]
    read: Callable[[str], Thread]
    diagnostics: Sequence[Diagnostic] = ()
