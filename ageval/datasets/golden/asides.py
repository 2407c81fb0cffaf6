"""Rows of a table that are about the other rows: totals, units and a repeated header.

A row is left out only on two signs, such as the word "Total" and a sum that is right. On one sign
it is kept. Either way there is a note.
"""

import math
import re
from collections.abc import Collection, Iterator
from contextlib import suppress

from ageval.core.diagnostics import doubt, note
from ageval.datasets.golden.columns import folded
from ageval.datasets.golden.source import Source
from ageval.datasets.golden.tables import FORMULA, Row, Table, filled

_TOTAL = re.compile(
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
_FIGURE = re.compile(r"\s*[-+$€£¥₩]?\d[\d.,\s]*(e[-+]?\d+)?[%€]?\s*|\0", re.IGNORECASE)
_ERRORS = {"#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#SPILL!", "#VALUE!"}

Aside = tuple[int, str, bool]  # the row's line, what it holds, and whether that is sure


def data_rows(
    source: Source, table: Table, inputs: Collection[int], used: Collection[int]
) -> Iterator[Row]:
    """The rows that hold data. `inputs` and `used` are the positions of columns."""
    rows = filled(table.rows)
    asides = [*_headers(table, rows), *_units(rows), *_totals(rows, inputs)]
    left_out = {line for line, _, sure in asides if sure}
    for line, what, sure in asides:
        if sure:
            text = f"the row is left out, as it holds {what}. Remove it."
            source.report(line, note("row_left_out", text))
        elif line not in left_out:
            text = f"the row is read, but may hold {what}. If so, remove it."
            source.report(line, note("row_may_be_no_case", text))
    for line, cells in (row for row in rows if row[0] not in left_out):
        values = [cells[at] for at in used if at < len(cells)]
        for error in sorted(_ERRORS.intersection(values)):
            text = f"{error} is a spreadsheet's error, so the cell's value is lost. Fix the cell."
            source.report(line, doubt("spreadsheet_error", text, "unchecked"))
        if FORMULA in values:
            source.problem(line, "a formula has no saved result. Open and save the workbook.")
        elif "".join(cells).replace(FORMULA, "").strip():
            yield line, cells


def _headers(table: Table, rows: list[Row]) -> Iterator[Aside]:
    """As where two files were joined, and the second may bring its byte-order mark."""
    if table.line and table.names[1:]:
        for line, cells in rows:
            if cells[1:] == table.names[1:] and cells[0].lstrip("\ufeff") == table.names[0]:
                yield line, "the header again", True


def _units(rows: list[Row]) -> Iterator[Aside]:
    if len(rows) < 2:
        return
    (line, cells), below = rows[0], rows[1:]
    words = {at: cell.strip() for at, cell in enumerate(cells) if cell.strip()}
    if any(map(_FIGURE.fullmatch, words.values())):
        return
    over_figures = any(_all_figures(_column(below, at)) for at in words)
    if _all_units(cells) and not any(_all_units(other) for _, other in below):
        yield line, "units", over_figures or len(words) > 1
    elif over_figures and all(len(word.split()) <= 2 for word in words.values()):
        yield line, "units or names of columns", False


def _all_units(cells: list[str]) -> bool:
    return all(_UNIT.fullmatch(folded(cell)) for cell in cells if cell.strip())


def _all_figures(cells: list[str]) -> bool:
    return len(cells) > 1 and all(map(_FIGURE.fullmatch, cells))


def _totals(rows: list[Row], inputs: Collection[int]) -> Iterator[Aside]:
    end = len(rows)  # of the rows that are no totals
    while end > 1 and _like_totals(rows[end - 1][1], inputs):
        end -= 1
    for position, (line, cells) in enumerate(rows):
        labelled = _is_labelled(cells)
        if position >= end:
            blank = _has_no_input(cells, inputs)
            sure = FORMULA in cells or (labelled and blank) or _sums_up(cells, rows[:end])
            if sure or labelled:
                yield line, "totals", sure
        elif labelled and _like_totals(cells, inputs):
            yield line, "totals", FORMULA in cells
        elif labelled and position and position == len(rows) - 1:
            yield line, "totals", False


def _like_totals(cells: list[str], inputs: Collection[int]) -> bool:
    """Whether it has only figures, beside a word such as "Total" or an empty input."""
    figures = [cell for cell in cells if cell.strip() and not _TOTAL.fullmatch(cell)]
    marked = _has_no_input(cells, inputs) or (_is_labelled(cells) and len(cells) > 1)
    return marked and all(map(_FIGURE.fullmatch, figures))


def _is_labelled(cells: list[str]) -> bool:
    return bool(_TOTAL.fullmatch(next(filter(str.strip, cells))))


def _has_no_input(cells: list[str], inputs: Collection[int]) -> bool:
    return bool(inputs) and not any(cells[at].strip() for at in inputs if at < len(cells))


def _sums_up(cells: list[str], above: list[Row]) -> bool:
    """Whether a cell is the sum of its column, or the count of a column of text."""
    for at, cell in enumerate(cells):
        if len(column := _column(above, at)) > 1:
            with suppress(ValueError):
                total = sum(map(float, column)) if _all_figures(column) else len(column)
                if math.isclose(float(cell), total) and cell not in column:
                    return True
    return False


def _column(rows: list[Row], at: int) -> list[str]:
    return [cells[at] for _, cells in rows if at < len(cells) and cells[at].strip()]
