"""The reports of `ageval history`, each built from the data that its JSON format prints."""

import shlex
from typing import Any

from ageval.core.text import join_shortened
from ageval.core.values import plural
from ageval.reports import wording
from ageval.reports.document import Command, Document, NextSteps, Notes, Table, Trends, Warnings
from ageval.reports.plots import Trend, TrendPoint

RunData = dict[str, Any]

# The first of these that was measured stands for the cost.
COST_MEASURES = ("dollars", "tokens", "model_calls", "node_calls")
_RUN_HEADER = ("Run", "Date (UTC)", "Target", "Commit")
_NAMED_CASES = 3


def build_history(data: dict[str, Any]) -> Document:
    """Return the report of the stored runs: what changed, their scores, and their trends."""
    runs = data["runs"]
    warnings = Warnings(data["warnings"])
    if not runs:
        headline = "no stored runs. `ageval diff` and `ageval run` make them."
        return Document("HISTORY", headline, [warnings], data)

    flips = [[flip["id"], flip["target"], wording.count(flip["flips"])] for flip in data["flips"]]
    notes = []
    if any(run["changed"] for run in runs):
        notes.append("Scores are not comparable across a change of the golden set or the judge.")
    return Document(
        title="HISTORY",
        headline=plural(len(runs), "run"),
        figures=_latest_figures(runs[-1]),
        data=data,
        blocks=[
            _changes_table(runs),
            Table(
                "Runs, newest first",
                [*_RUN_HEADER, "Verdict", "Accuracy", "Judge", "Cost", "Note"],
                [_run_row(run) for run in reversed(runs)],
                badges=["Verdict"],
            ),
            Table("Flips most: candidates for quarantine", ["Case", "Target", "Flips"], flips),
            Trends(_trends(runs)),
            Notes(notes),
            warnings,
            NextSteps([Command(f"ageval history --case {_example_case(data)}", "One case")]),
        ],
    )


def build_case_history(data: dict[str, Any]) -> Document:
    """Return the report of `--case`: one case's status in each run, and since when it fails."""
    runs, first_failures = data["runs"], data["failing_since"]
    passes = sum(run["status"] == "pass" for run in runs)
    rows = [[*_run_cells(run), run["status"], _what_changed(run)] for run in reversed(runs)]
    commands = []
    if first_failures:
        command = f"ageval show {first_failures[-1]['id']} --case {shlex.quote(data['case'])}"
        commands.append(Command(command, "See why"))
    return Document(
        title="HISTORY",
        headline=f"{data['case']} passed in {passes:,} of {plural(len(runs), 'run')}",
        data=data,
        blocks=[
            Table("Runs, newest first", [*_RUN_HEADER, "Status", "Note"], rows, badges=["Status"]),
            Notes([_describe_first_failure(run) for run in first_failures]),
            Warnings(data["warnings"]),
            NextSteps(commands),
        ],
    )


def build_pruned(removed: list[RunData], kept: int, warnings: list[str]) -> Document:
    """Return the report of `--prune-to`, from the heading of each run that was removed."""
    rows = [[run["id"], wording.minute(run["created"]), run["target"]] for run in removed]
    return Document(
        title="PRUNED",
        headline=f"{plural(len(removed), 'run')} removed, {kept:,} kept",
        data={"format": 1, "removed": removed, "kept": kept, "warnings": warnings},
        blocks=[Table("Removed", ["Run", "Date (UTC)", "Target"], rows), Warnings(warnings)],
    )


def _latest_figures(run: RunData) -> dict[str, str]:
    figures = {"latest run": f"{run['passed']:,} of {run['total']:,} passed"}
    if run["dollars"]:
        figures["a pass costs"] = wording.money(run["dollars"])
    return figures


def _example_case(data: dict[str, Any]) -> str:
    """Return the case that flips most, or else the latest that began to fail, for a command."""
    ids = [flip["id"] for flip in data["flips"]]
    for run in reversed(data["runs"]):
        ids += run["began_to_fail"]
    return shlex.quote(ids[0]) if ids else "ID"


