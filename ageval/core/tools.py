"""What ageval knows about tools: which of them only read, and how providers define them.

A call to a read-only tool or to a retriever is a *look-up*. A call to any other tool is an
*effect*. Models vary their look-ups freely, so a diff holds a target only to its effects. A tool
is read-only if the setting `read_only_tools` lists it, or if its library says so.
"""

import inspect
import json
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from ageval.core.compat import tool_function
from ageval.core.records import Call
from ageval.core.values import brief, nfc

# This key is in the metadata of a hand-off tool of langgraph-swarm or langgraph-supervisor.
_HANDOFF_KEY = "__handoff_destination"
# Every tool that these modules define only reads, or changes nothing but the graph's own state.
_HARMLESS_MODULES = (
    "langchain_core.tools.retriever",
    "langchain.agents.middleware.todo",
    "deepagents.middleware.subagents",
    "langgraph_supervisor.handoff",
    "langgraph_swarm.handoff",
)
_FILE_TOOLS_MODULE = "deepagents.middleware.filesystem"
_READING_FILE_TOOLS = ("ls", "read_file", "glob", "grep")
# How the names start of the searches that a provider runs itself.
_HOSTED_SEARCH_PREFIXES = (
    "web_search",
    "web_fetch",
    "file_search",
    "tool_search",
    "google_search",
    "google_maps",
    "url_context",
)

# Gemini puts several definitions in one tool, under one of these keys.
DECLARATIONS = ("function_declarations", "functionDeclarations")
# OpenAI and Bedrock put a tool's definition under one of these keys.
_WRAPPER_KEYS = ("function", "toolSpec")


@dataclass(frozen=True)
class ToolCode:
    """What a tool may do beside returning a result, which its stub would not."""

    runs_sub_agent: bool = False
    inner_tools: frozenset[str] = frozenset()  # that it holds, unless they are known to only read
    only_delegates: bool = False  # it has no effects but its sub-agent's calls to tools
    interrupts: bool = False
    returns_command: bool = False
    routes: bool = False  # its `Command` may have a `goto`
    has_unseen_tools: bool = False  # it imports a sub-agent, or its tools, only as it runs

    def __or__(self, other: "ToolCode") -> "ToolCode":
        """Return what either of two tools with one name may do, as when one wraps the other."""
        return ToolCode(
            self.runs_sub_agent or other.runs_sub_agent,
            self.inner_tools | other.inner_tools,
            self.only_delegates and other.only_delegates,
            self.interrupts or other.interrupts,
            self.returns_command or other.returns_command,
            self.routes or other.routes,
            self.has_unseen_tools or other.has_unseen_tools,
        )

    def hides_effects(self, read_only_tools: Collection[str]) -> bool:
        """Return whether a stub for the tool would hide the effects of a sub-agent."""
        effects = [name for name in self.inner_tools if not is_listed(name, read_only_tools)]
        return self.has_unseen_tools or (self.runs_sub_agent and bool(effects))


# Look-ups and effects


def is_look_up(call: Call, read_only_tools: Collection[str]) -> bool:
    """Return whether a recorded call was to a retriever or a read-only tool."""
    if call.kind == "retriever" or call.read_only:
        return True
    if call.ran_as == "hosted" and is_hosted_search(call.name):
        return True
    return is_listed(call.name, read_only_tools)


def is_effect(call: Call, read_only_tools: Collection[str]) -> bool:
    """Return whether a recorded call changed something, or would have without ageval."""
    return call.kind == "tool" and not is_look_up(call, read_only_tools) and took_place(call)


def took_place(call: Call) -> bool:
    """Return whether a tool did not turn a call down. What ageval refused or lost still counts."""
    return call.stub == "refused" or call.lost or not (call.error or call.failed)


def is_listed(name: str, read_only_tools: Collection[str]) -> bool:
    """Return whether a name fits one of the patterns of the setting `read_only_tools`."""
    return any(fnmatchcase(nfc(name), nfc(pattern)) for pattern in read_only_tools)


def is_hosted_search(name: str) -> bool:
    """Return whether a tool that a provider runs itself only searches."""
    return name.startswith(_HOSTED_SEARCH_PREFIXES)


def is_known_read_only(tool: Any) -> bool:
    """Return whether a LangChain tool needs no listing, because its library says what it does."""
    metadata = tool.metadata or {}
    if metadata.get("readOnlyHint") is True or _HANDOFF_KEY in metadata:
        return True
    function = tool_function(tool)
    if isinstance(function, partial):
        function = function.func
    module = getattr(function, "__module__", None)
    if module == _FILE_TOOLS_MODULE:
        return tool.name in _READING_FILE_TOOLS or _keeps_files_in_state(function)
    return module in _HARMLESS_MODULES


def _keeps_files_in_state(function: Any) -> bool:
    """Return whether a file tool of deepagents has no backend but the graph's state."""
    if not inspect.isfunction(function):
        return False
    middleware = inspect.getclosurevars(function).nonlocals.get("self")
    top_backend: Any = getattr(middleware, "backend", None)
    backends = [top_backend]
    if type(top_backend).__name__ == "CompositeBackend":
        backends = [top_backend.default, *top_backend.routes.values()]
    return all(type(backend).__name__ == "StateBackend" for backend in backends)


def read_only_setting_line(names: Iterable[str], read_only_tools: Iterable[str] = ()) -> str:
    """Return the line of ageval.toml that lists these tools beside those that it has."""
    listed = list(dict.fromkeys([*read_only_tools, *names]))
    return f"read_only_tools = {json.dumps(listed, ensure_ascii=False)}"


# Definitions, as they are sent to a model


def named_tools(definition: Any) -> Iterator[tuple[str, Any]]:
    """Yield the name and the bare definition of each tool in what is sent to a provider.

    A provider's own tool may have no name. It then goes by its type, or by its first key.
    """
    if not isinstance(definition, dict):
        yield brief(definition), definition
    elif wrapped := _wrapped_definitions(definition):
        for inner in wrapped:
            yield from named_tools(inner)
    else:
        name = definition.get("name") or definition.get("type") or min(definition, default="")
        yield str(name), definition


def _wrapped_definitions(definition: dict[str, Any]) -> list[Any]:
    for key in DECLARATIONS:
        if definition.get(key):
            return list(definition[key])
    for key in _WRAPPER_KEYS:
        if key in definition:
            return [definition[key]] if definition[key] else []
    return []


def tool_names(definition: Any) -> list[str]:
    """Return the names of the tools in a definition, leaving out any tool that has none."""
    names = []
    for _, tool in named_tools(definition):
        name = tool.get("name") if isinstance(tool, dict) else getattr(tool, "name", None)
        if isinstance(name, str):
            names.append(name)
    return names
