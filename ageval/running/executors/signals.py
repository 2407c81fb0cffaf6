"""Ctrl-C and SIGTERM, in a process of ours."""

import signal
from typing import NoReturn


def stop_on_signals() -> None:
    """Both raise `KeyboardInterrupt`, so that teardown runs."""
    signal.signal(signal.SIGTERM, interrupt)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # a shell's `&` ignores it
        signal.signal(signal.SIGINT, interrupt)


def interrupt(*_: object) -> NoReturn:
    # A graph may catch it, or wait for a parallel node that hangs. Its attempt's alarm insists.
    if hasattr(signal, "setitimer") and signal.getitimer(signal.ITIMER_REAL)[0]:
        signal.signal(signal.SIGALRM, interrupt)
        signal.setitimer(signal.ITIMER_REAL, 0.5, 0.5)
    raise KeyboardInterrupt
