"""Deciding whether a case catches a fault, and if none does, what the fault changes unnoticed.

This module is pure. Its attempts are made by a `MutantRunner`.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from ageval.analysis.flips import Flip, count_passes
from ageval.analysis.statistics import Reliability
from ageval.core.records import Attempt
from ageval.core.redaction import MASK
from ageval.environment.world import InjectedFault
from ageval.workflows.mutate.behaviour import (
    SuggestedCheck,
    TraitChange,
    UsualBehaviour,
    suggest_checks,
)

#   caught     a case breaks
#   unchecked  behaviour changes, and no check notices
#   no_effect  cases reach the fault, and behave as before
#   unreached  no case reaches the fault
#   unknown    too many attempts were unscored or disagreed, so the mutant is not reported
MutantStatus = Literal["caught", "unchecked", "no_effect", "unreached", "unknown"]

# The most attempts at one case.
MAX_ATTEMPTS_WITH_FAULT = 8
MAX_ATTEMPTS_WITHOUT_FAULT = 12
# The attempts that show a change in behaviour to be more than chance.
_CONFIRMING_WITH_FAULT = 3
_CONFIRMING_WITHOUT_FAULT = 6
_MAX_UNSCORED = 2  # attempts with a fault at one case
_MAX_CHANGED_CASES = 3  # in which a check is looked for


class MutantRunner(Protocol):
    """What a `MutantTester` needs in order to try faults and checks. `FaultRunner` is one."""

    width: int  # how many attempts it can make at once

    def attempt(
        self, fault: InjectedFault | None, cases: Sequence[str], reuse: bool
    ) -> list[Attempt]:
        """Return a new attempt at each case. Unless `reuse`, every reply of a model is fresh."""

    def passes(self, suggestion: SuggestedCheck, attempt: Attempt) -> bool | None:
        """Return whether an attempt passes that check alone, or None if it cannot be scored."""


@dataclass
class Mutant:
    """A fault, and what the golden set made of it."""

    fault: InjectedFault
    status: MutantStatus
    cases: list[str]
    change: TraitChange | None = None  # the most telling one, in the first case
    suggestion: SuggestedCheck | None = None  # a check that catches the fault there


class MutantTester:
    """Compares mutants with the unchanged target, one fault at a time.

    It makes more attempts without a fault when it needs them, and keeps those for later faults.
    """

    def __init__(self, runner: MutantRunner, unchanged: dict[str, list[Attempt]]) -> None:
        self._runner = runner
        self._unchanged = unchanged
        self._reliability = Reliability(Counter(map(count_passes, unchanged.values())))
        self._faults_caught: Counter[str] = Counter()  # by each case
        self._usual = UsualBehaviour()
        for case in unchanged:
            self._usual.learn(case, self._passing_unchanged(case))

    def test(self, fault: InjectedFault, cases: Sequence[str]) -> Mutant:
        """Try a fault on the cases that reach it, and stop at the first that catches it."""
        attempts: dict[str, list[Attempt]] = {}
        is_undecided = False
        # A case that has caught other faults is the likeliest to catch this one.
        likeliest_first = sorted(cases, key=lambda case: -self._faults_caught[case])
        width = self._runner.width
        for start in range(0, len(cases), width):
            batch = likeliest_first[start : start + width]
            for first in self._runner.attempt(fault, batch, reuse=True):
                case = first.case
                attempts[case] = [first]
                breaks = self._breaks_case(fault, case, attempts[case])
                if breaks:
                    self._faults_caught[case] += 1
                    return Mutant(fault, "caught", [case])
                if breaks is None:
                    is_undecided = True
        if is_undecided:
            return Mutant(fault, "unknown", list(cases))
        return self._describe_survivor(fault, {case: attempts[case] for case in cases})

    def _breaks_case(self, fault: InjectedFault, case: str, attempts: list[Attempt]) -> bool | None:
        """Return whether the gate's statistics find the case broken, or None if they cannot tell.

        `attempts` holds the first attempt with the fault, and gains those that the decision takes.
        """
        if _is_unnoticed(attempts[0]):
            return False
        unchanged = self._unchanged[case]
        while True:
            passed, scored = count_passes(attempts)
            if scored:
                flip = Flip(count_passes(unchanged), (passed, scored), True)
                decision = flip.decide(self._reliability)
                if decision != "unconfirmed":
                    return decision == "broken"
            if len(_unnoticed(attempts)) > 1:
                return False
            if len(attempts) == MAX_ATTEMPTS_WITH_FAULT or len(attempts) - scored > _MAX_UNSCORED:
                return None
            # While the mutant only fails, more passes of the unchanged target are evidence too.
            if not passed and len(unchanged) <= len(attempts) + 1:
                self._extend_unchanged(case, len(unchanged) + 1)
            attempts += self._runner.attempt(fault, [case], reuse=False)

    def _describe_survivor(
        self, fault: InjectedFault, attempts_by_case: dict[str, list[Attempt]]
    ) -> Mutant:
        """Return what a fault that no case catches changes, with a check that would catch it."""
        if not attempts_by_case:
            return Mutant(fault, "unreached", [])
        first_changes: dict[str, TraitChange] = {}
        for case, attempts in attempts_by_case.items():
            changes = self._confirmed_changes(fault, case, attempts)
            if not changes:
                continue
            suggestion = self._find_check(changes, case, _unnoticed(attempts))
            if suggestion:
                return Mutant(fault, "unchecked", [case, *first_changes], changes[0], suggestion)
            first_changes[case] = changes[0]
            if len(first_changes) == _MAX_CHANGED_CASES:
                break
        if not first_changes:
            return Mutant(fault, "no_effect", list(attempts_by_case))
        changed_cases = list(first_changes)
        return Mutant(fault, "unchecked", changed_cases, first_changes[changed_cases[0]])

    def _confirmed_changes(
        self, fault: InjectedFault, case: str, attempts: list[Attempt]
    ) -> list[TraitChange]:
        """Return the changes in a case that outlast more attempts, with the fault and without."""
        while True:
            unnoticed = _unnoticed(attempts)
            changes = self._usual.find_changes(case, unnoticed)
            if not changes:
                return []
            may_attempt_again = len(attempts) < MAX_ATTEMPTS_WITH_FAULT
            if len(self._unchanged[case]) < _CONFIRMING_WITHOUT_FAULT:
                self._extend_unchanged(case, _CONFIRMING_WITHOUT_FAULT)
            elif len(unnoticed) < _CONFIRMING_WITH_FAULT and may_attempt_again:
                attempts += self._runner.attempt(fault, [case], reuse=False)
            else:
                return changes

    def _find_check(
        self, changes: list[TraitChange], case: str, with_fault: list[Attempt]
    ) -> SuggestedCheck | None:
        """Return a check that all unchanged attempts pass, and all those with the fault fail."""
        unchanged, passes = self._passing_unchanged(case), self._runner.passes
        for suggestion in suggest_checks(changes, self._usual, unchanged[0], with_fault[0]):
            if MASK in str(suggestion.check):
                continue  # it would never match the value that was redacted
            if not all(passes(suggestion, attempt) for attempt in unchanged):
                continue
            if all(passes(suggestion, attempt) is False for attempt in with_fault):
                return suggestion
        return None

    def _passing_unchanged(self, case: str) -> list[Attempt]:
        return [attempt for attempt in self._unchanged[case] if attempt.status == "pass"]

    def _extend_unchanged(self, case: str, total: int) -> None:
        """Make attempts without a fault until a case has `total` of them, and learn from them."""
        while len(self._unchanged[case]) < min(total, MAX_ATTEMPTS_WITHOUT_FAULT):
            self._unchanged[case] += self._runner.attempt(None, [case], reuse=False)
        self._usual.learn(case, self._passing_unchanged(case))


def _is_unnoticed(attempt: Attempt) -> bool:
    """Return whether no check objects to an attempt. A call that was refused is behaviour too."""
    if attempt.status == "unscored" and attempt.error:
        return attempt.error.kind == "refused"
    return attempt.status == "pass"


def _unnoticed(attempts: list[Attempt]) -> list[Attempt]:
    return [attempt for attempt in attempts if _is_unnoticed(attempt)]
