"""What a process must know of the world, beyond what each case says."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ageval.core.cases import Case
from ageval.core.errors import AgevalError
from ageval.core.settings import (
    CaseWorld,
    ModelSettings,
    Project,
    Settings,
    StubRule,
    Stubs,
    world_problems,
)
from ageval.core.syntax import digest_definition
from ageval.core.values import digest, to_plain
from ageval.environment.code import sources_of
from ageval.environment.problems import unmet

if TYPE_CHECKING:
    from ageval.environment.guard import Guard

_MOST_PROBLEMS = 20


@dataclass(frozen=True)
class World:
    """The project's part of every case's world. It is today's, whichever version is loaded."""

    root: Path = Path()  # of the project, for a target that is an object
    stubs: Stubs = field(default_factory=dict)
    unstubbed: str = "run"
    fixture: str | None = None
    users: tuple[str, ...] = ()  # the functions that play one
    model: Any = None  # that plays the others: its settings, or itself
    understudy: str = ""  # a digest of that model, where it is the judge's
    sources: dict[str, bytes] = field(default_factory=dict)  # of those three, for a commit's copy
    intercepts: bool = False  # some case has a stub, or refuses
    digests: dict[str, str] = field(default_factory=dict)  # of its settings, by their names
    read_only_tools: tuple[str, ...] = ()
    guard: "Guard | None" = None

    @classmethod
    def from_project(
        cls,
        project: Project,
        cases: Sequence[Case],
        judge: Any = None,
        guard: "Guard | None" = None,
    ) -> "World":
        """`judge` is a chat model, in place of the project's."""
        settings, root = project.settings, project.root
        _require_sound(cases, settings, judge is not None)
        users = [case.user for case in cases if case.user]
        functions = tuple(sorted({each["python"] for each in users if each.get("python")}))
        needs_model = any(each.get("goal") for each in users)
        model = (settings.user or judge or settings.judge) if needs_model else None
        named = model if isinstance(model, ModelSettings) else None
        texts = [settings.fixture, *functions, named.model if named else None]
        refuses = "refuse" in (settings.unstubbed, *(case.unstubbed for case in cases))
        return cls(
            root,
            settings.stubs,
            settings.unstubbed,
            settings.fixture,
            functions,
            model,
            digest(to_plain(named.identity())) if named and not settings.user else "",
            sources_of(filter(None, texts), root),
            refuses or bool(settings.stubs or guard) or any(case.stubs for case in cases),
            _digests(settings, root),
            settings.read_only_tools,
            guard,
        )

    of = from_project

    def stubs_for(self, case: Case) -> Stubs:
        """The case's own rules come first."""
        own = CaseWorld.of(case).stubs if case.stubs else {}
        return {name: own.get(name, ()) + self.stubs.get(name, ()) for name in own | self.stubs}

    def refuses(self, case: Case) -> bool:
        return (case.unstubbed or self.unstubbed) == "refuse"


def _require_sound(cases: Sequence[Case], settings: Settings, has_model: bool) -> None:
    problems = [
        f"case {case.id!r}: {problem}"
        for case in cases
        for problem in [*world_problems(case)] or unmet(case, settings, has_model)
    ]
    if problems:
        raise AgevalError("\n".join(problems[:_MOST_PROBLEMS]))


def _digests(settings: Settings, root: Path) -> dict[str, str]:
    digests = {f"stubs.{name}": digest_of(rules) for name, rules in settings.stubs.items()}
    if settings.unstubbed == "refuse":
        digests["unstubbed"] = digest(settings.unstubbed)
    if settings.fixture:
        digests["fixture"] = digest_definition(settings.fixture, root)
    if model := settings.user:
        digests["user"] = digest(to_plain(model.identity()))
    return digests


def digest_of(rules: Sequence[StubRule]) -> str:
    """Baselines hold it: keep it stable."""
    return digest([to_plain(rule.model_dump(exclude_unset=True)) for rule in rules])


@dataclass
class Inventory:
    """The tools and retrievers that a loaded target holds."""

    tools: dict[str, set[str] | None] = field(default_factory=dict)  # → its arguments, if known
    opaque: set[str] = field(default_factory=set)  # they are called around the chain
    is_open: bool = False  # its code may build more as it runs
    is_remote: bool = False  # it is, or calls, a graph or a service whose tools run elsewhere
    read_only: set[str] = field(default_factory=set)  # retrievers, and tools known to only read
