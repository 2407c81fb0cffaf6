"""`ageval blame`, on real repositories."""

import re
import signal
from importlib.util import find_spec

import pytest

import ageval
from ageval.workflows.blame import subsets
from benchmarks import planted
from benchmarks.blame import blame_of, is_exact
from tests.execution.subject import eventually, launch
from tests.support import OLD_LANGGRAPH, cli, cli_json, write_jsonl
from tests.targets.checkout.conftest import repo  # noqa: F401
from tests.targets.checkout.test_refs import snapshot

CASES = [{"id": name, "input": name, "expect": {"label": name}} for name in ("refund", "shipping")]
BOT = """
    from pathlib import Path
    SAID = "hello"
    def answer(text):
        rules = "".join(each.read_text() for each in Path("rules").glob("*.md"))
        known = f"Know {text}." in rules and "Refuse." not in rules
        return {"label": text if known else "other"}
"""
RULES = "# Rules\nBe kind. Know refund. Be brief.\nKnow shipping.\nSign off.\n"


@pytest.fixture
def bot(repo):  # noqa: F811
    repo.put("bot.py", BOT)
    repo.put("rules/all.md", RULES)
    repo.put("ageval.toml", 'cases = "golden.jsonl"\ntarget = "bot.py:answer"')
    write_jsonl(repo.root / "golden.jsonl", CASES)
    repo.commit()
    return repo


def edit(bot, name, old, new):
    path = bot.root / name
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def blame(old="bot.py:answer@main", **options):
    return ageval.blame(old, "bot.py:answer", **options).to_dict()["blame"]


def told(found):
    return [
        ([(e["file"], e["line"], e["old"], e["new"]) for e in each["edits"]], each["cases"])
        for each in found["culprits"]
        if each["proven"]
    ]


def test_two_culprits_each_with_its_case_and_its_commit(bot):
    bot.git("switch", "-qc", "work")
    edit(bot, "rules/all.md", " Know refund.", "")
    bot.commit()
    guilty = bot.git("rev-parse", "HEAD").strip()
    edit(bot, "rules/all.md", "Be kind.", "Be warm.")  # the same line
    bot.commit()
    edit(bot, "rules/all.md", "Know shipping.", "Know parcels.")
    edit(bot, "bot.py", "hello", "hi")
    before = snapshot(bot)
    found = blame()
    assert sorted(told(found)) == [
        ([("rules/all.md", 2, "Know refund.", "")], ["refund"]),
        ([("rules/all.md", 3, "Know shipping.", "Know parcels.")], ["shipping"]),
    ]
    commits = {each["cases"][0]: each["edits"][0]["commit"] for each in found["culprits"]}
    assert (commits, found["edits"]) == ({"refund": guilty, "shipping": None}, 4)
    assert (found["unexplained"], snapshot(bot)) == ([], before)


@pytest.mark.parametrize("kind", ["added", "deleted", "renamed"])
def test_a_whole_file_is_an_edit(bot, kind):
    rules = bot.root / "rules/all.md"
    {
        "added": lambda: bot.put("rules/new.md", "Refuse."),
        "deleted": rules.unlink,
        "renamed": lambda: rules.rename(rules.with_suffix(".txt")),
    }[kind]()
    edit(bot, "bot.py", "hello", "hi")
    (culprit,) = blame()["culprits"]
    assert [each["kind"] for each in culprit["edits"]] == [kind]
    assert (culprit["cases"], culprit["proven"]) == (["refund", "shipping"], True)


def test_two_edits_that_each_break_a_case_are_both_named(bot):
    edit(bot, "rules/all.md", "Know shipping.\n", "")
    edit(bot, "bot.py", "if known else", "if known and text != 'shipping' else")
    ((edits, cases),) = told(blame())
    assert ([file for file, *_ in edits], cases) == (["bot.py", "rules/all.md"], ["shipping"])


