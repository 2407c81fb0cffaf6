import json

import pytest

from ageval.core.errors import AgevalError
from ageval.core.settings import Project, read_project
from ageval.targets.spec import named_targets
from tests.support import write


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('input = "text"', "input: make it a list, in [ ]"),
        ('checks = ["no_leak"]', "checks.0: make it a table, such as { key = value }"),
        ('judge = "openai:x"', "judge: make it a table, such as { key = value }"),
        ('judge.base_url = "x"', "judge: add the key 'model'"),
        ("concurrency = 0", "concurrency: make it greater than or equal to 1"),
        ("targets.a.env.PORT = 80", "targets.a.env.PORT: make it text, in quotes"),
        (
            'replay.live_tools = "calc"',
            "replay.live_tools: make it true or false, or make it a list, in [ ]",
        ),
        ('casse = "a"', "unknown key 'casse'. Did you mean 'cases'?"),
        (
            "thresholds.judge_score = 5",
            "thresholds: judge_score is a share of the metric's range, from 0 to 1. "
            "For 5%, write 0.05.",
        ),
        (
            'probe.base_url = "x"',
            "probe: base_url and options go only with model. Remove them, or set model.",
        ),
    ],
)
def test_a_bad_setting_is_named_once_with_its_fix(tmp_path, text, problem):
    path = write(tmp_path / "ageval.toml", text)
    with pytest.raises(AgevalError) as refusal:
        read_project(tmp_path)
    assert str(refusal.value) == f"{path}: {problem}"


def test_a_cost_may_be_allowed_to_more_than_double(tmp_path):
    write(tmp_path / "ageval.toml", "thresholds = { tokens = 1.5, set_f1 = 1 }")
    assert read_project(tmp_path).settings.thresholds == {"tokens": 1.5, "set_f1": 1}


@pytest.mark.parametrize(
    ("declared", "part"),
    [
        ([], "graphs"),
        ({"graphs": {"a": {"description": "no path"}}}, "graphs"),
        ({"dependencies": "./src"}, "dependencies"),
        ({"dependencies": [None]}, "dependencies"),
        ({"env": [".env"]}, "env"),
    ],
)
def test_a_misshapen_part_of_langgraph_json_is_named(tmp_path, declared, part):
    write(tmp_path / "langgraph.json", json.dumps(declared))
    with pytest.raises(AgevalError, match=f'must hold .?"{part}"'):
        named_targets(Project(tmp_path))
