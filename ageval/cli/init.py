"""`ageval init`: from a project with a graph to settings and a first golden set."""

import click

from ageval.cli.options import examples
from ageval.core.settings import find_project
from ageval.workflows.init import start


@click.command("init", epilog=examples("ageval init", "ageval init src/agent.py:graph"))
@click.argument("target", required=False)
def command(target: str | None) -> None:
    """Write ageval.toml and a starter golden set.

    Finds the project's graphs, unless TARGET names one. Overwrites nothing and runs no case.
    """
    for line in start(find_project(), target):
        click.echo(line)
    click.echo(
        "\nYour graph's tools really run, for every case: stub them, or point them at test "
        "systems, before they send a mail or refund a card.\n\n"
        "Next: ageval accept    (runs the cases and makes the baseline)\n"
        "Then: ageval diff      (after each change)"
    )
