"""What a tool gets from its graph besides the model's arguments: the state, and the store.

No request shows either, so a recording notes which keys of the state a tool may read, and repeats
its operations on the store.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any

from langchain_core.messages import BaseMessage

from ageval.core.compat import current_config
from ageval.core.values import as_list, canonical_json, to_plain
from ageval.instrument.context import current_context, scoped
from ageval.instrument.requests import Request, is_data


def injected_state(request: Request) -> dict[str, Any]:
    """Return the keys of a state that a tool is handed, together with its other injected data."""
    found: dict[str, Any] = {}
    for name, value in request.injected.items():
        state = _whole_state(request, name, value)
        if isinstance(state, Mapping):
            found.update(state)
        elif state is not None:
            found.update(getattr(state, "__dict__", {}))
        elif is_data(value) or _messages_in(value):
            found[name] = value
    return found


def state_keys_read(request: Request, words: Collection[str]) -> list[str]:
    """Return the keys that the `words` of a tool's code or its arguments name, or else all keys."""
    state = injected_state(request)
    arguments = request.content.get("arguments")
    values = list(arguments.values()) if isinstance(arguments, dict) else [arguments]
    named = [key for key in state if key in words or key in values]
    takes_only_runtime = all(map(_is_runtime, request.injected.values()))
    if takes_only_runtime and words and "state" not in words:
        return named
    if not named:
        return list(state)
    return sorted({*named, *request.injected} & state.keys())


def injected_message_ids(request: Request) -> tuple[str, ...]:
    """Return the ids of the messages that a tool is handed, which are new in every run."""
    ids = []
    for value in injected_state(request).values():
        ids += [message.id or "" for message in _messages_in(value)]
    return tuple(ids)


def _messages_in(value: Any) -> list[BaseMessage]:
    return [item for item in as_list(value) if isinstance(item, BaseMessage)]


def _is_runtime(value: Any) -> bool:
    """Return whether an injected value is a `ToolRuntime`, which old versions of LangGraph lack."""
    return hasattr(value, "tool_call_id")


def _whole_state(request: Request, name: str, value: Any) -> Any:
    """Return the graph's whole state if an injected argument is or holds that, or else None."""
    if any(getattr(marker, "field", "") is None for marker in _markers(request.callee, name)):
        return value  # `InjectedState`, with no key
    return getattr(value, "state", None) if _is_runtime(value) else None


def _markers(tool: Any, argument: str) -> Iterator[Any]:
    """Yield the metadata in an argument's `Annotated`. A bare `InjectedState` is instantiated."""
    field = getattr(tool.get_input_schema(), "model_fields", {}).get(argument)
    if not field:
        return
    for marker in field.metadata:
        yield marker() if getattr(marker, "__name__", None) == "InjectedState" else marker


def listen_to_store(listener: Callable[[Any, Any], None]) -> AbstractContextManager[Any]:
    """Call the listener with each operation on the store in this block, and with its result."""
    return scoped(store_listeners=(*current_context().store_listeners, listener))


def values_found(result: Any) -> Any:
    """Return the values that a store operation found. Keys and times are often new in every run."""
    if isinstance(result, list):
        return sorted(map(values_found, result), key=canonical_json)
    return to_plain(getattr(result, "value", result))


def repeat_store_operation(operation: Any) -> Any:
    """Make a recorded operation on the running graph's store, and return the values it finds."""
    store = _current_store()
    results = []
    with listen_to_store(lambda _, result: results.append(result)):
        store.batch([operation])
    return values_found(results[-1] if results else None)


def _current_store() -> Any:
    try:
        from langgraph.config import get_store
    except ImportError:  # the oldest versions of LangGraph
        return current_config()["configurable"]["__pregel_store"]
    return get_store()
