"""What an attempt did, call by call.

A `Trajectory` files each call under its *strand*: one node, in one turn of the conversation and one
run of a sub-agent. Two attempts are only ever lined up strand by strand (`alignment.py`).
"""

from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, repeat
from typing import Any, NamedTuple

from ageval.analysis.paths import Superstep, Visit, split_invocations, supersteps
from ageval.core.answers import content_text
from ageval.core.nested import leaves, parse_if_json
from ageval.core.records import Attempt, Call
from ageval.core.text import without_free_text
from ageval.core.values import canonical_json
from ageval.core.volatile import mask_clock

_QUOTATION_SLACK = 40  # characters that a result may add to even the shortest text that it quotes


class Strand(NamedTuple):
    """Where calls were chosen."""

    turn: int  # of the conversation
    node: str | None
    agent: str = ""  # a sub-agent's name, or else that of the tool which it ran inside
    invocation: int = 0  # which run of that sub-agent or subgraph in the turn


TurnKey = tuple[Strand, int]  # which of a strand's model calls


def never_run_label(tool: str) -> str:
    """Return how a choice of tools lists one that a model asked for, and that did not run."""
    return f"{tool} (never run)"


def lacks_records(attempt: Attempt) -> bool:
    """Return whether its prompts were not recorded, or else its tools' arguments."""
    calls = attempt.calls
    if model_calls := [call for call in calls if call.kind == "model"]:
        return all(call.given is None for call in model_calls)
    return bool(calls) and all(call.args is None for call in calls)


@dataclass(eq=False)
class ToolUse:
    """A tool call that was asked for, or made, or both."""

    name: str
    args: Any
    node: str | None  # where it ran, or else where it was asked for
    strand: Strand
    # Positions among the attempt's calls: of the one that chose it, its own, and the last in it.
    chosen_at: int
    position: int = 0
    ended_at: int = 0
    call: Call | None = None  # None if it never ran
    result: Any = None
    relays_model: bool = False  # a model ran inside it, and its result is in that model's words

    @property
    def label(self) -> str:
        return self.name if self.call else never_run_label(self.name)

    @cached_property
    def identity(self) -> tuple[str, str]:
        """What is equal for calls that ask the same, in whatever words."""
        return self.label, canonical_json(without_free_text(self.args))

    @property
    def has_failed(self) -> bool:
        """Whether it raised, returned an error, or never ran."""
        return not self.call or bool(self.call.error) or self.call.failed


@dataclass(slots=True, eq=False)
class ToolRound:
    """The tool calls that one reply asked for, or that one step made without being asked."""

    strand: Strand
    position: int
    uses: list[ToolUse] = field(default_factory=list)


@dataclass(slots=True)
class ModelTurn:
    """A model call, with the text of its reply."""

    call: Call
    position: int
    text: str
    asks_for_tools: bool


