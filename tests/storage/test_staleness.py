"""A baseline keeps an old entry only while it could have come from the new version too."""

from dataclasses import replace
from pathlib import Path

import pytest

import ageval
from ageval.core.settings import Project, Settings
from ageval.datasets.golden.loading import GoldenSet
from ageval.execution.session import Session
from ageval.workflows.accept import run_for_baseline
from tests.analysis.test_gate import CASES, Script
from tests.graphs import ScriptedModel
from tests.storage import desk
from tests.storage.desk import READ_ONLY, Desk
from tests.storage.test_baseline import accepted, blocks
from tests.storage.test_edits import accept, changed_cases, diff, first_baseline, opened
from tests.support import write

STEADY = {"extra_look_ups": 0, "count": 2}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    write(tmp_path / "ageval.toml", f"read_only_tools = {READ_ONLY}")
    monkeypatch.chdir(tmp_path)


def tokens(source):
    return source.summary.usage.tokens


@pytest.mark.parametrize("paddings", [(0, 10, 20, 30), (30, 20, 10, 0)], ids=["up", "down"])
def test_small_moves_of_a_cost_do_not_add_up(paddings):
    text = None
    for padding in paddings:  # each is about 3% of the tokens
        text = accept(text, padding=padding, **STEADY)
        change = diff(text, padding=padding, **STEADY)
        assert tokens(change.old) == tokens(change.new)
    assert diff(text, padding=padding + 10, **STEADY).verdict == "pass"
    assert diff(text, padding=padding + 50, **STEADY).reasons == ["cost"]


def spending(tokens_by_case):
    """Return a target whose model's tokens vary by up to 4% from attempt to attempt."""
    noise = iter([0, 40, 20, 30, 10, 25, 5] * 100)

    def answer(name):
        return ScriptedModel(tokens=tokens_by_case(name) + next(noise)).invoke(name).content

    return answer


@pytest.mark.parametrize(("count", "is_kept"), [(1000, True), (1060, False), (940, False)])
def test_a_noisy_cost_is_renewed_once_its_move_stands_out(count, is_kept):
    golden = [ageval.Case(id=name, input=name) for name in "abcdefghij"]
    old = accepted(ageval.run(spending(lambda _: 1000), golden, trials=3))
    new = ageval.run(spending(lambda _: count), golden[::-1], trials=3)
    assert ageval.diff(opened(old), new).verdict == "pass"
    assert changed_cases(old, accepted(new, old)) == ([] if is_kept else list("abcdefghij"))


def test_steady_costs_that_cancel_out_are_each_renewed():
    def run(**counts):
        def answer(name):
            return ScriptedModel(tokens=counts.get(name, 100)).invoke(name).content

        return ageval.run(answer, [ageval.Case(id=name, input=name) for name in "abc"], trials=3)

    old = accepted(run())
    assert changed_cases(old, accepted(run(a=150, b=50), old)) == ["a", "b"]


def amounts(text, case_id):
    return {row["args"]["amount"] for row in blocks(text)[case_id] if "effect" in row}


def accept_with_reruns(old, cases=None, **version):
    """Return the baseline, and the attempts of each case, as `ageval accept` makes them."""
    session = Session(Project(Path.cwd(), Settings(read_only_tools=tuple(READ_ONLY))))
    golden = GoldenSet([ageval.Case(**case) for case in cases or desk.cases(2)])
    variant = session.variant(Desk(extra_look_ups=0, **version).graph())
    run = run_for_baseline(session, variant, golden, [opened(old)])
    return accepted(run, old, (), READ_ONLY), [len(result.attempts) for result in run.results()]


def test_a_rare_effect_stays_while_reruns_still_find_it_and_goes_once_they_do_not():
    rare = {1: [79, 79, 7900]}
    old = accept(trials=6, amounts=rare, **STEADY)
    assert amounts(old, "order-1") == {79, 7900}

    outcomes = [accept_with_reruns(old, seed=seed, amounts=rare) for seed in (4, 5)]
    assert {text for text, _ in outcomes} == {old}
    assert max(attempts for _, attempts in outcomes) > [3, 3]

    fixed, attempts = accept_with_reruns(old)
    assert (amounts(fixed, "order-1"), attempts) == ({79}, [3, 12])
    regressed = {"amounts": {1: [7900]}, **STEADY}
    assert diff(old, **regressed).verdict == "pass" != diff(fixed, **regressed).verdict


RARE = {1: [79, 79, 7900]}
SHORT_RUNS = {"kept": {}, "replaced": {"temperature": 0}}


def unsettled(text):
    return {case for case, rows in blocks(text).items() if any("unsettled" in row for row in rows)}


def diff_with_reruns(text, amounts, count=2, **version):
    """Return the diff of a version whose second case is refunded these amounts in turn."""
    agent = Desk(extra_look_ups=0, amounts={1: InTurn(amounts)}, **version)
    return ageval.diff(opened(text), agent.graph(), desk.cases(count))


class InTurn(list):
    """A list from which the desk's dice draw one item after another."""

    drawn = -1

    def __getitem__(self, index):
        self.drawn += 1
        return super().__getitem__(self.drawn % len(self))


