"""The options that several commands share."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from ageval.reports import FORMATS

if TYPE_CHECKING:
    from ageval.core.settings import Project
    from ageval.datasets.golden.loading import GoldenSet
    from ageval.execution.session import Session

Command = TypeVar("Command", bound=Callable[..., Any])
Flags = dict[str, Any]

DEFAULT_TIMEOUT = 600
_PATH = click.Path(path_type=Path)
_COUNT = click.IntRange(min=1)


def together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


def examples(*lines: str) -> str:
    return "\b\nExamples:\n" + "\n".join(f"  {line}" for line in lines)


mapping_options = together(
    click.option(
        "--input",
        multiple=True,
        metavar="KEY[=COLUMN]",
        help="Fill a key of the input from a column.",
    ),
    click.option(
        "--expect", multiple=True, metavar="KEY[=COLUMN]", help="Expect a column's value at a key."
    ),
    click.option("--encoding", metavar="NAME", help="The file's encoding, if it is not UTF-8."),
)

golden_options = together(
    click.option("--cases", type=_PATH, metavar="FILE", help="The golden set."),
    mapping_options,
    click.option(
        "--tag", "tags", multiple=True, metavar="TAG", help="Only the cases with this tag."
    ),
    click.option("--case", "ids", multiple=True, metavar="ID", help="Only this case."),
)
case_options = together(
    golden_options,
    click.option("--limit", type=_COUNT, metavar="N", help="Only the first N cases."),
)

out_option = click.option("--out", type=_PATH, metavar="DIR", help="The run's own folder.")

reruns_option = click.option(
    "--reruns",
    type=click.IntRange(min=0),
    metavar="N",
    help="The most attempts to spend confirming.",
)

pace_options = together(
    click.option("--trials", type=_COUNT, metavar="N", help="Attempts at each case."),
    click.option(
        "--concurrency", type=_COUNT, metavar="N", help="Attempts at once, in each process."
    ),
    click.option("--workers", type=_COUNT, metavar="N", help="Run cases in N processes."),
    click.option("--scheduler", metavar="ADDRESS", help="Run cases on this Dask cluster."),
    click.option(
        "--timeout",
        type=click.FloatRange(min=0),
        metavar="SECONDS",
        help=f"Abandon an attempt after this long (default {DEFAULT_TIMEOUT}; 0 for never).",
    ),
)
running_options = together(
    pace_options,
    click.option(
        "--record", type=_PATH, metavar="FILE", help="Keep calls here, and reuse models' replies."
    ),
    click.option("--replay", type=_PATH, metavar="FILE", help="Answer those calls from here."),
    out_option,
    click.option("--resume", is_flag=True, help="Complete the target's last run."),
)


def format_options(formats: Sequence[str], about_files: str) -> Callable[[Command], Command]:
    printed = "What standard output gets."
    return together(
        click.option("--format", type=click.Choice(formats), default="terminal", help=printed),
        click.option(
            "--report", "reports", multiple=True, type=_PATH, metavar="FILE", help=about_files
        ),
    )


report_options = format_options(
    FORMATS, "Also write a .md, .html, .json, .xml or .txt file. Fills in {date} and {commit}."
)


def golden_from(flags: Flags, project: "Project") -> "GoldenSet":
    from ageval.datasets.golden.loading import CaseSelection, load_golden_set

    if "scheduler" in flags and not flags["scheduler"]:  # the command will run a target here
        from ageval.execution.launcher import start_launcher

        start_launcher()
    selection = CaseSelection(flags["tags"], flags["ids"], flags["limit"])
    mapping = {name: flags[name] for name in ("input", "expect", "encoding")}
    return load_golden_set(flags["cases"], project, selection, **mapping)


def runner_from(flags: Flags, project: "Project") -> "Session":
    from ageval.cli.progress import watched
    from ageval.environment.cassette.recording import RecordingOptions
    from ageval.execution.jobs import RunOptions
    from ageval.execution.session import Session
    from ageval.storage.runs import StorageOptions

    record, replay = flags.get("record"), flags.get("replay")
    if record and replay:
        raise click.UsageError(
            "Give --record or --replay, not both. --record reuses what it holds."
        )
    pace = {name: flags.get(name) for name in ("concurrency", "timeout", "workers", "scheduler")}
    if pace["timeout"] is None and project.settings.timeout is None:
        pace["timeout"] = DEFAULT_TIMEOUT
    return Session(
        project,
        flags.get("trials") or 1,
        RunOptions.from_settings(project.settings, **pace),
        StorageOptions(out=flags.get("out"), resume=bool(flags.get("resume"))),
        RecordingOptions(path, records=bool(record)) if (path := record or replay) else None,
        progress=watched(),
    )


def default_target(project: "Project") -> str:
    from ageval.core.errors import AgevalError
    from ageval.targets.spec import named_targets

    if project.settings.target:
        return project.settings.target
    if len(names := named_targets(project)) == 1:
        return next(iter(names))
    choices = f"one of {', '.join(names)}" if names else "such as agent.py:graph"
    raise AgevalError(f"No target. Name it ({choices}), or run `ageval init` to set a default.")
