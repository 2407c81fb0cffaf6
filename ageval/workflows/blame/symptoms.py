"""What is wrong with a case on the new side, so that a mix can be said to go wrong in that way."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from statistics import fmean

from ageval.analysis.diff import Diff
from ageval.analysis.effects.calls import AttemptEffects
from ageval.analysis.effects.differences import CaseEffects, KnownArguments
from ageval.analysis.flips import check_holds
from ageval.analysis.metrics import ValueReader, cost_reader
from ageval.core.cases import Case
from ageval.core.records import Attempt, CaseResult, Status
from ageval.workflows.blame.search import Outcome

Symptom = Callable[[Attempt], Outcome]
_COSTLIEST = 3  # cases, on which a rise in cost is blamed


def symptoms_of(diff: Diff) -> dict[str, Symptom]:
    """For each case that there is to blame: the broken by their causes, other effects, cost."""
    ranks = {case: rank for rank, group in enumerate(diff.causes) for case in group.cases}
    symptoms: dict[str, Symptom] = {}
    for case in sorted(diff.broken, key=lambda case: ranks.get(case, len(ranks))):
        ways = [_way_of(a) for a in diff.new.result(case).attempts if a.status in ("fail", "error")]
        way, lost = max(ways, key=ways.count), diff.gate.comparison.lost_checks.get(case)
        if lost is None:
            symptoms[case] = partial(_fails_so, way)
        else:
            symptoms[case] = partial(_loses_check, lost, diff.new.cases[case], way)
    for case in diff.other_effects if "effects" in diff.reasons else ():
        symptoms.setdefault(case, _OtherEffects(diff, case))
    for movement in (each for each in diff.gate.regressed if each.is_cost):
        spent = cost_reader(movement.name, diff.gate.comparison.prices)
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


def _loses_check(check: str, case: Case, way: object, attempt: Attempt) -> Outcome:
    """The old version fails this case too, so only the check that it held tells the two apart."""
    holds = check_holds(check, attempt, case)
    if holds is None or (not holds and attempt.error and _way_of(attempt) != way):
        return "unresolved"
    return "passes" if holds else "breaks"


class _OtherEffects:
    """The symptom of a case that no check broke: a mix acts as the new version or as the old."""

    def __init__(self, diff: Diff, case: str) -> None:
        self._old, self._new = diff.old.result(case), diff.new.result(case)
        self._read_only_tools = diff.gate.comparison.policy.read_only_tools
        changed = diff.gate.effects_by_case[case]
        self._tools = {each.suspected.tool for each in changed if each.decision == "real"}
        self._known = KnownArguments()
        self._known.learn_from(CaseEffects(self._old, self._new, self._read_only_tools))

    def __call__(self, attempt: Attempt) -> Outcome:
        effects = AttemptEffects.of(attempt, self._read_only_tools, with_repeats=True)
        # A mix that crashes makes no refund either, and says nothing of who left the refund out.
        errors = (each.error for each in self._old.attempts + self._new.attempts)
        has_crashed = attempt.error and not any(errors)
        if has_crashed or not all(map(effects.is_evidence_about, self._tools)):
            return "unresolved"
        if not (changed := self._differing_tools(self._old, attempt)):
            return "passes"
        return "unresolved" if changed & self._differing_tools(self._new, attempt) else "breaks"

    def _differing_tools(self, side: CaseResult, attempt: Attempt) -> set[str]:
        mix = replace(self._new, trials=[attempt], reruns=[])
        leads = CaseEffects(side, mix, self._read_only_tools).suspected_changes(self._known)
        return {lead.tool for lead in leads} & self._tools


def _cost(spent: ValueReader, attempts: list[Attempt]) -> float:
    return fmean(spent(each) or 0 for each in attempts)


def _costs_so(
    spent: ValueReader, halfway: float, statuses: set[Status], attempt: Attempt
) -> Outcome:
    if attempt.status not in statuses - {"unscored"}:
        return "unresolved"
    return "breaks" if _cost(spent, [attempt]) > halfway else "passes"
