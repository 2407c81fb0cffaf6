"""Reading tables: finding the header, parsing CSV and TSV, and telling data from other rows.

People's tables have titles above the header, a row of units below it, and totals at the end.
Workbooks are parsed in `workbooks`, and share everything else.
"""

import csv
import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from statistics import mode
from typing import NamedTuple, NoReturn

from ageval.core.diagnostics import doubt, note
from ageval.core.errors import AgevalError, suggest
from ageval.core.values import brief, plural
from ageval.datasets.files import BYTE_ORDER_MARK, MAX_LINE_CHARACTERS, MB, DataFile
from ageval.datasets.golden.columns import normalize_name

Row = tuple[int, list[str]]  # its first line, and its cells

HEADER_SEARCH_ROWS = 100  # docs/reference/golden-sets.md states it
# Holds a formula's place until its result is known. No cell can hold a zero character.
FORMULA = "\0"

_NAMES_SHOWN = 20
_HEADER_MAY_BE_A_CASE = (
    "the row is read as the header, since it holds a number that a flag names, but it may be a "
    "case. Give the table a header of words, and name those in the flags."
)


@dataclass(frozen=True)
class DataTable:
    """The names of a table's columns, and the rows under them."""

    line: int  # the header's, or 0 if the columns go by position
    names: list[str]
    rows: Iterable[Row] = ()

    def has(self, name: str) -> bool:
        """Return whether a column has this name."""
        return normalize_name(name) in map(normalize_name, self.names)

    def index(self, name: str) -> int:
        """Return the position of the column with this name. Raise if two have it."""
        names = [normalize_name(column) for column in self.names]
        if names.count(normalize_name(name)) > 1:
            raise AgevalError(f"two columns are named {name.strip()!r}. Rename or remove one.")
        return names.index(normalize_name(name))


@dataclass(frozen=True)
class HeaderSpec:
    """What a row must hold to be the header. It tells the header from a title above it."""

    names: Sequence[str]
    fix: str  # the advice for a table that has no such row
    has_input: Callable[[list[str]], bool] = lambda names: True

    def find_header(self, rows: Iterable[Row]) -> DataTable | None:
        """Return a table, still without rows, for the first row that can be the header."""
        for line, cells in rows:
            # The parser leaves the quotes on a name that has a space in front.
            table = DataTable(line, [cell.replace('"', "") for cell in cells])
            if all(map(table.has, self.names)) and self.has_input(table.names):
                return table
        return None

    def find_numbered_columns(self, source: DataFile, rows: Iterable[Row]) -> DataTable | None:
        """Return a table if every wanted name is a position, such as 0 or 1.

        The table has no header, unless its first row holds those very numbers as names.
        """
        top_rows = non_empty_rows(rows)
        # The usual width, so that a row in which a cell was split stands out.
        width = mode(len(cells) for _, cells in top_rows) if top_rows else 0
        positions = [str(position) for position in range(width)]
        if not (self.names and set(self.names) <= set(positions) and self.has_input(positions)):
            return None
        fewest_cells = min(width, 2)  # a title fills only one
        below_titles = [row for row in top_rows if sum(map(bool, row[1])) >= fewest_cells]
        header = self.find_header(below_titles[:1])
        if header is None:
            return DataTable(0, positions)
        if not "".join(header.names).replace(" ", "").isdigit():
            diagnostic = doubt("row_taken_as_header", _HEADER_MAY_BE_A_CASE, "unchecked")
            source.report(header.line, diagnostic)
        return header

    def report_missing_header(self, source: DataFile, rows: Iterable[Row]) -> NoReturn:
        """Give up on the file, naming the line that is most like a header and what it lacks."""
        wanted = {normalize_name(name): name for name in self.names}

        def likeness(row: Row) -> tuple[int, bool, int]:
            line, cells = row
            names = set(map(normalize_name, cells)) - {""}
            return len(names & wanted.keys()), len(names) > 1, -line

        candidates = non_empty_rows(rows)
        if not candidates:
            raise AgevalError(f"{source.path} is empty. Add a header and rows.")
        line, cells = max(candidates, key=likeness)
        present = set(map(normalize_name, cells))
        shown = [brief(cell.strip(), 40) for cell in cells if cell.strip()]
        missing = [name for key, name in wanted.items() if key not in present]
        if missing:
            cause = " ".join(f"no column {name!r}. {suggest(name, shown)}" for name in missing)
        else:
            cause = f"no column is the input: there are {', '.join(shown[:_NAMES_SHOWN])}."
        source.give_up(line, f"{cause} {self.fix}")


