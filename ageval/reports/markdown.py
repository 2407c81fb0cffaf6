"""Markdown for a pull request: the verdict, the picture, and the details folded."""

import re
from collections.abc import Iterator, Sequence
from typing import TextIO

from ageval.analysis.diff import Diff
from ageval.analysis.run import Run
from ageval.reports import wording
from ageval.reports.diff_view import diff_view
from ageval.reports.escaping import markdown, markdown_block, terminal_line
from ageval.reports.mermaid import flowchart
from ageval.reports.picture import FOCUS_EDGES, MANY_EDGES, Picture, picture_of
from ageval.reports.run_view import run_view
from ageval.reports.view import Group, Origin, Table, View, Why

MOST_BYTES = 65_000  # GitHub refuses a comment of more than 65,536 characters
# Rows in a table, characters in a cell and edges in the picture: the first size that fits is used.
_SIZES = ((500, 400, 200), (100, 300, 200), (40, 200, 200), (15, 120, 50), (5, 80, 10), (1, 20, 0))
_MOST_MERMAID = 45_000  # Mermaid refuses more than 50,000 characters
_ESCAPED_COMMAND = re.compile(r"\\`(ageval [a-z -]+)\\`")
_UNFOLDED = 10  # rows of what blocks


def write(subject: Run | Diff, out: TextIO) -> None:
    view = diff_view(subject) if isinstance(subject, Diff) else run_view(subject)
    picture = picture_of(subject)
    for size in _SIZES:
        text = "\n\n".join(_Page(*size).blocks(view, picture)) + "\n"
        if len(text.encode()) <= MOST_BYTES:
            break
    out.write(text)


