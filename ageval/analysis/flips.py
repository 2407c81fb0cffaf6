"""Flips: cases that passed and no longer do, and whether each is broken or only flaky.

In a case that was already failing, a check that held and now fails counts as a flip too. A fix is
a flip the other way, and is judged with its sides swapped.
`gate.py` explains the method that these rules are part of.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from ageval.analysis.scored_checks import scored_checks
from ageval.analysis.statistics import FALSE_NEWS, MIN_REPEATS, PassCount, Reliability
from ageval.core.cases import Case
from ageval.core.records import Attempt, CaseResult
from ageval.core.values import canonical_json, to_plain

FlipDecision = Literal["broken", "flaky", "unconfirmed"]

MAX_ATTEMPTS = 30  # on each side of one case
MAX_ATTEMPTS_IF_RARE = 60  # on the new side, for a case that still passes now and then
FALSE_ALARMS = 0.003  # expected in a diff of two equal versions
# Reruns go on to a stricter bar where luck has more ways to reach that one: in a set that mostly
# fails, and for mixed results that are rerun on both sides, many of which cross it at some moment.
_BAR_IF_MOSTLY_FAILING = 0.001
_BAR_IF_BOTH_RERUN = 0.0002
_RARE_PASS_RATE = 0.1  # of a case that is broken, though not wholly
_FALSE_DISCOVERY_RATE = 0.02  # among the cases that are called broken together

_BAR_FOR_PAIRS = 0.001  # for the losses on the same replies, together and case by case
_ATTEMPTS_TO_RECUR = 4  # that each loss on the same replies earns, in which the next must come

_FIXES_FOR_EACH_FLIP = 10  # from which luck accounts for too few of them to rerun any

_FINISHES = ""  # stands for the check that every case has: running to the end without raising


def count_passes(attempts: Iterable[Attempt]) -> PassCount:
    """Return how many of the attempts passed, and how many were scored."""
    statuses = [attempt.status for attempt in attempts]
    return statuses.count("pass"), len(statuses) - statuses.count("unscored")


def _has_passed(attempt: Attempt) -> bool | None:
    return None if attempt.status == "unscored" else attempt.status == "pass"


@dataclass(frozen=True, slots=True)
class PairCounts:
    """The pairs of attempts at a case in which only one side passed.

    A pair is lost if the new side failed on the very replies on which the old side passed. It is
    won if only the new side passed, even after they parted: where chance stops the old side early,
    the new side must go on with replies of its own.
    """

    lost_trials: int = 0
    lost_reruns: int = 0
    won: int = 0

    @classmethod
    def between(
        cls,
        old: CaseResult,
        new: CaseResult,
        has_passed: Callable[[Attempt], bool | None] = _has_passed,
    ) -> "PairCounts":
        partners = {attempt.pair: attempt for attempt in old.attempts if attempt.pair}
        lost, won = [], 0
        for attempt in new.attempts:
            if attempt.pair not in partners:
                continue
            outcomes = has_passed(partners[attempt.pair]), has_passed(attempt)
            won += outcomes == (False, True)
            if outcomes == (True, False) and not attempt.has_parted:
                lost.append(attempt)
        lost_reruns = sum(attempt.rerun for attempt in lost)
        return cls(len(lost) - lost_reruns, lost_reruns, won)


@dataclass(frozen=True, slots=True)
class Flip:
    """A case that passed and no longer does, as each side's passes and attempts."""

    old: PassCount
    new: PassCount
    old_was_rerun: bool
    new_was_rerun: bool = False
    pairs: PairCounts = PairCounts()

    @classmethod
    def between(cls, old: CaseResult, new: CaseResult) -> "Flip":
        old_count, new_count = count_passes(old.attempts), count_passes(new.attempts)
        pairs = PairCounts.between(old, new)
        return cls(old_count, new_count, bool(old.reruns), bool(new.reruns), pairs)

    @property
    def is_clean(self) -> bool:
        """Whether it never failed before, and has never passed since."""
        (old_passes, old_attempts), (new_passes, _) = self.old, self.new
        return old_passes == old_attempts and not new_passes

    @property
    def keeps_losing_pairs(self) -> bool:
        """Whether it fails now and then on replies that the old side passes, and never wins."""
        pairs, (_, attempts) = self.pairs, self.new
        if pairs.won or not pairs.lost_trials:
            return False
        return attempts < _ATTEMPTS_TO_RECUR * (1 + pairs.lost_trials + pairs.lost_reruns)

    def decide(self, reliability: Reliability) -> FlipDecision:
        """Judge it by its own attempts. `unconfirmed` means that more of them could decide."""
        (old_passes, old_attempts), (passes, attempts) = self.old, self.new
        seldom_passed = old_passes * 2 <= old_attempts  # in half of its attempts or fewer
        still_passes_often = passes > 1 and passes * 5 >= attempts * 2  # in two of five or more
        if seldom_passed or still_passes_often:
            return "flaky"
        if reliability.lucky_drops(self.old, self.new) <= FALSE_ALARMS:
            return "broken"
        if self.is_clean:
            return "unconfirmed"
        was_shaky = old_passes * 4 <= old_attempts * 3  # it failed a quarter or more
        passes_a_third = passes * 3 >= attempts
        if was_shaky and self.new_was_rerun and passes_a_third:
            return "flaky"
        if_all_others_fail = (passes, max(attempts, MAX_ATTEMPTS))
        if attempts == 1 or self._could_be_confirmed(reliability, if_all_others_fail):
            return "unconfirmed"
        return "flaky"

    def is_worth_rerunning(self, reliability: Reliability) -> bool:
        """Return whether it is undecided, or so near the line that its decision may not last."""
        decision = self.decide(reliability)
        if decision == "broken":
            luck = reliability.lucky_drops(self.old, self.new)
            if self.old_was_rerun and not self.is_clean:
                return luck > _BAR_IF_BOTH_RERUN
            return reliability.mostly_fails and luck > _BAR_IF_MOSTLY_FAILING
        return decision == "unconfirmed" or self._may_pass_rarely(reliability)

    def _may_pass_rarely(self, reliability: Reliability) -> bool:
        """Return whether it never failed before, and only a lucky start may make it look flaky."""
        (old_passes, old_attempts), (passes, attempts) = self.old, self.new
        passes_a_third_even_without_one = (passes - 1) * 3 >= attempts
        if old_passes < old_attempts or passes_a_third_even_without_one:
            return False
        passes_to_come = int(_RARE_PASS_RATE * (MAX_ATTEMPTS_IF_RARE - attempts))
        at_the_end = (passes + passes_to_come, MAX_ATTEMPTS_IF_RARE)
        return self._could_be_confirmed(reliability, at_the_end)

    def _could_be_confirmed(self, reliability: Reliability, new: PassCount) -> bool:
        """Return whether this new count is a break, if the old side passes all its next reruns."""
        passes, attempts = self.old
        reruns_left = max(0, MAX_ATTEMPTS - attempts) if self.old_was_rerun else 0
        best_old = (passes + reruns_left, attempts + reruns_left)
        return reliability.lucky_drops(best_old, new) <= FALSE_ALARMS


