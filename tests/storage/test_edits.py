"""Edits to the prompts of a noisy agent: what git shows, how they merge, and what they cost."""

import difflib
import json
import subprocess
from functools import cache

import pytest

import ageval
from ageval.analysis.diff import Diff
from ageval.analysis.policy import Policy
from ageval.storage.baseline_file import parse_baseline
from tests.storage import desk
from tests.storage.desk import PROMPT, READ_ONLY, REFUND, Desk
from tests.storage.test_baseline import accepted, blocks
from tests.storage.test_baseline_file import merged
from tests.support import cli, cli_json, write, write_jsonl

TEMPLATE = PROMPT.replace("Look the", "This is about order {order}. Look the")


RUNS = {}


def run(count=3, trials=3, **version):
    agent = Desk(**version)
    key = (count, trials, repr(agent))
    if key not in RUNS:
        RUNS[key] = ageval.run(agent.graph(), desk.cases(count), trials=trials)
    return RUNS[key]


def accept(old=None, ids=(), **version):
    return accepted(run(**version), old, ids, READ_ONLY)


@cache
def first_baseline(**version):
    return accept(**version)


def opened(text):
    return parse_baseline(text.encode(), "baseline")


def diff(text, **version):
    return Diff(opened(text), run(**version), Policy(read_only_tools=READ_ONLY))


def changed_lines(old, new):
    lines = difflib.unified_diff(old.splitlines(), new.splitlines(), n=0, lineterm="")
    return [(line[0], json.loads(line[1:])) for line in lines if line[:2] in ("+{", "-{")]


def changed_cases(old, new):
    before = blocks(old)
    return [case_id for case_id, rows in blocks(new).items() if rows != before.get(case_id)]


def first_calls(source):
    """Return what the first model call of each attempt was given, and its input tokens."""
    calls = set()
    for result in source.results():
        for attempt in result.trials:
            call = attempt.calls[0]
            tools = tuple(source.texts[name] for name in source.texts[call.given.tools])
            given = source.texts.get(call.given.instructions), attempt.transcript[0]["content"]
            calls.add((*given, tools, call.input_tokens))
    return calls


def assert_fits(text, **version):
    """Assert that a baseline has the very prompts and counts of a version, and shows no edit."""
    change = diff(text, seed=99, trials=1, **version)
    assert first_calls(change.old) == first_calls(change.new)
    assert change.verdict == "pass", change.findings
    assert not {group.change.kind for group in change.changes} & {"prompt", "tool_definition"}


def test_status_checks_and_effects_come_first_and_alone():
    _, first_case, *_ = accept(count=1).split("\n\n")
    assert [json.loads(line) for line in first_case.splitlines()] == [
        {"id": "order-0"},
        {"of": "order-0", "status": "pass"},
        {"of": "order-0", "check": "contains", "passed": True},
        {"of": "order-0", "effect": "refund", "args": {"amount": 79, "order": 0}},
    ]


def test_an_effect_that_only_some_attempts_made_says_so():
    rows = blocks(accept(count=1, trials=6, amounts={0: [79, 80]}))["order-0"]
    shares = {row["args"]["amount"]: row["attempts"] for row in rows if "effect" in row}
    assert shares.keys() == {79, 80} and sum(int(share[0]) for share in shares.values()) == 6


def test_an_unchanged_noisy_agent_changes_nothing():
    old = first_baseline()
    assert accept(seed=1) != old
    assert [accept(old, seed=seed) for seed in (1, 2)] == [old, old]
    assert accept(old, seed=3, trials=1) == old


@pytest.mark.parametrize(
    "layout",
    [{"prompt": PROMPT}, {"prompt": TEMPLATE}, {"prompt": TEMPLATE, "in_user_message": True}],
    ids=["constant", "template", "message"],
)
@pytest.mark.parametrize(
    ("before", "after", "line"),
    [
        ("Be brief.", "Be brief and kind.", {"text": "\nBe brief and kind.", "tokens": 2}),
        ("guess.", "guess. Say sorry once.", {"text": " Say sorry once.", "tokens": 3}),
        (" Refund what was paid.", "", {"text": "", "tokens": -4}),
    ],
    ids=["reworded", "added", "removed"],
)
def test_one_edited_sentence_changes_one_line(layout, before, after, line):
    old = first_baseline(**layout)
    version = layout | {"prompt": layout["prompt"].replace(before, after)}
    new = accept(old, seed=1, **version)
    *removed, (sign, added) = changed_lines(old, new)
    assert len(removed) <= 1 and (sign, added) == ("+", line | {"in": added["in"]})
    assert_fits(new, **version)


def test_undoing_an_edit_restores_the_file():
    old = first_baseline()
    edited = accept(old, seed=1, prompt=PROMPT.replace("Look the order up first.", "Smile."))
    assert accept(edited, seed=2) == old != edited


def test_an_edit_to_a_tools_description_changes_one_line():
    old, text = first_baseline(), REFUND.replace("an order", "all of an order")
    new = accept(old, seed=1, refund_text=text)
    assert [sign for sign, _ in changed_lines(old, new)] == ["-", "+"]
    assert_fits(new, refund_text=text)


