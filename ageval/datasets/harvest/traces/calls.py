"""What the span of a tool or retriever says of its call."""

from typing import Any

from ageval.core.values import as_list
from ageval.datasets.harvest.messages import message_in
from ageval.datasets.harvest.threads import ToolCall
from ageval.datasets.harvest.traces.spans import Span, messages_within


def arguments_of(span: Span) -> dict[str, Any] | None:
    """None where the tracer kept no names. A lone `input` is its own word for that."""
    if span.kind == "retriever":
        query = span.input.get("query") if isinstance(span.input, dict) else span.input
        return {"query": str(query)} if query else None
    return span.input if isinstance(span.input, dict) and list(span.input) != ["input"] else None


def call_id_of(span: Span) -> Any:
    answer = message_in(span.output) or {}
    return answer.get("tool_call_id") or span.metadata.get("lc_tool_call_id")


def settle(call: ToolCall, span: Span) -> None:
    call.fate, call.result = "ran", span.output
    call.is_retriever = span.kind == "retriever"
    # A tool that handled its own error has answered, though Langfuse marks it as failed.
    if (answer := message_in(span.output)) and answer["role"] == "tool":
        call.result, call.failed = answer["content"], answer.get("status") == "error"
    elif span.error:
        call.raised, call.failed = span.error, True
    elif call.is_retriever:
        found = span.output.get("documents") if isinstance(span.output, dict) else span.output
        call.result = [_document(each) for each in as_list(found)]
    elif isinstance(span.output, dict) and span.output.keys() >= {"update", "goto"}:
        answers = [each for each in messages_within(span.output) if each["role"] == "tool"]
        call.steers, call.result = True, answers[-1]["content"] if answers else ""


def _document(item: Any) -> Any:
    fields = item.get("kwargs", item) if isinstance(item, dict) else {}
    if "page_content" not in fields:
        return item
    return {"content": fields["page_content"], "metadata": fields.get("metadata", {})}
