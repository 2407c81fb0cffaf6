"""This module reads the stream of one run as a tree of spans, and works out how each one ended.

A server reports an error as a name and at best a message, and some servers report none at all:
whatever raised then simply never ends. The results of the graph's tasks tell the rest.
"""

import ast
import asyncio
import builtins
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

from langchain_core.documents import Document
from langchain_core.messages import (
    AIMessage,
    ChatMessage,
    HumanMessage,
    RemoveMessage,
    SystemMessage,
    ToolMessage,
)
from langgraph.errors import GraphInterrupt, ParentCommand
from langgraph.types import Command

from ageval.instrument.outages import KNOWN_KIND, kind_of_reply
from ageval.targets.deployed.client import StreamPart

_UNEXPLAINED = "a call failed on the server, which does not say why"


@dataclass(eq=False)
class ServerSpan:
    """A graph, a node, a call or anything else whose start the stream shows."""

    start_event: dict[str, Any]
    parent: "ServerSpan | None"
    end_event: dict[str, Any] | None = None
    last_position: int = 0  # of the last event inside it, counted in the stream
    children: list["ServerSpan"] = field(default_factory=list)

    @property
    def kind(self) -> str:
        """Return LangChain's word for it: `chain`, `tool`, `retriever`, `chat_model` or `llm`."""
        return str(self.start_event["event"]).removeprefix("on_").removesuffix("_start")

    @property
    def is_model(self) -> bool:
        return self.kind in ("chat_model", "llm")

    @property
    def is_from_python(self) -> bool:
        """Return whether a Python server sent it. A JavaScript server names no parents."""
        return "parent_ids" in self.start_event

    @property
    def end_data(self) -> dict[str, Any]:
        return (self.end_event or {}).get("data") or {}

    @property
    def output(self) -> Any:
        return self.end_data.get("output")

    @property
    def metadata(self) -> dict[str, Any]:
        return self.start_event.get("metadata") or {}

    @property
    def namespace(self) -> str:
        """Return the `node:task-id` of each graph's node around it, joined by `|`."""
        return str(self.metadata.get("langgraph_checkpoint_ns") or "")

    @property
    def is_node(self) -> bool:
        if self.kind != "chain" or self.parent is None:
            return False
        return self.parent.namespace != self.namespace

    def with_ancestors(self) -> Iterator["ServerSpan"]:
        """Yield this span, and then those around it, from the inside out."""
        yield self
        if self.parent:
            yield from self.parent.with_ancestors()


