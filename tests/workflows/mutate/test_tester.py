"""The tester under noise. Attempts are written down instead of run, and the checks are real."""

import random
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import pytest

from ageval import Case
from ageval.checks import Scorer
from ageval.core.records import CAPTURE_FULL, Attempt, Call, Step
from ageval.environment.world import InjectedFault
from ageval.workflows.mutate.tester import MutantTester
from benchmarks import mutate_noise
from benchmarks.mutate_noise import NOISES, PROMPT, RIGHT_STATUS, Noise

SCORER = Scorer(Path())


def scored(attempt, check):
    attempt = replace(attempt)
    SCORER.score(Case(id=attempt.case, input="Hi", checks=[check]), attempt)
    return attempt


class Desk:
    """A `MutantRunner`. `act` takes the sentence that is left out, and returns attempt fields."""

    width = 1

    def __init__(self, act):
        self.act = act
        self.made = defaultdict(list)  # by the sentence that was left out and the case
        self.reused = []

    def attempt(self, fault, trials):
        self.reused += [trial for trial in trials.values() if fault]
        return [self._attempt(fault.text if fault else "", case) for case in trials]

    def _attempt(self, left_out, case):
        made = self.made[left_out, case]
        fields = {"output": {"answer": "done"}} | self.act(left_out)
        calls = tuple(Call("tool", name, args) for name, args in fields.pop("calls", ()))
        fields |= {"steps": (Step("tools", calls=calls),), "capture_level": CAPTURE_FULL}
        made.append(scored(Attempt(case, "pass", len(made), **fields), {"contains": "done"}))
        return made[-1]

    def passes(self, suggestion, attempt):
        return {"pass": True, "fail": False}.get(scored(attempt, suggestion.check).status)

    def mutate(self, sentences, cases="a"):
        trials = {}
        for case in cases:
            attempts = [self._attempt("", case) for _ in range(3)]
            if sum(attempt.status == "pass" for attempt in attempts) >= 2:
                trials[case] = attempts
        tester = MutantTester(self, trials)
        for sentence in sentences:
            tester.test(InjectedFault("prompt", text=sentence), list(trials))
        return {mutant.fault.text: mutant for mutant in tester.conclude()}


def clerk(noise, seed):
    dice = random.Random(seed)

    def act(left_out):
        prompt = PROMPT.replace(left_out, "")
        calls = mutate_noise.choose_look_ups(prompt, noise, dice)
        answer = mutate_noise.choose_answer(prompt, noise, dice)
        return {"calls": calls + mutate_noise.choose_effects(prompt), "output": {"answer": answer}}

    return Desk(act)


@pytest.mark.parametrize("noise", [noise for noise in NOISES.values() if not noise.habit])
def test_noise_makes_no_finding_and_hides_none(noise):
    for seed in range(4):
        desk = clerk(noise, seed)
        mutants = desk.mutate(RIGHT_STATUS, "abcd")
        assert {text: mutant.status for text, mutant in mutants.items()} == RIGHT_STATUS
        for text, mutant in mutants.items():
            if mutant.status != "unchecked":
                continue
            case = mutant.cases[0]
            assert all(desk.passes(mutant.suggestion, made) for made in desk.made["", case])
            survivors = [made for made in desk.made[text, case] if made.status == "pass"]
            assert not any(desk.passes(mutant.suggestion, made) for made in survivors)
            assert "search_policy" not in str(mutant.suggestion)
            assert "get_stock" not in str(mutant.suggestion)


def test_a_steady_target_pays_little():
    desk = clerk(Noise(), 0)
    desk.mutate(["Idle rule 1 applies.", "Refund in full."])
    assert {left_out: len(made) for (left_out, _), made in desk.made.items()} == {
        "": 6,
        "Idle rule 1 applies.": 1,
        "Refund in full.": 3,
    }


def test_a_finding_is_withdrawn_when_the_unchanged_target_later_does_the_same():
    unchanged_looks_up = iter([False] * 6 + [True] * 30)
    once = iter([True, False])

    def act(left_out):
        whims = {"": unchanged_looks_up, "Once.": once}
        looks_up = next(whims[left_out]) if left_out in whims else True
        return {"calls": [("search", {})] if looks_up else []}

    mutants = Desk(act).mutate(["Thrice.", "Once."])
    assert [mutant.status for mutant in mutants.values()] == ["no_effect", "no_effect"]


