"""The search from coarse to fine: the commit first, then its edits, then the same edits today.

The package's docstring explains the method. Wherever a commit may be None here, None stands for
the working tree.
"""

import math
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from ageval.analysis.summary import describe_cases
from ageval.core import git
from ageval.workflows.blame.commits import (
    Authorship,
    Onset,
    find_onset,
    latest_of,
    line_of_history,
)
from ageval.workflows.blame.edits import EditSet
from ageval.workflows.blame.evidence import Evidence, Oracles, plan_rounds
from ageval.workflows.blame.findings import FoundCulprit, find_counterparts
from ageval.workflows.blame.history import GitHistory
from ageval.workflows.blame.minimize import Outcome
from ageval.workflows.blame.search import (
    OLD_VERSION,
    BreakingSet,
    CulpritSearch,
    Mix,
    OutOfBudget,
    Suspect,
    UnexplainedReason,
)
from ageval.workflows.blame.subsets import SubsetRunner
from ageval.workflows.blame.texts import Edit

_PROOF_ATTEMPTS = 2  # that are kept back to prove something coarser, if the search runs out
_NOISY_PROOF_ATTEMPTS = 16
_MAX_LATER_COMMITS = 4  # that are tried for whether the case was fixed and then broke again
_ATTEMPTS_AFTER_REWRITE = 30  # to find a culprit again in lines that later commits have changed
_FEW_EDITS = 3  # that are as good an answer as one


@dataclass(frozen=True, eq=False)
class _Span:
    """Two versions, with the edits between them and the search among those."""

    history: GitHistory
    edits: EditSet
    search: CulpritSearch
    authorship: Authorship


