"""Comparing records of which the older could not see all that the newer does."""

from dataclasses import replace

from ageval.records import STORE, Attempt, Call, Result, Step


def seen_alike(old: Result, new: Result) -> tuple[Result, Result]:
    """Both results, without what only one could have seen. It is no new cost, and no cause."""
    if _sees_all(old) == _sees_all(new):
        return old, new
    return _narrowed(old), _narrowed(new)


def _sees_all(result: Result) -> bool:
    return any(attempt.sight for attempt in result.trials)


def _narrowed(result: Result) -> Result:
    trials, reruns = (list(map(_attempt, each)) for each in (result.trials, result.reruns))
    return replace(result, trials=trials, reruns=reruns)


def _attempt(attempt: Attempt) -> Attempt:
    return replace(attempt, steps=tuple(map(_step, attempt.steps)), outside=_calls(attempt.outside))


def _step(step: Step) -> Step:
    writes = {key: value for key, value in step.writes.items() if key != STORE}
    digests = {key: value for key, value in step.digests.items() if key != STORE}
    return replace(step, calls=_calls(step.calls), writes=writes, digests=digests)


def _calls(calls: tuple[Call, ...]) -> tuple[Call, ...]:
    return tuple(replace(call, nested=False) for call in calls if not (call.ran_as or call.direct))
