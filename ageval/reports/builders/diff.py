"""The report of a diff, with what `ageval blame` found in it, if that ran.

It answers in this order: may I ship, what broke, why, what else changed, and what do I type next.
"""

import shlex
from dataclasses import replace
from functools import partial
from typing import Any

from ageval.analysis.diff import OUTCOME_LABELS, Blame, Diff
from ageval.analysis.gate import Finding
from ageval.analysis.metrics import CORE_METRICS, METRIC_ORDER
from ageval.core.git import split_ref
from ageval.core.text import join_shortened
from ageval.core.values import plural
from ageval.reports import wording
from ageval.reports.builders.blame import advice_on_culprits, blame_block, culprit_annotations
from ageval.reports.builders.changes import cause_rows, find_reroutes, unexplained_changes
from ageval.reports.builders.effects import (
    advice_on_effects,
    advice_on_outdated_cases,
    note_on_effects,
)
from ageval.reports.builders.hotspots import moved_cost_table
from ageval.reports.builders.run import (
    MAX_UNFOLDED_ROWS,
    USAGE_COLUMNS,
    accept_command,
    browser_block,
    build_case_lists,
    column_heading,
    describe_side,
    detail_table,
    picture_block,
    spender_label,
)
from ageval.reports.document import (
    HTML_ONLY,
    TEXT_FORMATS,
    CaseHighlights,
    CaseList,
    Causes,
    ChangeList,
    Document,
    FindingRow,
    Findings,
    NameLists,
    NextSteps,
    Notes,
    NumberRow,
    NumberTable,
    Priority,
    Reroutes,
    Warnings,
)

MetricChanges = dict[str, dict[str, Any]]  # `old`, `new` and `delta`, by the metric's name

_OUTCOMES = (  # in the order in which they are listed
    "broken",
    "edited",
    "effects",
    "unconfirmed",
    "unscored",
    "fixed",
    "flaky",
    "approved",
    "still_failing",
    "added",
    "removed",
    "quarantined",
)
_NOTABLE_COST_CHANGE = 0.1  # as a share of the dollars of a node or a model
_BLAMABLE = frozenset({"broken", "effects", "cost", "metric", "path", "tools"})  # findings
_NOTES_ON_COST = ("no_price", "no_tokens")
_NAMED_IN_FINDING = 3  # cases behind a metric or a cost


def build_diff(diff: Diff) -> Document:
    """Return the report of `ageval diff` or `ageval blame`."""
    title, headline = _title_and_headline(diff)
    findings = [
        FindingRow(finding.kind, finding_text(diff, finding), _is_restated(diff, finding))
        for finding in diff.findings
    ]
    note = partial(diff_case_note, diff)
    case_lists = build_case_lists(_ids_by_outcome(diff), note, [diff.new, diff.old])
    _play_down_chance(diff, case_lists)
    blame = blame_block(diff.blame or Blame())
    causes = cause_rows(diff.causes)
    changes = unexplained_changes(diff)
    reroutes = find_reroutes(diff.path_changes, diff.structure)
    structure = _structure(diff)
    return Document(
        title=title,
        headline=headline,
        figures=_unlisted_flaky_cases(case_lists) | _figures(diff),
        verdict=diff.verdict,
        command="blame" if blame.groups else "diff",
        sides=[describe_side(diff.old), describe_side(diff.new)],
        is_compact=True,
        annotations=culprit_annotations(diff, note),
        blocks=[
            Findings(findings),
            _highlights(diff),
            *case_lists,
            blame,
            Causes(causes, priority=Priority.RAISED),
            ChangeList(
                changes, priority=Priority.RAISED, is_folded=len(changes) > MAX_UNFOLDED_ROWS
            ),
            Reroutes(
                reroutes,
                priority=Priority.LOW,
                formats=TEXT_FORMATS,
                is_detail=True,
                is_folded=True,
            ),
            replace(structure, formats=TEXT_FORMATS),
            picture_block(diff),
            browser_block(diff, case_lists, causes),
            _metrics(diff),
            _tags(diff),
            _calls_per_node(diff),
            moved_cost_table(diff, is_background=not _has_other_costs(diff)),
            _dollars(diff),
            replace(structure, formats=HTML_ONLY),  # last, as the picture has already shown it
            _note_on_uncosted(diff),
            _perhaps_chance(diff),
            *_warnings(diff),
            Notes(wording.spending(diff.spent.to_dict())),
            _next_steps(diff),
        ],
    )


