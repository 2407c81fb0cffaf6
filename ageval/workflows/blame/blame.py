"""The blame workflow: from a diff to the culprits of what it blocks on.

It chooses the cases to blame and the commit to start from, runs the search, and puts the result in
the form that reports show. The package's docstring explains the method.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path
from statistics import fmean

from ageval.analysis.comparability import changed_packages
from ageval.analysis.diff import Blame, Diff
from ageval.analysis.effects.calls import AttemptEffects
from ageval.analysis.effects.differences import CaseEffects, KnownArguments
from ageval.analysis.flips import check_holds
from ageval.analysis.hotspots.shift import CacheDelta
from ageval.analysis.metrics import METRIC_READERS, MetricDelta, ValueReader, cost_reader
from ageval.analysis.run import Run
from ageval.analysis.summary import describe_cases
from ageval.analysis.traits import CALL_TRAITS, PATH_TRAITS, TraitKind
from ageval.core import git
from ageval.core.cases import Case
from ageval.core.errors import AgevalError
from ageval.core.read_only_names import advice_on_read_only
from ageval.core.records import Attempt, CaseResult
from ageval.core.scratch import scratch_folder
from ageval.core.text import join_shortened
from ageval.core.values import plural, to_plain
from ageval.datasets.golden.loading import GoldenSet
from ageval.execution.session import Session
from ageval.execution.variant import Variant
from ageval.targets.checkout.spares import SpareCopies
from ageval.targets.variables import project_redactor
from ageval.workflows.blame.culprits import describe_culprit
from ageval.workflows.blame.edits import EditSet
from ageval.workflows.blame.findings import FoundCulprit
from ageval.workflows.blame.history import GitHistory, commits_of_baseline
from ageval.workflows.blame.history_search import HistorySearch
from ageval.workflows.blame.journal import open_journal
from ageval.workflows.blame.minimize import Outcome
from ageval.workflows.blame.outside import OutsideCauses, explain_outside
from ageval.workflows.blame.subsets import BlamedCase, Classifier, SubsetRunner
from ageval.workflows.blame.text_in_git import TextInGit
from ageval.workflows.blame.why import explain_culprit
from ageval.workflows.failures import FailureMode

# The default budget, in attempts. Proving a case takes one attempt in each direction.
BASE_BUDGET = 200
BUDGET_PER_CASE = 2

_MAX_SAMPLE_CASES = 3  # on which a cost, a metric, a path or a look-up is blamed
_MAX_FILES_TO_CHECK = 100  # for whether git ignores them, which takes a process for each
_MAX_NAMED_FILES = 5  # in a note

_NEVER_COMMITTED = (
    "No commit is known to hold the old version. Commit the baseline with the code that it was "
    "made from, or name a ref, as in `ageval blame TARGET@main`."
)


def require_versions(old: Run | Variant, new: Run | Variant, root: Path) -> Variant:
    """Return the new side, or raise if the two sides are not versions of files that can be mixed.

    Call it before the diff, so that nothing has been paid for when it raises.
    """
    git.resolve("HEAD", root)  # raises outside a repository
    if not (isinstance(new, Variant) and new.is_named):
        raise AgevalError(
            "blame runs the new version's code, so NEW must be a target's name or file.py:name."
        )
    if isinstance(old, Variant) and not old.commit:
        raise AgevalError(
            f"{old.label} is no other version of these files. Give OLD as a baseline, or at a "
            f"ref, as in {old.label}@main."
        )
    return new


@dataclass
class Investigation:
    """What a search found, and the means to run more mixes of the same two versions."""

    blame: Blame
    suspects: list[FoundCulprit] = field(default_factory=list)  # one for each culprit in git
    # These are None if there was nothing to search.
    edits: EditSet | None = None
    history: GitHistory | None = None
    runner: SubsetRunner | None = None


def blame(
    diff: Diff,
    old: Run | Variant,
    new: Variant,
    golden: GoldenSet,
    session: Session,
    budget: int | None = None,
    live_tools: bool = False,
) -> Blame:
    """Find the culprits of what a diff blocks on: broken cases, changed effects, a cost, and so on.

    With `live_tools`, a mix may also make effects that neither version made.
    """
    with investigate(diff, old, new, golden, session, budget, live_tools) as found:
        return found.blame


@contextmanager
def investigate(
    diff: Diff,
    old: Run | Variant,
    new: Variant,
    golden: GoldenSet,
    session: Session,
    budget: int | None = None,
    live_tools: bool = False,
) -> Iterator[Investigation]:
    """Search as `blame` does, and keep the runner usable until the block ends."""
    root = session.project.root
    classifiers = make_classifiers(diff)
    # Only the latest will do. If the cases fail at that commit today, something outside git has
    # changed, and whatever was edited before it is innocent.
    start = next(iter(candidate_commits(old, new, root)), None)
    excluded = _evaluation_files(session, golden)
    if not classifiers:
        result = Blame(notes=_note_on_edited_cases(diff))
        if start:
            result.edits = len(GitHistory(root, start, new.commit).find_edits(excluded).significant)
        yield Investigation(result)
        return

    cases = _blamed_cases(diff, golden, classifiers)
    if budget is None:
        budget = BASE_BUDGET + BUDGET_PER_CASE * len(cases)
    redactor = project_redactor(session.project)
    with scratch_folder() as scratch:
        journal = open_journal(diff.new, session, scratch)
        session = replace(session, spares=SpareCopies(scratch))
        runner = SubsetRunner(diff, new, cases, session, budget, journal, live_tools)
        # With no commit to start from, only the new version can be run, and no edit be searched.
        history = GitHistory(root, start or new.commit or git.resolve("HEAD", root), new.commit)
        edits = history.find_edits(excluded)
        runner.start_from(history, edits)
        search = HistorySearch(history, edits, runner, excluded)
        if start:
            search.explain(list(cases))
        findings = search.findings
        culprits = [describe_culprit(found, redactor, runner.is_replayed) for found in findings]
        causes = []
        for finding, culprit in zip(findings, culprits, strict=True):
            if culprit.proven:
                causes += explain_culprit(diff, finding, runner.mix_attempts, history.old_commit)

        unexplained = search.unexplained if start else dict.fromkeys(cases, "old_does_not_pass")
        runner.start_from(history, edits)
        # Two live sides share all that is outside git, so only a stored one can differ in it.
        worse_today = [
            case for case, reason in unexplained.items() if reason == "old_does_not_pass"
        ]
        in_git = TextInGit(history.top, new.commit, excluded)
        outside = OutsideCauses()
        if isinstance(old, Run):
            outside = explain_outside(diff, worse_today, runner, in_git, redactor)
        search.out_of_budget |= outside.out_of_budget
        # A mere suspect leaves the question open, so the notes still say what else may differ.
        reasons = {reason for case, reason in unexplained.items() if case not in outside.proven}
        notes = [
            *_notes_on_unexplained(reasons, runner, diff, start, root),
            *_notes_on_proof(search, runner, session),
            *outside.notes,
        ]
        result = Blame(
            edits=len(edits.significant) if start else 0,
            variants=len(runner.variants),
            unexplained=sorted(unexplained.keys() - outside.cases),
            culprits=culprits + outside.culprits,
            causes=causes + outside.causes,
            attempts=runner.attempts,
            model_calls=runner.model_calls,
            notes=[
                *map(redactor.text, notes),
                *note_on_refused_tools(
                    runner.refused_tools, session.project.settings.read_only_tools
                ),
                *_note_on_edited_cases(diff),
            ],
        )
        yield Investigation(result, findings, edits, history, runner)


# Which cases to blame, and what it means for a mix to break each


def written_cases(diff: Diff, golden: GoldenSet) -> dict[str, Case]:
    """Return each case as the user wrote it, by its id in the diff, whose own are redacted."""
    written = golden.cases or diff.new.cases.values()
    by_fingerprint = {case.fingerprint(): case for case in written}
    return {case_id: by_fingerprint[diff.new.fingerprints[case_id]] for case_id in diff.new.cases}


def _blamed_cases(
    diff: Diff, golden: GoldenSet, classifiers: dict[str, Classifier]
) -> dict[str, BlamedCase]:
    cases = written_cases(diff, golden)
    return {case: BlamedCase(cases[case], classify) for case, classify in classifiers.items()}


def make_classifiers(diff: Diff) -> dict[str, Classifier]:
    """Return a classifier for each case to blame, in the order in which to search them.

    Broken cases come first, grouped by cause, then those with other effects, then the costliest.
    """
    classifiers = {case: _failure_classifier(diff, case) for case in _broken_by_cause(diff)}

    if "effects" in diff.reasons:
        for case in diff.other_effects:
            if case not in classifiers:
                classifiers[case] = _EffectsClassifier(diff, case)

    blocking = [delta for delta in diff.gate.regressed if diff.gate.blocks_on(delta)]
    costs = [delta for delta in blocking if delta.is_cost]
    for case, classify in _value_classifiers(diff, costs):
        classifiers.setdefault(case, classify)

    # Where cases break, metrics and paths move with them, and need no search of their own.
    if not classifiers:
        for case, classify in chain(_value_classifiers(diff, blocking), _trait_classifiers(diff)):
            classifiers.setdefault(case, classify)
    return classifiers


def _value_classifiers(
    diff: Diff, deltas: Sequence[MetricDelta]
) -> Iterator[tuple[str, Classifier]]:
    """Yield the cases in which each cost or metric got worst."""
    comparison = diff.gate.comparison
    for delta in deltas:
        for case in delta.worst_cases[:_MAX_SAMPLE_CASES]:
            if isinstance(delta, CacheDelta):
                read = comparison.shift.reader(case)
            elif delta.is_cost:
                read = cost_reader(delta.name, comparison.prices)
            else:
                read = METRIC_READERS[delta.name]
            yield case, _ValueClassifier(diff, case, delta, read)


def _trait_classifiers(diff: Diff) -> Iterator[tuple[str, Classifier]]:
    """Yield some of the cases whose other path or other look-ups block."""
    for finding in diff.findings:
        kinds = {"path": PATH_TRAITS, "tools": CALL_TRAITS}.get(finding.kind)
        if kinds:
            for case in finding.cases[:_MAX_SAMPLE_CASES]:
                yield case, _TraitClassifier(diff, case, kinds)


def _broken_by_cause(diff: Diff) -> list[str]:
    """Return the broken cases in the order of their causes, with those that have none last."""
    ranks = {}
    for rank, cause in enumerate(diff.causes):
        for case in cause.cases:
            ranks[case] = rank
    return sorted(diff.broken, key=lambda case: ranks.get(case, len(ranks)))


def _failure_classifier(diff: Diff, case: str) -> Classifier:
    """Return the classifier of a broken case, which looks for the new version's usual failure."""
    usual = FailureMode.usual(diff.new.result(case).attempts)
    lost_check = diff.gate.comparison.lost_checks.get(case)
    if lost_check is None:
        return partial(_classify_by_failure, usual)
    return partial(_classify_by_lost_check, lost_check, diff.new.cases[case], usual)


