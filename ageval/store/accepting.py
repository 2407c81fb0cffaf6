"""Making a run the baseline, while changing as few of its lines as will do."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

from ageval.analysis.diff import Diff
from ageval.analysis.gate import Policy
from ageval.analysis.run import Run
from ageval.errors import AgevalError, suggest
from ageval.records import Manifest, Result
from ageval.settings import Kind
from ageval.store.baseline import baseline_attempts, baseline_manifest
from ageval.values import brief, nfc, plural


@dataclass(frozen=True)
class Acceptance:
    baseline: Run
    changes: dict[str, list[str]]  # "now passing" and the like → sorted case ids


def accept(
    run: Run,
    old: Run | None,
    case_ids: Sequence[str],
    thresholds: Mapping[Any, float],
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
    same_judge = old.manifest.judge == run.manifest.judge
    choices = {each.case.id: _choices(each, old, run, same_judge) for each in run.results()}
    policy = Policy(get_args(Kind), thresholds)
    while True:
        baseline = _merge(manifest, old, choices, removed=chosen - choices.keys())
        # Whatever a diff would still block on, or doubt, must be cleared as well.
        findings = Diff(baseline.only(choices), run, policy).findings
        blamed = {case for finding in findings for case in finding.cases if choices[case][1:]}
        if not blamed:
            return Acceptance(baseline, _changes(old, baseline))
        for case_id in blamed:
            del choices[case_id][0]


def _choices(result: Result, old: Run, run: Run, same_judge: bool) -> list[Result]:
    """A case's possible lines, best first: its old one, all its attempts, its trials alone."""
    evidence = [result, replace(result, reruns=[])] if result.reruns else [result]
    lines = [replace(each, trials=baseline_attempts(each), reruns=[]) for each in evidence]
    if same_judge and result.case.id in old.cases:
        before = replace(old.result(result.case.id), case=result.case)
        if _stands(before, lines[0], run):
            return [before, *lines]
    return lines


def _chosen(run: Run, old: Run, case_ids: Sequence[str]) -> set[str]:
    known = {*run.cases, *(() if run.manifest.selection else old.cases)}
    for case_id in case_ids:
        if nfc(case_id) not in known:
            raise AgevalError(f"The run has no case {case_id!r}. {suggest(case_id, known)}")
    return set(map(nfc, case_ids)) or known


def _refuse_unknowns(run: Run, whole: bool) -> None:
    summary = run.summary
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


def _stands(old: Result, new: Result, run: Run) -> bool:
    """Whether a line still holds, although a model may have reworded its answer."""
    return (
        old.fingerprint == new.fingerprint
        and _outcome(old) == _outcome(new)
        and new.typical.path in {attempt.path for attempt in old.trials}
        and len(old.trials) >= run.manifest.trials
    )


def _outcome(result: Result) -> list[Any]:
    typical = result.typical
    scores = [(score.check, score.key, score.passed) for score in typical.scores]
    return [result.status, typical.paused_at, scores]


def _merge(
    manifest: Manifest, old: Run, choices: Mapping[str, list[Result]], removed: Collection[str]
) -> Run:
    baseline = Run(manifest)
    for case_id in sorted({*old.cases, *choices}.difference(removed)):
        result = choices[case_id][0] if case_id in choices else old.result(case_id)
        baseline.add_case(result.case, result.fingerprint)
        for attempt in result.trials:
            baseline.add(attempt)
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


def _change(old: Result, new: Result) -> str | None:
    if (old.status == "pass") != (new.status == "pass"):
        return "now passing" if new.status == "pass" else "now failing"
    if old.fingerprint != new.fingerprint:
        return "edited"
    if old.typical.path != new.typical.path:
        return "on another path"
    same_case = replace(old.case, meta=None).to_dict() == replace(new.case, meta=None).to_dict()
    return None if same_case and old.trials == new.trials else "updated"
