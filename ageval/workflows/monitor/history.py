"""The project's stored runs over time: listing them, their trends, and pruning them.

A history is made from each run's manifest and totals, so it stays quick for hundreds of runs. The
attempts are read only for a run that has no totals, such as one that was interrupted.
"""

import shutil
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ageval.analysis.diff import Diff
from ageval.core.errors import AgevalError, suggest
from ageval.core.records import Manifest, Status
from ageval.core.values import nfc
from ageval.storage.files import report_write_errors
from ageval.storage.runs import (
    MANIFEST_FILE,
    ageval_folder,
    read_case_records,
    read_manifest,
    read_run,
)
from ageval.storage.totals import Totals, compute_totals, load_totals, save_totals

# Runs of the golden set and of probes are kept apart, since their scores mean different things.
RUNS = "runs"
PROBES = "probes"


# Listing stored runs


@dataclass(frozen=True)
class ListedRun:
    """One stored run, without its cases and attempts."""

    folder: Path
    manifest: Manifest
    totals: Totals

    @property
    def heading(self) -> dict[str, str | None]:
        """Return the JSON fields that identify the run."""
        return {
            "id": self.folder.name,
            "created": self.manifest.created,
            "target": self.manifest.target,
            "commit": self.manifest.commit,
        }

    @property
    def covers_golden_set(self) -> bool:
        """Return whether every case ran, so that the run's scores can be part of a trend."""
        return not (self.manifest.selection or self.totals.incomplete)

    def status(self, case_id: str) -> Status:
        """Return a case's status. Totals list only what did not pass, so any other id passes."""
        return self.totals.not_passing.get(case_id, "pass")


@dataclass
class RunListing:
    """The stored runs that could be read, oldest first, and a warning for each that could not."""

    runs: list[ListedRun] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def warn_of_skipped(self, folder: Path, error: Exception) -> None:
        self.warnings.append(f"Skipped {folder.name}: {error}")


def list_runs(root: Path, kind: str, target: str | None = None) -> RunListing:
    """Return a project's `RUNS` or `PROBES`, of one target or of all."""
    listing = RunListing()
    for folder in sorted((ageval_folder(root) / kind).glob("*")):
        try:
            if not folder.is_dir():
                continue
            manifest = read_manifest(folder)
            if target is None or manifest.target == target:
                totals = load_totals(folder) or compute_totals(read_run(folder))
                listing.runs.append(ListedRun(folder, manifest, totals))
        except (AgevalError, OSError) as error:
            listing.warn_of_skipped(folder, error)
    listing.runs.sort(key=lambda run: run.manifest.created)
    return listing


def require_runs(root: Path, kind: str, target: str | None) -> RunListing:
    """Return what `list_runs` does, but raise if a target is named that has no run."""
    listing = list_runs(root, kind, target)
    if target and not listing.runs:
        known = {run.manifest.target for run in list_runs(root, kind).runs}
        raise AgevalError(f"No stored run has the target {target!r}. {suggest(target, known)}")
    return listing


def save_verdict(diff: Diff, root: Path) -> None:
    """Store a diff's verdict with its new run, if the diff covers all of that run.

    A run keeps its first verdict, so that looking at it again does not rewrite the past.
    """
    if not diff.new.location:
        return
    folder = ageval_folder(root) / RUNS / diff.new.location
    totals = load_totals(folder)
    if totals and totals.verdict is None and totals.total == diff.new.total:
        totals.verdict = diff.verdict
        save_totals(folder, totals)


# Pruning


def prune_runs(listing: RunListing, keep: int) -> list[ListedRun]:
    """Delete all but the newest `keep` runs, and return those that were deleted.

    A run that is still being written stays, and the listing gets a warning about it.
    """
    excess = max(0, len(listing.runs) - keep)
    deleted = []
    for run in listing.runs[:excess]:
        with report_write_errors(run.folder):
            if _delete_unless_locked(run.folder):
                deleted.append(run)
            else:
                listing.warnings.append(f"Kept {run.folder.name}: it is being written.")
    return deleted


def _delete_unless_locked(folder: Path) -> bool:
    """Delete a run's folder, and return whether that was possible."""
    from locket import LockError, lock_file

    if folder.is_symlink():  # what it points to is not ours
        folder.unlink()
        return True
    try:
        with lock_file(folder / ".lock", timeout=0):
            (folder / MANIFEST_FILE).unlink()  # from here on, nothing can resume it
    except LockError:
        return False
    shutil.rmtree(folder)
    return True


# Trends


@dataclass(frozen=True)
class _FingerprintedRun(ListedRun):
    """A listed run with its cases' fingerprints by id, which show when a case was edited."""

    fingerprints: dict[str, str]


def _add_fingerprints(listing: RunListing) -> list[_FingerprintedRun]:
    # Most runs share their golden set, so each version of it is read once.
    by_golden_digest: dict[str, dict[str, str]] = {}
    runs = []
    for run in listing.runs:
        golden_digest = run.totals.golden
        if golden_digest not in by_golden_digest:
            try:
                by_golden_digest[golden_digest] = {
                    case["id"]: fingerprint for case, fingerprint in read_case_records(run.folder)
                }
            except AgevalError as error:
                listing.warn_of_skipped(run.folder, error)
                continue
        fingerprints = by_golden_digest[golden_digest]
        runs.append(_FingerprintedRun(run.folder, run.manifest, run.totals, fingerprints))
    return runs


