"""How often the first line of Why names a planted cause, among noise and harmless differences.

The agent takes two turns, and has a sub-agent inside a tool and a node of plain code. Its model is
scripted, and has a real one's noise: it makes further look-ups and rewords its answers. Each diff
has one planted fault, and some harmless edits that show before it does.

Usage: python -m benchmarks.causes [DIFFS_PER_FAULT [FIRST_SEED]]
"""

import io
import json
import os
import random
import re
import sys
from collections.abc import Callable, Collection, Sequence
from typing import Any
from unittest.mock import patch
from uuid import uuid4

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, SystemMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import MemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

import ageval
from ageval.reports import write_report

# Each fault, and a pattern for a first line that names it.
FAULTS = {
    "other argument": r"refund\.amount \d+ → \d+00",
    "other result": r"find_order returned .*total \d+ → \d+",
    "result that stops a call": r'find_order returned .*"paid" → "void"',
    "call that went": r"(no longer called|instead of) .*refund",
    "unknown tool": r"check_fraud",
    "tool that fails": r"refund returned .*declined",
    "sub-agent's argument": r'book\.speed "express" → "economy"',
    "other answer": r"answered .*credit",
    "crash in code": r"^file raises",
    "bug in code": r"^file wrote a different ticket",
}
HARMLESS = ("further field", "further look-up", "other value", "reworded prompt", "longer text")
_FURTHER_LOOK_UPS = 0.25  # the share of turns in which the model makes one by chance
_OPENINGS = ("All done.", "That is settled.", "Thanks for waiting.", "Good news.")
_TOTALS = {"A17": 79, "B52": 18, "C33": 240}

Request = tuple[str, dict[str, Any]]
Script = Callable[[Sequence[BaseMessage]], Request | str]


def _case(order: str, total: int) -> ageval.Case:
    turns: Any = [
        {"input": {"messages": [{"role": "user", "content": text}]}}
        for text in (f"I am Ada, with {order}", f"Refund {order}")
    ]
    check = {"contains": ["refunded", f"{total} dollars", "Monday"]}
    return ageval.Case(id=order, turns=turns, checks=(check,), expect={"ticket": "closed"})


CASES = [_case(order, total) for order, total in _TOTALS.items()]


class _State(MessagesState):
    ticket: str


class _Model(BaseChatModel):
    script: Any

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def _generate(self, messages: Any, *args: Any, **kwargs: Any) -> ChatResult:
        reply = self.script(messages)
        if isinstance(reply, str):
            message = AIMessage(reply)
        else:
            name, arguments = reply
            message = AIMessage(
                "", tool_calls=[{"name": name, "args": arguments, "id": uuid4().hex}]
            )
        return ChatResult(generations=[ChatGeneration(message=message)])


def _loop(script: Script, functions: Sequence[Any], prompt: str, then: str = "__end__") -> Any:
    """Return the builder of a model that calls tools until it answers."""
    tools = [StructuredTool.from_function(tool, description=tool.__name__) for tool in functions]
    model = _Model(script=script).bind(tools=[*map(convert_to_openai_tool, tools)])

    def agent(state: _State) -> dict[str, Any]:
        return {"messages": [model.invoke([SystemMessage(prompt), *state["messages"]])]}

    builder = StateGraph(_State).add_node(agent)
    builder.add_node("tools", ToolNode(tools, handle_tool_errors=True))
    builder.add_edge(START, "agent").add_edge("tools", "agent")
    return builder.add_conditional_edges(
        "agent", tools_condition, {"tools": "tools", "__end__": then}
    )


def _results_of_turn(messages: Sequence[BaseMessage]) -> dict[str, str]:
    results: dict[str, str] = {}
    for message in reversed(messages):
        if message.type == "human":
            break
        if message.type == "tool":
            results[str(message.name)] = str(message.content)
    return results


