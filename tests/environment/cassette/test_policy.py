"""A replay stops before a plain function with effects, and goes on where a call is only read."""

import json
from uuid import uuid4

import pytest
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import BaseTool, tool
from langgraph.prebuilt import ToolNode

from ageval import AgevalError
from tests.instrument.scripted import first, line_of


def asking(studio, name="wire_money"):
    def script(messages):
        if messages[-1].type == "tool":
            return "Done."
        return AIMessage("", tool_calls=[{"name": name, "args": {"amount": 79}, "id": uuid4().hex}])

    return lambda state: {"messages": [studio.model(script).invoke(state["messages"])]}


def in_a_node(studio, paid):
    def answer(state):
        paid.append(79)
        call = state["messages"][-1].tool_calls[0]
        return {"messages": [ToolMessage("sent", tool_call_id=call["id"])]}

    return line_of(asking(studio), answer)


def in_a_loop(studio, paid):
    def loop(state):
        (reply,) = asking(studio)(state)["messages"]
        paid.append(79)
        result = ToolMessage("sent", tool_call_id=reply.tool_calls[0]["id"])
        return asking(studio)({"messages": [*state["messages"], reply, result]})

    return loop


def with_no_result(studio, paid):
    def wire_money(amount):
        paid.append(amount)

    return line_of(asking(studio), lambda s: wire_money(**s["messages"][-1].tool_calls[0]["args"]))


def with_a_router(studio):
    def route(state):
        return {"messages": [AIMessage(state["messages"][-1].tool_calls[0]["name"])]}

    return line_of(asking(studio, "Billing"), route)


@pytest.mark.parametrize("build", [in_a_node, in_a_loop, with_no_result])
def test_a_plain_function_does_not_run_in_a_replay(studio, build):
    paid = []
    assert first(studio.record(build(studio, paid))).status == "pass"
    attempt = first(studio.replay(build(studio, paid)))
    assert (attempt.status, paid) == ("unscored", [79])
    assert "Make it a LangChain tool" in attempt.error.message
    assert "read_only_tools = " not in attempt.error.message


@pytest.mark.parametrize(
    "settings",
    [
        {"read_only_tools": ["wire_*"]},
        {"stubs": {"wire_money": {"runs": True}}},
        {"replay": {"live_tools": ["wire_money"]}},
    ],
)
def test_a_plain_function_runs_where_the_user_says_so(studio, settings):
    paid = []
    studio.record(in_a_node(studio, paid))
    studio.settings = settings
    assert (first(studio.replay(in_a_node(studio, paid))).status, paid) == ("pass", [79, 79])


def test_a_call_that_is_only_read_replays(studio):
    assert studio.both(with_a_router(studio)).status == "pass"


def test_a_function_that_became_a_tool_replays_once_it_is_recorded(studio):
    @tool
    def wire_money(amount: int):
        """Send money."""
        return studio.world.touch("wire")

    studio.record(in_a_node(studio, []))
    assert studio.both(line_of(asking(studio), ToolNode([wire_money]))).status == "pass"


def test_an_earlier_recording_is_not_trusted_until_it_is_renewed(studio):
    studio.record(with_a_router(studio))
    lines = studio.file.read_text().splitlines(keepends=True)
    lines[0] = json.dumps({"format": 2, "kind": "recording"}) + "\n"
    studio.file.write_text("".join(lines))
    assert "--record" in first(studio.replay(with_a_router(studio))).error.message
    assert studio.both(with_a_router(studio)).status == "pass"
    assert studio.world.calls == ["model"]


def test_a_tool_that_is_called_by_its_function_is_replayed(studio):
    @tool
    def wire_money(amount: int):
        """Send money."""
        return studio.world.touch("wire")

    assert studio.both(lambda _: wire_money.func(79)).output.startswith("wire")


def test_a_tool_that_goes_around_the_chain_stops_the_replay(studio):
    class Wire(BaseTool):
        name: str = "wire_money"
        description: str = "Send money."

        def invoke(self, amount, config=None):
            return studio.world.touch("wire")

        def _run(self):
            raise NotImplementedError

    wire = Wire()
    studio.record(lambda _: wire.invoke(79))
    with pytest.raises(AgevalError, match="wire_money cannot be replayed"):
        studio.replay(lambda _: wire.invoke(79))
    assert studio.world.calls == ["wire"]
