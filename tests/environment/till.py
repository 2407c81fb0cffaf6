"""A project whose tool writes to a list that a fixture gives it."""

import json
import textwrap

from tests.support import write, write_jsonl

AGENT = '''
import time
from pathlib import Path
from typing import TypedDict

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from langgraph.graph import START, StateGraph

AMOUNT = 5


@tool
def pay(amount: int, config: RunnableConfig) -> int:
    """Pay."""
    config["configurable"]["till"].append(amount)
    return sum(config["configurable"]["till"])


class State(TypedDict, total=False):
    do: str
    total: int


def work(state):
    total = pay.invoke({"amount": AMOUNT})
    if state["do"] == "hang":
        with Path(LOG).open("a") as log:
            log.write("hangs\\n")
        time.sleep(60)
    return {"total": total}


graph = StateGraph(State).add_node(work).add_edge(START, "work").compile()
'''
WORLD = """
from pathlib import Path


def note(line):
    with Path(LOG).open("a") as log:
        log.write(line + "\\n")


def till():
    paid = [int(Path(__file__).with_name("float.txt").read_text())]
    note("up")
    yield {"config": {"configurable": {"till": paid}}}
    note("down")
    return {"paid": paid}


def payer(turn):
    return {"do": "again"} if turn < 2 else None
"""


def fill(shop):
    """Turn the shop into this project, and return the fixture's log."""
    log = shop.root.parent / "log"
    for name, text in (("agent.py", AGENT), ("world.py", WORLD)):
        write(shop.root / name, textwrap.dedent(text).replace("LOG", json.dumps(str(log))))
    write(shop.root / "float.txt", "100")
    settings = 'cases = "golden.jsonl"\ntarget = "agent.py:graph"\nfixture = "world.py:till"\n'
    write(shop.root / "ageval.toml", settings)
    once = {"id": "once", "input": {"do": "pay"}, "checks": [{"world": {"paid": [100, 5]}}]}
    twice = {"id": "twice", "input": {"do": "pay"}, "user": {"python": "world.py:payer"}}
    write_jsonl(shop.root / "golden.jsonl", [once, twice | {"expect": {"total": 110}}])
    return log


def edit(path, old, new):
    text = path.read_text("utf-8")
    assert old in text
    path.write_text(text.replace(old, new), "utf-8")
