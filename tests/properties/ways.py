"""The ways of diffing. Each starts with the old version in the project's folder."""

import json
import subprocess
from dataclasses import dataclass, field

VERDICTS = {0: "pass", 1: "regression", 3: "inconclusive"}


@dataclass
class Outcome:
    """What ageval said of an edit."""

    verdict: str
    reasons: list[str] = field(default_factory=list)
    has_baseline: bool = True
    selected: list[str] | None = None  # the ids of the cases, if not all were diffed


def diff(project, dice, *arguments):
    concurrency = dice.choice([[], [], ["--concurrency", "3"]])
    done = project.ageval("diff", *arguments, *concurrency, "--format", "json")
    return Outcome(VERDICTS[done.returncode], json.loads(done.stdout)["reasons"])


def live(project, dice):
    """Run both versions, from two folders."""
    old = project.example.old
    old.write(project.root / "before", age=60)
    project.edit()
    outcome = diff(project, dice, f"before/{old.file}:target", "agent")
    outcome.has_baseline = False
    return outcome


def baseline(project, dice):
    project.ageval("accept", *dice.choice([[], [], ["--trials", "1"]]))
    project.edit()
    return diff(project, dice)


def ref(project, dice):
    has_baseline = dice.random() < 0.3
    if has_baseline:
        project.ageval("accept")
    (project.root / ".gitignore").write_text("__pycache__/\n")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init", "-b", "main"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "1"]):
        subprocess.run([*git, *arguments], cwd=project.root, check=True, capture_output=True)
    project.edit()
    outcome = diff(project, dice, "agent@main", "agent")
    outcome.has_baseline = has_baseline
    return outcome


def workers(project, dice):
    project.ageval("accept", "--workers", "2")
    project.edit()
    return diff(project, dice, "--workers", "2")


def replay(project, dice):
    project.ageval("accept", "--trials", "5", "--record", "calls.jsonl")
    project.edit()
    return diff(project, dice, "--replay", "calls.jsonl")


def record(project, dice):
    """Diff onto a recording of the old version, which lends its replies."""
    project.ageval("accept", "--record", "calls.jsonl")
    project.edit()
    return diff(project, dice, "--record", "calls.jsonl")


def pytest(project, dice):
    project.ageval("accept")
    project.edit()
    selected, selection = None, []
    if dice.random() < 0.5:
        selected = [dice.choice(project.example.cases)["id"]]
        selection = ["-k", selected[0]]
    plugin = ["-p", "ageval.cli.pytest_plugin", "--ageval"]
    if project.run("-m", "pytest", *plugin, *selection, statuses=(0, 1)).returncode == 0:
        return Outcome("pass", selected=selected)
    report = json.loads(project.ageval("show", "--format", "json").stdout)
    verdict = "inconclusive" if report["verdict"] == "inconclusive" else "regression"
    return Outcome(verdict, report["reasons"], selected=selected)


WAYS = {way.__name__: way for way in (live, baseline, ref, workers, replay, record, pytest)}
# The cheap ways are drawn more often.
WEIGHTS = {"live": 3, "baseline": 5, "ref": 3, "workers": 2, "replay": 3, "record": 2, "pytest": 2}
