"""`ageval compare`."""

from typing import Any

import click

from ageval.analysis.diff import standings
from ageval.cli import options
from ageval.cli.diff import golden_for
from ageval.cli.output import DocumentOutput, document_options, run_status
from ageval.core.settings import find_project
from ageval.reports.builders.compare import build_compare
from ageval.storage.find import find_run, project_policy
from ageval.workflows.diff import compare_each


@click.command(
    "compare",
    epilog=options.examples("ageval compare large small local --report models.html"),
)
@click.argument("targets", nargs=-1, metavar="TARGET TARGET...")
@options.case_options
@options.reruns_option
@options.running_options
@document_options
def command(targets: tuple[str, ...], **flags: Any) -> int:
    """Set targets or stored runs side by side: accuracy, dollars, and what each breaks and fixes.

    Each is held against the first. This is no gate: it exits as `ageval run` does.
    """
    if len(targets) < 2:
        raise click.UsageError("Name at least two targets or stored runs.")
    project = find_project()
    output = DocumentOutput(flags, project)
    found = [find_run(each, project) or each for each in targets]
    golden, runner = golden_for(found, flags, project), options.runner_from(flags, project)
    first, *others = (runner.variant(each) if isinstance(each, str) else each for each in found)
    policy = project_policy(project)
    diffs = compare_each(first, others, golden, runner, policy, flags["reruns"])
    output.publish_document(build_compare(standings(diffs)), diffs[-1].new.manifest)
    return max(run_status(run) for diff in diffs for run in (diff.old, diff.new))
