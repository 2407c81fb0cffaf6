"""xlsx workbooks, as rows of text."""

import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from datetime import date, datetime, time
from itertools import islice
from typing import Any

from ageval.errors import AgevalError, describe, import_extra
from ageval.golden import limits
from ageval.golden.columns import Columns
from ageval.golden.header import FORMULA
from ageval.golden.source import Source
from ageval.golden.tables import Row, fields_of_rows, find_header, refuse_headless


def read_xlsx(source: Source, columns: Columns) -> Iterator[tuple[int, dict[str, Any]]]:
    """The cases of the first visible sheet that has the columns."""
    sheets = _sheets(source, results=False)
    tops = {name: rows[: limits.HEADER_ROWS] for name, rows in sheets.items()}
    headers = {name: found for name in sheets if (found := find_header(tops[name], columns))}
    if not headers:
        refuse_headless(source, (row for top in tops.values() for row in top), columns)
    name, *others = headers
    for other in others:
        source.warn(0, f"only the sheet {name!r} is read, not {other!r}. Move its rows there.")
    rows, found = sheets[name], headers[name]
    if any(FORMULA in cells for _, cells in rows):
        rows = _with_results(rows, dict(_sheets(source, results=True)[name]))
    width = len(found.cells)
    # Unlike in CSV, a cell cannot slip into the next column, so those beyond the header are notes.
    padded = ((line, [*cells, *[""] * width][:width]) for line, cells in rows)
    return fields_of_rows(source, found, padded, columns)


def _with_results(rows: list[Row], results: dict[int, list[str]]) -> list[Row]:
    for line, cells in rows:
        for index in (index for index, cell in enumerate(cells) if cell == FORMULA):
            cells[index] = results[line][index] if line in results else FORMULA
    return rows


def _sheets(source: Source, results: bool) -> dict[str, list[Row]]:
    openpyxl = import_extra("openpyxl", "xlsx", f"Reading {source.path}")
    try:
        _refuse_bomb(source)
        with warnings.catch_warnings(), source.path.open("rb") as file:
            warnings.simplefilter("ignore")  # about styles and other parts that are not read
            with closing(openpyxl.load_workbook(file, read_only=True, data_only=results)) as book:
                visible = (sheet for sheet in book.worksheets if sheet.sheet_state == "visible")
                return {sheet.title: list(_rows(source, sheet, results)) for sheet in visible}
    except AgevalError:
        raise
    except Exception as error:  # a damaged workbook can raise anything
        raise AgevalError(
            f"{source.path} cannot be read as a workbook ({describe(error)}). "
            "Save it again as .xlsx, without a password."
        ) from None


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
    for line, cells in enumerate(islice(sheet.iter_rows(), limits.SHEET_ROWS + 1), 1):
        if line > limits.SHEET_ROWS or len(cells) > limits.SHEET_COLUMNS:
            raise AgevalError(
                f"{source.path}, line {line}: the sheet is over the limit of "
                f"{limits.SHEET_ROWS:,} rows and {limits.SHEET_COLUMNS:,} columns. "
                "Copy the cases to a new workbook."
            )
        if cells:
            yield line, [_text(cell, results) for cell in cells]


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
