"""Running mixes of two versions, each in a copy and a process of its own."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, groupby
from pathlib import Path

from ageval.analysis.diff import Diff
from ageval.analysis.flips import FALSE_ALARMS, Flip
from ageval.analysis.statistics import Reliability
from ageval.core.cases import Case
from ageval.core.errors import AgevalError
from ageval.core.file_stamps import CHANGED, WRITTEN
from ageval.core.records import Attempt
from ageval.datasets.golden.loading import GoldenSet
from ageval.environment.cassette.recording import read_recording
from ageval.environment.guard import ran_past_guard, refused_by_guard, why_unguardable
from ageval.environment.repeats import repeatable_calls
from ageval.environment.validation import StubValidator
from ageval.environment.world import Guard, Inventory
from ageval.execution.doubts import displaced_code_warnings
from ageval.execution.progress import Progress
from ageval.execution.session import Session
from ageval.execution.side import Side
from ageval.execution.variant import Variant
from ageval.targets.checkout.files import FileChanges, FileOverrides
from ageval.workflows.blame.edits import Edits
from ageval.workflows.blame.functions import unwritten_functions
from ageval.workflows.blame.hints import hinted, touched
from ageval.workflows.blame.history import History
from ageval.workflows.blame.inquiry import Mix, OutOfBudget
from ageval.workflows.blame.search import Outcome
from ageval.workflows.blame.symptoms import Symptom

# A mix may hang. It gets this many times what the two versions took, and this many seconds more.
_PATIENCE, _GRACE, _GRACE_FOR_MODELS = 5, 10, 60
_MOST_CACHES = 3  # kinds of file that are tried one by one, where they cannot all be withheld


class Mixes:
    """The lab of one `blame`."""

    def __init__(
        self,
        diff: Diff,
        new: Variant,
        cases: Mapping[str, tuple[Case, Symptom]],
        runner: Session,
        budget: int,
        scratch: Path,
        live_tools: bool,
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
        self._guard = None if live_tools else _guard_for(diff, cases, runner)
        self.refused_tools: set[str] = set()
        self._refusals: dict[tuple[Mix, str], set[str]] = {}  # in the latest attempt
        # Ignored files, from the top of the repository.
        self.caches: frozenset[str] = frozenset()  # which each mix builds for itself
        self._may_be_caches: set[str] = set()  # newer than the old version, and read by a mix
        self._tried_as_caches: set[str] = set()
        self._written: set[str] = set()  # by the latest mixes

    def start_from(self, variant: Variant, edits: Edits, history: History) -> None:
        self._variant, self._edits, self._suspected = variant, edits, len(edits.all)
        self._history = history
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
        outcomes = [self._outcome(mix, case, attempts[case]) for case in cases]
        if "breaks" in outcomes:
            self._suspected = min(self._suspected, len(mix))
        if self._report:
            label = f"blame: {self._suspected:,} edits left, {self.model_calls:,} model calls"
            self._report(label, self.attempts, self._budget)
        return outcomes

    def _outcome(self, mix: Mix, case: str, attempt: Attempt) -> Outcome:
        if self._refusals.get((mix, case)):
            return "unresolved"
        return self._cases[case][1](attempt)

    def _run(self, mix: Mix, cases: Sequence[str], runner: Session) -> dict[str, Attempt]:
        files = self._edits.mix(mix)
        variant = replace(self._variant, overrides=FileOverrides(files, self.caches))
        runner = replace(runner, guard=self._guard_of(files))
        golden, began = GoldenSet([self._cases[case][0] for case in cases]), time.monotonic()
        with runner.open(variant, golden) as side:
            self._allow_for_loading(time.monotonic() - began)
            if self._guard and (
                why := why_unguardable(side.world, side.inventory, golden.required())
            ):
                raise AgevalError(f"{why} Allow that with --live-tools.")
            if side.world.stubs or any(
                case.stubs or side.world.refuses(case) for case in golden.required()
            ):
                names = StubValidator(side.world, golden.required())
                names.require("That mix of edits", side.inventory, self._tools_of_new)
            stored = dict(zip(cases, side.run.cases, strict=True))
            # Under reuse, a trial's number tells which earlier reply it may be given.
            planned = [side.job(stored[case], self._trials.get((mix, case), 0)) for case in cases]
            side.run_jobs(planned)
        if runner.recording:
            self._trials |= {
                (mix, c): each.trial + 1 for c, each in zip(cases, planned, strict=True)
            }
        attempts = {case: side.run.result(name).typical for case, name in stored.items()}
        if not runner.recording:
            self._fresh_calls += sum(each.model_calls for each in attempts.values())
        self._note_refusals(mix, side, attempts)
        for diagnostic in side.run.manifest.diagnostics:
            if diagnostic.reason == "unfaithful":  # so it may not have been this mix
                raise AgevalError(diagnostic.text)
        self._note_files(side)
        self.displacement = displaced_code_warnings(side)
        return attempts

    def _guard_of(self, files: FileChanges) -> Guard | None:
        def versions_of(name: str) -> Iterator[bytes]:
            return chain(self._edits.versions_of(name), self._history.versions_of(name))

        if self._guard is None:
            return None
        return replace(self._guard, unwritten=unwritten_functions(files, versions_of))

    def _note_refusals(self, mix: Mix, side: Side, attempts: Mapping[str, Attempt]) -> None:
        for name, attempt in attempts.items() if self._guard else ():
            case = self._cases[name][0]
            self._refusals[mix, name] = refused_by_guard(attempt, side.world, case)
            self.refused_tools |= self._refusals[mix, name]
            # A node may answer with a plain function where a LangChain tool has the same name.
            if self._guard and (plain := ran_past_guard(attempt, side.world, case)):
                known = self._guard.plain_functions
                self._guard = replace(self._guard, plain_functions=known | plain)

    def was_refused(self, mix: Mix, case: str) -> bool:
        return bool(self._refusals.get((mix, case)))

    def _note_files(self, side: Side) -> None:
        assert side.spec and side.spec.checkout
        checkout = side.spec.checkout
        self.opened.update(side.files)
        for name, stamp in side.files.items():
            path = Path(os.path.normpath(side.spec.working_root.resolve() / name))
            from_top = os.path.relpath(path, checkout.original)
            if stamp in (CHANGED, WRITTEN):
                self._written.add(from_top)
            if stamp != WRITTEN and checkout.is_newer(path):
                self._may_be_caches.add(from_top)

    def withhold_caches(self, case: str) -> bool:
        """Find the ignored files that the two versions build for themselves when they are missing.

        What the diff or an earlier run left in such a cache would answer for the code of every mix.
        """
        untried = sorted(self._may_be_caches - self._tried_as_caches)
        self._tried_as_caches.update(untried)
        if not untried or self._try_without(untried, case):
            return bool(untried)
        folders = groupby(untried, lambda name: (Path(name).parent, Path(name).suffix))
        groups = [list(names) for _, names in folders]
        found = [self._try_without(names, case) for names in groups[:_MOST_CACHES] if groups[1:]]
        return any(found)

    def _try_without(self, names: Sequence[str], case: str) -> bool:
        """Withhold the files that a version rebuilds, if both then behave as in the diff."""
        known, self._written = self.caches, set()
        self.caches = known.union(names)
        try:
            is_same = self.attempt(frozenset(), [case], True) == ["passes"]
            is_same = is_same and self.attempt(frozenset(self._edits.all), [case], True) == [
                "breaks"
            ]
            rebuilt = self._written.intersection(names) if is_same else set()
            known = known.union(rebuilt)
        finally:
            self.caches = known
        return bool(rebuilt)

    @cached_property
    def _tools_of_new(self) -> Inventory:
        """The stubs are known to fit these. A mix may have one of them under its old name."""
        golden = GoldenSet([case for case, _ in self._cases.values()])
        with self._fresh.open(self._new, golden) as side:
            return side.inventory

    def _allow_for_loading(self, seconds: float) -> None:
        if self._fresh.options.load_timeout is None:
            pace = replace(self._fresh.options, load_timeout=_PATIENCE * seconds + _GRACE)
            self._fresh = replace(self._fresh, options=pace)

    def _reusing(self) -> Session:
        if self._fresh.recording or not self._diff.new.summary.models:
            return self._fresh
        return self._fresh.reusing_replies(self._replies)

    def shortlists(self, case: str) -> list[Mix]:
        edits = self._edits.all
        read = touched(edits, self.opened, self._fresh.project.root)
        return [hinted(edits, self._diff, case), read]

    def is_beyond_luck(self, flip: Flip) -> bool:
        return not self.noisy or self._reliability.lucky_drops(flip.old, flip.new) <= FALSE_ALARMS


def _guard_for(diff: Diff, cases: Mapping[str, tuple[Case, Symptom]], runner: Session) -> Guard:
    """Return the guard that lets a mix repeat what the two versions did in each case."""
    repeatable, plain = {}, set[str]()
    for name, (case, _) in cases.items():
        old, new = diff.old.result(name).attempts, diff.new.result(name).attempts
        repeatable[case.id] = repeatable_calls(old, new)
        plain.update(call.name for attempt in old + new for call in attempt.calls if call.ran_as)
    return Guard(repeatable, {}, frozenset(plain), runner.project.settings.redact)


def _for_mixes(runner: Session, diff: Diff, cases: list[str]) -> Session:
    """One that stores nothing, forks its workers, and gives up on a mix sooner."""
    attempts = (a for run in (diff.old, diff.new) for c in cases for a in run.result(c).attempts)
    grace = _GRACE_FOR_MODELS if diff.new.summary.noisy or diff.new.manifest.judge else _GRACE
    timeout = _PATIENCE * max(each.lasted or each.ms for each in attempts) / 1000 + grace
    return replace(
        runner,
        trials=1,
        options=replace(
            runner.options, timeout=min(timeout, runner.options.timeout or timeout), workers=0
        ),
        storage=runner.storage and replace(runner.storage, out=None, resume=False),
        recording=None if runner.recording and runner.recording.records else runner.recording,
        progress=Progress(cancelled=runner.progress.cancelled),
        hash_seed=diff.new.manifest.hash_seed or "1",
    )
