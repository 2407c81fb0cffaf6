"""The names of what ran during a run and in none of its attempts, as in a background thread."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from uuid import UUID
from weakref import WeakSet

from langchain_core.callbacks import BaseCallbackHandler

from ageval.core.compat import register_callback_source
from ageval.core.records import START, UNSEEN_MODEL
from ageval.instrument.context import is_attributed

recorders: WeakSet[Any] = WeakSet()  # of all attempts
_collections: list[set[str]] = []  # one for each open run


@contextmanager
def collecting_unattributed(names: set[str]) -> Iterator[None]:
    """Add to a set the name of each node, tool or model that runs in no attempt meanwhile."""
    _collections.append(names)
    try:
        yield
    finally:
        _collections[:] = [other for other in _collections if other is not names]


def note_unattributed(name: str) -> None:
    for names in tuple(_collections):
        names.add(name)


def register_handler() -> Callable[[], None]:
    """Have LangChain report the runs of no attempt, and return the function that stops that."""
    return register_callback_source(_UnattributedHandler())


class _UnattributedHandler(BaseCallbackHandler):
    """The callback handler of the threads that belong to no attempt."""

    run_inline = True

    def get(self) -> "_UnattributedHandler | None":
        """Return the handler for a new run. LangChain calls this as it would `ContextVar.get`."""
        return self if _collections and not is_attributed() else None

    def _note(self, name: str | None, parent_run_id: UUID | None) -> None:
        if not name:
            return
        # A run that was given its node's config is heard by that node's recorder.
        if parent_run_id and any(recorder.knows(parent_run_id) for recorder in tuple(recorders)):
            return
        note_unattributed(name)

    def on_chain_start(self, serialized: Any, inputs: Any, **kwargs: Any) -> None:
        node = (kwargs.get("metadata") or {}).get("langgraph_node")
        if node != START:
            self._note(node, kwargs.get("parent_run_id"))

    def on_llm_start(self, serialized: Any, prompts: Any, **kwargs: Any) -> None:
        self._note(UNSEEN_MODEL, kwargs.get("parent_run_id"))

    def on_tool_start(self, serialized: Any, input_str: str, **kwargs: Any) -> None:
        name = (serialized or {}).get("name") or kwargs.get("name")
        self._note(name, kwargs.get("parent_run_id"))

    on_chat_model_start = on_llm_start  # type: ignore[assignment]
