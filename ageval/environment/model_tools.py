"""The tools in a model's request and reply, read before any of them has run."""

import gc
from collections.abc import Iterator
from typing import Any

from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_core.tools import BaseTool

from ageval.core.records import Call
from ageval.core.tools import is_hosted_search
from ageval.core.values import as_list, lookup, to_plain
from ageval.environment.plan import Inventory
from ageval.instrument.clients.dialects import message_in
from ageval.instrument.provider_http import HttpReply
from ageval.instrument.requests import Request

# The starts of the types of tool that a provider never runs itself: it asks the client to.
_RUN_BY_CLIENT = (
    *("function", "custom", "namespace", "object", "computer", "local_shell", "apply_patch"),
    *("bash", "text_editor", "memory"),
)
_GEMINI_CODE = ("code_execution", "codeExecution")
_structured_outputs: set[str] = set()  # the names that a parser was found for


def hosted_effects_in(request: Request) -> Iterator[str]:
    """Yield the names of the offered tools that the provider would run itself, searches apart."""
    parameters = request.unreported | request.content.get("parameters", {})
    for server in as_list(parameters.get("mcp_servers")):  # Anthropic's
        allowed = lookup(server, "tool_configuration.allowed_tools")
        yield from allowed if isinstance(allowed, list) else [server.get("name") or "mcp"]
    for tool in as_list(parameters.get("tools")):
        if isinstance(tool, dict):
            yield from (name for name in _hosted_names(tool) if not is_hosted_search(name))


def _hosted_names(tool: dict[str, Any]) -> list[str]:
    kind = tool.get("type")
    if not isinstance(kind, str):
        return ["code_execution"] if any(tool.get(key) is not None for key in _GEMINI_CODE) else []
    if kind.startswith(_RUN_BY_CLIENT) or kind == "mcp_toolset":  # which names one of `mcp_servers`
        return []
    if kind == "shell":
        return [kind] if "container" in str(lookup(tool, "environment.type")) else []
    if kind == "mcp":
        allowed = tool.get("allowed_tools")
        return allowed if isinstance(allowed, list) else [tool.get("server_label") or kind]
    return [tool.get("name") or kind]


def calls_asked_in(result: Any) -> list[Call]:
    """Return the tool calls in a model's result, in any form in which a link may be given that."""
    asked: list[Any] = []
    if isinstance(result, HttpReply):
        asked = message_in(result).get("tool_calls", []) if result.status < 400 else []
    elif isinstance(result, ChatResult):
        for generation in result.generations:
            asked += getattr(generation.message, "tool_calls", [])
    elif isinstance(result, list) and result and isinstance(result[0], ChatGenerationChunk):
        whole = sum((chunk.message for chunk in result[1:]), result[0].message)
        asked = getattr(whole, "tool_calls", [])
    return [Call("tool", call["name"], to_plain(call["args"])) for call in asked]


def is_served_by_langchain(name: str, inventory: Inventory) -> bool:
    """Return whether a tool call is for a LangChain tool, or is a model's structured output.

    Both may have been built a moment ago by the running node, and nothing in the request tells them
    from a plain function. So they are looked for among the objects of this process.
    """
    if name in inventory.tools or name in _structured_outputs:
        return True
    from langchain_core.output_parsers import BaseLLMOutputParser

    objects = gc.get_objects()
    # A proxy may run code when it is asked for its class, so `isinstance` is not used.
    bases = {kind: kind.__mro__ for kind in set(map(type, objects))}
    tools = {kind for kind in bases if inventory.is_open and BaseTool in bases[kind]}
    parsers = {kind for kind in bases if BaseLLMOutputParser in bases[kind]}
    if any(name in _names_parsed_by(each) for each in objects if type(each) in parsers):
        _structured_outputs.add(name)
        return True
    return any(vars(each).get("name") == name for each in objects if type(each) in tools)


def _names_parsed_by(parser: Any) -> Iterator[Any]:
    fields = vars(parser)
    yield fields.get("key_name")
    for schema in fields.get("tools") or fields.get("pydantic_schemas") or ():
        yield getattr(schema, "__name__", None)
        yield getattr(schema, "model_config", {}).get("title")
