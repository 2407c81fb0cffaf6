"""Helpers that several test modules share."""

import json
import os
import subprocess
import sys
import textwrap
from importlib.metadata import version
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
OLD_LANGGRAPH = version("langgraph").startswith("0.")


def require(available, reason):
    """Skip for want of an outside part, except in CI's full run, which must have them all."""
    if available:
        return
    if os.environ.get("AGEVAL_TEST_EVERYTHING"):
        pytest.fail(f"CI must run this test, but {reason}")
    pytest.skip(reason)


def shared(relative):
    require((SHARED / relative).exists(), f"../shared/{relative} is not there")
    return SHARED / relative


def local_model_url():
    """The base URL of the real local model, which CI starts."""
    url = os.environ.get("AGEVAL_TEST_MODEL_URL")
    require(url, "AGEVAL_TEST_MODEL_URL names no local model server")
    return url


def said_by_langgraph():
    """LangGraph 0.2 warns on standard error as it is imported."""
    program = [sys.executable, "-c", "import langgraph.graph"]
    return subprocess.run(program, capture_output=True, text=True, check=True).stderr


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
    return path


def write_jsonl(path, records):
    return write(path, "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in records))


def command(*arguments):
    return [sys.executable, "-m", "ageval", *map(str, arguments)]


def environment(**extra):
    return {**os.environ, "PYTHONPATH": str(ROOT), "COLUMNS": "100", **extra}


def cli(*arguments, cwd, status=None, **env):
    """Run the real command in a process of its own. Users never see a traceback."""
    done = subprocess.run(
        command(*arguments),
        cwd=cwd,
        env=environment(**env),
        capture_output=True,
        encoding="utf-8",
        timeout=300,
    )
    assert "Traceback (most recent call last)" not in done.stderr, done.stderr
    assert status is None or done.returncode == status, done.stdout + done.stderr
    return done


def cli_json(*arguments, **options):
    return json.loads(cli(*arguments, "--format", "json", **options).stdout)
