"""Choosing few threads that show every behaviour. It is a pure function of what was counted."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from ageval.datasets.harvest.behaviours import Behaviour


@dataclass(frozen=True, slots=True)
class Candidate:
    """A thread, as far as the choice depends on it."""

    turns: int
    id: str
    shows: tuple[str, ...]  # the keys of its behaviours


@dataclass
class Census:
    """The behaviours of some traffic. Of threads that show the same ones, it keeps the shortest."""

    turns: Counter[str] = field(default_factory=Counter)  # by the behaviour's key
    errors: set[str] = field(default_factory=set)
    candidates: dict[tuple[str, ...], Candidate] = field(default_factory=dict)

    def add(self, thread: str, behaviours: Sequence[Behaviour]) -> None:
        keys = [each.key for each in behaviours]
        self.turns.update(keys)
        self.errors.update(key for key, each in zip(keys, behaviours, strict=True) if each.is_error)
        shows = tuple(sorted(set(keys)))
        if shows not in self.candidates or len(keys) < self.candidates[shows].turns:
            self.candidates[shows] = Candidate(len(keys), thread, shows)

    def urgency(self, key: str) -> tuple[bool, int, str]:
        """Sorts errors first, and then the rarest."""
        return key not in self.errors, self.turns[key], key

    def share(self, keys: Collection[str]) -> float:
        """Of all turns, those that have one of these behaviours."""
        return sum(self.turns[key] for key in keys) / self.turns.total()


def select(census: Census, covered: set[str]) -> list[Candidate]:
    """Threads that show all that is not covered, the most urgent first. None is spare."""
    showing = defaultdict(list)
    for candidate in census.candidates.values():
        for key in candidate.shows:
            showing[key].append(candidate)
    wanted, chosen = census.turns.keys() - covered, []
    for key in sorted(wanted, key=census.urgency):
        if key in wanted:
            best = max(showing[key], key=lambda c: (len(wanted.intersection(c.shows)), -c.turns))
            chosen.append(best)
            wanted.difference_update(best.shows)
    needed = _without_spares(chosen, covered)
    return sorted(needed, key=lambda c: min(map(census.urgency, set(c.shows) - covered)))


def _without_spares(chosen: list[Candidate], covered: set[str]) -> list[Candidate]:
    """Later choices may show all that an earlier one was chosen for."""
    shown = Counter([*covered, *(key for each in chosen for key in each.shows)])
    needed = []
    for candidate in chosen:
        if all(shown[key] > 1 for key in candidate.shows):
            shown.subtract(candidate.shows)
        else:
            needed.append(candidate)
    return needed