class _Page:
    """Writes the report within limits on its rows, characters and edges."""

    def __init__(self, rows: int, characters: int, edges: int) -> None:
        self.rows, self.characters, self.edges = rows, characters, edges

    def blocks(self, view: View, picture: Picture) -> Iterator[str]:
        yield f"## {view.title}" + (f": {view.headline}" if view.headline else "")
        figures = (f"{name} **{value}**" for name, value in view.figures.items())
        yield " · ".join([" → ".join(map(self.side, view.sides)), *figures])
        if view.findings:
            yield "\n".join(f"- **{kind}**: {self.text(text)}" for kind, text in view.findings)
        if view.warnings:
            shown = (wording.clip(text, self.characters) for text in view.warnings[: self.rows])
            yield "\n>\n".join(f"> **Warning:** {_prose(text)}" for text in shown)
            yield from _left_out(len(view.warnings) - self.rows, "warnings")
        for group in view.groups[:1]:
            roomy = _Page(3 * self.rows, self.characters, self.edges)  # for what matters most
            yield from roomy.cases(group, folded=len(group.ids) > _UNFOLDED)
        yield from self.blame(view)
        yield from self.causes(view)
        yield from self.changes(view)
        yield from self.picture(picture)
        for group in view.groups[1:]:
            yield from self.cases(
                group, folded=group.name != "effects" or len(group.ids) > _UNFOLDED
            )
        yield from self.details(view)
        yield from map(_prose, view.closing.splitlines())
        if view.command:
            yield markdown_block(terminal_line(view.command), "sh")

    def side(self, origin: Origin) -> str:
        return self.text(origin.target) + " (the baseline)" * origin.is_baseline

    def text(self, text: str) -> str:
        return markdown(wording.clip(text, self.characters))

    def table(
        self, header: Sequence[str], rows: Sequence[Sequence[str]], total: int, numbers: int = 0
    ) -> Iterator[str]:
        """The `numbers` columns after the first are aligned to the right."""
        rules = ["--:" if 0 < index <= numbers else "---" for index in range(len(header))]
        lines = [header, rules, *(map(self.text, row) for row in rows[: self.rows])]
        yield "\n".join(f"| {' | '.join(line)} |" for line in lines)
        yield from _left_out(total - self.rows, "rows")

    def cases(self, group: Group, folded: bool) -> Iterator[str]:
        entries = group.entries
        rows = [[name, group.note(case_id)] for name, case_id in entries[: self.rows]]
        columns = 2 if any(note for _, note in rows) else 1
        header = ["Case", "Result"][:columns]
        table = self.table(header, [row[:columns] for row in rows], len(entries))
        yield from _section(f"{group.title} ({len(group.ids):,})", table, folded)

    def causes(self, view: View) -> Iterator[str]:
        first, rest = (
            [row for why in part for row in _rows_of(why)]
            for part in (view.causes[:_UNFOLDED], view.causes[_UNFOLDED:])
        )
        if first:
            yield from _section("Why", self.table(["Cause", "Cases"], first, len(first)), False)
        if rest:
            table = self.table(["Cause", "Cases"], rest, len(rest))
            yield from _section(f"More causes ({len(view.causes) - _UNFOLDED:,})", table)

    def blame(self, view: View) -> Iterator[str]:
        yield from ["### Blame"] if view.blame else ()
        for each in view.blame[: self.rows]:
            for patch in each.patches:
                yield f"**{self.text(patch.place)}** · {self.text(patch.origin)}"
                lines = [terminal_line(wording.clip(line, self.characters)) for line in patch.lines]
                yield from [markdown_block("\n".join(lines), "diff")] if lines else ()
            yield self.text(each.text)
        yield from map(_prose, view.blame_notes)

    def changes(self, view: View) -> Iterator[str]:
        if rows := [[each.text, each.extent] for each in view.changes]:
            table = self.table(["Change", "Cases"], rows, len(rows))
            yield from _section("Changes", table, folded=len(rows) > _UNFOLDED)

    def picture(self, whole: Picture) -> Iterator[str]:
        if len(whole.edges) <= MANY_EDGES:
            yield from _chart(whole, self.edges)
        elif len(whole.edges) <= self.edges:
            yield from _chart(whole.reduced(FOCUS_EDGES), self.edges)
            yield from _section("The whole graph", _chart(whole, self.edges))
        else:
            yield from _chart(whole, min(FOCUS_EDGES, self.edges))

    def details(self, view: View) -> Iterator[str]:
        if view.reroutes:
            rows = [
                [each.old, each.new, wording.some(each.ids, 3)]
                for each in view.reroutes[: self.rows]
            ]
            table = self.table(["Before", "Now", "Cases"], rows, len(view.reroutes))
            yield from _section("Changed paths", table)
        for title, names in view.structure.items():
            table = self.table([title], [[name] for name in names], len(names))
            yield from _section(f"{title} ({len(names):,})", table)
        for each in (view.metrics, view.tags, view.nodes, view.dollars):
            if each.rows:
                yield from _section(each.title, self.numbers(each))

    def numbers(self, table: Table) -> Iterator[str]:
        rows = [
            [f"{row.cells[0]} ({row.note})" if row.note else row.cells[0], *row.cells[1:]]
            for row in table.rows
        ]
        return self.table(table.header, rows, len(rows), numbers=len(table.header))


def _rows_of(why: Why) -> list[list[str]]:
    details = [[f"↳ {text}", ""] for text in why.details[:_UNFOLDED]]
    if more := len(why.details[_UNFOLDED:]):
        details.append([f"↳ and {more:,} more", ""])
    return [[why.text, why.effect], *details]


def _chart(whole: Picture, limit: int) -> Iterator[str]:
    shown = whole.reduced(limit)
    chart = flowchart(shown)
    drawn = len(shown.edges) if len(chart) <= _MOST_MERMAID else 0
    if drawn:
        yield markdown_block(chart, "mermaid")
    yield from _left_out(len(whole.edges) - drawn, "edges of the picture")


def _section(title: str, blocks: Iterator[str], folded: bool = True) -> Iterator[str]:
    yield f"<details><summary>{title}</summary>" if folded else f"### {title}"
    yield from blocks
    if folded:
        yield "</details>"


def _left_out(count: int, what: str) -> Iterator[str]:
    if count > 0:
        yield f"_{count:,} more {what} are left out. The HTML report has them._"


def _prose(line: str) -> str:
    """Our own sentences quote commands in backticks, beside text of the user's."""
    return _ESCAPED_COMMAND.sub(r"`\1`", markdown(line))
