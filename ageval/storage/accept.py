"""Making a run the baseline, while changing as few of its lines as will do."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

from ageval.analysis.changes import lacks_records
from ageval.analysis.diff import Diff
from ageval.analysis.effects.differences import Arguments, CaseEffects
from ageval.analysis.policy import Policy
from ageval.analysis.run import Run
from ageval.analysis.scoring import applies, changed_settings, redefined_checks, sways
from ageval.analysis.worlds import changed_seeds, world_changes
from ageval.core.errors import AgevalError, suggest
from ageval.core.records import CaseResult, Manifest
from ageval.core.settings import FindingKind
from ageval.core.values import brief, nfc, plural
from ageval.storage.baseline import CallKeeper, baseline_attempts, baseline_manifest, texts_named


@dataclass(frozen=True)
class Acceptance:
    """A new baseline, and how it differs from the old one."""

    baseline: Run
    changes: dict[str, list[str]]  # "now passing" and the like → sorted case ids


def accept(
    run: Run,
    old: Run | None,
    case_ids: Sequence[str],
    policy: Policy,
    in_use: Collection[str] = (),
) -> Acceptance:
    """With `case_ids`, or a run of selected cases, the other lines stay as they are.

    So do those of the cases `in_use` that the run lacks.
    """
    old = old or Run(Manifest(""))
    chosen = _chosen(run, old, case_ids) - set(in_use).difference(run.cases, case_ids)
    run = run.only(chosen)
    _refuse_unknowns(run, whole=not case_ids)
    partial = bool(case_ids or run.manifest.selection) and bool(old.cases)
    manifest = old.manifest if partial else baseline_manifest(run.manifest)
    manifest = _with_settings(manifest, old.only(old.cases.keys() - chosen), run)
    changed = changed_settings(old.manifest, run.manifest)
    keeper = CallKeeper(run.texts)
    choices = {each.case.id: _fresh_lines(each, keeper) for each in run.results()}
    standing = set()  # the cases whose first choice is their old line
    for case_id in choices.keys() & old.cases.keys():
        line = replace(old.result(case_id), case=run.cases[case_id])
        fresh = choices[case_id][0]
        if _stands(line, fresh, run, changed) and _has_no_other_effects(line, fresh, policy):
            choices[case_id].insert(0, line)
            standing.add(case_id)
    while True:
        baseline = _merge(manifest, old, choices, chosen - choices.keys(), old.texts | keeper.texts)
        part = baseline.only(choices)
        # Whatever a diff would still block on, or doubt, must be cleared as well.
        blamed = {case for case in _blamed(part, run, policy) if choices[case][1:]}
        if standing and not blamed:
            blamed = standing & _outdone(part, run, policy)
        if not blamed:
            return Acceptance(baseline, _changes(old, baseline))
        standing -= blamed
        for case_id in blamed:
            del choices[case_id][0]


def _blamed(baseline: Run, run: Run, policy: Policy) -> set[str]:
    diff = Diff(baseline, run, replace(policy, fail_on=get_args(FindingKind)))
    return {case for each in diff.findings for case in each.cases}.union(diff.gate.changes.found)


def _outdone(baseline: Run, run: Run, policy: Policy) -> set[str]:
    """The cases behind a real gain. With their old lines, losing it again would pass."""
    undoing = Diff(run, baseline, replace(policy, fail_on=("broken", "metric", "cost")))
    findings = undoing.findings if undoing.verdict == "regression" else []
    return {case for each in findings if each.kind != "critical" for case in each.cases}


def _with_settings(manifest: Manifest, kept: Run, run: Run) -> Manifest:
    """The header, with the settings that both the kept lines and the run's were scored with."""
    if not kept.cases:
        return replace(manifest, judge=run.manifest.judge, scoring=run.manifest.scoring)
    old, new = kept.manifest, run.manifest
    for setting in changed_settings(old, new):
        if _scored_with(setting, kept) and _scored_with(setting, run):
            raise AgevalError(
                f"Not accepted: the setting {setting} has changed, and the baseline would keep "
                f"{plural(kept.total, 'case')} scored the old way. Accept them all: ageval accept"
            )
    graded = old if _scored_with("judge", kept) else new
    scoring = old.scoring
    if scoring is not None and graded.scoring is not None:
        scoring = {name: each for name, each in scoring.items() if name != "judge"}
        scoring |= {name: each for name, each in graded.scoring.items() if name == "judge"}
    return replace(manifest, judge=graded.judge, scoring=scoring and dict(sorted(scoring.items())))


def _scored_with(setting: str, run: Run) -> bool:
    return any(applies(setting, result) for result in run.results())


