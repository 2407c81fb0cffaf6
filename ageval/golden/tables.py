"""Tables as cases: finding the header, and reading the rows under it."""

import csv
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple, NoReturn

from ageval.errors import AgevalError
from ageval.golden import limits
from ageval.golden.columns import Columns
from ageval.golden.header import Header, holds_columns, missing_columns
from ageval.golden.source import Source

Row = tuple[int, list[str]]


class Found(NamedTuple):
    """A header's line and cells."""

    line: int
    cells: list[str]


def find_header(rows: Iterable[Row], columns: Columns) -> Found | None:
    for line, cells in rows:
        names = [cell.replace('"', "") for cell in cells]  # quotes stay on a padded name
        if holds_columns(names, columns):
            return Found(line, names)
    return None


def refuse_headless(source: Source, rows: Iterable[Row], columns: Columns) -> NoReturn:
    filled = [row for row in rows if any(map(str.strip, row[1]))]
    if not filled:
        raise AgevalError(f"{source.path} is empty: it holds no cases. Add a header and rows.")
    source.give_up(*missing_columns(filled, columns))


def fields_of_rows(
    source: Source, found: Found, rows: Iterable[Row], columns: Columns
) -> Iterator[tuple[int, dict[str, Any]]]:
    try:
        header = Header(found.cells, columns)
    except AgevalError as error:
        source.give_up(found.line, str(error))
    for line, cells in rows:
        try:
            if line > found.line and (fields := header.read(cells)):
                for doubt in header.doubts(cells):
                    source.warn(line, doubt)
                yield line, fields
        except AgevalError as error:
            source.problem(line, str(error))


def read_csv(source: Source, columns: Columns) -> Iterator[tuple[int, dict[str, Any]]]:
    # The limit belongs to the whole process, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_CHARACTERS))
    separators = "\t,;" if source.path.suffix.lower() == ".tsv" else ",;\t"
    tops = {each: list(islice(_rows(source, each), limits.HEADER_ROWS)) for each in separators}
    headers = {each: found for each in separators if (found := find_header(tops[each], columns))}
    if not headers:
        refuse_headless(source, (row for top in tops.values() for row in top), columns)
    separator = min(headers, key=lambda each: (headers[each].line, -len(headers[each].cells)))
    found = headers[separator]
    if _spaced([cells for line, cells in tops[separator] if line >= found.line]):
        separator += " "
    return fields_of_rows(source, found, _rows(source, separator, found.line), columns)


def _spaced(rows: list[list[str]]) -> bool:
    """Whether a space after the separator is the file's style, and so no part of any cell."""
    padded = [cell.startswith(" ") for cells in rows[1:] for cell in cells[1:] if cell]
    return all(name.startswith(" ") for name in rows[0][1:]) and 2 * sum(padded) > len(padded)


def _rows(source: Source, separator: str, header_line: int | None = None) -> Iterator[Row]:
    """Each row with its first line. Bad quoting counts as a problem only under the header."""
    reader = csv.reader(
        source.lines(),
        delimiter=separator[0],
        skipinitialspace=separator.endswith(" "),
        strict=header_line is not None,
    )
    while True:
        line = reader.line_num + 1
        try:
            yield line, next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            if "field limit" in str(error):
                size = limits.LINE_CHARACTERS // limits.MB
                source.give_up(line, f"a cell is over the limit of {size} MB. Close its quote.")
            if header_line is not None and line >= header_line:
                source.problem(
                    line,
                    f"the row cannot be read ({str(error).expandtabs(1)}). Put a cell that holds "
                    'a quote in quotes, and double the quotes inside it: "say ""hi""".',
                )
