"""Waiting for the work that a target leaves running when it has answered.

A node may start a thread, a task or a job in a queue, and return without waiting for it. What that
work calls is the attempt's doing, so the attempt waits a short while for it. Only work that runs
the project's own code, or a Runnable, is waited for: a library's long-lived threads are not.
"""

import asyncio
import gc
import linecache
import queue
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any
from weakref import WeakSet

from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool

from ageval.core.tools import is_known_read_only, is_listed
from ageval.execution.reach import is_users_code, named_in, within_reach
from ageval.instrument.following import Lender, was_started_by_attempt, works_for_open_lender
from ageval.instrument.hand_overs import HandedOver

LONGEST_WAIT = 2.0  # seconds
_POLL = 0.002
_TIME_TO_WAKE = 0.01
_QUEUES = (queue.Queue, queue.SimpleQueue, asyncio.Queue)

# The code of work that has outlasted a wait, as a heartbeat does. It is not waited for again.
_endless: set[Any] = set()
# Tasks that outlived their attempts. Later attempts may feed them, as they may a worker thread.
_lasting_tasks: "WeakSet[asyncio.Task[Any]]" = WeakSet()


@dataclass
class Work:
    """A thread, a job of a pool or an asyncio task, as it is at one moment."""

    code: Any  # the function or Runnable class that it runs
    frames: list[FrameType]  # the outermost first; none if it has not begun
    arguments: list[Any]  # what it was started with

    def named_objects(self) -> list[Any]:
        """Return what its own code can name: locals, globals, and the attributes of `self`."""
        found = list(self.arguments)
        for frame in self.frames:
            if is_users_code(frame.f_code):
                found += named_in(frame)
                found += getattr(frame.f_locals.get("self"), "__dict__", {}).values()
        return found

    def queues(self) -> list[Any]:
        return [each for each in self.named_objects() if issubclass(type(each), _QUEUES)]

    def has_backlog(self) -> bool:
        """Return whether it pops its jobs from a list or a deque, and one is waiting there."""
        for frame in self.frames:
            pops = not {"pop", "popleft"}.isdisjoint(frame.f_code.co_names)
            if pops and is_users_code(frame.f_code):
                lists = [each for each in named_in(frame) if type(each) in (list, deque)]
                if any(lists):
                    return True
        return False

    def is_idle(self) -> bool:
        """Return whether it is a worker that waits for its next job."""
        if not self.frames:
            return False
        for frame in self.frames:
            if frame.f_code in (queue.Queue.get.__code__, asyncio.Queue.get.__code__):
                # One that runs in `get` itself may have just taken the last job.
                is_waiting = frame is not self.frames[-1] or frame.f_back is None
                return is_waiting and bool(frame.f_locals["self"].empty())
        # A `SimpleQueue` waits in native code, so only the line that called it tells.
        last = self.frames[-1]
        line = linecache.getline(last.f_code.co_filename, last.f_lineno or 0)
        simple = [each for each in self.queues() if isinstance(each, queue.SimpleQueue)]
        return ".get" in line and bool(simple) and all(each.empty() for each in simple)


def wait_for_background(lender: Lender, seconds: float) -> list[Work]:
    """Wait until the attempt's background work has ended, and return what is still going on."""
    deadline = time.monotonic() + min(seconds, LONGEST_WAIT)
    # Nothing shows when a worker that polls has finished a job, so it cannot be waited for.
    polling = [each for each in _other_threads() if each.has_backlog()]
    while busy := _busy_work(lender):
        if all(each.code in _endless for each in busy):
            break
        if time.monotonic() >= deadline:
            if seconds >= LONGEST_WAIT:
                _endless.update(each.code for each in busy)
            break
        time.sleep(_POLL)
    return busy + polling


def work_in_other_processes(lender: Lender) -> list[Work]:
    handed = (each for each in lender.started if isinstance(each, HandedOver))
    return [Work(each.caller, [], each.parts) for each in handed if each.is_in_other_process]


def _busy_work(lender: Lender) -> list[Work]:
    work = list(_work_of(lender))
    # From Python 3.13, a `SimpleQueue` hands a job straight to a worker, and so never holds it.
    if any(isinstance(one, queue.SimpleQueue) for each in work for one in each.queues()):
        time.sleep(_TIME_TO_WAKE)
        work = list(_work_of(lender))
    return [each for each in work if not each.is_idle()]


