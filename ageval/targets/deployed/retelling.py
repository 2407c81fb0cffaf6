"""Telling the recorder what a server's stream shows, as LangChain would have told it here."""

import json
from contextlib import suppress
from functools import partial
from typing import Any
from uuid import NAMESPACE_URL, uuid5

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, LLMResult

from ageval.core.values import as_list
from ageval.instrument.recorder.handler import Recorder
from ageval.targets.deployed.revival import revived
from ageval.targets.deployed.stream import Span, Stream

# The part of a model's settings that the stream holds.
_SETTINGS = {
    "ls_model_name": "model",
    "ls_temperature": "temperature",
    "ls_max_tokens": "max_tokens",
}


def retell(stream: Stream, recorder: Recorder, resumes: bool) -> None:
    """Meanwhile, the recorder's clock shows when each event arrived."""
    clock = recorder.clock
    try:
        for span, begins, arrived in stream.happenings():
            recorder.clock = partial(float, arrived)
            if begins:
                _begin(span, recorder, resumes)
            else:
                _end(span, recorder, stream.error_of(span))
    finally:
        recorder.clock = clock


def _id_of(span: Span | None) -> Any:
    return span and uuid5(NAMESPACE_URL, span.began["run_id"])


def _begin(span: Span, recorder: Recorder, resumes: bool) -> None:
    given, metadata = (span.began.get("data") or {}).get("input"), span.began.get("metadata") or {}
    named = {"name": span.began.get("name")}
    run = {"run_id": _id_of(span), "parent_run_id": _id_of(span.parent), **named}
    if span.is_model:
        settings = {name: metadata[key] for key, name in _SETTINGS.items() if key in metadata}
        asked = revived(given.get("messages") or given.get("prompts")) if given else []
        recorder.on_llm_start(named, asked, metadata=metadata, invocation_params=settings, **run)
    elif span.kind == "tool":
        recorder.on_tool_start(
            named, "", inputs=_arguments(given), tool_call_id=_call_id(span), **run
        )
    elif span.kind == "retriever":
        recorder.on_retriever_start(named, (given or {}).get("query", ""), **run)
    else:
        tupled = {
            key: _tupled(metadata.get(key)) for key in ("langgraph_path", "langgraph_triggers")
        }
        recorder.on_chain_start(None, None if resumes else {}, metadata=metadata | tupled, **run)


def _arguments(given: Any) -> Any:
    """JavaScript sends them as text, under `input`."""
    if isinstance(given, dict) and given.keys() == {"input"} and str(given["input"])[:1] == "{":
        with suppress(ValueError, TypeError):
            return json.loads(given["input"])
    return given


def _call_id(tool: Span) -> str | None:
    """Only its end tells which request it served: by its error, its message or its hand-off."""
    update = getattr(revived(tool.output), "update", None)
    handed = as_list(update.get("messages")) if isinstance(update, dict) else []
    messages = (revived(tool.output), *handed[-1:])
    ids = (getattr(each, "tool_call_id", None) for each in messages)
    return tool.outcome.get("tool_call_id") or next(filter(None, ids), None)


def _tupled(data: Any) -> Any:
    return tuple(map(_tupled, data)) if isinstance(data, list) else data


def _end(span: Span, recorder: Recorder, error: BaseException | None) -> None:
    run, is_call = _id_of(span), span.is_model or span.kind in ("tool", "retriever")
    if error is not None:
        (recorder.on_tool_error if is_call else recorder.on_chain_error)(error, run_id=run)
        return
    output = span.output
    if span.is_model:
        recorder.on_llm_end(_result(revived(output)), run_id=run)
    elif is_call:
        recorder.on_tool_end(revived(output), run_id=run)
    else:
        recorder.on_chain_end(revived(output) if span.is_node else None, run_id=run)


def _result(output: Any) -> LLMResult:
    if isinstance(output, BaseMessage):
        return LLMResult(generations=[[ChatGeneration(message=output)]])
    output = output if isinstance(output, dict) else {}
    texts = [each.get("text") or "" for row in output.get("generations") or () for each in row]
    generations: list[Any] = [ChatGeneration(message=AIMessage(text)) for text in texts]
    return LLMResult(generations=[generations], llm_output=output.get("llm_output"))
