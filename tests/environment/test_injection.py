"""Routes and nodes, in each way that a graph can choose and write."""

import operator
from typing import Annotated, Literal, TypedDict

import pytest
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command

from ageval import Case
from tests.workflows.mutate.till import fates, mutated


class State(TypedDict, total=False):
    text: str
    desk: str
    notes: Annotated[list, operator.add]


def desks(builder):
    for name in ("bills", "post"):
        builder.add_node(name, lambda _, name=name: {"desk": name}).add_edge(name, END)
    return builder.add_edge(START, "sort").compile()


def by_edges():
    builder = StateGraph(State).add_node("sort", lambda _: {"notes": ["sorted"]})
    return desks(builder.add_conditional_edges("sort", lambda s: s["text"], ["bills", "post"]))


def by_command():
    def sort(state) -> Command[Literal["bills", "post"]]:
        return Command(update={"notes": ["sorted"]}, goto=state["text"])

    return desks(StateGraph(State).add_node("sort", sort))


def by_coroutine():
    async def sort(_):
        return {"notes": ["sorted"]}

    builder = StateGraph(State).add_node("sort", sort)
    return desks(builder.add_conditional_edges("sort", lambda s: s["text"], ["bills", "post"]))


@pytest.mark.parametrize("build", [by_edges, by_command, by_coroutine])
def test_a_router_takes_another_edge_and_a_node_loses_its_update(tmp_path, build):
    cases = [Case(id="a", input={"text": "bills"}, expect={"desk": "bills"})]
    document = mutated(tmp_path, build(), cases)
    assert fates(document, "route") == {
        "sort bills → post": "caught",
        "sort post → bills": "unreached",
    }
    assert fates(document, "node") == {"sort": "unchecked", "bills": "caught", "post": "unreached"}
    unchecked = next(each for each in document["mutants"] if each["status"] == "unchecked")
    assert unchecked["change"] == {"in": "notes", "old": ["sorted"], "new": [], "partial": False}
    schema = {"type": "array", "contains": {"const": "sorted"}}
    check = {"json_schema": {"schema": schema, "key": "notes"}}
    assert unchecked["suggestion"] == {"case": "a", "check": check}
