"""The mutate workflow: from a target and its golden set to a result for each fault."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from ageval.analysis.run import Run
from ageval.analysis.spending import Spending
from ageval.core.diagnostics import Diagnostic, note
from ageval.core.errors import AgevalError
from ageval.core.records import END, Attempt
from ageval.core.redaction import MASK
from ageval.core.text import join_shortened
from ageval.core.values import MISSING, brief, plural
from ageval.core.volatile import NOW
from ageval.datasets.golden.loading import GoldenSet
from ageval.environment.guard import advice_on_read_only, why_unguardable
from ageval.environment.world import Guard, InjectedFault
from ageval.execution.doubts import report_missing_files
from ageval.execution.progress import Progress
from ageval.execution.session import Session
from ageval.execution.side import Side
from ageval.execution.tool_names import require_stubs_to_fit, warn_of_unseen_stubs
from ageval.execution.variant import Variant
from ageval.targets.checkout.checkout import scratch_folder
from ageval.workflows.mutate.behaviour import AspectChange
from ageval.workflows.mutate.faults import CasesByFault, find_faults, sample_faults
from ageval.workflows.mutate.runner import FaultRunner, require_nothing_past_guard
from ageval.workflows.mutate.tester import (
    MAX_ATTEMPTS_WITH_FAULT,
    MAX_ATTEMPTS_WITHOUT_FAULT,
    Mutant,
    MutantTester,
)

_MIN_TRIALS = 3  # of the unchanged target, to learn what varies by itself
_MAX_NAMED_CASES = 5  # in a note

_RUNS_ELSEWHERE = "{} runs elsewhere, so no fault can be planted in it. Name its graph instead."
_HOW_TO_ALLOW_EFFECTS = (
    "mutate makes the agent misbehave on purpose, so it runs no effect that no rule allows. Under "
    '[stubs] in ageval.toml, give each `NAME = { returns = "..." }`, or a harmless one '
    "`NAME = { runs = true }`, which is the only rule for a plain function or a provider's tool. "
    "Or consent with --live-tools: then every tool really runs, also with wrong arguments, and "
    "where the agent should never have called it."
)


@dataclass
class MutationResult:
    """The result of one `mutate`."""

    target: str
    faults: int  # all that could be planted, of which `--limit` may have taken a sample
    mutants: list[Mutant]
    attempts: int
    spent: Spending
    diagnostics: list[Diagnostic]

    @property
    def score(self) -> float | None:
        """The share of the mutants that were caught, leaving out those that change nothing."""
        statuses = [mutant.status for mutant in self.mutants if mutant.status != "no_effect"]
        return statuses.count("caught") / len(statuses) if statuses else None

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON of `ageval mutate`, from which its other reports are built too."""
        return {
            "format": 1,
            "target": self.target,
            "score": self.score,
            "faults": self.faults,
            "attempts": self.attempts,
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
    _require_local(variant, session)
    with scratch_folder() as scratch:
        session = replace(
            session.reusing_replies(scratch / "replies.jsonl"),
            trials=max(session.trials, _MIN_TRIALS),
            storage=replace(session.storage, keep=False) if session.storage else None,
            guard=None if live_tools else Guard(),
        )
        planned = plural(len(golden.required()) * session.trials, "attempt")
        announce(f"The unchanged target runs first: {planned}.")
        run = _run_unchanged(variant, golden, session)
        unchanged = _trials_of_passing_cases(run)

        all_faults = find_faults(run, unchanged)
        faults = sample_faults(all_faults, limit) if limit else all_faults
        announce(_describe_cost(faults))
        mutants, runner = _test_faults(faults, unchanged, variant, golden, session)

    return MutationResult(
        target=run.manifest.target,
        faults=len(all_faults),
        mutants=[mutant for mutant in mutants if _is_reported(mutant)],
        attempts=run.summary.spent.target.attempts + runner.attempts,
        spent=session.spent,
        diagnostics=[*_notes_on_unchanged(run), *_notes_on_mutants(mutants, runner)],
    )


def _require_local(variant: Variant, session: Session) -> None:
    if not variant.is_named:
        return
    settings = session.project.settings.targets.get(variant.target)
    if settings and (settings.url or settings.server):
        raise AgevalError(_RUNS_ELSEWHERE.format(variant.label))


# The unchanged target


def _run_unchanged(variant: Variant, golden: GoldenSet, session: Session) -> Run:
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
            attempts = []
            for result in side.run.results():
                attempts += result.trials
            _require_no_refusal(side, attempts)
            require_nothing_past_guard(side, attempts)
        report_missing_files(side)
        warn_of_unseen_stubs(golden, side)
    return side.run


def _require_no_refusal(side: Side, attempts: list[Attempt]) -> None:
    """Raise if the guard refused a tool that the unchanged target needs."""
    if not side.world.guard:
        return
    case_by_tool = {}
    for attempt in attempts:
        for call in attempt.calls:
            if call.stub == "refused":
                case_by_tool[call.name] = attempt.case
    if case_by_tool:
        tools = ", ".join(f"{tool} (case {brief(case)})" for tool, case in case_by_tool.items())
        advice = advice_on_read_only(list(case_by_tool), side.world.read_only_tools)
        raise AgevalError(f"The unchanged target calls {tools}. {_HOW_TO_ALLOW_EFFECTS} {advice}")


def _trials_of_passing_cases(run: Run) -> dict[str, list[Attempt]]:
    """Return the trials of each case that passes, since no other can break. Raise if none does."""
    results = list(run.results())
    trials = {}
    for result in results:
        if result.status == "pass" and not result.case.quarantine:
            trials[result.case.id] = result.trials
    if not trials:
        first = results[0]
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
        runner = FaultRunner(side, session.project, most_trials, report_progress)
        tester = MutantTester(runner, unchanged)
        for fault, cases in faults.items():
            tester.test(fault, cases)
            faults_tried += 1
        return tester.conclude(), runner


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
