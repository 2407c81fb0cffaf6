"""The `ageval show` command: a report of stored runs, or one case step by step."""

import sys
from functools import partial
from typing import Any

import click

from ageval.analysis.diff import Diff
from ageval.analysis.run import Run
from ageval.cli import options
from ageval.cli.output import Output, write_file
from ageval.core.settings import Project, find_project
from ageval.core.values import nfc
from ageval.execution.aligning import align_runs
from ageval.reports import write_case, write_report
from ageval.storage.find import LastReport, load_last_report, project_policy, require_run
from ageval.storage.runs import make_ageval_folder


@click.command(
    "show",
    epilog=options.examples(
        "ageval show --all", "ageval show --open", "ageval show runs/old runs/new --case refund-1"
    ),
)
@click.argument("runs", nargs=-1, metavar="[RUN [RUN]]")
@click.option("--case", "case_id", metavar="ID", help="One case, step by step.")
@click.option("--all", "everything", is_flag=True, help="Leave nothing out.")
@click.option("--open", "in_browser", is_flag=True, help="Open it as a page in the browser.")
@options.report_options
def command(runs: tuple[str, ...], case_id: str | None, **flags: Any) -> None:
    """Show the last report again, a stored run, or two runs compared. Nothing runs."""
    if len(runs) > 2:
        raise click.UsageError("Give at most two runs. Name a case with --case ID.")
    project = find_project()
    report = LastReport(list(runs)) if runs else load_last_report(project)
    stored = [require_run(name, project) for name in report.runs]
    if case_id is not None:
        write_case(nfc(case_id), stored, sys.stdout)
        return
    subject: Run | Diff = stored[0]
    if len(stored) == 2:
        old, new = align_runs(stored[0], stored[1])
        subject = Diff(old, new, project_policy(project, report.fail_on))
    if report.spent:
        subject.spent = report.spent
    if flags["in_browser"]:
        _open_in_browser(subject, project)
    else:
        Output(flags, project).publish(subject, everything=flags["everything"])


def _open_in_browser(subject: Run | Diff, project: Project) -> None:
    import webbrowser

    page = make_ageval_folder(project.root) / "report.html"
    write_file(partial(write_report, subject), page, "html")
    opened = webbrowser.open(page.as_uri())
    click.echo(f"Opened {page}" if opened else f"No browser was found. The report is {page}")
