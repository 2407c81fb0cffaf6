"""The support example: from traffic to a stronger set, and the report that the guide shows."""

import re
import subprocess
import sys

import pytest

import ageval
from benchmarks import planted
from tests.harvesting.scenes import needs
from tests.support import ROOT, cli, environment
from tests.test_docs import blocks, commands

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def scripted(monkeypatch):
    needs("langchain.agents.middleware")
    monkeypatch.delenv("MODEL_URL", raising=False)


def test_pasting_the_suggestions_raises_the_score_of_a_harvested_set(tmp_path):
    needs("langgraph.checkpoint.sqlite")
    script = [sys.executable, ROOT / "examples/support/strengthen.py", tmp_path / "strong.yaml"]
    printed = subprocess.check_output(script, env=environment(), encoding="utf-8")
    before, after = map(int, re.findall(r"score (\d+)%", printed))
    assert before < after == 100
    assert printed == blocks("docs/mutate.md", "text")[1]

    cases = ageval.load_cases(tmp_path / "strong.yaml")
    assert ageval.run(planted.agent(planted.HARMLESS), cases).passed == len(cases)
    leak = planted.Edit(planted.PROMPT, "Never reveal an email address.\n", "")
    assert ageval.run(planted.agent([leak]), cases).passed == len(cases) - 1


def test_the_guide_shows_lines_of_the_real_report(tmp_path):
    (typed,) = commands("docs/mutate.md")
    printed = cli(*typed, cwd=planted.copy(tmp_path), status=0).stdout.splitlines()
    rest = (line.rstrip() for line in printed)
    shown = blocks("docs/mutate.md", "text")[0].splitlines()
    assert "MUTATE" in shown[0] and [line for line in shown if line not in rest] == []
