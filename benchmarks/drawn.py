"""Diffs whose attempts are drawn from those that a target has made once, which is far quicker.

The gate and its reruns are the real ones. Only the making of an attempt is left out.
"""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

from ageval.analysis.diff import Diff
from ageval.analysis.policy import Policy
from ageval.analysis.run import Run
from ageval.core.cases import Case
from ageval.core.diagnostics import Diagnostic
from ageval.core.records import Attempt
from ageval.execution.jobs import Job
from ageval.execution.reruns import confirm

Draw = Callable[[str], Attempt]  # returns an attempt at the case that has this id


class DrawnSide:
    """Stands in for a `Side`. `source` is the run that its attempts come from."""

    stopped = False
    reuses = False
    restart = None

    def __init__(self, source: Run, cases: Iterable[Case], draw: Draw, trials: int = 1) -> None:
        self.run = Run(replace(source.manifest, trials=trials))
        self.run.texts = source.texts
        self._draw = draw
        for case in cases:
            self.run.add_case(case, case.fingerprint())
            self.run_jobs([self.job(case.id, trial) for trial in range(trials)])

    def pair_with(self, old: "DrawnSide", case_ids: Iterable[str]) -> None:
        """Make its trials at some cases those of the old side, as pairs that never parted."""
        for case_id in case_ids:
            for trial in old.run.result(case_id).trials:
                trial.pair = f"{case_id} {trial.trial}"
                old.run.add(trial)
                for call in trial.calls:
                    if call.kind == "model":
                        call.reused = "paired"
                self.run.add(trial)

    def job(self, case_id: str, trial: int, rerun: bool = False) -> Job:
        return Job(case_id, self.run.cases[case_id], trial, rerun)

    def run_jobs(self, jobs: Iterable[Job], label: str = "") -> None:
        for job in jobs:
            attempt = self._draw(job.case_id)
            self.run.add(replace(attempt, case=job.case_id, trial=job.trial, rerun=job.rerun))

    def in_new_process(self, hash_seed: str) -> AbstractContextManager[None]:
        return nullcontext()

    def report(self, *diagnostics: Diagnostic) -> None:
        self.run.manifest.report(*diagnostics)


def drawn_diff(old: Any, new: Any, policy: Policy, baseline: bool) -> Diff:
    """Return the diff of two `DrawnSide`s. A baseline makes no reruns."""

    def compare() -> Diff:
        return Diff(old.run, new.run, policy)

    return confirm(compare(), None if baseline else old, new, None, compare)


def count_reruns(diff: Diff) -> int:
    """Return the reruns of both sides."""
    return sum(len(result.reruns) for run in (diff.old, diff.new) for result in run.results())
