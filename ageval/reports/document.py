"""The `Document` that every command builds and every format renders, and its blocks.

All text here is plain: renderers do the escaping. A block lists its items in order of importance,
so that a renderer which is short of room can cut off the last ones and count them.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from enum import Enum
from itertools import compress
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from ageval.core.text import join_shortened
from ageval.core.values import plural
from ageval.reports.wording import percent

if TYPE_CHECKING:
    from ageval.core.pull_request import Place
    from ageval.reports.grid import GridColumn, GridRow
    from ageval.reports.picture import Picture
    from ageval.reports.plots import Scatter, Trend
    from ageval.reports.steps import CaseStory

TEXT_FORMATS = ("terminal", "markdown")
HTML_ONLY = ("html",)


class Priority(float, Enum):
    """How many items a block keeps, relative to the others, when a document must be cut."""

    LOW = 0.5
    NORMAL = 1.0
    RAISED = 1.5
    HIGH = 2.0
    HIGHEST = 3.0


class ReportSide(NamedTuple):
    """A run that a document reports on."""

    target: str
    commit: str
    date: str
    is_baseline: bool
    is_edited: bool = False  # its files differed from that commit


JUnitOutcome = Literal["passed", "failure", "error", "skipped"]


@dataclass(frozen=True, slots=True)
class JUnitTest:
    """One `testcase` element of JUnit XML."""

    name: str
    outcome: JUnitOutcome = "passed"
    message: str = ""
    seconds: float = 0.0
    classname: str = "ageval.cases"


class Annotation(NamedTuple):
    """A remark on some lines of a file, for a pull request to show beside them."""

    level: Literal["error", "warning"]
    lines: Sequence[str]  # of the remark
    place: "Place"


@dataclass(eq=False, kw_only=True)
class Block:
    """One part of a document. Each renderer has a way to draw each kind of block."""

    priority: Priority = Priority.NORMAL
    formats: Collection[str] = (*TEXT_FORMATS, *HTML_ONLY)  # the formats that show it
    is_detail: bool = False  # Markdown puts it after the blocks that are not
    is_folded: bool = False  # Markdown, or HTML for a `Table`, hides it until it is opened
    is_background: bool = False  # it is no news, so a terminal shows it only with everything

    @property
    def is_empty(self) -> bool:
        """Whether it has nothing to show, and is left out."""
        raise NotImplementedError


@dataclass(eq=False)
class Document:
    """A report: a headline, and blocks in the order in which the terminal shows them."""

    title: str  # a word or two in capitals, such as the verdict
    headline: str
    blocks: Sequence[Block] = ()
    data: dict[str, Any] = field(default_factory=dict)  # what the JSON format prints
    tests: Sequence[JUnitTest] = ()  # what the JUnit format prints, if the command is a gate
    annotations: Sequence[Annotation] = ()  # what the GitHub format marks, most important first
    figures: dict[str, str] = field(default_factory=dict)  # the main numbers, by name
    verdict: str = ""  # gives the title its colour
    # A compact document keeps to one screen in the terminal, with its titles in the margin, and to
    # one comment in Markdown. Any other is a list of titled sections, with `figures` only in HTML.
    is_compact: bool = False
    # Where it comes from: the command, and either the runs that it covers or a time and a commit.
    command: str = ""  # by default, the title
    sides: Sequence[ReportSide] = ()
    created: str = ""  # in ISO 8601
    commit: str | None = None

    def blocks_for(self, format: str) -> list[Block]:
        """Return the blocks that a format shows."""
        return [block for block in self.blocks if format in block.formats and not block.is_empty]


# Prose


class FindingRow(NamedTuple):
    """One reason for a verdict."""

    kind: str
    text: str
    is_restated: bool = False  # it only counts the cases of a `CaseList`, so the terminal omits it


@dataclass(eq=False)
class Findings(Block):
    """The reasons for the verdict, which stand next to the headline."""

    rows: Sequence[FindingRow]

    @property
    def is_empty(self) -> bool:
        return not self.rows


@dataclass(eq=False)
class Notes(Block):
    """Remarks on the whole document, a paragraph each."""

    texts: Sequence[str]

    @property
    def is_empty(self) -> bool:
        return not self.texts


class Warnings(Notes):
    """Notes that are marked as warnings."""


class Conclusion(Notes):
    """Notes that answer the reader's question, and so stand out under the headline."""


