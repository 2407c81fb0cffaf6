"""The callback handler that turns LangChain's events into a tree of steps."""

import asyncio
import threading
from collections.abc import Callable
from time import perf_counter
from types import SimpleNamespace
from typing import Any
from uuid import UUID

from langgraph.errors import GraphInterrupt, ParentCommand
from langgraph.types import Command

from ageval.core.compat import failing_tool_run_id, register_callback_source
from ageval.core.ledger import state_updates
from ageval.core.records import START, STORE_KEY, Call, Step
from ageval.core.values import canonical_json
from ageval.instrument.context import (
    Abandoned,
    TargetTask,
    current_context,
    is_on_started_thread,
    note_if_borrowed,
)
from ageval.instrument.recorder.calls import CallListener
from ageval.instrument.recorder.recovery import FALLBACKS
from ageval.instrument.recorder.snapshots import Snapshots
from ageval.instrument.recorder.tree import (
    Execution,
    Invocation,
    Scope,
    ToolRun,
    flatten,
    place_of,
    set_aside_siblings,
)


def current_recorder() -> "Recorder | None":
    """Return the recorder of the running attempt."""
    recorder: Recorder | None = current_context().recorder
    return recorder


def register_recorder() -> Callable[[], None]:
    """Have LangChain report each run to its attempt's recorder. Return the function that stops."""
    return register_callback_source(SimpleNamespace(get=current_recorder))


def report_handled_errors(handle: Callable[..., Any], _name: str) -> Callable[..., Any]:
    """Wrap the function with which a tool turns its own error into a result."""

    def report_and_handle(error: BaseException, **settings: Any) -> Any:
        recorder, run_id = current_recorder(), failing_tool_run_id(error)
        if recorder and run_id:
            recorder.on_handled_tool_error(error, run_id)
        return handle(error, **settings)

    return report_and_handle


def report_remote_graph(stream: Callable[..., Any], _name: str) -> Callable[..., Any]:
    """Wrap a method of `RemoteGraph`, so that the recorder hears the name of each that is used."""

    def report_and_stream(graph: Any, /, *args: Any, **kwargs: Any) -> Any:
        if recorder := current_recorder():
            recorder.remote_graphs.add(graph.name)
        return stream(graph, *args, **kwargs)

    return report_and_stream


