"""Lines for a terminal: aligned by the width of their characters, coloured only on a terminal."""

import os
import shutil
import unicodedata
from collections.abc import Iterable, Sequence
from typing import TextIO

from ageval.core.values import nfc
from ageval.reports.escaping import terminal_line

GAP = "   "
_CODES = {"bold": "1", "dim": "2", "red": "1;31", "green": "1;32", "yellow": "1;33", "cyan": "36"}
_WIDEST_COLUMN = 72  # a longer cell sticks out, so that it does not push every other row aside


class Screen:
    """A stream that is written a line at a time, with its width and whether it takes colour."""

    def __init__(self, out: TextIO) -> None:
        self.out = out
        self.is_terminal = out.isatty()
        self.width = max(40, shutil.get_terminal_size((100, 24)).columns)
        plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
        self._colour = self.is_terminal and not plain

    def line(self, *parts: str | tuple[str, str]) -> None:
        """Each part is text, or text with its style. All output passes here to be made safe."""
        styled = ((part, "") if isinstance(part, str) else part for part in parts)
        text = "".join(self._paint(terminal_line(text), style) for text, style in styled)
        self.out.write(text.rstrip() + "\n")

    def _paint(self, text: str, style: str) -> str:
        paints = self._colour and style and text.strip()
        return f"\x1b[{_CODES[style]}m{text}\x1b[0m" if paints else text


def width_of(text: str) -> int:
    shown = nfc(terminal_line(text))
    return len(shown) if shown.isascii() else sum(map(_cells, shown))


def _cells(character: str) -> int:
    """Return how many of a terminal's columns a character takes."""
    if unicodedata.category(character) in ("Mn", "Me", "Cf"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in ("W", "F") else 1


def pad(text: str, width: int, right: bool = False) -> str:
    space = " " * (width - width_of(text))
    return space + text if right else text + space


def columns(rows: Sequence[Sequence[str]], numbers: bool = False) -> list[str]:
    """Rows as lines. With `numbers`, every column but the first is aligned to the right."""
    widths = [
        max((width for width in map(width_of, column) if width <= _WIDEST_COLUMN), default=0)
        for column in zip(*rows, strict=True)
    ]
    used = [index for index in range(len(widths)) if any(row[index] for row in rows)]
    return [
        GAP.join(pad(row[i], widths[i], right=numbers and i > 0) for i in used).rstrip()
        for row in rows
    ]


def flow(items: Iterable[str], width: int, gap: str = GAP + " ") -> list[str]:
    """As many items on a line as fit. None is ever split."""
    lines: list[str] = []
    for item in items:
        if lines and width_of(lines[-1] + gap + item) <= width:
            lines[-1] += gap + item
        else:
            lines.append(item)
    return lines


def wrap(text: str, width: int) -> list[str]:
    """Break at spaces, and inside a word only when it is wider than a line."""
    safe = terminal_line(text)
    if width_of(safe) <= width:
        return [safe]
    words = (piece for word in safe.split(" ") for piece in _chopped(word, width))
    return flow(words, width, " ")


def _chopped(word: str, width: int) -> list[str]:
    """Cut a word into pieces that each fit a line."""
    pieces, used = [""], 0
    for character in word:
        if used + _cells(character) > width and pieces[-1]:
            pieces.append("")
            used = 0
        pieces[-1] += character
        used += _cells(character)
    return pieces
