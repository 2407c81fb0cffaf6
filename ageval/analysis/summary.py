"""A run's totals, from one pass over its results."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from ageval.analysis.bill import Bill, note_on_prices
from ageval.analysis.metrics import Averages, case_metrics, is_checked
from ageval.analysis.paths import Wiring, supersteps
from ageval.analysis.prices import Prices
from ageval.analysis.scoring import is_played_by_model
from ageval.analysis.statistics import pass_hat_k, wilson_interval
from ageval.analysis.unknown_names import Spelling, doubtful_names, unknown_keys
from ageval.core.diagnostics import Diagnostic, doubt_texts, note, note_texts
from ageval.core.ledger import Ledger
from ageval.core.records import Call, CaseResult, Edge, Manifest, Status, Step, total_tokens
from ageval.core.values import brief, plural

NO_CHECKS = note("no_checks", "No case has a check: paths and cost only.")


@dataclass
class Usage:
    """The model calls, tool calls and tokens of some attempts."""

    model_calls: float = 0
    tool_calls: float = 0
    tokens: float | None = 0  # None once a model has not reported its own

    def add(self, calls: list[Call], weight: float = 1) -> None:
        if calls:
            self.model_calls += sum(call.kind == "model" for call in calls) * weight
            self.tool_calls += sum(call.counts_as_tool for call in calls) * weight
            known, tokens = self.tokens, total_tokens(calls)
            self.tokens = None if known is None or tokens is None else known + tokens * weight

    def to_dict(self) -> dict[str, float | None]:
        return {name: tidy(value) for name, value in vars(self).items()}


def tidy(count: Any) -> Any:
    """A mean over trials, as a whole number where it is one."""
    if count is None or isinstance(count, int):
        return count
    return round(count) if abs(count - round(count)) < 1e-6 else round(count, 3)


@dataclass
class Summary:
    """A run's totals. `ledger`, `usage` and `edges` are of one pass: the mean of the trials."""

    manifest: Manifest
    bill: Bill
    spent_bill: Bill
    overall: Averages = field(default_factory=Averages)
    tags: dict[str, Averages] = field(default_factory=lambda: defaultdict(Averages))
    not_passing: dict[str, Status] = field(default_factory=dict)
    quarantined: dict[str, str] = field(default_factory=dict)  # id → its warning
    ledger: Ledger = field(default_factory=Ledger)
    usage: Usage = field(default_factory=Usage)
    spent: Usage = field(default_factory=Usage)  # on every attempt, reruns too
    attempts: int = 0
    edges: dict[Edge, float] = field(default_factory=lambda: defaultdict(int))
    pass_counts: Counter[tuple[int, int]] = field(default_factory=Counter)  # (passes, trials)
    finished: int = 0  # cases that ran to their end, or to an interrupt, at least once
    incomplete: int = 0  # cases with trials still to make
    models: set[str] = field(default_factory=set)
    disagrees: bool = False  # the attempts of some case differ in status or path
    simulates: bool = False  # a model plays the user of some case
    out_of_turns: list[str] = field(default_factory=list)  # the cases that reached `max_turns`
    spelling: Spelling = field(default_factory=Spelling)

    @property
    def total(self) -> int:
        return self.overall.cases

    @property
    def passed(self) -> int:
        return self.overall.passed

    @property
    def accuracy(self) -> float | None:
        return self.overall.means["accuracy"]

    @property
    def interval(self) -> tuple[float, float] | None:
        return None if self.accuracy is None else wilson_interval(self.passed, self.total)

    @property
    def pass_hat_k(self) -> list[float]:
        return [] if self.accuracy is None else pass_hat_k(self.pass_counts)

    @property
    def noisy(self) -> bool:
        return bool(self.manifest.remote or self.models or self.simulates or self.disagrees)

    @property
    def unscored(self) -> list[str]:
        """Without quarantined cases, which count in no verdict."""
        unscored = (case for case, status in self.not_passing.items() if status == "unscored")
        return [case for case in unscored if case not in self.quarantined]

    @property
    def unfinished(self) -> bool:
        """No case that counts ran to its end."""
        return not self.finished and not 0 < len(self.quarantined) == self.total

    @property
    def inconclusive(self) -> bool:
        return bool(self.unscored or self.incomplete or self.unfinished or self.doubts)

    @property
    def nodes_missed(self) -> list[str]:
        return sorted(set(self.manifest.structure.nodes) - set(self.ledger))

    @property
    def edges_missed(self) -> list[Edge]:
        return sorted(set(self.manifest.structure.edges) - set(self.edges))

    @property
    def notes_on_turns(self) -> list[Diagnostic]:
        cases = [brief(case, 40) for case in self.out_of_turns]
        names = ", ".join(cases[:3]) + ", …" * bool(cases[3:])
        text = f"The conversation was cut off at max_turns in {plural(len(cases), 'case')}"
        return [note("max_turns", f"{text} ({names}).")] if cases else []

    @property
    def notes_on_quarantine(self) -> list[Diagnostic]:
        return [note("quarantined", text) for text in self.quarantined.values()]

    @property
    def warnings(self) -> list[str]:
        return note_texts(self.diagnostics)

    @property
    def doubts(self) -> list[str]:
        return doubt_texts(self.diagnostics)

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """What to know about this run alone."""
        found = [*self.manifest.diagnostics, *self.notes_on_quarantine]
        if self.incomplete:
            text = (
                f"The run is incomplete: {plural(self.incomplete, 'case')} still to run. "
                "Repeat its `ageval run` with --resume."
            )
            found.append(note("resumable", text))
        if self.total and not self.overall.checked:
            found.append(NO_CHECKS)
        elif self.total and self.passed == self.total:
            text = "Every case passes, so this set cannot show a fix. Add harder cases."
            found.append(note("all_pass", text))
        found += self.notes_on_turns
        if self.usage.tokens is None:
            silent = [name for name, amount in self.bill.models.items() if amount is None]
            names = ", ".join(sorted(set(silent) - self.bill.unpriced or silent))
            text = f"A model reported no tokens ({names}). If it streams, set stream_usage=True."
            found.append(note("no_tokens", text))
        found += note_on_prices(self.spent_bill.unpriced | self.bill.unpriced)
        if routers := self.manifest.structure.open_routers:
            text = (
                f"The router after {', '.join(routers)} declares no targets, so the edges that it "
                "missed are unknown. Give it a path map or a Literal return type."
            )
            found.append(note("open_router", text))
        found += [note("unknown_key", text) for text in unknown_keys(self.spelling)]
        return found + doubtful_names(self.spelling)


