"""Comparing records of which one could not see all that the other does."""

from dataclasses import replace

from ageval.core.records import (
    CAPTURE_STREAM,
    STORE_KEY,
    Attempt,
    Call,
    CaseResult,
    Manifest,
    Step,
    Structure,
)


def seen_alike(old: CaseResult, new: CaseResult) -> tuple[CaseResult, CaseResult]:
    """Both results, without what only one could have seen. It is no new cost, and no cause."""
    sights = {_sight(old), _sight(new)}
    if len(sights) == 1:
        return old, new
    return _narrowed(old, sights), _narrowed(new, sights)


def drawn_alike(old: Manifest, new: Manifest) -> tuple[Structure, Structure]:
    """Both structures. A server draws edges otherwise than a graph declares them."""
    if old.remote == new.remote or not (old.structure.nodes and new.structure.nodes):
        return old.structure, new.structure
    return Structure(old.structure.nodes), Structure(new.structure.nodes)


def _sight(result: CaseResult) -> int:
    """Later recorders see the same calls as the first that saw them all."""
    return min(next((attempt.sight for attempt in result.trials if attempt.sight), 0), 1)


def _narrowed(result: CaseResult, sights: set[int]) -> CaseResult:
    trials, reruns = (
        [_attempt(a, sights) for a in each] for each in (result.trials, result.reruns)
    )
    return replace(result, trials=trials, reruns=reruns)


def _attempt(attempt: Attempt, sights: set[int]) -> Attempt:
    steps = tuple(_step(step, sights) for step in attempt.steps if not step.threaded)
    return replace(attempt, steps=steps, outside=_calls(attempt.outside, sights))


def _step(step: Step, sights: set[int]) -> Step:
    writes = {key: value for key, value in step.writes.items() if key != STORE_KEY}
    digests = {key: value for key, value in step.digests.items() if key != STORE_KEY}
    return replace(step, calls=_calls(step.calls, sights), writes=writes, digests=digests)


def _calls(calls: tuple[Call, ...], sights: set[int]) -> tuple[Call, ...]:
    seen = [call for call in calls if not (call.direct or call.threaded)]
    if 0 in sights:
        seen = [replace(call, nested=False) for call in seen if not call.ran_as]
    if CAPTURE_STREAM in sights:
        seen = [replace(c, given=c.given and replace(c.given, tools="", settings="")) for c in seen]
    return tuple(seen)
