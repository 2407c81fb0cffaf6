"""`ageval diff`."""

from typing import TYPE_CHECKING, Any

import click

from ageval.analysis.diff import Diff
from ageval.analysis.policy import Policy
from ageval.analysis.run import Run
from ageval.cli import options
from ageval.cli.notify import notify_about, notifying
from ageval.cli.output import Output, remember
from ageval.core.git import split_ref
from ageval.core.settings import Project, find_project
from ageval.datasets.golden.loading import CaseSelection, GoldenSet
from ageval.execution.variant import Variant
from ageval.storage.find import find_run, is_baseline_name, project_policy, read_baseline
from ageval.workflows.diff import compare
from ageval.workflows.monitor.stored import note_verdict

if TYPE_CHECKING:
    from ageval.execution.session import Session

STATUS = {"pass": 0, "regression": 1, "inconclusive": 3}

comparing_options = options.together(
    click.argument("sides", nargs=-1, metavar="[[OLD] NEW]"),
    options.case_options,
    click.option(
        "--fail-on",
        metavar="KINDS",
        multiple=True,
        help="What blocks: broken, edited, metric, cost and effects by default; also path, tools.",
    ),
    click.option("--exit-zero", is_flag=True, help="Exit 0 whatever the verdict."),
    options.reruns_option,
    options.running_options,
    options.report_options,
    notifying,
)


@click.command(
    "diff",
    epilog=options.examples(
        "ageval diff",
        "ageval diff agent@main agent --cases golden.jsonl",
        "ageval diff old.py:graph new.py:graph --cases golden.jsonl --report diff.html",
    ),
)
@comparing_options
def command(sides: tuple[str, ...], **flags: Any) -> int:
    """Say what changed between two versions, and whether to ship.

    Each side is a target (file.py:name, module:name or a name, with @REF for a git ref) or a stored
    run (its folder, its id or a baseline file). OLD defaults to the baseline, and NEW to the
    project's target. A lone TARGET@REF or baseline file is OLD, against the working tree.

    Exits 0 on a pass, 1 on a regression, 2 on bad input and 3 when inconclusive.
    """
    project = find_project()
    output = Output(flags, project)
    diff = compare(*sides_of(sides, flags, project), flags["reruns"])
    return conclude(diff, flags, project, output)


def conclude(diff: Diff, flags: dict[str, Any], project: Project, output: Output) -> int:
    """Report a diff, and give its exit status."""
    remember(project, diff.old, diff.new, fail_on=list(diff.gate.policy.fail_on))
    note_verdict(diff, project.root)
    notify_about(diff)
    output.publish(diff)
    return 0 if flags["exit_zero"] else STATUS[diff.verdict]


def sides_of(
    sides: tuple[str, ...], flags: dict[str, Any], project: Project
) -> tuple[Run | Variant, Run | Variant, GoldenSet, "Session | None", Policy]:
    """What `compare` takes. Two stored runs need no runner, which takes time to import."""
    if len(sides) > 2:
        raise click.UsageError("Give at most two sides. Quote a target that has arguments.")
    policy = project_policy(project, flags["fail_on"] or None)
    old, new = _both_sides(sides, project)
    golden = golden_for([old, new], flags, project)
    if isinstance(old, Run) and isinstance(new, Run):
        return old, new, golden, None, policy
    runner = options.runner_from(flags, project)
    old, new = (runner.variant(side) if isinstance(side, str) else side for side in (old, new))
    return old, new, golden, runner, policy


def golden_for(sides: list[Run | str], flags: dict[str, Any], project: Project) -> GoldenSet:
    if any(isinstance(side, str) for side in sides):
        return options.golden_from(flags, project)
    if flags["cases"]:
        which = "Both" if len(sides) == 2 else "All"
        click.echo(f"{which} sides are stored with their cases, so --cases is not read.", err=True)
    return GoldenSet(selection=CaseSelection(flags["tags"], flags["ids"], flags["limit"]))


def _both_sides(sides: tuple[str, ...], project: Project) -> list[Any]:
    found: list[Any] = [find_run(side, project) or side for side in sides]
    if len(found) == 2:
        return found
    if sides:  # what lies in the past is the old side, as in `git diff main`
        name, ref = split_ref(sides[0])
        if is_baseline_name(name, project):
            return [*found, options.default_target(project)]
        if ref:
            return [*found, name]
    baseline = project.settings.baseline
    old = read_baseline(project.root / baseline, baseline)
    return [old, *(found or [options.default_target(project)])]
