"""What running a case leaves behind. Everything later is a pure function of these records.

They hold plain JSON data only. Their field names are the stored format: add fields, with
defaults, and never rename one. Any field of an attempt that can hold text is redacted, unless
its type is marked `Safe`.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import Annotated, Any, Literal, TypeVar

from pydantic import TypeAdapter

from ageval.core.cases import Case
from ageval.core.diagnostics import Diagnostic, doubt_texts, note_texts

_T = TypeVar("_T")
SAFE = "never redacted"
Safe = Annotated[_T, SAFE]  # a name or a digest, which holds none of a user's values

Status = Literal["pass", "fail", "error", "unscored"]
FailureKind = Literal[
    "raised", "timeout", "connection", "quota", "login", "refused", "aside", "other"
]
NodePath = tuple[str, ...]
Edge = tuple[str, str]

START = "__start__"
END = "__end__"
# From 1, the store and all that is `ran_as`, `direct` or `threaded` are seen. From 2, a call says
# all that is needed to compare it as an effect.
CAPTURE_FULL = 2
CAPTURE_STREAM = (
    -1
)  # of a server's stream: no store, tool's definition, or what is `direct` or `threaded`
CAPTURE_NONE = -2  # the sight of a service: no step and no call
UNSEEN_MODEL = "a model"  # among the names of tools and nodes that no attempt saw
STORE_KEY = "(store)"  # among the writes of a step: the items that it put in the store


@dataclass(slots=True)
class SharedText:
    """Instructions, a tool's definition or settings. A run stores each distinct one once."""

    digest: Safe[str]
    value: Any


@dataclass(slots=True)
class ModelInput:
    """What a model was given. Each digest is that of a `Text`, or empty where it had none."""

    instructions: Safe[str] = ""  # its system messages
    tools: Safe[str] = ""  # a list of the digests of their definitions
    settings: Safe[str] = ""
    history: tuple[tuple[int, int], ...] = ()  # its other messages: slices of the transcript


@dataclass(slots=True)
class Call:
    """One call to a model, a tool or a retriever."""

    kind: Literal["model", "tool", "retriever"]
    name: Safe[str]
    args: Any = None  # a tool's arguments or a retriever's query
    result: Any = None  # what a tool or a retriever returned; never a model's reply
    tokens: int | None = None  # None: the model did not report them
    batch: int | None = None  # shared by the tool calls that one reply asked for together
    error: str | None = None
    # A tool that is no LangChain tool: a node answered the model itself, or the provider ran it.
    ran_as: Literal["function", "hosted"] | None = None
    nested: bool = False  # it ran inside another tool, and no model asked for it
    stub: Literal["answered", "refused"] | None = None  # so the real one did not run
    threaded: bool = False  # made in a thread that LangChain's context did not reach
    read_only: bool = False  # its library says so; the setting `read_only_tools` may say so too
    failed: bool = False  # the tool gave an error status, in place of raising
    choices: tuple[str, ...] = ()  # the values among its arguments that its schema enumerates
    defaults: dict[str, Any] | None = None  # of the arguments that it left out
    repeats: int = 0  # how often it had already run to its end, before its node was resumed
    masked: Safe[tuple[str, ...]] = ()  # a short digest of each redacted argument, by sorted path
    # The rest is a model's alone.
    given: ModelInput | None = None  # None where it was not seen, as in an older run
    reply: int | None = None  # its place in the attempt's transcript
    input_tokens: int | None = None  # of `tokens`; the others are output
    cached_tokens: int = 0  # of the input, those that the provider had cached
    from_cache: bool = False  # the project's own cache answered, so nothing was spent
    direct: bool = False  # made by another client than LangChain's

    @property
    def counts_as_tool(self) -> bool:
        return self.kind == "tool" and not self.nested


@dataclass(slots=True)
class Step:
    """One execution of a node, with its retries."""

    node: Safe[str]  # `parent/child` inside a subgraph
    writes: dict[str, Any] = field(default_factory=dict)
    written: int = 0
    entries: int = 1
    ms: float = 0.0
    calls: tuple[Call, ...] = ()
    depth: int = 0
    # Its place among the steps of its graph: it opens an invocation, opens the next superstep,
    # shares the superstep of the step before it, or continues after an interrupt.
    order: Literal["first", "next", "beside", "resumed"] = "next"
    ended: Literal["returned", "raised", "paused"] = "returned"
    # A sibling of the node that failed may or may not have run: counted, but not on the path.
    aside: bool = False
    digests: Safe[dict[str, str]] = field(default_factory=dict)  # a baseline's `writes`
    agent: Safe[str | None] = None  # the name of the sub-agent whose node it is
    threaded: bool = False  # as a call is
    asked: tuple[Call, ...] = ()  # tool calls that it wrote in a message, and no model was seen to