def _fresh_lines(result: CaseResult, keeper: CallKeeper) -> list[CaseResult]:
    """A case's possible new lines, best first: all its attempts, then its trials alone."""
    evidence = [result, replace(result, reruns=[])] if result.reruns else [result]
    return [replace(each, trials=baseline_attempts(each, keeper), reruns=[]) for each in evidence]


def _chosen(run: Run, old: Run, case_ids: Sequence[str]) -> set[str]:
    known = {*run.cases, *(() if run.manifest.selection else old.cases)}
    for case_id in case_ids:
        if nfc(case_id) not in known:
            raise AgevalError(f"The run has no case {case_id!r}. {suggest(case_id, known)}")
    return set(map(nfc, case_ids)) or known


def _refuse_unknowns(run: Run, whole: bool) -> None:
    summary = run.summary
    if summary.doubts:
        raise AgevalError("\n".join(["Not accepted: the run is inconclusive.", *summary.doubts]))
    finish = "Mend the cause, and complete it by repeating its command with --resume."
    if summary.unscored or summary.incomplete:
        first = run.result((summary.unscored or list(run.cases))[0])
        why = brief("; ".join(first.typical.reasons), 200)
        state = "is incomplete" if summary.incomplete else "has unscored cases"
        raise AgevalError(
            f"Not accepted: the run {state}. Nothing is known about "
            f"{plural(max(len(summary.unscored), summary.incomplete), 'case')}, such as "
            f"{brief(first.case.id)} ({why}). {finish}"
        )
    if whole and summary.unfinished:
        why = brief("; ".join(next(run.results()).typical.reasons), 200) if run.total else "empty"
        raise AgevalError(f"Not accepted: no case ran to its end ({why}). Mend that and run again.")


def _stands(old: CaseResult, new: CaseResult, run: Run, changed: Collection[str]) -> bool:
    """Whether a line still holds, although a model may have reworded its answer."""
    return (
        old.fingerprint == new.fingerprint
        and not any(sways(setting, old, new) for setting in changed)
        and not redefined_checks(old, new)
        and not lacks_records(old.typical)
        and not (changed_seeds(old, new) or world_changes(old.trials, new.trials))
        and _outcome(old) == _outcome(new)
        and new.typical.path in {attempt.path for attempt in old.trials}
        and len(old.trials) >= run.manifest.trials_of(new.case)
        and (not new.case.critical or len(old.trials) >= len(run.result(new.case.id).trials))
    )


def _has_no_other_effects(old: CaseResult, new: CaseResult, policy: Policy) -> bool:
    """Whatever an old line holds is allowed in every later diff, even if it happened only once."""
    effects = CaseEffects(new, old, policy.read_only_tools)
    if not effects.tools:
        return True
    known = Arguments()
    known.learn_from(effects)
    return old.typical.sight == new.typical.sight and not effects.leads(known)


def _outcome(result: CaseResult) -> list[Any]:
    typical = result.typical
    scores = [(score.check, score.key, score.passed) for score in typical.scores]
    return [result.status, typical.paused_at, scores]


def _merge(
    manifest: Manifest,
    old: Run,
    choices: Mapping[str, list[CaseResult]],
    removed: Collection[str],
    texts: Mapping[str, Any],
) -> Run:
    baseline = Run(manifest)
    baseline.is_baseline = True
    for case_id in sorted({*old.cases, *choices}.difference(removed)):
        result = choices[case_id][0] if case_id in choices else old.result(case_id)
        baseline.add_case(result.case, result.fingerprint)
        for attempt in result.trials:
            baseline.add(attempt)
            baseline.texts |= {n: texts[n] for n in texts_named(attempt, texts) if n in texts}
    return baseline


def _changes(old: Run, new: Run) -> dict[str, list[str]]:
    changes: dict[str, list[str]] = {}
    for case_id in sorted({*old.cases, *new.cases}):
        if case_id not in old.cases or case_id not in new.cases:
            change: str | None = "added" if case_id in new.cases else "removed"
        else:
            change = _change(old.result(case_id), new.result(case_id))
        if change:
            changes.setdefault(change, []).append(case_id)
    return changes


def _change(old: CaseResult, new: CaseResult) -> str | None:
    if (old.status == "pass") != (new.status == "pass"):
        return "now passing" if new.status == "pass" else "now failing"
    if old.fingerprint != new.fingerprint or redefined_checks(old, new):
        return "edited"
    if old.typical.path != new.typical.path:
        return "on another path"
    same_case = replace(old.case, meta=None).to_dict() == replace(new.case, meta=None).to_dict()
    return None if same_case and old.trials == new.trials else "updated"
