"""From broken cases to culprits: which mixes to try, how often, and when an answer is proven.

It is pure. The mixes are run by a `Lab`.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from ageval.analysis.flips import MAX_ATTEMPTS, Flip
from ageval.workflows.blame.edits import Edit
from ageval.workflows.blame.search import Found, Outcome, joined, search, worth_undoing

Mix = frozenset[Edit]  # the old version, with these

# For each try at a case: may replies be reused, and by how many attempts must an outcome lead.
_STEADY_TRIES = ((True, 1), (False, 1))
_NOISY_TRIES = ((True, 1), (False, 2), (False, 3))


class OutOfBudget(Exception):
    """No more attempts may be made."""


class Lab(Protocol):
    """Where mixes are run."""

    noisy: bool

    def attempt(self, mix: Mix, cases: Sequence[str], reuse: bool) -> list[Outcome]:
        """One new attempt at each case. Unless `reuse`, every reply is fresh."""

    def shortlists(self, case: str) -> list[Mix]:
        """Sets of edits that are likely to hold the culprit, the smallest first."""

    def is_beyond_luck(self, flip: Flip) -> bool: ...

    def was_refused(self, mix: Mix, case: str) -> bool:
        """Return whether a mix was unresolved because it was not allowed to run a tool."""

    def withhold_caches(self, case: str) -> bool:
        """Keep the caches that mixes have read from later ones. Return whether there were any."""


@dataclass
class Suspect:
    """Edits, with the cases that they break."""

    found: Found[Edit]
    cases: list[str]
    proven: bool = False


@dataclass
class Inquiry:
    """One search for the culprits of some cases."""

    edits: list[Edit]
    lab: Lab
    suspects: list[Suspect] = field(default_factory=list)
    unexplained: dict[str, str] = field(default_factory=dict)  # case → `old`, `new` or `refused`
    out_of_budget: bool = False
    _seen: dict[tuple[Mix, str, bool], Counter[Outcome]] = field(
        default_factory=lambda: defaultdict(Counter)
    )

    def explain(self, cases: Sequence[str]) -> None:
        """Search on the first case, see which others its culprit breaks, and so on."""
        waiting = list(cases)
        try:
            while waiting:
                done = self._explain_first(waiting)
                waiting = [case for case in waiting if case not in done]
        except OutOfBudget:
            self.out_of_budget = True
            for case in waiting:
                self._add(Suspect(Found(self._still_suspected(case)), [case]))

    def _explain_first(self, cases: list[str]) -> list[str]:
        case, found, stray = cases[0], None, "new"
        tries = _NOISY_TRIES if self.lab.noisy else _STEADY_TRIES
        for version in (frozenset(), frozenset(self.edits)):
            self._outcome(case, *tries[0], version)
        if self.lab.withhold_caches(case):
            self._seen.clear()
        for reuse, lead in tries:
            outcome = partial(self._outcome, case, reuse, lead)
            if outcome(frozenset()) != "passes" or outcome(frozenset(self.edits)) != "breaks":
                # One of the two versions does not do here what it did in the diff.
                stray = "new" if outcome(frozenset()) == "passes" else "old"
                if self.lab.was_refused(frozenset(self.edits if stray == "new" else ()), case):
                    stray = "refused"
                continue
            confirmed = partial(
                self._outcome, case, reuse, max(3, lead + 1) if self.lab.noisy else 1
            )
            found = self._search(case, outcome, confirmed)
            proven = self._prove(found, cases)
            if not proven and self.lab.was_refused(frozenset(self.edits) - found.guilty, case):
                found = self._widened(found, outcome)
                proven = self._prove(found, cases)
            if proven:
                self._add(Suspect(found, proven, proven=True))
                return proven
        if found:
            self._add(Suspect(found, [case]))
        else:
            self.unexplained[case] = stray
        return [case]

    def _search(
        self, case: str, outcome: Callable[[Mix], Outcome], confirmed: Callable[[Mix], Outcome]
    ) -> Found[Edit]:
        """Where the new version still breaks without what was found, there is a second culprit."""
        finds: list[Found[Edit]] = []
        left = frozenset(self.edits)
        while True:
            lists = (each & left for each in self.lab.shortlists(case))
            pool = next((each for each in lists if each and outcome(each) == "breaks"), left)
            edits = [edit for edit in self.edits if edit in pool]
            more = search(edits, outcome, lambda edit: (edit.file, edit.hunk), confirmed)
            finds.append(more)
            left -= more.guilty
            if not left or outcome(left) != "breaks" or confirmed(more.all) != "breaks":
                break
            if confirmed(left) != "breaks":
                break
        return joined(worth_undoing(finds, frozenset(self.edits), confirmed))

    def _widened(self, found: Found[Edit], outcome: Callable[[Mix], Outcome]) -> Found[Edit]:
        """Add the fewest edits with which both directions may run, to prove a coarser culprit."""
        everything = frozenset(self.edits)

        def goes_both_ways(more: Mix) -> Outcome:  # to `search`, that is what breaks
            is_mended = outcome(everything - found.guilty - more) == "passes"
            return "breaks" if is_mended and outcome(found.all | more) == "breaks" else "passes"

        others = [edit for edit in self.edits if edit not in found.guilty]
        more = search(others, goes_both_ways, lambda edit: (edit.file, edit.hunk)).all
        return Found(found.guilty | more, found.needs - more)

    def _outcome(self, case: str, reuse: bool, lead: int, mix: Mix) -> Outcome:
        seen = self._seen[mix, case, reuse]
        while True:
            counts = [*sorted(seen.values(), reverse=True), 0, 0]
            if counts[0] - counts[1] >= lead or seen.total() > 3 * lead:
                return seen.most_common(1)[0][0]
            seen.update(self.lab.attempt(mix, [case], reuse))

    def _prove(self, found: Found[Edit], cases: list[str]) -> list[str]:
        """The cases that break with the edits alone and pass without them, on fresh replies.

        Their attempts are weighed together. It is empty unless the first case is among them.
        """
        mixes: dict[Outcome, Mix] = {
            "breaks": found.all,
            "passes": frozenset(self.edits) - found.guilty,
        }
        tally: dict[Outcome, Counter[bool]] = {wanted: Counter() for wanted in mixes}
        first = self._agreeing(mixes, cases[:1], tally)
        cases = first and first + self._agreeing(mixes, cases[1:], tally)
        while cases:
            broke, passed = tally["breaks"], tally["passes"]
            flip = Flip((passed[True], passed.total()), (broke[False], broke.total()), True)
            if any(each[False] >= each[True] for each in tally.values()):
                return []
            if self.lab.is_beyond_luck(flip):
                return cases
            wanted = min(tally, key=lambda each: tally[each].total())
            if (made := tally[wanted].total()) >= MAX_ATTEMPTS:
                return []
            case = cases[made % len(cases)]
            tally[wanted][self.lab.attempt(mixes[wanted], [case], False) == [wanted]] += 1
        return []

    def _agreeing(
        self, mixes: dict[Outcome, Mix], cases: list[str], tally: dict[Outcome, Counter[bool]]
    ) -> list[str]:
        """The cases that go both ways as foretold. Their attempts, good and bad, are tallied."""
        seen: dict[tuple[Outcome, str], Counter[bool]] = defaultdict(Counter)
        for wanted, mix in mixes.items():
            undecided = cases
            while undecided:
                for case, got in zip(
                    undecided, self.lab.attempt(mix, undecided, False), strict=True
                ):
                    seen[wanted, case][got == wanted] += 1
                undecided = [c for c in undecided if self._deserves_another(seen[wanted, c])]
            cases = [c for c in cases if seen[wanted, c][True] > seen[wanted, c][False]]
        for wanted in mixes:
            for case in cases:
                tally[wanted].update(seen[wanted, case])
        return cases

    def _deserves_another(self, seen: Counter[bool]) -> bool:
        """One miss may be noise, if two hits follow."""
        return self.lab.noisy and seen[False] == 1 and seen[True] < 2

    def _still_suspected(self, case: str) -> Mix:
        """The smallest mix that was seen to break it."""
        mixes = (key[0] for key, seen in self._seen.items() if key[1] == case and _breaks(seen))
        return min(filter(None, mixes), key=len, default=frozenset(self.edits))

    def _add(self, suspect: Suspect) -> None:
        for other in self.suspects:
            if (other.found, other.proven) == (suspect.found, suspect.proven):
                other.cases += suspect.cases
                return
        self.suspects.append(suspect)


def _breaks(seen: Counter[Outcome]) -> bool:
    return seen["breaks"] * 2 > seen.total()
