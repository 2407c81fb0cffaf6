"""xlsx workbooks, as tables of text."""

import re
import warnings
import zipfile
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import date, datetime, time
from itertools import islice
from operator import itemgetter
from typing import Any, NamedTuple

from ageval.core.diagnostics import doubt
from ageval.core.errors import AgevalError, describe_error, import_extra
from ageval.datasets.golden import limits
from ageval.datasets.golden.source import Source
from ageval.datasets.golden.tables import FORMULA, Row, Table, Wanted

_MERGE = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]{1,3})(\d+):[A-Z]+(\d+)["']""")


class _Sheet(NamedTuple):
    """A sheet's rows, and the column, first line and last line of each of its merged cells."""

    rows: list[Row]
    merged: list[tuple[int, int, int]]


def read_xlsx(source: Source, wanted: Wanted) -> Table:
    """The first visible sheet that has the columns."""
    sheets = _sheets(source, results=False)
    tops = {name: _squared(sheet.rows[: limits.HEADER_ROWS]) for name, sheet in sheets.items()}
    tables = {
        name: table
        for name, top in tops.items()
        if (table := wanted.positions_in(source, top) or wanted.header_in(top))
    }
    if not tables:
        wanted.refuse(source, (row for top in tops.values() for row in top))
    name, *others = tables
    for other in others:
        text = f"only the sheet {name!r} is read, not {other!r}. Move its rows there, or hide it."
        source.report(0, doubt("sheet_not_read", text, "unchecked"))
    rows, table = sheets[name].rows, tables[name]
    if any(FORMULA in cells for _, cells in rows):
        rows = _with_results(rows, dict(_sheets(source, results=True)[name].rows))
    # Unlike in CSV, a cell cannot slip into the next column, so those beyond the header are notes.
    width = max(at for at, each in enumerate(table.names) if each.strip()) + 1
    rows = _squared([row for row in rows if row[0] > table.line], width)
    _fill_merged(rows, sheets[name].merged)
    return replace(table, rows=rows)


def _fill_merged(rows: list[Row], merged: list[tuple[int, int, int]]) -> None:
    """Give a cell's value to each row that it spans. The file has it only in the first."""
    for column, first, last in merged:
        start = bisect_left(rows, first, key=itemgetter(0))
        spanned = rows[start : bisect_right(rows, last, key=itemgetter(0))]
        if spanned and spanned[0][0] == first and column < len(spanned[0][1]):
            for _, cells in spanned[1:]:
                cells[column] = spanned[0][1][column]


def _squared(rows: list[Row], width: int = 0) -> list[Row]:
    """Rows of one width, by default that of the widest."""
    width = width or max((len(cells) for _, cells in rows), default=0)
    return [(line, [*cells, *[""] * width][:width]) for line, cells in rows]


def _with_results(rows: list[Row], results: dict[int, list[str]]) -> list[Row]:
    for line, cells in rows:
        for index, result in enumerate(results.get(line, [])[: len(cells)]):
            if cells[index] == FORMULA:
                cells[index] = result
    return rows


def _sheets(source: Source, results: bool) -> dict[str, _Sheet]:
    openpyxl = import_extra("openpyxl", "xlsx", f"Reading {source.path}")
    try:
        _refuse_bomb(source)
        with warnings.catch_warnings(), source.path.open("rb") as file:
            warnings.simplefilter("ignore")  # about styles and other parts that are not read
            with closing(openpyxl.load_workbook(file, read_only=True, data_only=results)) as book:
                visible = (sheet for sheet in book.worksheets if sheet.sheet_state == "visible")
                return {
                    sheet.title: _Sheet(list(_rows(source, sheet, results)), _merged(sheet))
                    for sheet in visible
                }
    except AgevalError:
        raise
    except Exception as error:  # a damaged workbook can raise anything
        raise AgevalError(
            f"{source.path} cannot be read as a workbook ({describe_error(error)}). "
            "Save it again as .xlsx, without a password."
        ) from None


def _merged(sheet: Any) -> list[tuple[int, int, int]]:
    """Read the merged cells from the sheet's XML, since openpyxl's read-only mode drops them."""
    from openpyxl.utils import column_index_from_string

    with sheet._get_source() as xml:
        found = _MERGE.findall(xml.read())
    return [
        (column_index_from_string(column.decode()) - 1, int(first), int(last))
        for column, first, last in found
    ]


def _refuse_bomb(source: Source) -> None:
    with zipfile.ZipFile(source.path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    allowed = max(limits.MB, limits.PACKING_RATIO * source.path.stat().st_size)
    if size > min(allowed, limits.FILE_BYTES):
        raise AgevalError(
            f"{source.path} unpacks to {size // limits.MB:,} MB. The limit is "
            f"{limits.PACKING_RATIO} times the file's size, and {limits.FILE_BYTES // limits.MB} "
            "MB. Save the cases as CSV."
        )


def _rows(source: Source, sheet: Any, results: bool) -> Iterator[Row]:
    sheet.reset_dimensions()  # some writers state a wrong size, which would cut rows off
    spanned = 0
    for line, row in enumerate(islice(sheet.iter_rows(), limits.SHEET_ROWS + 1), 1):
        spanned += len(row)
        cells = _up_to_last_value(row)
        too_wide = len(cells) > limits.SHEET_COLUMNS
        if line > limits.SHEET_ROWS or too_wide or spanned > limits.SHEET_CELLS:
            raise AgevalError(
                f"{source.path}, line {line}: the sheet is over the limit of "
                f"{limits.SHEET_ROWS:,} rows, {limits.SHEET_COLUMNS:,} columns or "
                f"{limits.SHEET_CELLS:,} cells. Copy the cases to a new workbook."
            )
        if cells:
            yield line, [_text(cell, results) for cell in cells]


def _up_to_last_value(row: Sequence[Any]) -> Sequence[Any]:
    """A cell that only has a format, however far out, is no part of the table."""
    for end in range(len(row), 0, -1):
        cell = row[end - 1]
        if cell.value is not None or cell.data_type == "str":  # a formula that gave no text
            return row[:end]
    return ()


def _text(cell: Any, results: bool) -> str:
    """A cell as the same table would hold it in CSV."""
    value = cell.value
    if cell.data_type == "f" or (results and value is None and cell.data_type != "str"):
        return FORMULA
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime) and value.time() == time.min:
        return value.date().isoformat()
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, int) and set(cell.number_format) == {"0"}:
        return str(value).zfill(len(cell.number_format))
    if isinstance(value, float):
        return f"{value:.15g}"
    return str(value).replace("_x000D_", "\r")  # openpyxl leaves Excel's escape as it is
