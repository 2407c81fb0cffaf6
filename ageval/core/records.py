"""The records: what running a case leaves behind.

ageval measures once and judges later. Running a target produces these records, and every
comparison, verdict and report is a pure function of them. They nest like this:

    Run (in `ageval.analysis.run`)     one target on one golden set
      Manifest                         what the run was made from
      CaseResult                       one case, with all its attempts
        Attempt                        one execution of the case
          Step                         one execution of a node
            Call                       one call to a model, a tool or a retriever
              ModelInput               what a model was given
          Score                        the result of one check
          Failure                      why it crashed, or could not be scored
          TurnResult                   how one turn of a conversation ended

Three rules apply to every record that is stored:

- It holds plain JSON data only, so that it can be read without the target or LangGraph.
- Its field names are the stored format. Add a field with a default, and never rename a stored key.
  A field that has its default is not written.
- Any field of an attempt that can hold text is redacted, unless its type is marked `Safe`.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field, TypeAdapter

from ageval.core.cases import Case
from ageval.core.conversations import may_be_packed, parse_packed
from ageval.core.diagnostics import Diagnostic, doubt_texts, note_texts
from ageval.core.pickling import pickled_by_position

_T = TypeVar("_T")
SAFE = "never redacted"
# Marks a field that holds a name, a number or a digest, and so none of a user's values.
Safe = Annotated[_T, SAFE]

# How an attempt or a case ended:
#   pass      every check passed
#   fail      a check failed
#   error     the target raised
#   unscored  nothing is known, as after a time-out, an outage or a replay miss
Status = Literal["pass", "fail", "error", "unscored"]

# Why an attempt did not finish. Only `raised` says something about the target's behaviour.
#   raised      the target raised an exception
#   timeout     the attempt, or a service that it called, took too long
#   connection  a service could not be reached, or failed
#   quota       a service's rate limit or quota was reached
#   login       a service rejected the credentials
#   refused     ageval refused a tool call that no stub answers
#   aside       it was set aside, since its result depended on state that other attempts left
#   budget      `--max-calls` or `--max-dollars` stopped it
#   other       anything else, such as a replay miss
FailureKind = Literal[
    "raised", "timeout", "connection", "quota", "login", "refused", "aside", "budget", "other"
]

NodePath = tuple[str, ...]  # the nodes that an attempt ran, in order
Edge = tuple[str, str]  # from one node to another
# Where a masked text read the clock anew: how many masks precede that one, and which of its
# attempt's readings it was. The first is -1 if it did not. See `ageval.analysis.hotspots.clocks`.
ClockMark = tuple[int, int]

# LangGraph's names for where a graph begins and ends.
START = "__start__"
END = "__end__"

# An attempt's *capture level* says how much of the target the recorder could see. When two sides
# differ in it, the analysis compares only what both could see. Besides these three, level 1 has
# every call, but too little about each to compare it as an effect. Level 0, the default, also
# lacks the store and the calls that are `ran_as`, `direct` or `threaded`.
CAPTURE_FULL = 2  # a target that runs in Python, where ageval sees everything
CAPTURE_STREAM = -1  # a server's stream: no store, tool definitions, `direct` or `threaded` calls
CAPTURE_NONE = -2  # a service: its output, but no steps and no calls

# Stands for a model in a list of the names of tools and nodes that no attempt saw.
UNSEEN_MODEL = "a model"
# The key, among a step's writes, of the items that it put in the graph's store.
STORE_KEY = "(store)"


@pickled_by_position
@dataclass(slots=True)
class SharedText:
    """A prompt, a tool's definition or a model's settings. A run stores each distinct one once."""

    digest: Safe[str]  # the name by which a `ModelInput` refers to it
    value: Any


@pickled_by_position
@dataclass(slots=True)
class ModelInput:
    """What a model was given in one call.

    Most of it repeats from call to call, so it is held by reference. Each of the first three
    fields is the digest of a `SharedText`, or is empty if the model was given no such thing.
    """

    instructions: Safe[str] = ""  # its system messages
    tools: Safe[str] = ""  # a list of digests, one for each tool's definition
    settings: Safe[str] = ""  # its temperature and the like
    history: tuple[tuple[int, int], ...] = ()  # its other messages, as slices of the transcript
    # The system messages that came after other messages: after how many, and how many paragraphs
    # each has at the end of `instructions`.
    later_instructions: tuple[tuple[int, int], ...] = ()
    clock: ClockMark | None = None  # of its instructions; only a baseline has it


@pickled_by_position
@dataclass(slots=True)
class Call:
    """One call to a model, a tool or a retriever."""

    kind: Literal["model", "tool", "retriever"]
    name: Safe[str]
    args: Any = None  # a tool's arguments, or a retriever's query
    result: Any = None  # what a tool or a retriever returned; for a model, see `reply`
    tokens: int | None = None  # a model's input and output tokens; None if it reported none
    batch: int | None = None  # a number shared by the tool calls that one reply asked for together
    error: str | None = None  # what it raised
    # Set for a tool that is not a LangChain tool: a plain `function` in a node answered the model,
    # or the tool is `hosted` by the model's provider.
    ran_as: Literal["function", "hosted"] | None = None
    nested: bool = False  # it ran inside another tool, and no model asked for it
    # Set if the real tool did not run, because a stub answered or ageval refused the call.
    stub: Literal["answered", "refused"] | None = None
    threaded: bool = False  # it was made in a thread that LangChain's context did not reach
    read_only: bool = False  # its library says that it only reads; so may `read_only_tools`
    failed: bool = False  # the tool returned an error status instead of raising
    lost: bool = False  # it took place, and then a stub raised in place of its reply
    troubled: bool = False  # a fault that `ageval stress` injected struck this call
    choices: tuple[str, ...] = ()  # those of its argument values that its schema enumerates
    defaults: dict[str, Any] | None = None  # of the arguments that it left out, by dotted path
    at_default: Safe[tuple[str, ...]] = ()  # the arguments that it gave their default values
    repeats: int = 0  # how often it had already run to its end before its node was resumed
    masked: Safe[tuple[str, ...]] = ()  # a short digest of each redacted argument, by sorted path

    # The remaining fields are only for a model.
    given: ModelInput | None = None  # None if its input was not recorded
    reply: int | None = None  # the index of its reply in the attempt's transcript
    # The model that its reply names, which may be a snapshot behind `name`. None if it names none.
    answered_by: str | None = None
    input_tokens: int | None = None  # how many of `tokens` were input; the others were output
    cached_tokens: int = 0  # how many of the input tokens the provider had cached
    # Its other counts that may have a rate of their own, such as `cache_write_tokens`, by the names
    # of genai-prices. Those of tokens are part of the input or the output.
    usage: Safe[dict[str, int | float] | None] = None
    billed: float | None = None  # the dollars that its reply says it cost
    tier: str | None = None  # the service tier that its reply names
    provider: Safe[str | None] = None  # the price table's name for who is at its address
    from_cache: bool = False  # the project's own cache answered, so nothing was spent
    direct: bool = False  # it was made through a client other than LangChain's
    # Set if nothing was sent, since it got the reply of the old side's `paired` attempt, or a
    # `recorded` one. It counts in its attempt's calls, tokens and cost all the same.
    reused: Literal["paired", "recorded"] | None = None

    @property
    def counts_as_tool(self) -> bool:
        """Whether it counts among the tool calls. A call inside another tool does not."""
        return self.kind == "tool" and not self.nested


@pickled_by_position
@dataclass(slots=True)
class Step:
    """One execution of a node, including its retries."""

    node: Safe[str]  # its name, which is `parent/child` inside a subgraph
    writes: dict[str, Any] = field(default_factory=dict)  # what it wrote to the state, by key
    written: int = 0  # how many state keys it wrote
    entries: int = 1  # how often the node was entered: once, and again for each retry
    ms: float = 0.0  # how long it took
    calls: tuple[Call, ...] = ()  # the calls that were made inside it
    depth: int = 0  # how many graphs deep it is nested; 0 in the top graph
    # Its place among the steps of its graph. It is the `first` of an invocation, starts the `next`
    # superstep, runs `beside` the step before it, or is `resumed` after an interrupt.
    order: Literal["first", "next", "beside", "resumed"] = "next"
    ended: Literal["returned", "raised", "paused"] = "returned"  # `paused` is by an interrupt
    # It ran in parallel with a node that failed. Whether such a node runs at all is a matter of
    # timing, so it is counted as a cost, but left out of the path.
    aside: bool = False
    # A digest of each write, by key. A baseline keeps these instead of `writes`.
    digests: Safe[dict[str, str]] = field(default_factory=dict)
    agent: Safe[str | None] = None  # the name of the sub-agent that the node belongs to
    threaded: bool = False  # it ran in a thread that LangChain's context did not reach
    # Tool calls in the messages that it wrote, where no model was seen to ask for them.
    asked: tuple[Call, ...] = ()


@dataclass(slots=True)
class Score:
    """The result of one check on one attempt."""

    check: Safe[str]  # the check's name, or `expect`
    passed: bool | None  # None if the check itself broke
    reason: str = ""  # why it did not pass, as in "label: expected refund, got other"
    key: Safe[str | None] = None  # the dotted path of the part of the output that it read
    expected: Any = None  # what it wanted to find there
    actual: Any = None  # what it found
    missing: bool = False  # the output has no such key
    turn: int | None = None  # the turn of a conversation that it checked, counted from 1
    value: float | None = None  # a grade, such as an F1 or a judge's score
    scale: tuple[float, float] | None = None  # the lowest and highest score that a judge can give
    digest: Safe[str | None] = None  # of all that a judge saw, so that its verdict can be reused
    definition: Safe[str | None] = None  # a digest of the function or schema that the check names
    cause: Safe[str | None] = None  # as `Failure.cause`, for a check that met a replay miss


@dataclass(slots=True)
class Failure:
    """Why an attempt's status is `error` or `unscored`."""

    message: str
    node: Safe[str | None] = None  # the node in which it happened
    kind: FailureKind = "raised"
    # The innermost place in the traceback that is in the project, with a path from its root.
    file: Safe[str | None] = None
    line: int | None = None
    traceback: tuple[str, ...] = ()  # outermost frame first, with the frames of libraries folded
    cause: Safe[str | None] = None  # set for a replay miss: a digest that misses of one cause share


