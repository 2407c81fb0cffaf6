"""Lining up the tool calls of two attempts, and saying where they differ.

Calls are paired within one strand: a node, in one turn and one run of a sub-agent. So what one node
did is never set against what another did. Within a strand the rounds are walked in step. A call
that only one side made is set aside as a `decision`, and the walk goes on behind it.
"""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import Any, Literal

from ageval.analysis.trajectory import Strand, ToolRound, ToolUse, Trajectory
from ageval.analysis.value_diff import FieldDiff, differing_fields
from ageval.core.text import is_free_text

Positions = tuple[int, int]  # a place among the calls of the old attempt, and one among the new
Topic = tuple[Any, ...]  # what a difference is about, in whichever case it shows; first, its kind
_Rounds = list[ToolRound]  # of one strand
_Pending = deque[list[ToolUse]]  # the calls of a strand that are not yet paired, round by round

_LIST_INDEX = re.compile(r"(?<![^.])\d+(?![^.])")  # in a dotted path
# Fractions of a position, for what happens between two calls.
_AFTER_CALL = 0.25
_AFTER_RESULT = 0.5


@dataclass(slots=True, eq=False)
class CallDifference:
    """Another choice of tools, or one field of a call's arguments or result. It may be noise."""

    kind: Literal["decision", "arguments", "tool_result"]
    node: str | None
    tool: str | None
    field: FieldDiff
    position: int  # of the old attempt's call
    chosen_at: Positions  # of the calls that chose the tools
    # The calls that it is about. For a decision, those that only their side made: none at all if
    # the sides made the same calls in another order.
    old_uses: Sequence[ToolUse] = ()
    new_uses: Sequence[ToolUse] = ()
    turn: int = 0
    happened_at: float = 0.0  # its position in the new attempt, or where it would have been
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


def call_differences(old: Trajectory, new: Trajectory) -> Iterator[CallDifference]:
    """Yield the differences up to the first other choice of tools, from which more may follow."""
    for difference in all_call_differences(old, new):
        yield difference
        if difference.kind == "decision":
            return


def all_call_differences(old: Trajectory, new: Trajectory) -> list[CallDifference]:
    """Return every difference in the tool calls, in the order that they happened."""
    aligner = _Aligner(old, new)
    for old_rounds, new_rounds in _pair_strands(old, new):
        aligner.add_strand(old_rounds, new_rounds)
    return aligner.in_order()


# Which strands belong together


def _pair_strands(old: Trajectory, new: Trajectory) -> Iterator[tuple[_Rounds, _Rounds]]:
    """Yield the rounds of each strand on both sides. A side that lacks the strand has none."""
    old_runs, new_runs = _runs_by_place(old), _runs_by_place(new)
    only_old, only_new = [], []
    for place in old_runs | new_runs:
        before, after = old_runs.get(place, []), new_runs.get(place, [])
        if len(before) > 1 or len(after) > 1:  # a sub-agent may get its jobs in any order
            yield from _take_alike(before, after, _calls_made)
        for old_rounds, new_rounds in zip_longest(before, after):
            if old_rounds and new_rounds:
                yield old_rounds, new_rounds
            elif old_rounds:
                only_old.append(old_rounds)
            else:
                only_new.append(new_rounds)
    # The same calls under another name are a node or a sub-agent that was renamed, or moved.
    yield from _take_alike(only_old, only_new, _tools_called)
    yield from ((rounds, []) for rounds in only_old)
    yield from (([], rounds) for rounds in only_new)


def _runs_by_place(trajectory: Trajectory) -> dict[Strand, list[_Rounds]]:
    """Return the rounds of each run of a sub-agent, under its strand without the run's number."""
    by_strand: dict[Strand, _Rounds] = defaultdict(list)
    for tool_round in trajectory.rounds:
        by_strand[tool_round.strand].append(tool_round)
    runs: dict[Strand, list[_Rounds]] = defaultdict(list)
    for strand, rounds in by_strand.items():
        runs[strand._replace(invocation=0)].append(rounds)
    return runs


def _take_alike(
    old: list[_Rounds], new: list[_Rounds], describe: Callable[[_Rounds], object]
) -> list[tuple[_Rounds, _Rounds]]:
    """Take out of both lists the pairs that have equal descriptions."""
    pairs = []
    descriptions = [describe(rounds) for rounds in new]
    for rounds in list(old):
        description = describe(rounds)
        if description in descriptions:
            index = descriptions.index(description)
            del descriptions[index]
            old.remove(rounds)
            pairs.append((rounds, new.pop(index)))
    return pairs


def _calls_made(rounds: _Rounds) -> object:
    return Counter(use.identity for tool_round in rounds for use in tool_round.uses)


def _tools_called(rounds: _Rounds) -> object:
    uses = (use for tool_round in rounds for use in tool_round.uses)
    return rounds[0].strand.turn, _count_tools(uses)


def _count_tools(uses: Iterable[ToolUse]) -> Counter[str]:
    return Counter(use.label for use in uses)


# The calls of one strand


