"""Giving up on a call that hangs, and the threads that this takes.

There is one way to stop a call: `Abandoned` is raised inside it. On the main thread an alarm signal
raises it, which also ends a blocking call. Any other thread has it raised asynchronously, which
takes effect only once that thread runs Python code again, so nothing waits for such a thread.
A child process in which a call will not stop is killed by its pool.
"""

import ctypes
import signal
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable
from concurrent.futures import Future, wait
from concurrent.futures import thread as thread_pools
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from importlib import import_module
from queue import SimpleQueue
from typing import Any, TypeVar

from ageval.execution.signals import interrupt
from ageval.instrument.context import Abandoned, OwnThread
from ageval.instrument.patching import keep_patches_while

T = TypeVar("T")

_LONGEST_TIMEOUT = 1e8  # seconds; timers overflow beyond it
_REPEAT_INTERVAL = 0.2  # seconds; clean-up code may wait for what hung, and is stopped too
_TIME_TO_STOP = 1  # seconds

# `signal.signal` wraps this, and takes several times as long to look each handler up in an enum.
_set_handler = import_module("_signal").signal
_DEFAULT_HANDLER = import_module("_signal").SIG_DFL

_main_thread_deadline: float | None = None
_spare = threading.local()


def call_with_timeout(
    seconds: float | None,
    call: Callable[[], T],
    on_timeout: Callable[[], None] = lambda: None,
    *,
    needs_main_thread: bool = False,
) -> T:
    """Return the call's result, or call `on_timeout` and raise `Abandoned` when the time is up.

    A call that is stopped in a debugger at that moment has no time limit. `needs_main_thread`
    keeps a call on the main thread even on Windows, where a blocking call cannot be ended there.
    A target needs that for what it opened on import, such as a SQLite connection.
    """
    if not seconds:
        return call()
    seconds = min(seconds, _LONGEST_TIMEOUT)
    if threading.current_thread() is threading.main_thread():
        if not hasattr(signal, "setitimer"):
            if needs_main_thread:
                return _call_on_main_thread(_ThreadAlarm(seconds, on_timeout), call)
        elif not signal.getitimer(signal.ITIMER_REAL)[0]:  # or someone else is using the alarm
            return _call_on_main_thread(_SignalAlarm(seconds, on_timeout), call)
    helper = HelperThread.borrow()
    return _call_on_helper(helper, seconds, on_timeout, call, helper.give_back)


def timeout_on_one_thread(seconds: float | None) -> Callable[[Callable[[], T]], T]:
    """Return a `call_with_timeout` for calls that must share a thread, as SQLite's must."""
    if threading.current_thread() is threading.main_thread():
        return partial(call_with_timeout, seconds, needs_main_thread=True)
    seconds = min(seconds or _LONGEST_TIMEOUT, _LONGEST_TIMEOUT)
    return partial(_call_on_helper, HelperThread(), seconds, lambda: None)


def is_timeout_ignored() -> bool:
    """Return whether the main thread will not stop, as in native code or a catch-all loop."""
    deadline = _main_thread_deadline
    return deadline is not None and time.monotonic() > deadline + _TIME_TO_STOP


def _is_debugging() -> bool:
    """Return whether any thread is at the prompt of pdb, as after `breakpoint()`."""
    for innermost in sys._current_frames().values():
        for frame, _ in traceback.walk_stack(innermost):
            if frame.f_code.co_name == "interaction" and frame.f_globals.get("__name__") == "pdb":
                return True
    return False


class _Alarm:
    """Raises `Abandoned` in the main thread when the time is up, until it is cancelled."""

    def __init__(self, seconds: float, on_timeout: Callable[[], None]) -> None:
        self.seconds = seconds
        self.has_rung = False
        self._on_timeout = on_timeout

    def start(self) -> None:
        raise NotImplementedError

    def cancel(self) -> None:
        """Stop ringing. This may be called more than once."""
        raise NotImplementedError

    def close(self) -> None:
        """Undo what `start` has changed in the process."""

    def _should_ring(self) -> bool:
        """Note that the time is up, unless the user is debugging."""
        global _main_thread_deadline
        if not self.has_rung and _is_debugging():
            _main_thread_deadline = None
            return False
        self.has_rung = True
        self._on_timeout()
        return True


class _SignalAlarm(_Alarm):
    """An alarm that uses SIGALRM, which ends a busy loop and a blocking call alike."""

    def start(self) -> None:
        self._previous_handler = _set_handler(signal.SIGALRM, self._ring)
        signal.setitimer(signal.ITIMER_REAL, self.seconds, _REPEAT_INTERVAL)

    def cancel(self) -> None:
        signal.setitimer(signal.ITIMER_REAL, 0)

    def close(self) -> None:
        handler = _set_handler(signal.SIGALRM, self._previous_handler or _DEFAULT_HANDLER)
        if handler is interrupt:  # Ctrl-C was pressed, and the call may have caught it
            raise KeyboardInterrupt

    def _ring(self, *_: object) -> None:
        if self._should_ring():
            raise Abandoned
        self.cancel()


