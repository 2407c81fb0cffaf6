"""The half of the recorder that hears calls to models, tools and retrievers."""

import threading
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from langchain_core.outputs import LLMResult
from langgraph.errors import GraphInterrupt, ParentCommand

from ageval.core.compat import current_config, starting_tool
from ageval.core.errors import describe_error
from ageval.core.records import UNSEEN_MODEL, Call, Step
from ageval.core.tools import is_known_read_only
from ageval.core.values import to_plain
from ageval.instrument.context import Abandoned, current_context, note_if_borrowed, update_context
from ageval.instrument.hosted import hosted_calls
from ageval.instrument.recorder.asked import AskedCalls, requests_in
from ageval.instrument.recorder.recovery import Placed, Recoveries, nodes_around, question_of
from ageval.instrument.recorder.schemas import note_schema
from ageval.instrument.recorder.snapshots import count_tokens, tool_result
from ageval.instrument.recorder.transcript import Transcript
from ageval.instrument.recorder.tree import Execution, Scope, ToolRun
from ageval.instrument.recorder.unattributed import note_unattributed


class CallListener(BaseCallbackHandler):
    """A listener that files each call under the node execution in which it was made."""

    run_inline = True  # or events lose their order
    raise_error = True  # or our own faults are hidden
    ignore_chain = False  # read at every event, and a property in the base class

    def __init__(self) -> None:
        self.root = Execution(Step("", depth=-1), began=0.0)
        self.recoveries = Recoveries(self._place)
        self.transcript = Transcript()
        self.called_tool = False
        self.abandoned = False
        self.is_over = False  # its attempt has ended, and what it hears now is lost
        # Runs go by their ids' numbers: hashing a `UUID` is a call into Python.
        self._scopes: dict[int | None, Scope] = {}
        self._parents: dict[int, int | None] = {}
        self._names: dict[int, Any] = {}  # of the runs inside nodes, some of which are graphs
        self._fallbacks: set[int] = set()  # the runs of `with_fallbacks`
        self._threaded: set[int | None] = set()  # the runs that are seen only through a loan
        self._calls: dict[UUID, ToolRun] = {}
        self._asked = AskedCalls()
        self._paused: dict[str, Execution] = {}  # by namespace, which a resumed one shares
        self._lock = threading.Lock()

    def _running_node(self) -> Any:
        return current_context().running_node

    def _set_running_node(self, execution: Execution) -> None:
        update_context(running_node=(self, execution))

    def _scope_without_parent(self) -> Scope:
        recorder, execution = self._running_node() or (self, self.root)
        while execution.began is None and execution.parent:
            execution = execution.parent
        return Scope(None, execution if recorder is self else self.root)

    def knows(self, run_id: UUID) -> bool:
        return run_id.int in self._scopes

    def _scope_under(self, parent_run_id: UUID | None) -> Scope:
        parent = parent_run_id.int if parent_run_id else None
        return self._scopes.get(parent) or self._scope_without_parent()

    def node_under(self, run_id: UUID | None) -> str:
        """The node in which a run is, or "" outside any."""
        return self._scope_under(run_id).execution.step.node

    def execution_here(self) -> Execution:
        """Return the node execution in which the calling code runs."""
        run_id = getattr(current_config().get("callbacks"), "parent_run_id", None)
        return self._scope_under(run_id).execution

    def reserve(self, batches: int, ranks: int) -> tuple[int, int]:
        """Set numbers aside for replayed calls. See `AskedCalls.reserve`."""
        with self._lock:
            return self._asked.reserve(batches, ranks)

    def _start_call(self, call: Call, run_id: UUID, parent_run_id: UUID | None) -> ToolRun:
        if self.abandoned:
            raise Abandoned
        scope = self._scope_under(parent_run_id)
        run = self._calls[run_id] = ToolRun(call)
        scope.execution.calls.append(run)
        tool = run if call.kind == "tool" else scope.tool
        self._scopes[run_id.int] = Scope(scope.namespace, scope.execution, tool)
        self._note_parent(run_id.int, parent_run_id.int if parent_run_id else None)
        call.threaded = run_id.int in self._threaded
        if self.is_over:
            note_unattributed(UNSEEN_MODEL if call.kind == "model" else call.name)
        self.recoveries.began(run_id.int, call)
        return run

    def _note_parent(self, run: int, parent: int | None) -> None:
        """Some versions of `with_fallbacks` report its choices as its siblings."""
        if self._fallbacks:
            around = getattr(current_config().get("callbacks"), "parent_run_id", None)
            if around and around.int in self._fallbacks and self._parents[around.int] == parent:
                parent = around.int
        self._parents[run] = parent
        if parent in self._threaded if parent in self._scopes else note_if_borrowed():
            self._threaded.add(run)

    def _place(self, run: int, call: Call) -> Placed:
        entries = {each: each.step.entries for each in nodes_around(self._scopes[run].execution)}
        runs = {run: ""}
        while (parent := self._parents.get(run)) and parent not in runs:
            run, runs[parent] = parent, self._names.get(parent) or ""
        return Placed(call, question_of(call, self.transcript), runs, entries)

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

    def on_direct_start(self, call: Call, run_id: UUID, parent_run_id: UUID | None) -> None:
        """A call by another client. Its retry replaces it, as LangChain's retries are not seen."""
        self._start_call(call, run_id, parent_run_id)
        runs = self._scopes[run_id.int].execution.calls
        with self._lock:
            failed = (run for run in runs if run.call.direct and run.call.error)
            if tried := next((run for run in failed if run.call.given == call.given), None):
                runs.remove(tried)
                self.recoveries.forget(tried.call)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        if (run := self._calls.pop(run_id, None)) is None:
            return
        self.recoveries.returned(run_id.int)
        count_tokens(run.call, response)
        messages = [getattr(each, "message", None) for row in response.generations for each in row]
        if first := next((each for row in response.generations for each in row), None):
            text = {"role": "assistant", "content": first.text}
            run.call.reply = self.transcript.reply(getattr(first, "message", text))
        scope = self._scopes[run_id.int]
        for message in messages:
            self.on_hosted_calls(hosted_calls(message), run_id)
            if asked := requests_in(message):
                with self._lock:
                    self._asked.add(asked, scope.execution, scope.tool)

    def on_hosted_calls(self, calls: list[Call], run_id: UUID) -> None:
        """The provider ran these tools during a model's call."""
        self._scopes[run_id.int].execution.calls.extend(map(ToolRun, calls))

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
        call = Call("tool", name, to_plain(input_str if inputs is None else inputs))
        if (tool := starting_tool()) is not None:
            call.read_only = is_known_read_only(tool)
            note_schema(call, tool)
        scope, call_id = self._scope_under(parent_run_id), kwargs.get("tool_call_id")
        run = self._start_call(call, run_id, parent_run_id)
        run.inputs, self.called_tool = call.args, True
        with self._lock:
            asked = self._asked.claim(call, call_id, scope.tool)
            earlier = self._take_over(run, scope.execution) if scope.execution.resumed else None
        call.nested = earlier.call.nested if earlier else scope.tool is not None and not asked
        self._match(run, call_id)

    def _take_over(self, run: ToolRun, execution: Execution) -> ToolRun | None:
        """A resumed node starts again, and enters its tools again. Each is still one call."""
        calls = self._paused[execution.namespace].calls
        namesakes = [each for each in calls if each.call.name == run.call.name and each is not run]
        same = [each for each in namesakes if each.inputs == run.inputs]
        earlier = next(iter(same or [each for each in namesakes if each.paused]), None)
        if earlier:
            calls.remove(earlier)
            run.first = earlier.first or earlier
            had_ended = not (earlier.paused or earlier.call.error or earlier.call.failed)
            run.call.repeats = earlier.call.repeats + had_ended
        return earlier

    def running_call(self, name: str) -> ToolRun | None:
        """The call that a link is in. A retriever has no config to say so, and is the latest."""
        run_id: Any = getattr(current_config().get("callbacks"), "parent_run_id", None)
        runs = (self._calls.get(run_id), *reversed(list(self._calls.values())))
        own = (run for run in runs if run and run.call.kind != "model" and not run.call.stub)
        return next((run for run in own if run.call.name == name), None)

    def on_handled_tool_error(self, error: BaseException, run_id: UUID) -> None:
        """The tool goes on to return the error's text, which may hide an outage."""
        if run := self._calls.get(run_id):
            run.call.failed = True
            self.recoveries.raised(run_id.int, run.call, error)

    def on_tool_end(self, output: Any, *, run_id: UUID, **kwargs: Any) -> None:
        if run := self._calls.pop(run_id, None):
            if run.call.batch is None:
                self._match(run, getattr(output, "tool_call_id", None))
            run.call.result = tool_result(output)
            if getattr(output, "status", None) == "error":  # a tool that handled its own failure
                run.call.failed = True
            else:
                self.recoveries.returned(run_id.int)

    def _match(self, run: ToolRun, call_id: str | None) -> None:
        """The model's request has the order, and the arguments without injected ones."""
        if call_id is None or (request := self._asked.known.get(call_id)) is None:
            return
        run.call.batch, run.rank = request.batch, request.rank
        # A reviewer or a middleware may have edited them, and the call is what ran.
        given = run.inputs if isinstance(run.inputs, dict) else request.args
        if all(key in given and given[key] == value for key, value in request.args.items()):
            run.call.args = request.args

    def _read_messages(self, execution: Execution, updates: list[tuple[str, Any]]) -> None:
        """Find the tool calls that show only in what a node wrote."""
        for _, value in updates:
            last = value[-1] if type(value) is list and value else value
            if type(last) is AIMessage and (asked := requests_in(last)):
                self._note_asked(execution, asked)
            if self._asked.open:
                self._note_answered(execution, value)

    def _note_asked(self, execution: Execution, calls: list[Any]) -> None:
        with self._lock:
            if new := [call for call in calls if call["id"] not in self._asked.known]:
                self._asked.add(new, execution, None)
                asked = (Call("tool", call["name"], to_plain(call["args"])) for call in new)
                execution.step.asked += tuple(asked)

    def _note_answered(self, execution: Execution, written: Any) -> None:
        with self._lock:
            answers = list(self._asked.answered_in(written))
        if execution.prebuilt or self._paused_after_asking(execution):
            return  # it confirms structured output, or passes on what a person said
        for asked, result in answers:
            call = Call(
                "tool", asked.name, asked.args, result, batch=asked.batch, ran_as="function"
            )
            execution.calls.append(ToolRun(call, asked.rank))
            self.called_tool = True

    def _paused_after_asking(self, execution: Execution) -> bool:
        """A resumed node asks its model again, and the interrupt between is then silent."""
        earlier = self._paused[execution.namespace].calls if execution.resumed else ()
        return any(run.call.kind == "model" for run in earlier)

    def note_stored(self, namespace: tuple[str, ...], key: str, value: Any) -> None:
        """The running node put an item in the store, or deleted one if `value` is None."""
        execution = self._scope_without_parent().execution
        item = to_plain({"namespace": namespace, "key": key, "value": value})
        with self._lock:
            execution.stored = execution.stored or {}
            execution.stored[namespace, key] = item

    def on_retriever_start(
        self,
        serialized: Any,
        query: str,
        *,
        run_id: UUID,
        parent_run_id: UUID | None = None,
        **kwargs: Any,
    ) -> None:
        call = Call("retriever", kwargs.get("name") or "retriever", to_plain(query))
        self._start_call(call, run_id, parent_run_id)

    def on_retriever_end(self, documents: Any, *, run_id: UUID, **kwargs: Any) -> None:
        self.on_tool_end(documents, run_id=run_id)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        run = self._calls.pop(run_id, None)
        if run and isinstance(error, GraphInterrupt):
            run.paused = True
        elif run and not isinstance(error, ParentCommand | GeneratorExit):
            run.call.error = to_plain(describe_error(error))
            run.call.tokens = 0 if run.call.kind == "model" else None
            self.recoveries.raised(run_id.int, run.call, error)

    on_llm_error = on_retriever_error = on_tool_error
