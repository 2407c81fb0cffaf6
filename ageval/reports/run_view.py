"""The view of a run."""

import shlex
from functools import partial

from ageval.analysis.flips import count
from ageval.analysis.metrics import CORE
from ageval.analysis.run import Run
from ageval.analysis.summary import Summary
from ageval.core.values import plural
from ageval.reports import wording
from ageval.reports.view import Group, Origin, Row, Table, View

NO_GATE = "`ageval run` is no gate: failing cases do not change its exit status. `ageval diff` is."
_STATUSES = {"error": "raised", "fail": "failed", "unscored": "unscored"}


def run_view(run: Run) -> View:
    summary = run.summary
    location = None if summary.inconclusive else run.location  # `accept` refuses it
    outcomes = {
        status: [case_id for case_id, has in summary.not_passing.items() if has == status]
        for status in _STATUSES
    }
    counts = [f"{len(ids):,} {_STATUSES[status]}" for status, ids in outcomes.items() if ids]
    outcomes |= {"flaky": _wavering(run), "quarantined": list(summary.quarantined)}
    stored = f"\nThe run is stored as {location}. To make it the baseline:" if location else ""
    return View(
        verdict="run",
        title="RUN",
        headline=", ".join([_passes(summary), *counts]),
        sides=[Origin.of(run)],
        figures=_figures(summary),
        findings=[(each.reason, each.text) for each in summary.diagnostics if each.reason],
        groups=[
            Group(
                name,
                ids,
                partial(case_note, run),
                partial(miss_cause, [run]),
                partial(has_advice, [run]),
            )
            for name, ids in outcomes.items()
            if ids
        ],
        metrics=_metrics(summary),
        tags=_tags(summary),
        nodes=_nodes(summary),
        dollars=_dollars(summary),
        structure=_coverage(summary),
        warnings=summary.warnings,
        closing=NO_GATE + stored,
        command=f"ageval accept {shlex.quote(location)}" if location else None,
    )


def case_note(run: Run, case_id: str) -> str:
    result = run.result(case_id)
    note = wording.why_not(result)
    if len(result.trials) < 2:
        return note
    trials = f"passed {count(result.trials)[0]} of {len(result.trials)}"
    return f"{note} ({trials})" if note else trials


def miss_cause(runs: list[Run], case_id: str) -> str | None:
    """That of the replay miss, in the first of the runs in which the case is unscored."""
    for run in runs:
        if run.summary.not_passing.get(case_id) == "unscored":
            attempt = run.result(case_id).typical
            by_checks = (each for each in attempt.reasons if "replay miss: " in each)
            return (attempt.error and attempt.error.cause) or next(by_checks, None)
    return None


def has_advice(runs: list[Run], case_id: str) -> bool:
    """Return whether a case ended at a refused call or a replay miss, which say what to do."""
    errors = (run.result(case_id).typical.error for run in runs if case_id in run.cases)
    is_refused = any(error and error.kind == "refused" for error in errors)
    return is_refused or miss_cause(runs, case_id) is not None


def _passes(summary: Summary) -> str:
    if not summary.overall.checked:
        return f"{plural(summary.total, 'case')}, paths and cost only"
    return f"{summary.passed:,} of {summary.total:,} passed"


def _wavering(run: Run) -> list[str]:
    """The cases that pass, but not in every trial."""
    if not run.summary.disagrees:
        return []
    passing = (run.result(each) for each in run.cases if each not in run.summary.not_passing)
    return [each.case.id for each in passing if len(set(count(each.trials))) > 1]


def _figures(summary: Summary) -> dict[str, str]:
    figures = {}
    if summary.interval:
        figures["accuracy"] = wording.share(summary.accuracy)
        figures["95% interval"] = " to ".join(map(wording.share, summary.interval))
    if len(curve := summary.pass_hat_k) > 1:
        figures[f"pass^{len(curve)}"] = wording.share(curve[-1])
    spent = {"node_calls": summary.ledger.hotspots()["total_calls"], **summary.usage.to_dict()}
    figures |= {name.replace("_", " "): wording.count(n) for name, n in spent.items() if n}
    return figures | (
        {"a pass costs": wording.money(total)} if (total := summary.bill.total) else {}
    )


def _dollars(summary: Summary) -> Table:
    rows = [
        Row([f"{kind}: {name or '(none)'}", wording.money(amount)], notable=len(amounts) > 1)
        for kind in ("model", "node")
        if any((amounts := summary.bill.by(kind)).values())
        for name, amount in amounts.items()
    ]
    return Table("Dollars", ["Spent by", "A pass"], rows)


def _metrics(summary: Summary) -> Table:
    means, curve = summary.overall.means, summary.pass_hat_k
    rows = [
        Row([name, wording.metric(name, value)], notable=name != "accuracy")
        for name, value in means.items()
        if value is not None
    ]
    if len(curve) > 1:
        rows += [Row([f"pass^{k}", wording.share(value)]) for k, value in enumerate(curve, 1)]
    return Table("Metrics", ["Metric", "Value"], rows)


def _tags(summary: Summary) -> Table:
    means = {tag: each.means for tag, each in summary.tags.items()}
    names = [
        name
        for name in CORE
        if any(each.get(name) not in (None, 0, each["accuracy"]) for each in means.values())
    ]
    rows = [
        Row(
            [
                tag,
                wording.count(summary.tags[tag].cases),
                *(wording.metric(name, means[tag].get(name)) for name in ("accuracy", *names)),
            ]
        )
        for tag in sorted(means, key=lambda tag: (means[tag]["accuracy"] or 0, tag))
    ]
    return Table("Tags", ["Tag", "Cases", "Accuracy", *names], rows)


def _nodes(summary: Summary) -> Table:
    ledger = summary.ledger
    spent = ("model_calls", "tool_calls", "tokens")
    names = ["calls", "written", *(n for n in spent if any(r.get(n) for r in ledger.values()))]
    rows = [
        Row([node, *(wording.count(ledger[node].get(name, 0)) for name in (*names, "ms"))])
        for node in sorted(ledger, key=lambda node: (-ledger[node]["calls"], node))
    ]
    titles = [name.replace("_", " ").capitalize() for name in names]
    return Table("Hotspots", ["Node", *titles, "ms"], rows)


def _coverage(summary: Summary) -> dict[str, list[str]]:
    lists = {
        "Nodes never reached": summary.nodes_missed,
        "Edges never taken": list(map(wording.edge, summary.edges_missed)),
    }
    return {title: names for title, names in lists.items() if names}
