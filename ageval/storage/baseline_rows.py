"""A case's attempts as rows: one for each step, call, check and message, to be read in a diff.

A row's first key says what it is. After the first attempt, only the rows that differ are written.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any

Row = dict[str, Any]
_CALLS = ("model", "tool", "retriever")
_WITH_FIELDS = ("trial", "check", "step", *_CALLS, "message")
_OF_A_CALL: tuple[str, ...] = ("defaults", "result", "given")
_OF_ANY_SCORE = ("check", "passed", "scale")


def rows_of(attempts: list[Row]) -> Iterator[Row]:
    first, *others = (list(_rows(each)) for each in attempts)
    yield from first
    usual = list(map(_as_in_a_later_trial, first))
    for trial, rows in enumerate(others, 2):
        if list(map(_kind, rows)) != list(map(_kind, usual)):
            yield from ({"trial": trial, "whole": True}, *rows)
            continue
        yield {"trial": trial}
        for (_, nth), row, other in zip(_places(rows), rows, usual, strict=True):
            yield from [row | {"nth": nth}] if row != other else ()


def attempts_of(rows: list[Row]) -> list[Row]:
    trials: list[list[Row]] = [[]]
    for row in rows:
        if _kind(row) == "trial":
            trials.append([] if row.get("whole") else list(map(_as_in_a_later_trial, trials[0])))
        elif "nth" in row:
            at = _places(trials[-1]).index((_kind(row), row["nth"]))
            trials[-1][at] = _without(row, "nth")
        else:
            trials[-1].append(row)
    return list(map(_attempt, trials))


def _kind(row: Row) -> str:
    """Its first key as it was written, though a formatter may have sorted them since."""
    return next(key for key in (*_WITH_FIELDS, *row) if key in row and key != "nth")


def _places(rows: list[Row]) -> list[tuple[str, int]]:
    """Each row as the nth of its kind, which a new row of another kind does not shift."""
    seen: Counter[str] = Counter()
    places = []
    for kind in map(_kind, rows):
        seen[kind] += 1
        places.append((kind, seen[kind]))
    return places


def _without(row: Row, *keys: str) -> Row:
    return {key: value for key, value in row.items() if key not in keys}


def _as_in_a_later_trial(row: Row) -> Row:
    if _kind(row) == "check":
        return {key: value for key, value in row.items() if key in _OF_ANY_SCORE}
    return _without(row, "digests")


def _rows(attempt: Row) -> Iterator[Row]:
    yield {"status": attempt["status"]}
    yield from attempt.get("scores", ())
    yield from _call_rows(attempt.get("outside", ()))
    for step in attempt.get("steps", ()):
        yield {"step": step["node"]} | _without(step, "node", "calls")
        yield from _call_rows(step.get("calls", ()))
    for message in attempt.get("transcript", ()):
        yield {"message": message.get("role")} | _without(message, "role")
    rest = _without(attempt, "case", "trial", "status", "scores", "outside", "steps", "transcript")
    yield from ({key: value} for key, value in rest.items())


def _call_rows(calls: list[Row]) -> Iterator[Row]:
    for call in calls:
        yield {call["kind"]: call["name"]} | _without(call, "kind", "name", *_OF_A_CALL)
        yield from ({key: call[key]} for key in _OF_A_CALL if key in call)


def _attempt(rows: list[Row]) -> Row:
    attempt: Row = {"scores": [], "outside": [], "steps": [], "transcript": []}
    calls = attempt["outside"]
    for row in rows:
        kind = _kind(row)
        if kind == "check":
            attempt["scores"].append(row)
        elif kind == "step":
            attempt["steps"].append({"node": row[kind], "calls": (calls := [])} | row)
        elif kind in _CALLS:
            calls.append({"kind": kind, "name": row[kind]} | row)
        elif kind in _OF_A_CALL:
            calls[-1] |= row
        elif kind == "message":
            role = {"role": row[kind]} if row[kind] else {}
            attempt["transcript"].append(role | _without(row, kind))
        else:
            attempt |= row
    return attempt
