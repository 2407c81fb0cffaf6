"""What a process must know of the world, beyond what each case says."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ageval.cases import Case
from ageval.errors import AgevalError
from ageval.settings import Project
from ageval.settings.world import CaseWorld, Rule, Stubs, world_problems
from ageval.values import digest, plain


@dataclass(frozen=True)
class World:
    """The project's part of every case's world. It is today's, whichever version is loaded."""

    stubs: Stubs = field(default_factory=dict)
    unstubbed: str = "run"
    intercepts: bool = False  # some case has a stub, or refuses
    digests: dict[str, str] = field(default_factory=dict)  # of its settings, by their names

    @classmethod
    def of(cls, project: Project, cases: Sequence[Case]) -> "World":
        settings = project.settings
        special = [case for case in cases if case.world]
        if problems := [f"case {c.id!r}: {each}" for c in special for each in world_problems(c)]:
            raise AgevalError("\n".join(problems))
        digests = {f"stubs.{name}": digest_of(rules) for name, rules in settings.stubs.items()}
        if refuses := settings.unstubbed == "refuse":
            digests["unstubbed"] = digest(settings.unstubbed)
        own = any(case.stubs or case.unstubbed == "refuse" for case in special)
        return cls(settings.stubs, settings.unstubbed, own or refuses or bool(digests), digests)

    def stubs_for(self, case: Case) -> Stubs:
        """The case's own rules come first."""
        own = CaseWorld.of(case).stubs if case.stubs else {}
        return {name: own.get(name, ()) + self.stubs.get(name, ()) for name in own | self.stubs}

    def refuses(self, case: Case) -> bool:
        return (case.unstubbed or self.unstubbed) == "refuse"


def digest_of(rules: Sequence[Rule]) -> str:
    """Baselines hold it: keep it stable."""
    return digest([plain(rule.model_dump(exclude_unset=True)) for rule in rules])


@dataclass
class Inventory:
    """The tools and retrievers that a loaded target holds."""

    tools: dict[str, set[str] | None] = field(default_factory=dict)  # → its arguments, if known
    opaque: set[str] = field(default_factory=set)  # their classes go around the chain
    is_open: bool = False  # its code may build more as it runs
    is_remote: bool = False  # it is, or calls, a graph or a service whose tools run elsewhere
