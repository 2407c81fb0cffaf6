"""The tool calls that models asked for, and what became of each."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ageval.core.records import Call
from ageval.core.values import as_list, to_plain
from ageval.instrument.recorder.tree import Execution, ToolRun


@dataclass(slots=True, eq=False)
class Asked:
    """One tool call in a model's reply."""

    name: str
    args: Any
    batch: int
    rank: int
    execution: Execution  # in which it was asked
    within: ToolRun | None  # the tool in which it was


class AskedCalls:
    """The requests of one attempt, by their ids. One is open until something deals with it."""

    def __init__(self) -> None:
        self.known: dict[str | None, Asked] = {}
        self.open: dict[str | None, Asked] = {}
        self._batches = self._ranks = 0

    def add(self, calls: list[Any], execution: Execution, within: ToolRun | None) -> None:
        self._batches += 1
        for call in calls:
            self._ranks += 1
            asked = self.known[call["id"]] = Asked(
                call["name"], to_plain(call["args"]), self._batches, self._ranks, execution, within
            )
            if not call.get("malformed"):  # an answer to such a call only asks for another
                self.open[call["id"]] = asked

    def reserve(self, batches: int, ranks: int) -> tuple[int, int]:
        """Set numbers aside for replayed calls, and return the last batch and rank before them."""
        before = self._batches, self._ranks
        self._batches += batches
        self._ranks += ranks
        return before

    def claim(self, call: Call, call_id: str | None, within: ToolRun | None) -> bool:
        """Close the request that a LangChain tool serves. A node may have passed it no id."""
        if call_id is not None and call_id in self.known:
            self.open.pop(call_id, None)
            return True
        alike = [
            key
            for key, each in self.open.items()
            if (each.name, each.within) == (call.name, within)
        ]
        if alike:
            del self.open[min(alike, key=lambda key: self.open[key].args != call.args)]
        return bool(alike)

    def answered_in(self, written: Any) -> Iterator[tuple[Asked, Any]]:
        """Close the requests that these messages answer, and yield those that had no error."""
        # Some models use an id again, so an earlier answer is to another call.
        asked_later: set[str] = set()
        for message in reversed(as_list(written)):
            fields = _fields_of(message)
            if isinstance(calls := fields.get("tool_calls"), list):
                asked_later.update(str(_fields_of(call).get("id")) for call in calls)
            call_id = fields.get("tool_call_id")
            if isinstance(call_id, str) and call_id in self.open and call_id not in asked_later:
                request = self.open.pop(call_id)
                if fields.get("status") != "error":
                    yield request, to_plain(fields.get("content"))


def requests_in(message: Any) -> list[Any]:
    """Return all the tool calls that a LangChain message asks for."""
    return [*getattr(message, "tool_calls", ()), *malformed_calls(message)]


def malformed_calls(message: Any) -> list[dict[str, Any]]:
    """Return the calls whose arguments are not JSON, with that text as the argument `input`."""
    invalid = getattr(message, "invalid_tool_calls", ())
    return [
        {"id": None, **call, "args": {"input": call.get("args")}, "malformed": True}
        for call in invalid
        if call.get("name")
    ]


def _fields_of(message: Any) -> dict[str, Any]:
    return message if isinstance(message, dict) else getattr(message, "__dict__", {})
