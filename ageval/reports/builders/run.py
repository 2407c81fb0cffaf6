"""The report of one run, and the parts that the report of a diff shares with it."""

import shlex
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from ageval.analysis.flips import count_passes
from ageval.analysis.metrics import CORE_METRICS
from ageval.analysis.run import Run
from ageval.analysis.summary import Summary
from ageval.core.values import plural
from ageval.reports import wording
from ageval.reports.document import (
    HTML_ONLY,
    TEXT_FORMATS,
    AnswerMarks,
    CaseBrowser,
    CaseHighlights,
    CaseList,
    CauseRow,
    Command,
    Document,
    FindingRow,
    Findings,
    GraphPicture,
    NameLists,
    NextSteps,
    Notes,
    NumberRow,
    NumberTable,
    Priority,
    ReportSide,
    Warnings,
)

if TYPE_CHECKING:
    from ageval.analysis.diff import Diff
    from ageval.reports.picture import Picture

NO_GATE = "`ageval run` is no gate: failing cases do not change its exit status. `ageval diff` is."
USAGE_COLUMNS = ("model_calls", "tool_calls", "tokens")
MAX_UNFOLDED_ROWS = 10


def build_run(run: Run) -> Document:
    """Return the report of `ageval run`."""
    summary = run.summary
    ids_by_outcome: dict[str, list[str]] = {status: [] for status in wording.WORD_BY_STATUS}
    for case_id, status in summary.not_passing.items():
        ids_by_outcome[status].append(case_id)
    headline = _headline(summary, ids_by_outcome)
    ids_by_outcome["flaky"] = _flaky_cases(run)
    ids_by_outcome["quarantined"] = list(summary.quarantined)
    case_lists = build_case_lists(ids_by_outcome, partial(run_case_note, run), [run])

    findings = []
    for diagnostic in summary.diagnostics:
        if diagnostic.reason:
            findings.append(FindingRow(diagnostic.reason, diagnostic.text))

    return Document(
        title="RUN",
        headline=headline,
        figures=_figures(summary),
        sides=[describe_side(run)],
        is_compact=True,
        blocks=[
            Findings(findings),
            CaseHighlights("What failed", list(wording.WORD_BY_STATUS)),
            *case_lists,
            _marks_block(run),
            _coverage(summary),
            picture_block(run),
            browser_block(run, case_lists),
            _metrics(summary),
            _tags(summary),
            _hotspots(summary),
            _dollars(summary),
            Warnings(summary.warnings),
            Notes(wording.spending(run.spent.to_dict()) if run.spent else ()),
            _next_steps(run),
        ],
    )


def run_case_note(run: Run, case_id: str) -> str:
    """Return why a case does not pass, and in how many trials it did if there were several."""
    result = run.result(case_id)
    reason = wording.failure_reason(result)
    if len(result.trials) < 2:
        return reason
    passes, _ = count_passes(result.trials)
    trials = f"passed {passes} of {len(result.trials)}"
    return f"{reason} ({trials})" if reason else trials


def _headline(summary: Summary, ids_by_status: dict[str, list[str]]) -> str:
    if summary.overall.checked:
        parts = [f"{summary.passed:,} of {summary.total:,} passed"]
    else:
        parts = [f"{plural(summary.total, 'case')}, paths and cost only"]
    for status, ids in ids_by_status.items():
        if ids:
            parts.append(f"{len(ids):,} {wording.WORD_BY_STATUS[status]}")
    return ", ".join(parts)


def _flaky_cases(run: Run) -> list[str]:
    """Return the cases that pass, but not in every trial."""
    if not run.summary.disagrees:
        return []
    flaky = []
    for case_id in run.cases:
        if case_id not in run.summary.not_passing:
            passes, scored = count_passes(run.result(case_id).trials)
            if passes != scored:
                flaky.append(case_id)
    return flaky