def history(listing: RunListing) -> dict[str, Any]:
    """Return the JSON of `ageval history`."""
    runs = _add_fingerprints(listing)
    return {
        "format": 1,
        "runs": _history_rows(runs),
        "flips": _flip_rows(runs),
        "warnings": listing.warnings,
    }


def _history_rows(runs: Iterable[_FingerprintedRun]) -> list[dict[str, Any]]:
    """Return a row for each run, compared with the last full run of its target, or else of any."""
    latest_by_target: dict[str, _FingerprintedRun] = {}
    latest = None
    rows = []
    for run in runs:
        target = run.manifest.target
        rows.append(_history_row(run, latest_by_target.get(target, latest)))
        if run.covers_golden_set:
            latest_by_target[target] = run
            latest = run
    return rows


def _history_row(run: _FingerprintedRun, previous: _FingerprintedRun | None) -> dict[str, Any]:
    totals = run.totals
    return {
        **run.heading,
        "verdict": totals.verdict,
        "total": totals.total,
        "passed": totals.passed,
        "accuracy": totals.accuracy,
        "judge_score": totals.judge_score,
        **totals.cost,
        "unscored": list(totals.not_passing.values()).count("unscored"),
        "selection": run.manifest.selection,
        "incomplete": totals.incomplete,
        "changed": _scoring_changes(previous, run) if previous and run.covers_golden_set else [],
        "began_to_fail": _differing_cases(passing=previous, failing=run) if previous else [],
        "began_to_pass": _differing_cases(passing=run, failing=previous) if previous else [],
    }


def _differing_cases(*, passing: _FingerprintedRun, failing: _FingerprintedRun) -> list[str]:
    """Return the ids of the unedited cases that pass in one run and fail in the other."""
    case_ids = []
    for case_id, status in failing.totals.not_passing.items():
        is_unedited = passing.fingerprints.get(case_id) == failing.fingerprints.get(case_id)
        if status != "unscored" and is_unedited and passing.status(case_id) == "pass":
            case_ids.append(case_id)
    return sorted(case_ids)


def _scoring_changes(old: ListedRun, new: ListedRun) -> list[str]:
    """Return what differs between two runs that makes their scores incomparable."""
    changes = []
    if old.totals.golden != new.totals.golden:
        changes.append("golden set")
    if old.manifest.judge != new.manifest.judge:
        changes.append("judge")
    return changes


def _flip_rows(runs: Iterable[_FingerprintedRun]) -> list[dict[str, Any]]:
    """Return the cases that keep changing between passing and failing, the worst first."""
    runs_by_target = defaultdict(list)
    for run in runs:
        runs_by_target[run.manifest.target].append(run)
    rows: list[dict[str, Any]] = []
    for target, target_runs in runs_by_target.items():
        for case_id, flips in Counter(_iter_flips(target_runs)).items():
            if flips > 1:  # one flip is a break or a fix
                rows.append({"id": case_id, "target": target, "flips": flips})
    return sorted(rows, key=lambda row: (-row["flips"], row["id"], row["target"]))


def _iter_flips(runs: Sequence[_FingerprintedRun]) -> Iterator[str]:
    """Yield a case's id each time it went from passing to not passing, or back.

    A change that came with an edit of the case, or with another judge, is no flip.
    """
    last_outcomes: dict[str, tuple[tuple[str, str | None], bool]] = {}
    previous = None
    for run in runs:
        case_ids: Iterable[str] = run.fingerprints
        if previous and not _scoring_changes(previous, run):
            # A case that passed in both runs cannot have flipped, and most cases did.
            not_passing = {*previous.totals.not_passing, *run.totals.not_passing}
            case_ids = run.fingerprints.keys() & not_passing
        for case_id in case_ids:
            status = run.status(case_id)
            if status == "unscored":
                continue
            version = (run.fingerprints[case_id], run.manifest.judge)
            passed = status == "pass"
            if last_outcomes.get(case_id) == (version, not passed):
                yield case_id
            last_outcomes[case_id] = (version, passed)
        previous = run


def case_history(listing: RunListing, name: str) -> dict[str, Any]:
    """Return the JSON of `ageval history --case`: one case in each run, and since when it fails."""
    case_id = nfc(name)
    runs = _add_fingerprints(listing)
    rows: list[dict[str, Any]] = []
    first_failure_by_target: dict[str, dict[str, Any]] = {}
    version_by_target: dict[str, dict[str, str | None]] = {}
    targets_that_passed = set()
    for run in runs:
        if case_id not in run.fingerprints:
            continue
        target = run.manifest.target
        status = run.status(case_id)
        version = {"case": run.fingerprints[case_id], "judge": run.manifest.judge}
        previous_version = version_by_target.get(target, version)
        version_by_target[target] = version
        changed = [key for key in version if version[key] != previous_version[key]]
        row = {**run.heading, "status": status, "changed": changed}
        rows.append(row)
        if status == "pass":
            targets_that_passed.add(target)
            first_failure_by_target.pop(target, None)
        elif status != "unscored":
            failure = {**row, "passed_before": target in targets_that_passed}
            first_failure_by_target.setdefault(target, failure)
    if not rows:
        advice = suggest(name, runs[-1].fingerprints) if runs else "Run `ageval run` first."
        raise AgevalError(f"No stored run has the case {name!r}. {advice}")
    return {
        "format": 1,
        "case": case_id,
        "runs": rows,
        "failing_since": list(first_failure_by_target.values()),
        "warnings": listing.warnings,
    }
