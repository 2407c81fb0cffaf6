"""Saying why a recording cannot answer a request."""

import re
from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any

from ageval.core.errors import Unscored
from ageval.core.values import MISSING, brief, canonical_json, digest
from ageval.environment.cassette.file import Recording

_CONTEXT = 24  # characters of common text around a difference
_SHOWN = 3
_CANDIDATES = 200
_WORD = re.compile(r"\w+")
_NUMBERED = re.compile(r"\w*\d\w*")
_RECORD = "Run with --record to add it."
_MASK = " If that text is new in every run, first add a pattern for it to [replay] mask."

Leaves = dict[str, Any]


class Miss(Unscored):
    """A call that the recording cannot answer. Those with one `cause` are reported as one."""

    def __init__(self, reason: str, cause: Any = None) -> None:
        super().__init__(f"replay miss: {reason}")
        self.cause = digest(cause or reason)


def explain(
    recording: Recording, request: str, asked: dict[str, Any], case: str, trial: int
) -> Miss:
    what = f"{asked['kind']} {asked['name']}"
    if (request, trial) in recording.entries:
        return Miss(f"{what} is asked the same more often than was recorded. {_RECORD}")
    if request in recording.requests:
        return Miss(f"this call to {what} was not recorded for attempt {trial + 1}. {_RECORD}")
    now = dict(_leaves(asked))
    alike = {key: each for key, each in recording.requests.items() if _akin(each, asked)}
    own = sorted(recording.of_case.get(case, set()) & alike.keys())
    recorded = [dict(_leaves(alike[key])) for key in (own or list(alike))[:_CANDIDATES]]
    if not recorded:
        return Miss(f"no call to {what} was recorded. {_RECORD}")
    nearest = min(recorded, key=lambda each: _distance(each, now))
    changes = [(p, nearest.get(p, MISSING), now.get(p, MISSING)) for p in _differing(nearest, now)]
    shown = [_change(*each) for each in changes[:_SHOWN]]
    shown += [f"and {len(changes) - _SHOWN} more"] if changes[_SHOWN:] else []
    reason = f"{'; '.join(shown)} ({what}, against the nearest recorded request). {_RECORD}"
    if case not in recording.of_case:  # how it differs from another case's request is no cause
        return Miss(reason, "a case that was not recorded")
    edits = sorted({_edit(*each) for each in changes})
    may_vary = any("#" in gone and "#" in come for _, gone, come in edits)
    return Miss(reason + _MASK * may_vary, [what, edits])


def _edit(path: str, old: Any, new: Any) -> tuple[str, tuple[str, ...], tuple[str, ...]]:
    """A difference as the words that went and came, so a template's filling is no part of it."""
    before, after = (
        _WORD.findall(
            each if isinstance(each, str) else "" if each is MISSING else canonical_json(each)
        )
        for each in (old, new)
    )
    gone, come = (
        {_NUMBERED.sub("#" if isinstance(new, str) else "0", word) for word in words}
        for words in (Counter(before) - Counter(after), Counter(after) - Counter(before))
    )
    return _NUMBERED.sub("#", path), tuple(sorted(gone)), tuple(sorted(come))


def _akin(one: dict[str, Any], other: dict[str, Any]) -> bool:
    same_name = other["kind"] == "model" or one.get("name") == other["name"]
    return bool(one.get("kind") == other["kind"] and same_name)


def _leaves(data: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if data and isinstance(data, dict | list):
        for key, item in data.items() if isinstance(data, dict) else enumerate(data):
            yield from _leaves(item, f"{path}.{key}" if path else str(key))
    else:
        yield path, data


def _differing(old: Leaves, new: Leaves) -> list[str]:
    return [path for path in new | old if old.get(path, MISSING) != new.get(path, MISSING)]


def _distance(old: Leaves, new: Leaves) -> float:
    words = (
        [str(side.get(path, "")).split() for side in (old, new)] for path in _differing(old, new)
    )
    return sum(1.1 - SequenceMatcher(None, one, other).quick_ratio() for one, other in words)


def _change(path: str, old: Any, new: Any) -> str:
    if path == "case":
        return "the case is new or edited"
    if isinstance(old, str) and isinstance(new, str):
        old, new = _around_difference(old, new)
    before, after = ("nothing" if each is MISSING else brief(each, 160) for each in (old, new))
    return f"{path}: {before} → {after}"


def _common(one: str, other: str) -> int:
    """The length of what both start with."""
    pairs = enumerate(zip(one, other, strict=False))
    return next((place for place, (a, b) in pairs if a != b), min(len(one), len(other)))


def _around_difference(old: str, new: str) -> tuple[str, str]:
    start = _common(old, new)
    end = _common(old[start:][::-1], new[start:][::-1])
    head, tail = max(0, start - _CONTEXT), max(0, end - _CONTEXT)
    one, other = ("…" * bool(head) + t[head : len(t) - tail] + "…" * bool(tail) for t in (old, new))
    return one, other
