"""What one case's attempts say has changed, before other cases are heard on what is noise."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ageval.analysis.changes.change import Change
from ageval.analysis.changes.conduct import Conduct
from ageval.analysis.changes.given import (
    given_changes,
    history_change,
    offered_choices,
    paired_turns,
)
from ageval.analysis.changes.masks import alike, as_text
from ageval.analysis.changes.outcomes import Difference, Topic, differences
from ageval.analysis.changes.parts import differing_fields, differing_text, shown
from ageval.core.nested import parse_if_json
from ageval.core.text import is_free_text, normalized_sentences
from ageval.core.values import MISSING
from ageval.core.volatile import mask_random_ids


@dataclass(slots=True)
class Lead:
    """A difference from every old attempt."""

    difference: Difference
    loose: bool  # free text or a random id: it counts only where repeats show it to hold still
    steady: bool  # every new attempt has it


@dataclass
class Evidence:
    """One case's differences. `varied` holds the topics on which a side disagrees with itself."""

    repeats: int  # attempts on the side that has fewer
    leads: list[Lead] = field(default_factory=list)
    given: list[Change] = field(default_factory=list)
    varied: set[Topic] = field(default_factory=set)


class Sides:
    """A case's attempts on both sides. The first new one is that which is to be explained."""

    def __init__(self, old: Sequence[Conduct], new: Sequence[Conduct]) -> None:
        self.olds, self.news, self.new = old, new, new[0]
        found = [list(differences(each, self.new)) for each in old]
        closest = max(range(len(old)), key=lambda index: _agreement(found[index]))
        self.old, self._found = old[closest], found[closest]

    def evidence(self, given_input: str) -> Evidence:
        within_old, within_new = _within(self.old, self.olds), _within(self.new, self.news)
        varied = {each.place for each in within_old if each.kind != "decision"}
        wavers = {each.topic for each in within_new}
        leads = [
            Lead(each, self._is_loose(each, given_input), self._is_steady(each, wavers))
            for each in self._found
            if each.place not in varied
        ]
        topics = wavers.union(each.topic for each in within_old)
        return Evidence(min(len(self.olds), len(self.news)), leads, self.given(), topics)

    def _is_steady(self, difference: Difference, wavers: set[Topic]) -> bool:
        if difference.kind != "decision":
            return difference.topic not in wavers
        return all(_forks(old, new) for old in self.olds for new in self.news[1:])

    def _is_loose(self, difference: Difference, given_input: str) -> bool:
        path, old, new = difference.field
        if difference.kind == "decision" or difference.reworded:
            return difference.reworded
        present = [each for each in (old, new) if each is not MISSING]
        if len(present) == 2 and mask_random_ids(as_text(old)) == mask_random_ids(as_text(new)):
            return difference.kind == "tool_result" or as_text(old) not in given_input
        if difference.kind == "tool_result" or not self.new.turns:
            return False
        if all(isinstance(each, str) and each in offered_choices(self.old) for each in present[:1]):
            return False
        return any(is_free_text(path, each) for each in present)

    def given(self, prompts: bool = True) -> list[Change]:
        """What the new side was always given, and the old side never."""
        found = list(given_changes(self.old, self.new, prompts))
        if not found:
            return []
        old_varied, new_varied = (
            {
                aspect
                for other in side
                if other is not own
                for change in given_changes(own, other, prompts)
                for aspect in _aspects(change, change.old)
            }
            for own, side in ((self.old, self.olds), (self.new, self.news))
        )
        return [
            change
            for change in found
            if old_varied.isdisjoint(_aspects(change, change.old))
            and new_varied.isdisjoint(_aspects(change, change.new))
        ]

    def answer(self) -> tuple[Change, tuple[int, int]] | None:
        """The first text of a model that differs, unless it always did. With its two places."""
        for seat, one, other in paired_turns(self.old, self.new):
            earlier = (each.turns[seat].text for each in self.olds if seat in each.turns)
            fields = list(differing_fields(parse_if_json(one.text), parse_if_json(other.text)))
            if fields and all(alike(one.text, text) for text in earlier):
                cut = [(path, *differing_text(old, new)) for path, old, new in fields]
                return Change("answer", seat[0], None, *shown(cut)), (one.at, other.at)
        return None

    def history(self, reach: tuple[int, int] | None) -> Iterator[Change]:
        """Of the last call, up to those at `reach`, whose history is like no old attempt's."""
        turns = list(paired_turns(self.old, self.new))
        for seat, one, other in reversed(turns):
            if reach and one.at > reach[0] and other.at > reach[1]:
                continue
            now = self.new.attempt.messages_given_to(other.call)
            changes = [
                history_change(seat[0], each.attempt.messages_given_to(each.turns[seat].call), now)
                for each in (self.old, *self.olds)
                if seat in each.turns
            ]
            if changes[0] and all(changes):
                yield changes[0]
                return


def _agreement(found: list[Difference]) -> tuple[float, int]:
    """How far two attempts chose the same tools, then how little else differs."""
    fork = next((each for each in found if each.kind == "decision"), None)
    return (fork.reach[1] or 1e9 if fork else float("inf")), -len(found)


def _within(own: Conduct, side: Sequence[Conduct]) -> list[Difference]:
    return [each for other in side if other is not own for each in differences(own, other)]


def _forks(old: Conduct, new: Conduct) -> bool:
    return any(each.kind == "decision" for each in differences(old, new))


def _aspects(change: Change, value: Any) -> set[tuple[Any, ...]]:
    """The sentences or the fields that a change touches on one of its sides."""
    parts = (
        normalized_sentences(value)
        if change.kind == "prompt"
        else value
        if isinstance(value, dict)
        else ()
    )
    # What one side lacks is known by what the other has in its place.
    whole = as_text(value or change.old or change.new)
    return {(change.node, change.kind, change.tool, part) for part in parts or [whole]}
