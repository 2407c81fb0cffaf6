"""The page of `ageval compare`, from its JSON."""

import shlex
from collections import Counter

from ageval.core.values import plural
from ageval.reports import wording
from ageval.reports.history import Data
from ageval.reports.page import Grid, Page
from ageval.reports.plots import Mark, Scatter

_COSTS = ("dollars", "tokens", "model_calls", "node_calls")  # the first that all targets have
_MOST_CASES = 2_000


def standings_page(document: Data) -> Page:
    targets, cases = document["targets"], document["cases"]
    names = _names(targets)
    cost = next((name for name in _COSTS if all(each[name] for each in targets)), "node_calls")
    differing = [each for each in cases if len(set(each["statuses"])) > 1]
    alike = [each for each in cases if len(set(each["statuses"])) == 1]
    alike.sort(key=lambda each: each["statuses"][0] == "pass")
    header = ["Target", "Accuracy", "95% interval", "Broken", "Fixed", "Tokens", "Dollars"]
    rows = [[name, *_figures(each)] for name, each in zip(names, targets, strict=True)]
    worst = max(targets[1:], key=lambda each: len(each["broken"]))
    runs = [shlex.quote(each["run"]) for each in (targets[0], worst) if each["run"]]
    return Page(
        document,
        "COMPARE",
        f"{len(targets):,} targets on {plural(len(cases), 'case')}, each against {names[0]}",
        grids=[
            Grid("Targets", [*header, "Verdict"], rows),
            Grid(
                "Accuracy against the first",
                ["Target", "Is"],
                [[n, _reading(t, targets[0])] for n, t in zip(names, targets, strict=True)][1:],
            ),
            _by_case("Cases in which they differ", differing, names),
            _by_case("Cases in which they agree", alike, names, is_minor=True),
        ],
        scatter=_scatter(names, targets, cost),
        commands={"See why": f"ageval show {' '.join(runs)}"} if len(runs) == 2 else {},
    )


def _names(targets: list[Data]) -> list[str]:
    """Runs of one target go by their own names."""
    times = Counter(each["target"] for each in targets)
    return [(times[each["target"]] > 1 and each["run"]) or each["target"] for each in targets]


def _figures(target: Data) -> list[str]:
    verdict, is_priced = target["verdict"] or "", target["model_calls"] or target["dollars"] is None
    return [
        wording.share(target["accuracy"]),
        " to ".join(map(wording.share, target["accuracy_interval"] or ())),
        *(wording.count(len(target[key])) if verdict else "" for key in ("broken", "fixed")),
        wording.count(target["tokens"]) if target["model_calls"] else "",
        wording.money(target["dollars"]) if is_priced else "",
        verdict,
    ]


def _reading(target: Data, first: Data) -> str:
    if target["within_noise"] is None or None in (target["accuracy"], first["accuracy"]):
        return "not known"
    gap = target["accuracy"] - first["accuracy"]
    if not (points := wording.metric_change("accuracy", gap)):
        return "the same"
    if target["within_noise"]:
        real = ", though what broke is confirmed" * bool(target["broken"])
        return f"{points}, within the noise of so few cases{real}"
    return f"{points}, {'better' if gap > 0 else 'worse'} by more than luck explains"


def _by_case(title: str, cases: list[Data], names: list[str], is_minor: bool = False) -> Grid:
    rows = [[each["id"], *(s or "" for s in each["statuses"])] for each in cases[:_MOST_CASES]]
    title += f": the first {_MOST_CASES:,} of {len(cases):,}" * (len(cases) > _MOST_CASES)
    return Grid(title, ["Case", *names], rows, badges=names, is_minor=is_minor)


def _scatter(names: list[str], targets: list[Data], cost: str) -> Scatter | None:
    marks = [
        Mark(name, each[cost], each["accuracy"], *each["accuracy_interval"])
        for name, each in zip(names, targets, strict=True)
        if each["accuracy"] is not None
    ]
    show = wording.money if cost == "dollars" else wording.count
    return Scatter(f"{cost.replace('_', ' ')} for a pass", marks, show) if marks else None
