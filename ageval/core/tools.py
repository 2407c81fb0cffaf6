"""Which tools only read. A call to one is a look-up, and a call to any other is an effect."""

import inspect
import json
from collections.abc import Collection, Iterable, Iterator
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from ageval.core.compat import tool_function
from ageval.core.records import Call
from ageval.core.values import brief, nfc

_HANDOFF = "__handoff_destination"  # in the metadata of a hand-off of swarm or supervisor
# Every tool that these modules define reads, or changes nothing but the graph's own state.
_HARMLESS_MODULES = (
    "langchain_core.tools.retriever",
    "langchain.agents.middleware.todo",
    "deepagents.middleware.subagents",
    "langgraph_supervisor.handoff",
    "langgraph_swarm.handoff",
)
_FILE_TOOLS_MODULE = "deepagents.middleware.filesystem"
_FILE_READERS = ("ls", "read_file", "glob", "grep")
# The tools that a provider runs itself, by the start of their names.
_HOSTED_SEARCHES = (
    *("web_search", "web_fetch", "file_search", "tool_search"),
    *("google_search", "google_maps", "url_context"),
)


def is_listed(name: str, read_only_tools: Collection[str]) -> bool:
    """Return whether a name fits one of the patterns of the setting `read_only_tools`."""
    return any(fnmatchcase(nfc(name), nfc(pattern)) for pattern in read_only_tools)


def is_known_read_only(tool: Any) -> bool:
    """Return whether a LangChain tool needs no listing, because its library says what it does."""
    metadata = tool.metadata or {}
    if metadata.get("readOnlyHint") is True or _HANDOFF in metadata:
        return True
    function = tool_function(tool)
    if isinstance(function, partial):
        function = function.func
    module = getattr(function, "__module__", None)
    if module == _FILE_TOOLS_MODULE:
        return tool.name in _FILE_READERS or _keeps_files_in_state(function)
    return module in _HARMLESS_MODULES


def _keeps_files_in_state(function: Any) -> bool:
    """Return whether a file tool of deepagents has no backend but the graph's state."""
    if not inspect.isfunction(function):
        return False
    middleware = inspect.getclosurevars(function).nonlocals.get("self")
    backend: Any = getattr(middleware, "backend", None)
    backends = [backend]
    if type(backend).__name__ == "CompositeBackend":
        backends = [backend.default, *backend.routes.values()]
    return all(type(each).__name__ == "StateBackend" for each in backends)


def is_hosted_search(name: str) -> bool:
    """Return whether a tool that a provider runs itself only searches."""
    return name.startswith(_HOSTED_SEARCHES)


def is_look_up(call: Call, read_only_tools: Collection[str]) -> bool:
    """Return whether a recorded call was to a retriever or a read-only tool."""
    if call.kind == "retriever" or call.read_only:
        return True
    if call.ran_as == "hosted" and is_hosted_search(call.name):
        return True
    return is_listed(call.name, read_only_tools)


def is_effect(call: Call, read_only_tools: Collection[str]) -> bool:
    """Return whether a recorded call changed something, or would have without ageval."""
    if call.kind != "tool" or is_look_up(call, read_only_tools):
        return False
    return call.stub == "refused" or not (call.error or call.failed)


def read_only_setting_line(names: Iterable[str], read_only_tools: Iterable[str] = ()) -> str:
    """Return the line of ageval.toml that lists these tools beside those that it has."""
    listed = list(dict.fromkeys([*read_only_tools, *names]))
    return f"read_only_tools = {json.dumps(listed, ensure_ascii=False)}"


DECLARATIONS = ("function_declarations", "functionDeclarations")  # Gemini's, several in one tool
_WRAPPERS = ("function", "toolSpec")


def named_tools(tool: Any) -> Iterator[tuple[str, Any]]:
    """A definition by its tool's name, out of the wrapping that its provider wants."""
    if not isinstance(tool, dict):
        yield brief(tool), tool
    elif several := next(filter(None, map(tool.get, DECLARATIONS)), None):
        yield from (named for each in several for named in named_tools(each))
    elif inner := next((tool[key] for key in _WRAPPERS if key in tool), None):
        yield from named_tools(inner)
    else:
        yield str(tool.get("name") or tool.get("type") or min(tool, default="")), tool


def tool_names(definition: Any) -> list[str]:
    """Those that it gives outright. A provider's own tool may have only a type."""
    tools = (tool for _, tool in named_tools(definition))
    names = (t.get("name") if isinstance(t, dict) else getattr(t, "name", None) for t in tools)
    return [name for name in names if isinstance(name, str)]
