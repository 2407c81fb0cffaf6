"""The store of one attempt: it can read the graph's own, and never writes to it."""

from collections.abc import Iterable
from typing import Any

from langgraph.store.base import BaseStore, GetOp, Op, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore

from ageval.recorder.handler import recording


def fresh_store(own: BaseStore | None) -> BaseStore:
    return _Noted() if own is None else Overlay(own)


class _Noted(InMemoryStore):
    """A store in memory that tells the attempt's recorder of each write."""

    def batch(self, ops: Iterable[Op]) -> list[Any]:
        return super().batch(_noting(ops))

    async def abatch(self, ops: Iterable[Op]) -> list[Any]:
        return await super().abatch(_noting(ops))


def _noting(ops: Iterable[Op]) -> list[Op]:
    ops, recorder = list(ops), recording.get()
    for op in ops:
        if recorder and isinstance(op, PutOp):
            recorder.note_stored(op.namespace, op.key, op.value)
    return ops


class Overlay(BaseStore):
    """A store in memory, through which reads fall to the one below."""

    def __init__(self, below: BaseStore) -> None:
        self._below = below
        self._above = _Noted(index=getattr(below, "index_config", None))
        self._changed: set[tuple[tuple[str, ...], str]] = set()

    def batch(self, ops: Iterable[Op]) -> list[Any]:
        return [self._merge(op, self._below.batch(self._reads(op))) for op in ops]

    async def abatch(self, ops: Iterable[Op]) -> list[Any]:
        return [self._merge(op, await self._below.abatch(self._reads(op))) for op in ops]

    def _reads(self, op: Op) -> list[Op]:
        if isinstance(op, PutOp):
            return []
        return [op] if isinstance(op, GetOp) else [self._widened(op)]

    def _widened(self, op: Any) -> Any:
        """A page can be cut only once both layers' results are together."""
        return op._replace(offset=0, limit=op.offset + op.limit + len(self._changed))

    def _merge(self, op: Op, below: list[Any]) -> Any:
        if isinstance(op, PutOp):
            self._changed.add((op.namespace, op.key))
            return self._above.batch([op])[0]
        if isinstance(op, GetOp):
            changed = (op.namespace, op.key) in self._changed
            return self._above.batch([op])[0] if changed else below[0]
        above: Any = self._above.batch([self._widened(op)])[0]
        if isinstance(op, SearchOp):
            kept = [item for item in below[0] if (item.namespace, item.key) not in self._changed]
            found = sorted(kept + above, key=lambda item: -(item.score or 0))
        else:
            found = sorted({*below[0], *above})
        return found[op.offset : op.offset + op.limit]
