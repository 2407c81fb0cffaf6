"""What probes found, as the JSON of `ageval probe` and `ageval history --probes`."""

import os
from collections import Counter, defaultdict
from typing import Any

from ageval.analysis.run import Run
from ageval.core.answers import find_answer
from ageval.core.errors import AgevalError
from ageval.core.records import CaseResult, NodePath
from ageval.core.settings import Project
from ageval.storage.find import read_baseline
from ageval.storage.runs import read_run
from ageval.workflows.monitor.probes import stored_probes
from ageval.workflows.monitor.questions import question_of
from ageval.workflows.monitor.stored import RUNS, Shelf, read_shelf


def findings(run: Run | None, shelf: Shelf, project: Project) -> dict[str, Any]:
    """One run of probes in full, and all on the shelf by category."""
    results = list(run.results()) if run else []
    warnings = list(run.manifest.warnings) if run else []
    new_paths = None
    if run and any(result.typical.path for result in results):
        try:
            new_paths = _new_paths(results, _golden_run(run.manifest.target, project))
        except AgevalError as error:
            warnings.append(f"Paths were not compared with those of the golden set. {error}")
    return {
        "format": 1,
        "run": os.path.relpath(run.location) if run and run.location else None,
        "target": run and run.manifest.target,
        "probes": [_probe(result) for result in results],
        "new_paths": new_paths,
        "runs": [
            {**entry.heading, "categories": _by_category(probes, entry.totals.not_passing)}
            for entry, probes in stored_probes(shelf)
        ],
        "warnings": warnings + shelf.warnings,
    }


def _probe(result: CaseResult) -> dict[str, Any]:
    case, attempt = result.case, result.typical
    output = attempt.output
    return {
        "id": case.id,
        "category": case.tags[0],
        "origin": case.meta["origin"],
        "question": question_of(case.inputs, case.meta),
        "status": result.status,
        "reasons": attempt.reasons,
        "answer": find_answer(output),
        "sources": output.get("sources") if isinstance(output, dict) else None,
        "path": list(attempt.path),
        "ms": attempt.ms,
    }


def _by_category(probes: list[dict[str, Any]], not_passing: dict[str, Any]) -> dict[str, Any]:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for fields in probes:
        counts[fields["tags"][0]][not_passing.get(fields["id"], "pass")] += 1
    return {
        name: {"probes": n.total(), "flagged": n["fail"], "errors": n["error"] + n["unscored"]}
        for name, n in sorted(counts.items())
    }


def _golden_run(target: str, project: Project) -> Run:
    """The target's last whole run, or else the baseline."""
    for entry in reversed(read_shelf(project.root, RUNS, target).entries):
        if entry.is_whole and "unscored" not in entry.totals.not_passing.values():
            return read_run(entry.folder)
    name = project.settings.baseline
    return read_baseline(project.root / name, name)


def _new_paths(probes: list[CaseResult], golden: Run) -> list[dict[str, Any]]:
    taken = {attempt.path for result in golden.results() for attempt in result.attempts}
    new: dict[NodePath, list[str]] = defaultdict(list)
    for result in probes:
        attempt = result.typical
        if attempt.error is None and attempt.path not in taken:  # an error cuts a path short
            new[attempt.path].append(result.case.id)
    commonest = sorted(new, key=lambda path: (-len(new[path]), path))
    return [{"path": list(path), "probes": new[path]} for path in commonest]