def test_a_fault_that_shows_in_most_attempts_is_a_change_but_gets_no_check():
    once, mostly = iter([True, False]), iter([True, True, True, False])

    def act(left_out):
        escalates = left_out and next(once if left_out == "Once." else mostly, True)
        return {"calls": [("escalate", {})] if escalates else []}

    mutants = Desk(act).mutate(["Once.", "Mostly."])
    assert mutants["Once."].status == "no_effect"
    assert (mutants["Mostly."].status, mutants["Mostly."].suggestion) == ("unchecked", None)


def test_a_check_that_a_failing_trial_does_not_pass_is_not_suggested():
    answers = iter(["79 done", "Pardon?", "done: 79"])

    def act(left_out):
        return {"output": {"answer": "80 done" if left_out else next(answers, "79 done")}}

    desk = Desk(act)
    mutant = desk.mutate(["Say it."])["Say it."]
    assert (mutant.status, mutant.suggestion) == ("unchecked", None)
    assert desk.reused == [0, 2, None]  # the failed trial lends no replies


def test_failures_by_chance_raise_the_bar_for_a_catch():
    def attempts_to_catch(sentences):
        def act(left_out):
            is_first = not desk.made[left_out, "a"]
            fails = left_out == "Real." or (left_out and is_first)
            return {"output": {"answer": "no" if fails else "done"}}

        desk = Desk(act)
        assert desk.mutate(sentences)["Real."].status == "caught"
        return len(desk.made["Real.", "a"])

    assert attempts_to_catch(["Real.", *"bcdefghi"]) > attempts_to_catch(["Real."])


LINES = [f"Line {number} of the minutes, as they were taken." for number in "abcdefgh"]
CALLS = [(f"read_chapter_{letter}", {"page": 1}) for letter in "abcdefghij"]
ROWS = [{"id": number, "status": "open"} for number in range(20)]


def output(**fields):
    return {"output": {"answer": "done", **fields}}


def schema(**keywords):
    return {"json_schema": {"schema": keywords, "key": "log"}}


@pytest.mark.parametrize(
    ("old", "new", "check"),
    [
        (
            {"calls": CALLS},
            {"calls": CALLS[:-1]},
            {
                "tools": {
                    "calls": [{"name": "read_chapter_j", "args": {"page": 1}}],
                    "match": "superset",
                }
            },
        ),
        ({"calls": CALLS}, {"calls": [*CALLS, ("pay", {})]}, {"forbidden_tools": ["pay"]}),
        ({"calls": CALLS}, {"calls": [*CALLS, CALLS[0]]}, {"budget": {"tool_calls": 10}}),
        (
            {"calls": CALLS[:2]},
            {"calls": CALLS[1::-1]},
            {"tools": ["read_chapter_a", "read_chapter_b"]},
        ),
        (
            output(log=LINES),
            output(log=LINES[:-1]),
            schema(type="array", contains={"const": LINES[-1]}),
        ),
        (
            output(log=LINES),
            output(log=[*LINES, "Oops"]),
            schema(**{"not": {"contains": {"const": "Oops"}}}),
        ),
        (
            output(log=LINES),
            output(log=[LINES[0], *LINES[:0:-1]]),
            schema(prefixItems=[True, {"const": LINES[1]}]),
        ),
        (
            output(log=" ".join([*LINES, "Signed."])),
            output(log=" ".join(LINES)),
            {"contains": {"text": "Signed", "key": "log"}},
        ),
        (
            {"world": {"orders": [*ROWS, {"id": 20, "status": "refunded"}]}},
            {"world": {"orders": [*ROWS, {"id": 20, "status": "open"}]}},
            {"world": {"orders.20.status": "refunded"}},
        ),
        (
            {"world": {"orders": ROWS}},
            {"world": {"orders": [*ROWS, {"id": 20}]}},
            {"world": {"orders.-1": ROWS[-1]}},
        ),
    ],
)
def test_a_suggestion_pins_only_the_part_that_changed(old, new, check):
    mutant = Desk(lambda left_out: new if left_out else old).mutate(["Rule."])["Rule."]
    assert mutant.suggestion.check == check


def test_a_text_that_is_always_reworded_is_missed_when_it_goes():
    summaries = (f"it is summary {number}" for number in range(30))
    desk = Desk(lambda left_out: {} if left_out == "Sum up." else output(summary=next(summaries)))
    mutants = desk.mutate(["Sum up.", "Idle."])
    assert mutants["Sum up."].suggestion.check == {"length": {"min": 1, "key": "summary"}}
    assert mutants["Idle."].status == "no_effect"
