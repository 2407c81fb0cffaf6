from tests.support import cli, cli_json


def test_the_cautious_prompt_is_a_regression_worst_on_mixed_languages(example):
    folder = example("essay")
    lines = cli("diff", "v1", "v2", cwd=folder, status=1).stdout.splitlines()

    assert "3 broken, 1 fixed, 12 unchanged" in lines[0]
    assert lines[0] in (folder / "README.md").read_text(encoding="utf-8")
    assert [line.split()[0] for line in lines if "worst tag" in line] == ["mixed-language"]


def test_a_real_model_marks_a_sentence(example, real_model):
    run = cli_json("run", "v1", "--limit", 1, cwd=example("essay"), status=0, **real_model)

    assert run["cases"][0]["status"] in ("pass", "fail")
    assert run["model_calls"] == 1
    assert run["tokens"] > 0
