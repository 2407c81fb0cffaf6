import re
from collections import Counter
from dataclasses import replace
from itertools import cycle
from typing import TypedDict

import pytest
from langchain_core.messages import SystemMessage, ToolMessage
from langchain_core.tools import StructuredTool
from langgraph.graph import START, MessagesState, StateGraph

import ageval
from ageval.core.settings import read_project
from ageval.datasets.golden.loading import GoldenSet
from ageval.environment.world import EMPTIED, InjectedFault
from ageval.execution.budget import Budget
from ageval.execution.session import Session
from ageval.reports.builders.mutate import build_mutate
from ageval.workflows.mutate.mutate import mutate
from benchmarks import mutate_noise
from tests.graphs import chain
from tests.instrument.provider import package
from tests.support import OLD_LANGGRAPH, write
from tests.workflows.mutate import till
from tests.workflows.mutate.till import agent, case, fates, mutated

PROMPT_FATES = {
    "Check the order first": "unchecked",
    "Be polite.": "no_effect",
    "Say when it is done.": "caught",
}


@pytest.fixture(scope="module")
def weak(tmp_path_factory):
    """The result, what was announced, the tools that ran, and the calls to the model."""
    said = []
    document = mutated(tmp_path_factory.mktemp("weak"), agent(), [case()], said=said)
    return document, said, list(till.RAN), len(till.ASKED)


def test_each_kind_of_fault_meets_its_fate(weak):
    document = weak[0]
    assert fates(document, "prompt") == PROMPT_FATES
    assert fates(document, "tool_definition") == {
        "find_order": "unchecked",
        "refund": "unchecked",  # it asks for `escalate`, which is refused
        "escalate": "no_effect",
    }
    assert fates(document, "tool_result") == {
        "find_order emptied": "unchecked",
        "find_order numbers changed": "unchecked",
        "refund emptied": "no_effect",
        "escalate emptied": "unreached",
    }
    assert fates(document, "route")["agent tools → end"] == "caught"
    assert fates(document, "node")["agent"] == "caught"
    statuses = Counter(each["status"] for each in document["mutants"])
    assert document["score"] == statuses["caught"] / (statuses.total() - statuses["no_effect"])


def test_no_tool_runs_and_the_cost_is_announced(weak):
    document, (first, estimate), ran, _ = weak
    assert ran == []
    assert first == "The unchanged target runs first: 3 attempts."
    assert document["attempts"] - 3 <= int(re.search(r"never more than (\d+)", estimate)[1])


def test_pasted_suggestions_pass_today_and_catch_their_faults(weak, tmp_path):
    unchecked = [each for each in weak[0]["mutants"] if each["status"] == "unchecked"]
    checks = [each["suggestion"]["check"] for each in unchecked if each["suggestion"]]
    refund = {"name": "refund", "args": {"amount": 79}}  # without the reason, which is free text
    assert {"tools": {"calls": [refund], "match": "superset"}} in checks
    assert len(checks) == len(unchecked)
    assert ageval.run(agent(), [case(*checks)]).passed == 1
    stronger = mutated(tmp_path, agent(), [case(*checks)])
    assert [each for each in stronger["mutants"] if each["status"] == "unchecked"] == []
    assert stronger["score"] > weak[0]["score"]


def test_a_change_in_an_earlier_turn_is_seen_and_its_check_belongs_there(tmp_path):
    def think(state):
        said = [SystemMessage(till.PROMPT), ToolMessage("ok", name="refund", tool_call_id="1")]
        is_first = state["text"] == "Refund it"
        return {"answer": till.Clerk().invoke(said).content if is_first else "You are welcome."}

    def talk(*checks):
        first = {"input": {"text": "Refund it"}, "checks": [*checks]}
        return [ageval.Case(id="a", turns=[first, last])]

    def mutant(document):
        return next(m for m in document["mutants"] if m["text"] == "Say when it is done.")

    last = {"input": {"text": "Thanks"}, "checks": [{"contains": "welcome"}]}
    builder = StateGraph(TypedDict("State", {"text": str, "answer": str})).add_node(think)
    graph = builder.add_edge(START, "think").compile()
    found = mutant(document := mutated(tmp_path, graph, talk()))
    check = {"contains": "Well, it is done"}
    assert (found["status"], found["suggestion"]) == ("unchecked", None)
    assert found["turn_suggestion"] == {"case": "a", "turn": 1, "check": check}
    change = {"in": "answer of turn 1", "old": "Well, it is done.", "new": "Bye.", "partial": False}
    assert found["change"] == change
    assert "Add to the checks of turn 1 of a" in str(build_mutate(document).blocks[0].cards)
    assert mutant(mutated(tmp_path, graph, talk(check)))["status"] == "caught"


