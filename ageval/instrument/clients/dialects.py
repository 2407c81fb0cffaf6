"""Each provider's requests and replies, read as the plain messages that a transcript holds."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import filterfalse
from typing import Any

from ageval.core.records import Call
from ageval.core.values import as_list, lookup
from ageval.instrument.hosted import hosted_calls_in, is_hosted
from ageval.instrument.provider_http import HttpReply
from ageval.instrument.requests import Request

Data = dict[str, Any]

_ROLES = {"model": "assistant"}
_INSTRUCTIONS = ("system", "instructions", "systemInstruction")
_HISTORY = ("messages", "input", "contents", "prompt")
_ARGUMENTS = ("arguments", "args", "input", "partial_json")
_ARGUMENT_DELTAS = ("input_json_delta", "arguments_delta")
_MODEL = ("model", "response.model", "interaction.model")
_USAGE = ("usage", "message.usage", "response.usage", "usageMetadata")
# Anthropic counts cached input apart, and Gemini counts thinking apart.
_INPUT = (
    *("prompt_tokens", "input_tokens", "promptTokenCount", "prompt_eval_count"),
    *("cache_read_input_tokens", "cache_creation_input_tokens"),
)
_OUTPUT = (
    *("completion_tokens", "output_tokens", "candidatesTokenCount", "eval_count"),
    "thoughtsTokenCount",
)
_CACHED = (
    *("prompt_tokens_details.cached_tokens", "input_tokens_details.cached_tokens"),
    *("cache_read_input_tokens", "cachedContentTokenCount"),
)


@dataclass(frozen=True)
class Tokens:
    """What a reply says that it cost."""

    input: int
    output: int
    cached: int


def messages_of(request: Request) -> list[Data]:
    content = request.content
    system = [_message("system", content[key]) for key in _INSTRUCTIONS if content.get(key)]
    keys = [key for key in _HISTORY if key != "prompt" or not _stored_prompt(request)]
    history = [each for key in keys for each in as_list(content.get(key))]
    return system + [_message(_role_of(each), each) for each in history]


def settings_of(request: Request) -> Data:
    """The parameters, with each tool in OpenAI's form, as LangChain reports most."""
    settings = {"model": request.name, **request.content["parameters"]}
    settings.pop("stream_options", None)
    if stored := _stored_prompt(request):
        settings["prompt"] = stored
    settings |= settings.pop("generationConfig", None) or {}
    groups = as_list(settings.pop("tools", None))
    tools = [_tool(one) for each in groups for one in each.get("functionDeclarations", [each])]
    return settings | ({"tools": tools} if tools else {})


def message_in(reply: HttpReply) -> Data:
    """What the model wrote, whether it came whole or as a stream."""
    return _message("assistant", _all_written(reply))


def hosted_in(reply: HttpReply) -> list[Call]:
    """Return the calls of the tools that the provider ran itself."""
    path = "candidates.0.groundingMetadata.webSearchQueries"
    found = (lookup(event, path) for event in reply.events)
    queries = [query for each in found if isinstance(each, list) for query in each]
    return hosted_calls_in(_whole_blocks(_all_written(reply)), list(dict.fromkeys(queries)))


def model_in(reply: HttpReply) -> str | None:
    """Return the name of the model that answered, if the reply gives it."""
    names = (lookup(event, path) for event in reply.events for path in _MODEL)
    return next((name for name in names if name and isinstance(name, str)), None)


def tokens_in(reply: HttpReply) -> Tokens | None:
    usage: Data = {}
    for event in reply.events:  # a later count replaces an earlier one
        for found in (event, *(lookup(event, path) for path in _USAGE)):
            if isinstance(found, dict):
                usage |= {name: count for name, count in found.items() if count is not None}
    if usage.keys().isdisjoint(_INPUT):
        return None
    counts = ([lookup(usage, name) for name in names] for names in (_INPUT, _OUTPUT, _CACHED))
    return Tokens(*(sum(n for n in each if isinstance(n, int)) for each in counts))