class _Aligner:
    """Pairs the calls of two attempts, strand by strand, and gathers their differences."""

    def __init__(self, old: Trajectory, new: Trajectory) -> None:
        self._old, self._new = old, new
        self._differences: list[CallDifference] = []
        self._paired_positions: list[Positions] = []
        self._begun_rounds: set[int] = set()  # the new side's, by position

    def add_strand(self, old_rounds: _Rounds, new_rounds: _Rounds) -> None:
        """Calls that were made together match calls that were made one by one."""
        old = deque(list(tool_round.uses) for tool_round in old_rounds)
        new = deque(list(tool_round.uses) for tool_round in new_rounds)
        while old or new:
            self._take_next(old, new)
            for pending in (old, new):
                while pending and not pending[0]:
                    pending.popleft()

    def _take_next(self, old: _Pending, new: _Pending) -> None:
        """Take at least one call out of the first round of a side."""
        before, after = (old[0] if old else []), (new[0] if new else [])
        old_tools, new_tools = _count_tools(before), _count_tools(after)
        if before and after and (old_tools <= new_tools or new_tools <= old_tools):
            missing, extra = _ahead_of_counterpart(old, new), _ahead_of_counterpart(new, old)
            if missing or extra:
                self._add_decision(missing, extra, missing, extra)
            else:
                self._add_pairs(_take_pairs(before, after))
        else:
            missing, extra = _surplus(old, new), _surplus(new, old)
            if missing or extra:
                is_next_choice = bool(after) and after[0].chosen_at not in self._begun_rounds
                instead = [use for use in after if is_next_choice and use.label not in old_tools]
                self._add_decision(missing, extra or instead, missing, extra)
            else:
                self._add_reordered(before, new)
        for uses, unpaired in ((before, missing), (after, extra)):
            uses[:] = [use for use in uses if use not in unpaired]

    def _add_reordered(self, before: list[ToolUse], new: _Pending) -> None:
        """Pair a round with the calls of later ones, where both sides go on to call its tools."""
        self._add_decision(before, new[0], [], [])
        for uses in new:
            self._add_pairs(_take_pairs(before, uses))

    def _add_decision(
        self,
        old: list[ToolUse],
        new: list[ToolUse],
        missing: list[ToolUse],
        extra: list[ToolUse],
    ) -> None:
        """Add a choice of the `new` calls in place of the `old` ones."""
        strand = (new or old)[0].strand
        if strand.invocation and self._only_took_other_turns():
            return
        labels = ("", sorted(use.label for use in old), sorted(use.label for use in new))
        old_position = old[0].chosen_at if old else 0
        new_position = new[0].chosen_at if new else 0
        decision = CallDifference(
            "decision",
            strand.node,
            (missing or extra or old)[0].name,
            labels,
            old_position,
            (old_position, new_position),
            missing,
            extra,
            strand.turn,
            happened_at=new_position,
        )
        self._differences.append(decision)

    def _only_took_other_turns(self) -> bool:
        """Return whether sub-agents that run side by side made the same calls between them."""
        old, new = self._old, self._new
        return old.runs_in_parallel() and _count_tools(old.uses) == _count_tools(new.uses)

    def _add_pairs(self, pairs: list[tuple[ToolUse, ToolUse]]) -> None:
        """Add the differing arguments, and the differing results of calls that asked the same."""
        for before, after in pairs:
            self._paired_positions.append((before.position, after.ended_at))
            self._begun_rounds.add(after.chosen_at)
            if before.args is None or after.args is None:  # they were not recorded
                continue
            fields = list(differing_fields(before.args, after.args))
            if fields and self._were_swapped(before, after):
                continue
            self._differences += [_in_call("arguments", part, before, after) for part in fields]
            asked_the_same = all(is_free_text(path, values) for path, *values in fields)
            if asked_the_same and not (before.relays_model or after.relays_model):
                for part in differing_fields(before.result, after.result):
                    difference = _in_call("tool_result", part, before, after)
                    difference.after_rewording = bool(fields)
                    self._differences.append(difference)

    def _were_swapped(self, before: ToolUse, after: ToolUse) -> bool:
        old, new = self._old, self._new
        return old.runs_in_parallel() and new.has_call_like(before) and old.has_call_like(after)

    def in_order(self) -> list[CallDifference]:
        """Return the differences. A call that went stands behind the calls that came before it."""
        for difference in self._differences:
            if not difference.happened_at:
                earlier = [new for old, new in self._paired_positions if old < difference.position]
                difference.happened_at = max(earlier, default=0) + _AFTER_RESULT
        return sorted(self._differences, key=lambda found: (found.turn, found.happened_at))


def _in_call(
    kind: Literal["arguments", "tool_result"], part: FieldDiff, before: ToolUse, after: ToolUse
) -> CallDifference:
    is_result = kind == "tool_result"
    return CallDifference(
        kind,
        after.node if is_result else after.strand.node,
        before.name,
        part,
        before.position,
        (before.chosen_at, after.chosen_at),
        [before],
        [after],
        after.strand.turn,
        # A result comes after all that a sub-agent did inside the call.
        happened_at=after.ended_at + _AFTER_CALL if is_result else after.chosen_at,
    )


def _surplus(own: _Pending, other: _Pending) -> list[ToolUse]:
    """Return the calls in a side's next round for which the other side has too few left."""
    if not own:
        return []
    others = list(chain.from_iterable(other))
    spare = _count_tools(chain.from_iterable(own)) - _count_tools(others)
    made_by_other = {use.identity for use in others}
    uses = []
    for use in sorted(own[0], key=lambda use: use.identity in made_by_other):
        if spare[use.label]:
            spare[use.label] -= 1
            uses.append(use)
    return uses


def _ahead_of_counterpart(own: _Pending, other: _Pending) -> list[ToolUse]:
    """Return further calls to a tool, made before the very call that the other side makes next."""
    args = [use.args for use in own[0]]
    unmatched = [use for use in other[0] if use.args not in args]
    if not unmatched:
        return []
    made_later = {use.identity for use in chain.from_iterable(own)}
    made_later -= {use.identity for use in own[0]}
    tools = {use.label for use in unmatched if use.identity in made_later}
    if not tools:
        return []
    made_by_other = {use.identity for use in chain.from_iterable(other)}
    surplus = _surplus(own, other)
    return [use for use in surplus if use.label in tools and use.identity not in made_by_other]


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
