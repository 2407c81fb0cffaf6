"""Running the sides of a diff, then rerunning what the gate cannot yet decide."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import TYPE_CHECKING

from ageval.analysis.diff import Diff
from ageval.analysis.policy import Policy
from ageval.analysis.run import Run
from ageval.analysis.unknown_names import refuse_unknown_keys
from ageval.core.cases import Case
from ageval.core.errors import AgevalError
from ageval.core.values import brief
from ageval.datasets.golden.loading import GoldenSet
from ageval.execution.aligning import align_runs
from ageval.execution.doubts import raise_doubts, written_files
from ageval.execution.pairing import ReplyStore, can_pair, giving_replies, taking_replies
from ageval.execution.tool_names import (
    report_misspelt_tools,
    require_stubs_to_fit,
    warn_of_unseen_stubs,
)
from ageval.execution.variant import Variant

if TYPE_CHECKING:  # a diff of stored runs needs neither, and starts sooner without them
    from ageval.execution.session import Session
    from ageval.execution.side import Side


def compare(
    old: Run | Variant,
    new: Run | Variant,
    golden: GoldenSet,
    session: "Session | None",
    policy: Policy,
    reruns: int | None = None,
) -> Diff:
    """Return the diff of two sides, with at most `reruns` attempts to confirm what changed.

    Two stored runs need no session.
    """
    return compare_each(old, [new], golden, session, policy, reruns)[0]


def compare_each(
    old: Run | Variant,
    new_sides: Sequence[Run | Variant],
    golden: GoldenSet,
    session: "Session | None",
    policy: Policy,
    reruns: int | None = None,
) -> list[Diff]:
    """Return the diffs of several sides against one, which runs only once."""
    if golden.cases is None:
        golden = _take_stored_cases(golden, [*new_sides, old])
    if session:
        variants = [side for side in (old, *new_sides) if isinstance(side, Variant)]
        session.stop_if_dry_run(variants, golden)
    with ExitStack() as stack:
        opened_old, *opened_new = _open_sides([old, *new_sides], golden, session, reruns, stack)
        diffs = compare_sides(opened_old, opened_new, golden, policy, reruns)
    if session:
        for diff in diffs:
            diff.spent = session.spent
    return diffs


def compare_sides(
    old: "Side | Run",
    new_sides: Sequence["Side | Run"],
    golden: GoldenSet,
    policy: Policy,
    reruns: int | None,
) -> list[Diff]:
    """Do as `compare_each` does, for sides that the caller has opened."""
    with ExitStack() as stack:
        store = None
        if any(can_pair(_if_live(old), _if_live(new)) for new in new_sides):
            store = stack.enter_context(closing(ReplyStore()))
        if isinstance(old, Run):
            old_run = old
        else:
            with giving_replies(old, store):
                old_run = old.complete()
        return [_diff(old, old_run, new, store, golden, policy, reruns) for new in new_sides]


def _take_stored_cases(golden: GoldenSet, sides: Sequence[Run | Variant]) -> GoldenSet:
    """Return the golden set with the cases of the first stored side, if there is one."""
    stored = [side for side in sides if isinstance(side, Run)]
    if not stored:
        return golden
    golden = replace(golden, cases=golden.selection.apply(list(stored[0].cases.values())))
    if len(stored) < len(sides):
        _require_unredacted(golden.required(), stored[0])
    return golden


def _require_unredacted(cases: Iterable[Case], stored: Run) -> None:
    for case in cases:
        if case.fingerprint() != stored.fingerprints[case.id]:
            raise AgevalError(
                f"The stored run holds only a redacted copy of the case {brief(case.id)!r}, which "
                "cannot be run. Name the golden set, with --cases."
            )


def _open_sides(
    requested: Sequence[Run | Variant],
    golden: GoldenSet,
    session: "Session | None",
    reruns: int | None,
    stack: ExitStack,
) -> list["Side | Run"]:
    """Load every variant before any is paid for. The first side is the old one."""
    sides: list[Side | Run] = []
    live: dict[int, Side] = {}  # by position
    for index, side in enumerate(requested):
        if isinstance(side, Run):
            sides.append(side)
        else:
            assert session
            opened = session.open(side, golden, old=index == 0, later_seeds=_later_seeds(reruns))
            live[index] = stack.enter_context(opened)
            sides.append(live[index])
    for new in sides[1:]:
        require_stubs_to_fit(golden, sides[0], new)
    if not (session and session.storage):
        return sides
    # All take a folder now, or `--resume` after a kill in the old would find an older new side.
    for index, live_side in live.items():
        live_side.run.manifest.twin = requested[index] in requested[index + 1 :]
        # `--out` names the folder of the last side that runs.
        storage = session.storage if index == max(live) else replace(session.storage, out=None)
        live_side.store_in(storage, session.project.root, old=index == 0)
    return sides


def _later_seeds(reruns: int | None) -> list[str | None]:
    """Return the hash seeds to prepare for, before it is known whether anything will be rerun."""
    from ageval.execution.reruns import OTHER_SEEDS

    return [None] if reruns == 0 else [None, *OTHER_SEEDS]


def _if_live(side: "Side | Run") -> "Side | None":
    return None if isinstance(side, Run) else side


def _diff(
    old: "Side | Run",
    old_run: Run,
    new: "Side | Run",
    store: ReplyStore | None,
    golden: GoldenSet,
    policy: Policy,
    reruns: int | None,
) -> Diff:
    """Run the new side, compare it with the old side's complete run, and confirm what changed."""
    live_old, live_new = _if_live(old), _if_live(new)
    written_by_old = written_files(live_old) if live_old and live_new else {}
    if isinstance(new, Run):
        new_run = new
    else:
        new.old_run = old_run
        with taking_replies(new, store):
            new_run = new.complete()
    raise_doubts(live_old, live_new, old_run, new_run, written_by_old)
    warn_of_unseen_stubs(golden, old, new)
    report_misspelt_tools(golden, old, new)

    aligned = align_runs(old_run, new_run, golden.selection)
    refuse_unknown_keys(*(run.summary.name_usage for run in aligned))
    diff = Diff(*aligned, policy)
    if not (live_old or live_new):
        return diff
    from ageval.execution.reruns import confirm

    def compare_again() -> Diff:
        return Diff(*align_runs(old_run, new_run, golden.selection), policy)

    return confirm(diff, live_old, live_new, reruns, compare_again)
