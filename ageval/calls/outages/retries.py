"""Making a call again where it failed, so that nothing around it has to be repeated.

Only a call that changes nothing is made again: one to a model or a retriever. This happens beneath
the chain and LangChain's callbacks, so a call that succeeds in the end is seen and recorded once.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from functools import wraps
from typing import Any

from ageval.following import AttemptVar

Function = Callable[..., Any]
# Takes an error and the number of retries so far. Gives the seconds to wait, or None to give up.
RetryPolicy = Callable[[Exception, int], float | None]

retry_policy: AttemptVar[RetryPolicy | None] = AttemptVar("ageval_retry_policy", None)


def retried(function: Function, only_if: Callable[[Exception], bool] | None = None) -> Function:
    """Wrap a function so that it follows the attempt's retry policy."""

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        retries = 0
        while True:
            try:
                return function(*args, **kwargs)
            except Exception as error:
                if only_if and not only_if(error):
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
                return await function(*args, **kwargs)
            except Exception as error:
                if (wait := _seconds_to_wait(error, retries)) is None:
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