def _classify_by_failure(usual: FailureMode, attempt: Attempt) -> Outcome:
    if attempt.status == "pass":
        return "passes"
    return "breaks" if usual.occurs_in(attempt) else "unresolved"


def _classify_by_lost_check(
    check: str, case: Case, usual: FailureMode, attempt: Attempt
) -> Outcome:
    """Classify by the one check that tells the versions apart, where the old one fails too."""
    holds = check_holds(check, attempt, case)
    if holds is None:
        return "unresolved"
    if holds:
        return "passes"
    has_another_error = attempt.error and not usual.occurs_in(attempt)
    return "unresolved" if has_another_error else "breaks"


class _EffectsClassifier:
    """Classifies by an attempt's effects, for a case whose effects changed and broke no check."""

    def __init__(self, diff: Diff, case: str) -> None:
        self._old = diff.old.result(case)
        self._new = diff.new.result(case)
        self._read_only_tools = diff.gate.comparison.policy.read_only_tools
        changes = diff.gate.effects_by_case[case]
        self._changed_tools = {
            change.suspected.tool for change in changes if change.decision == "real"
        }
        self._arguments = KnownArguments()
        self._arguments.learn_from(CaseEffects(self._old, self._new, self._read_only_tools))

    def __call__(self, attempt: Attempt) -> Outcome:
        # A mix that crashes makes no refund either, and says nothing of who left the refund out.
        versions_crash = any(known.error for known in self._old.attempts + self._new.attempts)
        if attempt.error and not versions_crash:
            return "unresolved"
        effects = AttemptEffects.from_attempt(attempt, self._read_only_tools, with_repeats=True)
        if not all(effects.is_evidence_about(tool) for tool in self._changed_tools):
            return "unresolved"
        unlike_old = self._differing_tools(self._old, attempt)
        if not unlike_old:
            return "passes"
        unlike_both = unlike_old & self._differing_tools(self._new, attempt)
        return "unresolved" if unlike_both else "breaks"

    def _differing_tools(self, version: CaseResult, attempt: Attempt) -> set[str]:
        """Return those of the changed tools that an attempt uses otherwise than a version does."""
        mix = replace(self._new, trials=[attempt], reruns=[])
        differences = CaseEffects(version, mix, self._read_only_tools).suspected_changes(
            self._arguments
        )
        return {difference.tool for difference in differences} & self._changed_tools


