"""Checking the resolution of a merge conflict in the baseline.

`ageval accept` resolves a conflict by running the merged code. The two sides of the conflict are
the *parents*, ours first. Whatever either parent had already accepted needs no second look. These
functions find what the merge alone brought: new failures, higher costs and new effects.
"""

from dataclasses import replace

from ageval.analysis.diff import Diff
from ageval.analysis.effects.verdicts import ChangedEffect
from ageval.analysis.flips import lost_check
from ageval.analysis.policy import Policy
from ageval.analysis.run import Run
from ageval.storage.baseline_file import Baseline

_OURS, _THEIRS = 0, 1
# Each of git's conflict markers, and the parents to which the lines after it belong.
_PARENTS_AFTER_MARKER: dict[bytes, tuple[int, ...]] = {
    b"<<<<<<<": (_OURS,),
    b"|||||||": (),  # their common ancestor
    b"=======": (_THEIRS,),
    b">>>>>>>": (_OURS, _THEIRS),
}
_MARKER_LENGTH = 7
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


def split_conflict(data: bytes) -> tuple[bytes, bytes] | None:
    """Return our file and theirs, each with all that merged cleanly, or None if none conflicts."""
    parents: tuple[list[bytes], list[bytes]] = [], []
    owners: tuple[int, ...] = (_OURS, _THEIRS)
    has_conflict = False
    for line in data.removeprefix(_BYTE_ORDER_MARK).splitlines(keepends=True):
        start = line[:_MARKER_LENGTH]
        if start in _PARENTS_AFTER_MARKER:
            has_conflict = True
            owners = _PARENTS_AFTER_MARKER[start]
        else:
            for owner in owners:
                parents[owner].append(line)
    if not has_conflict:
        return None
    return b"".join(parents[_OURS]), b"".join(parents[_THEIRS])


def undisputed_part(ours: Baseline, theirs: Baseline) -> Baseline:
    """Return our entries that theirs agree with. The two may still differ in their passages."""
    agreed = set()
    for case_id in ours.cases.keys() & theirs.cases.keys():
        if case_id in ours.evidence and case_id in theirs.evidence:
            is_same = ours.evidence[case_id] == theirs.evidence[case_id]
        else:
            is_same = ours.result(case_id) == theirs.result(case_id)
        if is_same:
            agreed.add(case_id)
    return ours.with_cases(agreed)


def cases_worse_than_parents(parents: list[Run], baseline: Run) -> list[str]:
    """Return the cases that fail, or fail a check, where one of the parents does not."""
    worse = set()
    for parent in parents:
        for case_id in baseline.summary.not_passing.keys() & parent.cases.keys():
            before, after = parent.result(case_id), baseline.result(case_id)
            if before.status == "pass" or lost_check(before, after) is not None:
                worse.add(case_id)
    return sorted(worse)


def costs_above_parents(parents: list[Run], baseline: Run, policy: Policy) -> list[str]:
    """Describe each cost that is above both parents'. A cost between them is one parent's doing."""
    our_gate, their_gate = (Diff(parent, baseline, policy).gate for parent in parents)
    above_ours = {delta.name: delta for delta in our_gate.regressed if delta.is_cost}
    above_theirs = {delta.name: delta for delta in their_gate.regressed if delta.is_cost}
    descriptions = []
    for name, delta in above_ours.items():
        if name in above_theirs:
            against_theirs = their_gate.describe(above_theirs[name])
            descriptions.append(f"{our_gate.describe(delta)}; against the other, {against_theirs}")
    return descriptions


def effects_new_to_parents(
    parents: list[Run], baseline: Run, policy: Policy
) -> list[ChangedEffect]:
    """Return the effects that neither parent had.

    Each is given as it differs from our parent, or from theirs if only they have the case.
    """
    ours, theirs = parents
    against_ours = _unapproved_effects(ours, theirs, baseline, policy)
    against_theirs = _unapproved_effects(theirs, ours, baseline, policy)
    return against_ours + [effect for effect in against_theirs if effect.case not in ours.cases]


def _unapproved_effects(
    parent: Run, other: Run, baseline: Run, policy: Policy
) -> list[ChangedEffect]:
    """Compare with one parent, while the other approves effects just as a baseline does."""
    diff = Diff(parent, baseline, replace(policy, baseline=lambda: other))
    return [effect for effect in diff.gate.effects if effect.decision != "approved"]
