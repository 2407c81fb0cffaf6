"""The pages of `ageval history`, from its JSON."""

import shlex
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from ageval.core.values import plural
from ageval.reports import wording
from ageval.reports.page import Grid, Page
from ageval.reports.plots import Point, Trend

Data = dict[str, Any]
# The first that was measured stands for cost.
_COSTS = ("dollars", "tokens", "model_calls", "node_calls")
_START = ("Run", "Date (UTC)", "Target", "Commit")
_TURNS = ("began_to_fail", "began_to_pass")


def when(run: Data) -> str:
    return str(run["created"])[:16].replace("T", " ")


def history_page(document: Data) -> Page:
    runs, flips = document["runs"], document["flips"]
    if not runs:
        return Page(
            document, "HISTORY", "no stored runs. `ageval diff` and `ageval run` make them."
        )
    header = [*_START, "Verdict", "Accuracy", "Judge", "Cost", "Note"]
    turns = [
        [*_start(run), *(wording.some(run[key], 3) for key in _TURNS)]
        for run in reversed(runs)
        if any(run[key] for key in _TURNS)
    ]
    flippers = [[each["id"], each["target"], wording.count(each["flips"])] for each in flips]
    notes = ["Scores are not comparable across a change of the golden set or the judge."]
    fallen = [case_id for run in reversed(runs) for case_id in run["began_to_fail"]]
    telling = [*(each["id"] for each in flips), *fallen]
    return Page(
        document,
        "HISTORY",
        plural(len(runs), "run"),
        figures=_latest(runs[-1]),
        grids=[
            Grid("What changed, newest first", [*_START, "Began to fail", "Began to pass"], turns),
            Grid("Runs, newest first", header, [_row(run) for run in reversed(runs)]),
            Grid("Flips most: candidates for quarantine", ["Case", "Target", "Flips"], flippers),
        ],
        trends=list(_trends(runs)),
        notes=notes if any(run["changed"] for run in runs) else [],
        commands={
            "One case": f"ageval history --case {shlex.quote(telling[0]) if telling else 'ID'}"
        },
    )


def _latest(run: Data) -> dict[str, str]:
    figures = {"latest run": f"{run['passed']:,} of {run['total']:,} passed"}
    return figures | ({"a pass costs": wording.money(run["dollars"])} if run["dollars"] else {})


def _start(run: Data) -> list[str]:
    return [run["id"], when(run), run["target"], (run["commit"] or "")[:7]]


def _row(run: Data) -> list[str]:
    scores = [
        "" if run[name] is None else wording.metric(name, run[name])
        for name in ("accuracy", "judge_score")
    ]
    cost = next((f"{wording.count(run[n])} {n.replace('_', ' ')}" for n in _COSTS if run[n]), "")
    cost = wording.money(run["dollars"]) if run["dollars"] else cost
    notes = {
        _changed(run): run["changed"],
        "selected cases": run["selection"],
        "incomplete": run["incomplete"],
        f"{run['unscored']:,} unscored": run["unscored"] and not run["incomplete"],
    }
    return [*_start(run), run["verdict"] or "", *scores, cost, ", ".join(filter(notes.get, notes))]


def _changed(run: Data) -> str:
    return f"{' and '.join(run['changed'])} changed" if run["changed"] else ""


def _trends(runs: list[Data]) -> Iterator[Trend]:
    whole = [run for run in runs if not (run["selection"] or run["incomplete"])]
    by_target: dict[str, list[Data]] = {}
    for run in whole:
        by_target.setdefault(run["target"], []).append(run)
    if len(by_target) == len(whole):  # each version was run under a name of its own
        by_target = {"all targets": whole}
    for target, own in by_target.items():
        cost = [name for name in _COSTS if any(run[name] for run in own)][:1]
        for name in ("accuracy", "judge_score", *cost):
            if len(points := list(_points(own, name))) > 1:
                yield Trend(name.replace("_", " "), target, points)


def _points(runs: list[Data], name: str) -> Iterator[Point]:
    counted = wording.money if name == "dollars" else wording.count
    show: Callable[[float], str] = counted if name in _COSTS else partial(wording.metric, name)
    mark = ""
    for run in runs:
        mark = _changed(run) or mark  # kept through runs that did not measure this
        if run[name] is not None and not (name in _COSTS and run["unscored"]):  # it spent less
            fell = run["began_to_fail"] if name == "accuracy" else []
            alarm = f"Began to fail: {wording.some(fell, 3)}" if fell else ""
            yield Point(run[name], show(run[name]), when(run), mark, alarm)
            mark = ""


def case_page(document: Data) -> Page:
    runs, failing = document["runs"], document["failing_since"]
    passes = sum(run["status"] == "pass" for run in runs)
    rows = [[*_start(run), run["status"], _changed(run)] for run in reversed(runs)]
    header = [*_START, "Status", "Note"]
    case = shlex.quote(document["case"])
    return Page(
        document,
        "HISTORY",
        f"{document['case']} passed in {passes:,} of {plural(len(runs), 'run')}",
        grids=[Grid("Runs, newest first", header, rows)],
        notes=[_since(run) for run in failing],
        commands={"See why": f"ageval show {failing[-1]['id']} --case {case}"} if failing else {},
    )


def _since(run: Data) -> str:
    commit = f", commit {run['commit'][:7]}" if run["commit"] else ""
    start = "it began to fail in" if run["passed_before"] else "it has not passed since its first"
    change = f", where the {_changed(run)}" if run["changed"] else ""
    return f"On {run['target']} {start} run {run['id']} ({when(run)}{commit}){change}."
