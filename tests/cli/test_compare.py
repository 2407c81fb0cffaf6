"""`ageval compare`, on three versions of a scripted agent."""

import pytest

from tests.support import cli, cli_json, write, write_jsonl

MODELS = """
    from tests.analysis.test_costs import asks
    from tests.graphs import chain

    def version(model, wrong):
        return chain(ask=asks(model), judge=lambda state: {"label": state["n"] not in wrong})

    large = version("gpt-4o", {0})
    medium = version("gpt-4o-mini", {1, 2})
    small = version("house-7b", range(1, 13))
"""
TARGETS = [f"models.py:{name}" for name in ("large", "medium", "small")]


def project_in(root):
    write(root / "models.py", MODELS)
    write(root / "ageval.toml", 'cases = "golden.jsonl"')
    cases = [{"id": f"c{n}", "input": {"n": n}, "expect": {"label": True}} for n in range(20)]
    write_jsonl(root / "golden.jsonl", cases)
    return root


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    root = project_in(tmp_path_factory.mktemp("compare"))
    return root, cli_json("compare", *TARGETS, cwd=root, status=0)


def test_each_target_is_held_against_the_first(compared):
    large, medium, small = compared[1]["targets"]
    assert [each["accuracy"] for each in (large, medium, small)] == [0.95, 0.9, 0.4]
    assert medium["accuracy_interval"] == pytest.approx([0.699, 0.972], abs=0.001)
    assert (medium["verdict"], medium["broken"], medium["fixed"]) == (
        "regression",
        ["c1", "c2"],
        ["c0"],
    )
    assert (large["verdict"], len(small["broken"])) == (None, 12)
    assert (medium["within_noise"], small["within_noise"]) == (True, False)
    assert large["dollars"] > medium["dollars"] > 0 and small["dollars"] is None
    assert compared[1]["cases"][1] == {"id": "c1", "statuses": ["pass", "fail", "fail"]}


def test_the_first_target_runs_once(compared):
    assert len(cli_json("history", cwd=compared[0])["runs"]) == 3


def test_stored_runs_give_the_same_and_the_terminal_says_what_is_noise(compared):
    root, first = compared
    runs = [each["run"] for each in first["targets"]]
    assert cli_json("compare", *runs, cwd=root, status=0)["targets"] == first["targets"]
    shown = " ".join(cli("compare", *runs, cwd=root, status=0).stdout.split())
    assert "within the noise" in shown and "worse by more than luck explains" in shown


def test_one_target_is_too_few(tmp_path):
    assert "at least two" in cli("compare", TARGETS[0], cwd=project_in(tmp_path), status=2).stderr
