"""Tables of any format: finding the header, and the rows under it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import mode
from typing import NoReturn

from ageval.core.diagnostics import doubt
from ageval.core.errors import AgevalError, suggest
from ageval.core.values import brief, plural
from ageval.datasets.golden.columns import folded
from ageval.datasets.golden.source import Source

Row = tuple[int, list[str]]  # its first line, and its cells

# Holds a formula's place until its result is known. No cell can hold a zero character.
FORMULA = "\0"
_MAY_BE_A_CASE = (
    "the row is read as the header, since it holds a number that a flag names, but it may be a "
    "case. Give the table a header of words, and name those in the flags."
)


@dataclass(frozen=True)
class Table:
    """The names of the columns, and the rows under them."""

    line: int  # the header's, or 0 if the columns go by position
    names: list[str]
    rows: Iterable[Row] = ()

    def has(self, name: str) -> bool:
        return folded(name) in map(folded, self.names)

    def index(self, name: str) -> int:
        found = [at for at, each in enumerate(self.names) if folded(each) == folded(name)]
        if found[1:]:
            raise AgevalError(f"two columns are named {name.strip()!r}. Rename or remove one.")
        return found[0]


@dataclass(frozen=True)
class Wanted:
    """What tells the header from a title above it."""

    names: Sequence[str]
    fix: str  # for a table that has no such row
    has_input: Callable[[list[str]], bool] = lambda names: True

    def header_in(self, rows: Iterable[Row]) -> Table | None:
        for line, cells in rows:
            table = Table(line, [cell.replace('"', "") for cell in cells])  # a padded name has them
            if all(map(table.has, self.names)) and self.has_input(table.names):
                return table
        return None

    def positions_in(self, source: Source, rows: Iterable[Row]) -> Table | None:
        """Columns named 0, 1 and so on, if only such are wanted and no header has those names."""
        top = filled(rows)
        # The usual width, so that a row in which a cell was split stands out.
        width = mode([len(cells) for _, cells in top] or [0])
        names = [str(at) for at in range(width)]
        if not (self.names and set(self.names) <= set(names) and self.has_input(names)):
            return None
        untitled = [row for row in top if sum(map(bool, row[1])) >= min(width, 2)]
        if (header := self.header_in(untitled[:1])) is None:
            return Table(0, names)
        if not "".join(header.names).replace(" ", "").isdigit():
            source.report(header.line, doubt("row_taken_as_header", _MAY_BE_A_CASE, "unchecked"))
        return header

    def refuse(self, source: Source, rows: Iterable[Row]) -> NoReturn:
        """Name the line that is most like a header, and what it lacks."""
        wanted = {folded(name): name for name in self.names}

        def likeness(row: Row) -> tuple[int, bool, int]:
            names = set(map(folded, row[1])) - {""}
            return len(names & wanted.keys()), len(names) > 1, -row[0]

        if not (top := filled(rows)):
            raise AgevalError(f"{source.path} is empty. Add a header and rows.")
        line, cells = max(top, key=likeness)
        shown = [brief(cell.strip(), 40) for cell in cells if cell.strip()]
        absent = [name for key, name in wanted.items() if key not in map(folded, cells)]
        lack = " ".join(f"no column {name!r}. {suggest(name, shown)}" for name in absent)
        lack = lack or f"no column is the input: there are {', '.join(shown[:20])}."
        source.give_up(line, f"{lack} {self.fix}")


def filled(rows: Iterable[Row]) -> list[Row]:
    return [row for row in rows if any(map(str.strip, row[1]))]


def ragged(cells: list[str], width: int) -> str:
    return (
        f"the row has {plural(len(cells), 'cell')} and the table has {plural(width, 'column')}. "
        "Give each column one cell, and put a cell that holds the separator in quotes."
    )
