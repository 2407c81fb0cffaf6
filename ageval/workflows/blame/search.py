"""The search for the edits that break a case, and the proof of what it finds.

This module is pure. `find_breaking_set` is handed a function that tries a set of edits, and knows
nothing else about them. `CulpritSearch` builds on it, and decides which mixes to try, how often,
and when an answer is proven. The package's docstring explains the method.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations, groupby
from typing import Generic, Literal, Protocol, TypeVar

from ageval.analysis.flips import MAX_ATTEMPTS, Flip
from ageval.workflows.blame.edits import Edit

T = TypeVar("T", bound=Hashable)

# `unresolved`: the mix cannot run, or fails in another way than the new version does.
Outcome = Literal["passes", "breaks", "unresolved"]
Oracle = Callable[[frozenset[T]], Outcome]  # tries a set of edits

Mix = frozenset[Edit]  # the old version, with these edits applied
OLD_VERSION: Mix = frozenset()

# Why no edit explains a case: which version does not behave as it did in the diff, or that the
# version was not allowed to run a tool.
UnexplainedReason = Literal["old_does_not_pass", "new_does_not_break", "refused"]

_MAX_RESTARTS = 5  # of a bisection that noise has misled
_MAX_EDITS_TO_PAIR = 6  # among more supporting edits than this, not every pair is tried
_MIN_NOISY_CONFIRMATION = 3  # the margin by which an outcome is confirmed, for a noisy target


# The smallest breaking set


@dataclass(frozen=True)
class BreakingSet(Generic[T]):
    """A set of edits that breaks a case, and from which none can be dropped."""

    guilty: frozenset[T]
    # The supporting edits, which are harmless, but without which the guilty ones cannot run.
    needs: frozenset[T] = frozenset()

    @property
    def all(self) -> frozenset[T]:
        return self.guilty | self.needs


def find_breaking_set(
    edits: Sequence[T],
    outcome: Oracle[T],
    block_key: Callable[[T], object] = lambda edit: edit,
    confirmed: Oracle[T] | None = None,
) -> BreakingSet[T]:
    """Return the smallest set of the edits that breaks the case.

    All the edits together must break it, and the empty set must not. Neighbours with the same
    `block_key` are first tried as one, since half of a rewritten block seldom runs. `confirmed` is
    a more reliable `outcome`, which is asked before saying that an edit cannot be left out.
    """
    confirmed = confirmed or outcome
    blocks = [frozenset(block) for _, block in groupby(edits, block_key)]
    in_needed_blocks = _find_needed_parts(blocks, outcome, confirmed)
    single_edits = [frozenset([edit]) for edit in edits if edit in in_needed_blocks]
    needed = _find_needed_parts(single_edits, outcome, confirmed)
    return _minimize([edit for edit in edits if edit in needed], confirmed)


def _find_needed_parts(
    parts: list[frozenset[T]], outcome: Oracle[T], confirmed: Oracle[T]
) -> frozenset[T]:
    """Return the union of the parts that it takes to break the case.

    The last part of the shortest prefix that breaks is needed. With that part always applied, the
    parts before it are bisected again, until the needed parts break the case by themselves.
    """
    needed: frozenset[T] = frozenset()
    restarts = 0
    while parts:
        length = _shortest_breaking_prefix(needed, parts, outcome)
        with_last_part = needed | parts[length - 1]
        if outcome(with_last_part) == "breaks":
            return with_last_part
        # Either another part is needed too, or noise misled the bisection. The attempts that
        # tell which also correct the outcomes that a new bisection will see.
        shorter_breaks = confirmed(needed.union(*parts[: length - 1])) == "breaks"
        prefix_breaks = confirmed(needed.union(*parts[:length])) == "breaks"
        was_misled = shorter_breaks or not prefix_breaks
        if was_misled and restarts < _MAX_RESTARTS:
            restarts += 1
            continue
        needed = with_last_part
        parts = parts[: length - 1]
    return needed


def _shortest_breaking_prefix(
    applied: frozenset[T], parts: list[frozenset[T]], outcome: Oracle[T]
) -> int:
    """Return how many of the first parts break the case, on top of the edits in `applied`."""
    low, high = 0, len(parts)
    while high - low > 1:
        middle = (low + high) // 2
        if outcome(applied.union(*parts[:middle])) == "breaks":
            high = middle
        else:
            low = middle
    return high


def _minimize(edits: list[T], outcome: Oracle[T]) -> BreakingSet[T]:
    """Drop the edits that are not needed after all, and tell the guilty from the supporting."""
    whole = frozenset(edits)
    if len(edits) == 1:
        return BreakingSet(whole)
    outcome_without = {edit: outcome(whole - {edit}) for edit in edits}
    spare = [{edit} for edit in edits if outcome_without[edit] == "breaks"]
    supporting = [edit for edit in edits if outcome_without[edit] == "unresolved"]
    for group in [*spare, *_groups_to_drop(supporting)]:
        if group != whole and outcome(whole - group) == "breaks":
            return _minimize([edit for edit in edits if edit not in group], outcome)
    guilty = whole.difference(supporting)
    if not guilty:  # no edit runs without the others, so they are guilty together
        return BreakingSet(whole)
    return BreakingSet(guilty, whole - guilty)


def _groups_to_drop(supporting: list[T]) -> Iterator[set[T]]:
    """Yield groups of supporting edits that the set may be able to lose all at once.

    Harmless edits that need each other look needed one by one, as a renaming and its use do.
    """
    count = len(supporting)
    if count > 1:
        yield set(supporting)
    if count <= _MAX_EDITS_TO_PAIR:
        for pair in combinations(supporting, 2):
            yield set(pair)
    for stop in range(2, count):
        yield set(supporting[:stop])
    for start in range(1, count - 1):
        yield set(supporting[start:])


def _fewest_to_undo(
    sets: list[BreakingSet[T]], edits: frozenset[T], outcome: Oracle[T]
) -> list[BreakingSet[T]]:
    """Return the fewest of the breaking sets without which the other edits pass.

    Each half of a renaming breaks a case by itself, and yet the two together do no harm.
    """

    def undoing_fixes(undone: frozenset[BreakingSet[T]]) -> Outcome:
        return _breaks_if(outcome(edits - _merge(undone).guilty) == "passes")

    if len(sets) == 1 or undoing_fixes(frozenset(sets)) != "breaks":
        return sets
    return list(find_breaking_set(sets, undoing_fixes).all)


def _breaks_if(condition: bool) -> Outcome:
    """Return "breaks" if a condition holds, so that `find_breaking_set` can search for it."""
    return "breaks" if condition else "passes"


def _merge(sets: Collection[BreakingSet[T]]) -> BreakingSet[T]:
    guilty: frozenset[T] = frozenset()
    needs: frozenset[T] = frozenset()
    for breaking_set in sets:
        guilty |= breaking_set.guilty
        needs |= breaking_set.needs
    return BreakingSet(guilty, needs - guilty)


# From broken cases to proven culprits


class OutOfBudget(Exception):
    """No more attempts may be made."""


class MixRunner(Protocol):
    """What a `CulpritSearch` needs in order to try mixes. `SubsetRunner` really runs them."""

    noisy: bool  # whether two attempts at the same thing may end differently

    def attempt(self, mix: Mix, cases: Sequence[str], reuse: bool) -> list[Outcome]:
        """Make one new attempt at each case. Unless `reuse`, every reply of a model is fresh."""

    def shortlists(self, case: str) -> list[Mix]:
        """Return sets of edits that are likely to hold the culprit, the smallest first."""

    def is_beyond_luck(self, flip: Flip) -> bool:
        """Return whether a drop in the pass rate is too large to be noise."""

    def was_refused(self, mix: Mix, case: str) -> bool:
        """Return whether a mix was unresolved because it was not allowed to run a tool."""

    def withhold_caches(self, case: str) -> bool:
        """Keep the caches that mixes have read from later ones. Return whether there were any."""


@dataclass
class Suspect:
    """A culprit, proven or not: a set of edits, with the cases that it breaks."""

    edits: BreakingSet[Edit]
    cases: list[str]
    proven: bool = False


@dataclass(frozen=True)
class _Round:
    """How carefully one search for a case's culprit judges each mix."""

    reuse: bool  # whether a model's earlier replies may be reused
    margin: int  # by how many attempts an outcome must lead the next most common one
    one_break_decides: bool = False  # and then a mix passes only if all its attempts do