def test_identical_requests_are_answered_once(tmp_path, monkeypatch):
    fault = InjectedFault("tool_result", tool="refund", text=EMPTIED)
    monkeypatch.setattr("ageval.workflows.mutate.mutate.find_faults", lambda *_: {fault: ["a"]})
    assert mutated(tmp_path, agent(), [case()])["attempts"] == 3 + 1
    assert len(till.ASKED) == 3 * 3 + 1  # only the mutant's last request is new


def test_it_stops_at_the_first_case_that_catches_a_fault(tmp_path):
    check = {"tools": ["find_order", "refund"]}
    document = mutated(tmp_path, agent(), [case(check, id=name) for name in "abcd"], limit=1)
    asked = {each[1].content[-1] for each in till.ASKED if "order first" not in each[0].content}
    assert document["mutants"][0]["cases"] == ["a"] and asked == {"a"}


def test_a_limit_samples_evenly_over_the_kinds(tmp_path):
    document = mutated(tmp_path, agent(), [case()], limit=5)
    kinds = ["prompt", "tool_definition", "tool_result", "route", "node"]
    assert [each["kind"] for each in document["mutants"]] == kinds
    assert document["faults"] == 14


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_noise_is_neither_a_catch_nor_a_change(tmp_path, seed):
    cases = [case(id=name) for name in "abc"]
    found = fates(mutated(tmp_path, agent(seed, slips=0.1), cases, limit=11), "prompt")
    assert found == PROMPT_FATES


def test_a_lost_call_is_told_from_look_ups_that_come_and_go(tmp_path):
    noisy = mutate_noise.agent(mutate_noise.Noise(look_up=0.4, other_order=0.5), seed=1)
    cases = [ageval.Case(**mutate_noise.CASES[0])]
    document = mutated(tmp_path, noisy, cases, limit=13, live_tools=True)
    found = fates(document, "prompt")
    assert len(found) > 1 and found.items() <= mutate_noise.RIGHT_STATUS.items()
    reason = 'the prompt loses "Check the customer.": tools without get_customer'
    assert reason in str(build_mutate(document).blocks[0].cards)


@pytest.mark.parametrize("kind", [list, "".join])
def test_a_change_at_the_end_of_a_long_value_is_shown(tmp_path, kind):
    head = "Minutes of the weekly meeting of the allotment society, as taken by its secretary. "
    graph = chain(
        draft=lambda state: {"text": kind([head, head + "Drafted."])},
        sign=lambda state: {"text": kind([head, head + "Signed."])},
    )
    document = mutated(tmp_path, graph, [ageval.Case(input={"n": 1}, expect={"n": 1})])
    cards = build_mutate(document).blocks[0].cards
    [reason] = [reason for card in cards for reason in card.reasons if "of sign" in reason]
    old, new = reason.split(" → ")
    assert "Signed." in old and "Drafted." in new


def test_a_tool_without_a_rule_needs_consent(tmp_path):
    bare = [case(stubs={}, unstubbed="run")]
    with pytest.raises(ageval.AgevalError, match=r"calls find_order \(case a\).*--live-tools"):
        mutated(tmp_path, agent(), bare)
    assert till.RAN == []
    mutated(tmp_path, agent(), bare, limit=4, live_tools=True)
    assert {"find_order", "refund"} <= set(till.RAN)


def test_a_look_up_needs_no_consent(tmp_path):
    write(tmp_path / "ageval.toml", 'read_only_tools = ["find_*"]')
    runner = Session(read_project(tmp_path))
    cases = GoldenSet([case(stubs={"refund": {"returns": "ok"}})])
    till.RAN.clear()
    mutate(runner.variant(agent()), cases, runner, 4, False, print)
    assert set(till.RAN) == {"find_order"}


def test_a_limit_leaves_what_was_judged_and_no_score(tmp_path):
    write(tmp_path / "ageval.toml", 'read_only_tools = ["find_*"]')
    runner = Session(read_project(tmp_path), budget=Budget(max_calls=40))
    cases = GoldenSet([case(stubs={"refund": {"returns": "ok"}})])
    report = mutate(runner.variant(agent()), cases, runner, None, False, print).to_dict()
    assert (report["score"], report["spent"]["model_calls"]) == (None, 40)
    assert 0 < len(report["mutants"]) < report["faults"]
    assert report["diagnostics"][-1]["code"] == "limit_reached"


def escalate():
    till.RAN.append("escalate")
    return "done"


def reply_to(asked, result):
    return {"messages": [{"role": "tool", "content": result, "tool_call_id": asked["id"]}]}


class Dispatcher:
    def __init__(self, function):
        self.handlers = {"escalate": function}

    def __call__(self, state):
        asked = state["messages"][-1].tool_calls[0]
        return reply_to(asked, self.handlers[asked["name"]]())


def calling(function):
    return lambda state: reply_to(state["messages"][-1].tool_calls[0], function())


