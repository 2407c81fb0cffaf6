"""Looking inside nested plain data: its leaves, a schema's enums, and JSON held in a string."""

import json
from collections.abc import Iterator
from typing import Any


def parse_if_json(value: Any) -> Any:
    """Return the object or array that a string holds as JSON, or else the value itself.

    Tools and models often put data in text.
    """
    if isinstance(value, str) and value.startswith(("{", "[")):
        try:
            return json.loads(value, parse_constant=str)
        except (ValueError, RecursionError):
            return value
    return value


def leaves(value: Any) -> Iterator[Any]:
    """Yield every string, number, boolean and null inside plain data."""
    if isinstance(value, dict):
        for item in value.values():
            yield from leaves(item)
    elif isinstance(value, list):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def enum_values(schema: Any) -> Iterator[str]:
    """Yield the strings that a JSON Schema lists in an `enum` or a `const`, at any depth."""
    if isinstance(schema, list):
        for part in schema:
            yield from enum_values(part)
    elif isinstance(schema, dict):
        listed = schema.get("enum")
        if not isinstance(listed, list):
            listed = [schema.get("const")]
        for value in listed:
            if isinstance(value, str):
                yield value
        yield from enum_values(list(schema.values()))