class _ThreadAlarm(_Alarm):
    """An alarm for Windows, which has no SIGALRM. A blocking call is left to return first."""

    def start(self) -> None:
        self._cancelled = threading.Event()
        self._lock = threading.Lock()
        in_background(self._watch)

    def cancel(self) -> None:
        with self._lock:
            self._cancelled.set()

    def _watch(self) -> None:
        main_thread = threading.main_thread()
        seconds = self.seconds
        while not self._cancelled.wait(seconds):
            with self._lock:
                if self._cancelled.is_set() or not self._should_ring():
                    return
                _raise_abandoned_in(main_thread)
            _cancel_wait(main_thread.ident)
            seconds = _REPEAT_INTERVAL


def _call_on_main_thread(alarm: _Alarm, call: Callable[[], T]) -> T:
    global _main_thread_deadline
    thread: Any = threading.current_thread()
    _main_thread_deadline = time.monotonic() + alarm.seconds
    try:
        try:
            # The threads of parallel nodes inherit this. Python would not exit while any other
            # kind of thread hung.
            thread._daemonic = True
            alarm.start()
            return call()
        finally:
            alarm.cancel()
    finally:
        alarm.cancel()  # a ring may have cut the line above short
        thread._daemonic = False
        _main_thread_deadline = None
        alarm.close()
        if alarm.has_rung:  # what a call returns or raises after catching `Abandoned` is no result
            _cancel_wait(None)
            detach_pool_threads()
            raise Abandoned


def _call_on_helper(
    helper: "HelperThread",
    seconds: float,
    on_timeout: Callable[[], None],
    call: Callable[[], T],
    when_free: Callable[[], None] = lambda: None,
) -> T:
    future = helper.submit(call)
    try:
        if not wait([future], seconds).done and _is_debugging():
            wait([future])
    finally:
        has_ended = future.done()
        if not has_ended:  # it may go on to call tools, which must still meet their stubs
            keep_patches_while(lambda: not future.done())
    if has_ended:
        when_free()
        return future.result()
    on_timeout()
    helper.dismiss()
    if not future.done():
        _raise_abandoned_in(helper.thread)
    _cancel_wait(helper.thread.ident)
    detach_pool_threads()
    raise Abandoned


def _cancel_wait(thread_id: int | None) -> None:
    from ageval.core.event_loop import cancel_wait  # a command starts sooner without asyncio

    cancel_wait(thread_id)


def _raise_abandoned_in(thread: threading.Thread) -> None:
    """End a busy loop now, and a blocked call when it returns."""
    ctypes.pythonapi.PyThreadState_SetAsyncExc(
        ctypes.c_ulong(thread.ident or 0), ctypes.py_object(Abandoned)
    )


class HelperThread:
    """A thread that makes one call after another, until it is dismissed or nothing refers to it.

    Unlike the threads of a `ThreadPoolExecutor`, it never keeps the process from exiting.
    """

    def __init__(self) -> None:
        self._calls: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self.thread = OwnThread(target=_make_calls, args=(self._calls,), daemon=True)
        self.thread.start()
        self.dismiss = weakref.finalize(self, self._calls.put, None)

    @classmethod
    def borrow(cls) -> "HelperThread":
        """Return the one that this thread last gave back, since starting one each time is slow."""
        helper: HelperThread | None = vars(_spare).pop("helper", None)
        if helper and helper.thread.is_alive():  # a fork kills it
            return helper
        return cls()

    def give_back(self) -> None:
        _spare.helper = self

    def submit(self, call: Callable[[], T]) -> Future[T]:
        """Make a call on this thread, with the caller's context variables."""
        future: Future[T] = Future()
        self._calls.put(partial(copy_context().run, _complete, future, call))
        return future


def _make_calls(calls: "SimpleQueue[Callable[[], None] | None]") -> None:
    with suppress(Abandoned):  # it may arrive just after the call that it was meant for
        for call in iter(calls.get, None):
            call()


def _complete(future: Future[T], call: Callable[[], T]) -> None:
    try:
        future.set_result(call())
    except BaseException as error:
        if not future.done():
            future.set_exception(error)


def in_background(call: Callable[[], T]) -> Future[T]:
    """Make a call on a new thread that does not keep the process from exiting."""
    return HelperThread().submit(call)


def detach_pool_threads() -> None:
    """Keep Python from waiting at exit for the daemon threads of pools, which may hang for ever."""
    awaited: Any = thread_pools._threads_queues
    for reference in awaited.keyrefs():
        thread = reference()
        if thread and thread.daemon:
            awaited.pop(thread, None)
