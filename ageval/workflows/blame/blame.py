"""A diff, and then the search for the edits behind what it blocks on."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ageval.analysis.diff import Blame, BlamedEdit, Culprit, Diff
from ageval.analysis.run import Run
from ageval.analysis.summary import describe_cases
from ageval.core import git
from ageval.core.errors import AgevalError
from ageval.core.redaction import Redactor
from ageval.core.secrets import known_secrets
from ageval.core.values import brief, plural, to_plain
from ageval.datasets.golden.loading import GoldenSet
from ageval.environment.guard import advice_on_read_only
from ageval.execution.session import Session
from ageval.execution.variant import Variant
from ageval.targets.checkout.checkout import scratch_folder
from ageval.targets.variables import all_variable_sets, with_variables
from ageval.workflows.blame.edits import Edit, Edits, is_text
from ageval.workflows.blame.history import History, commits_of, subject_of
from ageval.workflows.blame.inquiry import Inquiry, OutOfBudget
from ageval.workflows.blame.mixes import Mixes
from ageval.workflows.blame.secrets import FileSecrets
from ageval.workflows.blame.symptoms import symptoms_of

BUDGET = 200  # attempts, and two more for each case that there is to blame
_LONGEST = 400  # characters of an edit that are kept
_SAMPLE = 4  # cases that tell whether a commit is one to start from


def require_versions(old: Run | Variant, new: Run | Variant, root: Path) -> Variant:
    """The new side, once it is known that there are files to mix. Before anything is paid for."""
    git.resolve("HEAD", root)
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


def blame(
    diff: Diff,
    old: Run | Variant,
    new: Variant,
    golden: GoldenSet,
    runner: Session,
    budget: int | None = None,
    live_tools: bool = False,
) -> Blame:
    """The culprits of the diff's broken cases, of its changed effects, and of its costliest.

    With `live_tools`, a mix may also make effects that neither version made.
    """
    root, symptoms = runner.project.root, symptoms_of(diff)
    starts, result = _starts(old, new, root), Blame()
    histories = (History(root, commit, new.commit) for commit in starts)
    unversioned = list(_not_the_targets(runner, golden))
    if not (symptoms and starts):
        result.unexplained = sorted(symptoms)
        result.edits = next((len(each.edits(unversioned).all) for each in histories), 0)
        result.notes = [_NEVER_COMMITTED] if symptoms else _about_edited(diff)
        return result
    known = {case.fingerprint(): case for case in golden.cases or diff.new.cases.values()}
    cases = {name: (known[diff.new.fingerprints[name]], each) for name, each in symptoms.items()}
    with scratch_folder() as scratch:
        budget = BUDGET + 2 * len(cases) if budget is None else budget
        lab = Mixes(diff, new, cases, runner, budget, scratch, live_tools)
        start = _first_passing(starts, new, _sample(diff, list(cases)), lab, root)
        history = History(root, start, new.commit)
        edits = history.edits(unversioned)
        lab.start_from(replace(new, commit=start), edits, history)
        inquiry = Inquiry(edits.all, lab)
        inquiry.explain(list(cases))
        result = Blame(len(edits.all), len(lab.variants), sorted(inquiry.unexplained))
        result.attempts, result.model_calls = lab.attempts, lab.model_calls
    redactor = _redactor(runner)
    files = {edit.file for each in inquiry.suspects for edit in each.found.all}
    secrets = {name: FileSecrets(name, _texts_of(name, edits), redactor) for name in files}
    for each in inquiry.suspects:
        guilty, needs = (
            [_described(edit, history, secrets[edit.file]) for edit in edits.all if edit in chosen]
            for chosen in (each.found.guilty, each.found.needs)
        )
        proven = each.proven and not lab.is_replayed
        result.culprits.append(Culprit(guilty, needs, sorted(each.cases), proven))
    result.notes = [redactor.text(each) for each in _notes(inquiry, lab, diff, start, root)]
    result.notes += _about_refused(
        sorted(lab.refused_tools), runner.project.settings.read_only_tools
    )
    result.notes += _about_edited(diff)
    return result


_NEVER_COMMITTED = (
    "No commit is known to hold the old version. Commit the baseline with the code that it was "
    "made from, or name a ref, as in `ageval blame TARGET@main`."
)


def _about_edited(diff: Diff) -> list[str]:
    if not (cases := sorted(diff.gate.real_flips.intersection(diff.edited))):
        return []
    return [
        f"Nothing is blamed for {describe_cases(cases)}: an edited case may fail by its own edit."
    ]


def _about_refused(names: list[str], read_only_tools: Sequence[str]) -> list[str]:
    if not names:
        return []
    return [
        f"Some mixes were refused calls to {', '.join(names)} that neither version made, so the "
        "answer may be coarser than it could be. To let every call run, pass --live-tools. "
        + advice_on_read_only(names, read_only_tools)
    ]


def _starts(old: Run | Variant, new: Variant, root: Path) -> list[str]:
    """The commits that may hold the old version, the likeliest first."""
    if isinstance(old, Variant):
        return [old.commit or ""]
    if old.manifest.id:  # a stored run, which knows its commit
        return [git.resolve(old.manifest.commit, root)] if old.manifest.commit else []
    name, ref = git.split_ref(old.location or "")
    path = Path(name) if Path(name).exists() else root / name
    return commits_of(path.resolve(), root, ref or new.commit)


def _not_the_targets(runner: Session, golden: GoldenSet) -> Iterator[Path]:
    """Both versions are run on today's cases, so these files hold no edits."""
    project = runner.project
    yield project.root / project.settings.baseline
    yield from filter(None, (golden.path, runner.recording and runner.recording.path))


