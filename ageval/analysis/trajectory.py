"""What an attempt did, call by call, and where the tool calls of two attempts differ.

A `Trajectory` groups tool calls into the rounds that chose them. `call_differences` walks two
trajectories in step, and stops at the first different choice of tools, since all that comes later
may merely follow from it.
"""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from ageval.analysis.value_diff import FieldDiff, differing_fields
from ageval.core.answers import content_text
from ageval.core.nested import leaves, parse_if_json
from ageval.core.records import Attempt, Call, Step
from ageval.core.text import is_free_text
from ageval.core.volatile import mask_clock

TurnKey = tuple[str | None, int]  # a node, and which of its model calls
Positions = tuple[int, int]  # a place among the calls of the old attempt, and one among the new
Topic = tuple[Any, ...]  # what a difference is about, in whichever case it shows; first, its kind

_LIST_INDEX = re.compile(r"(?<![^.])\d+(?![^.])")  # in a dotted path
_QUOTATION_SLACK = 40  # characters that a result may add to even the shortest text that it quotes


def never_run_label(tool: str) -> str:
    """Return how a choice of tools lists one that a model asked for, and that did not run."""
    return f"{tool} (never run)"


def lacks_records(attempt: Attempt) -> bool:
    """Return whether its prompts were not recorded, or else its tools' arguments."""
    calls = attempt.calls
    if model_calls := [call for call in calls if call.kind == "model"]:
        return all(call.given is None for call in model_calls)
    return bool(calls) and all(call.args is None for call in calls)


@dataclass(slots=True)
class ToolUse:
    """A tool call that was asked for, or made, or both."""

    name: str
    args: Any
    node: str | None  # where it ran, or else where it was asked for
    result: Any = None
    ran: bool = False
    position: int = 0  # among the attempt's calls
    relays_model: bool = False  # a model ran inside it, and its result is in that model's words

    @property
    def label(self) -> str:
        return self.name if self.ran else never_run_label(self.name)


@dataclass(slots=True)
class ToolRound:
    """The tool calls that one reply asked for, or that one step made without being asked."""

    node: str | None
    position: int
    depth: int
    uses: list[ToolUse] = field(default_factory=list)


@dataclass(slots=True)
class ModelTurn:
    """A model call, with the text of its reply."""

    call: Call
    position: int
    text: str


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
        self._turns_by_node: Counter[str | None] = Counter()
        self._position = 0
        # The tool calls that the present step may be running inside, each with its depth.
        self._enclosing: list[tuple[int, ToolUse]] = []
        for step in (*attempt.steps, Step("", calls=attempt.outside)):
            self._enclosing = [(depth, use) for depth, use in self._enclosing if depth < step.depth]
            if not step.aside:
                self._add_step(step)

    def _add_step(self, step: Step) -> None:
        node = step.node or None
        unrequested: ToolRound | None = None
        for call in step.calls:
            self._position += 1
            if call.kind == "model":
                self._add_turn(call, node, step.depth)
                unrequested = None
                continue
            use = self._take_request(call)
            if use is None:
                if unrequested is None:
                    unrequested = ToolRound(node, self._position, step.depth)
                    self.rounds.append(unrequested)
                use = ToolUse(call.name, self.mask(call.args), node)
                unrequested.uses.append(use)
            result = {"error": call.error} if call.error else parse_if_json(call.result)
            use.result = self.mask(result)
            use.ran = True
            use.node = node
            use.position = self._position
            self._enclosing.append((step.depth, use))

    def _add_turn(self, call: Call, node: str | None, depth: int) -> None:
        reply: dict[str, Any] = {}
        if self._with_replies:
            reply = self.attempt.reply_to(call) or {}
        text = self.mask(content_text(reply.get("content")))
        self.turns[node, self._turns_by_node[node]] = ModelTurn(call, self._position, text)
        self._turns_by_node[node] += 1
        uses = [
            ToolUse(request["name"], self.mask(request["args"]), node, position=self._position)
            for request in reply.get("tool_calls", ())
        ]
        if uses:
            self.rounds.append(ToolRound(node, self._position, depth, uses))
        for use in reversed(uses):  # ahead of earlier requests, which were dropped
            self._requests[use.name].appendleft(use)
        if text:
            for _, outer in self._enclosing:
                outer.relays_model = outer.relays_model or _quotes(outer.result, text)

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


def _quotes(result: Any, text: str) -> bool:
    """Return whether a result is a model's text, or holds it with little else."""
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


@dataclass(slots=True)
class CallDifference:
    """Another choice of tools, or one field of a call's arguments or result. It may be noise."""

    kind: Literal["decision", "arguments", "tool_result"]
    node: str | None
    tool: str | None
    field: FieldDiff
    position: int  # of the old attempt's call
    chosen_at: Positions  # of the calls that chose the tools
    # It is in the result of calls whose free text differs, which may have caused it.
    after_rewording: bool = False

    @property
    def call(self) -> tuple[Any, ...]:
        """What is equal for the differences in one call's arguments, or in one call's result."""
        return self.kind, self.position, self.tool

    @property
    def place(self) -> tuple[Any, ...]:
        """What is equal for differences in the same field of the same call."""
        path, _, _ = self.field
        return *self.call, path, self.after_rewording

    @property
    def topic(self) -> Topic:
        path, old, new = self.field
        if self.kind == "decision":
            return self.kind, frozenset(old) ^ frozenset(new)
        return self.kind, self.tool, _LIST_INDEX.sub("*", path), self.after_rewording


