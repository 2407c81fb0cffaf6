"""Users' values as plain JSON data: converting, copying, finding, comparing and showing them."""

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

MISSING: Final[Any] = object()
MAX_DEPTH = 64

_naming = Lock()
_message_kinds: set[type] = set()  # those of LangChain that have been seen
_ROLES = {"ai": "assistant", "AIMessageChunk": "assistant", "human": "user"}
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_NUMBER = re.compile(r"[+-]?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?")
_sorted_json = json.JSONEncoder(ensure_ascii=False, sort_keys=True, separators=(",", ":")).encode


class TableCell(str):
    """An expectation read from a table, where `3`, `TRUE` and `[1]` have no type of their own."""

    __slots__ = ()


class HiddenKey(str):
    """The name of a field that its class hides from `repr` or from dumps, so that it is redacted.

    It equals the plain name, so checks and digests see no difference. JSON forgets the mark, and
    pickling and copying keep it.
    """

    __slots__ = ()
    names: ClassVar[frozenset[bytes]] = frozenset()  # each one seen so far, as JSON has it

    def __new__(cls, name: str) -> "HiddenKey":
        with _naming:
            cls.names |= {f'"{name}":'.encode()}
        return super().__new__(cls, name)


@dataclasses.dataclass(frozen=True)
class SharedValue:
    """A value that `fresh` hands on as it is, so that its owner sees what is done to it."""

    value: Any


