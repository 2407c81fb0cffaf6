"""The report of `ageval fix`.

It answers in this order: does the patch pass, what does it revert, which fixes stay, and what do I
type next. What the diff and blame found follows in the formats that have room for it.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ageval.analysis.diff import Diff
from ageval.analysis.word_diff import shorten_hunk
from ageval.core.text import take_first
from ageval.core.values import plural
from ageval.reports import wording
from ageval.reports.builders.blame import blame_block
from ageval.reports.builders.diff import build_diff, finding_text
from ageval.reports.builders.effects import advice_on_outdated_cases
from ageval.reports.document import (
    Block,
    Command,
    Divider,
    Document,
    FindingRow,
    Findings,
    Hunk,
    HunkGroup,
    Hunks,
    NameLists,
    NextSteps,
    Notes,
    Warnings,
)

FixData = dict[str, Any]  # the `fix` of the JSON

_UNPATCHED = "What follows is about the change as it is, without the patch."
_MAX_HUNKS = 6
_MAX_LINES = 12  # of one hunk
_FILE_EVENTS = {  # by how a line of a patch's header begins
    "new file": "restored",
    "deleted file": "deleted",
    "rename from": "renamed back",
    "old mode": "its mode",
    "Binary files": "binary",
}


def build_fix(
    diff: Diff, check: Diff | None, fix: FixData, patch: Sequence[str], git_apply: str | None
) -> Document:
    """Return the report. `check` is the diff of the patched version, if there is one."""
    blamed = replace(build_diff(diff), data=diff.to_dict() | {"fix": fix}, command="fix")
    if check is None:
        notes = fix["notes"]
        if diff.verdict == "pass":
            notes = ["Nothing broke, so there is nothing to revert."]
        *blocks, next_steps = blamed.blocks
        return replace(blamed, blocks=[*blocks, Notes(notes), next_steps])

    findings = [FindingRow(item.kind, finding_text(check, item)) for item in check.findings]
    # The patch shows the culprits, so the terminal needs nothing more of the diff.
    of_diff: list[Block] = [
        replace(block, formats=set(block.formats) - {"terminal"}, is_detail=True)
        for block in blamed.blocks
        if not isinstance(block, Findings | NextSteps | Notes)
    ]
    if_meant = [] if fix["applied"] else advice_on_outdated_cases(diff)
    blocks = [
        Findings(findings),
        replace(_revert(patch, fix["kept"]), patch=fix["patch"] or ""),
        NameLists("Cases", _cases_by_fate(diff, check, fix)),
        *_beyond_reverts(diff, fix),
        Divider([_UNPATCHED], formats=("markdown", "html"), is_detail=True),
        *of_diff,
        Warnings(list(dict.fromkeys(diff.warnings + check.warnings))),
        Notes([*fix["notes"], *if_meant, *wording.spending(diff.spent.to_dict())]),
        _next_steps(fix, git_apply),
    ]
    old, patched = check.old.summary.accuracy, check.new.summary.accuracy
    accuracy = [wording.percent(old), wording.percent(diff.new.summary.accuracy)]
    return replace(
        blamed,
        title="FIX" if fix["verdict"] == "pass" else fix["verdict"].upper(),
        headline=_headline(check, fix),
        verdict=fix["verdict"],
        figures={"accuracy": f"{' → '.join(accuracy)}, patched {wording.percent(patched)}"},
        blocks=blocks,
        annotations=() if fix["applied"] else blamed.annotations,
    )


def _beyond_reverts(diff: Diff, fix: FixData) -> list[Block]:
    """Return what blame found that no patch can undo, for the terminal, which lacks its report."""
    if not diff.blame or fix["verdict"] == "pass":
        return []
    outside = [culprit for culprit in diff.blame.culprits if culprit.outside]
    if not (outside or diff.blame.unexplained):
        return []
    block = blame_block(replace(diff.blame, culprits=outside, attempts=0))
    return [replace(block, formats=("terminal",))]


def _headline(check: Diff, fix: FixData) -> str:
    share = f"{fix['reverted']:,} of {plural(fix['reverted'] + fix['kept'], 'edit')}"
    if fix["verdict"] == "pass":
        verb = "reverted" if fix["applied"] else "revert"
        return f"{verb} {share}, and none of {plural(check.new.total, 'case')} breaks"
    return f"no patch passed; the last one reverts {share}"


def _revert(patch: Sequence[str], kept: int) -> Hunks:
    """Return the first hunks of a patch, without their context."""
    hunks = []
    for section in "\n".join(["", *patch]).split("\ndiff --git ")[1:]:
        header, *bodies = re.split(r"\n(?=@@ )", section)
        paths = header.partition("\n")[0]
        name = paths.partition("a/")[2].rpartition(" b/")[0] or paths
        events = [word for start, word in _FILE_EVENTS.items() if f"\n{start}" in header]
        first, *others = [_hunk(name, body.split("\n")) for body in bodies] or [Hunk(name, "")]
        hunks += [first._replace(origin=", ".join(events)), *others]
    shown, left_out = take_first(hunks, _MAX_HUNKS)
    caption = f"keeps {plural(kept, 'other edit')}" if kept else "undoes the whole change"
    if left_out:
        caption = f"{plural(left_out, 'more hunk')} in the patch, which {caption}"
    return Hunks("Revert", [HunkGroup(caption, shown)])


def _hunk(name: str, lines: list[str]) -> Hunk:
    heading, *body = lines
    changed = [index for index, line in enumerate(body) if line.startswith(("-", "+"))]
    first_line = max(int(heading.removeprefix("@@ -").split()[0].partition(",")[0]), 1) + changed[0]
    texts = [f"{body[index][0]} {body[index][1:].rstrip()}" for index in changed]
    shown, left_out = take_first(shorten_hunk(texts), _MAX_LINES)
    if left_out:
        shown.append(f"  … {plural(left_out, 'more line')}")
    return Hunk(f"{name}:{first_line}", "", shown)


def _cases_by_fate(diff: Diff, check: Diff, fix: FixData) -> dict[str, list[str]]:
    still_wrong = {*fix["still_broken"], *check.other_effects, *check.unconfirmed, *check.unscored}
    lists = {
        "Back to normal": sorted({*diff.broken, *diff.other_effects} - still_wrong),
        "Broken only by a smaller revert": sorted(set(fix["further_breaks"]) - still_wrong),
        "Still broken": fix["still_broken"],
        "Still with other effects": sorted(set(check.other_effects) - set(check.broken)),
        "Fixes that stay": fix["fixed"],
        "Fixes that cannot be had without a break": fix["inseparable"],
        "Fixes that go with the revert": sorted(set(fix["lost"]) - set(fix["inseparable"])),
    }
    return {heading: ids for heading, ids in lists.items() if ids}


def _next_steps(fix: FixData, git_apply: str | None) -> NextSteps:
    if fix["verdict"] != "pass":
        advice = "This patch did not pass, so --apply would not apply it."
        return NextSteps(
            [Command(git_apply, "To try it all the same")] if git_apply else [], [advice]
        )
    if fix["applied"]:
        undo = [Command(git_apply, "To undo that")] if git_apply else []
        return NextSteps(undo, ["The patch is applied to the working tree."])
    if git_apply:
        return NextSteps([Command(git_apply, "To apply it")])
    return NextSteps(advice=["To apply it, repeat the command with --apply."])