def _changes_table(runs: list[RunData]) -> Table:
    rows = []
    for run in reversed(runs):
        if run["began_to_fail"] or run["began_to_pass"]:
            failing = join_shortened(run["began_to_fail"], _NAMED_CASES)
            passing = join_shortened(run["began_to_pass"], _NAMED_CASES)
            rows.append([*_run_cells(run), failing, passing])
    header = [*_RUN_HEADER, "Began to fail", "Began to pass"]
    return Table("What changed, newest first", header, rows)


def _run_cells(run: RunData) -> list[str]:
    """Return the cells under `_RUN_HEADER`."""
    date = wording.minute(run["created"])
    return [run["id"], date, run["target"], wording.short_commit(run["commit"])]


def _run_row(run: RunData) -> list[str]:
    row = [*_run_cells(run), run["verdict"] or ""]
    for name in ("accuracy", "judge_score"):
        row.append("" if run[name] is None else wording.metric(name, run[name]))

    notes = []
    if run["changed"]:
        notes.append(_what_changed(run))
    if run["selection"]:
        notes.append("selected cases")
    if run["incomplete"]:
        notes.append("incomplete")
    elif run["unscored"]:
        notes.append(f"{run['unscored']:,} unscored")
    return [*row, _describe_cost(run), ", ".join(notes)]


def _describe_cost(run: RunData) -> str:
    if run["dollars"]:
        return wording.money(run["dollars"])
    for name in COST_MEASURES:
        if run[name]:
            return f"{wording.count(run[name])} {name.replace('_', ' ')}"
    return ""


def _what_changed(run: RunData) -> str:
    """Return a phrase such as "judge changed", if a run cannot be compared with the one before."""
    return f"{' and '.join(run['changed'])} changed" if run["changed"] else ""


def _describe_first_failure(run: RunData) -> str:
    since = "it began to fail in" if run["passed_before"] else "it has not passed since its first"
    when = wording.minute(run["created"])
    if run["commit"]:
        when += f", commit {wording.short_commit(run['commit'])}"
    change = f", where the {_what_changed(run)}" if run["changed"] else ""
    return f"On {run['target']} {since} run {run['id']} ({when}){change}."


def _trends(runs: list[RunData]) -> list[Trend]:
    """Return each target's trends of accuracy, judge's score and cost, over its whole runs."""
    whole_runs = [run for run in runs if not (run["selection"] or run["incomplete"])]
    runs_by_target: dict[str, list[RunData]] = {}
    for run in whole_runs:
        runs_by_target.setdefault(run["target"], []).append(run)
    if len(runs_by_target) == len(whole_runs):  # each version was run under a name of its own
        runs_by_target = {"all targets": whole_runs}

    trends = []
    for target, target_runs in runs_by_target.items():
        measures = ["accuracy", "judge_score"]
        for name in COST_MEASURES:
            if any(run[name] for run in target_runs):
                measures.append(name)
                break
        for name in measures:
            points = _trend_points(target_runs, name)
            if len(points) > 1:
                trends.append(Trend(name.replace("_", " "), target, points))
    return trends


def _trend_points(runs: list[RunData], measure: str) -> list[TrendPoint]:
    points = []
    break_reason = ""
    for run in runs:
        break_reason = _what_changed(run) or break_reason  # kept through runs that give no point
        value = run[measure]
        spent_less = measure in COST_MEASURES and run["unscored"]
        if value is None or spent_less:
            continue
        alarm = ""
        if measure == "accuracy" and run["began_to_fail"]:
            alarm = f"Began to fail: {join_shortened(run['began_to_fail'], _NAMED_CASES)}"
        label = _format_measure(measure, value)
        points.append(TrendPoint(value, label, wording.minute(run["created"]), break_reason, alarm))
        break_reason = ""
    return points


def _format_measure(measure: str, value: float) -> str:
    if measure == "dollars":
        return wording.money(value)
    if measure in COST_MEASURES:
        return wording.count(value)
    return wording.metric(measure, value)
