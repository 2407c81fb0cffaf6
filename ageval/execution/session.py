"""The session: the one way from a variant and a golden set to a run."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ageval.analysis.costs import add_if_known
from ageval.analysis.run import Run
from ageval.analysis.spending import Spending
from ageval.checks import Scorer
from ageval.core.errors import AgevalError, error_code
from ageval.core.git import branch_of, current_commit, has_uncommitted_edits
from ageval.core.records import Attempt, Manifest
from ageval.core.redaction import Redactor
from ageval.core.references import temporary_imports
from ageval.core.settings import Project
from ageval.datasets.golden.loading import GoldenSet
from ageval.environment.cassette.recording import RecordingOptions
from ageval.environment.world import World
from ageval.execution.budget import Budget
from ageval.execution.doubts import report_missing_files
from ageval.execution.dry_run import DryRun
from ageval.execution.jobs import Executor, Plan, RunOptions
from ageval.execution.launcher import ProcessState, prepare_launcher
from ageval.execution.pool import child_state, open_pool
from ageval.execution.progress import Progress
from ageval.execution.recording import check_recording, keys_for_replay
from ageval.execution.side import Side, checks_run_code
from ageval.execution.timeouts import detach_pool_threads
from ageval.execution.tool_names import (
    report_misspelt_tools,
    require_stubs_to_fit,
    warn_of_unseen_stubs,
)
from ageval.execution.variant import Variant
from ageval.storage.runs import StorageOptions
from ageval.targets.checkout.checkout import checkout
from ageval.targets.checkout.spares import SpareCopies
from ageval.targets.spec import dependency_folders, resolve_spec
from ageval.targets.variables import project_variables, with_variables

if TYPE_CHECKING:
    from ageval.environment.world import Guard

_BASELINE_TRIALS = 3  # of a target that may be noisy
_SHORT_COMMIT = 12  # characters


@dataclass(frozen=True)
class Session:
    """Runs variants of a project, in the way that the user asked for.

    `open` loads a variant as a `Side`, on which a workflow runs whatever jobs it needs. `run` is
    the simplest such workflow. Use `dataclasses.replace` for a session that differs from another.
    """

    project: Project
    trials: int = 1
    options: RunOptions = field(default_factory=RunOptions)
    storage: StorageOptions | None = None  # None: runs stay in memory
    recording: RecordingOptions | None = None
    judge: Any = None  # a chat model, in place of the project's
    progress: Progress = field(default_factory=Progress)
    hash_seed: str | None = None  # of its children, if it is not to be the default
    guard: "Guard | None" = None  # for variants that nobody wrote
    spares: SpareCopies | None = None  # for a search, which opens many versions of one repository
    # Taken before an open side adds the project's variables, which another version must not see.
    process_state: ProcessState = field(default_factory=ProcessState)
    # By every side that has closed. The copies of a session share it, so it is the command's.
    spent: Spending = field(default_factory=Spending)
    open_sides: list[Side] = field(default_factory=list)  # shared in the same way
    budget: Budget = field(default_factory=Budget)  # and so is this
    is_dry_run: bool = False  # if so, it raises `DryRun` in place of running anything

    def __post_init__(self) -> None:
        if self.trials < 1:
            raise AgevalError("trials must be at least 1.")

    def reusing_replies(self, replies: Path) -> "Session":
        """Return a session that asks a model each request once. Tools always run."""
        settings = self.project.settings
        replay = settings.replay.model_copy(update={"live_tools": True, "mask": ()})
        project = replace(self.project, settings=settings.model_copy(update={"replay": replay}))
        recording = RecordingOptions(replies, records=True, is_internal=True)
        return replace(self, project=project, recording=recording)

    def dollars_so_far(self) -> float | None:
        """Return what the command has paid by now, or None if that is not known."""
        total = Spending()
        for spent in (self.spent, *[side.spent for side in self.open_sides]):
            total.add(spent)
        return add_if_known(total.target.dollars, total.harness.dollars)

    @contextmanager
    def paying_as_harness(self) -> Iterator[None]:
        """Count and limit the calls to models that the command itself makes in this block."""
        calls = Attempt("", "unscored")
        try:
            with self.budget.metering(calls):
                yield
        finally:
            self.spent.harness.add_calls(calls.harness, self.budget.prices)
            self.budget.check()

    def stop_if_dry_run(
        self, variants: Sequence[Variant], golden: GoldenSet, for_baseline: bool = False
    ) -> None:
        """Raise `DryRun` if that was asked for, with the variants that would run."""
        if self.is_dry_run:
            trials = max(self.trials, _BASELINE_TRIALS) if for_baseline else self.trials
            calls_models = not self.recording or self.recording.records
            resumes = bool(self.storage and self.storage.resume)
            labels = [variant.label for variant in variants if calls_models]
            raise DryRun(labels, golden.required() if labels else [], trials, resumes)

    def variant(self, target: Any) -> Variant:
        """Return the variant that `TARGET`, `TARGET@REF` or an object stands for."""
        return Variant.from_target(target, self.project.root)

    def run(
        self,
        variant: Variant,
        golden: GoldenSet,
        *,
        for_baseline: bool = False,
        rerun: Callable[[Side], None] | None = None,
    ) -> Run:
        """Run a variant on every case. A baseline of a target that may be noisy takes 3 trials.

        After those, `rerun` may add attempts to it.
        """
        self.stop_if_dry_run([variant], golden, for_baseline)
        with self.open(variant, golden) as side:
            require_stubs_to_fit(golden, side)
            if self.storage:
                side.store_in(self.storage, self.project.root, old=False)
            run = side.complete()
            if for_baseline and run.summary.noisy and not run.summary.inconclusive:
                side.complete(trials=_BASELINE_TRIALS)
                if rerun:
                    rerun(side)
            report_missing_files(side)
            warn_of_unseen_stubs(golden, side)
            report_misspelt_tools(golden, side)
        return run

    @contextmanager
    def open(
        self,
        variant: Variant,
        golden: GoldenSet,
        *,
        old: bool = False,
        later_seeds: Sequence[str | None] = (),
    ) -> Iterator[Side]:
        """Load a variant, and all that its cases need. `old` marks the old side of a diff.

        `later_seeds` are the hash seeds of the processes that will probably follow, with None for
        the default. Their imports are done meanwhile: one for each core while this variant loads,
        and the rest while it runs.
        """
        self.stop_if_dry_run([variant], golden)
        with ExitStack() as stack:
            plan = self._make_plan(variant, golden, old, stack)
            cores = os.cpu_count() or 1
            self._prepare_processes(plan, later_seeds[:cores])
            try:
                with error_code("target"):
                    executor = stack.enter_context(self._open_executor(plan))
            except AgevalError:
                self.budget.check()  # the limit may have refused a call that the import makes
                raise
            self._prepare_processes(plan, later_seeds[cores:])
            if executor.target_info.manifest.remote:
                self.budget.refuse_remote(variant.label)
            stack.enter_context(self._environment_for_checks(plan, golden))
            side = stack.enter_context(closing(self._make_side(variant, golden, plan, executor)))
            stack.callback(self.spent.add, side.spent)
            self.open_sides.append(side)
            stack.callback(self.open_sides.remove, side)
            try:
                yield side
            except BaseException:
                detach_pool_threads()  # those of the attempts in flight
                raise

    def _make_plan(self, variant: Variant, golden: GoldenSet, old: bool, stack: ExitStack) -> Plan:
        """Return a variant's plan. Its recording and its commit's copy last as the stack does."""
        project = self.project
        world = World.from_project(project, golden.required(), self.judge, self.guard)
        replay = None
        if self.recording:
            with error_code("recording"):
                replay = stack.enter_context(self.recording.open(project, variant.label, old))
            replay = replace(replay, journals=not self.options.scheduler)
        target = variant.target
        if variant.is_named:
            copy = None
            if variant.commit:
                copy = stack.enter_context(
                    checkout(variant.commit, project.root, variant.overrides, self.spares)
                )
            target = resolve_spec(target, project, copy)
        traced = project.settings.langsmith
        return Plan(
            target,
            variant.label,
            self.options,
            replay,
            traced,
            self.hash_seed,
            world,
            is_limited=self.budget.is_limited,
        )

    def _prepare_processes(self, plan: Plan, hash_seeds: Sequence[str | None]) -> None:
        """Begin the imports of later processes on this machine, if the plan can have any."""
        if plan.spec and plan.spec.settings.is_local_graph and not self.options.scheduler:
            for seed in hash_seeds:
                prepare_launcher(child_state(plan, self.process_state, seed))

    def _open_executor(self, plan: Plan) -> AbstractContextManager[Executor]:
        """Load an object in this process, and a named target in children, here or on a cluster."""
        account = self.budget if plan.is_limited else None
        ask_budget = self.budget.answer if plan.is_limited else None
        if plan.spec is None:
            from ageval.execution.worker import open_worker  # which imports LangGraph

            return open_worker(plan, account)
        if self.options.scheduler:
            from ageval.execution.dask import open_cluster

            return open_cluster(plan, self.options.scheduler, ask_budget)
        return open_pool(plan, self.process_state, ask_budget)

    @contextmanager
    def _environment_for_checks(self, plan: Plan, golden: GoldenSet) -> Iterator[None]:
        """Give the judge and the user's checks the project's variables, and no unasked tracing.

        They run in this process, even if the target does not. With a named target they can import
        what it can, and are loaded afresh for each run, as it is.
        """
        with ExitStack() as stack:
            if plan.spec:
                stack.enter_context(temporary_imports())
                sys.path[:0] = dependency_folders(self.project.root)
            if plan.spec or (self.storage and self.storage.keep) or self.project.settings.judge:
                stack.enter_context(with_variables(project_variables(self.project)))
            stack.enter_context(keys_for_replay(plan, {}))
            # Other checks call nothing, and need none of these imports, which are slow.
            if any(map(checks_run_code, golden.required())):
                if not plan.traced:
                    from langsmith import tracing_context

                    stack.enter_context(tracing_context(enabled=False))
                if plan.replay or self.judge or self.project.settings.judge:
                    from ageval.instrument import patches

                    stack.enter_context(patches.installed())
            yield

    def _make_side(
        self, variant: Variant, golden: GoldenSet, plan: Plan, executor: Executor
    ) -> Side:
        root, settings = self.project.root, self.project.settings
        scorer = Scorer(
            root, self.judge or settings.judge, settings.refusal_markers, settings.read_only_tools
        )
        redactor = Redactor(settings.redact, executor.target_info.secrets)
        side = Side(executor, plan, scorer, redactor, self.progress, self.budget)
        side.add_cases(golden.required())
        if side.spec and side.spec.settings.is_local_graph:  # a service's state is not ours
            side.restart = lambda seed: self._open_executor(
                replace(plan, hash_seed=seed, shows_warnings=False)
            )

        manifest = side.run.manifest
        manifest.trials = self.trials
        manifest.scoring = settings.scoring() | plan.world.digests
        manifest.selection = bool(golden.selection)
        manifest.replayed = bool(plan.replay and not plan.replay.records)
        manifest.cases_file = golden.other_file(self.project)
        manifest.prices = settings.custom_prices()
        if golden.selection.limit != side.run.total:  # or the limit may have left some out
            manifest.tags = tuple(golden.selection.tags)
        if variant.is_named:
            manifest.target = redactor.text(variant.label)
            _record_version(manifest, variant, root)
        side.report(*check_recording(plan, side.run, side.inventory), *golden.diagnostics)
        return side


def _record_version(manifest: Manifest, variant: Variant, root: Path) -> None:
    """Note in a manifest which version of the project a variant is."""
    if variant.commit:
        manifest.commit = variant.commit[:_SHORT_COMMIT]
        manifest.branch = variant.branch
        manifest.edited = variant.overrides is not None
    elif commit := current_commit(root):
        manifest.commit = commit
        manifest.branch = branch_of("HEAD", root)
        manifest.edited = has_uncommitted_edits(root)