@dataclass(slots=True)
class Score:
    """The result of one check."""

    check: Safe[str]  # `expect`, or the check's name
    passed: bool | None  # None: the check itself broke
    reason: str = ""  # stands alone, as in "label: expected refund, got other"
    key: Safe[str | None] = None  # the part of the output that was read
    expected: Any = None
    actual: Any = None
    missing: bool = False  # the output has no such key
    turn: int | None = None  # counted from 1
    value: float | None = None  # an F1 or a judge's score
    scale: tuple[float, float] | None = None  # of a judge's score
    digest: Safe[str | None] = None  # of all that a judge saw, so that its verdict can be reused
    definition: Safe[str | None] = None  # a digest of the function or schema that the check names
    cause: Safe[str | None] = None  # as `Failure.cause`, for a check that met a replay miss


@dataclass(slots=True)
class Failure:
    """Why an attempt is `error` or `unscored`."""

    message: str
    node: Safe[str | None] = None
    # Every kind but `raised` means that nothing is known about the case.
    kind: FailureKind = "raised"
    file: Safe[str | None] = None  # the project's innermost one in the traceback, from its root
    line: int | None = None
    traceback: tuple[str, ...] = ()  # outermost first, with the frames of libraries folded
    cause: Safe[str | None] = None  # a digest that replay misses with one cause share


@dataclass(slots=True)
class TurnResult:
    """How one turn of a conversation ended."""

    output: Any = None
    steps: int = 0  # how many of the attempt's steps are this turn's
    calls: int = 0  # and how many of its calls outside any node
    paused_at: Safe[str | None] = None


@dataclass(slots=True)
class Attempt:
    """One execution of a case."""

    case: Safe[str]
    status: Status
    trial: int = 0  # counted from 0; reruns go on from the last trial
    rerun: bool = False  # made to confirm a change: evidence, but no part of the pass over the set
    output: Any = None
    steps: tuple[Step, ...] = ()
    outside: tuple[Call, ...] = ()  # calls made outside any node
    scores: tuple[Score, ...] = ()
    metrics: Safe[dict[str, float]] = field(default_factory=dict)
    error: Failure | None = None
    paused_at: Safe[str | None] = None  # the node of an unanswered interrupt
    unasked: int = 0  # how many of the case's `resume` answers were never asked for
    replies: tuple[TurnResult, ...] = ()  # only for a conversation
    said: tuple[Any, ...] = ()  # the inputs that its simulated user added
    out_of_turns: bool = False  # that user had not ended it by `max_turns`
    world: Any = None  # what its fixture says was left
    seeds: Safe[dict[str, str]] = field(default_factory=dict)  # digests of what made its world
    lasted: int = 0  # milliseconds, with those of a fixture and a user, where it had either
    transcript: tuple[Any, ...] = ()  # the messages that its models were given or wrote
    texts: tuple[SharedText, ...] = ()  # on their way to the run, which keeps them apart
    sight: int = 0  # the `SIGHT` of the recorder that made it
    started: float = 0.0  # seconds since the epoch
    ms: float = 0.0

    @property
    def path(self) -> NodePath:
        return tuple([step.node for step in self.steps if not step.aside])

    @property
    def calls(self) -> list[Call]:
        """Every call to a model, tool or retriever, each once."""
        return [call for step in self.steps for call in step.calls] + list(self.outside)

    def history_of(self, call: Call) -> list[Any]:
        """The messages that a model was given, apart from its instructions."""
        slices = call.given.history if call.given else ()
        return [message for start, stop in slices for message in self.transcript[start:stop]]

    def reply_to(self, call: Call) -> Any:
        return None if call.reply is None else self.transcript[call.reply]

    @property
    def node_calls(self) -> int:
        return sum([step.entries for step in self.steps])

    @property
    def model_calls(self) -> int:
        return sum(call.kind == "model" for call in self.calls)

    @property
    def tool_calls(self) -> int:
        return sum(call.counts_as_tool for call in self.calls)

    @property
    def tokens(self) -> int | None:
        return total_tokens(self.calls)

    @property
    def reasons(self) -> list[str]:
        """Why it did not pass, the failed checks first."""
        failed = [score.reason for score in self.scores if score.passed is False]
        broke = [score.reason for score in self.scores if score.passed is None]
        if self.error is None:
            return failed + broke
        place = f"{self.error.node}: " if self.error.node else ""
        if self.error.kind == "refused":
            return [*failed, place + self.error.message]
        return [place + self.error.message, *failed, *broke]


_CODEC = TypeAdapter(Attempt)


def encode_attempt(attempt: Attempt) -> bytes:
    """An attempt as one line of JSON."""
    return _CODEC.serializer.to_json(attempt, exclude_defaults=True)


def decode_attempt(line: bytes) -> Attempt:
    attempt: Attempt = _CODEC.validator.validate_json(line)
    return attempt


