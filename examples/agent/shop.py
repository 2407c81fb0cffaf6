"""A shop's support agent: it looks orders up, and refunds them once a person approves."""

from typing import Any, Literal

from langchain_core.messages import AIMessage, SystemMessage, ToolCall, ToolMessage
from langchain_core.runnables import Runnable
from langchain_core.tools import tool
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, interrupt
from shop_model import chat_model

PROMPT = "You work in a shop's support. Look an order up before you refund it. Be brief."
PRICES = {"A17": 30, "B42": 240}


@tool
def look_up_order(order: str) -> str:
    """Find an order by its number."""
    if order not in PRICES:
        return f"There is no order {order}."
    return f"Order {order} was delivered, and cost {PRICES[order]} euros."


@tool
def refund_order(order: str) -> str:
    """Pay an order's price back to the customer."""
    if order not in PRICES:
        return f"There is no order {order}."
    return f"Order {order} is refunded: {PRICES[order]} euros."


TOOLS = [look_up_order, refund_order]


def requested(state: MessagesState) -> list[ToolCall]:
    last = state["messages"][-1]
    return last.tool_calls if isinstance(last, AIMessage) else []


def refund_graph(approve_above: int) -> Runnable[Any, Any]:
    def approve(state: MessagesState) -> Command[Literal["pay", "decline"]]:
        total = sum(PRICES.get(str(call["args"].get("order")), 0) for call in requested(state))
        approved = total <= approve_above or interrupt(f"Refund {total} euros?") == "yes"
        return Command(goto="pay" if approved else "decline")

    def decline(state: MessagesState) -> MessagesState:
        text = "The refund was declined."
        return {"messages": [ToolMessage(text, tool_call_id=c["id"]) for c in requested(state)]}

    graph = StateGraph(MessagesState)
    graph.add_node("approve", approve)
    graph.add_node("pay", ToolNode(TOOLS))
    graph.add_node("decline", decline)
    graph.add_edge(START, "approve")
    return graph.compile()


def next_node(state: MessagesState) -> str:
    names = [call["name"] for call in requested(state)]
    return "refund" if refund_order.name in names else "tools" if names else END


def build(approve_above: int = 0) -> Runnable[Any, Any]:
    """A refund of more than `approve_above` euros waits for a person's "yes"."""
    model = chat_model().bind_tools(TOOLS)

    def agent(state: MessagesState) -> dict[str, Any]:
        return {"messages": [model.invoke([SystemMessage(PROMPT), *state["messages"]])]}

    graph = StateGraph(MessagesState)
    graph.add_node("agent", agent)
    graph.add_node("tools", ToolNode(TOOLS))
    graph.add_node("refund", refund_graph(approve_above))
    graph.add_edge(START, "agent")
    graph.add_conditional_edges("agent", next_node, ["tools", "refund", END])
    graph.add_edge("tools", "agent")
    graph.add_edge("refund", "agent")
    return graph.compile()
