"""The report of `ageval probe` and `ageval history --probes`, built from the data of its JSON."""

import shlex
from typing import Any

from ageval.core.text import join_shortened
from ageval.core.values import plural
from ageval.reports import wording
from ageval.reports.document import Command, Document, NextSteps, Notes, Table, Trends, Warnings
from ageval.reports.plots import Trend, TrendPoint

_WORD_BY_STATUS = {"fail": "flagged", "error": "raised", "unscored": "unscored"}
_NAMED_PROBES = 3


def build_probes(
    data: dict[str, Any], if_empty: str = "no new questions, so nothing was sent"
) -> Document:
    """Return the report of a run of probes. `if_empty` is its headline if there were none."""
    probes = data["probes"]
    if not probes:
        return Document("PROBES", if_empty, [Warnings(data["warnings"])], data)

    flagged = []
    counts = []
    for status, word in _WORD_BY_STATUS.items():
        with_status = [probe for probe in probes if probe["status"] == status]
        if with_status:
            flagged += with_status
            counts.append(f"{len(with_status):,} {word}")
    flagged_rows = [
        [probe["id"], probe["category"], probe["question"], "; ".join(probe["reasons"])]
        for probe in flagged
    ]
    path_rows = [
        [wording.path(new_path["path"]), join_shortened(new_path["probes"], _NAMED_PROBES)]
        for new_path in data["new_paths"] or ()
    ]
    notes = ["Probes are no gate: what they find does not change the exit status."]
    if any(probe["origin"] == "model-labelled" for probe in probes):
        notes.append("The questions and their categories are model-labelled.")
    example = (flagged or probes)[0]["id"]
    commands = [
        Command(f"ageval show {shlex.quote(data['run'])} --case {example}", "Read one"),
        Command(f"ageval promote {example}", "Guard it"),
    ]
    return Document(
        title="PROBES",
        headline=f"{len(probes):,} sent to {data['target']}, {', '.join(counts) or 'none flagged'}",
        data=data,
        blocks=[
            Table("Flagged", ["Probe", "Category", "Question", "Why"], flagged_rows),
            Table("Paths that no golden case takes", ["Path", "Probes"], path_rows),
            _category_table(data["runs"]),
            Trends(_trends(data["runs"])),
            Notes(notes + wording.spending(data["spent"])),
            Warnings(data["warnings"]),
            NextSteps(commands),
        ],
    )


def _category_table(runs: list[dict[str, Any]]) -> Table:
    rows = []
    for run in reversed(runs):
        for category, counts in run["categories"].items():
            numbers = [wording.count(counts[key]) for key in ("probes", "flagged", "errors")]
            rows.append([wording.minute(run["created"]), category, *numbers])
    header = ["Date (UTC)", "Category", "Probes", "Flagged", "Errors"]
    return Table(f"By category, over {plural(len(runs), 'run')}", header, rows)


def _trends(runs: list[dict[str, Any]]) -> list[Trend]:
    """Return each category's share of flagged probes over time, and of errors if it had any."""
    trends = []
    for category in sorted(set().union(*(run["categories"] for run in runs))):
        category_runs = [run for run in runs if category in run["categories"]]
        if len(category_runs) < 2:
            continue
        for measure in ("flagged", "errors"):
            points = []
            for run in category_runs:
                counts = run["categories"][category]
                share = counts[measure] / counts["probes"]
                date = wording.minute(run["created"])
                points.append(TrendPoint(share, wording.percent(share), date))
            if measure == "flagged" or any(point.value for point in points):
                trends.append(Trend(measure, category, points))
    return trends
