"""Saying why a recording cannot answer a request."""

from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any

from ageval.calls.recording.file import Recording
from ageval.values import MISSING, brief

_CONTEXT = 24  # characters of common text around a difference
_SHOWN = 3
_CANDIDATES = 200

Leaves = dict[str, Any]


def explain(
    recording: Recording, request: str, asked: dict[str, Any], case: str, trial: int
) -> str:
    what = f"{asked['kind']} {asked['name']}"
    if (request, trial) in recording.entries:
        return f"{what} is asked the same more often than was recorded"
    if request in recording.requests:
        return f"this call to {what} was not recorded for attempt {trial + 1}"
    now = dict(_leaves(asked))
    alike = {key: each for key, each in recording.requests.items() if _akin(each, asked)}
    own = sorted(recording.of_case.get(case, set()) & alike.keys())
    recorded = [dict(_leaves(alike[key])) for key in (own or list(alike))[:_CANDIDATES]]
    if not recorded:
        return f"no call to {what} was recorded"
    nearest = min(recorded, key=lambda each: _distance(each, now))
    paths = _differing(nearest, now)
    shown = [_change(path, nearest.get(path, MISSING), now.get(path, MISSING)) for path in paths]
    more = f"; and {len(shown) - _SHOWN} more" if len(shown) > _SHOWN else ""
    return f"{'; '.join(shown[:_SHOWN])}{more} ({what}, against the nearest recorded request)"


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
