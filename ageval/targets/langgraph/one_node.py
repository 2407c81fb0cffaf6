"""This module runs one node of a graph alone, for a case that has a `node`."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

from langgraph.graph import START

from ageval.core.compat import read_input_as
from ageval.core.errors import Unscored, suggest
from ageval.targets.langgraph.structure import walk_graphs

_INHERITED_ATTRIBUTES = ("config", "checkpointer", "store", "cache", "retry_policy", "step_timeout")


def single_node_graph(graph: Any, node_path: str) -> Any:
    """Return a graph that reads its input into the node's state, runs that node, and stops."""
    parent_path, _, name = node_path.rpartition("/")
    builders = {path: getattr(subgraph, "builder", None) for path, subgraph in walk_graphs(graph)}
    if name not in getattr(builders.get(parent_path), "nodes", ()):
        raise Unscored(unknown_node_message(node_path, _node_paths(builders)).rstrip("."))
    builder: Any = copy.copy(builders[parent_path])
    # The other nodes stay, since a `Command` may name them. Compiling adds the default error
    # handler again.
    nodes = {key: node for key, node in builder.nodes.items() if not key.startswith("__default")}
    builder.nodes = nodes | {node_path: nodes[name]}
    builder.edges = {(START, node_path)}
    builder.waiting_edges = set()
    builder.branches = type(builder.branches)(dict)
    read_input_as(builder, builder.channels)
    compiled = builder.compile(interrupt_after="*")
    for attribute in _INHERITED_ATTRIBUTES:
        if attribute in vars(graph):
            vars(compiled)[attribute] = vars(graph)[attribute]
    return compiled


def unknown_node_message(node_path: str, known_paths: Iterable[str]) -> str:
    """Return the message for a case whose `node` the target does not have."""
    fix = suggest(node_path, known_paths) or "Only a `StateGraph` has nodes that can run alone."
    return f"the target has no node {node_path!r}. {fix}"


def _node_paths(builders: Mapping[str, Any]) -> list[str]:
    paths = []
    for parent_path, builder in builders.items():
        for name in getattr(builder, "nodes", ()):
            paths.append(f"{parent_path}/{name}".lstrip("/"))
    return paths


def merge_updates(chunks: list[dict[str, Any]]) -> Any:
    """Return all that a node wrote, from a stream of updates.

    As in a graph's output, an open question is under `__interrupt__`.
    """
    written: dict[str, Any] = {}
    for chunk in chunks:
        for name, updates in chunk.items():
            if name == "__interrupt__" and updates:
                written[name] = updates
            if name in ("__interrupt__", "__metadata__"):
                continue
            update_list = updates if isinstance(updates, list) else [updates or {}]
            for update in update_list:
                if not isinstance(update, dict) or "role" in update:
                    return updates  # the state has no keys, as when it is a list of messages
                _apply_update(written, update)
    return written


def _apply_update(written: dict[str, Any], update: dict[str, Any]) -> None:
    for key, value in update.items():
        earlier = written.get(key)
        if isinstance(earlier, list) and isinstance(value, list):
            written[key] = earlier + value  # each command of a `ToolNode` adds its own messages
        else:
            written[key] = value
