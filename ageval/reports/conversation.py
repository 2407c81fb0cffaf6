"""One case as a conversation: what was said and called, on each side, lined up."""

from collections.abc import Collection, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Literal, NamedTuple

from ageval.core.answers import content_text
from ageval.core.records import Attempt, Call
from ageval.core.values import format_call
from ageval.reports.case_view import show


class Line(NamedTuple):
    """A message, or a call with its result."""

    kind: Literal["user", "model", "tool", "end"]
    speaker: str
    text: str
    result: str = ""


class Exchange(NamedTuple):
    """A line on each side, or None where that side has none to match."""

    lines: tuple[Line | None, ...]
    mark: Literal["", "first", "folded"]


def conversation(attempts: Sequence[Attempt], changed_tools: Collection[str]) -> list[Exchange]:
    """Empty unless a model's messages were seen. Of other tools, a differing call is noise."""
    if not all(each.transcript for each in attempts):
        return []
    rows = list(_aligned([list(_lines(each)) for each in attempts]))
    first = _first_difference(rows, changed_tools) if attempts[1:] else None
    focus = len(rows) - 1 if first is None else first
    asking = (at for at in range(focus, -1, -1) if any(x and x.kind == "user" for x in rows[at]))
    ends = [
        max(at for at, row in enumerate(rows) if row[side])
        for side in range(len(attempts))
        if any(row[side] for row in rows)
    ]
    shown = {next(asking, 0), focus - 1, focus, focus + 1, *ends}
    return [
        Exchange(row, "first" if at == first else "" if at in shown or len(rows) < 7 else "folded")
        for at, row in enumerate(rows)
    ]


def _lines(attempt: Attempt) -> Iterator[Line]:
    heard: set[int] = set()
    asked = []
    steps = [(step.agent or "model", step.calls) for step in attempt.steps]
    for speaker, call in (
        (name, c) for name, calls in [*steps, ("model", attempt.outside)] for c in calls
    ):
        if call.kind != "model":
            yield _tool(call)
            continue
        slices = call.given.history if call.given else ()
        for at in (at for start, stop in slices for at in range(start, stop) if at not in heard):
            heard.add(at)
            if (message := attempt.transcript[at]).get("role") == "user":
                yield Line("user", "user", content_text(message.get("content")))
        reply = attempt.reply_to(call) or {}
        asked = reply.get("tool_calls", [])
        if text := content_text(reply.get("content")):
            yield Line("model", speaker, text)
    if attempt.paused_at:
        waiting = ", ".join(format_call(each["name"], each["args"]) for each in asked)
        yield Line("end", f"waits at {attempt.paused_at}", waiting)
    if attempt.error:
        yield Line("end", "raised" if attempt.status == "error" else "stopped", attempt.reasons[0])


def _tool(call: Call) -> Line:
    result = (
        f"raised {call.error}" if call.error else "" if call.result is None else show(call.result)
    )
    return Line(
        "tool",
        call.name,
        format_call(call.name, call.args),
        result + " (stub)" * (call.stub == "answered"),
    )


def _aligned(sides: list[list[Line]]) -> Iterator[tuple[Line | None, ...]]:
    if len(sides) == 1:
        yield from zip(sides[0])
        return
    old, new = ([line[:2] for line in side] for side in sides)
    for _, a, b, c, d in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        yield from zip_longest(sides[0][a:b], sides[1][c:d])


def _first_difference(rows: list[tuple[Line | None, ...]], tools: Collection[str]) -> int | None:
    """The first call that differs, or else the first line."""
    differing = [(at, old, new) for at, (old, new) in enumerate(rows) if old != new]
    for at, old, new in differing:
        names = [line and line.kind == "tool" and line.speaker for line in (old, new)]
        if any(names) and (names[0] != names[1] or names[0] in tools):
            return at
    return next(
        (at for at, old, new in differing if not (old and new and old.kind == new.kind == "tool")),
        None,
    )