class Recorder(CallListener):
    """The listener of one attempt. It grows a tree of node executions, each with its calls."""

    def __init__(self) -> None:
        super().__init__()
        self._executions: dict[int, tuple[Execution, int]] = {}  # with the graph's run
        self._invocations: dict[Any, Invocation] = {}
        self._resuming: set[int] = set()
        self._off_thread: set[int] = set()
        self._snapshots = Snapshots()
        self.calls_in_own_threads: list[Call] = []
        self._in_own_tasks: list[tuple[Call, tuple[TargetTask, ...]]] = []
        self.remote_graphs: set[str] = set()  # the names of those that were called
        self.clock: Callable[[], float] = perf_counter  # events may be told after they happened
        self.on_writes: Callable[[dict[str, Any]], None] | None = None

    def take(self, error: BaseException | None = None) -> tuple[list[Step], str | None]:
        """The steps since the last call, and the node that raised `error` or else is paused."""
        invocations, self.root.invocations, self.root.invoked = self.root.invocations, [], 0
        executions = list(flatten(invocations))
        for execution in executions:
            if execution.calls:
                execution.step.calls = execution.take_calls()
            if execution.stored:
                execution.step.writes[STORE_KEY] = sorted(
                    execution.stored.values(), key=_item_order
                )
        self._asked.open.clear()
        self.recoveries.end_turn()
        if error is not None:
            stopped = [each for each in executions if _stopped_by(each, error)]
        elif self._paused:
            stopped = [each for each in flatten(invocations[-1:]) if each.step.ended == "paused"]
        else:
            stopped = []
        innermost = _innermost(stopped)
        if innermost and error is not None:
            self.root.invocations = invocations
            set_aside_siblings(innermost)
            self.root.invocations = []
        return [each.step for each in executions], innermost.step.node if innermost else None

    def _start_call(self, call: Call, run_id: UUID, parent_run_id: UUID | None) -> ToolRun:
        if tasks := current_context().target_tasks:
            self._in_own_tasks.append((call, tasks))
        elif is_on_started_thread() and note_if_borrowed():
            # It need not be `threaded`: the thread may have inherited the config of its node.
            self.calls_in_own_threads.append(call)
        return super()._start_call(call, run_id, parent_run_id)

    def calls_in_lasting_tasks(self) -> list[Call]:
        """Return the calls that were made in a task of the target's which has not ended."""
        return [
            call
            for call, tasks in self._in_own_tasks
            if any(each.task and not each.task.done() for each in tasks)
        ]

    def is_in_fallbacks(self) -> bool:
        """Return whether a model call is under way that `with_fallbacks` has a substitute for."""
        models = [key.int for key, run in list(self._calls.items()) if run.call.kind == "model"]
        return any(self._parents.get(run) in self._fallbacks for run in models)

    def interrupts(self) -> list[Any]:
        """Those at which the last invocation waits, in the order of its path."""
        executions = flatten(self.root.invocations[-1:])
        paused = [each for each in executions if isinstance(each.error, GraphInterrupt)]
        parents = {each.parent for each in paused}
        errors = (each.error for each in paused if each not in parents)
        return [one for error in errors if error and error.args for one in error.args[0]]

    def on_chain_start(
        self,
        serialized: Any,
        inputs: Any,
        *,
        run_id: UUID,
        parent_run_id: UUID | None = None,
        metadata: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        if self.abandoned:
            raise Abandoned
        run, parent = run_id.int, parent_run_id.int if parent_run_id else None
        self._note_parent(run, parent)
        parent_scope = self._scopes.get(parent)
        scope = parent_scope or self._scope_without_parent()
        namespace = metadata.get("langgraph_checkpoint_ns") if metadata else None
        if inputs is None or type(inputs) is Command:
            self._resuming.add(run)
        if scope.execution.thread not in (None, threading.get_ident()):
            self._off_thread.add(run)
        if not namespace or namespace == scope.namespace or metadata is None:
            self._scopes[run] = scope
            self._names[run] = kwargs.get("name")
            if self._names[run] == FALLBACKS:
                self._fallbacks.add(run)
            return
        name = metadata.get("langgraph_node")
        is_node = name != START and namespace != scope.execution.namespace
        if is_node and parent_scope and parent:
            self._scopes[run] = Scope(namespace, self._enter(scope, run, parent, metadata))
        else:
            self._scopes[run] = Scope(namespace, scope.execution, scope.tool)

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **kwargs: Any) -> None:
        if entry := self._executions.pop(run_id.int, None):
            self._leave(*entry, outputs)

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        self.recoveries.raised_again(error)
        entry = self._executions.pop(run_id.int, None)
        if entry is None:
            # A router that runs after `Command.PARENT` is no entry, but its error is its node's.
            scope = self._scopes.get(run_id.int)
            if scope and scope.execution.finished_in:
                scope.execution.error = error
        elif isinstance(error, ParentCommand):
            self._leave(*entry, error.args[0])
        else:
            execution = entry[0]
            self._stop_clock(execution)
            execution.error = error
            execution.step.ended = "paused" if isinstance(error, GraphInterrupt) else "raised"
            if isinstance(error, GraphInterrupt):
                self._paused[execution.namespace] = execution

    def _enter(self, scope: Scope, run: int, graph_run: int, metadata: dict[str, Any]) -> Execution:
        name = metadata["langgraph_node"]
        path: tuple[Any, ...] = metadata.get("langgraph_path") or ("", "")
        is_task = len(path) > 2 and isinstance(path[1], tuple)
        place = place_of(metadata.get("langgraph_step", 0), name, path)
        parent, namespace = scope.execution, metadata["langgraph_checkpoint_ns"]
        with self._lock:
            invocation = self._invocation(scope, graph_run, path[2] if is_task else None)
            execution = invocation.executions.get(place)
            if execution is None:
                node = f"{parent.step.node}/{name}" if parent.parent else name
                step = Step(node, entries=0, depth=parent.step.depth + 1)
                step.threaded = run in self._threaded
                execution = invocation.executions[place] = Execution(step, parent)
                execution.functional = is_task or metadata.get("langgraph_triggers") == (START,)
                execution.superstep = graph_run, place[0]
                execution.resumed = namespace in self._paused
                execution.prebuilt = name == "model" and "ls_integration" in metadata
                if parent.parent and not is_task:
                    step.agent = _agent_name(self._names.get(graph_run), parent.step)
        if execution.finished_in and execution.finished_in == graph_run:
            return execution  # only its routers, after `Command.PARENT`
        execution.step.entries += 1
        execution.namespace, execution.invoked, execution.error = namespace, 0, None
        execution.thread = None if asyncio._get_running_loop() else threading.get_ident()
        execution.began = self.clock()
        self._executions[run] = (execution, graph_run)
        self._set_running_node(execution)
        return execution

    def _invocation(self, scope: Scope, graph_run: int, task: int | None) -> Invocation:
        parent = scope.execution
        key = graph_run if task is None else (parent, task)
        invocation = self._invocations.get(key)
        if invocation is None:
            invocation = self._invocations[key] = parent.next_invocation()
            invocation.task, invocation.tool = task, scope.tool
            invocation.continues = parent is self.root and graph_run in self._resuming
            if invocation.continues:
                self._asked.open.clear()  # from here, an answer may be a refusal
            invocation.threaded = graph_run in self._off_thread
        return invocation

    def _leave(self, execution: Execution, graph_run: int, result: Any) -> None:
        self._stop_clock(execution)
        step = execution.step
        counted = isinstance(result, dict) or not execution.functional
        updates = state_updates(result) if counted else []
        step.written += len(updates)
        step.writes = self._snapshots.of(step.node, updates if counted else [("return", result)])
        if self.on_writes:
            self.on_writes(step.writes)
        self._read_messages(execution, updates)
        step.ended = "returned"
        execution.finished_in = graph_run

    def _stop_clock(self, execution: Execution) -> None:
        if execution.began is not None:
            execution.step.ms += round((self.clock() - execution.began) * 1e6) / 1000
        execution.began = None


def _agent_name(graph_name: str | None, parent: Step) -> str | None:
    """A graph's name, unless it is the default or the path has it already."""
    return None if graph_name in ("LangGraph", parent.node.rpartition("/")[2]) else graph_name


def _item_order(item: dict[str, Any]) -> str:
    """Parallel tools write in any order, and keys are often random."""
    return canonical_json([item["namespace"], item["value"], item["key"]])


def _stopped_by(execution: Execution, error: BaseException) -> bool:
    """It raised the error, or was still running when the attempt was given up."""
    cut_short = execution.began or isinstance(execution.error, Abandoned | asyncio.CancelledError)
    if type(error).__name__ == "NodeTimeoutError":  # the node itself was only cancelled
        return bool(cut_short) and execution.step.node.rpartition("/")[2] == vars(error)["node"]
    return execution.error is error or (isinstance(error, Abandoned) and bool(cut_short))


def _innermost(executions: list[Execution]) -> Execution | None:
    parents = {each.parent for each in executions}
    return next((each for each in executions if each not in parents), None)