# The headline and the findings


def _title_and_headline(diff: Diff) -> tuple[str, str]:
    """Return the verdict and the counts. A pass with flaky cases says so in its title."""
    if diff.verdict != "pass" or not diff.flaky:
        return diff.verdict.upper(), diff.headline
    others = [
        f"{len(ids):,} {OUTCOME_LABELS[outcome]}"
        for outcome, ids in diff.cases_by_outcome.items()
        if outcome != "flaky"
    ]
    return f"PASS, {len(diff.flaky):,} flaky", ", ".join(others)


def _unlisted_flaky_cases(case_lists: list[CaseList]) -> dict[str, str]:
    """Return a figure that names the flaky cases, if the terminal leaves their list out."""
    for case_list in case_lists:
        if case_list.outcome == "flaky" and case_list.is_background:
            return {"flaky": join_shortened(case_list.ids, _NAMED_IN_FINDING)}
    return {}


def _figures(diff: Diff) -> dict[str, str]:
    if diff.unscored:
        # Unscored cases would read as a fall, both in the score and in the cost.
        accuracy = diff.metrics.get("accuracy", {})
        old, new = accuracy.get("old"), accuracy.get("new")
        if old is None or new is None:
            return {}
        return {"accuracy where both were scored": wording.old_to_new(old, new, wording.percent)}

    figures = {}
    old, new = diff.old.summary.accuracy, diff.new.summary.accuracy
    if old is not None or new is not None:
        figures["accuracy"] = wording.old_to_new(old, new, wording.percent)
    cost = diff.cost
    if cost["nodes"]:
        figures["node calls"] = wording.old_to_new(cost["old_calls"], cost["new_calls"])
    for name in USAGE_COLUMNS:
        if any(cost[name].values()):
            figures[name.replace("_", " ")] = wording.old_to_new(**cost[name])
    old, new = cost["cacheable"].values()
    if (
        old is not None
        and new is not None
        and abs(new - old) > _NOTABLE_COST_CHANGE
        and _has_other_costs(diff)
    ):
        figures["cacheable"] = wording.old_to_new(old, new, wording.percent)
    if any(cost["dollars"].values()):
        is_cut_short = diff.old.summary.cut_short or diff.new.summary.cut_short
        is_whole_pass = not (is_cut_short or diff.gate.comparison.uncosted)
        label = "a pass costs" if is_whole_pass else "the compared cases cost"
        figures[label] = wording.old_to_new(**cost["dollars"], show=wording.money)
    return figures


def finding_text(diff: Diff, finding: Finding) -> str:
    """Return a finding's text, with the cases behind it if no list of cases shows them."""
    if finding.kind == "path":
        # The headline counts each case once, so it may count fewer than the finding does.
        only_rerouted = len(diff.cases_by_outcome.get("path", ()))
        if only_rerouted and only_rerouted != len(finding.cases):
            return f"{finding.text}, {only_rerouted:,} of them with no other change"
    elif finding.kind == "effects" and (broken := set(finding.cases).intersection(diff.broken)):
        return f"{finding.text}, {len(broken):,} of them counted as broken"
    elif finding.kind == "cost" and finding.cases:
        return f"{finding.text}; costliest: {join_shortened(finding.cases, _NAMED_IN_FINDING)}"
    elif finding.kind == "metric" and set(finding.cases).difference(diff.broken, diff.flaky):
        return f"{finding.text}; worst: {join_shortened(finding.cases, _NAMED_IN_FINDING)}"
    return finding.text


def _is_restated(diff: Diff, finding: Finding) -> bool:
    """Return whether a finding says no more than the headline and a list of cases do."""
    if finding.kind == "broken":
        return list(finding.cases) == diff.broken and not diff.gate.comparison.lost_checks
    return finding.kind == "effects"


# The cases


