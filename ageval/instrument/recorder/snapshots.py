"""Turning live objects into an attempt's plain records, before anything can mutate them.

That is what nodes wrote, what tools returned, what their schemas say, and what models spent.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from langchain_core.documents import Document
from langchain_core.messages import ToolMessage
from langchain_core.outputs import LLMResult

from ageval.core.nested import enum_values, leaves
from ageval.core.records import Call
from ageval.core.values import to_plain

# Beyond these lengths, a value that only grew is stored as its new part. A node that returns the
# whole message list at each step would otherwise take quadratic time and space.
_LONG: dict[type, int] = {list: 16, str: 2000}
_MODEL_KEYS = ("model_version", "model_name", "model", "model_id")  # the most exact first


class WriteSnapshots:
    """Takes plain copies of what one attempt's nodes write, and remembers the long values."""

    def __init__(self) -> None:
        self._last_long: dict[tuple[str, str], Any] = {}  # by node and key

    def take(self, node: str, updates: list[tuple[str, Any]]) -> dict[str, Any]:
        """Return a node's updates as plain data, by key."""
        writes: dict[str, Any] = {}
        for key, value in updates:
            is_long = type(value) in _LONG and len(value) > _LONG[type(value)]
            snapshot = self._snapshot_long(node, key, value) if is_long else to_plain(value)
            if key in writes:  # several commands may write one key, as parallel tools do
                snapshot = [writes[key], snapshot]
            writes[str(key)] = snapshot
        return writes

    def _snapshot_long(self, node: str, key: str, value: Any) -> Any:
        """Return only the new part of a value that extends the node's last one, or else all."""
        last: Any = self._last_long.get((node, key))
        if type(last) is type(value) and len(last) < len(value):
            kept = len(last)
            last += value[kept:]  # a list grows in place: a copy at each step adds up
            self._last_long[node, key] = last
            with suppress(Exception):  # arrays, for one, refuse to be compared
                if last == value:
                    return {"…kept": kept, "added": to_plain(value[kept:])}
        self._last_long[node, key] = value[:]
        return to_plain(value)


def snapshot_result(output: Any) -> Any:
    """Return what a tool or a retriever returned, as plain data."""
    if isinstance(output, list) and all(isinstance(item, Document) for item in output):
        return to_plain([{"content": doc.page_content, "metadata": doc.metadata} for doc in output])
    if not isinstance(output, ToolMessage):
        return to_plain(output)
    if type(output.content) is str:
        return to_plain(output.content)
    # Its blocks, as an MCP tool's, have new ids each time, which a message's plain form drops.
    return to_plain(output)["content"]


def note_tokens(call: Call, response: LLMResult) -> None:
    """Note a reply's tokens in its call. They stay None if the model reported none."""
    for generations in response.generations:
        for generation in generations:  # with n > 1, each carries the whole call's usage
            message = getattr(generation, "message", None)
            usage = getattr(message, "usage_metadata", None) or {}
            call.from_cache = usage.get("total_cost") == 0  # LangChain's mark on a hit
            if "input_tokens" in usage:
                call.input_tokens = int(usage["input_tokens"])
                call.tokens = call.input_tokens + int(usage["output_tokens"])
                call.cached_tokens = (usage.get("input_token_details") or {}).get("cache_read") or 0
                return
    counts = (response.llm_output or {}).get("token_usage") or {}
    if isinstance(counts.get("total_tokens"), int):
        call.tokens, call.input_tokens = counts["total_tokens"], counts.get("prompt_tokens")


def answering_model(response: LLMResult) -> str | None:
    """Return the name that a reply gives to the model which wrote it, if it gives one."""
    holders = []
    for generations in response.generations:
        for generation in generations[:1]:
            message = getattr(generation, "message", None)
            holders += [getattr(message, "response_metadata", None), generation.generation_info]
    for holder in filter(None, (*holders, response.llm_output)):
        for key in _MODEL_KEYS:
            name = holder.get(key)
            if name and isinstance(name, str):
                # LangChain joins the texts of a stream's chunks, and so repeats a name in several.
                return name[: (name + name).index(name, 1)]
    return None


@dataclass(frozen=True)
class _SchemaFacts:
    """What a tool's schema says of its arguments."""

    choices: frozenset[str]  # the values of all its enums
    defaults: dict[str, Any]

    @classmethod
    def read(cls, json_schema: dict[str, Any]) -> "_SchemaFacts":
        defaults = {
            name: argument["default"]
            for name, argument in json_schema.get("properties", {}).items()
            if isinstance(argument, dict) and argument.get("default") is not None
        }
        return cls(frozenset(enum_values(json_schema)), defaults)


# By the schema's class: a tool is not hashable, and the chain copies it for each call.
_facts_by_class: WeakKeyDictionary[type, _SchemaFacts] = WeakKeyDictionary()


def note_schema(call: Call, tool: Any) -> None:
    """Note in a call which of its phrases are enum values, and the defaults that it relies on."""
    facts = _schema_facts(tool)
    if facts.choices:
        texts = [leaf for leaf in leaves(call.args) if isinstance(leaf, str)]
        phrases = [text for text in texts if " " in text or not text.isascii()]
        call.choices = tuple(sorted(facts.choices.intersection(phrases)))
    if facts.defaults and isinstance(call.args, dict):
        relied_on = {name: value for name, value in facts.defaults.items() if name not in call.args}
        call.defaults = relied_on or None


def _schema_facts(tool: Any) -> _SchemaFacts:
    if isinstance(tool.args_schema, dict):
        return _SchemaFacts.read(tool.args_schema)
    key = tool.args_schema or type(tool)
    if key not in _facts_by_class:
        json_schema = {}
        with suppress(Exception):  # an argument of a class that has no JSON Schema
            json_schema = tool.tool_call_schema.model_json_schema()
        _facts_by_class[key] = _SchemaFacts.read(json_schema)
    return _facts_by_class[key]
