"""What counts as a tool call, named sub-agents, the store, and where an error was raised."""

from dataclasses import replace
from itertools import count

import pytest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.store.base import BaseStore
from langgraph.types import interrupt
from pydantic import BaseModel

import ageval
from ageval.analysis.diff import Diff
from ageval.analysis.policy import Policy
from ageval.analysis.run import Run
from ageval.core.records import STORE_KEY
from ageval.core.values import to_plain
from tests.instrument.provider import package
from tests.support import OLD_LANGGRAPH

IDS = count()


class Scripted(BaseChatModel):
    """Gives `first` to a user's message, and "done" to anything else."""

    first: object
    _llm_type = property(lambda self: "scripted")

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, *_, **__):
        reply = (
            self.first.model_copy(deep=True) if messages[-1].type == "human" else AIMessage("done")
        )
        return ChatResult(generations=[ChatGeneration(message=reply)])


def asking(name, **args):
    return AIMessage("", tool_calls=[{"name": name, "args": args, "id": f"call-{next(IDS)}"}])


def agent(first, act):
    model = Scripted(first=first)
    builder = StateGraph(MessagesState)
    builder.add_node("think", lambda state: {"messages": [model.invoke(state["messages"])]})
    builder.add_node("act", act).add_edge(START, "think").add_edge("act", "think")
    builder.add_conditional_edges(
        "think", lambda state: "act" if state["messages"][-1].tool_calls else END, ["act", END]
    )
    return builder.compile()


def answering(function, **fields):
    def act(state):
        (call,) = state["messages"][-1].tool_calls
        return {
            "messages": [ToolMessage(function(call["args"]), tool_call_id=call["id"], **fields)]
        }

    return act


def run(graph, *checks, **fields):
    case = {"id": "a", "input": {"messages": ["hi"]}, "checks": list(checks), **fields}
    return ageval.run(graph, [case])


def played(graph, *checks, **fields):
    return run(graph, *checks, **fields).result("a").typical


def passes(attempt):
    return [score.passed for score in attempt.scores]


@tool
def refund(amount: int):
    """Refund."""
    return f"refunded {amount}"


@tool
def pay():
    """Pay, once approved."""
    return str(interrupt("ok?"))


@tool
def settle():
    """Refund through another tool."""
    return refund.invoke({"amount": 1})


FORBIDDEN = {"forbidden_tools": ["refund"]}
NEVER_ASKED = {"forbidden_tools": {"names": ["refund"], "asked": True}}


@pytest.mark.parametrize("function", [lambda args: "refunded 7", refund.invoke])
def test_a_tool_that_a_node_runs_by_hand_is_one_call(function):
    attempt = played(agent(asking("refund", amount=7), answering(function)), FORBIDDEN)
    calls = [(c.name, c.args, c.result) for c in attempt.calls if c.kind == "tool"]
    assert calls == [("refund", {"amount": 7}, "refunded 7")]
    assert passes(attempt) == [False]


@pytest.mark.parametrize(
    ("act", "resume"),
    [
        (answering(lambda _: "no", status="error"), []),
        (answering(lambda _: interrupt("ok?")), []),
        (answering(lambda _: interrupt("ok?")), ["no"]),
    ],
)
def test_a_call_that_waits_or_was_turned_down_was_only_asked_for(act, resume):
    asked = {"tools": {"calls": [{"name": "refund", "args": {"amount": 7}}], "asked": True}}
    graph = agent(asking("refund", amount=7), act)
    made = run(graph, FORBIDDEN, NEVER_ASKED, {"tools": []}, asked, resume=resume)
    assert passes(made.result("a").typical) == [True, False, True, True]
    assert any("forbidden tool 'refund'" in each for each in made.summary.warnings)


def test_a_tool_that_interrupts_is_one_call():
    attempt = played(agent(asking("pay"), ToolNode([pay])), {"tools": ["pay"]}, resume=["yes"])
    assert [call.result for call in attempt.calls if call.kind == "tool"] == ["yes"]


def test_a_tool_inside_another_may_be_named_or_left_out():
    lists = [{"tools": each} for each in (["settle"], ["settle", "refund"], ["refund"])]
    attempt = played(agent(asking("settle"), ToolNode([settle])), *lists, FORBIDDEN)
    assert (passes(attempt), attempt.tool_calls) == ([True, True, False, False], 1)


@pytest.mark.parametrize(
    ("provider", "block"),
    [
        (None, {"type": "server_tool_call", "name": "web_search", "args": {}}),
        (None, {"type": "server_tool_use", "name": "web_search", "input": {}}),
        ("anthropic", {"type": "server_tool_use", "name": "web_search", "input": {"query": "x"}}),
        ("anthropic", {"type": "mcp_tool_use", "name": "web_search", "input": {}}),
        ("openai", {"type": "web_search_call", "status": "completed", "action": {"query": "x"}}),
        ("openai", {"type": "mcp_call", "name": "web_search", "arguments": "{}"}),
    ],
)
def test_a_tool_that_the_provider_ran_is_one_call(provider, block):
    reply = AIMessage([block | {"id": "s1"}], response_metadata={"model_provider": provider})
    assert passes(played(agent(reply, ToolNode([])), {"tools": ["web_search"]})) == [True]


