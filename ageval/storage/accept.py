"""Making a run the baseline, while changing as few of the baseline's lines as possible.

A case's *entry* is its trimmed attempts, as the baseline holds them. A model's attempts differ from
run to run, so replacing every entry would bury the real changes in git's diff, and make any two
branches conflict. Instead, edits to prompts and tool definitions are first carried into the old
entries (`edits`). Each case then has these candidate entries, best first:

1. its old entry, if that still describes the case (`staleness`);
2. a new entry from all of the run's attempts, reruns included;
3. a new entry from its trials alone.

`accept` builds a baseline from each case's first candidate, and diffs the run against it. A case
that the diff finds anything in moves on to its next candidate, and this repeats until the diff is
clean or the candidates run out. Three things then hold: the accepted run passes against the new
baseline, undoing an improvement that was accepted is a regression, and the baseline's costs and
metrics cannot be told from the run's.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

from ageval.analysis.comparability import changed_settings, redefined_checks, setting_applies
from ageval.analysis.diff import Diff
from ageval.analysis.policy import Policy
from ageval.analysis.run import Run
from ageval.core.cases import Case
from ageval.core.errors import AgevalError, suggest
from ageval.core.records import CaseResult, Manifest
from ageval.core.settings import FindingKind
from ageval.core.values import brief, nfc, plural
from ageval.storage.baseline import AttemptTrimmer, baseline_manifest
from ageval.storage.baseline_file import Baseline
from ageval.storage.edits import apply_edits
from ageval.storage.evidence import referenced_texts
from ageval.storage.passages import passage_label
from ageval.storage.staleness import EntryJudge, drifted_cases, unsettled_tools

_MAX_REASON_LENGTH = 200
# With `path` or `tools` too, a diff would doubt each path and look-up that may be chance.
_ALWAYS_JUDGED = set(get_args(FindingKind)) - {"path", "tools"}


@dataclass(frozen=True)
class Acceptance:
    """A new baseline, and how it differs from the old one."""

    baseline: Baseline
    changes: dict[str, list[str]]  # sorted case ids, under a label such as "now passing"
    edited_texts: list[str]  # the sorted labels of the edited passages, such as `prompt:agent`


def accept(
    run: Run,
    old: Baseline | None,
    case_ids: Sequence[str],
    policy: Policy,
    in_use: Collection[str] = (),
) -> Acceptance:
    """Return the baseline that results from accepting a run on top of the `old` baseline.

    With `case_ids`, or with a run of selected cases, the other entries stay as they are. Otherwise
    a case that the run lacks is removed, unless it is among those `in_use` in the golden set.
    """
    old = old or Baseline(Manifest(""))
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
    entries = {case_id: candidates[case_id][0] for case_id in candidates}
    old, edited = apply_edits(old, entries, trimmer.texts, untouched.cases)

    judge = EntryJudge(old, run, entries, trimmer.texts, policy)
    kept = set()  # the cases that keep their old entries
    marked = {}  # those of the old entries whose unsettled tools are now others
    for case_id in entries.keys() & old.cases.keys():
        old_entry = replace(old.result(case_id), case=run.cases[case_id])
        if judge.still_holds(old_entry, entries[case_id]):
            kept.add(case_id)
            entry = judge.mark_unsettled(entries[case_id], is_kept=True)
            if entry.trials != old_entry.trials:
                marked[case_id] = entry
        candidates[case_id] = [
            judge.mark_unsettled(entry, is_kept=False) for entry in candidates[case_id]
        ]

    cases, texts = untouched.cases | run.cases, old.texts | trimmer.texts
    strict_policy = replace(policy, fail_on={*policy.fail_on, *_ALWAYS_JUDGED})
    while True:
        entries = {case_id: candidates[case_id][0] for case_id in candidates.keys() - kept}
        entries |= {case_id: marked[case_id] for case_id in kept & marked.keys()}
        baseline = _build_baseline(manifest, old, entries, cases, texts)
        accepted_part = baseline.only(candidates)
        diff = Diff(accepted_part, run, strict_policy)
        flagged = _cases_flagged_by(diff)
        rejected = {case for case in flagged if case in kept or len(candidates[case]) > 1}
        if kept and not rejected:
            rejected = kept & _cases_behind_improvements(accepted_part, run, policy)
        if kept and not rejected:
            rejected = kept & drifted_cases(diff.gate.comparison)
        if not rejected:
            labels = sorted({passage_label(name) for name in edited})
            return Acceptance(baseline, _label_changes(old, baseline), labels)
        for case_id in rejected - kept:
            del candidates[case_id][0]
        kept -= rejected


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


def _build_baseline(
    manifest: Manifest,
    old: Baseline,
    new_entries: Mapping[str, CaseResult],
    cases: Mapping[str, Case],
    texts: Mapping[str, Any],
) -> Baseline:
    """Return a baseline of these cases. One that has no new entry keeps its old one."""
    baseline = Baseline(manifest, old.passages)
    for case_id in sorted(cases):
        entry = new_entries.get(case_id) or old.result(case_id)
        baseline.add_case(cases[case_id], entry.fingerprint)
        if case_id in old.evidence and case_id not in new_entries:
            baseline.evidence[case_id] = old.evidence[case_id]
        for attempt in entry.trials:
            baseline.add(attempt)
            for text_digest in referenced_texts(attempt, texts):
                if text_digest in texts:
                    baseline.texts[text_digest] = texts[text_digest]
    return baseline


def _cases_flagged_by(diff: Diff) -> set[str]:
    """Return the cases that a diff would block on, doubt or explain."""
    flagged = {*diff.gate.changes.found, *diff.path_changes}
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
            is_failing = case_id in new.summary.not_passing
            label = "added, and known to fail, so not blocking" if is_failing else "added"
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
    if unsettled_tools(new) - unsettled_tools(old):
        return "without a rare effect"
    # A path that both have taken is the more common by a model's chance.
    if {trial.path for trial in old.trials}.isdisjoint(trial.path for trial in new.trials):
        return "on another path"
    # A baseline does not hold `meta`.
    is_same_case = replace(old.case, meta=None).to_dict() == replace(new.case, meta=None).to_dict()
    if is_same_case and old.trials == new.trials:
        return None
    return "updated"
