"""Observations and traces, as Langfuse's API and its exports have them."""

from collections.abc import Iterator
from typing import Any

from ageval.datasets.harvest.traces.spans import KINDS, Span, parsed


def spans_in(record: dict[str, Any]) -> Iterator[Span]:
    """The API writes `traceId`, and an export to blob storage `trace_id`."""
    fields = {key.replace("_", "").lower(): item for key, item in record.items()}
    if inner := [each for each in fields.get("observations") or () if isinstance(each, dict)]:
        for each in inner:
            yield from spans_in({"sessionId": fields.get("sessionid"), **each})
        return
    metadata = parsed(fields.get("metadata")) or {}
    yield Span(
        fields.get("traceid") or fields["id"],
        fields["id"],
        fields.get("parentobservationid") or None,
        str(fields.get("starttime") or fields.get("timestamp")),
        fields.get("name") or "",
        KINDS.get(fields.get("type", "").lower(), "chain"),
        {key: parsed(item) for key, item in metadata.items()},
        parsed(fields.get("input") or None),
        parsed(fields.get("output")),
        fields.get("statusmessage") or "Exception" * (fields.get("level") == "ERROR"),
        fields.get("sessionid") or None,
    )
