import json

import pytest
from click.testing import CliRunner

from ageval.cli.calibrate import command
from ageval.core.errors import AgevalError
from tests.support import cli, shared, write, write_jsonl

SCRIPTED_JUDGE = """
    import os

    from langchain_core.language_models import SimpleChatModel

    class Scripted(SimpleChatModel):
        _llm_type = property(lambda self: "scripted")

        def _call(self, messages, *arguments, **options):
            print("noise")
            text = messages[-1].content
            if "offline" in text:
                raise ConnectionError("down")
            if "log in" in text:
                tracing = os.environ["LANGSMITH_TRACING_V2"]
                raise PermissionError(f"bad {os.environ['JUDGE_KEY']}, tracing {tracing}")
            return "Hmm." if "puzzle" in text else "5" if "please" in text else "2"
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    write(tmp_path / "scripted_judge.py", SCRIPTED_JUDGE)
    settings = 'checks = [{ judge = "Is polite." }]\n[judge]\nmodel = "scripted_judge.py:Scripted"'
    write(tmp_path / "ageval.toml", settings)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def calibrate(*arguments, status=0):
    words = [*map(str, arguments), "--format", "json"]
    runner = CliRunner()
    runner.mix_stderr = False  # as it always is from click 8.2
    result = runner.invoke(command, words, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return json.loads(result.stdout)


def labelled(folder, *pairs):
    records = [{"input": "Hi", "answer": answer, "label": label} for answer, label in pairs]
    return write_jsonl(folder / "labels.jsonl", records)


@pytest.mark.parametrize(
    "verdict", ["results.-1.swap = False.winner", 'results[-1]["swap = False"]["winner"]']
)
@pytest.mark.parametrize(
    ("name", "agreement", "kappa"),
    [("gpt4-vanilla", 0.95, 0.898), ("chatgpt-vanilla", 0.80, 0.603), ("chatgpt-cot", 0.70, 0.427)],
)
def test_published_verdicts(name, agreement, kappa, verdict):
    found = calibrate(shared(f"data/llmbar/{name}.json"), "--verdict", verdict)
    assert (found["agreement"], round(found["kappa"], 3)) == (agreement, kappa)
    assert len(found["disagreements"]) == 100 - found["agreed"]


def test_the_command_prints_figures_and_disagreements(tmp_path):
    write(tmp_path / "a.csv", "\ufeffid,person,judge\na,Pass,TRUE\nb,fail,0\nc,fail,yes\nd,pass,\n")
    words = ["a.csv", "--label", "person", "--verdict", "judge"]
    shown = cli("calibrate", *words, cwd=tmp_path, status=0).stdout
    assert " ".join(shown.split()) == (
        "Agreement 0.50 (2 of 4) Cohen's kappa 0.200 "
        "No verdict on 1 record: each counts as a disagreement. "
        "Disagreements c label fail, judge pass d label pass, judge none"
    )


def test_kappa_is_undefined_with_one_label(tmp_path):
    file = write_jsonl(tmp_path / "a.jsonl", [{"label": 2, "judge": "2.0"}] * 2)
    found = calibrate(file, "--verdict", "judge")
    assert (found["agreement"], found["kappa"]) == (1, None)


def test_live_with_pass_and_fail(project):
    file = labelled(project, ("please", True), ("no", False), ("go", True), ("puzzle", False))
    found = calibrate(file)
    assert [(d["line"], d["verdict"]) for d in found["disagreements"]] == [(3, "fail"), (4, None)]
    assert [d["line"] for d in calibrate(file, "--min", 2)["disagreements"]] == [2, 4]


def test_live_with_scores(project):
    found = calibrate(labelled(project, ("please", 5), ("no", 2), ("go", 1)))
    assert [(d["label"], d["verdict"]) for d in found["disagreements"]] == [("1", "2")]


def test_a_failed_call_is_no_disagreement(project):
    found = calibrate(labelled(project, ("please", "pass"), ("offline", "pass")), status=3)
    assert (found["total"], found["agreement"], len(found["unscored"])) == (1, 1, 1)


def test_the_judge_has_the_projects_variables_and_its_key_is_not_shown(project):
    write(project / ".env", "JUDGE_KEY=opensesame99")
    found = calibrate(labelled(project, ("please", "pass"), ("log in", "pass")), status=3)
    assert found["unscored"][0]["reason"].endswith("bad [redacted], tracing false")


@pytest.mark.parametrize(
    ("pairs", "flags", "message"),
    [
        ([], [], "is empty"),
        ([("a", "pass"), ("b", None)], [], "line 2: 'label' is empty"),
        ([("a", "pass")], ["--verdict", "anser"], "Did you mean 'answer'"),
        ([("a", "pass")], ["--verdict", "answer", "--min", 3], "--min does nothing"),
        ([("a", 9)], [], "a score from 1 to 5"),
        ([("a", "pass")], ["--min", 9], "outside the scale"),
        ([("a", "pass")], ["--rubric", "reference"], "Add 'reference'"),
        ([("offline", "pass")], [], "ConnectionError: down"),
    ],
)
def test_bad_input(project, pairs, flags, message):
    with pytest.raises(AgevalError, match=message):
        calibrate(labelled(project, *pairs), *flags)


def test_without_a_judge(project):
    write(project / "ageval.toml", "")
    with pytest.raises(AgevalError, match=r"Add \[judge\]"):
        calibrate(labelled(project, ("a", "pass")))


TABLE = 'id,input,label,judge\na,"Hi, you",4,4.00\nb,Bye,2,3\n'


@pytest.mark.parametrize(
    "text",
    [
        TABLE.replace(",", ";"),
        TABLE.replace(",", "\t"),
        TABLE.replace(",", ", "),
        TABLE.replace("id,input,label,judge", "ID,Input,Label ,JUDGE"),
        "Graded in May\n\n" + TABLE.replace("\nb", "\n  \nb") + ",,,\n",
        TABLE.replace(",4,", ",4E+00,"),
    ],
)
def test_a_table_reads_as_a_golden_set_would(tmp_path, text):
    write(tmp_path / "a.csv", text)
    found = calibrate(tmp_path / "a.csv", "--verdict", "judge")
    assert (found["total"], found["agreed"], found["warnings"]) == (2, 1, [])
    assert [(each["id"], each["input"]) for each in found["disagreements"]] == [("b", "Bye")]


def test_totals_are_no_record(tmp_path):
    write(tmp_path / "a.csv", TABLE + "Total,,6,7")
    found = calibrate(tmp_path / "a.csv", "--verdict", "judge")
    assert found["total"] == 2 and "line 4: the row is left out" in found["warnings"][0]


def test_a_split_cell_is_refused(tmp_path):
    write(tmp_path / "a.csv", TABLE.replace('"', ""))
    with pytest.raises(AgevalError, match="line 2: the row has 5 cells"):
        calibrate(tmp_path / "a.csv", "--verdict", "judge")
