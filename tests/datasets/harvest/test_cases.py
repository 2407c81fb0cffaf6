"""A harvested case passes on the agent that made it, and fails on one with a wrong effect."""

import random
from functools import partial

import pytest
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

import ageval
from ageval.core.tools import read_only_setting_line
from ageval.datasets.harvest.look_ups import LookUps
from tests.datasets.harvest import graphs, noisy
from tests.datasets.harvest.graphs import talk
from tests.datasets.harvest.noisy import NoisyAgent
from tests.datasets.harvest.scenes import harvested, knowing, needs, replayed
from tests.support import shared, write


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda tools: write(tmp_path / "ageval.toml", read_only_setting_line(tools))


def statuses(agent, cases):
    """The generated agent keeps its plan in itself, so it runs one case at a time."""
    for case in cases:
        agent.has_erred = False
        attempt = ageval.run(agent.graph(), [case]).result(case.id).typical
        yield attempt.status, attempt.reasons


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 9))]
)
def test_the_cases_of_a_generated_agent_hold_through_its_noise(seed, in_sqlite, project):
    saver, source = in_sqlite
    project(noisy.READ_ONLY)
    generated = partial(NoisyAgent, seed, depth=seed % 3)
    chance, agent = random.Random(seed), generated()
    look_ups = knowing(agent.graph(), noisy.READ_ONLY) if seed % 2 else LookUps(noisy.READ_ONLY)
    for number in range(9):
        said = [f"task {number % 3} for order {chance.randint(1, 3)}"]
        said += ["task 0 for order 4"] * (number == 8)
        talk(agent.graph(saver), f"t{number}", *said)
    cases = harvested(source, look_ups=look_ups).cases
    assert len(cases) <= len(agent.tasks) + 1
    assert harvested(source, cases, look_ups=look_ups).cases == []

    noisy.EFFECTS_RUN.clear()
    for status, reasons in statuses(generated(looks_further=True), cases * 2):
        assert status == "pass", reasons
    for fault in noisy.FAULTS:
        faulty = generated(fault)
        found = {(status, faulty.has_erred) for status, _ in statuses(faulty, cases)}
        assert found - {("pass", False)} == {("fail", True)}, fault
    assert noisy.EFFECTS_RUN == []


def test_a_rare_mistake_in_a_repeated_conversation_is_no_behaviour(in_sqlite, project):
    saver, source = in_sqlite
    project(noisy.READ_ONLY)
    for number, fault in enumerate(["amount", "repeated", None, None, "dropped"]):
        talk(NoisyAgent(0, fault).graph(saver), f"t{number}", "task 0 for order 1")
    found = harvested(source, look_ups=LookUps(noisy.READ_ONLY))
    assert (found.behaviours, [case.id for case in found.cases]) == (1, ["t2"])


REFUND = ("refund", {"order": 1, "amount": 10, "note": "the lamp came broken"})
OTHER_REFUND = ("refund", {"order": 2, "amount": 20, "note": "the desk came broken"})
CLOSE = ("close_account", {})
SAID = ("Refund it and close my account.", "Yes.", "Thanks.", "Bye.")


def acting(plan, saver=None):
    """An agent that makes the calls which a plan lists under each turn's number."""

    def model(state):
        turn = sum(message.type == "human" for message in state["messages"])
        asked = plan.get(turn, []) if state["messages"][-1].type == "human" else []
        calls = [{"name": name, "args": args, "id": f"{name}{args}"} for name, args in asked]
        return {"messages": [AIMessage("Fine.", tool_calls=calls)]}

    tools = ToolNode([noisy.refund, noisy.close_account])
    builder = StateGraph(MessagesState).add_node(model).add_node("tools", tools)
    builder.add_edge(START, "model").add_edge("tools", "model")
    return builder.add_conditional_edges("model", tools_condition).compile(saver)


def case_of(plans, in_sqlite):
    saver, source = in_sqlite
    for number, plan in enumerate(plans):
        talk(acting(plan, saver), f"t{number}", *SAID)
    [case] = harvested(source).cases
    return lambda plan: ageval.run(acting(plan), [case]).result(case.id).typical


