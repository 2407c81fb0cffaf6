"""The callback handler that turns LangChain's events into steps and calls."""

import asyncio
import threading
from contextvars import ContextVar
from dataclasses import dataclass
from time import perf_counter
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.outputs import LLMResult
from langchain_core.tracers.context import register_configure_hook
from langgraph.errors import GraphInterrupt, ParentCommand
from langgraph.types import Command

from ageval.errors import describe
from ageval.ledger import updates_in
from ageval.recorder.snapshots import Snapshots, count_tokens, tool_result
from ageval.recorder.transcript import Transcript
from ageval.recorder.tree import Execution, Invocation, ToolRun, flatten, set_aside_siblings
from ageval.records import START, Call, Step
from ageval.values import plain

# The hook reaches graphs and models that are called with no config of ours.
recording: ContextVar["Recorder | None"] = ContextVar("ageval_recording", default=None)
register_configure_hook(recording, inheritable=True)


class Abandoned(BaseException):
    """Stops an attempt that was given up, so that it calls no more tools. No `except` eats it."""


@dataclass(slots=True)
class _Scope:
    """Where a run is: under which namespace, node and tool."""

    namespace: str | None
    execution: Execution
    tool: ToolRun | None = None


class Recorder(BaseCallbackHandler):
    """The listener of one attempt. It grows a tree of node executions, each with its calls."""

    run_inline = True  # or events lose their order
    raise_error = True  # or our own faults are hidden
    ignore_chain = False  # read at every event, and a property in the base class

    # The node that is running. It places the runs that have lost their parent, as happens when
    # a node passes callbacks of its own, or passes no config in async code on Python 3.10.
    _running: ContextVar[tuple["Recorder", Execution] | None] = ContextVar("running", default=None)

    def __init__(self) -> None:
        self.root = Execution(Step("", depth=-1), began=0.0)
        self.call_errors: list[tuple[BaseException, str | None]] = []  # with the node
        self.transcript = Transcript()
        self.called_tool = False
        self.abandoned = False
        # Runs go by their ids' numbers: hashing a `UUID` is a call into Python.
        self._scopes: dict[int | None, _Scope] = {}
        self._executions: dict[int, tuple[Execution, int]] = {}  # with the graph's run
        self._invocations: dict[Any, Invocation] = {}
        self._resuming: set[int] = set()
        self._off_thread: set[int] = set()
        self._paused: set[str] = set()
        self._calls: dict[UUID, ToolRun] = {}
        self._asked: dict[str, tuple[int, int, Any]] = {}  # tool call id → reply, rank, arguments
        self._replies = self._ranks = 0
        self._snapshots = Snapshots()
        self._lock = threading.Lock()

    def take(self, error: BaseException | None = None) -> tuple[list[Step], str | None]:
        """The steps since the last call, and the node that raised `error` or else is paused."""
        invocations, self.root.invocations, self.root.invoked = self.root.invocations, [], 0
        executions = list(flatten(invocations))
        for execution in executions:
            if execution.calls:
                execution.step.calls = execution.take_calls()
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
        parent_scope = self._scopes.get(parent)
        scope = parent_scope or self._scope_without_parent()
        namespace = metadata.get("langgraph_checkpoint_ns") if metadata else None
        if inputs is None or type(inputs) is Command:
            self._resuming.add(run)
        if scope.execution.thread not in (None, threading.get_ident()):
            self._off_thread.add(run)
        if not namespace or namespace == scope.namespace or metadata is None:
            self._scopes[run] = scope
            return
        name = metadata.get("langgraph_node")
        is_node = name != START and namespace != scope.execution.namespace
        if is_node and parent_scope and parent:
            self._scopes[run] = _Scope(namespace, self._enter(scope, run, parent, metadata))
        else:
            self._scopes[run] = _Scope(namespace, scope.execution, scope.tool)

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **kwargs: Any) -> None:
        if entry := self._executions.pop(run_id.int, None):
            self._leave(*entry, outputs)

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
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
                self._paused.add(execution.namespace)

    def _scope_without_parent(self) -> _Scope:
        recorder, execution = self._running.get() or (self, self.root)
        while execution.began is None and execution.parent:
            execution = execution.parent
        return _Scope(None, execution if recorder is self else self.root)

    def _enter(
        self, scope: _Scope, run: int, graph_run: int, metadata: dict[str, Any]
    ) -> Execution:
        name = metadata["langgraph_node"]
        path: tuple[Any, ...] = metadata.get("langgraph_path") or ("", "")
        is_task = len(path) > 2 and isinstance(path[1], tuple)
        place = (metadata.get("langgraph_step", 0), name, path[1] if type(path[1]) is int else 0)
        parent, namespace = scope.execution, metadata["langgraph_checkpoint_ns"]
        with self._lock:
            invocation = self._invocation(scope, graph_run, path[2] if is_task else None)
            execution = invocation.executions.get(place)
            if execution is None:
                node = f"{parent.step.node}/{name}" if parent.parent else name
                step = Step(node, entries=0, depth=parent.step.depth + 1)
                execution = invocation.executions[place] = Execution(step, parent)
                execution.functional = is_task or metadata.get("langgraph_triggers") == (START,)
                execution.resumed = namespace in self._paused
        if execution.finished_in and execution.finished_in == graph_run:
            return execution  # only its routers, after `Command.PARENT`
        execution.step.entries += 1
        execution.namespace, execution.invoked, execution.error = namespace, 0, None
        execution.thread = None if asyncio._get_running_loop() else threading.get_ident()
        execution.began = perf_counter()
        self._executions[run] = (execution, graph_run)
        self._running.set((self, execution))
        return execution

    def _invocation(self, scope: _Scope, graph_run: int, task: int | None) -> Invocation:
        parent = scope.execution
        key = graph_run if task is None else (parent, task)
        invocation = self._invocations.get(key)
        if invocation is None:
            invocation = self._invocations[key] = parent.next_invocation()
            invocation.task, invocation.tool = task, scope.tool
            invocation.continues = parent is self.root and graph_run in self._resuming
            invocation.threaded = graph_run in self._off_thread
        return invocation

    def _leave(self, execution: Execution, graph_run: int, result: Any) -> None:
        self._stop_clock(execution)
        step = execution.step
        counted = isinstance(result, dict) or not execution.functional
        updates = updates_in(result) if counted else []
        step.written += len(updates)
        step.writes = self._snapshots.of(step.node, updates if counted else [("return", result)])
        step.ended = "returned"
        execution.finished_in = graph_run

    def _stop_clock(self, execution: Execution) -> None:
        if execution.began is not None:
            execution.step.ms += round((perf_counter() - execution.began) * 1e6) / 1000
        execution.began = None

    def _start_call(self, call: Call, run_id: UUID, parent_run_id: UUID | None) -> ToolRun:
        if self.abandoned:
            raise Abandoned
        scope = (
            self._scopes.get(parent_run_id.int if parent_run_id else None)
            or self._scope_without_parent()
        )
        run = self._calls[run_id] = ToolRun(call)
        scope.execution.calls.append(run)
        tool = run if call.kind == "tool" else scope.tool
        self._scopes[run_id.int] = _Scope(scope.namespace, scope.execution, tool)
        return run

    def on_llm_start(
        self,
        serialized: Any,
        prompts: Any,
        *,
        run_id: UUID,
        parent_run_id: UUID | None = None,
        metadata: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        name = (metadata or {}).get("ls_model_name") or (serialized or {}).get("name") or "model"
        outer = self._calls.get(parent_run_id) if parent_run_id else None
        if outer is None or outer.call.kind != "model":  # a model that wraps another is one call
            asked = prompts[0] if prompts else []
            messages = [{"role": "user", "content": asked}] if isinstance(asked, str) else asked
            given = self.transcript.given(messages, kwargs.get("invocation_params") or {})
            self._start_call(Call("model", str(name), given=given), run_id, parent_run_id)

    on_chat_model_start = on_llm_start  # type: ignore[assignment]

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        if (run := self._calls.pop(run_id, None)) is None:
            return
        count_tokens(run.call, response)
        messages = [getattr(each, "message", None) for row in response.generations for each in row]
        if first := next((each for row in response.generations for each in row), None):
            text = {"role": "assistant", "content": first.text}
            run.call.reply = self.transcript.reply(getattr(first, "message", text))
        with self._lock:
            self._replies += 1
            for asked in (call for each in messages for call in getattr(each, "tool_calls", ())):
                self._ranks += 1
                self._asked[asked["id"]] = (self._replies, self._ranks, plain(asked["args"]))

    def on_tool_start(
        self,
        serialized: Any,
        input_str: str,
        *,
        run_id: UUID,
        parent_run_id: UUID | None = None,
        inputs: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        name = (serialized or {}).get("name") or kwargs.get("name") or "tool"
        call = Call("tool", name, plain(input_str if inputs is None else inputs))
        self._match(self._start_call(call, run_id, parent_run_id), kwargs.get("tool_call_id"))
        self.called_tool = True

    def on_tool_end(self, output: Any, *, run_id: UUID, **kwargs: Any) -> None:
        if run := self._calls.pop(run_id, None):
            self._match(run, getattr(output, "tool_call_id", None))
            run.call.result = tool_result(output)

    def _match(self, run: ToolRun, tool_call_id: str | None) -> None:
        """The model's request has the order, and the arguments without injected ones."""
        if tool_call_id in self._asked:
            run.call.batch, run.rank, run.call.args = self._asked[tool_call_id]

    def on_retriever_start(
        self,
        serialized: Any,
        query: str,
        *,
        run_id: UUID,
        parent_run_id: UUID | None = None,
        **kwargs: Any,
    ) -> None:
        call = Call("retriever", kwargs.get("name") or "retriever", plain(query))
        self._start_call(call, run_id, parent_run_id)

    def on_retriever_end(self, documents: Any, *, run_id: UUID, **kwargs: Any) -> None:
        self.on_tool_end(documents, run_id=run_id)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        run = self._calls.pop(run_id, None)
        if run and not isinstance(error, GraphInterrupt | ParentCommand | GeneratorExit):
            run.call.error = plain(describe(error))
            run.call.tokens = 0 if run.call.kind == "model" else None
            self.call_errors.append((error, self._scopes[run_id.int].execution.step.node or None))

    on_llm_error = on_retriever_error = on_tool_error


def _stopped_by(execution: Execution, error: BaseException) -> bool:
    """It raised the error, or was still running when the attempt was given up."""
    cut_short = execution.began or isinstance(execution.error, Abandoned | asyncio.CancelledError)
    return execution.error is error or (isinstance(error, Abandoned) and bool(cut_short))


def _innermost(executions: list[Execution]) -> Execution | None:
    parents = {each.parent for each in executions}
    return next((each for each in executions if each not in parents), None)
