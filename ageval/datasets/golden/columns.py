"""`--input` and `--expect`: which column or field goes to which key."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any

from ageval.core.errors import AgevalError
from ageval.core.values import TableCell, nfc
from ageval.datasets.golden.documents import parse_json

Flags = Sequence[str] | Mapping[str, str]

WHOLE = "."  # as a key: the input or the output itself
# These are read without being mapped.
NOTES = ("id", "tags", "ticket", "critical", "trials", "quarantine", "checks")
_KEPT = (*NOTES, "input", "expect", "stubs", "unstubbed")


@dataclass(frozen=True)
class Columns:
    """The columns that fill a case's `input` and `expect`: each key, with its column's name."""

    input: dict[str, str]
    expect: dict[str, str]

    @classmethod
    def from_flags(cls, input: Flags, expect: Flags) -> "Columns":
        columns = cls(_parse("--input", input), _parse("--expect", expect))
        refuse_overlap(columns.input)
        return columns

    @property
    def names(self) -> list[str]:
        return [*self.input.values(), *self.expect.values()]

    def own_fields(self, record: dict[str, Any]) -> dict[str, Any]:
        """Return the fields of a mapped record that keep the meaning which they have in a case."""
        taken = set(map(folded, self.names)) - {"id", "input"}
        return {name: record[name] for name in _KEPT if name in record and name not in taken}


def _parse(flag: str, items: Flags) -> dict[str, str]:
    if isinstance(items, Mapping):
        return dict(items)
    columns: dict[str, str] = {}
    for item in [items] if isinstance(items, str) else items or ():
        key, equals, column = (part.strip() for part in item.partition("="))
        if not key or (equals and not column):
            raise AgevalError(f"{flag} {item!r} is incomplete. Write KEY or KEY=COLUMN.")
        if columns.setdefault(key, column or key) != (column or key):
            raise AgevalError(f"{flag} maps two columns to the key {key!r}. Keep one.")
    return columns


def refuse_overlap(keys: Iterable[str]) -> None:
    for outer, inner in permutations(keys, 2):
        if outer == WHOLE or inner.startswith(outer + "."):
            raise AgevalError(f"The input key {inner!r} lies inside {outer!r}. Keep one of them.")


def folded(name: str) -> str:
    """A column's name without its case, padding and Unicode form."""
    return " ".join(nfc(name).casefold().split())


def input_from(values: dict[str, Any]) -> Any:
    """An input from its keys: dotted ones nest, and text under `messages` is the user's message."""
    if WHOLE in values:
        return values[WHOLE]
    result: dict[str, Any] = {}
    for key, value in values.items():
        holder = result
        if "." in key:
            *outer, key = key.split(".")
            for name in outer:
                holder = holder.setdefault(name, {})
        elif key == "messages" and isinstance(value, str):
            value = _messages(value)
        holder[key] = value
    return result


def _messages(text: str) -> Any:
    if text.startswith("[") and "".join(text[:40].split()).startswith('[{"'):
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
    if key == WHOLE:
        expect_whole(fields, parse_json(cell) if cell.startswith('{"') else cell)
    else:
        fields["expect"][key] = cell


def add_check(fields: dict[str, Any], check: dict[str, Any]) -> None:
    checks = fields.get("checks") or []
    fields["checks"] = [*(checks if isinstance(checks, list) else [checks]), check]
