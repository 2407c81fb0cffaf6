"""Noticing that a node may have changed something outside the process, through no tool.

Python's audit events show a file that is written, a command that is started, a connection that is
made and a request that is sent. They decide whether an attempt may start again, and nothing else.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

from ageval.instrument.clients.hooks import SENDING_EVENT
from ageval.instrument.following import AttemptVar

_CONNECTING = "socket.getaddrinfo"  # once for each connection, however many addresses are tried
_SENDING = "http.client.send"
_CHANGING_METHODS = (b"POST ", b"PUT ", b"PATCH ", b"DELETE ")
_EVENTS = frozenset(
    {"open", "os.remove", "os.rename", "os.truncate", "sqlite3.connect", "smtplib.send"}
    | {"subprocess.Popen", "os.system", "os.posix_spawn", "os.fork"}
    | {_CONNECTING, _SENDING, SENDING_EVENT}
)


@dataclass
class Footprints:
    """What one try did outside its process."""

    has_written: bool = False
    connections: int = 0
    requests: int = 0  # that may change something, and are to no model


_current: AttemptVar[Footprints | None] = AttemptVar("ageval_footprints", None)


@contextmanager
def noting(footprints: Footprints) -> Iterator[None]:
    _add_hook()
    token = _current.set(footprints)
    try:
        yield
    finally:
        _current.reset(token)


@cache
def _add_hook() -> None:
    sys.addaudithook(_hear)


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or (footprints := _current.get()) is None:
        return
    if event == _CONNECTING:
        footprints.connections += 1
    elif event in (_SENDING, SENDING_EVENT):
        data = arguments[-1]
        footprints.requests += isinstance(data, bytes) and data.startswith(_CHANGING_METHODS)
    elif event != "open" or _opens_to_write(*arguments):
        # An import writes its bytecode.
        footprints.has_written |= not (arguments and "__pycache__" in str(arguments[0]))


def _opens_to_write(file: Any, mode: Any, flags: int) -> bool:
    is_new_file = not isinstance(file, int) and file != os.devnull
    return is_new_file and bool(flags & (os.O_WRONLY | os.O_RDWR))
