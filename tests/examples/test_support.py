import random

import pytest

import ageval
from benchmarks import planted
from benchmarks.planted import GOLDEN, HARMLESS, REGRESSIONS
from tests.support import OLD_LANGGRAPH, cli_json

pytestmark = pytest.mark.skipif(OLD_LANGGRAPH, reason="create_agent came with LangChain 1.0")


@pytest.fixture(autouse=True)
def scripted(monkeypatch):
    pytest.importorskip("langchain")
    monkeypatch.delenv("MODEL_URL", raising=False)
    random.seed(0)


def failing(edits):
    cases = ageval.run(planted.agent(edits), GOLDEN).to_dict()["cases"]
    return {case["id"] for case in cases if case["status"] != "pass"}


@pytest.mark.parametrize("edits", [(), HARMLESS])
def test_harmless_edits_and_rewording_break_nothing(edits, monkeypatch):
    monkeypatch.setenv("SUPPORT_REWORD", "1")

    assert failing(edits) == set()


@pytest.mark.parametrize("name", REGRESSIONS)
def test_a_regression_breaks_its_cases_by_each_of_its_guilty_edits(name):
    regression = REGRESSIONS[name]
    edits = regression.edits + HARMLESS

    assert failing(edits) == set(regression.broken)
    for guilty in regression.guilty:
        assert failing(each for each in edits if each != guilty) == set()


def test_the_given_share_of_attempts_fails_by_chance(monkeypatch):
    monkeypatch.setenv("SUPPORT_FAIL_RATE", "0.25")

    cases = ageval.run(planted.agent(), GOLDEN, trials=10).to_dict()["cases"]

    assert sum(case["passed_trials"] for case in cases) / 120 == pytest.approx(0.75, abs=0.1)


def test_an_uncommitted_edit_is_a_regression_against_main(tmp_path):
    regression = REGRESSIONS["dollars-to-cents"]
    project = planted.repository(tmp_path, planted.among_harmless(regression, 5))

    diff = cli_json("diff", "agent@main", "agent", cwd=project, status=1)

    assert diff["broken"] == list(regression.broken)
    assert diff["cost"]["tokens"]["old"] > 0
