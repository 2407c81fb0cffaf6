"""Noting the work that a target hands to an event loop's timer, or to `multiprocessing`.

Threads, tasks and the jobs of a `ThreadPoolExecutor` are objects that show whether they have ended.
This work has no such object, so the methods that accept it are patched to make one.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, wraps
from types import CodeType
from typing import Any

from ageval.core.references import is_users_file
from ageval.instrument.following import open_lender

Method = Callable[..., Any]


@dataclass
class HandedOver:
    """A function that the target has asked to have called."""

    caller: CodeType  # the project's code that asked
    parts: list[Any]  # the function and its arguments
    has_ended: Callable[[], bool] = lambda: False
    is_in_other_process: bool = False


def follow_hand_overs() -> None:
    """Patch the modules that are loaded. Most targets never need `multiprocessing`."""
    for module, kind, method, wrap in _METHODS:
        if hasattr(sys.modules.get(module), kind):
            _patch(getattr(sys.modules[module], kind), method, wrap)


@cache
def _patch(kind: type, name: str, wrap: Callable[[Method], Method]) -> None:
    method = getattr(kind, name)
    setattr(kind, name, wraps(method)(wrap(method)))


def _note(parts: list[Any]) -> HandedOver | None:
    """Tell the running attempt of this work, if it is the project's own code that hands it over."""
    if (lender := open_lender()) is None:
        return None
    caller = sys._getframe(2)
    while caller.f_back and caller.f_code.co_name in _GO_BETWEENS:
        if is_users_file(caller.f_code.co_filename):
            break
        caller = caller.f_back
    if not is_users_file(caller.f_code.co_filename):
        return None
    work = HandedOver(caller.f_code, parts)
    lender.started.append(work)
    return work


def _on_loop(schedule: Method, position: int = 0) -> Method:
    """Wrap a method of an event loop that takes a callback at this position."""

    def method(loop: Any, *args: Any, **options: Any) -> Any:
        if len(args) <= position or (work := _note(list(args))) is None:
            return schedule(loop, *args, **options)
        callback, ended = args[position], []

        def call(*given: Any) -> None:
            try:
                callback(*given)
            finally:
                ended.append(True)

        handle = schedule(loop, *args[:position], call, *args[position + 1 :], **options)
        work.has_ended = lambda: bool(ended) or handle.cancelled() or not loop.is_running()
        return handle

    return method


def _on_timer(schedule: Method) -> Method:
    return _on_loop(schedule, position=1)


def _in_pool(submit: Method) -> Method:
    def method(pool: Any, /, *args: Any, **options: Any) -> Any:
        result = submit(pool, *args, **options)
        if work := _note([*args, *options.values()]):
            thread_pool = getattr(sys.modules.get("multiprocessing.pool"), "ThreadPool", ())
            work.is_in_other_process = not isinstance(pool, thread_pool)
            work.has_ended = getattr(result, "ready", lambda: True)
        return result

    return method


def _in_process(start: Method) -> Method:
    def method(process: Any) -> None:
        if work := _note([type(process).run, *vars(process).values()]):
            work.is_in_other_process = True
        start(process)

    return method


# Functions of the standard library that stand between the project's code and a patched method.
_GO_BETWEENS = {"call_later", "run_coroutine_threadsafe", "apply"}
_GO_BETWEENS |= {"map", "map_async", "starmap", "starmap_async"}
_METHODS: list[tuple[str, str, str, Callable[[Method], Method]]] = [
    ("asyncio", "BaseEventLoop", "call_at", _on_timer),
    ("asyncio", "BaseEventLoop", "call_soon_threadsafe", _on_loop),
    ("concurrent.futures.process", "ProcessPoolExecutor", "submit", _in_pool),
    ("concurrent.futures.process", "ProcessPoolExecutor", "map", _in_pool),
    ("multiprocessing.pool", "Pool", "apply_async", _in_pool),
    ("multiprocessing.pool", "Pool", "_map_async", _in_pool),
    ("multiprocessing.pool", "Pool", "imap", _in_pool),
    ("multiprocessing.pool", "Pool", "imap_unordered", _in_pool),
    ("multiprocessing.process", "BaseProcess", "start", _in_process),
]
