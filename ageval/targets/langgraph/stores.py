"""This module gives an attempt a store that can read the graph's own, and never writes to it."""

import sys
from collections.abc import Iterable
from typing import Any

from langgraph.store.base import BaseStore, GetOp, Op, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore

from ageval.core.cases import Case
from ageval.core.settings import CaseWorld
from ageval.core.values import safe_copy
from ageval.instrument.context import current_context, scoped
from ageval.instrument.recorder.handler import current_recorder


def new_attempt_store(
    graph_store: BaseStore | None, index: Any = None, factory_store: BaseStore | None = None
) -> BaseStore:
    """Return the store for one attempt.

    `index` comes from `langgraph.json`. `factory_store` is the store that this attempt's factory
    was given, if it had one.
    """
    if graph_store is None or graph_store is factory_store:
        return factory_store or _ObservedStore(index=index)
    store = OverlayStore(graph_store, index)
    if factory_store:
        for item in factory_store.search((), limit=sys.maxsize):
            store.put(item.namespace, item.key, item.value)
    return store


def seed_store(store: BaseStore, case: Case) -> None:
    """Put the case's items in a store, without recording them as the target's writes."""
    if case.store:
        with scoped(recorder=None):
            for item in CaseWorld.from_case(case).store:
                store.put(item.namespace, item.key, safe_copy(item.value))


class _ObservedStore(InMemoryStore):
    """A store in memory that reports its operations to the attempt."""

    def batch(self, ops: Iterable[Op]) -> list[Any]:
        ops = list(ops)
        _record_writes(ops)
        results = super().batch(ops)
        _notify_listeners(ops, results)
        return results

    async def abatch(self, ops: Iterable[Op]) -> list[Any]:
        ops = list(ops)
        _record_writes(ops)
        results = await super().abatch(ops)
        _notify_listeners(ops, results)
        return results


def _record_writes(ops: list[Op]) -> None:
    recorder = current_recorder()
    for op in ops:
        if recorder and isinstance(op, PutOp):
            recorder.note_stored(op.namespace, op.key, op.value)


def _notify_listeners(ops: list[Op], results: list[Any]) -> None:
    for listener in current_context().store_listeners:
        for op, result in zip(ops, results, strict=True):
            listener(op, result)


class OverlayStore(BaseStore):
    """A store that keeps its writes in memory, and reads everything else from a real store."""

    def __init__(self, real: BaseStore, index: Any = None) -> None:
        self._real = real
        self._overlay = InMemoryStore(index=getattr(real, "index_config", None) or index)
        self._changed: set[tuple[tuple[str, ...], str]] = set()  # written or deleted

    def batch(self, ops: Iterable[Op]) -> list[Any]:
        ops = list(ops)
        _record_writes(ops)
        results = []
        for op in ops:
            from_real = self._real.batch(self._ops_for_real(op))
            (from_overlay,) = self._overlay.batch([self._without_paging(op)])
            results.append(self._merge(op, from_real, from_overlay))
        _notify_listeners(ops, results)
        return results

    async def abatch(self, ops: Iterable[Op]) -> list[Any]:
        ops = list(ops)
        _record_writes(ops)
        results = []
        for op in ops:
            from_real = await self._real.abatch(self._ops_for_real(op))
            (from_overlay,) = await self._overlay.abatch([self._without_paging(op)])
            results.append(self._merge(op, from_real, from_overlay))
        _notify_listeners(ops, results)
        return results

    def _ops_for_real(self, op: Op) -> list[Op]:
        return [] if isinstance(op, PutOp) else [self._without_paging(op)]

    def _without_paging(self, op: Any) -> Any:
        """Widen a search or a listing, since its page can be cut only from the merged results."""
        if isinstance(op, GetOp | PutOp):
            return op
        return op._replace(offset=0, limit=op.offset + op.limit + len(self._changed))

    def _merge(self, op: Op, from_real: list[Any], from_overlay: Any) -> Any:
        """Return an operation's result. `from_real` is empty for a write, and else has one item."""
        if isinstance(op, PutOp):
            self._changed.add((op.namespace, op.key))
            return from_overlay
        (real_result,) = from_real
        if isinstance(op, GetOp):
            return from_overlay if (op.namespace, op.key) in self._changed else real_result
        if isinstance(op, SearchOp):
            kept = [item for item in real_result if (item.namespace, item.key) not in self._changed]
            merged = sorted(kept + from_overlay, key=lambda item: -(item.score or 0))
        else:  # a listing of namespaces
            merged = sorted({*real_result, *from_overlay})
        return merged[op.offset : op.offset + op.limit]
