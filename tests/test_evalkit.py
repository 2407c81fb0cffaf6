import json
import subprocess
import sys
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evalkit
from tests.support import ROOT

NODE = {"환불": "refund", "배송": "shipping", "기타": "other"}
RULES = {
    "v1": [("환불", "환불"), ("배송", "배송")],
    "v2": [("배송", "배송"), ("환불", "환불"), ("반품", "환불")],
}
WORDS = ["환불", "배송", "반품", "환", "불", " ", "\t\n", "주세요", "|", "é", "\u3000"]
TEXTS = st.lists(st.sampled_from(WORDS), max_size=5).map("".join)


def label(text, version):
    return next((label for word, label in RULES[version] if word in text), "기타")


def trace(text, version):
    return ["normalize", NODE[label(text, version)], "finish"]


def test_the_golden_set_comes_to_the_known_figures():
    assert evalkit.compare() == {
        "old_accuracy": 5 / 6,
        "new_accuracy": 5 / 6,
        "newly_broken": ["배송비 환불되나요"],
        "newly_fixed": ["반품하고 싶어요"],
    }
    assert evalkit.cost_delta() == {"old_calls": 18, "new_calls": 18, "delta": 0}
    assert evalkit.hotspots([text for text, _ in evalkit.GOLDEN])["busiest"] == "finish"


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(TEXTS, st.sampled_from(list(NODE))), min_size=1, max_size=6))
def test_generated_inquiries_agree_with_plain_python(golden):
    golden = [*golden, golden[0]]
    right = {v: [label(text, v) == gold for text, gold in golden] for v in RULES}
    both = list(zip([text for text, _ in golden], right["v1"], right["v2"], strict=True))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(evalkit, "GOLDEN", golden)
        assert evalkit.evaluate("v2") == {
            "total": len(golden),
            "correct": sum(right["v2"]),
            "accuracy": sum(right["v2"]) / len(golden),
            "wrong": [
                {"text": text, "gold": gold, "got": label(text, "v2")}
                for text, gold in golden
                if label(text, "v2") != gold
            ],
        }
        change = evalkit.compare()
        assert change["newly_broken"] == sorted(t for t, old, new in both if old and not new)
        assert change["newly_fixed"] == sorted(t for t, old, new in both if new and not old)
        assert evalkit.cost_delta()["new_calls"] == 3 * len(golden)
        assert evalkit.path_changes() == [
            {"text": text, "old": trace(text, "v1"), "new": trace(text, "v2")}
            for text, _ in sorted(golden)
            if trace(text, "v1") != trace(text, "v2")
        ]
    calls = Counter(node for text, _ in golden for node in trace(text, "v1"))
    assert evalkit.hotspots(text for text, _ in golden) == {
        "calls": calls,
        "total_calls": 3 * len(golden),
        "busiest": "finish",
        "timed": sorted(calls),
    }


def test_run_one_adds_to_the_ledger():
    assert evalkit.hotspots([]) == {"calls": {}, "total_calls": 0, "busiest": "", "timed": []}
    evalkit.run_one("환불")
    evalkit.PROFILE.clear()
    for _ in range(2):
        result = evalkit.run_one("  반품 ", "v2")
    assert result == {
        "label": "환불",
        "answer": evalkit.ANSWER["환불"],
        "trace": trace("반품", "v2"),
    }
    written = {node: row["written"] for node, row in evalkit.PROFILE.items()}
    assert written == {"normalize": 4, "refund": 6, "finish": 2}
    assert set(evalkit.PROFILE["finish"]) == {"calls", "written", "ms"}


def test_an_unknown_version_is_refused():
    with pytest.raises(ValueError, match="v3"):
        evalkit.build_graph("v3")


def test_the_decision_is_computed(monkeypatch, tmp_path):
    monkeypatch.setattr(evalkit, "classify_v2", evalkit.classify_v1)
    evalkit.write_reports(tmp_path)
    assert json.loads((tmp_path / "eval_report.json").read_bytes())["decision"]["ship"] is True


@pytest.mark.parametrize("name", ["eval_report.json", "eval_report.md"])
def test_the_committed_reports_are_fresh(name, tmp_path):
    evalkit.write_reports(tmp_path)
    assert (tmp_path / name).read_bytes() == (ROOT / name).read_bytes(), "run: python evalkit.py"


@pytest.mark.slow
def test_it_loads_in_every_way_that_a_grader_may_load_it():
    script = ROOT / "tests" / "load_evalkit.py"
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
