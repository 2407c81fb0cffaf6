"""Where coroutines run. All else is synchronous, so that no logic is written twice."""

import asyncio
import threading
from collections.abc import Awaitable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")

# `arun` lends its caller's loop, to which the target's clients and locks may be bound.
callers_loop: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("loop", default=None)

_own_loop: asyncio.AbstractEventLoop | None = None
_lock = threading.Lock()
_waiting: dict[int, Any] = {}  # thread → the future that it waits for


def wait_for(awaitable: Awaitable[T], loop: asyncio.AbstractEventLoop | None = None) -> T:
    async def outcome() -> tuple[Any, BaseException | None]:
        # Handed back as a value: an exit would stop the loop, and some errors lose their identity.
        try:
            return await awaitable, None
        except BaseException as error:
            return None, error

    loop = loop or callers_loop.get() or _shared_loop()
    future = asyncio.run_coroutine_threadsafe(outcome(), loop)
    _waiting[threading.get_ident()] = future
    try:
        result, error = future.result()
    finally:
        future.cancel()
        del _waiting[threading.get_ident()]
    if error is not None:
        raise error
    return result  # type: ignore[no-any-return]


@contextmanager
def entered(manager: AbstractAsyncContextManager[T]) -> Iterator[T]:
    """One task both enters and leaves it, as task groups, and so MCP sessions, insist."""

    async def hold(ready: asyncio.Future[T], release: asyncio.Event) -> None:
        async with manager as value:
            ready.set_result(value)
            await release.wait()

    async def enter() -> tuple[T, asyncio.Task[None], asyncio.Event]:
        ready, release = asyncio.get_running_loop().create_future(), asyncio.Event()
        holder = asyncio.create_task(hold(ready, release))
        await asyncio.wait([ready, holder], return_when=asyncio.FIRST_COMPLETED)
        if holder.done():
            holder.result()
        return ready.result(), holder, release

    async def leave() -> None:
        release.set()
        await holder

    value, holder, release = wait_for(enter())
    try:
        yield value
    finally:
        # Its loop may be one that was given up, and still blocked.
        if _is_responsive(loop := holder.get_loop(), 2):
            wait_for(leave(), loop)


def give_up(thread: int | None) -> None:
    """Cancel what a thread waits for. If blocking code holds our loop, start another."""
    global _own_loop
    if future := _waiting.get(thread or 0):
        future.cancel()
    if (loop := _own_loop) and not _is_responsive(loop, 0.5) and loop is _own_loop:
        _own_loop = None


def _is_responsive(loop: asyncio.AbstractEventLoop, seconds: float) -> bool:
    answered = threading.Event()
    with suppress(RuntimeError):  # it is closed
        loop.call_soon_threadsafe(answered.set)
    return answered.wait(seconds)


def _shared_loop() -> asyncio.AbstractEventLoop:
    """One for the process, since async clients made at import outlive a run."""
    global _own_loop
    with _lock:
        if _own_loop is None:
            _own_loop = asyncio.new_event_loop()
            # Sync nodes of an async graph run here; the default size would cap --concurrency.
            _own_loop.set_default_executor(ThreadPoolExecutor(1024))
            threading.Thread(target=_own_loop.run_forever, daemon=True).start()
        return _own_loop