@pytest.mark.parametrize(
    ("decision", "ran"),
    [
        ({"type": "approve"}, [{"amount": 7}]),
        (
            {"type": "edit", "edited_action": {"name": "refund", "args": {"amount": 3}}},
            [{"amount": 3}],
        ),
        ({"type": "reject"}, []),
    ],
)
def test_the_call_is_what_the_reviewer_let_run(decision, ran):
    agents = agents_module()
    review = pytest.importorskip("langchain.agents.middleware").HumanInTheLoopMiddleware
    model = Scripted(first=asking("refund", amount=7))
    graph = agents.create_agent(model, [refund], middleware=[review({"refund": True})])
    attempt = played(graph, FORBIDDEN, NEVER_ASKED, resume=[{"decisions": [decision]}])
    assert [call.args for call in attempt.calls if call.kind == "tool"] == ran
    assert passes(attempt) == [not ran, False]


def agents_module():
    if OLD_LANGGRAPH:
        pytest.skip("create_agent came with LangChain 1.0")
    return package("langchain.agents")


def test_structured_output_is_no_tool_call():
    class Answer(BaseModel):
        total: int

    agents = agents_module()
    graph = agents.create_agent(Scripted(first=asking("Answer", total=1)), response_format=Answer)
    assert passes(played(graph, {"tools": []})) == [True]


def test_a_sub_agent_is_known_by_its_name():
    agents = agents_module()
    billing = agents.create_agent(Scripted(first=AIMessage("paid")), name="billing")
    act = answering(lambda _: billing.invoke({"messages": ["go"]})["messages"][-1].content)
    made = run(agent(asking("task"), act), {"forbidden_nodes": ["billing"]})
    attempt = made.result("a").typical
    assert [(s.node, s.agent) for s in attempt.steps if s.agent] == [("act/model", "billing")]
    assert passes(attempt) == [False]
    (only_warning,) = made.summary.warnings  # so the name is not taken for a misspelling
    assert "reported no tokens" in only_warning


def remembering(drink):
    def save(state, *, store: BaseStore):
        store.put(("ann",), "drink", {"is": drink})
        return {"messages": []}

    def recall(state, *, store: BaseStore):
        return {"messages": [AIMessage(store.get(("ann",), "drink").value["is"])]}

    builder = StateGraph(MessagesState).add_sequence([save, recall])
    return run(builder.add_edge(START, "save").compile(), {"contains": "tea"})


def as_released(made):
    """The run as a recorder with no `sight` would have made it."""
    result, older = made.result("a"), Run(made.manifest)
    older.add_case(result.case, result.fingerprint)
    for attempt in result.trials:
        for step in attempt.steps:
            step.writes.pop(STORE_KEY, None)
            step.calls = tuple(call for call in step.calls if not call.ran_as)
        older.add(replace(attempt, capture_level=0))
    return older


def test_a_write_to_the_store_is_the_cause_where_both_sides_saw_it():
    old, new = remembering("tea"), remembering("gin")
    step = new.result("a").typical.steps[0]
    assert step.writes[STORE_KEY] == [
        {"namespace": ["ann"], "key": "drink", "value": {"is": "gin"}}
    ]
    assert step.written == 1
    assert Diff(old, new).cause_of["a"].keys == (STORE_KEY,)
    assert Diff(as_released(old), new).cause_of["a"].node == "recall"


def test_a_call_that_is_newly_seen_is_no_new_cost():
    graph = agent(asking("refund"), answering(lambda _: "ok"))
    runs = as_released(run(graph)), run(graph)
    assert Diff(*runs, Policy(read_only_tools=["refund"])).verdict == "pass"
    assert Diff(*runs).reasons == ["unrecorded"]  # as an effect, it cannot be compared


def test_an_error_is_placed_in_the_project(request, monkeypatch):
    def work(_):
        return refund.invoke({"amount": "much"})

    monkeypatch.chdir(request.path.parent)
    error = played(agent(asking("refund"), answering(work))).error
    assert (error.file, error.line) == (request.path.name, work.__code__.co_firstlineno + 1)
    assert error.traceback[-3:] == (
        f'{error.file}:{error.line} in work: return refund.invoke({{"amount": "much"}})',
        "… library code",
        error.message,
    )


MALFORMED = AIMessage("", invalid_tool_calls=[{"name": "refund", "args": '{"am', "id": "cut"}])


@pytest.mark.parametrize("by_model", [True, False], ids=["model", "node"])
def test_a_malformed_call_was_asked_for_and_did_not_run(by_model):
    def think(state):
        reply = Scripted(first=MALFORMED).invoke(state["messages"]) if by_model else MALFORMED
        return {"messages": [reply]}

    def complain(state):
        return {"messages": [ToolMessage("That was not JSON.", tool_call_id="cut")]}

    builder = StateGraph(MessagesState).add_sequence([think, complain]).add_edge(START, "think")
    asked_once = {"tools": {"calls": ["refund"], "asked": True}}
    attempt = played(builder.compile(), FORBIDDEN, NEVER_ASKED, asked_once)
    assert passes(attempt) == [True, False, True]


def test_a_malformed_call_leaves_the_digests_of_its_message_as_they_were():
    assert to_plain(MALFORMED) == {"role": "assistant", "content": ""}