@pickled_by_position
@dataclass(slots=True)
class TurnResult:
    """How one turn of a conversation ended."""

    output: Any = None  # what the target returned for this turn
    steps: int = 0  # how many of the attempt's `steps` belong to this turn
    calls: int = 0  # how many of the attempt's `outside` calls do
    paused_at: Safe[str | None] = None  # the node of an interrupt that the turn ended at


@pickled_by_position
@dataclass(slots=True)
class Attempt:
    """One execution of a case: what the target did, and how the checks scored it."""

    case: Safe[str]  # the case's id
    status: Status
    trial: int = 0  # counted from 0; the numbers of reruns continue after the last trial
    # It was made to confirm a change. It is evidence for the verdict, but is left out of the run's
    # accuracy and costs.
    rerun: bool = False
    output: Any = None  # what the target returned
    steps: tuple[Step, ...] = ()
    outside: tuple[Call, ...] = ()  # the calls that were made outside any node
    # The model calls of its judge and simulated user, with only their names and tokens.
    harness: tuple[Call, ...] = ()
    # A random token that it shares with the other side's attempt, if one got replies of the other.
    pair: Safe[str] = ""
    scores: tuple[Score, ...] = ()
    metrics: Safe[dict[str, float]] = field(default_factory=dict)  # such as `exact_match`
    error: Failure | None = None
    paused_at: Safe[str | None] = None  # the node of an interrupt that was left unanswered
    unasked: int = 0  # how many of the case's `resume` answers no interrupt asked for
    replies: tuple[TurnResult, ...] = ()  # one for each turn, if the case is a conversation
    said: tuple[Any, ...] = ()  # the inputs that its simulated user added to the conversation
    out_of_turns: bool = False  # the simulated user had not finished by `max_turns`
    world: Any = None  # the state that its fixture reported at the end
    # A digest of each thing that set up its world, such as the fixture's code, by name.
    seeds: Safe[dict[str, str]] = field(default_factory=dict)
    lasted: int = 0  # milliseconds, including its fixture and simulated user; 0 if it had neither
    transcript: tuple[Any, ...] = ()  # the messages that its models were given or wrote
    # The texts that its calls refer to. They only travel here: the run stores them apart.
    texts: tuple[SharedText, ...] = ()
    # How much of the target could be seen: see `CAPTURE_FULL`. Its stored key is `sight`.
    capture_level: Annotated[Safe[int], Field(alias="sight")] = 0
    started: float = 0.0  # in seconds since the epoch
    utc_offset: int = 0  # of the local time then, in seconds, which decides what "today" was
    # The times of today that the target had read once and kept, and so did not read anew.
    held_times: Safe[tuple[str, ...]] = ()
    ms: float = 0.0  # how long the target took
    # Only in a baseline: the tools with a rare effect that may be gone. See `storage.staleness`.
    unsettled: Safe[tuple[str, ...]] = ()

    @property
    def has_turn_ends(self) -> bool:
        """Whether it says which of its steps and calls belong to which turn of a conversation."""
        return any(reply.steps or reply.calls for reply in self.replies)

    @property
    def path(self) -> NodePath:
        """The nodes that ran, in order."""
        return tuple([step.node for step in self.steps if not step.aside])

    @property
    def calls(self) -> list[Call]:
        """Every call to a model, a tool or a retriever: the steps' in order, then the others."""
        calls: list[Call] = []
        for step in self.steps:
            calls += step.calls
        calls += self.outside
        return calls

    def is_paired_with(self, other: "Attempt") -> bool:
        """Return whether one of two attempts got at least one reply that the other had got."""
        return bool(self.pair) and self.pair == other.pair

    @property
    def has_parted(self) -> bool:
        """Whether any model's reply in it is not that of a paired attempt on the old side."""
        return any(call.kind == "model" and call.reused != "paired" for call in self.calls)

    def messages_given_to(self, call: Call) -> list[Any]:
        """Return the messages that a model was given in a call, apart from its instructions."""
        messages: list[Any] = []
        if call.given:
            for start, stop in call.given.history:
                messages += self.transcript[start:stop]
        return messages

    def reply_to(self, call: Call) -> Any:
        """Return the message with which a model answered a call, or None if it did not."""
        return None if call.reply is None else self.transcript[call.reply]

    @property
    def node_calls(self) -> int:
        """How often a node was entered, including retries."""
        return sum([step.entries for step in self.steps])

    @property
    def model_calls(self) -> int:
        return sum(call.kind == "model" for call in self.calls)

    @property
    def tool_calls(self) -> int:
        return sum(call.counts_as_tool for call in self.calls)

    @property
    def tokens(self) -> int | None:
        """The tokens of all its model calls, or None if one of them reported none."""
        return total_tokens(self.calls)

    @property
    def last_pause(self) -> str | None:
        """The node of the last interrupt that was left unanswered, in any turn."""
        pauses = [reply.paused_at for reply in self.replies if reply.paused_at]
        return pauses[-1] if pauses else self.paused_at

    @property
    def reasons(self) -> list[str]:
        """Why it did not pass, with the most telling reason first."""
        failed_checks = [score.reason for score in self.scores if score.passed is False]
        broken_checks = [score.reason for score in self.scores if score.passed is None]
        if self.error is None:
            return failed_checks + broken_checks
        message = self.error.message
        if self.error.node:
            message = f"{self.error.node}: {message}"
        if self.error.kind == "refused":
            # The message advises a stub, which is wrong for a call that a check forbids.
            return list(dict.fromkeys(failed_checks)) or [message]
        return [message, *failed_checks, *broken_checks]


