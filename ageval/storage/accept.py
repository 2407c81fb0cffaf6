"""Making a run the baseline, while changing as few of the baseline's entries as possible.

A case's *entry* is its trimmed attempts, as the baseline holds them. A model rewords its answers
from run to run, so replacing every entry would bury the real changes in git's diff. Instead each
case gets a list of candidate entries, best first:

1. its old entry, if that still describes the case;
2. a new entry from all of the run's attempts, reruns included;
3. a new entry from its trials alone.

`accept` builds a baseline from each case's first candidate, and diffs the run against it. A case
that the diff finds anything in moves on to its next candidate, and this repeats until the diff is
clean or the candidates run out. Two things then hold: the accepted run passes against the new
baseline, and undoing an improvement that was accepted is a regression.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

from ageval.analysis.comparability import (
    changed_seeds,
    changed_settings,
    redefined_checks,
    setting_affects,
    setting_applies,
)
from ageval.analysis.diff import Diff
from ageval.analysis.effects.differences import CaseEffects, KnownArguments
from ageval.analysis.policy import Policy
from ageval.analysis.run import Run
from ageval.analysis.trajectory import lacks_records
from ageval.analysis.value_diff import world_changes
from ageval.core.errors import AgevalError, suggest
from ageval.core.records import CaseResult, Manifest
from ageval.core.settings import FindingKind
from ageval.core.values import brief, nfc, plural
from ageval.storage.baseline import AttemptTrimmer, baseline_manifest
from ageval.storage.baseline_file import referenced_texts

_MAX_REASON_LENGTH = 200


@dataclass(frozen=True)
class Acceptance:
    """A new baseline, and how it differs from the old one."""

    baseline: Run
    changes: dict[str, list[str]]  # sorted case ids, under a label such as "now passing"


def accept(
    run: Run,
    old: Run | None,
    case_ids: Sequence[str],
    policy: Policy,
    in_use: Collection[str] = (),
) -> Acceptance:
    """Return the baseline that results from accepting a run on top of the `old` baseline.

    With `case_ids`, or with a run of selected cases, the other entries stay as they are. Otherwise
    a case that the run lacks is removed, unless it is among those `in_use` in the golden set.
    """
    old = old or Run(Manifest(""))
    protected = set(in_use).difference(run.cases, case_ids)
    chosen = _chosen_cases(run, old, case_ids) - protected
    run = run.only(chosen)
    _refuse_inconclusive(run, is_whole=not case_ids)

    is_partial = bool(case_ids or run.manifest.selection) and bool(old.cases)
    manifest = old.manifest if is_partial else baseline_manifest(run.manifest)
    untouched = old.only(old.cases.keys() - chosen)
    manifest = _with_scoring_settings(manifest, untouched, run)

    trimmer = AttemptTrimmer(run.texts)
    candidates = {result.case.id: _new_entries(result, trimmer) for result in run.results()}
    removed = chosen - candidates.keys()
    texts = old.texts | trimmer.texts

    keeping_old_entry = set()
    settings = changed_settings(old.manifest, run.manifest)
    for case_id in candidates.keys() & old.cases.keys():
        old_entry = replace(old.result(case_id), case=run.cases[case_id])
        new_entry = candidates[case_id][0]
        if not _still_holds(old_entry, new_entry, run, settings):
            continue
        if _has_no_other_effects(old_entry, new_entry, policy):
            candidates[case_id].insert(0, old_entry)
            keeping_old_entry.add(case_id)

    while True:
        baseline = _build_baseline(manifest, old, candidates, removed, texts)
        accepted_part = baseline.only(candidates)
        flagged = _cases_flagged_by_diff(accepted_part, run, policy)
        rejected = {case_id for case_id in flagged if len(candidates[case_id]) > 1}
        if keeping_old_entry and not rejected:
            rejected = keeping_old_entry & _cases_behind_improvements(accepted_part, run, policy)
        if not rejected:
            return Acceptance(baseline, _label_changes(old, baseline))
        keeping_old_entry -= rejected
        for case_id in rejected:
            del candidates[case_id][0]


def _chosen_cases(run: Run, old: Run, case_ids: Sequence[str]) -> set[str]:
    """Return the cases to add, update or remove: those that the user named, or else all."""
    known = set(run.cases)
    if not run.manifest.selection:
        known.update(old.cases)
    for case_id in case_ids:
        if nfc(case_id) not in known:
            raise AgevalError(f"The run has no case {case_id!r}. {suggest(case_id, known)}")
    return {nfc(case_id) for case_id in case_ids} or known


def _refuse_inconclusive(run: Run, is_whole: bool) -> None:
    """Raise if the run has doubts or unscored cases, or if none of its cases ran to the end."""
    summary = run.summary
    if summary.doubts:
        raise AgevalError("\n".join(["Not accepted: the run is inconclusive.", *summary.doubts]))
    if summary.unscored or summary.incomplete:
        example = run.result((summary.unscored or list(run.cases))[0])
        state = "is incomplete" if summary.incomplete else "has unscored cases"
        count = max(len(summary.unscored), summary.incomplete)
        raise AgevalError(
            f"Not accepted: the run {state}. Nothing is known about {plural(count, 'case')}, "
            f"such as {brief(example.case.id)} ({_brief_reasons(example)}). "
            "Fix the cause, and complete it by repeating its command with --resume."
        )
    if is_whole and summary.unfinished:
        why = _brief_reasons(next(run.results())) if run.total else "empty"
        raise AgevalError(f"Not accepted: no case ran to its end ({why}). Fix that and run again.")


def _brief_reasons(result: CaseResult) -> str:
    return brief("; ".join(result.typical.reasons), _MAX_REASON_LENGTH)


def _with_scoring_settings(manifest: Manifest, untouched: Run, run: Run) -> Manifest:
    """Return the manifest with the settings that all of the baseline's entries were scored with.

    Raise if the `untouched` entries and the run were scored with different ones.
    """
    old, new = untouched.manifest, run.manifest
    if not untouched.cases:
        return replace(manifest, judge=new.judge, scoring=new.scoring)
    for setting in changed_settings(old, new):
        if _was_scored_with(setting, untouched) and _was_scored_with(setting, run):
            raise AgevalError(
                f"Not accepted: the setting {setting} has changed, and the baseline would keep "
                f"{plural(untouched.total, 'case')} scored the old way. "
                "Accept them all: ageval accept"
            )
    # The judge is that of whichever side has judged cases.
    judged = old if _was_scored_with("judge", untouched) else new
    scoring = old.scoring
    if scoring is not None:
        scoring = dict(scoring)
        if judged.scoring is not None:
            scoring.pop("judge", None)
            if "judge" in judged.scoring:
                scoring["judge"] = judged.scoring["judge"]
        scoring = dict(sorted(scoring.items()))
    return replace(manifest, judge=judged.judge, scoring=scoring)


def _was_scored_with(setting: str, run: Run) -> bool:
    return any(setting_applies(setting, result) for result in run.results())


def _new_entries(result: CaseResult, trimmer: AttemptTrimmer) -> list[CaseResult]:
    """Return a case's possible new entries: from all its attempts, then from its trials alone."""
    sources = [result]
    if result.reruns:
        sources.append(replace(result, reruns=[]))
    return [replace(source, trials=trimmer.trim_result(source), reruns=[]) for source in sources]


