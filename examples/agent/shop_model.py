"""The agent's model: a scripted one, unless MODEL_URL names a server."""

import os
import re
from typing import Any
from uuid import uuid4

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from pydantic import SecretStr


class ScriptedAgent(BaseChatModel):
    """Calls the tools that the question and the prompt ask for, then repeats the last result."""

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, *args: Any, **kwargs: Any) -> BaseChatModel:
        return self

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=reply_to(messages))])


def reply_to(messages: list[BaseMessage]) -> AIMessage:
    questions = [n for n, each in enumerate(messages) if isinstance(each, HumanMessage)]
    orders = re.findall(r"\b[A-Z]\d+\b", " ".join(str(messages[n].content) for n in questions))
    if not orders:
        return AIMessage("What is your order's number?")

    plan = ["look_up_order"]
    if "refund" in str(messages[questions[-1]].content).lower():
        careful = "Look an order up before" in str(messages[0].content)
        plan = [*plan, "refund_order"] if careful else ["refund_order"]
    results = [str(each.content) for each in messages[questions[-1] :] if each.type == "tool"]
    if len(results) == len(plan) or any("no order" in each for each in results):
        return AIMessage(results[-1])
    call = {"name": plan[len(results)], "args": {"order": orders[-1]}, "id": uuid4().hex}
    return AIMessage("", tool_calls=[call])


def chat_model() -> BaseChatModel:
    if not (url := os.environ.get("MODEL_URL")):
        return ScriptedAgent()
    from langchain_openai import ChatOpenAI

    key = SecretStr(os.environ.get("MODEL_API_KEY", "unused"))
    name = os.environ["MODEL_NAME"]
    return ChatOpenAI(
        base_url=url, api_key=key, model=name, temperature=0, max_completion_tokens=64
    )
