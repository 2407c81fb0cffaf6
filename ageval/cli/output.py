"""Where a command's report goes: to files, and to standard output, which holds nothing else."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timezone
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ageval.cli.errors import error_output
from ageval.cli.limits import stop_if_dry_run
from ageval.cli.options import format_options
from ageval.cli.progress import stop_progress
from ageval.cli.stdout import claim_stdout
from ageval.core.errors import AgevalError
from ageval.reports import DOCUMENT_FORMATS, format_for_path, write_document, write_report

if TYPE_CHECKING:
    from ageval.analysis.diff import Diff
    from ageval.analysis.run import Run
    from ageval.core.records import Manifest
    from ageval.core.settings import Project
    from ageval.reports.document import Document
    from ageval.reports.files import ReportWriter

EXIT_STATUS = {"pass": 0, "regression": 1, "inconclusive": 3}  # by verdict

document_options = format_options(
    DOCUMENT_FORMATS, "Also write the full report to a .html, .md, .json or .txt file."
)


class Output:
    """Writes the report of a run or a diff where `--format` and `--report` ask for it.

    A command makes it before anything runs, so that a bad file name costs nothing.
    """

    def __init__(self, flags: dict[str, Any], project: "Project") -> None:
        from ageval.reports.files import refuse_to_replace_labels

        self._flags = flags
        self._format = flags["format"]
        self._format_by_path = {path: format_for_path(path) for path in flags["reports"]}
        inputs = [value for value in flags.values() if isinstance(value, Path)]
        inputs.append(project.root / (project.settings.cases or ""))
        _refuse_to_overwrite(self._format_by_path, inputs)
        for path, format in self._format_by_path.items():
            refuse_to_replace_labels(path, format)
        self._out = claim_stdout()

    def publish(self, subject: "Run | Diff", *, everything: bool = False) -> None:
        """Write every report. `everything` lifts the terminal's limit of about one screen."""
        from ageval.analysis.run import Run

        run = subject if isinstance(subject, Run) else subject.new
        self.write_all(partial(write_report, subject), run.manifest, everything)

    def write_all(
        self, write: "ReportWriter", manifest: "Manifest", everything: bool = False
    ) -> None:
        from ageval.reports.files import fill_placeholders, write_file

        stop_if_dry_run(self._flags)
        stop_progress()
        for path, format in self._format_by_path.items():
            write_file(write, fill_placeholders(path, manifest), format)
        error_output().close()
        with suppress(BrokenPipeError), self._out:  # `| head` changes no verdict
            write(self._format, self._out, everything=everything)


class DocumentOutput(Output):
    """The `Output` of a command that builds its own `Document`."""

    def __init__(self, flags: dict[str, Any], project: "Project", has_tests: bool = False) -> None:
        """The document has a JUnit form only if it `has_tests`."""
        formats = (*DOCUMENT_FORMATS, "junit") if has_tests else DOCUMENT_FORMATS
        if flags["format"] not in formats:
            raise AgevalError(f"This report has no --format {flags['format']}. Use json or html.")
        for path in flags["reports"]:
            if (format := format_for_path(path)) not in formats:
                name = "JUnit" if format == "junit" else "CSV"
                raise AgevalError(f"{path}: this report has no {name} form. Use .html or .md.")
        super().__init__(flags, project)
        self._root = project.root

    def publish_document(self, document: "Document", manifest: "Manifest | None" = None) -> None:
        """Write every report, dated as the stored run with that manifest is, or else now."""
        from ageval.core.git import current_commit
        from ageval.core.records import Manifest

        if manifest is None or not manifest.created:
            now = datetime.now(timezone.utc).isoformat()
            manifest = Manifest("", created=now, commit=current_commit(self._root))
        document = replace(document, created=manifest.created, commit=manifest.commit)
        self.write_all(partial(write_document, document), manifest)


def _refuse_to_overwrite(reports: Iterable[Path], inputs: list[Path]) -> None:
    for report in reports:
        if any(report.resolve() == path.resolve() for path in inputs):
            raise click.UsageError(f"--report would overwrite {report}. Name another file.")


def remember_report(project: "Project", *runs: "Run", diff: "Diff | None" = None) -> None:
    """Note which runs were reported, for `ageval show`. A read-only folder loses only that."""
    from ageval.storage import find

    with suppress(AgevalError):
        locations = [run.location or "" for run in runs]
        fail_on = list(diff.gate.policy.fail_on) if diff else None
        spent = diff.spent if diff else runs[0].spent
        find.save_last_report(project, find.LastReport(locations, fail_on, spent))


def run_status(run: "Run") -> int:
    """Return the exit status for a run: 3 if it is inconclusive. Failing cases do not change it."""
    return EXIT_STATUS["inconclusive"] if run.summary.inconclusive else 0