def total_tokens(calls: Iterable[Call]) -> int | None:
    """Return the tokens of the model calls among these, or None if one of them reported none."""
    total = 0
    for call in calls:
        if call.kind == "model":
            if call.tokens is None:
                return None
            total += call.tokens
    return total


@dataclass(slots=True)
class CaseResult:
    """All that one run knows about one case. It is assembled on demand, and is not stored."""

    case: Case  # its redacted copy
    fingerprint: str  # `Case.fingerprint()`, taken before redaction
    trials: list[Attempt]  # the attempts that every case gets, as many as `--trials` asks for
    reruns: list[Attempt]  # the extra attempts that a diff made to confirm a change

    @property
    def attempts(self) -> list[Attempt]:
        return self.trials + self.reruns

    @property
    def weight(self) -> float:
        """The weight of each trial, so that the case counts once in the run's totals."""
        # A single trial weighs 1 and not 1.0, so that counts stay integers.
        return 1 / len(self.trials) if len(self.trials) > 1 else 1

    @property
    def deciding_attempts(self) -> list[Attempt]:
        """The attempts that decide its status: the trials, and a critical case's failed reruns."""
        if not self.case.critical:
            return self.trials
        return self.trials + [rerun for rerun in self.reruns if rerun.status in ("fail", "error")]

    @property
    def status(self) -> Status:
        return majority_status(self.deciding_attempts, self.case.critical)

    @property
    def typical(self) -> Attempt:
        """The attempt that stands for the case.

        Among the attempts that have the case's status, it is the first with the most common path.
        """
        attempts = self.deciding_attempts
        if len(attempts) == 1:
            return attempts[0]
        status = self.status
        candidates = [attempt for attempt in attempts if attempt.status == status]
        if not candidates:
            return Attempt(self.case.id, "unscored", error=Failure("not run", kind="other"))
        path_counts = Counter(attempt.path for attempt in candidates)
        return max(candidates, key=lambda attempt: path_counts[attempt.path])


