"""Causes: why a case changed, as the first error, fork or write that differs."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any, Literal

from ageval.analysis.changes import Change, ChangeGroup, group_changes
from ageval.analysis.paths import Superstep, Wiring, names, supersteps
from ageval.analysis.renames import Renames
from ageval.analysis.worlds import world_changes
from ageval.analysis.writes import Write, WriteComparer
from ageval.core.records import Attempt, Structure
from ageval.core.values import canonical_json


@dataclass(frozen=True)
class Cause:
    """The first difference between a case's two sides. Equal causes are grouped."""

    kind: Literal["error", "route", "write", "output", "world", "check"]
    node: str | None = None
    old: tuple[str, ...] = ()  # route: the next nodes on each side
    new: tuple[str, ...] = ()
    paused: bool = False  # route: the side with no next node waits at an interrupt
    keys: tuple[str, ...] = ()  # write
    side: Literal["old", "new"] | None = None  # error: where it happened
    unscored: bool = False  # error: a time-out, a failing service or a replay miss
    write: Write | None = field(default=None, compare=False)  # route: what differed before the fork

    def __str__(self) -> str:
        if self.kind == "error":
            subject = self.node or "the target"
            if self.unscored:
                return f"{subject} could not finish on the {self.side} side"
            return f"{subject} raises" if self.side == "new" else f"{subject} no longer raises"
        if self.kind == "route":
            return f"{self.place}: {self.change}"
        if self.kind == "write" and self.node:
            article = "" if self.keys[0].endswith("s") else "a "  # as in `messages`
            return f"{self.node} wrote {article}different {', '.join(self.keys)}"
        if self.kind == "check":
            return "the same output was scored differently"
        return "the world changed" if self.kind == "world" else "the output changed"

    @property
    def place(self) -> str:
        return f"after {self.node}" if self.node else "the route"

    @property
    def change(self) -> str:
        stop = "pause" if self.paused else "end"
        text = f"{_nodes(self.old) or stop} → {_nodes(self.new) or stop}"
        return (
            f"{text} ({Cause('write', self.write.node, keys=self.write.keys)})"
            if self.write
            else text
        )

    def to_dict(self) -> dict[str, Any]:
        result: dict[str, Any] = {"kind": self.kind, "node": self.node}
        if self.kind == "route":
            result |= {"old": list(self.old), "new": list(self.new)}
        if self.write:
            result["write"] = {"node": self.write.node, "keys": list(self.write.keys)}
        if self.kind == "write":
            result["keys"] = list(self.keys)
        return result | ({"side": self.side} if self.side else {})


def _nodes(nodes: tuple[str, ...]) -> str:
    counts = Counter(nodes).items()
    return " + ".join(node if n == 1 else f"{node} ×{n}" for node, n in counts)


@dataclass
class CauseGroup:
    """One cause, and the cases that it changed."""

    cause: Cause
    cases: list[str]
    broken: int
    fixed: int
    changes: list[ChangeGroup]  # what happened inside the loop, in those cases

    def to_dict(self) -> dict[str, Any]:
        changes = [each.to_dict() for each in self.changes]
        return self.cause.to_dict() | {"cases": self.cases, "changes": changes}

    @property
    def effect(self) -> str:
        other = len(self.cases) - self.broken - self.fixed
        counts = {"broken": self.broken, "fixed": self.fixed, "changed": other}
        return ", ".join(f"{count:,} {word}" for word, count in counts.items() if count)


def group_causes(
    causes: Mapping[str, Cause],
    changes: Mapping[str, list[Change]],
    broken: Collection[str],
    fixed: Collection[str],
) -> list[CauseGroup]:
    cases: dict[Cause, list[str]] = defaultdict(list)
    for case_id in sorted(causes):
        cases[causes[case_id]].append(case_id)
    groups = [
        CauseGroup(
            cause
            if all(causes[i].write == cause.write for i in ids)
            else replace(cause, write=None),
            ids,
            broken=sum(case_id in broken for case_id in ids),
            fixed=sum(case_id in fixed for case_id in ids),
            changes=group_changes({case_id: changes[case_id] for case_id in ids}),
        )
        for cause, ids in cases.items()
    ]
    return sorted(groups, key=lambda group: (-group.broken, -len(group.cases), str(group.cause)))


