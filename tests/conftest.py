"""What every test shares: which suites are slow, and a small project to work on."""

import gc
import os
import signal
import subprocess

import pytest

from tests.support import ROOT, write, write_jsonl

# Under a shell's `&`, Ctrl-C is ignored, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
# The tests start hundreds of processes, and each would compile the package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

# Folders and files whose tests start processes, a browser, or wait. Any other can be marked.
SLOW_SUITES = [
    "workflows/blame/test_blame.py",
    "instrument/test_http_calls.py",
    "instrument/test_provider_formats.py",
    "instrument/test_requests.py",
    "environment/cassette/test_agents.py",
    "environment/cassette/test_code.py",
    "environment/cassette/test_commands.py",
    "environment/cassette/test_dependencies.py",
    "cli/test_compare.py",
    "cli/test_errors.py",
    "cli/test_init.py",
    "cli/test_pytest_plugin.py",
    "reports/test_html.py",
    "reports/test_html_cases.py",
    "reports/test_marks.py",
    "examples",
    "datasets/harvest/test_checkpoints.py",
    "datasets/harvest/test_savers.py",
    "datasets/harvest/test_trace_files.py",
    "datasets/harvest/test_traces.py",
    "workflows/monitor",
    "execution/test_dask.py",
    "execution/test_launcher.py",
    "execution/test_pool.py",
    "execution/test_timeouts.py",
    "execution/test_reruns.py",
    "targets/deployed",
    "test_docs.py",
    "test_other_systems.py",
    "core/test_scratch.py",
    "test_ci.py",
    "targets/checkout",
    "environment/test_commands.py",
    "environment/test_fixtures.py",
    "execution/test_budget.py",
    "execution/test_child.py",
    "execution/test_pairing.py",
    "targets/http/test_service.py",
    "workflows/mutate/test_mutate.py",
    "workflows/stress/test_stress.py",
    "storage/test_staleness.py",
    "storage/test_edits.py",
]


def pytest_itemcollected(item):
    if any(item.path.is_relative_to(ROOT / "tests" / suite) for suite in SLOW_SUITES):
        item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    # Otherwise every collection of garbage searches all the imported libraries again.
    gc.freeze()
    gc.set_threshold(10_000, 50)


AGENT = """
from typing import TypedDict

from langgraph.graph import END, START, StateGraph

from rules import WORDS


class State(TypedDict, total=False):
    text: str
    label: str


def route(state):
    return next((label for word, label in WORDS if word in state["text"]), "other")


builder = StateGraph(State)
builder.add_node("triage", lambda state: print("triage prints") or {})
builder.add_edge(START, "triage")
builder.add_conditional_edges("triage", route, ["refund", "shipping", "other"])
for name in ("refund", "shipping", "other"):
    builder.add_node(name, lambda state, name=name: {"label": name})
    builder.add_edge(name, END)
graph = builder.compile()
"""
CASES = [
    ("fee", "refund the shipping fee", "refund"),
    ("late", "shipping is late", "shipping"),
    ("back", "return my shoes", "refund"),
    ("hello", "hello", "other"),
]


class Shop:
    """A small project. Its second version breaks `fee` and fixes `back`."""

    def __init__(self, root):
        self.root = root
        self.cases = [
            {"id": name, "input": {"text": text}, "expect": {"label": label}, "tags": [label]}
            for name, text, label in CASES
        ]
        write(root / "agent.py", AGENT)
        write(root / "rules.py", 'WORDS = [("refund", "refund"), ("shipping", "shipping")]')
        write(root / "ageval.toml", 'cases = "golden.jsonl"\ntarget = "agent.py:graph"\n')
        self.save_cases()

    def save_cases(self):
        write_jsonl(self.root / "golden.jsonl", self.cases)

    def edit(self):
        words = [("shipping", "shipping"), ("refund", "refund"), ("return", "refund")]
        write(self.root / "rules.py", f"WORDS = {words}")

    def git(self, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=self.root, text=True)

    def commit(self):
        if not (self.root / ".git").exists():
            self.git("init", "-q", "-b", "main")
        self.git("add", "-A")
        self.git("commit", "-qm", "a version")


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path / "shop")
