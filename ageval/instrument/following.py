"""Following an attempt into the threads that its target starts, and noting what it leaves running.

Only ageval's own variables follow, by a loan that ends with the attempt. The target's variables go
wherever they go in production: into no thread, or from Python 3.14 perhaps into every new one.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar, Token, copy_context
from dataclasses import dataclass, field
from functools import cache, wraps
from itertools import count
from typing import Any, Generic, TypeVar

from ageval.core.compat import forget_current_config
from ageval.core.references import is_users_file
from ageval.core.values import MISSING

T = TypeVar("T")

# The context is ageval's own, or a copy of it, and so borrows nothing.
in_run = ContextVar("ageval_in_run", default=False)


@dataclass
class OwnTask:
    """An asyncio task that the target's own code created. Its context is made before it is."""

    task: Any = None


# Those inside which the current code runs.
own_tasks: ContextVar[tuple[OwnTask, ...]] = ContextVar("ageval_own_tasks", default=())

_LOAN = "_ageval_loan"  # an attribute of a thread
_TIME_TO_END = 0.2  # seconds, for a thread that has handed its result over
_TASK_MAKERS = ("create_task", "ensure_future", "_ensure_future")  # functions of asyncio
_patching = threading.Lock()
_variables: list["AttemptVar[Any]"] = []


class AttemptVar(Generic[T]):
    """A context variable that a thread with no value of its own borrows from its attempt."""

    def __init__(self, name: str, default: T) -> None:
        self._own: ContextVar[Any] = ContextVar(name, default=MISSING)
        self._default = default
        self.set: Callable[[T], Token[Any]] = self._own.set
        self.reset = self._own.reset
        _variables.append(self)

    def get(self) -> T:
        value: T = self._own.get()
        if value is not MISSING:
            return value
        loan = _loan()
        return loan.values.get(self, self._default) if loan else self._default


class Lender:
    """A block, such as an attempt, whose threads and tasks borrow its variables until it ends."""

    def __init__(self) -> None:
        self.is_open = False
        self.turns = count(1)
        self.used: set[_Loan] = set()  # for a call or a node
        self.started: list[Any] = []  # its threads, its jobs in pools, and its asyncio tasks

    def __enter__(self) -> None:
        follow_threads()
        self.is_open, self._token = True, _lender.set(self)

    def __exit__(self, *_: object) -> None:
        self.is_open, self.started = False, []
        _lender.reset(self._token)

    def left_one_running(self) -> bool:
        """Whether a thread or task that worked for it lives on, as a worker with a queue does."""
        return not all(loan.has_ended() for loan in tuple(self.used))


_lender: AttemptVar[Lender | None] = AttemptVar("ageval_lender", None)


def open_lender() -> Lender | None:
    """Return the attempt that this code works for, unless it has ended."""
    lender = _lender.get()
    return lender if lender and lender.is_open else None


@dataclass(slots=True, eq=False)
class _Loan:
    """The variables as they were where a thread was started, or a task was handed to a pool."""

    lender: Lender
    has_ended: Callable[[], bool]
    is_for_thread: bool = False  # for all the life of one, and not for one job in a pool
    turn: int = field(init=False)  # among those that one thread or task began
    turns: Iterator[int] = field(default_factory=lambda: count(1))
    values: dict[AttemptVar[Any], Any] = field(
        default_factory=lambda: {each: each.get() for each in _variables}
    )

    def __post_init__(self) -> None:
        self.turn = next((_in_force() or self.lender).turns)


def _in_force() -> _Loan | None:
    """That of this thread. After its attempt, nothing says whom a thread works for."""
    loan: _Loan | None = vars(threading.current_thread()).get(_LOAN)
    return loan if loan and loan.lender.is_open else None


def _loan() -> _Loan | None:
    return None if in_run.get() else _in_force()


def turn() -> int:
    """What tells this thread or task from those beside it, whichever is quicker. 0 for none."""
    loan = _in_force()
    return loan.turn if loan else 0


def borrows() -> bool:
    """Whether the call that this thread is making is seen only through a loan."""
    if loan := _loan():
        loan.lender.used.add(loan)
    return loan is not None


def is_placed() -> bool:
    """Whether it is known to which attempt, if any, this thread's calls belong."""
    return (in_run.get() and not is_left_over()) or _loan() is not None