class _RoundCursor:
    """One side's place in its rounds, with the calls of the current round that are unmatched."""

    def __init__(self, trajectory: Trajectory) -> None:
        self._rounds = iter(trajectory.rounds)
        self.previous: ToolRound | None = None  # what `current` was before the last `advance`
        self.current: ToolRound | None = None
        self.unmatched: list[ToolUse] = []

    def advance(self) -> None:
        """Move on to the next round, if all calls of this one are matched."""
        self.previous = self.current
        if not self.unmatched:
            self.current = next(self._rounds, None)
            self.unmatched = list(self.current.uses) if self.current else []

    @property
    def is_partway(self) -> bool:
        return self.current is not None and self.current is self.previous


def call_differences(old: Trajectory, new: Trajectory) -> Iterator[CallDifference]:
    """Yield the differences in the order that they happened, up to another choice of tools.

    Calls that were made together match calls that were made one by one.
    """
    before, after = _RoundCursor(old), _RoundCursor(new)
    while True:
        before.advance()
        after.advance()
        if not (before.current and after.current):
            break
        old_tools, new_tools = _count_tools(before.unmatched), _count_tools(after.unmatched)
        if not (old_tools <= new_tools or new_tools <= old_tools):
            break
        pairs = _take_pairs(before.unmatched, after.unmatched)
        yield from _differences_in_calls(pairs, before.current, after.current, old, new)
    if not (before.current or after.current):
        return
    if _is_only_reordered(before.current, after.current, old, new):
        return
    if before.is_partway or after.is_partway:  # in a round that the other side has ended
        yield _different_choice(before.previous, after.previous)
    else:
        yield _different_choice(before.current, after.current)


def _count_tools(uses: Iterable[ToolUse]) -> Counter[str]:
    return Counter(use.label for use in uses)


def _different_choice(old: ToolRound | None, new: ToolRound | None) -> CallDifference:
    """Describe two rounds of other tools. A side that called no more tools has None."""
    old_uses = old.uses if old else []
    new_uses = new.uses if new else []
    before = sorted(use.label for use in old_uses)
    after = sorted(use.label for use in new_uses)
    uses = old_uses + new_uses
    differing = [use for use in uses if before.count(use.label) != after.count(use.label)]
    tool = (differing or uses)[0].name
    latest = new or old
    assert latest is not None
    old_position = old.position if old else 0
    new_position = new.position if new else 0
    chosen_at = (old_position, new_position)
    return CallDifference(
        "decision", latest.node, tool, ("", before, after), old_position, chosen_at
    )


def _is_only_reordered(
    before: ToolRound | None, after: ToolRound | None, old: Trajectory, new: Trajectory
) -> bool:
    """Return whether sub-agents that run side by side merely took their turns in another order."""
    if not (before and after and before.depth and after.depth):
        return False
    return _count_tools(old.uses) == _count_tools(new.uses) and old.runs_in_parallel()


def _take_pairs(old: list[ToolUse], new: list[ToolUse]) -> list[tuple[ToolUse, ToolUse]]:
    """Take pairs of calls to one tool out of both lists: equal ones, and then the closest."""
    pairs = []
    for only_equal in (True, False):
        for old_use in list(old):
            candidates = [use for use in new if use.label == old_use.label]
            if only_equal:
                candidates = [use for use in candidates if use.args == old_use.args]
            if not candidates:
                continue
            new_use = candidates[0] if only_equal else _closest(old_use, candidates)
            old.remove(old_use)
            new.remove(new_use)
            pairs.append((old_use, new_use))
    return pairs


def _closest(old_use: ToolUse, candidates: list[ToolUse]) -> ToolUse:
    """Return the call with the most similar arguments. Free text tells the least about that."""

    def distance(candidate: ToolUse) -> tuple[int, int]:
        fields = list(differing_fields(old_use.args, candidate.args))
        single_words = sum(" " not in str(old) for _, old, _ in fields)
        return single_words, len(fields)

    return min(candidates, key=distance)


def _differences_in_calls(
    pairs: list[tuple[ToolUse, ToolUse]],
    old_round: ToolRound,
    new_round: ToolRound,
    old: Trajectory,
    new: Trajectory,
) -> Iterator[CallDifference]:
    """Yield the differing arguments, then the differing results of calls that asked the same."""
    chosen_at = (old_round.position, new_round.position)
    asked_the_same = []
    for before, after in pairs:
        if before.args is None or after.args is None:  # they were not recorded
            continue
        fields = list(differing_fields(before.args, after.args))
        may_be_swapped = bool(fields) and old.runs_in_parallel()
        if may_be_swapped and new.has_call_like(before) and old.has_call_like(after):
            continue
        for argument in fields:
            yield CallDifference(
                "arguments", new_round.node, before.name, argument, before.position, chosen_at
            )
        if all(is_free_text(path, values) for path, *values in fields):
            asked_the_same.append((before, after, bool(fields)))
    for before, after, reworded in asked_the_same:
        if before.relays_model or after.relays_model:
            continue
        for part in differing_fields(before.result, after.result):
            yield CallDifference(
                "tool_result", after.node, before.name, part, before.position, chosen_at, reworded
            )
