"""Keeping a subgraph, or a graph that the target's code invokes, from what it would remember.

Such a graph is out of `isolation`'s reach, so its checkpointer, store and cache answer by attempt.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import MemorySaver
from langgraph.pregel import Pregel
from langgraph.store.base import BaseStore
from langgraph.store.memory import InMemoryStore

from ageval.following import AttemptVar
from ageval.targets.langgraph.stores import Overlay

# For one attempt: the id of one of these → it, and what the attempt gets in its place.
stand_ins: AttemptVar[dict[int, tuple[Any, Any]] | None] = AttemptVar("stand_ins", None)


class _ByAttempt:
    """An attribute of every graph. Outside an attempt, it is an ordinary one."""

    def __init__(self, name: str, stand_in: Callable[[Any], Any]) -> None:
        self._name, self._stand_in = name, stand_in

    def __get__(self, graph: Any, owner: Any = None) -> Any:
        real = None if graph is None else vars(graph).get(self._name)
        if real is None or (known := stand_ins.get()) is None:
            return real
        return (known.get(id(real)) or known.setdefault(id(real), (real, self._stand_in(real))))[1]

    def __set__(self, graph: Any, value: Any) -> None:
        vars(graph)[self._name] = value
        # An empty one in memory, which a graph gets during an attempt, is that attempt's own.
        known = stand_ins.get()
        if known is not None and isinstance(value, MemorySaver) and not value.storage:
            known.setdefault(id(value), (value, value))


def _checkpointer_for(real: Any) -> Any:
    return MemorySaver(serde=real.serde) if isinstance(real, BaseCheckpointSaver) else real


def _store_for(real: Any) -> Any:
    """The target's code may look for the graph's writes in a store that it holds in memory."""
    lasts = isinstance(real, BaseStore) and not isinstance(real, InMemoryStore | Overlay)
    return Overlay(real) if lasts else real


def _cache_for(real: Any) -> Any:
    return import_module("langgraph.cache.memory").InMemoryCache(serde=real.serde)


_STAND_INS = {"checkpointer": _checkpointer_for, "store": _store_for, "cache": _cache_for}
for _name, _stand_in in _STAND_INS.items():
    setattr(Pregel, _name, _ByAttempt(_name, _stand_in))
