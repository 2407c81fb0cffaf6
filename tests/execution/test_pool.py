import json
import signal

import pytest

from tests.execution.subject import (
    RUN,
    TARGET,
    assert_all_end,
    commit,
    edit,
    eventually,
    launch,
    log,
    project,
    started,
    statuses,
    stored,
)
from tests.support import cli, cli_json


def test_results_and_order_are_the_same_however_cases_are_spread(tmp_path):
    project(tmp_path, "slow", "noise", "raise", "exit", "slow", "fine")
    alone = cli_json(*RUN, cwd=tmp_path)["cases"]
    assert [case["status"] for case in alone] == ["pass", "pass", "error", "error", "pass", "pass"]
    assert cli_json(*RUN, "--concurrency", 4, cwd=tmp_path)["cases"] == alone
    done = cli(*RUN, "--workers", 2, "--concurrency", 2, "--format", "json", cwd=tmp_path)
    assert json.loads(done.stdout)["cases"] == alone
    assert "noise from print" in done.stderr and "noise from native code" in done.stderr
    assert len({pid for _, pid in log(tmp_path, "started")[-6:]}) == 2
    assert len(log(tmp_path, "loaded")) == len(log(tmp_path, "exited")) == 4
    assert_all_end(tmp_path)


def test_a_worker_that_dies_hangs_or_freezes_costs_only_its_attempt(tmp_path):
    project(tmp_path, "freeze", "catch_for_ever", "die", "spawn", "fine", "fine")
    report = cli_json(*RUN, "--workers", 2, "--timeout", 1, "--out", "run", cwd=tmp_path, status=3)
    assert statuses(report) == ["unscored"] * 4 + ["pass"] * 2
    assert sorted(started(tmp_path)) == list(range(6))
    causes = {
        each["case"]: each.get("error", {}).get("message") for each in stored(tmp_path / "run")
    }
    assert causes["c0"] == causes["c1"] == causes["c3"] == "timed out after 1 s"
    assert causes["c2"] == "its worker process died with status 7"
    assert_all_end(tmp_path)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_no_process_outlives_a_run_that_is_stopped(tmp_path, stop):
    project(tmp_path, "spawn")
    process = launch(*RUN, "--workers", 1, cwd=tmp_path)
    eventually(lambda: log(tmp_path, "child"))
    process.send_signal(stop)
    assert "Traceback" not in process.communicate(timeout=60)[1]
    assert_all_end(tmp_path)


def test_a_stopped_run_at_a_ref_tears_down_and_leaves_no_checkout(tmp_path):
    folder, scratch = project(tmp_path / "project", "await"), tmp_path / "scratch"
    scratch.mkdir()
    edit(folder, "HERE = Path(__file__).parent", f"HERE = Path({str(folder)!r})")
    edit(folder, "await asyncio.Event", "note('waiting'); await asyncio.Event")
    commit(folder)
    process = launch("run", "agent.py:managed@HEAD", *RUN[2:], cwd=folder, TMPDIR=str(scratch))
    eventually(lambda: log(folder, "waiting"))
    assert list(scratch.iterdir())
    process.terminate()
    process.communicate(timeout=60)
    assert process.returncode == 130
    assert log(folder, "closed") and not list(scratch.iterdir())


def test_a_new_worker_never_brings_edited_code_into_a_run(tmp_path):
    project(tmp_path, "gate", "die", "fine")
    process = launch(*RUN, "--workers", 1, cwd=tmp_path)
    eventually(lambda: started(tmp_path))
    edit(tmp_path, "OFFSET = 0", "OFFSET = 1")
    (tmp_path / "open").touch()
    assert f"The code of {TARGET} changed during the run" in process.communicate(timeout=60)[1]
    assert (process.returncode, started(tmp_path)) == (2, [0, 1])


def test_a_target_that_kills_its_worker_as_it_loads_is_bad_input(tmp_path):
    edit(project(tmp_path, "fine"), "OFFSET = 0", "os._exit(9)")
    done = cli(*RUN, "--workers", 1, cwd=tmp_path, status=2)
    assert f"Loading {TARGET} failed: its worker process died with status 9" in done.stderr