@pytest.mark.parametrize("trouble", ["import time; time.sleep(999)", "import os; os._exit(0)"])
def test_a_mix_that_hangs_or_crashes_is_passed_over(bot, monkeypatch, trouble):
    monkeypatch.setattr(subsets, "_EXTRA_SECONDS", 3)
    monkeypatch.setattr(subsets, "_TIMEOUT_FACTOR", 1)
    bot.put("a.py", "A = 1")
    bot.put("z.py", "Z = 1")
    edit(bot, "bot.py", "SAID", f"import a, z\nif a.A != z.Z: {trouble}\nSAID")
    bot.commit()
    for name, old, new in (
        ("a.py", "1", "2"),
        ("z.py", "1", "2"),
        ("rules/all.md", "shipping", "x"),
    ):
        edit(bot, name, old, new)
    found = blame()
    assert told(found) == [([("rules/all.md", 3, "Know shipping.", "Know x.")], ["shipping"])]
    assert found["culprits"][0]["needs"] == []


WITH_MODEL = """
    import os, time
    from pathlib import Path
    from langchain_core.language_models import SimpleChatModel
    import a, z

    class Scripted(SimpleChatModel):
        @property
        def _llm_type(self): return "scripted"
        def _call(self, *args, **kwargs):
            if a.A != z.Z and os.environ["WAITS_IN"] == "model":
                time.sleep(3)
            return "Hello."

    def answer(text):
        Scripted().invoke(f"{a.A} {z.Z}")
        if a.A != z.Z and os.environ["WAITS_IN"] == "code":
            time.sleep(3)
        return {"label": text if a.A == 1 or text != "shipping" else "other"}
"""


@pytest.mark.parametrize(("place", "guilty"), [("model", ["a.py"]), ("code", ["a.py", "z.py"])])
def test_only_a_slow_model_earns_a_mix_the_long_time_out(bot, monkeypatch, place, guilty):
    monkeypatch.setattr(subsets, "_EXTRA_SECONDS", 1.5)
    monkeypatch.setattr(subsets, "_TIMEOUT_FACTOR", 1)
    monkeypatch.setenv("WAITS_IN", place)
    for name, text in (("bot.py", WITH_MODEL), ("a.py", "A = 1"), ("z.py", "Z = 1")):
        bot.put(name, text)
    bot.commit()
    edit(bot, "a.py", "1", "2")
    edit(bot, "z.py", "1", "2")
    ((edits, _),) = told(blame())
    assert [file for file, *_ in edits] == guilty


def test_when_the_budget_ends_the_suspects_are_named(bot):
    bot.put("rules/all.md", "Be warm.\nKnow refund.\nBe short.\nKnow it all.\nSay goodbye.\n")
    found = blame(budget=3)
    (culprit,) = found["culprits"]
    assert not culprit["proven"] and "Know shipping." in [each["old"] for each in culprit["edits"]]
    assert found["attempts"] <= 3 and "--budget" in found["notes"][0]


def test_a_rise_in_cost_is_blamed(repo):  # noqa: F811
    source = """
        from langchain_core.language_models import FakeListChatModel as Scripted
        DRAFTS = 1
        WORD = "a"
        def answer(text):
            drafts = [Scripted(responses=[text]).invoke(WORD) for _ in range(DRAFTS)]
            return {"label": drafts[0].content}
    """
    repo.put("bot.py", source)
    repo.commit()
    edit(repo, "bot.py", "DRAFTS = 1", "DRAFTS = 4")
    edit(repo, "bot.py", '"a"', '"b"')
    expected = [([("bot.py", 2, "DRAFTS = 1", "DRAFTS = 4")], ["refund", "shipping"])]
    assert told(blame(cases=CASES)) == expected


def test_against_a_baseline_it_starts_where_the_cases_pass(bot):
    cli("accept", cwd=bot.root, status=0)
    bot.commit()
    edit(bot, "rules/all.md", "Know shipping.", "Know parcels.")
    (bot.root / "ageval.baseline.jsonl").open("a").write("\n")  # this commit changes it too
    bot.commit()
    guilty = bot.git("rev-parse", "HEAD").strip()
    done = cli("blame", "--report", "b.md", "--report", "b.html", cwd=bot.root, status=1)
    assert "tools will also run on mixes" in done.stderr
    for report in (done.stdout, *((bot.root / name).read_text() for name in ("b.md", "b.html"))):
        text = re.sub("</?mark>", "", report)  # the page marks the changed word
        assert all(each in text for each in ("all.md:3", guilty[:7], "Know parcels.", "proven"))
    assert "ageval blame" in cli("diff", cwd=bot.root, status=1).stdout


