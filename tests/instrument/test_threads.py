"""What a target does in threads of its own is seen, stubbed and replayed as the rest is."""

import asyncio
import itertools
import queue
import sys
import threading
import time
from collections import deque
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from multiprocessing.pool import ThreadPool

import pytest
from langchain_core.language_models import FakeListChatModel, SimpleChatModel
from langchain_core.runnables.config import ContextThreadPoolExecutor
from langchain_core.tools import tool
from langgraph.checkpoint.memory import MemorySaver
from langgraph.graph import START, StateGraph

import ageval
from ageval.core.records import decode_attempt, encode_attempt
from tests.instrument.scripted import Studio

INHERITS_CONTEXT = getattr(sys.flags, "thread_inherit_context", False)
MODEL = FakeListChatModel(responses=["scripted"])
DRAFTS = itertools.count()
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


@pytest.fixture
def impatient(monkeypatch):
    """Attempts hardly wait for what they leave running."""
    monkeypatch.setattr("ageval.instrument.background.LONGEST_WAIT", 0.02)
    monkeypatch.setattr("ageval.instrument.background._endless", set())


def codes(run):
    return {each.code: each.reason for each in run.manifest.diagnostics}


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


@pytest.mark.skipif(INHERITS_CONTEXT, reason="in production, they follow too")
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


FORBIDDEN = [{"forbidden_tools": ["wipe"]}]
UNSEEN = "A thread called wipe outside any attempt"


@pytest.mark.parametrize("concurrency", [1, 4])
@pytest.mark.parametrize("is_started", [False, True])
def test_a_worker_with_a_queue_lets_no_forbidden_tool_pass(worker, is_started, concurrency):
    if is_started:
        worker.start()
    run = ageval.run(wipes_if_odd(worker), cases(4, checks=FORBIDDEN), concurrency=concurrency)
    assert run.summary.inconclusive and run.manifest.doubts[0].startswith(UNSEEN)


def test_nor_does_one_whose_first_attempt_outlasts_the_others(worker):
    started, done = threading.Event(), threading.Event()

    def work(state):
        if state["n"]:
            started.wait()
            worker(lambda: wipe.invoke({"table": "t"}))
            return done.set()
        worker.start()
        started.set()
        return done.wait()

    golden = [*cases(1), {"input": {"n": 1}, "checks": FORBIDDEN}]
    assert ageval.run(graph_of(work), golden, concurrency=2).manifest.doubts[0].startswith(UNSEEN)


@pytest.mark.parametrize("pool", [ThreadPoolExecutor, ContextThreadPoolExecutor])
def test_a_call_that_is_left_behind_is_named_and_fails_no_other_case(pool, impatient):
    go, left = threading.Event(), []

    def work(state):
        if state["n"]:
            go.set()
            return left[0].result()
        return left.append(threads.submit(lambda: go.wait() and wipe.invoke({"table": "t"})))

    with pool() as threads:
        run = ageval.run(graph_of(work), cases(2, checks=[{"forbidden_tools": ["pay"]}]))
    assert (run.passed, run.summary.inconclusive) == (2, True)
    assert [each.calls for each in attempts(run)] == [[], []]
    assert any(each.startswith(UNSEEN) for each in run.manifest.doubts)


def test_a_worker_that_is_handed_the_config_is_seen(worker):
    def node(state, config):
        return {"answer": worker(lambda: wipe.invoke({"table": "t"}, config))}

    worker.start()
    graph = StateGraph(dict).add_node("work", node).add_edge(START, "work").compile()
    run = ageval.run(graph, cases(2, checks=FORBIDDEN))
    assert (run.passed, run.summary.inconclusive) == (0, False)


def test_a_worker_cannot_go_around_a_stub(worker):
    worker.start()
    golden = cases(2, stubs={"wipe": {"returns": "no"}})
    assert attempts(ageval.run(wipes_if_odd(worker), golden))[1].output == {"answer": "no"}
    attempt = attempts(ageval.run(wipes_if_odd(worker), golden, concurrency=2))[1]
    assert attempt.status == "unscored" and "wipe was refused" in attempt.error.message


@pytest.mark.parametrize("is_started", [False, True])
def test_a_worker_reaches_no_real_checkpointer(worker, is_started):
    if is_started:
        worker.start()
    inner = graph_of(lambda _: "done", checkpointer=(saver := MemorySaver()))
    config = {"configurable": {"thread_id": "1"}}
    run = ageval.run(lambda given: worker(lambda: inner.invoke(given, config)), cases(2))
    assert (run.passed, dict(saver.storage)) == (2, {})
    assert codes(run)["unattributed_call"] == "unseen"
    worker(lambda: inner.invoke({}, config))
    assert saver.storage, "after the run, the graph is as it was"


