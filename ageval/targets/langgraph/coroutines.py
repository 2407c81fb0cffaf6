"""Whether a target needs an event loop. The server always has one, but `ainvoke` costs far more."""

import dis
import inspect
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from types import CodeType
from typing import Any

from langgraph.pregel import Pregel

from ageval.core.compat import ASYNC_METHODS, ASYNC_TWINS, tools_in_node
from ageval.core.references import is_users_file
from ageval.targets.langgraph.topology import wrapped_by

_ONLY_ASYNC = re.compile(r"No synchronous function|Cannot invoke a coroutine function synchron")
_NO_SYNC = re.compile(r"(?<![a-z])a?sync|\b_?a(invoke|run|stream)\b", re.IGNORECASE)


def wants_event_loop(error: BaseException) -> bool:
    """Whether an error says that something was called synchronously, and cannot be."""
    if isinstance(error, NotImplementedError):
        return bool(_NO_SYNC.search(str(error)))
    return isinstance(error, TypeError) and bool(_ONLY_ASYNC.search(str(error)))


def needs_event_loop(part: Any, served: bool = False) -> bool:
    """Whether some node, router, tool or middleware works only as a coroutine.

    For a graph of the server, it is enough that a coroutine may do something else than its twin,
    unless another part works only synchronously.
    """
    twins = list(_all_twins(part))
    for plain, coroutine in twins:
        if not plain or (_only_raises(plain) and not _only_raises(coroutine)):
            return True
    if not served or any(_only_raises(coroutine) for _, coroutine in twins):
        return False
    return any(_is_users(coroutine) for _, coroutine in twins)


def twinned_code(part: Any) -> set[CodeType]:
    """Return the code of the plain functions that `ainvoke` replaces with the user's coroutines."""
    plains = (plain for plain, coroutine in _all_twins(part) if _is_users(coroutine))
    return {plain.__code__ for plain in plains if hasattr(plain, "__code__")}


def _all_twins(part: Any) -> Iterator[tuple[Any, Any]]:
    yield from _twins(part)
    for each in _parts(part):
        yield from _all_twins(each)


def _twins(part: Any) -> Iterator[tuple[Any, Any]]:
    """Each coroutine function of a part, after the plain one that stands for it."""
    fields = getattr(part, "__dict__", {})
    for coroutine, plain in ASYNC_TWINS:
        if fields.get(coroutine):
            yield fields.get(plain), fields[coroutine]
            yield from _middleware_in(fields.get(plain), set())
    for coroutine, plain in ASYNC_METHODS:
        if hasattr(type(part), coroutine):
            yield getattr(type(part), plain, None), getattr(type(part), coroutine)


def _middleware_in(held: Any, seen: set[int]) -> Iterator[tuple[Any, Any]]:
    """`create_agent` keeps the hooks that wrap its calls nowhere but in its nodes' closures."""
    if inspect.ismethod(held) and held.__name__ in ("wrap_model_call", "wrap_tool_call"):
        if twin := getattr(held.__self__, f"a{held.__name__}", None):
            yield held, twin
    elif inspect.isfunction(held) and id(held) not in seen and not _is_users(held):
        seen.add(id(held))
        for cell in held.__closure__ or ():
            with suppress(ValueError):  # it is empty
                yield from _middleware_in(cell.cell_contents, seen)


def _is_users(function: Any) -> bool:
    code = getattr(function, "__code__", None)
    return code is not None and is_users_file(code.co_filename)


def _only_raises(function: Any) -> bool:
    code = getattr(function, "__code__", None)
    return isinstance(code, CodeType) and _never_returns(code)


@lru_cache(maxsize=1024)  # a factory builds the same parts for every attempt
def _never_returns(code: CodeType) -> bool:
    return not any(op.opname in ("RETURN_VALUE", "RETURN_CONST") for op in dis.Bytecode(code))


def _parts(part: Any) -> Iterator[Any]:
    if isinstance(part, Pregel):
        yield from (node.bound for node in part.nodes.values())
        for branches in getattr(getattr(part, "builder", None), "branches", {}).values():
            yield from (branch.path for branch in branches.values())
    yield from wrapped_by(part)
    yield from tools_in_node(part)