class Divider(Notes):
    """A note that says what the details are about. On a page, they all follow it."""


class Command(NamedTuple):
    """Something to type."""

    text: str
    purpose: str = ""


@dataclass(eq=False)
class NextSteps(Block):
    """The end of a document: lines of advice, and then commands."""

    commands: Sequence[Command] = ()
    advice: Sequence[str] = ()  # may quote a command in backticks

    @property
    def is_empty(self) -> bool:
        return not (self.commands or self.advice)


# Tables and lists


@dataclass(eq=False)
class Table(Block):
    """A table of texts. A column that is empty in every row is left out."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    badges: Collection[str] = ()  # the headings of the columns that hold a status or a verdict

    @property
    def is_empty(self) -> bool:
        return not self.rows

    def visible_cells(self) -> list[list[str]]:
        """Return the header and then the rows, without the empty columns."""
        used = [index for index in range(len(self.header)) if any(row[index] for row in self.rows)]
        return [[row[index] for index in used] for row in (self.header, *self.rows)]


@dataclass(eq=False)
class StatusGrid(Block):
    """The status of cases in several runs. Only HTML has it."""

    title: str
    columns: "Sequence[GridColumn]"
    rows: "Sequence[GridRow]"
    note: str = ""  # what the grid leaves out

    @property
    def is_empty(self) -> bool:
        return not self.rows


class NumberRow(NamedTuple):
    """One row of a `NumberTable`."""

    cells: Sequence[str]  # a name, and then numbers
    note: str = ""  # a warning sign, such as "regressed"
    is_notable: bool = True  # worth a place on the terminal's first screen


@dataclass(eq=False)
class NumberTable(Block):
    """A table with a name and then numbers in each row."""

    title: str
    header: Sequence[str]
    rows: Sequence[NumberRow]
    short_title: str = ""  # for the terminal's margin
    # The terminal can run each row's name and first number together, several rows to a line.
    is_inline: bool = False  # it does so on the first screen
    is_always_inline: bool = False  # it also does so with --all, and never cuts rows off
    filter_kind: str = ""  # "tag" or "node": in HTML, a name filters the `CaseBrowser`

    def __post_init__(self) -> None:
        """Drop the columns in which no row has anything."""
        columns = zip(*(row.cells for row in self.rows), strict=True)
        is_filled = [index == 0 or any(cells) for index, cells in enumerate(columns)]
        if not all(is_filled):
            self.header = list(compress(self.header, is_filled))
            self.rows = [
                row._replace(cells=list(compress(row.cells, is_filled))) for row in self.rows
            ]

    @property
    def is_empty(self) -> bool:
        return not self.rows


@dataclass(eq=False)
class NameLists(Block):
    """Lists of names, each under a heading such as "Nodes added"."""

    title: str
    names_by_heading: dict[str, list[str]]

    @property
    def is_empty(self) -> bool:
        return not self.names_by_heading


class Card(NamedTuple):
    """Something for the reader to do: JSON to paste, if there is any, and why."""

    title: str
    code: str
    reasons: Sequence[str]


@dataclass(eq=False)
class Cards(Block):
    """Things for the reader to do."""

    cards: Sequence[Card]

    @property
    def is_empty(self) -> bool:
        return not self.cards


class Incident(NamedTuple):
    """Something that an agent did wrong, shown as a conversation."""

    title: str
    conversation: Sequence[tuple[str, str, str]]  # who speaks, what is said, and a mark or ""
    remarks: Sequence[str]
    case: str = ""  # JSON to paste into the golden set

    @property
    def lines(self) -> list[str]:
        """The conversation as plain text."""
        return [
            f"{speaker:<5}  {text}" + (f"   ← {mark}" if mark else "")
            for speaker, text, mark in self.conversation
        ]


@dataclass(eq=False)
class Incidents(Block):
    """What an agent did wrong. Every format shows them all."""

    incidents: Sequence[Incident]

    @property
    def is_empty(self) -> bool:
        return not self.incidents


class Hunk(NamedTuple):
    """An edit, as a small diff."""

    place: str
    origin: str  # its commit
    lines: Sequence[str] = ()  # each begins with "- ", "+ " or, for context, two spaces


class HunkGroup(NamedTuple):
    """Edits that belong together, and a sentence about them."""

    caption: str
    hunks: Sequence[Hunk] = ()
    ids: Sequence[str] = ()  # of the cases that the caption is about


@dataclass(eq=False)
class Hunks(Block):
    """Edits to source files. The terminal shows them all."""

    title: str
    groups: Sequence[HunkGroup]
    notes: Sequence[str] = ()
    patch: str = ""  # the whole patch that they are taken from, for a page to copy

    @property
    def is_empty(self) -> bool:
        return not (self.groups or self.notes)


# Cases, and what happened to them


@dataclass(eq=False)
class CaseList(Block):
    """The cases with one outcome, each with a note.

    What is said of a case comes from functions, which are called only for the cases that are shown.
    """

    outcome: str  # as in the JSON report: `broken`, `still_failing`, `fail` and so on
    ids: Sequence[str]
    note: Callable[[str], str]
    # Cases for which this gives the same key, other than None, share a line.
    shared_cause: Callable[[str], str | None] = lambda case_id: None
    # Whether a case's note ends with something to paste, which must not be cut off.
    has_advice: Callable[[str], bool] = lambda case_id: False

    @property
    def is_empty(self) -> bool:
        return not self.ids

    @property
    def title(self) -> str:
        if self.outcome == "fail":
            return "Failed"
        return self.outcome.replace("_", " ").capitalize()

    def entries(self) -> list[tuple[str, str]]:
        """Return the name of each line, and the id of the case whose note it shows."""
        ids_by_line: dict[tuple[str, str], list[str]] = {}
        for case_id in self.ids:
            cause = self.shared_cause(case_id)
            key = ("cause", cause) if cause else ("case", case_id)
            ids_by_line.setdefault(key, []).append(case_id)
        return [(join_shortened(ids, 1), ids[0]) for ids in ids_by_line.values()]

    def as_table(self) -> Table:
        """Return the same as a plain table."""
        rows = [[name, self.note(case_id)] for name, case_id in self.entries()]
        return Table(self.title, ["Case", "Result"], rows)


class Detail(NamedTuple):
    """A line about a change. It may stand for others, which show only when it is opened."""

    text: str
    folded: Sequence[str] = ()


class CauseRow(NamedTuple):
    """Why some cases changed. The text is also given in parts, which line up in columns."""

    text: str
    place: str  # where a route forked, if one did
    change: str
    aside: str  # the write that differed before the fork
    counts: dict[str, int]  # how many of its cases are `broken`, `fixed` or only `changed`
    ids: Sequence[str]
    details: Sequence[Detail]  # the changes behind it

    @property
    def effect(self) -> str:
        """The counts in words, as in "2 broken, 1 fixed"."""
        return ", ".join(f"{count:,} {outcome}" for outcome, count in self.counts.items())


@dataclass(eq=False)
class Causes(Block):
    """Why cases changed."""

    rows: Sequence[CauseRow]

    @property
    def is_empty(self) -> bool:
        return not self.rows


class ChangeRow(NamedTuple):
    """Something that changed inside the agent's loop, and the cases in which it did."""

    kind: str
    text: str
    ids: Sequence[str]
    folded: Sequence[str] = ()  # as in a `Detail`

    @property
    def extent(self) -> str:
        """The number of cases in words."""
        return plural(len(self.ids), "case")


