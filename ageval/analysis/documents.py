"""The JSON of a run and of a diff. The long part of each is lazy, so that it can be streamed."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from ageval.analysis.flips import count
from ageval.records import Result, Score
from ageval.values import plain

if TYPE_CHECKING:
    from ageval.analysis.diff import Diff
    from ageval.analysis.run import Run

FORMAT = 1


def run_document(run: "Run") -> dict[str, Any]:
    """`cases` is an iterator."""
    summary = run.summary
    return {
        "format": FORMAT,
        "id": run.manifest.id or None,
        "target": run.manifest.target,
        "total": summary.total,
        "passed": summary.passed,
        "metrics": summary.overall.means,
        "accuracy_interval": plain(summary.interval),
        "pass_hat_k": summary.pass_hat_k,
        "tags": {
            tag: {"total": each.cases, "passed": each.passed, "metrics": each.means}
            for tag, each in sorted(summary.tags.items())
        },
        "ledger": plain(summary.ledger.nodes),
        "hotspots": summary.ledger.hotspots(),
        **summary.usage.to_dict(),
        "spent": {"attempts": summary.attempts, **summary.spent.to_dict()},
        "coverage": {
            "nodes_missed": summary.nodes_missed,
            "edges_missed": plain(summary.edges_missed),
        },
        "warnings": summary.warnings,
        "cases": ({"id": each.case.id, **_result(each)} for each in run.results()),
    }


def _result(result: Result) -> dict[str, Any]:
    attempt = result.typical
    error = attempt.error
    return {
        "status": result.status,
        "path": list(attempt.path),
        "output": attempt.output,
        "error": {"node": error.node, "message": error.message} if error else None,
        "paused_at": attempt.paused_at,
        "passed_trials": count(result.trials)[0],
        "trials": len(result.trials),
        "scores": [_score(score) for score in attempt.scores],
    }


def _score(score: Score) -> dict[str, Any]:
    names = ("check", "key", "turn", "passed", "expected", "actual", "value", "reason")
    return {name: getattr(score, name) for name in names}


def diff_document(diff: "Diff") -> dict[str, Any]:
    """`details` is an iterator of pairs."""
    named = sorted(set(diff.path_changes).union(*diff.lists.values(), diff.cause_of))
    return {
        "format": FORMAT,
        "verdict": diff.verdict,
        "reasons": diff.reasons,
        "findings": plain(diff.findings),
        "old_accuracy": diff.old.summary.accuracy,
        "new_accuracy": diff.new.summary.accuracy,
        **plain(diff.lists),
        "warnings": diff.warnings,
        "metrics": diff.metrics,
        "tags": diff.tags,
        "worst_tag": diff.worst_tag,
        "cost": diff.cost,
        "structure": plain(asdict(diff.structure)),
        "path_changes": [
            {"id": case_id, "old": list(old), "new": list(new)}
            for case_id, (old, new) in diff.path_changes.items()
        ],
        "causes": [group.cause.to_dict() | {"cases": group.cases} for group in diff.causes],
        "runs": {"old": diff.old.location, "new": diff.new.location},
        "details": ((case_id, _details(diff, case_id)) for case_id in named),
    }


def _details(diff: "Diff", case_id: str) -> dict[str, Any]:
    old, new = (
        run.result(case_id) if case_id in run.cases else None for run in (diff.old, diff.new)
    )
    case = diff.new.cases.get(case_id) or diff.old.cases[case_id]
    cause = diff.cause_of.get(case_id)
    return {
        "input": plain(case.inputs if case.turns else case.input),
        "expect": plain(case.expect),
        "old": _result(old) if old else None,
        "new": _result(new) if new else None,
        "evidence": diff.evidence(case_id),
        "cause": cause.to_dict() if cause else None,
    }
