"""From the JSON that a server sends back to the messages, documents and commands that it was."""

from contextlib import suppress
from typing import Any

from langchain_core.documents import Document
from langchain_core.messages import (
    AIMessage,
    ChatMessage,
    HumanMessage,
    RemoveMessage,
    SystemMessage,
    ToolMessage,
)
from langgraph.types import Command

_MESSAGES: dict[str, Any] = {
    "ai": AIMessage,
    "chat": ChatMessage,
    "human": HumanMessage,
    "system": SystemMessage,
    "tool": ToolMessage,
}
_COMMAND = {"graph", "update", "resume", "goto"}


def revived(data: Any) -> Any:
    """Only these few classes are ever made, whatever the server says."""
    if isinstance(data, list):
        return [revived(item) for item in data]
    if not isinstance(data, dict):
        return data
    with suppress(ValueError, TypeError, KeyError):  # then it only looked like one
        if (made := _made(data)) is not None:
            return made
    return {key: revived(value) for key, value in data.items()}


def _made(data: dict[str, Any]) -> Any:
    if data.keys() == _COMMAND or data.get("lg_name") == "Command":
        update = revived(data.get("update"))
        update = [tuple(pair) for pair in update] if isinstance(update, list) else update
        return Command(graph=data.get("graph"), update=update, goto=data.get("goto") or ())
    if data.get("type") == "Document" or ("pageContent" in data and "metadata" in data):
        text = data.get("page_content", data.get("pageContent"))
        return Document(str(text), metadata=data["metadata"])
    return _message(data) if "additional_kwargs" in data else None


def _message(data: dict[str, Any]) -> Any:
    name = str(data["type"]).lower().removesuffix("messagechunk")
    if name == "remove":
        return RemoveMessage(id=data["id"])
    kind = _MESSAGES[name]
    known = kind.model_fields.keys() - {"type"}
    return kind(**{key: data[key] for key in known & data.keys() if data[key] is not None})
