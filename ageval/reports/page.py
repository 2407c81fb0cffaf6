"""A page of cards, trends and tables, in each format. It is escaped here."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from ageval.reports import wording
from ageval.reports.escaping import markdown, markdown_block

if TYPE_CHECKING:
    from ageval.reports.screen import Screen

FORMATS = ("terminal", "json", "markdown", "html")
_BARS = "▁▂▃▄▅▆▇█"
_BARS_SHOWN = 40
_ROWS_SHOWN = 20


@dataclass(frozen=True)
class Point:
    value: float
    shown: str
    when: str
    mark: str = ""  # why it cannot be compared with the points before it


@dataclass(frozen=True)
class Trend:
    name: str
    subject: str
    points: Sequence[Point]  # oldest first

    def heights(self) -> list[float]:
        """From 0 for the lowest point to 1 for the highest."""
        values = [point.value for point in self.points]
        low, high = min(values), max(values)
        return [(value - low) / (high - low) if high > low else 0.5 for value in values]

    def bars(self) -> str:
        bars = [
            ("│" if point.mark else "") + _BARS[round(height * (len(_BARS) - 1))]
            for point, height in zip(self.points, self.heights(), strict=True)
        ]
        return "".join(bars[-_BARS_SHOWN:]).removeprefix("│")

    def change(self) -> str:
        """Over the latest points that can be compared."""
        recent = self.points[-_BARS_SHOWN:]
        first = next((point for point in reversed(recent) if point.mark), recent[0])
        last = recent[-1]
        return last.shown if first is last else wording.shift(first.shown, last.shown, str)


@dataclass(frozen=True)
class Grid:
    """Rows in order of importance, or newest first. A column that is all empty is left out."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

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
    document: dict[str, Any]  # its JSON
    title: str
    headline: str
    grids: Sequence[Grid] = ()
    cards: Sequence[Card] = ()
    trends: Sequence[Trend] = ()
    notes: Sequence[str] = ()
    commands: dict[str, str] = field(default_factory=dict)  # what for → what to type

    @property
    def filled(self) -> list[Grid]:
        return [grid for grid in self.grids if grid.rows]

    @property
    def remarks(self) -> list[str]:
        return [*self.notes, *(f"Warning: {each}" for each in self.document["warnings"])]


def write_page(page: Page, format: str, out: TextIO, everything: bool = False) -> None:
    if format == "json":
        out.write(json.dumps(page.document, ensure_ascii=False, indent=2) + "\n")
    elif format == "markdown":
        out.write(_markdown(page))
    elif format == "html":
        from ageval.reports.html import templates

        out.writelines(templates(Path(__file__).parent).get_template("page.html").generate(p=page))
    else:
        _terminal(page, out, None if everything else _ROWS_SHOWN)


def _terminal(page: Page, out: TextIO, limit: int | None) -> None:
    from ageval.reports.screen import GAP, Screen, columns

    screen = Screen(out)
    screen.line((page.title, "bold"), GAP, page.headline)
    _write_cards(page.cards, screen, limit)
    for grid in page.filled:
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
    for grid in (grid for grid in grids if grid.rows):
        header, *rows = ([markdown(cell) for cell in row] for row in grid.cells())
        table = (f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
        parts += [f"### {markdown(grid.title)}", "\n".join(table)]
    parts += map(markdown, page.remarks)
    parts += [f"{purpose}:\n{markdown_block(text)}" for purpose, text in page.commands.items()]
    return "\n\n".join(parts) + "\n"
