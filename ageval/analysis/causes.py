"""Causes: where in the graph a case changed, as an error, a fork or a write on one side only.

A cause is where to look, and not a proof. Cases with equal causes are reported as one group. What
led to it inside an agent's loop is for `explanation.py` to say.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise, zip_longest
from typing import Any, Literal

from ageval.analysis.changes import Change, ChangeGroup, group_explanations
from ageval.analysis.comparability import has_same_route
from ageval.analysis.paths import (
    DeclaredEdges,
    NodeRenames,
    Superstep,
    Visit,
    node_names,
    supersteps,
)
from ageval.analysis.value_diff import world_changes, write_digest
from ageval.core.records import STORE_KEY, Attempt, Score, Step, Structure
from ageval.core.values import MISSING, canonical_json

_REPEATS_TO_LEARN_FROM = 3


@dataclass(frozen=True)
class Write:
    """A node, and the keys under which it wrote something different."""

    node: str
    keys: tuple[str, ...]

    def __str__(self) -> str:
        article = "" if self.keys[0].endswith("s") else "a "  # as in `messages`
        return f"{self.node} wrote {article}different {', '.join(self.keys)}"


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
            return str(Write(self.node, self.keys))
        if self.kind == "check":
            return "the same output was scored differently"
        return "the world changed" if self.kind == "world" else "the output changed"

    @property
    def place(self) -> str:
        """Where a route forked, as in "after triage"."""
        return f"after {self.node}" if self.node else "the route"

    @property
    def fork(self) -> str:
        """Where each side of a route went next, as in "refund → other"."""
        nowhere = "pause" if self.paused else "end"
        return f"{_describe_nodes(self.old) or nowhere} → {_describe_nodes(self.new) or nowhere}"

    @property
    def change(self) -> str:
        """The `fork`, with the write that differed before it if there is one."""
        return f"{self.fork} ({self.write})" if self.write else self.fork

    def to_dict(self) -> dict[str, Any]:
        result: dict[str, Any] = {"kind": self.kind, "node": self.node}
        if self.kind == "route":
            result |= {"old": list(self.old), "new": list(self.new)}
        if self.write:
            result["write"] = {"node": self.write.node, "keys": list(self.write.keys)}
        if self.kind == "write":
            result["keys"] = list(self.keys)
        if self.side:
            result["side"] = self.side
        return result


def _describe_nodes(nodes: tuple[str, ...]) -> str:
    counts = Counter(nodes)
    return " + ".join(node if count == 1 else f"{node} ×{count}" for node, count in counts.items())


@dataclass
class CauseGroup:
    """One cause, and the cases that it changed."""

    cause: Cause
    broken: set[str]  # those of its cases
    fixed: set[str]
    explanations: dict[str, list[Change]]  # what happened inside the agent's loop, by case

    @property
    def cases(self) -> list[str]:
        return sorted(self.explanations)

    def without(self, cases: Collection[str]) -> "CauseGroup":
        """Return the group of its other cases."""
        kept = {case: changes for case, changes in self.explanations.items() if case not in cases}
        return CauseGroup(self.cause, self.broken & kept.keys(), self.fixed & kept.keys(), kept)

    @cached_property
    def changes(self) -> list[ChangeGroup]:
        return group_explanations(self.explanations)

    def to_dict(self) -> dict[str, Any]:
        changes = [group.to_dict() for group in self.changes]
        return self.cause.to_dict() | {"cases": self.cases, "changes": changes}

    @property
    def counts(self) -> dict[str, int]:
        """How many of its cases are `broken`, `fixed` and otherwise `changed`, where any are."""
        broken, fixed = len(self.broken), len(self.fixed)
        counts = {"broken": broken, "fixed": fixed, "changed": len(self.cases) - broken - fixed}
        return {outcome: count for outcome, count in counts.items() if count}


def group_causes(
    causes: Mapping[str, Cause],
    changes: Mapping[str, list[Change]],
    broken: Collection[str],
    fixed: Collection[str],
) -> list[CauseGroup]:
    """Group the cases by their causes, those that broke the most first."""
    cases_by_cause: dict[Cause, list[str]] = defaultdict(list)
    for case_id in sorted(causes):
        cases_by_cause[causes[case_id]].append(case_id)
    groups = []
    for cause, case_ids in cases_by_cause.items():
        if any(causes[case_id].write != cause.write for case_id in case_ids):
            cause = replace(cause, write=None)
        group = CauseGroup(
            cause,
            broken={case_id for case_id in case_ids if case_id in broken},
            fixed={case_id for case_id in case_ids if case_id in fixed},
            explanations={case_id: changes[case_id] for case_id in case_ids},
        )
        groups.append(group)
    return sorted(
        groups, key=lambda group: (-len(group.broken), -len(group.cases), str(group.cause))
    )


class CauseFinder:
    """Finds the cause of a change, from an old attempt and a new one.

    A `Comparison` first shows the unchanged cases to `writes`, and asks for causes afterwards.
    """

    def __init__(self, old: Structure, new: Structure) -> None:
        self.renames = NodeRenames(old, new)
        renamed = self.renames.apply_to_structure(old)
        self.writes = WriteComparer(renamed, new)
        # An old attempt may be compared under either set of names.
        self._old_edges = DeclaredEdges(replace(renamed, edges=old.edges + renamed.edges))
        self._new_edges = DeclaredEdges(new)

    def find(self, old: Attempt, new: Attempt) -> Cause:
        """Return the cause. A node's new name is the cause only where nothing else changed."""
        renamed = self.renames.apply_to_attempt(old)
        only_names_differ = renamed.path == new.path and old.status == new.status
        return self._first_difference(old if only_names_differ else renamed, new)

    def _first_difference(self, old: Attempt, new: Attempt) -> Cause:
        if error := _error_on_one_side(old, new):
            return error
        write = self.writes.first_difference(old, new)
        if _may_part_by_chance(old, new, write) and (in_code := write_in_code(old, new)):
            return Cause("write", in_code.node, keys=in_code.keys)
        if not has_same_route(old, new):
            fork = self._find_fork(supersteps(old.steps), supersteps(new.steps))
            if fork:
                old_waits = not fork.old and _waits_at_interrupt(old, fork.node)
                new_waits = not fork.new and _waits_at_interrupt(new, fork.node)
                return replace(fork, write=write, paused=old_waits or new_waits)
        changed_keys = _keys_read_differently(old, new)
        write = write or self.writes.first_difference_in(changed_keys, old, new)
        if write and not _has_same_output(old, new):
            return Cause("write", write.node, keys=write.keys)
        if world_changes([old], [new]):
            return Cause("world")
        if not changed_keys:
            return Cause("check")
        return Cause("write" if old.steps or new.steps else "output")

    def _find_fork(
        self, old: list[Superstep], new: list[Superstep], parent: str | None = None
    ) -> Cause | None:
        """Return the first place, at any depth, where the sides went on to different nodes."""
        previous: list[str] = []
        ended: Superstep = []
        for before, after in zip_longest(old, new, fillvalue=ended):
            old_next, new_next = node_names(before), node_names(after)
            if old_next != new_next:
                starts = all(side[0].step.order == "first" for side in (before, after) if side)
                if not previous or (starts and parent):
                    return _route_cause(parent, old_next, new_next)
                return self._attribute_fork(previous, old_next, new_next)
            for old_visit, new_visit in zip(before, after, strict=True):
                if fork := self._find_fork(old_visit.inner, new_visit.inner, old_visit.step.node):
                    return fork
            previous = new_next
        return None

    def _attribute_fork(self, previous: list[str], old: list[str], new: list[str]) -> Cause:
        """Name the node whose router chose differently. Of parallel ones, only edges can tell."""
        if len(set(previous)) == 1:
            return _route_cause(previous[0], old, new)
        certain_sources = []
        for edges, own, other in ((self._old_edges, old, new), (self._new_edges, new, old)):
            for node in Counter(own) - Counter(other):
                sources = edges.sources(node, previous)
                if len(sources) == 1:
                    certain_sources += sources
        if not certain_sources:
            return _route_cause(None, old, new)
        router = min(certain_sources)
        old_targets = [node for node in old if router in self._old_edges.sources(node, previous)]
        new_targets = [node for node in new if router in self._new_edges.sources(node, previous)]
        return _route_cause(router, old_targets, new_targets)


