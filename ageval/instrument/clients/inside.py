"""Knowing that a request is sent by a LangChain model, whose call is counted already."""

import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, closing, contextmanager
from functools import wraps
from typing import Any

from ageval.core.compat import model_entries
from ageval.core.values import MISSING
from ageval.instrument.following import AttemptVar

Function = Callable[..., Any]

in_model = AttemptVar("ageval_in_model", False)


def mark_models() -> None:
    for kind, name in model_entries():
        setattr(kind, name, _marked(getattr(kind, name)))


@contextmanager
def _inside() -> Iterator[None]:
    token = in_model.set(True)
    try:
        yield
    finally:
        in_model.reset(token)


def _marked(method: Function) -> Function:
    """A stream is marked step by step: what its reader does between two chunks is not its own."""

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        with _inside():
            return await method(*args, **kwargs)

    def stream(*args: Any, **kwargs: Any) -> Iterator[Any]:
        with closing(method(*args, **kwargs)) as chunks:
            yield from iter(_inside()(lambda: next(chunks, MISSING)), MISSING)

    async def astream(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        async with aclosing(method(*args, **kwargs)) as chunks:
            while True:
                with _inside():
                    chunk = await anext(chunks, MISSING)
                if chunk is MISSING:
                    return
                yield chunk

    original = inspect.unwrap(method)
    if inspect.isasyncgenfunction(original):
        return wraps(method)(astream)
    if inspect.isgeneratorfunction(original):
        return wraps(method)(stream)
    return wraps(method)(coroutine) if inspect.iscoroutinefunction(original) else _inside()(method)
