"""The search for the smallest set of edits that breaks a case.

It is pure: it is handed a function that tries a set of edits, and knows nothing else of them.
"""

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from itertools import combinations, groupby
from typing import Generic, Literal, TypeVar

T = TypeVar("T", bound=Hashable)

# `unresolved`: the mix cannot run, or fails in another way than the new version does.
Outcome = Literal["passes", "breaks", "unresolved"]
Tries = Callable[[frozenset[T]], Outcome]
_MISLED = 5  # times that a bisection is made again
_FEW = 6  # helpers, among which every pair is tried


@dataclass(frozen=True)
class Found(Generic[T]):
    """What a search ends with: the smallest set of edits that breaks the case."""

    guilty: frozenset[T]
    needs: frozenset[T] = frozenset()  # harmless, but the guilty ones cannot run without them

    @property
    def all(self) -> frozenset[T]:
        return self.guilty | self.needs


def search(
    edits: Sequence[T],
    outcome: Tries[T],
    neighbourhood: Callable[[T], object] = lambda edit: edit,
    confirmed: Tries[T] | None = None,
) -> Found[T]:
    """All the edits together must break the case, and none of them must not.

    Neighbours are first tried as one, since half of a rewritten block seldom runs. `confirmed` is a
    surer `outcome`, for saying that an edit cannot be left out.
    """
    blocks = [frozenset(block) for _, block in groupby(edits, neighbourhood)]
    confirmed = confirmed or outcome
    narrowed = _needed(blocks, outcome, confirmed)
    found = _needed([frozenset([edit]) for edit in edits if edit in narrowed], outcome, confirmed)
    return _sorted_out([edit for edit in edits if edit in found], confirmed)


def worth_undoing(finds: list[Found[T]], edits: frozenset[T], outcome: Tries[T]) -> list[Found[T]]:
    """The fewest of the finds without which all the edits pass.

    Each half of a renaming breaks a case by itself, and yet the two together do no harm.
    """

    def mends(undone: frozenset[Found[T]]) -> Outcome:  # to `search`, that is what breaks
        return "breaks" if outcome(edits - joined(undone).guilty) == "passes" else "passes"

    if len(finds) == 1 or mends(frozenset(finds)) != "breaks":
        return finds
    return list(search(finds, mends).all)


def joined(finds: Collection[Found[T]]) -> Found[T]:
    guilty = frozenset[T]().union(*(each.guilty for each in finds))
    return Found(guilty, frozenset[T]().union(*(each.needs for each in finds)) - guilty)


def _needed(parts: list[frozenset[T]], outcome: Tries[T], confirmed: Tries[T]) -> frozenset[T]:
    """Bisect for the shortest start of the parts that breaks: its last one is needed. Repeat."""
    needed: frozenset[T] = frozenset()
    misled = 0
    while parts:
        length = _shortest_breaking(needed, parts, outcome)
        if outcome(more := needed | parts[length - 1]) == "breaks":
            return more
        # Either it needs another, or noise misled the bisection, which now knows better.
        starts = (needed.union(*parts[:n]) for n in (length - 1, length))
        if [confirmed(each) == "breaks" for each in starts] != [False, True] and misled < _MISLED:
            misled += 1
            continue
        needed, parts = more, parts[: length - 1]
    return needed


def _shortest_breaking(given: frozenset[T], parts: list[frozenset[T]], outcome: Tries[T]) -> int:
    low, high = 0, len(parts)
    while high - low > 1:
        middle = (low + high) // 2
        breaks = outcome(given.union(*parts[:middle])) == "breaks"
        low, high = (low, middle) if breaks else (middle, high)
    return high


def _sorted_out(edits: list[T], outcome: Tries[T]) -> Found[T]:
    """Drop what is not needed after all, and tell the guilty from their helpers."""
    whole = frozenset(edits)
    if len(edits) == 1:
        return Found(whole)
    without = {edit: outcome(whole - {edit}) for edit in edits}
    helpers = [edit for edit in edits if without[edit] == "unresolved"]
    # Harmless edits that need each other look needed one by one, as a renaming and its use do.
    groups = [
        *({edit} for edit in edits if without[edit] == "breaks"),
        *([set(helpers)] if len(helpers) > 1 else []),
        *(set(pair) for pair in combinations(helpers, 2) if len(helpers) <= _FEW),
        *(set(helpers[:n]) for n in range(2, len(helpers))),
        *(set(helpers[n:]) for n in range(1, len(helpers) - 1)),
    ]
    for group in groups:
        if group != whole and outcome(whole - group) == "breaks":
            return _sorted_out([edit for edit in edits if edit not in group], outcome)
    guilty = whole.difference(helpers) or whole
    return Found(guilty, whole - guilty)
