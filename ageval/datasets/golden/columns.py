"""`--input` and `--expect`: which column or field fills which key of a case, and how."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any

from ageval.core.errors import AgevalError
from ageval.core.values import TableCell, nfc
from ageval.datasets.golden.json_files import parse_json

ColumnFlags = Sequence[str] | Mapping[str, str]  # `KEY[=COLUMN]` texts, or columns by key

WHOLE = "."  # the key that stands for the input or the output itself
# Columns with these names fill the case's field of that name, with no flag.
STANDARD_COLUMNS = ("id", "tags", "ticket", "critical", "trials", "quarantine", "checks")
_STANDARD_FIELDS = (*STANDARD_COLUMNS, "input", "expect", "stubs", "unstubbed")


@dataclass(frozen=True)
class ColumnMapping:
    """The columns that fill a case's `input` and `expect`. Each maps a key to a column's name."""

    input: dict[str, str]
    expect: dict[str, str]

    @classmethod
    def from_flags(cls, input: ColumnFlags, expect: ColumnFlags) -> "ColumnMapping":
        mapping = cls(_parse_flags("--input", input), _parse_flags("--expect", expect))
        reject_overlapping_keys(mapping.input)
        return mapping

    @property
    def names(self) -> list[str]:
        """The names of all mapped columns."""
        return [*self.input.values(), *self.expect.values()]

    def standard_fields(self, record: dict[str, Any]) -> dict[str, Any]:
        """Return the fields of a mapped record that keep the meaning which they have in a case."""
        mapped = set(map(normalize_name, self.names)) - {"id", "input"}
        unmapped = [name for name in _STANDARD_FIELDS if name not in mapped]
        return {name: record[name] for name in unmapped if name in record}


def _parse_flags(flag: str, items: ColumnFlags) -> dict[str, str]:
    if isinstance(items, Mapping):
        return dict(items)
    if isinstance(items, str):
        items = [items]
    columns: dict[str, str] = {}
    for item in items or ():
        key, equals, column = (part.strip() for part in item.partition("="))
        if not equals:
            column = key
        if not key or not column:
            raise AgevalError(f"{flag} {item!r} is incomplete. Write KEY or KEY=COLUMN.")
        if key in columns and columns[key] != column:
            raise AgevalError(f"{flag} maps two columns to the key {key!r}. Keep one.")
        columns[key] = column
    return columns


def reject_overlapping_keys(keys: Iterable[str]) -> None:
    """Raise if one input key lies inside another, as `user.name` does in `user`."""
    for outer, inner in permutations(keys, 2):
        if outer == WHOLE or inner.startswith(outer + "."):
            raise AgevalError(f"The input key {inner!r} lies inside {outer!r}. Keep one of them.")


def normalize_name(name: str) -> str:
    """Return a column's name in a form that ignores case, padding and Unicode normalization."""
    return " ".join(nfc(name).casefold().split())


def build_input(values: dict[str, Any]) -> Any:
    """Return an input from its keys. Dotted keys nest, and text under `messages` is the user's."""
    if WHOLE in values:
        return values[WHOLE]
    result: dict[str, Any] = {}
    for key, value in values.items():
        if "." in key:
            *outer_keys, last_key = key.split(".")
            parent = result
            for outer_key in outer_keys:
                parent = parent.setdefault(outer_key, {})
            parent[last_key] = value
        elif key == "messages" and isinstance(value, str):
            result[key] = _parse_messages(value)
        else:
            result[key] = value
    return result


def _parse_messages(text: str) -> Any:
    """Return the messages in a cell, which holds a JSON list of them or the user's words."""
    if text.startswith("["):
        opening = "".join(text[:40].split())
        if opening.startswith('[{"'):
            return parse_json(text)
    return [{"role": "user", "content": text}]


def expect_whole(fields: dict[str, Any], output: Any) -> None:
    """Make a case expect a whole output: a mapping key by key, and anything else by a check."""
    if isinstance(output, dict):
        fields["expect"] = {**output, **(fields.get("expect") or {})}
    else:
        add_check(fields, {"equals": output})


def expect_cell(fields: dict[str, Any], key: str, cell: TableCell) -> None:
    """Make a case expect a text that has no type, at a key or as the whole output."""
    if key != WHOLE:
        fields["expect"][key] = cell
    elif cell.startswith('{"'):
        expect_whole(fields, parse_json(cell))
    else:
        expect_whole(fields, cell)


def add_check(fields: dict[str, Any], check: dict[str, Any]) -> None:
    checks = fields.get("checks") or []
    if not isinstance(checks, list):
        checks = [checks]
    fields["checks"] = [*checks, check]