def nfc(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def to_plain(value: Any, _within: tuple[int, ...] = ()) -> Any:
    """A readable JSON snapshot of any object, without message ids or memory addresses."""
    kind: type = type(value)
    if kind is str:
        # A lone surrogate cannot be written as UTF-8.
        safe = value.isascii() or value.isprintable()
        return value if safe else value.encode(errors="backslashreplace").decode()
    if value is None or kind is int or kind is bool:
        return value
    if kind is dict and _all_ascii(value):  # as most messages are
        return value.copy()
    if kind in _message_kinds and (quick := _only_text(value.__dict__)):
        return quick
    # `id` is slow while files are watched, as it calls every audit hook.
    if (identity := id(value)) in _within or len(_within) > MAX_DEPTH:
        return "<nested>"
    within = (*_within, identity)
    if kind is dict:  # most keys and items are ASCII text, for which a call is the main cost
        return {
            k if type(k) is str and k.isascii() else to_plain_key(k): (
                v if type(v) is str and v.isascii() else to_plain(v, within)
            )
            for k, v in value.items()
        }
    if kind is list:
        return [v if type(v) is str and v.isascii() else to_plain(v, within) for v in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    try:
        return to_plain(_simplifier(kind)(value), within)
    except Exception:  # the object's own code failed; its case still deserves a record
        return f"<{kind.__name__}>"


def _only_text(fields: dict[str, Any]) -> dict[str, str] | None:
    """A message's snapshot, if it holds no more than most do: a history has dozens."""
    role, content = _ROLES.get(fields["type"]), fields["content"]
    if not (role and type(content) is str and (content.isascii() or content.isprintable())):
        return None
    more = (
        fields["additional_kwargs"] or fields.get("response_metadata") or fields.get("tool_calls")
    )
    return None if more or fields.get("name") else {"role": role, "content": content}


def _all_ascii(mapping: dict[Any, Any]) -> bool:
    for key, item in mapping.items():
        if not (type(item) is str and type(key) is str and item.isascii() and key.isascii()):
            return False
    return True


def to_plain_key(key: Any) -> str:
    simple = key if type(key) is HiddenKey else to_plain(key)
    return simple if isinstance(simple, str) else _sorted_json(simple)


@lru_cache(maxsize=512)
def _simplifier(kind: type) -> Callable[[Any], Any]:
    """What takes an object of this class one step towards JSON."""
    if _is_message(kind):
        if kind.__module__.startswith("langchain_core."):
            _message_kinds.add(kind)
        return _message
    if issubclass(kind, BaseModel):
        return lambda value: mark_hidden_fields(kind, dict(value))
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
        return lambda value: mark_hidden_fields(
            kind, {name: getattr(value, name) for name in names}
        )
    return next((convert for kinds, convert in _CONVERSIONS if issubclass(kind, kinds)), _other)


def _is_message(kind: type) -> bool:
    """Told by its fields, so that reading stored runs never imports LangChain."""
    fields = kind.model_fields if issubclass(kind, BaseModel) else {}
    return fields.keys() >= {"additional_kwargs", "content"}


def mark_hidden_fields(kind: type, fields: dict[str, Any]) -> dict[str, Any]:
    """An object's fields, with a `HiddenKey` for each one that its class hides."""
    hidden = hidden_keys(kind)
    return {hidden.get(name, name): item for name, item in fields.items()} if hidden else fields


@lru_cache(maxsize=512)
def hidden_keys(kind: type) -> dict[str, str]:
    """The name of each field that a class hides → its `HiddenKey`."""
    if _is_message(kind):  # it hides fields only to be brief
        return {}
    if issubclass(kind, BaseModel):
        fields: dict[str, Any] = kind.model_fields
    else:
        fields = getattr(kind, "__dataclass_fields__", {}) | vars(kind).get(
            "__pydantic_fields__", {}
        )
    return {
        name: HiddenKey(name)
        for name, field in fields.items()
        if not field.repr or getattr(field, "exclude", False)
    }


def _other(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's arrays and scalars
        return value.tolist()
    return _ADDRESS.sub("", repr(value))


_CONVERSIONS: tuple[tuple[Any, Callable[[Any], Any]], ...] = (
    (Enum, lambda member: member.value),
    (str, lambda text: text[:]),
    (int, int),
    (Mapping, dict),
    ((list, tuple, deque), list),
    ((set, frozenset), lambda items: sorted(map(to_plain, items), key=_set_order)),
    ((date, time), lambda moment: moment.isoformat()),
    ((Decimal, UUID, PurePath, timedelta), str),
    (bytes, lambda data: data.decode(errors="backslashreplace")),
)


def _set_order(item: Any) -> tuple[float, str]:
    return (item, "") if isinstance(item, int | float) else (math.inf, _sorted_json(item))


def _message(message: Any) -> dict[str, Any]:
    fields = message.__dict__
    role = fields.get("role") or _ROLES.get(fields["type"], fields["type"])
    content = fields["content"]
    if isinstance(content, list):
        content = [_without_id(block) for block in content]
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


def _without_id(block: Any) -> Any:
    if not isinstance(block, dict):
        return block
    return {key: item for key, item in block.items() if key not in ("id", "call_id", "tool_use_id")}


def safe_copy(value: Any) -> Any:
    """A copy that a target may change freely. What cannot be copied, such as a lock, is shared."""
    kind = type(value)
    if kind is str or kind is int or value is None:
        return value
    if kind is dict:
        return {key: item if type(item) is str else safe_copy(item) for key, item in value.items()}
    if kind is list:
        return [safe_copy(item) for item in value]
    if kind is SharedValue:
        return value.value
    try:
        return copy.deepcopy(value)
    except (TypeError, copy.Error):
        return value


def as_list(value: Any) -> list[Any]:
    """For what may be given as a list, as its only item, or not at all."""
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def canonical_json(value: Any) -> str:
    """Plain data as JSON text that ignores the order of keys and the Unicode form."""
    return nfc(_sorted_json(value))


def digest(value: Any, size: int = 6) -> str:
    """A hash of plain data, `size` bytes long, in hexadecimal."""
    return blake2b(canonical_json(value).encode(), digest_size=size).hexdigest()


def lookup(value: Any, path: str) -> Any:
    """The item of plain data at a dotted path such as `messages.-1.content`, or `MISSING`."""
    if isinstance(value, dict):
        if path in value:
            return value[path]
        value = {nfc(key): item for key, item in value.items()}
        if (path := nfc(path)) in value:
            return value[path]
    head, dot, rest = path.partition(".")
    if isinstance(value, dict):
        found = value.get(head, MISSING)
    elif isinstance(value, list) and re.fullmatch(r"-?\d+", head):
        found = value[int(head)] if -len(value) <= int(head) < len(value) else MISSING
    else:
        return MISSING
    return lookup(found, rest) if dot else found


def values_match(expected: Any, actual: Any) -> bool:
    """Whether plain data is what was expected. `true` is not 1, and only a `Cell` is loose."""
    if isinstance(expected, TableCell) and not isinstance(actual, str):
        return _cell_matches(expected.strip(), actual)
    if isinstance(expected, str) and not isinstance(expected, Enum):
        return isinstance(actual, str) and (expected == actual or nfc(expected) == nfc(actual))
    if isinstance(expected, dict) and isinstance(actual, dict):
        wanted = {nfc(to_plain_key(key)): item for key, item in expected.items()}
        found = {nfc(key): item for key, item in actual.items()}
        return wanted.keys() == found.keys() and all(
            values_match(wanted[k], found[k]) for k in wanted
        )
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


def brief(value: Any, limit: int = 80) -> str:
    """Plain data on one line, for a person. Text is bare unless that would hide something."""
    bare = isinstance(value, str) and value and value == value.strip() and value.isprintable()
    text = str(value) if bare else json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= limit else text[: limit - 1] + "…"


def format_call(name: str, args: Any) -> str:
    if not isinstance(args, dict):
        return name if args is None else f"{name}({canonical_json(args)})"
    pairs = ", ".join(f"{key}={canonical_json(value)}" for key, value in sorted(args.items()))
    return f"{name}({pairs})" if pairs else name


def format_dollars(amount: float) -> str:
    """To the cent, or to three figures if that says more."""
    places = max(2, 2 - math.floor(math.log10(amount))) if amount > 0 else 2
    return f"${amount:,.{places}f}"


def plural(count: float, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
