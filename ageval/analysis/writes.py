"""Comparison of what nodes wrote, which blames no ids and no clocks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from ageval.analysis.paths import Superstep, Visit, names, supersteps
from ageval.core.records import STORE_KEY, Attempt, Step, Structure
from ageval.core.values import MISSING, canonical_json, digest
from ageval.core.volatile import mask_timestamps, mask_uuids


def write_digest(value: Any, started: float) -> str:
    """A digest that ignores UUIDs, and readings of the clock from around the attempt's start."""
    return digest(mask_timestamps(mask_uuids(canonical_json(value)), started), 4)


@dataclass(frozen=True)
class Write:
    """A node, and the keys under which it wrote something different."""

    node: str
    keys: tuple[str, ...]


class WriteComparer:
    """Compares two attempts' writes, passing over those that differ in unchanged cases too."""

    def __init__(self, old: Structure, new: Structure) -> None:
        self._state_keys = (old.state_keys, new.state_keys)
        self._seen_equal: set[tuple[str, str]] = set()
        self._seen_different: set[tuple[str, str]] = set()

    def learn(self, old: Attempt, new: Attempt) -> None:
        for before, after in zip(_on_path(old), _on_path(new), strict=False):
            for key in _keys(before, after):
                if (write := (after.node, key)) not in self._seen_equal:
                    differs = _differs(key, before, old, after, new)
                    (self._seen_different if differs else self._seen_equal).add(write)

    def learn_from_repeats(self, attempts: list[Attempt]) -> None:
        """Where no case is unchanged, a key may still be seen to differ within one version."""
        for one, other in pairwise(attempts[:3]):
            for before, after in zip(one.steps, other.steps, strict=False):
                keys = before.writes.keys() & after.writes if one.path == other.path else ()
                differing = (key for key in keys if _differs(key, before, one, after, other))
                self._seen_different.update((after.node, key) for key in differing)

    def first_difference(self, old: Attempt, new: Attempt) -> Write | None:
        """The first one before the paths fork."""
        always_differ = self._seen_different - self._seen_equal
        return self._first(old, new, lambda node, key: (node, key) not in always_differ)

    def first_among(self, keys: set[str], old: Attempt, new: Attempt) -> Write | None:
        return self._first(old, new, lambda _, key: key in keys)

    def _first(
        self, old: Attempt, new: Attempt, wanted: Callable[[str, str], bool]
    ) -> Write | None:
        for pair in _shared_steps(_settled(old), _settled(new)):
            if pair is None:
                break
            before, after = pair
            keys = [key for key in _keys(before, after) if wanted(after.node, key)]
            keys = [key for key in keys if self._in_state(after, key)]
            if keys := [key for key in keys if _differs(key, before, old, after, new)]:
                return Write(after.node, tuple(sorted(keys)))
        return None

    def _in_state(self, step: Step, key: str) -> bool:
        """LangGraph drops a key that is not in the state, so it can cause nothing."""
        parent = step.node.rpartition("/")[0] if step.depth else ""
        return key == STORE_KEY or any(key in side.get(parent, (key,)) for side in self._state_keys)


def _on_path(attempt: Attempt) -> list[Step]:
    return [step for step in attempt.steps if not step.aside]


def _keys(*steps: Step) -> set[str]:
    return {key for step in steps for key in (*step.writes, *step.digests)}


def _differs(key: str, before: Step, old: Attempt, after: Step, new: Attempt) -> bool:
    if key in before.writes and repr(before.writes[key]) == repr(after.writes.get(key, MISSING)):
        return False
    return _digest_of(key, before, old) != _digest_of(key, after, new)


def _digest_of(key: str, step: Step, attempt: Attempt) -> str | None:
    if key in step.writes:
        return write_digest(step.writes[key], attempt.started)
    return step.digests.get(key)


def _settled(attempt: Attempt) -> list[Superstep]:
    """Its supersteps, with the `Send`s to one node in an order that owes nothing to chance."""

    def order(visit: Visit) -> tuple[str, str]:
        step = visit.step
        return step.node, canonical_json({k: _digest_of(k, step, attempt) for k in _keys(step)})

    def settle(level: list[Superstep]) -> list[Superstep]:
        for superstep in level:
            if len(set(names(superstep))) < len(superstep):
                superstep.sort(key=order)
            for visit in superstep:
                settle(visit.inner)
        return level

    return settle(supersteps(attempt.steps))


def _shared_steps(old: list[Superstep], new: list[Superstep]) -> Iterator[tuple[Step, Step] | None]:
    """Pairs of steps in the order that they ended, children before their parent. None: a fork."""
    for before, after in zip(old, new, strict=False):
        if names(before) != names(after):
            yield None
        for one, other in zip(before, after, strict=False):
            yield from _shared_steps(one.inner, other.inner)
            yield one.step, other.step
    if len(old) != len(new):
        yield None
