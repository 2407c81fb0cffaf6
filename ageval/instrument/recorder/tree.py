"""The tree of node executions that the recorder grows, and its flattening into a path."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ageval.core.records import Call, Step
from ageval.instrument.context import current_context

Place = tuple[float, str, int]  # superstep, name, `Send` order


def _current_marks() -> tuple[object, ...]:
    return current_context().excerpt_marks


@dataclass(slots=True, eq=False)
class Invocation:
    """One invocation of a graph, or one task of the functional API."""

    executions: dict[Place, "Execution"] = field(default_factory=dict)
    continues: bool = False  # it takes up an interrupted thread
    task: int | None = None  # the task's place in call order
    tool: "ToolRun | None" = None  # the tool that invoked the graph
    threaded: bool = False  # it started on another thread than its node's
    inside: tuple[object, ...] = field(default_factory=_current_marks)


@dataclass(slots=True, eq=False)
class ToolRun:
    """A call, with its place among those that the models asked for."""

    call: Call
    rank: float = float("inf")
    inputs: Any = None  # as a tool was given them
    paused: bool = False
    first: "ToolRun | None" = None  # the same call, as it was entered before any interrupt
    inside: tuple[object, ...] = field(default_factory=_current_marks)


@dataclass(slots=True, eq=False)
class Execution:
    """A step in the making. The root, which has no parent, stands for "outside any node"."""

    step: Step
    parent: "Execution | None" = None
    namespace: str = ""
    superstep: tuple[int, float] = (0, 0)  # the run of its graph, and the number in that
    functional: bool = False
    resumed: bool = False
    thread: int | None = None  # None in an event loop
    began: float | None = None  # None once it has ended
    finished_in: Any = None  # the graph run in which it returned
    error: BaseException | None = None
    invocations: list[Invocation] = field(default_factory=list)
    invoked: int = 0  # by this entry; a retry goes over the same invocations again
    calls: list[ToolRun] = field(default_factory=list)
    prebuilt: bool = False  # it is the model's node of `create_agent`, which runs no tool
    stored: dict[Any, Any] | None = None  # namespace and key → the item put in the store

    def next_invocation(self) -> Invocation:
        if self.invoked == len(self.invocations):
            self.invocations.append(Invocation())
        self.invoked += 1
        return self.invocations[self.invoked - 1]

    def take_calls(self) -> tuple[Call, ...]:
        runs, self.calls = self.calls, []
        return tuple([run.call for run in _in_slots(runs, _tool_rank)])


@dataclass(slots=True)
class Scope:
    """Where a run is: under which namespace, node and tool."""

    namespace: str | None
    execution: Execution
    tool: ToolRun | None = None


def place_of(superstep: int, name: str, path: Any) -> Place:
    """An error handler runs in the superstep of the node that failed, but after it."""
    sent = path[1] if type(path[1]) is int else 0
    if len(path) > 3 and path[-2] == "node_error_handler":
        return superstep + 0.5, f"{name} {path[1]}", sent  # several nodes may share one
    return superstep, name, sent


def flatten(invocations: list[Invocation]) -> Iterator[Execution]:
    """By superstep, then name, then `Send` order; children directly after their parent."""
    for invocation in _in_call_order(invocations) if len(invocations) > 1 else invocations:
        previous = None
        for place, execution in sorted(invocation.executions.items()):
            if place[0] == previous:
                execution.step.order = "beside"
            elif execution.resumed:
                execution.step.order = "resumed"
            elif previous is None and not invocation.continues:
                execution.step.order = "first"
            previous = place[0]
            yield execution
            if execution.invocations:
                yield from flatten(execution.invocations)


def _in_call_order(invocations: list[Invocation]) -> list[Invocation]:
    """Those that ran side by side arrived in any order, so each kind gets one that repeats."""
    ordered = _in_slots(invocations, lambda each: each.task)
    ordered = _in_slots(ordered, lambda each: _tool_rank(each.tool) if each.tool else None)
    return _in_slots(ordered, _threaded_rank)


def _tool_rank(run: ToolRun) -> float | None:
    return run.rank if run.call.batch is not None else None


def _threaded_rank(invocation: Invocation) -> list[str] | None:
    ranked = invocation.task is not None or (invocation.tool and invocation.tool.call.batch)
    if ranked or not invocation.threaded:
        return None
    return [name for _, name, _ in sorted(invocation.executions)]


def _in_slots(items: list[Any], rank: Any) -> list[Any]:
    """Sort the items that have a rank among themselves, and leave the others where they are."""
    ranked = iter(sorted((item for item in items if rank(item) is not None), key=rank))
    return [item if rank(item) is None else next(ranked) for item in items]


def set_aside_siblings(failed: Execution) -> None:
    """Keep off the path what ran beside a failing node, or beside one of its parents."""
    while (parent := failed.parent) is not None:
        later = False
        for invocation in _in_call_order(parent.invocations):
            own = [place for place, each in invocation.executions.items() if each is failed]
            for place, execution in invocation.executions.items():
                if execution is not failed and (later or (own and place[0] >= own[0][0])):
                    for each in (execution, *flatten(execution.invocations)):
                        each.step.aside = True
            later |= bool(own)
        failed = parent
