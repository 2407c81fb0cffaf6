"""The verdict, on steady targets and on scripted noisy ones."""

import itertools
import random
from collections import Counter
from dataclasses import replace

import pytest

import ageval
from ageval import Case
from ageval.analysis.diff import Diff
from ageval.analysis.policy import Policy
from ageval.core.diagnostics import doubt
from benchmarks.gate import MIXED, simulate
from tests.graphs import ScriptedModel, chain, logs, wired

CASES = [Case(id=name, input=name, expect={"ok": True}) for name in "abcde"]
NOW_RAISES = "1 case failed before, and now raised or failed a check that had held"


class Script:
    """A target whose cases follow their script, such as "FFP", and then repeat its last letter."""

    def __init__(self, model=True, **scripts):
        self.model, self.scripts, self.calls = model, scripts, []

    def __call__(self, name):
        script = self.scripts.get(name, "P")
        letter = script[min(self.calls.count(name), len(script) - 1)]
        self.calls.append(name)
        if self.model:
            ScriptedModel().invoke(name)
        if letter == "U":
            raise type("AuthenticationError", (Exception,), {})()
        return {"ok": 1 // (letter != "E") and letter == "P"}


def baseline(cases=CASES, **scripts):
    return ageval.run(Script(**scripts), cases, trials=3)


def test_trials_go_a_pass_at_a_time():
    target = Script(a="PFP", b="FFP")
    run = ageval.run(target, CASES, trials=3).to_dict()
    assert target.calls == list("abcde") * 3
    assert [(c["status"], c["passed_trials"]) for c in run["cases"][:2]] == [
        ("pass", 2),
        ("fail", 1),
    ]
    assert run["pass_hat_k"] == pytest.approx([12 / 15, 10 / 15, 3 / 5])
    assert (run["passed"], run["model_calls"], run["spent"]["model_calls"]) == (4, 5, 15)


def test_a_flip_that_does_not_repeat_is_flaky():
    change = ageval.diff(baseline(), Script(a="FP", b="FP"), CASES)
    assert (change.verdict, change.flaky, change.broken) == ("pass", ["a", "b"], [])


def test_a_flip_that_repeats_is_broken_and_only_it_is_rerun():
    target = Script(a="F")
    change = ageval.diff(baseline(), target, CASES)
    assert (change.verdict, change.broken) == ("regression", ["a"])
    assert set(target.calls[5:]) == {"a"}
    evidence = change.to_dict()["details"]["a"]["evidence"]
    assert evidence == f"3 of 3 before, 0 of {target.calls.count('a')} now"
    assert target.calls.count("a") <= 8
    assert change.to_dict()["cost"]["model_calls"] == {"old": 5, "new": 5}
    assert ageval.diff(change.old, change.new).broken == ["a"]


@pytest.mark.parametrize("old", [Script(), ageval.run(Script(), CASES)], ids=["live", "stored"])
def test_a_break_is_confirmed_without_a_baseline_of_three(old):
    assert ageval.diff(old, Script(a="F"), CASES).broken == ["a"]


def test_a_case_that_passed_by_luck_on_a_live_old_side_is_flaky():
    change = ageval.diff(Script(a="PF"), Script(a="F"), CASES)
    assert (change.verdict, change.flaky) == ("pass", ["a"])


@pytest.mark.parametrize("count", [1, 5])
def test_a_noisy_flip_between_stored_runs_is_unconfirmed(count):
    old, new = (ageval.run(each, CASES[:count]) for each in (Script(), Script(a="F")))
    change = ageval.diff(old, new)
    assert (change.verdict, change.unconfirmed, change.broken) == ("inconclusive", ["a"], [])


def test_a_flip_whose_reruns_cannot_be_made_is_unconfirmed():
    change = ageval.diff(baseline(), Script(a="FU"), CASES)
    assert (change.verdict, change.unconfirmed) == ("inconclusive", ["a"])


def test_a_steady_target_keeps_its_exact_verdict_cheaply():
    old, target = ageval.run(Script(False), CASES), Script(False, a="F")
    assert ageval.diff(old, target, CASES).broken == ["a"]
    assert target.calls.count("a") == 3
    assert ageval.diff(old, ageval.run(Script(False, a="E"), CASES)).broken == ["a"]
    assert ageval.diff(old, Script(False, a="FP"), CASES).flaky == ["a"]


def test_one_failure_of_a_critical_case_blocks():
    cases = [Case(id="a", input="a", expect={"ok": True}, critical=True)]
    target = Script(a="PFP")
    assert ageval.diff(baseline(cases), target, cases, trials=3).broken == ["a"]
    assert len(target.calls) == 5


def test_a_quarantined_case_only_warns():
    cases = [Case(id="a", input="a", expect={"ok": True}, quarantine="BUG-1"), *CASES[1:]]
    change = ageval.diff(baseline(), Script(a="F"), cases)
    assert (change.verdict, change.quarantined, change.broken) == ("pass", ["a"], [])
    assert "1 newly quarantined" in change.headline
    assert any("BUG-1" in each and "0 of 1" in each for each in change.warnings)


def test_edited_added_and_removed_cases_are_told_apart():
    cases = [Case(id="a", input="a", expect={"ok": False}), *CASES[2:], Case(id="z", input="z")]
    change = ageval.diff(ageval.run(Script(False), CASES), Script(False), cases)
    assert (change.verdict, change.reasons) == ("regression", ["edited"])
    assert (change.edited, change.removed, change.added, change.broken) == (["a"], ["b"], ["z"], [])


def test_what_is_unknown_never_passes_and_never_hides_a_break():
    old = ageval.run(Script(False), CASES)
    assert ageval.diff(old, Script(False, e="U"), CASES).verdict == "inconclusive"
    assert ageval.diff(old, Script(False, a="F", e="U"), CASES).verdict == "regression"
    assert ageval.diff(old, Script(False), [Case(input="other")]).verdict == "inconclusive"
    assert ageval.diff(Script(), Script(), []).verdict == "inconclusive"


def spender(calls):
    def target(name):
        for _ in range(calls(name)):
            ScriptedModel().invoke(name)
        return {"ok": True}

    return target


def test_a_steady_rise_in_cost_blocks_and_names_the_costliest_case():
    old = ageval.run(spender(lambda _: 1), CASES)
    change = ageval.diff(old, spender(lambda name: {"c": 4, "d": 2}.get(name, 1)), CASES)
    assert (change.reasons, change.findings[0].cases) == (["cost"], ("c", "d"))
    assert change.findings[0].text == "model calls rose from 5 to 9 (+80%)"
    assert ageval.diff(old, ageval.run(spender(lambda _: 2), CASES)).reasons == ["cost"]


def test_a_rise_in_cost_must_clear_its_noise():
    old, spike = ageval.run(spender(lambda _: 1), CASES, trials=3), iter([9])
    assert ageval.diff(old, spender(lambda _: next(spike, 1)), CASES).verdict == "pass"
    dice = random.Random(1)
    noisy, dearer = spender(lambda _: dice.randint(1, 4)), spender(lambda _: dice.randint(4, 7))
    verdicts = Counter(ageval.diff(noisy, noisy, CASES).verdict for _ in range(20))
    assert verdicts == {"pass": 20}
    assert ageval.diff(noisy, dearer, CASES).reasons == ["cost"]


@pytest.mark.parametrize(("nodes", "verdict"), [(11, "pass"), (12, "regression")])
def test_with_no_model_node_calls_may_rise_by_a_tenth(nodes, verdict):
    old, new = (chain(**{f"n{i}": logs("") for i in range(count)}) for count in (10, nodes))
    cases = [Case(input={"n": 1})]
    assert ageval.diff(old, new, cases).verdict == verdict
    assert ageval.diff(old, new, cases, fail_on=["path"]).reasons == ["path"]


def test_a_path_that_varies_on_the_old_side_is_no_change():
    turns = itertools.cycle("aab")
    old = wired("", {"": (lambda s: next(turns), ["a", "b"])})
    cases = [Case(input={"n": 1})]
    change = ageval.diff(ageval.run(old, cases, trials=3), wired(">b"), cases, fail_on=["path"])
    assert (change.verdict, change.to_dict()["path_changes"]) == ("pass", [])


@pytest.mark.parametrize(("before", "now"), [("aab", "ccc"), ("aab", "aca"), ("aaa", "aac")])
def test_a_path_that_the_old_side_never_took_is_a_change(before, now):
    def run(routes):
        turns = iter(routes)
        graph = wired(">sort", {"sort": (lambda s: next(turns), ["a", "b", "c"])})
        return ageval.run(graph, [Case(id="q", input={"n": 1})], trials=3)

    change = ageval.diff(run(before), run(now), fail_on=["path"])
    assert (change.reasons, change.path_changes) == (
        ["path"],
        {"q": (("sort", "a"), ("sort", "c"))},
    )
    assert str(change.cause_of["q"]) == "after sort: a → c"


def test_a_core_metric_blocks_although_no_case_changed_status():
    cases = [Case(id=n, input=n, tags=[tag]) for n, tag in zip("abc", "xyy", strict=True)]
    change = ageval.diff(lambda n: "Yes.", lambda n: "I'm sorry, I can't help with that.", cases)
    assert (change.reasons, change.broken, change.worst_tag) == (["metric"], [], "y")
    assert change.metrics["refusal_rate"] == {"old": 0, "new": 1, "delta": 1, "regressed": True}


@pytest.mark.slow
def test_the_simulation_meets_its_goals_on_a_small_sample():
    same = simulate(MIXED, MIXED, 40)
    assert same.verdicts == {"pass": 40}
    assert same.attempts <= 50
    assert simulate(MIXED, [0.0, *MIXED[1:]], 10).verdicts == {"regression": 10}
    assert simulate(MIXED, [rate * 0.7 for rate in MIXED], 20).share("regression") >= 0.9


def test_a_critical_case_that_was_shaky_still_blocks_when_it_fails():
    cases = [Case(id="a", input="a", expect={"ok": True}, critical=True)]
    shaky = baseline(cases, a="PPFP")
    assert ageval.diff(shaky, baseline(cases, a="F")).broken == ["a"]
    assert ageval.diff(shaky, shaky).reasons == ["critical"]  # and no break


def test_a_quarantined_case_may_expect_a_key_that_is_not_built_yet():
    cases = [*CASES, Case(id="z", input="z", expect={"future": 3}, quarantine="not built yet")]
    diff = ageval.diff(Script(), Script(), cases)
    assert (diff.verdict, diff.quarantined) == ("pass", ["z"])


def tokens(spend):
    return lambda name: {"ok": bool(ScriptedModel(tokens=spend(name)).invoke(name))}


@pytest.mark.parametrize("jitter", [1, 30])
def test_a_large_rise_in_one_case_is_not_lost_in_the_others_noise(jitter):
    dice = random.Random(2)
    old = tokens(lambda _: 100 + dice.randint(0, jitter))
    new = tokens(lambda name: (100 + dice.randint(0, jitter)) * (50 if name == "c" else 1))
    for before in (old, ageval.run(old, CASES), ageval.run(old, CASES, trials=3)):
        change = ageval.diff(before, new, CASES)
        assert (change.reasons, change.findings[0].cases[0]) == (["cost"], "c")
    stored = ageval.diff(ageval.run(old, CASES), ageval.run(new, CASES))
    assert (stored.verdict, stored.unconfirmed) == ("inconclusive", ["c"])


@pytest.mark.parametrize("quarantine", [None, "slow"])
def test_a_case_that_is_not_compared_does_not_change_which_cost_counts(quarantine):
    def graph(nodes):
        def ask(state):
            return {"note": state["n"] and ScriptedModel().invoke("hi").content}

        return chain(ask=ask, **{f"n{i}": logs("") for i in range(nodes)})

    cases = [Case(input={"n": 0}), Case(input={"n": 1}, quarantine=quarantine)]
    old = ageval.run(graph(0), cases if quarantine else cases[:1])
    assert ageval.diff(old, graph(4), cases).reasons == ["cost"]


def test_node_calls_count_beside_a_model_once_they_have_a_threshold():
    def ask(state):
        return {"answer": ScriptedModel().invoke("hi").content}

    graphs = chain(ask=ask), chain(ask=ask, more=logs(""))
    old, new = (ageval.run(graph, [Case(input={"n": 1})]) for graph in graphs)
    assert Diff(old, new).verdict == "pass"
    assert Diff(old, new, Policy(thresholds={"node_calls": 0.5})).reasons == ["cost"]


def test_a_quarantined_case_is_no_proof_that_the_target_runs():
    cases = [CASES[0], Case(id="b", input="b", quarantine="BUG-1")]
    broken = Script(False, a="E")
    assert ageval.diff(broken, broken, cases).reasons == ["unfinished"]


def test_an_old_side_too_thin_to_convict_names_the_remedy():
    old = ageval.run(Script(c="F", d="F", e="F"), CASES)
    change = ageval.diff(old, Script(a="F", c="F", d="F", e="F"), CASES)
    assert (change.verdict, change.unconfirmed) == ("inconclusive", ["a"])
    assert any("`ageval diff TARGET@REF`" in warning for warning in change.warnings)


def test_a_key_that_only_another_cases_output_has_is_no_misspelling():
    cases = [Case(id="a", input="a"), Case(id="b", input="b", expect={"refund.id": 7})]

    def target(name):
        return {"refund": {"id": 7}} if name == "a" else {"label": "other"}

    assert ageval.diff(target, target, cases).still_failing == ["b"]


@pytest.mark.parametrize("word", ["no", "False", " - ", "N/A"])
def test_a_word_for_no_quarantines_nothing(word):
    cases = [Case(id="a", input="a", expect={"ok": True}, quarantine=word), *CASES[1:]]
    assert ageval.diff(Script(False), Script(False, a="F"), cases).broken == ["a"]


def costly(script, calls):
    """A script whose case `a` makes each of these many more model calls, then the last again."""

    def target(name):
        if name == "a":
            spender(lambda _: calls[min(script.calls.count("a"), len(calls) - 1)])(name)
        return script(name)

    return target


def test_a_flaky_case_does_not_hide_a_rise_in_its_cost():
    change = ageval.diff(baseline(), costly(Script(a="FP"), [30]), CASES)
    assert (change.reasons, change.flaky) == (["cost"], ["a"])


def test_one_stored_attempt_does_not_convict_a_cost():
    change = ageval.diff(baseline(), ageval.run(costly(Script(), [2]), CASES))
    assert (change.verdict, change.unconfirmed) == ("inconclusive", ["a"])
    assert ageval.diff(baseline(), ageval.run(costly(Script(), [2]), CASES, trials=2)).reasons == [
        "cost"
    ]


def test_a_critical_case_that_fails_a_rerun_made_for_its_cost_blocks():
    cases = [Case(id="a", input="a", expect={"ok": True}, critical=True), *CASES[1:]]
    change = ageval.diff(baseline(cases), costly(Script(a="PF"), [2, 0]), cases)
    assert change.broken == ["a"]
    assert change.to_dict()["details"]["a"]["new"]["status"] == "fail"


@pytest.mark.slow
def test_a_judges_noise_is_no_regression_of_a_steady_target():
    def verdict(score):
        judge = ScriptedModel(script=lambda asked: f'{{"score": {score(asked[-1].content)}}}')
        check = {"judge": {"rubric": "It is polite.", "scale": [1, 5], "min": 3}}
        cases = [Case(input=name, checks=[check]) for name in "abcdefghij"]
        return ageval.diff(
            lambda n: f"hello {n}", lambda n: f"Hello {n}", cases, judge=judge
        ).verdict

    dice = random.Random(3)
    assert {verdict(lambda _: dice.choice([4, 5, 5])) for _ in range(12)} == {"pass"}
    assert verdict(lambda asked: 4 if "Hello a" in asked else 5) == "regression"


def test_an_edited_cases_cost_counts_unless_its_input_changed():
    old, dearer = baseline(), spender(lambda name: 1 if name == "a" else 10)
    checked = [
        CASES[0],
        *(replace(case, checks=[{"forbidden_tools": ["pay"]}]) for case in CASES[1:]),
    ]
    change = ageval.diff(old, dearer, checked)
    assert (change.reasons, change.edited) == (["cost"], list("bcde"))
    longer = [CASES[0], *(replace(case, input="longer") for case in CASES[1:])]
    assert ageval.diff(old, dearer, longer).verdict == "pass"


def ending(letter, calls, others=1):
    """Case `a` ends as the letter says after so many model calls; the rest pass."""
    spend, script = spender(lambda name: calls if name == "a" else others), Script(False, a=letter)
    return lambda name: spend(name) and script(name)


@pytest.mark.parametrize(
    ("old", "new", "findings"),
    [
        (("F", 1), ("E", 25), [NOW_RAISES, "model calls rose from 5 to 29 (+480%)"]),
        (("E", 1), ("E", 25), ["model calls rose from 5 to 29 (+480%)"]),
        (("E", 25), ("E", 25), []),
        (("E", 1), ("P", 9), []),
        (("E", 99), ("E", 99, 2), ["model calls rose from 4 to 8 (+100%)"]),
        (("E", 99), ("P", 1, 2), ["model calls rose from 4 to 8 (+100%)"]),
        (("F", 9), ("E", 0, 2), [NOW_RAISES, "model calls rose from 4 to 8 (+100%)"]),
    ],
    ids=["runs away", "raised", "known", "mended", "dwarfs", "cancels", "cut short"],
)
def test_a_case_that_raises_adds_to_a_rise_in_cost_and_hides_none(old, new, findings):
    change = ageval.diff(ageval.run(ending(*old), CASES, trials=3), ending(*new), CASES)
    assert [each.text for each in change.findings if "tokens" not in each.text] == findings


def test_a_known_failure_that_now_loops_to_the_recursion_limit_blocks():
    def graph(loops):
        return wired(
            ">ask", {"ask": (lambda s: "ask" if loops and s["n"] else "done", ["ask", "done"])}
        )

    cases = [Case(input={"n": n}, expect={"n": 0}, config={"recursion_limit": 30}) for n in (0, 1)]
    change = ageval.diff(graph(False), graph(True), cases)
    assert (change.reasons, change.findings[1].cases) == (["broken", "cost"], ("n=1",))


def test_runaways_that_come_by_chance_on_both_sides_are_no_rise_in_cost():
    dice = random.Random(4)
    cases = [Case(input=str(n), expect={"ok": n % 2 == 0}) for n in range(40)]

    def target(name):
        runs_away = dice.random() < 0.1
        return spender(lambda _: 8 if runs_away else 1)(name) | {"n": 1 // (not runs_away)}

    for _ in range(5):
        assert ageval.diff(ageval.run(target, cases, trials=3), target, cases).verdict == "pass"


@pytest.mark.parametrize("before", [None, {"critical": False}, {"quarantine": "BUG-1"}])
def test_a_case_that_fails_blocks_when_it_becomes_critical(before):
    critical = replace(CASES[0], critical=True)
    old = baseline([*([replace(critical, **before)] if before else []), *CASES[1:]], a="F")
    cases = [critical, *CASES[1:]]
    assert ageval.diff(old, Script(a="F"), cases).reasons == ["critical"]
    assert ageval.diff(old, Script(a="F"), cases, fail_on=["cost"]).verdict == "pass"
    assert ageval.diff(old, Script(), cases).verdict == "pass"


def test_doubts_about_a_side_never_pass_and_show_beside_a_break():
    old = ageval.run(Script(False), CASES)
    old.manifest.report(doubt("read_working_tree", "It read the working tree."))
    assert ageval.diff(old, Script(False), CASES).reasons == ["unfaithful"]
    change = ageval.diff(old, Script(False, a="F"), CASES)
    assert (change.verdict, change.warnings) == ("regression", ["It read the working tree."])


@pytest.mark.parametrize(("unlucky", "verdict"), [(4, "pass"), (99, "regression")])
def test_one_more_call_a_few_times_in_a_row_is_no_rise_in_cost(unlucky, verdict):
    calls = iter([2] * unlucky + [1] * 99)
    old = ageval.run(spender(lambda name: 1), CASES[:1], trials=3)
    assert ageval.diff(old, spender(lambda name: next(calls)), CASES[:1]).verdict == verdict
