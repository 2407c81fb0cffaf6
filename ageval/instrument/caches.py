"""A project's global LLM cache would make every repeat of a case a copy of its first attempt."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from langchain_core.globals import get_llm_cache, set_llm_cache

from ageval.instrument.following import AttemptVar

_repeating = AttemptVar("ageval_repeating", False)


class _FirstAttemptCache:
    """The user's cache, in which a repeat finds nothing and leaves nothing."""

    def __init__(self, cache: Any) -> None:
        self._cache = cache

    def lookup(self, *key: Any) -> Any:
        return None if _repeating.get() else self._cache.lookup(*key)

    async def alookup(self, *key: Any) -> Any:
        return None if _repeating.get() else await self._cache.alookup(*key)

    def update(self, *entry: Any) -> None:
        if not _repeating.get():
            self._cache.update(*entry)

    async def aupdate(self, *entry: Any) -> None:
        if not _repeating.get():
            await self._cache.aupdate(*entry)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cache, name)


@contextmanager
def cache_kept_from_repeats() -> Iterator[None]:
    """Enter it once the target is loaded, and so has set its cache."""
    cache = get_llm_cache()
    if cache is None:
        yield
        return
    guarded: Any = _FirstAttemptCache(cache)
    set_llm_cache(guarded)
    try:
        yield
    finally:
        set_llm_cache(cache)


@contextmanager
def repeating() -> Iterator[None]:
    token = _repeating.set(True)
    try:
        yield
    finally:
        _repeating.reset(token)
