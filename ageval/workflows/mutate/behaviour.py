"""What a mutant does differently from the unchanged target.

An attempt's behaviour is read as *traits*, such as its tools, an argument or its answer. A change
is something that holds in every attempt without a fault and stops holding with it. That may be a
trait's whole value, or one item of a list: so a lost call is seen among look-ups that come and go,
and those look-ups are no change. This module is pure.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import and_, or_
from typing import Any, Literal

from ageval.analysis.value_diff import masked_world
from ageval.core.answers import find_answer
from ageval.core.nested import leaves, parse_if_json
from ageval.core.records import Attempt, Call
from ageval.core.text import is_free_text, without_free_text
from ageval.core.values import MISSING, canonical_json
from ageval.core.volatile import mask_clock

TraitKind = Literal[
    "tools", "argument", "paused_at", "world", "output", "figures", "answer", "quotes", "path"
]

FIGURE = re.compile(r"\d+(?:[.,]\d+)*")
_WORD = re.compile(r"\w[\w@.-]+\w")
# A refused call cuts an attempt short, and its other traits then mean nothing.
_KINDS_OF_ANY_ATTEMPT = ("tools", "argument")


@dataclass(frozen=True)
class Trait:
    """One aspect of an attempt's behaviour."""

    kind: TraitKind
    names: tuple[str, ...] = ()  # an argument's tool and name, or a path in the world or the output
    turn: int | None = None  # the earlier turn that it is about, if any


@dataclass(frozen=True)
class TraitChange:
    """A trait's value without a fault and with it. Either may be `MISSING`."""

    trait: Trait
    old: Any
    new: Any
    lost: tuple[Any, ...] = ()  # the items of a list that the fault always takes away
    gained: tuple[Any, ...] = ()  # and those that it always adds
    is_partial: bool = False  # the list also varies by chance, so `old` and `new` hold only those


@dataclass(frozen=True)
class Behaviour:
    """The values of one attempt's traits, the most telling first."""

    values: dict[Trait, Any]
    is_finished: bool

    @classmethod
    def of(cls, attempt: Attempt) -> "Behaviour":
        return cls(_read_traits(attempt), is_finished=not attempt.error)

    def shows(self, trait: Trait) -> bool:
        """Return whether the attempt went far enough for the trait, or its lack, to be seen."""
        return self.is_finished or trait.kind in _KINDS_OF_ANY_ATTEMPT


class UsualBehaviour:
    """What the unchanged target does in each case, and which traits vary by themselves."""

    def __init__(self) -> None:
        self._by_case: dict[str, list[Behaviour]] = defaultdict(list)
        self._varying: set[Trait] = set()

    def learn(self, attempt: Attempt) -> None:
        """Take one more attempt of the unchanged target."""
        known = self._by_case[attempt.case]
        known.append(Behaviour.of(attempt))
        pair = [next((earlier for earlier in known if earlier.is_finished), known[0]), known[-1]]
        for trait in pair[0].values | pair[1].values:
            if not _are_equal(_values_of(trait, pair)):
                self._varying.add(trait)

    def count_attempts(self, case: str) -> int:
        return len(self._by_case[case])

    def varies(self, trait: Trait) -> bool:
        """Return whether a trait has had two values in any one case."""
        return trait in self._varying

    def always_has(self, case: str, trait: Trait, item: Any) -> bool:
        """Return whether a trait's list holds an item in every attempt at a case."""
        values = _values_of(trait, self._by_case[case])
        return all(canonical_json(item) in _count_items(value) for value in values)

    def find_changes(self, case: str, attempts: Sequence[Attempt]) -> tuple[list[TraitChange], int]:
        """Return the changes that attempts with a fault share, and how many attempts show them.

        A model may do right without being told, so a change outlasts an attempt that lacks it,
        as long as more than two thirds of the attempts up to that one show it.
        """
        changes: list[TraitChange] = []
        showing: list[Behaviour] = []
        for count, behaviour in enumerate(map(Behaviour.of, attempts), 1):
            if shared := self._changes_in_all(case, [*showing, behaviour]):
                changes = shared
                showing.append(behaviour)
            elif len(showing) * 3 <= count * 2:
                return [], 0
        return changes, len(showing)

    def _changes_in_all(self, case: str, with_fault: list[Behaviour]) -> list[TraitChange]:
        """Return the changes that all of these show, the most telling first."""
        usual = self._by_case[case]
        changes = []
        for trait in usual[0].values | with_fault[0].values:
            if not all(behaviour.shows(trait) for behaviour in with_fault):
                continue
            old, new = _values_of(trait, usual), _values_of(trait, with_fault)
            # Words that are chosen anew in one case may be in any, however often they repeat.
            if self.varies(trait) and _is_only_reworded(trait, old, new):
                continue
            change = _compare(trait, old, new)
            if change:
                changes.append(change)
        return changes


# Comparing the values of a trait


