"""A table's header: what each column means, and so what each row says."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from ageval.errors import AgevalError, suggest
from ageval.golden.columns import (
    NOTES,
    WHOLE,
    Columns,
    expect_whole,
    folded,
    input_from,
    refuse_overlap,
)
from ageval.golden.documents import parse_json
from ageval.golden.foreign import DEEPEVAL, INSPECT, LANGSMITH, UNUSED
from ageval.values import Cell, brief, plural

_FLAGS = "Name the columns with --input KEY[=COLUMN] and --expect KEY[=COLUMN]."
_WHOLE_OUTPUT = ("expect", DEEPEVAL.output, INSPECT.output)
_PASSED_OVER = {"", "meta", "note", "notes", DEEPEVAL.meta} | {
    name for layout in (DEEPEVAL, INSPECT, LANGSMITH) for name in layout.others.split()
}
# Holds a formula's place until its result is known. No cell can hold a zero character.
FORMULA = "\0"

_TRUTH = dict.fromkeys(("true", "yes", "y", "1", "x"), True) | dict.fromkeys(
    ("false", "no", "n", "0"), False
)


def holds_columns(cells: list[str], columns: Columns) -> bool:
    names = set(map(folded, cells))
    has_input = bool(columns.input or _own_columns(cells).input)
    return has_input and all(folded(name) in names for name in columns.names)


def missing_columns(rows: list[tuple[int, list[str]]], columns: Columns) -> tuple[int, str]:
    """The line that is most like a header, and what it lacks."""
    wanted = {folded(name): name for name in columns.names}

    def likeness(row: tuple[int, list[str]]) -> tuple[int, bool, int]:
        names = set(map(folded, row[1])) - {""}
        return len(names & wanted.keys()), len(names) > 1, -row[0]

    line, cells = max(rows, key=likeness)
    shown = [brief(cell.strip(), 40) for cell in cells if cell.strip()]
    absent = [name for key, name in wanted.items() if key not in map(folded, cells)]
    if absent:
        return line, " ".join(f"no column {name!r}. {suggest(name, shown)}" for name in absent)
    return line, f"no column is the input: there are {', '.join(shown[:20])}. {_FLAGS}"


def _own_columns(cells: list[str]) -> Columns:
    """The columns whose names say what they are: `input.KEY`, `expect.KEY` and other tools'."""
    inputs = _prefixed(cells, "input.") | _whole(cells, ("input",))
    expects = _prefixed(cells, "expect.") | _whole(cells, _WHOLE_OUTPUT)
    if inputs:
        return Columns(inputs, expects)
    inputs = _prefixed(cells, "input_")  # as LangSmith exports them
    return Columns(inputs, expects | (_prefixed(cells, "output_") if inputs else {}))


def _prefixed(cells: list[str], prefix: str) -> dict[str, str]:
    named = (cell.strip() for cell in cells if folded(cell).startswith(prefix))
    return {name[len(prefix) :]: name for name in named if re.fullmatch(r"[^,;\t]+", name)}


def _whole(cells: list[str], names: tuple[str, ...]) -> dict[str, str]:
    return next(({WHOLE: cell} for name in names for cell in cells if folded(cell) == name), {})


class Header:
    def __init__(self, cells: list[str], flags: Columns) -> None:
        self._names = [folded(cell) for cell in cells]
        own = _own_columns(cells)
        taken = set(map(folded, flags.names))
        free = {key: name for key, name in own.expect.items() if folded(name) not in taken}
        columns = Columns(flags.input or own.input, flags.expect or free)
        refuse_overlap(columns.input)
        self._inputs = {key: self._index(name) for key, name in columns.input.items()}
        self._expects = {key: self._index(name) for key, name in columns.expect.items()}
        self._notes = {
            name: self._index(name)
            for name in NOTES
            if name in self._names and (name == "id" or name not in taken)
        }
        if not flags.names and "id" not in self._notes and DEEPEVAL.id in self._names:
            self._notes["id"] = self._index(DEEPEVAL.id)
        self._unused = [at for at, name in enumerate(self._names) if name in UNUSED and not taken]
        self._used = {*self._inputs.values(), *self._expects.values(), *self._notes.values()}
        self._least = max(self._used) + 1
        self._most = max(index for index, name in enumerate(self._names) if name) + 1
        if not flags.names:
            self._refuse_unknown(cells)

    def _index(self, name: str) -> int:
        if self._names.count(folded(name)) > 1:
            raise AgevalError(f"two columns are named {name.strip()!r}. Rename or remove one.")
        return self._names.index(folded(name))

    def _refuse_unknown(self, cells: list[str]) -> None:
        """Without flags, a column that is passed over could be a misspelt expectation."""
        unknown = [
            repr(brief(cells[index].strip()))
            for index, name in enumerate(self._names)
            if index not in self._used
            and name not in _PASSED_OVER
            and not name.startswith("metadata")
        ]
        if unknown:
            raise AgevalError(
                f"unknown column {', '.join(unknown)}. "
                f"Without flags, a column is called input.KEY or expect.KEY. {_FLAGS}"
            )

    def doubts(self, cells: list[str]) -> Iterator[str]:
        """Warnings about a row that was read."""
        if not any(cells[at].strip() for at in self._inputs.values()):
            yield "the input is empty. If the row is no case (a total, say), remove it."
        for at in self._unused:
            if "".join(cells[at : at + 1]).strip():
                yield UNUSED[self._names[at]]

    def read(self, cells: list[str]) -> dict[str, Any] | None:
        """The fields of a row's case, or None if the row is empty."""
        if any(cell == FORMULA and at in self._used for at, cell in enumerate(cells)):
            raise AgevalError("a formula has no saved result. Open and save the workbook.")
        if not "".join(cells).replace(FORMULA, "").strip():
            return None
        if len(cells) < self._least or "".join(cells[self._most :]).strip():
            raise AgevalError(
                f"the row has {plural(len(cells), 'cell')} and the header has {self._most}. "
                "Give each column one cell, and put a cell that holds the separator in quotes."
            )
        expect = {k: Cell(text) for k, at in self._expects.items() if (text := cells[at].strip())}
        fields = {"input": input_from({k: cells[at] for k, at in self._inputs.items()})}
        for name, at in self._notes.items():
            if text := cells[at].strip():
                fields[name] = _NOTE_READERS.get(name, str)(text)
        fields["expect"] = expect
        if WHOLE in expect:
            whole = expect.pop(WHOLE)
            expect_whole(fields, parse_json(whole) if whole.startswith('{"') else whole)
        return fields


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
    "critical": lambda text: _TRUTH.get(text.lower(), text),
}
