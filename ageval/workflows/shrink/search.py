"""The search for a small form of a case that breaks. This module is pure."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Literal

from ageval.core.cases import Case
from ageval.workflows.blame.search import OutOfBudget
from ageval.workflows.shrink.parts import (
    CaseParts,
    Part,
    Size,
    cut_into_messages,
    cut_into_sentences,
    cut_into_turns,
)
from ageval.workflows.votes import CAREFUL, Leads, Votes, find_fewest

Version = Literal["old", "new"]
# Makes one attempt at a form, and says whether the version did as it does on the whole case.
FormTrial = Callable[[Version, Case], bool]


class FormSearch:
    """Takes parts out of a case for as long as it still breaks."""

    def __init__(self, trial: FormTrial, may_break: Callable[[Case], bool], noisy: bool) -> None:
        """`may_break` rules out a form without running it."""
        self.out_of_budget = False
        self._trial = trial
        self._may_break = may_break
        self._votes = Votes(noisy)
        self._breaking: dict[str, Case] = {}  # by fingerprint

    def breaks(self, case: Case, leads: Leads = CAREFUL) -> bool:
        """Return whether the new version fails a form and the old one passes it."""
        if not self._may_break(case):
            return False
        key = case.fingerprint()
        self._breaking.pop(key, None)
        for version in ("new", "old"):
            if not self._votes.decide((version, key), partial(self._trial, version, case), leads):
                return False
        self._breaking[key] = case
        return True

    def shrink(self, case: Case) -> list[Case]:
        """Return the case, which must break, and then ever smaller forms of it that do too."""
        forms = [case]
        try:
            while True:  # a turn may have been needed only by a sentence that has now gone
                count = len(forms)
                for cut in (cut_into_turns, cut_into_messages, cut_into_sentences):
                    if smaller := self._take_out(cut(forms[-1])):
                        forms.append(smaller)
                if len(forms) == count:
                    return forms
        except OutOfBudget:
            self.out_of_budget = True
            smallest = min([forms[-1], *self._breaking.values()], key=Size.of)
            return forms if smallest is forms[-1] else [*forms, smallest]

    def _take_out(self, cut: CaseParts) -> Case | None:
        """Return the form with the fewest of the parts that breaks, or None if none can go."""

        def still_breaks(kept: Collection[Part], leads: Leads) -> bool:
            form = cut.keeping(kept)
            return form is not None and self.breaks(form, leads)

        kept = find_fewest(cut.parts, still_breaks, may_be_none=True)
        return cut.keeping(kept) if len(kept) < len(cut.parts) else None
