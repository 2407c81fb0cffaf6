"""What a graph's state declares: the JSON Schema of its input, and the fields that it hides."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, get_origin

from pydantic import TypeAdapter
from typing_extensions import get_type_hints

from ageval.core.values import hidden_keys
from ageval.targets.langgraph.topology import graphs_of

_DEEPEST = 4  # a state may refer to itself


def hidden_fields(graphs: Iterable[Any]) -> dict[str, str]:
    """LangGraph hands a state on as a dict, which has lost what its class says of them."""
    builders = (getattr(each, "builder", None) for graph in graphs for _, each in graphs_of(graph))
    states = (state for builder in builders for state in getattr(builder, "schemas", ()))
    classes = (state for state in states if isinstance(state, type) and not get_origin(state))
    return {name: key for state in classes for name, key in hidden_keys(state).items()}


def state_schema(graph: Any) -> dict[str, Any]:
    """Key by key, for where pydantic cannot describe it as a whole.

    That is so for any `typing.TypedDict` before Python 3.12, and for a state with one unusual type.
    """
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
