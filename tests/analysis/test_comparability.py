"""A changed setting is not the target's regression, and hides none."""

import pytest

import ageval
from ageval import AgevalError
from ageval.analysis.policy import Policy
from ageval.core.settings import Settings
from ageval.storage.accept import accept
from ageval.storage.baseline_file import baseline_lines, parse_baseline
from tests.support import cli, cli_json, write, write_jsonl

JUDGE = """
from tests.graphs import ScriptedModel

def scripted(score, **delivery):
    return ScriptedModel(script=lambda asked: f'{{"score": {score}}}')
"""
CASES = [
    {"id": "weather", "input": "weather", "checks": [{"no_refusal": True}]},
    {"id": "policy", "input": "policy", "checks": [{"contains": "14 days"}]},
]
GRADED = [{**CASES[0], "checks": [{"judge": "It is polite."}, {"contains": "remit"}]}, CASES[1]]
ANSWERS = {"weather": "That is outside my remit.", "policy": "Within 14 days."}
MARKER = 'refusal_markers = ["outside my remit"]'
CHECK = 'checks = [{ not_contains = "remit" }]'


def judge(options):
    return f'[judge]\nmodel = "scripted_grader.py:scripted"\noptions = {{ {options} }}'


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs the answers, some of them replaced, under the given settings."""
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "scripted_grader.py", JUDGE)

    def run(settings="", cases=CASES, **answers):
        write(tmp_path / "ageval.toml", settings)
        out = tmp_path / f"run-{len(list(tmp_path.iterdir()))}"
        return ageval.run(lambda name: (ANSWERS | answers)[name], cases, out=out)

    return run


def baseline(run, old=None, ids=()):
    lines = baseline_lines(accept(run, old, ids, Policy()).baseline)
    return parse_baseline("\n".join(lines).encode(), "baseline")


CHANGES = {
    "marker added": ("", MARKER, CASES),
    "marker removed": (MARKER, "", CASES),
    "check added": ("", CHECK, CASES),
    "harsher judge": (judge("score = 5"), judge("score = 1"), GRADED),
    "kinder judge": (judge("score = 4"), judge("score = 5"), GRADED),
}
each_change = pytest.mark.parametrize(("before", "now", "cases"), CHANGES.values(), ids=CHANGES)


@each_change
def test_a_changed_setting_is_inconclusive_until_it_is_accepted(run, before, now, cases):
    old, new = baseline(run(before, cases)), run(now, cases)
    change = ageval.diff(old, new)
    assert (change.verdict, change.reasons) == ("inconclusive", ["settings"])
    assert (change.broken, change.fixed) == ([], [])
    assert "`ageval diff TARGET@REF`" in change.findings[0].text
    assert ageval.diff(baseline(new, old), new).verdict == "pass"


@each_change
def test_a_break_beside_a_changed_setting_still_blocks(run, before, now, cases):
    change = ageval.diff(baseline(run(before, cases)), run(now, cases, policy="Never."))
    assert (change.verdict, change.findings[0].cases) == ("regression", ("policy",))
    assert any("has changed since the old side" in each for each in change.warnings)


def test_a_graded_case_that_fails_another_check_is_broken_whoever_judges(run):
    old = run(judge("score = 5"), GRADED)
    assert ageval.diff(old, run(judge("score = 1"), GRADED, weather="No.")).broken == ["weather"]


@each_change
def test_accepting_some_cases_never_mixes_settings(run, before, now, cases):
    cases = [cases[0], cases[0] | {"id": "twin"}]
    with pytest.raises(AgevalError, match="would keep 1 case scored the old way"):
        baseline(run(now, cases), baseline(run(before, cases)), ["weather"])


def test_the_header_names_the_judge_of_its_graded_lines(run):
    first, second = judge("score = 5"), judge("score = 4")
    added = baseline(run(first, GRADED), baseline(run("", GRADED[1:])), ["weather"])
    ungraded = baseline(run(second, GRADED), added, ["policy"])
    for each in (added, ungraded):
        assert ageval.diff(each, run(first, GRADED)).verdict == "pass"
        assert ageval.diff(each, run(second, GRADED)).reasons == ["settings"]


def test_a_setting_that_sways_no_case_passes(run):
    assert ageval.diff(run(), run('refusal_markers = ["no comment"]')).verdict == "pass"
    assert ageval.diff(run(judge("score = 5")), run(judge("score = 1"))).verdict == "pass"
    keys = (judge(f'score = 5, api_key = "{key * 12}", timeout = {ord(key)}') for key in "ab")
    assert ageval.diff(*(run(each, GRADED) for each in keys)).verdict == "pass"


def test_a_baseline_without_digests_still_blocks_and_says_what_it_cannot_tell(run):
    old = baseline(run(MARKER, weather="Sunny."))
    old.manifest.scoring = None
    change = ageval.diff(old, run(MARKER))
    assert change.broken == ["weather"]
    assert any("If refusal_markers has changed" in each for each in change.warnings)


def test_the_digests_that_baselines_hold_are_stable():
    assert Settings().scoring() == {}
    settings = Settings(refusal_markers=["b", "A"], checks=[{"cites": True}], judge={"model": "m"})
    assert settings.scoring() == {
        "checks": "cc822056f123",
        "judge": "1b5249fe55d8",
        "refusal_markers": "987ccb12a7fe",
    }


OWN_CHECKS = """
from pydantic import BaseModel, Field

