"""The view of a diff's causes, in which nothing is said twice."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ageval.analysis.causes import CauseGroup
from ageval.analysis.changes import Change, ChangeGroup
from ageval.analysis.changes.change import OUTCOMES, group_changes
from ageval.reports.changes import notes
from ageval.reports.view import Note, Why

_REPEATED = 2  # changes that a later cause may name again


def whys(groups: Sequence[CauseGroup]) -> Iterator[Why]:
    alike: dict[object, list[CauseGroup]] = defaultdict(list)
    for group in groups:
        lead = _lead(group, notes(group.changes))
        alike[lead.text if lead else group.cause].append(group)
    said: set[str] = set()
    for each in sorted(map(_joined, alike.values()), key=lambda group: -group.broken):
        found = notes(_likeliest_first(each.changes))
        yield _why(each, found, said)
        said.update(note.text for note in found if note.kind not in OUTCOMES)


def _likeliest_first(groups: list[ChangeGroup]) -> list[ChangeGroup]:
    """What only puts a sentence or another tool's description in new words comes last."""
    tools = {each.change.tool for each in groups if each.change.kind in OUTCOMES}

    def is_rewording(group: ChangeGroup) -> bool:
        change = group.change
        is_text = change.kind == "prompt" or (
            change.kind == "tool_definition" and change.tool not in tools
        )
        old, new = (re.findall(r"\d+", str(each)) for each in (change.old, change.new))
        return is_text and bool(change.old and change.new) and old == new

    return sorted(groups, key=is_rewording)


def _lead(group: CauseGroup, found: list[Note]) -> Note | None:
    """What happened in every case. It says more than the node that it happened in."""
    if not found or found[0].kind not in OUTCOMES or len(found[0].ids) < len(group.cases):
        return None
    cause, node = group.cause, group.changes[0].change.node
    # Where a router forked, other tools are only what followed. Middleware routes for its model.
    is_models = cause.node == node or (cause.node or "").endswith(".after_model")
    followed = cause.kind == "route" and found[0].kind == "decision" and not is_models
    return None if followed or cause.kind == "error" else found[0]


def _joined(groups: list[CauseGroup]) -> CauseGroup:
    changes: dict[str, list[Change]] = defaultdict(list)
    for each in (each for group in groups for each in group.changes):
        for case_id in each.cases:
            changes[case_id].append(each.change)
    return CauseGroup(
        groups[0].cause,
        sorted(case_id for group in groups for case_id in group.cases),
        sum(group.broken for group in groups),
        sum(group.fixed for group in groups),
        group_changes(changes) if groups[1:] else groups[0].changes,
    )


def _why(group: CauseGroup, found: list[Note], said: set[str]) -> Why:
    cause, lead = group.cause, _lead(group, found)
    details = _details([each for each in found if each is not lead], len(group.cases), said)
    if lead or cause.kind != "route":
        text = lead.text if lead else str(cause)
        return Why(text, "", text, group.effect, "", group.cases, details)
    change = replace(cause, write=None).change
    if found and found[0].kind in OUTCOMES:  # which say more than that a write differed
        cause = replace(cause, write=None)
    aside = cause.change.removeprefix(change).strip()
    return Why(str(cause), cause.place, change, group.effect, aside, group.cases, details)


def _details(found: list[Note], cases: int, said: set[str]) -> list[str]:
    news = [each for each in found if each.text not in said]
    repeated = len(found) - len(news)
    shown = news if repeated > _REPEATED else found
    lines = [each.text + f" ({each.extent})" * (len(each.ids) < cases) for each in shown]
    return lines + [f"with {repeated:,} of the changes above"] * (repeated > _REPEATED)
