"""What a call returned or raised, as JSON and back.

A class is only looked for among those already loaded, and its constructor is never called, so a
recording can neither import nor run what it names.
"""

import base64
import dataclasses
import math
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Any
from uuid import UUID

from langgraph.types import Send
from pydantic import BaseModel

from ageval.core.values import MISSING, HiddenKey, mark_hidden_fields, to_plain, to_plain_key

_TAG = "$"
_COLLECTIONS: dict[str, type] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_FROM_TEXT: dict[type, Callable[[str], Any]] = {
    datetime: datetime.fromisoformat,
    date: date.fromisoformat,
    time: time.fromisoformat,
    Decimal: Decimal,
    UUID: UUID,
    float: float,
}
_READERS: dict[str, Callable[[Any], Any]] = {
    kind.__name__: read for kind, read in _FROM_TEXT.items()
}
_READERS |= {**_COLLECTIONS, "dict": dict, "bytes": base64.b64decode, "Path": Path}
_READERS["utf-8"] = str.encode


class Unrecordable(Exception):
    """A value that cannot be rebuilt. The message is its class's name."""


@dataclasses.dataclass(frozen=True)
class Codec:
    """Turns the outcome of one call into JSON, and back."""

    call_id: str | None = None  # of a tool call: it differs whenever the model is asked anew
    lenient: bool = False  # what cannot be rebuilt becomes plain data, as suits a model's metadata
    message_ids: tuple[str, ...] = ()  # of the state that a tool is handed, new in every run

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if kind is str and value and value in self.message_ids:
            return {_TAG: "message_id", "value": self.message_ids.index(value)}
        if kind is str:
            return {_TAG: "call_id"} if value and value == self.call_id else to_plain(value)
        if value is None or kind in (int, bool) or (kind is float and math.isfinite(value)):
            return value
        if kind is list:
            return [self.encode(item) for item in value]
        if isinstance(value, Mapping) and all(
            type(k) in (str, HiddenKey) and k != _TAG for k in value
        ):
            return {to_plain_key(key): self.encode(item) for key, item in value.items()}
        if tagged := self._container(value) or _as_text(value):
            return {_TAG: tagged[0], "value": self.encode(tagged[1])}
        if (fields := _fields_of(value)) is not None:
            return {
                _TAG: "object",
                "class": _name_of(kind),
                "value": self.encode(mark_hidden_fields(kind, fields)),
            }
        if self.lenient:
            return to_plain(value)
        raise Unrecordable(kind.__name__)

    def _container(self, value: Any) -> tuple[str, Any] | None:
        if type(value) in _COLLECTIONS.values():
            items = list(value) if isinstance(value, tuple) else sorted(value, key=repr)
            return type(value).__name__, items
        if isinstance(value, Mapping):
            return "dict", [list(pair) for pair in value.items()]
        return ("Send", [value.node, value.arg]) if isinstance(value, Send) else None

    def decode(self, data: Any) -> Any:
        if isinstance(data, list):
            return [self.decode(item) for item in data]
        if not isinstance(data, dict):
            return data
        if _TAG not in data:
            return {key: self.decode(item) for key, item in data.items()}
        tag, value = data[_TAG], self.decode(data.get("value"))
        if tag == "call_id":
            return self.call_id
        if tag == "message_id":
            return self.message_ids[value]
        if tag == "object":
            return _rebuild(data["class"], value)
        return Send(*value) if tag == "Send" else _READERS[tag](value)


def _as_text(value: Any) -> tuple[str, str] | None:
    if type(value) is bytes:
        with suppress(UnicodeDecodeError):  # as text, a secret in it can be redacted
            return "utf-8", value.decode()
        return "bytes", base64.b64encode(value).decode()
    if isinstance(value, Path):
        return "Path", str(value)
    return (type(value).__name__, str(value)) if type(value) in _FROM_TEXT else None


def _fields_of(value: Any) -> dict[str, Any] | None:
    if isinstance(value, Enum):
        return {"member": value.name}
    if isinstance(value, BaseModel):
        declared = type(value).model_fields
        defaults = {
            name for name, field in declared.items() if getattr(value, name) is field.default
        }
        unset = defaults - value.model_fields_set
        return {name: item for name, item in value if name not in unset}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value._asdict() if isinstance(value, tuple) and hasattr(value, "_asdict") else None


def _rebuild(name: str, fields: dict[str, Any]) -> Any:
    kind = _loaded(name, object) or object
    if issubclass(kind, Enum):
        return kind[fields["member"]]
    if issubclass(kind, BaseModel):
        return kind.model_construct(None, **fields)
    if issubclass(kind, tuple):
        return tuple.__new__(kind, fields.values())
    if not dataclasses.is_dataclass(kind):
        raise Unrecordable(name)
    value = object.__new__(kind)
    for field in dataclasses.fields(kind):
        if (item := fields.get(field.name, MISSING)) is MISSING:
            item = None if field.default is dataclasses.MISSING else field.default
        object.__setattr__(value, field.name, item)
    return value


def encode_error(error: Exception) -> dict[str, Any]:
    kinds = [kind for kind in type(error).__mro__ if issubclass(kind, Exception)]
    attributes = {name: item for name, item in vars(error).items() if not name.startswith("_")}
    return {
        "classes": [_name_of(kind) for kind in kinds],
        **to_plain({"str": str(error), "repr": repr(error), "args": error.args}),
        "attributes": to_plain(attributes),
    }


def decode_error(data: dict[str, Any]) -> Exception:
    """An error that the same `except` catches, and that reads the same in a prompt."""
    name = data["classes"][0].partition(":")[2].rpartition(".")[2]
    texts = {"__str__": lambda _: data["str"], "__repr__": lambda _: data["repr"]}
    for base in filter(None, (_loaded(each, Exception) for each in data["classes"])):
        with suppress(TypeError):  # some classes refuse to be subclassed
            kind: Any = type(name, (base,), texts)
            native = next(each for each in base.__mro__ if each.__module__ == "builtins")
            error: Exception = native.__new__(kind)  # type: ignore[call-overload]
            error.args = tuple(data["args"])
            vars(error).update(data["attributes"])
            return error
    raise Unrecordable(name)


def _name_of(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _loaded(name: str, base: type) -> type | None:
    """The class of that name, or else its namesake in another module, as after a renaming."""
    module, _, qualified = name.partition(":")
    found = getattr(sys.modules.get(module), "__dict__", {}).get(qualified)
    if isinstance(found, type) and issubclass(found, base):
        return found
    namesakes = [kind for kind in subclasses_of(base) if kind.__qualname__ == qualified]
    return max(reversed(namesakes), key=lambda kind: kind.__module__ == module, default=None)


def subclasses_of(base: type) -> Iterator[type]:
    """Yield the loaded classes that derive from one, at any depth."""
    return _subclasses(base, set())


def _subclasses(base: type, seen: set[int]) -> Iterator[type]:
    kind: type
    for kind in type.__subclasses__(base):
        if id(kind) not in seen and kind.__module__ != __name__:
            seen.add(id(kind))
            yield kind
            yield from _subclasses(kind, seen)
