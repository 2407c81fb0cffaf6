"""Running mixes of two versions, each in a copy and a process of its own."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from ageval.analysis.diff import Diff
from ageval.analysis.flips import FALSE_ALARMS, Flip
from ageval.analysis.statistics import Reliability
from ageval.blaming.edits import Edits
from ageval.blaming.hints import hinted, touched
from ageval.blaming.inquiry import Mix, OutOfBudget
from ageval.blaming.search import Outcome
from ageval.blaming.symptoms import Symptom
from ageval.calls.recording.file import read_recording
from ageval.cases import Case
from ageval.errors import AgevalError
from ageval.golden.selection import GoldenSet
from ageval.records import Attempt
from ageval.running.doubts import displacement_in
from ageval.running.progress import Progress
from ageval.running.runner import Runner
from ageval.running.side import Planned
from ageval.running.variant import Variant
from ageval.world.names import Names
from ageval.world.plan import Inventory

# A mix may hang. It gets this many times what the two versions took, and this many seconds more.
_PATIENCE, _GRACE, _GRACE_FOR_MODELS = 5, 10, 60


class Mixes:
    """The lab of one `blame`."""

    def __init__(
        self,
        diff: Diff,
        new: Variant,
        cases: Mapping[str, tuple[Case, Symptom]],
        runner: Runner,
        budget: int,
        scratch: Path,
    ) -> None:
        self._diff, self._new, self._cases, self._budget = diff, new, cases, budget
        self._report = runner.progress.report
        self._reliability = Reliability(diff.gate.comparison.pass_counts)
        self._fresh = _for_mixes(runner, diff, list(cases))
        self._replies = scratch / "replies.jsonl"
        self.noisy = diff.gate.comparison.noisy
        self.attempts = self._fresh_calls = 0
        self.variants: set[tuple[str | None, Mix]] = set()
        self.opened: set[str] = set()  # the files that any mix read, from the project's folder
        self.problem: str | None = None  # why the last mix that could not be loaded could not
        self.displacement: list[str] = []  # why the last mix may not have been that version
        self._trials: dict[tuple[Mix, str], int] = {}
        self._suspected = 0

    def start_from(self, variant: Variant, edits: Edits) -> None:
        self._variant, self._edits, self._suspected = variant, edits, len(edits.all)
        self._trials.clear()

    @property
    def is_replayed(self) -> bool:
        """Whether `--replay` keeps every model's reply from being fresh."""
        return bool(self._fresh.recording and self._diff.new.summary.models)

    @property
    def model_calls(self) -> int:
        """Those that were made, and not answered with an earlier reply."""
        if not self._replies.exists():
            return 0 if self._fresh.recording else self._fresh_calls
        replies = read_recording(self._replies)
        kinds = (replies.requests[entry.request]["kind"] for entry in replies)
        return self._fresh_calls + sum(kind == "model" for kind in kinds)

    def attempt(self, mix: Mix, cases: Sequence[str], reuse: bool) -> list[Outcome]:
        if not self._edits.is_well_formed(mix):
            return ["unresolved"] * len(cases)
        if self.attempts + len(cases) > self._budget:
            raise OutOfBudget
        self.attempts += len(cases)
        self.variants.add((self._variant.commit, mix))
        try:
            attempts = self._run(mix, cases, self._reusing() if reuse else self._fresh)
        except AgevalError as error:
            self.problem = str(error)
            return ["unresolved"] * len(cases)
        outcomes = [self._cases[case][1](attempts[case]) for case in cases]
        if "breaks" in outcomes:
            self._suspected = min(self._suspected, len(mix))
        if self._report:
            label = f"blame: {self._suspected:,} edits left, {self.model_calls:,} model calls"
            self._report(label, self.attempts, self._budget)
        return outcomes

    def _run(self, mix: Mix, cases: Sequence[str], runner: Runner) -> dict[str, Attempt]:
        variant = replace(self._variant, overrides=self._edits.mix(mix))
        golden, began = GoldenSet([self._cases[case][0] for case in cases]), time.monotonic()
        with runner.open(variant, golden) as side:
            self._allow_for_loading(time.monotonic() - began)
            if side.world.intercepts:
                names = Names(side.world, golden.required())
                names.require("That mix of edits", side.inventory, self._tools_of_new)
            stored = dict(zip(cases, side.run.cases, strict=True))
            # Under reuse, a trial's number tells which earlier reply it may be given.
            planned = [Planned(stored[case], self._trials.get((mix, case), 0)) for case in cases]
            side.attempt(planned, len(planned), "")
        if runner.recording:
            self._trials |= {
                (mix, c): each.trial + 1 for c, each in zip(cases, planned, strict=True)
            }
        if side.run.manifest.doubts:
            raise AgevalError(side.run.manifest.doubts[0])
        self.opened.update(side.files)
        self.displacement = displacement_in(side)
        attempts = {case: side.run.result(name).typical for case, name in stored.items()}
        if not runner.recording:
            self._fresh_calls += sum(each.model_calls for each in attempts.values())
        return attempts

    @cached_property
    def _tools_of_new(self) -> Inventory:
        """The stubs are known to fit these. A mix may have one of them under its old name."""
        golden = GoldenSet([case for case, _ in self._cases.values()])
        with self._fresh.open(self._new, golden, apart=True) as side:
            return side.inventory

    def _allow_for_loading(self, seconds: float) -> None:
        if self._fresh.pace.load_timeout is None:
            pace = replace(self._fresh.pace, load_timeout=_PATIENCE * seconds + _GRACE)
            self._fresh = replace(self._fresh, pace=pace)

    def _reusing(self) -> Runner:
        if self._fresh.recording or not self._diff.new.summary.models:
            return self._fresh
        return self._fresh.reusing_replies(self._replies)

    def shortlists(self, case: str) -> list[Mix]:
        edits = self._edits.all
        read = touched(edits, self.opened, self._fresh.project.root)
        return [hinted(edits, self._diff, case), read]

    def is_beyond_luck(self, flip: Flip) -> bool:
        return not self.noisy or self._reliability.lucky_drops(flip.old, flip.new) <= FALSE_ALARMS


def _for_mixes(runner: Runner, diff: Diff, cases: list[str]) -> Runner:
    """One that stores nothing, forks its workers, and gives up on a mix sooner."""
    attempts = (a for run in (diff.old, diff.new) for c in cases for a in run.result(c).attempts)
    grace = _GRACE_FOR_MODELS if diff.new.summary.noisy or diff.new.manifest.judge else _GRACE
    timeout = _PATIENCE * max(each.lasted or each.ms for each in attempts) / 1000 + grace
    return replace(
        runner,
        trials=1,
        pace=replace(runner.pace, timeout=min(timeout, runner.pace.timeout or timeout), workers=0),
        storage=runner.storage and replace(runner.storage, out=None, resume=False),
        recording=None if runner.recording and runner.recording.records else runner.recording,
        progress=Progress(cancelled=runner.progress.cancelled),
        hash_seed=diff.new.manifest.hash_seed or "1",
    )
