"""Chance is not a change: a real tool-calling graph whose scripted model has whims."""

import itertools
import random
from dataclasses import replace
from datetime import date, timedelta

import pytest
from langgraph.graph import END, START, StateGraph

import ageval
from ageval.analysis.diff import Diff
from ageval.analysis.policy import Policy
from ageval.analysis.statistics import TrialCounts, chance_of_at_least
from ageval.execution.reruns import ALLOWANCE_FOR_STEPS
from ageval.storage.baseline_file import parse_baseline
from benchmarks.drawn import count_reruns
from tests.analysis import test_effects, test_gate
from tests.analysis.test_changes import PROMPT, agent, brief, cases, text_of, usual
from tests.analysis.test_effects import Agent, baseline_of, refund
from tests.analysis.test_gate import Script
from tests.execution.test_pairing import post
from tests.graphs import ScriptedModel, chain
from tests.instrument.fixtures import provider, studio  # noqa: F401
from tests.storage.test_baseline import accepted
from tests.support import write, write_jsonl


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    write(tmp_path / "ageval.toml", 'read_only_tools = ["find_*"]\n')
    monkeypatch.chdir(tmp_path)
    return tmp_path


def drawing(plan, **options):
    """An agent that draws one plan for each attempt, and follows it to its end."""
    left = []

    def rounds(order):
        if not left:
            drawn = plan(order)
            left.extend([drawn] * (len(drawn) + 1))
        return left.pop()

    return agent(rounds, **options)


def whimsical(seed, last=(), **options):
    """It looks at another order first, in half of its attempts."""
    dice = random.Random(seed)

    def plan(order):
        whim = [[("find_order", {"order": dice.randrange(50, 53)})]] if dice.random() < 0.5 else []
        return [*whim, *usual(order), *last]

    return drawing(plan, **options)


def after_headline(diff):
    """The lines of the terminal's report, but for the headline and what it says of money."""
    _, _, rest = text_of("terminal", diff).partition("\n\n")
    lines = filter(None, rest.split("\n"))
    return [line for line in lines if not (line.startswith("Spent") or "[prices." in line)]


CHECKED = cases(6, [{"contains": "Done"}])


@pytest.mark.parametrize("trials", [None, 3], ids=["live", "stored"])
def test_an_unchanged_agent_gets_a_verdict_and_no_more(trials):
    old = ageval.run(whimsical(1), CHECKED, trials=trials) if trials else whimsical(1)
    diff = ageval.diff(old, whimsical(2), CHECKED)
    assert any(
        diff.old.result(c.id).typical.path != diff.new.result(c.id).typical.path for c in CHECKED
    )
    assert (diff.headline, after_headline(diff)) == ("6 unchanged", [])
    document = diff.to_dict()
    assert document["changes"] == document["path_changes"] == document["causes"] == []
    for report in ("markdown", "html"):
        assert "instead of" not in text_of(report, diff)
        assert "Perhaps chance" not in text_of(report, diff)


def test_a_new_look_up_is_shown_although_the_attempts_parted_before_it():
    new = whimsical(2, last=[[("find_order", {"order": 99})]])
    diff = ageval.diff(whimsical(1), new, CHECKED, fail_on=["broken"])
    assert diff.calling_differently
    assert {group.change.tool for group in diff.changes} == {"find_order"}
    assert 0 < count_reruns(diff) <= ALLOWANCE_FOR_STEPS + 1


@pytest.mark.parametrize(("moved", "is_change"), [(0, False), (1, False), (3, True)])
def test_a_look_up_whose_date_moved_with_the_day_is_no_change(moved, is_change):
    def asking(first):
        days = [str(date.today() + timedelta(days=first + n)) for n in (0, 1)]
        return agent(lambda order: [[("find_order", {"order": order, "day": d})] for d in days])

    old = ageval.run(asking(5), CHECKED, trials=3)
    for attempt in [each for result in old.results() for each in result.trials]:
        old.add(replace(attempt, started=attempt.started - 86400))
    diff = ageval.diff(parse_baseline(accepted(old).encode(), "old"), asking(5 + moved), CHECKED)
    assert (bool(diff.changes), bool(diff.calling_differently)) == (is_change, is_change)


