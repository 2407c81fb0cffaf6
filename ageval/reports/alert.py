"""The title and text of an alert, safe to post in any chat."""

import re
from collections.abc import Sequence

from ageval.analysis.diff import Diff
from ageval.analysis.run import Run
from ageval.reports import wording
from ageval.reports.diff_view import diff_view
from ageval.reports.escaping import terminal_line
from ageval.reports.run_view import run_view

_SHOWN = 5
_LONGEST_LINE = 300
_ALARMING = ("broken", "edited", "effects", "unconfirmed", "unscored", "error")
# No escape works in every service, so what any of them reads as markup becomes a look-alike.
_LOOK_ALIKES = str.maketrans("<>@*`~|[]\\", "‹›＠∗'∼¦［］＼")
_LONE_UNDERSCORE = re.compile(r"(?<![^\W_])_|_(?![^\W_])")
_LINKED = re.compile(r":(?=//)|\bwww(?=\.)|&(?=#?\w+;)", re.IGNORECASE)


def alert(subject: Run | Diff) -> tuple[str, str] | None:
    """None unless it is a regression or inconclusive."""
    if isinstance(subject, Diff):
        if subject.verdict == "pass":
            return None
        view, run, verdict = diff_view(subject), subject.new, subject.verdict
    elif subject.summary.inconclusive:
        view, run, verdict = run_view(subject), subject, "inconclusive"
    else:
        return None
    targets = " → ".join(side.target for side in view.sides)
    lines = [f"{verdict.upper()}: {view.headline}", f"Target: {targets}"]
    lines += _first("Verdict", [text for _, text in view.findings])
    for group in view.groups:
        if group.name in _ALARMING:
            entries = group.entries
            notes = [f"{name} ({group.note(case_id)})" for name, case_id in entries[:_SHOWN]]
            lines += _first(group.title, [each.removesuffix(" ()") for each in notes], entries)
    causes = ["; ".join([f"{why.text} ({why.effect})", *why.details]) for why in view.causes]
    lines += _first("Why", causes)
    lines += _first("Change", [f"{each.text} ({each.extent})" for each in view.changes])
    lines += _first("Warning", list(run.manifest.warnings))
    if run.location:
        commit = f" at commit {run.manifest.commit}" if run.manifest.commit else ""
        lines.append(f"Run: {run.location}{commit}")
    return _inert(f"ageval: {verdict} in {run.manifest.target}"), "\n".join(map(_inert, lines))


def failure_alert(command: str, project: str, cause: str) -> tuple[str, str]:
    title = _inert(f"ageval {command} could not run in {project}")
    return title, "\n".join(map(_inert, _first("Error", cause.splitlines() or ["unknown"])))


def _first(label: str, items: list[str], among: Sequence[object] = ()) -> list[str]:
    more = len(among or items) - _SHOWN
    shown = items[:_SHOWN] + ([f"and {more:,} more"] if more > 0 else [])
    return [f"{label}: {item}" for item in shown]


def _inert(text: str) -> str:
    line = terminal_line(wording.clip(text, _LONGEST_LINE)).translate(_LOOK_ALIKES)
    return _LINKED.sub("\\g<0>\u200b", _LONE_UNDERSCORE.sub("＿", line))
