"""Rebuilding a thread from spans: first the invocations of the graph, and from those the turns.

A turn is one invocation with an input, followed by those that answer its interrupts.
"""

import ast
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise
from operator import attrgetter
from typing import Any

from ageval.core.values import as_list, canonical_json
from ageval.datasets.harvest.messages import (
    REJECTION,
    CallTracker,
    Message,
    find_messages,
    parse_message,
    tool_requests,
    update_for_stub,
)
from ageval.datasets.harvest.spans import KeylessInput, TraceSpan, merge_records
from ageval.datasets.harvest.threads import (
    ObservedCall,
    ThreadTurn,
    TrafficThread,
    UnusableThread,
    error_class_name,
    parse_handled_error,
)


@dataclass(slots=True)
class TracedInvocation:
    """One call of the outermost graph: with an input, or with the answer to an interrupt."""

    root: TraceSpan
    is_complete: bool = True  # no span of it is known to be missing

    @property
    def steps(self) -> list[int]:
        """The numbers of its supersteps, which go on through a thread. Empty if no node is seen."""
        return sorted({child.step for child in self.root.children if child.namespace})

    @property
    def starts_thread(self) -> bool:
        """Whether it began with no checkpoint."""
        steps = self.steps
        return bool(steps) and steps[0] <= 1 and not _is_resume(self.root.input)


def find_invocations(spans: Iterable[TraceSpan]) -> list[TracedInvocation]:
    """Link the spans of one trace into trees, and return the calls of a graph among them."""
    by_id: dict[str, TraceSpan] = {}
    for span in spans:  # exports may overlap, and a run's start and end may come apart
        by_id[span.id] = merge_records(by_id[span.id], span) if span.id in by_id else span
    lacks_starts = any(span.is_update for span in by_id.values())
    tops = []
    for span in sorted(by_id.values(), key=attrgetter("step", "start")):
        if span.parent in by_id:
            by_id[span.parent].children.append(span)
        else:
            tops.append(span)
    graphs: list[TraceSpan] = []
    orphans = []  # spans in a node whose parents are missing
    for top in tops:
        if top.namespace:
            orphans.append(top)
        else:
            graphs.extend(_find_graph_spans(top))
    # An export of root runs alone shows no nodes.
    childless = [top for top in tops if not top.parent and top.kind == "chain" and top.input]
    roots = graphs or orphans[:1] or childless[:1]
    return [TracedInvocation(root, is_complete=not (orphans or lacks_starts)) for root in roots]


def _find_graph_spans(span: TraceSpan) -> Iterator[TraceSpan]:
    """Yield the outermost graphs. A request's span, or a user's function, may be around them."""
    if any(child.namespace for child in span.children):
        yield span
    else:
        for child in span.children:
            yield from _find_graph_spans(child)


# What a graph was called with: an input, or a `Command` that resumes it

_INTERRUPT_ID = re.compile(r"[0-9a-f]{32}")
_COMMAND_REPR = re.compile(r"Command\(resume=(.*)\)", re.DOTALL)


def _is_resume(given: Any) -> bool:
    return _unwrap_input(given) is None or _parse_command(given) is not None


def _resume_answers(given: Any) -> list[Any] | None:
    """Return the answers of a resume, or None if it did more than answer, which a case cannot."""
    command = _parse_command(given)
    if command is None:
        return [True]  # `interrupt_before` asks nothing: any answer goes on
    if command.get("update") or command.get("goto"):
        return None
    answer = command["resume"]
    if answer and isinstance(answer, dict) and all(map(_INTERRUPT_ID.fullmatch, answer)):
        return list(answer.values())
    return [answer]


def _unwrap_input(given: Any) -> Any:
    """Return the real input. LangChain's tracers put what is no mapping under the key `input`."""
    return given["input"] if isinstance(given, dict) and list(given) == ["input"] else given


