"""The mutate workflow: from a target and its golden set to a result for each fault."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from ageval.analysis.run import Run
from ageval.analysis.spending import Spending
from ageval.core.diagnostics import Diagnostic, note
from ageval.core.errors import AgevalError, OverLimit
from ageval.core.read_only_names import advice_on_read_only
from ageval.core.records import END, Attempt
from ageval.core.redaction import MASK
from ageval.core.text import join_shortened
from ageval.core.values import MISSING, brief, plural
from ageval.core.volatile import NOW
from ageval.datasets.golden.loading import GoldenSet
from ageval.environment.world import InjectedFault
from ageval.execution.progress import Progress
from ageval.execution.session import Session
from ageval.execution.variant import Variant
from ageval.workflows.fault_runner import (
    FaultRunner,
    run_unchanged,
    session_for_faults,
    trials_of_passing_cases,
)
from ageval.workflows.mutate.behaviour import AspectChange
from ageval.workflows.mutate.faults import CasesByFault, find_faults, sample_faults
from ageval.workflows.mutate.runner import MutationRunner
from ageval.workflows.mutate.tester import (
    MAX_ATTEMPTS_WITH_FAULT,
    MAX_ATTEMPTS_WITHOUT_FAULT,
    Mutant,
    MutantTester,
)

_MAX_NAMED_CASES = 5  # in a note


@dataclass
class MutationResult:
    """The result of one `mutate`."""

    target: str
    spent: Spending
    faults: int = 0  # all that could be planted, of which `--limit` may have taken a sample
    mutants: list[Mutant] = field(default_factory=list)
    diagnostics: list[Diagnostic] = field(default_factory=list)
    is_complete: bool = True  # or a limit stopped it, and its mutants are no fair sample

    @property
    def score(self) -> float | None:
        """The share of the mutants that were caught, leaving out those that change nothing."""
        statuses = [mutant.status for mutant in self.mutants if mutant.status != "no_effect"]
        return statuses.count("caught") / len(statuses) if statuses and self.is_complete else None

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON of `ageval mutate`, from which its other reports are built too."""
        return {
            "format": 1,
            "target": self.target,
            "score": self.score,
            "faults": self.faults,
            "attempts": self.spent.target.attempts,
            "spent": self.spent.to_dict(),
            "mutants": [_mutant_to_dict(mutant) for mutant in self.mutants],
            "warnings": [diagnostic.text for diagnostic in self.diagnostics],
            "diagnostics": [diagnostic.to_dict() for diagnostic in self.diagnostics],
        }


def mutate(
    variant: Variant,
    golden: GoldenSet,
    session: Session,
    limit: int | None,
    live_tools: bool,
    announce: Callable[[str], None],
) -> MutationResult:
    """Plant faults in a variant, at most `limit` of them, and test the golden set against each.

    Unless `live_tools`, no effect runs that no rule allows. `announce` is told how many attempts
    each stage will take, before it starts.
    """
    result = MutationResult(variant.label, session.spent)
    with session_for_faults(variant, session, live_tools) as session, suppress(OverLimit):
        planned = plural(len(golden.required()) * session.trials, "attempt")
        announce(f"The unchanged target runs first: {planned}.")
        run = run_unchanged(variant, golden, session)
        unchanged = _require_passing_cases(run)
        all_faults = find_faults(run, unchanged)
        result.target, result.faults = run.manifest.target, len(all_faults)

        faults = sample_faults(all_faults, limit) if limit else all_faults
        announce(_describe_cost(faults))
        mutants, runner = _test_faults(faults, unchanged, variant, golden, session)
        result.mutants = [mutant for mutant in mutants if _is_reported(mutant)]
        result.diagnostics += [*_notes_on_unchanged(run), *_notes_on_mutants(mutants, runner)]
    result.is_complete = not session.budget.is_reached
    result.diagnostics += session.budget.diagnostics()
    return result


# The unchanged target


def _require_passing_cases(run: Run) -> dict[str, list[Attempt]]:
    """Return the trials of each case that passes, since no other can break. Raise if none does."""
    trials = trials_of_passing_cases(run)
    if not trials:
        first = next(run.results())
        reasons = "; ".join(first.typical.reasons)
        raise AgevalError(f"No case passes, so none can catch a fault. {first.case.id}: {reasons}")
    return trials


