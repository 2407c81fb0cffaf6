"""The banking example, on the whole of Banking77's test file."""

import csv
import runpy

from tests.support import ROOT, cli_json, shared

EXAMPLE = ROOT / "examples" / "banking"


def right_in_plain_python(data, version, rows):
    """Which rows the classifier gets right, with neither ageval nor LangGraph."""
    intents = runpy.run_path(str(EXAMPLE / "intents.py"))
    classifier = intents["Classifier"](data / "train.csv", intents["FEATURES"][version])
    return {row["text"] for row in rows if classifier.intent_of(row["text"]) == row["category"]}


def test_the_diff_names_the_questions_that_plain_python_finds(tmp_path):
    data = shared("data/banking77")
    with (data / "test.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    questions = {row["text"] for row in rows}
    old, new = (right_in_plain_python(data, version, rows) for version in ("v1", "v2"))

    diff = cli_json(
        "diff",
        *(f"{EXAMPLE / 'router.py'}:build({str(data)!r}, {v!r})" for v in ("v1", "v2")),
        *("--cases", data / "test.csv", "--input", "text", "--expect", "label=category"),
        cwd=tmp_path,
        status=1,
    )

    def asked(kind):
        return {diff["details"][name]["input"]["text"] for name in diff[kind]}

    assert len(rows) == len(questions) == 3080
    assert asked("broken") == old - new
    assert asked("fixed") == new - old
    assert asked("still_failing") == questions - old - new
    assert (diff["old_accuracy"], diff["new_accuracy"]) == (len(old) / 3080, len(new) / 3080)
    assert (diff["cost"]["old_calls"], diff["cost"]["new_calls"]) == (6160, 6160)
    readme = (EXAMPLE / "README.md").read_text(encoding="utf-8")
    assert f"{len(old - new)} broken, {len(new - old)} fixed" in readme
