"""One case step by step: the content of a `CaseSteps` block, and its layout as columns of text.

The HTML page's script gets these tuples as JSON arrays, so `html/story.js` depends on the order of
their fields.
"""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Literal, NamedTuple

from ageval.reports.screen import DEFAULT_WIDTH, ScreenLine, StyledText, line_parts, pad, wrap

StepMark = Literal["", "fork", "first"]  # `first` marks the first write that differs

_DIVIDER = " │ "
_MAX_INDENTED_DEPTH = 3
_COLOURS = {"pass": "green", "fail": "red", "error": "red", "unscored": "yellow"}


class Fact(NamedTuple):
    """A labelled value, such as something that a step wrote or called."""

    label: str
    text: str
    differs: bool = False  # from the other run


class StepCell(NamedTuple):
    """One step, as one run took it."""

    node: str
    depth: int  # in subgraphs
    remark: str
    facts: list[Fact]


class StepRow(NamedTuple):
    """A step in each run, or None where that run has no step to match."""

    cells: list[StepCell | None]
    mark: StepMark


class CaseEnding(NamedTuple):
    """How a case ended in one run."""

    status: str
    trials: str  # how many of its attempts passed, if it had several
    facts: list[Fact]  # calls outside any node, replies, the error and the output
    checks: list[tuple[str, str, str]]  # the outcome, the name and the reason of each


class CaseStory(NamedTuple):
    """One case in one or two runs: what it was given, its steps, and how it ended in each."""

    given: list[Fact]
    rows: list[StepRow]
    endings: list[CaseEnding | None]  # None for a run that lacks the case

    def lay_out(self, titles: Sequence[str], width: int) -> list[ScreenLine]:
        """Return the story as escaped lines, with a column for each run."""
        column_width = (width - len(_DIVIDER) * (len(titles) - 1)) // len(titles)
        rule = [("─┼─".join(["─" * column_width] * len(titles)), "dim")]

        lines: list[ScreenLine] = [[line] for line in _fact_lines(self.given, width)]
        lines.append("")
        headings = [_wrapped(title, "bold", column_width) for title in titles]
        lines += _side_by_side(headings, column_width)
        lines.append(rule)
        for row in self.rows:
            steps = [_step_lines(cell, row.mark, column_width) for cell in row.cells]
            lines += _side_by_side(steps, column_width)
        if self.rows:
            lines.append(rule)
        facts = [_fact_lines(end.facts, column_width) if end else [] for end in self.endings]
        lines += _side_by_side(facts, column_width)
        checks = [_check_lines(ending, column_width) for ending in self.endings]
        return lines + _side_by_side(checks, column_width)

    def plain_lines(self, titles: Sequence[str]) -> list[str]:
        """Return the lines of `lay_out` without their styles, for a block of preformatted text."""
        lines = []
        for line in self.lay_out(titles, DEFAULT_WIDTH):
            lines.append("".join(text for text, _ in line_parts(line)).rstrip())
        return lines


def _side_by_side(columns: list[list[StyledText]], width: int) -> list[ScreenLine]:
    """Join columns of lines into one list of lines."""
    lines: list[ScreenLine] = []
    for *left, last in zip_longest(*columns, fillvalue=("", "")):
        parts = []
        for text, style in left:
            parts += [(pad(text, width), style), (_DIVIDER, "dim")]
        lines.append([*parts, last])
    return lines


def _wrapped(text: str, style: str, width: int) -> list[StyledText]:
    return [(line, style) for line in wrap(text, width)]


def _fact_lines(facts: Sequence[Fact], width: int) -> list[StyledText]:
    hanging_indent = "    "
    lines = []
    for fact in facts:
        margin, style = ("≠ ", "yellow") if fact.differs else ("  ", "")
        for paragraph in f"{fact.label}: {fact.text}".split("\n"):
            for line in wrap(paragraph, width - len(hanging_indent)):
                lines.append((margin + line, style))
                margin = hanging_indent
    return lines


def _step_lines(cell: StepCell | None, mark: StepMark, width: int) -> list[StyledText]:
    if cell is None:
        return []
    title = f"≠ {cell.node}" if mark == "fork" else cell.node
    remarks = [cell.remark] if cell.remark else []
    if mark == "first":
        remarks.append("first differing write")
    if remarks:
        title += f" ({', '.join(remarks)})"

    indent = "  " * min(cell.depth, _MAX_INDENTED_DEPTH)
    lines = _wrapped(title, "yellow" if mark else "bold", width - len(indent))
    lines += _fact_lines(cell.facts, width - len(indent))
    return [(indent + text, style) for text, style in lines]


def _check_lines(ending: CaseEnding | None, width: int) -> list[StyledText]:
    if ending is None:
        return [("not in this run", "dim")]
    status = ending.status.upper()
    if ending.trials:
        status += f" ({ending.trials})"
    lines = _wrapped(status, _COLOURS[ending.status], width)
    for outcome, name, reason in ending.checks:
        style = "" if outcome == "pass" else _COLOURS[outcome]
        check = Fact(f"{outcome} {name}", reason)
        lines += [(text, style) for text, _ in _fact_lines([check], width)]
    return lines