def test_an_effect_may_come_one_turn_later_and_in_no_other(in_sqlite):
    run = case_of([{2: [REFUND]}], in_sqlite)
    assert [run({turn: [REFUND]}).status for turn in (1, 2, 3, 4)] == [
        "fail",
        "pass",
        "pass",
        "fail",
    ]
    for wrong in ({}, {2: [REFUND], 3: [REFUND]}, {3: [OTHER_REFUND]}):
        assert run(wrong).status == "fail"
    assert "read_only_tools" not in str(run({1: [REFUND]}).reasons)


def test_calls_to_one_tool_cannot_swap_their_turns(in_sqlite):
    run = case_of([{1: [REFUND], 2: [OTHER_REFUND]}], in_sqlite)
    assert run({2: [OTHER_REFUND, REFUND]}).status == "pass"
    assert run({1: [OTHER_REFUND], 2: [REFUND]}).status == "fail"


@pytest.mark.parametrize(("later_threads", "status"), [(2, "pass"), (9, "fail")])
def test_an_effect_may_come_sooner_only_if_it_often_did(later_threads, status, in_sqlite):
    sooner, later = {2: [REFUND, CLOSE]}, {2: [REFUND], 3: [CLOSE]}
    run = case_of([later] * later_threads + [sooner], in_sqlite)
    assert (run(later).status, run(sooner).status) == ("pass", status)
    assert run({1: [REFUND], 2: [CLOSE]}).status == "fail"


def test_the_same_words_with_another_result_are_another_behaviour(in_sqlite, monkeypatch):
    saver, source = in_sqlite
    for name in ("t1", "t2"):
        talk(graphs.looping(saver), name, "find 7")
    monkeypatch.setattr(graphs.find, "func", lambda order: 1 / 0)
    talk(graphs.looping(saver), "t3", "find 7")
    assert [case.id for case in harvested(source).cases] == ["t3", "t1"]


def test_a_tool_that_is_confirmed_later_is_freed_and_adds_no_case(in_sqlite, project, monkeypatch):
    saver, source = in_sqlite
    talk(graphs.looping(saver), "t", "find 7")
    cases = harvested(source).cases
    monkeypatch.setattr(
        graphs, "_call", lambda *_: {"name": "poll", "args": {"order": 7}, "id": "1"}
    )
    assert replayed(graphs.looping(), cases[0]).reasons == ["effects: unexpected poll(order=7)"]
    project(["find", "poll"])
    assert ageval.run(graphs.looping(), cases).passed == 1
    assert harvested(source, cases, look_ups=LookUps(["find", "poll"])).cases == []


def test_a_stub_keeps_the_artifact_and_the_error_status(in_sqlite, monkeypatch):
    saver, source = in_sqlite

    def gone(order):
        return ToolMessage("Gone.", artifact=[order], status="error", tool_call_id="1")

    monkeypatch.setattr(graphs.poll, "func", gone)
    monkeypatch.setattr(
        graphs, "_call", lambda *_: {"name": "poll", "args": {"order": 7}, "id": "1"}
    )
    talk(graphs.looping(saver), "t", "poll 7")
    [case] = harvested(source).cases
    rule = {"when": {"order": 7}, "returns": "Gone.", "artifact": [7], "error": True}
    assert (case.stubs, case.checks) == ({"poll": rule}, ({"effects": []},))
    assert replayed(graphs.looping(), case).status == "pass"


@pytest.mark.slow
def test_cases_from_real_conversations_hold_on_other_trials(project):
    needs("langgraph.checkpoint.sqlite")
    from benchmarks import effects
    from benchmarks.harvested import measure, without_asides

    project(effects.READ_ONLY)
    tasks = list(effects.read_tasks(shared("data")).values())
    for trials in tasks[::10]:
        found = measure([without_asides(calls) for calls in trials])
        assert all((status == "pass") == (name == "Another trial") for name, status in found)


def test_a_case_from_a_thread_with_a_random_id_is_named_by_what_it_does(in_sqlite):
    saver, source = in_sqlite
    stem = "0eb6612a-72b2-4561-bca0-b101f1e3213"
    for digit, said in enumerate(["find 7, refund 7", "find 7", "hello"]):
        talk(graphs.looping(saver), f"{stem}{digit}", said)
    cases = harvested(source, look_ups=LookUps(["find"])).cases
    assert {case.id: case.meta["thread"] for case in cases} == {
        "refund-e32130": f"{stem}0",
        "find-e32131": f"{stem}1",
        "agent-e32132": f"{stem}2",
    }