def effects_within_reach(busy: Collection[Work], read_only_tools: Collection[str]) -> list[str]:
    """Return the tools with effects that this work could still call."""
    found = (part for each in busy for part in within_reach(each.frames, each.arguments))
    tools = (part for part in found if issubclass(type(part), BaseTool))
    names = {tool.name for tool in tools if not is_known_read_only(tool)}
    return sorted(name for name in names if not is_listed(name, read_only_tools))


def may_work_for_target() -> bool:
    """Return whether the current thread was started by a target, or takes jobs from a queue."""
    if was_started_by_attempt():
        return True
    return bool(Work(None, _stack_of(sys._getframe()), []).queues())


def _stack_of(innermost: FrameType | None) -> list[FrameType]:
    return [frame for frame, _ in traceback.walk_stack(innermost)][::-1] if innermost else []


def _work_of(lender: Lender) -> Iterator[Work]:
    started = lender.started
    for each in started:  # it may grow as it is read, if one starts another and ends
        if isinstance(each, threading.Thread):
            work = _of_thread(each)
        elif isinstance(each, asyncio.Task):
            if work := _of_task(each):
                _lasting_tasks.add(each)
        elif isinstance(each, HandedOver):
            is_pending = not (each.is_in_other_process or each.has_ended())
            work = Work(each.caller, [], each.parts) if is_pending else None
        else:
            work = _of_job(each)
        if work:
            yield work
    # Of the threads and tasks that were there before, only those with a queue can have been fed.
    tasks = [_of_task(each) for each in tuple(_lasting_tasks) if each not in started]
    yield from (work for work in [*_other_threads(), *tasks] if work and work.queues())


def _other_threads() -> list[Work]:
    """Return the project's threads that no running attempt started."""
    found = (_of_thread(each) for each in threading.enumerate() if _may_be_worker(each))
    return [work for work in found if work]


def _may_be_worker(thread: threading.Thread) -> bool:
    if thread is threading.main_thread() or works_for_open_lender(thread):
        return False
    return _code_in(_started_with(thread)) is not None


def _started_with(thread: threading.Thread) -> list[Any]:
    """Return a thread's function and arguments. A `Timer` has names of its own for them."""
    fields = vars(thread)
    names = ("_target", "function", "_args", "args", "_kwargs", "kwargs")
    return [type(thread).run, *(fields[name] for name in names if fields.get(name) is not None)]


def _of_thread(thread: threading.Thread) -> Work | None:
    if thread is threading.current_thread() or not thread.is_alive():
        return None
    frames = _stack_of(sys._current_frames().get(thread.ident or 0))
    if any(frame.f_globals.get("__name__") == "ageval.execution.attempt" for frame in frames):
        return None  # it makes attempts itself
    arguments = _started_with(thread)
    code = _code_in(arguments) or _first_users_code(frames)
    return Work(code, frames, arguments) if code else None


def _of_job(job: Any) -> Work | None:
    """Read a job of a `ThreadPoolExecutor`, whose fields differ between versions of Python."""
    if hasattr(job, "has_ended") or job.future.cancelled():
        return None
    arguments = list(getattr(job.future, "_done_callbacks", ()))
    if not job.future.done():
        fields = dict(vars(job))
        arguments += [value for name, value in fields.items() if name not in ("future", "loan")]
    code = _code_in(arguments)
    return Work(code, [], arguments) if code else None


def _of_task(task: "asyncio.Task[Any]") -> Work | None:
    if task.done() or not task.get_loop().is_running():
        return None
    frames = []
    awaited: Any = task.get_coro()
    while frame := getattr(awaited, "cr_frame", None):
        frames.append(frame)
        awaited = getattr(awaited, "cr_await", None)
    arguments = list(frames[0].f_locals.values()) if frames else []
    runnables = [each for each in arguments if issubclass(type(each), Runnable)]
    code = _first_users_code(frames) or _code_in(runnables)
    return Work(code, frames, arguments) if code else None


def _first_users_code(frames: list[FrameType]) -> CodeType | None:
    codes = (frame.f_code for frame in frames)
    return next((code for code in codes if is_users_code(code)), None)


def _code_in(parts: list[Any], depth: int = 4) -> Any:
    """Return the code of the first function of the project among these, or a Runnable's class."""
    for part in parts:
        kind = type(part)
        if kind is FunctionType and is_users_code(part.__code__):
            return part.__code__
        if issubclass(kind, Runnable):
            return kind
        is_wrapper = kind in (partial, MethodType, tuple)
        if is_wrapper and depth and (code := _code_in(gc.get_referents(part), depth - 1)):
            return code
    return None
