"""A compiled graph as a target, given what the LangGraph server would give it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from langgraph.errors import ParentCommand
from langgraph.pregel import Pregel
from langgraph.types import Command

from ageval.core.cases import Case
from ageval.core.diagnostics import Diagnostic
from ageval.core.errors import Unscored
from ageval.core.records import Structure
from ageval.core.values import safe_copy
from ageval.instrument.following import recording
from ageval.targets.base import Conversation, Ending, Target
from ageval.targets.event_loop import wait_for
from ageval.targets.langgraph.bridging import invoke_bridged, is_targets_fault
from ageval.targets.langgraph.config import DEFAULT_LIMIT, Defaults, by_turn
from ageval.targets.langgraph.coroutines import needs_event_loop, wants_event_loop
from ageval.targets.langgraph.durability import allow_durability
from ageval.targets.langgraph.isolation import own_graph, with_own_graphs
from ageval.targets.langgraph.one_node import with_only, written_in
from ageval.targets.langgraph.state_schema import hidden_fields, state_schema
from ageval.targets.langgraph.topology import (
    has_static_interrupts,
    structure_of,
    wrapped_by,
)

_PREBUILT_LIMIT = 9_999  # which `create_agent` sets on itself, to mean none
_IDS = ("thread_id", "assistant_id", "graph_id")
_TOO_LATE_FOR_LOOP = (
    "part of the target proved to be only async, and starting again on an event loop would repeat "
    "what had run. Make any node `async def`, and it starts there"
)

allow_durability()


class NeedsEventLoop(Unscored):
    """Part of the target proved to be async, and its later attempts start on an event loop."""


class RunnableTarget(Target):
    """Any Runnable. It is invoked synchronously if it can be, since `ainvoke` costs far more."""

    def __init__(self, runnable: Any, defaults: Defaults) -> None:
        self.runnable, self.defaults = runnable, defaults
        self.is_async = needs_event_loop(runnable, served=bool(defaults.served_as))
        self._limit = _own_limit(runnable) or DEFAULT_LIMIT
        self._graph = next(_graphs_in(runnable), None)
        self._hidden = hidden_fields(_graphs_in(runnable))

    def start(self, case: Case) -> Conversation:
        runnable = with_own_graphs(self.runnable, partial(self._wrapped_graph, case))
        if case.resume and runnable is not self.runnable:
            raise Unscored("`resume` cannot reach a wrapped graph. Make the graph the target")
        if case.node or (case.store and not (self._graph or self.defaults.store)):
            name = "node" if case.node else "store"
            raise Unscored(f"`{name}` can reach only a graph. Make the graph itself the target")
        configs = by_turn(self.defaults.config_for(case, self._limit, self._graph), case)
        return Conversation(lambda given: Ending(self._invoke(runnable, given, next(configs))))

    def hidden_fields(self) -> Mapping[str, str]:
        return self._hidden

    def diagnostics(self, case: Case) -> list[Diagnostic]:
        return self.defaults.diagnostics(case, self._graph)

    def _wrapped_graph(self, case: Case, graph: Any) -> Any:
        """Its context is bound to it, since few wrappers would pass one on."""
        own = own_graph(graph, case, case.is_conversation, self.defaults)
        options = self.defaults.context_option(case, graph)
        return own.bind(**options) if options else own

    def _invoke(self, runnable: Any, given: Any, config: Any, **options: Any) -> Any:
        config = self.defaults.for_run(config)
        if self.is_async:
            return wait_for(runnable.ainvoke(given, config, **options))
        try:
            output = invoke_bridged(runnable, given, config, **options)
        except Exception as error:
            self._switch_if_async(error)
            raise
        self._switch_if_async()
        return output

    def _switch_if_async(self, *raised: BaseException) -> None:
        """A call's error counts too, as a `ToolNode` or a middleware may have swallowed it."""
        recorder = recording.get()
        swallowed = [each.error for each in recorder.recoveries.failed] if recorder else []
        for error in filter(wants_event_loop, (*raised, *swallowed)):
            if not is_targets_fault(error, self.runnable):
                self.is_async = True
                raise NeedsEventLoop(_TOO_LATE_FOR_LOOP) from error


class GraphTarget(RunnableTarget):
    """A compiled graph, whose interrupts are given the case's `resume` answers."""

    def __init__(self, graph: Pregel[Any], defaults: Defaults) -> None:
        super().__init__(graph, defaults)
        self._pauses_statically = has_static_interrupts(graph)

    def structure(self) -> Structure:
        return structure_of(self.runnable)

    def input_schema(self) -> dict[str, Any]:
        try:
            return dict(self.runnable.get_input_jsonschema())
        except Exception:  # pydantic cannot describe every state, and no run depends on it
            return state_schema(self.runnable)

    def start(self, case: Case) -> Conversation:
        remembers = bool(case.is_conversation or case.resume or self._pauses_statically)
        graph = with_only(self.runnable, case.node) if case.node else self.runnable
        graph = own_graph(graph, case, remembers, self.defaults)
        config = self.defaults.config_for(case, self._limit, graph)
        # LangGraph would add these itself, to a `ChainMap` that is slow to copy at every step.
        ids = {key: config["configurable"][key] for key in _IDS}
        config["metadata"] = ids | config.get("metadata", {})
        options = self.defaults.context_option(case, graph)
        answers, configs = safe_copy(list(case.resume)), by_turn(config, case)
        if case.node:
            return Conversation(partial(self._send_to_node, graph, config, options, answers))

        def send(given: Any) -> Ending:
            unused, config = len(answers), next(configs)
            output = self._invoke(graph, given, config, **options)
            while answers and (state := graph.get_state(config)).tasks and is_paused(state):
                output = self._invoke(graph, resumption(state, answers), config, **options)
            waiting = graph.get_state(config).next if self._pauses_statically else ()
            return Ending(_without_ids(output), min(waiting, default=None), unused - len(answers))

        return Conversation(send)

    def _send_to_node(
        self, graph: Any, config: Any, options: dict[str, Any], answers: list[Any], given: Any
    ) -> Ending:
        """Only the node's own interrupts are answered, or the next node would run."""
        unused, options = len(answers), options | {"stream_mode": "updates"}
        try:
            chunks = self._invoke(graph, given, config, **options)
            while answers and any(task.interrupts for task in graph.get_state(config).tasks):
                answer = resumption(graph.get_state(config), answers)
                chunks = self._invoke(graph, answer, config, **options)
        except ParentCommand as hand_off:  # of a subgraph's node
            chunks = [{"": hand_off.args[0].update}]
        return Ending(_without_ids(written_in(chunks)), None, unused - len(answers))


def _graphs_in(runnable: Any) -> Iterator[Any]:
    if isinstance(runnable, Pregel):
        yield runnable
    for part in wrapped_by(runnable):
        yield from _graphs_in(part)


def _own_limit(runnable: Any) -> int | None:
    """The recursion limit that the user set on a graph, or on what wraps it."""
    config = getattr(runnable, "config", None)
    limit = config.get("recursion_limit") if isinstance(config, dict) else None
    if config and limit == _PREBUILT_LIMIT and "ls_integration" in config.get("metadata", ()):
        return None
    return limit or max(filter(None, map(_own_limit, wrapped_by(runnable))), default=None)


def is_paused(state: Any) -> bool:
    return bool(state.next or any(task.interrupts for task in state.tasks))


def resumption(state: Any, answers: list[Any]) -> Any:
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
