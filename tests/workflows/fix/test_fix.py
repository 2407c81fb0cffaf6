"""`ageval fix`, on real repositories. The model is scripted."""

import json
import random
import subprocess

import pytest

from ageval.workflows.blame.minimize import Requirements
from ageval.workflows.blame.texts import Edit
from ageval.workflows.fix import checker
from ageval.workflows.fix.reverts import RevertSearch
from tests.support import cli, cli_json, write_jsonl
from tests.targets.checkout.conftest import repo  # noqa: F401
from tests.targets.checkout.test_refs import snapshot

# A case passes if its condition holds, where `said(text)` looks for a text in the prompt.
BOT = """
    import os, random
    from pathlib import Path
    from langchain_core.language_models import SimpleChatModel
    from langchain_core.tools import tool

    def follows(prompt, condition):
        return eval(condition, {"said": lambda text: text in prompt})

    def is_slip():
        \"""Get every 13th request wrong, counted over all processes.\"""
        with open(os.environ.get("SLIPS", os.devnull), "ab") as requests:
            requests.write(b".")
            return requests.tell() % 13 == 0

    class Scripted(SimpleChatModel):
        @property
        def _llm_type(self): return "scripted"
        def _call(self, messages, *args, **kwargs):
            is_right = follows(messages[0].content, messages[1].content) and not is_slip()
            return f"{random.choice(['Well,', 'So,'])} {'right' if is_right else 'wrong'}"

    @tool
    def pay(amount: int) -> str:
        \"""Pay.\"""
        with open(os.environ["LEDGER"], "a") as ledger:
            print(amount, file=ledger)
        return "paid"

    def answer(condition):
        prompt = Path(__file__).with_name("prompt.md").read_text()
        if condition.startswith("pay "):
            return pay.invoke({"amount": follows(prompt, condition[4:])}) and "right"
        if "SLIPS" in os.environ:
            return Scripted().invoke([("system", prompt), ("human", condition)]).content
        return "right" if follows(prompt, condition) else "wrong"
"""
OLD = "Be kind.\nKnow refunds.\n\nBe brief.\nSign off.\n"


def prepare(repo, new, **conditions):  # noqa: F811
    """Commit a project in a subfolder, rewrite its prompt, and return its folder."""
    repo.put("shop/bot.py", BOT)
    repo.put("shop/prompt.md", OLD)
    repo.put("shop/ageval.toml", 'cases = "golden.jsonl"\ntarget = "bot.py:answer"')
    cases = [
        {"id": name, "input": condition, "checks": [{"contains": "right"}]}
        for name, condition in conditions.items()
    ]
    write_jsonl(repo.root / "shop/golden.jsonl", cases)
    repo.commit()
    return repo.put("shop/prompt.md", new).parent


def summary(fix):
    return [fix[key] for key in ("verdict", "reverted", "kept", "fixed", "lost")]


