"""The `ageval accept` command, and the summary that it prints."""

from collections.abc import Iterator
from typing import Any

import click

from ageval.analysis.run import Run
from ageval.analysis.statistics import MIN_REPEATS
from ageval.analysis.unknown_names import name_diagnostics, refuse_unknown_keys
from ageval.cli import options
from ageval.cli.limits import stop_if_dry_run
from ageval.cli.output import remember_report
from ageval.cli.progress import stop_progress
from ageval.cli.stdout import claim_stdout
from ageval.core.errors import AgevalError
from ageval.core.settings import Project, find_project
from ageval.core.text import and_more, join_shortened, take_first
from ageval.core.values import brief, plural
from ageval.reports.builders.effects import describe_effect
from ageval.reports.escaping import terminal_line
from ageval.reports.wording import failure_reason, spending
from ageval.storage.baseline_file import FORMAT, Baseline
from ageval.storage.conflicts import (
    cases_worse_than_parents,
    costs_above_parents,
    effects_new_to_parents,
)
from ageval.storage.find import find_run
from ageval.storage.staleness import unsettled_tools
from ageval.workflows.accept import (
    BaselineUpdate,
    accept_run,
    accept_stored_run,
    read_baselines,
    run_for_baseline,
)

_CASES_SHOWN = 8
_REASON_LENGTH = 160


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

    RUN is a stored run or a target, and defaults to the project's target. If the target calls a
    model, each case runs three times, and more if a difference may be chance. With --case or --tag,
    the other cases stay as they are.
    """
    out = claim_stdout()
    project = find_project()
    name = project.settings.baseline
    baselines = read_baselines(project)  # a damaged one is refused before anything runs
    stored = find_run(run, project) if run else None
    if stored and (flags["tags"] or flags["limit"]):
        raise click.UsageError("Choose the cases of a stored run with --case.")
    selects_cases = flags["ids"] or flags["tags"] or flags["limit"]
    is_partial = selects_cases or (stored and stored.manifest.selection)
    if len(baselines) > 1 and is_partial:
        raise AgevalError(
            f"{name} holds a merge conflict. Resolve it for every case: ageval accept"
        )
    if stored:
        stop_if_dry_run(flags)
        update = accept_stored_run(project, stored, baselines, flags["ids"])
    else:
        update = accept_run(project, _run_target(run, flags, project, baselines), baselines)
    stop_progress()
    describe = _describe_resolution if update.resolves_conflict else _describe_update
    with out:
        lines = [*describe(update, name), *_describe_rare_effects(update)]
        out.writelines(terminal_line(line) + "\n" for line in lines)


def _run_target(
    target: str | None, flags: options.Flags, project: Project, baselines: list[Baseline]
) -> Run:
    target = target or options.default_target(project)
    golden = options.load_golden(flags, project)
    session = options.make_session(flags, project)
    variant = session.variant(target)
    if flags["trials"] is None:
        run = run_for_baseline(session, variant, golden, baselines)
    else:
        run = session.run(variant, golden)
    remember_report(project, run)
    if session.budget.is_reached:
        stop_progress()
        lines = ["Not accepted: the run is incomplete.", *spending(session.spent.to_dict())]
        click.echo("\n".join(lines), err=True)
        session.budget.check()
    refuse_unknown_keys(run.summary.name_usage)
    return run


def _describe_update(update: BaselineUpdate, name: str) -> Iterator[str]:
    baseline = update.acceptance.baseline
    ids_by_change = update.acceptance.changes
    summary = baseline.summary
    edited_texts = update.acceptance.edited_texts
    if not (ids_by_change or edited_texts):
        yield f"{_describe_rewrite(update, name)}: {_describe_counts(baseline)}."
        return
    if update.replaced:
        yield f"Updated {name}: {_describe_counts(baseline)}."
    else:
        yield f"Wrote {name}: {_describe_counts(baseline)}."
        ids_by_change = {"known to fail, so not blocking": sorted(summary.not_passing)}
    if edited_texts:
        yield from ("", f"Edited texts: {join_shortened(edited_texts, _CASES_SHOWN)}")
    for change, case_ids in ids_by_change.items():
        if case_ids:
            yield from ("", f"{len(case_ids):,} {change}")
            shown, left_out = take_first(case_ids, _CASES_SHOWN)
            for case_id in shown:
                yield f"  {_describe_case(case_id, baseline)}"
            if left_out:
                yield f"  {and_more(left_out)}"
    if summary.noisy and any(trials < MIN_REPEATS for _, trials in summary.pass_counts):
        yield ""
        yield (
            "Some cases have fewer than three trials, "
            "which may be too few to confirm a later break."
        )
        yield "`ageval accept`, with no run, makes three."
    for diagnostic in name_diagnostics(summary.name_usage):
        yield from ("", diagnostic.text)
    yield from ("", "Review and commit it. After your next change, run: ageval diff")


def _describe_rare_effects(update: BaselineUpdate) -> Iterator[str]:
    results = update.acceptance.baseline.results()
    if case_ids := [result.case.id for result in results if unsettled_tools(result)]:
        yield ""
        yield (
            "Too few attempts were made to show whether a rare effect is gone from "
            f"{join_shortened(case_ids, _CASES_SHOWN)}. A diff that meets it may be inconclusive."
        )
        yield "To settle that, run `ageval accept` with no run and no --trials."


def _describe_rewrite(update: BaselineUpdate, name: str) -> str:
    """Say what became of a file in which no case and no text has changed."""
    if not update.changes_file:
        return f"{name} is unchanged"
    if any(old.format != FORMAT for old in update.replaced):
        return f"Rewrote {name} in format {FORMAT}"
    return f"Updated the header of {name}" if update.changes_header else f"Updated {name}"


def _describe_resolution(update: BaselineUpdate, name: str) -> Iterator[str]:
    """Yield what the merged baseline accepts that its parents did not."""
    baseline = update.acceptance.baseline
    parents: list[Run] = list(update.replaced)
    yield f"Resolved the merge conflict in {name}: {_describe_counts(baseline)}."
    if worse := cases_worse_than_parents(parents, baseline):
        yield from ("", f"{len(worse):,} worse than on a parent, and now accepted as failing")
        for case_id in worse:
            yield f"  {case_id}   {brief(failure_reason(baseline.result(case_id)), _REASON_LENGTH)}"
    if effects := effects_new_to_parents(parents, baseline, update.policy):
        yield from ("", "Effects that neither parent had, and that are now accepted")
        for effect in effects:
            yield f"  {effect.case}   {describe_effect(effect.suspected)}"
    if costs := costs_above_parents(parents, baseline, update.policy):
        yield from ("", "Costs above those of both parents, which are now accepted")
        for cost in costs:
            yield f"  against one parent, {cost}"
    if worse or effects or costs:
        yield from ("", f"Fix those and accept again, or if that is meant: git add {name}")
    else:
        yield from ("", f"No case does worse than on either parent. Next: git add {name}")


def _describe_counts(baseline: Run) -> str:
    return f"{plural(baseline.total, 'case')}, {baseline.passed:,} passing"


def _describe_case(case_id: str, baseline: Run) -> str:
    """Return a case's id with its error, which may be the machine's and must not pass unseen."""
    error = baseline.result(case_id).typical.error if case_id in baseline.cases else None
    return f"{case_id}   {brief(error.message)}" if error else case_id