def _parse_command(given: Any) -> dict[str, Any] | None:
    """Return the fields of a `Command`, which a tracer keeps as a mapping or as its `repr`."""
    given = _unwrap_input(given)
    if isinstance(given, str) and (match := _COMMAND_REPR.fullmatch(given)):
        try:
            return {"resume": ast.literal_eval(match[1])}
        except (ValueError, SyntaxError):  # it has more arguments than `resume`
            return {"update": given}
    if isinstance(given, dict) and given.keys() >= {"resume", "goto"}:
        return given
    return None


def find_input_key(given: Any, outputs: list[Any]) -> str | None:
    """Return the key that the tracer dropped from an input, if an output has the text under it."""
    if not isinstance(given, KeylessInput):
        return None
    for state in outputs:
        if not isinstance(state, dict):
            continue
        for key, value in state.items():
            contents = [message["content"] for message in find_messages(value)]
            if given == value or given in contents:
                return str(key)
    return None


def _restore_input_key(given: Any, outputs: list[Any], usual_key: str | None) -> Any:
    if not isinstance(given, KeylessInput):
        return given
    key = find_input_key(given, outputs) or usual_key
    if not key:
        raise UnusableThread("the tracer kept the text of its input, but not under which key")
    return {key: str(given)}


# From invocations to turns

_MAX_STEPS_BETWEEN_TURNS = 3  # from the last node of one to the first of the next
_SPANS_MISSING = "some of its spans are not in the file"
_HIDDEN_VALUE = "__REDACTED__"  # by OpenInference
_DROPPED_VALUE = "<truncated due to size exceeding limit>"  # by Langfuse
_MEDIA_PLACEHOLDERS = (
    "@@@langfuseMedia:",
    "<Upload handling failed for LangfuseMedia",
    _HIDDEN_VALUE,
)
_MODEL_NODE = "model"  # of `create_agent`


def build_thread(
    thread_id: str,
    invocations: list[TracedInvocation],
    usual_key: str | None,
    cut_lengths: Collection[int],
) -> TrafficThread:
    """Return a thread, up to the first fork, or resume that a case could not repeat.

    `usual_key` is the key that most inputs in the file have, for one whose key was dropped.
    `cut_lengths` are those at which the tracer is known to have cut values off.
    """
    _require_whole_values(invocations, cut_lengths)
    _require_complete(invocations)
    reader = _SpanReader()
    turns: list[ThreadTurn] = []
    outputs = [invocation.root.output for invocation in invocations]
    for index, invocation in enumerate(invocations):
        if turns and _is_fork(invocation, invocations[index - 1], turns[-1]):
            break
        given = invocation.root.input
        if _is_resume(given):
            if turns[-1].ending == "error":
                break
            answers = _resume_answers(given)
            if answers is None:
                break
            reader.resume(answers)
        else:
            turns.append(reader.begin_turn(_restore_input_key(given, outputs, usual_key)))
            turns[-1].started = invocation.root.started
        reader.read_invocation(invocation)
    thread = TrafficThread(thread_id, turns, invocations[0].root.metadata)
    _require_media(thread)
    return thread


def _is_fork(invocation: TracedInvocation, earlier: TracedInvocation, turn: ThreadTurn) -> bool:
    """Return whether it went back to a checkpoint, as when a user edits a message or retries."""
    if not (invocation.steps and earlier.steps):
        return False
    enters_node_again = _is_resume(invocation.root.input) and turn.ending != "done"
    if enters_node_again:
        return invocation.steps[0] < earlier.steps[-1]
    return invocation.steps[0] <= earlier.steps[-1]


def _require_whole_values(
    invocations: list[TracedInvocation], cut_lengths: Collection[int]
) -> None:
    """Raise if a value that a case rests on was cut. Plain text shows that only by its length."""
    for invocation in invocations:
        root = invocation.root
        values = [root.input, *_list_used_values(root)]
        if not invocation.steps:
            values.append(root.output)
        for value in values:
            if isinstance(value, str) and (len(value) in cut_lengths or value == _DROPPED_VALUE):
                raise UnusableThread(
                    "the tracer cut a long value off. Raise its limit, such as "
                    "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT"
                )


