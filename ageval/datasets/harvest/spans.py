"""Parsing the records of LangSmith, Langfuse, Phoenix and OTLP into one kind of span."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from typing import Any, Literal

from ageval.datasets.harvest.messages import Message, find_messages, tool_requests
from ageval.datasets.harvest.threads import parse_error

SpanKind = Literal["tool", "retriever", "model", "chain"]

UNKNOWN_TRACE = ""  # of an update that names only its run

_STOPS = ("GeneratorExit", "CancelledError", "KeyboardInterrupt")
_SPAN_KINDS: dict[str, SpanKind] = {
    "tool": "tool",
    "retriever": "retriever",
    "llm": "model",
    "generation": "model",
    "embedding": "model",
}


class KeylessInput(str):
    """The text of an input's only key, where the tracer dropped the key."""

    __slots__ = ()


class CutText(str):
    """The start of a JSON value, which a tracer cut off at its limit of length."""

    __slots__ = ()


@dataclass(slots=True)
class TraceSpan:
    """One run of a graph, node, model or tool, as any tracer saw it."""

    trace: str
    id: str
    parent: str | None
    start: str  # sorts by time
    name: str
    kind: SpanKind
    metadata: dict[str, Any]
    input: Any = None
    output: Any = None
    error: str = ""  # as `Class: message`. An interrupt is one too
    session: str | None = None
    has_ended: bool = True
    is_update: bool = False  # it only tells how a run ended, and another record how it began
    children: list["TraceSpan"] = field(default_factory=list)

    @property
    def namespace(self) -> str:
        """The id of the node's execution that it is, or is part of. It is empty outside nodes."""
        return str(self.metadata.get("langgraph_checkpoint_ns") or "")

    @property
    def step(self) -> int:
        """The number of its superstep."""
        return int(self.metadata.get("langgraph_step", 0))

    @property
    def started(self) -> float:
        """Its start in seconds since the epoch, or 0 if that is unreadable. Tracers write UTC."""
        if self.start.isdigit():
            return int(self.start) / 1e9
        try:
            start = datetime.fromisoformat(self.start[: len("2026-01-31T12:00:00")])
        except ValueError:
            return 0.0
        return start.replace(tzinfo=timezone.utc).timestamp()

    @property
    def thread_id(self) -> str:
        """The id of its thread or session, or else of its trace."""
        for name in (self.metadata.get("thread_id"), self.session, self.metadata.get("session_id")):
            if name not in (None, ""):
                return str(name)
        return str(self.trace)

    @property
    def is_call(self) -> bool:
        return self.kind in ("tool", "retriever")

    @property
    def was_interrupted(self) -> bool:
        return self.error.lstrip("([").startswith(("GraphInterrupt", "NodeInterrupt", "Interrupt("))

    @property
    def was_stopped(self) -> bool:
        """Whether its caller gave up on it. Langfuse then keeps an error that has no text."""
        return self.error == "Exception" or self.error.startswith(_STOPS)

    def walk(self) -> Iterator["TraceSpan"]:
        """Yield the span itself, and then all the spans inside it."""
        yield self
        for child in self.children:
            yield from child.walk()

    def drop_state(self) -> None:
        """Drop the copies of the state that every span in a graph holds, to save room."""
        if self.kind == "model":
            self.input = None
            self.output = None
        elif self.namespace and not self.is_call and not self.is_update:
            self.input = None
            if not isinstance(self.output, CutText):
                self.output = [_keep_tool_parts(message) for message in find_messages(self.output)]


def merge_records(first: TraceSpan, second: TraceSpan) -> TraceSpan:
    """Return one span from two records of it, such as those of its start and its end."""
    start, end = sorted((first, second), key=lambda span: (span.has_ended, span.is_update))
    merged = replace(
        start,
        parent=start.parent or end.parent,
        metadata=end.metadata | start.metadata,
        input=end.input or start.input,
        output=start.output if end.output is None else end.output,
        error=end.error or start.error,
        has_ended=end.has_ended,
    )
    merged.drop_state()
    return merged


def _keep_tool_parts(message: Message) -> Message:
    """Return a tool's message whole, and of any other only what is needed to pair calls."""
    if message["role"] == "tool":
        return message
    return {
        "role": message["role"],
        "content": "",
        "tool_calls": tool_requests(message),
        "response_metadata": message.get("response_metadata"),
    }


def _span_kind(name: str) -> SpanKind:
    return _SPAN_KINDS.get(name, "chain")


_JSON_OPENING = re.compile(r'[\[{][\[{\s]*"')
_LONGEST_TOKEN = len(r"\ud83d\ude00")  # of those that a cut may leave half written