class Shop:
    """One version of the agent: its tools, its scripts and its graph."""

    def __init__(self, edits: Collection[str], seed: str) -> None:
        self._edits = edits
        self._chance = random.Random(seed)

    def graph(self) -> Any:
        prompt = "You work for a shop. Be brief."
        if "reworded prompt" in self._edits:
            prompt = "You work for our shop. Be short."
        if {"other argument", "call that went", "other answer", "unknown tool"} & {*self._edits}:
            prompt += " Follow the new rules."
        tools = [self.find_customer, self.read_policy, self.list_offers, self.find_order]
        builder = _loop(self._reply, [*tools, self.refund, self.collect], prompt, then="file")
        return builder.add_node("file", self._file).compile(checkpointer=MemorySaver())

    def find_customer(self, name: str) -> dict[str, Any]:
        customer = {"name": name, "desk": "north" if "other value" in self._edits else "south"}
        return customer | ({"since": 2019} if "further field" in self._edits else {})

    def read_policy(self) -> str:
        return "Returns are free." + (" Keep the box." if "longer text" in self._edits else "")

    def list_offers(self) -> str:
        return "There are none."

    def find_order(self, order: str) -> dict[str, Any]:
        status = "void" if "result that stops a call" in self._edits else "paid"
        return {"status": status, "total": _TOTALS[order] + 5 * ("other result" in self._edits)}

    def refund(self, order: str, amount: int) -> str:
        if "tool that fails" in self._edits:
            raise ValueError("declined")
        return "ok"

    def collect(self, order: str) -> str:
        def book(speed: str) -> str:
            return "Monday" if speed == "express" else "Friday"

        def reply(messages: Sequence[BaseMessage]) -> Request | str:
            if day := _results_of_turn(messages).get("book"):
                return f"{self._chance.choice(_OPENINGS)} We come on {day}\n"
            return "book", {"speed": "economy" if "cheap" in messages[0].content else "express"}

        prompt = "Book a cheap van." if "sub-agent's argument" in self._edits else "Book a van."
        courier = _loop(reply, [book], prompt).compile(checkpointer=False)
        return str(courier.invoke({"messages": [("user", order)]})["messages"][-1].content).strip()

    def _file(self, state: _State) -> dict[str, str]:
        is_last_turn = sum(message.type == "human" for message in state["messages"]) > 1
        if is_last_turn and "crash in code" in self._edits:
            raise KeyError("queue")
        return {"ticket": "open" if "bug in code" in self._edits else "closed"}

    def _reply(self, messages: Sequence[BaseMessage]) -> Request | str:
        results = _results_of_turn(messages)
        if not results and self._chance.random() < _FURTHER_LOOK_UPS:
            return "list_offers", {}
        asked = [str(message.content) for message in messages if message.type == "human"]
        if len(asked) > 1:
            return self._settle(asked[-1].split()[-1], results)
        plan: list[Request] = [("find_customer", {"name": "Ada"}), ("read_policy", {})]
        if "further look-up" in self._edits:
            plan.insert(0, ("find_order", {"order": asked[0].split()[-1]}))
        pending = [request for request in plan if request[0] not in results]
        return pending[0] if pending else f"{self._chance.choice(_OPENINGS)} How can I help?"

    def _settle(self, order: str, results: dict[str, str]) -> Request | str:
        if "find_order" not in results:
            return "find_order", {"order": order}
        if "unknown tool" in self._edits and "check_fraud" not in results:
            return "check_fraud", {"order": order}
        found = json.loads(results["find_order"])
        is_refused = found["status"] != "paid" or "call that went" in self._edits
        if is_refused or any("Error" in result for result in results.values()):
            return self._chance.choice(("Sorry, I cannot.", "I am afraid not."))
        amount = found["total"] * (100 if "other argument" in self._edits else 1)
        if "refund" not in results:
            return "refund", {"order": order, "amount": amount}
        if "collect" not in results:
            return "collect", {"order": order}
        verb = "gave you a credit of" if "other answer" in self._edits else "refunded"
        return f"{self._chance.choice(_OPENINGS)} I {verb} {amount} dollars. {results['collect']}"


def why(fault: str, seed: int, cases: Sequence[ageval.Case] = CASES) -> list[str]:
    """Return the lines of Why for a fault among harmless edits, from two trials on each side."""
    chance = random.Random(f"{fault} {seed}")
    harmless = chance.sample(HARMLESS, chance.randint(1, 3))
    old = ageval.run(Shop((), f"old {fault} {seed}").graph(), cases, trials=2)
    new = ageval.run(Shop((fault, *harmless), f"new {fault} {seed}").graph(), cases, trials=2)
    out = io.StringIO()
    with patch.dict(os.environ, COLUMNS="200"):
        write_report(ageval.diff(old, new, cases), "terminal", out)
    section = re.search(r"^Why +(.*?)\n\n", out.getvalue(), re.MULTILINE | re.DOTALL)
    return [line.strip() for line in section[1].splitlines()] if section else [""]


def main(diffs: int = 5, first_seed: int = 0) -> None:
    total = 0
    for fault, pattern in FAULTS.items():
        first_lines = [why(fault, first_seed + seed)[0] for seed in range(diffs)]
        misses = [line for line in first_lines if not re.search(pattern, line)]
        total += diffs - len(misses)
        print(f"{fault:26}named in {diffs - len(misses)} of {diffs}", flush=True)
        for line in misses:
            print(f"  instead: {line}")
    print(f"{'In all':26}named in {total} of {diffs * len(FAULTS)}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
