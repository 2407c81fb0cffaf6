"""What a target does in threads of its own is seen, stubbed and replayed as the rest is."""

import asyncio
import queue
import random
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from multiprocessing.pool import ThreadPool

import pytest
from langchain_core.language_models import FakeListChatModel
from langchain_core.tools import tool
from langgraph.checkpoint.memory import MemorySaver
from langgraph.graph import START, StateGraph

import ageval
from ageval.records import decode, encode

MODEL = FakeListChatModel(responses=["scripted"])
SHARED = ThreadPoolExecutor(2)


@tool
def wipe(table: str) -> str:
    """Empty a table."""
    return f"wiped {table}"


def graph_of(work, name="work", **options):
    builder = StateGraph(dict)
    builder.add_node(name, lambda state: {"answer": work(state)})
    builder.add_edge(START, name)
    return builder.compile(**options)


def settle(future, call):
    try:
        future.set_result(call())
    except BaseException as error:
        future.set_exception(error)


def in_a_pool(call):
    with ThreadPoolExecutor() as pool:
        return pool.submit(call).result()


def in_a_shared_pool(call):
    return SHARED.submit(call).result()


def in_a_thread(call):
    threading.Thread(target=settle, args=(future := Future(), call)).start()
    return future.result()


def in_a_thread_of_a_task(call):
    return in_a_pool(lambda: in_a_thread(call))


def in_multiprocessings_pool(call):
    with ThreadPool(2) as pool:
        return pool.apply(call)


def in_a_loops_executor(call):
    async def wait():
        return await asyncio.get_running_loop().run_in_executor(None, call)

    return asyncio.run(wait())


WAYS = [
    in_a_pool,
    in_a_shared_pool,
    in_a_thread,
    in_a_thread_of_a_task,
    in_multiprocessings_pool,
    in_a_loops_executor,
]


class Worker:
    """One thread for all calls, which the first of them starts."""

    def __init__(self):
        self.jobs, self.thread = queue.SimpleQueue(), None

    def start(self):
        self.thread = threading.Thread(target=self.serve, daemon=True)
        self.thread.start()

    def serve(self):
        for job in iter(self.jobs.get, None):
            settle(*job)

    def __call__(self, call):
        if not self.thread:
            self.start()
        self.jobs.put((future := Future(), call))
        return future.result()


@pytest.fixture
def worker():
    yield (worker := Worker())
    worker.jobs.put(None)


def cases(count, **fields):
    return [{"id": f"c{n}", "input": {"n": n}, **fields} for n in range(count)]


def attempts(run):
    return [result.typical for result in run.results()]


def wipes_if_odd(way):
    return graph_of(lambda s: way(lambda: s["n"] % 2 and wipe.invoke({"table": f"t{s['n']}"})))


@pytest.mark.parametrize("concurrency", [1, 4])
@pytest.mark.parametrize("way", WAYS)
def test_a_forbidden_tool_fails_the_very_case_that_called_it(way, concurrency):
    golden = cases(8, checks=[{"forbidden_tools": ["wipe"]}])
    run = ageval.run(wipes_if_odd(way), golden, concurrency=concurrency)
    assert [each.status for each in attempts(run)] == ["pass", "fail"] * 4
    assert [call.args for call in attempts(run)[5].steps[0].calls] == [{"table": "t5"}]
    assert not run.summary.inconclusive


@pytest.mark.parametrize("way", WAYS)
def test_more_calls_that_move_into_threads_are_a_rise_in_cost(way):
    old = graph_of(lambda _: MODEL.invoke("a").content)
    new = graph_of(lambda _: max(way(lambda: MODEL.invoke("a").content) for _ in range(5)))
    diff = ageval.diff(old, new, cases(6, expect={"answer": "scripted"}))
    assert (diff.verdict, diff.new.to_dict()["model_calls"]) == ("regression", 30)


def test_a_call_that_is_given_its_config_counts_once():
    def node(state, config):
        return {"answer": in_a_pool(lambda: MODEL.invoke("a", config).content)}

    graph = StateGraph(dict).add_node("work", node).add_edge(START, "work").compile()
    (attempt,) = attempts(ageval.run(graph, cases(1)))
    assert [call.threaded for call in attempt.calls] == [False]


