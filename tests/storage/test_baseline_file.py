"""The baseline as git shows and merges it."""

import json
import subprocess
from itertools import combinations

import pytest

import ageval
from ageval import Case
from ageval.storage.baseline_file import parse_baseline
from tests.analysis.test_changes import agent, cases, noisy, usual
from tests.analysis.test_gate import Script
from tests.graphs import chain, logs
from tests.storage.test_baseline import accepted
from tests.support import cli, cli_json, write

NAMES = [f"refund-{n}" for n in range(8)]
CASES = [Case(id=name, input=name, expect={"ok": True}) for name in NAMES]


@pytest.fixture
def changed_lines(tmp_path):
    def by_git(old, new):
        files = write(tmp_path / "old", old), write(tmp_path / "new", new)
        done = subprocess.run(["git", "diff", "--no-index", *files], capture_output=True, text=True)
        return [line for line in done.stdout.splitlines() if line.startswith(("+{", "-{"))]

    return by_git


def merged(folder, base, ours, theirs):
    """Git's own merge of three texts, and whether it was clean."""
    files = [
        write(folder / name, text) for name, text in zip("obt", (ours, base, theirs), strict=True)
    ]
    done = subprocess.run(["git", "merge-file", "-p", *files], capture_output=True, text=True)
    return done.stdout, done.returncode == 0


def test_a_changed_tool_call_is_one_short_line_and_then_its_evidence(changed_lines):
    old = accepted(ageval.run(agent(), cases(5), trials=3))
    run = ageval.run(agent(lambda n: usual(n, 7900 if n == 2 else 79)), cases(5), trials=3)
    lines = changed_lines(old, accepted(run, old))
    assert lines[:2] == [
        '-{"of": "r2", "effect": "refund", "args": {"amount": 79, "order": 2}}',
        '+{"of": "r2", "effect": "refund", "args": {"amount": 7900, "order": 2}}',
    ]
    assert [next(iter(json.loads(line[1:]))) for line in lines[2:]] == ["texts", "seal"] * 2


def test_a_changed_status_is_a_few_short_lines(changed_lines):
    old = accepted(ageval.run(Script(), CASES, trials=3))
    lines = changed_lines(
        old, accepted(ageval.run(Script(**{"refund-3": "F"}), CASES, trials=3), old)
    )
    assert lines[0] == '-{"of": "refund-3", "status": "pass"}'
    assert len(lines) <= 8 and max(len(line) for line in lines if '"rows"' not in line) < 160


def test_a_new_node_changes_the_graph_and_one_line_of_evidence_a_case(changed_lines):
    nodes = {name: logs(name) for name in ("triage", "search", "grade", "respond")}
    golden = [Case(id=f"a question about order {n}", input={"n": n}) for n in range(30)]
    old = accepted(ageval.run(chain(**nodes), golden, trials=3))
    new = accepted(ageval.run(chain(guard=logs("guard"), **nodes), golden, trials=3), old)
    added = [next(iter(json.loads(line[1:]))) for line in changed_lines(old, new) if line[0] == "+"]
    assert added == ["graph"] * 2 + ["texts"] * 30


@pytest.mark.parametrize("ours", NAMES[:3])
def test_branches_that_accept_different_cases_merge_cleanly(ours, tmp_path):
    base = accepted(ageval.run(Script(False), CASES))
    for theirs in sorted(set(NAMES) - {ours}):
        one, other, both = (
            ageval.run(Script(False, **dict.fromkeys(failing, "F")), CASES)
            for failing in ([ours], [theirs], [ours, theirs])
        )
        text, is_clean = merged(tmp_path, base, accepted(one, base), accepted(other, base))
        assert is_clean and text == accepted(both, base)


def test_branches_that_add_cases_conflict_only_where_both_fall_between_the_same_two(tmp_path):
    everything = cases(26)
    run = ageval.run(agent(), everything)
    base = accepted(run, ids=[case.id for case in everything[:20]])
    added = {case.id: accepted(run, base, [case.id]) for case in everything[20:]}
    conflicts = []
    for pair in combinations(added, 2):
        text, is_clean = merged(tmp_path, base, *map(added.get, pair))
        if is_clean:
            assert text == accepted(run, base, pair)
        else:
            conflicts.append(pair)
    assert conflicts == [("r20", "r21")]  # of 15 pairs


