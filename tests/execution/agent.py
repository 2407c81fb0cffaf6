"""The graphs of `subject.project`. They note what happens in files beside this one."""

import asyncio
import atexit
import ctypes
import os
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TypedDict

from langgraph.graph import START, StateGraph

HERE = Path(__file__).parent
OFFSET = 0
DATABASE = sqlite3.connect(":memory:")  # only the thread that made it may use it


def note(event, value=0, pid=None):
    with (HERE / f"{event}.log").open("a") as file:
        file.write(f"{value} {pid or os.getpid()}\n")


def hang():
    threading.Event().wait()


def spin():
    while True:
        pass


def gate():
    while not (HERE / "open").exists():
        time.sleep(0.02)


def catch():
    with suppress(BaseException):
        gate()


def catch_for_ever():
    while True:
        try:  # noqa: SIM105
            hang()
        except BaseException:
            pass


def spawn():
    note("child", pid=subprocess.Popen(["sleep", "600"]).pid)
    hang()


def debug():
    breakpoint()


def noise():
    print("noise from print")
    os.write(1, b"noise from native code\n")


BEHAVIOURS = {
    **{each.__name__: each for each in (hang, spin, gate, catch, catch_for_ever, spawn, noise)},
    "debug": debug,
    "main_thread": lambda: DATABASE.execute("select 1"),
    "slow": lambda: time.sleep(0.3),
    "die": lambda: os._exit(7),
    "exit": lambda: sys.exit(1),
    "raise": lambda: 1 / 0,
    "freeze": lambda: ctypes.PyDLL(None).sleep(600),  # it keeps the interpreter's lock
}


class State(TypedDict, total=False):
    n: int
    do: str
    out: object


def work(state):
    note("started", state["n"])
    BEHAVIOURS.get(state["do"], int)()
    if state["do"] == "tell":
        return {"out": f"{os.getenv('CLUSTER_TOKEN')} {os.getenv('LAPTOP_TOKEN')}"}
    return {"out": state["n"] + OFFSET}


async def async_work(state):
    if state["do"] == "await":
        await asyncio.Event().wait()
    return work(state)


async def async_idle(state):
    return {}


def build(*nodes):
    builder = StateGraph(State)
    for name, node in zip(("work", "beside"), nodes, strict=False):
        builder.add_node(name, node).add_edge(START, name)
    return builder.compile()


@asynccontextmanager
async def managed():
    yield build(async_work)
    note("closed")


graph = build(work)
parallel = build(work, lambda state: {})
asynchronous = build(async_work)
mixed = build(work, async_idle)

note("loaded")
atexit.register(note, "exited")
