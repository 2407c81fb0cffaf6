"""Chat messages, in the forms that savers and tracers give them."""

import json
from typing import Any

from ageval.core.values import as_list

Message = dict[str, Any]

_ROLES = {"human": "user", "ai": "assistant", "AIMessageChunk": "assistant"}
_KINDS = (*_ROLES, "user", "assistant", "system", "developer", "tool")
_KEPT = ("name", "tool_call_id")


def message_in(value: Any) -> Message | None:
    """The value as a flat message with a `role`, if it is a message."""
    if not isinstance(value, dict):
        return None
    fields = value.get("kwargs") if "lc" in value else value.get("data", value)
    if not isinstance(fields, dict) or "content" not in fields:
        return None
    kind = fields.get("role") or fields.get("type")
    return {**fields, "role": _ROLES.get(kind, kind)} if kind in _KINDS else None


def messages_in(value: Any) -> list[Message]:
    """Those of one key of the state."""
    return [message for each in as_list(value) if (message := message_in(each))]


def requests_in(message: Message) -> list[dict[str, Any]]:
    """Its tool calls, each with a `name`, `args` and an `id`."""
    return [_request(each) for each in message.get("tool_calls") or ()]


def _request(call: dict[str, Any]) -> dict[str, Any]:
    function = call.get("function", call)
    args = function.get("args", function.get("arguments")) or {}
    args = json.loads(args) if isinstance(args, str) else args
    return {"name": function["name"], "args": dict(args), "id": call.get("id")}


def as_input(value: Any) -> Any:
    """The value with its messages as a person would write them, without ids or usage."""
    if isinstance(value, list):
        return [as_input(each) for each in value]
    if not isinstance(value, dict):
        return value
    message = message_in(value)
    if message and ("additional_kwargs" in message or "lc" in value):
        extras = {key: message.get(key) for key in _KEPT} | {"tool_calls": requests_in(message)}
        kept = {key: item for key, item in extras.items() if item}
        return {"role": message["role"], "content": message["content"], **kept}
    return {key: as_input(item) for key, item in value.items() if not (message and key == "id")}
