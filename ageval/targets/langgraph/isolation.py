"""This module keeps each attempt away from real checkpointers, stores and caches, and from others.

A graph that the target names directly is copied, and the copy gets a store and a checkpointer of
its own. A subgraph, or a graph that the target's code invokes, is out of reach of that. For those,
a patch makes the attributes `checkpointer`, `store` and `cache` of every graph answer with a
*stand-in* that belongs to the running attempt.
"""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from langchain_core.runnables import RunnableSerializable
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import MemorySaver
from langgraph.pregel import Pregel
from langgraph.store.base import BaseStore
from langgraph.store.memory import InMemoryStore

from ageval.core.cases import Case
from ageval.core.compat import parent_has_no_checkpointer
from ageval.instrument import patches
from ageval.instrument.context import current_context, is_attributed
from ageval.targets.langgraph.config import RunDefaults
from ageval.targets.langgraph.stores import OverlayStore, new_attempt_store, seed_store
from ageval.targets.langgraph.structure import WRAPPER_FIELDS


def isolated_copy(graph: Any, case: Case, needs_checkpointer: bool, defaults: RunDefaults) -> Any:
    """Return a copy of a graph with a store, and if need be a checkpointer, for one attempt."""
    graph = copy.copy(graph)
    graph.store = new_attempt_store(graph.store, defaults.index, defaults.store)
    if defaults.store is None:  # a factory's store is seeded already
        seed_store(graph.store, case)
    if needs_checkpointer or graph.checkpointer:
        graph.checkpointer = MemorySaver(serde=getattr(graph.checkpointer, "serde", None))
    return graph


def replace_graphs(part: Any, replace: Callable[[Any], Any]) -> Any:
    """Return a wrapper such as `graph.with_retry()` or `graph | parser` with its graphs replaced.

    Whatever holds no graph is returned as it is, not copied.
    """
    if isinstance(part, Pregel):
        return replace(part)
    if isinstance(part, list | tuple):
        items = [replace_graphs(item, replace) for item in part]
        is_unchanged = all(new is old for new, old in zip(items, part, strict=True))
        return part if is_unchanged else type(part)(items)
    if isinstance(part, dict):
        changes = _replaced_values(part, replace)
        return part | changes if changes else part
    if isinstance(part, RunnableSerializable):
        fields = {name: value for name, value in vars(part).items() if name in WRAPPER_FIELDS}
        changes = _replaced_values(fields, replace)
        return part.model_copy(update=changes) if changes else part
    return part


def _replaced_values(parts: dict[str, Any], replace: Callable[[Any], Any]) -> dict[str, Any]:
    changes = {}
    for name, part in parts.items():
        new_part = replace_graphs(part, replace)
        if new_part is not part:
            changes[name] = new_part
    return changes


# Stand-ins

# Maps the id of a checkpointer, store or cache to that object and its stand-in. Holding the object
# keeps its id from being used again.
StandIns = dict[int, tuple[Any, Any]]


@dataclass(eq=False)
class _UnattributedThreads:
    """The threads of one open target that belong to no attempt, and the stand-ins they share."""

    includes_this_thread: Callable[[], bool]
    stand_ins: StandIns = field(default_factory=dict)


_unattributed_threads: list[_UnattributedThreads] = []


@contextmanager
def isolating_graphs(is_targets_thread: Callable[[], bool], until_exit: bool) -> Iterator[None]:
    """Give stand-ins to the graphs that run during this block, which must be inside a run.

    Each attempt has its own. The target's threads that belong to no attempt, such as a queue's
    worker, share one set. With `until_exit` they keep it after the block, since such a thread
    may run until the process ends.
    """
    patches.GRAPH_STAND_INS.install(_stand_in_attribute)
    patches.DURABILITY.install(_without_needless_durability)
    threads = _UnattributedThreads(is_targets_thread)
    _unattributed_threads.append(threads)
    try:
        yield
    finally:
        if not until_exit:
            _unattributed_threads.remove(threads)


def _current_stand_ins() -> StandIns | None:
    """Return the stand-ins of the calling code, or None if it may use the real objects."""
    stand_ins = current_context().stand_ins
    if stand_ins is not None or not _unattributed_threads or is_attributed():
        return stand_ins
    for threads in reversed(_unattributed_threads.copy()):
        if threads.includes_this_thread():
            return threads.stand_ins
    return None


class _StandInAttribute:
    """An attribute of every graph that answers with a stand-in, where there are any."""

    def __init__(self, name: str, make_stand_in: Callable[[Any], Any]) -> None:
        self._name = name
        self._make_stand_in = make_stand_in

    def __get__(self, graph: Any, owner: Any = None) -> Any:
        real = None if graph is None else vars(graph).get(self._name)
        if real is None:
            return None
        stand_ins = _current_stand_ins()
        if stand_ins is None:
            return real
        if id(real) not in stand_ins:
            # If two threads get here together, `setdefault` gives both the same stand-in.
            stand_ins.setdefault(id(real), (real, self._make_stand_in(real)))
        return stand_ins[id(real)][1]

    def __set__(self, graph: Any, value: Any) -> None:
        vars(graph)[self._name] = value
        # An empty checkpointer in memory that is set during an attempt is that attempt's own.
        stand_ins = _current_stand_ins()
        if stand_ins is not None and isinstance(value, MemorySaver) and not value.storage:
            stand_ins.setdefault(id(value), (value, value))


def _checkpointer_stand_in(real: Any) -> Any:
    if isinstance(real, BaseCheckpointSaver):
        return MemorySaver(serde=real.serde)
    return real  # True or False, which say whether to use the parent graph's


def _store_stand_in(real: Any) -> Any:
    # A store in memory stays, because the target's code may look in it for the graph's writes.
    is_durable = isinstance(real, BaseStore) and not isinstance(real, InMemoryStore | OverlayStore)
    return OverlayStore(real) if is_durable else real


def _cache_stand_in(real: Any) -> Any:
    return import_module("langgraph.cache.memory").InMemoryCache(serde=real.serde)


_STAND_IN_MAKERS = {
    "checkpointer": _checkpointer_stand_in,
    "store": _store_stand_in,
    "cache": _cache_stand_in,
}


def _stand_in_attribute(_: Any, name: str) -> _StandInAttribute:
    return _StandInAttribute(name, _STAND_IN_MAKERS[name])


def _without_needless_durability(stream: Any, _: str) -> Any:
    """Return a `stream` that accepts `durability="sync"` in an attempt with no checkpoints.

    LangGraph would wait for a checkpoint that it never began, and raise. The server always has a
    checkpointer, but one for every attempt would be slow, and refuse a state that it cannot store.
    """

    def replacement(graph: Any, /, *args: Any, **options: Any) -> Any:
        asks_in_attempt = options.get("durability") and current_context().recorder
        if asks_in_attempt and graph.checkpointer is not False:
            config = args[1] if len(args) > 1 else options.get("config")
            if parent_has_no_checkpointer(config):
                options["durability"] = None
        return stream(graph, *args, **options)

    return replacement
