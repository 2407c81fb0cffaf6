"""Whatever a target does to its process, the command's results stay true."""

import pytest

from tests.support import cli, cli_json, write, write_jsonl

CASES = ("--cases", "golden.jsonl")


@pytest.fixture
def bot(tmp_path):
    write_jsonl(tmp_path / "golden.jsonl", [{"input": text} for text in ("a", "b")])
    return lambda source, name="bot.py": write(tmp_path / name, source)


@pytest.mark.parametrize("exit", ["os._exit(0)", "ctypes.CDLL(None).exit(0)"])
def test_a_target_that_ends_the_process_is_no_pass(bot, tmp_path, exit):
    bot(f"import ctypes, os\ndef old(x): return x\ndef new(x): {exit}")
    report = cli_json("diff", "bot.py:old", "bot.py:new", *CASES, cwd=tmp_path, status=3)
    assert "its worker process died with status 0" in str(report)


def test_other_commands_that_run_a_target_notice_that_too(bot, tmp_path):
    bot("import os\ndef f(x): os._exit(0)")
    cli("compare", "bot.py:f", "bot.py:f", *CASES, cwd=tmp_path, status=3)
    done = cli("mutate", "bot.py:f", *CASES, cwd=tmp_path, status=2)
    assert "its worker process died with status 0" in done.stderr


def test_a_forked_child_does_not_go_on_with_the_run(bot, tmp_path):
    source = """
        import os, sys
        def answer(text):
            print(text, file=open("sent.log", "a"), flush=True)
            if (child := os.fork()) == 0:
                sys.exit(5)
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    """
    bot(source)
    report = cli_json("run", "bot.py:answer", *CASES, cwd=tmp_path, status=0)
    assert [case["output"] for case in report["cases"]] == [5, 5]
    assert (tmp_path / "sent.log").read_text() == "a\nb\n"


def test_a_target_that_changes_directory_moves_no_file(bot, tmp_path):
    bot("import os\nos.chdir(os.path.dirname(__file__))\ndef answer(x): return x", "app/bot.py")
    files = ("--report", "a.xml", "--out", "out", "--record", "calls.jsonl")
    cli("run", "app/bot.py:answer", *CASES, *files, cwd=tmp_path, status=0)
    assert all((tmp_path / name).exists() for name in ("a.xml", "out/run.json", "calls.jsonl"))
    assert [each.name for each in (tmp_path / "app").iterdir()] == ["bot.py"]


def test_a_set_has_one_order_on_both_sides(bot, tmp_path):
    bot("def answer(x): return {'order': list(set('abcdefghijklmnop'))}")
    flags = ("run", "bot.py:answer", *CASES)
    alone, apart = (cli_json(*flags, *more, cwd=tmp_path) for more in ((), ("--workers", 1)))
    assert alone["cases"] == apart["cases"]
