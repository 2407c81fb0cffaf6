"""A process that has imported the libraries and none of the project, and forks workers.

Importing LangGraph is most of what a new process costs. Reruns and `blame` start many.
"""

import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import weakref
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module
from typing import IO, NoReturn

CAN_FORK = hasattr(os, "fork") and hasattr(socket, "send_fds")
# Others may read the target's variables, or start threads, as they are imported.
_SAFE_TO_PRELOAD = ("langchain", "langgraph", "deepagents", "openai", "anthropic", "mcp")
_START = (
    "import sys; sys.path[:] = sys.argv[1:]; del sys.argv[1:]; "
    "from ageval.execution.launcher import serve; serve()"
)


def preloadable(modules: Iterable[str]) -> tuple[str, ...]:
    """Those of a loaded target's modules that a server may import for its workers."""
    installed = (name for name in modules if name.startswith(_SAFE_TO_PRELOAD))
    return tuple(name for name in installed if "-packages" in str(sys.modules.get(name)))


class ForkServer:
    """The server, from this end. It ends when nothing refers to it."""

    def __init__(self, path: list[str], variables: dict[str, str]) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, "-c", _START, *path]
            process = subprocess.Popen(
                command, stdin=theirs.fileno(), stdout=2, env=variables, start_new_session=True
            )
        self._lock = threading.Lock()
        weakref.finalize(self, _stop, self._socket, process)

    def fork(self, cwd: os.PathLike[str], preload: tuple[str, ...]) -> "Forked":
        requests, replies, status = os.pipe(), os.pipe(), os.pipe()
        theirs = [requests[0], replies[1], status[1]]
        with self._lock, suppress(OSError):  # a server that has died is a worker that has
            socket.send_fds(self._socket, [b"+"], theirs)
            self._socket.sendall(pickle.dumps((cwd, preload)))
            self._socket.recv(1)
        for each in theirs:
            os.close(each)
        return Forked(os.fdopen(requests[1], "wb"), os.fdopen(replies[0], "rb"), status[0])


def _stop(connection: socket.socket, process: "subprocess.Popen[bytes]") -> None:
    connection.close()
    process.kill()
    process.wait()


class Forked:
    """A worker that a server forked, with what is used of `subprocess.Popen`."""

    def __init__(self, stdin: IO[bytes], stdout: IO[bytes], status: int) -> None:
        self.stdin, self.stdout, self._status = stdin, stdout, os.fdopen(status)
        self.pid = int(self._status.readline() or 0)
        self.returncode: int | None = None if self.pid else 1

    def wait(self) -> int:
        with self._status:
            self.returncode = int(self._status.readline() or 1)
        return self.returncode


def serve() -> None:
    import_module("ageval.execution.child")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    parent = socket.socket(fileno=os.dup(0))
    while pipes := socket.recv_fds(parent, 1, 3)[1]:
        cwd, preload = pickle.load(parent.makefile("rb"))
        for name in preload:
            with suppress(Exception):
                import_module(name)
        if not os.fork():
            parent.close()
            _watch_a_worker(cwd, *pipes)
        for each in pipes:
            os.close(each)
        parent.sendall(b"+")


def _watch_a_worker(cwd: str, requests: int, replies: int, status: int) -> NoReturn:
    """Only its parent can learn how a process ended, so each worker has one of its own."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if not (worker := os.fork()):
        os.setsid()
        os.write(status, f"{os.getpid()}\n".encode())
        os.dup2(requests, 0)
        os.dup2(replies, 1)
        for each in (requests, replies, status):
            os.close(each)
        os.chdir(cwd)
        if dice := sys.modules.get("numpy.random"):  # Python reseeds only its own
            dice.seed()
        sys.modules["ageval.execution.child"].serve()
    os.close(requests)
    os.close(replies)
    with suppress(OSError):
        os.write(status, f"{os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])}\n".encode())
    os._exit(0)