class RunStream:
    """All that a server streamed for one run, as a tree of `ServerSpan`s under `root`."""

    def __init__(self, parts: list[StreamPart], thread_errors: Iterable[str]) -> None:
        """`thread_errors` are the errors in the thread's state, each as Python's `repr`."""
        self._events = [part for part in parts if part.mode == "events"]
        self._errors = _ServerErrors(thread_errors)
        self._task_results: dict[str, dict[str, Any]] = {}
        for part in parts:
            if part.mode == "debug" and part.data.get("type") == "task_result":
                self._task_results[part.data["payload"]["id"]] = part.data["payload"]
        self._spans: dict[str, ServerSpan] = {}
        for position, part in enumerate(self._events):
            self._add_event(position, part.data)
        self.root = next(iter(self._spans.values()), None)
        reported_errors = [part.data for part in parts if part.mode == "error"]
        self.error = self._errors.rebuild(reported_errors[0]) if reported_errors else None

    def _add_event(self, position: int, event: dict[str, Any]) -> None:
        if event["event"].endswith("_start"):
            span = ServerSpan(event, parent=None)
            span.parent = self._find_parent(span)
            self._spans[event["run_id"]] = span
            if span.parent:
                span.parent.children.append(span)
        elif event["event"].endswith(("_end", "_error")) and event["run_id"] in self._spans:
            span = self._spans[event["run_id"]]
            span.end_event = event
        else:
            return
        for enclosing in span.with_ancestors():
            enclosing.last_position = position

    def _find_parent(self, span: ServerSpan) -> ServerSpan | None:
        """Return the parent that the event names, or else the innermost open span around it."""
        if span.is_from_python:
            for parent_id in reversed(span.start_event["parent_ids"]):
                if parent_id in self._spans:
                    return self._spans[parent_id]
            return None
        namespace = span.namespace
        candidates = []
        for other in reversed(self._spans.values()):
            is_open_container = not other.end_event and other.kind in ("chain", "tool")
            if is_open_container and namespace.startswith(other.namespace):
                candidates.append(other)
        if any(tag.startswith("graph:step") for tag in span.start_event.get("tags") or ()):
            # An open span with a node's own namespace is that node's earlier try.
            candidates = [other for other in candidates if other.namespace != namespace]
        elif span.kind == "tool":
            # Other open tools run beside this one, not around it.
            candidates = [other for other in candidates if other.kind != "tool"]
        return max(candidates, key=lambda other: len(other.namespace), default=None)

    @property
    def is_complete(self) -> bool:
        """Return whether the stream shows how the run ended."""
        return self.error is not None or bool(self.root and self.root.end_event)

    def timeline(self) -> Iterator[tuple[ServerSpan, bool, float]]:
        """Yield `(span, is_start, time)` for the start and for the end of each span, in order.

        A span that never ends is taken to end right after the last event inside it.
        """
        unended: dict[int, list[ServerSpan]] = {}
        for span in reversed(self._spans.values()):
            if not span.end_event:
                unended.setdefault(span.last_position, []).append(span)
        for position, part in enumerate(self._events):
            owner = self._spans.get(part.data.get("run_id"))
            if owner and (part.data is owner.start_event or part.data is owner.end_event):
                yield owner, part.data is owner.start_event, part.arrived
            for span in unended.get(position, ()):
                yield span, False, part.arrived

    def error_of(self, span: ServerSpan) -> BaseException | None:
        """Return what a span raised, as LangChain would have reported it, or None."""
        if span.end_event is None:
            error = self._infer_error(span)
        elif span.end_event["event"].endswith("_end"):
            return None
        else:
            error = self._errors.rebuild(span.end_data.get("error"))
        name = type(error).__name__
        if name in ("GraphInterrupt", "NodeInterrupt"):
            waiting = self._nearest_task_result(span).get("interrupts") or ()
            interrupts: Any = [SimpleNamespace(id=interrupt.get("id")) for interrupt in waiting]
            return GraphInterrupt(interrupts)
        if name == "ParentCommand":
            update = deserialize(self._nearest_task_result(span).get("result"))
            return ParentCommand(Command(update=dict(update or {})))
        if name == "CancelledError":
            return asyncio.CancelledError()
        if span.is_model:
            _mark_model_outage(error)
        return error

    def _infer_error(self, span: ServerSpan) -> BaseException:
        """Return the most likely reason why a span never ended."""
        nodes = [enclosing for enclosing in span.with_ancestors() if enclosing.is_node]
        if not nodes or not self.is_complete:
            return self.error or asyncio.CancelledError()
        node = nodes[0]
        in_same_node = (
            other for other in span.with_ancestors() if other.namespace == span.namespace
        )
        node_caught_it = any(other.end_event for other in in_same_node)
        if node_caught_it or self._was_retried(node):
            # A model that fails for no known reason may have had an outage.
            return ConnectionError(_UNEXPLAINED) if span.is_model else RuntimeError(_UNEXPLAINED)
        own_result = self._task_results.get(node.namespace.rpartition(":")[2], {})
        if own_result.get("interrupts") or own_result.get("error"):
            return self._errors.rebuild(own_result.get("error") or {"error": "GraphInterrupt"})
        nearest_result = self._nearest_task_result(span)
        if self.error and not nearest_result:
            # If another task is known to have failed, this one was cancelled because of it.
            if any(result.get("error") for result in self._task_results.values()):
                return asyncio.CancelledError()
            return self.error
        if nearest_result.get("error"):
            return self._errors.rebuild(nearest_result["error"])
        if nearest_result.get("interrupts"):
            return self._errors.rebuild({"error": "GraphInterrupt"})
        return self._errors.rebuild({"error": "ParentCommand"})

    def _was_retried(self, node: ServerSpan) -> bool:
        """Return whether a node that never ended was started again."""
        for inner in self._spans.values():
            is_unended_node = inner.is_node and not inner.end_event
            if not (is_unended_node and inner is not node and node in inner.with_ancestors()):
                continue
            # The inner node left with `Command.PARENT`. What starts next under the outer node's
            # name is then its router, and not a retry.
            if not self._nearest_task_result(inner).get("error"):
                return False
        siblings = node.parent.children if node.parent else []
        later_siblings = siblings[siblings.index(node) + 1 :]
        return any(sibling.namespace == node.namespace for sibling in later_siblings)

    def _nearest_task_result(self, span: ServerSpan) -> dict[str, Any]:
        """Return the result of the innermost task around a span that has one."""
        for level in reversed(span.namespace.split("|")):
            task_id = level.rpartition(":")[2]
            if task_id in self._task_results:
                return self._task_results[task_id]
        return {}


# Errors, rebuilt from the names and messages that a server gives