class _ValueClassifier:
    """Classifies by whether an attempt's cost or metric is nearer to the new version's."""

    def __init__(self, diff: Diff, case: str, delta: MetricDelta, read: ValueReader) -> None:
        self._delta = delta
        self._read = read
        old, new = diff.old.result(case).attempts, diff.new.result(case).attempts
        self._halfway = (fmean(self._values(old) or [0]) + fmean(self._values(new) or [0])) / 2
        # The value of an attempt that ends in some other way cannot be compared.
        self._statuses = {attempt.status for attempt in old + new} - {"unscored"}

    def __call__(self, attempt: Attempt) -> Outcome:
        values = self._values([attempt])
        if not values or attempt.status not in self._statuses:
            return "unresolved"
        return "breaks" if self._delta.harm(self._halfway, values[0]) > 0 else "passes"

    def _values(self, attempts: list[Attempt]) -> list[float]:
        """Return the attempts' values. A missing cost is none spent, and a metric is unknown."""
        values = map(self._read, attempts)
        return [value or 0 for value in values if value is not None or self._delta.is_cost]


class _TraitClassifier:
    """Classifies by whether an attempt has the new version's path, or makes its calls."""

    def __init__(self, diff: Diff, case: str, kinds: Collection[TraitKind]) -> None:
        old, new = diff.old.result(case), diff.new.result(case)
        self._shifts_of = partial(diff.gate.comparison.traits.shifts, old)
        self._statuses = {attempt.status for attempt in old.attempts + new.attempts} - {"unscored"}
        shifts = self._shifts_of([item for item in new.attempts if item.status != "unscored"])
        # With a model, the traits that the gate did not confirm may differ by chance.
        confirmed = diff.gate.traits.confirmed(case, kinds)
        self._shifts = {
            shift
            for shift in shifts
            if shift.trait.kind in kinds and (shift.trait in confirmed or not confirmed)
        }

    def __call__(self, attempt: Attempt) -> Outcome:
        if attempt.status not in self._statuses:
            return "unresolved"
        return "breaks" if self._shifts & self._shifts_of([attempt]) else "passes"


