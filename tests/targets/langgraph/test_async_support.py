"""A part that proves to be only async as the target runs is awaited, and nothing runs twice."""

import json

import pytest
from langchain_core.runnables import Runnable, RunnableLambda
from langchain_core.tools import tool

import ageval
from tests.graphs import chain
from tests.support import write


async def later(state):
    return {"n": 2}


@tool
async def notify() -> dict:
    """Tell the customer."""
    return {"n": 2}


@tool
def inner_caller() -> dict:
    """Call an async tool in a way that can never work."""
    return notify.invoke({})


class Shy(Runnable):
    def invoke(self, *_, **__):
        raise NotImplementedError("use ainvoke")

    async def ainvoke(self, *_, **__):
        return {"n": 2}


# In a table, where no look at the graph finds them.
HIDDEN = {"graph": chain(later=later), "lambda": RunnableLambda(later), "tool": notify}
HIDDEN |= {"shy": Shy(), "broken": inner_caller}


def run_with(kind, has_twin=True, count=1):
    payments = []

    def plain(_, config):
        payments.append(1)
        return HIDDEN[kind].invoke({"n": 0}, config)

    async def coroutine(_, config):
        payments.append(1)
        return await HIDDEN[kind].ainvoke({"n": 0}, config)

    node = RunnableLambda(plain, afunc=coroutine) if has_twin else plain
    graph = chain(first=lambda _: {"n": 1}, second=node)
    cases = [{"id": str(n), "input": {"n": 0}, "expect": {"n": 2}} for n in range(count)]
    return [result.status for result in ageval.run(graph, cases).results()], len(payments)


@pytest.mark.parametrize("kind", ["graph", "lambda", "tool"])
def test_it_is_awaited_where_ainvoke_would_have_reached_it(kind):
    assert run_with(kind) == (["pass"], 1)


@pytest.mark.parametrize("kind", ["graph", "lambda", "tool"])
def test_a_plain_node_that_calls_it_fails_as_it_does_in_production(kind):
    assert run_with(kind, has_twin=False) == (["error"], 1)


def test_so_does_a_plain_tool():
    assert run_with("broken") == (["error"], 1)


def test_what_cannot_be_awaited_costs_one_attempt_and_repeats_nothing():
    assert run_with("shy", count=2) == (["unscored", "pass"], 2)


def test_a_graph_of_the_server_with_a_part_that_is_only_synchronous_runs(tmp_path, monkeypatch):
    agent = """
    from langchain_core.runnables import RunnableLambda
    from langgraph.graph import START, StateGraph

    async def missing(state):
        raise NotImplementedError("There is no async implementation")

    node = RunnableLambda(lambda state: {"n": 2}, afunc=missing)
    graph = StateGraph(dict).add_node("a", node).add_edge(START, "a").compile()
    """
    write(tmp_path / "served.py", agent)
    write(tmp_path / "langgraph.json", json.dumps({"graphs": {"agent": "./served.py:graph"}}))
    monkeypatch.chdir(tmp_path)
    assert ageval.run("agent", [{"input": {"n": 0}, "expect": {"n": 2}}]).passed == 1