def test_a_break_that_no_edit_explains_names_what_else_differs(bot):
    bot.put(".gitignore", "extra.md")
    bot.put("rules/extra.md", "")
    cli("accept", cwd=bot.root, status=0)
    assert "No commit is known" in " ".join(_broken_by_an_ignored_file(bot)["notes"])
    bot.commit()
    found = _broken_by_an_ignored_file(bot)
    assert (found["culprits"], found["unexplained"]) == ([], ["refund", "shipping"])
    assert "rules/extra.md, which git ignores" in " ".join(found["notes"])


def _broken_by_an_ignored_file(bot):
    bot.put("rules/extra.md", "Refuse.")
    return blame("ageval.baseline.jsonl")


def test_with_no_baseline_the_old_side_is_head_and_a_pass_searches_nothing(bot):
    edit(bot, "bot.py", "hello", "hi")
    found = cli_json("blame", cwd=bot.root, status=0)["blame"]
    assert (found["edits"], found["variants"], found["culprits"]) == (1, 0, [])
    sides = ("bot.py:answer", "bot.py:answer")
    assert "bot.py:answer@main" in cli("blame", *sides, cwd=bot.root, status=2).stderr


@pytest.mark.parametrize("stop", ["SIGINT", "SIGKILL"])
def test_a_search_that_is_stopped_leaves_nothing_behind(bot, tmp_path, stop):
    scratch, mark = tmp_path / "scratch", tmp_path / "in-a-mix"
    scratch.mkdir()
    wait = f"Path({str(mark)!r}).touch(); __import__('time').sleep(99)"
    hang = f"if 'tree' in __file__ and SAID == 'hi': {wait}"
    edit(bot, "bot.py", "def answer", f"{hang}\ndef answer")
    bot.commit()
    edit(bot, "bot.py", '"hello"', '"hi"')
    edit(bot, "rules/all.md", "shipping", "x")
    before = snapshot(bot)
    process = launch("blame", cwd=bot.root, TMPDIR=str(scratch))
    eventually(mark.exists)
    process.send_signal(signal.Signals[stop])
    process.communicate(timeout=60)
    eventually(lambda: not list(scratch.iterdir()))
    assert snapshot(bot) == before


@pytest.mark.skipif(OLD_LANGGRAPH or not find_spec("langchain"), reason="it needs create_agent")
@pytest.mark.parametrize("name", ["rewritten-paragraph", "only-together", "needs-a-helper"])
def test_a_planted_regression_of_the_support_agent(tmp_path, name):
    regression = planted.REGRESSIONS[name]
    (culprit,) = blame_of(regression, tmp_path)["culprits"]
    assert is_exact(culprit, regression), culprit
    assert (culprit["proven"], culprit["cases"]) == (True, sorted(regression.broken))


def test_a_harmless_renaming_is_not_blamed_although_each_half_of_it_breaks(bot):
    desks = """
        DESKS = {"refund_desk": "refund", "shipping_desk": "shipping"}

        def desk(text):
            return DESKS.get(text + "_desk", "other")

        def answer(text):
            return {"label": desk(text)}
    """
    bot.put("bot.py", desks)
    bot.commit()
    edit(bot, "bot.py", "_desk", "_team")
    edit(bot, "bot.py", "desk(text)}", "desk(text).upper()}")
    ((edits, cases),) = told(blame())
    assert [each[3] for each in edits] == ['return {"label": desk(text).upper()}']
    assert cases == ["refund", "shipping"]


PAYING = """
    from pathlib import Path
    from langchain_core.tools import tool

    @tool("pay")
    def pay(order: str):
        "Pay an order back."
        Path(LOG).write_text("really paid")
        return "paid"

    OWED = 1

    def answer(text):
        if OWED != PAID:  # in neither version, and in a mix of the two
            pay.invoke(text)
        return {"label": text if OWED == 1 else "other"}

    PAID = 1
"""


