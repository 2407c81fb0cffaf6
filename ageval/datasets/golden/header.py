"""A table's header: what each column means, and so what each row says."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from ageval.core.diagnostics import Diagnostic, note
from ageval.core.errors import AgevalError
from ageval.core.values import TableCell, brief
from ageval.datasets.golden import promptfoo
from ageval.datasets.golden.asides import data_rows
from ageval.datasets.golden.columns import (
    NOTES,
    WHOLE,
    Columns,
    expect_cell,
    folded,
    input_from,
    refuse_overlap,
)
from ageval.datasets.golden.documents import parse_json
from ageval.datasets.golden.foreign import (
    ASSERTING,
    CHOICES_DROPPED,
    DEEPEVAL,
    INSPECT,
    LANGSMITH,
    add_assertions,
)
from ageval.datasets.golden.source import Report, Source
from ageval.datasets.golden.tables import Table, Wanted, ragged

_FLAGS = "Name the columns with --input KEY[=COLUMN] and --expect KEY[=COLUMN]."
_POSITIONS = "With no header, a COLUMN is a position, from 0."
_EMPTY_INPUT = "the input is empty. If the row is no case (a total, say), remove it."
_WHOLE_OUTPUT = ("expect", DEEPEVAL.output, INSPECT.output)
_PASSED_OVER = {"", "meta", "note", "notes", DEEPEVAL.meta} | {
    name for layout in (DEEPEVAL, INSPECT, LANGSMITH) for name in layout.others.split()
}

_TRUTH = dict.fromkeys(("true", "yes", "y", "1", "x"), True) | dict.fromkeys(
    ("false", "no", "n", "0"), False
)


def wanted_by(flags: Columns) -> Wanted:
    def has_input(names: list[str]) -> bool:
        return bool(flags.input or _own_columns(names).input)

    return Wanted(flags.names, f"{_FLAGS} {_POSITIONS}", has_input)


def fields_of_rows(
    source: Source, table: Table, flags: Columns
) -> Iterator[tuple[int, dict[str, Any]]]:
    try:
        header = Header(table, flags)
    except AgevalError as error:
        source.give_up(table.line, str(error))
    for line, cells in data_rows(source, table, header.inputs.values(), header.used):
        try:
            yield line, header.read(cells, partial(source.report, line))
        except AgevalError as error:
            source.problem(line, str(error))


def _own_columns(cells: list[str]) -> Columns:
    """The columns whose names say what they are: `input.KEY`, `expect.KEY` and other tools'."""
    inputs = _prefixed(cells, "input.") | _whole(cells, ("input",))
    expects = _prefixed(cells, "expect.") | _whole(cells, _WHOLE_OUTPUT)
    if _whole(cells, (LANGSMITH.input,)):
        expects = _whole(cells, (LANGSMITH.output,)) | expects
    if inputs:
        return Columns(inputs, expects)
    if any(map(promptfoo.holds_assertions, cells)):  # the other columns are its variables
        names = (cell.strip() for cell in cells if folded(cell) not in NOTES)
        return Columns({name: name for name in names if name and name[:2] != "__"}, {})
    inputs = _prefixed(cells, "input_")  # as LangSmith exports them
    return Columns(inputs, expects | (_prefixed(cells, "output_") if inputs else {}))


def _prefixed(cells: list[str], prefix: str) -> dict[str, str]:
    named = (cell.strip() for cell in cells if folded(cell).startswith(prefix))
    return {name[len(prefix) :]: name for name in named if re.fullmatch(r"[^,;\t]+", name)}


def _whole(cells: list[str], names: tuple[str, ...]) -> dict[str, str]:
    return next(({WHOLE: cell} for name in names for cell in cells if folded(cell) == name), {})


