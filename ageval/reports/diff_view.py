"""The view of a diff."""

import shlex
from collections import defaultdict
from functools import partial
from typing import Any

from ageval.analysis.changes import ChangeGroup
from ageval.analysis.changes.change import OUTCOMES
from ageval.analysis.diff import Diff
from ageval.analysis.gate import Finding
from ageval.analysis.metrics import CORE, ORDER
from ageval.reports import blame_view, wording
from ageval.reports.changes import notes
from ageval.reports.effects import advice_on_effects, note_on_effects
from ageval.reports.reroutes import reroutes
from ageval.reports.run_view import has_advice, miss_cause
from ageval.reports.view import Group, Note, Origin, Row, Table, View
from ageval.reports.why import whys

_NOTABLE = 0.1  # of the dollars of a node or a model
_NAMED = 3  # cases behind a metric or a cost
_TO_APPROVE = "To approve this as the new baseline:"
_OUTCOMES = (
    *("broken", "edited", "effects", "unconfirmed", "unscored", "fixed", "flaky", "approved"),
    *("still_failing", "added", "removed", "quarantined"),
)


def diff_view(diff: Diff) -> View:
    title, headline = _heading(diff)
    lists = diff.lists | {
        "effects": [case for case in diff.other_effects if case not in diff.broken],
        "unscored": [case for case in diff.unscored if case not in diff.other_effects],
        "approved": diff.approved,
        "still_failing": sorted(
            set(diff.still_failing).difference(diff.approved, diff.other_effects)
        ),
    }
    can_accept = not diff.new.summary.inconclusive and _has_news(diff)
    location = diff.new.location if can_accept else None
    return View(
        verdict=diff.verdict,
        title=title,
        headline=headline,
        sides=[Origin.of(diff.old), Origin.of(diff.new)],
        figures=_figures(diff),
        findings=[(finding.kind, finding_text(diff, finding)) for finding in diff.findings],
        restated=[finding.text for finding in diff.findings if _is_restated(diff, finding)],
        groups=[
            Group(
                name,
                _worst_first(diff, lists[name]),
                partial(case_note, diff),
                partial(miss_cause, [diff.new, diff.old]),
                partial(has_advice, [diff.new, diff.old]),
            )
            for name in _OUTCOMES
            if lists[name]
        ],
        causes=list(whys(diff.causes)),
        changes=_other_changes(diff),
        reroutes=reroutes(diff.path_changes, diff.structure),
        metrics=_metrics(diff),
        tags=_tags(diff),
        nodes=_nodes(diff),
        dollars=_dollars(diff),
        structure=_structure(diff),
        warnings=diff.warnings,
        blame=blame_view.accusations(diff.blame) if diff.blame else (),
        blame_notes=blame_view.notes(diff.blame) if diff.blame else (),
        closing=blame_view.suggestion(diff)
        + advice_on_effects(diff)
        + _TO_APPROVE * bool(location),
        command=f"ageval accept {shlex.quote(location)}" if location else None,
    )


def _is_restated(diff: Diff, finding: Finding) -> bool:
    if finding.kind == "broken":
        return list(finding.cases) == diff.broken and not diff.gate.comparison.lost_checks
    return finding.kind == "effects"


def _has_news(diff: Diff) -> bool:
    """Whether there is anything to approve."""
    news = diff.tally.keys() - {"unchanged", "flaky", "with approved effects"}
    is_rebuilt = any(vars(diff.structure).values())
    return diff.verdict != "pass" or bool(news or diff.changes or is_rebuilt or diff.gate.moved)


