"""The project's stored runs, read quickly, and removed on request."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ageval.analysis.diff import Diff
from ageval.core.errors import AgevalError
from ageval.core.records import Manifest, Status
from ageval.storage.files import report_write_errors
from ageval.storage.runs import MANIFEST_FILE, ageval_folder, read_manifest, read_run
from ageval.storage.totals import Totals, compute_totals, load_totals, save_totals

RUNS, PROBES = "runs", "probes"  # kept apart, since their scores mean different things


@dataclass(frozen=True)
class Entry:
    """One stored run, without its attempts."""

    folder: Path
    manifest: Manifest
    totals: Totals

    @property
    def heading(self) -> dict[str, str | None]:
        made = self.manifest
        return {
            "id": self.folder.name,
            "created": made.created,
            "target": made.target,
            "commit": made.commit,
        }

    @property
    def is_whole(self) -> bool:
        """Whether it covers the golden set, so that its scores can be part of a trend."""
        return not (self.manifest.selection or self.totals.incomplete)

    def status(self, case_id: str) -> Status:
        return self.totals.not_passing.get(case_id, "pass")


@dataclass
class Shelf:
    """The stored runs that could be read, with a warning for each that could not."""

    entries: list[Entry] = field(default_factory=list)  # oldest first
    warnings: list[str] = field(default_factory=list)

    def skip(self, folder: Path, error: Exception) -> None:
        self.warnings.append(f"Skipped {folder.name}: {error}")


def read_shelf(root: Path, kind: str, target: str | None = None) -> Shelf:
    shelf = Shelf()
    for folder in sorted((ageval_folder(root) / kind).glob("*")):
        try:
            if folder.is_dir() and target in (None, (manifest := read_manifest(folder)).target):
                totals = load_totals(folder) or compute_totals(read_run(folder))
                shelf.entries.append(Entry(folder, manifest, totals))
        except (AgevalError, OSError) as error:
            shelf.skip(folder, error)
    shelf.entries.sort(key=lambda entry: entry.manifest.created)
    return shelf


def note_verdict(diff: Diff, root: Path) -> None:
    """A run keeps its first verdict: looking at it again later does not rewrite the past."""
    if diff.new.location:
        folder = ageval_folder(root) / RUNS / diff.new.location
        totals = load_totals(folder)
        if totals and totals.verdict is None and totals.total == diff.new.total:
            totals.verdict = diff.verdict
            save_totals(folder, totals)


def prune(entries: Sequence[Entry], keep: int) -> Iterator[tuple[Entry, bool]]:
    """Each run but the newest `keep`, and whether it was removed or is still being written."""
    for entry in entries[: max(0, len(entries) - keep)]:
        with report_write_errors(entry.folder):
            yield entry, _remove(entry.folder)


def _remove(folder: Path) -> bool:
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
