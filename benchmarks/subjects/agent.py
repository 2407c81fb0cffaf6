"""A tool-calling agent with a scripted model: it looks an order up, then answers."""

from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition


class State(MessagesState):
    label: str


class Scripted(BaseChatModel):
    @property
    def _llm_type(self) -> str:
        return "scripted"

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        last = messages[-1]
        if last.type == "tool":
            reply = AIMessage(last.content)
        else:
            call = {"name": "look_up", "args": {"order": str(last.content).split()[-1]}, "id": "1"}
            reply = AIMessage("", tool_calls=[call])
        return ChatResult(generations=[ChatGeneration(message=reply)])


@tool
def look_up(order: str) -> str:
    """Find an order by its number."""
    return f"Order {order} is delivered"


def build() -> Any:
    model = Scripted()

    def agent(state: State) -> dict[str, Any]:
        reply = model.invoke(state["messages"])
        return {"messages": [reply], "label": str(reply.content).rpartition(" ")[2]}

    builder = StateGraph(State)
    builder.add_node("agent", agent)
    builder.add_node("tools", ToolNode([look_up]))
    builder.add_edge(START, "agent")
    builder.add_conditional_edges("agent", tools_condition)
    builder.add_edge("tools", "agent")
    return builder.compile()
