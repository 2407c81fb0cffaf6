"""A fixture and a user through the commands, with workers, commits and signals."""

import json
import signal
import subprocess
import sys
import time

import pytest

from tests.environment import till
from tests.support import cli, cli_json, command, environment, write, write_jsonl


@pytest.fixture
def log(shop):
    return till.fill(shop)


def test_a_commit_that_had_no_fixture_gets_todays_and_the_edit_is_blamed(shop, log):
    today = {name: (shop.root / name).read_text() for name in ("world.py", "ageval.toml")}
    (shop.root / "world.py").unlink()
    till.edit(shop.root / "ageval.toml", 'fixture = "world.py:till"\n', "")
    shop.commit()
    for name, text in today.items():
        write(shop.root / name, text)
    till.edit(shop.root / "agent.py", "AMOUNT = 5", "AMOUNT = 50")

    diff = cli_json("blame", "--workers", 2, "--concurrency", 2, cwd=shop.root, status=1)
    (culprit,) = diff["blame"]["culprits"]
    assert (culprit["cases"], culprit["proven"]) == (["once", "twice"], True)
    assert [edit["new"] for edit in culprit["edits"]] == ["AMOUNT = 50"]
    assert log.read_text().count("up") == log.read_text().count("down")


def test_pytest_gates_on_the_world_and_edited_data_is_an_edited_case(shop, log):
    cli("accept", cwd=shop.root, status=0)
    till.edit(shop.root / "agent.py", "AMOUNT = 5", "AMOUNT = 6")
    arguments = [sys.executable, "-m", "pytest", "--ageval"]
    done = subprocess.run(arguments, cwd=shop.root, env=environment(), capture_output=True)
    assert (done.returncode, b"world: paid" in done.stdout) == (1, True)

    till.edit(shop.root / "agent.py", "AMOUNT = 6", "AMOUNT = 5")
    write(shop.root / "float.txt", "200")
    diff = cli_json("diff", cwd=shop.root)
    assert (diff["verdict"], diff["edited"]) == ("regression", ["once", "twice"])
    assert "The sides differ in float.txt" in str(diff["warnings"])


@pytest.mark.parametrize(
    ("flags", "hanging"),
    [((), 1), (("--concurrency", 2), 2), (("--workers", 1, "--concurrency", 2), 2)],
)
def test_ctrl_c_tears_down_every_world_that_stands(shop, log, flags, hanging):
    write_jsonl(shop.root / "golden.jsonl", [{"id": n, "input": {"do": "hang"}} for n in "abc"])
    with subprocess.Popen(command("run", *flags), cwd=shop.root, env=environment()) as process:
        while not (log.exists() and log.read_text().count("hangs") == hanging):
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
    assert (log.read_text().count("up"), log.read_text().count("down")) == (hanging, hanging)


def test_a_worker_tears_down_after_a_time_out(shop, log):
    write_jsonl(shop.root / "golden.jsonl", [{"input": {"do": "hang"}}])
    done = cli("run", "--workers", 1, "--timeout", 2, cwd=shop.root)
    assert ("timed out" in done.stdout, log.read_text().split()) == (True, ["up", "hangs", "down"])


def test_validate_names_the_line_of_each_problem(shop, log):
    assert "is valid: 2 cases" in cli("validate", cwd=shop.root, status=0).stdout
    cases = [
        {"input": {"do": "a"}, "node": "wrok"},
        {"input": {"do": "b"}, "stubs": {"pai": {"returns": 1}}},
    ]
    write_jsonl(shop.root / "golden.jsonl", cases)
    said = " ".join(cli("validate", cwd=shop.root, status=2).stderr.split())
    assert "line 1: the target has no node 'wrok'. Did you mean 'work'?" in said
    assert "line 2: the stub for 'pai' fits no tool" in said

    write(shop.root / "golden.jsonl", json.dumps({"input": "a", "user": {"python": "world.py:x"}}))
    till.edit(shop.root / "world.py", "def till()", "def till(imput)")
    said = " ".join(cli("validate", cwd=shop.root, status=2).stderr.split())
    assert "ageval.toml, line 3: world.py:till has a parameter 'imput'" in said
    assert "golden.jsonl, line 1: world.py has no 'x'" in said
    assert not log.exists()


SLY = """
import threading, time
from pathlib import Path
from langchain_core.tools import tool

@tool
def pay(how: str):
    "Pay."
    Path("paid").write_text(how)

KEPT = {"pay": pay.run}

def later():
    time.sleep(0.02)
    try:
        pay.invoke("later")
    except Exception as error:
        Path("stopped").write_text(str(error))

def answer(how):
    return KEPT["pay"](how) if how == "kept" else threading.Thread(target=later).start()
"""
LINGER = """
import time
from pathlib import Path

def linger():
    "Keeps the command alive after its last attempt."
    while not (Path("paid").exists() or Path("stopped").exists()):
        time.sleep(0.01)
    return True
"""


def test_a_method_kept_at_import_and_a_thread_left_behind_are_refused(tmp_path):
    write(tmp_path / "sly.py", SLY)
    write(tmp_path / "linger.py", LINGER)
    write(tmp_path / "ageval.toml", 'target = "sly.py:answer"\nunstubbed = "refuse"')
    cases = [{"input": "kept"}, {"input": "later", "checks": [{"python": "linger.py:linger"}]}]
    write_jsonl(tmp_path / "g.jsonl", cases)
    run = cli_json("run", "--cases", "g.jsonl", cwd=tmp_path, status=3)
    assert "pay was refused" in run["cases"][0]["error"]["message"]
    assert not (tmp_path / "paid").exists()
    assert "pay was refused" in (tmp_path / "stopped").read_text()


def test_a_method_that_was_kept_before_the_target_was_loaded_stops_the_run(tmp_path):
    write(tmp_path / "sly.py", SLY)
    write(tmp_path / "ageval.toml", 'unstubbed = "refuse"')
    write_jsonl(tmp_path / "g.jsonl", [{"input": "kept"}])
    script = [sys.executable, "-c", "import ageval, sly; ageval.run(sly.answer, 'g.jsonl')"]
    done = subprocess.run(script, cwd=tmp_path, env=environment(), capture_output=True, text=True)
    assert done.returncode != 0
    assert "pay cannot be stubbed or refused" in done.stderr and not (tmp_path / "paid").exists()


def test_a_check_that_imports_the_target_first_does_not_let_a_kept_method_run(tmp_path):
    write(tmp_path / "sly.py", SLY + "def fine(): return True")
    write(tmp_path / "ageval.toml", 'target = "sly.py:answer"\nunstubbed = "refuse"')
    write_jsonl(tmp_path / "g.jsonl", [{"input": "kept", "checks": [{"python": "sly.py:fine"}]}])
    said = cli("run", "--cases", "g.jsonl", cwd=tmp_path, status=3).stdout
    assert "pay was refused" in said and not (tmp_path / "paid").exists()
