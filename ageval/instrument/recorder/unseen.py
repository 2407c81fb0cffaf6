"""The names of what ran during a run and in none of its attempts, as in a background thread."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from uuid import UUID
from weakref import WeakSet

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tracers.context import register_configure_hook

from ageval.core.records import START, UNSEEN_MODEL
from ageval.instrument.following import is_placed

listeners: WeakSet[Any] = WeakSet()  # the recorders of attempts
_open: list[set[str]] = []


@contextmanager
def gathering(names: set[str]) -> Iterator[None]:
    """In this block, those names are added to the set."""
    _open.append(names)
    try:
        yield
    finally:
        _open[:] = [each for each in _open if each is not names]


def note(name: str) -> None:
    for names in tuple(_open):
        names.add(name)


class _Witness(BaseCallbackHandler):
    """A listener for the threads that belong to no attempt. It is also its own hook."""

    run_inline = True

    def get(self) -> "_Witness | None":
        return self if _open and not is_placed() else None

    def _heard(self, name: str | None, parent: UUID | None) -> None:
        # One that was handed its node's config is heard by that node's recorder.
        if name and not (parent and any(each.knows(parent) for each in tuple(listeners))):
            note(name)

    def on_chain_start(self, serialized: Any, inputs: Any, **kwargs: Any) -> None:
        node = (kwargs.get("metadata") or {}).get("langgraph_node")
        self._heard(None if node == START else node, kwargs.get("parent_run_id"))

    def on_llm_start(self, serialized: Any, prompts: Any, **kwargs: Any) -> None:
        self._heard(UNSEEN_MODEL, kwargs.get("parent_run_id"))

    def on_tool_start(self, serialized: Any, input_str: str, **kwargs: Any) -> None:
        name = (serialized or {}).get("name") or kwargs.get("name")
        self._heard(name, kwargs.get("parent_run_id"))

    on_chat_model_start = on_llm_start  # type: ignore[assignment]


register_configure_hook(_Witness(), inheritable=True)  # type: ignore[arg-type]