def summarize(manifest: Manifest, results: Iterable[CaseResult]) -> Summary:
    prices = Prices(manifest.prices)
    summary = Summary(manifest, Bill(prices, manifest.remote), Bill(prices, manifest.remote))
    shapes = _Shapes()
    for result in results:
        _add_scores(summary, result)
        weight = result.weight
        for trial in result.trials:
            summary.ledger.add(trial.steps, weight)
            if calls := trial.calls:
                summary.usage.add(calls, weight)
                summary.bill.add(trial, weight)
            if not result.case.node:  # which runs alone, and takes no edge
                shapes.add(trial.steps, weight)
            if not result.case.quarantine:  # it may expect what is not built yet
                summary.spelling.add(trial)
        _add_attempts(summary, result)
        summary.spelling.add_inputs(result.case)
    shapes.count_edges(summary)
    summary.spelling.nodes |= {*manifest.structure.nodes, *summary.ledger}
    summary.spelling.state_keys = manifest.structure.state_keys.get("", ())
    for row in summary.ledger.values():
        row.update({name: tidy(value) for name, value in row.items()}, ms=round(row["ms"], 3) + 0.0)
    return summary


class _Shapes:
    """The few distinct shapes of a run's attempts, so that edges are worked out once for each."""

    def __init__(self) -> None:
        self.seen: dict[tuple[Any, ...], list[Any]] = {}

    def add(self, steps: tuple[Step, ...], weight: float) -> None:
        shape = tuple([(step.node, step.order, step.ended, step.aside) for step in steps])
        self.seen.setdefault(shape, [steps, 0])[1] += weight

    def count_edges(self, summary: Summary) -> None:
        wiring = Wiring(summary.manifest.structure)
        for steps, weight in self.seen.values():
            for edge in wiring.edges_taken(supersteps(steps)):
                summary.edges[edge] += weight
        summary.edges = {edge: tidy(count) for edge, count in summary.edges.items()}


def _add_scores(summary: Summary, result: CaseResult) -> None:
    case, status = result.case, result.status
    metrics, checked = case_metrics(result), is_checked(result)
    summary.overall.add(metrics, checked, status != "unscored")
    for tag in case.tags:
        summary.tags[tag].add(metrics, checked, status != "unscored")
    statuses = [trial.status for trial in result.trials]
    passes = statuses.count("pass")
    trials = summary.manifest.required_trials(case)
    summary.pass_counts[passes, max(len(statuses), trials)] += 1
    summary.incomplete += len(statuses) < trials
    if status != "pass":
        summary.not_passing[case.id] = status
    if case.quarantine:
        summary.quarantined[case.id] = (
            f"{case.id} is quarantined ({case.quarantine}): it passed {passes} of {len(statuses)}."
        )
    else:
        summary.finished += bool(passes or "fail" in statuses or _ran_unscored(result))


def _ran_unscored(result: CaseResult) -> bool:
    return any(trial.error is None and trial.status == "unscored" for trial in result.trials)


def _add_attempts(summary: Summary, result: CaseResult) -> None:
    attempts = result.attempts
    summary.attempts += len(attempts)
    if result.case.user:
        summary.simulates |= is_played_by_model(result.case) and not result.case.quarantine
        summary.out_of_turns += [result.case.id] * any(each.out_of_turns for each in result.trials)
    for attempt in attempts:
        if calls := attempt.calls:
            summary.spent.add([call for call in calls if not call.from_cache])
            summary.spent_bill.add(attempt, cache_hits=False)
            if not result.case.quarantine:
                summary.models.update(call.name for call in calls if call.kind == "model")
    if len(attempts) > 1 and not result.case.quarantine:
        scored = [attempt for attempt in attempts if attempt.status != "unscored"]
        summary.disagrees |= len({(each.status, each.path) for each in scored}) > 1
