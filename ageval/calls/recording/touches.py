"""The calls of an attempt that can reach a fixture's world, and which of them came first.

Such a call's recorded result holds only after the calls that it was recorded after.
"""

from dataclasses import dataclass
from typing import Any

from ageval.calls.recording.file import Entry
from ageval.calls.requests import Request
from ageval.values import digest


@dataclass(frozen=True, slots=True)
class Position:
    """Where in its graph a call is made."""

    superstep: tuple[str, Any]  # the namespace of its graph, and the number in that
    task: str
    is_asked: bool  # by a model, whose calls run side by side even in one task

    @classmethod
    def of(cls, request: Request, metadata: dict[str, Any]) -> "Position":
        task = metadata.get("langgraph_checkpoint_ns", "")
        superstep = task.rpartition("|")[0], metadata.get("langgraph_step")
        return cls(superstep, task, bool(task and request.call_id))

    def is_beside(self, other: "Position") -> bool:
        are_apart = self.task != other.task or (self.is_asked and other.is_asked)
        return self.superstep == other.superstep and are_apart


class Touches:
    """Those of one go at an attempt. Its tape's lock guards it."""

    def __init__(self) -> None:
        self._made: dict[str, Position] = {}
        self._presumed: dict[str, str] = {}  # a call that a result came after → that result's tool

    def before(self, position: Position) -> tuple[str, ...]:
        """Without those that run beside it, which end in another order each time."""
        return tuple(sorted(call for call, at in self._made.items() if not at.is_beside(position)))

    def add(self, entry: Entry, tool: str, position: Position) -> None:
        """A call is known by what it asked, and by the version of its tool."""
        self._made[digest([entry.request, entry.repeat, entry.depends], 4)] = position
        self._presumed |= dict.fromkeys(entry.after, tool)

    def led_to(self, entry: Entry) -> bool:
        return self._made.keys() >= set(entry.after)

    def unfounded(self) -> str | None:
        """A tool whose result came after a call that was never made."""
        absent = self._presumed.keys() - self._made.keys()
        return self._presumed[min(absent)] if absent else None