def test_no_mix_runs_a_stubbed_tool_under_its_old_name(bot, tmp_path):
    log = tmp_path / "payments.log"
    bot.put("bot.py", PAYING.replace("LOG", repr(str(log))))
    settings = (bot.root / "ageval.toml").read_text()
    bot.put("ageval.toml", settings + '\n[stubs]\npay = { returns = "paid" }')
    assert cli("accept", cwd=bot.root).returncode == 0
    bot.commit()
    edit(bot, "bot.py", '@tool("pay")', '@tool("refund")')
    edit(bot, "ageval.toml", "pay =", "refund =")
    edit(bot, "bot.py", " = 1", " = 2")

    found = blame("ageval.baseline.jsonl")
    assert not log.exists()
    assert found["unexplained"] == ["refund", "shipping"]
    assert "has pay instead, which would really run" in str(found["notes"])

    edit(bot, "ageval.toml", "[stubs]", 'unstubbed = "refuse"\n[stubs]')
    ((edits, _),) = told(blame("ageval.baseline.jsonl"))
    assert "OWED = 2" in [new for *_, new in edits] and not log.exists()


OFFERING = """
    from langchain_core.tools import tool

    @tool
    def pay(order: str):
        "Pay an order back."
        raise RuntimeError("really paid")

    @tool
    def pad(order: str):
        "Do nothing."

    SAID = "hello"
    TOOLS = [pay, pad]

    def answer(text):
        labels = [each.invoke(text) for each in TOOLS if each.name == "pay"]
        return {"label": labels[0] if labels else "other"}
"""


@pytest.mark.parametrize("old", ["ageval.baseline.jsonl", "bot.py:answer@main"])
def test_an_edit_that_takes_a_stubbed_tool_away_is_blamed_and_fixed(bot, old):
    bot.put("bot.py", OFFERING)
    world = {"stubs": {"pay": {"returns": "refund"}}, "unstubbed": "refuse_effects"}
    write_jsonl(bot.root / "golden.jsonl", [CASES[0] | world])
    assert cli("accept", cwd=bot.root).returncode == 0
    bot.commit()
    edit(bot, "bot.py", "[pay, pad]", "[pad]")
    edit(bot, "bot.py", "hello", "hi")

    ((edits, cases),) = told(blame(old))
    assert ([new for *_, new in edits], cases) == (["TOOLS = [pad]"], ["refund"])
    assert "TOOLS = [pay, pad]" in cli("fix", old, cwd=bot.root).stdout


def test_a_look_up_that_is_no_longer_listed_is_named_as_why_nothing_is_blamed(bot):
    settings = (bot.root / "ageval.toml").read_text(encoding="utf-8")
    bot.put("ageval.toml", f'read_only_tools = ["get_label"]\n{settings}')
    source = OFFERING.replace('raise RuntimeError("really paid")', 'return "refund"')
    bot.put("bot.py", source.replace("pay", "get_label"))
    write_jsonl(bot.root / "golden.jsonl", [CASES[0] | {"unstubbed": "refuse_effects"}])
    assert cli("accept", cwd=bot.root).returncode == 0
    bot.commit()
    edit(bot, "bot.py", "[get_label, pad]", "[pad]")
    bot.put("ageval.toml", settings)

    (note,) = blame("ageval.baseline.jsonl")["notes"]
    assert "calls get_label, which today's stubs and settings refuse" in note
    bot.put("ageval.toml", f"{note.partition('ageval.toml: ')[2]}\n{settings}")
    ((edits, _),) = told(blame("ageval.baseline.jsonl"))
    assert [new for *_, new in edits] == ["TOOLS = [pad]"]


def test_a_version_that_cannot_run_is_not_said_to_pass(bot):
    edit(bot, "rules/all.md", " Know refund.", "")
    edit(bot, "bot.py", 'SAID = "hello"', f"assert Path.cwd() == Path({str(bot.root)!r})")
    found = blame()
    assert found["unexplained"] == ["refund"]
    (note,) = found["notes"]
    assert note.startswith("A version could not be run.") and "AssertionError" in note


REFUNDING = """
    import os
    from langchain_core.tools import tool
    PRICE = 79

    @tool
    def refund(cents: int):
        "Pay back."
        paid = cents
        # It goes to the bank.
        print(paid, file=open(os.environ["LEDGER"], "a"))
        return "refund"

    def answer(text):
        label = refund.invoke({"cents": PRICE * 100})
        # The tool's reply is the label.
        return {"label": label}
"""


@pytest.fixture
def ledger(bot, tmp_path, monkeypatch):
    bot.put("bot.py", REFUNDING)
    write_jsonl(bot.root / "golden.jsonl", [CASES[0] | {"critical": True}])
    bot.commit()
    monkeypatch.setenv("LEDGER", str(tmp_path / "ledger"))
    return lambda: set((tmp_path / "ledger").read_text().split())