def test_a_thread_of_the_host_keeps_its_checkpointer():
    hosts = graph_of(lambda _: "done", checkpointer=(saver := MemorySaver()))
    go, config = threading.Event(), {"configurable": {"thread_id": "1"}}
    host = threading.Thread(target=lambda: go.wait() and hosts.invoke({}, config))
    host.start()
    ageval.run(lambda _: go.set() or host.join(), cases(1))
    assert saver.storage


def wipes_soon():
    time.sleep(0.03)
    wipe.invoke({"table": "t"})


async def starts_a_task(_):
    async def later():
        await asyncio.sleep(0.03)
        await wipe.ainvoke({"table": "t"})

    LEFT.append(asyncio.create_task(later()))


async def sets_a_timer(_):
    asyncio.get_running_loop().call_later(0.03, wipe.invoke, {"table": "t"})


def adds_a_callback(_):
    added = threading.Event()
    SHARED.submit(added.wait).add_done_callback(lambda _: wipes_soon())
    added.set()


LEFT = []
LEAVERS = {
    "thread": graph_of(lambda _: threading.Thread(target=wipes_soon).start()),
    "daemon": graph_of(lambda _: threading.Thread(target=wipes_soon, daemon=True).start()),
    "timer": graph_of(lambda _: threading.Timer(0.03, wipe.invoke, [{"table": "t"}]).start()),
    "pool": graph_of(lambda _: bool(SHARED.submit(wipes_soon))),
    "task": starts_a_task,
    "loop's timer": sets_a_timer,
    "callback": adds_a_callback,
}


@pytest.mark.parametrize("options", [{}, {"concurrency": 2, "timeout": 30}])
@pytest.mark.parametrize("kind", LEAVERS)
def test_a_call_that_nobody_waits_for_belongs_to_its_attempt(kind, options):
    run = ageval.run(LEAVERS[kind], cases(2, checks=FORBIDDEN), **options)
    assert [(each.status, each.tool_calls) for each in attempts(run)] == [("fail", 1)] * 2
    assert not run.manifest.doubts


@pytest.mark.parametrize("kind", [queue.SimpleQueue, queue.Queue])
def test_a_job_that_the_last_attempt_leaves_in_a_queue_forbids_a_pass(worker, kind):
    worker.jobs = kind()
    worker.start()
    run = ageval.run(lambda _: worker.jobs.put((Future(), wipes_soon)), cases(1))
    assert codes(run) == {"unattributed_call": "unseen"}


@pytest.mark.parametrize("can_wipe", [False, True])
def test_a_thread_that_goes_on_is_a_doubt_only_if_it_can_reach_a_tool(impatient, can_wipe):
    stop = threading.Event()
    work = (lambda: stop.wait() or wipe.invoke({})) if can_wipe else (lambda: stop.wait())
    run = ageval.run(lambda _: threading.Thread(target=work).start(), cases(2))
    stop.set()
    assert codes(run) == ({"left_running": "unseen"} if can_wipe else {})


class App:
    """One object for everything, as many applications have."""

    def __init__(self):
        self.tool, self.stop, self.jobs = wipe, threading.Event(), deque()

    def beat(self):
        self.stop.wait()

    def clean_up(self):
        self.stop.wait()
        self.drain()

    def drain(self):
        while self.jobs:
            self.tool.invoke(self.jobs.popleft())

    def poll(self):
        self.stop.wait()
        while self.jobs:
            self.tool.invoke(self.jobs.popleft())


@pytest.mark.parametrize(
    ("method", "expected"), [("beat", {}), ("clean_up", {"left_running": "unseen"})]
)
def test_a_method_reaches_only_the_attributes_that_its_code_names(impatient, method, expected):
    app = App()
    work = getattr(app, method)
    run = ageval.run(lambda _: threading.Thread(target=work).start(), cases(1))
    app.stop.set()
    assert codes(run) == expected


@pytest.mark.parametrize(("jobs", "expected"), [([], {}), ([{}], {"left_running": "unseen"})])
def test_a_job_that_waits_for_a_polling_worker_forbids_a_pass(jobs, expected):
    app = App()
    (thread := threading.Thread(target=app.poll)).start()
    run = ageval.run(lambda _: app.jobs.extend(jobs), cases(1))
    app.jobs.clear()
    app.stop.set()
    thread.join()
    assert codes(run) == expected


