"""Flips: cases that passed and no longer do, and whether each is broken or flaky."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from ageval.analysis.movements import REPEATS
from ageval.analysis.statistics import Count, Reliability
from ageval.core.records import Attempt, CaseResult

Decision = Literal["broken", "flaky", "unconfirmed"]

MOST_ATTEMPTS = 30  # on each side of one case
MOST_IF_RARE = 60  # on the new side, for a case that still passes now and then
FALSE_ALARMS = 0.003  # expected in a diff of two equal versions
_WITH_MARGIN = 0.001  # where luck has more ways to reach that
_WITH_WIDE_MARGIN = 0.0002  # with reruns on both sides, many mixed records cross it at some moment
_RARELY = 0.1  # the pass rate of a case that is broken, though not wholly
_LUCKY_SHARE = 0.02  # of the cases that are convicted together


def count(attempts: Iterable[Attempt]) -> Count:
    statuses = [attempt.status for attempt in attempts]
    return statuses.count("pass"), len(statuses) - statuses.count("unscored")


def evidence(old: CaseResult, new: CaseResult) -> str:
    return "{} of {} before, {} of {} now".format(*count(old.attempts), *count(new.attempts))


@dataclass(frozen=True, slots=True)
class Flip:
    """A case that passed and no longer does, as each side's passes and attempts."""

    old: Count
    new: Count
    old_was_rerun: bool
    new_was_rerun: bool = False

    @classmethod
    def between(cls, old: CaseResult, new: CaseResult) -> "Flip":
        return cls(count(old.attempts), count(new.attempts), bool(old.reruns), bool(new.reruns))

    @property
    def is_clean(self) -> bool:
        """It never failed before, and has never passed since."""
        return self.old[0] == self.old[1] and not self.new[0]

    def decide(self, reliability: Reliability) -> Decision:
        """By its own attempts. `unconfirmed` means that more of them could still decide."""
        (old_passes, old_attempts), (passes, attempts) = self.old, self.new
        if old_passes * 2 <= old_attempts or (passes > 1 and passes * 5 >= attempts * 2):
            return "flaky"
        if reliability.lucky_drops(self.old, self.new) <= FALSE_ALARMS:
            return "broken"
        if self.is_clean:
            return "unconfirmed"
        was_shaky = old_passes * 4 <= old_attempts * 3
        if was_shaky and self.new_was_rerun and passes * 3 >= attempts:
            return "flaky"
        reachable = self._could_convict(reliability, (passes, max(attempts, MOST_ATTEMPTS)))
        never_rerun = attempts == 1
        return "unconfirmed" if reachable or never_rerun else "flaky"

    def is_worth_rerunning(self, reliability: Reliability) -> bool:
        """Whether it is undecided, or so near the line that its decision may not last."""
        decision = self.decide(reliability)
        if decision == "broken":
            luck = reliability.lucky_drops(self.old, self.new)
            if self.old_was_rerun and not self.is_clean:
                return luck > _WITH_WIDE_MARGIN
            return reliability.mostly_fails and luck > _WITH_MARGIN
        return decision == "unconfirmed" or self._may_pass_rarely(reliability)

    def _may_pass_rarely(self, reliability: Reliability) -> bool:
        """Whether it never failed before, and a lucky start may be all that acquits it."""
        passes, attempts = self.new
        if self.old[0] < self.old[1] or (passes - 1) * 3 >= attempts:
            return False
        to_come = int(_RARELY * (MOST_IF_RARE - attempts))
        return self._could_convict(reliability, (passes + to_come, MOST_IF_RARE))

    def _could_convict(self, reliability: Reliability, new: Count) -> bool:
        """With this count, if the old side passed every attempt that it has left."""
        passes, attempts = self.old
        room = max(0, MOST_ATTEMPTS - attempts) if self.old_was_rerun else 0
        return reliability.lucky_drops((passes + room, attempts + room), new) <= FALSE_ALARMS


def broken_together(flips: Mapping[str, Flip], reliability: Reliability) -> list[str]:
    """Of flips with one cause, the most of which luck could explain only a small share.

    This is the step-up rule of Benjamini and Hochberg, with the first case given no allowance.
    Luck is counted over the whole set, so it does not matter how these cases were picked. Each is
    weighed by its own attempts: the others lower its bar, but lend it no failures.
    """
    ranked = sorted(
        (reliability.lucky_drops(flip.old, flip.new), case)
        for case, flip in flips.items()
        if flip.is_clean and flip.new_was_rerun and flip.new[1] >= REPEATS
    )
    within = (n + 1 for n, (luck, _) in enumerate(ranked) if n and luck <= n * _LUCKY_SHARE)
    return [case for _, case in ranked[: max(within, default=0)]]
