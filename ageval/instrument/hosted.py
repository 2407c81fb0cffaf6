"""The tools that a provider ran itself, such as a web search, read from its model's reply.

A reply is a list of blocks: LangChain's standard ones, or those of OpenAI, Anthropic or Gemini. A
tool has the same name whichever way its reply came, so that one check fits every client.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ageval.core.records import Call
from ageval.core.values import to_plain

Block = dict[str, Any]

# These blocks hold the name of their tool.
_NAMED_CALLS = (
    *("server_tool_call", "server_tool_use"),
    *("mcp_tool_use", "mcp_call", "mcp_server_tool_call"),
)
# These tools have a type of block to themselves, which is their name followed by `_call`.
_TYPED_TOOLS = (
    *("web_search", "file_search", "code_interpreter", "image_generation"),
    *("google_search", "google_maps", "url_context", "code_execution"),
)
_TYPED_CALLS = tuple(f"{name}_call" for name in _TYPED_TOOLS)
_RESULT_ENDINGS = ("_tool_result", "shell_call_output", *(f"{n}_result" for n in _TYPED_TOOLS))
_STANDARD_NAMES = {"code_execution": "code_interpreter"}


def hosted_calls(message: Any) -> list[Call]:
    """Return the calls that a LangChain message reports."""
    grounding = getattr(message, "response_metadata", {}).get("grounding_metadata") or {}
    blocks: list[Block] = []
    if isinstance(getattr(message, "content", None), list):
        standard = getattr(message, "content_blocks", message.content)
        blocks = [_unwrapped(block) for block in standard if isinstance(block, dict)]
        if standard is not message.content:  # the standard block of this tool is a mere image
            own = (block for block in message.content if isinstance(block, dict))
            blocks = [block for block in blocks if not _draws(block)] + list(filter(_draws, own))
    return hosted_calls_in(blocks, grounding.get("web_search_queries") or ())


def hosted_calls_in(blocks: Sequence[Block], search_queries: Sequence[str] = ()) -> list[Call]:
    """Return the calls among a reply's blocks. Gemini lists its search queries beside them."""
    blocks = [_from_gemini(block) for block in blocks]
    answered = {_call_id(block) for block in blocks if _is_result(block)}
    calls: list[Call] = []
    by_id: dict[Any, Call] = {}
    for block in blocks:
        if name := _name_of(block, is_answered=_call_id(block) in answered):
            calls.append(Call("tool", name, to_plain(_arguments_of(block)), ran_as="hosted"))
            by_id[_call_id(block)] = calls[-1]
            _set_result(calls[-1], block, ("output", "outputs", "results"))
        elif _is_result(block) and calls:
            call = by_id.get(_call_id(block), calls[-1])  # Gemini's code results have no id
            _set_result(call, block, ("output", "content", "result"))
    if search_queries and not any(call.name.startswith("google_search") for call in calls):
        arguments = {"queries": to_plain(search_queries)}
        calls.append(Call("tool", "google_search", arguments, ran_as="hosted"))
    return calls


def is_hosted(block: Block) -> bool:
    """Return whether a provider's block is the call of a hosted tool, or its result."""
    block = _from_gemini(block)
    return _is_result(block) or _name_of(block, is_answered=False) is not None


def _unwrapped(block: Block) -> Block:
    inner = block.get("value") if block.get("type") == "non_standard" else None
    return inner if isinstance(inner, dict) else block


def _draws(block: Block) -> bool:
    return block.get("type") == "image_generation_call"


def _from_gemini(block: Block) -> Block:
    """Give a part of Gemini's, which has no type, the form of a standard block."""
    match block:
        case {"executableCode": dict(code)}:
            return {"type": "server_tool_call", "name": "code_interpreter", "args": code}
        case {"codeExecutionResult": dict(result)}:
            failed = result.get("outcome", "OUTCOME_OK") != "OUTCOME_OK"
            return {**result, "type": "server_tool_result", "is_error": failed}
        case {"toolCall": {"toolType": str(kind)} as call}:
            return {**call, "type": "server_tool_call", "name": kind.lower()}
        case {"toolResponse": dict(result)}:
            return {**result, "type": "server_tool_result", "output": result.get("response")}
    return block


def _is_result(block: Block) -> bool:
    return str(block.get("type")).endswith(_RESULT_ENDINGS)


def _call_id(block: Block) -> Any:
    keys = ("tool_call_id", "tool_use_id", "call_id", "id")
    return next((block[key] for key in keys if block.get(key)), None)


def _name_of(block: Block, is_answered: bool) -> str | None:
    kind, name = block.get("type"), None
    if kind in _TYPED_CALLS:
        name = kind.removesuffix("_call")
    elif kind in _NAMED_CALLS and block.get("name") != "mcp_list_tools":
        name = (block.get("extras") or {}).get("tool_name") or block.get("name")
    elif kind == "tool_search_call" and block.get("execution") == "server":
        name = "tool_search"
    elif kind == "shell_call" and is_answered:  # one with no result is for the client to run
        name = "shell"
    return None if name is None else _STANDARD_NAMES.get(name, name)


def _arguments_of(block: Block) -> Any:
    for key in ("args", "input", "action", "arguments"):
        if isinstance(given := block.get(key), str):
            with suppress(ValueError):
                return json.loads(given)
        if given:
            return given
    return {key: block[key] for key in ("queries", "code") if key in block}


def _set_result(call: Call, block: Block, keys: tuple[str, ...]) -> None:
    result = next((block[key] for key in keys if block.get(key) is not None), None)
    if result is not None:
        call.result = to_plain(result)
    has_error_type = isinstance(result, dict) and str(result.get("type")).endswith("_error")
    has_error_status = block.get("status") in ("error", "failed")
    if has_error_type or has_error_status or block.get("is_error") or block.get("error"):
        call.failed = True
