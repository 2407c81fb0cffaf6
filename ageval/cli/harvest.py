"""`ageval harvest`."""

import json
import math
from collections.abc import Iterator
from pathlib import Path

import click

from ageval.cli import options
from ageval.cli.golden_file import GoldenFile
from ageval.cli.progress import progress_bar, stop_progress
from ageval.core.errors import AgevalError
from ageval.core.redaction import Redactor
from ageval.core.settings import Project, find_project
from ageval.core.values import brief, plural
from ageval.datasets.harvest.pipeline import HarvestResult, harvest, open_traffic
from ageval.reports.escaping import terminal_line
from ageval.storage.files import report_write_errors
from ageval.workflows.monitor.appending import SUFFIXES

_NEW_FILE = Path("golden.yaml")
_CASES_SHOWN = 20
_OTHER_FILE = "Name a file of its own, as in --cases harvested.yaml."


@click.command(
    "harvest",
    epilog=options.examples(
        "ageval harvest checkpoints.db",
        "ageval harvest postgresql://reader@replica/agent --limit 20",
    ),
)
@click.argument("source")
@click.option("--cases", type=click.Path(path_type=Path), metavar="FILE", help="The golden set.")
@click.option("--limit", type=click.IntRange(min=1), metavar="N", help="Add at most N cases.")
@click.option(
    "--values",
    is_flag=True,
    help="Also cover each value of a tool's argument or result that has few, such as a status.",
)
@click.option(
    "--format",
    type=click.Choice(["terminal", "json"]),
    default="terminal",
    help="What standard output gets.",
)
def command(source: str, cases: Path | None, limit: int | None, values: bool, format: str) -> None:
    """Add a case to the golden set for each behaviour in real traffic that it lacks.

    SOURCE is a LangGraph checkpoint database (a SQLite file or a postgresql:// address), a file
    of OTLP JSON, or an export of LangSmith or Langfuse. It is only read.
    """
    project = find_project()
    progress = progress_bar()
    with open_traffic(source, progress) as traffic:
        file = _golden_file(cases, project)
        redactor = Redactor(project.settings.redact)
        found = harvest(traffic, file.golden.cases, redactor, limit, progress, values)
    stop_progress()
    if found.cases:
        with report_write_errors(file.path):
            file.path.parent.mkdir(parents=True, exist_ok=True)
        if not file.append(found.cases):
            raise AgevalError(f"{file.path} cannot be added to safely. {_OTHER_FILE}")
    if format == "json":
        click.echo(json.dumps(_as_json(found), ensure_ascii=False, indent=2).encode())
    else:
        click.echo("\n".join(map(terminal_line, _summary(found, str(cases or file.path.name)))))
    if found.cases:
        click.echo(
            "Read the cases before you commit them. They hold your users' words and your tools' "
            "results, and they expect what was observed, which may not be right.",
            err=format == "json",
        )


def _golden_file(given: Path | None, project: Project) -> GoldenFile:
    file = GoldenFile(given or (None if project.settings.cases else _NEW_FILE), project)
    if file.path.suffix.lower() not in SUFFIXES:
        raise AgevalError(f"Only YAML and JSONL can be added to, not {file.path}. {_OTHER_FILE}")
    return file


def _as_json(found: HarvestResult) -> dict[str, object]:
    return {
        "format": 1,
        "threads": found.threads,
        "skipped": found.skipped,
        "behaviours": found.behaviours,
        "covered": found.covered,
        "share": found.share,
        "cases": [case.id for case in found.cases],
        "warnings": found.warnings,
        "diagnostics": [each.to_dict() for each in found.diagnostics],
    }


def _summary(found: HarvestResult, file: str) -> Iterator[str]:
    yield (
        f"Read {plural(found.threads, 'thread')}, with {plural(found.behaviours, 'behaviour')}. "
        f"The golden set had {found.covered:,} of them."
    )
    yield (
        f"Added {plural(len(found.cases), 'case')} to {file}:" if found.cases else "Nothing to add."
    )
    shown = found.cases[:_CASES_SHOWN]
    width = max((len(case.id) for case in shown), default=0)
    for case in shown:
        yield f"  {case.id:{width}}   {brief('; '.join(case.meta['observed']), 120)}"
    if more := len(found.cases) - len(shown):
        yield f"  and {more:,} more"
    before = f", up from {_percent(found.share_before)}" if found.cases else ""
    yield f"The set covers {_percent(found.share)} of the traffic's turns{before}."
    if found.left:
        yield f"--limit left out {plural(found.left, 'behaviour')}. Run it again for more."
    yield from (f"Warning: {warning}" for warning in found.warnings)


def _percent(share: float) -> str:
    """Rounded down, so that 100% means all."""
    return f"{math.floor(round(share * 1000, 6)) / 10:g}%"
