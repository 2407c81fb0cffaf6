"""What the real tracers write becomes cases that run at once."""

from functools import cache

import pytest

from tests.datasets.harvest import graphs
from tests.datasets.harvest.scenes import (
    SCENES,
    assert_passes,
    cases_in,
    harvested,
    knowing_all,
    replayed,
)
from tests.datasets.harvest.tracers import TRACERS

read_once = cache(cases_in)


@pytest.fixture(params=TRACERS)
def tracer(request):
    return request.param


@pytest.mark.parametrize("scene", SCENES)
def test_a_case_passes_on_the_graph_that_made_its_thread(scene, tracer, traced):
    case = assert_passes(scene, read_once(traced(tracer))[scene])
    assert (case.id, case.config) == (scene, None)


def test_traces_and_checkpoints_of_the_same_traffic_agree(tracer, traced):
    sources = traced(tracer), traced(tracer).with_name("traffic.db")
    cases, others = (cases_in(source, look_ups=knowing_all()) for source in sources)
    assert cases.keys() == others.keys()
    for name, case in cases.items():
        assert (case.inputs, case.resume) == (others[name].inputs, others[name].resume)
    differing = {n for n in cases if cases[n].meta["behaviours"] != others[n].meta["behaviours"]}
    # Only a trace shows what a node itself called, and Langfuse keeps no class of an error.
    classless = {"a tool raises", "the model raises"} if tracer == "langfuse" else set()
    assert differing == {
        "a node's own calls",
        "a review of one's own",
        "a middleware asks",
        *classless,
    }


@pytest.mark.parametrize(
    ("scene", "order"),
    [
        ("a sub-agent in a tool", "4"),
        ("a review in a sub-agent", "2"),
        ("sub-agents at once and in depth", "3"),
        ("a tool writes to the state", "7"),
    ],
)
def test_a_wrong_effect_behind_a_tool_fails(scene, order, tracer, traced, monkeypatch):
    case = read_once(traced(tracer))[scene]
    call = graphs._call

    def mistaken(name, value):
        return call(name, "9" if value == order and name in ("poll", "refund") else value)

    monkeypatch.setattr(graphs, "_call", mistaken)
    attempt = replayed(SCENES[scene][0](), case)
    assert attempt.status == "fail" and "got 9" in attempt.reasons[0]


def test_what_a_node_calls_by_itself_is_stubbed_too(tracer, traced):
    attempt = replayed(graphs.library(), read_once(traced(tracer))["a node's own calls"])
    assert (attempt.status, attempt.output["label"]) == ("pass", "All about lamps. Zürich")


@pytest.mark.parametrize(
    ("thread", "turns", "said"),
    [("a tool raises", 2, "the shop is down"), ("the model raises", 1, "the model crashed")],
)
def test_a_thread_that_raised_raises_again(thread, turns, said, tracer, traced):
    case = read_once(traced(tracer))[thread]
    assert (len(case.inputs), list(case.tags)) == (turns, ["observed", "error"])
    attempt = replayed(graphs.agent(), case)
    assert attempt.status == "error" and said in str(attempt.error)


@pytest.mark.slow
def test_a_fork_ends_its_case_and_a_closed_stream_is_no_crash(tracer, traced):
    cases = cases_in(traced(tracer, "play_awkwardly"))
    assert "unfinished" in cases.pop("closed")
    assert cases.keys() == {"edited", "retried"}
    for case in cases.values():
        assert (case.meta["observed"], case.resume) == (["find", "refund"], ())
        assert replayed(graphs.looping(), case).status == "pass"


def test_errors_come_first_and_a_second_run_adds_nothing(tracer, traced):
    found = harvested(traced(tracer))
    assert (found.threads, found.skipped, found.share) == (len(SCENES) + 3, 0, 1)
    assert {"a tool raises", "the model raises"} <= {case.id for case in found.cases[:5]}
    assert harvested(traced(tracer), found.cases).cases == []
