"""A seeded store, and a conversation that goes on in a new thread."""

from typing import Annotated

import pytest
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedStore
from langgraph.store.base import BaseStore
from langgraph.store.memory import InMemoryStore

import ageval
from ageval import AgevalError, Case
from tests.environment.bank import agent, case
from tests.environment.test_stored import baseline_of
from tests.instrument.scripted import first
from tests.support import write

ANN = {"namespace": ["users", 7], "key": "name", "value": {"is": "Ann"}}


def greet(state, *, store: BaseStore):
    if (said := state["messages"][-1].content).startswith("I am "):
        store.put(("users", "7"), "name", {"is": said[5:]})
    item = store.get(("users", "7"), "name")
    name = item.value["is"] if item else "nobody"
    return {"messages": [("ai", f"{name} {len(state['messages'])}")]}


def greeter(store=None):
    return StateGraph(MessagesState).add_node(greet).add_edge(START, "greet").compile(store=store)


def turn(text, answer, **more):
    return {"input": {"messages": [("user", text)]}, "checks": [{"equals": answer}], **more}


CASES = [
    Case(id="seeded", store=[ANN], **turn("Hi", "Ann 1")),
    Case(id="empty", **turn("Hi", "nobody 1")),
    Case(
        id="later",
        turns=[turn("I am Bo", "Bo 1"), turn("Hi", "Bo 1", new_thread=True), turn("Hi", "Bo 3")],
    ),
]


@pytest.mark.parametrize(
    "target",
    [greeter(), greeter().with_retry(), lambda config: greeter()],
    ids=["graph", "wrapped", "factory"],
)
def test_the_store_is_seeded_and_outlasts_a_thread_but_not_an_attempt(target):
    assert ageval.run(target, CASES, trials=2, concurrency=3).passed == 3


def test_the_graphs_own_store_is_left_alone():
    own = InMemoryStore()
    assert (ageval.run(greeter(own), CASES).passed, own.search(())) == (3, [])


def test_a_new_thread_outranks_the_cases_own():
    config = {"configurable": {"thread_id": "fixed"}}
    assert ageval.run(greeter(), [Case(turns=CASES[2].turns, config=config)]).passed == 1


def test_a_function_cannot_be_given_either():
    run = ageval.run(lambda given: "nobody 1", CASES)
    assert [each.status for each in run.results()] == ["unscored", "pass", "unscored"]


def test_both_are_part_of_the_case_and_are_stored():
    same_thread = Case(id="later", turns=[turn("I am Bo", "Bo 1"), *[turn("Hi", "Bo 1")] * 2])
    assert "new_thread" not in str(same_thread.to_dict())
    new_thread = Case(turns=[*same_thread.turns[:2], turn("Hi", "Bo 1", new_thread=True)])
    assert new_thread.fingerprint() != same_thread.fingerprint()
    assert case(store=[ANN]).input_digest() != case().input_digest()
    baseline, _ = baseline_of(ageval.run(greeter(), CASES))
    assert [each.world for each in baseline.cases.values()] == [
        each.world for each in sorted(CASES, key=lambda each: list(baseline.cases).index(each.id))
    ]


def test_look_ups_use_the_store_in_a_replay_too(studio):
    studio.settings = {"read_only_tools": ["visit", "count"]}
    works = [True]

    @tool
    def visit(store: Annotated[BaseStore, InjectedStore()]) -> str:
        """Note a visit."""
        if works:
            store.put(("visits",), str(len(store.search(("visits",)))), {"seen": True})
        return "noted"

    @tool
    def count(store: Annotated[BaseStore, InjectedStore()]) -> int:
        """Count the visits."""
        return len(store.search(("visits",)))

    graph = agent(("visit", {}), ("count", {}), tools=[visit, count])
    cases = [Case(turns=[turn("Hi", "noted | 1"), turn("Hi", "noted | 2", new_thread=True)])]
    assert first(studio.record(graph, cases)).status == "pass"
    assert first(studio.replay(graph, cases)).status == "pass"
    works.clear()
    assert (
        "replay miss: messages.4.content: 1 → 0" in first(studio.replay(graph, cases)).error.message
    )


def test_bad_items_are_found_with_their_lines(tmp_path):
    path = write(
        tmp_path / "golden.yaml",
        """
        - {input: a, store: [{namespace: [a.b], key: k, value: {}}]}
        - {input: b, store: [{namespace: [a], key: k, value: text}]}
        - {turns: [{input: c, new_thread: maybe}]}
        """,
    )
    with pytest.raises(AgevalError) as error:
        ageval.load_cases(path)
    lines = str(error.value).replace(f"{path}, ", "").splitlines()
    assert lines[0].startswith("line 1: store.0.namespace: make it a list of names with no dot")
    assert lines[1].startswith("line 2: store.0.value")
    assert lines[2].startswith("line 3: 'turns.0.new_thread' is maybe. Make it true or false")
