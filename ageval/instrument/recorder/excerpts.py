"""The calls and steps inside one tool call, as plain data and back.

A replayed effect does not run, so what it did inside is put back into the recorder's tree. The
attempt then counts, checks and compares those calls just as the live one did.

An excerpt is stored in a recording. It mirrors the tree: it has `calls` and `graphs`, a graph has
`steps`, and a step has `calls` and `graphs` again. Its `messages` and `texts` are the parts of the
transcript that those calls refer to.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from ageval.core.records import Call, ModelInput, SharedText, Step, codec
from ageval.core.values import as_list, to_plain
from ageval.instrument.context import current_context, scoped
from ageval.instrument.recorder.handler import Recorder, current_recorder
from ageval.instrument.recorder.tree import (
    UNRANKED,
    CallEntry,
    InvokedGraph,
    NodeExecution,
    Position,
)

Excerpt = dict[str, Any]


@dataclass
class _RestoredSoFar:
    """What was put back for one outer call, which is entered again after each interrupt."""

    calls: list[tuple[NodeExecution, CallEntry]] = field(default_factory=list)
    # Recorded numbers → those of this attempt.
    batches: dict[int | None, int] = field(default_factory=dict)
    ranks: dict[float | None, int] = field(default_factory=dict)


class Excerpts:
    """Captures and restores the excerpts of one attempt, for its cassette."""

    def __init__(self) -> None:
        self._restored: dict[CallEntry | None, _RestoredSoFar] = {}

    @contextmanager
    def capturing(self) -> Iterator[Callable[[], Excerpt | None]]:
        """Yield a function that returns what the recorder heard inside this block, if anything."""
        recorder = current_recorder()
        if recorder is None:
            yield lambda: None
            return
        writer = _ExcerptWriter(recorder)
        with scoped(excerpt_marks=(*current_context().excerpt_marks, writer)):
            yield writer.write

    def restore(self, tool: str, excerpt: Excerpt) -> None:
        """Add an excerpt to the running call of a tool."""
        recorder = current_recorder()
        if recorder is None:
            return
        outer = recorder.running_call(tool)
        first_entry = outer.first if outer and outer.first else outer
        so_far = self._restored.setdefault(first_entry, _RestoredSoFar())
        _ExcerptReader(recorder, excerpt, outer, so_far).read(excerpt, recorder.current_execution())


class _ExcerptWriter:
    """Writes the excerpt of one call. It is also the mark on all that begins inside that call."""

    def __init__(self, recorder: Recorder) -> None:
        self._execution, self._transcript = recorder.current_execution(), recorder.transcript
        self._messages: dict[str, Any] = {}
        self._texts: dict[str, Any] = {}
        self._entries: list[CallEntry] = []  # an entry's index is its number in the excerpt

    def write(self) -> Excerpt | None:
        contents = self._write_contents(self._execution)
        if _is_empty(contents):
            return None
        is_refused = any(entry.call.stub == "refused" for entry in self._entries)
        return contents | {"messages": self._messages, "texts": self._texts, "refused": is_refused}

    def _write_contents(self, execution: NodeExecution) -> Excerpt:
        """Return those of a node's calls and graphs that carry this mark."""
        entries = [entry for entry in tuple(execution.calls) if self in entry.excerpt_marks]
        calls = [self._write_call(entry) for entry in entries]
        graphs = [self._write_graph(invocation) for invocation in tuple(execution.invocations)]
        return {"calls": calls, "graphs": [graph for graph in graphs if graph]}

    def _write_graph(self, invocation: InvokedGraph) -> Excerpt | None:
        executions = tuple(invocation.executions.items())
        steps = [self._write_step(position, execution) for position, execution in executions]
        # A node's retry goes over the invocations of its first entry again, which have no mark.
        if self not in invocation.excerpt_marks and all(map(_is_empty, steps)):
            return None
        tool = self._entries.index(invocation.tool) if invocation.tool in self._entries else None
        return {
            "steps": steps,
            "tool": tool,
            "task": invocation.task,
            "threaded": invocation.threaded,
        }

    def _write_step(self, position: Position, execution: NodeExecution) -> Excerpt:
        step = replace(execution.step, node=execution.step.node.rpartition("/")[2], ms=0.0)
        return {
            "place": list(position),
            "step": to_plain(step),
            "resumed": execution.resumed,
            **self._write_contents(execution),
        }

    def _write_call(self, entry: CallEntry) -> Excerpt:
        self._entries.append(entry)
        call = entry.call
        indexes = [] if call.reply is None else [call.reply]
        if call.given:
            indexes += _message_indexes(call.given)
            self._add_texts(call.given)
        for index in indexes:
            self._messages[str(index)] = self._transcript.messages[index]
        return {
            "number": len(self._entries) - 1,
            "call": {key: value for key, value in to_plain(call).items() if key != "reused"},
            "rank": None if call.batch is None else entry.rank,
            "paused": entry.paused,
            "resumed": entry.first is not None,
        }

    def _add_texts(self, model_input: ModelInput) -> None:
        texts = self._transcript.texts
        tool_names = as_list(texts[model_input.tools].value) if model_input.tools else []
        for name in (
            model_input.instructions,
            model_input.settings,
            model_input.tools,
            *tool_names,
        ):
            if name:
                self._texts[name] = texts[name].value


