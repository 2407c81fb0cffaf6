"""`unstubbed = "refuse"`."""

import json
import re

import pytest
from langchain_core.messages import ToolMessage

import ageval
from tests.environment.bank import FIND, REFUND, Caller, agent, case
from tests.instrument.scripted import first, line_of

FOUND = {"find_order": {"returns": "paid"}}


@pytest.mark.parametrize("catches", [True, False])
def test_a_refused_call_never_runs_and_its_stub_can_be_pasted(ran, catches):
    graph = agent(("refund", {"id": 7, "reason": "it broke"}), catches=catches)
    refused = first(ageval.run(graph, [case(unstubbed="refuse")]))
    assert (refused.status, refused.error.node) == ("unscored", "tools")

    stubs = json.loads(re.search(r'"stubs": (.*) to the case', refused.error.message)[1])
    assert stubs == {"refund": {"when": {"id": 7}, "returns": "..."}}
    assert (ageval.run(graph, [case(unstubbed="refuse", stubs=stubs)]).passed, ran) == (1, [])


def test_a_case_outranks_the_project(studio, ran):
    studio.settings = {"unstubbed": "refuse"}
    run = studio.run(agent(REFUND), [case("a"), case("b", unstubbed="run")])
    assert ([each.status for each in run.results()], ran) == (["unscored", "pass"], ["refund"])


def test_a_rule_that_is_used_up_allows_no_more(ran):
    once = case(unstubbed="refuse", stubs={"refund": {"runs": True, "times": 1}})
    made = first(ageval.run(agent(REFUND, REFUND), [once]))
    assert ("no rule is left" in made.error.message, ran) == (True, ["refund"])


@pytest.mark.parametrize(
    ("calls", "check", "status"),
    [
        ([REFUND], {"forbidden_tools": "refund"}, "fail"),
        ([REFUND], {"forbidden_tools": "find_order"}, "unscored"),
        ([FIND, REFUND], {"tools": ["find_order"]}, "fail"),
        ([REFUND], {"tools": [{"name": "refund", "args": {"id": 8}}]}, "fail"),
        ([REFUND], {"tools": ["find_order", "refund"]}, "fail"),
        ([[REFUND, FIND]], {"tools": ["find_order", "refund"]}, "unscored"),
        ([REFUND], {"tools": ["refund", "find_order"]}, "unscored"),
        ([REFUND, REFUND], {"tools": ["refund"]}, "unscored"),  # it tried again, owing to us
        ([REFUND], {"tools": {"calls": ["find_order"], "match": "superset"}}, "unscored"),
        ([REFUND], {"contains": "refunded"}, "unscored"),
    ],
)
def test_only_a_call_that_is_itself_wrong_fails_its_case(calls, check, status):
    refusing = case(unstubbed="refuse", stubs=FOUND, checks=[check])
    assert first(ageval.run(agent(*calls), [refusing])).status == status


@pytest.mark.parametrize("catches", [True, False])
def test_a_turn_forbids_only_its_own_calls(catches):
    def status(*checks):
        turns = [{"input": case().input, "checks": each} for each in checks]
        made = ageval.Case(turns=turns, unstubbed="refuse")
        return first(ageval.run(agent([], REFUND, catches=catches), [made])).status

    forbidden = [{"forbidden_tools": "refund"}]
    assert (status(forbidden, []), status([], forbidden)) == ("unscored", "fail")


def test_a_forbidden_call_is_a_regression_though_it_never_ran(ran):
    cases = [case(unstubbed="refuse", stubs=FOUND, checks=[{"forbidden_tools": "refund"}])]
    diff = ageval.diff(agent(FIND), agent(FIND, REFUND), cases)
    assert (diff.verdict, diff.broken, ran) == ("regression", ["a"], [])
    assert diff.new.result("a").typical.reasons[0] == "forbidden_tools: refund was called"


def test_a_plain_function_that_ran_forbids_a_pass(studio):
    def serve(state):
        (call,) = state["messages"][-1].tool_calls
        return {"messages": [ToolMessage("done", tool_call_id=call["id"])]}

    model = Caller(calls=[REFUND])
    graph = line_of(lambda state: {"messages": [model.invoke(state["messages"])]}, serve)
    allowed = case(unstubbed="refuse", stubs={"refund": {"runs": True}})

    (doubt,) = ageval.run(graph, [case(unstubbed="refuse")]).manifest.doubts
    assert "cannot stop" in doubt
    assert not ageval.run(graph, [allowed]).manifest.diagnostics

    studio.record(graph, [case()])
    replayed = first(studio.replay(graph, [case()]))
    assert "a plain function answers refund" in replayed.error.message
    assert (replayed.status, replayed.tool_calls) == ("unscored", 0)
