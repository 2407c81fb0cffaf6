"""Finding the tools and retrievers in a loaded target, by following the objects it refers to."""

import gc
from collections.abc import Iterator, Sequence
from types import CodeType, FunctionType, MethodType
from typing import Any

from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool

from ageval.core.compat import all_tool_functions
from ageval.core.tools import is_known_read_only
from ageval.environment.stubs import argument_names
from ageval.environment.world import Inventory
from ageval.instrument.patching import original_attribute
from ageval.instrument.reach import (
    MAX_OBJECTS,
    globals_named_by,
    imports_late,
    is_users_definition,
    names_in,
    parts_of,
    reachable_objects,
)
from ageval.targets.base import Target
from ageval.targets.langgraph.structure import is_remote_graph

_CALLEE_CLASSES = (BaseTool, BaseRetriever)
_ENTRY_METHODS = ("invoke", "ainvoke", "run", "arun")
# Code that names one of these makes tools when it runs.
_TOOL_FACTORIES = frozenset(
    {"tool", "from_function", "as_tool", "as_retriever", "get_tools", "ToolNode", "import_module"}
    | {"create_agent", "create_react_agent", "create_deep_agent", "create_supervisor"}
    | {"create_retriever_tool", "create_handoff_tool", "load_mcp_tools", "load_tools"}
)


def take_inventory(target: Target) -> Inventory:
    """Return the tools and retrievers that a target holds."""
    if target.remote:
        return Inventory(is_remote=True)
    return tools_reachable_from(target.tool_search_root())


def tools_reachable_from(root: Any) -> Inventory:
    """Return the tools and retrievers that an object refers to, at any depth."""
    inventory = Inventory()
    objects, inventory.is_open = _reachable_from(root)
    for value in objects:
        _add_to_inventory(value, inventory)
    inventory.plain_functions.update(_answered_by_plain_functions(root, objects))
    return inventory


def find_tools(target: Target) -> list[BaseTool]:
    """Return the tools themselves that a local target holds."""
    objects = objects_reachable_from(target.tool_search_root())
    return [value for value in objects if issubclass(type(value), BaseTool)]


def objects_reachable_from(root: Any) -> list[Any]:
    """Return the objects that one refers to, at any depth."""
    objects, _ = _reachable_from(root)
    return objects


def _reachable_from(root: Any, avoided: Sequence[Any] = ()) -> tuple[list[Any], bool]:
    """Return the objects that one refers to at any depth, and whether the search was cut short."""
    # It keeps each object alive, so that no id is used again.
    seen = {id(value): value for value in (root, *avoided)}
    pending, visited = [root], []
    while pending and len(seen) < MAX_OBJECTS:
        visited.append(pending.pop())
        for referent in parts_of(visited[-1]):
            if id(referent) not in seen and (gc.is_tracked(referent) or type(referent) is CodeType):
                seen[id(referent)] = referent
                pending.append(referent)
    return visited, bool(pending)


def _add_to_inventory(value: Any, inventory: Inventory) -> None:
    kind = type(value)  # not `isinstance`: a proxy may run code when it is asked for its class
    if issubclass(kind, _CALLEE_CLASSES):
        _add_callee(value, inventory)
    elif kind is MethodType and _is_unpatched_run(value):
        inventory.opaque.add(value.__self__.name)
    elif kind is CodeType:
        if not _TOOL_FACTORIES.isdisjoint(value.co_names) or imports_late(value):
            inventory.is_open = True
    elif _is_users_function(value):
        classes = [named for named in globals_named_by(value) if issubclass(type(named), type)]
        if any(issubclass(named, _CALLEE_CLASSES) for named in classes):
            inventory.is_open = True
    elif is_remote_graph(value):
        inventory.is_remote = True


def _add_callee(callee: Any, inventory: Inventory) -> None:
    """Add a tool or a retriever. Those with the same name pool their arguments."""
    kind = type(callee)
    name = callee.name if issubclass(kind, BaseTool) else callee.get_name()
    arguments, known = argument_names(callee), inventory.tools.get(name, set())
    inventory.tools[name] = None if arguments is None or known is None else arguments | known
    if issubclass(kind, BaseTool):
        inventory.descriptions[name] = callee.description
    if issubclass(kind, BaseRetriever) or is_known_read_only(callee):
        inventory.read_only.add(name)
    if _bypasses_langchain(kind):
        inventory.opaque.add(name)


def _answered_by_plain_functions(root: Any, objects: list[Any]) -> Iterator[str]:
    """Yield each tool for which a node that answers tool calls can reach a plain function instead.

    That is the tool's own function, or one of its name that does not lead to the tool. If the node
    cannot reach the tool itself, it is also one that a dictionary has under that name.
    """
    answering = {id(one) for one in objects if type(one) is FunctionType and _answers_calls(one)}
    if not answering:
        return
    tools = [one for one in objects if issubclass(type(one), BaseTool)]
    # A tool may write its own message, as for a `Command`, so the code of tools is left out.
    own_functions = [function for tool in tools for function in all_tool_functions(tool)]
    outside_tools, _ = _reachable_from(root, [*tools, *own_functions])
    for function in (one for one in outside_tools if id(one) in answering):
        class_name = function.__qualname__.rpartition(".")[0]
        owners = [one for one in outside_tools if type(one).__qualname__ == class_name]
        reached = _usable_by(function, *owners)
        functions = [one for one in reached.values() if _is_users_function(one)]
        tables = [one for one in reached.values() if type(one) is dict]
        for tool in tools:
            others = [one for one in functions if one.__name__ == tool.name]
            if id(tool) not in reached:
                others += filter(_is_users_function, (table.get(tool.name) for table in tables))
            has_own = any(id(own) in reached for own in all_tool_functions(tool))
            if has_own or any(id(tool) not in _usable_by(other, *owners) for other in others):
                yield tool.name


def _usable_by(*code: Any) -> dict[int, Any]:
    """Return what some code can use, by id, without what lies inside a tool, a model or a graph."""
    found = reachable_objects((), code, lambda value: issubclass(type(value), Runnable))
    return {id(value): value for value in found}


def _answers_calls(function: FunctionType) -> bool:
    """Return whether a function of the project writes a tool message, or names one that does."""
    if not is_users_definition(function):
        return False
    helpers = filter(_is_users_function, globals_named_by(function))
    return any(_has_call_id(one.__code__.co_consts) for one in (function, *helpers))


def _has_call_id(constant: Any) -> bool:
    """Return whether some constants have `tool_call_id`, as a keyword or a key, at any depth."""
    if type(constant) is CodeType:
        return _has_call_id(constant.co_consts)
    if type(constant) is tuple:
        return any(map(_has_call_id, constant))
    return type(constant) is str and constant == "tool_call_id"


def _is_users_function(value: Any) -> bool:
    return type(value) is FunctionType and is_users_definition(value)


def _is_unpatched_run(method: Any) -> bool:
    """Return whether this is a tool's `run` that was put in a variable before it was patched."""
    originals = [original_attribute(BaseTool, name) for name in ("run", "arun")]
    return any(method.__func__ is original for original in originals)


def _bypasses_langchain(kind: type) -> bool:
    """Return whether a class replaces a public method with one that never calls LangChain's."""
    for base in kind.__mro__:
        if base.__module__.startswith("langchain_core."):
            continue
        for name in _ENTRY_METHODS:
            method = vars(base).get(name)
            if type(method) is not FunctionType:
                continue
            if {"super", *_ENTRY_METHODS}.isdisjoint(names_in(method.__code__)):
                return True
    return False