def broken_together(flips: Mapping[str, Flip], reliability: Reliability) -> list[str]:
    """Return the most flips with one cause of which luck could explain only a small share.

    This is the step-up rule of Benjamini and Hochberg, with the first case given no allowance.
    Luck is counted over the whole set, so it does not matter how these cases were picked. Each is
    weighed by its own attempts: the others lower its bar, but lend it no failures.
    """
    ranked = []
    for case_id, flip in flips.items():
        _, new_attempts = flip.new
        if flip.is_clean and flip.new_was_rerun and new_attempts >= MIN_REPEATS:
            ranked.append((reliability.lucky_drops(flip.old, flip.new), case_id))
    ranked.sort()
    confirmed = 0
    for rank, (luck, _) in enumerate(ranked):
        if rank > 0 and luck <= rank * _FALSE_DISCOVERY_RATE:
            confirmed = rank + 1
    return [case_id for _, case_id in ranked[:confirmed]]


def broken_on_same_replies(flips: Mapping[str, Flip], suspects: int) -> set[str]:
    """Return the flips that lose too many pairs for luck, however often they still pass.

    This is a sign test. With the same code on both sides, whatever varies besides the models would
    win a pair as often as it loses one. The trials picked the cases, so only reruns are evidence.
    Until a pair is won they count together. Then each case stands alone, as one of the `suspects`
    that lost a trial.
    """
    counts = {case_id: flip.pairs for case_id, flip in flips.items() if flip.pairs.lost_trials}
    lost_in_all = sum(pairs.lost_reruns for pairs in counts.values())
    if 0.5**lost_in_all <= _BAR_FOR_PAIRS and not any(pairs.won for pairs in counts.values()):
        return {case_id for case_id, pairs in counts.items() if pairs.lost_reruns}
    return {
        case_id
        for case_id, pairs in counts.items()
        if not pairs.won and suspects * 0.5**pairs.lost_reruns <= _BAR_FOR_PAIRS
    }