# Where the search starts


def candidate_commits(old: Run | Variant, new: Variant, root: Path) -> list[str]:
    """Return the commits that may hold the old version, the latest first."""
    if isinstance(old, Variant):
        return [old.commit or ""]
    if old.manifest.id:  # a stored run, which knows its commit
        return [git.resolve(old.manifest.commit, root)] if old.manifest.commit else []
    # A baseline is usually committed with the code that it was made from.
    name, ref = git.split_ref(old.location or "")
    path = Path(name) if Path(name).exists() else root / name
    return commits_of_baseline(path.resolve(), root, ref or new.commit)


def _evaluation_files(session: Session, golden: GoldenSet) -> list[Path]:
    """Return the files whose changes are no edits, since both versions run with today's."""
    project = session.project
    paths = [project.root / project.settings.baseline]
    if golden.path:
        paths.append(golden.path)
    if session.recording:
        paths.append(session.recording.path)
    return paths


# Notes


def _notes_on_unexplained(
    reasons: set[str], runner: SubsetRunner, diff: Diff, start: str | None, root: Path
) -> Iterator[str]:
    reasons = reasons - {"refused", "unconfirmed"}  # which have notes
    if not reasons:
        return
    if not start:
        yield _NEVER_COMMITTED
        return
    if "old_does_not_pass" in reasons and runner.refused_in_old:
        names = sorted(runner.refused_in_old)
        yield (
            f"At commit {start[:12]}, the agent calls {', '.join(names)}, which today's stubs and "
            "settings refuse. Keep a removed tool's stub or listing until the change is accepted. "
            + advice_on_read_only(names, diff.gate.policy.read_only_tools)
        )
        reasons.remove("old_does_not_pass")
        if not reasons:
            return
    if "old_does_not_pass" in reasons:
        yield f"At commit {start[:12]}, what no edit explains does not pass either."
        yield from runner.displaced_code
        if not diff.old.manifest.id:
            yield "If the baseline is older than that commit's code, name an earlier ref as OLD."
    if "new_does_not_break" in reasons:
        yield "With every edit, and alone in a new process, what is unexplained does not break."
    if reasons != {"new_does_not_run"}:
        differences = "; ".join(_differences_outside_git(diff, runner.opened_files, root))
        yield f"What else may differ: {differences}."
    if runner.last_error:
        yield f"A version could not be run. {runner.last_error}"


