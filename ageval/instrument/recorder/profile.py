"""`profile()`: the ledger of whatever graphs run inside a `with` block."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from langchain_core.tracers.context import register_configure_hook

from ageval.core.ledger import Ledger
from ageval.instrument.following import AttemptVar
from ageval.instrument.recorder.handler import Recorder
from ageval.instrument.recorder.transcript import Transcript

_profiling: ContextVar["_Profiler | None"] = ContextVar("ageval_profiling", default=None)
register_configure_hook(_profiling, inheritable=True)


class _Profiler(Recorder):
    """Adds each invocation to the ledgers as it ends, and forgets what it can."""

    _running = AttemptVar("profiled", None)

    def __init__(self, ledgers: list[Ledger]) -> None:
        super().__init__()
        self.ledgers = ledgers
        self._active: set[UUID] = set()

    def on_chain_start(self, serialized: Any, inputs: Any, *, run_id: UUID, **kwargs: Any) -> None:
        with self._lock:
            self._active.add(run_id)
        super().on_chain_start(serialized, inputs, run_id=run_id, **kwargs)

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **kwargs: Any) -> None:
        super().on_chain_end(outputs, run_id=run_id)
        self._settle(run_id)

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        super().on_chain_error(error, run_id=run_id)
        self._settle(run_id)

    def _settle(self, run_id: UUID) -> None:
        with self._lock:
            self._active.discard(run_id)
            if not self._active and not self._calls:
                self.flush()

    def flush(self) -> None:
        steps, _ = self.take()
        for ledger in self.ledgers:
            ledger.add(steps)
        self.transcript = Transcript()
        self._scopes.clear()
        self._names.clear()
        self._invocations.clear()


@contextmanager
def profile() -> Iterator[Ledger]:
    """Count every graph that is invoked in the block, with no edit to it."""
    ledger, outer = Ledger(), _profiling.get()
    profiler = _Profiler([ledger, *(outer.ledgers if outer else ())])
    token = _profiling.set(profiler)
    try:
        yield ledger
    finally:
        _profiling.reset(token)
        profiler.flush()
