"""What ageval cannot see, or cannot be sure of, forbids a pass. What cannot matter does not."""

from dataclasses import dataclass
from typing import TypedDict

import pytest
from langchain_core.tools import StructuredTool
from langgraph.graph import START, StateGraph
from langgraph.pregel.remote import RemoteGraph

import ageval
from ageval.core.cases import Case
from ageval.targets.langgraph.config import RunDefaults
from tests.instrument.scripted import Studio
from tests.support import OLD_LANGGRAPH, write
from tests.targets.services import Raw, serving

CASES = [Case(id="a", input={"n": 1})]


def codes(run):
    return {each.code: each.reason for each in run.manifest.diagnostics}


@pytest.mark.parametrize(
    ("listed", "expected"),
    [([], {"remote_graph": "unseen"}), (["clerk"], {"remote_look_up": None})],
)
def test_a_remote_graph_is_a_doubt_unless_it_only_reads(tmp_path, listed, expected):
    studio, events = Studio(tmp_path), 'event: values\ndata: {"n": 2}\n\n'
    studio.settings = {"read_only_tools": listed}
    with serving(lambda _: Raw(events, headers={"Content-Type": "text/event-stream"})) as server:
        remote = RemoteGraph("clerk", url=server.url, api_key="unused")
        run = studio.run(lambda given: remote.invoke(given), CASES)
    assert (run.result("a").typical.output, codes(run)) == ({"n": 2}, expected)


@pytest.mark.parametrize(
    ("tone", "expected"),
    [
        ('os.environ.get("TONE", tone)', {"setting_overridden": "unfaithful"}),
        ('os.getenv("TONE")', {"setting_overridden": "unfaithful"}),
        ("dict(os.environ.copy()) and tone", {"namesake_variable": None}),
    ],
)
def test_a_variable_that_may_outrank_a_setting_is_a_doubt_once_it_is_read(
    tmp_path, monkeypatch, tone, expected
):
    source = f"""
    import os
    from langgraph.graph import StateGraph

    def reply(state, config):
        tone = config["configurable"]["tone"]
        return {{"answer": {tone}}}

    graph = StateGraph(dict).add_node(reply).add_edge("__start__", "reply")
    """
    write(tmp_path / "toned.py", source)
    table = '[targets.calm]\ngraph = "toned.py:graph"\n'
    write(tmp_path / "ageval.toml", table + 'config.configurable.tone = "calm"')
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TONE", "wild")
    assert codes(ageval.run("calm", CASES)) == expected


@pytest.mark.parametrize(
    ("chosen", "expected"),
    [("given or variable", None), ("variable or given", "unfaithful")],
)
def test_a_variable_is_no_doubt_if_the_setting_chose_the_model(
    tmp_path, monkeypatch, chosen, expected
):
    source = f"""
    import os
    from langchain_core.language_models import FakeListChatModel
    from langgraph.graph import StateGraph

    class Named(FakeListChatModel):
        model: str

    def reply(state, config):
        given, variable = config["configurable"]["model"], os.getenv("MODEL")
        name = ({chosen}).removeprefix("acme:")
        return {{"answer": Named(model=name, responses=["scripted"]).invoke("Hi").content}}

    graph = StateGraph(dict).add_node(reply).add_edge("__start__", "reply")
    """
    write(tmp_path / "modelled.py", source)
    table = '[targets.small]\ngraph = "modelled.py:graph"\n'
    write(tmp_path / "ageval.toml", table + 'config.configurable.model = "acme:small"')
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MODEL", "acme:large")
    run = ageval.run("small", CASES)
    assert (run.passed, codes(run).get("setting_overridden")) == (1, expected)


@pytest.mark.skipif(OLD_LANGGRAPH, reason="the runtime context came later")
def test_a_dropped_setting_is_a_doubt_if_it_is_the_targets_own():
    @dataclass
    class Context:
        model: str = ""

    builder = StateGraph(TypedDict("State", {"n": int}), context_schema=Context)
    graph = builder.add_node("a", lambda _: {}).add_edge(START, "a").compile()
    found = RunDefaults(context={"modle": "b"}).diagnostics(Case(input={}, context={"x": 1}), graph)
    assert [(each.code, each.reason) for each in found] == [
        ("target_context_dropped", "unfaithful"),
        ("context_dropped", None),
    ]


@pytest.mark.parametrize(
    ("stub", "expected"),
    [("refund", {"unused_stub": None}), ("sendmail", {"misspelt_stub": "unfaithful"})],
)
def test_a_stub_that_nearly_names_a_tool_that_ran_is_a_doubt(stub, expected):
    def target(_):
        return StructuredTool.from_function(lambda: 1, name="send_mail", description="S").run({})

    run = ageval.run(target, [{"input": {}, "stubs": {stub: {"returns": "sent"}}}])
    assert codes(run) == expected
