"""Where the tool calls of two attempts differ, up to the first different choice of tools."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ageval.analysis.changes.change import ChangeKind
from ageval.analysis.changes.conduct import Conduct, Round, Use
from ageval.analysis.changes.parts import Field, differing_fields
from ageval.core.text import is_free_text

Topic = tuple[Any, ...]  # what a difference is about, in whichever case it shows
_INDEX = re.compile(r"(?<![^.])\d+(?![^.])")


@dataclass(slots=True)
class Difference:
    """A choice of tools, or one field of a call's arguments or result. It may yet be noise."""

    kind: ChangeKind
    node: str | None
    tool: str | None
    field: Field
    at: int  # of the first attempt's call
    reach: tuple[int, int]  # of the calls that chose it, on each side
    reworded: bool = False  # a result, of calls whose free text differs and so may have caused it

    @property
    def place(self) -> tuple[Any, ...]:
        return self.kind, self.at, self.tool, self.field[0], self.reworded

    @property
    def topic(self) -> Topic:
        path, old, new = self.field
        if self.kind == "decision":
            return self.kind, frozenset(old) ^ frozenset(new)
        return self.kind, self.tool, _INDEX.sub("*", path), self.reworded


def differences(old: Conduct, new: Conduct) -> Iterator[Difference]:
    """In the order that they happened. Calls made together match calls made one by one."""
    rounds = iter(old.rounds), iter(new.rounds)
    left: tuple[list[Use], list[Use]] = [], []
    current: list[Round | None] = [None, None]
    while True:
        previous = list(current)
        for side in (0, 1):
            if not left[side]:
                current[side] = following = next(rounds[side], None)
                left[side].extend(following.uses if following else ())
        if not any(left):
            return
        counts = [Counter(use.label for use in side) for side in left]
        if not all(left) or not (counts[0] <= counts[1] or counts[1] <= counts[0]):
            # One side may be partway through a round, which the other has ended.
            partway = any(a and a is b for a, b in zip(current, previous, strict=True))
            if not _only_reordered(current, old, new):
                yield _decision(*(previous if partway else current))
            return
        assert current[0] and current[1]
        yield from _within(list(_take_pairs(*left)), current[0], current[1], old, new)


def _decision(old: Round | None, new: Round | None) -> Difference:
    before, after = (sorted(use.label for use in each.uses) if each else [] for each in (old, new))
    uses = [use for each in (old, new) if each for use in each.uses]
    tool = next((u for u in uses if before.count(u.label) != after.count(u.label)), uses[0])
    node = next(each.node for each in (new, old) if each)
    reach = old.at if old else 0, new.at if new else 0
    return Difference("decision", node, tool.name, ("", before, after), reach[0], reach)


def _only_reordered(rounds: list[Round | None], old: Conduct, new: Conduct) -> bool:
    """Sub-agents that run side by side take their turns in any order."""
    before, after = (Counter(use.label for use in side.uses) for side in (old, new))
    inner = all(each and each.depth for each in rounds)
    return inner and before == after and _runs_side_by_side(old)


def _runs_side_by_side(conduct: Conduct) -> bool:
    return any(step.order == "beside" for step in conduct.attempt.steps) or any(
        sum(use.relays for use in each.uses) > 1 for each in conduct.rounds
    )


def _take_pairs(old: list[Use], new: list[Use]) -> Iterator[tuple[Use, Use]]:
    """Calls of one tool, taken out of both lists. Those with the closest arguments go together."""
    for exactly in (True, False):
        for one in list(old):
            same = [each for each in new if each.label == one.label]
            if same := [each for each in same if not exactly or each.args == one.args]:
                other = same[0] if exactly else min(same, key=lambda each: _distance(one, each))
                old.remove(one)
                new.remove(other)
                yield one, other


def _distance(one: Use, other: Use) -> tuple[int, int]:
    """Free text tells least about which call is which."""
    fields = list(differing_fields(one.args, other.args))
    return sum(" " not in str(old) for _, old, _ in fields), len(fields)


def _within(
    pairs: list[tuple[Use, Use]], before: Round, after: Round, old: Conduct, new: Conduct
) -> Iterator[Difference]:
    reach = before.at, after.at
    same_call = []
    for one, other in pairs:
        if one.args is None or other.args is None:  # not kept, as in an older baseline
            continue
        fields = list(differing_fields(one.args, other.args))
        if fields and _runs_side_by_side(old) and _made(one, new) and _made(other, old):
            continue
        yield from (Difference("arguments", after.node, one.name, f, one.at, reach) for f in fields)
        if all(is_free_text(path, values) for path, *values in fields):
            same_call.append((one, other, bool(fields)))
    for one, other, reworded in same_call:
        if not (one.relays or other.relays):
            for each in differing_fields(one.result, other.result):
                yield Difference("tool_result", other.node, one.name, each, one.at, reach, reworded)


def _made(use: Use, conduct: Conduct) -> bool:
    return any((each.name, each.args) == (use.name, use.args) for each in conduct.uses)
