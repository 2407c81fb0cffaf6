"""Keeping what a search has run, so that `--resume` pays for none of it again.

A search asks for the same mixes in the same order whenever their attempts end in the same way. So
its own state is not stored. It starts again, and is given the stored attempts for as long as they
last. Each is given once, and so counts once in a proof.

    .search/replies.jsonl   the models' replies that the search may reuse
    .search/DIGEST-N/       a run: the Nth of the mix and the cases that have that digest

These lie in the folder of the new side's run. They stay there, since a command may also be stopped
after its search, and before its report.
"""

import json
import shutil
from collections import Counter
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from ageval.analysis.run import Run
from ageval.core.errors import AgevalError
from ageval.core.values import digest
from ageval.execution.session import Session
from ageval.execution.side import Side
from ageval.execution.variant import Variant
from ageval.storage.files import write_atomically
from ageval.storage.runs import StorageOptions, ageval_folder, read_run

_OBSERVATIONS_FILE = "observations.json"  # it is written last, so it marks a run as whole
# An attempt that ended so says nothing of its mix, and is made again.
_OUTAGES = ("connection", "quota", "login")


@dataclass
class Observations:
    """What the run of a mix showed besides its attempts."""

    load_seconds: float
    opened_files: list[str]  # from the project's folder
    written_files: list[str]  # these and the next are from the top of the repository
    possible_caches: list[str]
    displaced_code: list[str]
    refused_tools: list[list[str]]  # in each of the run's cases
    unguarded_tools: list[str]  # plain functions that ran in the place of a tool


class SearchJournal:
    """The stored runs of one command's searches. Without `is_kept`, it has only the replies."""

    def __init__(self, folder: Path, root: Path, is_kept: bool) -> None:
        self.replies_file = folder / "replies.jsonl"
        self._folder = folder
        self._root = root
        self._is_kept = is_kept
        self._times_asked: Counter[str] = Counter()

    def next_entry(self, variant: Variant, *conditions: object) -> Path:
        """Return the folder for the next run of a variant. The `conditions` are plain values."""
        overrides = variant.overrides
        changes = (overrides.files, sorted(overrides.withheld)) if overrides else None
        key = digest(ascii((variant.target, variant.commit, changes, conditions)), 10)
        self._times_asked[key] += 1
        return self._folder / f"{key}-{self._times_asked[key]}"

    def read(self, entry: Path) -> tuple[Run, Observations] | None:
        """Return a mix's stored run, unless it is missing or damaged."""
        with suppress(AgevalError, OSError, ValueError, TypeError):
            observed = Observations(**json.loads((entry / _OBSERVATIONS_FILE).read_bytes()))
            return read_run(entry), observed
        return None

    def finish(self, entry: Path, run: Run, observed: Observations) -> None:
        """Mark the run that a mix has kept as whole."""
        errors = [attempt.error for result in run.results() for attempt in result.attempts]
        if self._is_kept and not any(error and error.kind in _OUTAGES for error in errors):
            write_atomically(entry / _OBSERVATIONS_FILE, [json.dumps(asdict(observed))])

    def keep(self, side: Side, entry: Path) -> None:
        """Have a side store each attempt as it ends, and take over those that it had made."""
        if not self._is_kept:
            return
        storage = StorageOptions(out=entry, resume=True)
        try:
            side.store_in(storage, self._root, old=True)
        except AgevalError:  # what is stored no longer fits
            shutil.rmtree(entry, ignore_errors=True)
            side.store_in(storage, self._root, old=True)


def open_journal(new: Run, session: Session, scratch: Path) -> SearchJournal:
    """Return the journal of the new side's run, or one in `scratch` if that run is not stored."""
    root, storage = session.project.root, session.storage
    if not (storage and new.manifest.id):
        return SearchJournal(scratch, root, is_kept=False)
    kept_run = ageval_folder(root) / "runs" / new.manifest.id
    folder = (storage.cwd / storage.out if storage.out else kept_run) / ".search"
    folder.mkdir(exist_ok=True)
    return SearchJournal(folder, root, is_kept=True)
