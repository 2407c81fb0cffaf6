"""A project whose graph misbehaves as each case tells it to, and helpers to watch it."""

import json
import os
import shutil
import subprocess
import time
from pathlib import Path

from tests.support import command, environment, write_jsonl

TARGET = "agent.py:graph"
RUN = ("run", TARGET, "--cases", "cases.jsonl")


def project(folder, *behaviours):
    """One case for each behaviour, named c0, c1 and so on."""
    folder.mkdir(exist_ok=True)
    shutil.copy(Path(__file__).with_name("agent.py"), folder)
    cases = (
        {"id": f"c{n}", "input": {"n": n, "do": do}, "expect": {"out": n}}
        for n, do in enumerate(behaviours)
    )
    write_jsonl(folder / "cases.jsonl", cases)
    return folder


def edit(folder, old, new):
    file = folder / "agent.py"
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def commit(folder):
    who = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "."], [*who, "commit", "-m", "first"]):
        subprocess.run(["git", *arguments], cwd=folder, check=True, capture_output=True)


def log(folder, event):
    """What the graph noted, as (value, process id)."""
    file = folder / f"{event}.log"
    lines = file.read_text().splitlines() if file.exists() else []
    return [tuple(map(int, line.split())) for line in lines]


def started(folder):
    return [n for n, _ in log(folder, "started")]


def statuses(report):
    return [case["status"] for case in report["cases"]]


def stored(folder):
    return [json.loads(line) for line in (folder / "attempts.jsonl").read_text().splitlines()]


def launch(*arguments, cwd, stdin=None, **env):
    return subprocess.Popen(
        command(*arguments),
        cwd=cwd,
        env=environment(**env),
        stdin=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
    )


def eventually(condition):
    for _ in range(2400):
        if found := condition():
            return found
        time.sleep(0.05)
    raise AssertionError("it never happened")


def is_running(pid):
    """A container may have no init to reap the dead."""
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return bool(state.strip()) and not state.strip().startswith(b"Z")


def assert_all_end(folder):
    pids = {pid for event in ("loaded", "child") for _, pid in log(folder, event)} - {os.getpid()}
    assert pids
    eventually(lambda: not any(map(is_running, pids)))
