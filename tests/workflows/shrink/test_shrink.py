"""`ageval shrink`. The model is scripted."""

import json
import random

import pytest

from ageval import Case
from ageval.core.records import Attempt, Failure, Score
from ageval.workflows.failures import FailureMode
from ageval.workflows.shrink.parts import Size, cut_into_turns
from ageval.workflows.shrink.search import FormSearch
from tests.support import cli, cli_json, write_jsonl
from tests.targets.checkout.conftest import repo  # noqa: F401

BOT = """
    import os, random
    from langchain_core.language_models import SimpleChatModel
    from langchain_core.tools import tool
    from langgraph.graph import MessagesState, StateGraph

    REMEMBERED_TURNS = 50

    def is_slip():
        \"""Get every 13th request wrong, counted over all processes.\"""
        with open(os.environ.get("SLIPS", os.devnull), "ab") as requests:
            requests.write(b".")
            return requests.tell() % 13 == 0

    class Scripted(SimpleChatModel):
        @property
        def _llm_type(self): return "scripted"
        def _call(self, messages, *args, **kwargs):
            if "dinner" not in messages[-1].content:
                return random.choice(["Noted.", "I see.", "Go on."])
            knows = any("allergic" in message.content for message in messages) and not is_slip()
            return "Have the soup." if knows else "Have the satay."

    @tool
    def book(guests: int) -> str:
        \"""Book a table.\"""
        with open(os.environ["LEDGER"], "a") as ledger:
            print(guests, file=ledger)
        return "booked"

    def agent(state):
        said = [message for message in state["messages"] if message.type == "human"]
        if "Book" in said[-1].content:
            book.invoke({"guests": len(said)})
        return {"messages": Scripted().invoke(said[-REMEMBERED_TURNS:])}

    def guest(turn):
        return {7: "What is for dinner?", 8: None}.get(turn, f"It rains, day {turn}.")

    graph = StateGraph(MessagesState).add_node(agent).set_entry_point("agent").compile()
"""
ALLERGY, QUESTION = "I am allergic to nuts.", "What is for dinner?"
CHECKS = [{"contains": "soup"}]


def conversation(texts):
    return [{"input": {"messages": text}} for text in texts]


DINNER = {
    "id": "dinner",
    "turns": conversation(
        [
            "Hello.",
            f"I was at the doctor's. {ALLERGY} It was news to me.",
            *(f"It rains, day {day}." for day in range(9)),
            f"Anyway. {QUESTION}",
        ]
    ),
    "checks": CHECKS,
}


def prepare(repo, case):  # noqa: F811
    repo.put("bot.py", BOT)
    repo.put(
        "ageval.toml",
        'cases = "golden.jsonl"\ntarget = "bot.py:graph"\nchecks = [{no_leak = true}]',
    )
    write_jsonl(repo.root / "golden.jsonl", [case])
    repo.commit()
    return repo.root


def forget(repo):  # noqa: F811
    repo.put("bot.py", BOT.replace("= 50", "= 2"))


def said(case):
    return [turn["input"]["messages"] for turn in case["turns"]]


def smallest(case, breaks):
    """Shrink a case that the old version passes if, and only if, the new one fails it."""
    search = FormSearch(lambda _, form: breaks(json.dumps(form.inputs)), lambda _: True, False)
    return search.shrink(Case(**case))[-1]


def test_messages_go_with_their_results_and_then_sentences():
    call = {"role": "assistant", "content": "", "tool_calls": [{"id": "1", "name": "find"}]}
    result = {"role": "tool", "tool_call_id": "1", "content": '{"note": "Late. Needle."}'}
    blocks = [{"type": "text", "text": "Hm. Where is it? Thanks."}]
    messages = [["system", "Be kind."], "Hi.", call, result, {"role": "user", "content": blocks}]
    given = {"messages": messages, "history": [["user", "Earlier."]], "user": 7}
    form = smallest({"input": given}, lambda text: "Needle" in text and "Where" in text)
    question = {"role": "user", "content": [{"type": "text", "text": "Where is it?"}]}
    assert form.input == {"messages": [call, result, question], "history": [], "user": 7}
    assert len(given["messages"]) == 5 and blocks[0]["text"].startswith("Hm.")


def test_a_thread_still_starts_when_its_first_turn_goes():
    turns = [{"input": "a"}, {"input": "b", "new_thread": True}, {"input": "c"}]
    cut = cut_into_turns(Case(turns=turns, resume=["yes"]))
    first, _, last, answer = cut.parts
    assert cut.keeping([first, last]).new_threads == [1]
    assert (cut.keeping([last]).new_threads, cut.keeping([last]).resume) == ([], ())
    assert cut.keeping([answer]) is None


