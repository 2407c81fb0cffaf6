"""What a compiled graph declares: its nodes and edges."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from langgraph.pregel import Pregel

from ageval.analysis.paths import within
from ageval.core.records import Edge, Structure

# The fields in which a Runnable holds others.
WRAPPED = (
    *("bound", "runnable", "fallbacks", "first", "middle", "last", "steps", "steps__"),
    *("mapper", "branches", "default"),
)


def structure_of(graph: Pregel[Any]) -> Structure:
    """Read from the builder, since the drawing of `get_graph()` differs between versions."""
    nodes: list[str] = []
    plain: set[Edge] = set()
    chosen: set[Edge] = set()
    open_routers: list[str] = []
    state_keys = {}
    for parent, each in graphs_of(graph):
        builder = getattr(each, "builder", None)
        if builder is None:  # the functional API declares only its entrypoint
            nodes += [within(parent, name) for name in each.nodes]
            continue
        nodes += [within(parent, name) for name in builder.nodes]
        plain |= {(within(parent, a), within(parent, b)) for a, b in _plain_edges(builder)}
        for source, targets in _choices(builder):
            if targets is None:
                open_routers.append(within(parent, source))
            # A node may declare the parent's nodes that it reaches with `Command.PARENT`.
            own = (name for name in targets or () if name in builder.nodes or name == "__end__")
            chosen |= {(within(parent, source), within(parent, name)) for name in own}
        if hasattr(builder, "channels"):
            state_keys[parent] = tuple(sorted(builder.channels))
    edges, conditional = tuple(sorted(plain | chosen)), tuple(sorted(chosen - plain))
    return Structure(tuple(nodes), edges, conditional, tuple(sorted(set(open_routers))), state_keys)


def graphs_of(
    graph: Pregel[Any], parent: str = "", above: tuple[int, ...] = ()
) -> Iterator[tuple[str, Pregel[Any]]]:
    """A graph and its subgraphs, each with the path of its node."""
    yield parent, graph
    if id(graph) in above:  # a node invokes its own graph
        return
    for name in graph.nodes:
        with suppress(ValueError):  # LangGraph 0.2 trips on a closure with an unset variable
            inner = dict(graph.get_subgraphs(namespace=name)).get(name)
            if isinstance(inner, Pregel):
                yield from graphs_of(inner, within(parent, name), (*above, id(graph)))


def _plain_edges(builder: Any) -> Iterator[Edge]:
    yield from builder.edges
    for sources, target in getattr(builder, "waiting_edges", ()):
        yield from ((source, target) for source in sources)


def _choices(builder: Any) -> Iterator[tuple[str, Any]]:
    for source, branches in builder.branches.items():
        for branch in branches.values():
            yield source, None if branch.ends is None else branch.ends.values()
    for name, node in builder.nodes.items():
        yield name, node.ends or ()
        if handler := getattr(node, "error_handler_node", None):
            yield name, [handler]


def is_remote_graph(found: Any) -> bool:
    """By name, since importing the class would load the server's client."""
    return any(each.__name__ == "RemoteGraph" for each in type(found).__mro__)


def has_static_interrupts(graph: Pregel[Any]) -> bool:
    graphs = (each for _, each in graphs_of(graph))
    return any(each.interrupt_before_nodes or each.interrupt_after_nodes for each in graphs)


def wrapped_by(runnable: Any) -> Iterator[Any]:
    """The Runnables that one holds, as `graph.with_retry()` and `graph | parser` do."""
    for name in WRAPPED:
        value = getattr(runnable, "__dict__", {}).get(name)
        if isinstance(value, dict):
            yield from value.values()
        elif value is not None:
            yield from value if isinstance(value, list | tuple) else [value]
