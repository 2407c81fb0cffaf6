"""Whether the code that failed could have changed something of which `side_effects` hears nothing.

A write to an open file or connection raises no audit event, and nor does what native code sends.
So code is cleared only if all that it can reach is known to write nothing in such a way.
"""

import io
import queue
import socket
import sys
import traceback
from types import CodeType, FunctionType, ModuleType
from typing import Any

from ageval.instrument.outages import related_errors
from ageval.instrument.reach import (
    imports_late,
    is_users_definition,
    is_users_module,
    reachable_objects,
)

# Each request of these is heard of, so their own open connections do not count.
_WATCHED_CLIENTS = (
    *("http", "urllib", "urllib3", "requests", "httpx", "httpx2", "ageval"),
    *("openai", "anthropic", "google.genai", "ollama", "litellm"),
)
# These write only through objects that they are given.
_FRAMEWORKS = (
    *("langgraph", "langchain", "langchain_core", "langsmith", "pydantic", "pydantic_core"),
    *("langchain_openai", "langchain_anthropic", "langchain_google_genai", "langchain_ollama"),
    *("typing_extensions", "annotated_types"),
)
_CONNECTING_MODULES = ("socket", "ftplib", "imaplib", "multiprocessing", "ctypes")
_CONNECTING_FUNCTIONS = {"open_connection", "open_unix_connection", "create_connection", "socket"}
_STANDARD_ERROR = 2  # the last of the file descriptors that every process has


def may_have_written(error: BaseException) -> bool:
    """Return whether the code that raised an error could have changed something unseen."""
    frames = [
        frame
        for cause in related_errors(error)
        for frame, _ in traceback.walk_tb(cause.__traceback__)
    ]
    return any(map(_can_write_unseen, reachable_objects(frames, is_leaf=_is_judged_whole)))


def _is_judged_whole(value: Any) -> bool:
    return issubclass(type(value), socket.socket) or _is_in(_module_of(value), _WATCHED_CLIENTS)


def _can_write_unseen(value: Any) -> bool:
    kind = type(value)
    if issubclass(kind, io.FileIO):
        return not value.closed and value.writable() and value.fileno() > _STANDARD_ERROR
    if issubclass(kind, socket.socket):
        return _can_send(value)
    if kind is CodeType:
        return imports_late(value) or not _CONNECTING_FUNCTIONS.isdisjoint(value.co_names)
    is_database = hasattr(kind, "commit") and hasattr(kind, "rollback")
    if is_database or issubclass(kind, queue.Queue | queue.SimpleQueue):
        return True
    module = _module_of(value)
    if module.partition(".")[0] in sys.stdlib_module_names:
        return _is_in(module, _CONNECTING_MODULES)
    if kind in (FunctionType, ModuleType) and is_users_definition(value):
        return False
    is_known = _is_in(module, _WATCHED_CLIENTS + _FRAMEWORKS)
    return not (is_known or is_users_module(sys.modules.get(module)))


def _can_send(line: socket.socket) -> bool:
    """Return whether a socket has or had a peer, or needs none, unlike one that only listens."""
    try:
        line.getpeername()
    except OSError:
        return line.type != socket.SOCK_STREAM or line.fileno() < 0
    return True


def _module_of(value: Any) -> str:
    """Return the name of a module, or of the one that defines a function, a class or an object."""
    kind = type(value)
    if issubclass(kind, ModuleType):
        return str(value.__name__)
    is_definition = kind is FunctionType or issubclass(kind, type)
    return str((value if is_definition else kind).__module__)


def _is_in(module: str, packages: tuple[str, ...]) -> bool:
    return any(f"{module}.".startswith(f"{package}.") for package in packages)
