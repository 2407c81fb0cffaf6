"""The arguments of a call that were chosen from a list, though they may read like free text."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from ageval.analysis.changes.parts import leaves

# By the schema's class: a tool is not hashable, and the chain copies it for each call.
_known: WeakKeyDictionary[type, frozenset[str]] = WeakKeyDictionary()


def choices_among(arguments: Any, tool: Any) -> tuple[str, ...]:
    """Return the phrases among a call's arguments that its tool's schema enumerates."""
    texts = (leaf for leaf in leaves(arguments) if isinstance(leaf, str))
    phrases = [text for text in texts if " " in text or not text.isascii()]
    if not phrases:
        return ()
    return tuple(sorted(_choices_of(tool).intersection(phrases)))


def _choices_of(tool: Any) -> frozenset[str]:
    if isinstance(tool.args_schema, dict):
        return frozenset(_enumerated(tool.args_schema))
    key = tool.args_schema or type(tool)
    if key not in _known:
        schema = {}
        with suppress(Exception):  # an argument of a class that has no JSON Schema
            schema = tool.tool_call_schema.model_json_schema()
        _known[key] = frozenset(_enumerated(schema))
    return _known[key]


def _enumerated(schema: Any) -> Iterator[str]:
    if isinstance(schema, list):
        for part in schema:
            yield from _enumerated(part)
    elif isinstance(schema, dict):
        listed = schema["enum"] if isinstance(schema.get("enum"), list) else [schema.get("const")]
        yield from (value for value in listed if isinstance(value, str))
        yield from _enumerated(list(schema.values()))
