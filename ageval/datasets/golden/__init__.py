"""Golden sets: from a file to its cases."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ageval.core.cases import Case
from ageval.core.diagnostics import Diagnostic
from ageval.core.errors import AgevalError
from ageval.core.values import brief
from ageval.datasets.golden.building import CaseBuilder
from ageval.datasets.golden.columns import Columns, Flags
from ageval.datasets.golden.formats import read_file
from ageval.datasets.golden.header import fields_of_rows, wanted_by
from ageval.datasets.golden.ids import rename_twins, repeated_ids, unique_ids
from ageval.datasets.golden.layouts import fields_of_records, is_case
from ageval.datasets.golden.source import Source
from ageval.datasets.golden.tables import Table

__all__ = ["Golden", "load_cases", "read_golden", "unique_ids"]


@dataclass(frozen=True)
class Golden:
    """A golden set as it was read from its file."""

    cases: list[Case]
    diagnostics: list[Diagnostic]
    lines: list[int]  # where each case starts

    @property
    def warnings(self) -> list[str]:
        """The texts of its notes and its doubts."""
        return [diagnostic.text for diagnostic in self.diagnostics]


def load_cases(
    path: str | os.PathLike[str], *, input: Flags = (), expect: Flags = (), encoding: str = "utf-8"
) -> list[Case]:
    """The cases of a JSONL, JSON, YAML, CSV, TSV or xlsx file.

    `input` and `expect` map columns as the flags of those names do: `expect=["label=category"]`.
    """
    golden = read_golden(path, input=input, expect=expect, encoding=encoding)
    if doubts := tuple(each for each in golden.diagnostics if each.reason):
        for case in golden.cases:
            object.__setattr__(case, "file_doubts", doubts)
    return golden.cases


def read_golden(
    path: str | os.PathLike[str],
    *,
    input: Flags = (),
    expect: Flags = (),
    encoding: str = "utf-8",
    root: Path | None = None,
) -> Golden:
    """Return a file's cases, or raise one error with every problem. Checks name files in `root`."""
    source = Source(Path(path), encoding)
    columns = Columns.from_flags(input, expect)
    builder = CaseBuilder(source, root)
    cases, lines = [], []
    with source.reading():
        for line, fields in _fields(source, columns):
            if case := builder.build(line, fields):
                cases.append(case)
                lines.append(line)
    for first, again in repeated_ids(cases):
        name = brief(cases[again].id)
        source.problem(
            lines[again], f"duplicate id {name!r}, as on line {lines[first]}. Rename one."
        )
    source.raise_problems()
    if not cases:
        raise AgevalError(f"{source.path} is empty: it holds no cases. Add at least one.")
    return Golden(rename_twins(cases), source.diagnostics(), lines)


def _fields(source: Source, columns: Columns) -> Iterator[tuple[int, dict[str, Any]]]:
    """What the file says about each case, under the names of a case's fields."""
    content = read_file(source, wanted_by(columns), partial(is_case, columns=columns))
    if isinstance(content, Table):
        return fields_of_rows(source, content, columns)
    return fields_of_records(source, content, columns)
