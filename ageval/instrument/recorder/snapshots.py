"""Plain copies of what nodes wrote and what calls returned, taken before anything mutates them."""

from contextlib import suppress
from typing import Any

from langchain_core.documents import Document
from langchain_core.messages import ToolMessage
from langchain_core.outputs import LLMResult

from ageval.core.records import Call
from ageval.core.values import to_plain

# Beyond these lengths, a value that only grew is stored as its new part. A node that returns the
# whole message list at each step would otherwise take quadratic time and space.
_LONG: dict[type, int] = {list: 16, str: 2000}


class Snapshots:
    """The writes of one attempt's nodes."""

    def __init__(self) -> None:
        self._last: dict[tuple[str, str], Any] = {}

    def of(self, node: str, updates: list[tuple[str, Any]]) -> dict[str, Any]:
        writes: dict[str, Any] = {}
        for key, value in updates:
            long = type(value) in _LONG and len(value) > _LONG[type(value)]
            snapshot = self._growth(node, key, value) if long else to_plain(value)
            # Several commands may write one key, as parallel tools do.
            writes[str(key)] = [writes[key], snapshot] if key in writes else snapshot
        return writes

    def _growth(self, node: str, key: str, value: Any) -> Any:
        last: Any = self._last.get((node, key))
        if type(last) is type(value) and (kept := len(last)) < len(value):
            last += value[kept:]  # a list grows in place: a copy at each step adds up
            self._last[node, key] = last
            with suppress(Exception):  # arrays, for one, refuse to be compared
                if last == value:
                    return {"…kept": kept, "added": to_plain(value[kept:])}
        self._last[node, key] = value[:]
        return to_plain(value)


def tool_result(output: Any) -> Any:
    if isinstance(output, list) and all(isinstance(item, Document) for item in output):
        return to_plain(
            [{"content": each.page_content, "metadata": each.metadata} for each in output]
        )
    if isinstance(output, ToolMessage):  # its blocks, as an MCP tool's, have new ids each time
        return (
            to_plain(output.content) if type(output.content) is str else to_plain(output)["content"]
        )
    return to_plain(output)


def count_tokens(call: Call, response: LLMResult) -> None:
    """Note a reply's tokens in its call. They stay None if the model reported none."""
    for generations in response.generations:
        for generation in generations:  # with n > 1, each carries the whole call's usage
            usage = getattr(getattr(generation, "message", None), "usage_metadata", None) or {}
            call.from_cache = usage.get("total_cost") == 0  # LangChain's mark on a hit
            if "input_tokens" in usage:
                call.input_tokens = int(usage["input_tokens"])
                call.tokens = call.input_tokens + int(usage["output_tokens"])
                call.cached_tokens = (usage.get("input_token_details") or {}).get("cache_read") or 0
                return
    counts = (response.llm_output or {}).get("token_usage") or {}
    if isinstance(counts.get("total_tokens"), int):
        call.tokens, call.input_tokens = counts["total_tokens"], counts.get("prompt_tokens")