def _still_holds(old: CaseResult, new: CaseResult, run: Run, settings: Collection[str]) -> bool:
    """Return whether an old entry still describes a case, though a model may have reworded it.

    `settings` are the names of those that have changed since the old baseline.
    """
    if old.fingerprint != new.fingerprint or redefined_checks(old, new):
        return False
    if any(setting_affects(setting, old, new) for setting in settings):
        return False
    if lacks_records(old.typical):
        return False
    if changed_seeds(old, new) or world_changes(old.trials, new.trials):
        return False
    if _outcome(old) != _outcome(new):
        return False
    if new.typical.path not in {attempt.path for attempt in old.trials}:
        return False
    if new.case.critical and len(old.trials) < len(run.result(new.case.id).trials):
        return False
    return len(old.trials) >= run.manifest.required_trials(new.case)


def _outcome(result: CaseResult) -> tuple[Any, ...]:
    """Return a case's status, where it paused, and which of its checks passed."""
    typical = result.typical
    scores = [(score.check, score.key, score.passed) for score in typical.scores]
    return result.status, typical.paused_at, scores


def _has_no_other_effects(old: CaseResult, new: CaseResult, policy: Policy) -> bool:
    """Return whether an old entry holds only effects that the new one has too.

    Whatever an entry holds is allowed in every later diff, even if it happened only once.
    """
    effects = CaseEffects(new, old, policy.read_only_tools)
    if not effects.tools:
        return True
    arguments = KnownArguments()
    arguments.learn_from(effects)
    return old.typical.capture_level == new.typical.capture_level and not effects.suspected_changes(
        arguments
    )


