"""What really runs in code that nobody wrote. The models are scripted."""

import json
from dataclasses import replace
from typing import Annotated, Any
from uuid import uuid4

import httpx
import pytest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tools import StructuredTool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, ToolNode
from pydantic import BaseModel

from ageval import Case
from ageval.core.settings import read_project
from ageval.datasets.golden.loading import GoldenSet
from ageval.environment.repeats import repeatable_calls
from ageval.environment.world import Guard
from ageval.execution.session import Session
from tests.support import write

RAN = []
CASE = Case(id="a", input={"messages": [("user", "Hi")]})


class Scripted(BaseChatModel):
    """It always asks for one tool call."""

    asks: Any

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **_):
        RAN.append("model")
        reply = AIMessage("", tool_calls=[self.asks | {"id": "1"}])
        return ChatResult(generations=[ChatGeneration(message=reply)])

    def _stream(self, messages, stop=None, run_manager=None, **_):
        for name, args in ((self.asks["name"], ""), (None, json.dumps(self.asks["args"]))):
            piece = {"name": name, "args": args, "id": name and "1", "index": 0}
            yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=[piece]))


def pay(cents: int, note: str = "", key: str = "") -> str:
    """Pay a customer."""
    RAN.append(cents)
    return "paid"


def paying(*calls):
    tool = StructuredTool.from_function(pay)
    return lambda _: [tool.invoke(each() if callable(each) else each) for each in calls]


def with_plain_function(cents, function=pay):
    model = Scripted(asks={"name": "wire", "args": {"cents": cents}})

    def think(state):
        return {"messages": [model.invoke(state["messages"])]}

    def act(state):
        (call,) = state["messages"][-1].tool_calls
        return {"messages": [ToolMessage(function(**call["args"]), tool_call_id=call["id"])]}

    builder = StateGraph(MessagesState).add_node(think).add_node(act)
    return builder.add_edge(START, "think").add_edge("think", "act").compile()


@pytest.fixture
def run(tmp_path):
    """Run a target, and return its attempts. With `after`, it may repeat what that one did."""

    def attempts_of(target, guard, case, trials=1):
        RAN.clear()
        runner = Session(read_project(tmp_path), trials, guard=guard)
        return runner.run(runner.variant(target), GoldenSet([case])).result("a").trials

    def guarded(target, after=None, settings="", case=CASE, **rules):
        write(tmp_path / "ageval.toml", settings)
        made = repeatable_calls(attempts_of(after, None, case, 2)) if after else []
        guard = Guard({"a": made}, redact=read_project(tmp_path).settings.redact, **rules)
        return attempts_of(target, guard, case)[0]

    return guarded


def refused(attempt):
    return [call.name for call in attempt.calls if call.stub == "refused"]


@pytest.mark.parametrize(
    ("settings", "ran"),
    [
        ("", []),
        ('read_only_tools = ["p*"]', [79]),
        ("stubs.pay = { runs = true }", [79]),
        ("stubs.pay = { runs = true, when = { cents = 1 } }", []),
        ('fixture = "till.py:till"', [79]),
    ],
)
def test_an_effect_runs_only_where_the_user_allows_it(run, tmp_path, settings, ran):
    write(tmp_path / "till.py", "def till():\n    yield")
    attempt = run(paying({"cents": 79}), settings=settings)
    assert (RAN, refused(attempt)) == (ran, [] if ran else ["pay"])


def test_an_effect_may_be_repeated_in_other_words_but_not_changed_or_doubled(run):
    written = paying({"cents": 79, "note": "It came broken."})
    run(paying({"cents": 79, "note": "The lamp was broken."}), written)
    assert RAN == [79]
    run(paying({"cents": 7900, "note": "It came broken."}), written)
    assert RAN == []
    run(paying(*[{"cents": 79, "note": "It came broken."}] * 2), written)
    assert RAN == [79]


def test_an_effect_with_no_arguments_may_be_repeated(run):
    def close_till() -> None:
        """Close the till."""
        RAN.append("closed")

    def target(_):
        return StructuredTool.from_function(close_till).invoke({})

    run(target, target)
    assert RAN == ["closed"]