class Trajectory:
    """What one attempt did, with its clock masked: its model turns and its rounds of tools."""

    def __init__(self, attempt: Attempt, texts: Mapping[str, Any], with_replies: bool) -> None:
        """`texts` are those of the attempt's run.

        Without replies it holds only the tools that ran, to match a record that has no more.
        """
        self.attempt = attempt
        self.texts = texts
        self.rounds: list[ToolRound] = []
        self.turns: dict[TurnKey, ModelTurn] = {}
        self._with_replies = with_replies
        self._requests: dict[str, deque[ToolUse]] = defaultdict(deque)  # not yet run, by tool
        self._turns_by_strand: Counter[Strand] = Counter()
        self._invocations: Counter[tuple[int, str, str]] = Counter()
        self._position = 0

        step_turns = _turn_numbers([reply.steps for reply in attempt.replies])
        self._turn_by_step = dict(zip(map(id, attempt.steps), step_turns, strict=False))
        self._add_graph(supersteps(attempt.steps), agent="", invocation=0)
        outside: dict[int, list[Call]] = defaultdict(list)
        call_turns = _turn_numbers([reply.calls for reply in attempt.replies])
        for call, turn in zip(attempt.outside, call_turns, strict=False):
            outside[turn].append(call)
        for turn, calls in outside.items():
            self._add_calls(calls, Strand(turn, None))

    def _add_graph(self, level: list[Superstep], agent: str, invocation: int) -> None:
        for visit in chain.from_iterable(level):
            step = visit.step
            strand = Strand(self._turn_by_step[id(step)], step.node, agent, invocation)
            uses = self._add_calls(step.calls, strand)
            if visit.inner:
                self._add_inner_graphs(visit, strand, uses)

    def _add_inner_graphs(self, visit: Visit, strand: Strand, uses: list[ToolUse]) -> None:
        """Add the graphs that a step invoked, perhaps from inside the tools that it ran."""
        invocations = list(split_invocations(visit.inner))
        for index, level in enumerate(invocations):
            texts = list(filter(None, map(self._reply_text, _model_calls(level))))
            relaying = [use for use in uses if any(_quotes(use.result, text) for text in texts)]
            for use in relaying:
                use.relays_model = True
            # Tools are listed in the order of the graphs that they invoked.
            callers = [uses[index]] if len(uses) == len(invocations) else relaying or uses
            tools = {use.name for use in callers}
            agent = level[0][0].step.agent or (tools.pop() if len(tools) == 1 else strand.agent)
            subject = (strand.turn, visit.step.node, agent)
            self._invocations[subject] += 1
            self._add_graph(level, agent, self._invocations[subject])
            for use in callers:
                use.ended_at = self._position

    def _add_calls(self, calls: Sequence[Call], strand: Strand) -> list[ToolUse]:
        """Add the calls of one step, and return the tools that ran in it."""
        uses = []
        unrequested: ToolRound | None = None
        for call in calls:
            self._position += 1
            if call.kind == "model":
                self._add_turn(call, strand)
                unrequested = None
                continue
            use = self._take_request(call)
            if use is None:
                if unrequested is None:
                    unrequested = ToolRound(strand, self._position)
                    self.rounds.append(unrequested)
                use = ToolUse(call.name, self.mask(call.args), None, strand, unrequested.position)
                unrequested.uses.append(use)
            result = {"error": call.error} if call.error else parse_if_json(call.result)
            use.result = self.mask(result)
            use.call = call
            use.node = strand.node
            use.position = use.ended_at = self._position
            uses.append(use)
        return uses

    def _reply(self, call: Call) -> dict[str, Any]:
        return (self.attempt.reply_to(call) if self._with_replies else None) or {}

    def _reply_text(self, call: Call) -> str:
        text: str = self.mask(content_text(self._reply(call).get("content")))
        return text

    def _add_turn(self, call: Call, strand: Strand) -> None:
        position = self._position
        uses = [
            ToolUse(
                request["name"],
                self.mask(request["args"]),
                strand.node,
                strand,
                chosen_at=position,
                position=position,
                ended_at=position,
            )
            for request in self._reply(call).get("tool_calls", ())
        ]
        turn = ModelTurn(call, position, self._reply_text(call), asks_for_tools=bool(uses))
        self.turns[strand, self._turns_by_strand[strand]] = turn
        self._turns_by_strand[strand] += 1
        if uses:
            self.rounds.append(ToolRound(strand, position, uses))
        for use in reversed(uses):  # ahead of earlier requests, which were dropped
            self._requests[use.name].appendleft(use)

    def _take_request(self, call: Call) -> ToolUse | None:
        """Return the request that a call answers, with the arguments that it really ran with."""
        requests = self._requests[call.name]
        if not requests:
            return None
        args = self.mask(call.args)
        exact = [request for request in requests if request.args == args]
        use = exact[0] if exact else requests[0]
        requests.remove(use)
        use.args = args
        return use

    def mask(self, value: Any) -> Any:
        """Return plain data without the readings of this attempt's clock."""
        return mask_clock(value, self.attempt.started)

    @property
    def uses(self) -> list[ToolUse]:
        return [use for tool_round in self.rounds for use in tool_round.uses]

    @property
    def answers(self) -> dict[TurnKey, ModelTurn]:
        """The replies that ask for no tool, numbered so that a further look-up moves none."""
        answers = {}
        counts: Counter[Strand] = Counter()
        for (strand, _), turn in self.turns.items():
            if not turn.asks_for_tools:
                answers[strand, counts[strand]] = turn
                counts[strand] += 1
        return answers

    def user_texts(self, turn: ModelTurn) -> list[str]:
        """Return the user's messages that a model was given, without reading all the others."""
        indexes, texts = self._user_messages
        given = []
        for start, stop in turn.call.given.history if turn.call.given else ():
            given += texts[bisect_left(indexes, start) : bisect_left(indexes, stop)]
        return given

    @cached_property
    def _user_messages(self) -> tuple[list[int], list[str]]:
        """The place of each user's message in the transcript, and its text."""
        messages = self.attempt.transcript
        indexes = [index for index, message in enumerate(messages) if message.get("role") == "user"]
        return indexes, [content_text(messages[index].get("content")) for index in indexes]

    def outputs_before(self, position: int) -> list[Any]:
        """Return what models and tools had put out before a call, which its prompt may quote."""
        turns = self.turns.values()
        outputs = [parse_if_json(turn.text) for turn in turns if turn.position < position]
        for tool_round in self.rounds:
            if tool_round.position < position:
                outputs += [use.args for use in tool_round.uses]
        return outputs + [use.result for use in self.uses if use.position < position]

    def has_call_like(self, wanted: ToolUse) -> bool:
        return any((use.name, use.args) == (wanted.name, wanted.args) for use in self.uses)

    def runs_in_parallel(self) -> bool:
        """Return whether nodes or sub-agents ran side by side, so that their order is chance."""
        if any(step.order == "beside" for step in self.attempt.steps):
            return True
        for tool_round in self.rounds:
            sub_agents = [use for use in tool_round.uses if use.relays_model]
            if len(sub_agents) > 1:
                return True
        return False


def _turn_numbers(counts: Sequence[int]) -> Iterator[int]:
    """Yield the turn of one item after another, given how many items each finished turn had."""
    for turn, count in enumerate(counts):
        yield from repeat(turn, count)
    yield from repeat(len(counts))


def _model_calls(level: list[Superstep]) -> Iterator[Call]:
    for visit in chain.from_iterable(level):
        yield from (call for call in visit.step.calls if call.kind == "model")
        yield from _model_calls(visit.inner)


def _quotes(result: Any, text: str) -> bool:
    """Return whether a result is a model's text, or holds it with little else."""
    text = text.strip()
    if not text:
        return False
    if result == parse_if_json(text):
        return True
    max_length = 2 * len(text) + _QUOTATION_SLACK
    strings = (leaf for leaf in leaves(result) if isinstance(leaf, str))
    return any(text in string and len(string) < max_length for string in strings)


def paired_turns(
    old: Trajectory, new: Trajectory
) -> Iterator[tuple[TurnKey, ModelTurn, ModelTurn]]:
    """Yield the model calls that both made, and of which it is known what they were given."""
    for key, old_turn in old.turns.items():
        new_turn = new.turns.get(key)
        if new_turn and old_turn.call.given and new_turn.call.given:
            yield key, old_turn, new_turn
