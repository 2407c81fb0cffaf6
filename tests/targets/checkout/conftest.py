import subprocess

import pytest

import ageval
from tests.support import write

CASES = [{"id": "refund", "input": "refund", "expect": {"label": "right"}}]


class Repo:
    """A repository whose target answers with an expression."""

    def __init__(self, root):
        self.root = root
        self.is_critical = True  # such a case needs no reruns, each of which starts two processes
        root.mkdir(parents=True)
        self.git("init", "-q", "-b", "main")

    def git(self, *arguments):
        settings = ("user.name=test", "user.email=test@example.com", "protocol.file.allow=always")
        options = [word for each in settings for word in ("-c", each)]
        return subprocess.check_output(["git", *options, *arguments], cwd=self.root, text=True)

    def put(self, name, text):
        return write(self.root / name, text)

    def answer(self, expression):
        imports = "import os, subprocess, sys\nfrom pathlib import Path\n"
        self.put("bot.py", f"{imports}def answer(_): return {{'label': {expression}}}\n")

    def commit(self):
        self.git("add", "-A")
        self.git("commit", "-qm", "a version")

    def diff(self, target="bot.py:answer"):
        return ageval.diff(f"{target}@main", target, [CASES[0] | {"critical": self.is_critical}])


@pytest.fixture
def repo(tmp_path, monkeypatch):
    made = Repo(tmp_path / "work" / "shop")
    monkeypatch.chdir(made.root)
    return made
