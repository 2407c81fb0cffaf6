"""This module reads what a compiled graph declares: its nodes, its edges and its state."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, get_origin

from langgraph.pregel import Pregel
from pydantic import TypeAdapter
from typing_extensions import get_type_hints

from ageval.analysis.paths import qualify_node
from ageval.core.records import END, Edge, Structure
from ageval.core.values import hidden_keys

# The fields in which a Runnable holds other Runnables.
WRAPPER_FIELDS = (
    "bound",
    "runnable",
    "fallbacks",
    "first",
    "middle",
    "last",
    "steps",
    "steps__",
    "mapper",
    "branches",
    "default",
)
_MAX_SCHEMA_DEPTH = 4  # a state may refer to itself


def read_structure(graph: Pregel[Any]) -> Structure:
    """Return the nodes and edges of a graph and its subgraphs.

    They are read from the builder, since the drawing of `get_graph()` differs between versions.
    """
    nodes: list[str] = []
    fixed_edges: set[Edge] = set()
    routed_edges: set[Edge] = set()
    open_routers: set[str] = set()
    state_keys = {}
    for path, subgraph in walk_graphs(graph):
        builder = getattr(subgraph, "builder", None)
        if builder is None:  # the functional API declares only its entrypoint
            nodes += [qualify_node(path, name) for name in subgraph.nodes]
            continue
        nodes += [qualify_node(path, name) for name in builder.nodes]
        for source, target in _fixed_edges(builder):
            fixed_edges.add((qualify_node(path, source), qualify_node(path, target)))
        for source, targets in _routes(builder):
            if targets is None:
                open_routers.add(qualify_node(path, source))
                continue
            for target in targets:
                # A node may also declare the parent's nodes that it reaches with `Command.PARENT`.
                if target in builder.nodes or target == END:
                    routed_edges.add((qualify_node(path, source), qualify_node(path, target)))
        if hasattr(builder, "channels"):
            state_keys[path] = tuple(sorted(builder.channels))
    edges = tuple(sorted(fixed_edges | routed_edges))
    conditional = tuple(sorted(routed_edges - fixed_edges))
    return Structure(tuple(nodes), edges, conditional, tuple(sorted(open_routers)), state_keys)


def walk_graphs(
    graph: Pregel[Any], path: str = "", ancestor_ids: tuple[int, ...] = ()
) -> Iterator[tuple[str, Pregel[Any]]]:
    """Yield a graph and all its subgraphs, each after the path of the node that holds it."""
    yield path, graph
    if id(graph) in ancestor_ids:  # a node invokes its own graph
        return
    for name in graph.nodes:
        with suppress(ValueError):  # LangGraph 0.2 trips on a closure with an unset variable
            subgraph = dict(graph.get_subgraphs(namespace=name)).get(name)
            if isinstance(subgraph, Pregel):
                yield from walk_graphs(
                    subgraph, qualify_node(path, name), (*ancestor_ids, id(graph))
                )


def _fixed_edges(builder: Any) -> Iterator[Edge]:
    yield from builder.edges
    for sources, target in getattr(builder, "waiting_edges", ()):
        for source in sources:
            yield source, target


def _routes(builder: Any) -> Iterator[tuple[str, Any]]:
    """Yield each node that chooses where to go, with its targets, or None if it declares none."""
    for source, branches in builder.branches.items():
        for branch in branches.values():
            yield source, None if branch.ends is None else branch.ends.values()
    for name, node in builder.nodes.items():
        yield name, node.ends or ()
        error_handler = getattr(node, "error_handler_node", None)
        if error_handler:
            yield name, [error_handler]


def is_remote_graph(value: Any) -> bool:
    """Return whether this is a `RemoteGraph`. Importing that class would load a server's client."""
    return any(base.__name__ == "RemoteGraph" for base in type(value).__mro__)


def has_static_interrupts(graph: Pregel[Any]) -> bool:
    """Return whether a graph or a subgraph has `interrupt_before` or `interrupt_after`."""
    return any(
        subgraph.interrupt_before_nodes or subgraph.interrupt_after_nodes
        for _, subgraph in walk_graphs(graph)
    )


def wrapped_runnables(runnable: Any) -> Iterator[Any]:
    """Yield the Runnables that this one holds, as `graph.with_retry()` and `graph | parser` do."""
    fields = getattr(runnable, "__dict__", {})
    for name in WRAPPER_FIELDS:
        value = fields.get(name)
        if isinstance(value, dict):
            yield from value.values()
        elif isinstance(value, list | tuple):
            yield from value
        elif value is not None:
            yield value


def hidden_state_fields(graphs: Iterable[Any]) -> dict[str, str]:
    """Return the fields that the graphs' state classes hide, such as a password.

    LangGraph hands a state on as a dict, which no longer shows that.
    """
    hidden: dict[str, str] = {}
    for graph in graphs:
        for _, subgraph in walk_graphs(graph):
            builder = getattr(subgraph, "builder", None)
            for state in getattr(builder, "schemas", ()):
                if isinstance(state, type) and not get_origin(state):
                    hidden.update(hidden_keys(state))
    return hidden


def schema_from_annotations(graph: Any) -> dict[str, Any]:
    """Return the JSON Schema of a graph's input, built key by key.

    This is for a state that pydantic cannot describe as a whole: any `typing.TypedDict` before
    Python 3.12, and any state with one unusual type.
    """
    builder = getattr(graph, "builder", None)
    state = getattr(builder, "input_schema", None) or getattr(builder, "input", None)
    if not state:
        return {}
    definitions: dict[str, Any] = {}
    schema = _object_schema(state, definitions, depth=0)
    return {**schema, "$defs": definitions} if schema else {}


def _object_schema(state: Any, definitions: dict[str, Any], depth: int) -> dict[str, Any]:
    if depth >= _MAX_SCHEMA_DEPTH:
        return {}
    try:
        hints = get_type_hints(state)
    except (NameError, TypeError):  # an annotation that only a type checker can resolve
        hints = dict.fromkeys(getattr(state, "__annotations__", ()), Any)
    if not hints:
        return {}
    properties = {key: _value_schema(hint, definitions, depth + 1) for key, hint in hints.items()}
    required = sorted(getattr(state, "__required_keys__", properties))
    return {"type": "object", "properties": properties, "required": required}


def _value_schema(hint: Any, definitions: dict[str, Any], depth: int) -> dict[str, Any]:
    # A list of something that has no schema is still a list, so its origin is tried next.
    for candidate in (hint, get_origin(hint)):
        if not candidate:
            continue
        with suppress(Exception):
            schema: dict[str, Any] = TypeAdapter(candidate).json_schema()
            definitions.update(schema.pop("$defs", {}))
            return schema
    return _object_schema(hint, definitions, depth)