def case_note(diff: Diff, case_id: str) -> str:
    """What is wrong with a case now, and the evidence if it was attempted more than once."""
    if case_id not in diff.new.cases:
        return ""
    note = wording.why_not(diff.new.result(case_id))
    if not note and diff.old.summary.not_passing.get(case_id) == "unscored":
        note = f"before: {wording.why_not(diff.old.result(case_id))}"
    # Where nothing varies, a confirming rerun adds nothing that a reader needs.
    repeated = diff.gate.comparison.noisy or diff.new.manifest.trials > 1
    evidence = diff.evidence(case_id) if repeated else None
    if case_id in diff.approved and diff.new.cases[case_id].critical and note:
        note = f"critical and failing, as in the baseline: {note}"
    effects = note_on_effects(diff, case_id)
    if effects and case_id not in diff.gate.comparison.flips:
        return f"{effects}; {note}" if note else effects
    return f"{note} ({evidence})" if note and evidence else note or evidence or ""


def finding_text(diff: Diff, finding: Finding) -> str:
    """With the cases behind a cost, and those behind a metric unless they are listed as broken."""
    if finding.kind == "path" and (only := len(diff.tally.get("on another path", ()))):
        is_all = only == len(finding.cases)  # as the headline counts each case once
        return finding.text + ("" if is_all else f", {only:,} of them with no other change")
    lead = {"cost": "costliest", "metric": "worst"}.get(finding.kind)
    listed = [*diff.broken, *diff.flaky] if finding.kind == "metric" else ()
    if not (lead and set(finding.cases).difference(listed)):
        return finding.text
    return f"{finding.text}; {lead}: {wording.some(finding.cases, _NAMED)}"


def _heading(diff: Diff) -> tuple[str, str]:
    if diff.verdict != "pass" or not diff.flaky:
        return diff.verdict.upper(), diff.headline
    flaky = f"{len(diff.flaky):,} flaky"
    return f"PASS, {flaky}", ", ".join(part for part in diff.headline.split(", ") if part != flaky)


def _worst_first(diff: Diff, ids: list[str]) -> list[str]:
    failing = diff.new.summary.not_passing
    return sorted(ids, key=lambda case_id: case_id not in failing)


def _figures(diff: Diff) -> dict[str, str]:
    figures, cost = {}, diff.cost
    accuracy = (diff.old.summary.accuracy, diff.new.summary.accuracy)
    if diff.unscored:  # which would read as a fall, in the score and in the cost
        scored = diff.metrics.get("accuracy", {})
        if None in (accuracy := (scored.get("old"), scored.get("new"))):
            return {}
        return {"accuracy where both were scored": wording.shift(*accuracy, wording.share)}
    if accuracy != (None, None):
        figures["accuracy"] = wording.shift(*accuracy, wording.share)
    if cost["nodes"]:
        figures["node calls"] = wording.shift(cost["old_calls"], cost["new_calls"])
    for name in ("model_calls", "tool_calls", "tokens"):
        if any(cost[name].values()):
            figures[name.replace("_", " ")] = wording.shift(**cost[name])
    if any(cost["dollars"].values()):
        figures["a pass costs"] = wording.shift(**cost["dollars"], show=wording.money)
    return figures


def _dollars(diff: Diff) -> Table:
    rows, cost = [], diff.cost
    for kind in ("model", "node"):
        amounts = cost[f"dollars_by_{kind}"]
        for name, each in amounts.items() if any(any(a.values()) for a in amounts.values()) else ():
            old, new = each.values()
            change = "" if None in (old, new) else wording.signed(new - old, wording.money)
            cells = [f"{kind}: {name or '(none)'}", wording.money(old), wording.money(new), change]
            has_moved = None in (old, new) or abs(new - old) > _NOTABLE * old
            rows.append(Row(cells, notable=old != new and has_moved and len(amounts) > 1))
    return Table("Dollars", ["Spent by", "Before", "Now", "Change"], rows)


def _other_changes(diff: Diff) -> list[Note]:
    """An outcome in the cases for which no cause tells it, and what was given unless one does."""
    told: dict[str, set[str]] = defaultdict(set)
    for each in (each for group in diff.causes for each in group.changes):
        told[each.change.key].update(each.cases)
    untold = []
    listed = diff.gate.effects_by_case.keys() - diff.gate.comparison.flips  # each with its effects
    for each in diff.changes:
        known = told[each.change.key] | (listed if each.change.effect else set())
        if each.change.kind in OUTCOMES or not known:
            untold.append(ChangeGroup(each.change, [c for c in each.cases if c not in known]))
    return notes(each for each in untold if each.cases)


