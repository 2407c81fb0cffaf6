"""`ageval run`."""

from typing import Any

import click

from ageval.analysis.unknown_names import refuse_unknown_keys
from ageval.cli import options
from ageval.cli.notify import notify_about, notifying
from ageval.cli.output import Output, remember, run_status
from ageval.core.settings import find_project


@click.command(
    "run",
    epilog=options.examples(
        "ageval run agent.py:graph --cases golden.jsonl",
        "ageval run 'agent:build(version=2)' --cases test.csv --input text --expect label=category",
    ),
)
@click.argument("target", required=False)
@options.case_options
@options.running_options
@options.report_options
@notifying
def command(target: str | None, **flags: Any) -> int:
    """Run one target on the golden set, and store the run.

    TARGET is file.py:name, module:name, or a name from ageval.toml or langgraph.json. Add @REF for
    its version at a git ref.

    This is no gate: it exits 0 although cases fail, and 3 when a case is unscored or none ran to
    its end.
    """
    project = find_project()
    output = Output(flags, project)
    target = target or options.default_target(project)
    golden = options.golden_from(flags, project)
    runner = options.runner_from(flags, project)
    run = runner.run(runner.variant(target), golden)
    refuse_unknown_keys(run.summary.name_usage)
    remember(project, run)
    notify_about(run)
    output.publish(run)
    return run_status(run)