def test_a_mix_makes_no_effect_that_neither_version_made_without_consent(bot, ledger):
    edit(bot, "bot.py", "PRICE = 79", "PRICE = 7900")
    edit(bot, "bot.py", "PRICE * 100", "PRICE")
    edit(bot, "bot.py", ": label}", ": label.upper()}")
    found = blame()
    assert [[each[1] for each in edits] for edits, _ in told(found)] == [[16]]
    assert ledger() == {"7900"}
    assert "--live-tools" in found["notes"][0] and '= ["refund"]' not in found["notes"][0]
    cli("blame", "--live-tools", cwd=bot.root, status=1)
    assert ledger() > {"7900"}


@pytest.mark.parametrize("is_committed", [False, True])
def test_half_of_an_edited_tool_never_runs_and_the_whole_is_proven(bot, ledger, is_committed):
    bot.git("switch", "-qc", "work")
    edit(bot, "bot.py", 'return "refund"', 'return "other"')
    if is_committed:  # so this half may run, and the other may not
        bot.commit()
    edit(bot, "bot.py", "paid = cents", "paid = cents / 100")
    edit(bot, "bot.py", "print(paid,", "print(round(paid * 100),")
    edit(bot, "bot.py", "is the label", "says it")
    ((edits, _),) = told(blame())
    assert ([each[1] for each in edits], ledger()) == ([8, 10, 11], {"7900"})


def test_a_tool_that_only_declares_another_result_is_still_code_that_somebody_wrote(bot, ledger):
    edit(bot, "bot.py", "cents: int):", "cents: int) -> str:")
    edit(bot, "bot.py", 'return "refund"', 'return "other"')
    ((edits, _),) = told(blame())
    assert ([each[1] for each in edits], ledger()) == ([11], {"7900"})


def test_a_changed_effect_is_blamed_where_no_check_broke(bot, ledger):
    edit(bot, "bot.py", "PRICE = 79", "PRICE = 80")
    edit(bot, "bot.py", "is the label", "says it")
    assert told(blame()) == [([("bot.py", 3, "PRICE = 79", "PRICE = 80")], ["refund"])]
    assert ledger() == {"7900", "8000"}


def test_a_lost_check_is_blamed_in_a_case_that_was_failing_another(bot):
    edit(bot, "rules/all.md", " Know refund.", "")
    edit(bot, "bot.py", "hello", "hi")
    failing = CASES[0] | {"checks": [{"contains": "sorry"}]}
    assert told(blame(cases=[failing])) == [([("rules/all.md", 2, "Know refund.", "")], ["refund"])]


def test_a_cache_that_an_earlier_run_filled_answers_for_no_mix(bot):
    source = """
        from pathlib import Path
        TIMES = 1
        def answer(_):
            text = Path("docs.txt").read_text()
            cached = Path("cache", text.replace(" ", "-"))
            if not cached.exists():
                cached.write_text(text.split()[0] * TIMES)
            return {"label": cached.read_text()}
    """
    bot.put("bot.py", source)
    bot.put("docs.txt", "refund teh lamp")
    bot.put(".gitignore", "cache/")
    bot.commit()
    edit(bot, "bot.py", "TIMES = 1", "TIMES = 2")
    edit(bot, "docs.txt", "teh", "the")
    left = bot.put("cache/refund-the-lamp", "refundrefund")
    found = blame(cases=[CASES[0] | {"critical": True}])
    assert told(found) == [([("bot.py", 2, "TIMES = 1", "TIMES = 2")], ["refund"])]
    assert list(left.parent.iterdir()) == [left]


def test_no_report_shows_a_secret_of_an_edit(bot):
    bot.put("db.yaml", "password: OldHorse\n")
    edit(bot, "bot.py", '"Refuse." not in rules', '"Old" in Path("db.yaml").read_text()')
    bot.commit()
    edit(bot, "db.yaml", "Old", "New")
    names = ["b.md", "b.html", "b.json"]
    done = cli("blame", *(f"--report={name}" for name in names), cwd=bot.root, status=1)
    for report in (done.stdout, *((bot.root / name).read_text() for name in names)):
        assert "password: " in report and "Horse" not in report
