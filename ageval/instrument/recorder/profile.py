"""`profile()`: the ledger of whatever graphs run inside a `with` block."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from ageval.core.compat import register_callback_source
from ageval.core.ledger import Ledger
from ageval.instrument.patching import Hook, holding_patches
from ageval.instrument.recorder.handler import Recorder
from ageval.instrument.recorder.transcript import Transcript
from ageval.instrument.recorder.tree import NodeExecution

# A profile is no attempt, and may be taken around a run or inside one. So it has its own variables.
_profiler: ContextVar["_Profiler | None"] = ContextVar("ageval_profiler", default=None)
_profiled_node: ContextVar[Any] = ContextVar("ageval_profiled_node", default=None)

_PROFILER_HOOK = Hook(
    lambda: register_callback_source(_profiler),
    why="The profiler hears of graphs that are invoked with no config of ours.",
)


@contextmanager
def profile() -> Iterator[Ledger]:
    """Count every graph that is invoked in the block, with no edit to it."""
    ledger, outer = Ledger(), _profiler.get()
    profiler = _Profiler([ledger, *outer.ledgers] if outer else [ledger])
    with holding_patches():
        _PROFILER_HOOK.install()
        token = _profiler.set(profiler)
        try:
            yield ledger
        finally:
            _profiler.reset(token)
            profiler.flush()


class _Profiler(Recorder):
    """A recorder that adds each invocation to some ledgers as it ends, and then forgets it."""

    def __init__(self, ledgers: list[Ledger]) -> None:
        super().__init__()
        self.ledgers = ledgers
        self._active_runs: set[UUID] = set()

    def on_chain_start(self, serialized: Any, inputs: Any, *, run_id: UUID, **kwargs: Any) -> None:
        with self._lock:
            self._active_runs.add(run_id)
        super().on_chain_start(serialized, inputs, run_id=run_id, **kwargs)

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **kwargs: Any) -> None:
        super().on_chain_end(outputs, run_id=run_id)
        self._end_run(run_id)

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        super().on_chain_error(error, run_id=run_id)
        self._end_run(run_id)

    def flush(self) -> None:
        """Add the steps so far to the ledgers, and free the memory that they took."""
        steps, _ = self.take()
        for ledger in self.ledgers:
            ledger.add(steps)
        self.transcript = Transcript()
        self._scopes.clear()
        self._run_names.clear()
        self._invocations.clear()

    def _end_run(self, run_id: UUID) -> None:
        with self._lock:
            self._active_runs.discard(run_id)
            if not self._active_runs and not self._open_calls:
                self.flush()

    def _running_node(self) -> Any:
        return _profiled_node.get()

    def _set_running_node(self, execution: NodeExecution) -> None:
        _profiled_node.set((self, execution))