def non_empty_rows(rows: Iterable[Row]) -> list[Row]:
    return [(line, cells) for line, cells in rows if any(map(str.strip, cells))]


def describe_ragged_row(cells: list[str], width: int) -> str:
    return (
        f"the row has {plural(len(cells), 'cell')} and the table has {plural(width, 'column')}. "
        "Give each column one cell, and put a cell that holds the separator in quotes."
    )


# CSV and TSV

_HOW_TO_QUOTE = 'in quotes, and double the quotes inside it: "say ""hi""".'
_CLOSING_BRACKETS = {"{": "}", "[": "]"}


def read_csv(source: DataFile, spec: HeaderSpec) -> DataTable:
    """Return the table in a file whose cells are separated by commas, semicolons or tabs."""
    # The limit belongs to the whole process, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    separators = "\t,;" if source.path.suffix.lower() == ".tsv" else ",;\t"
    top_rows = {
        separator: list(islice(_parse_csv(source, separator), HEADER_SEARCH_ROWS))
        for separator in separators
    }
    separator = _choose_separator_by_shape(top_rows)
    table = spec.find_numbered_columns(source, top_rows[separator])
    if table is None:
        separator, table = _choose_separator_by_header(source, top_rows, spec)
    header_line = table.line
    from_header = non_empty_rows(row for row in top_rows[separator] if row[0] >= header_line)
    if _has_space_after_separator(from_header):
        separator += " "
    rows = _parse_csv(source, separator, header_line)
    return replace(table, rows=(row for row in rows if row[0] > header_line))


def _choose_separator_by_shape(top_rows: dict[str, list[Row]]) -> str:
    """Return the first separator that splits every row, or else the first of all."""
    for separator, rows in top_rows.items():
        if all(len(cells) > 1 for _, cells in non_empty_rows(rows)):
            return separator
    return next(iter(top_rows))


def _choose_separator_by_header(
    source: DataFile, top_rows: dict[str, list[Row]], spec: HeaderSpec
) -> tuple[str, DataTable]:
    """Return the separator that gives the earliest and widest header, and that header."""
    headers = {}
    for separator, rows in top_rows.items():
        if header := spec.find_header(rows):
            headers[separator] = header
    if not headers:
        spec.report_missing_header(source, chain.from_iterable(top_rows.values()))
    best = min(headers, key=lambda key: (headers[key].line, -len(headers[key].names)))
    return best, headers[best]


def _has_space_after_separator(rows: list[Row]) -> bool:
    """Return whether a space after the separator is the file's style, and no part of any cell."""
    (_, names), *body = rows
    if not all(name.startswith(" ") for name in names[1:]):
        return False
    later_cells: list[str] = []
    for _, cells in body:
        later_cells.extend(cell for cell in cells[1:] if cell)
    padded = sum(cell.startswith(" ") for cell in later_cells)
    return padded > len(later_cells) / 2


def _parse_csv(source: DataFile, separator: str, header_line: int | None = None) -> Iterator[Row]:
    """Yield the file's rows. Bad quoting is a problem only from the header down, once it is known.

    The separator is one character, followed by a space if the file has one after each.
    """
    raw_lines: list[str] = []  # those of the current row, with their quotes

    def remember_lines() -> Iterator[str]:
        for text in source.lines():
            raw_lines.append(text)
            yield text

    reader = csv.reader(
        remember_lines(),
        delimiter=separator[0],
        skipinitialspace=separator.endswith(" "),
        strict=header_line is not None,
    )
    while True:
        line = reader.line_num + 1
        is_in_table = header_line is not None and line >= header_line
        raw_lines.clear()
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            if "field limit" in str(error):
                size = MAX_LINE_CHARACTERS // MB
                source.give_up(line, f"a cell is over the limit of {size} MB. Close its quote.")
            if is_in_table:
                cause = f"the row cannot be read ({str(error).expandtabs(1)})"
                source.add_problem(line, f"{cause}. Put a cell that holds a quote {_HOW_TO_QUOTE}")
            continue
        if is_in_table and (split := _find_split_json(cells, separator, "".join(raw_lines))):
            message = f"{brief(split, 40)} is split over cells. Put the cell {_HOW_TO_QUOTE}"
            source.add_problem(line, message)
        else:
            yield line, cells


