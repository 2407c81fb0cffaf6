"""Converting what a call returned or raised to JSON, and back.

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

import httpx
from langgraph.types import Send
from pydantic import BaseModel

from ageval.core.values import HiddenKey, mark_hidden_fields, to_plain, to_plain_key
from ageval.instrument.outages import KNOWN_KIND, outage_kind, read_field
from ageval.instrument.provider_http import HttpReply, ServiceError

_TAG = "$"  # the key that marks a mapping as the encoded form of something else
_COLLECTIONS = (tuple, set, frozenset)
_WRITTEN_AS_TEXT = (datetime, date, time, Decimal, UUID, float)
_DECODERS: dict[str, Callable[[Any], Any]] = {
    "datetime": datetime.fromisoformat,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "Decimal": Decimal,
    "UUID": UUID,
    "float": float,
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "dict": dict,
    "bytes": base64.b64decode,
    "utf-8": str.encode,
    "Path": Path,
    "Send": lambda arguments: Send(*arguments),
}


class Unrecordable(Exception):
    """Raised for a value that cannot be rebuilt. The message is the name of its class."""


@dataclasses.dataclass(frozen=True)
class Codec:
    """Turns the result of one call into JSON, and back.

    Ids that are new in every run are stored as references, and decoded to the current run's.
    """

    call_id: str | None = None  # of a tool call: it differs whenever the model is asked anew
    lenient: bool = False  # what cannot be rebuilt becomes plain data, as suits a model's metadata
    message_ids: tuple[str, ...] = ()  # of the state that a tool is handed

    def encode(self, value: Any) -> Any:
        """Return a value as JSON data, or raise `Unrecordable`."""
        kind = type(value)
        if kind is str:
            return self._encode_text(value)
        if value is None or kind in (int, bool) or (kind is float and math.isfinite(value)):
            return value
        if kind is list:
            return [self.encode(item) for item in value]
        if isinstance(value, Mapping) and all(map(_is_plain_key, value)):
            return {to_plain_key(key): self.encode(item) for key, item in value.items()}
        if tagged := _tag_container(value) or _tag_scalar(value):
            tag, content = tagged
            return {_TAG: tag, "value": self.encode(content)}
        fields = _object_fields(value)
        if fields is not None:
            content = self.encode(mark_hidden_fields(kind, fields))
            return {_TAG: "object", "class": _class_reference(kind), "value": content}
        if self.lenient:
            return to_plain(value)
        raise Unrecordable(kind.__name__)

    def _encode_text(self, text: str) -> Any:
        if text and text in self.message_ids:
            return {_TAG: "message_id", "value": self.message_ids.index(text)}
        if text and text == self.call_id:
            return {_TAG: "call_id"}
        return to_plain(text)

    def decode(self, data: Any) -> Any:
        """Rebuild the value that `encode` was given."""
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
            return _rebuild_object(data["class"], value)
        return _DECODERS[tag](value)


def _is_plain_key(key: Any) -> bool:
    return type(key) in (str, HiddenKey) and key != _TAG


def _tag_container(value: Any) -> tuple[str, list[Any]] | None:
    """Return the tag and the items of a container that JSON lacks, or None for anything else."""
    if type(value) in _COLLECTIONS:
        items = list(value) if isinstance(value, tuple) else sorted(value, key=repr)
        return type(value).__name__, items
    if isinstance(value, Mapping):
        return "dict", [list(pair) for pair in value.items()]
    if isinstance(value, Send):
        return "Send", [value.node, value.arg]
    return None


def _tag_scalar(value: Any) -> tuple[str, str] | None:
    """Return the tag and the text of a value that is written as text, or None for anything else."""
    if type(value) is bytes:
        with suppress(UnicodeDecodeError):  # as text, a secret in it can be redacted
            return "utf-8", value.decode()
        return "bytes", base64.b64encode(value).decode()
    if isinstance(value, Path):
        return "Path", str(value)
    if type(value) in _WRITTEN_AS_TEXT:
        return type(value).__name__, str(value)
    return None


def _object_fields(value: Any) -> dict[str, Any] | None:
    """Return the fields of an enum, a pydantic model, a dataclass or a named tuple, or None."""
    if isinstance(value, Enum):
        return {"member": value.name}
    if isinstance(value, BaseModel):
        declared = type(value).model_fields
        defaults = {name for name, info in declared.items() if getattr(value, name) is info.default}
        unset = defaults - value.model_fields_set
        return {name: item for name, item in value if name not in unset}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {info.name: getattr(value, info.name) for info in dataclasses.fields(value)}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return dict(value._asdict())
    return None


def _rebuild_object(reference: str, fields: dict[str, Any]) -> Any:
    kind = _find_class(reference, object) or object
    if issubclass(kind, Enum):
        return kind[fields["member"]]
    if issubclass(kind, BaseModel):
        return kind.model_construct(None, **fields)
    if issubclass(kind, tuple):
        return tuple.__new__(kind, fields.values())
    if not dataclasses.is_dataclass(kind):
        raise Unrecordable(reference)
    value = object.__new__(kind)
    for info in dataclasses.fields(kind):
        default = None if info.default is dataclasses.MISSING else info.default
        object.__setattr__(value, info.name, fields.get(info.name, default))
    return value


def encode_error(error: Exception) -> dict[str, Any]:
    """Return an error as JSON data, with all of the classes that an `except` may name."""
    classes = [kind for kind in type(error).__mro__ if issubclass(kind, Exception)]
    attributes = {name: item for name, item in vars(error).items() if not name.startswith("_")}
    return {
        "classes": [_class_reference(kind) for kind in classes],
        **to_plain({"str": str(error), "repr": repr(error), "args": error.args}),
        "attributes": to_plain(attributes),
    }


def decode_error(data: dict[str, Any]) -> Exception:
    """Return an error that the same `except` catches, and that reads the same in a prompt."""
    name = data["classes"][0].partition(":")[2].rpartition(".")[2]
    methods = {"__str__": lambda _: data["str"], "__repr__": lambda _: data["repr"]}
    for reference in data["classes"]:
        base = _find_class(reference, Exception)
        if base is None:
            continue
        with suppress(TypeError):  # some classes refuse to be subclassed
            kind = type(name, (base,), methods)
            # The nearest built-in base allocates it, so that none of the class's own code runs.
            built_in: list[Any] = [cls for cls in base.__mro__ if cls.__module__ == "builtins"]
            error: Exception = built_in[0].__new__(kind)
            error.args = tuple(data["args"])
            vars(error).update(data["attributes"])
            return error
    raise Unrecordable(name)


def encode_outage(error: Exception) -> dict[str, Any]:
    """Return an outage as JSON data, so that a replay can make the target recover as it did."""
    kind = outage_kind(error)
    if isinstance(error, ServiceError):
        return {"kind": kind, "reply": to_plain(error.reply)}
    data = encode_error(error)
    status = read_field(error, "response", "status_code")
    has_status = isinstance(status, int)
    # These objects hold keys and cookies.
    http_attributes = ("request", "response") if has_status else ("request",)
    for name in http_attributes:
        if name in data["attributes"]:
            data["attributes"][name] = None
    return {"kind": kind, "error": data, "status": status if has_status else None}


def decode_outage(data: dict[str, Any]) -> Exception:
    """Return an error that counts as the same kind of outage as the recorded one."""
    if "reply" in data:
        return ServiceError(HttpReply(**data["reply"]), data["kind"])
    error = decode_error(data["error"])
    vars(error)[KNOWN_KIND] = data["kind"]  # its causes, which may have shown that, are not kept
    if data["status"]:  # a retry policy reads it
        vars(error)["response"] = httpx.Response(data["status"])
    return error


def _class_reference(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _find_class(reference: str, base: type) -> type | None:
    """Return the loaded class with this reference, or else one of its name in another module."""
    module, _, qualname = reference.partition(":")
    found = getattr(sys.modules.get(module), "__dict__", {}).get(qualname)
    if isinstance(found, type) and issubclass(found, base):
        return found
    same_name = [kind for kind in loaded_subclasses(base) if kind.__qualname__ == qualname]
    same_module = [kind for kind in same_name if kind.__module__ == module]
    candidates = same_module or same_name
    return candidates[-1] if candidates else None


def loaded_subclasses(base: type) -> Iterator[type]:
    """Yield a class's subclasses at any depth, except those made for replayed errors."""
    return _subclasses(base, set())


def _subclasses(base: type, seen: set[int]) -> Iterator[type]:
    kind: type
    for kind in type.__subclasses__(base):
        if id(kind) not in seen and kind.__module__ != __name__:
            seen.add(id(kind))
            yield kind
            yield from _subclasses(kind, seen)
