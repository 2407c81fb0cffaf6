"""Patches last as long as a run, and leave other people's code as it was.

A thread that an earlier test left running keeps the patches, so each test of the real table has a
process of its own.
"""

import os
import subprocess
import sys
from pkgutil import resolve_name
from textwrap import dedent

import pytest

from ageval.instrument import patches
from ageval.instrument.patching import Patch
from tests.support import ROOT, write

PRELUDE = '''
import asyncio, concurrent.futures.process, http.client, multiprocessing.pool
import sys, threading, time, types, uuid

import httpx
from langchain_core.language_models import FakeListChatModel, FakeListLLM
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import BaseTool, tool
from langchain_core.tracers import context as tracers
from langgraph.checkpoint.memory import MemorySaver
from langgraph.graph import START, StateGraph


def snapshot():
    """Return every attribute of every library's modules and classes, with the import hooks."""
    found = {}
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in ("ageval", "tests", "__main__", "__mp_main__"):
            continue
        for key, value in list(getattr(module, "__dict__", {}).items()):
            found[name, key] = value
            if issubclass(type(value), type):
                found |= {(name, key, field): item for field, item in vars(value).items()}
    found |= {("meta_path", id(finder)): finder for finder in sys.meta_path}
    return found | {("callbacks", id(hook)): hook for hook in tracers._configure_hooks}


def is_code(value):
    return callable(value) or hasattr(type(value), "__get__") or type(value) is types.ModuleType


def is_ours(value):
    if type(value) is types.FunctionType:  # its name and module are those of what it wraps
        return value.__globals__.get("__name__", "").startswith("ageval")
    return str(type(value).__module__).startswith("ageval")


def changes():
    """Libraries fill caches and import lazily, so new data of their own is no change."""
    now = snapshot()
    replaced = [key for key in BEFORE if is_code(BEFORE[key]) and now.get(key) is not BEFORE[key]]
    added = [key for key in now.keys() - BEFORE.keys() if key[0] == "callbacks"]
    return replaced + added + [key for key, value in now.items() if is_ours(value)]


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def graph_of(work, **options):
    builder = StateGraph(dict)
    builder.add_node("work", lambda state: {"answer": work(state)})
    return builder.add_edge(START, "work").compile(**options)


paid = []


@tool
def pay(amount: int) -> str:
    """Pay an amount."""
    paid.append(amount)
    return "paid"


CASES = [{"id": "a", "input": {}}]
STUBBED = [{"id": "a", "input": {}, "stubs": {"pay": {"returns": "stubbed"}}}]
RUN, BEFORE = BaseTool.run, snapshot()
import ageval


def answer(run):
    return next(run.results()).typical.output["answer"]
'''


@pytest.fixture
def run_program(tmp_path):
    def run(program):
        write(tmp_path / "program.py", PRELUDE + dedent(program))
        command = [sys.executable, "program.py"]
        done = subprocess.run(
            command,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=120,
            env={**os.environ, "PYTHONPATH": str(ROOT)},
        )
        assert done.returncode == 0, done.stderr

    return run


@pytest.mark.slow
def test_importing_and_running_leave_every_library_as_it_was(run_program):
    run_program("""
        import importlib, pathlib, pkgutil
        for module in pkgutil.walk_packages(ageval.__path__, "ageval."):
            if not module.name.endswith("__main__"):
                try:
                    importlib.import_module(module.name)
                except ModuleNotFoundError as error:  # an optional dependency
                    assert not error.name.startswith("ageval")
        now = snapshot()
        assert [key for key in changes() if key[0] == "callbacks" or is_ours(now.get(key))] == []
        from tests.instrument.scripted import Studio
        BEFORE = snapshot()  # an optional dependency may have patched something itself

        model, during = FakeListChatModel(responses=["scripted"]), []
        graph = graph_of(lambda _: [model.invoke("a").content, pay.invoke({"amount": 1})])

        ageval.run(graph_of(lambda _: during.extend(changes())), CASES)
        assert ("threading", "Thread", "start") in during, "the snapshots can see a patch"
        assert not changes(), changes()

        assert answer(ageval.run(graph, STUBBED, concurrency=2)) == ["scripted", "stubbed"]
        assert not changes(), changes()

        ageval.diff(graph, graph, CASES)
        assert not changes(), changes()

        studio, cases = Studio(pathlib.Path.cwd()), [ageval.Case(input={})]
        studio.record(graph, cases)
        assert not changes(), changes()
        paid.clear()
        assert answer(studio.replay(graph, cases)) == ["scripted", "paid"]
        assert (paid, changes()) == ([], [])

        assert ageval.run(graph_of(lambda _: 1 / 0), CASES).passed == 0
        assert not changes(), changes()

        def interrupt(_):
            raise KeyboardInterrupt

        try:
            ageval.run(graph_of(interrupt), CASES)
        except KeyboardInterrupt:
            pass
        assert not changes(), changes()

        with ageval.profile() as ledger:
            graph.invoke({})
        assert (list(ledger), changes()) == (["work"], [])
    """)


