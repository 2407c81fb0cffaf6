"""The tools that a provider ran itself, such as a web search, read from its model's reply."""

from collections.abc import Iterator
from typing import Any

from ageval.records import Call
from ageval.values import plain

# LangChain's standard block, then Anthropic's and OpenAI's own, which older versions pass on.
_NAMED = ("server_tool_call", "server_tool_use", "mcp_tool_use", "mcp_call")
_NAMED_BY_TYPE = ("web_search_call", "file_search_call", "code_interpreter_call")
_ARGUMENTS = ("args", "input", "action")
_IMAGE = "image_generation_call"  # whose standard block is a mere image


def hosted_calls(message: Any) -> Iterator[Call]:
    if not isinstance(getattr(message, "content", None), list):
        return
    standard = getattr(message, "content_blocks", message.content)
    blocks = [_unwrapped(block) for block in standard if isinstance(block, dict)]
    results = {
        block.get("tool_call_id"): block.get("output")
        for block in blocks
        if block.get("type") == "server_tool_result"
    }
    for block in blocks:
        if name := _name_of(block):
            args: Any = next((block[key] for key in _ARGUMENTS if key in block), {})
            result = results.get(block.get("id"))
            yield Call("tool", name, plain(args), plain(result), ran_as="hosted")
    for block in message.content:
        if isinstance(block, dict) and block.get("type") == _IMAGE:
            yield Call("tool", _IMAGE.removesuffix("_call"), {}, ran_as="hosted")


def _unwrapped(block: dict[str, Any]) -> dict[str, Any]:
    inner = block.get("value") if block.get("type") == "non_standard" else None
    return inner if isinstance(inner, dict) else block


def _name_of(block: dict[str, Any]) -> str | None:
    if block.get("type") in _NAMED_BY_TYPE:
        return str(block["type"]).removesuffix("_call")
    if block.get("type") not in _NAMED or block.get("name") == "mcp_list_tools":
        return None
    return (block.get("extras") or {}).get("tool_name") or block.get("name")
