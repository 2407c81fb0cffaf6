"""The fields of a record that are redacted: all that can hold text and are not marked `Safe`."""

from collections.abc import Iterator
from dataclasses import is_dataclass
from functools import cache
from types import NoneType
from typing import Any, Literal, get_args, get_origin, get_type_hints

from ageval.core.records import SAFE
from ageval.core.values import as_list


def users_data(record: Any) -> Iterator[tuple[Any, str]]:
    """Each record and field that can hold a user's values, in this record or one inside it."""
    for name in _unsafe_fields(record.__class__):
        value = getattr(record, name)
        items = value.values() if isinstance(value, dict) else as_list(value)
        if inner := [item for item in items if is_dataclass(item)]:
            for item in inner:
                yield from users_data(item)
        elif value:
            yield record, name


@cache
def _unsafe_fields(kind: type) -> list[str]:
    hints = get_type_hints(kind, include_extras=True)
    return [name for name, hint in hints.items() if _can_hold_text(hint)]


def _can_hold_text(hint: Any) -> bool:
    parts = get_args(hint)
    if SAFE in parts or get_origin(hint) is Literal:
        return False
    if parts:
        return any(map(_can_hold_text, parts))
    return hint not in (int, float, bool, NoneType, ...)
