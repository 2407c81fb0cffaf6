"""`ageval rescore`."""

from typing import Any

import click

from ageval.cli import options
from ageval.cli.output import Output, remember, run_status
from ageval.core.settings import find_project
from ageval.storage.find import load_last_report, require_run
from ageval.storage.runs import save_run
from ageval.workflows.rescore import rescore


@click.command("rescore", epilog=options.examples("ageval rescore --cases golden.jsonl"))
@click.argument("run", required=False)
@options.case_options
@options.out_option
@options.report_options
def command(run: str | None, **flags: Any) -> int:
    """Apply edited checks to a stored run, without running the target.

    RUN defaults to the last one, and is left as it is: the result is a new run.
    """
    project = find_project()
    output = Output(flags, project)
    stored = require_run(run or load_last_report(project).runs[-1], project)
    rescored = rescore(stored, options.golden_from(flags, project), project)
    save_run(rescored, project.root, flags["out"])
    remember(project, rescored)
    output.publish(rescored)
    return run_status(rescored)