def test_only_the_same_failure_counts():
    case = Case(turns=[{"input": "a"}, {"input": "b", "expect": {"label": "x"}, "checks": CHECKS}])
    form = Case(turns=case.turns[1:])

    def attempt(label, has_soup, turn):
        scores = (
            Score("expect", label == "x", key="label", actual=label, turn=turn),
            Score("contains", has_soup, turn=turn),
        )
        return Attempt("", "fail", scores=scores)

    failure = FailureMode.usual([attempt("y", True, 2)], case)
    assert failure.occurs_in(attempt("y", True, 1), form)
    assert not failure.occurs_in(attempt("z", True, 1), form)
    assert not failure.occurs_in(attempt("x", False, 1), form)
    assert not failure.occurs_in(Attempt("", "error", error=Failure("KeyError: a")), form)
    assert not failure.can_occur_in(Case(turns=case.turns[:1]))


def test_the_search_finds_the_three_turns_under_noise():
    exact = 0
    for seed in range(40):
        chance = random.Random(seed)

        def trial(version, form, chance=chance):
            texts = said(form.to_dict())
            remembered = texts[-2:] if version == "new" else texts
            passes = QUESTION in texts[-1] and ALLERGY in str(remembered) and chance.random() > 0.1
            return passes == (version == "old")

        form = FormSearch(trial, lambda _: True, noisy=True).shrink(Case(**DINNER))[-1]
        exact += Size.of(form) == (3, len(f"{ALLERGY}It rains, day 0.{QUESTION}"))
    assert exact >= 36


@pytest.mark.slow
def test_twelve_turns_become_three_that_are_added_and_broken(repo, tmp_path):  # noqa: F811
    root = prepare(repo, DINNER)
    assert "dinner is not broken" in cli("shrink", "dinner", "--add", cwd=root, status=3).stdout
    forget(repo)
    report = cli_json("shrink", "dinner", "--add", cwd=root, status=0, SLIPS=str(tmp_path / "n"))
    assert report["notes"] == []
    first, _, last = said(report["case"])
    assert (first, last, report["case"]["checks"]) == (ALLERGY, QUESTION, CHECKS)
    assert (report["before"]["turns"], report["after"]) == (12, {"turns": 3, "characters": 57})
    assert report["spent"]["reused"] > 0
    added = json.loads((root / "golden.jsonl").read_text().splitlines()[-1])
    assert added == report["case"] and list(added["turns"][0]) == ["input"]
    diff = cli_json("diff", "bot.py:graph@main", cwd=root, status=1)
    assert diff["broken"] == ["dinner", "dinner-shrunk"]


@pytest.mark.slow
def test_a_simulated_user_becomes_fixed_turns_against_a_baseline(repo):  # noqa: F811
    user = {"python": "bot.py:guest", "max_turns": 10}
    root = prepare(
        repo, {"id": "a", "input": {"messages": ALLERGY}, "user": user, "checks": CHECKS}
    )
    cli("accept", cwd=root, status=0)
    repo.commit()
    forget(repo)
    report = cli_json("shrink", "a", cwd=root, status=0)
    assert (report["before"]["turns"], report["after"]["turns"]) == (8, 3)
    assert "user" not in report["case"] and QUESTION in str(said(report["case"])[-1])


@pytest.mark.slow
def test_a_shorter_case_makes_no_other_effect_unless_allowed(repo, tmp_path):  # noqa: F811
    texts = [ALLERGY, "Hm.", "So.", "Book a table for dinner."]
    root = prepare(repo, {"id": "a", "turns": conversation(texts), "checks": CHECKS})
    forget(repo)
    ledger = tmp_path / "ledger"
    report = cli_json("shrink", "a", "--add", cwd=root, status=0, LEDGER=str(ledger))
    assert set(ledger.read_text().split()) == {"4"}
    assert (report["after"], report["added_to"]) == (report["before"], None)
    assert "--live-tools" in report["notes"][0]
    report = cli_json("shrink", "a", "--live-tools", cwd=root, status=0, LEDGER=str(ledger))
    assert report["after"]["turns"] == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("booking", "item"),
    [
        ('book.invoke({"guests": 3})', {"name": "book", "args": {"guests": 2}, "optional": True}),
        ('book.batch([{"guests": 2}] * 2)', {"name": "book", "optional": True}),
        ("pass", {"name": "book"}),
    ],
    ids=["argument", "repeated", "lost"],
)
def test_other_effects_alone_are_shrunk_with_a_check(repo, tmp_path, booking, item):  # noqa: F811
    root = prepare(repo, {"id": "a", "turns": conversation(["Hm.", "Book a table.", "Thanks."])})
    usual = 'book.invoke({"guests": len(said)})'
    repo.put("bot.py", BOT.replace(usual, 'book.invoke({"guests": 2})'))
    repo.commit()
    repo.put("bot.py", BOT.replace(usual, booking))
    ledger = {"LEDGER": str(tmp_path / "ledger")}
    report = cli_json("shrink", "a", "--add", cwd=root, status=0, **ledger)
    assert said(report["case"]) == ["Book a table."]
    assert report["case"]["checks"] == [{"effects": [item]}]
    diff = cli_json("diff", "bot.py:graph@HEAD", "bot.py:graph", cwd=root, status=1, **ledger)
    assert diff["broken"] == ["a-shrunk"]