def _list_used_spans(span: TraceSpan) -> Iterator[TraceSpan]:
    """Yield the nodes and the calls inside a span. Inside a call, only a sub-agent's count."""
    for child in span.children:
        if child.is_call or child.namespace not in ("", span.namespace):
            yield child
        if not child.is_call or _runs_sub_agent(child):
            yield from _list_used_spans(child)


def _runs_sub_agent(call: TraceSpan) -> bool:
    """Return whether a tool ran a graph, or a loop of its own between a model and tools."""
    inside = [span for span in call.walk() if span is not call]
    has_graph = any(span.namespace not in ("", call.namespace) for span in inside)
    return call.kind == "tool" and (
        has_graph or {span.kind for span in inside} >= {"model", "tool"}
    )


def _list_used_values(root: TraceSpan) -> Iterator[Any]:
    for span in _list_used_spans(root):
        yield span.input
        yield span.output


def _require_media(thread: TrafficThread) -> None:
    """Raise if a case would hold a tracer's placeholder, where the agent had an image or a file."""
    calls = [[call.args, call.result, call.artifact, call.sub_agent] for call in thread.made_calls]
    text = repr([[turn.input for turn in thread.turns], thread.answers, calls])
    if any(placeholder in text for placeholder in _MEDIA_PLACEHOLDERS):
        raise UnusableThread("it has an image or other media that the tracer left out of the file")


def _require_complete(invocations: list[TracedInvocation]) -> None:
    """Raise unless the file has all of the thread: a part would expect what never happened."""
    first = invocations[0]
    if _skips_steps(invocations) or not all(invocation.is_complete for invocation in invocations):
        raise UnusableThread(_SPANS_MISSING)
    if not first.root.input or any(map(_has_hidden_values, invocations)):
        raise UnusableThread("the tracer was set to leave out inputs or outputs")
    if _is_resume(first.root.input) or (first.steps and not first.starts_thread):
        raise UnusableThread("it began before the file does")
    if _has_unexplained_calls(invocations) or any(map(_lacks_ends, invocations)):
        raise UnusableThread(_SPANS_MISSING)


def _lacks_ends(invocation: TracedInvocation) -> bool:
    """Return whether the graph ran to its end, though that of a node or a call is not recorded."""
    root = invocation.root
    has_finished = root.has_ended and not root.error
    return has_finished and not all(span.has_ended for span in _list_used_spans(root))


def _skips_steps(invocations: list[TracedInvocation]) -> bool:
    """Return whether a superstep is missing within an invocation, or a turn between two."""
    step_lists = [invocation.steps for invocation in invocations if invocation.steps]
    for steps in step_lists:
        if any(later - earlier > 1 for earlier, later in pairwise(steps)):
            return True
    return any(
        later[0] - earlier[-1] > _MAX_STEPS_BETWEEN_TURNS for earlier, later in pairwise(step_lists)
    )


def _has_hidden_values(invocation: TracedInvocation) -> bool:
    return any(_HIDDEN_VALUE in (span.input, span.output) for span in invocation.root.walk())


def _has_unexplained_calls(invocations: list[TracedInvocation]) -> bool:
    """Return whether the last state has tool calls or results that no input or node brought."""
    roots = [invocation.root for invocation in invocations if invocation.steps]
    if not roots:
        return False
    unexplained = _collect_call_ids(roots[-1].output)
    for root in roots:
        inner_outputs = [span.output for span in root.walk() if span is not root]
        unexplained -= _collect_call_ids([root.input, inner_outputs])
    return bool(unexplained)


def _collect_call_ids(value: Any) -> set[tuple[str, Any]]:
    """Return the role and the call's id for each request and each result inside a value."""
    found: set[tuple[str, Any]] = set()
    for message in find_messages(value):
        ids = [message.get("tool_call_id"), *(request["id"] for request in tool_requests(message))]
        found.update((message["role"], call_id) for call_id in ids if call_id)
    return found


