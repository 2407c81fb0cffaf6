"""The gate on cases that were failing already, critical ones, and those that have no id."""

import itertools
import random

import pytest

import ageval
from ageval import Case
from ageval.storage.baseline_file import parse_baseline
from tests.analysis.test_gate import Script
from tests.graphs import ScriptedModel
from tests.storage.test_baseline import accepted
from tests.support import write, write_jsonl

CHECKS = [{"contains": "14"}, {"not_contains": "idiot"}, {"contains": "."}]
KNOWN = [Case(id="a", input="a", checks=CHECKS)]


def baseline_of(target, cases, trials=1):
    return parse_baseline(accepted(ageval.run(target, cases, trials=trials)).encode(), "baseline")


def saying(*answers):
    """Return a noisy target that gives these answers in turn, and then repeats the last."""
    replies = itertools.chain(answers, itertools.repeat(answers[-1]))
    return lambda given: ScriptedModel().invoke(given) and next(replies)


@pytest.mark.parametrize(
    ("new", "broken"),
    [
        (lambda _: "Later.", []),
        (lambda _: "No, idiot.", ["a"]),
        (lambda _: "14", ["a"]),
        (int, ["a"]),
    ],
)
def test_a_check_that_held_blocks_in_a_case_that_was_failing_another(new, broken):
    for old in (lambda _: "Soon.", baseline_of(lambda _: "Soon.", KNOWN)):
        change = ageval.diff(old, new, KNOWN)
        assert (change.broken, change.still_failing) == (broken, [] if broken else ["a"])


def test_with_a_model_that_check_is_rerun():
    old = baseline_of(saying("Soon."), KNOWN, trials=3)
    assert ageval.diff(old, saying("No, idiot."), KNOWN).broken == ["a"]
    assert ageval.diff(old, saying("No, idiot.", "Soon."), KNOWN).verdict == "pass"


def test_checks_that_come_and_go_in_known_failures_do_not_block():
    dice = random.Random(3)
    cases = [Case(id=str(n), input="a", checks=CHECKS) for n in range(15)]

    def target(given):
        return ScriptedModel().invoke(given) and dice.choice(["Soon.", "Soon", "No, idiot."])

    old = ageval.run(target, cases, trials=3)
    assert {ageval.diff(old, target, cases).verdict for _ in range(5)} == {"pass"}


def test_an_added_check_neither_blocks_nor_hides_one_that_is_lost():
    old = baseline_of(lambda _: "Soon.", KNOWN)
    edited = [Case(id="a", input="a", checks=[{"not_contains": "Soon"}, *CHECKS]), Case(input="b")]
    assert ageval.diff(old, lambda _: "Soon.", edited).reasons != ["edited"]
    assert ageval.diff(old, lambda _: "No, idiot.", edited).reasons == ["edited"]


def test_a_failing_critical_case_blocks_until_a_baseline_accepts_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "ageval.toml", "")
    case = {"id": "leak", "input": "a", "checks": [{"contains": "no"}], "critical": True}
    others = [
        case | {"id": "minor", "critical": False},
        case | {"id": "aside", "quarantine": "soon"},
    ]
    write_jsonl(tmp_path / "golden.jsonl", [case, *others])
    change = ageval.diff(str.upper, str.upper, "golden.jsonl")
    assert [(each.kind, each.cases) for each in change.findings] == [("critical", ("leak",))]
    write(tmp_path / "ageval.baseline.jsonl", accepted(change.new))
    change = ageval.diff(str.upper, str.upper, "golden.jsonl")
    assert (change.verdict, change.approved) == ("pass", ["leak"])
    assert ageval.diff(lambda _: "no", str.upper, "golden.jsonl").broken == ["leak", "minor"]
    write_jsonl(tmp_path / "golden.jsonl", [case | {"input": "b"}, *others])
    assert ageval.diff(str.upper, str.upper, "golden.jsonl").reasons == ["critical"]


@pytest.mark.parametrize(
    ("fields", "model", "trials"),
    [
        ({"critical": True}, True, 5),
        ({"critical": True}, False, 1),
        ({"critical": True, "trials": 2}, True, 2),
        ({"trials": 4}, False, 4),
    ],
)
def test_how_many_trials_a_case_gets(fields, model, trials):
    cases = [Case(id="a", input="a", **fields), Case(id="b", input="b")]
    run = ageval.run(Script(model), cases)
    assert [each["trials"] for each in run.to_dict()["cases"]] == [trials, 1]
    assert ageval.diff(run, Script(model), cases).verdict == "pass"


def route(given):
    return {"label": "refund" if "Refund" in given else "other"}


def unnamed(*pairs):
    return [Case(input=text, expect={"label": label}) for text, label in (*pairs, ("Hi", "other"))]


@pytest.mark.parametrize(
    ("now", "edited"),
    [
        ([("refund the shipping fee.", "refund")], ["refund the shipping fee."]),
        ([("I want my money back", "refund")], ["I want my money back"]),
        ([("Refund the shipping fee!", "shipping")], ["Refund the shipping fee!"]),
        ([("Where is my parcel?", "shipping")], []),
        ([("Refund the shipping fee.", "refund"), ("I want my money back", "refund")], []),
    ],
)
def test_a_case_with_no_id_is_followed_through_an_edit_to_its_input(now, edited):
    old = baseline_of(route, unnamed(("Refund the shipping fee", "refund")))
    change = ageval.diff(old, route, unnamed(*now))
    assert (change.edited, change.reasons) == (edited, ["edited"] if edited else [])
