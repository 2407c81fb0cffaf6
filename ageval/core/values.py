"""Users' values as plain data: converting, copying, hashing, finding, comparing and showing them.

*Plain data* is what JSON can hold: mappings with text keys, lists, text, finite numbers, booleans
and None. `to_plain` turns any object into it, and ageval stores and compares only this form.

`to_plain` and `safe_copy` run many times for each attempt. Their shortcuts for the commonest types
are deliberate, and the benchmarks depend on them.
"""

import copy
import dataclasses
import json
import math
import re
import unicodedata
from collections import deque
from collections.abc import Callable, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from hashlib import blake2b
from pathlib import PurePath
from threading import Lock
from typing import Any, ClassVar, Final
from uuid import UUID

from pydantic import BaseModel

from ageval.core.text import clip, cut_around_difference

MISSING: Final[Any] = object()  # what `lookup` returns where there is no value, not even None
MAX_DEPTH = 64  # anything that is nested deeper becomes "<nested>"

# The role of each type of LangChain message whose type is not its role.
_ROLES = {"ai": "assistant", "AIMessageChunk": "assistant", "human": "user"}
_BLOCK_ID_KEYS = ("id", "call_id", "tool_use_id")
_MEMORY_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_NUMBER = re.compile(r"[+-]?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?")

_sorted_json = json.JSONEncoder(ensure_ascii=False, sort_keys=True, separators=(",", ":")).encode
_seen_message_types: set[type] = set()  # LangChain's own, which `to_plain` has a shortcut for
_hidden_names_lock = Lock()


class TableCell(str):
    """An expectation read from a table, where `3`, `TRUE` and `[1]` have no type of their own."""

    __slots__ = ()


class HiddenKey(str):
    """The name of a field that its class hides from `repr` or from dumps, so that it is redacted.

    It equals the plain name, so checks and digests see no difference. JSON forgets the mark, and
    pickling and copying keep it.
    """

    __slots__ = ()
    # Every such name so far, as it looks in JSON, so that encoded data can be searched for them.
    names: ClassVar[frozenset[bytes]] = frozenset()

    def __new__(cls, name: str) -> "HiddenKey":
        with _hidden_names_lock:
            cls.names |= {f'"{name}":'.encode()}
        return super().__new__(cls, name)


@dataclasses.dataclass(frozen=True)
class SharedValue:
    """A value that `safe_copy` passes on uncopied, so that its owner sees what is done to it."""

    value: Any


def nfc(text: str) -> str:
    """Return a text in Unicode's composed form, so that texts that look the same are equal."""
    return unicodedata.normalize("NFC", text)


# Converting


def to_plain(value: Any, _ancestors: tuple[int, ...] = ()) -> Any:
    """Return a readable snapshot of any object as plain data.

    It leaves out what differs from run to run, such as message ids and memory addresses.
    `_ancestors` holds the ids of the containers around the value, to detect a cycle.
    """
    value_type: type = type(value)
    if value_type is str:
        # Anything else may hold a lone surrogate, which cannot be written as UTF-8.
        is_safe = value.isascii() or value.isprintable()
        return value if is_safe else value.encode(errors="backslashreplace").decode()
    if value is None or value_type is int or value_type is bool:
        return value
    if value_type is dict and _is_all_ascii(value):  # as most messages are
        return value.copy()
    if value_type in _seen_message_types and (message := _text_only_message(value.__dict__)):
        return message

    # This comes after the shortcuts because `id` calls every audit hook, which is slow.
    identity = id(value)
    if identity in _ancestors or len(_ancestors) > MAX_DEPTH:
        return "<nested>"
    ancestors = (*_ancestors, identity)

    # Most keys and items are ASCII text, for which the recursive call would be the main cost.
    if value_type is dict:
        return {
            key if type(key) is str and key.isascii() else to_plain_key(key): (
                item if type(item) is str and item.isascii() else to_plain(item, ancestors)
            )
            for key, item in value.items()
        }
    if value_type is list:
        return [
            item if type(item) is str and item.isascii() else to_plain(item, ancestors)
            for item in value
        ]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    try:
        return to_plain(_converter_for(value_type)(value), ancestors)
    except Exception:  # the object's own code failed, and its case must still be recorded
        return f"<{value_type.__name__}>"


def to_plain_key(key: Any) -> str:
    """Return any key of a mapping as text."""
    if type(key) is HiddenKey:
        return key
    plain_key = to_plain(key)
    return plain_key if isinstance(plain_key, str) else _sorted_json(plain_key)


def _is_all_ascii(mapping: dict[Any, Any]) -> bool:
    for key, item in mapping.items():
        if not (type(item) is str and type(key) is str and item.isascii() and key.isascii()):
            return False
    return True


