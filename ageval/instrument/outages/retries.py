"""Making a call again where it failed, so that nothing around it has to be repeated.

Only a call that changes nothing is made again: one to a model or a retriever. This happens beneath
the chain and LangChain's callbacks, so a call that succeeds in the end is seen and recorded once.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from ageval.instrument.following import AttemptVar

Function = Callable[..., Any]
# Takes an error and the number of retries so far. Gives the seconds to wait, or None to give up.
RetryPolicy = Callable[[Exception, int], float | None]

retry_policy: AttemptVar[RetryPolicy | None] = AttemptVar("ageval_retry_policy", None)
# For each call under way that could be retried, the tools that have been called inside it.
_enclosing: AttemptVar[tuple[list[str], ...]] = AttemptVar("ageval_enclosing_calls", ())


def note_tool_call(name: str) -> None:
    """Forbid a retry of the calls around this tool, such as a model that wraps a whole agent."""
    for tools in _enclosing.get():
        tools.append(name)


@contextmanager
def _noting_tools() -> Iterator[list[str]]:
    tools: list[str] = []
    token = _enclosing.set((*_enclosing.get(), tools))
    try:
        yield tools
    finally:
        _enclosing.reset(token)


def retried(function: Function, only_if: Callable[[Exception], bool] | None = None) -> Function:
    """Wrap a function so that it follows the attempt's retry policy."""

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        retries = 0
        while True:
            try:
                with _noting_tools() as tools:
                    return function(*args, **kwargs)
            except Exception as error:
                if tools or (only_if and not only_if(error)):
                    raise
                if (wait := _seconds_to_wait(error, retries)) is None:
                    raise
            time.sleep(wait)
            retries += 1

    return call


def retried_async(function: Function) -> Function:
    """Wrap a function whose result is awaited, as `retried` does a plain one."""

    @wraps(function)
    async def call(*args: Any, **kwargs: Any) -> Any:
        retries = 0
        while True:
            try:
                with _noting_tools() as tools:
                    return await function(*args, **kwargs)
            except Exception as error:
                if tools or (wait := _seconds_to_wait(error, retries)) is None:
                    raise
            await asyncio.sleep(wait)
            retries += 1

    return call


def _seconds_to_wait(error: Exception, retries: int) -> float | None:
    policy = retry_policy.get()
    return policy(error, retries) if policy else None


def retried_stream(function: Function) -> Function:
    """Wrap a generator function. It is retried only until its reader has had a chunk."""

    def begin(*args: Any, **kwargs: Any) -> tuple[list[Any], Iterator[Any]]:
        chunks = iter(function(*args, **kwargs))
        for first in chunks:
            return [first], chunks
        return [], chunks

    def stream(*args: Any, **kwargs: Any) -> Iterator[Any]:
        first, rest = retried(begin)(*args, **kwargs)
        yield from first
        yield from rest

    return wraps(function)(stream)


def retried_async_stream(function: Function) -> Function:
    """Wrap an async generator function, as `retried_stream` does a plain one."""

    async def begin(*args: Any, **kwargs: Any) -> tuple[list[Any], AsyncIterator[Any]]:
        chunks = aiter(function(*args, **kwargs))
        async for first in chunks:
            return [first], chunks
        return [], chunks

    async def stream(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        first, rest = await retried_async(begin)(*args, **kwargs)
        for chunk in first:
            yield chunk
        async for chunk in rest:
            yield chunk

    return wraps(function)(stream)
