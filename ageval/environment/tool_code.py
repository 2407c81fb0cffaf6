"""Reading from a tool's code what it may do beside returning a result, without running it.

The search enters the project's own code, what that imports and the graphs that it holds. It stops
at other tools, retrievers and models, since a call to any of those meets the interceptors.

`only_delegates` lets a tool really run, so it must never be true by mistake. It is true only if all
that the code can use is known to be harmless.
"""

import dis
import gc
import sys
from collections import deque
from collections.abc import Iterator
from functools import partial
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from langchain_core.language_models import BaseLanguageModel
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from langgraph.pregel import Pregel

from ageval.core.compat import all_tool_functions
from ageval.core.tools import ToolCode, is_known_read_only
from ageval.environment.late_imports import LateImports
from ageval.instrument.reach import (
    MAX_OBJECTS,
    attributes_of,
    globals_named_by,
    is_users_definition,
    reachable_objects,
)
from ageval.targets.langgraph.structure import is_remote_graph

_INTERCEPTED_CLASSES = (BaseTool, BaseRetriever, BaseLanguageModel)
_AGENT_FACTORIES = {"create_agent", "create_react_agent", "create_deep_agent", "StateGraph"}
_SIGNS_OF_AN_AGENT = _AGENT_FACTORIES | {"bind_tools", "entrypoint", "create_supervisor"}
_HARMLESS_PACKAGES = {
    *("abc", "asyncio", "builtins", "collections", "dataclasses", "datetime", "decimal", "enum"),
    *("functools", "itertools", "json", "logging", "math", "operator", "_operator", "random"),
    *("_random", "re", "textwrap", "time", "types", "typing", "typing_extensions", "uuid"),
    *("langchain", "langchain_core", "langgraph", "pydantic"),
}
# These reach outside, write to a store or a queue, or lead to objects that cannot be seen here.
_UNSAFE_NAMES = {
    *("open", "exec", "eval", "__import__", "getattr", "globals", "vars"),
    *("create_subprocess_exec", "create_subprocess_shell", "open_connection"),
    *("context", "configurable", "put", "aput", "put_nowait", "delete", "adelete"),
}
_MUTATING_METHODS = {
    *("add", "append", "appendleft", "clear", "discard", "extend", "insert", "pop", "remove"),
    *("setdefault", "update"),
}
_MUTATING_OPERATIONS = {"STORE_SUBSCR", "DELETE_SUBSCR"}
_UNSAFE_OPERATIONS = {"IMPORT_NAME", "STORE_GLOBAL"}
_MUTABLE_CONTAINERS = (list, set, dict, deque)


def read_tool_code(tool: BaseTool) -> ToolCode:
    """Return what a tool's code may do."""
    functions = all_tool_functions(tool)
    objects, imports = _objects_used_by(tool)
    codes = [value for value in objects if type(value) is CodeType]
    names = {name for code in codes for name in _words_in(code)}
    tools = [value for value in objects if _is_a(value, BaseTool) and value is not tool]
    has_graph = any(_is_a(value, Pregel) for value in objects) or bool(names & _AGENT_FACTORIES)
    has_own_loop = bool(tools) and any(_is_a(value, BaseLanguageModel) for value in objects)
    unloaded_names = set[str]().union(*imports.unloaded.values())
    may_import_agent = imports.is_computed or bool(unloaded_names & _SIGNS_OF_AN_AGENT)
    runs_sub_agent = has_graph or has_own_loop or may_import_agent
    words = names.union(*map(_words_near, functions))
    return ToolCode(
        runs_sub_agent=runs_sub_agent,
        inner_tools=frozenset(each.name for each in tools if not is_known_read_only(each)),
        only_delegates=(has_graph or has_own_loop)
        and _is_harmless_code(functions, objects, codes, names),
        interrupts=not words.isdisjoint({"interrupt", "NodeInterrupt"}),
        returns_command="Command" in words,
        routes=words >= {"Command", "goto"},
        has_unseen_tools=may_import_agent or (runs_sub_agent and bool(imports.unloaded)),
    )


def _objects_used_by(tool: BaseTool) -> tuple[list[Any], LateImports]:
    """Return all that a tool's code can reach, also by importing it as it runs."""
    imports = LateImports()
    followed: set[FunctionType] = set()
    while True:
        count = len(imports.objects)
        roots = [*all_tool_functions(tool), *imports.objects]
        objects = list(
            reachable_objects((), roots, lambda value: value is not tool and _is_intercepted(value))
        )
        for value in objects:
            if type(value) is FunctionType and is_users_definition(value) and value not in followed:
                followed.add(value)
                imports.add(value)
        if len(imports.objects) == count:
            return objects, imports


