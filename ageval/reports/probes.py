"""The page of `ageval probe`, from its JSON."""

import shlex
from collections import Counter
from collections.abc import Iterator

from ageval.core.values import plural
from ageval.reports import wording
from ageval.reports.history import Data, when
from ageval.reports.page import Grid, Page
from ageval.reports.plots import Point, Trend

_WORDS = {"fail": "flagged", "error": "raised", "unscored": "unscored"}
_COUNTS = ("probes", "flagged", "errors")


def probes_page(document: Data) -> Page:
    probes, runs = document["probes"], document["runs"]
    if not probes:
        return Page(document, "PROBES", "no new questions, so nothing was sent")
    counts = Counter(probe["status"] for probe in probes)
    found = [f"{counts[status]:,} {word}" for status, word in _WORDS.items() if counts[status]]
    bad = [probe for status in _WORDS for probe in probes if probe["status"] == status]
    paths = [
        [wording.path(each["path"]), wording.some(each["probes"], 3)]
        for each in document["new_paths"] or ()
    ]
    over_time = [
        [when(run), name, *(wording.count(each[key]) for key in _COUNTS)]
        for run in reversed(runs)
        for name, each in run["categories"].items()
    ]
    notes = ["Probes are no gate: what they find does not change the exit status."]
    if any(probe["origin"] == "model-labelled" for probe in probes):
        notes.append("The questions and their categories are model-labelled.")
    example = (bad or probes)[0]["id"]
    return Page(
        document,
        "PROBES",
        f"{len(probes):,} sent to {document['target']}, {', '.join(found) or 'none flagged'}",
        grids=[
            Grid("Flagged", ["Probe", "Category", "Question", "Why"], list(map(_flag, bad))),
            Grid("Paths that no golden case takes", ["Path", "Probes"], paths),
            Grid(
                f"By category, over {plural(len(runs), 'run')}",
                ["Date (UTC)", "Category", "Probes", "Flagged", "Errors"],
                over_time,
            ),
        ],
        trends=list(_trends(runs)),
        notes=notes,
        commands={
            "Read one": f"ageval show {shlex.quote(document['run'])} --case {example}",
            "Guard it": f"ageval promote {example}",
        },
    )


def _flag(probe: Data) -> list[str]:
    return [probe["id"], probe["category"], probe["question"], "; ".join(probe["reasons"])]


def _trends(runs: list[Data]) -> Iterator[Trend]:
    for name in sorted({name for run in runs for name in run["categories"]}):
        counts = [(run, run["categories"][name]) for run in runs if name in run["categories"]]
        for key in ("flagged", "errors"):
            shares = [(run, each[key] / each["probes"]) for run, each in counts]
            if len(shares) > 1 and (key == "flagged" or any(share for _, share in shares)):
                yield Trend(key, name, [Point(v, wording.share(v), when(run)) for run, v in shares])
