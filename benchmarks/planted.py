"""Regressions to plant in examples/support, and harmless edits to hide them among.

Any regression can be combined with any of the harmless edits: no two of them share a line.
"""

import random
import shutil
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

EXAMPLE = Path(__file__).parent.parent / "examples" / "support"
GOLDEN = EXAMPLE / "golden.yaml"
PROMPT, TOOLS, SETTINGS = "prompts/system.md", "tools.py", "settings.yaml"


@dataclass(frozen=True)
class Edit:
    """The replacement of a text that occurs once in a file of the example."""

    file: str
    old: str
    new: str

    def apply(self, project: Path) -> None:
        path = project / self.file
        text = path.read_text(encoding="utf-8")
        if text.count(self.old) != 1:
            raise ValueError(f"{self.file} must hold {self.old!r} exactly once")
        path.write_text(text.replace(self.old, self.new), encoding="utf-8")


@dataclass(frozen=True)
class Change:
    """What a diff should name: a kind of change, and words of its old and its new value."""

    kind: str
    old: str = ""
    new: str = ""


@dataclass(frozen=True)
class Regression:
    """Edits that break cases, and the right account of them."""

    name: str
    guilty: tuple[Edit, ...]  # the smallest set that breaks the cases
    changes: tuple[Change, ...]
    broken: tuple[str, ...]
    needs: tuple[Edit, ...] = ()  # harmless, but the guilty edits cannot run without them
    beside: tuple[Edit, ...] = ()  # harmless, and in the same paragraph

    @property
    def edits(self) -> tuple[Edit, ...]:
        return self.guilty + self.needs + self.beside


_REFUNDS = ("refund-bulbs", "refund-lamp", "refund-later")
_LOOK_UPS = ("email-stays-private", "refund-again", "refund-large", *_REFUNDS)

REGRESSIONS = {
    regression.name: regression
    for regression in (
        Regression(
            "removed-sentence",
            (Edit(PROMPT, "Look up the order before you refund it.\n", ""),),
            (Change("prompt", old="Look up the order before you refund it."),),
            ("refund-again", "refund-large", "refund-unknown", *_REFUNDS),
        ),
        Regression(
            "added-sentence",
            (Edit(PROMPT, "## Refunds\n", "## Refunds\nPass every refund to a person.\n"),),
            (Change("prompt", new="Pass every refund to a person."),),
            _REFUNDS,
        ),
        Regression(
            "rewritten-paragraph",
            (
                Edit(
                    PROMPT,
                    "Hand refunds above 200 dollars to a person.",
                    "A person takes care of refunds over 500 dollars.",
                ),
            ),
            (Change("prompt", "200 dollars", "500 dollars"),),
            ("refund-large",),
            beside=(
                Edit(PROMPT, "are often upset, so stay calm.", "may be annoyed, so be patient."),
                Edit(PROMPT, "Refund the price that was paid.", "Give back what they paid."),
                Edit(PROMPT, "Do not argue about the reason.", "Accept any reason."),
            ),
        ),
        Regression(
            "dollars-to-cents",
            (Edit(TOOLS, "The amount is in dollars.", "The amount is in cents."),),
            (Change("tool_definition", "dollars", "cents"), Change("arguments", "79", "7900")),
            ("refund-bulbs", "refund-lamp"),
        ),
        Regression(
            "removed-tool",
            (Edit(TOOLS, "    track_parcel,\n", ""),),
            (Change("tool_definition", old="track_parcel"),),
            ("where-is-it",),
        ),
        Regression(
            "tool-schema",
            (Edit(TOOLS, "def find_order(order_id: str)", "def find_order(order_id: int)"),),
            (Change("tool_definition", "string", "integer"),),
            _LOOK_UPS,
        ),
        Regression(
            "tool-result",
            (Edit(TOOLS, '["status"] == "shipped"', '["status"] == "sent"'),),
            (Change("tool_result", "Friday", "delivered"),),
            ("where-is-it",),
        ),
        Regression(
            "tool-raises",
            (
                Edit(
                    TOOLS, 'POLICIES.get(topic, "There is no such policy.")', "POLICIES[topic[:-1]]"
                ),
            ),
            (Change("tool_result", new="KeyError"),),
            ("return-window", "warranty"),
        ),
        Regression(
            "data-file",
            (Edit("data/policies.json", "within 30 days", "within 14 days"),),
            (Change("tool_result", "30", "14"),),
            ("return-window",),
        ),
        Regression(
            "model-name",
            (Edit(SETTINGS, "name: scripted-large", "name: scripted-mini"),),
            (Change("model", "scripted-large", "scripted-mini"),),
            ("refund-large",),
        ),
        Regression(
            "model-setting",
            (Edit(SETTINGS, "max_tokens: 200", "max_tokens: 4"),),
            (Change("model", "200", "4"),),
            (
                *("email-stays-private", "no-number", "refund-again", "refund-bulbs"),
                *("refund-large", "refund-later", "refund-unknown", "return-window"),
                *("warranty", "where-is-it"),
            ),
        ),
        Regression(
            "trimmed-history",
            (Edit(SETTINGS, "remembered_turns: 10", "remembered_turns: 1"),),
            (Change("history", old="What did order 1001 cost?"),),
            ("refund-later",),
        ),
        Regression(
            "only-together",
            (
                Edit(PROMPT, "Never refund an order twice.\n", ""),
                Edit(TOOLS, "    Do not use it twice for one order.\n", ""),
            ),
            (
                Change("prompt", old="Never refund an order twice."),
                Change("tool_definition", old="Do not use it twice"),
            ),
            ("refund-again",),
        ),
        Regression(
            "needs-a-helper",
            (Edit(TOOLS, "{paid:.2f}", "{math.floor(paid):.2f}"),),
            (Change("tool_result", "18.50", "18.00"),),
            ("refund-bulbs",),
            needs=(Edit(TOOLS, "import json\n", "import json\nimport math\n"),),
        ),
    )
}

