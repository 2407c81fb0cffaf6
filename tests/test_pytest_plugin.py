import subprocess
import sys

import pytest

from tests.support import cli, environment, write


def pytest_in(shop, *arguments):
    command = [sys.executable, "-m", "pytest", "-rA", *arguments]
    return subprocess.run(command, cwd=shop.root, env=environment(), capture_output=True, text=True)


def test_each_case_is_a_test_against_the_baseline(shop):
    write(shop.root / "test_own.py", "def test_own(): pass")
    cli("accept", cwd=shop.root, status=0)
    before = pytest_in(shop, "--ageval")
    assert before.returncode == 0, before.stdout
    assert "5 passed, 1 xfailed" in before.stdout
    assert "XFAIL ageval::case[back]" in before.stdout

    shop.edit()
    after = pytest_in(shop, "--ageval", "-n", "2")
    assert after.returncode == 1
    assert "2 failed, 4 passed" in after.stdout
    assert "label: expected refund, got shipping" in after.stdout
    assert "after triage: refund → shipping" in after.stdout
    assert len(list((shop.root / ".ageval" / "runs").iterdir())) == 3

    assert "1 passed, 5 deselected" in pytest_in(shop, "--ageval", "-k", "late").stdout


@pytest.mark.parametrize(
    ("gone", "message"), [("agent.py", "There is no baseline"), ("golden.jsonl", "golden.jsonl")]
)
def test_what_keeps_the_diff_from_running_fails(shop, gone, message):
    (shop.root / gone).unlink()
    done = pytest_in(shop, "--ageval")
    assert done.returncode in (1, 2)
    assert message in done.stdout


def test_without_the_flag_nothing_is_loaded(shop):
    write(
        shop.root / "test_own.py",
        """
        import sys
        def test_own():
            ours = {name for name in sys.modules if name.startswith("ageval")}
            assert ours == {"ageval", "ageval.pytest_plugin"}
        """,
    )
    done = pytest_in(shop)
    assert "1 passed" in done.stdout, done.stdout


def test_last_failed_reruns_the_cases_that_failed(shop):
    shop.cases[0]["id"] = "fee [a::b]"
    shop.save_cases()
    write(shop.root / "test_own.py", "def test_own(): assert False")
    cli("accept", cwd=shop.root, status=0)
    shop.edit()
    assert "2 failed" in pytest_in(shop, "--ageval", "-k", "fee or own").stdout
    write(shop.root / "test_own.py", "def test_own(): pass")
    again = pytest_in(shop, "--ageval", "--lf")
    assert again.returncode == 1
    assert "FAILED ageval::case[fee [a::b]]" in again.stdout
    assert "1 failed, 1 passed" in again.stdout