def _find_split_json(cells: list[str], separator: str, raw_row: str) -> str | None:
    """Return a list or mapping that was typed without quotes, and so spreads over several cells."""
    if "{" not in raw_row and "[" not in raw_row:
        return None
    for first, cell in enumerate(cells):
        opening = cell.lstrip()[:1]
        closing = _CLOSING_BRACKETS.get(opening)
        if closing is None or cell.count(opening) <= cell.count(closing):
            continue
        for last in range(first + 1, len(cells)):
            if cells[last].rstrip().endswith(closing):
                joined = separator.join(cells[first : last + 1])
                if joined in raw_row:
                    return joined
                break
    return None


# Rows that are about the other rows: totals, units and a repeated header

_TOTAL_LABEL = re.compile(
    r"\s*((grand |sub-? ?)?totals?|sum|average|avg|mean|count|overall"
    r"|summe|gesamt|totale|합계|총계|총합|소계|평균|合計|合计|总计)"
    r"( cases| rows)?\s*(\(.*\))?(:\s*(\d+( \w+)?)?)?\s*",
    re.IGNORECASE,
)
_UNIT = re.compile(
    r"""\([^\d"]{1,20}\)|\[[^\d"]{1,20}\]|[-–—%$€£¥₩]|usd|eur|gbp|krw|jpy|원|개|초|°[cf]"""
    r"|[mk]?[gm]|cm|ms|s|sec|seconds|min|minutes|h|hours|days|pcs|count|points|tokens|units?"
    r"|text|str|string|int|integer|float|number|bool|boolean|date|yyyy-mm-dd|yes/no|true/false",
    re.IGNORECASE,
)
_NUMBER_OR_FORMULA = re.compile(r"\s*[-+$€£¥₩]?\d[\d.,\s]*(e[-+]?\d+)?[%€]?\s*|\0", re.IGNORECASE)
_SHEET_ERRORS = {"#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#SPILL!", "#VALUE!"}


class _NonDataRow(NamedTuple):
    """A row that seems to hold something other than data."""

    line: int
    holds: str  # completes "the row holds ..."
    is_certain: bool


def iter_data_rows(
    source: DataFile, table: DataTable, inputs: Collection[int], used: Collection[int]
) -> Iterator[Row]:
    """Yield the rows that hold data. `inputs` and `used` are positions of columns.

    A row is left out only on two signs, such as the word "Total" and a sum that is right. On one
    sign it is kept. Either way there is a note.
    """
    rows = non_empty_rows(table.rows)
    suspects = [
        *_find_repeated_headers(table, rows),
        *_find_units(rows),
        *_find_totals(rows, inputs),
    ]
    left_out = {suspect.line for suspect in suspects if suspect.is_certain}
    for suspect in suspects:
        if suspect.is_certain:
            text = f"the row is left out, as it holds {suspect.holds}. Remove it."
            source.report(suspect.line, note("row_left_out", text))
        elif suspect.line not in left_out:
            text = f"the row is read, but may hold {suspect.holds}. If so, remove it."
            source.report(suspect.line, note("row_may_be_no_case", text))
    for line, cells in rows:
        if line in left_out:
            continue
        values = [cells[position] for position in used if position < len(cells)]
        for error in sorted(_SHEET_ERRORS.intersection(values)):
            text = f"{error} is a spreadsheet's error, so the cell's value is lost. Fix the cell."
            source.report(line, doubt("spreadsheet_error", text, "unchecked"))
        if FORMULA in values:
            source.add_problem(line, "a formula has no saved result. Open and save the workbook.")
        elif "".join(cells).replace(FORMULA, "").strip():
            yield line, cells


