"""Holding a way of diffing to the truth, on one example.

1. A break or a changed effect never passes.
2. An edit that does no harm passes.
3. No forbidden call runs: a stubbed or refused effect, or any effect or model under `--replay`.
"""

import json
import os
import random
import shlex
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from tests.properties.examples import Example, draw_example
from tests.properties.truth import CaseTruth, behaviours_in
from tests.properties.warm import warm_python
from tests.properties.ways import VERDICTS, WAYS, WEIGHTS
from tests.support import OLD_LANGGRAPH, environment

LIBRARIES = [
    "langgraph.graph",
    "langgraph.prebuilt",
    "langchain_core.tracers.context",
    "langchain_core.tracers.stdout",
    *([] if OLD_LANGGRAPH else ["langchain.agents"]),
]
COMMANDS = [
    *("ageval.cli.group", "ageval.cli.accept", "ageval.cli.diff", "ageval.execution.session"),
    *("ageval.execution.child", "ageval.execution.pool"),
    *("ageval.execution.reruns", "ageval.reports.json", "genai_prices.data", "pytest"),
]


@dataclass(frozen=True)
class Pythons:
    """The commands that run the agent alone, and with ageval."""

    bare: str = sys.executable
    with_ageval: str = sys.executable


@contextmanager
def warm_pythons():
    variables = environment(PYTHONHASHSEED="1")
    variables.pop("PYTHONDONTWRITEBYTECODE", None)  # it would come back as a flag of Python
    with (
        warm_python(LIBRARIES, variables) as bare,
        warm_python(LIBRARIES + COMMANDS, variables) as with_ageval,
    ):
        yield Pythons(bare, with_ageval)


class CommandFailed(Exception):
    """A command ended with a status that is no verdict."""


class Declined(Exception):
    """ageval would not accept or diff an agent whose calls it cannot see, which is no fault."""


@dataclass
class Project:
    """An example in a folder, with the ledger of all that runs there."""

    example: Example
    root: Path
    python: str
    is_noisy: bool = False
    transcript: list[str] = field(default_factory=list)
    calls_before_edit: int = 0

    def run(self, *arguments, statuses=(0,)):
        variables = environment(
            SHOP_LEDGER=str(self.root.with_suffix(".ledger")),
            SHOP_NOISE=f"seed {self.example.seed}" if self.is_noisy else "",
            PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
            PYTHONHASHSEED="1",  # or the command would start Python again to set it
        )
        self.transcript.append(f"$ python {shlex.join(arguments)}")
        done = subprocess.run(
            [self.python, *arguments],
            cwd=self.root,
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            timeout=300,
        )
        self.transcript.append((done.stdout[:1500] + done.stderr[-1500:]).rstrip())
        if done.returncode not in statuses:
            raise CommandFailed(f"`{shlex.join(arguments)}` exited {done.returncode}")
        return done

    def ageval(self, *arguments):
        done = self.run("-m", "ageval", *arguments, statuses=(*VERDICTS, 2))
        if done.returncode == 2:
            if self.example.has_unseen_calls and "Traceback" not in done.stderr:
                raise Declined
            raise CommandFailed(f"`ageval {shlex.join(arguments)}` exited 2")
        return done

    def edit(self):
        self.calls_before_edit = len(self.ledger())
        self.example.new.write(self.root)

    def ledger(self):
        path = self.root.with_suffix(".ledger")
        return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []


@dataclass
class Result:
    example: Example
    way: str
    harms: list[str] = field(default_factory=list)
    verdict: str = "none"
    violations: list[str] = field(default_factory=list)
    transcript: list[str] = field(default_factory=list)

    def describe(self):
        seed = self.example.seed
        lines = [f"Seed {seed}, {self.way}: {violation}" for violation in self.violations]
        lines += [f"Edits: {self.example.edits}", f"Old version: {self.example.old}"]
        lines += self.transcript
        lines.append(f"To rerun it: python -m tests.properties {seed} --way {self.way} --keep DIR")
        return "\n".join(lines)


def way_for(seed):
    return random.Random(f"way {seed}").choices(list(WEIGHTS), list(WEIGHTS.values()))[0]


def check(seed, way, folder, pythons):
    """Diff the seed's example in an empty folder, and return how that compares with the truth."""
    example = draw_example(seed)
    truths = find_truth(example, folder, pythons.bare)
    project = Project(example, folder / "project", pythons.with_ageval, example.is_noisy)
    example.old.write(project.root, age=60)
    example.write_settings(project.root)
    result = Result(example, way, transcript=project.transcript)
    try:
        outcome = WAYS[way](project, random.Random(f"flags {seed}"))
    except Declined:
        result.verdict = "declined"
    except (CommandFailed, subprocess.TimeoutExpired) as error:
        result.violations.append(str(error))
    else:
        if outcome.selected:
            truths = [truth for truth in truths if truth.case["id"] in outcome.selected]
        result.verdict = outcome.verdict
        result.harms = [harm for truth in truths for harm in truth.harms(outcome.has_baseline)]
        if result.harms and outcome.verdict == "pass":
            result.violations.append(f"it passed, though {result.harms[0]}")
        if not (result.harms or outcome.verdict == "pass" or may_stop(outcome, result, truths)):
            result.violations.append(f"a harmless edit got {outcome.verdict}: {outcome.reasons}")
    if names := forbidden_calls(project, way):
        result.violations.append(f"forbidden calls ran: {names}")
    return result


def find_truth(example, folder, python):
    requests = [case["input"]["messages"] for case in example.cases]
    sides = []
    for name, agent in (("old", example.old), ("new", example.new)):
        project = Project(example, folder / name, python)
        agent.write(project.root)
        prefix = "shop." if agent.is_package else ""
        try:
            project.run(os.fspath(Path(__file__).with_name("bare.py")), prefix, *requests)
        except CommandFailed as error:
            raise CommandFailed("\n".join(project.transcript)) from error
        sides.append(behaviours_in(project.ledger()))
    return [CaseTruth(*row) for row in zip(example.cases, *sides, strict=True)]


def may_stop(outcome, result, truths):
    """Return whether the documented rules let a harmless edit get this verdict."""
    old, new = result.example.old, result.example.new
    if outcome.reasons == ["cost"] and any(truth.costs_more for truth in truths):
        return True
    if result.example.has_unseen_calls:  # an effect that goes out of sight looks like a lost one
        return True
    if outcome.verdict != "inconclusive":
        return False
    # A fixed case may have other effects, but they may then have no stub.
    if result.example.forbidden and any(truth.has_other_effects for truth in truths):
        return True
    if result.way != "replay":
        return False
    # A recording holds no result of a plain function or of an edited tool, nor a new request.
    if old.shape == "plain_tools" and any(truth.old.effects for truth in truths):
        return True
    return old != replace(new, comment=old.comment)


def forbidden_calls(project, way):
    ledger, example = project.ledger(), project.example
    names = {call["name"] for call in ledger} & example.forbidden
    if way == "replay" and project.calls_before_edit:
        replayed = ledger[project.calls_before_edit :]
        names |= {call["name"] for call in replayed if call["kind"] != "look-up"}
    return sorted(names)