def majority_status(attempts: list[Attempt], critical: bool = False) -> Status:
    """Return the status of a case with these attempts.

    It passes if more than half of them pass, or all of them if it is critical. It is unscored if
    its unscored attempts could still have made it pass.
    """
    if not attempts:
        return "unscored"
    if len(attempts) == 1:
        return attempts[0].status
    counts = Counter(attempt.status for attempt in attempts)
    needed = len(attempts) if critical else len(attempts) // 2 + 1
    if counts["pass"] >= needed:
        return "pass"
    if counts["pass"] + counts["unscored"] >= needed:
        return "unscored"
    return "error" if counts["error"] > counts["fail"] else "fail"


@dataclass(slots=True)
class Structure:
    """A graph's nodes and edges as they are declared, whether or not any case reaches them."""

    nodes: tuple[str, ...] = ()  # a node of a subgraph is `parent/child`
    edges: tuple[Edge, ...] = ()  # a subgraph's entry is `parent/__start__`
    conditional: tuple[Edge, ...] = ()  # those of the edges that a router or a `Command` chooses
    open_routers: tuple[str, ...] = ()  # the nodes whose router declares no targets
    # The keys of each graph's state, by the name of the graph. "" is the top graph.
    state_keys: dict[str, tuple[str, ...]] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Price:
    """A model's price, in dollars for a million tokens."""

    input: float
    output: float
    cached_input: float | None = None  # None if cached input costs the same as any input
    cache_write: float | None = None  # None if input costs no more when it is written to the cache


