"""Running the sides of a diff, then rerunning what the gate cannot yet decide."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

from ageval.analysis.diff import Diff
from ageval.analysis.gate import Policy
from ageval.analysis.run import Run
from ageval.analysis.unknown_names import refuse_unknown_keys
from ageval.cases import Case
from ageval.errors import AgevalError
from ageval.golden.selection import GoldenSet
from ageval.running.aligning import aligned
from ageval.running.doubts import left_by, raise_doubts
from ageval.running.runner import Runner
from ageval.running.stubs import require_stubs_to_fit, warn_of_unseen_stubs
from ageval.running.variant import Variant
from ageval.values import brief

if TYPE_CHECKING:
    from ageval.running.side import Side


def compare(
    old: Run | Variant,
    new: Run | Variant,
    golden: GoldenSet,
    runner: Runner,
    policy: Policy,
    reruns: int | None = None,
) -> Diff:
    """The diff of two sides, with at most `reruns` attempts to confirm what changed."""
    stored = next((side for side in (new, old) if isinstance(side, Run)), None)
    if golden.cases is None and stored:
        golden = replace(golden, cases=golden.selection.apply(list(stored.cases.values())))
        if not (isinstance(old, Run) and isinstance(new, Run)):
            _refuse_redacted(golden.required(), stored)
    with ExitStack() as stack:
        sides = _open_sides(old, new, golden, runner, stack)
        before = sides[0].complete() if sides[0] else old
        assert isinstance(before, Run)
        left = left_by(sides[0]) if sides[1] else {}
        if sides[1]:
            sides[1].against = before
        after = sides[1].complete() if sides[1] else new
        assert isinstance(after, Run)
        raise_doubts(*sides, before, after, left)
        warn_of_unseen_stubs(golden, sides[0] or before, sides[1] or after)
        runs = aligned(before, after, golden.selection)
        refuse_unknown_keys(*(run.summary.spelling for run in runs))
        diff = Diff(*runs, policy)
        if any(sides):
            from ageval.running.reruns import confirm

            diff = confirm(
                diff, sides, reruns, lambda: Diff(*aligned(before, after, golden.selection), policy)
            )
    return diff


def _open_sides(
    old: Run | Variant, new: Run | Variant, golden: GoldenSet, runner: Runner, stack: ExitStack
) -> tuple["Side | None", "Side | None"]:
    """Both are loaded before either is paid for."""
    old_side = new_side = None
    both_live = isinstance(old, Variant) and isinstance(new, Variant)
    if isinstance(old, Variant):
        # In one process, two versions would share modules, their globals and the environment.
        apart = isinstance(new, Variant) and old.is_named and new.is_named
        old_side = stack.enter_context(runner.open(old, golden, old=True, apart=apart))
    if isinstance(new, Variant):
        new_side = stack.enter_context(runner.open(new, golden))
    require_stubs_to_fit(golden, old_side or old, new_side or new)
    # Both take a folder now, or `--resume` after a kill in the old would find an older new side.
    if old_side and runner.storage:
        old_side.run.manifest.twin = old == new
        storage = replace(runner.storage, out=None) if both_live else runner.storage
        old_side.store_in(storage, runner.project.root, old=True)
    if new_side and runner.storage:
        new_side.store_in(runner.storage, runner.project.root, old=False)
    return old_side, new_side


def _refuse_redacted(cases: Iterable[Case], stored: Run) -> None:
    for case in cases:
        if case.fingerprint() != stored.fingerprints[case.id]:
            raise AgevalError(
                f"The stored run holds only a redacted copy of the case {brief(case.id)!r}, which "
                "cannot be run. Name the golden set, with --cases."
            )