def _decode_field(value: Any) -> Any:
    """Return a field's value. Tracers keep most as JSON text, numbers, strings and nulls too."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value)
    except json.JSONDecodeError as error:
        breaks_off = error.msg.startswith("Unterminated") or len(value) - error.pos < _LONGEST_TOKEN
        return CutText(value) if breaks_off and _JSON_OPENING.match(value) else value
    except ValueError:  # a number with too many digits
        return value


def parse_langsmith(run: dict[str, Any], parent_trace: str | None = None) -> Iterator[TraceSpan]:
    """Yield a run and its children, as LangSmith's client or its command line writes them.

    The client sends a run twice: as it starts, and as an update that may hold little but its end.
    """
    run_id = run.get("id") or run["run_id"]
    is_update = not run.get("run_type")
    trace = run.get("trace_id") or parent_trace or (UNKNOWN_TRACE if is_update else run_id)
    extra = _decode_field(run.get("extra")) or {}
    output = _decode_field(run.get("outputs"))
    if isinstance(output, dict) and list(output) == ["output"]:
        output = output["output"]
    yield TraceSpan(
        trace=trace,
        id=run_id,
        parent=run.get("parent_run_id") or None,
        start=str(run.get("start_time")),
        name=run.get("name") or "",
        kind=_span_kind(run.get("run_type") or ""),
        metadata=extra.get("metadata") or run.get("metadata") or run.get("custom_metadata") or {},
        input=_decode_field(run.get("inputs")),
        output=output,
        error=parse_error(run["error"]) if run.get("error") else "",
        has_ended=_has_run_ended(run),
        is_update=is_update,
    )
    for child in run.get("child_runs") or ():
        yield from parse_langsmith(child, trace)


def _has_run_ended(run: dict[str, Any]) -> bool:
    if "end_time" in run:
        return bool(run["end_time"])
    return bool(run.get("outputs") or run.get("error")) or "start_time" not in run


def parse_phoenix(record: dict[str, Any]) -> Iterator[TraceSpan]:
    """Yield a row of Phoenix's table of spans, or a span from its API."""
    fields = _flatten(record)
    attributes = _select_prefixed(fields, "attributes.")
    start = fields["start_time"]
    span = TraceSpan(
        trace=fields["context.trace_id"],
        id=fields["context.span_id"],
        parent=fields.get("parent_id") or None,
        # pandas writes a time as milliseconds, unless it is told otherwise.
        start=start if isinstance(start, str) else f"{int(start) * 1_000_000:020}",
        name=fields["name"],
        kind="chain",
        metadata={},
        error=_describe_span_error(
            [event.get("attributes") or {} for event in fields.get("events", ())],
            fields.get("status_message", "") if fields.get("status_code") == "ERROR" else None,
        ),
        session=attributes.get("session.id"),
    )
    _apply_openinference(span, {"openinference.span.kind": fields["span_kind"]} | attributes)
    span.metadata = span.metadata | _select_prefixed(attributes, "metadata.")
    yield span