def looks_twice(order):
    return [*usual(order)[:1], *usual(order)] if order == 0 else usual(order)


def looking(*counts):
    """An agent that looks the first order up so many times, in one attempt after another."""
    left = itertools.cycle(counts)
    return drawing(lambda n: usual(n)[:1] * (next(left) if n == 0 else 1) + usual(n)[1:])


def test_a_whim_that_all_stored_trials_had_is_not_shown_as_dropped():
    old = ageval.run(looking(3), CHECKED[:2], trials=3)
    diff = ageval.diff(old, looking(*[1, 2] * 4, 3), CHECKED[:2])
    assert (diff.headline, after_headline(diff)) == ("2 unchanged", [])
    assert ageval.diff(old, looking(1, 2), CHECKED[:2]).calling_differently == ["r0"]


def test_an_old_result_in_another_place_is_no_change_after_other_look_ups():
    def version(first_order, results):
        def plan(n):
            return [[("find_order", {"order": first_order})], *usual(n)]

        return agent(plan, found=itertools.cycle(results).__next__)

    def results_shown(new):
        old = ageval.run(version(50, ["open", "paid"]), cases(1))
        diff = Diff(old, ageval.run(new, cases(1)), Policy(read_only_tools=["find_*"]))
        return [group.change.new for group in diff.changes if group.change.kind == "tool_result"]

    assert results_shown(version(51, ["paid", "open"])) == []
    assert results_shown(version(51, ["open", "lost"])) == ["lost"]
    assert results_shown(version(50, ["open", "open"])) == ["open"]


def test_stored_runs_show_what_their_trials_confirm():
    runs = {
        trials: [ageval.run(agent(plan), cases(2), trials=trials) for plan in (usual, looks_twice)]
        for trials in (1, 3)
    }

    def stored(trials, **policy):
        return Diff(*runs[trials], Policy(read_only_tools=["find_*"], **policy))

    assert (list(stored(3).path_changes), stored(3).calling_differently) == (["r0"], ["r0"])
    once = stored(1, fail_on=["broken"])
    assert (once.path_changes, once.changes, once.perhaps_chance["steps"]) == ({}, [], ["r0"])
    # What would block is not passed over.
    for kind in ("path", "tools", "cost"):
        assert (stored(1, fail_on=[kind]).verdict, stored(3, fail_on=[kind]).reasons) == (
            "inconclusive",
            [kind],
        )


@pytest.mark.parametrize("kind", ["path", pytest.param("tools", marks=pytest.mark.slow)])
def test_what_would_block_is_rerun_until_it_is_decided(kind):
    assert ageval.diff(whimsical(1), whimsical(2), CHECKED, fail_on=[kind]).verdict == "pass"
    assert ageval.diff(agent(), agent(looks_twice), cases(2), fail_on=[kind]).reasons == [kind]


def test_an_edited_prompt_is_shown_and_the_whims_are_counted_in_a_line():
    old = ageval.run(whimsical(1), CHECKED)
    diff = Diff(
        old,
        ageval.run(whimsical(2, prompt=PROMPT + " Smile."), CHECKED),
        Policy(["broken"], read_only_tools=["find_*"]),
    )
    assert brief(diff.changes) == [("prompt", None, "", "Smile.")]
    steps = len(diff.perhaps_chance["steps"])
    assert steps > 1
    assert after_headline(diff)[1:] == [
        f"Perhaps chance: other look-ups or paths in {steps} cases."
    ]


def test_the_words_of_a_simulated_user_are_no_change_of_the_prompt(project):
    code = "from random import random\nreply = lambda turn: f'{random()}' if turn == 1 else None\n"
    write(project / "user.py", code)
    golden = [ageval.Case(id="a", input=cases(1)[0].input, user={"python": "user.py:reply"})]
    diff = ageval.diff(agent(lambda order: []), agent(lambda order: []), golden)
    assert diff.old.result("a").typical.said != diff.new.result("a").typical.said
    assert (diff.verdict, diff.changes) == ("pass", [])


