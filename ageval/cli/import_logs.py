"""`ageval import`."""

from pathlib import Path
from typing import Any

import click

from ageval.cli import options
from ageval.cli.output import Output, remember, run_status
from ageval.core.redaction import Redactor
from ageval.core.settings import find_project
from ageval.datasets.chat_logs import LogKeys, import_logs
from ageval.storage.runs import save_run


@click.command(
    "import",
    epilog=options.examples(
        "ageval import logs.json --id task_id --trial trial --passed reward --messages traj"
    ),
)
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--id", default="id", metavar="KEY", help="Names the task (default: id).")
@click.option("--trial", metavar="KEY", help="Orders a task's attempts (default: file order).")
@click.option("--passed", default="passed", metavar="KEY", help="Holds true or 1 for a pass.")
@click.option("--messages", default="messages", metavar="KEY", help="Holds the chat messages.")
@click.option("--encoding", default="utf-8", metavar="NAME", help="If the file is not UTF-8.")
@options.out_option
@options.report_options
def command(**flags: Any) -> int:
    """Turn logs of OpenAI-style conversations into a run, with tool names as the path.

    FILE is a JSON array or JSONL, with one record for each attempt. A KEY may be a dotted path.
    """
    project = find_project()
    output = Output(flags, project)
    keys = LogKeys(flags["id"], flags["trial"], flags["passed"], flags["messages"])
    run = import_logs(flags["file"], keys, Redactor(project.settings.redact), flags["encoding"])
    save_run(run, project.root, flags["out"])
    remember(project, run)
    output.publish(run)
    return run_status(run)
