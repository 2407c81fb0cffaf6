"""Searching by the answers of a noisy target, where each is a yes or a no. This module is pure.

`fix` and `shrink` use it, since both must confirm a yes, and lose little by a wrong no. Blame's
search has a third outcome and is misled by any wrong one, so it has rules of its own.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial

from ageval.workflows.blame.minimize import T, find_smallest_set

_MAX_BISECTIONS = 3  # if noise keeps misleading them
_MAX_ATTEMPTS_PER_LEAD = 3


@dataclass(frozen=True)
class Leads:
    """By how many attempts each answer must lead the other to be believed."""

    yes: int = 1
    no: int = 1


# A wrong yes leads a search astray, whereas a wrong no only leaves its result a little larger.
QUICK = Leads(yes=2, no=1)
CAREFUL = Leads(yes=3, no=2)


class Votes:
    """Remembers the answers to each question, so that a closer look only adds to them."""

    def __init__(self, noisy: bool) -> None:
        self._noisy = noisy
        self._answers: dict[Hashable, list[bool]] = defaultdict(list)

    def decide(self, question: Hashable, ask: Callable[[], bool], leads: Leads) -> bool:
        """Ask until one answer leads. If none does, the answer is no."""
        if not self._noisy:
            leads = Leads()
        answers = self._answers[question]
        while True:
            lead = answers.count(True) - answers.count(False)
            if lead >= leads.yes:
                return True
            if -lead >= leads.no or len(answers) > _MAX_ATTEMPTS_PER_LEAD * leads.yes:
                return False
            answers.append(ask())


def find_fewest(
    items: Sequence[T],
    will_do: Callable[[frozenset[T], Leads], bool],
    block_key: Callable[[T], object] = lambda item: item,
    may_be_none: bool = False,
) -> frozenset[T]:
    """Return the fewest of the items that will do, given that all of them together do."""

    def is_enough(leads: Leads, some: frozenset[T]) -> bool:
        return len(some) == len(items) or will_do(some, leads)

    quick, careful = partial(is_enough, QUICK), partial(is_enough, CAREFUL)
    for _ in range(_MAX_BISECTIONS):
        found: frozenset[T] = frozenset()
        if not (may_be_none and quick(found)):
            found = find_smallest_set(items, quick, careful, block_key)
        if careful(found):
            return found
    return frozenset(items)
