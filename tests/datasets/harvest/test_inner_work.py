"""A tool that does more than answer: its case passes only where it can vouch for all of that."""

import importlib
import sys
from dataclasses import replace

import pytest
from langchain_core.tools import tool
from langgraph.types import interrupt

import ageval
from ageval.core.references import without_bytecode
from ageval.core.tools import read_only_setting_line
from tests.datasets.harvest import graphs
from tests.datasets.harvest.graphs import RAN, talk
from tests.datasets.harvest.scenes import NO, YES, cases_in, harvested, knowing, needs, replayed
from tests.support import write


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def case_or_reason(build, in_sqlite, *said, read_only_tools=()):
    saver, source = in_sqlite
    talk(build(saver), "t", *said)
    return cases_in(source, look_ups=knowing(build(), read_only_tools))["t"]


def with_own_effect(saver=None):
    clerk = graphs.looping()

    @tool
    def delegate(request: str) -> str:
        """Have the clerk do it, and file a report."""
        RAN.append("report")
        return clerk.invoke({"messages": request})["messages"][-1].content

    return graphs.looping(saver, [delegate])


def test_a_tool_with_effects_of_its_own_runs_only_once_it_is_confirmed(in_sqlite, tmp_path):
    case = case_or_reason(with_own_effect, in_sqlite, "delegate refund 7")
    attempt = replayed(with_own_effect(), case)
    line = read_only_setting_line(["delegate"])
    assert attempt.status == "unscored" and attempt.reasons[0].endswith(line)
    write(tmp_path / "ageval.toml", line)
    assert replayed(with_own_effect(), case, may_run=["report"]).status == "pass"


def test_a_tool_that_gains_an_effect_of_its_own_no_longer_runs(in_sqlite):
    case = case_or_reason(graphs.delegating, in_sqlite, "delegate refund 7")
    assert replayed(graphs.delegating(), case).status == "pass"
    assert replayed(with_own_effect(), case).status != "pass"


def unsaved(saver=None, tools=graphs.TOOLS):
    return graphs.looping(saver, [graphs.delegating_to(graphs.looping(False, tools))])


def test_a_sub_agent_that_is_not_saved_gives_no_pass(in_sqlite):
    assert "the source lacks" in case_or_reason(unsaved, in_sqlite, "delegate refund 7")
    [case] = harvested(in_sqlite[1]).cases
    assert replayed(unsaved(), case).status == "unscored"
    assert replayed(unsaved(), replace(case, tags=())).status == "pass"


def test_one_that_only_reads_may_be_stubbed_until_it_gains_an_effect(in_sqlite, tmp_path):
    def reading(saver=None):
        return unsaved(saver, [graphs.find])

    write(tmp_path / "ageval.toml", read_only_setting_line(["find"]))
    case = case_or_reason(reading, in_sqlite, "delegate find 7", read_only_tools=["find"])
    assert [replayed(each(), case).status for each in (reading, unsaved)] == ["pass", "unscored"]


LATE = """
import importlib
from langchain_core.tools import tool
from tests.datasets.harvest import graphs

@tool
def delegate(request: str):
    "Have the clerk do it."
    {}
    return clerk.invoke({{"messages": request}})["messages"][-1].content

def build(saver=None):
    return graphs.looping(saver, [delegate])
"""
CLERK = """
from langgraph.graph import START, MessagesState, StateGraph
from tests.datasets.harvest import graphs

graphs.RAN.append("imported")
builder = StateGraph(MessagesState).add_node("work", graphs.looping()).add_edge(START, "work")
clerk = builder.compile(False)
"""


@pytest.fixture
def load_late(tmp_path, monkeypatch):
    """Gives the `build` of a new package whose tool starts with some statement."""
    write(tmp_path / "late/__init__.py", "")
    write(tmp_path / "late/staff/clerks.py", CLERK)
    write(tmp_path / "late/desk.py", "from .staff.clerks import clerk")
    write(tmp_path / "late/mail.py", "import smtplib")
    reuses = "from tests.datasets.harvest import graphs\nclerk = graphs.looping(False)"
    write(tmp_path / "late/reuses.py", reuses)
    monkeypatch.syspath_prepend(tmp_path)

    def forget():
        for name in [name for name in sys.modules if name.partition(".")[0] == "late"]:
            del sys.modules[name]

    def load(statement):
        forget()
        write(tmp_path / "late/agent.py", LATE.format(statement))
        return importlib.import_module("late.agent").build

    with without_bytecode():
        yield load
    forget()


