"""The title and the text of an alert, which are safe to post in any chat."""

import re
from collections.abc import Sequence

from ageval.analysis.diff import Diff
from ageval.analysis.run import Run
from ageval.core.text import and_more, clip, shorten_list, take_first
from ageval.reports.builders.diff import build_diff
from ageval.reports.builders.run import build_run
from ageval.reports.document import Block, CaseList, Causes, ChangeList, Findings
from ageval.reports.escaping import LONE_UNDERSCORE, terminal_line

_MAX_ITEMS = 5
_MAX_LINE_LENGTH = 300
_ALARMING_OUTCOMES = ("broken", "edited", "effects", "unconfirmed", "unscored", "error")
# No escape works in every service, so what any of them reads as markup becomes a look-alike.
_LOOK_ALIKES = str.maketrans("<>@*`~|[]\\", "‹›＠∗'∼¦［］＼")
_LINKED = re.compile(r":(?=//)|\bwww(?=\.)|&(?=#?\w+;)", re.IGNORECASE)


def result_alert(subject: Run | Diff) -> tuple[str, str] | None:
    """Return the alert for a regression or an inconclusive result, and None for any other."""
    if isinstance(subject, Diff):
        if subject.verdict == "pass":
            return None
        document, run, verdict = build_diff(subject), subject.new, subject.verdict
    elif subject.summary.inconclusive:
        document, run, verdict = build_run(subject), subject, "inconclusive"
    else:
        return None

    targets = " → ".join(side.target for side in document.sides)
    lines = [f"{verdict.upper()}: {document.headline}", f"Target: {targets}"]
    for block in document.blocks:
        lines += _block_lines(block)
    lines += _labelled("Warning", run.manifest.warnings)
    if run.location:
        commit = f" at commit {run.manifest.commit}" if run.manifest.commit else ""
        lines.append(f"Run: {run.location}{commit}")
    return _escape_alert(f"ageval: {verdict} in {run.manifest.target}", lines)


def failure_alert(command: str, project: str, cause: str) -> tuple[str, str]:
    """Return the alert for a command that could not run."""
    lines = _labelled("Error", cause.splitlines() or ["unknown"])
    return _escape_alert(f"ageval {command} could not run in {project}", lines)


def _block_lines(block: Block) -> list[str]:
    """Return what an alert says of a block. It leaves most kinds out."""
    if isinstance(block, Findings):
        return _labelled("Verdict", [row.text for row in block.rows])
    if isinstance(block, CaseList) and block.outcome in _ALARMING_OUTCOMES:
        return _case_lines(block)
    if isinstance(block, Causes):
        causes = [
            "; ".join([f"{row.text} ({row.effect})", *(detail.text for detail in row.details)])
            for row in block.rows
        ]
        return _labelled("Why", causes)
    if isinstance(block, ChangeList):
        return _labelled("Change", [f"{row.text} ({row.extent})" for row in block.rows])
    return []


def _case_lines(block: CaseList) -> list[str]:
    entries, left_out = take_first(block.entries(), _MAX_ITEMS)
    items = []
    for name, case_id in entries:
        note = block.note(case_id)
        items.append(f"{name} ({note})" if note else name)
    if left_out:
        items.append(and_more(left_out))
    return [f"{block.title}: {item}" for item in items]


def _labelled(label: str, items: Sequence[str]) -> list[str]:
    return [f"{label}: {item}" for item in shorten_list(items, _MAX_ITEMS)]


def _escape_alert(title: str, lines: list[str]) -> tuple[str, str]:
    return _escape_line(title), "\n".join(map(_escape_line, lines))


def _escape_line(text: str) -> str:
    """Return one short line that no chat service formats or links, and that mentions nobody."""
    line = terminal_line(clip(text, _MAX_LINE_LENGTH)).translate(_LOOK_ALIKES)
    line = re.sub(LONE_UNDERSCORE, "＿", line)
    return _LINKED.sub("\\g<0>\u200b", line)
