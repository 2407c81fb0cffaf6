"""What becomes of one fault: whether a case catches it, or what it changes unseen.

It is pure. Attempts are made by a `Bench`.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from ageval.analysis.flips import Flip, count_passes
from ageval.analysis.statistics import Reliability
from ageval.core.records import Attempt
from ageval.core.redaction import MASK
from ageval.environment.world import InjectedFault
from ageval.workflows.mutate.behaviour import Trait, Usual
from ageval.workflows.mutate.suggestions import Check, candidates

# `unknown` is not reported as a mutant: too many of its attempts were unscored, or disagreed.
Fate = Literal["caught", "unchecked", "no_effect", "unreached", "unknown"]

MOST_WITH_FAULT, MOST_WITHOUT = 8, 12  # attempts at one case
_UNUSUAL, _USUAL = 3, 6  # attempts, with and without a fault, that show a change to be no whim
_EXAMINED = 3  # changed cases, in which a check is looked for


class Bench(Protocol):
    """Where attempts are made, and checks are tried."""

    width: int  # attempts that it can make at once

    def attempt(
        self, fault: InjectedFault | None, cases: Sequence[str], reuse: bool
    ) -> list[Attempt]:
        """A new attempt at each case. Unless `reuse`, every reply is fresh."""

    def passes(self, check: Check, attempt: Attempt, turn: int | None) -> bool | None: ...


@dataclass
class Mutant:
    """A fault, and its fate."""

    fault: InjectedFault
    status: Fate
    cases: list[str] = field(default_factory=list)
    change: tuple[Trait, Any, Any] | None = None  # the most telling one, in the first case
    check: Check | None = None  # that catches it there
    turn: int | None = None  # the earlier one that the check belongs to, if not to the whole case


class Examiner:
    """Holds mutants against the unchanged target, whose attempts it adds to as it needs."""

    def __init__(self, bench: Bench, unchanged: dict[str, list[Attempt]]) -> None:
        self._bench, self._unchanged, self._usual = bench, unchanged, Usual()
        self._reliability = Reliability(Counter(map(count_passes, unchanged.values())))
        self._catches: Counter[str] = Counter()
        for case in unchanged:
            self._usual.learn(case, self._passing(case))

    def examine(self, fault: InjectedFault, cases: Sequence[str]) -> Mutant:
        made: dict[str, list[Attempt]] = {}
        undecided = False
        # A case that has caught other faults is the likeliest to catch this one.
        waiting = sorted(cases, key=lambda case: -self._catches[case])
        for start in range(0, len(waiting), self._bench.width):
            for first in self._bench.attempt(fault, waiting[start:][: self._bench.width], True):
                made[first.case] = [first]
                breaks = self._breaks(fault, first.case, made[first.case])
                if breaks:
                    self._catches[first.case] += 1
                    return Mutant(fault, "caught", [first.case])
                undecided |= breaks is None
        if undecided:
            return Mutant(fault, "unknown", list(cases))
        return self._survivor(fault, {case: made[case] for case in cases})

    def _breaks(self, fault: InjectedFault, case: str, attempts: list[Attempt]) -> bool | None:
        """By the gate's own statistics. None if they cannot tell."""
        unchanged = self._unchanged[case]
        while not _holds(attempts[-1]) or attempts[1:]:
            flip = Flip(count_passes(unchanged), count_passes(attempts), True)
            decision = flip.decide(self._reliability) if flip.new[1] else "unconfirmed"
            if decision != "unconfirmed" or sum(map(_holds, attempts)) > 1:
                return decision == "broken"
            if len(attempts) == MOST_WITH_FAULT or flip.new[1] + 2 < len(attempts):
                return None
            if len(unchanged) <= len(attempts) + 1 and not flip.new[0]:
                self._repeat_unchanged(case, len(unchanged) + 1)
            attempts += self._bench.attempt(fault, [case], False)
        return False

    def _survivor(self, fault: InjectedFault, made: dict[str, list[Attempt]]) -> Mutant:
        found: list[Mutant] = []
        for case, attempts in made.items():
            if len(found) < _EXAMINED and (changed := self._changed(fault, case, attempts)):
                trait, values = next(iter(changed.items()))
                check, turn = self._check_for(changed, case, [*filter(_holds, attempts)])
                found.append(Mutant(fault, "unchecked", [case], (trait, *values), check, turn))
                if check:
                    break
        if not found:
            return Mutant(fault, "no_effect" if made else "unreached", list(made))
        best = max(found, key=lambda each: bool(each.check))
        best.cases += [each.cases[0] for each in found if each is not best]
        return best

    def _changed(
        self, fault: InjectedFault, case: str, attempts: list[Attempt]
    ) -> dict[Trait, tuple[Any, Any]]:
        while changed := self._usual.changed(case, held := [*filter(_holds, attempts)]):
            if len(self._unchanged[case]) < _USUAL:
                self._repeat_unchanged(case, _USUAL)
            elif len(held) < _UNUSUAL and len(attempts) < MOST_WITH_FAULT:
                attempts += self._bench.attempt(fault, [case], False)
            else:
                break
        return changed

    def _check_for(
        self, changed: dict[Trait, tuple[Any, Any]], case: str, attempts: list[Attempt]
    ) -> tuple[Check | None, int | None]:
        """One that every unchanged attempt passes, and every attempt with the fault fails."""
        passing, passes = self._passing(case), self._bench.passes
        for check, turn in candidates(changed, self._usual, passing[0], attempts[0]):
            holds = MASK not in str(check) and all(passes(check, each, turn) for each in passing)
            if holds and all(passes(check, each, turn) is False for each in attempts):
                return check, turn
        return None, None

    def _passing(self, case: str) -> list[Attempt]:
        return [each for each in self._unchanged[case] if each.status == "pass"]

    def _repeat_unchanged(self, case: str, total: int) -> None:
        while len(self._unchanged[case]) < min(total, MOST_WITHOUT):
            self._unchanged[case] += self._bench.attempt(None, [case], False)
        self._usual.learn(case, self._passing(case))


def _holds(attempt: Attempt) -> bool:
    """Whether no check objects. A call that was refused is behaviour too."""
    is_refused = attempt.status == "unscored" and attempt.error and attempt.error.kind == "refused"
    return attempt.status == "pass" or bool(is_refused)