def _values_of(trait: Trait, behaviours: Sequence[Behaviour]) -> list[Any]:
    return [
        behaviour.values.get(trait, MISSING) for behaviour in behaviours if behaviour.shows(trait)
    ]


def _compare(trait: Trait, old: list[Any], new: list[Any]) -> TraitChange | None:
    """Return how a trait's values with a fault all differ from all those without, if they do."""
    if _are_equal([*old, *new]):
        return None
    if all(value is MISSING or isinstance(value, list) for value in (*old, *new)):
        lost, gained = _items_only_in(old, new), _items_only_in(new, old)
        if _are_equal(old) and _are_equal(new):
            return TraitChange(trait, old[0], new[0], lost, gained)
        if lost or gained:
            return TraitChange(trait, list(lost), list(gained), lost, gained, is_partial=True)
        return None
    # Two sides that both vary may share no value by chance, however many attempts they have.
    if (_are_equal(old) or _are_equal(new)) and _identities(old).isdisjoint(_identities(new)):
        return TraitChange(trait, old[0], new[0])
    return None


def _items_only_in(these: list[Any], others: list[Any]) -> tuple[Any, ...]:
    """Return the items that each of these lists holds more often than any of the others does."""
    fewest = reduce(and_, map(_count_items, these))
    most_in_others = reduce(or_, map(_count_items, others))
    surplus = fewest - most_in_others
    if not surplus:
        return ()
    items = {canonical_json(item): item for item in these[0]}
    return tuple(items[identity] for identity in surplus.elements())


def _count_items(value: Any) -> Counter[str]:
    return Counter(map(canonical_json, value)) if isinstance(value, list) else Counter()


def _identities(values: list[Any]) -> set[str | None]:
    return {None if value is MISSING else canonical_json(value) for value in values}


def _are_equal(values: list[Any]) -> bool:
    return len(_identities(values)) <= 1


def _is_only_reworded(trait: Trait, old: list[Any], new: list[Any]) -> bool:
    """Return whether a trait is free text that both sides have."""
    if any(all(value in (MISSING, None, "") for value in side) for side in (old, new)):
        return False
    if trait.kind in ("world", "output"):
        return any(isinstance(value, str) and is_free_text("", value) for value in (*old, *new))
    return trait.kind == "answer"


# Reading traits


def _read_traits(attempt: Attempt) -> dict[Trait, Any]:
    calls = tool_calls(attempt)
    values: dict[Trait, Any] = {Trait("tools"): [call.name for call in calls]}
    for call in calls:
        for name, value in without_free_text(call.args).items():
            values.setdefault(Trait("argument", (call.name, name)), []).append(value)

    if not attempt.error:
        values[Trait("paused_at")] = attempt.paused_at
        world = masked_world(attempt)
        if isinstance(world, dict):
            for key, value in world.items():
                values |= _world_traits(value, key)
        values |= _output_traits(attempt.output)
        values[Trait("quotes")] = _quoted_results(attempt, calls)
        for turn, reply in enumerate(attempt.replies[:-1], 1):
            values |= _output_traits(reply.output, turn)
        values[Trait("path")] = list(attempt.path)
    return {trait: mask_clock(value, attempt.started) for trait, value in values.items()}


def tool_calls(attempt: Attempt) -> list[Call]:
    return [call for call in attempt.calls if call.counts_as_tool]


def _world_traits(value: Any, path: str) -> dict[Trait, Any]:
    """Return a trait for each field of each row, so that one which varies hides no other."""
    values: dict[Trait, Any] = {}
    if isinstance(value, dict) and value:
        for key, item in value.items():
            values |= _world_traits(item, f"{path}.{key}")
        return values
    if isinstance(value, list):
        for index, row in enumerate(value):
            if isinstance(row, dict | list):
                values |= _world_traits(row, f"{path}.{index}")
    return values | {Trait("world", (path,)): value}


def _output_traits(output: Any, turn: int | None = None) -> dict[Trait, Any]:
    values = {Trait("output", (key,), turn): value for key, value in _output_fields(output)}
    answer = find_answer(output)
    if answer is not None:
        # A model that rewords its answer still keeps to its figures.
        values[Trait("figures", turn=turn)] = sorted(set(FIGURE.findall(answer)))
        values[Trait("answer", turn=turn)] = answer
    return values


def _output_fields(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield an output's fields by dotted path, but not its answer or its list of all messages."""
    if isinstance(value, dict):
        for key, item in value.items():
            if path:
                yield from _output_fields(item, f"{path}.{key}")
            elif key not in ("answer", "messages"):
                yield from _output_fields(item, key)
    elif path or find_answer(value) is None:
        yield path, value


def _quoted_results(attempt: Attempt, calls: list[Call]) -> list[str]:
    """Return the names and codes from tools that the answer repeats, as a reworded one would."""
    words = set(_WORD.findall(find_answer(attempt.output) or ""))
    results = leaves([parse_if_json(call.result) for call in calls])
    return sorted({result for result in results if isinstance(result, str) and result in words})
