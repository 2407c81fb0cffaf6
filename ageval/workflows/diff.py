"""Running the sides of a diff, then rerunning what the gate cannot yet decide."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from ageval.analysis.diff import Diff
from ageval.analysis.policy import Policy
from ageval.analysis.run import Run
from ageval.analysis.unknown_names import refuse_unknown_keys
from ageval.core.cases import Case
from ageval.core.errors import AgevalError
from ageval.core.values import brief
from ageval.datasets.golden.loading import GoldenSet
from ageval.execution.aligning import align_runs
from ageval.execution.doubts import left_by, raise_doubts
from ageval.execution.tool_names import (
    report_misspelt_tools,
    require_stubs_to_fit,
    warn_of_unseen_stubs,
)
from ageval.execution.variant import Variant

if TYPE_CHECKING:
    from ageval.execution.session import Session
    from ageval.execution.side import Side


def compare(
    old: Run | Variant,
    new: Run | Variant,
    golden: GoldenSet,
    runner: "Session | None",
    policy: Policy,
    reruns: int | None = None,
) -> Diff:
    """The diff of two sides, with at most `reruns` attempts to confirm what changed."""
    return compare_each(old, [new], golden, runner, policy, reruns)[0]


def compare_each(
    old: Run | Variant,
    news: Sequence[Run | Variant],
    golden: GoldenSet,
    runner: "Session | None",
    policy: Policy,
    reruns: int | None = None,
) -> list[Diff]:
    """The diffs of several sides against one, which runs only once."""
    stored = [side for side in (*news, old) if isinstance(side, Run)]
    if golden.cases is None and stored:
        golden = replace(golden, cases=golden.selection.apply(list(stored[0].cases.values())))
        if len(stored) <= len(news):
            _refuse_redacted(golden.required(), stored[0])
    with ExitStack() as stack:
        sides = _open_sides(old, news, golden, runner, stack) if runner else _stored(old, *news)
        first, *others = sides
        before = first if isinstance(first, Run) else first.complete()
        return [_diff(first, before, each, golden, policy, reruns) for each in others]


def _diff(
    old: "Side | Run",
    before: Run,
    new: "Side | Run",
    golden: GoldenSet,
    policy: Policy,
    reruns: int | None,
) -> Diff:
    left = {} if isinstance(old, Run) or isinstance(new, Run) else left_by(old)
    if not isinstance(new, Run):
        new.old_run = before
    after = new if isinstance(new, Run) else new.complete()
    sides = (None if isinstance(old, Run) else old), (None if isinstance(new, Run) else new)
    raise_doubts(*sides, before, after, left)
    warn_of_unseen_stubs(golden, old, new)
    report_misspelt_tools(golden, old, new)
    runs = align_runs(before, after, golden.selection)
    refuse_unknown_keys(*(run.summary.name_usage for run in runs))
    diff = Diff(*runs, policy)
    if not any(sides):
        return diff
    from ageval.execution.reruns import confirm

    return confirm(
        diff, sides, reruns, lambda: Diff(*align_runs(before, after, golden.selection), policy)
    )


def _stored(*sides: Run | Variant) -> list["Side | Run"]:
    """With no runner, every side must be."""
    return [cast(Run, each) for each in sides]


def _open_sides(
    old: Run | Variant,
    news: Sequence[Run | Variant],
    golden: GoldenSet,
    runner: "Session",
    stack: ExitStack,
) -> list["Side | Run"]:
    """All are loaded before any is paid for."""
    given = [old, *news]
    live = [at for at, each in enumerate(given) if isinstance(each, Variant)]
    sides: list[Side | Run] = [
        each
        if isinstance(each, Run)
        else stack.enter_context(runner.open(each, golden, old=not at))
        for at, each in enumerate(given)
    ]
    for new in sides[1:]:
        require_stubs_to_fit(golden, sides[0], new)
    # All take a folder now, or `--resume` after a kill in the old would find an older new side.
    for at, side in enumerate(sides):
        if runner.storage and not isinstance(side, Run):
            side.run.manifest.twin = given[at] in given[at + 1 :]
            storage = runner.storage if at == live[-1] else replace(runner.storage, out=None)
            side.store_in(storage, runner.project.root, old=not at)
    return sides


def _refuse_redacted(cases: Iterable[Case], stored: Run) -> None:
    for case in cases:
        if case.fingerprint() != stored.fingerprints[case.id]:
            raise AgevalError(
                f"The stored run holds only a redacted copy of the case {brief(case.id)!r}, which "
                "cannot be run. Name the golden set, with --cases."
            )
