"""Reading an xlsx workbook as a table of text, as if it had been saved as CSV."""

import re
import warnings
import zipfile
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import date, datetime, time
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple

from ageval.core.diagnostics import doubt
from ageval.core.errors import AgevalError, describe_error, import_extra
from ageval.datasets.files import MAX_FILE_BYTES, MB, WHOLE_FILE, DataFile
from ageval.datasets.golden.tables import FORMULA, HEADER_SEARCH_ROWS, DataTable, HeaderSpec, Row

# docs/reference/golden-sets.md states each limit.
_MAX_COMPRESSION_RATIO = 100
_MAX_ROWS = 1_048_576
_MAX_COLUMNS = 1_000
_MAX_CELLS = 100_000_000

_MERGE_CELL = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]{1,3})(\d+):[A-Z]+(\d+)["']""")


class _MergedCell(NamedTuple):
    """A cell that spans several rows of its column."""

    column: int
    first_line: int
    last_line: int


class _Sheet(NamedTuple):
    """The rows of a sheet that hold anything, and its merged cells."""

    rows: list[Row]
    merged_cells: list[_MergedCell]


def read_xlsx(source: DataFile, spec: HeaderSpec) -> DataTable:
    """Return the table on the first visible sheet that has the wanted columns."""
    sheets = _load_sheets(source, with_results=False)
    top_rows = {name: _pad_rows(sheet.rows[:HEADER_SEARCH_ROWS]) for name, sheet in sheets.items()}
    tables = {}
    for name, rows in top_rows.items():
        if found := spec.find_numbered_columns(source, rows) or spec.find_header(rows):
            tables[name] = found
    if not tables:
        spec.report_missing_header(source, chain.from_iterable(top_rows.values()))
    name, *other_names = tables
    for other in other_names:
        text = f"only the sheet {name!r} is read, not {other!r}. Move its rows there, or hide it."
        source.report(WHOLE_FILE, doubt("sheet_not_read", text, "unchecked"))

    table, rows = tables[name], sheets[name].rows
    if any(FORMULA in cells for _, cells in rows):
        results = _load_sheets(source, with_results=True)[name].rows
        _fill_formula_results(rows, dict(results))
    # Unlike in CSV, a cell cannot slip into the next column, so those beyond the header are notes.
    width = max(position for position, column in enumerate(table.names) if column.strip()) + 1
    rows = _pad_rows([(line, cells) for line, cells in rows if line > table.line], width)
    _fill_merged_cells(rows, sheets[name].merged_cells)
    return replace(table, rows=rows)


def _fill_merged_cells(rows: list[Row], merged_cells: list[_MergedCell]) -> None:
    """Give a cell's value to each row that it spans. The file has it only in the first."""
    for column, first_line, last_line in merged_cells:
        start = bisect_left(rows, first_line, key=itemgetter(0))
        end = bisect_right(rows, last_line, key=itemgetter(0))
        if start >= end:
            continue
        top_line, top_cells = rows[start]
        if top_line == first_line and column < len(top_cells):
            for _, cells in rows[start + 1 : end]:
                cells[column] = top_cells[column]


def _pad_rows(rows: list[Row], width: int | None = None) -> list[Row]:
    """Return the rows padded or cut to one width, by default that of the widest."""
    if width is None:
        width = max((len(cells) for _, cells in rows), default=0)
    padding = [""] * width
    return [(line, (cells + padding)[:width]) for line, cells in rows]


def _fill_formula_results(rows: list[Row], results: dict[int, list[str]]) -> None:
    for line, cells in rows:
        for position, result in enumerate(results.get(line, [])[: len(cells)]):
            if cells[position] == FORMULA:
                cells[position] = result


def _load_sheets(source: DataFile, with_results: bool) -> dict[str, _Sheet]:
    """Return the visible sheets by name. openpyxl gives either formulas or their saved results."""
    openpyxl = import_extra("openpyxl", "xlsx", f"Reading {source.path}")
    sheets = {}
    try:
        _reject_zip_bomb(source)
        with warnings.catch_warnings(), source.path.open("rb") as file:
            warnings.simplefilter("ignore")  # about styles and other parts that are not read
            book = openpyxl.load_workbook(file, read_only=True, data_only=with_results)
            with closing(book):
                for sheet in book.worksheets:
                    if sheet.sheet_state == "visible":
                        rows = list(_read_rows(source, sheet, with_results))
                        sheets[sheet.title] = _Sheet(rows, _read_merged_cells(sheet))
    except AgevalError:
        raise
    except Exception as error:  # a damaged workbook can raise anything
        raise AgevalError(
            f"{source.path} cannot be read as a workbook ({describe_error(error)}). "
            "Save it again as .xlsx, without a password."
        ) from None
    return sheets


def _read_merged_cells(sheet: Any) -> list[_MergedCell]:
    """Read the merged cells from the sheet's XML, since openpyxl's read-only mode drops them."""
    from openpyxl.utils import column_index_from_string

    with sheet._get_source() as xml:
        ranges = _MERGE_CELL.findall(xml.read())
    return [
        _MergedCell(column_index_from_string(column.decode()) - 1, int(first), int(last))
        for column, first, last in ranges
    ]


def _reject_zip_bomb(source: DataFile) -> None:
    with zipfile.ZipFile(source.path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    allowed = max(MB, _MAX_COMPRESSION_RATIO * source.path.stat().st_size)
    if size > min(allowed, MAX_FILE_BYTES):
        raise AgevalError(
            f"{source.path} unpacks to {size // MB:,} MB. The limit is {_MAX_COMPRESSION_RATIO} "
            f"times the file's size, and {MAX_FILE_BYTES // MB} MB. Save the cases as CSV."
        )


def _read_rows(source: DataFile, sheet: Any, with_results: bool) -> Iterator[Row]:
    sheet.reset_dimensions()  # some writers state a wrong size, which would cut rows off
    cell_count = 0
    for line, row in enumerate(sheet.iter_rows(), 1):
        cell_count += len(row)
        cells = _trim_trailing_blanks(row)
        if line > _MAX_ROWS or len(cells) > _MAX_COLUMNS or cell_count > _MAX_CELLS:
            raise AgevalError(
                f"{source.path}, line {line}: the sheet is over the limit of {_MAX_ROWS:,} rows, "
                f"{_MAX_COLUMNS:,} columns or {_MAX_CELLS:,} cells. "
                "Copy the cases to a new workbook."
            )
        if cells:
            yield line, [_format_cell(cell, with_results) for cell in cells]


def _trim_trailing_blanks(row: Sequence[Any]) -> Sequence[Any]:
    """Return a row up to its last value. A cell that only has a format is no part of the table."""
    for end in range(len(row), 0, -1):
        cell = row[end - 1]
        if cell.value is not None or cell.data_type == "str":  # a formula that gave no text
            return row[:end]
    return ()


def _format_cell(cell: Any, with_results: bool) -> str:
    """Return a cell as the same table would hold it in CSV."""
    value = cell.value
    has_no_result = with_results and value is None and cell.data_type != "str"
    if cell.data_type == "f" or has_no_result:
        return FORMULA
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime) and value.time() == time.min:
        return value.date().isoformat()
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, int) and set(cell.number_format) == {"0"}:  # shown with leading zeros
        return str(value).zfill(len(cell.number_format))
    if isinstance(value, float):
        return f"{value:.15g}"
    return str(value).replace("_x000D_", "\r")  # openpyxl leaves Excel's escape as it is