class Header:
    """Which columns fill which fields of a case."""

    def __init__(self, table: Table, flags: Columns) -> None:
        self._names = [folded(cell) for cell in table.names]
        own = _own_columns(table.names)
        taken = set(map(folded, flags.names))
        free = {key: name for key, name in own.expect.items() if folded(name) not in taken}
        columns = Columns(flags.input or own.input, flags.expect or free)
        refuse_overlap(columns.input)
        self.inputs = {key: table.index(name) for key, name in columns.input.items()}
        expects = {table.index(name): key for key, name in columns.expect.items()}
        self._assertions = self._assertion_keys(expects)
        self._expects = {
            key: at
            for key, name in columns.expect.items()
            if (at := table.index(name)) not in self._assertions
        }
        self._notes = {
            name: table.index(name)
            for name in NOTES
            if name in self._names and (name == "id" or name not in taken)
        }
        if not flags.names and DEEPEVAL.id in set(self._names) - set(map(folded, own.names)):
            self._notes.setdefault("id", table.index(DEEPEVAL.id))
        spare = set(self._names) - set(map(folded, columns.names))
        self._asserting = {name: table.index(name) for name in ASSERTING if name in spare}
        self._unused = self._unused_columns(taken)
        mapped = (self.inputs, self._expects, self._notes)
        self.used = {*self._assertions, *(at for each in mapped for at in each.values())}
        self._least = max(self.used) + 1
        self._most = max(index for index, name in enumerate(self._names) if name) + 1
        if not flags.names:
            self._refuse_unknown(table.names)

    def _assertion_keys(self, expects: dict[int, str]) -> dict[int, str]:
        """promptfoo's columns, each with the key that it checks. One flag speaks for them all."""
        found = [at for at, name in enumerate(self._names) if promptfoo.holds_assertions(name)]
        keys = [expects[at] for at in found if at in expects]
        return {at: expects.get(at, keys[0] if keys else WHOLE) for at in found}

    def _unused_columns(self, taken: set[str]) -> dict[int, Diagnostic]:
        """Return the columns that another tool would act on, each with what to say of it."""
        unused = {}
        for at, name in enumerate(self._names):
            if name in taken or at in self.inputs.values():
                continue
            if name == "choices" and INSPECT.input in self._names:
                unused[at] = CHOICES_DROPPED
            elif self._assertions and (diagnostic := promptfoo.about_column(name)):
                unused[at] = diagnostic
        return unused

    def _refuse_unknown(self, cells: list[str]) -> None:
        """Without flags, a column that is passed over could be a misspelt expectation."""
        unknown = [
            repr(brief(cells[index].strip()))
            for index, name in enumerate(self._names)
            if index not in self.used
            and name not in _PASSED_OVER
            and not name.startswith("metadata")
            and not (self._assertions and name.startswith("__") and "expect" not in name)
        ]
        if unknown:
            raise AgevalError(
                f"unknown column {', '.join(unknown)}. "
                f"Without flags, a column is called input.KEY or expect.KEY. {_FLAGS}"
            )

    def read(self, cells: list[str], report: Report) -> dict[str, Any]:
        """The fields of a row's case."""
        if len(cells) < self._least or "".join(cells[self._most :]).strip():
            raise AgevalError(ragged(cells, self._most))
        fields = {"input": input_from({k: cells[at] for k, at in self.inputs.items()})}
        for name, at in self._notes.items():
            if text := cells[at].strip():
                fields[name] = _NOTE_READERS.get(name, str)(text)
        fields["expect"] = {}
        for key, at in self._expects.items():
            if text := cells[at].strip():
                expect_cell(fields, key, TableCell(text))
        for at, key in self._assertions.items():
            if text := cells[at].strip():
                promptfoo.add_cell(fields, key, text, report)
        if self._asserting:
            record = {name: _data_in(_cell(cells, at)) for name, at in self._asserting.items()}
            add_assertions(fields, record, report)
        for diagnostic in self._diagnostics(cells):
            report(diagnostic)
        return fields

    def _diagnostics(self, cells: list[str]) -> Iterator[Diagnostic]:
        if not any(cells[at].strip() for at in self.inputs.values()):
            yield note("empty_input", _EMPTY_INPUT)
        for at, diagnostic in self._unused.items():
            if _cell(cells, at):
                yield diagnostic


def _cell(cells: list[str], at: int) -> str:
    return cells[at].strip() if at < len(cells) else ""


def _data_in(text: str) -> Any:
    """Return the JSON in a cell, or else its text."""
    try:
        return parse_json(text)
    except AgevalError:
        return text


def _tags(text: str) -> Any:
    if text.startswith('["') or text == "[]":
        return parse_json(text)
    return [tag.strip() for tag in re.split("[,;]", text) if tag.strip()]


def _checks(text: str) -> Any:
    checks = parse_json(text)
    return [checks] if isinstance(checks, dict) else checks


_NOTE_READERS: dict[str, Callable[[str], Any]] = {
    "tags": _tags,
    "checks": _checks,
    "trials": lambda text: int(text) if re.fullmatch(r"\d{1,9}", text) else text,
    "critical": lambda text: _TRUTH.get(text.lower(), text),
}
