"""The report of `ageval compare`, built from the data that its JSON format prints."""

import shlex
from collections import Counter
from typing import Any

from ageval.core.values import plural
from ageval.reports import wording
from ageval.reports.builders.history import COST_MEASURES
from ageval.reports.document import (
    HTML_ONLY,
    Command,
    Document,
    NextSteps,
    Notes,
    ScatterPlot,
    Table,
    Warnings,
)
from ageval.reports.plots import Scatter, ScatterMark

TargetData = dict[str, Any]

_MAX_CASES = 2_000
_TARGET_HEADER = (
    "Target",
    "Accuracy",
    "95% interval",
    "Broken",
    "Fixed",
    "Tokens",
    "Dollars",
    "Verdict",
)


def build_compare(data: dict[str, Any]) -> Document:
    """Return a report that sets several targets side by side, each against the first."""
    targets, cases = data["targets"], data["cases"]
    names = _target_names(targets)
    named_targets = list(zip(names, targets, strict=True))
    target_rows = [[name, *_target_cells(target)] for name, target in named_targets]
    gap_rows = [[name, _describe_gap(target, targets[0])] for name, target in named_targets[1:]]

    differing = [case for case in cases if len(set(case["statuses"])) > 1]
    agreeing = [case for case in cases if len(set(case["statuses"])) == 1]
    agreeing.sort(key=lambda case: case["statuses"][0] == "pass")
    return Document(
        title="COMPARE",
        headline=(
            f"{len(targets):,} targets on {plural(len(cases), 'case')}, each against {names[0]}"
        ),
        data=data,
        blocks=[
            Table("Targets", _TARGET_HEADER, target_rows, badges=["Verdict"]),
            ScatterPlot(_scatter(named_targets)),
            Table("Accuracy against the first", ["Target", "Is"], gap_rows),
            _case_table("Cases in which they differ", differing, names),
            _case_table(
                "Cases in which they agree", agreeing, names, formats=HTML_ONLY, is_folded=True
            ),
            Warnings(data["warnings"]),
            Notes(wording.spending(data["spent"])),
            _next_steps(targets),
        ],
    )


def _target_names(targets: list[TargetData]) -> list[str]:
    """Return what to call each target. Stored runs of one target go by their own names."""
    times_named = Counter(target["target"] for target in targets)
    names = []
    for target in targets:
        is_ambiguous = times_named[target["target"]] > 1
        names.append(target["run"] if is_ambiguous and target["run"] else target["target"])
    return names


def _target_cells(target: TargetData) -> list[str]:
    verdict = target["verdict"] or ""  # the first target has none
    has_cost = target["model_calls"] or target["dollars"] is None
    return [
        wording.percent(target["accuracy"]),
        " to ".join(map(wording.percent, target["accuracy_interval"] or ())),
        wording.count(len(target["broken"])) if verdict else "",
        wording.count(len(target["fixed"])) if verdict else "",
        wording.count(target["tokens"]) if target["model_calls"] else "",
        wording.money(target["dollars"]) if has_cost else "",
        verdict,
    ]


def _describe_gap(target: TargetData, first: TargetData) -> str:
    """Return how a target's accuracy differs from the first's, and whether luck explains that."""
    if None in (target["within_noise"], target["accuracy"], first["accuracy"]):
        return "not known"
    gap = target["accuracy"] - first["accuracy"]
    if not wording.is_change(gap):
        return "the same"
    points = wording.metric_change("accuracy", gap)
    if not target["within_noise"]:
        return f"{points}, {'better' if gap > 0 else 'worse'} by more than luck explains"
    caveat = ", though what broke is confirmed" if target["broken"] else ""
    return f"{points}, within the noise of so few cases{caveat}"


def _case_table(title: str, cases: list[dict[str, Any]], names: list[str], **options: Any) -> Table:
    rows = []
    for case in cases[:_MAX_CASES]:
        rows.append([case["id"], *(status or "" for status in case["statuses"])])
    if len(cases) > _MAX_CASES:
        title += f": the first {_MAX_CASES:,} of {len(cases):,}"
    return Table(title, ["Case", *names], rows, badges=names, **options)


def _scatter(named_targets: list[tuple[str, TargetData]]) -> Scatter:
    """Return a plot of accuracy against the first measure of cost that every target has."""
    cost = "node_calls"
    for measure in COST_MEASURES:
        if all(target[measure] for _, target in named_targets):
            cost = measure
            break
    marks = [
        ScatterMark(name, target[cost], target["accuracy"], *target["accuracy_interval"])
        for name, target in named_targets
        if target["accuracy"] is not None
    ]
    show_cost = wording.money if cost == "dollars" else wording.count
    return Scatter(f"{cost.replace('_', ' ')} for a pass", marks, show_cost)


def _next_steps(targets: list[TargetData]) -> NextSteps:
    """Return the command that shows the diff of the target that broke most, if both are stored."""
    first = targets[0]
    worst = max(targets[1:], key=lambda target: len(target["broken"]))
    if not (first["run"] and worst["run"]):
        return NextSteps()
    command = f"ageval show {shlex.quote(first['run'])} {shlex.quote(worst['run'])}"
    return NextSteps([Command(command, "See why")])
