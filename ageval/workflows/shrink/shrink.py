"""The shrink workflow: from one broken case to its smallest confirmed form.

The package's docstring explains the method.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import Any

from ageval.analysis.diff import Diff
from ageval.analysis.policy import Policy
from ageval.analysis.run import FORMAT, Run
from ageval.analysis.statistics import MIN_REPEATS
from ageval.core import git
from ageval.core.cases import Case
from ageval.core.errors import AgevalError, OverLimit
from ageval.core.redaction import Redactor
from ageval.core.scratch import scratch_folder
from ageval.core.values import plural
from ageval.datasets.golden.appending import GoldenFile, as_written
from ageval.datasets.golden.loading import GoldenSet
from ageval.execution.session import Session
from ageval.execution.variant import Variant
from ageval.targets.variables import project_redactor
from ageval.workflows.blame.blame import BASE_BUDGET, candidate_commits, note_on_refused_tools
from ageval.workflows.blame.search import OutOfBudget
from ageval.workflows.diff import compare
from ageval.workflows.failures import FailureMode, without_checks
from ageval.workflows.shrink.effects import with_check_of_effects
from ageval.workflows.shrink.parts import Size, with_fixed_turns
from ageval.workflows.shrink.runner import FormRunner
from ageval.workflows.shrink.search import FormSearch
from ageval.workflows.votes import Leads

_MAX_COMMITS = 3  # that may hold a baseline's version, and are tried
_MAX_CONVERSATIONS = 2  # of a simulated user with each version, that are tried as fixed turns
_AS_IN_DIFF = Leads(yes=1, no=2)  # the whole case is known to break, and is the costliest to run

_NOT_REPRODUCED = (
    "The break did not show again when the case ran by itself: the old version must pass it and "
    "the new one fail it, in most attempts."
)
_NOT_AS_FIXED_TURNS = (
    "No conversation of the simulated user shows the break once its turns are fixed. Its words may "
    "fit only one version's replies."
)
_EFFECTS_ALONE = (
    "Only its effects changed, so it got an `effects` check that allows those of the old version."
)
_NO_CHECK_OF_EFFECTS = (
    "An `effects` check from the old version's calls did not tell the two versions apart. Give the "
    "case a check that sees the change, which `ageval show` describes."
)
_NOT_CONFIRMED = "Fresh replies did not confirm the smallest forms that the search found."


@dataclass
class Shrinking:
    """What came of shrinking a case."""

    original: Case
    diff: Diff  # of the whole case
    before: Size
    redactor: Redactor
    case: Case | None = None  # as it is to be added, with nothing masked
    confirmation: Diff | None = None  # of that case
    attempts: int = 0  # of the search
    notes: list[str] = field(default_factory=list)
    added_to: str | None = None

    def add_to(self, file: GoldenFile) -> None:
        """Append the case to a golden file under an id that is free, unless it is there already."""
        assert self.case
        cases = file.golden.cases
        for known in cases:
            if known.fingerprint() == self.case.fingerprint():
                self.notes.append(
                    f"Nothing was added: {self.redactor.case(known).id} is the same case."
                )
                return
        taken = {known.id for known in cases}
        numbered = (f"{self.case.id}-{number}" for number in count(2))
        while self.case.id in taken:
            self.case = replace(self.case, id=next(numbered))
        if not file.append([self.case]):
            raise AgevalError(f"{file.path} cannot be added to safely. Paste the case by hand.")
        self.added_to = file.path.name

    def to_dict(self) -> dict[str, Any]:
        shown = None
        if self.case:
            # A turn that has gone may be what showed a value to be a secret.
            echoes = self.redactor.echoes(self.original.to_dict())
            shown = self.redactor.data(as_written(self.redactor.case(self.case)), echoes)
        diff = self.confirmation or self.diff
        (case_id,) = diff.new.cases
        return {
            "format": FORMAT,
            "case": shown,
            "before": self.before._asdict(),
            "after": Size.of(self.case)._asdict() if self.case else None,
            "original": next(iter(self.diff.new.cases)),
            "verdict": self.diff.verdict,
            "broken": bool(self.diff.broken),
            "other_effects": bool(self.diff.other_effects),
            "reason": next(iter(diff.new.result(case_id).typical.reasons), None),
            "evidence": diff.evidence(case_id),
            "added_to": self.added_to,
            "attempts": self.attempts,
            "notes": self.notes,
            "warnings": self.diff.warnings,
            "diagnostics": [diagnostic.to_dict() for diagnostic in self.diff.diagnostics],
            "spent": self.diff.spent.to_dict(),
        }


def shrink(
    old: Run | Variant,
    new: Run | Variant,
    golden: GoldenSet,
    session: Session | None,
    policy: Policy,
    *,
    budget: int | None = None,
    reruns: int | None = None,
    live_tools: bool = False,
) -> Shrinking:
    """Return the smallest confirmed form of the golden set's one case, if that is broken.

    With `live_tools`, a form may also make effects that neither version made on the whole case.
    """
    if not (session and isinstance(new, Variant)):
        raise AgevalError("shrink runs the new version, so NEW must be a target and not a run.")
    (case,) = golden.required()
    old_variants = _old_variants(old, new, session)
    if isinstance(old, Run) and case.fingerprint() not in old.fingerprints.values():
        old = old_variants[0]  # the case is newer than the baseline
    kinds = ("broken", "effects") if policy.watches_effects else ("broken",)
    policy = replace(policy, fail_on=kinds)  # so that nothing else is rerun
    diff = _find_break(old, new, golden, session, policy, reruns)
    result = Shrinking(case, diff, Size.of(case), project_redactor(session.project))
    if diff.other_effects and not diff.broken:
        case = with_check_of_effects(case, diff)
        old = old if isinstance(old, Variant) else old_variants[0]
        diff = _find_break(old, new, GoldenSet([case]), session, policy, reruns)
        if not diff.broken:
            result.notes.append(_NO_CHECK_OF_EFFECTS)
            return result
        result = replace(result, original=case, diff=diff, notes=[_EFFECTS_ALONE])
    if not diff.broken:
        result.notes.append(_why_not_broken(diff))
        return result

    (case_id,) = diff.broken
    # Where the old version fails the case too, the break is in the checks that it does pass.
    known = FailureMode.of(diff.old.result(case_id).typical, case).checks
    failure = FailureMode.usual(diff.new.result(case_id).attempts, case).without(known)
    if known:
        result.notes.append(f"Left out: {plural(len(known), 'check')} that the old version fails.")
    starts = [without_checks(form, known) for form in _fixed_forms(case, diff, failure)]
    result.before = Size.of(starts[0])
    budget = BASE_BUDGET if budget is None else budget
    with scratch_folder() as scratch:
        runner = FormRunner(diff, case, failure, session, budget, scratch, live_tools)
        try:
            _confirm_first(
                _candidates(result, runner, starts, old_variants, new), result, runner, reruns
            )
        except OverLimit as limit:
            result.notes.append(str(limit))

    settings = session.project.settings
    if result.case:  # the project's common checks are added again when it is read
        own = tuple(check for check in result.case.checks if check not in settings.checks)
        result.case = replace(result.case, id=f"{case.id}-shrunk", checks=own)
    result.attempts = runner.attempts
    refused = runner.refused_tools
    result.notes += note_on_refused_tools(refused, settings.read_only_tools, "shorter cases")
    return result


def _find_break(
    old: Run | Variant,
    new: Variant,
    golden: GoldenSet,
    session: Session,
    policy: Policy,
    reruns: int | None,
) -> Diff:
    """Return a diff of the one case, with more trials if chance may have hidden its break."""
    diff = compare(old, new, golden, session, policy, reruns)
    may_be_chance = diff.gate.comparison.noisy and session.trials < MIN_REPEATS
    if may_be_chance and not (diff.broken or diff.other_effects or session.budget.is_reached):
        # One unlucky attempt on the old side, or a lucky one on the new, may hide the break.
        return compare(old, new, golden, replace(session, trials=MIN_REPEATS), policy, reruns)
    return diff


def _old_variants(old: Run | Variant, new: Variant, session: Session) -> list[Variant]:
    """Return the old version as code that can run. For a baseline, there may be several guesses."""
    if isinstance(old, Variant):
        return [old]
    root = session.project.root
    head = git.resolve("HEAD", root)
    commits = candidate_commits(old, new, root)[:_MAX_COMMITS] or [head]
    return [
        replace(session.variant(f"{new.target}@{commit}"), label=f"{new.target}@{commit[:7]}")
        for commit in commits
    ]


def _why_not_broken(diff: Diff) -> str:
    (case_id,) = diff.new.cases
    if diff.verdict == "inconclusive":
        return f"The diff is inconclusive: {diff.findings[0].text}"
    if case_id in diff.quarantined:
        return "It is quarantined, and counts in no verdict."
    if case_id in diff.flaky:
        return "It fails only now and then, no more often than chance explains."
    if case_id in diff.still_failing:
        return "The old version fails it too."
    return "The new version passes it."


def _fixed_forms(case: Case, diff: Diff, failure: FailureMode) -> list[Case]:
    """Return the case itself, or its simulated user's conversations, the failing ones first."""
    if not case.user:
        return [case]
    old, new = (run.result(diff.broken[0]).attempts for run in (diff.old, diff.new))
    failing = [attempt for attempt in new if failure.occurs_in(attempt, case)] or new
    passing = [attempt for attempt in old if attempt.status == "pass" and attempt.said]
    forms = {}
    for attempt in failing[:_MAX_CONVERSATIONS] + passing[:_MAX_CONVERSATIONS]:
        form = with_fixed_turns(case, attempt.said)
        forms[form.fingerprint()] = form
    return list(forms.values())


