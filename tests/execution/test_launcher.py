"""Children are forked from one launcher, or spawned, and cannot tell the difference."""

import os
import re
import signal
import subprocess
import sys

import pytest

import ageval
from ageval.execution import launcher
from tests.execution.subject import RUN, TARGET, assert_all_end, eventually, log, project
from tests.support import OLD_LANGGRAPH, cli, environment, write

linux_only = pytest.mark.skipif(not launcher.CAN_FORK, reason="only Linux has a launcher")
both_ways = pytest.mark.parametrize("forks", [pytest.param(True, marks=linux_only), False])

REPORTER = """
    import os, random, sys
    import own_module

    def parent_of(pid):
        return int(open(f"/proc/{pid}/stat").read().rpartition(")")[2].split()[1])

    def report(_):
        print("printed in", own_module.NAME)
        return {
            "cwd": os.getcwd(),
            "variables": sorted(name for name in os.environ if name.startswith("ONLY_IN_")),
            "module": own_module.NAME,
            "dice": random.random(),
            "parent": os.getppid(),
            "launcher": parent_of(os.getppid()) if os.path.exists("/proc") else None,
        }
"""
WITHOUT_FORK = "from ageval.execution import launcher; launcher.CAN_FORK = False"
MAIN = "from ageval.cli import main; main()"


def output_of(target):
    (result,) = ageval.run(target, [{"input": "x"}]).results()
    return result.typical.output


@both_ways
def test_each_child_has_its_own_projects_folder_variables_path_and_streams(
    tmp_path, monkeypatch, capfd, forks
):
    monkeypatch.setattr(launcher, "CAN_FORK", forks)
    outputs = []
    for name in ("A", "B"):
        write(tmp_path / name / "bot.py", REPORTER)
        write(tmp_path / f"library of {name}" / "own_module.py", f"NAME = {name!r}")
        with monkeypatch.context() as patch:
            patch.chdir(tmp_path / name)
            patch.setenv(f"ONLY_IN_{name}", "1")
            patch.syspath_prepend(tmp_path / f"library of {name}")
            outputs.append(output := output_of("bot.py:report"))
        assert output["cwd"] == str(tmp_path / name)
        assert (output["variables"], output["module"]) == ([f"ONLY_IN_{name}"], name)
        assert capfd.readouterr().out == f"printed in {name}\n"
    first, second = outputs
    assert first["dice"] != second["dice"]
    assert (first["parent"] == os.getpid()) == (not forks)
    if forks:
        assert first["launcher"] == second["launcher"]


@linux_only
def test_a_launcher_is_replaced_if_it_dies_or_a_variable_is_read_on_import(tmp_path, monkeypatch):
    write(tmp_path / "bot.py", REPORTER)
    write(tmp_path / "own_module.py", "NAME = 'A'")
    monkeypatch.chdir(tmp_path)
    usual = output_of("bot.py:report")["launcher"]
    monkeypatch.setenv("LANGGRAPH_DEFAULT_RECURSION_LIMIT", "77")
    other = output_of("bot.py:report")["launcher"]
    assert other != usual
    os.kill(other, signal.SIGKILL)
    os.waitid(os.P_PID, other, os.WEXITED | os.WNOWAIT)
    assert output_of("bot.py:report")["launcher"] not in (usual, other)


@both_ways
@pytest.mark.skipif(OLD_LANGGRAPH, reason="it does not read this variable")
def test_langgraph_reads_each_versions_own_variables_as_it_is_imported(shop, monkeypatch, forks):
    monkeypatch.setattr(launcher, "CAN_FORK", forks)
    write(shop.root / ".env", "LANGGRAPH_DEFAULT_RECURSION_LIMIT=50")
    shop.commit()
    write(shop.root / ".env", "LANGGRAPH_DEFAULT_RECURSION_LIMIT=1")
    report = cli("diff", "agent.py:graph@HEAD", cwd=shop.root, status=1).stdout
    assert "4 broken" in report and "Recursion limit of 1" in report


@both_ways
def test_a_target_can_read_a_file_that_is_named_by_descriptor(tmp_path, monkeypatch, forks):
    monkeypatch.setattr(launcher, "CAN_FORK", forks)
    monkeypatch.chdir(tmp_path)
    with write(tmp_path / "prompt.txt", "Be brief.").open() as file:
        os.set_inheritable(file.fileno(), True)
        write(tmp_path / "bot.py", f"def read(_): return open('/dev/fd/{file.fileno()}').read()")
        assert output_of("bot.py:read") == "Be brief."