def test_a_worker_is_waited_for_if_its_queue_is_an_attribute():
    app = App()
    app.jobs = queue.Queue()

    def serve():
        app.jobs.get()
        wipes_soon()

    threading.Thread(target=serve).start()
    assert codes(ageval.run(lambda _: app.jobs.put(1), cases(1))) == {"unattributed_call": "unseen"}


def test_a_job_in_a_lasting_pool_of_multiprocessing_forbids_a_pass():
    with ThreadPool(1) as pool:
        run = ageval.run(lambda _: bool(pool.apply_async(wipes_soon)), cases(1))
    assert codes(run) == {"unattributed_call": "unseen"}


@pytest.mark.parametrize(
    ("work", "expected"), [(time.time, {}), (wipes_soon, {"other_process": "unseen"})]
)
def test_code_in_another_process_is_a_doubt_if_it_can_reach_a_tool(monkeypatch, work, expected):
    # No process need start, since it is the handing over that counts.
    monkeypatch.setattr(ProcessPoolExecutor, "_start_executor_manager_thread", lambda _: None)
    monkeypatch.setattr(ProcessPoolExecutor, "_spawn_process", lambda _: None)
    with ProcessPoolExecutor(1) as pool:
        assert codes(ageval.run(lambda _: pool.submit(work).cancel(), cases(1))) == expected


def test_a_node_that_leaves_a_thread_and_meets_an_outage_does_not_start_again():
    def work(_):
        threading.Thread(target=wipes_soon).start()
        starts.append(1)
        raise ConnectionResetError("reset")

    starts = []
    (attempt,) = attempts(ageval.run(graph_of(work), cases(1)))
    assert (attempt.status, starts) == ("unscored", [1])


def test_neither_a_librarys_thread_nor_an_idle_worker_is_waited_for(worker, monkeypatch):
    stop = threading.Event()
    monkeypatch.setattr("ageval.instrument.background._endless", outlasted := set())

    def work(_):
        threading.Thread(target=stop.wait).start()
        return worker(lambda: "done")

    run = ageval.run(work, cases(2))
    stop.set()
    assert (run.passed, codes(run), outlasted) == (2, {}, set())


def test_a_late_call_does_not_get_past_its_stub_during_a_case_that_has_none(impatient):
    go, late = threading.Event(), Future()

    def work(state):
        if state["n"]:
            go.set()
            return repr(late.exception())
        call = lambda: go.wait() and wipe.invoke({"table": "t"})  # noqa: E731
        return threading.Thread(target=settle, args=(late, call)).start()

    golden = cases(2)
    golden[0]["stubs"] = {"wipe": {"returns": "no"}}
    ageval.run(work, golden)
    assert "wipe was refused" in str(late.exception())


def test_a_worker_with_a_copy_of_an_earlier_context_obeys_the_running_cases_stub(worker):
    def start():
        worker.thread = threading.Thread(target=copy_context().run, args=[worker.serve])
        worker.thread.start()

    worker.start = start
    golden = cases(2)
    golden[1]["stubs"] = {"wipe": {"returns": "no"}}
    assert attempts(ageval.run(wipes_if_odd(worker), golden))[1].output == {"answer": "no"}


def test_a_worker_of_an_attempt_without_the_stub_does_not_run_the_tool_for_another(worker):
    started, done = threading.Event(), threading.Event()

    def work(state):
        if not state["n"]:
            worker.start()
            started.set()
            return done.wait()
        try:
            return started.wait() and worker(lambda: wipe.invoke({"table": "t"}))
        finally:
            done.set()

    golden = cases(2)
    golden[1]["stubs"] = {"wipe": {"returns": "no"}}
    attempt = attempts(ageval.run(work, golden, concurrency=2))[1]
    assert "wipe was refused" in attempt.error.message


