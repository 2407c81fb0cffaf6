"""A graph's input as JSON Schema, key by key, where pydantic cannot describe it as a whole.

That is so for any `typing.TypedDict` before Python 3.12, and for a state with one unusual type.
"""

from contextlib import suppress
from typing import Any, get_origin

from pydantic import TypeAdapter
from typing_extensions import get_type_hints

_DEEPEST = 4  # a state may refer to itself


def state_schema(graph: Any) -> dict[str, Any]:
    builder = getattr(graph, "builder", None)
    state = getattr(builder, "input_schema", None) or getattr(builder, "input", None)
    definitions: dict[str, Any] = {}
    schema = _by_key(state, definitions, 0) if state else {}
    return schema and {**schema, "$defs": definitions}


def _by_key(kind: Any, definitions: dict[str, Any], depth: int) -> dict[str, Any]:
    try:
        hints = get_type_hints(kind) if depth < _DEEPEST else {}
    except (NameError, TypeError):  # an annotation that only a type checker can resolve
        hints = dict.fromkeys(getattr(kind, "__annotations__", ()), Any)
    fields = {key: _of_type(hint, definitions, depth + 1) for key, hint in hints.items()}
    required = sorted(getattr(kind, "__required_keys__", fields))
    return {"type": "object", "properties": fields, "required": required} if fields else {}


def _of_type(hint: Any, definitions: dict[str, Any], depth: int) -> dict[str, Any]:
    for kind in filter(None, (hint, get_origin(hint))):  # a list of anything is still a list
        with suppress(Exception):
            schema: dict[str, Any] = TypeAdapter(kind).json_schema()
            definitions.update(schema.pop("$defs", {}))
            return schema
    return _by_key(hint, definitions, depth)