def _ids_by_outcome(diff: Diff) -> dict[str, list[str]]:
    """Return the cases to list under each outcome, with those that do not pass first."""
    lists = diff.lists | {
        "effects": [case_id for case_id in diff.other_effects if case_id not in diff.broken],
        "unscored": [case_id for case_id in diff.unscored if case_id not in diff.other_effects],
        "approved": diff.approved,
        "still_failing": sorted(
            set(diff.still_failing).difference(diff.approved, diff.other_effects)
        ),
    }
    not_passing = diff.new.summary.not_passing
    return {
        outcome: sorted(lists[outcome], key=lambda case_id: case_id not in not_passing)
        for outcome in _OUTCOMES
    }


def _play_down_chance(diff: Diff, case_lists: list[CaseList]) -> None:
    """Put in the background the lists that an unchanged model fills too."""
    gate = diff.gate
    if not gate.comparison.involves_a_model:
        return
    for case_list in case_lists:
        is_chance = case_list.outcome == "flaky" and not gate.less_reliable
        if is_chance or (case_list.outcome == "still_failing" and not _has_news(diff)):
            case_list.is_background = case_list.is_detail = case_list.is_folded = True


def _has_news(diff: Diff) -> bool:
    """Return whether anything changed by more than chance."""
    changed_cases = diff.cases_by_outcome.keys() - {"unchanged", "flaky"}
    has_other_structure = any(vars(diff.structure).values())
    return bool(
        diff.verdict != "pass"
        or changed_cases
        or diff.changes
        or has_other_structure
        or diff.gate.regressed
    )


def _note_on_uncosted(diff: Diff) -> Notes:
    count = len(diff.gate.comparison.uncosted)
    if not (count and diff.cost["nodes"]):
        return Notes(())
    text = f"Calls and costs leave out {plural(count, 'case')} that a refused call ended."
    return Notes([text], is_detail=True, is_background=not _has_news(diff))


def _perhaps_chance(diff: Diff) -> Notes:
    """Return one line that counts the differences which are too weakly evidenced to list."""
    cases = diff.perhaps_chance
    parts = []
    if cases["effects"]:
        names = join_shortened(cases["effects"], _NAMED_IN_FINDING)
        parts.append(f"another effect in some attempts of {names}")
    if cases["fixed"]:
        parts.append(f"a fix in {plural(len(cases['fixed']), 'case')}")
    if cases["steps"]:
        parts.append(f"other look-ups or paths in {plural(len(cases['steps']), 'case')}")
    texts = [f"Perhaps chance: {'; '.join(parts)}."] if parts else []
    if _has_news(diff):
        return Notes(texts, is_detail=True)
    return Notes(texts, formats=("terminal",), is_background=True)


def _warnings(diff: Diff) -> list[Warnings]:
    """Return the warnings. That a cost is unknown is no news where nothing has changed."""
    if _has_news(diff) or _has_other_costs(diff):
        return [Warnings(diff.warnings)]
    on_cost = [note.text for note in diff.diagnostics if note.code in _NOTES_ON_COST]
    others = [text for text in diff.warnings if text not in on_cost]
    return [Warnings(others), Warnings(on_cost, formats=("terminal",), is_background=True)]


def _highlights(diff: Diff) -> CaseHighlights:
    if diff.verdict == "regression":
        return CaseHighlights("What broke", ["broken", "edited", "effects"])
    outcomes = [] if diff.verdict == "pass" else ["unconfirmed", "unscored"]
    return CaseHighlights("What is unknown", outcomes)


def diff_case_note(diff: Diff, case_id: str) -> str:
    """Return what is wrong with a case now, and the evidence if it had several attempts."""
    if case_id not in diff.new.cases:
        return ""
    note = wording.failure_reason(diff.new.result(case_id))
    if not note and diff.old.summary.not_passing.get(case_id) == "unscored":
        note = f"before: {wording.failure_reason(diff.old.result(case_id))}"
    if note and case_id in diff.approved and diff.new.cases[case_id].critical:
        note = f"critical and failing, as in the baseline: {note}"

    effects = note_on_effects(diff, case_id)
    if effects and case_id not in diff.gate.comparison.flips:
        return f"{effects}; {note}" if note else effects

    # Where nothing varies, a confirming rerun adds nothing that a reader needs.
    can_vary = diff.gate.comparison.noisy or diff.new.manifest.trials > 1
    evidence = diff.evidence(case_id) if can_vary else None
    if not evidence:
        return note
    return f"{note} ({evidence})" if note else evidence


# The tables


