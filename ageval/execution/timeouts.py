"""Giving up on a call that hangs."""

import ctypes
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import wait
from functools import partial
from importlib import import_module
from typing import Any, TypeVar

from ageval.execution.signals import interrupt
from ageval.execution.threads import Helper, let_threads_go
from ageval.instrument.context import Abandoned
from ageval.targets.event_loop import give_up

T = TypeVar("T")

# `signal.signal` wraps this, and takes several times as long to look each handler up in an enum.
_set_handler = import_module("_signal").signal
_DEFAULT_HANDLER = import_module("_signal").SIG_DFL
_alarm_due: float | None = None


def call_with_timeout(
    seconds: float | None, call: Callable[[], T], abandon: Callable[[], None] = lambda: None
) -> T:
    """The call's result, or `Abandoned`. `abandon` is called as soon as the time is up."""
    if not seconds:
        return call()
    seconds = min(seconds, 1e8)  # timers overflow
    on_main_thread = threading.current_thread() is threading.main_thread()
    if on_main_thread and hasattr(signal, "setitimer") and not signal.getitimer(0)[0]:
        return _with_alarm(seconds, call, abandon)
    return _on_a_thread(seconds, call, abandon)


def on_one_thread(seconds: float | None) -> Callable[[Callable[[], T]], T]:
    """`call_with_timeout`, for calls that must share a thread, as those that use a SQLite connection must."""
    if threading.current_thread() is threading.main_thread():
        return partial(call_with_timeout, seconds)
    return partial(_on_helper, Helper(), min(seconds or 1e8, 1e8), lambda: None)


def alarm_is_ignored() -> bool:
    """As by native code, or by a loop that catches everything."""
    due = _alarm_due
    return due is not None and time.monotonic() > due + 1


def _with_alarm(seconds: float, call: Callable[[], T], abandon: Callable[[], None]) -> T:
    """It stops even a busy loop, and keeps the call on the thread that opened its connections."""
    global _alarm_due
    rang = False

    def ring(*_: Any) -> None:
        nonlocal rang
        rang = True
        abandon()
        raise Abandoned

    thread: Any = threading.current_thread()
    previous = _set_handler(signal.SIGALRM, ring)
    # The threads of parallel nodes inherit this. Python would not exit while any other kind hung.
    thread._daemonic, _alarm_due = True, time.monotonic() + seconds
    try:
        try:
            # It rings again, in case clean-up code then waits for what hung.
            signal.setitimer(signal.ITIMER_REAL, seconds, 0.2)
            return call()
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)  # a ring may have cut the line above short
        thread._daemonic, _alarm_due = False, None
        # What a call returns or raises after catching either of these is no result.
        if _set_handler(signal.SIGALRM, previous or _DEFAULT_HANDLER) is interrupt:
            raise KeyboardInterrupt
        if rang:
            give_up(None)
            let_threads_go()
            raise Abandoned


def _on_a_thread(seconds: float, call: Callable[[], T], abandon: Callable[[], None]) -> T:
    helper = Helper.borrow()
    return _on_helper(helper, seconds, abandon, call, helper.give_back)


def _on_helper(
    helper: Helper,
    seconds: float,
    abandon: Callable[[], None],
    call: Callable[[], T],
    when_free: Callable[[], None] = lambda: None,
) -> T:
    future, thread = helper.submit(call), helper.thread
    if wait([future], seconds).done:
        when_free()
        return future.result()
    abandon()
    helper.dismiss()
    if not future.done():  # this ends a busy loop now, and a blocked call when it returns
        ctypes.pythonapi.PyThreadState_SetAsyncExc(
            ctypes.c_ulong(thread.ident or 0), ctypes.py_object(Abandoned)
        )
    give_up(thread.ident)
    let_threads_go()
    raise Abandoned
