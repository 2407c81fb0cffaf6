"""Giving up on a call that hangs."""

import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextvars import copy_context
from typing import Any, TypeVar

from ageval.recorder.handler import Abandoned
from ageval.targets.event_loop import give_up

T = TypeVar("T")


def within(seconds: float | None, call: Callable[[], T]) -> T:
    """The call's result, or `Abandoned`."""
    if not seconds:
        return call()
    on_main_thread = threading.current_thread() is threading.main_thread()
    if on_main_thread and hasattr(signal, "setitimer") and not signal.getitimer(0)[0]:
        return _with_alarm(seconds, call)
    return _on_a_thread(seconds, call)


def _ring(*_: Any) -> None:
    raise Abandoned


def _with_alarm(seconds: float, call: Callable[[], T]) -> T:
    """It stops even a busy loop, and keeps the call on the thread that opened its connections."""
    previous = signal.signal(signal.SIGALRM, _ring)
    try:
        try:
            # It rings again, in case clean-up code then waits for what hung.
            signal.setitimer(signal.ITIMER_REAL, seconds, 0.2)
            return call()
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except Abandoned:
        signal.setitimer(signal.ITIMER_REAL, 0)
        give_up(None)
        raise
    finally:
        signal.signal(signal.SIGALRM, previous)


def _on_a_thread(seconds: float, call: Callable[[], T]) -> T:
    future, thread = in_background(call)
    if not wait([future], seconds).done:
        give_up(thread.ident)
        raise Abandoned
    return future.result()


def in_background(call: Callable[[], T]) -> tuple[Future[T], threading.Thread]:
    """Unlike an executor's thread, this one never keeps the process from exiting."""
    future: Future[T] = Future()

    def settle() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    thread = threading.Thread(target=copy_context().run, args=(settle,), daemon=True)
    thread.start()
    return future, thread
