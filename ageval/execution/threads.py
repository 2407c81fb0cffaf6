"""Threads that, unlike an executor's, never keep the process from exiting."""

import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from concurrent.futures import thread as executors
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from ageval.instrument.context import Abandoned

T = TypeVar("T")

_spare = threading.local()


class Helper:
    """A thread that makes one call after another, until it is dismissed or nothing refers to it."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self.thread = threading.Thread(target=_serve, args=(self._calls,), daemon=True)
        self.thread.start()
        self.dismiss = weakref.finalize(self, self._calls.put, None)

    @classmethod
    def borrow(cls) -> "Helper":
        """The one that this thread last gave back: starting one for each attempt is slow."""
        helper: Helper | None = vars(_spare).pop("helper", None)
        return helper if helper and helper.thread.is_alive() else cls()  # a fork kills it

    def give_back(self) -> None:
        _spare.helper = self

    def submit(self, call: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        self._calls.put(partial(copy_context().run, _settle, future, call))
        return future


def _serve(calls: "SimpleQueue[Callable[[], None] | None]") -> None:
    with suppress(Abandoned):  # it may arrive just after the call that it was meant for
        for call in iter(calls.get, None):
            call()


def _settle(future: Future[T], call: Callable[[], T]) -> None:
    try:
        future.set_result(call())
    except BaseException as error:
        if not future.done():
            future.set_exception(error)


def in_background(call: Callable[[], T]) -> Future[T]:
    return Helper().submit(call)


def let_threads_go() -> None:
    """Python waits at exit for every executor's threads, even daemons. Ours may hang for ever."""
    awaited: Any = executors._threads_queues
    for reference in awaited.keyrefs():
        if (thread := reference()) and thread.daemon:
            awaited.pop(thread, None)
