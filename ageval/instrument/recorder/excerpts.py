"""The calls and steps inside one tool call, as plain data and back.

A replayed effect does not run, so what it did inside is put back into the recorder's tree. The
attempt then counts, checks and compares those calls just as the live one did.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from ageval.core.records import Call, ModelInput, SharedText, Step, codec
from ageval.core.values import as_list, to_plain
from ageval.instrument.context import current_context, scoped
from ageval.instrument.recorder.handler import Recorder, current_recorder
from ageval.instrument.recorder.tree import Execution, Invocation, ToolRun

Excerpt = dict[str, Any]


@dataclass
class _Restored:
    """What was put back for one outer call, which is entered again after each interrupt."""

    calls: list[tuple[Execution, ToolRun]] = field(default_factory=list)
    # Recorded numbers → those of this attempt.
    batches: dict[int | None, int] = field(default_factory=dict)
    ranks: dict[float | None, int] = field(default_factory=dict)


class Excerpts:
    """The excerpts of one attempt."""

    def __init__(self) -> None:
        self._restored: dict[ToolRun | None, _Restored] = {}

    @contextmanager
    def capturing(self) -> Iterator[Callable[[], Excerpt | None]]:
        """Yield a function that returns what was heard inside this block, if anything."""
        if (recorder := current_recorder()) is None:
            yield lambda: None
            return
        writer = _Writer(recorder)
        with scoped(excerpt_marks=(*current_context().excerpt_marks, writer)):
            yield writer.excerpt

    def restore(self, tool: str, excerpt: Excerpt) -> None:
        """Add an excerpt to the running call of a tool."""
        if recorder := current_recorder():
            outer = recorder.running_call(tool)
            earlier = self._restored.setdefault(outer and (outer.first or outer), _Restored())
            _Reader(recorder, excerpt, outer, earlier).read(excerpt, recorder.execution_here())


class _Writer:
    """The excerpt of one call. It is also the mark on all that begins inside that call."""

    def __init__(self, recorder: Recorder) -> None:
        self._execution, self._transcript = recorder.execution_here(), recorder.transcript
        self._messages: dict[str, Any] = {}
        self._texts: dict[str, Any] = {}
        self._runs: list[ToolRun] = []

    def excerpt(self) -> Excerpt | None:
        found = self._inside(self._execution)
        if not (found["calls"] or found["graphs"]):
            return None
        is_refused = any(run.call.stub == "refused" for run in self._runs)
        return found | {"messages": self._messages, "texts": self._texts, "refused": is_refused}

    def _inside(self, execution: Execution) -> Excerpt:
        calls = [self._call(run) for run in tuple(execution.calls) if self in run.inside]
        graphs = filter(None, map(self._graph, tuple(execution.invocations)))
        return {"calls": calls, "graphs": list(graphs)}

    def _graph(self, invocation: Invocation) -> Excerpt | None:
        steps = [self._step(*each) for each in tuple(invocation.executions.items())]
        # A node's retry goes over the invocations of its first entry again.
        if self not in invocation.inside and not any(e["calls"] or e["graphs"] for e in steps):
            return None
        tool = self._runs.index(invocation.tool) if invocation.tool in self._runs else None
        return {
            "steps": steps,
            "tool": tool,
            "task": invocation.task,
            "threaded": invocation.threaded,
        }

    def _step(self, place: Any, execution: Execution) -> Excerpt:
        inside = self._inside(execution)
        step = replace(execution.step, node=execution.step.node.rpartition("/")[2], ms=0.0)
        return {
            "place": list(place),
            "step": to_plain(step),
            "resumed": execution.resumed,
            **inside,
        }

    def _call(self, run: ToolRun) -> Excerpt:
        self._runs.append(run)
        call = run.call
        numbers = [] if call.reply is None else [call.reply]
        if given := call.given:
            numbers += (number for start, stop in given.history for number in range(start, stop))
            self._add_texts(given)
        self._messages |= {str(number): self._transcript.messages[number] for number in numbers}
        rank = run.rank if call.batch is not None else None
        return {
            "number": len(self._runs) - 1,
            "call": to_plain(call),
            "rank": rank,
            "paused": run.paused,
            "resumed": run.first is not None,
        }

    def _add_texts(self, given: ModelInput) -> None:
        texts = self._transcript.texts
        tools = as_list(texts[given.tools].value) if given.tools else []
        for name in filter(None, (given.instructions, given.settings, given.tools, *tools)):
            self._texts[name] = texts[name].value


class _Reader:
    """Puts one excerpt back, with the numbers that it has in this attempt."""

    def __init__(
        self,
        recorder: Recorder,
        excerpt: Excerpt,
        outer: ToolRun | None,
        earlier: _Restored,
    ) -> None:
        self._transcript, self._messages = recorder.transcript, excerpt["messages"]
        self._outer, self._earlier = outer, earlier.calls
        self._batches, self._ranks = earlier.batches, earlier.ranks
        self._before_pause = list(earlier.calls)
        self._runs: dict[int | None, ToolRun] = {}
        self._transcript.texts |= {
            name: SharedText(name, v) for name, v in excerpt["texts"].items()
        }
        asked = [each for each in _calls_in(excerpt) if each["rank"] is not None]
        batches = sorted({each["call"]["batch"] for each in asked} - self._batches.keys())
        ranks = sorted({each["rank"] for each in asked} - self._ranks.keys())
        last_batch, last_rank = recorder.reserve(len(batches), len(ranks))
        self._batches |= {old: new for new, old in enumerate(batches, last_batch + 1)}
        self._ranks |= {old: new for new, old in enumerate(ranks, last_rank + 1)}

    def read(self, data: Excerpt, execution: Execution) -> None:
        for each in data["calls"]:
            self._add_call(each, execution)
        for graph in data["graphs"]:
            invocation = execution.next_invocation()
            invocation.task, invocation.threaded = graph["task"], graph["threaded"]
            invocation.tool = self._runs.get(graph["tool"], self._outer)
            for each in graph["steps"]:
                self.read(each, _add_step(each, invocation, execution))

    def _add_call(self, data: Excerpt, execution: Execution) -> None:
        call: Call = codec(Call).validate_python(data["call"])
        call.batch = self._batches.get(call.batch)
        if given := call.given:
            numbers = (number for start, stop in given.history for number in range(start, stop))
            messages = [self._messages[str(number)] for number in numbers]
            given.history = self._transcript.given(messages, {}).history
        if call.reply is not None:
            call.reply = self._transcript.reply(self._messages[str(call.reply)])
        run = ToolRun(call, self._ranks.get(data["rank"], float("inf")), paused=data["paused"])
        if data["resumed"]:
            self._take_over(call)
        execution.calls.append(run)
        self._runs[data["number"]] = run
        self._earlier.append((execution, run))

    def _take_over(self, call: Call) -> None:
        """A tool that is entered again after an interrupt is still one call."""
        namesakes = [each for each in self._before_pause if each[1].call.name == call.name]
        alike = [each for each in namesakes if each[1].call.args == call.args]
        for execution, run in (alike or namesakes)[:1]:
            execution.calls.remove(run)
            self._before_pause.remove((execution, run))
            self._earlier.remove((execution, run))


def _add_step(data: Excerpt, invocation: Invocation, parent: Execution) -> Execution:
    step: Step = codec(Step).validate_python(data["step"])
    step.depth = parent.step.depth + 1
    if parent.parent:
        step.node = f"{parent.step.node}/{step.node}"
    execution = invocation.executions.setdefault(tuple(data["place"]), Execution(step, parent))
    execution.step, execution.resumed, execution.invoked = step, data["resumed"], 0
    return execution


def _calls_in(data: Excerpt) -> Iterator[Excerpt]:
    yield from data["calls"]
    for graph in data["graphs"]:
        for step in graph["steps"]:
            yield from _calls_in(step)
