"""`ageval history`."""

from typing import Any

import click

from ageval.cli import options
from ageval.cli.output import DocumentOutput, document_options
from ageval.core.errors import AgevalError, suggest
from ageval.core.settings import Project, find_project
from ageval.reports.builders.history import build_case_history, build_history, build_pruned
from ageval.reports.document import Document
from ageval.storage.runs import read_run
from ageval.workflows.monitor.history import case_history, history
from ageval.workflows.monitor.stored import PROBES, RUNS, Shelf, prune, read_shelf


@click.command(
    "history",
    epilog=options.examples(
        "ageval history --report history.html",
        "ageval history --case refund-1",
        "ageval history --prune-to 200",
    ),
)
@click.argument("target", required=False)
@click.option("--case", "case_id", metavar="ID", help="One case over time.")
@click.option("--probes", is_flag=True, help="Runs of probes, in place of the golden set's.")
@click.option(
    "--prune-to", type=click.IntRange(min=0), metavar="N", help="Delete all but the newest N runs."
)
@document_options
def command(
    target: str | None, case_id: str | None, probes: bool, prune_to: int | None, **flags: Any
) -> None:
    """List stored runs, with their trends and the cases that flip most. Nothing runs.

    With TARGET, as the list shows it, only that target's runs count.
    """
    if case_id is not None and prune_to is not None:
        raise click.UsageError("--prune-to deletes whole runs, so it takes no --case.")
    if case_id is not None and probes:
        raise click.UsageError("A probe is sent once, so --probes takes no --case.")
    project = find_project()
    output = DocumentOutput(flags, project)
    kind = PROBES if probes else RUNS
    shelf = read_shelf(project.root, kind, target)
    if target and not shelf.entries:
        known = {entry.manifest.target for entry in read_shelf(project.root, kind).entries}
        raise AgevalError(f"No stored run has the target {target!r}. {suggest(target, known)}")
    if prune_to is not None:
        output.publish_document(_pruned(shelf, prune_to))
    elif case_id is not None:
        output.publish_document(build_case_history(case_history(shelf, case_id)))
    else:
        output.publish_document(
            _probes(shelf, project) if probes else build_history(history(shelf))
        )


def _probes(shelf: Shelf, project: Project) -> Document:
    from ageval.reports.builders.probe import build_probes
    from ageval.workflows.monitor.flags import findings

    if not shelf.entries:
        return build_probes(
            findings(None, shelf, project), if_empty="none yet. `ageval probe` sends some."
        )
    last = shelf.entries[-1]  # a trend is of one target
    shelf.entries = [each for each in shelf.entries if each.manifest.target == last.manifest.target]
    return build_probes(findings(read_run(last.folder), shelf, project))


def _pruned(shelf: Shelf, keep: int) -> Document:
    removed = []
    for entry, is_gone in prune(shelf.entries, keep):
        if is_gone:
            removed.append(entry.heading)
        else:
            shelf.warnings.append(f"Kept {entry.folder.name}: it is being written.")
    kept = len(shelf.entries) - len(removed)
    return build_pruned(removed, kept, shelf.warnings)
