"""What a tool read from the graph's store and wrote to it, so that a replay can do the same."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ageval.core.compat import current_config
from ageval.core.values import canonical_json, to_plain
from ageval.instrument.following import store_listeners


@contextmanager
def listening(listener: Callable[[Any, Any], None]) -> Iterator[None]:
    """Tell the listener of each operation in this block, and of its result."""
    token = store_listeners.set((*store_listeners.get(), listener))
    try:
        yield
    finally:
        store_listeners.reset(token)


def found_in(result: Any) -> Any:
    """Return the values that an operation found. Keys and times are often new in every run."""
    if isinstance(result, list):
        return sorted(map(found_in, result), key=canonical_json)
    return to_plain(getattr(result, "value", result))


def repeat(operation: Any) -> Any:
    """Make a recorded operation on the running graph's store, and return the values it finds."""
    store, results = _current_store(), []
    with listening(lambda _, result: results.append(result)):
        store.batch([operation])
    return found_in(results[-1] if results else None)


def _current_store() -> Any:
    try:
        from langgraph.config import get_store
    except ImportError:  # the oldest versions of LangGraph
        return current_config()["configurable"]["__pregel_store"]
    return get_store()
