"""Flips: cases that passed and no longer do, and whether each is broken or flaky."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from ageval.analysis.statistics import Count, Reliability
from ageval.records import Attempt, Result

Decision = Literal["broken", "flaky", "unconfirmed"]

MOST_ATTEMPTS = 30  # on each side of one case
FALSE_ALARMS = 0.003  # expected in a diff of two equal versions


def count(attempts: Iterable[Attempt]) -> Count:
    statuses = [attempt.status for attempt in attempts]
    return statuses.count("pass"), len(statuses) - statuses.count("unscored")


def evidence(old: Result, new: Result) -> str:
    return "{} of {} before, {} of {} now".format(*count(old.attempts), *count(new.attempts))


@dataclass(frozen=True, slots=True)
class Flip:
    """A case that passed and no longer does, as each side's passes and attempts."""

    old: Count
    new: Count
    old_was_rerun: bool

    @classmethod
    def between(cls, old: Result, new: Result) -> "Flip":
        return cls(count(old.attempts), count(new.attempts), bool(old.reruns))

    def decide(self, reliability: Reliability) -> Decision:
        """`unconfirmed` means that more attempts could still decide."""
        (old_passes, old_attempts), (passes, attempts) = self.old, self.new
        if old_passes * 2 <= old_attempts or (passes > 1 and passes * 5 >= attempts * 2):
            return "flaky"
        if reliability.lucky_drops(self.old, self.new) <= FALSE_ALARMS:
            return "broken"
        # A case that never failed before and has never passed since is not let off as flaky.
        if passes == 0 and old_passes == old_attempts:
            return "unconfirmed"
        old_room = max(0, MOST_ATTEMPTS - old_attempts) if self.old_was_rerun else 0
        best_old = (old_passes + old_room, old_attempts + old_room)
        worst_new = (passes, max(attempts, MOST_ATTEMPTS))
        reachable = reliability.lucky_drops(best_old, worst_new) <= FALSE_ALARMS
        never_rerun = attempts == 1
        return "unconfirmed" if reachable or never_rerun else "flaky"
