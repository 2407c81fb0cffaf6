"""Keeping a project's global LLM cache from making each repeat of a case a copy of the first."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from langchain_core.globals import get_llm_cache, set_llm_cache

from ageval.instrument.context import current_context


class _FirstAttemptCache:
    """The user's cache, in which a repeat finds nothing and leaves nothing."""

    def __init__(self, cache: Any) -> None:
        self._cache = cache

    def lookup(self, *key: Any) -> Any:
        return None if current_context().is_repeat else self._cache.lookup(*key)

    async def alookup(self, *key: Any) -> Any:
        return None if current_context().is_repeat else await self._cache.alookup(*key)

    def update(self, *entry: Any) -> None:
        if not current_context().is_repeat:
            self._cache.update(*entry)

    async def aupdate(self, *entry: Any) -> None:
        if not current_context().is_repeat:
            await self._cache.aupdate(*entry)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cache, name)


@contextmanager
def hiding_cache_from_repeats() -> Iterator[None]:
    """Guard the global cache in this block. Enter it once the target is loaded and has set one."""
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
