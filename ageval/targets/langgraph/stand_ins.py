"""Keeping a subgraph, or a graph that the target's code invokes, from what it would remember.

Such a graph is out of `isolation`'s reach, so its checkpointer, store and cache answer by attempt.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import MemorySaver
from langgraph.pregel import Pregel
from langgraph.store.base import BaseStore
from langgraph.store.memory import InMemoryStore

from ageval.instrument.context import is_attributed
from ageval.instrument.following import AttemptVar
from ageval.targets.langgraph.stores import Overlay

# The id of a checkpointer, store or cache → it, and what is used in its place.
StandIns = dict[int, tuple[Any, Any]]

stand_ins: AttemptVar[StandIns | None] = AttemptVar("stand_ins", None)
# For each open run: whether this thread is its target's, and the stand-ins of such threads.
_for_strays: list[tuple[Callable[[], bool], StandIns]] = []


@contextmanager
def isolating_strays(is_targets_thread: Callable[[], bool], for_good: bool) -> Iterator[None]:
    """Give stand-ins to the target's threads that belong to no attempt, such as a queue's worker.

    With `for_good`, that outlasts the block, since such a thread may run until the process ends.
    """
    own: tuple[Callable[[], bool], StandIns] = (is_targets_thread, {})
    _for_strays.append(own)
    try:
        yield
    finally:
        if not for_good:
            _for_strays[:] = [each for each in _for_strays if each is not own]


def _stand_ins_in_force() -> StandIns | None:
    known = stand_ins.get()
    if known is not None or not _for_strays or is_attributed():
        return known
    return next((own for applies, own in _for_strays[::-1] if applies()), None)


class _ByAttempt:
    """An attribute of every graph. Outside a run, it is an ordinary one."""

    def __init__(self, name: str, stand_in: Callable[[Any], Any]) -> None:
        self._name, self._stand_in = name, stand_in

    def __get__(self, graph: Any, owner: Any = None) -> Any:
        real = None if graph is None else vars(graph).get(self._name)
        if real is None or (known := _stand_ins_in_force()) is None:
            return real
        return (known.get(id(real)) or known.setdefault(id(real), (real, self._stand_in(real))))[1]

    def __set__(self, graph: Any, value: Any) -> None:
        vars(graph)[self._name] = value
        # An empty one in memory, which a graph gets during an attempt, is that attempt's own.
        known = _stand_ins_in_force()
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
