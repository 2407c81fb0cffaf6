import pytest

from tests.support import cli, cli_json, write, write_jsonl

SETTINGS = """
    cases = "golden.jsonl"
    target = "echo.py:echo"
    redact = { patterns = ['[a-z]+@example.com'] }
"""


@pytest.fixture
def project(tmp_path):
    write(tmp_path / "ageval.toml", SETTINGS)
    write(tmp_path / "echo.py", "def echo(text): return {'answer': f'{text}@example.com'}")
    return tmp_path


def statuses(command, project, status):
    return [case["status"] for case in cli_json(command, cwd=project, status=status)["cases"]]


def test_a_mask_neither_mends_nor_breaks_a_case(project):
    checks = [{"not_contains": "@example"}, {"contains": "@example"}, {"not_contains": "sorry"}]
    cases = [{"id": n, "input": "ann", "checks": [check]} for n, check in enumerate(checks)]
    write_jsonl(project / "golden.jsonl", cases)

    assert statuses("run", project, 0) == ["fail", "pass", "pass"]
    assert statuses("rescore", project, 3) == ["unscored", "unscored", "pass"]


def test_a_misspelt_key_is_refused_as_in_a_run(project):
    write_jsonl(project / "golden.jsonl", [{"input": "1"}])
    cli("run", cwd=project, status=0)
    write_jsonl(project / "golden.jsonl", [{"input": "1", "expect": {"anser": "x"}}])

    assert "Did you mean 'answer'" in cli("rescore", cwd=project, status=2).stderr


def test_an_edited_check_does_not_pass_on_a_mask(project):
    write_jsonl(project / "golden.jsonl", [{"input": "ann", "checks": [{"contains": "ann"}]}])
    cli("run", cwd=project, status=0)
    write_jsonl(project / "golden.jsonl", [{"input": "ann", "checks": [{"not_contains": "@"}]}])

    assert statuses("rescore", project, 3) == ["unscored"]


def test_a_run_from_before_a_value_was_redacted_is_scored_again(project):
    write(project / "ageval.toml", SETTINGS.replace("[a-z]+@example.com", "unused"))
    write_jsonl(project / "golden.jsonl", [{"input": "a@example.com", "checks": [{"regex": "@"}]}])
    cli("run", cwd=project, status=0)
    write(project / "ageval.toml", SETTINGS)

    assert statuses("rescore", project, 0) == ["pass"]
