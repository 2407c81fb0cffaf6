"""Drawn diffs in which one random number, an attempt's luck, stands for all its model's replies.

Paired sides hand that number over as they would replies, through the real `ReplyStore`.
"""

import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from enum import Enum
from typing import Any

from ageval.analysis.diff import Diff
from ageval.analysis.policy import Policy
from ageval.analysis.run import Run
from ageval.core.cases import Case
from ageval.core.records import Attempt
from ageval.execution.jobs import Job, PairedReplies
from ageval.execution.pairing import ReplyStore, paired
from benchmarks.drawn import DrawnSide, drawn_diff

Outcome = Callable[[str, float], Attempt]  # of a case, given a luck from 0 to 1


class Sides(Enum):
    """What the old side is, and how much of its luck the new side shares."""

    BASELINE = "Baseline"  # of three trials
    UNPAIRED = "Unpaired"  # as after an edit of the first prompt, or with `--no-reuse`
    PARTING = "Parting"  # the first replies are shared, and they decide half of the attempts
    SAME = "Same replies"  # the edit changes no request


class _DiceSide(DrawnSide):
    gives_to: ReplyStore | None = None
    takes_from: ReplyStore | None = None

    def __init__(
        self, source: Run, cases: Sequence[Case], outcome: Outcome, sides: Sides, rng: random.Random
    ) -> None:
        super().__init__(source, cases, lambda case: outcome(case, rng.random()), trials=0)
        self.reuses = sides in (Sides.PARTING, Sides.SAME)
        self._outcome, self._sides, self._rng = outcome, sides, rng

    def complete(self, trials: int) -> None:
        self.run.manifest.trials = trials
        self.run_jobs([self.job(case, trial) for case in self.run.cases for trial in range(trials)])

    def run_jobs(self, jobs: Iterable[Job], label: str = "") -> None:
        for job in jobs:
            attempt = self._attempt(job)
            self.run.add(replace(attempt, case=job.case_id, trial=job.trial, rerun=job.rerun))

    def _attempt(self, job: Job) -> Attempt:
        offered = self.takes_from.take(job) if self.takes_from else None
        if offered is None:
            luck = self._rng.random()
            if self.gives_to is None:
                return self._outcome(job.case_id, luck)
            self.gives_to.put(job, PairedReplies(luck.hex(), b"replies"))
            return replace(self._outcome(job.case_id, luck), pair=luck.hex())
        is_decided = self._sides is Sides.SAME or self._rng.random() < 0.5
        luck = float.fromhex(offered.pair) if is_decided else self._rng.random()
        attempt = replace(self._outcome(job.case_id, luck), pair=offered.pair)
        if self._sides is Sides.SAME:
            attempt.outside = tuple(replace(call, reused="paired") for call in attempt.outside)
        return attempt


def dice_diff(
    source: Run, cases: Sequence[Case], old: Outcome, new: Outcome, sides: Sides, rng: random.Random
) -> Diff:
    """Return one diff. `source` is a run of the target whose attempts the outcomes return."""
    old_side: Any = _DiceSide(source, cases, old, sides, rng)
    new_side: Any = _DiceSide(source, cases, new, sides, rng)
    with paired(old_side, new_side):
        old_side.complete(trials=3 if sides is Sides.BASELINE else 1)
        new_side.complete(trials=1)
    return drawn_diff(old_side, new_side, Policy(), baseline=sides is Sides.BASELINE)
