"""CSV and TSV files, as tables."""

import csv
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from ageval.core.values import brief
from ageval.datasets.golden import limits
from ageval.datasets.golden.source import Source
from ageval.datasets.golden.tables import Row, Table, Wanted, filled

_QUOTE_IT = 'in quotes, and double the quotes inside it: "say ""hi""".'
_CLOSERS = {"{": "}", "[": "]"}


def read_csv(source: Source, wanted: Wanted) -> Table:
    # The limit belongs to the whole process, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_CHARACTERS))
    separators = "\t,;" if source.path.suffix.lower() == ".tsv" else ",;\t"
    tops = {each: list(islice(_rows(source, each), limits.HEADER_ROWS)) for each in separators}
    separator = next((each for each in separators if _is_grid(tops[each])), separators[0])
    if (table := wanted.positions_in(source, tops[separator])) is None:
        separator, table = _by_header(source, tops, wanted)
    if _spaced(filled(row for row in tops[separator] if row[0] >= table.line)):
        separator += " "
    rows = _rows(source, separator, table.line)
    return replace(table, rows=(row for row in rows if row[0] > table.line))


def _is_grid(rows: list[Row]) -> bool:
    """Whether every row has several cells."""
    return all(cells[1:] for _, cells in filled(rows))


def _by_header(source: Source, tops: dict[str, list[Row]], wanted: Wanted) -> tuple[str, Table]:
    """The separator that gives the first and widest header, and that header."""
    headers = {each: found for each in tops if (found := wanted.header_in(tops[each]))}
    if not headers:
        wanted.refuse(source, (row for top in tops.values() for row in top))
    return min(headers.items(), key=lambda each: (each[1].line, -len(each[1].names)))


def _spaced(rows: list[Row]) -> bool:
    """Whether a space after the separator is the file's style, and so no part of any cell."""
    padded = [cell.startswith(" ") for _, cells in rows[1:] for cell in cells[1:] if cell]
    return all(name.startswith(" ") for name in rows[0][1][1:]) and 2 * sum(padded) > len(padded)


def _rows(source: Source, separator: str, header_line: int | None = None) -> Iterator[Row]:
    """Each row with its first line. Bad quoting counts as a problem only under the header."""
    typed: list[str] = []  # the row's lines, with their quotes

    def lines() -> Iterator[str]:
        for text in source.lines():
            typed.append(text)
            yield text

    reader = csv.reader(
        lines(),
        delimiter=separator[0],
        skipinitialspace=separator.endswith(" "),
        strict=header_line is not None,
    )
    while True:
        line = reader.line_num + 1
        counts = header_line is not None and line >= header_line
        typed.clear()
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            if "field limit" in str(error):
                size = limits.LINE_CHARACTERS // limits.MB
                source.give_up(line, f"a cell is over the limit of {size} MB. Close its quote.")
            if counts:
                cause = f"the row cannot be read ({str(error).expandtabs(1)})"
                source.problem(line, f"{cause}. Put a cell that holds a quote {_QUOTE_IT}")
            continue
        if counts and (whole := _split_json(cells, separator, "".join(typed))):
            source.problem(
                line, f"{brief(whole, 40)} is split over cells. Put the cell {_QUOTE_IT}"
            )
        else:
            yield line, cells


def _split_json(cells: list[str], separator: str, typed: str) -> str | None:
    """A list or mapping that was typed without quotes, and so spreads over several cells."""
    if "{" not in typed and "[" not in typed:
        return None
    for start, cell in enumerate(cells):
        opener = cell.lstrip()[:1]
        if (closer := _CLOSERS.get(opener)) and cell.count(opener) > cell.count(closer):
            later = range(start + 1, len(cells))
            end = next((at + 1 for at in later if cells[at].rstrip().endswith(closer)), 0)
            if end and (whole := separator.join(cells[start:end])) in typed:
                return whole
    return None
