"""The cases that a command works on: read, given the project's checks, and selected."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ageval.core.cases import Case
from ageval.core.diagnostics import Diagnostic
from ageval.core.errors import AgevalError, suggest
from ageval.core.settings import Project
from ageval.core.values import nfc
from ageval.datasets.golden import Golden, read_golden, unique_ids

# The codes of the doubts that reading a file can raise. Reading it again settles them anew.
FILE_DOUBTS = (
    *("assertion_dropped", "input_incomplete", "sheet_not_read"),
    *("row_taken_as_header", "spreadsheet_error"),
)


@dataclass(frozen=True)
class Selection:
    """What `--tag`, `--case` and `--limit` ask for. It is false if they ask for nothing."""

    tags: Sequence[str] = ()
    ids: Sequence[str] = ()
    limit: int | None = None

    def __bool__(self) -> bool:
        return bool(self.tags or self.ids or self.limit)

    def apply(self, cases: list[Case]) -> list[Case]:
        if not self:
            return cases
        ids = _known("case", self.ids, {case.id for case in cases})
        tags = _known("tag", self.tags, {tag for case in cases for tag in case.tags})
        chosen = [c for c in cases if c.id in ids or tags.intersection(c.tags) or not (ids or tags)]
        return chosen[: self.limit]


def _known(noun: str, names: Sequence[str], known: set[str]) -> set[str]:
    for name in names:
        if nfc(name) not in known:
            raise AgevalError(f"There is no {noun} {name!r}. {suggest(name, known)}")
    return set(map(nfc, names))


@dataclass(frozen=True)
class GoldenSet:
    """The selected cases, with the file that they came from and its diagnostics."""

    cases: list[Case] | None = None  # None: both sides are stored, or the user gave none
    selection: Selection = field(default_factory=Selection)
    diagnostics: Sequence[Diagnostic] = ()
    path: Path | None = None  # of its file

    def required(self) -> list[Case]:
        if self.cases is None:
            raise AgevalError('No cases. Pass --cases FILE, or set cases = "FILE" in ageval.toml.')
        return self.cases


def read_in_project(
    path: Path, project: Project, input: Sequence[str], expect: Sequence[str], encoding: str | None
) -> Golden:
    """The project's mapping describes its own file, or any file if it names none."""
    settings = project.settings
    if not settings.cases or (project.root / settings.cases).resolve() == path.resolve():
        input, expect = input or settings.input, expect or settings.expect
        encoding = encoding or settings.encoding
    return read_golden(
        path, input=input, expect=expect, encoding=encoding or "utf-8", root=project.root
    )


def golden_set(
    source: str | os.PathLike[str] | Iterable[Case | Mapping[str, Any]] | None,
    project: Project,
    selection: Selection | None = None,
    *,
    input: Sequence[str] = (),
    expect: Sequence[str] = (),
    encoding: str | None = None,
) -> GoldenSet:
    """From a file, from cases, or else from the project's own file."""
    settings, selection = project.settings, selection or Selection()
    own = project.root / settings.cases if settings.cases else None
    source = own if source is None else source
    if source is None:
        return GoldenSet(None, selection)
    diagnostics: list[Diagnostic] = []
    path = None
    if isinstance(source, str | os.PathLike):
        golden = read_in_project(path := Path(source), project, input, expect, encoding)
        cases, diagnostics = golden.cases, golden.diagnostics
    elif isinstance(source, Case | Mapping):
        raise AgevalError("Give the cases as a list, even if there is only one: [case].")
    else:
        given = [each if isinstance(each, Case) else Case(**each) for each in source]
        cases = unique_ids(given)
        diagnostics = list(dict.fromkeys(each for case in given for each in case.file_doubts))
    cases = selection.apply(cases)
    if settings.checks:
        cases = [replace(case, checks=(*case.checks, *settings.checks)) for case in cases]
    return GoldenSet(cases, selection, diagnostics, path)
