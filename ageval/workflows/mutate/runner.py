"""Making attempts with and without a fault, on one loaded target."""

from collections.abc import Callable, Iterator, Mapping, Sequence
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
from ageval.workflows.mutate.suggestions import SuggestedCheck


class FaultRunner:
    """Runs jobs that carry a fault on an open side, as the `MutantRunner` of a `MutantTester`.

    The side's recording holds the model's replies to the unchanged target. A reply is reused only
    by a trial of the same number, so an attempt gets fresh replies by taking a new number.
    """

    def __init__(
        self, side: Side, project: Project, trials: int, on_progress: Callable[[int], None]
    ) -> None:
        """Take the most trials that a case has had, and a callback for the attempts so far."""
        self.width = side.width
        self.attempts = 0
        self.refused_tools: set[str] = set()
        self.read_only_tools = side.world.read_only_tools

        self._side = side
        self._on_progress = on_progress
        self._scorer = Scorer(project.root, refusal_markers=project.settings.refusal_markers)
        self._unused_trials = count(trials)

    def attempt(
        self, fault: InjectedFault | None, trials: Mapping[str, int | None]
    ) -> list[Attempt]:
        """Return a new attempt at each case, on the replies of that trial or else on fresh ones."""
        side, run = self._side, self._side.run
        interceptors = (partial(inject_fault, fault),) if fault else ()
        jobs = []
        for case, trial in trials.items():
            number = next(self._unused_trials) if trial is None else trial
            jobs.append(side.job(case, number, rerun=True, interceptors=interceptors))
        side.run_jobs(jobs)
        for diagnostic in run.manifest.diagnostics:
            if diagnostic.code == "stopped_early":
                raise AgevalError(diagnostic.text)

        attempts = [run.result(case).attempts[0] for case in trials]
        run.take_attempts(Run(run.manifest))  # empties the run, so that attempts do not pile up
        require_nothing_past_guard(side, attempts)
        for attempt in attempts:
            self.refused_tools |= refused_by_guard(attempt, side.world, run.cases[attempt.case])
        self.attempts += len(trials)
        self._on_progress(self.attempts)
        return attempts

    def passes(self, suggestion: SuggestedCheck, attempt: Attempt) -> bool | None:
        """Return whether an attempt passes that check alone, or None if it cannot be scored."""

        def checks_for(turn: int | None) -> tuple[dict[str, Any], ...]:
            return (suggestion.check,) if turn == suggestion.turn else ()

        case = self._side.run.cases[attempt.case]
        turns = tuple(
            replace(turn, expect={}, checks=checks_for(number))
            for number, turn in enumerate(case.turns, 1)
        )
        case = replace(case, expect={}, checks=checks_for(None), turns=turns)
        rescored = replace(attempt)  # scoring writes to it
        self._scorer.score(case, rescored, masked=True)
        if rescored.status in ("pass", "fail"):
            return rescored.status == "pass"
        return None


@contextmanager
def inject_fault(fault: InjectedFault) -> Iterator[Any]:
    """Inject a fault into the graphs that run in this block, and yield its call interceptor."""
    # Only the process that holds the target needs these, which import LangGraph.
    from ageval.environment.injection import inject_into_call, inject_into_graphs

    with inject_into_graphs(fault):
        yield partial(inject_into_call, fault)


def require_nothing_past_guard(side: Side, attempts: Sequence[Attempt]) -> None:
    """Raise if a node ran an effect by itself, under the name of a LangChain tool."""
    if not side.world.guard:
        return
    for attempt in attempts:
        names = sorted(ran_past_guard(attempt, side.world, side.run.cases[attempt.case]))
        if names:
            raise AgevalError(
                f"{', '.join(names)} ran as no LangChain tool, so nothing could keep a mutant from "
                "misusing it. Call it with `invoke`, or allow that with --live-tools. "
                + advice_on_read_only(names, side.world.read_only_tools)
            )