def test_another_result_of_the_same_call_needs_no_rerun():
    diff = ageval.diff(agent(), agent(found=lambda: {"status": "void", "total": 79}), cases(2))
    assert ([group.change.kind for group in diff.changes], count_reruns(diff)) == (
        ["tool_result"],
        0,
    )


def routed(ask, detour):
    """A graph that asks, and then goes straight to its end or by a node that both versions have."""
    builder = StateGraph(dict).add_node("ask", lambda _: {"said": ask()})
    builder.add_node("review", lambda state: state).add_edge(START, "ask")
    route = "review" if detour else END
    return builder.add_conditional_edges("ask", lambda _: route, ["review", END]).compile()


def test_a_path_that_no_model_had_a_say_in_needs_no_rerun(provider):  # noqa: F811
    golden = [ageval.Case(id="a", input={"n": 1})]
    for ask in (lambda: "no model", lambda: post(provider)):
        diff = ageval.diff(routed(ask, False), routed(ask, True), golden)
        assert (list(diff.path_changes), count_reruns(diff)) == (["a"], 0)


def test_a_new_node_needs_no_rerun():
    def ask(_):
        return {"note": ScriptedModel().invoke("hello").content}

    new = chain(ask=ask, review=lambda _: {})
    diff = ageval.diff(chain(ask=ask), new, [ageval.Case(id="a", input={"n": 1})])
    assert (list(diff.path_changes), count_reruns(diff)) == (["a"], 0)


def test_reruns_of_paired_trials_are_paired(provider):  # noqa: F811
    def answering(ok):
        return lambda name: {"said": post(provider), "ok": ok or name != "a"}

    diff = ageval.diff(answering(True), answering(False), test_gate.CASES)
    old, new = diff.old.result("a").reruns, diff.new.result("a").reruns
    assert diff.broken == ["a"] and old
    assert all(before.is_paired_with(after) for before, after in zip(old, new, strict=True))


def test_pairs_that_never_parted_say_nothing_of_luck():
    counts = TrialCounts()
    counts.add((2, 2), never_parted=True, sides_differ=False)
    counts.add((1, 2), never_parted=False, sides_differ=True)
    assert counts.counts == {(1, 2): 1}
    counts.add((1, 2), never_parted=True, sides_differ=True)
    assert counts.counts == {(1, 2): 2, (2, 2): 1}


def test_the_sign_test():
    assert chance_of_at_least(9, 10, 0.5) == pytest.approx(11 / 1024)
    assert chance_of_at_least(0, 0, 0.25) == 1
    assert chance_of_at_least(2501, 5001, 0.5) == pytest.approx(0.5)


# Fixes and flaky cases


def test_one_unlucky_old_attempt_is_no_fix():
    diff = ageval.diff(Script(a="FP"), Script(), test_gate.CASES)
    assert (diff.fixed, diff.flaky, diff.causes, after_headline(diff)) == ([], ["a"], [], [])


def test_a_fix_that_reruns_confirm_is_shown():
    for old in (Script(a="F"), test_gate.baseline(a="F")):
        assert ageval.diff(old, Script(), test_gate.CASES).fixed == ["a"]


def test_stored_fixes_stand_only_together():
    def stored(count):
        golden = [ageval.Case(id=f"c{n}", input=f"c{n}", expect={"ok": True}) for n in range(count)]
        failing = Script(**{case.id: "F" for case in golden})
        return Diff(ageval.run(failing, golden), ageval.run(Script(), golden))

    assert (stored(1).fixed, stored(1).perhaps_chance["fixed"]) == ([], ["c0"])
    assert len(stored(10).fixed) == 10


