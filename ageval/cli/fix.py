"""The `ageval fix` command: blame, followed by the smallest revert that passes."""

import shlex
from pathlib import Path
from typing import Any, TextIO

import click

from ageval.cli import options
from ageval.cli.blame import prepare_blame, search_options
from ageval.cli.diff import diff_options, record_diff
from ageval.cli.output import EXIT_STATUS, Output
from ageval.core.errors import AgevalError
from ageval.core.relative_paths import relative_path
from ageval.core.settings import find_project
from ageval.reports import write_document, write_report
from ageval.reports.builders.fix import build_fix
from ageval.workflows.diff import compare
from ageval.workflows.fix.fix import Fix, fix, require_new_in_working_tree


@click.command("fix", epilog=options.examples("ageval fix", "ageval fix agent@main --apply"))
@click.option("--apply", is_flag=True, help="Apply the patch to your files, if it passes.")
@search_options
@diff_options
def command(sides: tuple[str, ...], apply: bool, live_tools: bool, **flags: Any) -> int:
    """Keep the largest part of a change that breaks nothing.

    It runs `ageval blame`, writes the smallest revert that undoes the breaks as a patch, and tests
    that patch on the golden set. Each line of the patch comes from one of your two versions.

    Exits 0 if nothing broke or the patch passes, and otherwise as `ageval diff` does.
    """
    project = find_project()
    output = Output(flags, project)
    old, new, golden, session, policy = prepare_blame(sides, flags, project, live_tools)
    if apply:
        require_new_in_working_tree(new, project.root)
    diff = compare(old, new, golden, session, policy, flags["reruns"])
    limits = {"budget": flags["budget"], "reruns": flags["reruns"]}
    result = fix(diff, old, new, golden, session, live_tools=live_tools, **limits)
    record_diff(diff, project)
    result.save(project.root)

    refusal = None  # is raised after the report, which has been paid for
    if apply:
        try:
            result.apply()
        except AgevalError as error:
            refusal = error

    lines = result.patch.lines if result.patch else []
    document = build_fix(diff, result.check, result.to_dict(), lines, _git_apply(result))

    def write(format: str, out: TextIO, everything: bool) -> None:
        if format in ("junit", "csv"):  # whose cases fail exactly when the command does
            write_report(
                result.check if result.check and result.verdict == "pass" else diff, format, out
            )
        else:
            write_document(document, format, out, everything=everything)

    output.write_all(write, diff.new.manifest)
    if refusal:
        raise refusal
    return 0 if result.verdict == "pass" or flags["exit_zero"] else EXIT_STATUS[diff.verdict]


def _git_apply(result: Fix) -> str | None:
    """Return the command that applies the saved patch, or that undoes it once it is applied."""
    if not (result.patch and result.file):
        return None
    top = result.patch.top
    # In a subfolder, git would silently skip the files that lie outside it.
    words = ["git"] if Path.cwd().resolve() == top else ["git", "-C", relative_path(top)]
    words += ["apply", "-R"] if result.applied else ["apply"]
    return shlex.join([*words, Path(relative_path(result.file.resolve(), top)).as_posix()])
