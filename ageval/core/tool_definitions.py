"""Tools' definitions, in the shapes in which providers take them."""

from collections.abc import Iterator
from typing import Any

from ageval.core.values import brief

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