LONGEST = 40

def short(answer):
    return len(answer) <= LONGEST

def unused(answer):
    return True

class Policy(BaseModel):
    days: int = Field(le=30)
"""
NAMED = [
    {
        "id": "function",
        "input": "weather",
        "checks": [{"python": "own.py:short"}, {"contains": "Sunny"}],
    },
    {"id": "model", "input": "days", "checks": [{"json_schema": "own.py:Policy"}]},
    {"id": "file", "input": "days", "checks": [{"json_schema": "policy.json"}]},
]


@pytest.fixture
def project(tmp_path):
    """Has a baseline. Edits one of its files, and runs a command."""
    write(tmp_path / "own.py", OWN_CHECKS)
    write(tmp_path / "policy.json", '{"properties": {"days": {"maximum": 30}}}')
    write(
        tmp_path / "bot.py", "answer = lambda q: 'Sunny.' if q == 'weather' else '{\"days\": 14}'"
    )
    write(tmp_path / "ageval.toml", 'target = "bot.py:answer"\ncases = "golden.jsonl"')
    write_jsonl(tmp_path / "golden.jsonl", NAMED)
    assert cli("accept", cwd=tmp_path).returncode == 0

    def edit(name, old, new):
        text = (tmp_path / name).read_text()
        assert old in text
        (tmp_path / name).write_text(text.replace(old, new))

    return edit


@pytest.mark.slow
def test_an_edit_to_what_a_check_names_is_no_break_of_the_target(project, tmp_path):
    project("own.py", "LONGEST = 40", "LONGEST = 4")
    project("own.py", "le=30", "le=3")
    project("policy.json", "30", "3")
    change = cli_json("diff", cwd=tmp_path, status=1)
    assert (change["reasons"], change["broken"]) == (["edited"], [])
    assert change["edited"] == ["file", "function", "model"]


@pytest.mark.slow
@pytest.mark.parametrize("broken", ["'Rainy.'", "1 / 0"])
def test_a_break_beside_an_edited_check_is_still_a_break(project, tmp_path, broken):
    project("own.py", "LONGEST = 40", "LONGEST = 4")
    project("bot.py", "'Sunny.'", broken)
    assert cli_json("diff", "--fail-on", "broken", cwd=tmp_path, status=1)["broken"] == ["function"]


@pytest.mark.slow
def test_a_loosened_check_is_shown_until_it_is_accepted(project, tmp_path):
    project("own.py", "LONGEST = 40", "LONGEST = 400")
    project("own.py", "return True", "return False  # which no case names")
    project("policy.json", ": ", ":\n")
    change = cli_json("diff", cwd=tmp_path)
    assert change["edited"] == ["function"]
    assert "what a `python` check names, in 1 case (function)" in str(change["warnings"])
    assert "edited" in cli("accept", cwd=tmp_path).stdout
    assert cli_json("diff", cwd=tmp_path)["edited"] == []


@pytest.mark.slow
def test_two_functions_of_one_case_are_told_apart(project, tmp_path):
    project("own.py", "return True", "return 'Sunny' in answer")
    checks = [{"python": "own.py:short"}, {"python": "own.py:unused"}]
    write_jsonl(tmp_path / "golden.jsonl", [{"id": "two", "input": "weather", "checks": checks}])
    cli("accept", cwd=tmp_path, status=0)
    project("own.py", "LONGEST = 40", "LONGEST = 50")
    project("bot.py", "Sunny", "Rainy")
    assert cli_json("diff", "--fail-on", "broken", cwd=tmp_path, status=1)["broken"] == ["two"]


@pytest.mark.slow
def test_an_edited_check_that_still_passes_hides_no_metric(project, tmp_path):
    write(tmp_path / "bot.py", "answer = lambda q: {'answer': 'done', 'tags': list('abcd')}")
    overlap = {"set_f1": {"key": "tags", "values": list("abcd"), "min": 0.5}}
    case = {"id": "tags", "input": "x", "checks": [{"python": "own.py:short"}, overlap]}
    write_jsonl(tmp_path / "golden.jsonl", [case])
    cli("accept", cwd=tmp_path, status=0)
    project("own.py", "LONGEST = 40", "LONGEST = 50")
    assert cli_json("diff", cwd=tmp_path, status=0)["edited"] == ["tags"]
    project("bot.py", "abcd", "abc")
    assert cli_json("diff", cwd=tmp_path, status=1)["reasons"] == ["metric"]
