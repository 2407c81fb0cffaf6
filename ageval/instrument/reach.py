"""Finding the objects that some code of the project could use, by following its references.

Of modules, classes and globals, only the user's are entered: a library's lead to the whole process.
Objects are tested with `type()` and never `isinstance`, since a proxy may run code when it is asked
for its class.
"""

import asyncio
import dis
import gc
import logging
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from ageval.core.references import is_users_file

MAX_OBJECTS = 500_000  # a search gives up after this many

_NEVER_ENTERED = (
    *(ModuleType, FrameType, logging.Logger),
    *(threading.Thread, asyncio.AbstractEventLoop),
)
_PSEUDO_FILES = ("<stdin>", "<string>")  # the file of a program that is given to Python as text
_PLAIN_BASES = (object, threading.Thread)
# Special methods are called without being named, so they are followed. These are not, because they
# name every attribute, which would make all of an object reachable.
_UNFOLLOWED_METHODS = ("__init__", "__post_init__", "__repr__", "__str__", "__eq__", "__hash__")
_DYNAMIC_ACCESS = {"getattr", "vars", "__dict__"}  # code that names these may use any attribute


def is_users_code(code: CodeType) -> bool:
    return code.co_filename in _PSEUDO_FILES or is_users_file(code.co_filename)


def is_users_module(value: Any) -> bool:
    return type(value) is ModuleType and is_users_definition(value)


def is_users_definition(definition: Any) -> bool:
    """Return whether a function or a module is the project's own."""
    if type(definition) is FunctionType:
        namespace = definition.__globals__
    else:
        namespace = getattr(definition, "__dict__", {})
    file = namespace.get("__file__")
    if isinstance(file, str):
        return is_users_file(file)
    return bool(namespace.get("__name__") == "__main__")


def parts_of(value: Any) -> Iterator[Any]:
    """Yield the objects that one object refers to directly."""
    value_type = type(value)
    if value_type is FunctionType:
        yield from (value.__closure__, value.__defaults__, value.__kwdefaults__, value.__dict__)
        if is_users_definition(value):
            yield value.__code__
            yield from globals_named_by(value)
    elif value_type is CodeType:
        yield from value.co_consts
    elif issubclass(value_type, type):
        if is_users_definition(sys.modules.get(value.__module__)):
            yield from (*value.__bases__, *vars(value).values())
    elif not issubclass(value_type, _NEVER_ENTERED):
        yield from gc.get_referents(value)


def globals_named_by(function: FunctionType) -> Iterator[Any]:
    """Yield the globals that a function names, also inside the user's other modules."""
    names = set(names_in(function.__code__))
    enclosed = gc.get_referents(*(function.__closure__ or ()))
    namespaces = [function.__globals__]
    namespaces += [vars(value) for value in enclosed if is_users_module(value)]
    for namespace in namespaces:  # it grows as it is read
        for value in [namespace[name] for name in names if name in namespace]:
            yield value
            if is_users_module(value) and all(vars(value) is not known for known in namespaces):
                namespaces.append(vars(value))


def names_in(code: CodeType) -> Iterator[str]:
    """Yield the globals and attributes that some code names, also in its inner functions."""
    yield from code.co_names
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from names_in(constant)


def objects_named_in(frame: FrameType) -> list[Any]:
    """Return a frame's locals, the globals that it names, and the attributes that it names."""
    names = frame.f_code.co_names
    found = list(frame.f_locals.values())
    found += [frame.f_globals[name] for name in names if name in frame.f_globals]
    seen = set(map(id, found))
    for owner in found:  # it grows as it is read
        if not (is_users_module(owner) or _is_plain_object(owner)):
            continue
        for name, value in attributes_of(owner):
            if name in names and id(value) not in seen:
                seen.add(id(value))
                found.append(value)
    return found


def reachable_objects(
    frames: Iterable[FrameType],
    others: Iterable[Any] = (),
    is_leaf: Callable[[Any], bool] = lambda value: False,
) -> Iterator[Any]:
    """Yield what the project's code in these frames, or a call of these objects, could use.

    An application often keeps everything on one object, so a heartbeat that is a method of it holds
    every tool. Of such an object, only the attributes that some reached code names are followed.
    """
    waiting = list(others)
    for frame in frames:
        if is_users_code(frame.f_code):
            waiting += [frame.f_code, *objects_named_in(frame)]
    seen: dict[int, Any] = {}  # it holds the objects, so that no id is used again
    names: set[str] = set()
    not_yet_named: dict[str, list[Any]] = defaultdict(list)
    while waiting and len(seen) < MAX_OBJECTS:
        value = waiting.pop()
        if id(value) not in seen:
            seen[id(value)] = value
            yield value
            if type(value) is CodeType:
                names.update(value.co_names)
            if not is_leaf(value):
                waiting += _follow(value, not_yet_named)
        if not waiting:
            may_use_any = not names.isdisjoint(_DYNAMIC_ACCESS)
            for name in list(not_yet_named):
                if may_use_any or name in names:
                    waiting += not_yet_named.pop(name)


def _follow(value: Any, not_yet_named: dict[str, list[Any]]) -> list[Any]:
    """Return the parts of an object that any use of it reaches, and file the others by name."""
    if not _is_plain_object(value):
        return [part for part in parts_of(value) if gc.is_tracked(part) or type(part) is CodeType]
    special_methods = []
    for name, attribute in attributes_of(value):
        is_special = name.startswith("__") and type(attribute) is FunctionType
        if is_special and name not in _UNFOLLOWED_METHODS:
            special_methods.append(attribute)
        else:
            not_yet_named[name].append(attribute)
    return special_methods


def imports_late(code: CodeType) -> bool:
    """Return whether code imports anything but the standard library when it runs."""
    if dis.opmap["IMPORT_NAME"] not in code.co_code[::2]:  # `dis` is slow, and few functions import
        return False
    for instruction in dis.get_instructions(code):
        if instruction.opname != "IMPORT_NAME":
            continue
        if instruction.argval.partition(".")[0] not in sys.stdlib_module_names:
            return True
    return False


def _is_plain_object(value: Any) -> bool:
    """Return whether this is of a class of the project's, whose methods no library calls."""
    classes = _own_classes(value)
    return bool(classes) and all(
        is_users_module(sys.modules.get(cls.__module__)) and "__slots__" not in vars(cls)
        for cls in classes
    )


def _own_classes(value: Any) -> list[type]:
    return [cls for cls in type(value).__mro__ if cls not in _PLAIN_BASES]


def attributes_of(owner: Any) -> list[tuple[str, Any]]:
    """Return the attributes of an object and of its classes, without running any of its code."""
    attributes: list[tuple[str, Any]] = []
    for holder in (owner, *_own_classes(owner)):
        with suppress(TypeError):  # it has no attributes of its own
            attributes += tuple(vars(holder).items())
    return attributes