def _structure(diff: Diff) -> NameLists:
    change = diff.structure
    lists = {
        "Nodes added": change.nodes_added,
        "Nodes removed": change.nodes_removed,
        "Edges added": [wording.edge(edge) for edge in change.edges_added],
        "Edges removed": [wording.edge(edge) for edge in change.edges_removed],
    }
    names_by_heading = {heading: names for heading, names in lists.items() if names}
    return NameLists("Structure", names_by_heading, is_detail=True, is_folded=True)


def _metrics(diff: Diff) -> NumberTable:
    metrics = diff.metrics
    may_be_chance = not _has_other_scores(diff)
    rows = []
    for name in METRIC_ORDER:
        change = metrics.get(name)
        if change is None or (change["old"] is None and change["new"] is None):
            continue
        row = NumberRow(
            [name, *_metric_cells(name, change)],
            note="regressed" if change["regressed"] else "",
            is_notable=name in CORE_METRICS and _adds_to_accuracy(name, metrics),
        )
        rows.append(row)
    header = ["Metric", "Before", "Now", "Change"]
    return detail_table(
        "Metrics", header, rows, priority=Priority.HIGHEST, is_background=may_be_chance
    )


def _has_other_scores(diff: Diff) -> bool:
    """Return whether there is more to the moves of the metrics than a model's chance."""
    gate = diff.gate
    if not gate.comparison.involves_a_model or diff.fixed or gate.real_flips or gate.open_flips:
        return True
    if any(not delta.is_cost for delta in gate.regressed) or "broken" in diff.reasons:
        return True
    return any(
        delta.is_beyond_noise for delta in gate.comparison.deltas.values() if not delta.is_cost
    )


def _has_other_costs(diff: Diff) -> bool:
    """Return whether there is more to the moves of the costs than a model's chance."""
    gate = diff.gate
    if not gate.comparison.involves_a_model or diff.path_changes or diff.calling_differently:
        return True
    if any(delta.is_cost for delta in gate.regressed):
        return True
    costs = [delta for delta in gate.comparison.deltas.values() if delta.is_cost]
    has_other_model = any(group.change.kind == "model" for group in diff.changes)
    return has_other_model or any(delta.is_beyond_noise for delta in costs)


def _adds_to_accuracy(name: str, metrics: MetricChanges) -> bool:
    """Return whether a metric moved, and does not just repeat the accuracy as `exact_match` can."""
    if name not in metrics or not wording.is_change(metrics[name]["delta"]):
        return False
    return any(metrics[name][side] != metrics["accuracy"][side] for side in ("old", "new"))


def _metric_cells(name: str, change: dict[str, Any]) -> list[str]:
    return [
        wording.metric(name, change["old"]),
        wording.metric(name, change["new"]),
        wording.metric_change(name, change["delta"]),
    ]


def _tags(diff: Diff) -> NumberTable:
    # A tag that is on every case would only repeat the headline.
    compared = diff.gate.comparison.compared
    tags = {tag: totals for tag, totals in diff.tags.items() if totals["cases"] < compared}
    worst_tag = diff.worst_tag
    other_metrics = []
    for name in CORE_METRICS:
        if any(_adds_to_accuracy(name, totals["metrics"]) for totals in tags.values()):
            other_metrics.append(name)

    def worst_first(tag: str) -> tuple[bool, bool, float]:
        """Put the worst tag first, then losses and gains of accuracy, and then the unchanged."""
        delta = tags[tag]["metrics"]["accuracy"]["delta"] or 0
        return tag != worst_tag, delta == 0, delta

    rows = []
    for tag in sorted(tags, key=worst_first):
        metrics = tags[tag]["metrics"]
        cells = [tag, wording.count(tags[tag]["cases"])]
        cells += _metric_cells("accuracy", metrics["accuracy"])
        cells += [_metric_old_to_new(name, metrics) for name in other_metrics]
        if tag == worst_tag:
            rows.append(NumberRow(cells, note="worst tag"))
        else:
            rows.append(
                NumberRow(cells, is_notable=wording.is_change(metrics["accuracy"]["delta"]))
            )
    header = ["Tag", "Cases", "Accuracy before", "Now", "Change", *other_metrics]
    may_be_chance = not _has_other_scores(diff)
    return detail_table("Tags", header, rows, filter_kind="tag", is_background=may_be_chance)