@pytest.mark.slow
def test_work_that_outlives_a_run_keeps_the_patches_until_it_ends(run_program):
    run_program("""
        import contextvars
        from ageval.instrument import background
        background.LONGEST_WAIT = 0.01
        saver, config = MemorySaver(), {"configurable": {"thread_id": "1"}}
        inner = graph_of(lambda _: "done", checkpointer=saver)

        def act_late():
            try:
                go.wait()
            except BaseException:  # as careless code does with the time-out
                go.wait()
            for act in (lambda: pay.invoke({"amount": 1}), lambda: inner.invoke({}, config)):
                try:
                    act()
                except BaseException:
                    pass
            done.set()

        def leave_thread(_):
            threading.Thread(target=contextvars.copy_context().run, args=[act_late]).start()

        builder = StateGraph(dict).add_node("a", lambda _: act_late()).add_node("b", lambda _: None)
        in_parallel = builder.add_edge(START, "a").add_edge(START, "b").compile()

        def off_main_thread(target):  # where no alarm can stop the attempt's own thread
            with concurrent.futures.ThreadPoolExecutor() as pool:
                pool.submit(ageval.run, target, STUBBED, timeout=1.5).result()

        for run in [
            lambda: ageval.run(graph_of(leave_thread), STUBBED),
            lambda: off_main_thread(graph_of(lambda _: act_late())),
            lambda: ageval.run(in_parallel, STUBBED, timeout=1.5),
        ]:
            go, done = threading.Event(), threading.Event()
            run()
            assert BaseTool.run is not RUN
            go.set()
            assert done.wait(30)
            assert (paid, dict(saver.storage)) == ([], {})
            wait_until(lambda: BaseTool.run is RUN)
        wait_until(lambda: changes() == [])
    """)


@pytest.mark.slow
def test_another_librarys_wrapper_stays_and_no_call_is_intercepted_twice(run_program):
    run_program("""
        from ageval.instrument.patches import installed, intercepting
        seen = []

        def watch(request):
            seen.append("ours")
            return (yield None)

        def theirs(*args, **kwargs):
            seen.append("theirs")
            return beneath(*args, **kwargs)

        with installed():
            kept = pay.run
            beneath, BaseTool.run = BaseTool.run, theirs
        assert BaseTool.run is theirs
        assert (pay.run({"amount": 1}), kept({"amount": 2}), seen) == ("paid", "paid", ["theirs"])

        seen.clear()
        with intercepting([watch]):
            pay.run({"amount": 3})
        assert (seen, BaseTool.run) == (["theirs", "ours"], theirs)

        BaseTool.run = beneath
        with installed():
            kept = pay.run
        assert not changes(), changes()

        seen.clear()
        with intercepting([watch]):
            kept({"amount": 4})
        assert seen == ["ours"], "a method that was kept from one run works in the next"
    """)


@pytest.mark.slow
def test_late_imports_inherited_attributes_and_overlapping_blocks(run_program, tmp_path):
    write(tmp_path / "late.py", "class Base:\n    def f(self): return 1\nclass Child(Base): pass\n")
    run_program("""
        from ageval.instrument.patches import installed
        from ageval.instrument.patching import Patch
        add_one = lambda f, _: lambda self: f(self) + 1
        patch = Patch("late:Base.f", "late:Child.f", why="", wrapper=add_one)
        entered, leave = threading.Event(), threading.Event()

        def hold():
            with installed():
                entered.set()
                leave.wait()

        with installed():
            patch.install()
            assert "late" not in sys.modules
            import late
            assert (late.Base().f(), late.Child().f()) == (2, 3)
            (other := threading.Thread(target=hold)).start()
            entered.wait()
        assert late.Base().f() == 2, "the other thread still needs it"
        leave.set()
        other.join()
        assert (late.Child().f(), "f" in vars(late.Child), changes()) == (1, False, [])

        try:
            patch.install()
        except RuntimeError:
            assert late.Base().f() == 1
        else:
            raise AssertionError("a patch was installed outside a run")
    """)


ROWS = [row for row in (*patches.EVERY_RUN, *vars(patches).values()) if isinstance(row, Patch)]


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.attributes[0].partition(":")[2])
def test_each_row_of_the_table_names_something_that_exists(row):
    owners = []
    for attribute in row.attributes:
        module, _, path = attribute.partition(":")
        owner, _, name = path.rpartition(".")
        try:
            owners.append((resolve_name(f"{module}:{owner}"), name))
        except (ImportError, AttributeError):
            assert row.depends_on_version or module in ("httpx2", "aiohttp"), attribute
    if not owners and row.modules <= {"google.genai._api_client", "botocore.httpsession"}:
        pytest.skip(f"{min(row.modules)} is not installed")
    adds_descriptors = row in (patches.GRAPH_STAND_INS, patches.TOOL_FUNCTIONS)
    present = [hasattr(owner, name) or adds_descriptors for owner, name in owners]
    assert any(present) if row.depends_on_version else all(present)
