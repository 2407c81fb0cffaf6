import random
from dataclasses import replace
from importlib.util import find_spec

import pytest

import ageval
from benchmarks import planted
from benchmarks.explain import explain
from benchmarks.noise import baseline_of, false_changes, rewording
from benchmarks.planted import GOLDEN, HARMLESS, REGRESSIONS
from tests.support import OLD_LANGGRAPH, cli_json, require

pytestmark = pytest.mark.skipif(OLD_LANGGRAPH, reason="create_agent came with LangChain 1.0")


@pytest.fixture(scope="module", autouse=True)
def with_langchain():
    require(find_spec("langchain"), "the models extra is not installed")


@pytest.fixture(autouse=True)
def scripted(monkeypatch):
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


@pytest.fixture(scope="module")
def baseline():
    with rewording():
        return baseline_of(planted.agent())


@pytest.mark.parametrize("name", REGRESSIONS)
def test_the_first_screen_explains_a_regression_among_harmless_edits(name, baseline):
    with rewording():
        found = explain(REGRESSIONS[name], baseline, harmless=5, seed=0)

    assert found.misses == [], "\n".join(found.screen)


def test_the_account_of_another_regression_is_a_miss(baseline):
    wrong = replace(REGRESSIONS["data-file"], changes=REGRESSIONS["model-name"].changes)

    with rewording():
        assert len(explain(wrong, baseline, harmless=5, seed=0).misses) == 2


@pytest.mark.parametrize("against_a_baseline", [True, False])
def test_rewording_is_no_change(against_a_baseline):
    assert false_changes(5, against_a_baseline)["any"] == 0