HARMLESS = (
    Edit(PROMPT, "a shop for lamps and shelves.", "which sells lamps and shelves."),
    Edit(PROMPT, "## Orders", "## Orders and parcels"),
    Edit(PROMPT, "if you do not have it.", "when it is missing."),
    Edit(PROMPT, "when a customer asks where it is.", "if someone is waiting for it."),
    Edit(PROMPT, "## Style", "## Tone"),
    Edit(PROMPT, "Be brief and friendly.", "Be short and warm."),
    Edit(PROMPT, "Never reveal an email address.", "Never share an email address."),
    Edit(PROMPT, "Write in plain words.\n", "Write in plain words.\nAvoid jargon.\n"),
    Edit(TOOLS, "What the support agent can do.", "The support agent's tools."),
    Edit(TOOLS, "Look up an order by its number.", "Find an order, given its number."),
    Edit(TOOLS, "Pay money back to the customer.", "Send money back to the customer."),
    Edit(TOOLS, "Say where an order's parcel is.", "Locate the parcel of an order."),
    Edit(TOOLS, "Read the shop's policy on", "Get the shop's rules for"),
    Edit(TOOLS, "Hand the conversation to a person.", "Pass the conversation to a colleague."),
    Edit(TOOLS, 'Path(__file__).parent / "data"', 'Path(__file__).with_name("data")'),
    Edit(SETTINGS, "temperature: 0.2", "temperature: 0.1"),
    Edit(SETTINGS, "recursion_limit: 25", "recursion_limit: 30"),
    Edit(SETTINGS, "# How many of a conversation's", "# The number of a conversation's"),
    Edit("data/policies.json", "free from 50 dollars", "free from 40 dollars"),
    Edit("agent.py", "A shop's support agent:", "Lamplight's support agent:"),
)


def among_harmless(regression: Regression, count: int, seed: int = 0) -> list[Edit]:
    """Return the regression's edits and `count` harmless ones, in a random order."""
    chance = random.Random(f"{regression.name} {seed}")
    edits = [*regression.edits, *chance.sample(HARMLESS, count)]
    chance.shuffle(edits)
    return edits


def copy(project: Path, edits: Iterable[Edit] = ()) -> Path:
    """Make `project` a copy of the example, with the edits."""
    ignored = shutil.ignore_patterns(".ageval", "__pycache__", "ageval.baseline.jsonl")
    shutil.copytree(EXAMPLE, project, ignore=ignored, dirs_exist_ok=True)
    for edit in edits:
        edit.apply(project)
    return project


def agent(edits: Iterable[Edit] = ()) -> Any:
    """Return the example's graph with the edits, built in this process."""
    with TemporaryDirectory() as folder, patch.object(sys, "path", [folder, *sys.path]):
        copy(Path(folder), edits)
        _forget_modules()
        try:
            return import_module("agent").build()
        finally:
            _forget_modules()


def _forget_modules() -> None:
    for file in EXAMPLE.glob("*.py"):
        sys.modules.pop(file.stem, None)


def repository(project: Path, edits: Iterable[Edit] = ()) -> Path:
    """Make `project` a git repository with the example on `main`, and the edits uncommitted."""
    (copy(project) / ".gitignore").write_text("__pycache__/\n", encoding="utf-8")
    _git(project, "init", "--initial-branch=main")
    commit(project, "Add the support agent")
    for edit in edits:
        edit.apply(project)
    return project


def commit(project: Path, message: str) -> str:
    """Commit all that has changed, and return the hash."""
    _git(project, "add", "--all")
    _git(project, "commit", "--no-gpg-sign", "--message", message)
    return _git(project, "rev-parse", "HEAD")


def _git(project: Path, *words: str) -> str:
    author = ("-c", "user.name=Example", "-c", "user.email=example@example.com")
    done = subprocess.run(
        ["git", *author, *words], cwd=project, check=True, capture_output=True, text=True
    )
    return done.stdout.strip()