# A case gets these rounds, the cheapest first, until one of them ends in a proof.
_STEADY_ROUNDS = (_Round(reuse=True, margin=1), _Round(reuse=False, margin=1))
_NOISY_ROUNDS = (
    _Round(reuse=True, margin=1),
    _Round(reuse=False, margin=2),
    _Round(reuse=False, margin=3),
)
_ROUND_IF_INTERMITTENT = _Round(reuse=False, margin=8, one_break_decides=True)


@dataclass
class _Tally:
    """How many attempts had the outcome that a culprit predicts, and how many did not."""

    hits: int = 0
    misses: int = 0

    @property
    def total(self) -> int:
        return self.hits + self.misses

    @property
    def is_mostly_hits(self) -> bool:
        return self.hits > self.misses

    def add(self, is_hit: bool) -> None:
        if is_hit:
            self.hits += 1
        else:
            self.misses += 1


class CulpritSearch:
    """Finds and proves the culprits of some cases, by asking a `MixRunner` for attempts.

    After `explain`, each case is either among the cases of one of the `suspects`, or `unexplained`.
    """

    def __init__(self, edits: list[Edit], runner: MixRunner) -> None:
        self.suspects: list[Suspect] = []
        self.unexplained: dict[str, UnexplainedReason] = {}
        self.out_of_budget = False

        self._edits = edits
        self._new_version: Mix = frozenset(edits)
        self._runner = runner
        # The outcomes so far, by the mix, the case, and whether replies were reused.
        self._outcomes: dict[tuple[Mix, str, bool], Counter[Outcome]] = defaultdict(Counter)

    def explain(self, cases: Sequence[str]) -> None:
        """Search on the first case, see which others its culprit breaks, and go on to the rest."""
        waiting = list(cases)
        try:
            while waiting:
                done = self._explain_first(waiting)
                waiting = [case for case in waiting if case not in done]
        except OutOfBudget:
            self.out_of_budget = True
            for case in waiting:
                self._add(Suspect(BreakingSet(self._smallest_breaking_mix(case)), [case]))

    def _explain_first(self, cases: list[str]) -> list[str]:
        """Search for the first case's culprit, and return the cases that are now dealt with."""
        case = cases[0]
        rounds = _NOISY_ROUNDS if self._runner.noisy else _STEADY_ROUNDS
        # Running both versions shows the runner which files they read.
        for version in (OLD_VERSION, self._new_version):
            self._outcome(case, rounds[0], version)
        if self._runner.withhold_caches(case):
            self._outcomes.clear()  # a cache may have decided them

        found = None
        reasons = []
        for search_round in (*rounds, _ROUND_IF_INTERMITTENT):
            if search_round.one_break_decides and not self._breaks_now_and_then(case):
                break
            outcome = partial(self._outcome, case, search_round)
            reason = self._check_both_versions(case, outcome)
            if reason:
                reasons.append(reason)
                continue
            confirmed = partial(self._outcome, case, self._confirming(search_round))
            found = self._find_culprit(case, outcome, confirmed)
            proven_cases = self._prove(found, cases)
            undone = self._new_version - found.guilty
            if not proven_cases and self._runner.was_refused(undone, case):
                found = self._widen(found, outcome)
                proven_cases = self._prove(found, cases)
            if proven_cases:
                self._add(Suspect(found, proven_cases, proven=True))
                return proven_cases

        if found:
            self._add(Suspect(found, [case]))
        else:
            self.unexplained[case] = reasons[-1]
        return [case]

    def _breaks_now_and_then(self, case: str) -> bool:
        """Return whether the new version both broke and passed a case that had always passed."""
        old, new = (self._outcomes[mix, case, False] for mix in (OLD_VERSION, self._new_version))
        is_mixed = new["breaks"] > 0 and new["passes"] > 0
        return self._runner.noisy and is_mixed and old["passes"] == old.total()

    def _check_both_versions(self, case: str, outcome: Oracle[Edit]) -> UnexplainedReason | None:
        """Return why there is nothing to search, if a version does not act as in the diff."""
        was_refused = self._runner.was_refused
        if outcome(OLD_VERSION) != "passes":
            return "refused" if was_refused(OLD_VERSION, case) else "old_does_not_pass"
        if outcome(self._new_version) != "breaks":
            return "refused" if was_refused(self._new_version, case) else "new_does_not_break"
        return None

    def _confirming(self, search_round: _Round) -> _Round:
        """Return the stricter form of a round, for the outcomes that the answer rests on."""
        if not self._runner.noisy:
            return search_round
        return replace(search_round, margin=max(_MIN_NOISY_CONFIRMATION, search_round.margin + 1))

    def _outcome(self, case: str, search_round: _Round, mix: Mix) -> Outcome:
        """Return a mix's most common outcome, making attempts until it leads by the margin."""
        seen = self._outcomes[mix, case, search_round.reuse]
        if search_round.one_break_decides:
            while not seen["breaks"] and seen.total() < search_round.margin:
                seen.update(self._runner.attempt(mix, [case], search_round.reuse))
            return "breaks" if seen["breaks"] else seen.most_common(1)[0][0]
        max_attempts = 3 * search_round.margin + 1
        while _lead(seen) < search_round.margin and seen.total() < max_attempts:
            seen.update(self._runner.attempt(mix, [case], search_round.reuse))
        outcome, _ = seen.most_common(1)[0]
        return outcome

    def _find_culprit(
        self, case: str, outcome: Oracle[Edit], confirmed: Oracle[Edit]
    ) -> BreakingSet[Edit]:
        """Search, and search again while the new version still breaks without what was found."""
        sets = []
        remaining = self._new_version
        while True:
            candidates = self._narrow_down(case, remaining, outcome)
            edits = [edit for edit in self._edits if edit in candidates]
            found = find_breaking_set(edits, outcome, _hunk_key, confirmed)
            sets.append(found)
            remaining -= found.guilty
            if not remaining or outcome(remaining) != "breaks":
                break
            if confirmed(found.all) != "breaks" or confirmed(remaining) != "breaks":
                break
        return _merge(_fewest_to_undo(sets, self._new_version, confirmed))

    def _narrow_down(self, case: str, edits: Mix, outcome: Oracle[Edit]) -> Mix:
        """Return the edits on the first shortlist that breaks the case, or else all of them."""
        for shortlist in self._runner.shortlists(case):
            likely = shortlist & edits
            if likely and outcome(likely) == "breaks":
                return likely
        return edits

    def _widen(self, found: BreakingSet[Edit], outcome: Oracle[Edit]) -> BreakingSet[Edit]:
        """Add the fewest edits with which both directions may run, to prove a coarser culprit."""

        def holds_both_ways(extra: Mix) -> Outcome:
            is_fixed = outcome(self._new_version - found.guilty - extra) == "passes"
            return _breaks_if(is_fixed and outcome(found.all | extra) == "breaks")

        others = [edit for edit in self._edits if edit not in found.guilty]
        extra = find_breaking_set(others, holds_both_ways, _hunk_key).all
        return BreakingSet(found.guilty | extra, found.needs - extra)

    def _prove(self, found: BreakingSet[Edit], cases: list[str]) -> list[str]:
        """Return the cases that break with the edits alone and pass without them, on fresh replies.

        Their attempts are weighed together. None is proven unless the first case is.
        """
        mixes: dict[Outcome, Mix] = {
            "breaks": found.all,
            "passes": self._new_version - found.guilty,
        }
        tallies = {expected: _Tally() for expected in mixes}
        agreeing = self._try_both_ways(mixes, cases[:1], tallies)
        if not agreeing:
            return []
        agreeing += self._try_both_ways(mixes, cases[1:], tallies)

        applied, undone = tallies["breaks"], tallies["passes"]
        while applied.is_mostly_hits and undone.is_mostly_hits:
            # A flip counts passes, which are hits without the edits and misses with them.
            flip = Flip(
                old=(undone.hits, undone.total),
                new=(applied.misses, applied.total),
                old_was_rerun=True,
            )
            if self._runner.is_beyond_luck(flip):
                return agreeing
            # The direction with less evidence gets the next attempt, and the cases take turns.
            expected: Outcome = "breaks" if applied.total <= undone.total else "passes"
            tally = tallies[expected]
            if tally.total >= MAX_ATTEMPTS:
                break
            case = agreeing[tally.total % len(agreeing)]
            [outcome] = self._runner.attempt(mixes[expected], [case], reuse=False)
            tally.add(outcome == expected)
        return []

    def _try_both_ways(
        self, mixes: dict[Outcome, Mix], cases: list[str], tallies: dict[Outcome, _Tally]
    ) -> list[str]:
        """Return the cases that have the expected outcome on each mix.

        All the attempts of those cases, hits and misses alike, are added to `tallies`.
        """
        by_case = {}
        for expected, mix in mixes.items():
            by_case[expected] = self._try_cases(mix, cases, expected)
            cases = [case for case in cases if by_case[expected][case].is_mostly_hits]
        for expected, tally in tallies.items():
            for case in cases:
                tally.hits += by_case[expected][case].hits
                tally.misses += by_case[expected][case].misses
        return cases

    def _try_cases(self, mix: Mix, cases: list[str], expected: Outcome) -> dict[str, _Tally]:
        """Run a mix on fresh replies, and return each case's tally."""
        tallies = {case: _Tally() for case in cases}
        undecided = cases
        while undecided:
            outcomes = self._runner.attempt(mix, undecided, reuse=False)
            for case, outcome in zip(undecided, outcomes, strict=True):
                tallies[case].add(outcome == expected)
            undecided = [case for case in undecided if self._needs_another_attempt(tallies[case])]
        return tallies

    def _needs_another_attempt(self, tally: _Tally) -> bool:
        """Return whether a single miss may yet prove to be noise, which takes two hits."""
        return self._runner.noisy and tally.misses == 1 and tally.hits < 2

    def _smallest_breaking_mix(self, case: str) -> Mix:
        """Return the smallest mix that broke a case in most attempts, or else the new version."""
        breaking = []
        for (mix, tried_case, _), seen in self._outcomes.items():
            if mix and tried_case == case and seen["breaks"] * 2 > seen.total():
                breaking.append(mix)
        return min(breaking, key=len, default=self._new_version)

    def _add(self, suspect: Suspect) -> None:
        """Add a suspect, or only its cases if the same edits are already suspected."""
        for known in self.suspects:
            if known.edits == suspect.edits and known.proven == suspect.proven:
                known.cases += suspect.cases
                return
        self.suspects.append(suspect)


def _lead(outcomes: Counter[Outcome]) -> int:
    """Return by how many attempts the most common outcome leads the next."""
    counts = sorted(outcomes.values(), reverse=True)
    first, second, *_ = [*counts, 0, 0]
    return first - second


def _hunk_key(edit: Edit) -> tuple[str, int]:
    return edit.file, edit.hunk
