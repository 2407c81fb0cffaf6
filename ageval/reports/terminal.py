"""The terminal renderer.

Each block becomes sections, which are lines under a title. A compact document has its titles in
the margin, and is cut ever shorter until it fits one screen. Any other has each title on a line
of its own, and is cut only where a block is very long.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TextIO, TypeVar

from ageval.core.text import and_more, clip, join_shortened
from ageval.core.values import plural
from ageval.reports.document import (
    Bars,
    Block,
    Cards,
    CaseList,
    CaseSteps,
    Causes,
    ChangeList,
    Conclusion,
    Document,
    Findings,
    Hunks,
    Incidents,
    NameLists,
    NextSteps,
    Notes,
    NumberTable,
    Priority,
    Reroutes,
    Table,
    Trends,
    Warnings,
)
from ageval.reports.screen import (
    GAP,
    Screen,
    ScreenLine,
    align_columns,
    display_width,
    fill_lines,
    line_parts,
    pad,
    styled,
)

Item = TypeVar("Item")

_SCREEN_HEIGHT = 48
# How many items a block of normal priority keeps. A compact document takes the first that fits.
_ITEM_LIMITS = (20, 10, 6, 4, 2)
_MAX_NOTE_LENGTH = 240
_MAX_CELL_LENGTH = 100
_MIN_TITLE_WIDTH = 9
_MAX_BAR_WIDTH = 30
_BAR_ENDS = " ▏▎▍▌▋▊▉"
_NAMED_CASES = 2  # of a changed path
_COLOURS = {  # by verdict or outcome
    **dict.fromkeys(("regression", "broken", "effects", "fail", "error"), "red"),
    **dict.fromkeys(("pass", "fixed"), "green"),
    **dict.fromkeys(("inconclusive", "unconfirmed", "unscored", "flaky"), "yellow"),
}
_WAYS_TO_SEE_MORE = [
    ["ageval show --all", "the whole report"],
    ["ageval show --open", "the picture, in a browser"],
    ["ageval show --case ID", "one case, step by step"],
]
_WORD = re.compile(r"(?:`[^`]*`|[^ ])+")  # a command in backticks is one word


class _Section(NamedTuple):
    """Lines under a title. A section without a title takes the full width of the screen."""

    title: str
    lines: Sequence[ScreenLine]
    title_style: str = "bold"
    paragraph: str = ""  # neighbours that give the same name here have no blank line between them


_HEADLINE = "headline"  # the paragraph of a section that stands right under the headline


def render(document: Document, out: TextIO, everything: bool = False) -> None:
    """Write a document. With `everything`, nothing is cut."""
    screen = Screen(out)
    if everything:
        layout = _TerminalLayout(document, screen, None)
    else:
        for limit in _ITEM_LIMITS:
            layout = _TerminalLayout(document, screen, limit)
            if not document.is_compact or len(layout.body) <= _SCREEN_HEIGHT:
                break
    for line in (*_headline(document, screen.width), *layout.body, *layout.ending):
        screen.write_line(line)


def _headline(document: Document, width: int) -> list[ScreenLine]:
    """Return the title and the headline, followed by the figures of a compact document."""
    items = [GAP.join(filter(None, (document.title, document.headline)))]
    if document.is_compact:
        items += [f"{name} {value}" for name, value in document.figures.items()]
    first, *rest = fill_lines(items, width, GAP * 2)
    title = (document.title, _COLOURS.get(document.verdict, "bold"))
    return [[title, (first.removeprefix(document.title), "")], *rest]


class _TerminalLayout:
    """The lines of a document's blocks, when each is cut to about `limit` items.

    `body` is what has to fit the screen, and `ending` holds the next steps.
    """

    def __init__(self, document: Document, screen: Screen, limit: int | None) -> None:
        self._screen = screen
        self._limit = limit
        self._is_compact = document.is_compact
        self._has_cut = False

        blocks = document.blocks_for("terminal")
        if limit is not None:
            blocks = [block for block in blocks if not block.is_background]
        self._margin = _margin_width(blocks) if document.is_compact else 0
        self._width = screen.width - self._margin

        body: list[_Section] = []
        ending: list[_Section] = []
        for block in blocks:
            sections = ending if isinstance(block, NextSteps) else body
            sections += self._sections(block)
        if self._has_cut and document.is_compact:
            body.append(_Section("More", align_columns(_WAYS_TO_SEE_MORE)))
        self.body = self._join(body)
        self.ending = self._join(ending)

    def _sections(self, block: Block) -> list[_Section]:
        """Return what a block is in a terminal, which is nothing for a picture."""
        drawers: dict[type[Block], Callable[[Any], list[_Section]]] = {
            Findings: self._findings,
            Notes: self._notes,
            Conclusion: self._conclusion,
            Warnings: self._warnings,
            NextSteps: self._next_steps,
            Table: self._table,
            NumberTable: self._number_table,
            NameLists: self._name_lists,
            Cards: self._cards,
            Hunks: self._hunks,
            Incidents: self._incidents,
            CaseList: self._case_list,
            Causes: self._causes,
            ChangeList: self._changes,
            Reroutes: self._reroutes,
            CaseSteps: self._case_steps,
            Trends: self._trends,
            Bars: self._bars,
        }
        draw = drawers.get(type(block))
        return draw(block) if draw else []

    def _join(self, sections: list[_Section]) -> list[ScreenLine]:
        """Return the lines of sections, with their titles and with blank lines between them."""
        lines: list[ScreenLine] = []
        paragraph = _HEADLINE
        for section in sections:
            if not section.lines:
                continue
            if not section.paragraph or section.paragraph != paragraph:
                lines.append("")
            paragraph = section.paragraph
            if not section.title:
                lines += section.lines
            elif self._is_compact:
                for index, line in enumerate(section.lines):
                    title = section.title if index == 0 else ""
                    margin = (title.ljust(self._margin), section.title_style)
                    lines.append([margin, *line_parts(line)])
            else:
                lines += [styled(section.title, section.title_style), *section.lines]
        return lines

    # Cutting

    def _cut(self, items: Sequence[Item], priority: Priority) -> tuple[Sequence[Item], int]:
        """Return the items that are shown, and how many are left out."""
        if self._limit is None:
            return items, 0
        kept = round(self._limit * priority)
        # On one screen, a line that counts a single item would save no room.
        spare = 1 if self._is_compact else 0
        if len(items) <= kept + spare:
            return items, 0
        self._has_cut = True
        return items[:kept], len(items) - kept

    def _unfold(self, folded: Sequence[str]) -> list[str]:
        """Return the lines that another stands for, which only the whole report has."""
        if self._limit is None:
            return [f"  {text}" for text in folded]
        self._has_cut = self._has_cut or bool(folded)
        return []

    def _count_left_out(self, count: int) -> str:
        if self._is_compact:
            return f"… {count:,} more"
        return f"{and_more(count)}, which --report FILE.html lists"

    def _left_out_lines(self, count: int) -> list[ScreenLine]:
        return [styled(self._count_left_out(count), "dim")] if count else []

    def _clip(self, text: str) -> str:
        if self._limit is None or len(text) <= _MAX_NOTE_LENGTH:
            return text
        self._has_cut = True
        return clip(text, _MAX_NOTE_LENGTH)

    def _wrap(self, texts: Sequence[str], indent: int = 0) -> list[str]:
        """Wrap prose for a terminal. In a pipe or a file, each text stays on one line."""
        if not self._screen.is_terminal:
            return list(texts)
        lines = []
        for text in texts:
            lines += fill_lines(_WORD.findall(text), self._width - indent, " ")
        return lines

    # Blocks

    def _findings(self, block: Findings) -> list[_Section]:
        texts = [row.text for row in block.rows if not row.is_restated]
        return [_Section("Reason", self._wrap(texts))]

    def _notes(self, block: Notes) -> list[_Section]:
        return [_Section("", block.texts, paragraph="notes")]

    def _conclusion(self, block: Conclusion) -> list[_Section]:
        return [_Section("", [styled(line, "bold") for line in self._wrap(block.texts)])]

    def _warnings(self, block: Warnings) -> list[_Section]:
        if not self._is_compact:
            return [_Section("", [f"Warning: {text}" for text in block.texts], paragraph="notes")]
        texts, left_out = self._cut(block.texts, block.priority)
        lines = [*self._wrap(texts), *self._left_out_lines(left_out)]
        return [_Section("Warning", lines, "yellow")]

    def _next_steps(self, block: NextSteps) -> list[_Section]:
        lines = [styled(text, "dim") for text in block.advice]
        rows = []
        for command in block.commands:
            if command.purpose:
                rows.append([f"{command.purpose}:", command.text])
            else:
                lines.append(styled(command.text, "cyan"))
        return [_Section("", [*lines, *align_columns(rows)])]

    def _table(self, block: Table) -> list[_Section]:
        header, *all_rows = block.visible_cells()
        rows, left_out = self._cut(all_rows, block.priority)
        if self._limit is not None:
            rows = [[clip(cell, _MAX_CELL_LENGTH) for cell in row] for row in rows]
        heading, *lines = align_columns([header, *rows])
        more = self._left_out_lines(left_out)
        return [_Section(block.title, [styled(heading, "dim"), *lines, *more])]

    def _number_table(self, block: NumberTable) -> list[_Section]:
        title = block.short_title or block.title
        rows = block.rows
        if self._limit is not None:
            rows = [row for row in rows if row.is_notable or row.note]
        left_out = 0
        if not block.is_always_inline:
            rows, left_out = self._cut(rows, block.priority)
        if not rows:
            return []

        if block.is_always_inline or (block.is_inline and self._limit is not None):
            items = [f"{row.cells[0]} {row.cells[1]}" for row in rows]
            if left_out:
                items.append(self._count_left_out(left_out))
            return [_Section(title, fill_lines(items, self._width))]

        shown = replace(block, rows=rows)  # these rows may leave more columns empty
        header = ["", *(heading.lower() for heading in shown.header[1:]), ""]
        cells = [[*row.cells, row.note] for row in shown.rows]
        lines = align_columns([header, *cells], numbers=True)
        return [_Section(title, [*lines, *self._left_out_lines(left_out)])]

    def _name_lists(self, block: NameLists) -> list[_Section]:
        texts = []
        for heading, names in block.names_by_heading.items():
            shown, _ = self._cut(names, block.priority)
            texts.append(f"{heading.lower()}: {join_shortened(names, len(shown))}")
        return [_Section(block.title, self._wrap(texts))]

    def _cards(self, block: Cards) -> list[_Section]:
        cards, left_out = self._cut(block.cards, block.priority)
        lines: list[ScreenLine] = []
        for card in cards:
            if lines:
                lines.append("")
            lines.append(styled(card.title, "bold"))
            if card.code:
                lines.append([("  ", ""), (card.code, "cyan")])
            for reason in card.reasons:
                first, *rest = self._wrap([reason], indent=len("  · ")) or [""]
                lines += [f"  · {first}", *(f"    {line}" for line in rest)]
        return [_Section("", [*lines, *self._left_out_lines(left_out)])]

    def _incidents(self, block: Incidents) -> list[_Section]:
        sections = []
        for incident in block.incidents:
            lines: list[ScreenLine] = [styled(incident.title, "bold")]
            for line, (_, _, mark) in zip(incident.lines, incident.conversation, strict=True):
                lines.append(styled(f"    {line}", "red" if mark else ""))
            lines += [f"  {remark}" for remark in incident.remarks]
            if incident.case:
                lines += ["  The case that guards it:", [("  ", ""), (incident.case, "cyan")]]
            sections.append(_Section("", lines))
        return sections

    def _hunks(self, block: Hunks) -> list[_Section]:
        lines = []
        for group in block.groups:
            for hunk in group.hunks:
                lines.append(self._clip(f"{hunk.place}{GAP}{hunk.origin}"))
                lines += [self._clip(f"  {line}") for line in _with_signs_at_text(hunk.lines)]
            lines += self._wrap([group.caption])
        return [_Section(block.title, lines + self._wrap(block.notes))]

    def _case_list(self, block: CaseList) -> list[_Section]:
        entries, left_out = self._cut(block.entries(), block.priority)
        rows = []
        for name, case_id in entries:
            note = block.note(case_id)
            rows.append((name, note if block.has_advice(case_id) else self._clip(note)))
        lines = align_columns(rows)

        has_notes = any(note for _, note in rows)
        if self._screen.is_terminal and has_notes and max(map(display_width, lines)) > self._width:
            # Two columns do not fit, so each note is wrapped under its case.
            lines = []
            for name, note in rows:
                lines.append(name)
                lines += [f"  {line}" for line in fill_lines(note.split(), self._width - 2, " ")]

        more = self._left_out_lines(left_out)
        style = _COLOURS.get(block.outcome, "bold")
        return [_Section(block.title, [*lines, *more], style, paragraph="cases")]

    def _causes(self, block: Causes) -> list[_Section]:
        causes, left_out = self._cut(block.rows, block.priority)
        # The places of forks line up among themselves, inside the first column.
        forks = iter(
            align_columns([[cause.place, cause.change] for cause in causes if cause.place])
        )
        rows = []
        for cause in causes:
            rows.append([next(forks) if cause.place else cause.change, cause.effect, cause.aside])

        lines = []
        for cause, line in zip(causes, align_columns(rows), strict=True):
            lines.append(line)
            details, details_left_out = self._cut(cause.details, Priority.NORMAL)
            for detail in details:
                lines += [f"  {text}" for text in (detail.text, *self._unfold(detail.folded))]
            if details_left_out:
                lines.append(f"  {self._count_left_out(details_left_out)}")
        return [_Section("Why", [*lines, *self._left_out_lines(left_out)])]

    def _changes(self, block: ChangeList) -> list[_Section]:
        changes, left_out = self._cut(block.rows, block.priority)
        aligned = align_columns([[change.text, change.extent] for change in changes])
        lines = []
        for change, line in zip(changes, aligned, strict=True):
            lines += [line, *self._unfold(change.folded)]
        return [_Section("Changes", [*lines, *self._left_out_lines(left_out)])]

    def _reroutes(self, block: Reroutes) -> list[_Section]:
        reroutes, left_out = self._cut(block.rows, block.priority)
        lines = []
        for reroute in reroutes:
            cases = plural(len(reroute.ids), "case")
            if reroute.summary and self._limit is not None:
                lines.append(f"{cases}: {reroute.summary}")
                continue
            named = len(reroute.ids) if self._limit is None else _NAMED_CASES
            if named < len(reroute.ids):
                self._has_cut = True
            lines.append(self._clip(f"{cases}: {join_shortened(reroute.ids, named)}"))
            lines.append(self._clip(f"  - {reroute.old}"))
            lines.append(self._clip(f"  + {reroute.new}"))
        return [_Section("Paths", [*lines, *self._left_out_lines(left_out)])]

    def _case_steps(self, block: CaseSteps) -> list[_Section]:
        lines = block.story.lay_out(
            block.column_titles, self._screen.width, fold=self._limit is not None
        )
        return [_Section("", lines, paragraph=_HEADLINE)]

    def _trends(self, block: Trends) -> list[_Section]:
        table = block.as_table()
        return [_Section(table.title, align_columns(table.rows))]

    def _bars(self, block: Bars) -> list[_Section]:
        header, *all_rows = block.visible_cells()
        rows, left_out = self._cut(all_rows, block.priority)
        heading, *lines = align_columns([["", *map(str.lower, header[1:])], *rows], numbers=True)
        table_width = max(map(display_width, (heading, *lines)))
        room = min(_MAX_BAR_WIDTH, self._width - table_width - len(GAP))
        drawn: list[ScreenLine] = [
            [(pad(line, table_width) + GAP, ""), (_bar(row.share * room), "cyan")]
            for line, row in zip(lines, block.rows, strict=False)
        ]
        more = self._left_out_lines(left_out)
        return [_Section(block.title, [styled(heading, "dim"), *drawn, *more])]


def _bar(columns: float) -> str:
    """Return a bar of that length, to an eighth of a column."""
    whole, eighths = divmod(round(max(columns, 0) * 8), 8)
    return "█" * whole + _BAR_ENDS[eighths].strip()


def _with_signs_at_text(lines: Sequence[str]) -> list[str]:
    """Move a hunk's signs through the indentation that its changes share. No text moves."""
    changed = [line[2:] for line in lines if line[0] != " " and line[2:].strip()]
    indent = min((len(text) - len(text.lstrip(" ")) for text in changed), default=0)
    return [
        line if line[0] == " " else " " * indent + line[:2] + line[2 + indent :] for line in lines
    ]


def _margin_width(blocks: Sequence[Block]) -> int:
    """Return the width of a margin that holds the longest title."""
    widths = [_MIN_TITLE_WIDTH]
    for block in blocks:
        if isinstance(block, NumberTable):
            widths.append(len(block.short_title or block.title))
        elif isinstance(block, CaseList | Table | NameLists | Hunks):
            widths.append(len(block.title))
    return max(widths) + 2
