"""Graphs that lean on what the LangGraph server gives them."""

import asyncio
import operator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Annotated, Any

from langchain_core.runnables import RunnableConfig
from langgraph.cache.memory import InMemoryCache
from langgraph.config import get_config, get_store
from langgraph.graph import START, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import CachePolicy, interrupt
from langgraph_sdk.runtime import ServerRuntime
from typing_extensions import TypedDict


class State(TypedDict, total=False):
    text: str
    answer: Any
    log: Annotated[list, operator.add]


@dataclass
class Context:
    model: str = "big"


def alone(node, schema=None, cache=None, **options):
    builder = StateGraph(State, context_schema=schema).add_node("work", node, **options)
    return builder.add_edge(START, "work").compile(cache=cache)


def says(answer):
    return alone(lambda state: {"answer": answer})


def _both_forms(state, config: RunnableConfig, runtime: Runtime):
    given = config["configurable"]
    return {"answer": [str(runtime.context), given.get("model"), given.get("other")]}


def _ids(state, config: RunnableConfig):
    given = config["configurable"]
    same = ("graph_id", "assistant_id", "user_id", "langgraph_auth_user_id")
    sizes = [len(str(given[key])) for key in ("thread_id", "run_id")]
    return {"answer": [*(str(given[key]) for key in same), *sizes]}


def embed(texts):
    return [[1.0, 0.0] if "drink" in text else [0.0, 1.0] for text in texts]


def _recall(state, config: RunnableConfig):
    own = (config["configurable"]["thread_id"],)
    for text in ("sport: golf", "drink: tea", "pet: cat"):
        get_store().put(own, text[:3], {"text": text})
    return {"answer": get_store().search(own, query="drink", limit=1)[0].value["text"]}


async def _slow(state):
    await asyncio.Event().wait()


def _asks(name):
    return lambda state: {"log": [f"{name}: {interrupt(name)}"]}


settings = alone(_both_forms, Context)
ids = alone(_ids)
indexed = alone(_recall)
timed = alone(_slow, timeout=0.05)
handled = alone(lambda state: 1 / 0, error_handler=lambda state: {"answer": "handled"})
cached = alone(
    alone(lambda state: {"answer": 1}, None, InMemoryCache(), cache_policy=CachePolicy())
)
_inner = says("inner")
durable = alone(lambda state: _inner.invoke(state, durability="sync"))
remembers = alone(lambda state: {"log": [state["text"]]})
asks_inside = alone(alone(_asks("inside")))
asks_twice = (
    StateGraph(State)
    .add_node("a", _asks("a"))
    .add_node("b", _asks("b"))
    .add_edge(START, "b")
    .add_edge(START, "a")
    .compile()
)
stops = (
    StateGraph(State)
    .add_sequence([("plan", lambda state: {"log": ["plan"]}), ("pay", lambda state: {"answer": 1})])
    .add_edge(START, "plan")
    .compile(interrupt_before=["pay"])
)


def from_config(cfg: dict):
    return says(cfg["configurable"].get("model"))


def from_ambient(config: RunnableConfig):
    return says(get_config()["configurable"].get("model"))


@asynccontextmanager
async def from_both(config: RunnableConfig, runtime: ServerRuntime):
    own = (str(config["configurable"].get("thread_id")),)
    await runtime.store.aput(own, "seed", {"text": "sown"})

    async def reap(state):
        return {"answer": (await get_store().aget(own, "seed")).value}

    yield alone(reap)
