"""What a tool is handed of the graph's state, which no model's arguments show."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from langchain_core.messages import BaseMessage

from ageval.core.values import as_list
from ageval.instrument.model_settings import is_data
from ageval.instrument.requests import Request


def state_given(request: Request) -> dict[str, Any]:
    """Return the keys of a state that a tool is handed, with its other injected data."""
    found: dict[str, Any] = {}
    for name, value in request.injected.items():
        if (state := _whole_state(request, name, value)) is not None:
            found |= state if isinstance(state, Mapping) else getattr(state, "__dict__", {})
        elif is_data(value) or _messages_in(value):
            found[name] = value
    return found


def keys_read(request: Request, words: Collection[str]) -> list[str]:
    """Return the keys that a tool's code or arguments name, or all if they name none."""
    given = state_given(request)
    arguments = request.content.get("arguments")
    texts = list(arguments.values()) if isinstance(arguments, dict) else [arguments]
    named = [key for key in given if key in words or key in texts]
    takes_runtime = all(map(_is_runtime, request.injected.values()))
    if takes_runtime and words and "state" not in words:
        return named
    return sorted({*named, *request.injected} & given.keys()) if named else list(given)


def message_ids(request: Request) -> tuple[str, ...]:
    """Return the ids of the messages that a tool is handed, which are new in every run."""
    messages = (each for value in state_given(request).values() for each in _messages_in(value))
    return tuple(each.id or "" for each in messages)


def _messages_in(value: Any) -> list[BaseMessage]:
    return [each for each in as_list(value) if isinstance(each, BaseMessage)]


def _is_runtime(value: Any) -> bool:
    return hasattr(value, "tool_call_id")


def _whole_state(request: Request, name: str, value: Any) -> Any:
    if any(getattr(mark, "field", "") is None for mark in _marks_on(request.callee, name)):
        return value  # `InjectedState`, with no key
    return getattr(value, "state", None) if _is_runtime(value) else None


def _marks_on(tool: Any, name: str) -> Iterator[Any]:
    field = getattr(tool.get_input_schema(), "model_fields", {}).get(name)
    for mark in field.metadata if field else ():
        yield mark() if getattr(mark, "__name__", None) == "InjectedState" else mark