def test_an_edit_also_changes_the_cases_whose_effects_changed():
    old, version = first_baseline(), {"prompt": PROMPT + " Round up.", "amounts": {2: [80]}}
    new = accept(old, seed=1, **version)
    assert changed_cases(old, new) == ["order-2"]
    assert_fits(new, **version)
    undone = diff(new, seed=2)
    assert undone.verdict != "pass"
    assert [
        (group.change.old, group.change.new)
        for group in undone.changes
        if group.change.kind == "prompt"
    ] == [("Round up.", "")]


def test_accepting_one_case_leaves_the_others_with_the_old_prompt():
    old, prompt = first_baseline(), PROMPT + " Smile."
    part = accept(old, ["order-1"], seed=1, prompt=prompt)
    [group] = [g for g in diff(part, seed=2, prompt=prompt).changes if g.change.kind == "prompt"]
    assert group.cases == ["order-0", "order-2"]
    assert_fits(accept(part, seed=3, prompt=prompt), prompt=prompt)


def test_an_edit_inside_a_sentence_that_is_filled_in_replaces_the_evidence():
    old, prompt = first_baseline(prompt=TEMPLATE), TEMPLATE.replace("This is about", "See")
    assert_fits(accept(old, seed=1, prompt=prompt), prompt=prompt)


EDITS = {
    "look": ("Look the order up first.", "Always look the order up first."),
    "paid": ("what was paid.", "only what was really paid."),
    "brief": ("\nBe brief.", ""),
    "end": ("Never guess.", "Never guess. Say sorry once."),
}


def edited(*names):
    prompt = PROMPT
    for name in names:
        prompt = prompt.replace(*EDITS[name])
    return prompt


@pytest.mark.parametrize("pair", [("look", "paid"), ("paid", "brief"), ("brief", "end")])
def test_branches_that_edit_neighbouring_sentences_merge_into_the_merged_prompt(pair, tmp_path):
    base = first_baseline()
    ours, theirs = (accept(base, seed=1, prompt=edited(name)) for name in pair)
    text, is_clean = merged(tmp_path, base, ours, theirs)
    assert is_clean
    assert_fits(text, prompt=edited(*pair))
    assert accept(text, seed=2, prompt=edited(*pair)) == text


def test_cases_that_one_branch_adds_or_changes_get_the_others_edit(tmp_path):
    base, version = first_baseline(), {"count": 4, "amounts": {2: [80]}}
    ours, theirs = accept(base, seed=1, prompt=edited("end")), accept(base, seed=2, **version)
    text, is_clean = merged(tmp_path, base, ours, theirs)
    assert is_clean
    assert_fits(text, prompt=edited("end"), **version)


def test_a_case_whose_passage_a_merge_lost_is_taken_as_unrecorded():
    lines = first_baseline().splitlines()
    text = "\n".join(line for line in lines if not line.startswith('{"in": "prompt'))
    assert {call.given for call in opened(text).result("order-0").typical.calls} == {None}
    assert_fits(accept(text, seed=1))


def test_token_counts_stay_exact_through_many_small_edits():
    first = text = first_baseline()
    prompt = PROMPT
    for seed in range(1, 6):
        prompt += f" Keep to rule {seed} of the house."
        text = accept(text, seed=seed, prompt=prompt, trials=1)
    assert changed_cases(first, text) == []
    assert_fits(text, prompt=prompt)


@pytest.mark.slow
def test_branches_merge_in_a_real_history_and_accept_resolves_two_edits_to_one_sentence(shop):
    def switch_and_accept(branch, prompt, seed):
        shop.git("switch", "-qC", branch, "start")
        write(shop.root / "prompt.txt", prompt.replace(". ", ".\n\n"))
        said = cli("accept", cwd=shop.root, status=0, SEED=seed).stdout
        shop.commit()
        return said

    agent = """
        import os, pathlib
        from tests.storage.desk import Desk
        prompt = pathlib.Path("prompt.txt").read_text().replace(".\\n\\n", ". ")
        graph = Desk(prompt, seed=int(os.environ["SEED"])).graph()
    """
    write(shop.root / "agent.py", agent)
    write(shop.root / "prompt.txt", PROMPT.replace(". ", ".\n\n"))
    write_jsonl(shop.root / "golden.jsonl", desk.cases(6))
    with (shop.root / "ageval.toml").open("a") as settings:
        settings.write('read_only_tools = ["find_*"]\n')
    cli("accept", cwd=shop.root, status=0, SEED="0")
    shop.commit()
    shop.git("tag", "start")
    assert "is unchanged" in cli("accept", cwd=shop.root, status=0, SEED="1").stdout

    assert "Edited texts: prompt:agent" in switch_and_accept("look", edited("look"), "2")
    assert len(shop.git("diff", "start", "--", "ageval.baseline.jsonl").splitlines()) <= 20
    switch_and_accept("paid", edited("paid"), "3")
    shop.git("merge", "-q", "--no-edit", "look")
    change = cli_json("diff", cwd=shop.root, status=0, SEED="4")
    assert [entry for entry in change["changes"] if entry["kind"] == "prompt"] == []

    switch_and_accept("rival", PROMPT.replace("what was paid", "the price"), "5")
    with pytest.raises(subprocess.CalledProcessError):
        shop.git("merge", "paid")
    shop.git("checkout", "--theirs", "prompt.txt")
    assert "Resolved" in cli("accept", cwd=shop.root, status=0, SEED="6").stdout
    assert shop.git("diff", "paid", "--", "ageval.baseline.jsonl") == ""
