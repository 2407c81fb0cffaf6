"""This module reports a server's stream to the recorder, as LangChain's callbacks would have.

So a deployed graph is recorded by the same code as a local one.
"""

import json
from contextlib import suppress
from functools import partial
from typing import Any
from uuid import NAMESPACE_URL, UUID, uuid5

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, LLMResult

from ageval.core.values import as_list
from ageval.instrument.recorder.handler import Recorder
from ageval.targets.deployed.stream import RunStream, ServerSpan, deserialize

# The only settings of a model that the stream holds, with LangChain's usual names for them.
_MODEL_SETTINGS = {
    "ls_model_name": "model",
    "ls_temperature": "temperature",
    "ls_max_tokens": "max_tokens",
}


def report_stream(stream: RunStream, recorder: Recorder, is_resumption: bool) -> None:
    """Call the recorder for each start and end. Its clock shows when each event arrived."""
    real_clock = recorder.clock
    try:
        for span, is_start, arrived in stream.timeline():
            recorder.clock = partial(float, arrived)
            if is_start:
                _report_start(span, recorder, is_resumption)
            else:
                _report_end(span, recorder, stream.error_of(span))
    finally:
        recorder.clock = real_clock


def _run_id(span: ServerSpan) -> UUID:
    return uuid5(NAMESPACE_URL, span.start_event["run_id"])


def _report_start(span: ServerSpan, recorder: Recorder, is_resumption: bool) -> None:
    span_input = (span.start_event.get("data") or {}).get("input")
    metadata = span.metadata
    serialized = {"name": span.start_event.get("name")}
    common: dict[str, Any] = {
        "run_id": _run_id(span),
        "parent_run_id": _run_id(span.parent) if span.parent else None,
        "name": span.start_event.get("name"),
    }
    if span.is_model:
        settings = {name: metadata[key] for key, name in _MODEL_SETTINGS.items() if key in metadata}
        prompts = []
        if span_input:
            prompts = deserialize(span_input.get("messages") or span_input.get("prompts"))
        recorder.on_llm_start(
            serialized, prompts, metadata=metadata, invocation_params=settings, **common
        )
    elif span.kind == "tool":
        arguments = _tool_arguments(span_input)
        call_id = _tool_call_id(span)
        recorder.on_tool_start(serialized, "", inputs=arguments, tool_call_id=call_id, **common)
    elif span.kind == "retriever":
        recorder.on_retriever_start(serialized, (span_input or {}).get("query", ""), **common)
    else:
        metadata = dict(metadata)
        for key in ("langgraph_path", "langgraph_triggers"):
            metadata[key] = _lists_to_tuples(metadata.get(key))
        # LangGraph starts a graph with no input when it resumes it.
        recorder.on_chain_start(None, None if is_resumption else {}, metadata=metadata, **common)


def _tool_arguments(span_input: Any) -> Any:
    """Return a tool's arguments. A JavaScript server sends them as JSON text, under `input`."""
    is_wrapped = isinstance(span_input, dict) and span_input.keys() == {"input"}
    if is_wrapped and str(span_input["input"]).startswith("{"):
        with suppress(ValueError, TypeError):
            return json.loads(span_input["input"])
    return span_input


def _tool_call_id(span: ServerSpan) -> str | None:
    """Return which of a model's requests a tool served.

    Only the tool's end tells that: its error, its message, or the last message of its hand-off.
    """
    if span.end_data.get("tool_call_id"):
        return str(span.end_data["tool_call_id"])
    output = deserialize(span.output)
    messages = [output]
    update = getattr(output, "update", None)
    if isinstance(update, dict):
        messages += as_list(update.get("messages"))[-1:]
    for message in messages:
        if getattr(message, "tool_call_id", None):
            return str(message.tool_call_id)
    return None


def _lists_to_tuples(data: Any) -> Any:
    if isinstance(data, list):
        return tuple(map(_lists_to_tuples, data))
    return data


def _report_end(span: ServerSpan, recorder: Recorder, error: BaseException | None) -> None:
    run_id = _run_id(span)
    is_call = span.is_model or span.kind in ("tool", "retriever")
    if error is not None and is_call:
        recorder.on_tool_error(error, run_id=run_id)
    elif error is not None:
        recorder.on_chain_error(error, run_id=run_id)
    elif span.is_model:
        recorder.on_llm_end(_to_llm_result(deserialize(span.output)), run_id=run_id)
    elif is_call:
        recorder.on_tool_end(deserialize(span.output), run_id=run_id)
    else:
        recorder.on_chain_end(deserialize(span.output) if span.is_node else None, run_id=run_id)


def _to_llm_result(output: Any) -> LLMResult:
    if isinstance(output, BaseMessage):
        return LLMResult(generations=[[ChatGeneration(message=output)]])
    if not isinstance(output, dict):
        output = {}
    generations: list[Any] = []
    for candidates in output.get("generations") or ():
        for candidate in candidates:
            generations.append(ChatGeneration(message=AIMessage(candidate.get("text") or "")))
    return LLMResult(generations=[generations], llm_output=output.get("llm_output"))
