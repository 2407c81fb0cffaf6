"""Stored effects and diagnostics open whole, and so do the warnings of earlier formats."""

import json
import shutil

import pytest

import ageval
from ageval.core.records import encode_attempt
from ageval.storage.baseline_file import baseline_lines, parse_baseline
from ageval.storage.runs import read_run
from tests.samples import shop_3
from tests.support import ROOT

SAMPLES = ROOT / "tests/samples"


def baseline():
    return parse_baseline((SAMPLES / "baseline-3.jsonl").read_bytes(), "sample")


def test_the_samples_of_format_3_open_whole():
    stored = (SAMPLES / "baseline-3.jsonl").read_text("utf-8").splitlines()
    assert list(baseline_lines(baseline()))[1:] == stored[1:]
    run = read_run(SAMPLES / "run-3")
    attempts = [json.loads(encode_attempt(a)) for result in run.results() for a in result.attempts]
    lines = (SAMPLES / "run-3/attempts.jsonl").read_bytes().splitlines()
    assert attempts == sorted(map(json.loads, lines), key=lambda attempt: attempt["case"])
    assert [each.code for each in run.manifest.diagnostics] == ["nothing_to_resume"]


@pytest.mark.parametrize(
    "changes", [{"reason": "came late"}, {"api_key": "other"}, {"unit": "EUR"}]
)
def test_a_diff_against_them_sees_a_changed_effect_and_no_other(changes):
    assert ageval.diff(baseline(), shop_3.build(), shop_3.CASES).verdict == "pass"
    for old in (baseline(), read_run(SAMPLES / "run-3")):
        assert ageval.diff(old, shop_3.build(), shop_3.CASES).other_effects == []
        changed = ageval.diff(old, shop_3.build(**changes), shop_3.CASES)
        assert changed.other_effects == ["lamp", "leak"]


def test_the_warnings_and_doubts_of_format_2_get_codes(tmp_path):
    manifest = shutil.copytree(SAMPLES / "run-2", tmp_path / "run") / "run.json"
    said = {"warnings": ["It was slow."], "doubts": ["It read the working tree."]}
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | said))
    run = read_run(manifest.parent)
    assert [(each.code, each.reason, each.text) for each in run.manifest.diagnostics] == [
        ("earlier_warning", None, "It was slow."),
        ("earlier_doubt", "unfaithful", "It read the working tree."),
    ]
    assert run.summary.inconclusive