def test_the_search_finds_a_smallest_revert_under_noise():
    edits = [Edit("prompt.md", line, "", "", hunk=line // 3) for line in range(30)]
    exact = 0
    for seed in range(40):
        chance = random.Random(seed)
        in_order = chance.sample(edits, 2)
        guilty = frozenset(in_order)

        def trial(mix, edit, chance=chance):
            return edit not in mix and chance.random() > 0.1

        revert = RevertSearch(edits, Requirements(), trial, noisy=True).extended(
            frozenset(), in_order
        )
        assert guilty <= revert
        exact += revert == guilty
    assert exact >= 36


def test_an_edit_is_undone_with_those_that_need_it_though_no_case_runs_them():
    definition, use, other = edits = [Edit("bot.py", line, "", "", hunk=line) for line in range(3)]
    dependencies = Requirements([(use, definition)])
    search = RevertSearch(edits, dependencies, lambda mix, edit: edit not in mix, noisy=False)
    assert search.extended(frozenset(), [definition]) == {definition, use}
    assert search.trimmed(frozenset(edits), [definition]) == {definition, use}
    assert search.trimmed(frozenset(edits), [other]) == {other}


@pytest.mark.slow
@pytest.mark.parametrize("is_noisy", [False, True])
def test_a_fix_stays_and_one_that_comes_with_the_break_is_lost(repo, tmp_path, is_noisy):  # noqa: F811
    new = "Be warm.\nKnow parcels.\n\nBe brief. Know gifts.\nSign off.\n"
    conditions = {name: f"said('Know {name}')" for name in ("refunds", "parcels", "gifts")}
    shop = prepare(repo, new, **conditions)
    before = snapshot(repo)
    noise = {"SLIPS": str(tmp_path / "requests")} if is_noisy else {}
    report = cli_json("fix", cwd=shop, status=0, **noise)
    fix = report["fix"]
    assert (report["verdict"], report["blame"]["edits"]) == ("regression", 3)
    assert summary(fix) == ["pass", 1, 2, ["gifts"], ["parcels"]]
    assert (fix["inseparable"], snapshot(repo)) == (["parcels"], before)
    subprocess.run(["git", "apply"], cwd=repo.root, input=fix["patch"].encode(), check=True)
    assert (shop / "prompt.md").read_text() == new.replace("parcels", "refunds")


@pytest.mark.slow
def test_it_goes_on_when_the_revert_shows_another_break(repo, tmp_path):  # noqa: F811
    new = "Be warm.\nKnow parcels.\n\nBe short.\nSign off.\n"
    hidden = "not (said('Be short') and said('Know refunds'))"
    shop = prepare(repo, new, refunds="said('Know refunds')", hidden=hidden)
    reports = [tmp_path / f"fix.{suffix}" for suffix in ("json", "xml", "md", "html")]
    shown = cli("fix", "--apply", *(f"--report={path}" for path in reports), cwd=shop, status=0)
    fix = json.loads(reports[0].read_text())["fix"]
    assert (summary(fix), fix["further_breaks"]) == (["pass", 2, 1, [], []], ["hidden"])
    assert 'failures="0"' in reports[1].read_text()
    assert all("Be short." in path.read_text() for path in reports[2:])
    assert (shop / "prompt.md").read_text() == OLD.replace("kind", "warm")

    undo = shown.stdout.partition("To undo that:")[2]
    subprocess.run(undo, shell=True, cwd=shop, check=True)
    assert (shop / "prompt.md").read_text() == new


@pytest.mark.slow
@pytest.mark.parametrize("fixing", ["warm", "short"])
def test_of_two_edits_that_break_together_the_one_that_fixes_stays(repo, fixing):  # noqa: F811
    new = OLD.replace("kind", "warm").replace("brief", "short")
    shop = prepare(repo, new, both="not (said('warm') and said('short'))", one=f"said('{fixing}')")
    repo.git("switch", "-qc", "work")
    repo.commit()
    repo.git("switch", "-q", "main")
    sides = ("bot.py:answer@main", "bot.py:answer@work")
    assert "differs from" in cli("fix", *sides, "--apply", cwd=shop, status=2).stderr
    fix = cli_json("fix", *sides, cwd=shop, status=0)["fix"]
    assert summary(fix) == ["pass", 1, 1, ["one"], []]
    repo.git("switch", "-q", "work")
    repo.git("apply", fix["file"])
    assert fixing in (shop / "prompt.md").read_text()


@pytest.mark.slow
def test_a_patched_version_makes_no_effect_that_neither_version_made(repo, tmp_path):  # noqa: F811
    new = "Be warm.\nKnow parcels.\n\nBe short.\nSign off.\n"
    amount = "pay 999 if said('Be short') and said('Know refunds') else 5"
    shop = prepare(repo, new, refunds="said('Know refunds')", pays=amount)
    ledger = tmp_path / "ledger"
    fix = cli_json("fix", cwd=shop, status=0, LEDGER=str(ledger))["fix"]
    assert set(ledger.read_text().split()) == {"5"}
    assert summary(fix)[:3] == ["pass", 2, 1] and "--live-tools" in fix["notes"][0]


@pytest.mark.slow
def test_a_patch_that_does_not_pass_is_not_applied(repo):  # noqa: F811
    shop = prepare(repo, "Be warm.\n", refunds="said('Know refunds')", never="False")
    golden = shop / "golden.jsonl"
    golden.write_text(golden.read_text().replace('"False"', '"False", "critical": true'))
    before = snapshot(repo)
    fix = cli_json("fix", "--apply", cwd=shop, status=1)["fix"]
    assert (fix["verdict"], fix["applied"], snapshot(repo)) == ("regression", False, before)
    assert [finding["kind"] for finding in fix["findings"]] == ["critical"]


@pytest.mark.slow
def test_a_secret_in_the_patch_reaches_no_report_and_no_file(repo, tmp_path):  # noqa: F811
    secret = "sk-" + "a1B2" * 10
    shop = prepare(repo, OLD.replace("Know refunds.", secret), refunds="said('Know refunds')")
    report = tmp_path / "fix.json"
    shown = cli("fix", "--apply", "--report", report, cwd=shop, status=0).stdout
    stored = [path.read_text() for path in (shop / ".ageval").rglob("*") if path.is_file()]
    assert secret not in "".join([shown, report.read_text(), *stored])
    assert json.loads(report.read_text())["fix"]["patch"] is None
    assert (shop / "prompt.md").read_text() == OLD


@pytest.mark.slow
def test_a_harmless_change_needs_no_patch_even_with_a_case_that_the_baseline_lacks(repo):  # noqa: F811
    shop = prepare(repo, OLD, refunds="said('Know refunds')")
    cli("accept", cwd=shop, status=0)
    repo.commit()
    with (shop / "golden.jsonl").open("a") as golden:
        golden.write('{"id": "added", "input": "True"}\n')
    repo.put("shop/prompt.md", OLD.replace("kind", "warm"))
    fix = cli_json("fix", "--apply", cwd=shop, status=0)["fix"]
    assert (fix["patch"], summary(fix)) == (None, ["pass", 0, 1, [], []])

    repo.put("shop/prompt.md", OLD.replace("kind", "warm").replace("refunds", "parcels"))
    assert summary(cli_json("fix", cwd=shop, status=0)["fix"]) == ["pass", 1, 1, [], []]


@pytest.mark.slow
def test_a_case_that_stays_broken_is_not_excused_by_the_old_sides_bad_luck(repo, monkeypatch):  # noqa: F811
    new = "Be warm.\nKnow parcels.\n\nBe short.\nSign off.\n"
    unlucky = repo.root.parent / "unlucky"
    is_lucky = f"not __import__('os').path.exists({str(unlucky)!r})"
    shop = prepare(repo, new, refunds=f"said('Know refunds') and {is_lucky}")
    compare_sides = checker.compare_sides

    def with_bad_luck(*arguments):
        """Fail the case on both sides from the first check on."""
        unlucky.touch()
        return compare_sides(*arguments)

    monkeypatch.setattr(checker, "compare_sides", with_bad_luck)
    fix = cli_json("fix", "--apply", cwd=shop, status=1)["fix"]
    assert (fix["verdict"], fix["still_broken"]) == ("inconclusive", ["refunds"])
    assert (shop / "prompt.md").read_text() == new


@pytest.mark.slow
def test_a_file_that_is_edited_during_the_check_is_left_alone(repo, monkeypatch):  # noqa: F811
    shop = prepare(repo, OLD.replace("refunds", "parcels"), refunds="said('Know refunds')")
    compare_sides = checker.compare_sides

    def while_the_user_types(*arguments):
        repo.put("shop/prompt.md", OLD.replace("refunds", "parcels") + "Smile.\n")
        return compare_sides(*arguments)

    monkeypatch.setattr(checker, "compare_sides", while_the_user_types)
    done = cli("fix", "--apply", cwd=shop, status=2)
    assert "shop/prompt.md changed" in done.stderr and "FIX" in done.stdout
    assert (shop / "prompt.md").read_text() == OLD.replace("refunds", "parcels") + "Smile.\n"


@pytest.mark.slow
def test_an_effect_that_both_versions_skipped_by_chance_is_not_refused(repo, tmp_path):  # noqa: F811
    calls, ledger = tmp_path / "calls", tmp_path / "ledger"
    calls.touch()
    # The first attempt of each version pays nothing, and every later one pays 5.
    count = f"open({str(calls)!r}, 'ab', 0).write(b'.') * len(open({str(calls)!r}).read())"
    new = OLD.replace("refunds", "parcels").replace("kind", "warm")
    shop = prepare(repo, new, refunds="said('Know refunds')", pays=f"pay 5 * ({count} > 2)")
    variables = {"LEDGER": str(ledger), "SLIPS": str(tmp_path / "requests")}
    fix = cli_json("fix", cwd=shop, status=0, **variables)["fix"]
    assert (summary(fix)[:3], fix["notes"]) == (["pass", 1, 1], [])


# Each line of the rules switches on one way of getting worse, none of which fails a check.
GRAPH = """
    from pathlib import Path
    from langchain_core.tools import tool
    from langgraph.graph import END, START, MessagesState, StateGraph

    RULES = Path(__file__).with_name("rules.md").read_text()

    @tool
    def search(shelf: int) -> str:
        \"""Search.\"""
        return "found"

    def reply(state):
        search.invoke({"shelf": 2 if "tools" in RULES else 1})
        return {"messages": [("ai", "I cannot help with that." if "metric" in RULES else "Done.")]}

    builder = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply")
    for name in ("usual", "other"):
        builder.add_node(name, lambda state: {"messages": []}).add_edge(name, END)
    builder.add_conditional_edges("reply", lambda _: "other" if "path" in RULES else "usual")
    graph = builder.compile()
"""


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["metric", "path", "tools"])
def test_it_reverts_the_edit_behind_whatever_blocks(repo, kind):  # noqa: F811
    repo.put("bot.py", GRAPH)
    repo.put("rules.md", "One.\n\nTwo.\n\nThree.\n")
    settings = 'cases = "golden.jsonl"\ntarget = "bot.py:graph"\nread_only_tools = ["search"]'
    repo.put("ageval.toml", settings)
    cases = [{"id": text, "input": {"messages": text}} for text in "abcde"]
    write_jsonl(repo.root / "golden.jsonl", cases)
    repo.commit()
    rules = repo.put("rules.md", "metric.\n\npath.\n\ntools.\n")
    report = cli_json("fix", "--apply", "--fail-on", kind, cwd=repo.root, status=0)
    (culprit,) = report["blame"]["culprits"]
    assert (culprit["proven"], [edit["new"] for edit in culprit["edits"]]) == (True, [f"{kind}."])
    assert (summary(report["fix"])[:3], report["fix"]["further_breaks"]) == (["pass", 1, 2], [])
    assert kind not in rules.read_text()


@pytest.mark.slow
@pytest.mark.parametrize("space", ["\n", " "])
def test_a_fix_stays_beside_the_unrelated_sentence_whose_place_it_took(repo, space):  # noqa: F811
    old, added = OLD.replace("kind.\n", f"kind.{space}"), "Gift cards never expire."
    shop = prepare(repo, old, refunds="said('Know refunds')", gifts="said('never expire')")
    repo.git("commit", "-qa", "--allow-empty", "-m", "The old prompt")
    prompt = repo.put("shop/prompt.md", old.replace("Know refunds.", added))
    fix = cli_json("fix", "--apply", cwd=shop, status=0)["fix"]
    assert (fix["fixed"], fix["lost"], fix["inseparable"]) == (["gifts"], [], [])
    assert prompt.read_text() == old.replace("refunds.", f"refunds.{space}{added}")


@pytest.mark.slow
def test_a_setting_is_reverted_in_its_place_and_reformatting_is_not_counted(repo):  # noqa: F811
    shop = prepare(repo, '"a": "on"\n', a="said('a\": \"on')", b="said('b\": \"on')")
    repo.commit()
    prompt = repo.put("shop/prompt.md", '"a": "off",\n"b": "on"\n')
    repo.put("shop/bot.py", BOT.replace('"paid"', "'paid'"))
    fix = cli_json("fix", "--apply", cwd=shop, status=0)["fix"]
    assert summary(fix) == ["pass", 1, 1, ["b"], []]
    assert prompt.read_text() == '"a": "on"\n"b": "on"\n'


@pytest.mark.slow
@pytest.mark.parametrize("command", ["blame", "fix"])
def test_a_stopped_search_goes_on_and_pays_for_nothing_twice(repo, tmp_path, command):  # noqa: F811
    new = OLD.replace("Know refunds.", "Know rebates.").replace("brief", "short")
    root = prepare(repo, new, refund="said('refunds')", kind="said('kind')")
    repo.put("shop/bot.py", BOT.replace(" and not is_slip()", " and is_slip() is not None"))
    repo.git("commit", "-qm", "Never slip", "shop/bot.py")

    def run(name, *flags):
        report = cli_json(command, *flags, cwd=root, SLIPS=str(tmp_path / name))
        return report, len((tmp_path / name).read_bytes())

    whole, calls = run("whole")
    assert whole["blame"]["culprits"][0]["proven"]
    first_stop = whole["spent"]["model_calls"] - whole["blame"]["model_calls"] // 2
    if command == "fix":
        first_stop = calls - 2  # in the check of the patch
    run("parts", "--max-calls", first_stop - 8)
    run("parts", "--max-calls", 8, "--resume")
    resumed, calls_in_all = run("parts", "--resume")
    assert calls_in_all == calls
    assert resumed["blame"]["culprits"] == whole["blame"]["culprits"]
    assert resumed["blame"]["attempts"] == whole["blame"]["attempts"]
    assert command == "blame" or resumed["fix"]["patch"] == whole["fix"]["patch"]


@pytest.mark.slow
def test_a_search_out_of_attempts_keeps_no_secret_and_goes_on_with_more(repo, tmp_path):  # noqa: F811
    secret = "sk-proj-" + "a1B2c3D4" * 5
    new = OLD.replace("Know refunds.", f"Use {secret}.").replace("brief", "short")
    root = prepare(repo, new, refund="said('refunds')")
    calls = {"SLIPS": str(tmp_path / "calls")}
    stopped = cli_json("blame", "--budget", 5, "--out", "run", cwd=root, **calls)
    kept = [path.read_text() for path in (root / "run/.search").rglob("*.json*")]
    assert any("Be short." in text for text in kept) and not any(secret in text for text in kept)

    resumed = cli_json("blame", "--resume", "--out", "run", cwd=root, **calls)
    assert not stopped["blame"]["culprits"][0]["proven"]
    assert resumed["blame"]["culprits"][0]["proven"]
    assert resumed["spent"]["model_calls"] < resumed["blame"]["model_calls"]
