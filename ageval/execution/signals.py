"""What every process of ageval's own sets up: Ctrl-C and SIGTERM, and the hash seed.

The command imports this as it starts, so it must stay light.
"""

import signal
import time
from collections.abc import Mapping
from typing import NoReturn

_REPEAT_INTERVAL = 0.5  # seconds
_ECHO_INTERVAL = 0.25  # seconds

_last_stopped_at = -_ECHO_INTERVAL


def default_hash_seed(variables: Mapping[str, str]) -> str:
    """Return the user's hash seed, or else a fixed one.

    A set then has the same order on both sides of a diff, on a laptop and in CI.
    """
    seed = variables.get("PYTHONHASHSEED", "")
    return seed if seed.isdigit() else "1"


def stop_on_signals() -> None:
    """Make Ctrl-C and SIGTERM both raise `KeyboardInterrupt`, so that teardown runs."""
    signal.signal(signal.SIGTERM, _stop)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # a shell's `&` ignores it
        signal.signal(signal.SIGINT, _stop)


def _stop(*_: object) -> None:
    """Interrupt, unless this signal only echoes the last one, and would cut the teardown short.

    A wrapper such as `timeout` passes on a signal that the whole process group also gets.
    """
    global _last_stopped_at
    previous, _last_stopped_at = _last_stopped_at, time.monotonic()
    if _last_stopped_at - previous > _ECHO_INTERVAL:
        interrupt()


def interrupt(*_: object) -> NoReturn:
    """Raise `KeyboardInterrupt`, and keep raising it until the call under a time-out has ended.

    A graph may catch the first one, or wait for a parallel node that hangs.
    """
    if hasattr(signal, "setitimer") and signal.getitimer(signal.ITIMER_REAL)[0]:
        signal.signal(signal.SIGALRM, interrupt)
        signal.setitimer(signal.ITIMER_REAL, _REPEAT_INTERVAL, _REPEAT_INTERVAL)
    raise KeyboardInterrupt
