"""Sides and reruns share no state."""

import subprocess
import sys

import pytest

import ageval
from tests.support import cli, cli_json, write, write_jsonl

CASES = [{"id": name, "input": name, "expect": {"label": name}} for name in ("hello", "refund")]
BOTS = """
    SEEN = {}
    def right(text):
        return {"label": text}
    def cold(text):
        label = SEEN.get(text, "hello")
        SEEN[text] = text
        return {"label": label}
    def leaky(text):
        return {"label": SEEN.setdefault("first", text)}
    def trailing(text):
        last, SEEN["last"] = SEEN.get("last"), text
        return {"label": last if last == "hello" else text}
    def lazy(config):
        model = SEEN.setdefault("model", config["configurable"].get("model", "large"))
        return lambda text: {"label": text if model == "large" else "hello"}
    def unordered(text):
        return {"label": text if text == "hello" else next(iter({"refund", "shipping"}))}
"""


@pytest.fixture(autouse=True)
def bots(tmp_path, monkeypatch):
    write(tmp_path / "bots.py", BOTS)
    write_jsonl(tmp_path / "golden.jsonl", CASES)
    monkeypatch.chdir(tmp_path)


def test_two_settings_of_one_graph_share_no_globals(tmp_path):
    settings = """
        targets.agent = { graph = "bots.py:lazy" }
        targets.small = { graph = "bots.py:lazy", config = { configurable = { model = "small" } } }
    """
    write(tmp_path / "ageval.toml", settings)
    assert ageval.diff("agent", "small", CASES).broken == ["refund"]


def baseline():
    run = ageval.run("bots.py:right", CASES)
    run.manifest.hash_seed = "1"
    return run


@pytest.mark.parametrize(
    ("bot", "trials"), [("cold", 1), ("cold", 3), ("leaky", 1), ("trailing", 1)]
)
def test_a_break_that_depends_on_what_ran_before_is_not_flaky(bot, trials):
    diff = ageval.diff(baseline(), f"bots.py:{bot}", CASES, trials=trials)
    assert (diff.verdict, diff.broken, diff.flaky) == ("regression", ["refund"], [])
    assert ("keeps state" in " ".join(diff.warnings)) == ((bot, trials) != ("cold", 1))


def test_an_object_cannot_be_started_afresh_and_the_diff_says_so(tmp_path):
    bots = {}
    exec((tmp_path / "bots.py").read_text(), bots)
    diff = ageval.diff(bots["right"], bots["cold"], CASES)
    assert (diff.verdict, diff.reasons) == ("inconclusive", ["unfaithful"])
    assert "each rerun gets a new process" in diff.findings[0].text


def test_the_order_of_a_set_is_no_regression(tmp_path):
    def first_under(seed):
        program = [sys.executable, "-S", "-c", "print(next(iter({'refund', 'shipping'})))"]
        return subprocess.check_output(program, env={"PYTHONHASHSEED": seed}, text=True).strip()

    seeds = {first_under(str(seed)): str(seed) for seed in range(1, 12)}
    flags = ("bots.py:unordered", "--cases", "golden.jsonl")
    cli("accept", *flags, "--trials", 3, cwd=tmp_path, status=0, PYTHONHASHSEED=seeds["refund"])
    diff = cli_json("diff", *flags, "--reruns", 3, cwd=tmp_path, PYTHONHASHSEED=seeds["shipping"])
    assert (diff["broken"], diff["flaky"] + diff["unconfirmed"]) == ([], ["refund"])


def test_a_seed_that_alone_gives_another_order_is_not_taken_for_state(tmp_path):
    seeded = """
        import os
        def answer(text):
            return {"label": "hello" if os.environ["PYTHONHASHSEED"] == "7" else text}
    """
    write(tmp_path / "seeded.py", seeded)
    flags = ("seeded.py:answer", "--cases", "golden.jsonl")
    cli("accept", *flags, "--trials", 3, cwd=tmp_path, status=0, PYTHONHASHSEED="1")
    diff = cli_json("diff", *flags, cwd=tmp_path, status=0, PYTHONHASHSEED="7")
    assert (diff["flaky"], diff["warnings"]) == (["refund"], [])


@pytest.mark.parametrize(("seed", "pooled"), [("1", True), (None, False)])
def test_cases_are_pooled_only_if_the_old_order_of_sets_is_known(tmp_path, seed, pooled):
    asking = """
        from langchain_core.language_models import FakeListChatModel
        def ask(n):
            return {"ok": bool(FakeListChatModel(responses=["scripted"]).invoke("hi"))}
        def worse(n):
            return {"ok": ask(n)["ok"] and n >= 4}
    """
    write(tmp_path / "asking.py", asking)
    cases = [{"id": str(n), "input": n, "expect": {"ok": True}} for n in range(20)]
    old = ageval.run("asking.py:ask", cases, trials=3)
    old.manifest.hash_seed = seed
    diff = ageval.diff(old, "asking.py:worse", cases)
    assert diff.broken == list("0123")
    assert (len(diff.new.result("0").attempts) == 3) == pooled
