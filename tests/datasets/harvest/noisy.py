"""An agent that is generated from a seed. Its scripted model has a real one's noise."""

import random
import uuid
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import partial
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from pydantic import BaseModel

READ_ONLY = ("get_*", "search")
FAULTS = ("amount", "nested", "added", "added within", "day", "repeated", "dropped", "other tool")
EFFECTS_RUN = []


@tool(response_format="content_and_artifact")
def get_order(order: int, full: bool = False):
    """Look an order up."""
    return f"Order {order} is paid.", {"price": 10 * order}


@tool
def search(query: str):
    """Search the guides."""
    return f"Nothing about {query}."


@tool
def get_stock(item: str):
    """Count the stock. No thread of the traffic does."""
    return "3"


@tool
def refund(order: int, amount: float, note: str, notify: bool = True, fee: int | None = None):
    """Pay money back."""
    EFFECTS_RUN.append("refund")
    return f"Refund {uuid.uuid4()} is on its way."


class Line(BaseModel):
    item: str
    count: int
    message: str
    wrapped: bool = False


@tool
def ship(order: int, day: str, lines: list[Line], idempotency_key: str):
    """Send a parcel."""
    EFFECTS_RUN.append("ship")
    return "Sent."


@tool
def close_account():
    """Close the account."""
    EFFECTS_RUN.append("close_account")
    return "Closed."


class Playing(BaseChatModel):
    reply: Any

    @property
    def _llm_type(self):
        return "scripted"

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        return ChatResult(generations=[ChatGeneration(message=self.reply(messages))])


def _loop(model, tools):
    builder = StateGraph(MessagesState).add_node("tools", tools)
    builder.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    builder.add_edge(START, "model").add_edge("tools", "model")
    return builder.add_conditional_edges("model", tools_condition)


def _behind_a_tool(graph, name):
    @tool(name)
    def helper(request: str, config: RunnableConfig):
        """Hand the work on."""
        return graph.invoke({"messages": [("user", request)]}, config)["messages"][-1].content

    return helper


@dataclass
class NoisyAgent:
    """Users say "task 2 for order 7", and each task has its own effects."""

    seed: int
    fault: str | None = None
    looks_further: bool = False  # it may also call a tool that the traffic never did
    depth: int = 0  # how many sub-agents, each behind a tool, lie between the user and the work
    has_erred: bool = field(default=False, init=False)

    def __post_init__(self):
        shape = random.Random(self.seed)
        choices = [["refund"], ["ship"], ["refund", "ship"], ["ship", "ship"], []]
        self.tasks = [["refund", "ship"], *shape.sample(choices, 2)]
        self._parallel = shape.random() < 0.5
        self._wanders = shape.uniform(0.2, 0.8)
        self._noise = random.Random(f"{self.seed} {self.fault} {self.looks_further}")

    def graph(self, saver=None):
        tools = ToolNode([get_order, search, get_stock, refund, ship, close_account])
        builder = _loop(Playing(reply=self._reply), tools)
        for level in range(self.depth):
            helper = _behind_a_tool(builder.compile(), f"helper_{level}")
            builder = _loop(Playing(reply=partial(self._delegate, helper.name)), ToolNode([helper]))
        return builder.compile(saver)

    def _delegate(self, name, messages):
        if messages[-1].type != "human":
            return AIMessage(self._words())
        args = {"request": f"{self._words()}: {messages[-1].content}"}
        return AIMessage("", tool_calls=[{"name": name, "args": args, "id": uuid.uuid4().hex}])

    def _reply(self, messages):
        last = messages[-1]
        if last.type == "human":
            *_, task, _, _, self._order = last.content.split()
            self._effects = self.tasks[int(task)]
            self._replies = [self._look_ups()]
        elif self._effects is not None:
            price = next(m.artifact["price"] for m in messages[::-1] if getattr(m, "artifact", 0))
            calls = self._spoil([self._effect(*each, price) for each in enumerate(self._effects)])
            self._noise.shuffle(calls)
            self._replies = [calls] if self._parallel else [[call] for call in calls]
            self._effects = None
        asked = self._replies.pop(0) if self._replies else []
        calls = [{"name": name, "args": args, "id": uuid.uuid4().hex} for name, args in asked]
        return AIMessage(self._words(), tool_calls=calls)

    def _look_ups(self):
        order = {"order": int(self._order)}
        extras = [("search", {"query": self._words()}), ("get_order", order | {"full": True})]
        extras += [("get_stock", {"item": "lamp"})] * self.looks_further
        calls = [call for call in extras if self._noise.random() < self._wanders]
        return self._noise.sample([("get_order", order), *calls], len(calls) + 1)

    def _effect(self, position, name, price):
        args = {"order": int(self._order)}
        if name == "refund":
            args |= {"amount": self._noise.choice([price, float(price)]), "note": self._words()}
            return name, args | self._noise.choice([{}, {"notify": True}, {"fee": None}])
        lines = [{"item": "lamp", "count": position + 1, "message": self._words()}]
        lines[0] |= self._noise.choice([{}, {"wrapped": False}])
        args |= {"day": str(date.today()), "lines": lines}
        return name, args | {"idempotency_key": str(uuid.uuid4())}

    def _spoil(self, calls):
        by_name = dict(calls)
        refunded, shipped = by_name.get("refund"), by_name.get("ship")
        if not (self.fault and refunded and shipped):
            return calls
        self.has_erred = True
        match self.fault:
            case "amount":
                refunded["amount"] *= 100
            case "nested":
                shipped["lines"][0]["count"] += 5
            case "added":
                refunded["fee"] = 5
            case "added within":
                shipped["lines"][0]["wrapped"] = True
            case "day":
                shipped["day"] = str(date.today() + timedelta(days=3))
            case "repeated":
                calls.append(calls[0])
            case "dropped":
                calls.pop()
            case "other tool":
                calls.append(("close_account", {}))
        return calls

    def _words(self):
        who = self._noise.choice(["the customer", "our buyer", "this shopper"])
        return f"{who} {self._noise.choice(['wants', 'asks for', 'would like'])} it"
