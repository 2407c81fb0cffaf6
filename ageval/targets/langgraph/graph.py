"""A compiled graph as a target, given what the LangGraph server would give it."""

from __future__ import annotations

import inspect
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

from langgraph.pregel import Pregel
from langgraph.types import Command

from ageval.cases import Case
from ageval.compat import default_recursion_limit
from ageval.errors import Unscored
from ageval.recorder.handler import recording
from ageval.records import Structure
from ageval.targets.base import Conversation, Ending, Target
from ageval.targets.event_loop import wait_for
from ageval.targets.langgraph.isolation import own_graph, with_own_graphs
from ageval.targets.langgraph.state_schema import state_schema
from ageval.targets.langgraph.topology import (
    has_static_interrupts,
    needs_event_loop,
    structure_of,
    wrapped_by,
)
from ageval.values import fresh

RECURSION_LIMIT = 250
_PREBUILT_LIMIT = 9_999  # which `create_agent` sets on itself, to mean none
_TAKES_CONTEXT = "context" in inspect.signature(Pregel.invoke).parameters
_ONLY_ASYNC = re.compile(r"No synchronous function|support sync invocation|Synchronous implem|"
                         r"Cannot invoke a coroutine function synchronously")  # fmt: skip


# Never above LangGraph's own, or a case could pass here and hit the limit in production.
DEFAULT_LIMIT = min(default_recursion_limit(), RECURSION_LIMIT)


class NeedsEventLoop(Exception):
    """Part of the target proved to be async. It has switched over: make the attempt again."""

    tools: Sequence[str] = ()  # those that had run by then


@dataclass(frozen=True)
class Defaults:
    """A target's config and context, into which each case's are merged."""

    config: dict[str, Any] = field(default_factory=dict)
    context: dict[str, Any] = field(default_factory=dict)

    def config_for(self, case: Case, limit: int = DEFAULT_LIMIT) -> Any:
        config: Any = {"recursion_limit": limit, "configurable": {"thread_id": str(uuid4())}}
        for given in filter(None, (self.config, case.config)):
            for key, value in fresh(given).items():
                both = isinstance(value, dict) and isinstance(config.get(key), dict)
                config[key] = config[key] | value if both else value
        if not _TAKES_CONTEXT:
            config["configurable"] |= self.context_for(case)
        return config

    def context_for(self, case: Case) -> dict[str, Any]:
        context: dict[str, Any] = fresh(self.context | (case.context or {}))
        return context


class RunnableTarget(Target):
    """Any Runnable. It is invoked synchronously if it can be, since `ainvoke` costs far more."""

    def __init__(self, runnable: Any, defaults: Defaults) -> None:
        self.runnable, self.defaults = runnable, defaults
        self.is_async = needs_event_loop(runnable)
        self._limit = _own_limit(runnable) or DEFAULT_LIMIT

    def start(self, case: Case) -> Conversation:
        runnable = with_own_graphs(self.runnable, remembers=bool(case.turns))
        if case.resume and runnable is not self.runnable:
            raise Unscored("`resume` cannot reach a wrapped graph. Make the graph the target")
        config = self.defaults.config_for(case, self._limit)
        return Conversation(lambda given: Ending(self._invoke(runnable, given, config)))

    def _invoke(self, runnable: Any, given: Any, config: Any, **options: Any) -> Any:
        if self.is_async:
            return wait_for(runnable.ainvoke(given, config, **options))
        try:
            return runnable.invoke(given, config, **options)
        except (TypeError, NotImplementedError) as error:
            if not _ONLY_ASYNC.search(str(error)):
                raise
            self.is_async = True
            raise NeedsEventLoop from error