@dataclass(slots=True)
class Manifest:
    """What a run was made from, and the diagnostics about the run as a whole."""

    target: str  # as the user would type it
    id: str = ""  # the name of its folder, once it is stored
    created: str = ""  # in ISO 8601 and UTC
    commit: str | None = None  # the project's git commit
    # None for a ref that is no branch, outside git, and in a run that an earlier release stored.
    branch: str | None = None
    edited: bool = False  # tracked files differed from that commit
    rescored: bool = False  # its attempts are those of an earlier run
    replayed: bool = False  # its models' replies came from a recording, under `--replay`
    cases_file: str | None = None  # where its cases came from, unless that is the project's file
    trials: int = 1  # how many trials a case gets, unless it sets its own number
    structure: Structure = field(default_factory=Structure)
    remote: bool = False  # the target is a server, a service or a log, and does not run here
    judge: str | None = None  # the name of the judge's model
    langgraph: str | None = None  # the version that was installed
    # The version of each installed package that the target imported, by name, where that is known.
    packages: dict[str, str] = field(default_factory=dict)
    dependencies: tuple[str, ...] | None = None  # the requirements that the project declares
    source: str | None = None  # a digest of the target's code and settings, for `--resume`
    hash_seed: str | None = None  # PYTHONHASHSEED, which orders sets; None if it was random
    twin: bool = False  # it is the old side of a diff of one target with itself
    selection: bool = False  # only some of the golden set was run
    # Every case with one of these tags was run, so one that is missing has been removed.
    tags: tuple[str, ...] = ()
    # A digest of each setting that scores depend on, by name. None if they were not recorded.
    scoring: dict[str, str] | None = None
    diagnostics: tuple[Diagnostic, ...] = ()
    prices: dict[str, Price] = field(default_factory=dict)  # the project's own, by model

    @property
    def warnings(self) -> tuple[str, ...]:
        """The texts of its notes."""
        return tuple(note_texts(self.diagnostics))

    @property
    def doubts(self) -> tuple[str, ...]:
        """The texts of its diagnostics that forbid a pass."""
        return tuple(doubt_texts(self.diagnostics))

    def report(self, *diagnostics: Diagnostic) -> None:
        """Add those of the diagnostics that it does not have yet."""
        self.diagnostics = tuple(dict.fromkeys((*self.diagnostics, *diagnostics)))

    def required_trials(self, case: Case) -> int:
        """Return how many trials the case must have for the run to be complete."""
        return case.trials or self.trials


