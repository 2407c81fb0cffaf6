"""What can be said of an attempt that ended in a refused call: only whether the call was wrong."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ageval.checks.matching import pair_off
from ageval.checks.reading import listing
from ageval.checks.registry import Check
from ageval.checks.subject import turns_of
from ageval.checks.trajectory import satisfies
from ageval.core.records import Attempt, Call, Score, TurnResult
from ageval.core.values import format_call, nfc


def against_refused(check: Check, attempt: Attempt) -> Iterator[Score]:
    """A failure, if the check would have failed whatever a stub had answered."""
    refused = [call for call in attempt.calls if call.stub == "refused" and call.kind == "tool"]
    fault, actual = None, [call.name for call in refused]
    if check.name == "forbidden_tools":
        actual = [name for name in check.arguments["names"] if name in map(nfc, actual)]
        fault = f"{listing(actual)} was called" if actual else None
    elif check.name == "tools" and refused:
        fault = _unwanted(refused[0], attempt, **check.arguments)
    if fault:
        yield Score(check.name, False, f"{check.name}: {fault}", actual=actual)


def turn_of_refusal(attempt: Attempt) -> tuple[int, Attempt]:
    """The first turn with a refused call, and its number. It may have ended in no reply."""
    rest = TurnResult(steps=len(attempt.steps), calls=len(attempt.outside))
    turns = enumerate(turns_of(replace(attempt, replies=(*attempt.replies, rest))), 1)
    refusing = (each for each in turns if any(call.stub == "refused" for call in each[1].calls))
    return next(refusing, (1, attempt))


def _unwanted(
    first: Call,
    attempt: Attempt,
    calls: list[dict[str, Any]],
    match: str = "strict",
    asked: bool = False,
) -> str | None:
    """What came after the first refusal is owed to it, unless one reply asked for both."""
    if match == "superset":
        return None
    made = [call for call in attempt.calls if call.counts_as_tool]
    place = next((at for at, call in enumerate(made) if call is first), None)
    if place is None:  # a tool inside a tool, which a list may leave out
        return None
    beside = [each for each in made if first.batch is not None and each.batch == first.batch]
    before = [call for call in made[:place] if call.stub != "refused"]
    # A retry repeats its call, with the same batch.
    refused = {format_call(c.name, c.args): c for c in (first, *beside) if c.stub == "refused"}
    for shown, call in refused.items():
        if _pairs(calls, [*before, call]) == _pairs(calls, before):
            return f"unexpected {shown}"
    return None if match != "strict" or asked else _too_early(first, attempt, calls)


def _pairs(wanted: list[dict[str, Any]], made: list[Call]) -> int:
    fits = [[at for at, call in enumerate(made) if satisfies(call, each)] for each in wanted]
    return len(pair_off(fits))


def _too_early(first: Call, attempt: Attempt, wanted: list[dict[str, Any]]) -> str | None:
    """A call in parallel may have been about to start, so a request for it counts."""
    if any(step.order == "beside" or step.aside for step in attempt.steps):
        return None
    calls = attempt.calls
    earlier = calls[: next(at for at, call in enumerate(calls) if call is first)]
    replies = [attempt.reply_to(call) for call in earlier if call.kind == "model"]
    requests = [each for reply in replies if reply for each in reply.get("tool_calls", ())]
    known = [*earlier, *(replace(first, **each) for each in requests)]
    known += [each for step in attempt.steps for each in step.asked]
    for each in wanted:
        if satisfies(first, each):
            return None
        if not any(satisfies(call, each) for call in known):
            return f"expected {format_call(**each)} before {first.name}"
    return None
