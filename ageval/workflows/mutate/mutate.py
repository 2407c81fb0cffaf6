"""From a target and its golden set to the fate of each fault that can be planted in it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from ageval.analysis.run import Run
from ageval.core.diagnostics import Diagnostic, note
from ageval.core.errors import AgevalError
from ageval.core.records import Attempt
from ageval.core.values import brief, plural
from ageval.datasets.golden.loading import GoldenSet
from ageval.environment.guard import advice_on_read_only, why_unguardable
from ageval.environment.world import Guard
from ageval.execution.doubts import report_missing_files
from ageval.execution.progress import Progress
from ageval.execution.session import Session
from ageval.execution.side import Side
from ageval.execution.tool_names import require_stubs_to_fit, warn_of_unseen_stubs
from ageval.execution.variant import Variant
from ageval.targets.checkout.checkout import scratch_folder
from ageval.workflows.mutate.bench import SideBench, require_nothing_past_guard
from ageval.workflows.mutate.survey import Reach, sample, survey
from ageval.workflows.mutate.verdicts import MOST_WITH_FAULT, MOST_WITHOUT, Examiner, Mutant

TRIALS = 3  # of the unchanged target, to learn what varies by itself
_ELSEWHERE = "{} runs elsewhere, so no fault can be planted in it. Name its graph instead."
_CONSENT = (
    "mutate makes the agent misbehave on purpose, so it runs no effect that no rule allows. Under "
    '[stubs] in ageval.toml, give each `NAME = { returns = "..." }`, or a harmless one '
    "`NAME = { runs = true }`, which is the only rule for a plain function or a provider's tool. "
    "Or consent with --live-tools: then every tool really runs, also with wrong arguments, and "
    "where the agent should never have called it."
)


@dataclass
class Mutation:
    """The result of one `mutate`."""

    target: str
    faults: int  # of which `--limit` may have taken a sample
    mutants: list[Mutant] = field(default_factory=list)
    attempts: int = 0
    diagnostics: list[Diagnostic] = field(default_factory=list)

    @property
    def score(self) -> float | None:
        counted = [each.status for each in self.mutants if each.status != "no_effect"]
        return counted.count("caught") / len(counted) if counted else None


def mutate(
    variant: Variant,
    golden: GoldenSet,
    runner: Session,
    limit: int | None,
    live_tools: bool,
    announce: Callable[[str], None],
) -> Mutation:
    _require_local(variant, runner)
    with scratch_folder() as scratch:
        runner = replace(
            runner.reusing_replies(scratch / "replies.jsonl"),
            trials=max(runner.trials, TRIALS),
            storage=runner.storage and replace(runner.storage, keep=False),
            guard=None if live_tools else Guard(),
        )
        planned = plural(len(golden.required()) * runner.trials, "attempt")
        announce(f"The unchanged target runs first: {planned}.")
        run = _run_unchanged(variant, golden, runner)
        unchanged = _sound_attempts(run)
        seen = [
            (run.cases[c], [a for a in each if a.status == "pass"]) for c, each in unchanged.items()
        ]
        reach = survey(seen, run.manifest.structure, run.texts)
        result = Mutation(
            run.manifest.target, len(reach), [], run.summary.attempts, [*_diagnostics(run)]
        )
        reach = sample(reach, limit) if limit else reach
        announce(_estimate(reach))
        _plant(reach, unchanged, variant, golden, runner, result)
    return result


def _require_local(variant: Variant, runner: Session) -> None:
    settings = runner.project.settings.targets.get(variant.target) if variant.is_named else None
    if settings and (settings.url or settings.server):
        raise AgevalError(_ELSEWHERE.format(variant.label))


def _run_unchanged(variant: Variant, golden: GoldenSet, runner: Session) -> Run:
    """Run the target without a fault, and stop as soon as it needs an effect that may not run."""
    with runner.open(variant, golden) as side:
        if side.run.manifest.remote:  # a `RemoteGraph`, which only loading shows
            raise AgevalError(_ELSEWHERE.format(side.run.manifest.target))
        require_stubs_to_fit(golden, side)
        if runner.guard and (why := why_unguardable(side.world, side.inventory, golden.required())):
            raise AgevalError(f"{why} Allow that with --live-tools.")
        for trials in (1, runner.trials):
            side.complete(trials)
            attempts = [attempt for result in side.run.results() for attempt in result.trials]
            _require_no_refusal(side, attempts)
            require_nothing_past_guard(side, attempts)
        report_missing_files(side)
        warn_of_unseen_stubs(golden, side)
    return side.run


def _sound_attempts(run: Run) -> dict[str, list[Attempt]]:
    """Those of the cases that pass. No other can break."""
    results = list(run.results())
    passing = {r.case.id: r.trials for r in results if r.status == "pass" and not r.case.quarantine}
    if not passing:
        why = "; ".join(results[0].typical.reasons)
        raise AgevalError(f"No case passes, so none can catch a fault. {results[0].case.id}: {why}")
    return passing


def _require_no_refusal(side: Side, attempts: list[Attempt]) -> None:
    calls = [(attempt.case, call) for attempt in attempts for call in attempt.calls]
    needed = {call.name: case for case, call in calls if call.stub == "refused"}
    if needed and side.world.guard:
        named = ", ".join(f"{name} (case {brief(case)})" for name, case in needed.items())
        advice = advice_on_read_only(list(needed), side.world.read_only_tools)
        raise AgevalError(f"The unchanged target calls {named}. {_CONSENT} {advice}")


def _diagnostics(run: Run) -> Iterator[Diagnostic]:
    yield from run.manifest.diagnostics
    if failing := sorted(run.summary.not_passing):
        count, names = plural(len(failing), "case"), brief(", ".join(failing))
        yield note(
            "cases_not_passing", f"{count} did not pass, and so could catch nothing: {names}."
        )
    calls = [call for each in run.results() for call in each.typical.calls]
    if any(call.direct for call in calls):
        text = "No fault was planted in the calls of other clients than LangChain's."
        yield note("no_fault_in_client", text)
    if tools := ", ".join(sorted({call.name for call in calls if call.ran_as})):
        text = f"No fault was planted in the results of {tools}, which ran as no LangChain tool."
        yield note("no_fault_in_result", text)


def _estimate(reach: Reach) -> str:
    once = sum(map(len, reach.values()))
    most = once * MOST_WITH_FAULT + len({c for each in reach.values() for c in each}) * MOST_WITHOUT
    return (
        f"Planting {plural(len(reach), 'fault')} takes up to {plural(once, 'attempt')}, and a few "
        f"more for each finding, to rule out noise: never more than {most:,}. "
        "--limit N plants fewer."
    )


def _plant(
    reach: Reach,
    unchanged: dict[str, list[Attempt]],
    variant: Variant,
    golden: GoldenSet,
    runner: Session,
    result: Mutation,
) -> None:
    report = runner.progress.report
    done: list[Mutant] = []

    def tick() -> None:
        if report:
            report(f"mutate: {plural(bench.attempts, 'attempt')}", len(done), len(reach))

    with replace(runner, progress=Progress()).open(variant, golden) as side:
        bench = SideBench(side, runner.project, runner.trials, tick)
        examiner = Examiner(bench, unchanged)
        for fault, cases in reach.items():
            done.append(examiner.examine(fault, cases))
    result.attempts += bench.attempts
    # A route that changed no path was not a router's choice, but the end of a node's plain run.
    known = (each for each in done if (each.fault.kind, each.status) != ("route", "no_effect"))
    result.mutants = [each for each in known if each.status != "unknown"]
    if unknown := [each.cases[0] for each in done if each.status == "unknown"]:
        text = (
            f"{plural(len(unknown), 'fault')} could not be judged, and the score leaves that out: "
            "attempts timed out, met an outage or disagreed."
        )
        result.diagnostics.append(note("faults_not_judged", text))
    if refused := sorted(bench.refused_tools):
        text = (
            f"Agents with a fault were stopped before they ran {', '.join(refused)}, so a check of "
            "what follows could not catch them. Stub those tools, or pass --live-tools. "
            + advice_on_read_only(refused, side.world.read_only_tools)
        )
        result.diagnostics.append(note("mutants_refused", text))