def is_left_over() -> bool:
    """Return whether this code runs in a copy of the context of an attempt that has ended."""
    lender = _lender.get()
    return lender is not None and not lender.is_open


def is_on_started_thread() -> bool:
    """Return whether this is a thread or task that the target started itself, outside any pool."""
    if own_tasks.get():
        return True
    loan = _in_force()
    return loan is not None and loan.is_for_thread and not in_run.get()


def was_started_by_attempt() -> bool:
    """Return whether an attempt, which may have ended, started this thread or its current job."""
    return _LOAN in vars(threading.current_thread())


def works_for_open_lender(thread: threading.Thread) -> bool:
    loan: _Loan | None = vars(thread).get(_LOAN)
    return loan is not None and loan.lender.is_open


def follow_threads() -> None:
    """From now on, threads, pools and event loops tell the running attempt what they start."""
    with _patching:
        _patch_threads()
        _patch_event_loops()


@cache
def _patch_threads() -> None:
    from concurrent.futures import thread as executors  # reading a stored run needs neither
    from concurrent.futures import wait

    kind: Any = threading.Thread
    task: Any = executors._WorkItem
    start, hand_over, run = kind.start, task.__init__, task.run

    @wraps(start)
    def starting(thread: Any) -> None:
        lender = _lender.get()
        if not (lender or in_run.get()):
            start(thread)
            return
        # A pool's thread borrows anew for each job.
        is_in_pool = getattr(thread, "_target", None) is executors._worker
        if lender and not is_in_pool:
            vars(thread)[_LOAN] = _Loan(lender, lambda: _has_ended(thread), is_for_thread=True)
        # From Python 3.14, a thread may inherit the context in which it is started.
        context = copy_context()
        context.run(_leave_run)
        if is_in_pool:  # or all its jobs would report to the node that happened to start it
            context.run(forget_current_config)
        context.run(start, thread)
        if lender and lender.is_open and not is_in_pool:
            lender.started.append(thread)

    def handing_over(item: Any, future: Any, *args: Any) -> None:
        hand_over(item, future, *args)
        if lender := _lender.get():
            item.loan = _Loan(lender, lambda: bool(wait([future], _TIME_TO_END).done))
            lender.started.append(item)

    def running(item: Any, *args: Any) -> Any:
        loan = getattr(item, "loan", None)
        if not loan:
            return run(item, *args)
        try:
            return _with_loan(loan, lambda: run(item, *args))
        finally:
            item.has_ended = True  # unlike its future, only after the future's callbacks

    kind.start, task.__init__, task.run = starting, handing_over, running


@cache
def _patch_event_loops() -> None:
    import asyncio

    kind: Any = asyncio.BaseEventLoop
    create_task = kind.create_task

    @wraps(create_task)
    def creating(loop: Any, coroutine: Any, **options: Any) -> Any:
        lender = _lender.get()
        if in_run.get() and _is_users_background_task():
            context, own = copy_context(), OwnTask()
            if lender:
                context.run(own_tasks.set, (*own_tasks.get(), own))
            else:  # it may be a worker, such as a fixture's, that serves attempts from a queue
                context.run(_leave_run)
            task = own.task = context.run(create_task, loop, coroutine, **options)
        else:
            task = create_task(loop, coroutine, **options)
        if lender and lender.is_open:
            lender.started.append(task)
        return task

    kind.create_task = creating


def _is_users_background_task() -> bool:
    """Return whether the user's own code called `create_task` or `ensure_future`."""
    caller = sys._getframe(2)
    while caller.f_back and caller.f_code.co_name in _TASK_MAKERS:
        caller = caller.f_back
    return is_users_file(caller.f_code.co_filename)


def _leave_run() -> None:
    """Take all of ageval's variables out of the current context."""
    in_run.set(False)
    for variable in _variables:
        variable.set(MISSING)


def _has_ended(thread: threading.Thread) -> bool:
    thread.join(_TIME_TO_END)
    return not thread.is_alive()


def _with_loan(loan: _Loan, call: Callable[[], T]) -> T:
    """Nothing that the call sets is left to the thread's next task."""
    attributes = vars(threading.current_thread())
    attributes[_LOAN], tokens = loan, [(each, each.set(MISSING)) for each in _variables]
    try:
        return call()
    finally:
        del attributes[_LOAN]
        for each, token in tokens:
            each.reset(token)
