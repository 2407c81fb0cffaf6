"""Running the sides of a diff, then rerunning what the gate cannot yet decide."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ageval.analysis.diff import Diff
from ageval.analysis.gate import Policy
from ageval.analysis.run import Run
from ageval.analysis.unknown_names import refuse_unknown_keys
from ageval.cases import Case
from ageval.errors import AgevalError
from ageval.git import split_ref
from ageval.golden.selection import GoldenSet
from ageval.running.aligning import aligned
from ageval.running.plan import Options
from ageval.values import brief

if TYPE_CHECKING:
    from ageval.running.side import Side


def run_target(
    target: Any, golden: GoldenSet, options: Options, *, for_baseline: bool = False
) -> Run:
    """A baseline of a target that may be noisy takes three trials, unless told otherwise."""
    with ExitStack() as stack:
        side = _open(target, golden, options, stack)
        run = side.complete()
        if for_baseline and run.summary.noisy and not run.summary.inconclusive:
            side.complete(trials=3)
    return run


def compare(old: Any, new: Any, golden: GoldenSet, options: Options, policy: Policy) -> Diff:
    """Each side is a `Run` or a target. Both are loaded before either is paid for."""
    stored = next((side for side in (new, old) if isinstance(side, Run)), None)
    if golden.cases is None and stored:
        golden = replace(golden, cases=golden.selection.apply(list(stored.cases.values())))
        if not (isinstance(old, Run) and isinstance(new, Run)):
            _refuse_redacted(golden.required(), stored)
    with ExitStack() as stack:
        old_side = new_side = None
        if not isinstance(old, Run):
            out = options.out if isinstance(new, Run) else None
            isolate = _could_mix(old, new, options)
            old_side = _open(old, golden, replace(options, out=out, old_side=True), stack, isolate)
        if not isinstance(new, Run):
            new_side = _open(new, golden, options, stack)
        for side in filter(None, (old_side, new_side)):
            side.begin()  # or `--resume` after a kill in the old side would find an older new side
        old = old_side.complete() if old_side else old
        if new_side:
            new_side.against = old
            new = new_side.complete()
        old, new = aligned(old, new, golden.selection)
        refuse_unknown_keys(old.summary.spelling, new.summary.spelling)
        diff = Diff(old, new, policy)
        if old_side or new_side:
            from ageval.running.reruns import confirm

            sides = (old_side, new_side)
            diff = confirm(diff, sides, options, lambda: _again(old, new, sides, golden, policy))
    return diff


def _refuse_redacted(cases: Iterable[Case], stored: Run) -> None:
    for case in cases:
        if case.fingerprint() != stored.fingerprints[case.id]:
            raise AgevalError(
                f"The stored run holds only a redacted copy of the case {brief(case.id)!r}, which "
                "cannot be run. Name the golden set, with --cases."
            )


def _again(
    old: Run, new: Run, sides: Sequence["Side | None"], golden: GoldenSet, policy: Policy
) -> Diff:
    runs = [side.run if side else run for side, run in zip(sides, (old, new), strict=True)]
    return Diff(*aligned(runs[0], runs[1], golden.selection), policy)


def _open(
    target: Any, golden: GoldenSet, options: Options, stack: ExitStack, isolate: bool = False
) -> "Side":
    from ageval.running.opening import open_side  # stored runs never need LangGraph

    side = stack.enter_context(open_side(target, golden.required(), options, isolate=isolate))
    side.run.manifest.selection = bool(golden.selection)
    for warning in golden.warnings:
        side.warn(warning)
    return side


def _could_mix(old: Any, new: Any, options: Options) -> bool:
    """Two versions in one process would share modules, their globals and the environment."""
    if not (isinstance(old, str) and isinstance(new, str)):
        return False
    if split_ref(old)[1] is not None or split_ref(new)[1] is not None:
        return True  # or a ref's process would inherit the environment of the side in this one
    from ageval.targets.names import target_settings

    one, other = (target_settings(text, options.project) for text in (old, new))
    return not one.graph or (one.graph, one.env) != (other.graph, other.env)