def _stored_prompt(request: Request) -> Data | None:
    """Return the id, version and variables of a prompt that the provider keeps."""
    prompt = request.content.get("prompt")
    return prompt if isinstance(prompt, dict) else None


def _tool(tool: Data) -> Data:
    if "name" not in tool:
        return tool
    schemas = ("input_schema", "parametersJsonSchema", "parameters_json_schema")
    fields = {"parameters" if k in schemas else k: v for k, v in tool.items() if k != "type"}
    return {"type": "function", "function": fields}


def _role_of(item: Any) -> str:
    if not isinstance(item, dict):
        return "user"
    if any(map(_result_in, _blocks(item))):
        return "tool"
    role = item.get("role") or ("assistant" if "type" in item else "user")
    return str(_ROLES.get(role, role))


def _all_written(reply: HttpReply) -> list[Any]:
    events = reply.joined().events if reply.parts[1:] else reply.events
    if ends := [each["response"] for each in events if isinstance(each.get("response"), dict)]:
        events = ends[-1:]  # OpenAI's Responses end with the whole
    return [block for event in events for block in _written(event)]


def _written(event: Data) -> Iterator[Any]:
    for choice in as_list(event.get("choices") or event.get("candidates")):
        if not choice.get("index"):
            yield from (choice.get(key) for key in ("message", "delta", "content", "text"))
    keys = ("content", "output", "message", "response", "content_block", "delta")
    yield from (event.get(key) for key in keys)
    steps = as_list(event.get("steps") or event.get("step"))  # of Gemini's Interactions
    yield from (step for step in steps if lookup(step, "type") != "user_input")
    if "answers" in event:  # OpenAI's Decisions
        yield json.dumps(event["answers"])


def _blocks(item: Any) -> Iterator[Data]:
    """The texts, tool calls and tool results in a message, in order."""
    if isinstance(item, str):
        yield {"text": item}
    elif isinstance(item, list):
        yield from (block for each in item for block in _blocks(each))
    elif isinstance(item, dict):
        inner = [item[key] for key in ("content", "parts", "tool_calls") if item.get(key)]
        is_block = not inner or _result_in(item) or is_hosted(item)
        yield from [item] if is_block else _blocks(inner)


def _whole_blocks(item: Any) -> list[Data]:
    """Return the blocks, with each hosted call joined to the arguments that a stream sent later."""
    blocks: list[Data] = []
    for block in _blocks(item):
        if not (blocks and _continues_hosted_call(blocks[-1], block)):
            blocks.append(block)
        elif given := block.get("partial_json") or block.get("arguments"):
            blocks[-1] = blocks[-1] | {"args": given}
    return blocks


def _continues_hosted_call(call: Data, block: Data) -> bool:
    kinds = (*_ARGUMENT_DELTAS, call.get("type"))
    return "id" in call and "id" not in block and block.get("type") in kinds and is_hosted(call)


def _result_in(block: Data) -> Any:
    if block.get("type") in ("tool_result", "function_call_output"):
        return block.get("content") or block.get("output")
    return block.get("functionResponse") and json.dumps(block["functionResponse"].get("response"))


def _message(role: str, item: Any) -> Data:
    text = ""
    calls: list[Data] = []
    for block in filterfalse(is_hosted, _whole_blocks(item)):
        call = block.get("function") or block.get("functionCall") or block
        given: Any = next(filter(None, map(call.get, _ARGUMENTS)), {})
        if call.get("name") and "role" not in call:
            call_id = block.get("call_id") or block.get("id") or call.get("id")
            calls.append({"name": call["name"], "args": _arguments(given), "id": call_id})
        elif given and calls:  # a stream sends them after the name
            calls[-1]["args"] = _arguments(given)
        elif result := _result_in(block):
            text += _message(role, result)["content"]
        elif not block.get("thought"):
            text += block.get("text") or block.get("refusal") or ""
    return {"role": role, "content": text} | ({"tool_calls": calls} if calls else {})


def _arguments(given: Any) -> Data:
    with suppress(ValueError):
        given = json.loads(given) if isinstance(given, str) else given
    return given if isinstance(given, dict) else {"input": given}
