"""The store of one attempt: it can read the graph's own, and never writes to it."""

import sys
from collections.abc import Iterable
from typing import Any

from langgraph.store.base import BaseStore, GetOp, Op, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore

from ageval.core.cases import Case
from ageval.core.settings import CaseWorld
from ageval.core.values import safe_copy
from ageval.instrument.following import recording, store_listeners


def fresh_store(
    own: BaseStore | None, index: Any = None, begun: BaseStore | None = None
) -> BaseStore:
    """`index` is that of `langgraph.json`. `begun` is the store that a factory was given."""
    if own is None or own is begun:
        return begun or _Noted(index=index)
    store = Overlay(own, index)
    for item in begun.search((), limit=sys.maxsize) if begun else ():
        store.put(item.namespace, item.key, item.value)
    return store


def seed(store: BaseStore, case: Case) -> None:
    """Put the case's items in it. They are no writes of the target's."""
    if case.store:
        token = recording.set(None)
        try:
            for item in CaseWorld.of(case).store:
                store.put(item.namespace, item.key, safe_copy(item.value))
        finally:
            recording.reset(token)


class _Noted(InMemoryStore):
    """A store in memory that tells the attempt's recorder of each write."""

    def batch(self, ops: Iterable[Op]) -> list[Any]:
        noted = _noting(ops)
        return _tell_listeners(noted, super().batch(noted))

    async def abatch(self, ops: Iterable[Op]) -> list[Any]:
        noted = _noting(ops)
        return _tell_listeners(noted, await super().abatch(noted))


def _noting(ops: Iterable[Op]) -> list[Op]:
    ops, recorder = list(ops), recording.get()
    for op in ops:
        if recorder and isinstance(op, PutOp):
            recorder.note_stored(op.namespace, op.key, op.value)
    return ops


def _tell_listeners(ops: list[Op], results: list[Any]) -> list[Any]:
    for listener in store_listeners.get():
        for op, result in zip(ops, results, strict=True):
            listener(op, result)
    return results


class Overlay(BaseStore):
    """A store in memory, through which reads fall to the one below."""

    def __init__(self, below: BaseStore, index: Any = None) -> None:
        self._below = below
        self._above = InMemoryStore(index=getattr(below, "index_config", None) or index)
        self._changed: set[tuple[tuple[str, ...], str]] = set()

    def batch(self, ops: Iterable[Op]) -> list[Any]:
        noted, results = _noting(ops), []
        for op in noted:
            below = self._below.batch(self._reads(op))
            results.append(self._merge(op, below, *self._above.batch(self._own(op))))
        return _tell_listeners(noted, results)

    async def abatch(self, ops: Iterable[Op]) -> list[Any]:
        noted, results = _noting(ops), []
        for op in noted:
            below = await self._below.abatch(self._reads(op))
            results.append(self._merge(op, below, *await self._above.abatch(self._own(op))))
        return _tell_listeners(noted, results)

    def _reads(self, op: Op) -> list[Op]:
        return [] if isinstance(op, PutOp) else self._own(op)

    def _own(self, op: Op) -> list[Op]:
        return [op if isinstance(op, GetOp | PutOp) else self._widened(op)]

    def _widened(self, op: Any) -> Any:
        """A page can be cut only once both layers' results are together."""
        return op._replace(offset=0, limit=op.offset + op.limit + len(self._changed))

    def _merge(self, op: Op, below: list[Any], above: Any) -> Any:
        if isinstance(op, PutOp):
            self._changed.add((op.namespace, op.key))
            return above
        if isinstance(op, GetOp):
            return above if (op.namespace, op.key) in self._changed else below[0]
        if isinstance(op, SearchOp):
            kept = [item for item in below[0] if (item.namespace, item.key) not in self._changed]
            found = sorted(kept + above, key=lambda item: -(item.score or 0))
        else:
            found = sorted({*below[0], *above})
        return found[op.offset : op.offset + op.limit]
