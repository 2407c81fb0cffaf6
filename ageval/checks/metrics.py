"""The metrics of one attempt."""

from collections.abc import Iterator, Sequence
from typing import Any

from ageval.checks.refusals import Refusals
from ageval.core.answers import find_answer
from ageval.core.cases import Case, Turn
from ageval.core.nested import leaves
from ageval.core.records import Attempt, Score

# The metrics that each check counts in.
_COUNTS_IN = {
    "expect": ("exact_match",),
    "equals": ("exact_match",),
    "set_equals": ("exact_match", "set_f1"),
    "set_f1": ("set_f1",),
    "json_schema": ("schema_pass_rate",),
}


def measure(case: Case, attempt: Attempt, refusals: Refusals) -> dict[str, float]:
    metrics: dict[str, float] = {}
    if case.checks or case.turns:
        metrics = _from_scores(attempt.scores)
    elif case.expect:  # the common case, kept quick
        held = [score.passed for score in attempt.scores if score.check == "expect"]
        metrics["exact_match"] = float(all(held))
    answer = find_answer(attempt.output)
    if answer is not None:
        metrics["avg_length"] = float(len(answer))
        refused = _refused(case, attempt, refusals)
        if refused is not None:
            metrics["refusal_rate"] = float(refused)
        if refused and "exact_match" in metrics:
            metrics["exact_match"] = 0.0
    return metrics


def worst(case: Case, scores: Sequence[Score]) -> dict[str, float]:
    """For an attempt that could not be checked: leaving it out would raise the averages."""
    names = [name for written in written_checks(case) for name in written]
    if case.expect or any(turn.expect for turn in case.turns):
        names.append("expect")
    return {metric: 0.0 for name in names for metric in _COUNTS_IN.get(name, ())} | _judged(scores)


def written_checks(case: Case) -> Iterator[dict[str, Any]]:
    for turn in case.turns:
        yield from turn.checks
    yield from case.checks


def _from_scores(scores: Sequence[Score]) -> dict[str, float]:
    values: dict[str, list[float]] = {}
    for score in scores:
        for metric in _COUNTS_IN.get(score.check, ()):
            value = score.value if metric == "set_f1" else score.passed
            values.setdefault(metric, []).append(float(value or 0))
    metrics = {
        name: _mean(each) if name == "set_f1" else min(each) for name, each in values.items()
    }
    return metrics | _judged(scores)


def _judged(scores: Sequence[Score]) -> dict[str, float]:
    metrics = {}
    graded = [(s.value, s.scale) for s in scores if s.scale and s.value is not None]
    if graded:
        scale = next(score.scale for score in scores if score.scale)
        metrics["judge_score"] = _mean([_rescaled(value, own, scale) for value, own in graded])
    # Only a judge that replied leaves a digest.
    if replied := [float(score.passed is None) for score in scores if score.digest]:
        metrics["judge_parse_fail_rate"] = _mean(replied)
    return metrics


def _rescaled(value: float, old: tuple[float, float], new: tuple[float, float]) -> float:
    if old == new:
        return value
    return new[0] + (value - old[0]) / (old[1] - old[0]) * (new[1] - new[0])


def _mean(values: list[float]) -> float:
    return sum(values) / len(values)


def _refused(case: Case, attempt: Attempt, refusals: Refusals) -> bool | None:
    """Whether any turn refused without being asked to; None if every turn was asked to."""
    found = []
    for turn, reply in zip(case.turns[:-1], attempt.replies, strict=False):
        if not _asks_for_refusal(turn, refusals):
            found.append(refusals.in_output(reply.output) is not None)
    asked = case.turns and _asks_for_refusal(case.turns[-1], refusals)
    if not (asked or _asks_for_refusal(case, refusals)):
        found.append(refusals.in_output(attempt.output) is not None)
    return any(found) if found else None


def _asks_for_refusal(part: Case | Turn, refusals: Refusals) -> bool:
    """It has the `refuses` check, or the words that it expects are a refusal."""
    wanted = list(part.expect.values())
    for written in part.checks:
        if "refuses" in written:
            return True
        wanted += (written.get("equals"), written.get("contains"))
    return any(isinstance(leaf, str) and refusals.find(leaf) for leaf in leaves(wanted))
