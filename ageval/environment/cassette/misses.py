"""Explaining why a recording cannot answer a request, by comparing it with the nearest one."""

import re
from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from ageval.core.errors import Unscored
from ageval.core.text import shorten_list
from ageval.core.values import MISSING, brief_pair, canonical_json, digest
from ageval.environment.cassette.recording import Recording

_VALUE_WIDTH = 100
_MAX_CHANGES_SHOWN = 3
_MAX_CANDIDATES = 200
# A value that differs adds this, less its similarity, so that even a near one costs something.
_COST_OF_CHANGE = 1.1
_WORD = re.compile(r"\w+")
_WORD_WITH_DIGIT = re.compile(r"\w*\d\w*")
_ANY_NUMBERED_WORD = "#"
_RECORD_ADVICE = "Run with --record to add it."
_MASK_ADVICE = "If that text is new in every run, first add a pattern for it to [replay] mask."

_ValuesByPath = dict[str, Any]


class Miss(Unscored):
    """A call that the recording cannot answer. Misses with the same `cause` are reported as one."""

    def __init__(self, reason: str, cause: Any = None) -> None:
        super().__init__(f"replay miss: {reason}")
        self.cause = digest(cause or reason)


class _RequestChange(NamedTuple):
    """One value in which a request differs from a recorded one. Either side may be `MISSING`."""

    path: str
    old: Any
    new: Any


def explain_miss(
    recording: Recording, request: str, asked: dict[str, Any], case: str, trial: int
) -> Miss:
    """Return the miss for a request that has no reply. `request` is the digest of `asked`."""
    callee = f"{asked['kind']} {asked['name']}"
    if (request, trial) in recording.calls:
        return Miss(f"{callee} is asked the same more often than was recorded. {_RECORD_ADVICE}")
    if request in recording.requests:
        return Miss(
            f"this call to {callee} was not recorded for attempt {trial + 1}. {_RECORD_ADVICE}"
        )
    candidates = _candidates(recording, asked, case)
    if not candidates:
        return Miss(f"no call to {callee} was recorded. {_RECORD_ADVICE}")

    current = dict(_flatten(asked))
    nearest = min(candidates, key=lambda candidate: _distance(candidate, current))
    changes = [
        _RequestChange(path, nearest.get(path, MISSING), current.get(path, MISSING))
        for path in _differing_paths(nearest, current)
    ]
    shown = "; ".join(shorten_list(map(_describe_change, changes), _MAX_CHANGES_SHOWN))
    reason = f"{shown} ({callee}, against the nearest recorded request). {_RECORD_ADVICE}"
    if case not in recording.requests_by_case:  # how it differs from another case is no cause
        return Miss(reason, "a case that was not recorded")
    edits = sorted(set(map(_word_edit, changes)))
    if any(_ANY_NUMBERED_WORD in gone and _ANY_NUMBERED_WORD in new for _, gone, new in edits):
        reason += f" {_MASK_ADVICE}"
    return Miss(reason, [callee, edits])


def _candidates(recording: Recording, asked: dict[str, Any], case: str) -> list[_ValuesByPath]:
    """Return the recorded requests to compare with: the case's own, if it has any of the kind."""
    similar = [key for key, other in recording.requests.items() if _is_comparable(other, asked)]
    own = sorted(recording.requests_by_case.get(case, set()).intersection(similar))
    keys = (own or similar)[:_MAX_CANDIDATES]
    return [dict(_flatten(recording.requests[key])) for key in keys]


def _is_comparable(recorded: dict[str, Any], asked: dict[str, Any]) -> bool:
    """Return whether two requests go to any two models, or to the same tool or retriever."""
    if recorded.get("kind") != asked["kind"]:
        return False
    return bool(asked["kind"] == "model" or recorded.get("name") == asked["name"])


def _flatten(data: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each innermost value with its dotted path. An empty list or mapping is one."""
    if not (data and isinstance(data, dict | list)):
        yield path, data
        return
    items = data.items() if isinstance(data, dict) else enumerate(data)
    for key, item in items:
        yield from _flatten(item, f"{path}.{key}" if path else str(key))


def _differing_paths(old: _ValuesByPath, new: _ValuesByPath) -> list[str]:
    return [path for path in new | old if old.get(path, MISSING) != new.get(path, MISSING)]


def _distance(old: _ValuesByPath, new: _ValuesByPath) -> float:
    costs = []
    for path in _differing_paths(old, new):
        old_words, new_words = str(old.get(path, "")).split(), str(new.get(path, "")).split()
        costs.append(_COST_OF_CHANGE - SequenceMatcher(None, old_words, new_words).quick_ratio())
    return sum(costs)


def _word_edit(change: _RequestChange) -> tuple[str, tuple[str, ...], tuple[str, ...]]:
    """Return a change as its path, the words that were removed, and those that were added.

    What a template was filled with is no part of that, so one edit looks the same in every case.
    """
    before, after = _count_words(change.old), _count_words(change.new)
    placeholder = _ANY_NUMBERED_WORD if isinstance(change.new, str) else "0"  # masks need text
    removed = {_WORD_WITH_DIGIT.sub(placeholder, word) for word in before - after}
    added = {_WORD_WITH_DIGIT.sub(placeholder, word) for word in after - before}
    path = _WORD_WITH_DIGIT.sub(_ANY_NUMBERED_WORD, change.path)
    return path, tuple(sorted(removed)), tuple(sorted(added))


def _count_words(value: Any) -> Counter[str]:
    if value is MISSING:
        return Counter()
    return Counter(_WORD.findall(value if isinstance(value, str) else canonical_json(value)))


def _describe_change(change: _RequestChange) -> str:
    path, old, new = change
    if path == "case":
        return "the case is new or edited"
    before, after = brief_pair(old, new, _VALUE_WIDTH)
    return f"{path}: {before} → {after}"