@dataclass(eq=False)
class ChangeList(Block):
    """What the agent now does or is given differently."""

    rows: Sequence[ChangeRow]

    @property
    def is_empty(self) -> bool:
        return not self.rows


class Reroute(NamedTuple):
    """The cases whose paths changed in the same way."""

    old: str
    new: str
    ids: Sequence[str]
    summary: str = ""  # says it all, where nodes only came, went or took another's place


@dataclass(eq=False)
class Reroutes(Block):
    """How the cases' paths through the graph changed."""

    rows: Sequence[Reroute]

    @property
    def is_empty(self) -> bool:
        return not self.rows

    def as_table(self) -> Table:
        """Return the same as a plain table."""
        rows = [[row.old, row.new, join_shortened(row.ids, 3)] for row in self.rows]
        return Table("Changed paths", ["Before", "Now", "Cases"], rows)


@dataclass(eq=False)
class CaseSteps(Block):
    """One case step by step, with a column for each run."""

    story: "CaseStory"
    column_titles: Sequence[str]

    @property
    def is_empty(self) -> bool:
        return False


@dataclass(eq=False)
class CaseHighlights(Block):
    """The worst cases, as links into the `CaseBrowser`. Only HTML has it."""

    title: str
    outcomes: Collection[str]  # a case is among them if its first outcome is one of these

    @property
    def is_empty(self) -> bool:
        return not self.outcomes