def _differences_outside_git(diff: Diff, opened: Collection[str], root: Path) -> Iterator[str]:
    """Yield what may differ between the two runs without being an edit."""
    old, new = diff.old, diff.new
    old_models = ", ".join(sorted(old.summary.models)) or "none"
    new_models = ", ".join(sorted(new.summary.models)) or "none"
    if old.summary.models != new.summary.models:
        yield f"the model, {old_models} → {new_models}"
    elif new.summary.models:
        yield f"the model behind the name {new_models}"
    if old.manifest.langgraph != new.manifest.langgraph:
        yield f"LangGraph, {old.manifest.langgraph} → {new.manifest.langgraph}"
    yield from changed_packages(old.manifest, new.manifest)
    ignored = []
    for name in sorted({*opened, ".env"})[:_MAX_FILES_TO_CHECK]:
        if (root / name).exists() and git.is_ignored(root / name, root):
            ignored.append(name)
    if ignored:
        yield f"{_list_files(ignored)}, which git ignores"
    yield "an installed package, a variable or a service"


def _notes_on_proof(search: HistorySearch, runner: SubsetRunner, session: Session) -> Iterator[str]:
    yield from search.notes
    if session.budget.is_reached:
        yield from (diagnostic.text for diagnostic in session.budget.diagnostics())
    elif search.out_of_budget:
        spent = plural(runner.attempts, "attempt")
        yield f"The budget ended after {spent}. Raise --budget to go on."
    elif not all(suspect.proven for suspect in search.findings):
        yield "Fresh attempts did not confirm an unproven culprit in both directions."
    elif any(finding.is_whole_commit for finding in search.findings):
        yield "Fresh attempts confirmed a commit, but no smaller set of its edits."
    if runner.caches:
        yield f"Each mix built its own {_list_files(runner.caches)}, which git ignores."
    if runner.is_replayed and search.findings:
        yield "Replayed replies prove nothing. Leave out --replay for a proof."


def _list_files(names: Collection[str]) -> str:
    return join_shortened([to_plain(name) for name in sorted(names)], _MAX_NAMED_FILES)


def note_on_refused_tools(
    refused: Collection[str], read_only_tools: Sequence[str], variants: str = "mixes"
) -> list[str]:
    """Return the note that names `--live-tools`, if the guard refused any tools."""
    names = sorted(refused)
    if not names:
        return []
    return [
        f"Some {variants} were refused calls to {', '.join(names)} that neither version made, so "
        "the answer may be coarser than it could be. To let every call run, pass --live-tools. "
        + advice_on_read_only(names, read_only_tools)
    ]


def _note_on_edited_cases(diff: Diff) -> list[str]:
    cases = sorted(diff.gate.real_flips.intersection(diff.edited))
    if not cases:
        return []
    return [
        f"Nothing is blamed for {describe_cases(cases)}: an edited case may fail by its own edit."
    ]
