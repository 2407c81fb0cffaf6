"""Telling the recorder of a call by another client, as LangChain would of one of its own."""

from typing import Any
from uuid import uuid4

from langchain_core.messages import AIMessage, BaseMessage, ChatMessage
from langchain_core.outputs import ChatGeneration, LLMResult

from ageval.core.compat import current_config
from ageval.core.records import UNSEEN_MODEL, Call
from ageval.instrument.chain import Passing
from ageval.instrument.clients.dialects import (
    hosted_in,
    message_in,
    messages_of,
    model_in,
    settings_of,
    tokens_in,
)
from ageval.instrument.clients.endpoints import UNNAMED, writes_reply
from ageval.instrument.clients.replies import Reply
from ageval.instrument.following import is_placed
from ageval.instrument.recorder import unseen
from ageval.instrument.recorder.handler import recording
from ageval.instrument.requests import Request


def count(request: Request) -> Passing:
    """The link that notes each call in the running attempt."""
    if not writes_reply(request):
        return (yield None)
    if (recorder := recording.get()) is None:
        if not is_placed():
            unseen.note(UNSEEN_MODEL)
        return (yield None)
    given = recorder.transcript.given([*map(_message, messages_of(request))], settings_of(request))
    run_id, parent = uuid4(), getattr(current_config().get("callbacks"), "parent_run_id", None)
    call = Call("model", request.name, given=given, direct=True)
    recorder.on_direct_start(call, run_id, parent)
    try:
        reply = yield None
    except Exception as error:
        recorder.on_llm_error(error, run_id=run_id)
        raise
    if reply.status < 400:
        if call.name == UNNAMED:
            call.name = model_in(reply) or UNNAMED
        recorder.on_llm_end(_result(reply), run_id=run_id)
        recorder.on_hosted_calls(hosted_in(reply), run_id)
    else:
        recorder.on_llm_error(ValueError(f"the provider answered {reply.status}"), run_id=run_id)
    return reply


def _result(reply: Reply) -> LLMResult:
    message: Any = _message(message_in(reply))
    if tokens := tokens_in(reply):
        message.usage_metadata = {
            "input_tokens": tokens.input,
            "output_tokens": tokens.output,
            "total_tokens": tokens.input + tokens.output,
            "input_token_details": {"cache_read": tokens.cached},
        }
    return LLMResult(generations=[[ChatGeneration(message=message)]])


def _message(data: dict[str, Any]) -> BaseMessage:
    if data["role"] == "assistant":
        return AIMessage(data["content"], tool_calls=data.get("tool_calls", []))
    return ChatMessage(content=data["content"], role=data["role"])
