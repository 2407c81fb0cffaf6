"""What a tool's schema says of a call's arguments: which were chosen from a list, and defaults."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from ageval.core.nested import leaves
from ageval.core.records import Call


@dataclass(frozen=True)
class _Schema:
    choices: frozenset[str]
    defaults: dict[str, Any]

    @classmethod
    def of(cls, json_schema: dict[str, Any]) -> "_Schema":
        arguments = json_schema.get("properties", {}).items()
        defaults = {
            name: each["default"]
            for name, each in arguments
            if isinstance(each, dict) and each.get("default") is not None
        }
        return cls(frozenset(_enumerated(json_schema)), defaults)


# By the schema's class: a tool is not hashable, and the chain copies it for each call.
_known: WeakKeyDictionary[type, _Schema] = WeakKeyDictionary()


def note_schema(call: Call, tool: Any) -> None:
    """Give a call the enum values among its phrases, and the defaults that it relies on."""
    schema = _schema_of(tool)
    if schema.choices:
        texts = (leaf for leaf in leaves(call.args) if isinstance(leaf, str))
        phrases = (text for text in texts if " " in text or not text.isascii())
        call.choices = tuple(sorted(schema.choices.intersection(phrases)))
    if schema.defaults and isinstance(call.args, dict):
        defaults = schema.defaults.items()
        call.defaults = {name: value for name, value in defaults if name not in call.args} or None


def _schema_of(tool: Any) -> _Schema:
    if isinstance(tool.args_schema, dict):
        return _Schema.of(tool.args_schema)
    key = tool.args_schema or type(tool)
    if key not in _known:
        json_schema = {}
        with suppress(Exception):  # an argument of a class that has no JSON Schema
            json_schema = tool.tool_call_schema.model_json_schema()
        _known[key] = _Schema.of(json_schema)
    return _known[key]


def _enumerated(schema: Any) -> Iterator[str]:
    if isinstance(schema, list):
        for part in schema:
            yield from _enumerated(part)
    elif isinstance(schema, dict):
        listed = schema["enum"] if isinstance(schema.get("enum"), list) else [schema.get("const")]
        yield from (value for value in listed if isinstance(value, str))
        yield from _enumerated(list(schema.values()))
