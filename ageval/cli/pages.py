"""Printing the pages of `history` and `probe`."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path

import click

from ageval.cli.options import Command
from ageval.cli.output import claim_stdout, dated, stop_progress
from ageval.errors import AgevalError
from ageval.records import Manifest
from ageval.reports import format_of
from ageval.reports.page import FORMATS, Page, write_page
from ageval.settings import Project
from ageval.store.files import writing


def page_options(command: Command) -> Command:
    report = click.option(
        "--report",
        "reports",
        multiple=True,
        type=click.Path(path_type=Path),
        metavar="FILE",
        help="Also write all of it to a .html, .md, .json or .txt file.",
    )
    format = click.option(
        "--format",
        type=click.Choice(FORMATS),
        default="terminal",
        help="What standard output gets.",
    )
    return format(report(command))


def refuse_to_overwrite(reports: Sequence[Path], project: Project, *read: Path | None) -> None:
    """Neither the project's golden set, nor a file that the command reads."""
    own = project.root / (project.settings.cases or "")
    kept = {file.resolve() for file in (own, *read) if file}
    for report in reports:
        if report.resolve() in kept:
            raise click.UsageError(f"--report would overwrite {report}. Name another file.")


class PageOutput:
    """Made before anything runs, so that a bad file name costs nothing."""

    def __init__(self, format: str, reports: Sequence[Path]) -> None:
        for path in reports:
            if format_of(path) not in FORMATS:
                raise AgevalError(f"{path}: this report has no JUnit form. Use .html or .md.")
        self._format, self._reports, self._out = format, reports, claim_stdout()

    def publish(self, page: Page, made: Manifest | None = None) -> None:
        stop_progress()
        made = made or Manifest("", created=datetime.now(timezone.utc).isoformat())
        for path in (dated(each, made) for each in self._reports):
            with writing(path):
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("w", encoding="utf-8", newline="\n") as file:
                    write_page(page, format_of(path), file, everything=True)
        with suppress(BrokenPipeError), self._out:
            write_page(page, self._format, self._out)
