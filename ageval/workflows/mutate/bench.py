"""Making attempts with and without a fault, on one loaded target."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

from ageval.analysis.run import Run
from ageval.checks import Scorer
from ageval.core.errors import AgevalError
from ageval.core.records import Attempt
from ageval.core.settings import Project
from ageval.environment.guard import advice_on_read_only, ran_past_guard, refused_by_guard
from ageval.environment.world import InjectedFault
from ageval.execution.side import Side
from ageval.workflows.mutate.suggestions import Check


@contextmanager
def inject_fault(fault: InjectedFault) -> Iterator[Any]:
    """Inject a fault into the graphs that run in this block, and yield its interceptor for calls."""
    # Only the process that holds the target needs these, which import LangGraph.
    from ageval.environment.injection import inject_into_call, inject_into_graphs

    with inject_into_graphs(fault):
        yield partial(inject_into_call, fault)


def require_nothing_past_guard(side: Side, attempts: Sequence[Attempt]) -> None:
    """Stop at the first effect that a node ran by itself, under the name of a LangChain tool."""
    for attempt in attempts if side.world.guard else ():
        if names := sorted(ran_past_guard(attempt, side.world, side.run.cases[attempt.case])):
            raise AgevalError(
                f"{', '.join(names)} ran as no LangChain tool, so nothing could keep a mutant from "
                "misusing it. Call it with `invoke`, or allow that with --live-tools. "
                + advice_on_read_only(names, side.world.read_only_tools)
            )


class SideBench:
    """The bench of one `mutate`. Its side's recording holds the replies of the first trial."""

    def __init__(self, side: Side, project: Project, trials: int, tick: Callable[[], None]) -> None:
        self._side, self._tick = side, tick
        self._scorer = Scorer(project.root, refusal_markers=project.settings.refusal_markers)
        self._fresh_trials = count(trials)  # a reply is reused only by a trial of its number
        self.width = side.width
        self.attempts = 0
        self.refused_tools: set[str] = set()

    def attempt(
        self, fault: InjectedFault | None, cases: Sequence[str], reuse: bool
    ) -> list[Attempt]:
        run, trial = self._side.run, 0 if reuse else next(self._fresh_trials)
        interceptors = (partial(inject_fault, fault),) if fault else ()
        self._side.run_jobs(
            [self._side.job(case, trial, rerun=True, interceptors=interceptors) for case in cases]
        )
        if self._side.stopped:
            raise AgevalError(run.manifest.warnings[-1])
        attempts = [run.result(case).attempts[0] for case in cases]
        run.take_attempts(Run(run.manifest))  # they are the caller's, and must not pile up
        require_nothing_past_guard(self._side, attempts)
        for attempt in attempts:
            self.refused_tools |= refused_by_guard(
                attempt, self._side.world, run.cases[attempt.case]
            )
        self.attempts += len(cases)
        self._tick()
        return attempts

    def passes(self, check: Check, attempt: Attempt, turn: int | None) -> bool | None:
        def checks_of(number: int | None) -> tuple[Check, ...]:
            return (check,) if number == turn else ()

        case, tried = self._side.run.cases[attempt.case], replace(attempt)
        turns = [replace(t, expect={}, checks=checks_of(n)) for n, t in enumerate(case.turns, 1)]
        alone = replace(case, expect={}, checks=checks_of(None), turns=tuple(turns))
        self._scorer.score(alone, tried, (), True)
        return {"pass": True, "fail": False}.get(tried.status)