class CauseFinder:
    """Finds the cause of a change, from an old attempt and a new one."""

    def __init__(self, old: Structure, new: Structure) -> None:
        self.renames = Renames(old, new)
        renamed = self.renames.structure(old)
        self.writes = WriteComparer(renamed, new)
        both = replace(renamed, edges=old.edges + renamed.edges)
        self._wiring = (Wiring(both), Wiring(new))

    def cause(self, old: Attempt, new: Attempt) -> Cause:
        """A node's new name is the cause only where nothing else changed."""
        renamed = self.renames.applied(old)
        is_all = renamed.path == new.path and old.status == new.status
        return self._cause(old if is_all else renamed, new)

    def _cause(self, old: Attempt, new: Attempt) -> Cause:
        if error := _error_on_one_side(old, new):
            return error
        write = self.writes.first_difference(old, new)
        if old.path != new.path and (
            fork := self._fork(supersteps(old.steps), supersteps(new.steps))
        ):
            sides = ((old, fork.old), (new, fork.new))
            paused = any(_waits(attempt, fork.node) for attempt, ahead in sides if not ahead)
            return replace(fork, write=write, paused=paused)
        changed = _changed_readings(old, new)
        write = write or self.writes.first_among(changed, old, new)
        if write and not _same_output(old, new):
            return Cause("write", write.node, keys=write.keys)
        if world_changes([old], [new]):
            return Cause("world")
        if not changed:
            return Cause("check")
        return Cause("write" if old.steps or new.steps else "output")

    def _fork(
        self, old: list[Superstep], new: list[Superstep], parent: str | None = None
    ) -> Cause | None:
        shared: list[str] = []
        ended: Superstep = []
        for before, after in zip_longest(old, new, fillvalue=ended):
            if names(before) == names(after):
                for one, other in zip(before, after, strict=True):
                    if fork := self._fork(one.inner, other.inner, one.step.node):
                        return fork
                shared = names(after)
                continue
            opens = all(side[0].step.order == "first" for side in (before, after) if side)
            if not shared or (opens and parent):
                return _route(parent, names(before), names(after))
            return self._blame(shared, names(before), names(after))
        return None

    def _blame(self, shared: list[str], *sides: list[str]) -> Cause:
        """Of parallel nodes, only the declared edges tell whose router chose differently."""
        if len(set(shared)) == 1:
            return _route(shared[0], *sides)
        counts = [Counter(side) for side in sides]
        suspects = [
            set(wiring.sources(node, shared))
            for wiring, own, other in zip(self._wiring, counts, counts[::-1], strict=True)
            for node in own - other
        ]
        certain = sorted({min(each) for each in suspects if len(each) == 1})
        if not certain:
            return _route(None, *sides)
        led_to = (
            [node for node in side if certain[0] in wiring.sources(node, shared)]
            for wiring, side in zip(self._wiring, sides, strict=True)
        )
        return _route(certain[0], *led_to)


def _error_on_one_side(old: Attempt, new: Attempt) -> Cause | None:
    """Where each side stopped in a node of its own, it is the one that stopped first."""
    if {old.status, new.status} <= {"pass", "fail"}:
        return None  # at most a call was refused, which is itself the fault
    if old.error and new.error and (old.status, old.error.node) == (new.status, new.error.node):
        return None
    went_on = len(new.path) > len(old.path) and new.path[: len(old.path)] == old.path
    if old.error and (not new.error or (went_on and old.status == new.status)):
        return Cause("error", old.error.node, side="old", unscored=old.status == "unscored")
    if new.error:
        return Cause("error", new.error.node, side="new", unscored=new.status == "unscored")
    return None


def _route(node: str | None, *sides: list[str]) -> Cause:
    old, new = sides
    if set(old) != set(new):  # then how many `Send`s there were is beside the point
        old, new = list(dict.fromkeys(old)), list(dict.fromkeys(new))
    return Cause("route", node, tuple(old), tuple(new))


def _waits(attempt: Attempt, node: str | None) -> bool:
    """Whether the attempt stopped at an interrupt: for good, or in `node` until it was answered."""
    answered = any(step.node == node and step.ended == "paused" for step in attempt.steps)
    return answered or attempt.paused_at is not None


def _same_output(old: Attempt, new: Attempt) -> bool:
    """Whether checks of the output alone disagree about one and the same output."""
    differ = any(a.actual != b.actual for a, b in zip(old.scores, new.scores, strict=False))
    return old.output is not None and old.output == new.output and not differ


def _changed_readings(old: Attempt, new: Attempt) -> set[str]:
    """The state's keys under which a check read another value than it did before."""
    before = {(score.check, score.key, score.turn): score for score in old.scores}
    keys: set[str] = set()
    for score in new.scores:
        earlier = before.get((score.check, score.key, score.turn))
        if earlier and canonical_json([earlier.actual, earlier.missing]) != canonical_json(
            [score.actual, score.missing]
        ):
            keys |= (
                {score.key, score.key.partition(".")[0]} if score.key else {"answer", "messages"}
            )
    if not keys and None not in (old.output, new.output) and not new.steps:
        return {"answer"} if canonical_json(old.output) != canonical_json(new.output) else keys
    return keys
