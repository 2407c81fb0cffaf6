"""`ageval accept`."""

from collections.abc import Iterator
from typing import Any

import click
from locket import lock_file

from ageval.analysis.policy import Policy
from ageval.analysis.run import Run
from ageval.analysis.statistics import MIN_REPEATS
from ageval.analysis.unknown_names import name_diagnostics, refuse_unknown_keys
from ageval.cli import options
from ageval.cli.output import claim_stdout, remember
from ageval.cli.progress import stop_progress
from ageval.core.errors import AgevalError
from ageval.core.settings import Project, find_project
from ageval.core.values import brief, plural
from ageval.datasets.golden.loading import load_golden_set
from ageval.reports.builders.effects import describe_effect
from ageval.reports.escaping import terminal_line
from ageval.reports.wording import failure_reason
from ageval.storage.accept import Acceptance, accept
from ageval.storage.baseline_file import Baseline, baseline_lines, parse_baseline
from ageval.storage.conflicts import (
    cases_worse_than_parents,
    costs_above_parents,
    effects_new_to_parents,
    split_conflict,
)
from ageval.storage.files import report_write_errors, write_atomically
from ageval.storage.find import find_run, read_baseline
from ageval.storage.runs import make_ageval_folder

_SHOWN = 8
_FEW_TRIALS = (
    "Some cases have fewer than three trials, which may be too few to confirm a later break.",
    "`ageval accept`, with no run, makes three.",
)


@click.command(
    "accept",
    epilog=options.examples(
        "ageval accept", "ageval accept 20250301-101500-042c1a --case refund-1"
    ),
)
@click.argument("run", required=False)
@options.case_options
@options.running_options
def command(run: str | None, **flags: Any) -> None:
    """Make a run the baseline, which later diffs compare with. Commit that file.

    RUN is a stored run or a target, and defaults to the project's target. A target that calls a
    model gets three trials. With --case or --tag, the other cases stay as they are.
    """
    out, project = claim_stdout(), find_project()
    name = project.settings.baseline
    path = project.root / name
    earlier = _baselines(project)  # a damaged one is refused before anything runs
    stored = find_run(run, project) if run else None
    if stored and (flags["tags"] or flags["limit"]):
        raise click.UsageError("Choose the cases of a stored run with --case.")
    is_part = (
        flags["ids"] or flags["tags"] or flags["limit"] or (stored and stored.manifest.selection)
    )
    if earlier[1:] and is_part:
        raise AgevalError(
            f"{name} holds a merge conflict. Resolve it for every case: ageval accept"
        )
    ids, in_use = (flags["ids"], _in_use(project)) if stored else ((), [])
    new, policy = stored or _run(run, flags, project), Policy.from_settings(project.settings)
    with report_write_errors(path), lock_file(make_ageval_folder(project.root) / "accept.lock"):
        olds = _baselines(project)  # as another `accept` may have left it meanwhile
        old, in_use = _undisputed(olds), [*in_use, *_ids(olds) - _ids(earlier)]
        accepted = accept(new, old, ids, policy, in_use)
        if olds[1:] or not old or accepted.changes or old.manifest != accepted.baseline.manifest:
            write_atomically(path, baseline_lines(accepted.baseline, olds[0] if olds else None))
    stop_progress()
    if olds[1:]:
        said = _resolution(accepted.baseline, name, list(olds), policy)
    else:
        said = _summary(accepted, name, old)
    with out:
        out.writelines(terminal_line(line) + "\n" for line in said)


def _baselines(project: Project) -> list[Baseline]:
    """None, the one there is, or both parents of one that is in conflict."""
    name = project.settings.baseline
    if not (path := project.root / name).exists():
        return []
    parents = split_conflict(path.read_bytes()) if path.is_file() else None
    return (
        [parse_baseline(each, name) for each in parents] if parents else [read_baseline(path, name)]
    )


def _undisputed(olds: list[Baseline]) -> Run | None:
    if len(olds) < 2:
        return next(iter(olds), None)
    ours, theirs = olds
    shared = ours.cases.keys() & theirs.cases.keys()
    return ours.only({each for each in shared if ours.result(each) == theirs.result(each)})


def _ids(baselines: list[Baseline]) -> set[str]:
    return {case_id for each in baselines for case_id in each.cases}


def _in_use(project: Project) -> list[str]:
    """A run of another file, or an older one, must not take the golden set's cases off guard."""
    try:
        return [case.id for case in load_golden_set(None, project).cases or ()]
    except AgevalError:
        return []  # the next diff will say what is wrong with it


def _run(target: str | None, flags: dict[str, Any], project: Project) -> Run:
    target = target or options.default_target(project)
    golden, runner = options.golden_from(flags, project), options.runner_from(flags, project)
    run = runner.run(runner.variant(target), golden, for_baseline=flags["trials"] is None)
    remember(project, run)
    refuse_unknown_keys(run.summary.name_usage)
    return run


def _summary(accepted: Acceptance, name: str, old: Run | None) -> Iterator[str]:
    baseline, summary = accepted.baseline, accepted.baseline.summary
    state = f"{plural(summary.total, 'case')}, {summary.passed:,} passing"
    if not accepted.changes:
        header = old and old.manifest != baseline.manifest
        yield (
            f"Updated the header of {name}: {state}."
            if header
            else f"{name} is unchanged: {state}."
        )
        return
    is_new = old is None
    yield f"{'Wrote' if is_new else 'Updated'} {name}: {state}."
    changes = accepted.changes
    if is_new:
        changes = {"known to fail, so not blocking": sorted(summary.not_passing)}
    for change, ids in changes.items():
        if ids:
            yield from ("", f"{len(ids):,} {change}")
            yield from (_about(case_id, baseline) for case_id in ids[:_SHOWN])
        if len(ids) > _SHOWN:
            yield f"  and {len(ids) - _SHOWN:,} more"
    if summary.noisy and any(trials < MIN_REPEATS for _, trials in summary.pass_counts):
        yield from ("", *_FEW_TRIALS)
    for diagnostic in name_diagnostics(summary.name_usage):
        yield from ("", diagnostic.text)
    yield from ("", "Review and commit it. After your next change, run: ageval diff")


def _resolution(baseline: Run, name: str, parents: list[Run], policy: Policy) -> Iterator[str]:
    state = f"{plural(baseline.total, 'case')}, {baseline.passed:,} passing"
    yield f"Resolved the merge conflict in {name}: {state}."
    if worse := cases_worse_than_parents(parents, baseline):
        yield from ("", f"{len(worse):,} worse than on a parent, and now accepted as failing")
        for case_id in worse:
            yield f"  {case_id}   {brief(failure_reason(baseline.result(case_id)), 160)}"
    if effects := effects_new_to_parents(parents, baseline, policy):
        yield from ("", "Effects that neither parent had, and that are now accepted")
        yield from (f"  {each.case}   {describe_effect(each.suspected)}" for each in effects)
    if costs := costs_above_parents(parents, baseline, policy):
        yield from ("", "Costs above those of both parents, which are now accepted")
        yield from (f"  against one parent, {text}" for text in costs)
    if worse or effects or costs:
        yield from ("", f"Fix those and accept again, or if that is meant: git add {name}")
    else:
        yield from ("", f"No case does worse than on either parent. Next: git add {name}")


def _about(case_id: str, baseline: Run) -> str:
    """An error may be the machine's and not the target's, so it is not accepted unseen."""
    error = baseline.result(case_id).typical.error if case_id in baseline.cases else None
    return f"  {case_id}   {brief(error.message)}" if error else f"  {case_id}"