class _ExcerptReader:
    """Puts one excerpt back, with the numbers that its parts have in this attempt."""

    def __init__(
        self, recorder: Recorder, excerpt: Excerpt, outer: CallEntry | None, so_far: _RestoredSoFar
    ) -> None:
        self._transcript, self._messages = recorder.transcript, excerpt["messages"]
        self._outer, self._so_far = outer, so_far
        self._before_pause = list(so_far.calls)
        self._entries: dict[int | None, CallEntry] = {}  # by their numbers in the excerpt
        for name, value in excerpt["texts"].items():
            self._transcript.texts[name] = SharedText(name, value)
        self._renumber_asked_calls(recorder, excerpt)

    def read(self, contents: Excerpt, execution: NodeExecution) -> None:
        """Add the calls and graphs of an excerpt, or of one of its steps, to a node."""
        for call in contents["calls"]:
            self._read_call(call, execution)
        for graph in contents["graphs"]:
            invocation = execution.next_invocation()
            invocation.task, invocation.threaded = graph["task"], graph["threaded"]
            invocation.tool = self._entries.get(graph["tool"], self._outer)
            for step in graph["steps"]:
                self.read(step, _read_step(step, invocation, execution))

    def _renumber_asked_calls(self, recorder: Recorder, excerpt: Excerpt) -> None:
        """Reserve a batch and a rank in this attempt for each recorded one that has none yet."""
        so_far = self._so_far
        asked = [data for data in _all_calls(excerpt) if data["rank"] is not None]
        batches = sorted({data["call"]["batch"] for data in asked} - so_far.batches.keys())
        ranks = sorted({data["rank"] for data in asked} - so_far.ranks.keys())
        last_batch, last_rank = recorder.reserve(len(batches), len(ranks))
        so_far.batches |= {old: new for new, old in enumerate(batches, last_batch + 1)}
        so_far.ranks |= {old: new for new, old in enumerate(ranks, last_rank + 1)}

    def _read_call(self, data: Excerpt, execution: NodeExecution) -> None:
        call: Call = codec(Call).validate_python(data["call"])
        call.batch = self._so_far.batches.get(call.batch)
        if call.kind == "model":
            call.reused = "recorded"
        if call.given:
            messages = [self._messages[str(index)] for index in _message_indexes(call.given)]
            call.given.history = self._transcript.add_input(messages, {}).history
        if call.reply is not None:
            call.reply = self._transcript.add_reply(self._messages[str(call.reply)])
        if data["resumed"]:
            self._remove_paused_entry(call)
        rank = self._so_far.ranks.get(data["rank"], UNRANKED)
        entry = self._entries[data["number"]] = CallEntry(call, rank, paused=data["paused"])
        execution.calls.append(entry)
        self._so_far.calls.append((execution, entry))

    def _remove_paused_entry(self, call: Call) -> None:
        """Remove a call's entry from before an interrupt. Entered again, it is still one call."""
        namesakes = [(node, old) for node, old in self._before_pause if old.call.name == call.name]
        if not namesakes:
            return
        with_same_arguments = [(node, old) for node, old in namesakes if old.call.args == call.args]
        execution, entry = (with_same_arguments or namesakes)[0]
        execution.calls.remove(entry)
        self._before_pause.remove((execution, entry))
        self._so_far.calls.remove((execution, entry))


def _read_step(data: Excerpt, invocation: InvokedGraph, parent: NodeExecution) -> NodeExecution:
    """Add a step to an invocation, and return its execution."""
    step: Step = codec(Step).validate_python(data["step"])
    step.depth = parent.step.depth + 1
    if parent.parent:
        step.node = f"{parent.step.node}/{step.node}"
    execution = invocation.executions.setdefault(tuple(data["place"]), NodeExecution(step, parent))
    execution.step, execution.resumed, execution.invoked = step, data["resumed"], 0
    return execution


def _message_indexes(model_input: ModelInput) -> Iterator[int]:
    for start, stop in model_input.history:
        yield from range(start, stop)


def _is_empty(contents: Excerpt) -> bool:
    return not (contents["calls"] or contents["graphs"])


def _all_calls(contents: Excerpt) -> Iterator[Excerpt]:
    yield from contents["calls"]
    for graph in contents["graphs"]:
        for step in graph["steps"]:
            yield from _all_calls(step)
