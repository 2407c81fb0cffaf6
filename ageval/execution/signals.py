"""Ctrl-C and SIGTERM, in a process of ours."""

import signal
import time
from typing import NoReturn

_ECHO = 0.25  # seconds
_stopped_at = -_ECHO


def stop_on_signals() -> None:
    """Both raise `KeyboardInterrupt`, so that teardown runs."""
    signal.signal(signal.SIGTERM, _stop)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # a shell's `&` ignores it
        signal.signal(signal.SIGINT, _stop)


def _stop(*_: object) -> None:
    """A signal to the whole group arrives twice, since the supervisor passes its own on."""
    global _stopped_at
    last, _stopped_at = _stopped_at, time.monotonic()
    if _stopped_at - last > _ECHO:
        interrupt()


def interrupt(*_: object) -> NoReturn:
    # A graph may catch it, or wait for a parallel node that hangs. Its attempt's alarm insists.
    if hasattr(signal, "setitimer") and signal.getitimer(signal.ITIMER_REAL)[0]:
        signal.signal(signal.SIGALRM, interrupt)
        signal.setitimer(signal.ITIMER_REAL, 0.5, 0.5)
    raise KeyboardInterrupt