class HistorySearch:
    """Finds the culprits of some cases in the history between the old version and the new.

    After `explain`, each case is either among the cases of one of the `findings`, or `unexplained`.
    """

    def __init__(
        self, history: GitHistory, edits: EditSet, runner: SubsetRunner, excluded: Collection[Path]
    ) -> None:
        self.findings: list[FoundCulprit] = []
        self.unexplained: dict[str, UnexplainedReason] = {}
        self.notes: list[str] = []
        self.out_of_budget = False

        self._top = history.top
        self._runner = runner
        self._excluded = excluded
        self._whole = self._make_span(history, edits)
        self._spans = {(history.old_commit, history.new_commit): self._whole}
        self._line = self._list_versions(history)
        self._commits = Evidence(self._attempt_commit, runner.noisy)
        self._without_edits = cache(
            lambda commit: (GitHistory(self._top, commit, commit), EditSet({}, {}))
        )
        # How far the search for the current case has come, in case the budget ends.
        self._onset: Onset | None = None
        self._proven_earlier: FoundCulprit | None = None

    def explain(self, cases: Sequence[str]) -> None:
        """Search on the first case, see which others its culprit breaks, and go on to the rest."""
        waiting = list(cases)
        while waiting:
            self._onset = self._proven_earlier = None
            try:
                found = self._find(waiting)
            except OutOfBudget:
                self.out_of_budget = True
                found = self._settle(waiting)
            if isinstance(found, FoundCulprit):
                self._add(found)
                waiting = [case for case in waiting if case not in found.cases]
            else:
                self.unexplained[waiting.pop(0)] = found
        self._set_aside_unconfirmed()
        self._enter(self._whole)

    def _add(self, finding: FoundCulprit) -> None:
        """Add a finding, or only its cases if the same edits are already suspected."""
        for known in self.findings:
            if known.identity == finding.identity and known.proven == finding.proven:
                known.cases += finding.cases
                return
        self.findings.append(finding)

    def _set_aside_unconfirmed(self) -> None:
        """List no edit twice, as proven for some cases and as unproven for others."""
        proven = {finding.identity: finding for finding in self.findings if finding.proven}
        for finding in list(self.findings):
            if not finding.proven and finding.identity in proven:
                self.findings.remove(finding)
                self.unexplained |= dict.fromkeys(finding.cases, "unconfirmed")
                self.notes.append(
                    f"The culprit of {describe_cases(proven[finding.identity].cases)} is also "
                    f"suspected in {describe_cases(finding.cases)}, but is not proven there."
                )

    # One case

    def _find(self, cases: list[str]) -> FoundCulprit | UnexplainedReason:
        case = cases[0]
        if reason := self._enter(self._whole).check_versions(case):
            return reason
        line: Sequence[str | None] = self._line
        while True:
            self._onset = self._proven_earlier = None
            self._onset = onset = find_onset(self._top, line, self._commit_oracles(case))
            with self._runner.limited_to(self._runner.attempts_left - self._reserve()):
                found = self._find_at(onset, cases)
            if not isinstance(found, str):
                return found or self._find_anywhere(cases)
            line = onset.later[onset.later.index(found) :]

    def _find_at(self, onset: Onset, cases: list[str]) -> FoundCulprit | str | None:
        """Return the culprit at a commit, or a later commit at which the case passed once more.

        None means that the two commits, when run again, did not tell the case apart.
        """
        case, span = cases[0], self._span(onset.good, onset.bad)
        is_whole = span is self._whole
        local = self._enter(span).find(cases if is_whole else [case], self._likely_edits(span))
        if not isinstance(local, Suspect):
            return None
        if local.proven and not onset.is_one_step:
            local = self._earliest_part(span, local)
        finding = self._finding(span, local, onset)
        if not local.proven:
            return self._prove_commit(onset, cases, finding) or finding
        return finding if is_whole else self._follow_to_today(finding, local, onset, cases)

    def _earliest_part(self, span: _Span, suspect: Suspect) -> Suspect:
        """Return the guilty edits of the fewest first commits that break the case.

        Where those commits cannot run, a later one that touched the same block would be named.
        """
        made_by = {edit: span.authorship.find_commit(edit) for edit in suspect.edits.guilty}
        while len(commits := set(made_by.values())) > 1:
            latest = latest_of(commits, self._top)
            made_by = {edit: commit for edit, commit in made_by.items() if commit != latest}
            with suppress(OutOfBudget):
                suspect = span.search.prove_part(suspect, frozenset(made_by)) or suspect
        return suspect

    def _follow_to_today(
        self, finding: FoundCulprit, local: Suspect, onset: Onset, cases: list[str]
    ) -> FoundCulprit | str:
        """Return a commit's culprit as the new version has it, or a later commit that passes."""
        case, span = cases[0], self._span(onset.good, onset.bad)
        self._proven_earlier = finding
        later = [commit for commit in onset.later[1:-1] if commit]
        undoing = self._whole.authorship.commits_that_undo(local.edits.guilty, later)
        if fixed := self._latest_passing(case, undoing[-_MAX_LATER_COMMITS:]):
            return fixed
        if carried := self._carry_forward(finding, onset, cases):
            return carried
        if onset.later[1:]:
            if fixed := self._latest_passing(case, _spread(later, _MAX_LATER_COMMITS)):
                return fixed
            if rewritten := self._find_after_rewrite(finding, onset, cases):
                return rewritten
        if len(cases) > 1:
            finding.cases = self._enter(span).prove(local, cases).cases
        if onset.later[1:]:
            self._note_on_earlier_proof(finding)
        return finding

    def _find_anywhere(self, cases: list[str]) -> FoundCulprit | UnexplainedReason:
        """Search among all the edits, without the help of commits."""
        self._onset = None
        found = self._enter(self._whole).find(cases)
        return self._finding(self._whole, found, None) if isinstance(found, Suspect) else found

    def _likely_edits(self, span: _Span) -> list[Mix]:
        """Return the culprits of other cases, which the proof may have missed by chance."""
        guilty = (found.edits.guilty for found in self.findings if found.edit_set is span.edits)
        return [frozenset().union(*guilty)] if self._runner.noisy else []

    def _latest_passing(self, case: str, commits: Sequence[str]) -> str | None:
        oracles = self._commit_oracles(case)
        for commit in reversed(commits):
            if oracles.quick(commit) == "passes" and oracles.confirmed(commit) == "passes":
                return commit
        return None

    # From the commit's edits to the new version's

    def _carry_forward(
        self, local: FoundCulprit, onset: Onset, cases: list[str]
    ) -> FoundCulprit | None:
        """Prove the same edits in the new version, against the old one or the last to pass."""
        for start in dict.fromkeys((self._whole.history.old_commit, onset.good)):
            span = self._span(start, self._line[-1])
            if span.edits is local.edit_set:
                break
            same = find_counterparts(local.edits.all, span.edits.all)
            if not local.edits.guilty <= same.keys():
                continue
            guilty = frozenset(same[edit] for edit in local.edits.guilty)
            search = self._enter(span)
            undo = search.find_undo(cases[0], guilty)
            undo = undo or search.find_undo(cases[0], guilty | _undone_with(local, span.edits))
            if not undo:
                continue
            if span is self._whole:
                local.undo = undo
            found = BreakingSet(guilty, frozenset(same.values()) - guilty)
            if suspect := span.search.adopt(found, undo, cases):
                return self._in_place_of(local, span, suspect, same)
        return None

    def _find_after_rewrite(
        self, local: FoundCulprit, onset: Onset, cases: list[str]
    ) -> FoundCulprit | None:
        """Search the edits since the last commit to pass, for what the culprit has become."""
        if len({edit.statement or edit for edit in local.edits.guilty}) > _FEW_EDITS:
            return None  # a block that was rewritten twice would take many mixes, and be no finer
        span = self._span(onset.good, self._line[-1])
        same = find_counterparts(local.edits.guilty, span.edits.all)
        places = {edit.definition or edit.file for edit in local.edits.guilty}
        nearby = frozenset(
            edit for edit in span.edits.all if (edit.definition or edit.file) in places
        )
        found = None
        attempts = _ATTEMPTS_AFTER_REWRITE + self._reserve() + _PROOF_ATTEMPTS * len(cases)
        with suppress(OutOfBudget), self._runner.limited_to(attempts):
            found = self._enter(span).find(cases, [nearby])
        if not (isinstance(found, Suspect) and found.proven):
            return None
        if len(found.edits.guilty) > len(local.edits.guilty) + _FEW_EDITS:
            return None
        return self._in_place_of(local, span, found, same)

    def _in_place_of(
        self, local: FoundCulprit, span: _Span, suspect: Suspect, counterparts: dict[Edit, Edit]
    ) -> FoundCulprit:
        """Return a finding between other versions, with the commits that are known already."""
        originals = {counterpart: edit for edit, counterpart in counterparts.items()}

        def commit_of(edit: Edit) -> str | None:
            if edit in originals:
                return local.commit_of(originals[edit])
            return span.authorship.find_commit(edit)

        finding = self._finding(span, suspect, self._onset)
        undo = finding.undo or local.undo
        return replace(finding, commit=local.commit, commit_of=commit_of, undo=undo)

    def _note_on_earlier_proof(self, finding: FoundCulprit) -> None:
        self.notes.append(
            f"The culprit of {describe_cases(finding.cases)} is proven and shown as it was at "
            f"commit {(finding.history.new_commit or 'HEAD')[:7]}. Undoing it was not shown to "
            "fix the new version."
        )

    # When the edits cannot be proven

    def _reserve(self) -> int:
        wanted = _NOISY_PROOF_ATTEMPTS if self._runner.noisy else _PROOF_ATTEMPTS
        return min(wanted, self._runner.attempts_left // 2)

    def _settle(self, cases: list[str]) -> FoundCulprit:
        """Return the finest culprit that is proven, or that the attempts kept back can prove."""
        onset = self._onset
        if self._proven_earlier:
            if onset and onset.later[1:]:
                self._note_on_earlier_proof(self._proven_earlier)
            return self._proven_earlier
        span = self._span(onset.good, onset.bad) if onset else self._span_so_far(cases[0])
        guess = self._enter(span).best_guess(cases[0])
        if onset and len(guess.edits.guilty) < len(span.edits.significant):
            with suppress(OutOfBudget):
                guess = span.search.prove(guess, cases[:1])
        finding = self._finding(span, guess, onset)
        if onset and not guess.proven:
            return self._prove_commit(onset, cases[:1], finding) or finding
        return finding

    def _span_so_far(self, case: str) -> _Span:
        """Return the commits to which a bisection had narrowed a case down when it was stopped."""
        good, bad = self._whole.history.old_commit, self._line[-1]
        for commit in reversed(self._line[1:-1]):
            seen = self._commits.seen[commit or "", case, True]
            if seen["breaks"]:
                bad = commit
            elif commit and seen["passes"]:
                good = commit
                break
        return self._span(good, bad)

    def _prove_commit(
        self, onset: Onset, cases: list[str], unproven: FoundCulprit
    ) -> FoundCulprit | None:
        """Return all the edits of a commit as the culprit, if that much can be proven."""
        span = self._span(onset.good, onset.bad)
        if not (onset.bad and onset.is_one_step and span.edits.significant):
            return None
        every_edit, guilty = frozenset(span.edits.all), frozenset(span.edits.significant)
        suspect = Suspect(BreakingSet(every_edit), every_edit, cases[:1])
        try:
            suspect = self._enter(span).prove(suspect, cases)
        except OutOfBudget:
            # The bisection has run both commits, and a steady target has no replies to reuse.
            suspect.proven = not self._runner.noisy
        if not suspect.proven:
            return None
        finding = self._finding(span, suspect, onset)
        if unproven.edits.guilty == guilty and len(guilty) == 1:
            return replace(finding, edits=BreakingSet(guilty))
        return replace(finding, edits=BreakingSet(guilty), is_whole_commit=True)

    def _finding(self, span: _Span, suspect: Suspect, onset: Onset | None) -> FoundCulprit:
        commit_of: Callable[[Edit], str | None] = cache(span.authorship.find_commit)
        if onset and onset.is_one_step:
            commit = onset.bad
        elif onset or suspect.proven:
            commit = latest_of({commit_of(edit) for edit in suspect.edits.guilty}, self._top)
        else:
            commit = None
        proof = frozenset(span.edits.all) - suspect.undo, suspect.edits.all
        undo = suspect.undo if span is self._whole else frozenset()
        return FoundCulprit(
            edits=suspect.edits,
            cases=suspect.cases,
            proven=suspect.proven,
            edit_set=span.edits,
            history=span.history,
            proof=proof,
            undo=undo,
            commit=commit,
            commit_of=commit_of,
        )

    # Versions

    def _list_versions(self, history: GitHistory) -> list[str | None]:
        """Return the versions from the old to the new. The working tree is one if it has edits."""
        head = history.new_commit or git.resolve("HEAD", self._top)
        commits = line_of_history(self._top, history.old_commit, head)
        if history.new_commit is None:
            uncommitted = self._whole.edits
            if head != history.old_commit:
                uncommitted = GitHistory(self._top, head, None).find_edits(self._excluded)
            if uncommitted.all or len(commits) == 1:
                return [*commits, None]
        return [*commits]

    def _span(self, old: str, new: str | None) -> _Span:
        if new == self._line[-1]:
            new = self._whole.history.new_commit  # a working tree with no edits is its commit
        if (old, new) not in self._spans:
            history = GitHistory(self._top, old, new)
            self._spans[old, new] = self._make_span(history, history.find_edits(self._excluded))
        return self._spans[old, new]

    def _make_span(self, history: GitHistory, edits: EditSet) -> _Span:
        runner = self._runner
        search = CulpritSearch(edits.all, runner, edits.relations, runner.pass_rates, runner.raises)
        return _Span(history, edits, search, Authorship(history))

    def _enter(self, span: _Span) -> CulpritSearch:
        """Make the runner build its mixes from a span, and return the search among those."""
        self._runner.start_from(span.history, span.edits)
        return span.search

    def _commit_oracles(self, case: str) -> Oracles[str]:
        first_round, *_ = plan_rounds(self._runner.noisy, self._runner.pass_rates.get(case, 0))
        oracles = self._commits.oracles(case, first_round)
        old = self._whole.history.old_commit

        def knowing_old(oracle: Callable[[str], Outcome]) -> Callable[[str], Outcome]:
            return lambda commit: "passes" if commit == old else oracle(commit)

        return Oracles(knowing_old(oracles.quick), knowing_old(oracles.confirmed))

    def _attempt_commit(self, commit: str, cases: Sequence[str], reuse: bool) -> list[Outcome]:
        self._runner.start_from(*self._without_edits(commit))
        return self._runner.attempt(OLD_VERSION, cases, reuse)


def _undone_with(finding: FoundCulprit, edits: EditSet) -> Mix:
    """Return those of some other edits that match what a finding's proof had to undo."""
    passing, _ = finding.proof
    undone = [edit for edit in finding.edit_set.all if edit not in passing]
    files = {edit.file for edit in undone}
    in_same_files = [edit for edit in edits.all if edit.file in files]
    return frozenset(find_counterparts(undone, in_same_files).values())


def _spread(commits: Sequence[str], count: int) -> Sequence[str]:
    """Return at most this many of some commits, at even distances, and the last among them."""
    step = max(1, math.ceil(len(commits) / count))
    last_first = commits[::-step]
    return last_first[::-1]
