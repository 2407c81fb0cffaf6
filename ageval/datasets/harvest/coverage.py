"""Which behaviours a golden set covers already, told without running it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from ageval.core.cases import Case, derive_case_id
from ageval.core.values import as_list, canonical_json, to_plain
from ageval.datasets.harvest.behaviours import Behaviour
from ageval.datasets.harvest.threads import Thread

_Tools = tuple[bool, tuple[str, ...]]  # whether a turn is a follow-up, and the tools that it calls


class Coverage:
    """A harvested case names its behaviours. Any other is known by its inputs or its `tools`."""

    def __init__(self, cases: Sequence[Case]) -> None:
        self._named = {str(key) for case in cases for key in _named_by(case)}
        written = [case for case in cases if not _named_by(case)]
        self._by_gist: dict[str, Counter[tuple[str, ...]]] = {
            _gist(case.inputs, case.resume): Counter() for case in written
        }
        self._checked = {tools for case in written for tools in _checked_by(case)}
        self._by_tools: dict[_Tools, set[str]] = defaultdict(set)

    def add(self, thread: Thread, behaviours: Sequence[Behaviour]) -> None:
        if not self._by_gist:
            return
        answers = [answer for turn in thread.turns for answer in turn.answers]
        gist = _gist([turn.input for turn in thread.turns], answers)
        if gist in self._by_gist and not any(each.is_error for each in behaviours):
            self._by_gist[gist][tuple(each.key for each in behaviours)] += 1
        for each in behaviours:
            tools = (each.is_follow_up, each.tools)
            if tools in self._checked and each.ending == "done" and not each.failed:
                self._by_tools[tools].add(each.key)

    def keys(self) -> set[str]:
        """Inputs stand for what they usually led to, and tools for the only route with them."""
        usual = [max(seen, key=seen.__getitem__) for seen in self._by_gist.values() if seen]
        return self._named.union(*usual, *(k for k in self._by_tools.values() if len(k) == 1))


def _named_by(case: Case) -> list[Any]:
    return as_list(case.meta.get("behaviours")) if isinstance(case.meta, dict) else []


def _gist(inputs: list[Any], answers: Sequence[Any]) -> str:
    return derive_case_id(inputs) + canonical_json(to_plain(answers))


def _checked_by(case: Case) -> Iterator[_Tools]:
    for at, checks in enumerate([turn.checks for turn in case.turns] or [case.checks]):
        for calls in (check.get("tools") for check in checks):
            if isinstance(calls, list):
                yield at > 0, tuple(c if isinstance(c, str) else c["name"] for c in calls)