def _metrics(diff: Diff) -> Table:
    metrics = diff.metrics
    rows = [
        Row(
            [name, *_metric_cells(name, metrics[name])],
            note="regressed" if metrics[name]["regressed"] else "",
            notable=name in CORE and _is_news(metrics, name),
        )
        for name in ORDER
        if name in metrics and (metrics[name]["old"], metrics[name]["new"]) != (None, None)
    ]
    return Table("Metrics", ["Metric", "Before", "Now", "Change"], rows)


def _moved(change: dict[str, Any]) -> bool:
    return bool(wording.signed(change["delta"]))


def _is_news(metrics: dict[str, dict[str, Any]], name: str) -> bool:
    """Whether a metric moved, and does not just repeat the accuracy as `exact_match` often does."""
    if name not in metrics or not _moved(metrics[name]):
        return False
    return any(metrics[name][side] != metrics["accuracy"][side] for side in ("old", "new"))


def _metric_cells(name: str, change: dict[str, Any]) -> list[str]:
    sides = [wording.metric(name, change[side]) for side in ("old", "new")]
    return [*sides, wording.metric_change(name, change["delta"])]


def _tags(diff: Diff) -> Table:
    tags, worst = diff.tags, diff.worst_tag
    accuracy = {tag: each["metrics"]["accuracy"] for tag, each in tags.items()}
    core = [name for name in CORE if any(_is_news(each["metrics"], name) for each in tags.values())]
    rows = [
        Row(
            [
                tag,
                wording.count(tags[tag]["cases"]),
                *_metric_cells("accuracy", accuracy[tag]),
                *(_shift(name, tags[tag]["metrics"]) for name in core),
            ],
            note="worst tag" if tag == worst else "",
            notable=tag == worst or _moved(accuracy[tag]),
        )
        for tag in sorted(tags, key=lambda tag: (tag != worst, _loss_first(accuracy[tag]["delta"])))
    ]
    return Table("Tags", ["Tag", "Cases", "Accuracy before", "Now", "Change", *core], rows)


def _loss_first(delta: float | None) -> tuple[bool, float]:
    return not delta, delta or 0


def _shift(name: str, metrics: dict[str, dict[str, Any]]) -> str:
    if name not in metrics:
        return wording.ABSENT
    return wording.shift(metrics[name]["old"], metrics[name]["new"], partial(wording.metric, name))


def _nodes(diff: Diff) -> Table:
    calls, ledgers = diff.cost["nodes"], [side.ledger for side in diff.gate.comparison.totals]
    spent = [
        name
        for name in ("model_calls", "tool_calls", "tokens")
        if any(row.get(name) for ledger in ledgers for row in ledger.values())
    ]
    rise = {node: each["new"] - each["old"] for node, each in calls.items()}
    rows = []
    for node in sorted(calls, key=lambda node: (-abs(rise[node]), -rise[node], node)):
        usage = [[ledger.get(node, {}).get(name, 0) for ledger in ledgers] for name in spent]
        cells = [wording.shift(**calls[node]), wording.signed(rise[node])]
        cells += [wording.shift(old, new) for old, new in usage]
        rows.append(Row([node, *cells], notable=bool(rise[node])))
    titles = [name.replace("_", " ").capitalize() for name in spent]
    return Table("Calls per node", ["Node", "Calls", "Change", *titles], rows)


def _structure(diff: Diff) -> dict[str, list[str]]:
    change = diff.structure
    lists = {
        "Nodes added": change.nodes_added,
        "Nodes removed": change.nodes_removed,
        "Edges added": list(map(wording.edge, change.edges_added)),
        "Edges removed": list(map(wording.edge, change.edges_removed)),
    }
    return {title: names for title, names in lists.items() if names}
