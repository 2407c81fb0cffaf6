"""Several targets side by side, each against the first: the JSON of `ageval compare`."""

from collections.abc import Sequence
from typing import Any

from ageval.analysis.diff import Diff
from ageval.analysis.run import FORMAT, Run
from ageval.analysis.statistics import chance_of_fall
from ageval.analysis.summary import tidy
from ageval.core.values import to_plain

_LUCK = 0.025  # in each direction


def standings(diffs: Sequence[Diff]) -> dict[str, Any]:
    runs = [diffs[0].old, *(diff.new for diff in diffs)]
    first: dict[str, Any] = {"verdict": None, "reasons": [], "broken": [], "fixed": [], "flaky": []}
    against = [first | {"within_noise": None}, *map(_against_first, diffs)]
    ids = dict.fromkeys(case_id for run in runs for case_id in run.cases)
    doubts = (
        f"{diff.new.manifest.target}: {finding.text}"
        for diff in diffs
        for finding in diff.findings
        if diff.verdict == "inconclusive"
    )
    diagnostics = dict.fromkeys(each for diff in diffs for each in diff.diagnostics)
    return {
        "format": FORMAT,
        "targets": [_alone(run) | more for run, more in zip(runs, against, strict=True)],
        "cases": [{"id": each, "statuses": [_status(run, each) for run in runs]} for each in ids],
        "diagnostics": [each.to_dict() for each in diagnostics],
        "warnings": list(dict.fromkeys([*doubts, *(w for diff in diffs for w in diff.warnings)])),
    }


def _alone(run: Run) -> dict[str, Any]:
    summary = run.summary
    return {
        "target": run.manifest.target,
        "run": run.location,
        "commit": run.manifest.commit,
        "accuracy": summary.accuracy,
        "accuracy_interval": to_plain(summary.interval),
        "node_calls": tidy(summary.ledger.hotspots()["total_calls"]),
        **summary.usage.to_dict(),
        "dollars": summary.bill.total,
    }


def _against_first(diff: Diff) -> dict[str, Any]:
    """The same cases ran on both, which tells more than whether two intervals overlap."""
    pairs = list(diff.gate.comparison.pass_pairs.values())
    luck = min(chance_of_fall(pairs), chance_of_fall((new, old) for old, new in pairs))
    return {
        "verdict": diff.verdict,
        "reasons": diff.reasons,
        "broken": diff.broken,
        "fixed": diff.fixed,
        "flaky": diff.flaky,
        "within_noise": luck > _LUCK if diff.gate.comparison.compared else None,
    }


def _status(run: Run, case_id: str) -> str | None:
    return run.summary.not_passing.get(case_id, "pass") if case_id in run.cases else None
