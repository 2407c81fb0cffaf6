"""What is wrong with a case on the new side, so that a mix can be said to go wrong in that way."""

from collections.abc import Callable
from functools import partial
from statistics import fmean

from ageval.analysis.diff import Diff
from ageval.analysis.movements import Reader, spending
from ageval.blaming.search import Outcome
from ageval.records import Attempt, Status

Symptom = Callable[[Attempt], Outcome]
_COSTLIEST = 3  # cases, on which a rise in cost is blamed


def symptoms_of(diff: Diff) -> dict[str, Symptom]:
    """For each case that there is to blame: those of the commonest cause first, then the costly."""
    ranks = {case: rank for rank, group in enumerate(diff.causes) for case in group.cases}
    symptoms: dict[str, Symptom] = {}
    for case in sorted(diff.broken, key=lambda case: ranks.get(case, len(ranks))):
        ways = [_way_of(a) for a in diff.new.result(case).attempts if a.status in ("fail", "error")]
        symptoms[case] = partial(_fails_so, max(ways, key=ways.count))
    for movement in (each for each in diff.gate.regressed if each.is_cost):
        spent = spending(movement.name, diff.gate.comparison.prices)
        for case in movement.worst_cases[:_COSTLIEST] if diff.gate.blocks_on(movement) else ():
            old, new = (_cost(spent, run.result(case).attempts) for run in (diff.old, diff.new))
            ended = {
                each.status for run in (diff.old, diff.new) for each in run.result(case).attempts
            }
            symptoms.setdefault(case, partial(_costs_so, spent, (old + new) / 2, ended))
    return symptoms


def _way_of(attempt: Attempt) -> object:
    """The class and node of its error, or else the checks that fail. Their wording may vary."""
    if attempt.error:
        return attempt.error.message.partition(":")[0], attempt.error.node
    return {(each.check, each.key, each.turn) for each in attempt.scores if each.passed is False}


def _fails_so(way: object, attempt: Attempt) -> Outcome:
    if attempt.status in ("pass", "unscored"):
        return "passes" if attempt.status == "pass" else "unresolved"
    own = _way_of(attempt)
    # Another edit may fail one more check of the case.
    alike = own <= way if isinstance(own, set) and isinstance(way, set) else own == way
    return "breaks" if alike else "unresolved"


def _cost(spent: Reader, attempts: list[Attempt]) -> float:
    return fmean(spent(each) or 0 for each in attempts)


def _costs_so(spent: Reader, halfway: float, statuses: set[Status], attempt: Attempt) -> Outcome:
    if attempt.status not in statuses - {"unscored"}:
        return "unresolved"
    return "breaks" if _cost(spent, [attempt]) > halfway else "passes"
