"""A baseline with git's conflict markers in it: its two parents, and what does worse than they."""

from dataclasses import replace

from ageval.analysis.diff import Diff
from ageval.analysis.effects.verdicts import ChangedEffect
from ageval.analysis.known_failures import lost_check
from ageval.analysis.policy import Policy
from ageval.analysis.run import Run

MARKERS = ("<<<<<<<", "|||||||", "=======", ">>>>>>>")
_AFTER = {b"<<<<<<<": (0,), b"|||||||": (), b"=======": (1,), b">>>>>>>": (0, 1)}


def split_conflict(data: bytes) -> tuple[bytes, bytes] | None:
    """Ours and theirs, each with all that merged cleanly. None where there is no conflict."""
    parents: tuple[list[bytes], list[bytes]] = [], []
    sides: tuple[int, ...] = (0, 1)
    lines = data.removeprefix(b"\xef\xbb\xbf").splitlines(keepends=True)
    if not any(line[:7] in _AFTER for line in lines):
        return None
    for line in lines:
        sides = _AFTER.get(line[:7], sides)
        for side in sides if line[:7] not in _AFTER else ():
            parents[side].append(line)
    return b"".join(parents[0]), b"".join(parents[1])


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
    """Describe each cost that is above both parents'. One between them is a parent's own doing."""
    gates = [Diff(parent, baseline, policy).gate for parent in parents]
    ours, theirs = ({each.name: each for each in gate.regressed if each.is_cost} for gate in gates)
    return [
        f"{gates[0].describe(ours[name])}; against the other, {gates[1].describe(theirs[name])}"
        for name in ours
        if name in theirs
    ]


def effects_new_to_parents(
    parents: list[Run], baseline: Run, policy: Policy
) -> list[ChangedEffect]:
    """Return the effects that neither parent had, as they differ from the first parent's."""
    ours, theirs = parents
    found = []
    for parent, other in ((ours, theirs), (theirs, ours)):
        gate = _against(parent, other, baseline, policy).gate
        found += [
            each
            for each in gate.effects
            if each.decision != "approved" and (parent is ours or each.case not in ours.cases)
        ]
    return found


def _against(parent: Run, other: Run, baseline: Run, policy: Policy) -> Diff:
    """Compare with one parent, while the other approves effects just as a baseline does."""
    return Diff(parent, baseline, replace(policy, baseline=lambda: other))