def _sample(diff: Diff, cases: list[str]) -> list[str]:
    """One case of each cause."""
    firsts = {diff.cause_of.get(case): case for case in reversed(cases)}
    return sorted(firsts.values(), key=cases.index)[:_SAMPLE]


def _first_passing(
    starts: list[str], new: Variant, cases: list[str], lab: Mixes, root: Path
) -> str:
    """The first commit at which the cases pass, or else the first at which most do."""
    passing: dict[str, int] = {}
    try:
        for commit in starts if starts[1:] else ():
            lab.start_from(
                replace(new, commit=commit), Edits({}, {}), History(root, commit, new.commit)
            )
            failing = cases
            for _ in range(1 + lab.noisy):
                outcomes = zip(failing, lab.attempt(frozenset(), failing, False), strict=True)
                if not (failing := [case for case, got in outcomes if got != "passes"]):
                    return commit
            if lab.displacement:  # it may really pass, and an earlier one has innocent edits
                return commit
            passing[commit] = len(cases) - len(failing)
    except OutOfBudget:
        pass  # which the search then says
    return max(passing, key=passing.__getitem__, default=starts[0])


def _redactor(runner: Session) -> Redactor:
    redactor = Redactor(runner.project.settings.redact)
    for variables in all_variable_sets(runner.project):
        with with_variables(variables):
            redactor.learn(known_secrets())
    return redactor


def _texts_of(name: str, edits: Edits) -> list[str]:
    texts = (content for content in edits.versions_of(name) if is_text(content))
    return [to_plain(content.decode(errors="surrogateescape")) for content in texts]


def _described(edit: Edit, history: History, secrets: FileSecrets) -> BlamedEdit:
    """Redact an edit, and only then shorten it: half of a secret would not be recognised."""
    commit = history.commit_of(edit)
    subject = commit and secrets.masked(subject_of(commit, history.top))
    texts = (secrets.masked(to_plain(each)) for each in (edit.old, edit.new))
    old, new = (each if len(each) <= _LONGEST else each[: _LONGEST - 1] + "…" for each in texts)
    return BlamedEdit(to_plain(edit.file), edit.line, old, new, commit, subject, edit.kind)


def _notes(inquiry: Inquiry, lab: Mixes, diff: Diff, start: str, root: Path) -> Iterator[str]:
    strays = set(inquiry.unexplained.values()) - {"refused"}  # which has a note of its own
    if "old" in strays:
        yield f"At commit {start[:12]}, what is unexplained does not pass either."
        yield from lab.displacement
    if "new" in strays:
        yield "With every edit, and alone in a new process, what is unexplained does not break."
    if strays:
        yield f"What else may differ: {'; '.join(_other_differences(diff, lab.opened, root))}."
    if strays and lab.problem:
        yield f"A version could not be run. {lab.problem}"
    if inquiry.out_of_budget:
        yield f"The budget ended after {plural(lab.attempts, 'attempt')}. Raise --budget to go on."
    elif not all(each.proven for each in inquiry.suspects):
        yield "Fresh attempts did not confirm an unproven culprit in both directions."
    if lab.caches:
        yield f"Each mix built its own {brief(', '.join(sorted(lab.caches)))}, which git ignores."
    if lab.is_replayed and inquiry.suspects:
        yield "Replayed replies prove nothing. Leave out --replay for a proof."


def _other_differences(diff: Diff, opened: Collection[str], root: Path) -> Iterator[str]:
    old, new = diff.old, diff.new
    if old.summary.models != new.summary.models:
        before, after = (", ".join(sorted(run.summary.models)) or "none" for run in (old, new))
        yield f"the model, {before} → {after}"
    elif new.summary.models:
        yield f"the model behind the name {', '.join(sorted(new.summary.models))}"
    if old.manifest.langgraph != new.manifest.langgraph:
        yield f"LangGraph, {old.manifest.langgraph} → {new.manifest.langgraph}"
    files = [name for name in sorted({*opened, ".env"})[:100] if (root / name).exists()]
    if ignored := [name for name in files if git.is_ignored(root / name, root)]:
        yield f"{brief(', '.join(ignored))}, which git ignores"
    yield "an installed package, a variable or a service"