def _error_on_one_side(old: Attempt, new: Attempt) -> Cause | None:
    """Return the error that sets the sides apart. If each has its own, it is the earlier one."""
    if {old.status, new.status} <= {"pass", "fail"}:
        return None  # at most a call was refused, which is itself the fault
    if old.error and new.error and (old.status, old.error.node) == (new.status, new.error.node):
        return None
    new_went_further = len(new.path) > len(old.path) and new.path[: len(old.path)] == old.path
    if old.error and (not new.error or (new_went_further and old.status == new.status)):
        return Cause("error", old.error.node, side="old", unscored=old.status == "unscored")
    if new.error:
        return Cause("error", new.error.node, side="new", unscored=new.status == "unscored")
    return None


def checks_that_turned(old: Attempt, new: Attempt) -> list[tuple[Score, Score]]:
    """Return both scores of each check that passes on one side only."""
    return [
        (before, after)
        for before, after in zip(old.scores, new.scores, strict=False)
        if before.check == after.check and before.passed != after.passed
    ]


def write_in_code(old: Attempt, new: Attempt) -> Write | None:
    """Return the differing write that such a check read, if a node made it without any call."""
    for _, score in checks_that_turned(old, new):
        key = (score.key or "").partition(".")[0]
        before, after = _last_writer(key, old), _last_writer(key, new)
        if not (before and after) or before.node != after.node or before.calls or after.calls:
            continue
        if _write_differs(key, before, old, after, new):
            return Write(after.node, (key,))
    return None