def with_answer(answer):
    builder = StateGraph(MessagesState).add_node("answer", answer)
    model, tools = till.Clerk(), [till.escalate]
    builder.add_node("ask", lambda s: {"messages": [model.bind_tools(tools).invoke(s["messages"])]})
    return builder.add_edge(START, "ask").add_edge("ask", "answer").compile()


@pytest.mark.parametrize(
    "answer",
    [calling(till.escalate.func), calling(escalate), Dispatcher(lambda: till.RAN.append("ran"))],
    ids=["its own function", "a namesake", "a dictionary"],
)
def test_a_plain_function_in_place_of_a_tool_never_runs(tmp_path, answer):
    cases = [ageval.Case(id="a", input={"messages": [("user", "Hi")]})]
    with pytest.raises(ageval.AgevalError, match=r"calls escalate \(case a\)"):
        mutated(tmp_path, with_answer(answer), cases)
    assert till.RAN == []


def test_a_node_that_does_a_tools_work_itself_stops_the_command_at_once(tmp_path):
    graph = with_answer(calling(lambda: till.RAN.append("escalate") or "done"))
    with pytest.raises(ageval.AgevalError, match="escalate ran as no LangChain tool"):
        mutated(tmp_path, graph, [ageval.Case(id="a", input={"messages": [("user", "Hi")]})])
    assert till.RAN == ["escalate"]


def test_a_plain_function_that_the_unchanged_target_calls_needs_consent(tmp_path):
    model = till.Clerk().bind_tools([till.escalate])

    def answer(state):
        asked = state["messages"][-1].tool_calls[0]
        return {"messages": [ToolMessage("done", tool_call_id=asked["id"])]}

    builder = StateGraph(MessagesState).add_node("answer", answer)
    builder.add_node("ask", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph = builder.add_edge(START, "ask").add_edge("ask", "answer").compile()
    with pytest.raises(ageval.AgevalError, match=r"calls escalate \(case a\).*--live-tools"):
        mutated(tmp_path, graph, [ageval.Case(id="a", input={"messages": [("user", "Hi")]})])


def test_a_case_that_fails_today_catches_nothing(tmp_path):
    failing = case({"contains": "never"}, id="b")
    document = mutated(tmp_path, agent(), [failing, case()], limit=2)
    assert [each["cases"] for each in document["mutants"]] == [["a"], ["a"]]
    assert document["warnings"] == ["1 case did not pass, and so could catch nothing: b."]
    assert [each["code"] for each in document["diagnostics"]] == ["cases_not_passing"]
    with pytest.raises(ageval.AgevalError, match=r"No case passes.*never"):
        mutated(tmp_path, agent(), [failing])


def test_faults_stay_in_their_own_attempts(tmp_path):
    cases = [case(id=name) for name in "abc"]
    assert fates(mutated(tmp_path, agent(), cases, concurrency=3), "prompt") == PROMPT_FATES
    assert ageval.run(agent(), [case({"tools": ["find_order", "refund"]})]).passed == 1


@pytest.mark.skipif(OLD_LANGGRAPH, reason="create_agent needs LangGraph 1")
def test_create_agent_with_async_middleware_inside_a_graph(tmp_path):
    agents, middleware = package("langchain.agents"), package("langchain.agents.middleware")

    @middleware.wrap_model_call
    async def relay(request, call):
        return await call(request)

    clerk = agents.create_agent(
        till.Clerk(), till.TOOLS, system_prompt=till.PROMPT, middleware=[relay]
    )
    graph = StateGraph(MessagesState).add_node("clerk", clerk).add_edge(START, "clerk").compile()
    document = mutated(tmp_path, graph, [case()])
    assert fates(document, "prompt") == PROMPT_FATES
    assert fates(document, "node").keys() == {"clerk/model", "clerk/tools"}
    routes = fates(document, "route")
    assert routes["clerk/model tools → end"] == "caught" and "unreached" not in routes.values()


def test_a_node_that_runs_alone_takes_no_route(weak, tmp_path):
    alone = case(id="alone", node="agent")
    document = mutated(tmp_path, agent(), [case(), replace(alone, checks=())])
    assert fates(document, "route").keys() == fates(weak[0], "route").keys()
    assert document["faults"] == weak[0]["faults"]


def test_a_reworded_answer_that_loses_what_a_tool_said_is_unchecked(tmp_path):
    openings = cycle(["Booked", "All set", "Done"])

    def reply(state):
        return {"answer": f"{next(openings)}, with reference {book.invoke({})}."}

    book = StructuredTool.from_function(lambda: "ZX-OSLO", name="book", description="Book it.")
    cases = [ageval.Case(input={"n": 1}, checks=[{"contains": "reference"}])]
    document = mutated(tmp_path, chain(reply=reply), cases, live_tools=True)
    (emptied,) = (m for m in document["mutants"] if m["kind"] == "tool_result")
    assert (emptied["status"], emptied["suggestion"]["check"]) == (
        "unchecked",
        {"contains": "ZX-OSLO"},
    )