def confirmed_fixes(fixes: Mapping[str, Flip], flips: int, reliability: Reliability) -> set[str]:
    """Return the fixes that are no luck. Each is given as a flip from the new side to the old.

    Luck fixes as many cases as it fails, so fixes that far outnumber the `flips` stand together.
    Otherwise they are weighed by their attempts, with the step-up rule of `broken_together`.
    """
    possible = {case: fix for case, fix in fixes.items() if fix.decide(reliability) != "flaky"}
    if len(possible) >= _FIXES_FOR_EACH_FLIP * (flips + 1):
        return set(possible)
    ranked = sorted(
        (reliability.lucky_drops(fix.old, fix.new), case_id) for case_id, fix in possible.items()
    )
    confirmed = 0
    for rank, (luck, _) in enumerate(ranked):
        if luck <= FALSE_NEWS + rank * _FALSE_DISCOVERY_RATE:
            confirmed = rank + 1
    return {case_id for _, case_id in ranked[:confirmed]}


# Lost checks, in cases that failed before and still do


@dataclass(frozen=True)
class CheckCounts:
    """How often one check held on each side of a case, as passes and attempts."""

    check: str
    old: PassCount
    new: PassCount


def count_checks(old: CaseResult, new: CaseResult, trials_only: bool) -> list[CheckCounts]:
    """Return the counts of each check that both versions of the case have, and both scored."""
    before = [_check_results(attempt, old.case) for attempt in _scored(old, trials_only)]
    after = [_check_results(attempt, new.case) for attempt in _scored(new, trials_only)]
    counts = []
    for check in dict.fromkeys(check for results in after for check in results):
        old_results = [results[check] for results in before if check in results]
        new_results = [results[check] for results in after if check in results]
        if old_results:
            old_count = (sum(old_results), len(old_results))
            new_count = (sum(new_results), len(new_results))
            counts.append(CheckCounts(check, old_count, new_count))
    return counts


def lost_check(old: CaseResult, new: CaseResult) -> str | None:
    """Return the check that usually held and now usually fails, or the worst of several.

    In a critical case it is one that always held, and has failed once.
    """
    is_critical = new.case.critical
    lost = []
    for counts in count_checks(old, new, trials_only=not is_critical):
        (old_passes, old_attempts), (new_passes, new_attempts) = counts.old, counts.new
        old_rate, new_rate = old_passes / old_attempts, new_passes / new_attempts
        lost_majority = old_rate > 0.5 and new_rate <= 0.5
        lost_certainty = old_rate == 1 and new_rate < 1
        if lost_majority or (is_critical and lost_certainty):
            lost.append((new_rate - old_rate, counts.check))
    if not lost:
        return None
    _, worst = min(lost)
    return worst


def check_holds(check: str, attempt: Attempt, case: Case) -> bool | None:
    """Return whether a check of `lost_check` held in an attempt, or None if that is unknown."""
    if attempt.status == "unscored":
        return None
    return _check_results(attempt, case).get(check)


def _scored(result: CaseResult, trials_only: bool) -> list[Attempt]:
    attempts = result.trials if trials_only else result.attempts
    return [attempt for attempt in attempts if attempt.status != "unscored"]


def _check_results(attempt: Attempt, case: Case) -> dict[str, bool]:
    """Return which checks held, each named by all that it asks."""
    if attempt.error and attempt.error.kind == "raised":
        return {_FINISHES: False}
    # A `resume` score says that an interrupt has gone.
    results = {_FINISHES: all(score.check != "resume" for score in attempt.scores)}
    for score, check in scored_checks(case, attempt):
        if check and score.passed is not None:
            results[canonical_json(to_plain(list(check)))] = score.passed
    return results
