"""The runner: the one way from a variant and a golden set to a run."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ageval.analysis.run import Run
from ageval.core.errors import AgevalError
from ageval.core.git import current_commit
from ageval.core.redaction import Redactor
from ageval.core.settings import Project
from ageval.datasets.golden.loading import GoldenSet
from ageval.environment.cassette.session import RecordingOptions
from ageval.environment.plan import World
from ageval.execution.doubts import report_missing_files
from ageval.execution.jobs import Executor, Origin, Plan, RunOptions
from ageval.execution.progress import Progress
from ageval.execution.tool_names import (
    report_misspelt_tools,
    require_stubs_to_fit,
    warn_of_unseen_stubs,
)
from ageval.execution.variant import Variant
from ageval.storage.runs import StorageOptions
from ageval.targets.checkout.checkout import checkout
from ageval.targets.spec import spec_of
from ageval.targets.variables import environment, project_variables

if TYPE_CHECKING:
    from ageval.environment.guard import Guard
    from ageval.execution.side import Side


@dataclass(frozen=True)
class Session:
    """Runs variants of a project, in the way that the user asked for."""

    project: Project
    trials: int = 1
    options: RunOptions = field(default_factory=RunOptions)
    storage: StorageOptions | None = None  # None: runs stay in memory
    recording: RecordingOptions | None = None
    judge: Any = None  # a chat model, in place of the project's
    progress: Progress = field(default_factory=Progress)
    hash_seed: str | None = None  # of its workers, where it is not to be this process's
    origin: Origin = field(default_factory=Origin)
    guard: "Guard | None" = None  # for variants that nobody wrote

    def __post_init__(self) -> None:
        if self.trials < 1:
            raise AgevalError("trials must be at least 1.")

    def reusing_replies(self, replies: Path) -> "Session":
        """One whose models are asked each request once. Tools are never answered from that file."""
        settings = self.project.settings
        replay = settings.replay.model_copy(update={"live_tools": True, "mask": ()})
        project = replace(self.project, settings=settings.model_copy(update={"replay": replay}))
        return replace(
            self,
            project=project,
            recording=RecordingOptions(replies, records=True, is_internal=True),
        )

    def variant(self, given: Any) -> Variant:
        return Variant.of(given, self.project.root)

    def run(self, variant: Variant, golden: GoldenSet, *, for_baseline: bool = False) -> Run:
        """A baseline of a target that may be noisy takes three trials."""
        with self.open(variant, golden) as side:
            require_stubs_to_fit(golden, side)
            if self.storage:
                side.store_in(self.storage, self.project.root, old=False)
            run = side.complete()
            if for_baseline and run.summary.noisy and not run.summary.inconclusive:
                side.complete(trials=3)
            report_missing_files(side)
            warn_of_unseen_stubs(golden, side)
            report_misspelt_tools(golden, side)
        return run

    @contextmanager
    def open(
        self, variant: Variant, golden: GoldenSet, *, old: bool = False, apart: bool = False
    ) -> Iterator["Side"]:
        """Load a variant, and all that its cases need. `apart` keeps it out of this process."""
        # Stored runs are compared without LangGraph, which these import.
        from ageval.execution.threads import let_threads_go
        from ageval.execution.worker import offline

        golden.required()
        with ExitStack() as stack:
            plan = self._plan(variant, golden, old, stack)
            executor = stack.enter_context(
                self._executor(plan, apart or bool(variant.commit or self.hash_seed))
            )
            self.origin.preload.update(executor.description.libraries)
            if (self.storage and self.storage.keep) or self.project.settings.judge:
                stack.enter_context(environment(project_variables(self.project)))
            stack.enter_context(offline(plan, {}))
            side = stack.enter_context(closing(self._side(variant, golden, plan, executor)))
            try:
                yield side
            except BaseException:
                let_threads_go()  # those of the attempts in flight
                raise

    def _side(self, variant: Variant, golden: GoldenSet, plan: Plan, executor: Executor) -> "Side":
        from ageval.checks import Scorer
        from ageval.execution.recording import introduce_recording
        from ageval.execution.side import Side

        root, settings = self.project.root, self.project.settings
        scorer = Scorer(root, self.judge or settings.judge, settings.refusal_markers)
        redactor = Redactor(settings.redact, executor.description.secrets)
        side = Side(executor, plan, scorer, redactor, self.progress)
        side.add_cases(golden.required())
        if side.spec and side.spec.settings.is_local_graph:  # no other state is ours
            side.restart = lambda seed: self._executor(replace(plan, hash_seed=seed), apart=True)
        manifest = side.run.manifest
        manifest.trials, manifest.scoring = self.trials, settings.scoring() | plan.world.digests
        manifest.selection, manifest.prices = bool(golden.selection), settings.custom_prices()
        if golden.selection.limit != side.run.total:  # or the limit may have left some out
            manifest.tags = tuple(golden.selection.tags)
        if variant.is_named:
            manifest.target = redactor.text(variant.label)
            manifest.commit = variant.commit[:12] if variant.commit else current_commit(root)
        introduce_recording(side, plan)
        side.report(*golden.diagnostics)
        return side

    def _plan(self, variant: Variant, golden: GoldenSet, old: bool, stack: ExitStack) -> Plan:
        project, target, replay = self.project, variant.target, None
        world = World.of(project, golden.required(), self.judge, self.guard)
        if self.recording:
            replay = stack.enter_context(self.recording.open(project, variant.label, old))
            replay = replace(replay, journals=not self.options.scheduler)
        if variant.is_named:
            tree = variant.commit and checkout(variant.commit, project.root, variant.overrides)
            target = spec_of(target, project, stack.enter_context(tree) if tree else None)
        traced = project.settings.langsmith
        return Plan(target, variant.label, self.options, replay, traced, self.hash_seed, world)

    def _executor(self, plan: Plan, apart: bool) -> AbstractContextManager[Executor]:
        if self.options.scheduler:
            from ageval.execution.dask import open_cluster

            return open_cluster(plan, self.options.scheduler)
        if self.options.workers or apart:
            from ageval.execution.pool import open_workers

            return open_workers(plan, self.options.workers or 1, self.origin)
        from ageval.execution.worker import open_worker

        return open_worker(plan)