def _confirm_first(
    forms: Iterator[Case], result: Shrinking, runner: FormRunner, reruns: int | None
) -> None:
    """Put the first of the forms that is confirmed in the result."""
    rejected: set[str] = set()
    for form in forms:
        if form.fingerprint() in rejected:
            continue
        is_original = form.fingerprint() == result.original.fingerprint()
        result.confirmation = result.diff if is_original else runner.confirm(form, reruns)
        if result.confirmation:
            result.case = form
            break
        rejected.add(form.fingerprint())
    if rejected:
        result.notes.append(_NOT_CONFIRMED)


def _candidates(
    result: Shrinking,
    runner: FormRunner,
    starts: list[Case],
    old_variants: list[Variant],
    new: Variant,
) -> Iterator[Case]:
    """Yield forms to confirm, the most promising first. The whole case comes last."""
    noisy = result.diff.gate.comparison.noisy

    def new_search(reuse: bool) -> FormSearch:
        trial = partial(runner.try_form, reuse=reuse)
        return FormSearch(trial, runner.failure.can_occur_in, noisy)

    out_of_budget = f"The budget ended after {plural(runner.budget, 'attempt')}. Raise --budget."
    start = None
    try:
        for old in old_variants:
            runner.use(old, new)
            search = new_search(reuse=True)
            if start := next((form for form in starts if search.breaks(form, _AS_IN_DIFF)), None):
                break
        else:
            result.notes.append(_NOT_AS_FIXED_TURNS if result.original.user else _NOT_REPRODUCED)
    except OutOfBudget:
        result.notes.append(out_of_budget)
    if start is None:
        yield starts[0]
        return

    result.before = Size.of(start)
    forms = search.shrink(start)
    if search.out_of_budget:
        result.notes.append(out_of_budget)
    yield forms[-1]
    if noisy and not search.out_of_budget:  # the reused replies may have been unusual ones
        yield new_search(reuse=False).shrink(start)[-1]
    yield from reversed(forms)
