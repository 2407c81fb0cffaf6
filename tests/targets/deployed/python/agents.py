"""Agents on a scripted model, and on OpenAI's client at an address that a test gives."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ModelFallbackMiddleware,
    ToolRetryMiddleware,
    wrap_model_call,
)
from langchain_core.documents import Document
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langchain_mcp_adapters.client import MultiServerMCPClient
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import interrupt
from langgraph_swarm import create_handoff_tool, create_swarm


class Scripted(BaseChatModel):
    """Asks for its calls, and then repeats the last result."""

    calls: list[Any] = []  # noqa: RUF012
    _llm_type = "scripted"

    def bind_tools(self, tools, **_):
        return self.bind(tools=[convert_to_openai_tool(each) for each in tools])

    def _generate(self, messages, stop=None, run_manager=None, **_):
        usage = {"input_tokens": 9, "output_tokens": 1, "total_tokens": 10}
        calls = [{"name": name, "args": args, "id": uuid4().hex} for name, args in self.calls]
        if messages[-1].type == "tool" or not calls:
            reply = AIMessage(f"Done: {messages[-1].text}", usage_metadata=usage)
        else:
            reply = AIMessage("", tool_calls=calls, usage_metadata=usage)
        return ChatResult(generations=[ChatGeneration(message=reply)])


def asks_for(name, **args):
    return Scripted(calls=[(name, args)])


def alone(node):
    return StateGraph(MessagesState).add_node("work", node).add_edge(START, "work").compile()


@tool
def refund(order: int) -> str:
    """Refund an order."""
    return f"refunded {order}"


@tool
def pay(order: int) -> str:
    """Pay, once a person agrees."""
    return f"paid: {interrupt('pay?')}"


@tool
def broken() -> str:
    """Fail."""
    raise ValueError("no such order")


@tool
def unreachable() -> str:
    """Fail, as when a service is down."""
    raise ConnectionRefusedError("the bank is down")


@tool
def delegate(task: str) -> str:
    """Ask the clerk."""
    return clerk.invoke({"messages": [task]})["messages"][-1].text


@wrap_model_call
async def politely(request, handler):
    return await handler(request.override(system_prompt="Be polite."))


class Manual(BaseRetriever):
    def _get_relevant_documents(self, query, **_):
        return [Document(f"About {query}", metadata={"source": "manual"})]


clerk = create_agent(asks_for("refund", order=7), [refund], name="clerk", system_prompt="Be kind.")
polite = create_agent(asks_for("refund", order=7), [refund], middleware=[politely])
reviewed = create_agent(
    asks_for("refund", order=7), [refund], middleware=[HumanInTheLoopMiddleware({"refund": True})]
)
paying = create_agent(asks_for("pay", order=7), [pay])
manager = create_agent(asks_for("delegate", task="Refund it"), [delegate])
failing = create_agent(asks_for("broken"), [broken])
forgiving = create_agent(
    asks_for("broken"), [broken], middleware=[ToolRetryMiddleware(max_retries=1, initial_delay=0)]
)
cut_off = (
    StateGraph(MessagesState)
    .add_node("ask", lambda state: {"messages": asks_for("unreachable").invoke(state["messages"])})
    .add_node("tools", ToolNode([unreachable], handle_tool_errors=True))
    .add_edge(START, "ask")
    .add_edge("ask", "tools")
    .compile()
)
searching = alone(lambda state: {"messages": [("ai", Manual().invoke("fees")[0].page_content)]})
_front = create_agent(
    asks_for("transfer_to_desk"), [create_handoff_tool(agent_name="desk")], name="front"
)
swarm = create_swarm(
    [_front, create_agent(Scripted(), [], name="desk")], default_active_agent="front"
).compile()


async def with_mcp():
    server = {"command": sys.executable, "args": [str(Path(__file__).with_name("shop_tools.py"))]}
    tools = await MultiServerMCPClient({"shop": server | {"transport": "stdio"}}).get_tools()
    return create_agent(asks_for("status", order=7), tools)


def on_provider(config: RunnableConfig):
    """`copes` says what it does when the provider fails."""
    given = config["configurable"]
    if "provider" not in given:  # it is only being drawn
        return create_agent(Scripted(), [])
    model = ChatOpenAI(
        model="m", base_url=given["provider"], api_key="k", max_retries=0, stream_usage=True
    )

    def swallow(state):
        with suppress(Exception):
            return {"messages": model.invoke(state["messages"])}
        return {"messages": [("ai", "Sorry")]}

    if given["copes"] == "swallows":
        return alone(swallow)
    spare = [ModelFallbackMiddleware(Scripted())] if given["copes"] == "falls back" else []
    return create_agent(model, [], middleware=spare)
