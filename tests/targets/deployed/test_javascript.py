"""Graphs on a real LangGraph.js server."""

import pytest

from tests.targets.deployed.support import deploy, only, run_of, says


def text(said):
    return {"input": {"text": said}}


def test_turns_share_a_thread_and_get_the_context(javascript_server):
    case = {"turns": [text("greet")] * 2, "context": {"name": "Ada"}}
    attempt = only(deploy(javascript_server, "shop"), case)
    assert attempt.path == ("triage", "greet") * 2
    assert (attempt.output["answer"], attempt.output["heard"]) == ("hello, Ada", ["greet"] * 2)


def test_settings_in_both_forms_forbid_a_pass(javascript_server):
    case = text("greet") | {"context": {"name": "Ada"}, "config": {"configurable": {"n": 1}}}
    doubts = run_of(deploy(javascript_server, "shop"), case).manifest.doubts
    assert any("may then get no context" in each for each in doubts)


def test_an_interrupt_in_a_subgraph_waits_or_is_answered(javascript_server):
    shop = deploy(javascript_server, "shop")
    waiting = only(shop, text("refund"))
    assert (waiting.paused_at, waiting.output["__interrupt__"]) == ("refund/approve", ["refund?"])
    answered = only(shop, text("refund") | {"resume": [False]})
    assert answered.path == ("triage", *["refund", "refund/approve"] * 2)
    assert (answered.paused_at, answered.output["answer"]) == (None, "approved: false")


def test_an_error_names_its_node(javascript_server):
    attempt = only(deploy(javascript_server, "shop"), text("crash"))
    assert (attempt.status, attempt.error.node) == ("error", "crash")
    assert attempt.error.message == "TypeError: no such order"


def test_a_hand_off_is_no_error(javascript_server):
    attempt = only(deploy(javascript_server, "handing"), text("a"))
    assert (attempt.path, attempt.output["answer"]) == (("front", "front/pass", "desk"), "got x")


def test_the_calls_of_a_sub_agent_are_checked(javascript_server):
    case = says() | {"checks": [{"forbidden_tools": ["refund"]}]}
    attempt = only(deploy(javascript_server, "manager"), case)
    assert [(call.name, call.args) for call in attempt.calls if call.kind == "tool"] == [
        ("delegate", {"task": "Refund it"}),
        ("refund", {"order": 7}),
        ("refund", {"order": 8}),
    ]
    assert (attempt.status, sum(call.tokens or 0 for call in attempt.calls)) == ("fail", 40)


@pytest.mark.parametrize(
    ("message", "kind"),
    [("429 Slow down", "quota"), ("Connection error.", "connection"), ("400 Bad", "raised")],
)
def test_a_models_outage_is_told_from_a_bad_request(javascript_server, monkeypatch, message, kind):
    monkeypatch.setattr("ageval.execution.jobs.RETRIES", 0)
    attempt = only(deploy(javascript_server, "clerk"), says(f"Fail with {message}"))
    assert attempt.error.kind == kind
