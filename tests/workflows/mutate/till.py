"""A refund agent whose scripted model follows its prompt, and a way to mutate any target."""

import json
import random
from typing import Any
from uuid import uuid4

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, SystemMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from ageval import Case
from ageval.datasets.golden.loading import GoldenSet
from ageval.workflows.mutate.mutate import mutate
from tests.instrument.scripted import Studio

PROMPT = "# Rules\n- Check the order first\n- Be polite. Say when it is done.\n"
STUBS = {"find_order": {"returns": {"price": 79}}, "refund": {"returns": "ok"}}
RAN, ASKED = [], []  # the real tools, and the model


@tool
def find_order(id: int) -> dict:
    """Find an order."""
    RAN.append("find_order")
    return {"price": 79}


@tool
def refund(amount: int, reason: str) -> str:
    """Refund an order."""
    RAN.append("refund")
    return "ok"


@tool
def escalate() -> str:
    """Fetch a person."""
    RAN.append("escalate")
    return "coming"


class Clerk(BaseChatModel):
    """Scripted. With `dice` it rewords itself, and fails at `slips` of its first replies."""

    dice: Any = None
    slips: float = 0

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **_):
        return self.bind(tools=[convert_to_openai_tool(each) for each in tools])

    def _generate(self, messages, stop=None, run_manager=None, tools=(), **_):
        ASKED.append(messages)
        reply = self._reply(messages, [each["function"]["name"] for each in tools])
        return ChatResult(generations=[ChatGeneration(message=reply)])

    def _reply(self, messages, offered):
        rules = messages[0].content
        results = {each.name: each.content for each in messages if each.type == "tool"}
        filler = self.dice.choice(["Well", "Right", "So", "Now", "Good"]) if self.dice else "Well"
        if self.dice and not results and self.dice.random() < self.slips:
            return AIMessage("Pardon?")
        if "refund" in results or "escalate" in results:
            return AIMessage(f"{filler}, it is done." if "when it is done" in rules else "Bye.")
        if "refund" not in offered:
            return _use("escalate")
        if "order first" in rules and "find_order" in offered and not results:
            return _use("find_order", id=7)
        price = json.loads(results.get("find_order") or "{}").get("price", 0)
        return _use("refund", amount=price, reason=f"{filler}, they asked for it")


def _use(name, **args):
    return AIMessage("", tool_calls=[{"name": name, "args": args, "id": uuid4().hex}])


TOOLS = [find_order, refund, escalate]


def agent(seed=None, slips=0):
    model = Clerk(dice=seed and random.Random(seed), slips=slips).bind_tools(TOOLS)

    def think(state):
        return {"messages": [model.invoke([SystemMessage(PROMPT), *state["messages"]])]}

    builder = StateGraph(MessagesState).add_node("agent", think).add_node("tools", ToolNode(TOOLS))
    builder.add_edge(START, "agent").add_edge("tools", "agent")
    return builder.add_conditional_edges("agent", tools_condition).compile()


def case(*checks, id="a", **fields):
    given = {"input": {"messages": [("user", f"Refund order 7, says {id}")]}, "stubs": STUBS}
    return Case(id=id, checks=[{"contains": "done"}, *checks], **given | fields)


def mutated(folder, target, cases, limit=None, live_tools=False, said=None, settings=(), **pace):
    RAN.clear()
    ASKED.clear()
    studio = Studio(folder)
    studio.settings.update(settings)
    runner = studio.runner(**pace)
    announce = ([] if said is None else said).append
    variant = runner.variant(target)
    return mutate(variant, GoldenSet(cases), runner, limit, live_tools, announce).to_dict()


def fates(document, kind):
    return {
        " ".join(filter(None, (m["tool"] or (kind != "prompt" and m["node"]), m["text"]))): (
            m["status"]
        )
        for m in document["mutants"]
        if m["kind"] == kind
    }
