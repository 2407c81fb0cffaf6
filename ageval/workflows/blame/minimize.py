"""Finding the few items, among many, that make a trial fail.

This module is pure, and knows nothing of what the items are. It is handed a function that tries a
set of them. `find_smallest_set` takes a yes or a no, and returns a set from which no item can go.
A `Bracket` finds the smallest step from a set that passes to one that breaks, which still works
where most sets cannot run at all.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Generic, Literal, TypeVar

T = TypeVar("T", bound=Hashable)

# `unresolved`: the mix cannot run, or fails in another way than the new version does.
Outcome = Literal["passes", "breaks", "unresolved"]
Oracle = Callable[[frozenset[T]], Outcome]  # tries a set of items
Predicate = Callable[[frozenset[T]], bool]

MAX_RESTARTS = 5  # of a bisection that noise has misled


# The smallest set that is enough


def find_smallest_set(
    items: Sequence[T],
    is_enough: Predicate[T],
    is_surely_enough: Predicate[T],
    block_key: Callable[[T], object],
) -> frozenset[T]:
    """Return a set of the items that is enough, and from which none can be dropped.

    All the items together must be enough, and the empty set must not. `is_surely_enough` is more
    reliable and costs more, and is asked before saying that an item cannot be left out. Neighbours
    with the same `block_key` are first tried as one, since half of a rewritten block seldom runs.
    """
    blocks = [frozenset(block) for _, block in groupby(items, block_key)]
    in_needed_blocks = _find_needed_parts(blocks, is_enough, is_surely_enough)
    single_items = [frozenset([item]) for item in items if item in in_needed_blocks]
    needed = _find_needed_parts(single_items, is_enough, is_surely_enough)
    while len(needed) > 1:
        smaller = (needed - {item} for item in items if item in needed)
        enough = next(filter(is_surely_enough, smaller), None)
        if enough is None:
            break
        needed = enough
    return needed


def _find_needed_parts(
    parts: list[frozenset[T]], is_enough: Predicate[T], is_surely_enough: Predicate[T]
) -> frozenset[T]:
    """Return the union of the parts that it takes to be enough.

    The last part of the shortest prefix that is enough is needed. With that part always included,
    the parts before it are bisected again, until the needed parts are enough by themselves.
    """
    needed: frozenset[T] = frozenset()
    restarts = 0
    while parts:
        length = _shortest_prefix(needed, parts, is_enough)
        with_last_part = needed | parts[length - 1]
        if is_enough(with_last_part):
            return with_last_part
        # Either another part is needed too, or noise misled the bisection. The attempts that
        # tell which also correct the answers that a new bisection will get.
        is_too_long = is_surely_enough(needed.union(*parts[: length - 1]))
        is_too_short = not is_surely_enough(needed.union(*parts[:length]))
        if (is_too_long or is_too_short) and restarts < MAX_RESTARTS:
            restarts += 1
            continue
        needed = with_last_part
        parts = parts[: length - 1]
    return needed


def _shortest_prefix(
    included: frozenset[T], parts: list[frozenset[T]], is_enough: Predicate[T]
) -> int:
    """Return how many of the first parts are enough, together with the `included` items."""
    low, high = 0, len(parts)
    while high - low > 1:
        middle = (low + high) // 2
        if is_enough(included.union(*parts[:middle])):
            high = middle
        else:
            low = middle
    return high


# The smallest step from passing to breaking


class Requirements(Generic[T]):
    """Which items cannot run without which others."""

    def __init__(self, pairs: Iterable[tuple[T, T]] = ()) -> None:
        """Take pairs in which the first item needs the second."""
        self._needs: dict[T, set[T]] = defaultdict(set)
        self._dependents: dict[T, set[T]] = defaultdict(set)
        for dependent, needed in pairs:
            self._needs[dependent].add(needed)
            self._dependents[needed].add(dependent)

    def with_needs(self, items: Iterable[T]) -> frozenset[T]:
        """Return what must be applied to apply some items."""
        return _reachable(items, self._needs)

    def with_dependents(self, items: Iterable[T]) -> frozenset[T]:
        """Return what must be undone to undo some items."""
        return _reachable(items, self._dependents)


def _reachable(items: Iterable[T], links: Mapping[T, set[T]]) -> frozenset[T]:
    found = set(items)
    pending = list(found)
    while pending:
        linked = links.get(pending.pop(), set()) - found
        found |= linked
        pending += linked
    return frozenset(found)


@dataclass(frozen=True)
class Narrowing(Generic[T]):
    """How a `Bracket` chooses the sets to try, and which outcomes it believes."""

    outcome: Oracle[T]
    dependencies: Requirements[T]
    can_run: Predicate[T]  # a set that cannot is skipped, at no cost
    patience: int  # how many sets in a row may teach nothing, before it gives up
    # Half of a change may break a case in a way that the whole does not, but a pass is never luck.
    only_passes: bool = False


class Bracket(Generic[T]):
    """A set that passes within one that breaks. The cause is among the items between the two.

    This is Zeller's isolating delta debugging: each set that is tried lies between the two, and
    takes the place of the one whose outcome it has.
    """

    def __init__(self, items: Sequence[T]) -> None:
        self.passing: frozenset[T] = frozenset()
        self.breaking = frozenset(items)
        self._items = items
        self._fruitless: set[frozenset[T]] = set()  # since the last step forward

    @property
    def between(self) -> frozenset[T]:
        return self.breaking - self.passing

    def try_likely(self, likely: frozenset[T], how: Narrowing[T]) -> None:
        """Apply some items that are likely to hold the cause, or else undo them."""
        if not self._try_applying(likely, how):
            self._try_undoing(likely, how)

    def narrow(self, levels: Sequence[Callable[[T], object]], how: Narrowing[T]) -> None:
        """Narrow it down, level by level. Neighbours with one key at a level are tried as one."""
        self._fruitless = set()
        for key in levels:
            count = 2  # of parts, which doubles for as long as those do not narrow it enough
            while len(units := self._units(key)) > 1 and len(self._fruitless) < how.patience:
                self._try_parts(_split(units, min(count, len(units))), how)
                units_left = len(self._units(key))
                if units_left == len(units) and count >= len(units):
                    break
                has_shrunk = units_left < len(units) and (count == 2 or units_left <= count)
                count = 2 if has_shrunk else 2 * count

    def _units(self, key: Callable[[T], object]) -> list[frozenset[T]]:
        between = self.between
        ordered = (item for item in self._items if item in between)
        return [frozenset(unit) for _, unit in groupby(ordered, key)]

    def _try_parts(self, parts: list[frozenset[T]], how: Narrowing[T]) -> None:
        """Apply or undo one part after another, until the bracket is about half as wide."""
        # Where halves do not run, a small part is more often undone with ease than applied.
        ways = [self._try_applying, self._try_undoing]
        is_halving = len(parts) == 2
        if not is_halving:
            ways.reverse()
        size = len(self.between)
        for try_part in ways:
            for part in parts:
                if try_part(part, how) and (is_halving or 2 * len(self.between) <= size):
                    return

    def _try_applying(self, part: frozenset[T], how: Narrowing[T]) -> bool:
        added = how.dependencies.with_needs(part & self.between)
        return self._try(self.passing | (added & self.breaking), how)

    def _try_undoing(self, part: frozenset[T], how: Narrowing[T]) -> bool:
        undone = how.dependencies.with_dependents(part & self.between)
        return self._try(self.passing | (self.breaking - undone), how)

    def _try(self, items: frozenset[T], how: Narrowing[T]) -> bool:
        """Try a set, and return whether that narrowed the bracket."""
        is_known = items in (self.passing, self.breaking) or items in self._fruitless
        if is_known or len(self._fruitless) >= how.patience or not how.can_run(items):
            return False
        outcome = how.outcome(items)
        if outcome == "passes":
            self.passing = items
        elif outcome == "breaks" and not how.only_passes:
            self.breaking = items
        else:
            self._fruitless.add(items)
            return False
        self._fruitless = set()
        return True


def _split(units: list[frozenset[T]], count: int) -> list[frozenset[T]]:
    """Join some units into this many parts, of about the same number of units."""
    bounds = [len(units) * index // count for index in range(count + 1)]
    return [frozenset().union(*units[start:stop]) for start, stop in pairwise(bounds)]