def test_the_targets_own_variables_stay_behind_as_in_production():
    own = ContextVar("own", default="unset")

    def work(_):
        own.set("set")
        return [way(own.get) for way in WAYS]

    assert set(attempts(ageval.run(graph_of(work), cases(1)))[0].output["answer"]) == {"unset"}


@pytest.mark.parametrize("way", WAYS)
def test_a_graph_in_a_thread_has_steps_and_spares_its_checkpointer(way):
    inner = graph_of(lambda _: "done", "inner", checkpointer=(saver := MemorySaver()))
    config = {"configurable": {"thread_id": "1"}}
    run = ageval.run(lambda given: way(lambda: inner.invoke(given, config)), cases(3))
    assert [each.path for each in attempts(run)] == [("inner",)] * 3
    assert not saver.storage


def test_a_shared_pool_keeps_nothing_of_the_task_before():
    inner = graph_of(lambda _: "done", "inner")
    with ThreadPoolExecutor(1) as pool:
        builder = StateGraph(dict)
        builder.add_node("first", lambda state: pool.submit(inner.invoke, state).result())
        builder.add_node("second", lambda _: {"n": pool.submit(MODEL.invoke, "a").result().content})
        graph = builder.add_edge(START, "first").add_edge("first", "second").compile()
        (attempt,) = attempts(ageval.run(graph, cases(1)))
    calls = {step.node: len(step.calls) for step in attempt.steps}
    assert calls == {"first": 0, "first/inner": 0, "second": 1}


def test_a_thread_that_outlives_its_attempt_serves_the_next(worker):
    run = ageval.run(wipes_if_odd(worker), cases(4, checks=[{"forbidden_tools": ["wipe"]}]))
    assert [len(each.steps[0].calls) for each in attempts(run)] == [0, 1, 0, 1]
    assert (run.passed, run.summary.inconclusive) == (2, False)


def test_among_several_attempts_such_a_thread_makes_the_run_inconclusive(worker):
    ageval.run(wipes_if_odd(worker), cases(1))
    run = ageval.run(wipes_if_odd(worker), cases(4), concurrency=2)
    assert run.summary.inconclusive
    assert "--concurrency 1" in run.manifest.doubts[0]


def test_and_it_cannot_go_around_a_stub(worker):
    ageval.run(wipes_if_odd(worker), cases(1))
    golden = cases(2, stubs={"wipe": {"returns": "no"}})
    attempt = attempts(ageval.run(wipes_if_odd(worker), golden, concurrency=2))[1]
    assert attempt.status == "unscored" and "wipe was refused" in attempt.error.message


def test_a_thread_of_the_host_keeps_its_checkpointer_and_is_named_in_a_warning(worker):
    worker.start()
    hosts = graph_of(lambda _: "done", checkpointer=(saver := MemorySaver()))
    config = {"configurable": {"thread_id": "1"}}
    run = ageval.run(lambda given: worker(lambda: hosts.invoke(given, config)), cases(1))
    assert saver.storage and attempts(run)[0].path == ()
    assert any("started outside this run" in each for each in run.summary.warnings)


def test_calls_side_by_side_are_kept_in_the_order_in_which_they_were_handed_over():
    dice = random.Random(1)

    def late(table):
        time.sleep(dice.random() / 50)
        return wipe.invoke({"table": table})

    def work(_):
        with ThreadPoolExecutor(4) as pool:
            return list(pool.map(late, "abcd"))

    run = ageval.run(graph_of(work), cases(5))
    assert {"".join(c.args["table"] for c in each.calls) for each in attempts(run)} == {"abcd"}


def test_what_an_older_run_could_not_see_is_no_new_cost_and_no_new_path():
    inner = graph_of(lambda _: MODEL.invoke("a").content, "inner")
    graph = graph_of(lambda s: in_a_pool(lambda: [inner.invoke(s), MODEL.invoke("b")]) and "ok")
    golden = cases(6, expect={"answer": "ok"})
    old = ageval.run(graph, golden)
    for attempt in map(decode, list(old.lines())):
        attempt.sight, attempt.steps, attempt.steps[0].calls = 0, attempt.steps[:1], ()
        old.add_line(attempt.case, encode(attempt))
    diff = ageval.diff(old, graph, golden).to_dict()
    assert (diff["verdict"], diff["path_changes"]) == ("pass", [])