def total_tokens(calls: Iterable[Call]) -> int | None:
    """The tokens of the model calls, or None if one of them did not report its own."""
    counts = [call.tokens for call in calls if call.kind == "model"]
    return None if None in counts else sum(count or 0 for count in counts)


@dataclass(slots=True)
class CaseResult:
    """All that one run knows about one case."""

    case: Case
    fingerprint: str  # taken before redaction
    trials: list[Attempt]
    reruns: list[Attempt]

    @property
    def attempts(self) -> list[Attempt]:
        return self.trials + self.reruns

    @property
    def weight(self) -> float:
        """Each trial's share of one pass. A lone trial's is whole, so that counts stay integers."""
        return 1 / len(self.trials) if len(self.trials) > 1 else 1

    @property
    def deciding(self) -> list[Attempt]:
        """The trials. A critical case must not fail a rerun either, whatever it was made for."""
        if not self.case.critical:
            return self.trials
        return self.trials + [each for each in self.reruns if each.status in ("fail", "error")]

    @property
    def status(self) -> Status:
        return majority_status(self.deciding, self.case.critical)

    @property
    def typical(self) -> Attempt:
        """The trial that stands for the case: it has its status and, of those, the usual path."""
        if len(deciding := self.deciding) == 1:
            return deciding[0]
        status = self.status
        alike = [trial for trial in deciding if trial.status == status]
        if not alike:
            return Attempt(self.case.id, "unscored", error=Failure("not run", kind="other"))
        paths = Counter(trial.path for trial in alike)
        return max(alike, key=lambda trial: paths[trial.path])


def majority_status(attempts: list[Attempt], critical: bool = False) -> Status:
    """`pass` needs more than half of the attempts, and all of them in a critical case."""
    if len(attempts) == 1:
        return attempts[0].status
    counts = Counter(attempt.status for attempt in attempts)
    needed = len(attempts) if critical else len(attempts) // 2 + 1
    if attempts and counts["pass"] >= needed:
        return "pass"
    if not attempts or counts["pass"] + counts["unscored"] >= needed:
        return "unscored"
    return "error" if counts["error"] > counts["fail"] else "fail"


@dataclass(slots=True)
class Structure:
    """A graph's nodes and edges as declared. A subgraph's entry is `parent/__start__`."""

    nodes: tuple[str, ...] = ()
    edges: tuple[Edge, ...] = ()
    conditional: tuple[Edge, ...] = ()  # those of the edges that a router or a `Command` chooses
    open_routers: tuple[str, ...] = ()  # nodes whose router declares no targets
    state_keys: dict[str, tuple[str, ...]] = field(default_factory=dict)  # "" is the top graph


@dataclass(frozen=True, slots=True)
class Price:
    """Dollars for a million tokens."""

    input: float
    output: float
    cached_input: float | None = None  # None: as any input


@dataclass(slots=True)
class Manifest:
    """What a run was made from."""

    target: str  # as the user would type it
    id: str = ""
    created: str = ""  # ISO 8601, in UTC
    commit: str | None = None
    trials: int = 1
    structure: Structure = field(default_factory=Structure)
    remote: bool = False  # the target is a service or a log, so its models cannot be seen
    judge: str | None = None
    langgraph: str | None = None  # the installed version
    dependencies: tuple[str, ...] | None = None  # as the target's project declares them
    source: str | None = None  # a digest of the target's code and settings, for `--resume`
    hash_seed: str | None = None  # which decides the order of sets; None: a random one
    twin: bool = False  # the old side of a diff of one target with itself
    selection: bool = False  # only some of the golden set was run
    tags: tuple[str, ...] = ()  # all the cases with these were, so one that is missing was removed
    scoring: dict[str, str] | None = None  # a digest of each setting that scores depend on
    diagnostics: tuple[Diagnostic, ...] = ()
    prices: dict[str, Price] = field(default_factory=dict)  # the project's own, by model

    @property
    def warnings(self) -> tuple[str, ...]:
        """The texts of its notes."""
        return tuple(note_texts(self.diagnostics))

    @property
    def doubts(self) -> tuple[str, ...]:
        """The texts of the diagnostics that forbid a pass."""
        return tuple(doubt_texts(self.diagnostics))

    def report(self, *diagnostics: Diagnostic) -> None:
        self.diagnostics = tuple(dict.fromkeys((*self.diagnostics, *diagnostics)))

    def trials_of(self, case: Case) -> int:
        """Return how many trials the case must have for the run to be complete."""
        return case.trials or self.trials


@cache
def codec(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def to_data(record: Any) -> dict[str, Any]:
    kind: Any = type(record)
    data: dict[str, Any] = codec(kind).dump_python(record, mode="json", exclude_defaults=True)
    return data