def _metric_old_to_new(name: str, metrics: MetricChanges) -> str:
    if name not in metrics:
        return wording.ABSENT
    change = metrics[name]
    return wording.old_to_new(change["old"], change["new"], partial(wording.metric, name))


def _calls_per_node(diff: Diff) -> NumberTable:
    calls_by_node = diff.cost["nodes"]
    old_ledger, new_ledger = (totals.ledger for totals in diff.gate.comparison.totals)
    all_totals = [*old_ledger.values(), *new_ledger.values()]
    columns = [name for name in USAGE_COLUMNS if any(totals.get(name) for totals in all_totals)]
    rise = {node: calls["new"] - calls["old"] for node, calls in calls_by_node.items()}

    rows = []
    for node in sorted(calls_by_node, key=lambda node: (-abs(rise[node]), -rise[node], node)):
        cells = [node, wording.old_to_new(**calls_by_node[node]), wording.signed(rise[node])]
        old, new = old_ledger.get(node, {}), new_ledger.get(node, {})
        cells += [wording.old_to_new(old.get(name, 0), new.get(name, 0)) for name in columns]
        rows.append(NumberRow(cells, is_notable=rise[node] != 0))
    return detail_table(
        "Calls per node",
        ["Node", "Calls", "Change", *map(column_heading, columns)],
        rows,
        short_title="Calls",
        is_inline=True,
        filter_kind="node",
        priority=Priority.RAISED,
        is_background=not _has_other_costs(diff),
    )


def _dollars(diff: Diff) -> NumberTable:
    cost = diff.cost
    rows = []
    for kind in ("model", "node"):
        dollars_by_name = cost[f"dollars_by_{kind}"]
        if not any(dollars["old"] or dollars["new"] for dollars in dollars_by_name.values()):
            continue
        for name, dollars in dollars_by_name.items():
            old, new = dollars["old"], dollars["new"]
            if old is None or new is None:
                change = ""
                has_moved = old != new
            else:
                change = wording.signed(new - old, wording.money)
                has_moved = abs(new - old) > _NOTABLE_COST_CHANGE * old
            cells = [spender_label(kind, name), wording.money(old), wording.money(new), change]
            rows.append(NumberRow(cells, is_notable=has_moved and len(dollars_by_name) > 1))
    header = ["Spent by", "Before", "Now", "Change"]
    return detail_table("Dollars", header, rows, is_background=not _has_other_costs(diff))


# What to type next


def _next_steps(diff: Diff) -> NextSteps:
    advice = advice_on_culprits(diff.blame) if diff.blame else []
    if _can_blame(diff):
        advice.append("To find the edit that did it, run `ageval blame` with the same arguments.")
    location = diff.new.location
    if location and any(delta.name == "cacheable" for delta in diff.gate.regressed):
        command = f"ageval hotspots {shlex.quote(location)}"
        advice.append(f"To see the text that breaks the cache, run `{command}`.")
    if_meant = advice_on_outdated_cases(diff)
    advice += advice_on_effects(diff) + if_meant
    if if_meant:  # this run is of the cases as they are, so it is not the one to accept
        return NextSteps(advice=advice)
    if not location or diff.new.summary.inconclusive or not _has_something_to_approve(diff):
        return NextSteps(advice=advice)
    advice.append("To approve this as the new baseline:")
    return NextSteps([accept_command(location)], advice)


def _can_blame(diff: Diff) -> bool:
    """Return whether a diff blocks on something that `ageval blame` could look into."""
    if diff.blame or not _BLAMABLE.intersection(diff.reasons):
        return False
    old, new = diff.old.manifest, diff.new.manifest
    is_baseline = not old.id
    _, ref = split_ref(old.target)
    return bool(new.commit and (is_baseline or ref))


def _has_something_to_approve(diff: Diff) -> bool:
    if diff.verdict != "pass":
        return True
    changed_cases = diff.cases_by_outcome.keys() - {"unchanged", "flaky", "approved"}
    has_other_structure = any(vars(diff.structure).values())
    # The baseline already holds all that goes with an approved effect.
    touched = {case_id for group in diff.changes for case_id in group.cases}
    for delta in diff.gate.regressed:
        touched.update(delta.worst_cases)
    return bool(changed_cases or has_other_structure or touched.difference(diff.approved))
