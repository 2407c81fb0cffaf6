"""The half of the recorder that hears calls to models, tools and retrievers."""

import threading
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.outputs import LLMResult
from langgraph.errors import GraphInterrupt, ParentCommand

from ageval.errors import describe
from ageval.recorder.snapshots import count_tokens, tool_result
from ageval.recorder.transcript import Transcript
from ageval.recorder.tree import Execution, Scope, ToolRun
from ageval.records import Call, Step
from ageval.values import plain


class Abandoned(BaseException):
    """Stops an attempt that was given up, so that it calls no more tools. No `except` eats it."""


class CallListener(BaseCallbackHandler):
    """A listener that files each call under the node execution in which it was made."""

    run_inline = True  # or events lose their order
    raise_error = True  # or our own faults are hidden
    ignore_chain = False  # read at every event, and a property in the base class

    # The node that is running. It places the runs that have lost their parent, as happens when
    # a node passes callbacks of its own, or passes no config in async code on Python 3.10.
    _running: ContextVar[tuple["CallListener", Execution] | None] = ContextVar(
        "running", default=None
    )

    def __init__(self) -> None:
        self.root = Execution(Step("", depth=-1), began=0.0)
        self.call_errors: list[tuple[BaseException, str | None]] = []  # with the node
        self.transcript = Transcript()
        self.called_tool = False
        self.abandoned = False
        # Runs go by their ids' numbers: hashing a `UUID` is a call into Python.
        self._scopes: dict[int | None, Scope] = {}
        self._calls: dict[UUID, ToolRun] = {}
        self._asked: dict[str, tuple[int, int, Any]] = {}  # tool call id → reply, rank, arguments
        self._replies = self._ranks = 0
        self._lock = threading.Lock()

    def _scope_without_parent(self) -> Scope:
        recorder, execution = self._running.get() or (self, self.root)
        while execution.began is None and execution.parent:
            execution = execution.parent
        return Scope(None, execution if recorder is self else self.root)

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
        self._scopes[run_id.int] = Scope(scope.namespace, scope.execution, tool)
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
