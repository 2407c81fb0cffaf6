"""Standard output holds the report and nothing else."""

import os
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import click

from ageval.cli.progress import stop_progress
from ageval.core.ci_commands import guard_stream
from ageval.core.errors import AgevalError
from ageval.reports import format_of, write_report

if TYPE_CHECKING:
    from ageval.analysis.diff import Diff
    from ageval.analysis.run import Run
    from ageval.core.records import Manifest
    from ageval.core.settings import Project

Writer = Callable[..., None]  # of a format, a file and `everything`


def claim_stdout() -> TextIO:
    """From now on, whatever a target or its subprocesses print goes to standard error."""
    sys.stdout.flush()
    encoding = sys.stdout.encoding if sys.stdout.isatty() else "utf-8"
    out = os.fdopen(os.dup(1), "w", encoding=encoding, errors="backslashreplace")
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return guard_stream(out)


class Output:
    """Where a command's report goes. Made before anything runs, so a bad name costs nothing."""

    def __init__(self, flags: dict[str, Any], project: "Project") -> None:
        self._format = flags["format"]
        self._reports = {path: format_of(path) for path in flags["reports"]}
        named = [value for value in flags.values() if isinstance(value, Path)]
        _refuse_to_overwrite(self._reports, [project.root / (project.settings.cases or ""), *named])
        self._out = claim_stdout()

    def publish(self, subject: "Run | Diff", *, everything: bool = False) -> None:
        run: Any = getattr(subject, "new", subject)
        self._send(partial(write_report, subject), run.manifest, everything)

    def _send(self, write: Writer, made: "Manifest", everything: bool = False) -> None:
        stop_progress()
        for path, format in self._reports.items():
            write_file(write, _dated(path, made), format)
        with suppress(BrokenPipeError), self._out:  # `| head` changes no verdict
            write(self._format, self._out, everything=everything)


def _refuse_to_overwrite(reports: Iterable[Path], inputs: list[Path]) -> None:
    for report in reports:
        if report.resolve() in map(Path.resolve, inputs):
            raise click.UsageError(f"--report would overwrite {report}. Name another file.")


def _dated(path: Path, made: "Manifest") -> Path:
    """A report's name, with `{date}`, `{commit}` and `{run}` filled in."""
    parts = {"date": made.created[:10], "commit": made.commit, "run": made.id}
    name = str(path)
    for placeholder, value in parts.items():
        name = name.replace(f"{{{placeholder}}}", value or "none")
    return Path(name)


def write_file(write: Writer, path: Path, format: str) -> None:
    from ageval.storage.files import report_write_errors

    with report_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w", encoding="utf-8", newline="\n") as file:
            write(format, file, everything=True)


def remember(project: "Project", *runs: "Run", fail_on: list[str] | None = None) -> None:
    """For `ageval show`. A folder that cannot be written to loses only that."""
    from ageval.storage import find

    with suppress(AgevalError):
        names = [run.location or "" for run in runs]
        find.save_last_report(project, find.LastReport(names, fail_on))


def run_status(run: "Run") -> int:
    """`run` is no gate: failing cases exit 0."""
    return 3 if run.summary.inconclusive else 0