@linux_only
def test_a_diff_against_a_ref_imports_langgraph_once_unless_it_may_rerun(shop):
    shop.commit()
    arguments = ("diff", f"{TARGET}@HEAD", "--reruns", "0")
    done = cli(*arguments, cwd=shop.root, status=0, PYTHONPROFILEIMPORTTIME="1")
    for module in ("langgraph.graph.state", "langchain_core", "langsmith"):
        assert len(re.findall(rf"\| +{module}$", done.stderr, re.MULTILINE)) == 1


LOGGING_LIBRARY = """
    import os
    with open(os.environ["IMPORT_LOG"], "a") as log:
        print(os.environ["PYTHONHASHSEED"], file=log)
"""
WAITS_FOR_LAUNCHERS = """
    import os, time
    import deepagents

    while len(open(os.environ["IMPORT_LOG"]).readlines()) < 3:
        time.sleep(0.05)

    def right(text): return {"said": text}
    def wrong(text): return {"said": "no"}
"""


@linux_only
@pytest.mark.skipif(os.cpu_count() == 1, reason="nothing is imported ahead on one core")
def test_the_launchers_of_a_diff_import_a_library_once_each_while_the_first_side_loads(tmp_path):
    write(tmp_path / "site-packages" / "deepagents.py", LOGGING_LIBRARY)
    write(tmp_path / "bot.py", WAITS_FOR_LAUNCHERS)
    write(tmp_path / "golden.jsonl", '{"input": "yes", "expect": {"said": "yes"}}')
    path = os.pathsep.join([str(tmp_path / "site-packages"), environment()["PYTHONPATH"]])
    variables = {"PYTHONPATH": path, "IMPORT_LOG": str(tmp_path / "log")}
    arguments = ("diff", "bot.py:right", "bot.py:wrong", "--cases", "golden.jsonl")
    done = cli(*arguments, cwd=tmp_path, status=1, **variables)
    assert "1 broken" in done.stdout
    # The first child, its launcher, and the launcher of the second round of reruns. That of the
    # third round is not needed, and is stopped wherever it has got to.
    seeds = sorted((tmp_path / "log").read_text().split())
    assert seeds in (["1", "1", "1001"], ["1", "1", "1001", "1002"])


def test_without_fork_a_child_that_dies_or_hangs_costs_only_its_attempt(tmp_path, monkeypatch):
    monkeypatch.setattr(launcher, "CAN_FORK", False)
    monkeypatch.chdir(project(tmp_path, "die", "spawn", "fine"))
    results = list(ageval.run(TARGET, "cases.jsonl", timeout=2).results())
    assert [result.status for result in results] == ["unscored", "unscored", "pass"]
    assert results[0].typical.error.message == "its worker process died with status 7"
    assert_all_end(tmp_path)


def test_without_fork_no_process_outlives_a_command_that_is_killed(tmp_path):
    project(tmp_path, "spawn")
    program = [sys.executable, "-c", f"{WITHOUT_FORK}; {MAIN}", *RUN]
    with subprocess.Popen(program, cwd=tmp_path, env=environment()) as process:
        eventually(lambda: log(tmp_path, "child"))
        process.kill()
    assert_all_end(tmp_path)


@pytest.mark.parametrize("module", ["diff", "blame", "fix", "shrink", "mutate", "stress", "runs"])
def test_a_command_that_runs_children_does_not_import_langchain_itself(module):
    program = f"import sys, ageval.cli.{module}, ageval.execution.session; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], env=environment(), text=True)
    assert [name for name in modules.split() if name.startswith(("langchain", "langgraph"))] == []


@linux_only
@pytest.mark.parametrize(
    ("words", "starts"),
    [
        ("diff agent@main", True),
        ("diff ageval.baseline.jsonl@main", True),
        ("diff agent@main --dry-run", False),
        ("diff ageval.baseline.jsonl 20260102-030405-abcdef", False),
        ("compare 20260102-030405-abcdef agent", True),
        ("accept", True),
        ("accept 20260102-030405-abcdef", False),
        ("show", False),
    ],
)
def test_only_a_command_that_may_need_children_starts_a_launcher_early(tmp_path, words, starts):
    spy = "from ageval.execution import launcher; launcher.start_launcher = lambda: print('early')"
    program = [sys.executable, "-c", f"{spy}; {MAIN}", *words.split()]
    done = subprocess.run(program, cwd=tmp_path, env=environment(), capture_output=True, text=True)
    assert done.stdout.startswith("early") == starts
