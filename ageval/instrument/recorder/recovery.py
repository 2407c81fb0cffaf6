"""Which failed calls the target recovered from, by a retry or a fallback that succeeded."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from ageval.core.records import Call
from ageval.instrument.recorder.transcript import Transcript
from ageval.instrument.recorder.tree import Execution

FALLBACKS = "RunnableWithFallbacks"
# The settings by which providers are asked for structured output.
_STRUCTURED = {"response_format", "format", "response_json_schema", "response_schema"}


@dataclass(eq=False)
class Placed:
    """A call, and all that it was made inside, the innermost first."""

    call: Call
    question: Any  # equal for two calls that ask the same, though of different models
    runs: dict[int, str]  # its own run and those around it, with their names
    entries: dict[Execution, int]  # the nodes, with how often each had been entered

    @property
    def node(self) -> str | None:
        return next(iter(self.entries)).step.node or None


@dataclass(eq=False)
class FailedCall:
    error: BaseException
    placed: Placed
    recovered: bool = False


@dataclass
class Recoveries:
    """The failed calls of an attempt. It does no work until there is one."""

    place: Callable[[int, Call], Placed]
    failed: list[FailedCall] = field(default_factory=list)
    _open: list[FailedCall] = field(default_factory=list)
    _standing_in: dict[int, list[FailedCall]] = field(default_factory=dict)

    def began(self, run: int, call: Call) -> None:
        if self._open:
            placed = self.place(run, call)
            self._standing_in[run] = [f for f in self._open if _stands_in(placed, f.placed)]

    def raised(self, run: int, call: Call, error: BaseException) -> None:
        self._standing_in.pop(run, None)
        self.failed.append(failure := FailedCall(error, self.place(run, call)))
        self._open.append(failure)

    def returned(self, run: int) -> None:
        """What failed inside a call that is made good, as a tool's model, is made good with it."""
        for failure in self._standing_in.pop(run, ()):
            its_run = next(iter(failure.placed.runs))
            for each in self._open:
                each.recovered |= its_run in each.placed.runs

    def raised_again(self, error: BaseException) -> None:
        """As `with_fallbacks` does with the first error, if a fallback fails after its call."""
        for each in self._open:
            each.recovered &= each.error is not error

    def forget(self, call: Call) -> None:
        self.failed[:] = [each for each in self.failed if each.placed.call is not call]

    def end_turn(self) -> None:
        """Its answer is given, and no later call can mend it."""
        self._open = []


def question_of(call: Call, transcript: Transcript) -> Any:
    if call.given is None:
        return call.name, call.args
    history = [_unmarked(transcript.messages[start:stop]) for start, stop in call.given.history]
    text = transcript.texts.get(call.given.settings)
    is_free_text = not call.given.tools and _STRUCTURED.isdisjoint(text.value if text else ())
    return call.given.instructions, list(chain(*history)), is_free_text


def _unmarked(data: Any) -> Any:
    """Without Anthropic's marks for its cache, which a fallback to another provider drops."""
    if isinstance(data, dict):
        return {key: _unmarked(item) for key, item in data.items() if key != "cache_control"}
    return [_unmarked(item) for item in data] if isinstance(data, list) else data


def nodes_around(execution: Execution | None) -> Iterator[Execution]:
    while execution:
        yield execution
        execution = execution.parent


def _stands_in(later: Placed, failed: Placed) -> bool:
    """A fixed reply such as "Sorry" is no recovery: only a call can take a call's place."""
    if later.call.kind != failed.call.kind:
        return False
    around_both = next((name for run, name in later.runs.items() if run in failed.runs), "")
    if around_both == FALLBACKS:
        return True
    if around_both.startswith("RunnableParallel") or _in_parallel_nodes(later, failed):
        return False
    is_retry = any(count > failed.entries.get(node, count) for node, count in later.entries.items())
    return bool(later.question == failed.question) or (is_retry and _alike(later, failed))


def _alike(later: Placed, failed: Placed) -> bool:
    """A node that is retried may word its request anew, as with the time, or change its model."""
    return later.node == failed.node and (
        later.call.kind == "model" or later.call.name == failed.call.name
    )


def _in_parallel_nodes(one: Placed, other: Placed) -> bool:
    """Tasks share a superstep even if one follows another."""
    pairs = zip(reversed(one.entries), reversed(other.entries), strict=False)
    parted = next(((mine, theirs) for mine, theirs in pairs if mine is not theirs), None)
    return bool(parted and not parted[0].functional and parted[0].superstep == parted[1].superstep)