def _notes_on_unchanged(run: Run) -> Iterator[Diagnostic]:
    """Yield the run's own diagnostics, and notes on where no fault could be planted or caught."""
    yield from run.manifest.diagnostics
    failing = [brief(case) for case in sorted(run.summary.not_passing)]
    if failing:
        count, names = plural(len(failing), "case"), join_shortened(failing, _MAX_NAMED_CASES)
        text = f"{count} did not pass, and so could catch nothing: {names}."
        yield note("cases_not_passing", text)

    calls = []
    for result in run.results():
        calls += result.typical.calls
    if any(call.direct for call in calls):
        text = "No fault was planted in the calls of other clients than LangChain's."
        yield note("no_fault_in_client", text)
    plain_functions = sorted({call.name for call in calls if call.ran_as})
    if plain_functions:
        tools = ", ".join(plain_functions)
        text = f"No fault was planted in the results of {tools}, which ran as no LangChain tool."
        yield note("no_fault_in_result", text)


# The mutants


def _describe_cost(faults: CasesByFault) -> str:
    first_attempts = sum(len(cases) for cases in faults.values())
    distinct_cases = set[str]().union(*faults.values())
    most = first_attempts * MAX_ATTEMPTS_WITH_FAULT
    most += len(distinct_cases) * MAX_ATTEMPTS_WITHOUT_FAULT
    return (
        f"Planting {plural(len(faults), 'fault')} takes up to {plural(first_attempts, 'attempt')}, "
        f"and a few more for each finding, to rule out noise: never more than {most:,}. "
        "--limit N plants fewer."
    )


def _test_faults(
    faults: CasesByFault,
    unchanged: dict[str, list[Attempt]],
    variant: Variant,
    golden: GoldenSet,
    session: Session,
) -> tuple[list[Mutant], FaultRunner]:
    """Return a mutant for each fault, and the runner, which knows what they spent and tried."""
    faults_tried = 0

    def report_progress(attempts: int) -> None:
        if session.progress.report:
            label = f"mutate: {plural(attempts, 'attempt')}"
            session.progress.report(label, faults_tried, len(faults))

    # Progress is counted in faults, so the side is not to report its own.
    with replace(session, progress=Progress()).open(variant, golden) as side:
        most_trials = max(map(len, unchanged.values()))  # a case may ask for more than the run's
        runner = MutationRunner(side, session.project, most_trials, report_progress)
        tester = MutantTester(runner, unchanged)
        mutants = []
        with suppress(OverLimit):  # which leaves the mutants as they were first judged
            for fault, cases in faults.items():
                mutants.append(tester.test(fault, cases))
                faults_tried += 1
            mutants = tester.conclude()
        return mutants, runner


def _is_reported(mutant: Mutant) -> bool:
    if mutant.fault.kind == "route" and mutant.status == "no_effect":
        return False  # it changed no path, so it was no router's choice but a node's plain end
    return mutant.status != "unknown"


def _notes_on_mutants(mutants: list[Mutant], runner: FaultRunner) -> Iterator[Diagnostic]:
    unknown = sum(mutant.status == "unknown" for mutant in mutants)
    if unknown:
        text = (
            f"{plural(unknown, 'fault')} could not be judged, and the score leaves that out: "
            "attempts timed out, met an outage or disagreed."
        )
        yield note("faults_not_judged", text)
    refused = sorted(runner.refused_tools)
    if refused:
        text = (
            f"Agents with a fault were stopped before they ran {', '.join(refused)}, so a check of "
            "what follows could not catch them. Stub those tools, or pass --live-tools. "
            + advice_on_read_only(refused, runner.read_only_tools)
        )
        yield note("mutants_refused", text)


# JSON


def _mutant_to_dict(mutant: Mutant) -> dict[str, Any]:
    suggestion = turn_suggestion = None
    if mutant.suggestion:
        check, turn = mutant.suggestion.check, mutant.suggestion.turn
        if turn:
            turn_suggestion = {"case": mutant.cases[0], "check": check, "turn": turn}
        else:
            suggestion = {"case": mutant.cases[0], "check": check}
    return {
        "kind": mutant.fault.kind,
        "node": mutant.fault.node,
        "tool": mutant.fault.tool,
        "text": _describe_fault(mutant.fault),
        "status": mutant.status,
        "cases": mutant.cases,
        "change": _change_to_dict(mutant.change) if mutant.change else None,
        "suggestion": suggestion,
        "turn_suggestion": turn_suggestion,
    }


def _describe_fault(fault: InjectedFault) -> str | None:
    """Return a wrong route as "right → wrong", or else the fault's text with "…" for each mask."""
    if fault.turn:
        names = [node.rpartition("/")[2].replace(END, "end") for node in fault.turn]
        return " → ".join(names)
    return re.sub(f"{NOW}|{re.escape(MASK)}", "…", fault.text) or None


def _change_to_dict(change: AspectChange) -> dict[str, Any]:
    aspect = change.aspect
    place = ".".join(name for name in aspect.names if name) or aspect.kind
    if aspect.turn:
        place += f" of turn {aspect.turn}"
    return {
        "in": place,
        "old": None if change.old is MISSING else change.old,
        "new": None if change.new is MISSING else change.new,
        "partial": change.is_partial,
    }