@dataclass(eq=False)
class CaseBrowser(Block):
    """Every case, to be searched, filtered and opened. Only HTML has it."""

    load: Callable[[], dict[str, Any]]  # returns the data for the page's script, which takes long

    @property
    def is_empty(self) -> bool:
        return False


@dataclass(eq=False)
class AnswerMarks(Block):
    """The means to mark a run's answers right or wrong, and save the marks. Only HTML has it."""

    load: Callable[[], dict[str, Any]]  # returns the data for its script, which takes long

    @property
    def is_empty(self) -> bool:
        return False


# Pictures and plots


@dataclass(eq=False)
class GraphPicture(Block):
    """The graph with its traffic. The terminal has none."""

    load: Callable[[], "Picture"]
    is_comparison: bool  # it shows two versions as one

    @property
    def is_empty(self) -> bool:
        return False


@dataclass(eq=False)
class Trends(Block):
    """Measures over time: charts in HTML, and rows of bars elsewhere."""

    trends: "Sequence[Trend]"

    @property
    def is_empty(self) -> bool:
        return not self.trends

    def as_table(self) -> Table:
        """Return the same as a plain table."""
        rows = [[trend.subject, trend.name, trend.bars(), trend.change()] for trend in self.trends]
        return Table("Trend", ["Of", "Measure", "Runs", "Change"], rows)


@dataclass(eq=False)
class ScatterPlot(Block):
    """Accuracy against cost. Only HTML has it."""

    plot: "Scatter"

    @property
    def is_empty(self) -> bool:
        return not self.plot.marks


class BarRow(NamedTuple):
    """One row of `Bars`."""

    name: str
    share: float  # of the whole, from 0 to 1
    numbers: Sequence[str]


@dataclass(eq=False)
class Bars(Block):
    """The shares of a whole, each as a bar with some numbers."""

    title: str
    header: Sequence[str]  # of the names, and of each of the numbers
    rows: Sequence[BarRow]

    @property
    def is_empty(self) -> bool:
        return not self.rows

    def as_table(self) -> Table:
        """Return the same as a plain table, with each share as a percentage."""
        rows = [
            [row.name, percent(row.share) if row.share else "", *row.numbers] for row in self.rows
        ]
        return Table(self.title, [self.header[0], "Share", *self.header[1:]], rows)

    def visible_cells(self) -> list[list[str]]:
        return self.as_table().visible_cells()


class FlameFrame(NamedTuple):
    """One box of a flame graph. Its children need not fill it."""

    label: str
    size: float
    detail: str
    kind: str = ""  # gives it its colour
    children: Sequence["FlameFrame"] = ()
    text: str = ""  # what it opens to


@dataclass(eq=False)
class FlameGraph(Block):
    """Nested shares of a whole. Only HTML has it."""

    title: str
    root: FlameFrame

    @property
    def is_empty(self) -> bool:
        return not self.root.size
