"""Tools that note each real run, and an agent whose scripted model calls them."""

from typing import Any
from uuid import uuid4

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from ageval import Case

RAN = []
FIND, REFUND = ("find_order", {"id": 7}), ("refund", {"id": 7})


class BankError(Exception):
    pass


@tool
def find_order(id: int, archive: bool = False) -> str:
    """Find an order."""
    RAN.append("find_order")
    return "really paid"


@tool
def refund(id: int, reason: str = "") -> str:
    """Refund an order."""
    RAN.append("refund")
    return "really refunded"


class Caller(BaseChatModel):
    """Scripted: it makes its calls in turn, a list of them at once, and then tells the results."""

    calls: Any = ()

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **_):
        done = sum(each.type == "ai" for each in messages)
        ahead = self.calls[done] if done < len(self.calls) else []
        batch = ahead if isinstance(ahead, list) else [ahead]
        calls = [{"name": name, "args": args, "id": uuid4().hex} for name, args in batch]
        text = " | ".join(str(each.content) for each in messages if each.type == "tool")
        return ChatResult(generations=[ChatGeneration(message=AIMessage(text, tool_calls=calls))])


def agent(*calls, tools=(find_order, refund), catches=True):
    model, builder = Caller(calls=calls), StateGraph(MessagesState)
    builder.add_node("agent", lambda state: {"messages": [model.invoke(state["messages"])]})
    builder.add_node("tools", ToolNode(list(tools), handle_tool_errors=catches))
    builder.add_edge(START, "agent").add_edge("tools", "agent")
    return builder.add_conditional_edges("agent", tools_condition).compile()


def case(id="a", **fields):
    return Case(id=id, **{"input": {"messages": [("user", "Refund order 7")]}} | fields)


def results(attempt):
    return [call.error or call.result for call in attempt.calls if call.kind != "model"]


def warnings(subject):
    return "\n".join(subject.to_dict()["warnings"])
