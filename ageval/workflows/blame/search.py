"""The search for the edits that break a case, among those between two versions.

This module is pure. `CulpritSearch` decides which mixes to try, and asks a `MixRunner` to run them.
It knows nothing of git. The package's docstring explains the method.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal, Protocol

from ageval.analysis.flips import Flip
from ageval.workflows.blame.evidence import (
    ROUND_IF_INTERMITTENT,
    Evidence,
    Oracles,
    Round,
    TwoWayProof,
    plan_rounds,
)
from ageval.workflows.blame.minimize import (
    MAX_RESTARTS,
    Bracket,
    Narrowing,
    Outcome,
    Predicate,
    find_smallest_set,
)
from ageval.workflows.blame.relations import EditRelations
from ageval.workflows.blame.texts import Edit

Mix = frozenset[Edit]  # the old version, with these edits applied
OLD_VERSION: Mix = frozenset()

# Why no edit explains a case: which version does not behave as it did in the diff, or that the
# version was not allowed to run a tool, or that another case's culprit is not proven for this one.
UnexplainedReason = Literal[
    "old_does_not_pass", "new_does_not_break", "new_does_not_run", "refused", "unconfirmed"
]

# These limits count mixes. Each leaves an answer coarser, and none can make it wrong.
_PATIENCE = 40  # in a row that cannot run
_PATIENCE_WITHIN_A_GROUP = 12  # in a row that do not pass, among edits that belong together
_MAX_MIXES_FOR_COMPANIONS = 30  # to find what must be applied or undone along with the guilty
_MAX_MIXES_FOR_DEPENDENTS = 8  # the same, where that cannot change which edits are guilty
_MAX_NEEDS_TO_QUESTION = 8  # for whether each is guilty too
_MAX_ACCOMPLICES = 3  # that a culprit may gain when it is adopted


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

    def could_not_run(self, mix: Mix) -> bool:
        """Return whether a mix was unresolved because it did not load, or was unsafe to run."""

    def withhold_caches(self, case: str) -> bool:
        """Keep the caches that mixes have read from later ones. Return whether there were any."""


@dataclass(frozen=True)
class BreakingSet:
    """A set of edits that breaks a case."""

    guilty: Mix
    needs: Mix = frozenset()  # which are harmless, but without which the guilty ones cannot run

    @property
    def all(self) -> Mix:
        return self.guilty | self.needs


@dataclass
class Suspect:
    """A culprit, proven or not: a set of edits, with the cases that it breaks."""

    edits: BreakingSet
    undo: Mix  # the guilty edits, with those that depend on them
    cases: list[str]
    proven: bool = False


class _TooManyMixes(Exception):
    """A part of the search has used up its own limit, and its best answer so far must do."""


class CulpritSearch:
    """Finds and proves the culprits of some cases, by asking a `MixRunner` for attempts.

    After `explain`, each case is either among the cases of one of the `suspects`, or `unexplained`.
    The other public methods are its steps, for a search that moves between pairs of versions.
    """

    def __init__(
        self,
        edits: list[Edit],
        runner: MixRunner,
        relations: EditRelations | None = None,
        pass_rates: Mapping[str, float] | None = None,
        raises: Callable[[Edit, str], bool] = lambda edit, case: False,
    ) -> None:
        """Take the edits in order, and what else is known of them.

        `pass_rates` are the new version's, in the cases that it breaks only now and then. `raises`
        says whether a case's exception is raised in an edit's statement.
        """
        self.suspects: list[Suspect] = []
        self.unexplained: dict[str, UnexplainedReason] = {}
        self.out_of_budget = False

        self._edits = edits
        self._new_version: Mix = frozenset(edits)
        self._runner = runner
        self._relations = relations or EditRelations()
        self._pass_rates = pass_rates or {}
        self._raises = raises
        self._evidence = Evidence(runner.attempt, runner.noisy)
        self._proof = TwoWayProof(
            runner.attempt, runner.noisy, runner.is_beyond_luck, self._pass_rates
        )
        self._brackets: dict[str, Bracket[Edit]] = {}  # the latest of each case

    def explain(self, cases: Sequence[str]) -> None:
        """Search on the first case, see which others its culprit breaks, and go on to the rest."""
        waiting = list(cases)
        try:
            while waiting:
                found = self.find(waiting)
                if isinstance(found, Suspect):
                    self._add(found)
                    waiting = [case for case in waiting if case not in found.cases]
                else:
                    self.unexplained[waiting.pop(0)] = found
        except OutOfBudget:
            self.out_of_budget = True
            for case in waiting:
                self._add(self.best_guess(case))

    def _add(self, suspect: Suspect) -> None:
        """Add a suspect, or only its cases if the same edits are already suspected."""
        for known in self.suspects:
            if known.edits == suspect.edits and known.proven == suspect.proven:
                known.cases += suspect.cases
                return
        self.suspects.append(suspect)

    # Its steps

    def check_versions(self, case: str) -> UnexplainedReason | None:
        """Return why there is nothing to search, if a version does not act as in the diff."""
        # Running both versions shows the runner which files they read.
        for version in (OLD_VERSION, self._new_version):
            self._first_oracles(case).quick(version)
        if self._runner.withhold_caches(case):
            self._evidence.seen.clear()  # a cache may have decided them

        reason = None
        for search_round in self._rounds(case):
            reason = self._check_versions(case, self._evidence.oracles(case, search_round))
            if not reason:
                break
        return reason

    def find(self, cases: list[str], likely: Sequence[Mix] = ()) -> Suspect | UnexplainedReason:
        """Return the first case's culprit, with the other cases for which it is proven too."""
        case = cases[0]
        if reason := self.check_versions(case):
            return reason
        suspect = None
        for search_round in self._rounds(case):
            oracles = self._evidence.oracles(case, search_round)
            if self._check_versions(case, oracles):
                continue
            suspect = self.prove(self._isolate(case, oracles, likely), cases)
            if not suspect.proven and (wider := self._widen(suspect, oracles)):
                suspect = self.prove(wider, cases)
            if suspect.proven:
                break
        return suspect or "new_does_not_break"

    def find_undo(self, case: str, guilty: Mix) -> Mix | None:
        """Return the guilty edits with their dependents, if the case passes without those."""
        oracles = self._first_oracles(case)
        for dependencies in (self._relations.strict, self._relations.loose):
            undo = dependencies.with_dependents(guilty)
            if _has_outcome("passes", self._new_version - undo, oracles):
                return undo
        return None

    def adopt(self, found: BreakingSet, undo: Mix, cases: list[str]) -> Suspect | None:
        """Prove here a culprit that was found between other versions, unless it needs much more."""
        oracles = self._first_oracles(cases[0])
        completed = self._with_known_needs(found.guilty, oracles, found.needs)
        if not completed and oracles.quick(self._relations.loose.with_needs(found.all)) == "passes":
            # An edit from before those versions may have laid the trap.
            completed = self._with_needs_by_trial(
                cases[0], found.guilty, self._new_version, oracles
            )
            if len(completed.all - self._relations.loose.with_needs(found.all)) > _MAX_ACCOMPLICES:
                return None
        if not completed:
            return None
        suspect = self.prove(Suspect(completed, undo, cases[:1]), cases)
        return suspect if suspect.proven else None

    def prove_part(self, suspect: Suspect, part: Mix) -> Suspect | None:
        """Return a proven suspect cut down to some of its guilty edits, if those break alone."""
        edits = suspect.edits.all
        for edit in self._edits:
            if edit in suspect.edits.guilty:
                without = edits - self._relations.strict.with_dependents([edit])
                if part <= without and self._relations.is_well_formed(without):
                    edits = without
        if self._first_oracles(suspect.cases[0]).quick(edits) != "breaks":
            return None
        smaller = Suspect(BreakingSet(part, edits - part), suspect.undo, suspect.cases[:1])
        smaller = self.prove(smaller, suspect.cases)
        return smaller if smaller.proven else None

    def prove(self, suspect: Suspect, cases: list[str]) -> Suspect:
        """Return the suspect as proven for the first case and maybe others, or else as it was."""
        proven = self._proof.prove(suspect.edits.all, self._new_version - suspect.undo, cases)
        return replace(suspect, cases=proven, proven=True) if proven else suspect

    def best_guess(self, case: str) -> Suspect:
        """Return the edits to which a search had narrowed a case down when it was stopped."""
        bracket = self._brackets.get(case) or Bracket(self._edits)
        guilty = bracket.between
        loose = self._relations.loose
        found = BreakingSet(guilty, loose.with_needs(guilty) - guilty)
        return Suspect(found, loose.with_dependents(guilty), [case])

    # Rounds

    def _first_oracles(self, case: str) -> Oracles[Mix]:
        return self._evidence.oracles(case, next(self._rounds(case)))

    def _rounds(self, case: str) -> Iterator[Round]:
        rounds = plan_rounds(self._runner.noisy, self._pass_rates.get(case, 0))
        yield from rounds
        if ROUND_IF_INTERMITTENT not in rounds and self._breaks_now_and_then(case):
            yield ROUND_IF_INTERMITTENT

    def _breaks_now_and_then(self, case: str) -> bool:
        """Return whether the new version both broke and passed a case that had always passed."""
        seen = self._evidence.seen
        old, new = (seen[mix, case, False] for mix in (OLD_VERSION, self._new_version))
        is_mixed = new["breaks"] > 0 and new["passes"] > 0
        return self._runner.noisy and is_mixed and old["passes"] == old.total()

    def _check_versions(self, case: str, oracles: Oracles[Mix]) -> UnexplainedReason | None:
        """Return which of the two versions does not act as in the diff, in one round."""
        was_refused = self._runner.was_refused
        if oracles.quick(OLD_VERSION) != "passes":
            return "refused" if was_refused(OLD_VERSION, case) else "old_does_not_pass"
        if oracles.quick(self._new_version) != "breaks":
            if self._runner.could_not_run(self._new_version):
                return "new_does_not_run"
            return "refused" if was_refused(self._new_version, case) else "new_does_not_break"
        return None

    # From all the edits to the guilty ones

    def _isolate(self, case: str, oracles: Oracles[Mix], likely: Sequence[Mix]) -> Suspect:
        """Find the smallest step from passing to breaking, and then what its edits need."""
        for _ in range(MAX_RESTARTS):
            bracket = self._narrow(case, oracles, likely)
            guilty = self._block_that_raises(case, bracket.between) or bracket.between
            found = self._with_known_needs(guilty, oracles, bracket.between)
            # Either more edits are needed, or noise misled the search. The attempts that tell
            # which also correct the outcomes that a new search will see.
            if found or _is_confirmed(bracket, oracles):
                break
        if not found:
            found = self._with_needs_by_trial(case, bracket.between, bracket.breaking, oracles)
        found = self._without_unused_variables(self._question_needs(case, found, oracles), oracles)
        return Suspect(found, self._relations.strict.with_dependents(found.guilty), [case])

    def _narrow(self, case: str, oracles: Oracles[Mix], likely: Sequence[Mix]) -> Bracket[Edit]:
        relations = self._relations
        self._brackets[case] = bracket = Bracket(self._edits)
        coarse = Narrowing(oracles.quick, relations.loose, relations.is_well_formed, _PATIENCE)
        significant = frozenset(edit for edit in self._edits if not edit.is_cosmetic)
        for shortlist in (*likely, *self._runner.shortlists(case), significant):
            bracket.try_likely(shortlist & significant, coarse)
        levels = (_definition_key, _statement_key, id)
        bracket.narrow(levels, coarse)

        # What is left belongs together, or cannot be taken apart.
        def outcome(mix: Mix) -> Outcome:
            quick = oracles.quick(mix)
            # Half of what belongs together may well crash or hang, and would do so again.
            is_expected = quick == "unresolved" and relations.loose.with_needs(mix) != mix
            if quick == "passes" or (is_expected and not self._evidence.has_seen_noise):
                return quick
            return oracles.confirmed(mix)

        patience = _PATIENCE_WITHIN_A_GROUP
        fine = Narrowing(outcome, relations.strict, coarse.can_run, patience, only_passes=True)
        bracket.narrow(levels[1:], fine)
        return bracket

    def _block_that_raises(self, case: str, edits: Mix) -> Mix:
        """Return those of some edits that are in the statement at which the case raises.

        A move to another API changes many places that cannot run apart, and one has the mistake.
        A statement that is new, or has left a block such as a `try`, comes with its neighbours.
        """
        raising = [edit for edit in edits if self._raises(edit, case)]
        statements = set(map(_statement_key, raising))
        blocks = {(edit.file, edit.hunk) for edit in raising if edit.is_indent or not edit.old}
        return frozenset(
            edit
            for edit in edits
            if _statement_key(edit) in statements or (edit.file, edit.hunk) in blocks
        )

    # What goes with the guilty edits

    def _with_known_needs(
        self, guilty: Mix, oracles: Oracles[Mix], likely: Mix = frozenset()
    ) -> BreakingSet | None:
        """Return the edits with what their text shows them to need, if that breaks the case."""
        strict, loose = self._relations.strict, self._relations.loose
        with_likely = guilty | likely
        for mix in (
            *(strict.with_needs(guilty), strict.with_needs(with_likely)),
            *(loose.with_needs(guilty), loose.with_needs(with_likely)),
        ):
            if oracles.quick(mix) == "breaks":
                return BreakingSet(guilty, mix - guilty)
        return None

    def _with_needs_by_trial(
        self, case: str, guilty: Mix, breaking: Mix, oracles: Oracles[Mix]
    ) -> BreakingSet:
        """Return the guilty edits, with the fewest others of a breaking mix that make them break.

        One without which the case passes is guilty too.
        """

        def applying(extra: Mix) -> Mix:
            return self._relations.loose.with_needs(guilty | extra) & breaking

        extra = self._fewest(case, breaking - applying(frozenset()), applying, "breaks", oracles)
        accomplices = set()
        if len(extra) <= _MAX_NEEDS_TO_QUESTION:
            for edit in extra:
                if oracles.confirmed(applying(extra - {edit})) == "passes":
                    accomplices.add(edit)
        return BreakingSet(guilty | accomplices, applying(extra) - guilty - accomplices)

    def _question_needs(self, case: str, found: BreakingSet, oracles: Oracles[Mix]) -> BreakingSet:
        """Look among the needs for the line that raises, or that the case would pass without.

        A new call is what breaks a case, and yet the mistake is in the new function that it calls.
        """
        raising = {edit for edit in found.needs if self._raises(edit, case)}
        if raising:
            return BreakingSet(found.guilty | raising, found.needs - raising)
        strict = self._relations.strict
        in_new_code = [
            edit
            for edit in self._edits
            if edit in found.needs
            and edit.definition
            and not edit.old
            and strict.with_dependents([edit]) & found.all == {edit}
        ]
        if len(in_new_code) > _MAX_NEEDS_TO_QUESTION:
            return found
        harmful = {edit for edit in in_new_code if oracles.quick(found.all - {edit}) == "passes"}
        return BreakingSet(found.guilty | harmful, found.needs - harmful)

    def _without_unused_variables(self, found: BreakingSet, oracles: Oracles[Mix]) -> BreakingSet:
        """Acquit the removal of what only other guilty edits used, if they break the case alone.

        A check cannot come back without the variable that it read, which does not make that guilty.
        """
        strict = self._relations.strict
        unused = {
            edit
            for edit in found.guilty
            if not edit.new
            and strict.with_dependents([edit]) & found.all == {edit}
            and strict.with_needs([edit]) & found.guilty != {edit}
        }
        rest = found.all - unused
        if unused and oracles.quick(rest) == "breaks" and oracles.confirmed(rest) == "breaks":
            return BreakingSet(found.guilty - unused, found.needs)
        return found

    def _widen(self, suspect: Suspect, oracles: Oracles[Mix]) -> Suspect | None:
        """Return a suspect whose undoing does make the case pass, if this one's does not."""
        [case], guilty = suspect.cases, suspect.edits.guilty
        loose = self._relations.loose
        without = oracles.confirmed(self._new_version - suspect.undo)
        if without == "passes" or oracles.confirmed(suspect.edits.all) != "breaks":
            return None  # it was noise that spoilt the proof, or the search

        def undoing(edits: Mix) -> Mix:
            return self._new_version - loose.with_dependents(edits)

        # If the case raises in these edits and cannot run without them, the others merely depend
        # on them. Those are not shown, so a rough set of them will do.
        is_settled = without == "unresolved" and any(self._raises(edit, case) for edit in guilty)
        extra = self._fewest(
            case,
            undoing(guilty),
            lambda extra: undoing(guilty | extra),
            "passes",
            oracles,
            max_mixes=_MAX_MIXES_FOR_DEPENDENTS if is_settled else _MAX_MIXES_FOR_COMPANIONS,
        )
        if is_settled or not extra:
            return replace(suspect, undo=loose.with_dependents(guilty | extra))

        guilty |= extra
        if without == "breaks":
            # Half of a harmless change can break a case too, so the first suspect may be innocent.
            guilty = self._fewest(case, guilty, undoing, "passes", oracles)
        undo = loose.with_dependents(guilty)
        if without == "breaks" and undo != guilty:
            guilty, undo = self._fewest_to_undo(case, undo, oracles)
        found = self._with_known_needs(guilty, oracles, suspect.edits.needs)
        found = found or self._with_needs_by_trial(case, guilty, self._new_version, oracles)
        return Suspect(found, undo, [case])

    def _fewest_to_undo(self, case: str, undo: Mix, oracles: Oracles[Mix]) -> tuple[Mix, Mix]:
        """Return the guilty among edits whose undoing makes a case pass, and what goes with them.

        Undoing an import or a variable undoes all that uses it, which does not make it guilty. So
        uses, which come later in a file, are tried first.
        """
        dependents = self._relations.strict.with_dependents

        def undoing(edits: Mix) -> Mix:
            return self._new_version - dependents(edits)

        guilty = self._fewest(case, undo, undoing, "passes", oracles, last_first=True)
        return guilty, dependents(guilty)

    def _fewest(
        self,
        case: str,
        candidates: Mix,
        mix_with: Callable[[Mix], Mix],
        wanted: Outcome,
        oracles: Oracles[Mix],
        last_first: bool = False,
        max_mixes: int = _MAX_MIXES_FOR_COMPANIONS,
    ) -> Mix:
        """Return the fewest candidates whose mix has the wanted outcome, as that of all has."""
        fewest = candidates
        tried: set[Mix] = set()

        def searching(oracle: Callable[[Mix], Outcome]) -> Predicate[Edit]:
            def is_enough(extra: Mix) -> bool:
                nonlocal fewest
                mix = mix_with(extra)
                if self._relations.is_well_formed(mix):
                    tried.add(mix)
                if len(tried) > max_mixes:
                    raise _TooManyMixes
                if oracle(mix) != wanted:
                    return False
                fewest = min(fewest, extra, key=len)
                return True

            return is_enough

        quick, confirmed = searching(oracles.quick), searching(oracles.confirmed)
        with suppress(_TooManyMixes):
            if mix_with(frozenset()) != self._new_version:  # which is known to break
                confirmed(frozenset())
            for shortlist in self._runner.shortlists(case)[-1:]:  # the widest
                quick(frozenset(edit for edit in fewest & shortlist if not edit.is_cosmetic))
            ordered = reversed(self._edits) if last_first else self._edits
            if edits := [edit for edit in ordered if edit in fewest]:
                return find_smallest_set(edits, quick, confirmed, _definition_key)
        return fewest


def _has_outcome(expected: Outcome, mix: Mix, oracles: Oracles[Mix]) -> bool:
    """Return whether a mix has an outcome that there is good reason to expect."""
    return oracles.quick(mix) == expected or oracles.confirmed(mix) == expected


def _is_confirmed(bracket: Bracket[Edit], oracles: Oracles[Mix]) -> bool:
    passes = oracles.confirmed(bracket.passing) == "passes"
    return oracles.confirmed(bracket.breaking) == "breaks" and passes


def _definition_key(edit: Edit) -> object:
    return edit.file, edit.definition or edit.hunk


def _statement_key(edit: Edit) -> object:
    return edit.file, edit.statement or edit
