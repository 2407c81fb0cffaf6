"""Running a part that is only async from a target that was started synchronously.

Some parts show only as the target runs, such as a sub-agent inside a tool. Starting the attempt
again on an event loop would repeat what has run, so that part alone is awaited on the loop.

That is right only where `ainvoke` would have awaited it too. If plain code of the user's calls it
synchronously, and has no async twin, then it fails in production, and so it must fail here.
"""

import inspect
import sys
import traceback
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from itertools import takewhile
from types import CodeType, FrameType
from typing import Any
from weakref import WeakKeyDictionary

from langchain_core.runnables import RunnableLambda
from langchain_core.tools import BaseTool
from langgraph.pregel import Pregel

from ageval.core.compat import with_plain_method_from
from ageval.core.references import is_users_file
from ageval.targets.event_loop import wait_for
from ageval.targets.langgraph.coroutines import needs_event_loop, twinned_code, wants_event_loop

# The target that is being invoked synchronously. None where nothing may be awaited for it.
_target: ContextVar[Any] = ContextVar("ageval_bridged", default=None)
_is_async: "WeakKeyDictionary[Any, bool]" = WeakKeyDictionary()  # of the graphs inside targets


def invoke_bridged(runnable: Any, given: Any, config: Any, **options: Any) -> Any:
    """Invoke a target synchronously, and await whatever inside it turns out to be only async."""
    _patch()
    with _bridging(runnable):
        return runnable.invoke(given, config, **options)


def is_targets_fault(error: BaseException, runnable: Any) -> bool:
    """Return whether an error that asks for an event loop would be raised on one too."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return not _all_have_twins(frames, twinned_code(runnable))


@contextmanager
def _bridging(runnable: Any) -> Iterator[None]:
    token = _target.set(runnable)
    try:
        yield
    finally:
        _target.reset(token)


@cache
def _patch() -> None:
    for kind, only_async in ((Pregel, _graph_is_async), (RunnableLambda, _lambda_is_async)):
        kind.invoke = _invoking(kind.invoke, only_async)  # type: ignore[method-assign]
    BaseTool.run = _running_tool(BaseTool.run)  # type: ignore[method-assign]


def _graph_is_async(graph: Any) -> bool:
    if graph is _target.get():
        return False
    if graph not in _is_async:
        _is_async[graph] = needs_event_loop(graph)
    return _is_async[graph]


def _lambda_is_async(runnable: Any) -> bool:
    return not hasattr(runnable, "func")


def _invoking(invoke: Callable[..., Any], only_async: Callable[[Any], bool]) -> Callable[..., Any]:
    @wraps(invoke)
    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if _target.get() is None or not only_async(self):
            return invoke(self, *args, **kwargs)
        may_await = _would_be_awaited()
        with _bridging(None):
            if may_await:
                return wait_for(self.ainvoke(*args, **kwargs))
            return invoke(self, *args, **kwargs)

    return method


def _running_tool(run: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(run)
    def method(tool: Any, /, *args: Any, **kwargs: Any) -> Any:
        if _target.get() is not None and _may_be_only_async(tool):
            tool = with_plain_method_from(tool, _or_awaited)
        return run(tool, *args, **kwargs)

    return method


def _may_be_only_async(tool: Any) -> bool:
    """A tool of a class of its own shows that only when it is called."""
    fields = vars(tool)
    return not fields["func"] if "coroutine" in fields else True


def _or_awaited(plain: Callable[..., Any], coroutine: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(plain)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return plain(*args, **kwargs)
        except NotImplementedError as error:
            if not (wants_event_loop(error) and _would_be_awaited()):
                raise
        if "run_manager" in kwargs:  # its callbacks are synchronous, and the config has them too
            kwargs["run_manager"] = None
            if "run_manager" not in inspect.signature(coroutine).parameters:
                del kwargs["run_manager"]
        with _bridging(None):
            return wait_for(coroutine(*args, **kwargs))

    return call


def _would_be_awaited() -> bool:
    """Return whether, under `ainvoke`, the code that led to this call would have been async."""
    stack = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    inside = takewhile(lambda frame: frame.f_code is not invoke_bridged.__code__, stack)
    return _all_have_twins(reversed(list(inside)), twinned_code(_target.get()))


def _all_have_twins(frames: Iterable[FrameType], twinned: Collection[CodeType]) -> bool:
    """Check each place, from the outermost, at which a library calls the user's code."""
    was_users = False
    for frame in frames:
        is_users = is_users_file(frame.f_code.co_filename)
        if is_users and not was_users and not (frame.f_code in twinned or _is_twin_method(frame)):
            return False
        was_users = is_users
    return True


def _is_twin_method(frame: FrameType) -> bool:
    """Return whether this is a method such as `invoke` or `_run`, beside `ainvoke` or `_arun`."""
    name = frame.f_code.co_name
    twin_name = f"_a{name[1:]}" if name.startswith("_") else f"a{name}"
    code = getattr(getattr(type(frame.f_locals.get("self")), twin_name, None), "__code__", None)
    return code is not None and is_users_file(code.co_filename)
