"""Spans in OTLP JSON, with the attributes of OpenInference, OpenLLMetry or Langfuse."""

import re
from collections.abc import Iterator
from typing import Any

from ageval.datasets.harvest.errors import error_in
from ageval.datasets.harvest.traces.spans import KINDS, Span, Unnamed, parsed

Attributes = dict[str, Any]


def spans_in(record: dict[str, Any]) -> Iterator[Span]:
    """Ids are only compared, so they may be in hex or, as protobuf writes them, in base64."""
    record = {re.sub(r"_(.)", lambda m: m[1].upper(), key): item for key, item in record.items()}
    attributes = _attributes(record)
    span = Span(
        record["traceId"],
        record["spanId"],
        record.get("parentSpanId") or None,
        f"{int(record.get('startTimeUnixNano', 0)):020}",
        record.get("name", ""),
        "chain",
        {},
        error=_error(record),
        session=attributes.get("session.id"),
    )
    if "openinference.span.kind" in attributes:
        _openinference(span, attributes)
    elif "traceloop.span.kind" in attributes:
        _openllmetry(span, attributes)
    elif "langfuse.observation.type" in attributes:
        _langfuse(span, attributes)
    yield span


def _openinference(span: Span, attributes: Attributes) -> None:
    # It calls whatever has "agent" in its name an agent, a tool too.
    kind = "tool" if "tool.name" in attributes else attributes["openinference.span.kind"].lower()
    span.kind, span.metadata = KINDS.get(kind, "chain"), parsed(attributes.get("metadata", {}))
    span.input, span.output = attributes.get("input.value"), attributes.get("output.value")
    if attributes.get("input.mime_type") == "application/json" or span.input in (None, "null"):
        span.input = parsed(span.input)
    else:
        span.input = Unnamed(span.input)
    if attributes.get("output.mime_type") == "application/json":
        span.output = parsed(span.output)


def _openllmetry(span: Span, attributes: Attributes) -> None:
    span.name = attributes.get("traceloop.entity.name", span.name)
    span.kind = KINDS.get(attributes["traceloop.span.kind"], "chain")
    span.metadata = _under("traceloop.association.properties.", attributes)
    given, made = (parsed(attributes.get(f"traceloop.entity.{end}")) for end in ("input", "output"))
    if attributes.get("gen_ai.operation.name") == "vector_db_retrieve":
        span.kind, span.input, span.output = "retriever", given, made
        return
    if isinstance(given, dict):
        span.input = given.get("inputs")
    if isinstance(made, dict):
        span.output = made.get("outputs", made.get("output"))


def _langfuse(span: Span, attributes: Attributes) -> None:
    own = _under("langfuse.observation.", attributes)
    span.kind = KINDS.get(own["type"], "chain")
    flat = {key: parsed(item) for key, item in _under("metadata.", own).items()}
    span.metadata = parsed(own.get("metadata", {})) | flat
    span.input, span.output = parsed(own.get("input")), parsed(own.get("output"))
    span.error = span.error or own.get("status_message", "")


def _under(prefix: str, attributes: Attributes) -> Attributes:
    return {k.removeprefix(prefix): item for k, item in attributes.items() if k.startswith(prefix)}


def _attributes(owner: dict[str, Any]) -> Attributes:
    return {each["key"]: _value(each.get("value", {})) for each in owner.get("attributes", ())}


def _value(typed: dict[str, Any]) -> Any:
    kind, value = next(iter(typed.items()), ("", None))
    return int(value or 0) if kind.startswith("int") else value


def _error(record: dict[str, Any]) -> str:
    for event in record.get("events", ()):
        if name := (raised := _attributes(event)).get("exception.type"):
            return f"{name.rpartition('.')[2]}: {raised.get('exception.message', '')}"
    status = record.get("status", {})
    failed = status.get("code") in (2, "STATUS_CODE_ERROR")
    return error_in(status.get("message", "")) if failed else ""
