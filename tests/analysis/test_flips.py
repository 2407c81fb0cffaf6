"""Which flips are convicted, alone or together, and what that costs."""

import itertools
import math
import random
from dataclasses import replace

import pytest
from langchain_core.tools import tool

import ageval
from ageval import Case
from ageval.analysis.flips import MAX_ATTEMPTS_IF_RARE, Flip, broken_together
from ageval.analysis.statistics import Reliability
from ageval.storage.baseline_file import parse_baseline
from benchmarks.gate import FOUR_BROKEN, MIXED, simulate
from tests.analysis.test_gate import Script
from tests.graphs import ScriptedModel
from tests.storage.test_baseline import accepted
from tests.support import write, write_jsonl

CASES = [Case(id=name, input=name, expect={"ok": True}) for name in "abcdefghijklmnopqrst"]
FOUR = dict.fromkeys("abcd", "F")
RELIABLE = Reliability({(4, 4): 36, (3, 4): 5, (2, 4): 2})


def diff(new, cases=CASES, old=None, **options):
    return ageval.diff(ageval.run(old or Script(), CASES, trials=3), new, cases, **options)


def reruns(target):
    return len(target.calls) - len(CASES)


def test_four_cases_with_one_cause_need_half_the_reruns_each():
    alone, together = Script(a="F"), Script(**FOUR)
    assert (diff(alone).broken, diff(together).broken) == (["a"], list("abcd"))
    assert reruns(together) / 4 <= reruns(alone) / 2


def test_the_stored_runs_of_a_pooled_diff_give_its_verdict_again():
    change = diff(Script(**FOUR))
    again = ageval.diff(change.old, change.new)
    assert (again.verdict, again.broken) == ("regression", list("abcd"))
    assert again.evidence("a") == "3 of 3 before, 0 of 3 now"


def test_stored_runs_without_reruns_are_not_pooled():
    change = diff(ageval.run(Script(**FOUR), CASES, trials=3))
    assert (change.broken, change.unconfirmed) == ([], list("abcd"))


@pytest.mark.parametrize("script", ["FP", "FFP"])
def test_a_flaky_case_is_not_convicted_with_those_that_share_its_cause(script):
    change = diff(Script(**FOUR, e=script))
    causes = change.gate.comparison.causes
    assert causes["e"] == causes["a"]
    assert (change.broken, change.flaky) == (list("abcd"), ["e"])


def test_a_case_with_another_cause_gets_no_support():
    change = diff(Script(**FOUR, e="EEEP"))
    assert (change.broken, change.flaky) == (list("abcd"), ["e"])


def test_a_case_that_failed_before_gets_no_support():
    change = diff(Script(**FOUR, e="FFFP"), old=Script(e="PFP"))
    assert (change.broken, change.flaky) == (list("abcd"), ["e"])


def test_edited_cases_give_no_support():
    edited = [replace(case, checks=[{"forbidden_tools": ["pay"]}]) for case in CASES[:4]]
    change = diff(Script(**FOUR, e="FFFP"), edited + CASES[4:])
    assert (change.reasons, change.flaky) == (["edited"], ["e"])


def test_no_rerun_is_saved_where_only_a_metric_can_block():
    pooled, unpooled = Script(**FOUR), Script(**FOUR)
    diff(pooled)
    assert diff(unpooled, fail_on=["metric"]).reasons == ["metric"]
    assert reruns(unpooled) > reruns(pooled)


def test_cases_beyond_those_in_hand_are_supported_too():
    target = Script(**dict.fromkeys("abcdefghijk", "F"))
    assert len(diff(target).broken) == 11
    assert target.calls.count("k") == target.calls.count("a") == 3


def test_pooling_also_cheapens_a_stored_run_of_one_trial():
    alone, together = Script(a="F"), Script(**FOUR)
    for target, broken in ((alone, 1), (together, 4)):
        assert len(ageval.diff(ageval.run(Script(), CASES), target, CASES).broken) == broken
    assert reruns(together) / 4 <= reruns(alone) / 2


