"""Making a call again where it failed, so that nothing around it has to be repeated.

Only a call that changes nothing is made again: one to a model or a retriever. This happens beneath
the chain and LangChain's callbacks, so a call that succeeds in the end is seen and recorded once.
The attempt's `retry_policy` decides which errors earn a retry, and how long to wait.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from functools import wraps
from typing import Any

from ageval.instrument.context import current_context, scoped

Function = Callable[..., Any]


def note_tool_call(name: str) -> None:
    """Forbid a retry of the calls around this tool, such as a model that wraps a whole agent."""
    for tools_called in current_context().retriable_calls:
        tools_called.append(name)


def with_retries(
    function: Function, only_if: Callable[[Exception], bool] | None = None
) -> Function:
    """Wrap a function so that it follows the attempt's retry policy."""

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        retries = 0
        while True:
            tools_called: list[str] = []
            try:
                with _collecting_tools(tools_called):
                    return function(*args, **kwargs)
            except Exception as error:
                if tools_called or (only_if and not only_if(error)):
                    raise
                seconds = _seconds_to_wait(error, retries)
                if seconds is None:
                    raise
            time.sleep(seconds)
            retries += 1

    return call


def with_async_retries(function: Function) -> Function:
    """Wrap a function whose result is awaited, as `with_retries` does a plain one."""

    @wraps(function)
    async def call(*args: Any, **kwargs: Any) -> Any:
        retries = 0
        while True:
            tools_called: list[str] = []
            try:
                with _collecting_tools(tools_called):
                    return await function(*args, **kwargs)
            except Exception as error:
                if tools_called:
                    raise
                seconds = _seconds_to_wait(error, retries)
                if seconds is None:
                    raise
            await asyncio.sleep(seconds)
            retries += 1

    return call


def with_stream_retries(function: Function) -> Function:
    """Wrap a generator function. It is retried only until its reader has had a chunk."""

    def open_stream(*args: Any, **kwargs: Any) -> tuple[list[Any], Iterator[Any]]:
        chunks = iter(function(*args, **kwargs))
        for first in chunks:
            return [first], chunks
        return [], chunks

    @wraps(function)
    def stream(*args: Any, **kwargs: Any) -> Iterator[Any]:
        already_read, rest = with_retries(open_stream)(*args, **kwargs)
        yield from already_read
        yield from rest

    return stream


def with_async_stream_retries(function: Function) -> Function:
    """Wrap an async generator function, as `with_stream_retries` does a plain one."""

    async def open_stream(*args: Any, **kwargs: Any) -> tuple[list[Any], AsyncIterator[Any]]:
        chunks = aiter(function(*args, **kwargs))
        async for first in chunks:
            return [first], chunks
        return [], chunks

    @wraps(function)
    async def stream(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        already_read, rest = await with_async_retries(open_stream)(*args, **kwargs)
        for chunk in already_read:
            yield chunk
        async for chunk in rest:
            yield chunk

    return stream


def _collecting_tools(names: list[str]) -> scoped:
    """Return a block that adds the name of each tool that is called inside it to a list."""
    return scoped(retriable_calls=(*current_context().retriable_calls, names))


def _seconds_to_wait(error: Exception, retries: int) -> float | None:
    policy = current_context().retry_policy
    return policy(error, retries) if policy else None