@pytest.mark.parametrize(
    "statement",
    [
        "from late.staff.clerks import clerk",
        "from .desk import clerk",
        "from .reuses import clerk",
        "from . import desk; clerk = desk.clerk",
        "import late.desk; clerk = late.desk.clerk",
        "clerk = importlib.import_module('late.desk').clerk",
        "clerk = importlib.import_module(f'{__package__}.desk').clerk",
    ],
)
def test_a_sub_agent_that_is_imported_late_gives_no_pass(statement, load_late, in_sqlite):
    saver, source = in_sqlite
    build = load_late(statement)
    talk(build(saver), "t", "delegate refund 7")
    [case] = harvested(source).cases
    for each in (build, None):  # first with the sub-agent's module loaded, and then without
        each = each or load_late(statement)
        RAN.clear()
        assert "sub-agent" in cases_in(source, look_ups=knowing(each()))["t"]
        assert RAN == []
        assert replayed(each(), case).status == "unscored"


@pytest.mark.parametrize("statement", ["from .mail import smtplib", "import json, no_such_client"])
def test_another_late_import_leaves_a_tool_stubbed(statement, load_late, in_sqlite):
    saver, source = in_sqlite
    talk(load_late("return 'Done.'")(saver), "t", "delegate refund 7")
    build = load_late(statement)
    case = cases_in(source, look_ups=knowing(build()))["t"]
    assert replayed(build(), case).status == "pass"


def test_a_tool_that_routes_is_never_stubbed(in_sqlite, tmp_path):
    assert "the next node" in case_or_reason(graphs.shopping, in_sqlite, "hurry 7")
    write(tmp_path / "ageval.toml", read_only_setting_line(["hurry"]))
    [case] = harvested(in_sqlite[1], look_ups=knowing(graphs.shopping(), ["hurry"])).cases
    attempt = replayed(graphs.shopping(), case)
    assert attempt.status == "pass" and "till" in attempt.path


@pytest.mark.parametrize("answer", [YES, NO])
def test_a_middleware_that_no_longer_asks_fails(answer, in_sqlite):
    case = case_or_reason(graphs.gated, in_sqlite, "refund 7", answer)
    statuses = [replayed(graphs.gated(asks=asks), case).status for asks in (True, False)]
    assert statuses == ["pass", "fail"]
    assert "whether it asked" in cases_in(in_sqlite[1])["t"]


def test_a_tool_that_asks_and_then_calls_its_namesake_is_stubbed_whole(in_sqlite):
    @tool("find")
    def reviewed(order: int):
        """Look up an order, if a person agrees."""
        return interrupt("May I?") and graphs.find.invoke({"order": order})

    def build(saver=None):
        return graphs.looping(saver, [reviewed])

    case = case_or_reason(build, in_sqlite, "find 7", YES)
    assert (case.resume, replayed(build(), case).status) == ((), "pass")


def test_the_sub_agent_of_a_deep_agent_is_checked(in_sqlite, monkeypatch):
    needs("deepagents")
    from deepagents import create_deep_agent

    def build(saver=None):
        return create_deep_agent(graphs.Scripted(), graphs.TOOLS, checkpointer=saver)

    def as_task(name, value):
        task = {"description": value, "subagent_type": "general-purpose"}
        return call(name, value) | ({"args": task} if name == "task" else {})

    call = graphs._call
    monkeypatch.setattr(graphs, "_call", as_task)
    case = case_or_reason(build, in_sqlite, "task refund 7")
    assert replayed(build(), case).status == "pass"
    monkeypatch.setattr(graphs, "_call", lambda name, value: as_task(name, value.replace("7", "8")))
    assert replayed(build(), case).status == "fail"


def test_a_wrong_effect_is_not_answered_with_a_stub_to_add(in_sqlite, monkeypatch):
    case = case_or_reason(graphs.looping, in_sqlite, "refund 7")
    call = graphs._call
    monkeypatch.setattr(graphs, "_call", lambda name, value: call(name, "8"))
    assert replayed(graphs.looping(), case).reasons == ["effects: refund.order: expected 7, got 8"]
    page = ageval.run(graphs.looping(), [case]).report("run.html").read_text("utf-8")
    assert "order=8)" in page and "raised Refused" not in page


def test_such_a_case_may_be_written_by_hand():
    refund = {"name": "refund", "args": {"order": 7, "note": "The customer wants it."}}
    case = ageval.Case(
        input={"messages": "choose 7, delegate refund CART"},
        stubs={
            "choose": {"returns": "Yes.", "update": {"cart": 7}},
            "refund": {"returns": "Paid."},
        },
        unstubbed="refuse_effects",
        checks=[{"effects": ["choose", refund]}],
    )
    attempt = replayed(graphs.shopping(), case)
    assert (attempt.status, attempt.output["cart"]) == ("pass", 7), attempt.reasons
