"""One node of a graph, run alone."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

from langgraph.graph import START

from ageval.core.compat import read_input_as
from ageval.core.errors import Unscored, suggest
from ageval.targets.langgraph.topology import graphs_of

_SETTINGS = ("config", "checkpointer", "store", "cache", "retry_policy", "step_timeout")


def with_only(graph: Any, node: str) -> Any:
    """A graph that reads its input into the node's state, runs that node, and stops."""
    parent, _, name = node.rpartition("/")
    builders = {path: getattr(each, "builder", None) for path, each in graphs_of(graph)}
    if name not in getattr(builders.get(parent), "nodes", ()):
        raise Unscored(no_such_node(node, _paths(builders)).rstrip("."))
    builder: Any = copy.copy(builders[parent])
    # The others stay, as places that a `Command` may name. Compiling adds the default handler anew.
    kept = {key: each for key, each in builder.nodes.items() if not key.startswith("__default")}
    builder.nodes = kept | {node: kept[name]}
    builder.edges, builder.waiting_edges = {(START, node)}, set()
    builder.branches = type(builder.branches)(dict)
    read_input_as(builder, builder.channels)
    alone = builder.compile(interrupt_after="*")
    vars(alone).update({key: vars(graph)[key] for key in _SETTINGS if key in vars(graph)})
    return alone


def no_such_node(node: str, known: Iterable[str]) -> str:
    fix = suggest(node, known) or "Only a `StateGraph` has nodes that can run alone."
    return f"the target has no node {node!r}. {fix}"


def _paths(builders: Mapping[str, Any]) -> list[str]:
    nodes = ((path, name) for path, each in builders.items() for name in getattr(each, "nodes", ()))
    return [f"{path}/{name}".lstrip("/") for path, name in nodes]


def written_in(chunks: list[dict[str, Any]]) -> Any:
    """From a stream of updates. As in a graph's output, an open question is `__interrupt__`."""
    written: dict[str, Any] = {}
    for name, updates in (item for chunk in chunks for item in chunk.items()):
        if name == "__interrupt__":
            written |= {name: updates} if updates else {}
        elif name != "__metadata__":
            for update in updates if isinstance(updates, list) else [updates or {}]:
                if not isinstance(update, dict) or "role" in update:
                    return updates  # the state has no keys
                written |= {key: _joined(written.get(key), each) for key, each in update.items()}
    return written


def _joined(earlier: Any, value: Any) -> Any:
    """Each of a `ToolNode`'s commands writes messages of its own."""
    return earlier + value if isinstance(earlier, list) and isinstance(value, list) else value
