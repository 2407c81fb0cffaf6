"""An image is stored once, and comes back whole."""

import json
import shutil

import pytest

import ageval
from ageval.storage.baseline_file import parse_baseline
from ageval.storage.media import Media
from ageval.storage.runs import read_run
from tests.instrument.scripted import Studio
from tests.samples.media_3 import CASES, IMAGE, PHOTO, describe
from tests.storage.test_baseline import accepted
from tests.support import ROOT

SAMPLES = ROOT / "tests/samples"
GOLDEN = [ageval.Case(**case) for case in CASES]
OUTPUT = {"seen": "damaged", "photo": IMAGE["image_url"]["url"]}


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def outputs(run):
    return [attempt.output for result in run.results() for attempt in result.attempts]


def copies_in(*files):
    return sum(file.read_bytes().count(PHOTO.encode()) for file in files)


def test_a_run_and_a_recording_each_hold_one_copy_also_after_resuming(tmp_path):
    folder, studio = tmp_path / "run", Studio(tmp_path)
    studio.record(describe, GOLDEN, trials=2, out=folder)
    attempts = folder / "attempts.jsonl"
    attempts.write_bytes(attempts.read_bytes()[:-10])
    ageval.run(describe, CASES, trials=2, out=folder, resume=True)
    assert (copies_in(*folder.iterdir()), copies_in(studio.file)) == (1, 1)
    assert outputs(read_run(folder)) == [OUTPUT] * 4
    assert outputs(studio.replay(describe, GOLDEN)) == [OUTPUT] * 2


def test_a_baseline_holds_one_copy_and_survives_a_formatter_or_its_loss():
    text = accepted(ageval.run(describe, CASES))
    assert text.count(PHOTO) == 1
    assert accepted(ageval.run(describe, CASES), text) == text
    lines = [line for line in text.splitlines() if line]
    formatted = [json.dumps(json.loads(line), separators=(",", ":")) for line in lines]
    for variant in (lines, formatted):
        opened = parse_baseline("\n".join(variant).encode(), "baseline")
        assert [opened.cases[case["id"]].input for case in CASES] == [c["input"] for c in CASES]
    merged = "\n".join(line for line in lines if PHOTO not in line)
    assert (
        ageval.diff(parse_baseline(merged.encode(), "baseline"), describe, CASES).verdict == "pass"
    )
    assert accepted(ageval.run(describe, CASES), merged) == text


def test_the_samples_open_whole(tmp_path):
    run = read_run(SAMPLES / "run-3-media")
    assert outputs(run) == [OUTPUT] * 2
    assert run.cases["dent"].input == CASES[0]["input"]
    replayed = Studio(tmp_path).run(describe, GOLDEN, replay=SAMPLES / "recording-3-media.jsonl")
    assert outputs(replayed) == [OUTPUT] * 2


def test_the_sample_of_a_baseline_opens_whole():
    text = (SAMPLES / "baseline-4-media.jsonl").read_text("utf-8")
    assert text.count(PHOTO) == 1
    baseline = parse_baseline(text.encode(), "baseline")
    assert [case.input for case in baseline.cases.values()] == [case["input"] for case in CASES]
    change = ageval.diff(baseline, describe, CASES)
    assert (change.verdict, change.headline, change.changes) == ("pass", "2 unchanged", [])


def test_a_run_that_lost_its_media_is_called_damaged(tmp_path):
    folder = shutil.copytree(SAMPLES / "run-3-media", tmp_path / "run")
    (folder / "media.jsonl").unlink()
    with pytest.raises(ageval.AgevalError, match="damaged"):
        read_run(folder)


@pytest.mark.parametrize("before", ["", ",", '"', "\\", "\n", ",\\/media\\/" + "0" * 32 + ","])
@pytest.mark.parametrize("after", ["", "==", "abc.", "\\"])
def test_any_text_around_them_comes_back_as_it_was(before, after):
    line = json.dumps([before + PHOTO + after, PHOTO]).encode()
    stored, media_lines = Media().take_out(line)
    assert len(json.loads(stored)[1]) < 50
    reader = Media()
    assert all(map(reader.read_line, media_lines))
    assert reader.put_back(stored) == line
