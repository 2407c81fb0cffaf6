"""`ageval probe`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from ageval.cli import options
from ageval.cli.output import DocumentOutput, document_options
from ageval.core.cases import Case
from ageval.core.diagnostics import note
from ageval.core.settings import Project, find_project
from ageval.datasets.golden.loading import GoldenSet, load_golden_set
from ageval.reports.builders.probe import build_probes
from ageval.storage.runs import StorageOptions, new_run_folder
from ageval.targets.spec import resolve_spec
from ageval.workflows.monitor.flags import findings
from ageval.workflows.monitor.probes import Prober
from ageval.workflows.monitor.stored import PROBES, read_shelf

DEFAULT_COUNT = 20
_PATH = click.Path(path_type=Path)


@click.command(
    "probe",
    epilog=options.examples(
        "ageval probe --count 30", "ageval probe --from traffic.csv --input question=message"
    ),
)
@click.argument("target", required=False)
@click.option(
    "--count",
    type=click.IntRange(min=1),
    metavar="N",
    help=f"How many to send (default {DEFAULT_COUNT}, or all that are new in a file).",
)
@click.option("--category", multiple=True, metavar="NAME", help="Only this category.")
@click.option(
    "--from", "traffic", type=_PATH, metavar="FILE", help="Take real questions from here."
)
@click.option(
    "--input", multiple=True, metavar="KEY[=COLUMN]", help="Fill a key from a column of that file."
)
@click.option("--encoding", default="utf-8", metavar="NAME", help="That file's encoding.")
@click.option("--cases", type=_PATH, metavar="FILE", help="The golden set, not to be repeated.")
@document_options
def command(target: str | None, **flags: Any) -> None:
    """Send new questions to the target, and flag bad answers.

    A model writes them, as [probe] in ageval.toml says, unless --from names a file. This is no
    gate: it exits 0 whatever the answers are.
    """
    if flags["input"] and not flags["traffic"]:
        raise click.UsageError("--input maps the columns of a file. Name it with --from.")
    project = find_project()
    output = DocumentOutput(flags, project)
    target = target or options.default_target(project)
    runner = options.runner_from({}, project)
    variant = runner.variant(target)
    if not variant.commit:
        resolve_spec(target, project)  # a misspelt name is found before a model is paid
    probes, warnings = _new_probes(flags, project, runner.options.timeout)
    run = None
    if probes:
        runner = replace(runner, storage=StorageOptions(out=new_run_folder(project.root, PROBES)))
        try:
            notes = [note("probes_left_out", text) for text in warnings]
            run = runner.run(variant, GoldenSet(probes, diagnostics=notes))
        except KeyboardInterrupt:  # the usual advice is --resume, which probes do not need
            click.echo("Stopped. What has run is kept: ageval history --probes", err=True)
            raise click.exceptions.Exit(130) from None
    shelf = read_shelf(project.root, PROBES, run.manifest.target if run else target)
    shelf.warnings += [] if run else warnings
    output.publish_document(
        build_probes(findings(run, shelf, project)), run.manifest if run else None
    )


def _new_probes(
    flags: dict[str, Any], project: Project, timeout: float | None
) -> tuple[list[Case], list[str]]:
    golden = load_golden_set(flags["cases"], project).cases or []
    prober = Prober(project, golden, read_shelf(project.root, PROBES), flags["category"])
    if flags["traffic"]:
        file = (flags[name] for name in ("traffic", "input", "encoding", "count"))
        return prober.from_file(*file), prober.warnings
    from ageval.workflows.monitor.author import asking, author_of

    author = author_of(project)
    with asking(author, project, timeout) as ask:
        probes = prober.from_model(ask, author.model, flags["count"] or DEFAULT_COUNT)
    return probes, prober.warnings