def test_a_flaky_case_is_named_in_the_headline_and_listed_only_on_request():
    diff = ageval.diff(test_gate.baseline(e="F"), Script(a="FP", e="F"), test_gate.CASES)
    assert text_of("terminal", diff).startswith("PASS, 1 flaky")
    assert "   flaky a   " in text_of("terminal", diff)
    assert (diff.flaky, diff.still_failing, after_headline(diff)) == (["a"], ["e"], [])
    assert "3 of 3 before" in text_of("markdown", diff)


# Effects that are wrong in only some attempts


def sometimes(every, amount=7900):
    """It refunds another amount in its first attempt, and then once in so many."""
    return itertools.cycle([[refund(amount=amount)], *[[refund()]] * (every - 1)]).__next__


@pytest.mark.parametrize("every", [2, 3])
def test_an_effect_that_is_sometimes_wrong_blocks_beside_a_live_old_side(every):
    diff = ageval.diff(Agent([refund()]), Agent(sometimes(every)), test_effects.CASES)
    assert (diff.reasons, diff.other_effects) == (["effects"], ["a"])
    assert Diff(diff.old, diff.new).other_effects == ["a"]


def test_a_whim_that_the_old_side_has_too_passes():
    old = sometimes(3)
    old()
    diff = ageval.diff(Agent(old), Agent(sometimes(3)), test_effects.CASES)
    assert (diff.verdict, diff.changes) == ("pass", [])


def test_it_is_inconclusive_against_a_baseline_that_never_varied():
    diff = ageval.diff(baseline_of(Agent([refund()])), Agent(sometimes(3)), test_effects.CASES)
    assert (diff.verdict, diff.unconfirmed) == ("inconclusive", ["a"])
    screen = text_of("terminal", diff)
    assert "refund.amount 79 → 7900 (0 of 3 before" in screen
    assert "TARGET@REF" in screen


@pytest.mark.parametrize(
    ("whim", "verdict"),
    [([refund(), refund(order="8")], "inconclusive"), ([refund(amount=5)], "pass")],
)
def test_another_value_stands_out_unless_the_baseline_has_such_whims(whim, verdict):
    def by_case(**plans):
        agents = {name: Agent(plans.get(name, []), cases=name) for name in "abc"}
        return lambda name: agents[name](name)

    wavering = itertools.cycle([[refund()], whim]).__next__
    old = ageval.run(by_case(a=[refund()], b=wavering), test_effects.CASES, trials=3)
    diff = ageval.diff(old, by_case(a=sometimes(3), b=[refund()]), test_effects.CASES)
    assert diff.verdict == verdict
    assert "a" in diff.unconfirmed + diff.perhaps_chance["effects"]


def test_it_blocks_against_a_baseline_where_many_cases_have_it():
    golden = [ageval.Case(id=f"c{n}", input="a") for n in range(21)]
    dice = random.Random(0)
    new = Agent(lambda: [refund(amount=7900 if dice.random() < 0.5 else 79)])
    assert ageval.diff(baseline_of(Agent([refund()]), golden), new, golden).reasons == ["effects"]


def test_a_baseline_of_the_old_behaviour_does_not_approve_it(project):
    write(project / "ageval.baseline.jsonl", accepted(baseline_of(Agent([refund()]))))
    write_jsonl(project / "golden.jsonl", [case.to_dict() for case in test_effects.CASES])
    diff = ageval.diff(Agent([refund()]), Agent(sometimes(3)), "golden.jsonl")
    assert (diff.other_effects, diff.approved) == (["a"], [])


def test_an_approved_effect_is_no_reason_to_accept(project):
    meant = Agent([refund(amount=80), refund(order="8")])
    write(project / "ageval.baseline.jsonl", accepted(baseline_of(meant)))
    write_jsonl(project / "golden.jsonl", [case.to_dict() for case in test_effects.CASES])
    diff = ageval.diff(Agent([refund()]), meant, "golden.jsonl", fail_on=["effects"])
    diff.new.location = "a-stored-run"
    assert (diff.verdict, diff.approved) == ("pass", ["a"])
    assert "ageval accept" not in text_of("terminal", diff)