def _figures(summary: Summary) -> dict[str, str]:
    figures = {}
    if summary.interval:
        figures["accuracy"] = wording.percent(summary.accuracy)
        figures["95% interval"] = " to ".join(map(wording.percent, summary.interval))
    pass_hat_k = summary.pass_hat_k
    if len(pass_hat_k) > 1:
        figures[f"pass^{len(pass_hat_k)}"] = wording.percent(pass_hat_k[-1])
    usage = {"node_calls": summary.ledger.hotspots()["total_calls"], **summary.usage.to_dict()}
    for name, amount in usage.items():
        if amount:
            figures[name.replace("_", " ")] = wording.count(amount)
    dollars = summary.dollars_of_pass
    if dollars:
        figures["a pass costs"] = wording.money(dollars)
    return figures


def _coverage(summary: Summary) -> NameLists:
    missed = {
        "Nodes never reached": summary.nodes_missed,
        "Edges never taken": [wording.edge(edge) for edge in summary.edges_missed],
    }
    names_by_heading = {heading: names for heading, names in missed.items() if names}
    return NameLists("Coverage", names_by_heading, is_detail=True, is_folded=True)


def _metrics(summary: Summary) -> NumberTable:
    rows = []
    for name, mean in summary.overall.means.items():
        if mean is not None:
            # The accuracy is already in the headline.
            rows.append(
                NumberRow([name, wording.metric(name, mean)], is_notable=name != "accuracy")
            )
    pass_hat_k = summary.pass_hat_k
    if len(pass_hat_k) > 1:
        for k, share in enumerate(pass_hat_k, 1):
            rows.append(NumberRow([f"pass^{k}", wording.percent(share)]))
    return detail_table("Metrics", ["Metric", "Value"], rows, is_always_inline=True)


def _tags(summary: Summary) -> NumberTable:
    """Return the accuracy of each tag, worst first, with the core metrics that add to it."""
    means_by_tag = {
        tag: totals.means
        for tag, totals in summary.tags.items()
        if totals.cases < summary.overall.cases  # or it would only repeat the headline
    }
    other_metrics = []
    for name in CORE_METRICS:
        all_means = means_by_tag.values()
        if any(means.get(name) not in (None, 0, means["accuracy"]) for means in all_means):
            other_metrics.append(name)

    rows = []
    for tag in sorted(means_by_tag, key=lambda tag: (means_by_tag[tag]["accuracy"] or 0, tag)):
        means = means_by_tag[tag]
        values = [wording.metric(name, means.get(name)) for name in ("accuracy", *other_metrics)]
        rows.append(NumberRow([tag, wording.count(summary.tags[tag].cases), *values]))
    header = ["Tag", "Cases", "Accuracy", *other_metrics]
    return detail_table("Tags", header, rows, filter_kind="tag")


def _hotspots(summary: Summary) -> NumberTable:
    ledger = summary.ledger
    columns = ["calls", "written"]
    for name in USAGE_COLUMNS:
        if any(totals.get(name) for totals in ledger.values()):
            columns.append(name)

    rows = []
    for node in sorted(ledger, key=lambda node: (-ledger[node]["calls"], node)):
        numbers = [wording.count(ledger[node].get(name, 0)) for name in (*columns, "ms")]
        rows.append(NumberRow([node, *numbers]))
    header = ["Node", *map(column_heading, columns), "ms"]
    return detail_table("Hotspots", header, rows, filter_kind="node")


def _dollars(summary: Summary) -> NumberTable:
    rows = []
    for kind in ("model", "node"):
        dollars_by_name = summary.dollars.by(kind)
        if not any(dollars_by_name.values()):
            continue
        for name, dollars in dollars_by_name.items():
            cells = [spender_label(kind, name), wording.money(dollars)]
            rows.append(NumberRow(cells, is_notable=len(dollars_by_name) > 1))
    return detail_table("Dollars", ["Spent by", "A pass"], rows)


def _marks_block(run: Run) -> AnswerMarks:
    """Return a block that gathers whole answers only for a page. A baseline keeps none."""

    def load() -> dict[str, Any]:
        from ageval.reports.builders.marks import build_marks_data

        return build_marks_data(run)

    return AnswerMarks(load, formats=() if run.is_baseline else HTML_ONLY)