_WITHHELD_MESSAGE = "An internal error occurred"
# An error's name comes without its base classes, so its kind is told by a part of the name.
_OUTAGE_NAMES = {
    "quota": re.compile("RateLimit|Throttl|ResourceExhausted"),
    "login": re.compile("Authentication|PermissionDenied|Credential"),
    "connection": re.compile("Connect|Timeout|Overloaded|ServerError|Unavailable|ReadError"),
}
_BAD_REQUEST_NAME = re.compile("BadRequest|Invalid|NotFound|Overflow|Validation")
_HTTP_STATUS = re.compile(r"(?:^|Error code: |status code: )([45]\d\d)\b")


class _ServerErrors:
    """The errors of one run.

    Equal errors are rebuilt as one object, because the recorder finds an error's node by identity.
    """

    def __init__(self, thread_errors: Iterable[str]) -> None:
        # The thread's state holds the messages that the stream withholds.
        self._full_messages = dict(map(_parse_error_repr, thread_errors))
        self._rebuilt: dict[tuple[str, str], BaseException] = {}

    def rebuild(self, report: Any) -> BaseException:
        """Return an exception for what the server reported: a dict, or only a message."""
        if not isinstance(report, dict):
            report = {"message": report}
        name = str(report.get("error") or report.get("name") or "Error")
        message = str(report.get("message") or "")
        key = (name, message)
        if key not in self._rebuilt:
            if message == _WITHHELD_MESSAGE:
                message = self._full_messages.get(name, message)
            self._rebuilt[key] = _new_error(name, message)
        return self._rebuilt[key]


def _parse_error_repr(text: str) -> tuple[str, str]:
    """Return the name and the message in a text such as `ValueError('no order')`."""
    name, _, arguments = text.removesuffix(")").partition("(")
    try:
        return name, str(ast.literal_eval(arguments))
    except (ValueError, SyntaxError):
        return name, arguments


def _new_error(name: str, message: str) -> BaseException:
    error: BaseException = type(name, (Exception,), {})(message)
    outage_kinds = [kind for kind, pattern in _OUTAGE_NAMES.items() if pattern.search(name)]
    setattr(error, KNOWN_KIND, outage_kinds[0] if outage_kinds else None)
    if name == "NodeTimeoutError":  # its message has the node's name in quotes
        vars(error)["node"] = message.partition("'")[2].partition("'")[0]
    return error


def _mark_model_outage(error: BaseException) -> None:
    """Mark a model's failure as an outage, unless it shows that the request was at fault."""
    status = _HTTP_STATUS.search(str(error))
    if status:
        setattr(error, KNOWN_KIND, kind_of_reply(int(status[1]), [{"message": str(error)}]))
        return
    name = type(error).__name__
    is_requests_fault = _BAD_REQUEST_NAME.search(name) or name in vars(builtins)
    if not (getattr(error, KNOWN_KIND, None) or is_requests_fault):
        setattr(error, KNOWN_KIND, "connection")


# Values, rebuilt from the JSON that a server sends

_MESSAGE_CLASSES: dict[str, Any] = {
    "ai": AIMessage,
    "chat": ChatMessage,
    "human": HumanMessage,
    "system": SystemMessage,
    "tool": ToolMessage,
}
_COMMAND_KEYS = {"graph", "update", "resume", "goto"}


def deserialize(data: Any) -> Any:
    """Return the data with its messages, documents and commands made into objects again.

    Only those few classes are ever made, whatever the server says.
    """
    if isinstance(data, list):
        return [deserialize(item) for item in data]
    if not isinstance(data, dict):
        return data
    with suppress(ValueError, TypeError, KeyError):  # the dict only looked like one of them
        if data.keys() == _COMMAND_KEYS or data.get("lg_name") == "Command":
            return _deserialize_command(data)
        if data.get("type") == "Document" or ("pageContent" in data and "metadata" in data):
            text = data.get("page_content", data.get("pageContent"))
            return Document(str(text), metadata=data["metadata"])
        if "additional_kwargs" in data:
            return _deserialize_message(data)
    return {key: deserialize(value) for key, value in data.items()}


def _deserialize_command(data: dict[str, Any]) -> Any:
    update = deserialize(data.get("update"))
    if isinstance(update, list):
        update = [tuple(pair) for pair in update]
    return Command(graph=data.get("graph"), update=update, goto=data.get("goto") or ())


def _deserialize_message(data: dict[str, Any]) -> Any:
    message_type = str(data["type"]).lower().removesuffix("messagechunk")
    if message_type == "remove":
        return RemoveMessage(id=data["id"])
    message_class = _MESSAGE_CLASSES[message_type]
    field_names = message_class.model_fields.keys() - {"type"}
    fields = {key: data[key] for key in field_names if data.get(key) is not None}
    return message_class(**fields)
