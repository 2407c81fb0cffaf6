"""Finding the tools and retrievers in a loaded target, by following what it refers to."""

import asyncio
import dis
import gc
import logging
import sys
import threading
from collections.abc import Iterator
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import BaseTool

from ageval.core.references import is_users_file
from ageval.core.tools import is_known_read_only
from ageval.environment.arguments import argument_names
from ageval.environment.plan import Inventory
from ageval.targets.base import Target
from ageval.targets.langgraph.topology import is_remote_graph

MOST_OBJECTS = 500_000
_CALLEES = (BaseTool, BaseRetriever)
_NEVER_ENTERED = (
    *(ModuleType, FrameType, logging.Logger),
    *(threading.Thread, asyncio.AbstractEventLoop),
)
_ENTRIES = ("invoke", "ainvoke", "run", "arun")
# Code that names one of these makes tools when it runs.
_MAKERS = frozenset(
    {"tool", "from_function", "as_tool", "as_retriever", "get_tools", "ToolNode", "import_module"}
    | {"create_agent", "create_react_agent", "create_deep_agent", "create_supervisor"}
    | {"create_retriever_tool", "create_handoff_tool", "load_mcp_tools", "load_tools"}
)


def inventory_of(target: Target) -> Inventory:
    if target.remote:
        return Inventory(is_remote=True)
    return reached_from(target.held())


def reached_from(root: Any) -> Inventory:
    found, seen, waiting = Inventory(), {id(root): root}, [root]
    while waiting and len(seen) < MOST_OBJECTS:
        _note(part := waiting.pop(), found)
        for each in parts_of(part):
            if id(each) not in seen and (gc.is_tracked(each) or type(each) is CodeType):
                waiting.append(seen.setdefault(id(each), each))
    found.is_open |= bool(waiting)
    return found


def _note(part: Any, found: Inventory) -> None:
    kind = type(part)  # a proxy may run code when it is asked for its class
    if issubclass(kind, _CALLEES):
        name = part.name if issubclass(kind, BaseTool) else part.get_name()
        own, known = argument_names(part), found.tools.get(name, set())
        found.tools[name] = None if own is None or known is None else own | known
        if issubclass(kind, BaseRetriever) or is_known_read_only(part):
            found.read_only.add(name)
        if _goes_around(kind):
            found.opaque.add(name)
    elif kind is MethodType and _is_from_before_the_chain(part):
        found.opaque.add(part.__self__.name)
    elif kind is CodeType:
        found.is_open |= not _MAKERS.isdisjoint(part.co_names) or _imports_late(part)
    elif kind is FunctionType and _is_users(part):
        named = (each for each in _named_by(part) if issubclass(type(each), type))
        found.is_open |= any(issubclass(each, _CALLEES) for each in named)
    elif is_remote_graph(part):
        found.is_remote = True


def _is_from_before_the_chain(method: Any) -> bool:
    """As `pay.run` is, if it was put in a variable before the run began."""
    originals = (getattr(each, "__wrapped__", None) for each in (BaseTool.run, BaseTool.arun))
    return any(method.__func__ is each for each in originals)


def parts_of(part: Any) -> Iterator[Any]:
    """Of modules, classes and globals, only the user's: a library's lead to the whole process."""
    kind = type(part)
    if kind is FunctionType:
        yield from (part.__closure__, part.__defaults__, part.__kwdefaults__, part.__dict__)
        if _is_users(part):
            yield from (part.__code__, *_named_by(part))
    elif kind is CodeType:
        yield from part.co_consts
    elif issubclass(kind, type):
        if _is_users(sys.modules.get(part.__module__)):
            yield from (*part.__bases__, *vars(part).values())
    elif not issubclass(kind, _NEVER_ENTERED):
        yield from gc.get_referents(part)


def _named_by(function: FunctionType) -> Iterator[Any]:
    """The globals that a function names, also inside the user's other modules."""
    names = set(_names_in(function.__code__))
    cells = gc.get_referents(*function.__closure__ or ())
    spaces = [function.__globals__, *(vars(each) for each in cells if is_users_module(each))]
    for space in spaces:  # it grows as it is read
        for value in [space[name] for name in names if name in space]:
            yield value
            if is_users_module(value) and all(vars(value) is not each for each in spaces):
                spaces.append(vars(value))


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if type(inner) is CodeType:
            yield from _names_in(inner)


def _imports_late(code: CodeType) -> bool:
    modules = (each.argval for each in dis.get_instructions(code) if each.opname == "IMPORT_NAME")
    return any(name.partition(".")[0] not in sys.stdlib_module_names for name in modules)


def is_users_module(part: Any) -> bool:
    return type(part) is ModuleType and _is_users(part)


def _is_users(part: Any) -> bool:
    space = part.__globals__ if type(part) is FunctionType else getattr(part, "__dict__", {})
    file = space.get("__file__")
    return is_users_file(file) if isinstance(file, str) else space.get("__name__") == "__main__"


def _goes_around(kind: type) -> bool:
    """Whether a class replaces a public method with one that never hands on to LangChain's."""
    own = (each for each in kind.__mro__ if not each.__module__.startswith("langchain_core."))
    methods = (vars(each).get(name) for each in own for name in _ENTRIES)
    codes = (each.__code__ for each in methods if type(each) is FunctionType)
    return any({"super", *_ENTRIES}.isdisjoint(_names_in(code)) for code in codes)