def _flatten(mapping: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the values by their dotted paths, without the nulls that fill a table's gaps."""
    flat: dict[str, Any] = {}
    for key, value in mapping.items():
        if isinstance(value, dict):
            flat |= _flatten(value, f"{prefix}{key}.")
        elif value is not None:
            flat[prefix + key] = value
    return flat


def parse_langfuse(record: dict[str, Any]) -> Iterator[TraceSpan]:
    """Yield an observation, or the observations of a trace, from Langfuse's API or exports."""
    # The API writes `traceId`, and an export to blob storage `trace_id`.
    fields = {key.replace("_", "").lower(): value for key, value in record.items()}
    observations = [item for item in fields.get("observations") or () if isinstance(item, dict)]
    if observations:
        for observation in observations:
            yield from parse_langfuse({"sessionId": fields.get("sessionid"), **observation})
        return
    metadata = _decode_field(fields.get("metadata")) or {}
    error = fields.get("statusmessage") or ""
    if not error and fields.get("level") == "ERROR":
        error = "Exception"
    yield TraceSpan(
        trace=fields.get("traceid") or fields["id"],
        id=fields["id"],
        parent=fields.get("parentobservationid") or None,
        start=str(fields.get("starttime") or fields.get("timestamp")),
        name=fields.get("name") or "",
        kind=_span_kind(fields.get("type", "").lower()),
        metadata={key: _decode_field(value) for key, value in metadata.items()},
        input=_decode_field(fields.get("input") or None),
        output=_decode_field(fields.get("output")),
        error=error,
        session=fields.get("sessionid") or None,
        has_ended=bool(fields.get("endtime", True) or fields.get("output") or error),
    )


_OTLP_ERROR_CODES = (2, "STATUS_CODE_ERROR")


def parse_otlp(record: dict[str, Any]) -> Iterator[TraceSpan]:
    """Yield a span of OTLP JSON, with the attributes of OpenInference, OpenLLMetry or Langfuse.

    Ids are only compared, so they may be in hex or, as protobuf writes them, in base64.
    """
    record = {_to_camel_case(key): value for key, value in record.items()}
    attributes = _otlp_attributes(record)
    span = TraceSpan(
        trace=record["traceId"],
        id=record["spanId"],
        parent=record.get("parentSpanId") or None,
        start=f"{int(record.get('startTimeUnixNano', 0)):020}",
        name=record.get("name", ""),
        kind="chain",
        metadata={},
        error=_otlp_error(record),
        session=attributes.get("session.id"),
    )
    if "openinference.span.kind" in attributes:
        _apply_openinference(span, attributes)
    elif "traceloop.span.kind" in attributes:
        _apply_openllmetry(span, attributes)
    elif "langfuse.observation.type" in attributes:
        _apply_langfuse(span, attributes)
    yield span


def _to_camel_case(name: str) -> str:
    return re.sub(r"_(.)", lambda match: match[1].upper(), name)


def _apply_openinference(span: TraceSpan, attributes: dict[str, Any]) -> None:
    if "tool.name" in attributes:  # it calls whatever has "agent" in its name an agent, a tool too
        span.kind = "tool"
    else:
        span.kind = _span_kind(attributes["openinference.span.kind"].lower())
    span.metadata = _decode_field(attributes.get("metadata", {}))
    given = attributes.get("input.value")
    if attributes.get("input.mime_type") == "application/json" or given in (None, "null"):
        span.input = _decode_field(given)
    else:
        span.input = KeylessInput(given)
    span.output = attributes.get("output.value")
    if attributes.get("output.mime_type") == "application/json":
        span.output = _decode_field(span.output)


def _apply_openllmetry(span: TraceSpan, attributes: dict[str, Any]) -> None:
    span.name = attributes.get("traceloop.entity.name", span.name)
    span.kind = _span_kind(attributes["traceloop.span.kind"])
    span.metadata = _select_prefixed(attributes, "traceloop.association.properties.")
    given = _decode_field(attributes.get("traceloop.entity.input"))
    output = _decode_field(attributes.get("traceloop.entity.output"))
    if attributes.get("gen_ai.operation.name") == "vector_db_retrieve":
        span.kind = "retriever"
        span.input = given
        span.output = output
        return
    if isinstance(given, dict):
        span.input = given.get("inputs")
    elif isinstance(given, CutText):
        span.input = given
    if isinstance(output, dict):
        span.output = output.get("outputs", output.get("output"))
    elif isinstance(output, CutText):
        span.output = output


def _apply_langfuse(span: TraceSpan, attributes: dict[str, Any]) -> None:
    observation = _select_prefixed(attributes, "langfuse.observation.")
    span.kind = _span_kind(observation["type"])
    flattened = _select_prefixed(observation, "metadata.")
    span.metadata = _decode_field(observation.get("metadata", {})) | {
        key: _decode_field(value) for key, value in flattened.items()
    }
    span.input = _decode_field(observation.get("input"))
    span.output = _decode_field(observation.get("output"))
    span.error = span.error or observation.get("status_message", "")


def _select_prefixed(attributes: dict[str, Any], prefix: str) -> dict[str, Any]:
    """Return the attributes that have the prefix, without it."""
    return {
        key.removeprefix(prefix): value
        for key, value in attributes.items()
        if key.startswith(prefix)
    }


def _otlp_attributes(span_or_event: dict[str, Any]) -> dict[str, Any]:
    attributes = {}
    for attribute in span_or_event.get("attributes", ()):
        value = None
        for type_name, content in attribute.get("value", {}).items():  # such as {"intValue": "3"}
            value = int(content or 0) if type_name.startswith("int") else content
        attributes[attribute["key"]] = value
    return attributes


def _otlp_error(record: dict[str, Any]) -> str:
    status = record.get("status", {})
    message = status.get("message", "") if status.get("code") in _OTLP_ERROR_CODES else None
    return _describe_span_error(map(_otlp_attributes, record.get("events", ())), message)


def _describe_span_error(events: Iterable[dict[str, Any]], failure: str | None) -> str:
    """Return a span's error, from the attributes of its events or its status, if that failed."""
    for attributes in events:
        if name := attributes.get("exception.type"):
            return f"{name.rpartition('.')[2]}: {attributes.get('exception.message', '')}"
    return "" if failure is None else parse_error(failure)
