"""An attempt's own copy of a graph, with a store and a checkpointer that no other shares."""

import copy
from collections.abc import Callable
from typing import Any

from langchain_core.runnables import RunnableSerializable
from langgraph.checkpoint.memory import MemorySaver
from langgraph.pregel import Pregel

from ageval.core.cases import Case
from ageval.targets.langgraph.config import Defaults
from ageval.targets.langgraph.stores import fresh_store, seed
from ageval.targets.langgraph.topology import WRAPPED


def own_graph(graph: Any, case: Case, remembers: bool, defaults: Defaults) -> Any:
    graph = copy.copy(graph)
    graph.store = fresh_store(graph.store, defaults.index, defaults.store)
    if defaults.store is None:  # a factory's is seeded already
        seed(graph.store, case)
    if remembers or graph.checkpointer:
        graph.checkpointer = MemorySaver(serde=getattr(graph.checkpointer, "serde", None))
    return graph


def with_own_graphs(part: Any, own: Callable[[Any], Any]) -> Any:
    """For `graph.with_retry()`, `graph | parser` and the like. What holds no graph is shared."""
    if isinstance(part, Pregel):
        return own(part)
    if isinstance(part, list | tuple):
        items = [with_own_graphs(item, own) for item in part]
        return part if all(a is b for a, b in zip(items, part, strict=True)) else type(part)(items)
    if isinstance(part, dict):
        return part | changed if (changed := _changed(part, own)) else part
    if isinstance(part, RunnableSerializable):
        fields = {name: value for name, value in vars(part).items() if name in WRAPPED}
        return part.model_copy(update=changed) if (changed := _changed(fields, own)) else part
    return part


def _changed(parts: dict[str, Any], own: Callable[[Any], Any]) -> dict[str, Any]:
    copies = {name: with_own_graphs(part, own) for name, part in parts.items()}
    return {name: each for name, each in copies.items() if each is not parts[name]}
