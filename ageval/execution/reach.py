"""Finding the objects that some running code of the project could still use.

An application often keeps everything on one object, so a heartbeat that is a method of it holds
every tool. Of such an object, only the attributes that the code names are followed.
"""

import gc
import io
import queue
import sys
import threading
import traceback
from collections import defaultdict
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType, FunctionType
from typing import Any

from ageval.core.references import is_users_file
from ageval.environment.inventory import MOST_OBJECTS, is_users_module, parts_of

_TYPED_IN = ("<stdin>", "<string>")  # the file of a program that is given to Python as text
_STANDARD_ERROR = 2  # the last of the file descriptors that every process has
_PLAIN_BASES = (object, threading.Thread)
# Special methods are called without being named. These name every attribute, and use none later.
_CALL_NO_TOOL = ("__init__", "__post_init__", "__repr__", "__str__", "__eq__", "__hash__")
_ANY_ATTRIBUTE = {"getattr", "vars", "__dict__"}  # code that names these may use any attribute


def is_users_code(code: CodeType) -> bool:
    return code.co_filename in _TYPED_IN or is_users_file(code.co_filename)


def named_in(frame: FrameType) -> list[Any]:
    """Return a frame's locals, the globals that it names, and the attributes that it names."""
    names = frame.f_code.co_names
    found = list(frame.f_locals.values())
    found += [frame.f_globals[name] for name in names if name in frame.f_globals]
    seen = set(map(id, found))
    for owner in found:  # it grows as it is read
        if not (is_users_module(owner) or _is_plain(owner)):
            continue
        for name, value in _attributes_of(owner):
            if name in names and id(value) not in seen:
                seen.add(id(value))
                found.append(value)
    return found


def within_reach(frames: Iterable[FrameType], others: Iterable[Any] = ()) -> Iterator[Any]:
    """Yield what the project's code in these frames, or a call of these objects, could use."""
    waiting = list(others)
    for frame in frames:
        if is_users_code(frame.f_code):
            waiting += [frame.f_code, *named_in(frame)]
    seen: dict[int, Any] = {}
    names: set[str] = set()
    unnamed: dict[str, list[Any]] = defaultdict(list)  # attributes that no code has named yet
    while waiting and len(seen) < MOST_OBJECTS:
        part = waiting.pop()
        if id(part) not in seen:
            yield seen.setdefault(id(part), part)
            if type(part) is CodeType:
                names.update(part.co_names)
            if _is_plain(part):
                for name, value in _attributes_of(part):
                    is_special = name.startswith("__") and type(value) is FunctionType
                    is_implicit = is_special and name not in _CALL_NO_TOOL
                    (waiting if is_implicit else unnamed[name]).append(value)
            else:
                waiting += [e for e in parts_of(part) if gc.is_tracked(e) or type(e) is CodeType]
        if not waiting:
            named = set(unnamed) if names & _ANY_ATTRIBUTE else names & unnamed.keys()
            waiting = [value for name in named for value in unnamed.pop(name)]


def holds_open_channel(error: BaseException) -> bool:
    """Return whether the code that raised an error could use an open file, database or queue.

    A write to one that is already open raises no audit event, so it may have happened.
    """
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return any(map(_is_open_channel, within_reach(frames)))


def _is_open_channel(part: Any) -> bool:
    kind = type(part)
    if issubclass(kind, io.FileIO):
        return not part.closed and part.writable() and part.fileno() > _STANDARD_ERROR
    is_database = hasattr(kind, "commit") and hasattr(kind, "rollback")
    return is_database or issubclass(kind, queue.Queue | queue.SimpleQueue)


def _is_plain(part: Any) -> bool:
    """Return whether this is of a class of the project's, whose methods no library calls."""
    own = [each for each in type(part).__mro__ if each not in _PLAIN_BASES]
    return bool(own) and all(
        is_users_module(sys.modules.get(each.__module__)) and "__slots__" not in vars(each)
        for each in own
    )


def _attributes_of(owner: Any) -> list[tuple[str, Any]]:
    classes = [each for each in type(owner).__mro__ if each not in _PLAIN_BASES]
    return [item for each in (owner, *classes) for item in tuple(vars(each).items())]
