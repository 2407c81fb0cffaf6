import itertools

import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.globals import get_llm_cache, set_llm_cache

import ageval
from tests.graphs import ScriptedModel, chain, one
from tests.support import OLD_LANGGRAPH


@pytest.fixture
def cache():
    set_llm_cache(InMemoryCache())
    yield get_llm_cache()
    set_llm_cache(None)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_global_cache_does_not_make_trials_alike(cache, is_async):
    replies = itertools.cycle(["right", "wrong", "wrong"])
    model = ScriptedModel(script=lambda _: next(replies))

    async def ask(state):
        return {"answer": (await model.ainvoke("x")).content}

    graph = chain(ask=ask if is_async else lambda s: {"answer": model.invoke("x").content})
    case = ageval.Case(input={"text": "x"}, expect={"answer": "right"})
    assert ageval.run(graph, [case], trials=3).to_dict()["cases"][0]["passed_trials"] == 1
    assert get_llm_cache() is cache
    assert model.invoke("x").content == "right"


def test_a_cached_reply_without_usage_is_no_error(cache):
    model = ScriptedModel(tokens=None)
    model.invoke("x")
    run = one(chain(ask=lambda s: {"answer": model.invoke("x").content}), expect={"answer": "ok"})
    assert (run["status"], run["tokens"]) == ("pass", None)


@pytest.mark.skipif(OLD_LANGGRAPH, reason="the oldest langchain-core puts no mark on a hit")
def test_a_hit_counts_in_the_cost_of_a_pass_but_is_not_spent(cache):
    model = ScriptedModel()
    run = ageval.run(lambda _: [model.invoke("x").content for _ in range(3)], [{"input": 1}])
    report = run.to_dict()
    assert (report["model_calls"], report["spent"]["model_calls"]) == (3, 1)
    assert report["spent"]["tokens"] * 3 == report["tokens"] > 0