def _next_steps(run: Run) -> NextSteps:
    if run.summary.inconclusive:  # `ageval accept` would refuse it, and the exit status is not 0
        return NextSteps()
    if not run.location:
        return NextSteps(advice=[NO_GATE])
    stored = f"The run is stored as {run.location}. To make it the baseline:"
    return NextSteps([accept_command(run.location)], [NO_GATE, stored])


# Shared with the report of a diff


def describe_side(run: Run) -> ReportSide:
    """Return what a report says of where a run comes from."""
    manifest = run.manifest
    return ReportSide(
        target=manifest.target,
        commit=wording.short_commit(manifest.commit),
        date=wording.date(manifest.created),
        is_baseline=bool(run.location and not manifest.id),
        is_edited=manifest.edited,
    )


def build_case_lists(
    ids_by_outcome: dict[str, list[str]], note: Callable[[str], str], runs: Sequence[Run]
) -> list[CaseList]:
    """Return a list for each outcome that has cases. The first matters most, and gets most room.

    `runs` are searched in their order for why a case is unscored.
    """
    case_lists: list[CaseList] = []
    for outcome, ids in ids_by_outcome.items():
        if not ids:
            continue
        is_first = not case_lists
        is_prominent = is_first or outcome == "effects"
        case_list = CaseList(
            outcome,
            ids,
            note,
            has_advice=partial(_has_advice, runs),
            priority=Priority.HIGH if is_first else Priority.NORMAL,
            formats=TEXT_FORMATS,  # HTML has the browser of cases instead
            is_detail=not is_first,
            is_folded=not is_prominent or len(ids) > MAX_UNFOLDED_ROWS,
        )
        if outcome == "unscored":
            case_list.shared_cause = partial(_replay_miss_cause, runs)
        case_lists.append(case_list)
    return case_lists


def _replay_miss_cause(runs: Sequence[Run], case_id: str) -> str | None:
    """Return the cause of a case's replay miss, in the first run in which it is unscored."""
    for run in runs:
        if run.summary.not_passing.get(case_id) != "unscored":
            continue
        attempt = run.result(case_id).typical
        if attempt.error and attempt.error.cause:
            return attempt.error.cause
        for score in attempt.scores:  # a judge's call can miss too
            if score.cause:
                return score.cause
        return None
    return None


def _has_advice(runs: Sequence[Run], case_id: str) -> bool:
    """Return whether a case ended at a refused call or a replay miss, which say what to do."""
    for run in runs:
        if case_id in run.cases:
            attempt = run.result(case_id).typical
            if attempt.error and attempt.error.kind == "refused" and attempt.status != "fail":
                return True
    return _replay_miss_cause(runs, case_id) is not None


def picture_block(subject: "Run | Diff") -> GraphPicture:
    """Return a block that works out the picture only for a format that shows it."""

    def load() -> "Picture":
        from ageval.reports.picture import build_picture

        return build_picture(subject)

    return GraphPicture(load, is_comparison=not isinstance(subject, Run))


def browser_block(
    subject: "Run | Diff", case_lists: Sequence[CaseList], causes: Sequence[CauseRow] = ()
) -> CaseBrowser:
    """Return a block that gathers the data of every case only for a format that shows it."""

    def load() -> dict[str, Any]:
        from ageval.reports.builders.case_browser import build_browser_data

        return build_browser_data(subject, case_lists, causes)

    return CaseBrowser(load)


def detail_table(
    title: str, header: Sequence[str], rows: Sequence[NumberRow], **options: Any
) -> NumberTable:
    """Return a table that Markdown folds, and puts after the explanations."""
    return NumberTable(title, header, rows, is_detail=True, is_folded=True, **options)


def column_heading(key: str) -> str:
    """Return "Model calls" for `model_calls`."""
    return key.replace("_", " ").capitalize()


def spender_label(kind: str, name: str | None) -> str:
    """Return the name of a model or a node in a table of dollars."""
    return f"{kind}: {name or '(none)'}"


def accept_command(location: str) -> Command:
    """Return the command that makes a stored run the baseline."""
    return Command(f"ageval accept {shlex.quote(location)}")
