"""Following an attempt into the threads that its target starts, which inherit no context.

Only ageval's own variables follow. The target's and LangChain's stay behind, as in production.
"""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import thread as executors
from contextlib import contextmanager
from contextvars import ContextVar, Token
from dataclasses import dataclass, field
from functools import cache, wraps
from itertools import count
from typing import Any, Generic, TypeVar

from ageval.values import MISSING

T = TypeVar("T")

# The context is ageval's own, or a copy of it, and so borrows nothing.
in_run = ContextVar("ageval_in_run", default=False)

_LOAN = "_ageval_loan"  # an attribute of each thread that descends from a run
_variables: list["AttemptVar[Any]"] = []
_running: list["Lender"] = []
_turns = count(1)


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
        loan = None if in_run.get() else _loan()
        return loan.values.get(self, self._default) if loan else self._default


@dataclass(slots=True)
class _Loan:
    """The variables as they were where a thread was started, or a task was handed to a pool."""

    lasts: bool = False  # beyond its attempt: a task has one job, where a thread may serve many
    values: dict[AttemptVar[Any], Any] = field(
        default_factory=lambda: {each: each.get() for each in _variables}
    )
    turn: int = field(default_factory=_turns.__next__)


class Lender:
    """A running attempt. It lends its variables to threads, and notes those that it cannot."""

    def __init__(self, is_alone: bool) -> None:
        self.is_alone = is_alone
        self.saw_unplaced = False  # a thread of the target's, which may serve any attempt
        self.saw_stranger = False  # a thread that the target did not start

    def __enter__(self) -> None:
        self._token = _lender.set(self)
        self.loan = _Loan()
        _running.append(self)

    def __exit__(self, *_: object) -> None:
        _running.remove(self)
        _lender.reset(self._token)
        del self.loan  # which refers to this


_lender: AttemptVar[Lender | None] = AttemptVar("ageval_lender", None)


def _loan() -> _Loan | None:
    """That of this thread. One that outlives its attempt now serves the only one that runs."""
    loan: _Loan | None = vars(threading.current_thread()).get(_LOAN)
    if loan is None or loan.lasts or loan.values[_lender] in _running:
        return loan
    running = tuple(_running)
    return getattr(running[0], "loan", None) if len(running) == 1 and running[0].is_alone else None


def turn() -> int | None:
    """Where this thread borrows: its place in the order in which threads and tasks began."""
    loan = None if in_run.get() else _loan()
    return loan.turn if loan else None


def is_placed() -> bool:
    """Whether it is known to which attempt, if any, this thread's calls belong."""
    return in_run.get() or _loan() is not None


def note_unplaced() -> None:
    """Tell the running attempts that a call is made which none of them will see."""
    for lender in () if is_placed() else tuple(_running):
        if _LOAN in vars(threading.current_thread()):
            lender.saw_unplaced = True
        else:
            lender.saw_stranger = True


@contextmanager
def following() -> Iterator[None]:
    """The threads that are started in this block, and those that they start, are the target's."""
    _patch_threads()
    with _borrowing(_Loan()):
        yield


@contextmanager
def _borrowing(loan: _Loan) -> Iterator[None]:
    attributes = vars(threading.current_thread())
    before, attributes[_LOAN] = attributes.get(_LOAN), loan
    try:
        yield
    finally:
        del attributes[_LOAN]
        attributes.update({_LOAN: before} if before else {})


def _descends_from_run() -> bool:
    return in_run.get() or _LOAN in vars(threading.current_thread())


@cache
def _patch_threads() -> None:
    thread: Any = threading.Thread
    task: Any = executors._WorkItem
    start, hand_over, run = thread.start, task.__init__, task.run

    @wraps(start)
    def starting(new: Any) -> None:
        # A pool's thread borrows anew for each task.
        if _descends_from_run() and getattr(new, "_target", None) is not executors._worker:
            vars(new)[_LOAN] = _Loan()
        start(new)

    def handing_over(item: Any, *args: Any) -> None:
        hand_over(item, *args)
        item.loan = _Loan(lasts=is_placed()) if _descends_from_run() else None

    def running(item: Any, *args: Any) -> Any:
        if not getattr(item, "loan", None):
            return run(item, *args)
        tokens = [(each, each.set(MISSING)) for each in _variables]  # none is left to the next task
        try:
            with _borrowing(item.loan):
                return run(item, *args)
        finally:
            for each, token in tokens:
                each.reset(token)

    thread.start, task.__init__, task.run = starting, handing_over, running
