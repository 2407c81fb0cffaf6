"""`ageval promote`."""

from pathlib import Path

import click

from ageval.cli import options
from ageval.cli.golden_file import GoldenFile
from ageval.core.cases import Case
from ageval.core.redaction import MASK
from ageval.core.settings import find_project
from ageval.core.values import plural
from ageval.datasets.golden.loading import GoldenContents
from ageval.reports.escaping import terminal_line
from ageval.workflows.monitor.appending import as_jsonl
from ageval.workflows.monitor.promoting import already_in, cases_of, chosen_probes
from ageval.workflows.monitor.stored import PROBES, read_shelf


@click.command(
    "promote",
    epilog=options.examples(
        "ageval promote probe-3f9a1c07be --ticket BUG-12", "ageval promote --flagged --tag nightly"
    ),
)
@click.argument("probes", nargs=-1, metavar="[PROBE]...")
@click.option("--flagged", is_flag=True, help="All that were flagged or raised in the last run.")
@click.option("--tag", "tags", multiple=True, metavar="TAG", help="A tag to add.")
@click.option("--ticket", metavar="TEXT", help="The bug that they guard against.")
@click.option("--cases", type=click.Path(path_type=Path), metavar="FILE", help="The golden set.")
def command(
    probes: tuple[str, ...],
    flagged: bool,
    tags: tuple[str, ...],
    ticket: str | None,
    cases: Path | None,
) -> None:
    """Add probes to the end of the golden set, each with the checks that it failed.

    An answer is never taken as the expectation. Where the file cannot be added to safely, the
    cases are printed instead.
    """
    if not (probes or flagged):
        raise click.UsageError("Name the probes, or pass --flagged. See: ageval history --probes")
    project = find_project()
    file = GoldenFile(cases, project)
    chosen = cases_of(
        chosen_probes(read_shelf(project.root, PROBES), probes, flagged), tags, ticket
    )
    if not (new := _not_yet_in(file.golden, chosen)):
        _tell("Nothing to add." if chosen else "Nothing was flagged in the last run of probes.")
    elif file.append(new):
        click.echo(terminal_line(f"Added {plural(len(new), 'case')} to {cases or file.path.name}:"))
        for case in new:
            names = ", ".join(name for check in case.checks for name in check)
            click.echo(terminal_line(f"  {case.id}   {names or 'no check: add one'}"))
        click.echo("Add what a right answer must say, fix the target, then run: ageval accept")
    else:
        _tell(f"{file.path} cannot be added to safely, and is unchanged. Add these cases yourself:")
        click.echo(as_jsonl(new).encode(), nl=False)


def _not_yet_in(golden: GoldenContents, chosen: list[Case]) -> list[Case]:
    there = already_in(golden.cases)
    for case in chosen:
        if case.id in there:
            _tell(f"{case.id} is in the golden set already, as {there[case.id]}.")
        elif MASK in as_jsonl([case]):
            _tell(
                f"Warning: part of {case.id} was redacted. Put a made-up value in place of {MASK}."
            )
    return [case for case in chosen if case.id not in there]


def _tell(text: str) -> None:
    click.echo(terminal_line(text), err=True)
