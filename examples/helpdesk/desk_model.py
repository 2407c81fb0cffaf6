"""A scripted stand-in for a language model, so that the example needs no key."""

import json
import re
from collections.abc import Sequence
from typing import Any
from uuid import uuid4

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.messages.utils import count_tokens_approximately
from langchain_core.outputs import ChatGeneration, ChatResult


class ScriptedModel(BaseChatModel):
    """Plays the desk's agent, and reports tokens as a provider would."""

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> "ScriptedModel":
        return self

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        reply = _reply(messages)
        read, wrote = (count_tokens_approximately(each) for each in (messages, [reply]))
        reply.usage_metadata = {
            "input_tokens": read,
            "output_tokens": wrote,
            "total_tokens": read + wrote,
        }
        return ChatResult(generations=[ChatGeneration(message=reply)])


def chat_model() -> BaseChatModel:
    return ScriptedModel()


def _reply(messages: list[BaseMessage]) -> AIMessage:
    last = messages[-1]
    found = [each for each in messages if each.type == "tool" and each.name == "find_order"]
    if isinstance(last, ToolMessage) and last.status == "error":
        return AIMessage("Sorry, I could not do that. Please try again later.")
    order = json.loads(found[-1].text) if found else {}
    if isinstance(last, ToolMessage):
        return _after_tool(last, order)
    if numbers := re.findall(r"\d+", last.text):
        return _call("find_order", id=int(numbers[-1]))
    if order and last.text.lower().startswith("yes"):
        return _call("refund", id=order["id"])
    return AIMessage("Which order is it?")


def _after_tool(result: ToolMessage, order: dict[str, Any]) -> AIMessage:
    if result.name == "refund":
        return _call("send_mail", to=order["email"], text=f"We refunded your {order['item']}.")
    if result.name == "send_mail":
        return AIMessage(f"Order {order['id']} is refunded, and a receipt is on its way.")
    if order.get("status") != "paid":
        return AIMessage("I find no paid order with that number.")
    return AIMessage(f"Shall I refund your {order['item']}?")


def _call(name: str, **arguments: Any) -> AIMessage:
    return AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": uuid4().hex}])