@pytest.mark.parametrize("size", [1, 2, 3, 4, 10, 100])
@pytest.mark.parametrize("attempts", [3, 4, 6])
def test_luck_seldom_makes_a_pool_and_explains_little_of_one(size, attempts):
    flip = Flip((3, 3), (0, attempts), False, True)
    luck = RELIABLE.lucky_drops(flip.old, flip.new)
    convicted = broken_together(dict.fromkeys(map(str, range(size)), flip), RELIABLE)
    assert len(convicted) == (size if luck <= 0.02 * (size - 1) else 0)
    if convicted:  # a bound on the chance that so many independent cases are all unlucky
        assert luck**size / math.factorial(size) <= 0.0002


def test_a_lucky_start_does_not_acquit_a_case_that_then_keeps_failing():
    assert diff(Script(a="FFPPF")).broken == ["a"]


@pytest.mark.parametrize(("script", "most"), [("FPP", 3), ("FP", 6), ("FFP", MAX_ATTEMPTS_IF_RARE)])
def test_a_case_that_passes_often_stays_flaky_and_its_reruns_end(script, most):
    target = Script(a=script * MAX_ATTEMPTS_IF_RARE)
    change = diff(target)
    assert (change.verdict, change.flaky) == ("pass", ["a"])
    assert target.calls.count("a") <= most


def test_a_case_that_was_shaky_is_let_off_at_an_early_pass():
    target = Script(a="FP")
    assert diff(target, old=Script(a="PFP")).flaky == ["a"]
    assert reruns(target) == 1
    assert Flip((9, 10), (1, 2), False, True).decide(RELIABLE) == "unconfirmed"


@pytest.mark.parametrize(
    ("reliability", "old", "old_was_rerun", "goes_on"),
    [
        (RELIABLE, (3, 3), False, False),
        (RELIABLE, (5, 5), True, False),
        (RELIABLE, (5, 6), True, True),
        (Reliability({(0, 4): 18, (1, 4): 18, (2, 4): 6, (3, 4): 1}), (3, 3), False, True),
    ],
)
def test_a_narrow_conviction_is_tested_further_where_luck_is_easy(
    reliability, old, old_was_rerun, goes_on
):
    flips = (Flip(old, (0, attempts), old_was_rerun, True) for attempts in range(2, 31))
    narrowest = next(flip for flip in flips if flip.decide(reliability) == "broken")
    assert narrowest.is_worth_rerunning(reliability) == goes_on
    assert not replace(narrowest, new=(0, 40)).is_worth_rerunning(reliability)


def test_a_mixed_record_in_a_set_of_coin_tosses_needs_a_wide_margin():
    tosses = Reliability({(0, 2): 10, (1, 2): 19, (2, 2): 14})
    lucky = Flip((10, 11), (1, 11), True, True)  # as one such diff in a hundred came to
    assert lucky.is_worth_rerunning(tosses)
    assert not Flip((14, 15), (1, 15), True, True).is_worth_rerunning(tosses)


def test_four_broken_cases_of_the_simulation_take_few_reruns():
    outcome = simulate(MIXED, FOUR_BROKEN, 20)
    assert outcome.verdicts == {"regression": 20}
    assert outcome.reruns <= 17  # about two of them are spent on lucky fixes


# Cases that were failing already, critical ones, and those that have no id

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


def test_a_check_that_is_written_twice_hides_no_other_of_its_kind():
    checks = [{"contains": word} for word in ("Soon", "Soon", "please", "14 days")]
    cases = [Case(id="a", input="a", checks=checks)]
    assert ageval.diff(lambda _: "Soon, please.", lambda _: "Soon.", cases).broken == ["a"]


def test_a_refused_call_loses_the_check_of_its_own_turn():
    @tool
    def wire() -> str:
        """Wire money."""

    turns = [{"input": text, "checks": [{"forbidden_tools": ["wire"]}]} for text in "ab"]
    cases = [Case(id="a", turns=turns, checks=[{"contains": "14 days"}], unstubbed="refuse")]
    change = ageval.diff(lambda _: "Soon.", lambda text: text == "b" and wire.invoke({}), cases)
    assert change.broken == ["a"]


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
