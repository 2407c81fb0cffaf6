"""Carrying out a command in a child process. This file is also that child's script.

It does two things that no process can do for itself. A target that ends the process, with
`os._exit(0)` or from native code, cannot pass for a verdict. And the hash seed is fixed, so the
order of a set is the same for both sides of a diff, on a laptop and in CI.
"""

import os
import signal
import sys
import threading
import time

HASH_SEED = "1"
_OFFSET = 100  # added to the child's status, which tells a finished command from a lost one
_STATUSES = (0, 1, 2, 3, 130)
_LOST = (
    "Error: The process ended before the command did, with status {}. If the target ends it, "
    "add --workers 1, which loses only that attempt. What has run is kept for --resume."
)


def supervise(arguments: list[str]) -> int:
    """The command's exit status."""
    import subprocess

    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    seed = os.environ.get("PYTHONHASHSEED", "")
    child = subprocess.Popen(
        [sys.executable, *flags, __file__, os.pathsep.join(sys.path), *arguments],
        env=os.environ | {"PYTHONHASHSEED": seed if seed.isdigit() else HASH_SEED},
        close_fds=False,  # a file may be named by its descriptor, as in --cases <(...)
    )

    def pass_on(number: int, _: object) -> None:
        if sys.platform != "win32":  # which gives Ctrl-C to every process of the console
            child.send_signal(number)

    for stop in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(stop) is not signal.SIG_IGN:
            signal.signal(stop, pass_on)
    status = child.wait()
    if status - _OFFSET in _STATUSES:
        return status - _OFFSET
    if -status in (signal.SIGINT, signal.SIGTERM):  # it had only just started
        return 130
    print(_LOST.format(status), file=sys.stderr)
    if status < 0:  # it was killed, as for want of memory: end in the same way
        os.kill(os.getpid(), -status)
    return 3


def _die_with(parent: int) -> None:
    """`kill -9` reaches only the parent."""
    while os.getppid() == parent:
        time.sleep(0.05)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_die_with, args=(os.getppid(),), daemon=True).start()
    sys.path[:] = sys.argv.pop(1).split(os.pathsep)
    from ageval.cli.group import finish

    finish(_OFFSET)