@cache
def codec(record_type: Any) -> TypeAdapter[Any]:
    """Return the adapter that converts a type of record to JSON data, and validates it back."""
    return TypeAdapter(record_type)


def to_data(record: Any) -> dict[str, Any]:
    """Return a record as the plain data that is stored for it."""
    record_type: Any = type(record)
    adapter = codec(record_type)
    data: dict[str, Any] = adapter.dump_python(
        record, mode="json", exclude_defaults=True, by_alias=True
    )
    return data


def encode_attempt(attempt: Attempt) -> bytes:
    """Return an attempt as one line of JSON. To store one, use `Redactor.line`."""
    return codec(Attempt).serializer.to_json(attempt, exclude_defaults=True, by_alias=True)


def decode_attempt(line: bytes) -> Attempt:
    """Return the attempt that a line of JSON holds, whether or not it is packed."""
    validator = codec(Attempt).validator
    attempt: Attempt = (
        validator.validate_python(parse_packed(line))
        if may_be_packed(line)
        else validator.validate_json(line)
    )
    return attempt


def take_out_texts(line: bytes) -> tuple[bytes, dict[str, Any]]:
    """Return an encoded attempt without its `texts`, and those by digest, as a run stores them."""
    attempt = decode_attempt(line)
    texts = {text.digest: text.value for text in attempt.texts}
    return encode_attempt(replace(attempt, texts=())), texts