class _SpanReader:
    """Walks the spans of one thread, and fills in its turns.

    After an interrupt, a node and its calls are traced again, so it remembers what it has seen.
    A call is known by a key made of its namespace, name and input.
    """

    def __init__(self) -> None:
        self._tracker = CallTracker()
        self._turn = ThreadTurn(None)
        self._entered_namespaces: set[str] = set()
        self._interrupted_namespaces: set[str] = set()
        self._calls: dict[str, ObservedCall] = {}
        self._earlier_calls: set[str] = set()  # made in earlier invocations
        self._interrupted_call: str | None = None
        self._answers_by_call: dict[str, list[Any]] = {}
        self._sub_agents: dict[str, _SpanReader] = {}  # of the calls that have yet to end

    def begin_turn(self, given: Any) -> ThreadTurn:
        self._turn = ThreadTurn(given, calls=self._tracker.begin_turn())
        self._tracker.ignore_history(find_messages(given))
        return self._turn

    def resume(self, answers: list[Any]) -> None:
        """Give answers to the turn, or to the tool or the sub-agent that asked."""
        if self._interrupted_call in self._sub_agents:
            self._sub_agents[self._interrupted_call].resume(answers)
        elif self._interrupted_call:
            self._answers_by_call.setdefault(self._interrupted_call, []).extend(answers)
        else:
            self._turn.answers += answers

    def read_invocation(self, invocation: TracedInvocation) -> None:
        turn, root = self._turn, invocation.root
        turn.ending = "done"
        turn.last_node = ""
        self._read_inside(root, namespace="")
        if not invocation.steps:
            self._read_messages(root, tools_are_traced=False)
        if self._interrupted_call or not root.has_ended or root.was_stopped:
            turn.ending = "unfinished"
        elif root.error and not root.was_interrupted:
            turn.ending = "error"
            turn.error = root.error

    def _read_inside(self, span: TraceSpan, namespace: str) -> None:
        """Read one invocation of the graph, or of the tool that runs a sub-agent."""
        self._interrupted_call = None
        self._earlier_calls = set(self._calls)
        self._read_children(span, namespace)

    def _read_children(self, span: TraceSpan, namespace: str) -> None:
        """Read the spans inside one, superstep by superstep. `namespace` is the current node's."""
        for _, superstep in groupby(span.children, attrgetter("step")):
            nodes, others = [], []
            for child in superstep:
                if child.is_call or child.namespace in ("", namespace):
                    others.append(child)
                else:
                    nodes.append(child)
            nodes.sort(key=_node_path)
            for node in nodes:
                self._add_to_path(node)
            for node in nodes:
                self._read_node(node)
            for child in others:
                if child.is_call:
                    self._read_call(child)
                else:
                    self._read_children(child, namespace)

    def _add_to_path(self, node: TraceSpan) -> None:
        path = _node_path(node)
        if node.namespace not in self._entered_namespaces and not path.endswith("__start__"):
            self._entered_namespaces.add(node.namespace)
            self._turn.nodes.append(path)

    def _read_node(self, node: TraceSpan) -> None:
        self._read_children(node, node.namespace)
        self._read_messages(node, tools_are_traced=True)
        if node.was_interrupted:
            self._interrupted_namespaces.add(node.namespace)
            self._turn.ending = "paused"
            self._turn.last_node = self._turn.last_node or _node_path(node)

    def _read_call(self, span: TraceSpan) -> None:
        """Record a call, with what its sub-agent did."""
        key = canonical_json([span.namespace, span.name, span.input])
        if _runs_sub_agent(span):
            if key not in self._sub_agents:
                self._sub_agents[key] = _SpanReader()
                self._sub_agents[key].begin_turn(None)
            self._sub_agents[key]._read_inside(span, span.namespace)
        if span.was_interrupted:
            self._interrupted_call = key
        elif key not in self._earlier_calls or not span.namespace:
            call = self._tracker.match_tool_run(
                span.name, _call_arguments(span), _call_id(span), retried=self._calls.get(key)
            )
            self._calls[key] = call
            call.answers = self._answers_by_call.get(key, [])
            call.answered_after = len(self._turn.answers)
            if reader := self._sub_agents.pop(key, None):
                call.ran_sub_agent, call.sub_agent = True, reader._turn
            _record_span_result(call, span)

    def _read_messages(self, span: TraceSpan, tools_are_traced: bool) -> None:
        """Read the messages in a span's output. A plain function leaves no span, only a message."""
        traced_names = {inner.name for inner in span.walk() if inner.is_call}
        was_reviewed = span.namespace in self._interrupted_namespaces
        for call, message in self._tracker.read_write("", list(find_messages(span.output))):
            if call.raised and not error_class_name(call.raised):
                call.raised = parse_handled_error(message["content"]) or call.raised
            elif call.status == "asked" and call.name not in traced_names and not was_reviewed:
                _record_message_result(call, message, tools_are_traced)
        if span.name == _MODEL_NODE and not traced_names:
            self._tracker.drop_structured_output()


