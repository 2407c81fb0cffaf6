import json
import os
import subprocess
import sys
import threading

import pytest

import ageval
from tests.execution.subject import RUN, eventually, project, statuses, stored
from tests.support import OLD_LANGGRAPH, cli, cli_json, environment, said_by_langgraph, write

HANGS = {
    "graph": ["hang", "spin", "catch"],
    "parallel": ["hang"],
    "asynchronous": ["await", "hang"],
    "mixed": ["hang"],
    "managed": ["await"],
}

SCRIPT = """
    import asyncio, json, sys
    import ageval, agent

    how, results = sys.argv[1], {}
    ageval.run(agent.mixed, [{"input": {"n": 0, "do": "fine"}}])  # the first call imports things
    for name, hangs in json.loads(sys.argv[2]).items():
        for do in hangs:
            cases = [
                {"id": str(n), "input": {"n": n, "do": each}, "expect": {"out": n}}
                for n, each in enumerate([do, "fine"])
            ]
            target = getattr(agent, name)
            if how == "arun":
                run = asyncio.run(ageval.arun(target, cases, timeout=0.5))
            else:
                run = ageval.run(target, cases, timeout=0.5)
            hung, after = run.results()
            results[f"{name} {do}"] = [hung.status, hung.typical.error.node, after.status]
    print(json.dumps(results))
"""


@pytest.mark.parametrize(
    ("how", "hangs"),
    [
        ("run", HANGS),
        # `arun` plays on a thread, as --concurrency does, and on its caller's loop.
        ("arun", {"graph": ["hang", "spin"], "parallel": ["hang"], "asynchronous": ["await"]}),
    ],
)
def test_a_hung_attempt_is_unscored_the_next_passes_and_python_exits(tmp_path, how, hangs):
    write(project(tmp_path) / "script.py", SCRIPT)
    done = subprocess.run(
        [sys.executable, "script.py", how, json.dumps(hangs)],
        cwd=tmp_path,
        env=environment(),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.returncode, done.stderr) == (0, said_by_langgraph())
    expected = {
        f"{name} {do}": ["unscored", "work", "pass"] for name in hangs for do in hangs[name]
    }
    if how == "run" and not OLD_LANGGRAPH:  # 0.2 reports a node's writes, and is stopped there
        expected["graph catch"][1] = None  # the node returned
    assert json.loads(done.stdout) == expected


@pytest.mark.parametrize(("name", "concurrency"), [("parallel", 3), ("managed", 1)])
def test_the_command_exits_and_names_the_node_that_hung(tmp_path, name, concurrency):
    project(tmp_path, "fine", "hang", "fine")
    flags = ("--timeout", 1, "--concurrency", concurrency, "--format", "json", "--out", "run")
    done = cli("run", f"agent.py:{name}", *RUN[2:], *flags, cwd=tmp_path, status=3)
    assert statuses(json.loads(done.stdout)) == ["pass", "unscored", "pass"]
    failure = '"error":{"message":"timed out after 1 s","node":"work","kind":"timeout"}'
    assert failure in (tmp_path / "run/attempts.jsonl").read_text()


def test_attempts_share_a_few_threads_but_never_one_that_hung_and_leave_none_behind():
    threads, release = {}, threading.Event()

    def target(n):
        threads[n] = threading.current_thread()
        return n or release.wait(30)

    run = ageval.run(target, [{"input": n} for n in range(40)], concurrency=2, timeout=2)
    hung = threads.pop(0)
    release.set()
    assert (run.passed, hung in threads.values()) == (39, False)
    assert len(set(threads.values())) <= 2
    eventually(lambda: not any(each.is_alive() for each in (hung, *threads.values())))


def test_without_an_alarm_signal_attempts_stay_on_the_importing_thread_and_time_out(tmp_path):
    """As on Windows."""
    project(tmp_path, "spin", "hang", "main_thread")
    write(
        tmp_path / "site/sitecustomize.py", "import signal\ndel signal.setitimer, signal.getitimer"
    )
    path = os.pathsep.join([str(tmp_path / "site"), environment()["PYTHONPATH"]])
    flags = ("--timeout", 1, "--out", "run")
    report = cli_json(*RUN, *flags, cwd=tmp_path, status=3, PYTHONPATH=path)
    assert statuses(report) == ["unscored", "unscored", "pass"]
    spun, hung, _ = stored(tmp_path / "run")
    assert spun["error"] == {"message": "timed out after 1 s", "node": "work", "kind": "timeout"}
    assert hung["error"]["message"] == "timed out after 1 s"