@lru_cache(maxsize=512)
def _converter_for(value_type: type) -> Callable[[Any], Any]:
    """Return the function that takes an object of this type one step towards plain data."""
    if _is_message_type(value_type):
        if value_type.__module__.startswith("langchain_core."):
            _seen_message_types.add(value_type)
        return _convert_message
    if issubclass(value_type, BaseModel):
        return lambda model: mark_hidden_fields(value_type, dict(model))
    if dataclasses.is_dataclass(value_type):
        names = [field.name for field in dataclasses.fields(value_type)]

        def convert_dataclass(instance: Any) -> dict[str, Any]:
            return mark_hidden_fields(value_type, {name: getattr(instance, name) for name in names})

        return convert_dataclass
    for types, convert in _CONVERTERS:
        if issubclass(value_type, types):
            return convert
    return _convert_unknown


def _convert_set(items: Any) -> list[Any]:
    """Return a set's items in a fixed order: the numbers, and then the rest by their JSON."""

    def order(item: Any) -> tuple[float, str]:
        return (item, "") if isinstance(item, int | float) else (math.inf, _sorted_json(item))

    return sorted(map(to_plain, items), key=order)


def _convert_unknown(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's arrays and scalars
        return value.tolist()
    return _MEMORY_ADDRESS.sub("", repr(value))


# The first entry that fits a type is used.
_CONVERTERS: tuple[tuple[Any, Callable[[Any], Any]], ...] = (
    (Enum, lambda member: member.value),
    (str, lambda text: text[:]),  # a slice is a true `str`, whatever the subclass's `__str__` does
    (int, int),
    (Mapping, dict),
    ((list, tuple, deque), list),
    ((set, frozenset), _convert_set),
    ((date, time), lambda moment: moment.isoformat()),
    ((Decimal, UUID, PurePath, timedelta), str),
    (bytes, lambda data: data.decode(errors="backslashreplace")),
)


def _is_message_type(value_type: type) -> bool:
    # Recognized by its fields, so that reading stored runs never imports LangChain.
    if not issubclass(value_type, BaseModel):
        return False
    return value_type.model_fields.keys() >= {"additional_kwargs", "content"}


def _convert_message(message: Any) -> dict[str, Any]:
    """Return a LangChain message's role and content, and any name, tool calls and refusal."""
    fields = message.__dict__
    role = fields.get("role") or _ROLES.get(fields["type"], fields["type"])
    content = fields["content"]
    if isinstance(content, list):
        content = [_without_ids(block) for block in content]
    result = {"role": role, "content": content}
    if fields.get("name"):
        result["name"] = message.name
    if calls := fields.get("tool_calls"):
        result["tool_calls"] = [{"name": call["name"], "args": call["args"]} for call in calls]
    if refusal := fields["additional_kwargs"].get("refusal"):
        result["refusal"] = refusal
    elif (fields.get("response_metadata") or {}).get("stop_reason") == "refusal":
        result["refusal"] = "stop_reason: refusal"
    return result


def _text_only_message(fields: dict[str, Any]) -> dict[str, str] | None:
    """Return a message's snapshot if it holds only a role and a text, and otherwise None.

    This is a shortcut for `_convert_message`. A model's history has dozens of such messages.
    """
    role = _ROLES.get(fields["type"])
    content = fields["content"]
    if not (role and type(content) is str and (content.isascii() or content.isprintable())):
        return None
    if fields["additional_kwargs"] or fields.get("response_metadata"):
        return None
    if fields.get("tool_calls") or fields.get("name"):
        return None
    return {"role": role, "content": content}


def _without_ids(block: Any) -> Any:
    if not isinstance(block, dict):
        return block
    return {key: item for key, item in block.items() if key not in _BLOCK_ID_KEYS}


def mark_hidden_fields(value_type: type, fields: dict[str, Any]) -> dict[str, Any]:
    """Return an object's fields, with a `HiddenKey` for the name of each that its class hides."""
    hidden = hidden_keys(value_type)
    if not hidden:
        return fields
    return {hidden.get(name, name): item for name, item in fields.items()}


@lru_cache(maxsize=512)
def hidden_keys(value_type: type) -> dict[str, str]:
    """Return a `HiddenKey` for each field that a model or a dataclass hides, by its plain name."""
    if _is_message_type(value_type):  # a message hides fields only to be brief
        return {}
    fields: dict[str, Any]
    if issubclass(value_type, BaseModel):
        fields = value_type.model_fields
    else:
        dataclass_fields = getattr(value_type, "__dataclass_fields__", {})
        fields = dataclass_fields | vars(value_type).get("__pydantic_fields__", {})
    return {
        name: HiddenKey(name)
        for name, field in fields.items()
        if not field.repr or getattr(field, "exclude", False)
    }


def as_list(value: Any) -> list[Any]:
    """Return as a list something that may be given as a list, as its only item, or as None."""
    if isinstance(value, list | tuple):
        return list(value)
    return [] if value is None else [value]


# Copying


def safe_copy(value: Any) -> Any:
    """Return a deep copy that a target may change freely.

    What cannot be copied, such as a lock, is shared.
    """
    value_type = type(value)
    if value_type is str or value_type is int or value is None:
        return value
    if value_type is dict:
        return {key: item if type(item) is str else safe_copy(item) for key, item in value.items()}
    if value_type is list:
        return [safe_copy(item) for item in value]
    if value_type is SharedValue:
        return value.value
    try:
        return copy.deepcopy(value)
    except (TypeError, copy.Error):
        return value


# Hashing


def canonical_json(value: Any) -> str:
    """Return plain data as JSON that does not depend on the order of keys or the Unicode form."""
    return nfc(_sorted_json(value))


def digest(value: Any, size: int = 6) -> str:
    """Return a hash of plain data, `size` bytes long, in hexadecimal. Stored files hold these."""
    return blake2b(canonical_json(value).encode(), digest_size=size).hexdigest()


# Finding and comparing


def lookup(value: Any, path: str) -> Any:
    """Return the item of plain data at a dotted path such as `messages.-1.content`, or `MISSING`.

    A key that itself contains dots is tried before the path is split.
    """
    if isinstance(value, dict):
        if path in value:
            return value[path]
        value = {nfc(key): item for key, item in value.items()}
        path = nfc(path)
        if path in value:
            return value[path]
    head, dot, rest = path.partition(".")
    if isinstance(value, dict):
        item = value.get(head, MISSING)
    elif isinstance(value, list) and re.fullmatch(r"-?\d+", head):
        index = int(head)
        item = value[index] if -len(value) <= index < len(value) else MISSING
    else:
        return MISSING
    return lookup(item, rest) if dot else item


def values_match(expected: Any, actual: Any) -> bool:
    """Return whether plain data is what was expected.

    Unicode forms are ignored, and `true` does not match 1. Text matches only text, except that a
    `TableCell` also matches the value that it spells.
    """
    if isinstance(expected, TableCell) and not isinstance(actual, str):
        return _cell_matches(expected.strip(), actual)
    if isinstance(expected, str) and not isinstance(expected, Enum):
        return isinstance(actual, str) and (expected == actual or nfc(expected) == nfc(actual))
    if isinstance(expected, dict) and isinstance(actual, dict):
        expected_items = {nfc(to_plain_key(key)): item for key, item in expected.items()}
        actual_items = {nfc(key): item for key, item in actual.items()}
        if expected_items.keys() != actual_items.keys():
            return False
        return all(values_match(item, actual_items[key]) for key, item in expected_items.items())
    if isinstance(expected, list) and isinstance(actual, list):
        return len(expected) == len(actual) and all(map(values_match, expected, actual))
    if expected is None or type(expected) in (bool, int, float, dict, list):
        return isinstance(expected, bool) == isinstance(actual, bool) and bool(expected == actual)
    return values_match(to_plain(expected), actual)


def _cell_matches(text: str, actual: Any) -> bool:
    if actual is None or isinstance(actual, bool):
        return text.lower() == json.dumps(actual)
    if isinstance(actual, int | float):
        return bool(_NUMBER.fullmatch(text)) and Decimal(text) == Decimal(str(actual))
    try:
        return values_match(json.loads(text), actual)
    except ValueError:
        return False


# Showing


def brief(value: Any, limit: int = 80) -> str:
    """Return plain data on one line of at most `limit` characters, for a person to read.

    A text is shown without quotes, unless that would hide that it is empty, padded or unprintable.
    """
    return clip(_on_one_line(value), limit)


def brief_pair(old: Any, new: Any, limit: int = 80) -> tuple[str, str]:
    """Return two values as `brief` does, cut around their difference. `MISSING` is "nothing"."""
    before, after = (
        "nothing" if value is MISSING else _on_one_line(value, sort_keys=True)
        for value in (old, new)
    )
    return cut_around_difference(before, after, limit)


def _on_one_line(value: Any, sort_keys: bool = False) -> str:
    if isinstance(value, str) and value and value == value.strip() and value.isprintable():
        return str(value)
    return json.dumps(value, ensure_ascii=False, default=str, sort_keys=sort_keys)


def format_call(name: str, args: Any) -> str:
    """Return a call as `refund(amount=79)`, or as its name alone if it has no arguments."""
    if args is None or args == {}:
        return name
    if not isinstance(args, dict):
        return f"{name}({canonical_json(args)})"
    pairs = [f"{key}={canonical_json(value)}" for key, value in sorted(args.items())]
    return f"{name}({', '.join(pairs)})"


def format_dollars(amount: float) -> str:
    """Return an amount to the cent, or to three significant figures if that says more."""
    places = 2
    if amount > 0:
        places = max(places, 2 - math.floor(math.log10(amount)))
    return f"${amount:,.{places}f}"


def plural(count: float, noun: str) -> str:
    """Return a count with its noun, such as "1 case" or "1,200 cases"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
