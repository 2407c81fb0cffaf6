"""Stored values as plain data. The classes that they name are never imported."""

import json
from datetime import date
from typing import Any
from uuid import UUID

import ormsgpack

from ageval.core.redaction import MASK
from ageval.datasets.harvest.threads import Unusable

Stored = tuple[str, bytes]  # a format, and the value in it

_LAST_OBJECT_CODE = 5  # up to it, an extension holds a module, a class and its arguments


def decode(stored: Stored) -> Any:
    kind, data = stored
    if kind == "msgpack":
        return _unpack(data)
    if kind == "json":
        return json.loads(data)
    if kind in ("null", "empty", "bytes", "bytearray"):
        return data or None
    if kind == "pickle":
        raise Unusable("it holds pickled values, and loading those could run code")
    raise Unusable(f"it is encrypted, or stored in an unknown format ({kind})")


def decode_outline(stored: Stored) -> Any:
    """With `None` for each object, which is much quicker."""
    return _unpack(stored[1], lambda *_: None) if stored[0] == "msgpack" else decode(stored)


def _object(code: int, data: bytes) -> Any:
    if code > _LAST_OBJECT_CODE:
        return None
    _, name, arguments, *_ = _unpack(data)
    match name, arguments:
        case ("SecretStr" | "SecretBytes", _):
            return MASK
        case ("UUID", str()):
            return str(UUID(arguments))
        case ("date", [year, month, day]):
            return date(year, month, day).isoformat()
    return arguments


def _unpack(data: bytes, hook: Any = _object) -> Any:
    return ormsgpack.unpackb(data, ext_hook=hook, option=ormsgpack.OPT_NON_STR_KEYS)
