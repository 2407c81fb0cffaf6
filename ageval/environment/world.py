"""The description of a world, as plain data that can be sent to any process.

Nothing here loads the user's code, and nothing imports LangChain.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from ageval.core.cases import Case
from ageval.core.errors import AgevalError
from ageval.core.settings import (
    SETTINGS_FILE,
    CaseWorld,
    ModelSettings,
    Project,
    RedactSettings,
    Settings,
    StubRule,
    Stubs,
    world_problems,
)
from ageval.core.syntax import digest_definition
from ageval.core.values import digest, to_plain
from ageval.environment.messages import NO_MESSAGE_KEY, message_key
from ageval.environment.repeats import RepeatableCall
from ageval.environment.sources import read_sources

_MAX_PROBLEMS_SHOWN = 20

FaultKind = Literal["prompt", "tool_definition", "tool_result", "route", "node", "rule"]
# The two ways in which a `tool_result` fault corrupts a result.
EMPTIED = "emptied"
RENUMBERED = "numbers changed"


@dataclass(frozen=True)
class InjectedFault:
    """One thing that `mutate` or `stress` makes go wrong. `injection.py` applies it."""

    kind: FaultKind
    node: str | None = None
    tool: str | None = None
    text: str = ""  # the sentence to remove from a prompt, or how to corrupt a tool's result
    turn: tuple[str, str] | None = None  # where a router would go, and where it goes instead
    rule: StubRule | None = field(default=None, hash=False)  # put ahead of the tool's stubs
    spared: int = 0  # how many calls that fit the rule pass, before it applies
    result: str = ""  # where each result of a tool is a fault of its own, a digest of this one's


@dataclass(frozen=True)
class Guard:
    """What a mix of two versions, or a mutant, may really do. `AttemptGuard` enforces it."""

    # By case id: the calls that an attempt may repeat, each as often as it is listed.
    repeatable: Mapping[str, Sequence[RepeatableCall]] = field(default_factory=dict)
    # By path from the top of the repository: the first lines of the functions that nobody wrote.
    unwritten: Mapping[str, frozenset[int]] = field(default_factory=dict)
    # The tools that a plain function was seen to answer, even if a LangChain tool has their name.
    plain_functions: frozenset[str] = frozenset()
    # The settings that the calls in `repeatable` were redacted with.
    redact: RedactSettings = field(default_factory=RedactSettings)


@dataclass
class Inventory:
    """The tools and retrievers that a loaded target holds. `inventory.py` finds them."""

    # By name: the names of its arguments, or None if it may take any.
    tools: dict[str, set[str] | None] = field(default_factory=dict)
    opaque: set[str] = field(default_factory=set)  # tools whose calls bypass the interceptors
    plain_functions: set[str] = field(default_factory=set)  # tools that a node may answer with one
    is_open: bool = False  # the target may build more tools as it runs
    is_remote: bool = False  # it is, or calls, a graph or a service whose tools run elsewhere
    read_only: set[str] = field(default_factory=set)  # retrievers, and tools known to only read
    descriptions: dict[str, str] = field(default_factory=dict)  # of the tools, by name


@dataclass(frozen=True)
class World:
    """The part of every case's world that the project's settings define.

    It always comes from the working tree, whichever version of the target is loaded, so that both
    sides of a diff meet the same world. A case adds its own stubs and user to it.
    """

    root: Path = Path()  # the project's folder, for a target that is an object
    stubs: Stubs = field(default_factory=dict)
    unstubbed: str = "run"
    fixture: str | None = None
    users: tuple[str, ...] = ()  # references to the functions that play a user
    model: Any = None  # the model that plays the other users, or its settings
    judge_as_user: str = ""  # a digest of that model, if it is the judge's
    # The files of the fixture, the users and the model, to be put in a checkout of a commit.
    sources: dict[str, bytes] = field(default_factory=dict)
    # Whether tools may be stopped: there is a guard, or some case has a stub or refuses tools.
    # Other interceptors, such as the cassette, run whatever this says.
    intercepts: bool = False
    digests: dict[str, str] = field(default_factory=dict)  # of the world's settings, by name
    read_only_tools: tuple[str, ...] = ()
    guard: Guard | None = None

    @classmethod
    def from_project(
        cls,
        project: Project,
        cases: Sequence[Case],
        judge: Any = None,
        guard: Guard | None = None,
    ) -> "World":
        """Return the world for these cases, or raise if the project cannot supply it.

        `judge` is a chat model to use in place of the project's judge.
        """
        settings, root = project.settings, project.root
        _require_valid_cases(cases, settings, has_model=judge is not None)
        users = [case.user for case in cases if case.user]
        user_functions = sorted({user["python"] for user in users if user.get("python")})
        references = [settings.fixture, *user_functions]

        model = None
        if any(user.get("goal") for user in users):
            model = settings.user or judge or settings.judge
        judge_as_user = ""
        if isinstance(model, ModelSettings):
            references.append(model.model)
            if not settings.user:
                judge_as_user = digest(to_plain(model.identity()))

        refuses = not {settings.unstubbed, *(case.unstubbed for case in cases)} <= {"run", None}
        has_stubs = bool(settings.stubs) or any(case.stubs for case in cases)
        return cls(
            root=root,
            stubs=settings.stubs,
            unstubbed=settings.unstubbed,
            fixture=settings.fixture,
            users=tuple(user_functions),
            model=model,
            judge_as_user=judge_as_user,
            sources=read_sources(filter(None, references), root),
            intercepts=refuses or has_stubs or guard is not None,
            digests=_digest_settings(settings, root),
            read_only_tools=settings.read_only_tools,
            guard=guard,
        )

    def stubs_for(self, case: Case) -> Stubs:
        """Return the rules for each tool in a case: the case's own, and then the project's."""
        own = CaseWorld.from_case(case).stubs if case.stubs else {}
        return {name: own.get(name, ()) + self.stubs.get(name, ()) for name in own | self.stubs}

    def refuses(self, case: Case) -> bool:
        """Return whether a case refuses the effects that have no stub."""
        return (case.unstubbed or self.unstubbed) != "run"

    def spares_look_ups(self, case: Case) -> bool:
        """Return whether a case that refuses effects lets its look-ups run."""
        return (case.unstubbed or self.unstubbed) == "refuse_effects"


def missing_from_project(case: Case, settings: Settings, has_model: bool = False) -> Iterator[str]:
    """Yield what a well-formed case asks of its world that the project cannot supply."""
    if not settings.fixture and any("world" in check for check in case.checks):
        yield f'the check `world` needs a fixture. Add fixture = "file.py:name" to {SETTINGS_FILE}.'
    if any("world" in check for turn in case.turns for check in turn.checks):
        yield "the world is known only after the last turn. Move `world` to the case's checks."
    user = CaseWorld.from_case(case).user if case.user else None
    if not user:
        return
    if user.goal and not (has_model or settings.user or settings.judge):
        yield f"no model plays the user. Add [user] with a model to {SETTINGS_FILE}."
    if user.goal and case.inputs and message_key(case.inputs[0]) is None:
        yield f"{NO_MESSAGE_KEY}."
    if user.max_turns <= len(case.turns):
        yield "max_turns counts the case's own turns, so the user would never speak. Raise it."


def _require_valid_cases(cases: Sequence[Case], settings: Settings, has_model: bool) -> None:
    messages = []
    for case in cases:
        problems = list(world_problems(case))
        if not problems:
            problems = list(missing_from_project(case, settings, has_model))
        messages += [f"case {case.id!r}: {problem}" for problem in problems]
    if messages:
        raise AgevalError("\n".join(messages[:_MAX_PROBLEMS_SHOWN]))


def _digest_settings(settings: Settings, root: Path) -> dict[str, str]:
    """Return a digest of each setting that shapes the world, by the setting's name."""
    digests = {f"stubs.{name}": digest_rules(rules) for name, rules in settings.stubs.items()}
    if settings.unstubbed != "run":
        digests["unstubbed"] = digest(settings.unstubbed)
    if settings.fixture:
        digests["fixture"] = digest_definition(settings.fixture, root)
    if settings.user:
        digests["user"] = digest(to_plain(settings.user.identity()))
    return digests


def digest_rules(rules: Sequence[StubRule]) -> str:
    """Return a digest of a stub's rules. Baselines store it, so it must stay stable."""
    return digest([to_plain(rule.model_dump(exclude_unset=True)) for rule in rules])