def _last_writer(key: str, attempt: Attempt) -> Step | None:
    """Return the last step that wrote a key. A subgraph's node comes after the subgraph's own."""
    steps = reversed(_steps_on_path(attempt))
    return next((step for step in steps if key in _written_keys(step)), None)


def _may_part_by_chance(old: Attempt, new: Attempt, write: Write | None) -> bool:
    """Return whether the sides first differ in a model's words, or in its rounds of one loop."""
    if not new.model_calls or set(old.path) != set(new.path):
        return False
    if old.path != new.path:
        return True
    return any(step.calls for step in new.steps if write and step.node == write.node)


def _route_cause(node: str | None, old: list[str], new: list[str]) -> Cause:
    if set(old) != set(new):  # then how many `Send`s there were is beside the point
        old, new = list(dict.fromkeys(old)), list(dict.fromkeys(new))
    return Cause("route", node, tuple(old), tuple(new))


def _waits_at_interrupt(attempt: Attempt, node: str | None) -> bool:
    """Return whether it stopped at an interrupt: for good, or in `node` until it was answered."""
    was_answered = any(step.node == node and step.ended == "paused" for step in attempt.steps)
    return was_answered or attempt.paused_at is not None


def _has_same_output(old: Attempt, new: Attempt) -> bool:
    """Return whether the outputs are equal, and so is all that the checks read."""
    if old.output is None or old.output != new.output:
        return False
    scores = zip(old.scores, new.scores, strict=False)
    return not any(before.actual != after.actual for before, after in scores)


def _keys_read_differently(old: Attempt, new: Attempt) -> set[str]:
    """Return the state's keys under which a check read another value than it did before."""
    old_scores = {(score.check, score.key, score.turn): score for score in old.scores}
    keys: set[str] = set()
    for score in new.scores:
        earlier = old_scores.get((score.check, score.key, score.turn))
        if earlier is None or _value_read(earlier) == _value_read(score):
            continue
        if score.key:
            keys |= {score.key, score.key.partition(".")[0]}
        else:
            keys |= {"answer", "messages"}
    if keys or new.steps or old.output is None or new.output is None:
        return keys
    # A target that is no graph has only its output.
    return {"answer"} if canonical_json(old.output) != canonical_json(new.output) else set()


def _value_read(score: Score) -> str:
    return canonical_json([score.actual, score.missing])


