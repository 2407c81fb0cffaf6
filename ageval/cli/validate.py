"""`ageval validate`: everything that is wrong with a golden set, without running anything."""

from pathlib import Path

import click

from ageval import checks
from ageval.cli.options import examples, mapping_options
from ageval.core.diagnostics import doubt_texts
from ageval.core.errors import AgevalError
from ageval.core.redaction import Redactor
from ageval.core.settings import SETTINGS_FILE, Project, find_project
from ageval.core.values import plural
from ageval.datasets.files import format_location
from ageval.datasets.golden.advice import advise
from ageval.datasets.golden.loading import read_in_project
from ageval.environment.validation import validate_world


@click.command(
    "validate",
    epilog=examples("ageval validate test.csv --input text --expect label=category"),
)
@click.argument("file", required=False, type=click.Path(path_type=Path))
@mapping_options
def command(
    file: Path | None, input: tuple[str, ...], expect: tuple[str, ...], encoding: str | None
) -> None:
    """Check a golden set without running a case.

    FILE defaults to the project's cases. Problems exit 2; warnings alone exit 0.
    """
    project = find_project()
    settings = project.settings
    own = project.root / settings.cases if settings.cases else None
    if (path := file or own) is None:
        raise AgevalError(f"Name the file to check, or set `cases` in {SETTINGS_FILE}.")
    golden = read_in_project(path, project, input, expect, encoding)
    _refuse_bad_common_checks(project)
    warnings, redactor = golden.warnings, Redactor(settings.redact)
    for positions, advice in advise(golden.cases, bool(settings.checks), bool(settings.fixture)):
        quoted = [golden.cases[at] for at in positions] or golden.cases
        where = format_location(path, [golden.lines[at] for at in positions] or [0])
        warnings.append(f"{where}: {redactor.text_quoting_cases(advice, quoted)}")
    warnings += validate_world(
        project, golden.cases, [format_location(path, [n]) for n in golden.lines]
    )
    for warning in warnings:
        click.echo(f"Warning: {warning}")
    counts = f"{plural(len(golden.cases), 'case')}, {plural(len(warnings), 'warning')}"
    click.echo(f"{path} is valid: {counts}.")
    if doubts := doubt_texts(golden.diagnostics):
        click.echo(f"No run of it can pass until you fix {plural(len(doubts), 'warning')}:")
        click.echo("\n".join(f"  {text}" for text in doubts))


def _refuse_bad_common_checks(project: Project) -> None:
    problems = [
        f"{project.root / SETTINGS_FILE}: {problem}"
        for check in project.settings.checks
        for problem in checks.problems(check, project.root)
    ]
    if problems:
        raise AgevalError("\n".join(problems))