def _is_a(value: Any, classes: Any) -> bool:
    """Answer as `isinstance` does, which may run a proxy's code."""
    return issubclass(type(value), classes)


def _is_intercepted(value: Any) -> bool:
    return issubclass(value if _is_a(value, type) else type(value), _INTERCEPTED_CLASSES)


def _words_in(code: CodeType) -> Iterator[str]:
    """Yield the names and the texts in some code, among which are its keyword arguments."""
    yield from (*code.co_names, *code.co_freevars)
    for constant in code.co_consts:
        items = constant if type(constant) is tuple else [constant]
        yield from (item for item in items if type(item) is str)


def _words_near(function: Any) -> Iterator[str]:
    """Yield the words of a function and of its module's helpers, even if they are a library's."""
    function = function.__func__ if type(function) is MethodType else function
    if type(function) is FunctionType:
        enclosed = gc.get_referents(*(function.__closure__ or ()))
        for each in (function, *enclosed, *globals_named_by(function)):
            if type(each) is FunctionType and each.__globals__ is function.__globals__:
                yield from _words_in(each.__code__)


def _is_harmless_code(
    functions: list[Any], objects: list[Any], codes: list[CodeType], names: set[str]
) -> bool:
    operations = {step.opname for code in codes for step in dis.get_instructions(code)}
    if len(objects) >= MAX_OBJECTS or names & _UNSAFE_NAMES or operations & _UNSAFE_OPERATIONS:
        return False
    used = list(functions)
    for value in objects:
        used += _used_by(value, names)
    # A list that outlives the call may be the queue of a worker that has the effect.
    attributes = {name for code in codes for name in code.co_names}
    may_mutate = bool(attributes & _MUTATING_METHODS or operations & _MUTATING_OPERATIONS)
    seen: set[int] = set()
    for value in used:  # it grows as it is read
        if id(value) in seen:
            continue
        seen.add(id(value))
        if not _is_harmless(value) or (may_mutate and _is_a(value, _MUTABLE_CONTAINERS)):
            return False
        used += _wrapped_by(value)
    return True


def _used_by(value: Any, names: set[str]) -> list[Any]:
    """Return what the project's code gets from an object, or has a library call for it."""
    if type(value) is FunctionType and is_users_definition(value):
        enclosed = gc.get_referents(*(value.__closure__ or ()))
        return [*globals_named_by(value), *enclosed, value.__defaults__, value.__kwdefaults__]
    if _is_intercepted(value) and not _is_a(value, BaseTool):
        return []
    if _is_users(value) and type(value) is not ModuleType:
        return [value, *(item for name, item in attributes_of(value) if name in names)]
    if _is_a(value, Runnable) and not _is_a(value, BaseTool):  # such as a node
        return [value, *(item for name, item in attributes_of(value) if name in ("func", "afunc"))]
    return []


def _wrapped_by(value: Any) -> list[Any]:
    """Return the items of a container, or the parts of a method or a partial function."""
    if _is_a(value, MethodType | BuiltinMethodType):
        return [value.__self__]
    if _is_a(value, partial):
        return [value.func, *value.args, *value.keywords.values()]
    if type(value) is SimpleNamespace:
        return [*vars(value).values()]
    if _is_a(value, dict):
        return list(dict.values(value))
    return list(value) if _is_a(value, (list, set, frozenset, tuple, deque)) else []


def _is_users(value: Any) -> bool:
    kind = value if _is_a(value, type) else type(value)
    return is_users_definition(sys.modules.get(kind.__module__))


def _is_harmless(value: Any) -> bool:
    if _is_intercepted(value):
        return True
    if is_remote_graph(value):
        return False
    if type(value) is ModuleType:
        modules = [value.__name__]
    elif type(value) is FunctionType:
        modules = [value.__globals__.get("__name__", "")]
    else:
        modules = [
            kind.__module__ for kind in (value if _is_a(value, type) else type(value)).__mro__
        ]
    return all(
        name.partition(".")[0] in _HARMLESS_PACKAGES or is_users_definition(sys.modules.get(name))
        for name in modules
    )