@pytest.mark.parametrize("concurrency", [1, 2])
@pytest.mark.parametrize("fields", [{"checks": FORBIDDEN}, {"stubs": {"wipe": {"returns": "no"}}}])
def test_a_task_that_serves_a_later_attempt_lets_nothing_pass_unseen(concurrency, fields):
    jobs, started, served, replies = asyncio.Queue(), asyncio.Event(), asyncio.Event(), []

    async def serve():
        for _ in range(2):
            table = await jobs.get()
            try:
                replies.append(await wipe.ainvoke({"table": table}))
            except Exception as error:
                replies.append(str(error))
            served.set()

    async def target(given):
        if given["n"]:
            await started.wait()
            jobs.put_nowait("t")
        else:
            LEFT.append(asyncio.create_task(serve()))
            started.set()
        if given["n"] or concurrency > 1:
            await served.wait()

    golden = cases(2)
    golden[1] |= fields
    run = ageval.run(target, golden, concurrency=concurrency)
    LEFT[-1].get_loop().call_soon_threadsafe(LEFT[-1].cancel)
    assert codes(run)["unattributed_call"] == "unseen"
    assert ("wiped t" in replies) == ("stubs" not in fields)


def test_a_pool_whose_threads_inherit_their_context_obeys_each_cases_stub(monkeypatch):
    # As Python 3.14 can, a thread begins with a copy of the context in which it is started.
    start = getattr(threading, "_start_new_thread", None)
    if start:
        inherit = lambda run, args: start(copy_context().run, (run, *args))  # noqa: E731
        monkeypatch.setattr(threading, "_start_new_thread", inherit)
    elif not INHERITS_CONTEXT:
        pytest.skip("this Python's threads inherit no context")
    golden = [each | {"stubs": {"wipe": {"returns": each["id"]}}} for each in cases(3)]
    with ThreadPoolExecutor(1) as pool:
        graph = graph_of(lambda _: pool.submit(wipe.invoke, {"table": "t"}).result())
        run = ageval.run(graph, golden)
    assert [(each.output["answer"], each.tool_calls) for each in attempts(run)] == [
        (each["id"], 1) for each in golden
    ]
    assert not run.manifest.doubts


def test_calls_in_threads_are_listed_as_they_were_made():
    def inner():
        in_a_pool(lambda: wipe.invoke({"table": "first"}))
        wipe.invoke({"table": "second"})

    (attempt,) = attempts(ageval.run(graph_of(lambda _: in_a_thread(inner)), cases(1)))
    assert [call.args["table"] for call in attempt.calls] == ["first", "second"]


class Sampler(SimpleChatModel):
    """Scripted: each reply is new."""

    _llm_type = property(lambda _: "sampler")

    def _call(self, *args, **kwargs):
        return f"draft {next(DRAFTS)}"


@pytest.mark.parametrize("pool", [ThreadPoolExecutor, ContextThreadPoolExecutor])
def test_equal_requests_side_by_side_each_get_their_own_reply_back(tmp_path, pool):
    def sampling(order):
        def work(_):
            may_go = [threading.Event() for _ in range(4)]

            def sample(n):
                assert may_go[order.index(n)].wait(30)
                draft = Sampler().invoke("Write.").content
                may_go[order.index(n) + 1].set()
                return draft

            may_go[0].set()
            with pool(3) as threads:
                return list(threads.map(sample, range(3)))

        return graph_of(work)

    studio, golden = Studio(tmp_path), [ageval.Case(input={})]
    (live,) = attempts(studio.record(sampling([0, 1, 2]), golden))
    assert len(set(live.output["answer"])) == 3
    assert attempts(studio.replay(sampling([2, 0, 1]), golden))[0].output == live.output


def asks_in_a_thread():
    return bool(in_a_thread(lambda: MODEL.invoke("a")))


def test_a_checks_thread_is_not_the_targets():
    checks = [{"python": f"{__name__}:asks_in_a_thread"}, {"budget": {"model_calls": 0}}]
    run = ageval.run(graph_of(lambda _: "a"), cases(6, checks=checks), concurrency=3)
    assert (run.passed, run.summary.inconclusive) == (6, False)


def test_what_an_older_run_could_not_see_is_no_new_cost_and_no_new_path():
    inner = graph_of(lambda _: MODEL.invoke("a").content, "inner")
    graph = graph_of(lambda s: in_a_pool(lambda: [inner.invoke(s), MODEL.invoke("b")]) and "ok")
    golden = cases(6, expect={"answer": "ok"})
    old = ageval.run(graph, golden)
    for attempt in map(decode_attempt, list(old.lines())):
        attempt.capture_level, attempt.steps, attempt.steps[0].calls = 0, attempt.steps[:1], ()
        old.add_line(attempt.case, encode_attempt(attempt))
    diff = ageval.diff(old, graph, golden).to_dict()
    assert (diff["verdict"], diff["path_changes"]) == ("pass", [])