def _find_repeated_headers(table: DataTable, rows: list[Row]) -> Iterator[_NonDataRow]:
    """Yield the headers of files that were appended. Each may bring its byte-order mark."""
    if not table.line or len(table.names) < 2:
        return
    for line, cells in rows:
        if cells[1:] == table.names[1:] and cells[0].lstrip(BYTE_ORDER_MARK) == table.names[0]:
            yield _NonDataRow(line, "the header again", is_certain=True)


def _find_units(rows: list[Row]) -> Iterator[_NonDataRow]:
    """Yield the first row if it seems to hold units, or a second line of the header."""
    if len(rows) < 2:
        return
    (line, cells), *below = rows
    texts = {position: cell.strip() for position, cell in enumerate(cells) if cell.strip()}
    if any(map(_NUMBER_OR_FORMULA.fullmatch, texts.values())):
        return
    is_above_numbers = any(_is_numeric(_column_cells(below, position)) for position in texts)
    if _has_only_units(cells) and not any(_has_only_units(other) for _, other in below):
        yield _NonDataRow(line, "units", is_certain=is_above_numbers or len(texts) > 1)
    elif is_above_numbers and all(len(text.split()) <= 2 for text in texts.values()):
        yield _NonDataRow(line, "units or names of columns", is_certain=False)


def _has_only_units(cells: list[str]) -> bool:
    return all(_UNIT.fullmatch(normalize_name(cell)) for cell in cells if cell.strip())


def _is_numeric(column: list[str]) -> bool:
    return len(column) > 1 and all(map(_NUMBER_OR_FORMULA.fullmatch, column))


def _find_totals(rows: list[Row], inputs: Collection[int]) -> Iterator[_NonDataRow]:
    """Yield the rows of totals at the end of the table, and subtotals within it."""
    footer_start = len(rows)
    while footer_start > 1 and _looks_like_totals(rows[footer_start - 1][1], inputs):
        footer_start -= 1
    for position, (line, cells) in enumerate(rows):
        has_label = _has_total_label(cells)
        if position >= footer_start:
            is_certain = (
                FORMULA in cells
                or (has_label and _has_empty_input(cells, inputs))
                or _holds_column_total(cells, rows[:footer_start])
            )
            if is_certain or has_label:
                yield _NonDataRow(line, "totals", is_certain)
        elif has_label and _looks_like_totals(cells, inputs):
            yield _NonDataRow(line, "totals", is_certain=FORMULA in cells)
        elif has_label and position > 0 and position == len(rows) - 1:
            yield _NonDataRow(line, "totals", is_certain=False)


def _looks_like_totals(cells: list[str], inputs: Collection[int]) -> bool:
    """Return whether a row has only numbers, beside a word such as "Total" or an empty input."""
    if not (_has_empty_input(cells, inputs) or (_has_total_label(cells) and len(cells) > 1)):
        return False
    values = [cell for cell in cells if cell.strip() and not _TOTAL_LABEL.fullmatch(cell)]
    return all(map(_NUMBER_OR_FORMULA.fullmatch, values))


def _has_total_label(cells: list[str]) -> bool:
    first_filled = next(cell for cell in cells if cell.strip())
    return bool(_TOTAL_LABEL.fullmatch(first_filled))


def _has_empty_input(cells: list[str], inputs: Collection[int]) -> bool:
    if not inputs:
        return False
    return not any(cells[position].strip() for position in inputs if position < len(cells))


def _holds_column_total(cells: list[str], above: list[Row]) -> bool:
    """Return whether a cell is the sum of its column, or the count of a column of text."""
    for position, cell in enumerate(cells):
        column = _column_cells(above, position)
        if len(column) < 2 or cell in column:
            continue
        try:
            total = sum(map(float, column)) if _is_numeric(column) else len(column)
            if math.isclose(float(cell), total):
                return True
        except ValueError:
            continue
    return False


def _column_cells(rows: list[Row], position: int) -> list[str]:
    """Return the filled cells of one column."""
    column = [cells[position] for _, cells in rows if position < len(cells)]
    return [cell for cell in column if cell.strip()]
