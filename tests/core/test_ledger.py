import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import pytest
from langchain_core.runnables import RunnableConfig
from langgraph.graph import START, StateGraph
from langgraph.store.base import BaseStore
from langgraph.types import Command, StreamWriter

import ageval
from tests.graphs import State, chain, counts, logs, one


def test_wrapped_nodes_of_every_kind_count_as_the_recorder_does():
    async def coroutine(state, config: RunnableConfig):
        return {"text": config["configurable"]["user"]}

    def injected(state, writer: StreamWriter, *, store: BaseStore):
        writer("hello")
        return {"n": len(store.search(("none",))), "note": 1}

    class Callable:
        async def __call__(self, state):
            return Command(update={"total": 1, "note": 2, "n": 3})

    def generator(state):
        yield {"n": 1}

    nodes = {"a": coroutine, "b": injected, "c": Callable(), "d": lambda s: None, "e": generator}
    ledger = ageval.Ledger()
    graph = chain(**{name: ledger.instrument(name, node) for name, node in nodes.items()})
    run = one(graph, config={"configurable": {"user": "Ada"}}, expect={"text": "Ada"})
    assert run["status"] == "pass", run["error"]
    expected = {"a": (1, 1), "b": (1, 2), "c": (1, 3), "d": (1, 0), "e": (1, 1)}
    assert counts(ledger) == counts(run["ledger"]) == expected


def test_a_wrapper_keeps_a_commands_declared_targets():
    def triage(state) -> Command[Literal["next"]]:
        return Command(goto="next")

    builder = StateGraph(State).add_node("triage", ageval.Ledger().instrument("triage", triage))
    builder.add_node("next", logs("next")).add_edge(START, "triage")
    assert list(builder.nodes["triage"].ends) == ["next"]


def test_a_runnable_can_be_wrapped():
    ledger = ageval.Ledger()
    graph = chain(sub=ledger.instrument("sub", chain(a=logs("a"))))
    graph.invoke({"n": 1})
    asyncio.run(graph.ainvoke({"n": 1}))
    assert counts(ledger) == {"sub": (2, 4)}


def test_a_call_that_raises_or_returns_no_update_writes_nothing():
    ledger = ageval.Ledger()
    echo = ledger.instrument("echo", lambda state: state["value"])
    for value in ("text", ["a", "b"], [{"a": 1}], 3):
        assert echo({"value": value}) is value
    with pytest.raises(KeyError):
        echo({})
    assert counts(ledger) == {"echo": (5, 0)}


def test_threads_lose_no_count():
    ledger = ageval.Ledger()
    node = ledger.instrument("node", lambda state: {"a": 1, "b": 2})
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(node, range(4000)))
    assert counts(ledger) == {"node": (4000, 8000)}
