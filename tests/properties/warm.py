"""A stand-in for the `python` command that has already imported the libraries.

Importing LangGraph takes far longer than an example's attempts, and one diff starts several
processes. So a server imports it once, and forks a child for each call of a small script that takes
Python's arguments. That script is the children's `sys.executable`, so ageval's own launcher
starts in the same way. Unlike real processes, they all share one hash seed.

This file is also the server's script.
"""

import atexit
import gc
import json
import os
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from types import ModuleType

REAL_PYTHON = sys.executable
CLIENT = """#!{python} -IS
import json, os, socket, sys
numbers = [int(name) for name in os.listdir("/dev/fd") if os.path.exists("/dev/fd/" + name)]
with socket.socket(socket.AF_UNIX) as server:
    server.connect(__file__ + ".socket")
    socket.send_fds(server, [b"+"], numbers)
    request = [numbers, sys.argv[1:], dict(os.environ), os.getcwd()]
    server.sendall(json.dumps(request).encode() + b"\\n")
    os._exit(int(server.recv(8) or 1) % 256)
"""


@contextmanager
def warm_python(modules, environment):
    """Yield the path of a command that acts as `python`, with these modules imported."""
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        client = Path(folder, "python")
        client.write_text(CLIENT.format(python=sys.executable))
        client.chmod(0o700)
        listener.bind(f"{client}.socket")
        listener.listen(64)
        command = [sys.executable, __file__, str(client), *modules]
        server = subprocess.Popen(command, stdin=listener.fileno(), env=environment)
        listener.close()  # so that a client fails, and does not wait, if the server dies
        try:
            yield str(client)
        finally:
            server.kill()
            server.wait()


def serve(client, modules):
    del sys.path[0]
    for name in modules:
        import_module(name)
    sys.executable = client
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listener = socket.socket(fileno=os.dup(0))
    while True:
        connection, _ = listener.accept()
        if os.fork() == 0:
            listener.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            try:
                serve_client(connection)
            finally:
                os._exit(0)
        connection.close()


def serve_client(connection):
    """Run the client's program in a child, and send back its status. It dies with the client."""
    _, streams, _, _ = socket.recv_fds(connection, 1, 64)
    with connection.makefile("rb") as request:
        numbers, arguments, environment, cwd = json.loads(request.readline())
    child = os.fork()
    if child == 0:
        connection.close()
        os.setsid()
        renumber(streams, numbers)
        os.chdir(cwd)
        os.environ.clear()
        os.environ.update(environment)
        os._exit(run_to_the_end(arguments))
    for stream in streams:
        os.close(stream)

    def kill_when_the_client_is_gone():
        with suppress(OSError):
            connection.recv(1)
            os.killpg(child, signal.SIGKILL)

    threading.Thread(target=kill_when_the_client_is_gone, daemon=True).start()
    connection.sendall(b"%d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


def renumber(descriptors, numbers):
    """Give each descriptor the number that it has in the client."""
    import fcntl

    moved = [fcntl.fcntl(descriptor, fcntl.F_DUPFD, max(numbers) + 1) for descriptor in descriptors]
    for descriptor in descriptors:
        os.close(descriptor)
    for descriptor, number in zip(moved, numbers, strict=True):
        os.dup2(descriptor, number)
        os.close(descriptor)


def run_to_the_end(arguments):
    """Return the program's status, after what the interpreter would do as it exits."""
    status = 0
    try:
        run(arguments)
    except SystemExit as stop:
        status = int(stop.code or 0)
    except BaseException:
        traceback.print_exc()
        status = 1
    threading._shutdown()
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    return status


def run(arguments):
    match arguments:
        case ["-c", code, *rest]:
            sys.argv = ["-c", *rest]
            sys.path.insert(0, "")
            main = sys.modules["__main__"] = ModuleType("__main__")
            exec(code, vars(main))
        case ["-m", module, *rest]:
            sys.argv = [module, *rest]
            sys.path.insert(0, str(Path.cwd()))
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [flag, *_] if flag.startswith("-"):
            os.execv(REAL_PYTHON, [REAL_PYTHON, *arguments])
        case [script, *_]:
            sys.argv = arguments
            sys.path.insert(0, str(Path(script).resolve().parent))
            runpy.run_path(script, run_name="__main__")


if __name__ == "__main__":
    serve(sys.argv[1], sys.argv[2:])
