"""The search for the fewest edits to undo. This module is pure.

It turns blame's bisection around: what is searched for is a set of edits without which cases pass.
An edit is undone along with those that depend on it, whether or not a case runs them. Or else half
of a renaming could pass the golden set, and crash elsewhere.
"""

from collections.abc import Callable, Collection, Hashable, Sequence
from functools import partial
from typing import Generic, TypeVar

from ageval.workflows.blame.minimize import Requirements
from ageval.workflows.blame.search import OLD_VERSION, Mix
from ageval.workflows.blame.texts import Edit
from ageval.workflows.votes import CAREFUL, Leads, Votes, find_fewest

GoalT = TypeVar("GoalT", bound=Hashable)  # something that a mix should do, such as pass a case
Revert = frozenset[Edit]  # the edits to undo in the new version


class RevertSearch(Generic[GoalT]):
    """Finds reverts with which a mix meets some goals."""

    def __init__(
        self,
        edits: Sequence[Edit],
        dependencies: Requirements[Edit],
        trial: Callable[[Mix, GoalT], bool],
        noisy: bool,
    ) -> None:
        """`trial` makes one attempt on a mix, and says whether that met the goal."""
        self.new_version: Mix = frozenset(edits)
        self.goal_of: dict[Edit, GoalT] = {}  # that is likeliest to be missed with an edit
        self._edits = edits
        self._dependencies = dependencies
        self._trial = trial
        self._votes = Votes(noisy)
        self._last_missed: GoalT | None = None

    def meets(self, mix: Mix, goals: Collection[GoalT], leads: Leads = CAREFUL) -> bool:
        """Return whether a mix meets all the goals. The one that was last missed is tried first."""
        for goal in sorted(goals, key=lambda goal: goal != self._last_missed):
            if not self._votes.decide((mix, goal), partial(self._trial, mix, goal), leads):
                self._last_missed = goal
                return False
        return True

    def trimmed(self, revert: Revert, goals: Collection[GoalT]) -> Revert:
        """Put back each edit of a revert that the goals allow. It suits a revert with few spare."""
        for edit in self._edits:
            if edit not in revert:
                continue
            smaller = revert - self._dependencies.with_needs([edit])
            self._last_missed = self.goal_of.get(edit, self._last_missed)
            if smaller and self.meets(self.new_version - smaller, goals):
                revert = smaller
        return revert

    def extended(self, revert: Revert, goals: Sequence[GoalT], spared: Mix = OLD_VERSION) -> Revert:
        """Add the fewest edits to a revert. The `spared` ones stay, and must meet the goals."""
        for index, goal in enumerate(goals):  # so that a bisection runs only one case
            kept = self.new_version - revert
            if self.meets(kept, [goal]):
                continue
            met = goals[:index]
            more = self._fewest_to_undo(kept, spared, [goal])
            if not self.meets(kept - more, met):
                more = self._fewest_to_undo(kept, spared, [goal, *met])
            self.goal_of |= dict.fromkeys(more, goal)
            revert |= more
        return revert

    def needed_for(self, goals: Collection[GoalT], likely: Mix) -> Mix:
        """Return the fewest edits with which the old version meets goals that the new one meets."""
        with_needs = self._dependencies.with_needs
        edits = with_needs(likely)
        if not self.meets(edits, goals):
            edits = self.new_version
        return with_needs(self._fewest(edits, with_needs, goals))

    def _fewest_to_undo(self, kept: Mix, spared: Mix, goals: Collection[GoalT]) -> Revert:
        def undoing(edits: Revert) -> Revert:
            return self._dependencies.with_dependents(edits) & (kept - spared)

        return undoing(self._fewest(kept - spared, lambda edits: kept - undoing(edits), goals))

    def _fewest(
        self, edits: frozenset[Edit], mix_of: Callable[[Revert], Mix], goals: Collection[GoalT]
    ) -> frozenset[Edit]:
        """Return the fewest of the edits whose mix meets the goals, or at worst all of them."""
        return find_fewest(
            [edit for edit in self._edits if edit in edits],
            lambda some, leads: self.meets(mix_of(some), goals, leads),
            _hunk_of,
        )


def _hunk_of(edit: Edit) -> tuple[str, int]:
    return edit.file, edit.hunk
