"""Standard output holds the report and nothing else."""

import os
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import click

from ageval.errors import AgevalError
from ageval.reports import format_of, write_report

if TYPE_CHECKING:
    from ageval.analysis.diff import Diff
    from ageval.analysis.run import Run
    from ageval.records import Manifest
    from ageval.settings import Project

_QUICK = 1.0  # seconds; a run that ends sooner shows no progress bar


def claim_stdout() -> TextIO:
    """From now on, whatever a target or its subprocesses print goes to standard error."""
    sys.stdout.flush()
    encoding = sys.stdout.encoding if sys.stdout.isatty() else "utf-8"
    out = os.fdopen(os.dup(1), "w", encoding=encoding, errors="backslashreplace")
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return out


class Output:
    """Made before anything runs, so that a bad file name costs nothing."""

    def __init__(self, format: str, reports: Sequence[Path] = ()) -> None:
        self._format = format
        self._reports = {path: format_of(path) for path in reports}
        self._out = claim_stdout()

    def publish(self, subject: "Run | Diff", *, everything: bool = False) -> None:
        stop_progress()
        run: Any = getattr(subject, "new", subject)
        for path, format in self._reports.items():
            write_file(subject, dated(path, run.manifest), format)
        with suppress(BrokenPipeError), self._out:  # `| head` changes no verdict
            write_report(subject, self._format, self._out, everything=everything)


def dated(path: Path, made: "Manifest") -> Path:
    """A report's name, with `{date}`, `{commit}` and `{run}` filled in."""
    parts = {"date": made.created[:10], "commit": made.commit, "run": made.id}
    name = str(path)
    for placeholder, value in parts.items():
        name = name.replace(f"{{{placeholder}}}", value or "none")
    return Path(name)


def write_file(subject: "Run | Diff", path: Path, format: str) -> None:
    from ageval.store.files import writing

    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w", encoding="utf-8", newline="\n") as file:
            write_report(subject, format, file, everything=True)


def remember(project: "Project", *runs: "Run", fail_on: list[str] | None = None) -> None:
    """For `ageval show`. A folder that cannot be written to loses only that."""
    from ageval.store import finding

    with suppress(AgevalError):
        names = [run.location or "" for run in runs]
        finding.remember(project, finding.LastReport(names, fail_on))


def run_status(run: "Run") -> int:
    """`run` is no gate: failing cases exit 0."""
    return 3 if run.summary.inconclusive else 0


class _ProgressBar:
    def __init__(self) -> None:
        self._since = time.monotonic()
        self._bar: Any = None

    def __call__(self, label: str, done: int, total: int) -> None:
        if self._bar is None and time.monotonic() - self._since > _QUICK:
            self._start()
        if self._bar is not None and self._bar.task_ids:
            self._bar.update(self._bar.task_ids[0], description=label, completed=done, total=total)

    def _start(self) -> None:
        from rich import progress
        from rich.console import Console

        self._bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            console=Console(file=sys.__stderr__),
            transient=True,
            refresh_per_second=4,
        )
        self._bar.add_task("")
        self._bar.start()

    def stop(self) -> None:
        if self._bar is not None:
            self._bar.stop()


def progress_bar() -> Callable[[str, int, int], None] | None:
    """None where nobody watches."""
    if not sys.stderr.isatty():
        return None
    context = click.get_current_context()
    bar = context.meta["progress"] = _ProgressBar()
    context.call_on_close(bar.stop)
    return bar


def stop_progress() -> None:
    if bar := click.get_current_context().meta.get("progress"):
        bar.stop()