class WriteComparer:
    """Compares what the nodes of two attempts wrote, ignoring UUIDs and clocks.

    It learns from unchanged cases which writes differ anyway, and passes over those.
    """

    def __init__(self, old: Structure, new: Structure) -> None:
        self._state_keys = (old.state_keys, new.state_keys)
        self._seen_equal: set[tuple[str, str]] = set()  # pairs of a node and a key
        self._seen_different: set[tuple[str, str]] = set()

    def learn(self, old: Attempt, new: Attempt) -> None:
        """Note which writes are equal, and which differ, in a case that did not change."""
        for before, after in zip(_steps_on_path(old), _steps_on_path(new), strict=False):
            for key in _written_keys(before, after):
                write = (after.node, key)
                if write in self._seen_equal:
                    continue
                if _write_differs(key, before, old, after, new):
                    self._seen_different.add(write)
                else:
                    self._seen_equal.add(write)

    def learn_from_repeats(self, attempts: list[Attempt]) -> None:
        """Note the writes that differ within one version, for when no case is unchanged."""
        for first, second in pairwise(attempts[:_REPEATS_TO_LEARN_FROM]):
            if first.path != second.path:
                continue
            for before, after in zip(first.steps, second.steps, strict=False):
                for key in before.writes.keys() & after.writes.keys():
                    if _write_differs(key, before, first, after, second):
                        self._seen_different.add((after.node, key))

    def first_difference(self, old: Attempt, new: Attempt) -> Write | None:
        """Return the first write before the paths fork that differs, and does not always."""
        always_differ = self._seen_different - self._seen_equal
        return self._find(old, new, lambda node, key: (node, key) not in always_differ)

    def first_difference_in(self, keys: set[str], old: Attempt, new: Attempt) -> Write | None:
        """Return the first write to one of these keys that differs, even if it always does."""
        return self._find(old, new, lambda _, key: key in keys)

    def _find(
        self, old: Attempt, new: Attempt, is_wanted: Callable[[str, str], bool]
    ) -> Write | None:
        for pair in _pair_steps(_ordered_supersteps(old), _ordered_supersteps(new)):
            if pair is None:
                break
            before, after = pair
            differing = []
            for key in sorted(_written_keys(before, after)):
                matters = is_wanted(after.node, key) and self._is_in_state(after, key)
                if matters and _write_differs(key, before, old, after, new):
                    differing.append(key)
            if differing:
                return Write(after.node, tuple(differing))
        return None

    def _is_in_state(self, step: Step, key: str) -> bool:
        """Return whether a key may be in the state. LangGraph drops others: they cause nothing."""
        if key == STORE_KEY:
            return True
        graph = step.node.rpartition("/")[0] if step.depth else ""
        return any(graph not in keys or key in keys[graph] for keys in self._state_keys)


def _steps_on_path(attempt: Attempt) -> list[Step]:
    return [step for step in attempt.steps if not step.aside]


def _written_keys(*steps: Step) -> set[str]:
    keys: set[str] = set()
    for step in steps:
        keys.update(step.writes, step.digests)
    return keys


def _write_differs(key: str, before: Step, old: Attempt, after: Step, new: Attempt) -> bool:
    if key in before.writes and repr(before.writes[key]) == repr(after.writes.get(key, MISSING)):
        return False  # which spares most writes their digests
    return _written_digest(key, before, old) != _written_digest(key, after, new)


def _written_digest(key: str, step: Step, attempt: Attempt) -> str | None:
    """Return the digest of a write. A baseline has only that, and not the value."""
    if key in step.writes:
        return write_digest(step.writes[key], attempt.started)
    return step.digests.get(key)


def _ordered_supersteps(attempt: Attempt) -> list[Superstep]:
    """Return its supersteps, with the `Send`s to one node in an order that is not by chance."""

    def sort_key(visit: Visit) -> tuple[str, str]:
        step = visit.step
        digests = {key: _written_digest(key, step, attempt) for key in _written_keys(step)}
        return step.node, canonical_json(digests)

    def sort_sends(level: list[Superstep]) -> None:
        for superstep in level:
            if len(set(node_names(superstep))) < len(superstep):
                superstep.sort(key=sort_key)
            for visit in superstep:
                sort_sends(visit.inner)

    top_level = supersteps(attempt.steps)
    sort_sends(top_level)
    return top_level


def _pair_steps(old: list[Superstep], new: list[Superstep]) -> Iterator[tuple[Step, Step] | None]:
    """Yield pairs of steps in the order that they ended, children first. None marks a fork."""
    for before, after in zip(old, new, strict=False):
        if node_names(before) != node_names(after):
            yield None
        for old_visit, new_visit in zip(before, after, strict=False):
            yield from _pair_steps(old_visit.inner, new_visit.inner)
            yield old_visit.step, new_visit.step
    if len(old) != len(new):
        yield None
