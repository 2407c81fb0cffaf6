"""What a tool is handed of the graph's state, which no model's arguments show."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from langchain_core.messages import BaseMessage

from ageval.calls.requests import Request
from ageval.calls.settings import is_data
from ageval.values import as_list, plain


def state_read(request: Request, words: Collection[str]) -> dict[str, Any]:
    """Of a whole state, only the keys that are among its code's `words`. Never the messages."""
    found: dict[str, Any] = {}
    for name, value in request.injected.items():
        if (state := _whole_state(request, name, value)) is not None:
            fields = state if isinstance(state, Mapping) else getattr(state, "__dict__", {})
            found |= {key: item for key, item in fields.items() if key in words}
        elif is_data(value):
            found[name] = value
    return {key: plain(item) for key, item in found.items() if not _is_conversation(key, item)}


def _whole_state(request: Request, name: str, value: Any) -> Any:
    if any(getattr(mark, "field", "") is None for mark in _marks_on(request.callee, name)):
        return value  # `InjectedState`, with no key
    return getattr(value, "state", None) if hasattr(value, "tool_call_id") else None


def _marks_on(tool: Any, name: str) -> Iterator[Any]:
    field = getattr(tool.get_input_schema(), "model_fields", {}).get(name)
    for mark in field.metadata if field else ():
        yield mark() if getattr(mark, "__name__", None) == "InjectedState" else mark


def _is_conversation(key: str, value: Any) -> bool:
    return key == "messages" or any(isinstance(each, BaseMessage) for each in as_list(value))