@pytest.mark.parametrize("version", SHORT_RUNS.values(), ids=SHORT_RUNS)
def test_a_rare_effect_that_a_short_run_lacks_is_neither_allowed_nor_a_regression(version):
    old = accept(trials=6, amounts=RARE, **STEADY)
    text = accept(old, **STEADY, **version)
    assert unsettled(text) == {"order-1"}
    assert accept(text, **STEADY, **version) == text

    assert diff_with_reruns(text, [79], **version).verdict == "pass"
    for amounts_in_turn in ([7900, 79, 79], [7900] * 15 + [79]):
        change = diff_with_reruns(text, amounts_in_turn, **version)
        assert (change.verdict, change.unconfirmed) == ("inconclusive", ["order-1"])
        assert "unsettled_effect" in [diagnostic.code for diagnostic in change.diagnostics]
    # No rare effect is in every attempt.
    assert diff_with_reruns(text, [7900], **version).other_effects == ["order-1"]


@pytest.mark.parametrize("version", SHORT_RUNS.values(), ids=SHORT_RUNS)
def test_accepting_a_new_run_settles_a_rare_effect_either_way(version):
    text = accept(accept(trials=6, amounts=RARE, **STEADY), **STEADY, **version)
    gone, attempts = accept_with_reruns(text, **version)
    assert (amounts(gone, "order-1"), unsettled(gone), attempts) == ({79}, set(), [3, 12])
    still_there, _ = accept_with_reruns(text, amounts=RARE, **version)
    assert (amounts(still_there, "order-1"), unsettled(still_there)) == ({79, 7900}, set())


def test_a_case_with_a_new_check_is_repeated_until_its_rare_effect_shows():
    old = accept(trials=6, amounts=RARE, **STEADY)
    cases = [case | {"checks": [{"contains": "Order"}]} for case in desk.cases(2)]
    text, attempts = accept_with_reruns(old, cases, amounts={1: InTurn([79] * 5 + [7900])})
    assert (amounts(text, "order-1"), unsettled(text), attempts) == ({79, 7900}, set(), [3, 6])


def test_enough_attempts_show_that_a_rare_effect_is_gone():
    old = accept(trials=6, amounts=RARE, **STEADY)
    for version, amount in (({"trials": 12}, 79), ({"amounts": {1: [80]}}, 80)):
        text = accept(old, **version, **STEADY)
        assert (amounts(text, "order-1"), unsettled(text)) == ({amount}, set())


def test_the_attempts_of_all_cases_with_a_rare_effect_count_together_unless_one_still_has_it():
    def accept_with_whims(old, orders):
        whims = {order: InTurn([79, 7900, 79]) for order in orders}
        agent = Desk(extra_look_ups=0, amounts=whims)
        return accepted(ageval.run(agent.graph(), desk.cases(5), trials=3), old, (), READ_ONLY)

    old = accept_with_whims(None, range(5))
    gone = accept_with_whims(old, ())
    assert "7900" not in gone and not unsettled(gone)

    text = accept_with_whims(old, [0])
    assert unsettled(text) == {f"order-{order}" for order in range(1, 5)}
    # Where the effects of several cases vary, one that comes and goes stops no diff.
    change = diff_with_reruns(text, [7900, 79, 79], count=5)
    assert (change.verdict, change.perhaps_chance["effects"]) == ("pass", ["order-1"])
    assert len(change.new.result("order-1").reruns) == 1
    assert diff_with_reruns(text, [7900], count=5).other_effects == ["order-1"]
    # A change that the baseline never had needs no more reruns than it would anywhere.
    other = diff_with_reruns(text, [5], count=5)
    assert other.other_effects == ["order-1"] and len(other.new.result("order-1").reruns) < 25


def test_a_plain_change_takes_no_reruns():
    text, attempts = accept_with_reruns(first_baseline(**STEADY), amounts={1: [80]})
    assert (amounts(text, "order-1"), attempts) == ({80}, [3, 3])


@pytest.mark.parametrize("change", [{"snapshot": "desk-2025-06"}, {"temperature": 0}])
def test_another_model_or_setting_renews_every_case_and_is_written_once(change):
    old = first_baseline()
    assert old.count("desk-2025-01") == old.count("temperature") == 1
    new = opened(accept(old, seed=1, **change))
    fresh = opened(accept(seed=1, **change))
    assert (list(new.results()), new.texts) == (list(fresh.results()), fresh.texts)


def test_a_setting_is_renewed_in_an_attempt_that_no_new_one_resembles():
    def run(temperature, rare_calls):
        rare_calls = iter(rare_calls)

        def answer(name):
            if name == "a" or next(rare_calls):
                ScriptedModel().bind(temperature=temperature).invoke(name)
            return "ok"

        return ageval.run(answer, [ageval.Case(id=name, input=name) for name in "ab"], trials=3)

    old = accepted(run(1, [True, False, False]))
    new = opened(accepted(run(0, [False] * 3), old))
    assert [text["temperature"] for text in new.texts.values()] == [0]


def test_the_versions_of_packages_are_written_once_and_renewed():
    def with_packages(**packages):
        run = ageval.run(Script(False), CASES)
        run.manifest = replace(run.manifest, packages=packages)
        return run

    old = accepted(with_packages(openai="1.0"))
    new = accepted(with_packages(openai="2.0"), old)
    assert new == old.replace('"openai": "1.0"', '"openai": "2.0"') and new.count("openai") == 1
    assert opened(new).manifest.packages == {"openai": "2.0"}
