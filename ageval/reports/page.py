"""A page of cards, trends and tables, in each format. It is escaped here."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TextIO

from ageval.core.records import Manifest
from ageval.reports import wording
from ageval.reports.escaping import markdown, markdown_block
from ageval.reports.plots import Scatter, Trend

if TYPE_CHECKING:
    from ageval.reports.screen import Screen

FORMATS = ("terminal", "json", "markdown", "html")
_NUMBER = re.compile(r"|–|unknown|\$?[\d,.]+%?")
_ROWS_SHOWN = 20


@dataclass(frozen=True)
class Grid:
    """Rows in order of importance, or newest first. A column that is all empty is left out."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    badges: Sequence[str] = ("Verdict", "Status")  # the columns that hold an outcome
    is_minor: bool = False  # folded in HTML, and left out elsewhere

    def numbers(self) -> list[bool]:
        """For each column of `cells`, whether it holds only numbers."""
        columns = zip(*self.cells()[1:], strict=True)
        return [bool(at) and all(map(_NUMBER.fullmatch, each)) for at, each in enumerate(columns)]

    def cells(self) -> list[list[str]]:
        used = [at for at in range(len(self.header)) if any(row[at] for row in self.rows)]
        return [[row[at] for at in used] for row in (self.header, *self.rows)]


@dataclass(frozen=True)
class Card:
    """Something to do: what to paste, and why."""

    title: str
    code: str
    reasons: Sequence[str]


@dataclass(frozen=True)
class Page:
    """The report of a command that gives neither a run nor a diff."""

    document: dict[str, Any]  # its JSON
    title: str
    headline: str
    grids: Sequence[Grid] = ()
    cards: Sequence[Card] = ()
    trends: Sequence[Trend] = ()
    scatter: Scatter | None = None
    figures: dict[str, str] = field(default_factory=dict)  # in HTML, beside the headline
    notes: Sequence[str] = ()
    commands: dict[str, str] = field(default_factory=dict)  # what for → what to type

    @property
    def filled(self) -> list[Grid]:
        return [grid for grid in self.grids if grid.rows]

    @property
    def remarks(self) -> list[str]:
        return [*self.notes, *(f"Warning: {each}" for each in self.document["warnings"])]


def write_page(
    page: Page, made: Manifest, format: str, out: TextIO, everything: bool = False
) -> None:
    if format == "json":
        out.write(json.dumps(page.document, ensure_ascii=False, indent=2) + "\n")
    elif format == "markdown":
        out.write(_markdown(page))
    elif format == "html":
        from ageval.reports.html import templates

        origin = {"date": wording.date(made.created), "commit": (made.commit or "")[:7]}
        out.writelines(templates().get_template("page.html").generate(view=page, **origin))
    else:
        _terminal(page, out, None if everything else _ROWS_SHOWN)


def _terminal(page: Page, out: TextIO, limit: int | None) -> None:
    from ageval.reports.screen import GAP, Screen, columns

    screen = Screen(out)
    screen.line((page.title, "bold"), GAP, page.headline)
    _write_cards(page.cards, screen, limit)
    for grid in (each for each in page.filled if not each.is_minor):
        header, *rows = grid.cells()
        shown = [[wording.clip(c, 100) if limit else c for c in row] for row in rows[:limit]]
        heading, *lines = columns([header, *shown])
        screen.line()
        screen.line((grid.title, "bold"))
        screen.line((heading, "dim"))
        for line in lines:
            screen.line(line)
        if more := len(rows) - len(shown):
            screen.line((f"and {more:,} more, which --report FILE.html lists", "dim"))
    trends = columns([[t.subject, t.name, t.bars(), t.change()] for t in page.trends])
    commands = columns([[f"{purpose}:", command] for purpose, command in page.commands.items()])
    for title, lines in (("Trend", trends), ("", page.remarks), ("", commands)):
        if lines:
            screen.line()
        if lines and title:
            screen.line((title, "bold"))
        for line in lines:
            screen.line(line)


def _write_cards(cards: Sequence[Card], screen: "Screen", limit: int | None) -> None:
    for card in cards[:limit]:
        screen.line()
        screen.line((card.title, "bold"))
        if card.code:
            screen.line("  ", (card.code, "cyan"))
        for reason in card.reasons:
            screen.line(f"  · {reason}")
    if more := len(cards) - len(cards[:limit]):
        screen.line((f"and {more:,} more, which --report FILE.html lists", "dim"))


def _markdown(page: Page) -> str:
    trends = [[t.subject, t.name, t.bars(), t.change()] for t in page.trends]
    grids = [*page.filled, *([Grid("Trend", ["Of", "Measure", "Runs", "Change"], trends)])]
    parts = [f"## {markdown(page.title)}: {markdown(page.headline)}"]
    for card in page.cards:
        parts += [
            f"### {markdown(card.title)}",
            *([markdown_block(card.code, "json")] * bool(card.code)),
        ]
        parts.append("\n".join(f"- {markdown(reason)}" for reason in card.reasons))
    for grid in (grid for grid in grids if grid.rows and not grid.is_minor):
        header, *rows = ([markdown(cell) for cell in row] for row in grid.cells())
        table = (f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
        parts += [f"### {markdown(grid.title)}", "\n".join(table)]
    parts += map(markdown, page.remarks)
    parts += [f"{purpose}:\n{markdown_block(text)}" for purpose, text in page.commands.items()]
    return "\n\n".join(parts) + "\n"
