"""What a report says, apart from how it is drawn. Nothing here is escaped yet."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ageval.analysis.run import Run
from ageval.core.values import plural
from ageval.reports.wording import date, some


@dataclass(frozen=True)
class Group:
    """The cases with one outcome."""

    name: str  # as in the JSON: `broken`, `still_failing`, `fail`, ...
    ids: Sequence[str]
    note: Callable[[str], str]  # asked only for the cases that are shown
    # Of an unscored case, if others may share it.
    cause: Callable[[str], str | None] = lambda _: None
    # Whether a case's note ends with lines to paste, which must not be cut off.
    has_advice: Callable[[str], bool] = lambda _: False

    @property
    def entries(self) -> list[tuple[str, str]]:
        """What to call each line, and the case whose note it has. One cause is one line."""
        alike: dict[tuple[str | None, str], list[str]] = {}
        for case_id in self.ids:
            cause = self.cause(case_id) if self.name == "unscored" else None
            alike.setdefault((cause, "" if cause else case_id), []).append(case_id)
        return [(some(ids, 1), ids[0]) for ids in alike.values()]

    @property
    def title(self) -> str:
        return "Failed" if self.name == "fail" else self.name.replace("_", " ").capitalize()


@dataclass(frozen=True)
class Row:
    """One row of a `Table`."""

    cells: Sequence[str]  # a name, then numbers
    note: str = ""
    notable: bool = True  # worth a place on the first screen


@dataclass(frozen=True)
class Table:
    """Rows in order of importance, so that any report may cut off the last ones."""

    title: str
    header: Sequence[str]
    rows: Sequence[Row]


@dataclass(frozen=True)
class Note:
    """A change inside the loop, in words, and the cases that have it."""

    kind: str
    text: str
    ids: Sequence[str]

    @property
    def extent(self) -> str:
        return plural(len(self.ids), "case")


@dataclass(frozen=True)
class Why:
    """A cause, in the parts that line up."""

    text: str  # all but the effect
    place: str
    change: str
    effect: str
    aside: str  # the write that differed before a fork
    ids: Sequence[str]
    details: Sequence[str] = ()  # the changes behind it


@dataclass(frozen=True)
class Patch:
    """An edit, as a small diff."""

    place: str
    origin: str  # its commit
    old: str = ""
    new: str = ""

    @property
    def lines(self) -> list[str]:
        return [f"{mark} {text}" for mark, text in (("-", self.old), ("+", self.new)) if text]


@dataclass(frozen=True)
class Accusation:
    """A culprit that `ageval blame` found, or the lack of one."""

    text: str
    patches: Sequence[Patch] = ()


@dataclass(frozen=True)
class Reroute:
    """The cases whose paths changed in the same way."""

    old: str
    new: str
    ids: Sequence[str]
    gist: str = ""  # says it all, where one node came, went or took another's place


@dataclass(frozen=True)
class Origin:
    """What a side is."""

    target: str
    commit: str
    date: str
    is_baseline: bool

    @classmethod
    def of(cls, run: Run) -> "Origin":
        made = run.manifest
        is_baseline = bool(run.location and not made.id)
        return cls(made.target, (made.commit or "")[:7], date(made.created), is_baseline)


@dataclass(frozen=True)
class View:
    """All that the report of a run or a diff says, for every format to draw."""

    verdict: str  # `run` for a run, which has none
    title: str
    headline: str
    sides: Sequence[Origin]
    figures: dict[str, str]
    groups: Sequence[Group]
    metrics: Table
    tags: Table
    nodes: Table
    dollars: Table
    structure: dict[str, list[str]]  # as in "Nodes added" → their names
    warnings: Sequence[str]
    closing: str  # leads up to the command
    command: str | None
    findings: Sequence[tuple[str, str]] = ()  # the kind and the text
    restated: Sequence[str] = ()  # the texts of the findings that only count a group's cases
    causes: Sequence[Why] = ()
    changes: Sequence[Note] = ()  # those that `causes` do not already tell
    blame: Sequence[Accusation] = ()
    blame_notes: Sequence[str] = ()
    reroutes: Sequence[Reroute] = ()
