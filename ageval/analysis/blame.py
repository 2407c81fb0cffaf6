"""What `ageval blame` found, as plain records."""

from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(frozen=True)
class BlamedEdit:
    """A changed line or sentence, or a whole file."""

    file: str  # from the top of the repository
    line: int  # in the new version
    old: str
    new: str
    commit: str | None  # None: it is not committed
    subject: str | None = None  # of that commit
    kind: str = "text"  # or a file that was `added`, `deleted`, `renamed` or `replaced`


@dataclass(frozen=True)
class Culprit:
    """The smallest set of edits that breaks some cases."""

    edits: list[BlamedEdit]
    needs: list[BlamedEdit]  # harmless, but those cannot run without them
    cases: list[str]
    proven: bool


@dataclass
class Blame:
    """The result of a search among the edits between two versions."""

    edits: int = 0
    variants: int = 0  # mixes of the two that were run
    unexplained: list[str] = field(default_factory=list)
    culprits: list[Culprit] = field(default_factory=list)
    attempts: int = 0
    model_calls: int = 0  # that were paid for
    notes: list[str] = field(default_factory=list)  # on what is unexplained or unproven

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)