def test_the_state_that_a_graph_injects_is_no_argument_of_an_effect(run):
    def wire(cents: int, state: Annotated[dict, InjectedState]) -> str:
        """Pay a customer."""
        return pay(cents)

    def wiring(cents):
        model = Scripted(asks={"name": "wire", "args": {"cents": cents}})
        builder = StateGraph(MessagesState).add_node(ToolNode([wire]))
        builder.add_node("think", lambda state: {"messages": [model.invoke(state["messages"])]})
        return builder.add_edge(START, "think").add_edge("think", "tools").compile()

    assert (refused(run(wiring(79), wiring(79))), RAN) == ([], ["model", 79])
    assert (refused(run(wiring(7900), wiring(79))), RAN) == (["wire"], ["model"])


def test_a_redacted_argument_must_be_the_same_too(run):
    for cents, ran in ((7900, [7900]), (790000, [])):
        run(paying({"cents": cents}), paying({"cents": 7900}), 'redact.keys = ["cents"]')
        assert ran == RAN


def test_a_fresh_idempotency_key_is_no_other_effect_and_another_fixed_id_is(run):
    fresh = paying(lambda: {"cents": 79, "key": str(uuid4())})
    assert refused(run(fresh, fresh)) == []
    assert refused(run(fresh, paying({"cents": 79, "key": str(uuid4())}))) == ["pay"]


def test_a_function_that_nobody_wrote_repeats_nothing(run):
    unwritten = {"environment/test_guard.py": frozenset([pay.__code__.co_firstlineno])}
    for target in (paying({"cents": 79}), with_plain_function(79)):
        assert refused(run(target, target, unwritten=unwritten)) and 79 not in RAN


def test_a_plain_function_is_stopped_at_the_reply_and_a_check_sees_the_call(run):
    attempt = run(with_plain_function(7900), with_plain_function(79))
    assert (RAN, refused(attempt), attempt.status) == (["model"], ["wire"], "unscored")
    run(with_plain_function(79), with_plain_function(79))
    assert RAN == ["model", 79]
    forbidding = replace(CASE, checks=({"forbidden_tools": ["wire"]},))
    assert run(with_plain_function(79), case=forbidding).status == "fail"


def test_a_tool_that_answers_by_its_func_is_one_call(run):
    tool = StructuredTool.from_function(pay, name="wire")
    target = with_plain_function(79, lambda cents: tool.func(cents))
    run(target, target, plain_functions=frozenset(["wire"]))
    assert RAN == ["model", 79]
    assert (refused(run(target)), RAN) == (["wire"], ["model"])


def test_a_loop_outside_any_graph_may_repeat_what_it_did_with_a_streamed_reply(run):
    def loop(cents):
        def answer(_):
            first, *rest = Scripted(asks={"name": "wire", "args": {"cents": cents}}).stream("Hi")
            return pay(**sum(rest, first).tool_calls[0]["args"])

        return answer

    assert (refused(run(loop(7900), loop(79))), RAN) == (["wire"], [])
    assert (refused(run(loop(79), loop(79))), RAN) == ([], [79])


def test_a_reply_to_a_providers_own_client_is_stopped_too(run):
    call = {"id": "1", "function": {"name": "wire", "arguments": '{"cents": 79}'}}
    reply = {"choices": [{"message": {"role": "assistant", "tool_calls": [call]}}]}
    client = httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(200, json=reply)))

    def answer(_):
        client.post("http://model.test/v1/chat/completions", json={"model": "m", "messages": []})
        return pay(79)

    assert (refused(run(answer)), RAN) == (["wire"], [])


def test_structured_output_is_no_effect(run):
    class Verdict(BaseModel):
        label: str

    async def answer(_):
        model = Scripted(asks={"name": "Verdict", "args": {"label": "refund"}})
        return (await model.with_structured_output(Verdict).ainvoke("Hi")).label

    assert run(answer).output == "refund"


@pytest.mark.parametrize(
    ("tool", "names"),
    [
        ({"type": "mcp", "server_label": "bank", "allowed_tools": ["transfer"]}, ["transfer"]),
        ({"type": "code_execution_20250825", "name": "code_execution"}, ["code_execution"]),
        ({"mcp_servers": [{"name": "bank"}]}, ["bank"]),
        ({"mcpServers": [{"name": "bank"}]}, ["bank"]),
        ({"type": "web_search_preview"}, []),
        ({"type": "function", "function": {"name": "pay"}}, []),
    ],
)
def test_a_hosted_tool_with_effects_is_stopped_before_the_request_is_sent(run, tool, names):
    model = Scripted(asks={"name": "look", "args": {}}).bind(tools=[tool])
    attempt = run(lambda _: model.invoke("Hi").content, settings='read_only_tools = ["look"]')
    assert (refused(attempt), RAN) == (names, [] if names else ["model"])
