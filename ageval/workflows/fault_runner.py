"""What `mutate` and `stress` share: running a target as it is, and then with injected faults.

Both make an agent misbehave on purpose, so both run under the guard. The first run's replies go to
a recording of their own, from which an attempt with a fault is answered until its requests differ.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from ageval.analysis.run import Run
from ageval.checks import Scorer
from ageval.core.cases import Case
from ageval.core.errors import AgevalError
from ageval.core.read_only_names import advice_on_read_only
from ageval.core.records import Attempt
from ageval.core.scratch import scratch_folder
from ageval.core.settings import Project
from ageval.core.values import brief
from ageval.datasets.golden.loading import GoldenSet
from ageval.environment.guarded_runs import (
    ran_past_guard,
    refused_by_guard,
    why_unguardable,
)
from ageval.environment.world import Guard, InjectedFault
from ageval.execution.doubts import report_missing_files
from ageval.execution.jobs import Job
from ageval.execution.session import Session
from ageval.execution.side import Side
from ageval.execution.tool_names import require_stubs_to_fit, warn_of_unseen_stubs
from ageval.execution.variant import Variant
from ageval.workflows.init.samples import is_starter_case

_MIN_TRIALS = 3  # of the unchanged target, to learn what varies by itself
_JOBS_PER_LANE = 8  # in one batch

_RUNS_ELSEWHERE = "{} runs elsewhere, so no fault can be planted in it. Name its graph instead."
_HOW_TO_ALLOW_EFFECTS = (
    "This command makes the agent misbehave on purpose, so it runs no effect that no rule allows. "
    'Under [stubs] in ageval.toml, give each `NAME = { returns = "..." }`, or a harmless one '
    "`NAME = { runs = true }`, which is the only rule for a plain function or a provider's tool. "
    "Or consent with --live-tools: then every tool really runs, also with wrong arguments, and "
    "where the agent should never have called it."
)


@contextmanager
def session_for_faults(variant: Variant, session: Session, live_tools: bool) -> Iterator[Session]:
    """Yield a session that stores nothing, reuses replies and, unless `live_tools`, is guarded."""
    settings = session.project.settings.targets.get(variant.target) if variant.is_named else None
    if settings and (settings.url or settings.server):
        raise AgevalError(_RUNS_ELSEWHERE.format(variant.label))
    with scratch_folder() as scratch:
        yield replace(
            session.reusing_replies(scratch / "replies.jsonl"),
            trials=max(session.trials, _MIN_TRIALS),
            storage=replace(session.storage, keep=False) if session.storage else None,
            guard=None if live_tools else Guard(),
        )


# The unchanged target


def run_unchanged(variant: Variant, golden: GoldenSet, session: Session) -> Run:
    """Run the target without a fault, and raise as soon as it needs an effect that may not run."""
    with session.open(variant, golden) as side:
        if side.run.manifest.remote:  # a `RemoteGraph`, which only loading shows
            raise AgevalError(_RUNS_ELSEWHERE.format(side.run.manifest.target))
        require_stubs_to_fit(golden, side)
        if session.guard:
            problem = why_unguardable(side.world, side.inventory, golden.required())
            if problem:
                raise AgevalError(f"{problem} Allow that with --live-tools.")
        # One trial first, so that a missing rule is found before the others are paid for.
        for trials in (1, session.trials):
            side.complete(trials)
            side.budget.check()
            attempts = []
            for result in side.run.results():
                attempts += result.trials
            _require_no_refusal(side, attempts)
            _require_nothing_past_guard(side, attempts)
        report_missing_files(side)
        warn_of_unseen_stubs(golden, side)
    return side.run


def trials_of_passing_cases(run: Run) -> dict[str, list[Attempt]]:
    """Return the trials of each case that passes, and counts in a verdict."""
    return {
        result.case.id: result.trials
        for result in run.results()
        if result.status == "pass" and not result.case.quarantine
    }


def _require_no_refusal(side: Side, attempts: list[Attempt]) -> None:
    """Raise if the guard refused a tool that the unchanged target needs."""
    if not side.world.guard:
        return
    case_by_tool = {}
    for attempt in attempts:
        if _may_be_left_out(side.run.cases[attempt.case], side.run.cases.values()):
            continue
        for call in attempt.calls:
            if call.stub == "refused":
                case_by_tool[call.name] = attempt.case
    if case_by_tool:
        tools = ", ".join(f"{tool} (case {brief(case)})" for tool, case in case_by_tool.items())
        advice = advice_on_read_only(list(case_by_tool), side.world.read_only_tools)
        raise AgevalError(f"The unchanged target calls {tools}. {_HOW_TO_ALLOW_EFFECTS} {advice}")


def _may_be_left_out(case: Case, cases: Iterable[Case]) -> bool:
    """Return whether a refused effect only makes this case one that does not pass.

    A harvested case has a stub for each effect that it should have. And a starter case that was
    never filled in is no reason to stop, once the set has harvested ones.
    """
    if case.unstubbed == "refuse_effects":
        return True
    return is_starter_case(case) and any(other.stubs and other.checked for other in cases)


def _require_nothing_past_guard(side: Side, attempts: Sequence[Attempt]) -> None:
    """Raise if a node ran an effect by itself, under the name of a LangChain tool."""
    if not side.world.guard:
        return
    for attempt in attempts:
        names = sorted(ran_past_guard(attempt, side.world, side.run.cases[attempt.case]))
        if names:
            raise AgevalError(
                f"{', '.join(names)} ran as no LangChain tool, so nothing could keep an agent with "
                "a fault from misusing it. Call it with `invoke`, or allow that with --live-tools. "
                + advice_on_read_only(names, side.world.read_only_tools)
            )


# Attempts with a fault


class FaultJob(NamedTuple):
    """An attempt to make at a case, with a fault or without."""

    case: str
    fault: InjectedFault | None
    # The trial of the unchanged target whose replies it reuses, or None for fresh ones.
    trial: int | None = None


class FaultRunner:
    """Runs jobs that carry a fault on an open side.

    The side's recording holds the model's replies to the unchanged target. A reply is reused only
    by a trial of the same number, so an attempt gets fresh replies by taking a new number.
    """

    def __init__(
        self, side: Side, project: Project, trials: int, on_progress: Callable[[int], None]
    ) -> None:
        """Take the most trials that a case has had, and a callback for the attempts so far."""
        self.width = side.width
        self.cases = side.run.cases
        self.world = side.world
        self.read_only_tools = side.world.read_only_tools
        self.attempts = 0
        self.refused_tools: set[str] = set()

        self._side = side
        self._on_progress = on_progress
        self._scorer = Scorer(
            project.root, None, project.settings.refusal_markers, self.read_only_tools
        )
        self._unused_trials = count(trials)

    def run(
        self, jobs: Iterable[FaultJob], edit_case: Callable[[Case], Case] = lambda case: case
    ) -> Iterator[Attempt]:
        """Yield an attempt for each job, in order. `edit_case` may change what is checked."""
        batch: dict[tuple[str, int], Job] = {}
        for case, fault, trial in jobs:
            number = next(self._unused_trials) if trial is None else trial
            # Only its case and its number tell an attempt from the others of its batch.
            if (case, number) in batch or len(batch) == _JOBS_PER_LANE * self.width:
                yield from self._run_batch(batch)
                batch = {}
            interceptors = (partial(inject_fault, fault),) if fault else ()
            job = self._side.job(case, number, rerun=True, interceptors=interceptors)
            batch[case, number] = replace(job, case=edit_case(job.case))
        yield from self._run_batch(batch)

    def _run_batch(self, batch: dict[tuple[str, int], Job]) -> list[Attempt]:
        side, run = self._side, self._side.run
        side.run_jobs(batch.values())
        side.budget.check()
        for diagnostic in run.manifest.diagnostics:
            if diagnostic.code == "stopped_early":
                raise AgevalError(diagnostic.text)

        made: dict[tuple[str, int], Attempt] = {}
        for case in {case for case, _ in batch}:
            made |= {(case, attempt.trial): attempt for attempt in run.result(case).attempts}
        attempts = [made[key] for key in batch]
        run.take_attempts(Run(run.manifest))  # empties the run, so that attempts do not pile up
        _require_nothing_past_guard(side, attempts)
        for attempt in attempts:
            self.refused_tools |= refused_by_guard(attempt, side.world, run.cases[attempt.case])
        self.attempts += len(attempts)
        self._on_progress(self.attempts)
        return attempts

    def rescore(self, case: Case, attempt: Attempt) -> Attempt:
        """Return a copy of an attempt that is scored on another case's checks."""
        rescored = replace(attempt)  # scoring writes to it
        self._scorer.score(case, rescored, masked=True)
        return rescored


@contextmanager
def inject_fault(fault: InjectedFault) -> Iterator[Any]:
    """Inject a fault into the graphs that run in this block, and yield its call interceptor."""
    # Only the process that holds the target needs these, which import LangGraph.
    from ageval.environment.injection import inject_into_graphs, interceptor_for

    with inject_into_graphs(fault):
        yield interceptor_for(fault)
