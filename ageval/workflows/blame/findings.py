"""A culprit as the search found it, and how to recognise its edits between other versions."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from ageval.workflows.blame.edits import EditSet
from ageval.workflows.blame.history import GitHistory
from ageval.workflows.blame.search import BreakingSet, Mix
from ageval.workflows.blame.texts import MIN_SIMILARITY, Edit, similarity, tokens

_QUOTES = frozenset("\"'")


@dataclass
class FoundCulprit:
    """A set of edits, proven or not, with the cases that it breaks."""

    edits: BreakingSet
    cases: list[str]
    proven: bool
    # The versions that `edits` lie between: the old and the new, or two commits between those.
    edit_set: EditSet
    history: GitHistory
    proof: tuple[Mix, Mix]  # the mixes of `edit_set` that pass without it and that break with it
    # The edits between the old version and the new that must be undone for the cases to pass. It
    # is empty if the search did not find out.
    undo: Mix
    commit: str | None  # the first at which the cases break
    commit_of: Callable[[Edit], str | None]  # the one that made each edit
    is_whole_commit: bool = False  # nothing finer than that is proven

    @property
    def level(self) -> str:
        """The smallest thing that holds all the guilty edits."""
        if self.is_whole_commit:
            return "commit"
        guilty = self.edits.guilty
        shown = list(self.edit_set.readable(guilty))
        if len(shown) == 1 and shown[0].kind != "text":
            return "file"
        if len(shown) == 1 and shown[0].is_sentence:
            return "sentence"
        if len(shown) == 1 and "\n" not in shown[0].old + shown[0].new:
            return "line"
        if len({(edit.file, edit.statement or edit) for edit in guilty}) == 1:
            return "statement"
        if len({(edit.file, edit.definition or edit) for edit in guilty}) == 1:
            return "definition"
        return "group"

    @property
    def identity(self) -> frozenset[tuple[str, int, str]]:
        """What is equal for two findings of the same guilty edits, between whichever versions."""
        guilty = self.edits.guilty
        return frozenset((edit.file, edit.line, edit.new or edit.old) for edit in guilty)


def find_counterparts(edits: Collection[Edit], others: Sequence[Edit]) -> dict[Edit, Edit]:
    """Return, for each edit that has one, the edit between two other versions that does the same.

    Earlier and later commits may have moved the line, reformatted it, or changed more of it.
    """
    counterparts = {}
    for edit in edits:
        ranked = [(_resemblance(edit, other), other) for other in others if _includes(other, edit)]
        if ranked:
            _, counterparts[edit] = max(ranked, key=lambda pair: pair[0])
    return counterparts


def _includes(other: Edit, edit: Edit) -> bool:
    """Return whether one edit makes all of another's change, in similar text."""
    if (other.kind, other.is_cosmetic) != (edit.kind, edit.is_cosmetic):
        return False
    if edit.kind != "text":
        return other.file == edit.file
    if bool(other.old) != bool(edit.old) or bool(other.new) != bool(edit.new):
        return False
    (added, removed), (others_added, others_removed) = _changed_tokens(edit), _changed_tokens(other)
    if not (added <= others_added and removed <= others_removed):
        return False
    is_in_place = other.file == edit.file and other.definition == edit.definition
    is_alike = (
        min(similarity(edit.old, other.old), similarity(edit.new, other.new)) >= MIN_SIMILARITY
    )
    return is_alike or (is_in_place and edit.new in other.new and edit.old in other.old)


def _changed_tokens(edit: Edit) -> tuple[Counter[str], Counter[str]]:
    """Return the tokens that an edit adds, and those that it removes."""
    old, new = (
        Counter(token for token in tokens(text) if token not in _QUOTES)
        for text in (edit.old, edit.new)
    )
    return new - old, old - new


def _resemblance(edit: Edit, other: Edit) -> tuple[float, ...]:
    return (
        other.definition == edit.definition,
        other.file == edit.file,
        similarity(edit.old, other.old) + similarity(edit.new, other.new),
        other.is_renaming == edit.is_renaming,
        -abs(other.line - edit.line),
    )