def _node_path(node: TraceSpan) -> str:
    """Return a path such as `outer/inner` from a namespace such as `outer:ID|inner:ID|1`."""
    return "/".join(part.partition(":")[0] for part in node.namespace.split("|") if ":" in part)


def _call_arguments(span: TraceSpan) -> dict[str, Any] | None:
    """Return a call's arguments, or None if the tracer kept no names, and only wrote `input`."""
    if span.kind == "retriever":
        query = span.input.get("query") if isinstance(span.input, dict) else span.input
        return {"query": str(query)} if query else None
    if isinstance(span.input, dict) and list(span.input) != ["input"]:
        return span.input
    return None


def _call_id(span: TraceSpan) -> Any:
    message = parse_message(span.output) or {}
    return message.get("tool_call_id") or span.metadata.get("lc_tool_call_id")


def _record_span_result(call: ObservedCall, span: TraceSpan) -> None:
    call.status = "ran"
    call.is_traced = True
    call.update = {}
    call.result = span.output
    call.is_retriever = span.kind == "retriever"
    message = parse_message(span.output)
    # A tool that handled its own error has answered, though Langfuse marks it as failed.
    if message and message["role"] == "tool":
        call.result = message["content"]
        call.artifact = message.get("artifact")
        call.failed = message.get("status") == "error"
    elif span.error:
        call.raised = span.error
        call.failed = True
    elif call.is_retriever:
        documents = span.output.get("documents") if isinstance(span.output, dict) else span.output
        call.result = [_simplify_document(document) for document in as_list(documents)]
    elif isinstance(span.output, dict) and span.output.keys() >= {"update", "goto"}:  # a `Command`
        results = [inner for inner in find_messages(span.output) if inner["role"] == "tool"]
        call.steers_graph = True
        routes = span.output["goto"] or span.output.get("graph")
        call.update = None if routes else update_for_stub(span.output["update"])
        call.result = results[-1]["content"] if results else ""


def _record_message_result(call: ObservedCall, message: Message, tools_are_traced: bool) -> None:
    """Record the result of a call that has no span. A middleware may have turned it down."""
    failed = message.get("status") == "error" or bool(parse_handled_error(message["content"]))
    if failed and (tools_are_traced or str(message["content"]).startswith(REJECTION)):
        return
    call.status = "unsure" if failed else "ran"
    call.result = message["content"]
    call.artifact = message.get("artifact")
    call.failed = failed


def _simplify_document(document: Any) -> Any:
    """Return a retrieved document as a stub writes one."""
    fields = document.get("kwargs", document) if isinstance(document, dict) else {}
    if "page_content" not in fields:
        return document
    return {"content": fields["page_content"], "metadata": fields.get("metadata", {})}
