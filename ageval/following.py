"""Following an attempt into the threads that its target starts, which inherit no context.

Only ageval's own variables follow. The target's and LangChain's stay behind, as in production.
"""

import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar, Token
from dataclasses import dataclass, field
from functools import cache, wraps
from itertools import count
from typing import Any, Generic, TypeVar

from ageval.values import MISSING

T = TypeVar("T")

# The context is ageval's own, or a copy of it, and so borrows nothing.
in_run = ContextVar("ageval_in_run", default=False)

_LOAN = "_ageval_loan"  # an attribute of a thread
_TIME_TO_END = 0.2  # seconds, for a thread that has handed its result over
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

    def __enter__(self) -> None:
        with _patching:
            _patch_threads()
        self.is_open, self._token = True, _lender.set(self)

    def __exit__(self, *_: object) -> None:
        self.is_open = False
        _lender.reset(self._token)

    def left_one_running(self) -> bool:
        """Whether a thread or task that worked for it lives on, as a worker with a queue does."""
        return not all(loan.has_ended() for loan in tuple(self.used))


_lender: AttemptVar[Lender | None] = AttemptVar("ageval_lender", None)


@dataclass(slots=True, eq=False)
class _Loan:
    """The variables as they were where a thread was started, or a task was handed to a pool."""

    lender: Lender
    has_ended: Callable[[], bool]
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
    return in_run.get() or _loan() is not None


@cache
def _patch_threads() -> None:
    from concurrent.futures import thread as executors  # reading a stored run needs neither
    from concurrent.futures import wait

    kind: Any = threading.Thread
    task: Any = executors._WorkItem
    start, hand_over, run = kind.start, task.__init__, task.run

    @wraps(start)
    def starting(thread: Any) -> None:
        # A pool's thread borrows anew for each task.
        if (lender := _lender.get()) and getattr(thread, "_target", 0) is not executors._worker:
            vars(thread)[_LOAN] = _Loan(lender, lambda: _has_ended(thread))
        start(thread)

    def handing_over(item: Any, future: Any, *args: Any) -> None:
        hand_over(item, future, *args)
        if lender := _lender.get():
            item.loan = _Loan(lender, lambda: bool(wait([future], _TIME_TO_END).done))

    def running(item: Any, *args: Any) -> Any:
        loan = getattr(item, "loan", None)
        return _with_loan(loan, lambda: run(item, *args)) if loan else run(item, *args)

    kind.start, task.__init__, task.run = starting, handing_over, running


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