def _build_baseline(
    manifest: Manifest,
    old: Run,
    candidates: Mapping[str, list[CaseResult]],
    removed: Collection[str],
    texts: Mapping[str, Any],
) -> Run:
    """Return a baseline of each case's first candidate, and of the old entries of the others."""
    baseline = Run(manifest)
    baseline.is_baseline = True
    for case_id in sorted({*old.cases, *candidates}.difference(removed)):
        entry = candidates[case_id][0] if case_id in candidates else old.result(case_id)
        baseline.add_case(entry.case, entry.fingerprint)
        for attempt in entry.trials:
            baseline.add(attempt)
            for text_digest in referenced_texts(attempt, texts):
                if text_digest in texts:
                    baseline.texts[text_digest] = texts[text_digest]
    return baseline


def _cases_flagged_by_diff(baseline: Run, run: Run, policy: Policy) -> set[str]:
    """Return the cases that the strictest diff of the run would block on, doubt or explain."""
    diff = Diff(baseline, run, replace(policy, fail_on=get_args(FindingKind)))
    flagged = set(diff.gate.changes.found)
    for finding in diff.findings:
        flagged.update(finding.cases)
    return flagged


def _cases_behind_improvements(baseline: Run, run: Run, policy: Policy) -> set[str]:
    """Return the cases that make the run really better than the baseline.

    If they kept their old entries, losing the improvement again would pass.
    """
    reverse = Diff(run, baseline, replace(policy, fail_on=("broken", "metric", "cost")))
    cases: set[str] = set()
    if reverse.verdict == "regression":
        for finding in reverse.findings:
            if finding.kind != "critical":
                cases.update(finding.cases)
    return cases


def _label_changes(old: Run, new: Run) -> dict[str, list[str]]:
    """Return the ids of the cases whose entries differ, grouped by how they differ."""
    changes: dict[str, list[str]] = {}
    for case_id in sorted({*old.cases, *new.cases}):
        label: str | None
        if case_id not in old.cases:
            label = "added"
        elif case_id not in new.cases:
            label = "removed"
        else:
            label = _label_change(old.result(case_id), new.result(case_id))
        if label:
            changes.setdefault(label, []).append(case_id)
    return changes


def _label_change(old: CaseResult, new: CaseResult) -> str | None:
    if (old.status == "pass") != (new.status == "pass"):
        return "now passing" if new.status == "pass" else "now failing"
    if old.fingerprint != new.fingerprint or redefined_checks(old, new):
        return "edited"
    if old.typical.path != new.typical.path:
        return "on another path"
    # A baseline does not hold `meta`.
    is_same_case = replace(old.case, meta=None).to_dict() == replace(new.case, meta=None).to_dict()
    if is_same_case and old.trials == new.trials:
        return None
    return "updated"