def test_two_changes_to_one_case_never_merge_into_a_third(tmp_path):
    base = accepted(ageval.run(agent(), cases(1)))
    ours = accepted(ageval.run(agent(found=lambda: {"status": "sent"}), cases(1)), base)
    theirs = accepted(ageval.run(agent(lambda n: usual(n, 7900)), cases(1)), base)
    text, is_clean = merged(tmp_path, base, ours, theirs)
    assert not is_clean
    with pytest.raises(ageval.AgevalError, match="Resolve it with: ageval accept"):
        parse_baseline(text.encode(), "baseline")


@pytest.mark.parametrize("style", ["merge", "diff3"])
def test_accept_resolves_a_conflict_and_names_what_does_worse_than_a_parent(shop, style):
    def accept_with(*words):
        write(shop.root / "rules.py", f"WORDS = {[*words, ('shipping', 'shipping')]}")
        cli("accept", cwd=shop.root, status=0)
        shop.commit()

    accept_with(("refund", "refund"))
    shop.git("switch", "-qc", "other")
    accept_with(("refund", "refund"), ("return", "refund"))
    shop.git("switch", "-q", "main")
    accept_with(("refund", "refund"), ("shoes", "shipping"))
    with pytest.raises(subprocess.CalledProcessError):
        shop.git("-c", f"merge.conflictStyle={style}", "merge", "other")
    shop.git("checkout", "--ours", "rules.py")

    assert "Resolve it with: ageval accept" in cli("diff", cwd=shop.root, status=2).stderr
    assert "for every case" in cli("accept", "--case", "fee", cwd=shop.root, status=2).stderr
    said = cli("accept", cwd=shop.root, status=0).stdout
    assert "1 worse than on a parent" in said
    assert "back   label: expected refund, got shipping" in said
    assert cli_json("diff", cwd=shop.root, status=0)["still_failing"] == ["back"]


def test_a_formatter_that_sorts_keys_changes_nothing():
    text = accepted(ageval.run(noisy(1), cases(2, [{"contains": "."}]), trials=3))
    lines = (line and json.dumps(json.loads(line), sort_keys=True) for line in text.splitlines())
    plain, formatted = (parse_baseline(each.encode(), "b") for each in (text, "\n".join(lines)))
    assert '"nth"' in text and list(formatted.results()) == list(plain.results())


PAGING = """
import first, second
from langchain_core.tools import tool

@tool
def pay(page: int) -> str:
    "Pay."
    return "ok"

def answer(text):
    return [pay.invoke({"page": page}) for page in range(first.N * second.N)][-1]
"""


@pytest.mark.slow
@pytest.mark.parametrize(("merged_n", "is_worse"), [(2, True), (1, False)])
def test_accept_after_a_merge_names_costs_and_effects_that_neither_parent_had(
    shop, merged_n, is_worse
):
    def accept_with(module, n):
        write(shop.root / f"{module}.py", f"N = {n}")
        said = cli("accept", cwd=shop.root, status=0, PYTHONDONTWRITEBYTECODE="1").stdout
        shop.commit()
        return said

    write(shop.root / "agent.py", PAGING)
    write(shop.root / "ageval.toml", 'cases = "golden.jsonl"\ntarget = "agent.py:answer"\n')
    write(shop.root / "golden.jsonl", '{"id": "a", "input": "x"}')
    write(shop.root / "second.py", "N = 1")
    accept_with("first", 1)
    shop.git("switch", "-qc", "other")
    accept_with("first", 2)
    shop.git("switch", "-q", "main")
    accept_with("second", 3)
    with pytest.raises(subprocess.CalledProcessError):
        shop.git("merge", "other")

    said = accept_with("first", merged_n)
    assert ("tool calls rose from 3 to 6" in said) == is_worse
    assert ("calls pay 6 times, not 3 times" in said) == is_worse
    assert ("No case does worse" in said) != is_worse