class GraphTarget(RunnableTarget):
    """A compiled graph, whose interrupts are given the case's `resume` answers."""

    def __init__(self, graph: Pregel[Any], defaults: Defaults) -> None:
        super().__init__(graph, defaults)
        self._pauses_statically = has_static_interrupts(graph)
        self._context_schema = getattr(graph, "context_schema", None)

    def structure(self) -> Structure:
        return structure_of(self.runnable)

    def input_schema(self) -> dict[str, Any]:
        try:
            return dict(self.runnable.get_input_jsonschema())
        except Exception:  # pydantic cannot describe every state, and no run depends on it
            return state_schema(self.runnable)

    def start(self, case: Case) -> Conversation:
        graph = own_graph(self.runnable, bool(case.turns or case.resume or self._pauses_statically))
        config = self.defaults.config_for(case, self._limit)
        # LangGraph would add this itself, to a `ChainMap` that is slow to copy at every step.
        thread = {"thread_id": config["configurable"].get("thread_id")}
        config["metadata"] = thread | config.get("metadata", {})
        options = self._context_option(case)
        answers = fresh(list(case.resume))

        def send(given: Any) -> Ending:
            unused = len(answers)
            output = self._invoke(graph, given, config, **options)
            while answers and (state := graph.get_state(config)).tasks and _is_paused(state):
                output = self._invoke(graph, _resume(state, answers), config, **options)
            waiting = graph.get_state(config).next if self._pauses_statically else ()
            return Ending(_without_ids(output), min(waiting, default=None), unused - len(answers))

        return Conversation(send)

    def _context_option(self, case: Case) -> dict[str, Any]:
        if not _TAKES_CONTEXT:
            return {}
        if context := self.defaults.context_for(case):
            return {"context": context}
        try:  # as on the server, a context whose fields all have defaults is never None
            return {"context": self._context_schema()} if self._context_schema else {}
        except (TypeError, ValueError):
            return {}


def _own_limit(runnable: Any) -> int | None:
    """The recursion limit that the user set on a graph, or on what wraps it."""
    config = getattr(runnable, "config", None)
    limit = config.get("recursion_limit") if isinstance(config, dict) else None
    if config and limit == _PREBUILT_LIMIT and "ls_integration" in config.get("metadata", ()):
        return None
    return limit or max(filter(None, map(_own_limit, wrapped_by(runnable))), default=None)


def _is_paused(state: Any) -> bool:
    return bool(state.next or any(task.interrupts for task in state.tasks))


def _resume(state: Any, answers: list[Any]) -> Any:
    """Take the answers that the waiting interrupts need, in the order of the path."""
    tasks = sorted((task for task in state.tasks if task.result is None), key=lambda t: t.name)
    waiting = [(task, interrupt) for task in tasks for interrupt in task.interrupts]
    waiting = waiting or [(task, each) for task in state.tasks for each in task.interrupts]
    if not waiting:  # `interrupt_before` and `interrupt_after` ask nothing: any answer goes on
        answers.pop(0)
        return None
    if hasattr(waiting[0][1], "id"):
        ids = _in_path_order([each.id for _, each in waiting])
        return Command(resume={each: answers.pop(0) for each in ids[: len(answers)]})
    answer = answers.pop(0)
    # LangGraph 0.2 takes a false answer only when it is addressed to its task, in the top graph.
    if not answer and len(waiting[0][1].ns or ()) > 1:
        raise Unscored(f"this LangGraph cannot resume a subgraph with {answer!r}. Upgrade it")
    return Command(resume=answer or {waiting[0][0].id: answer})


def _in_path_order(ids: list[str]) -> list[str]:
    """A subgraph lists its interrupts as its nodes happened to end. The recorder saw where."""
    recorder = recording.get()
    path = [each.id for each in recorder.interrupts()] if recorder else []
    return sorted(ids, key=lambda each: path.index(each) if each in path else len(path))


def _without_ids(output: Any) -> Any:
    if not isinstance(output, dict) or "__interrupt__" not in output:
        return output
    return output | {"__interrupt__": [each.value for each in output["__interrupt__"]]}
