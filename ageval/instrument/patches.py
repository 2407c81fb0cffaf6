"""Putting the chain between LangChain and the code that really calls a model, tool or retriever.

Each public method runs on a shallow copy of its object, whose inner method goes through the chain.
So callbacks, validation and error handling all run as usual, and the recorder counts one call.
LangChain's cache is no use here: streams and `cache=False` bypass it, and tools have none.
"""

import copy
import inspect
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, partial, wraps
from importlib import import_module
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import BaseTool

from ageval.core.compat import REAL_CALLS
from ageval.instrument import chain
from ageval.instrument.outages.retries import (
    note_tool_call,
    retried,
    retried_async,
    retried_async_stream,
    retried_stream,
    retry_policy,
)
from ageval.instrument.requests import Request, model_request, retriever_request, tool_request

Function = Callable[..., Any]
Describe = Callable[..., Request]  # takes the inner method's arguments

_patching = threading.Lock()


def linked(links: Sequence[chain.Link]) -> AbstractContextManager[None]:
    """The calls made in this block pass through the links."""
    return _linked(links) if links else nullcontext()


@contextmanager
def _linked(links: Sequence[chain.Link]) -> Iterator[None]:
    prepare_chain()
    token = chain.links.set(links)
    try:
        yield
    finally:
        chain.links.reset(token)


def prepare_chain() -> None:
    """Before a target is imported, since it may keep a method, as in `{"pay": pay.run}`."""
    with _patching:
        _patch_langchain()


@cache
def _patch_langchain() -> None:
    for (module, name, public), inner in REAL_CALLS.items():
        _patch(getattr(import_module(f"langchain_core.{module}"), name), public, inner)


def _patch(kind: type, public: str, inner: str) -> None:
    original = getattr(kind, public)
    wrap = {"stream": _stream, "astream": _astream}.get(public)
    wrap = wrap or (_acall if inspect.iscoroutinefunction(original) else _call)

    is_model = not issubclass(kind, BaseTool | BaseRetriever)
    is_tool = issubclass(kind, BaseTool)
    retry = _retry_for(kind, public, inner)

    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_tool:
            note_tool_call(self.name)
        is_linked, is_retried = chain.links_for(is_model), retry and retry_policy.get()
        if is_linked or is_retried:
            own, real = self, getattr(self, inner)
            replacement = retry(real) if retry and is_retried else real
            if is_linked:
                replacement = wrap(replacement, _describer(self, public, args, kwargs))
            self = copy.copy(self)
            # LangChain reads the inner method's signature, to know what to hand it.
            vars(self)[inner] = wraps(real)(replacement)
            if public.endswith("stream"):  # a model that cannot stream is invoked: not the copy
                vars(self).update(invoke=own.invoke, ainvoke=own.ainvoke)
        return original(self, *args, **kwargs)

    async def coroutine(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return await method(self, *args, **kwargs)

    setattr(kind, public, wraps(original)(coroutine if wrap is _acall else method))


def _retry_for(kind: type, public: str, inner: str) -> Callable[[Function], Function] | None:
    """Return what makes an inner method retry, or None if each call needs no such wrapper."""
    if issubclass(kind, BaseTool):  # it may have effects
        return None
    retry = retried_async if public.startswith("a") else retried
    if issubclass(kind, BaseChatModel) and public.endswith("generate"):
        # Subclasses leave this one alone, so the commonest call is retried without a copy.
        setattr(kind, inner, retry(getattr(kind, inner)))
        return None
    return {"stream": retried_stream, "astream": retried_async_stream}.get(public, retry)


def _describer(subject: Any, public: str, args: Any, kwargs: Any) -> Describe:
    if isinstance(subject, BaseRetriever):
        return partial(retriever_request, subject)
    if isinstance(subject, BaseTool):
        given = args[0] if args else kwargs["tool_input"]
        return lambda *_, **__: tool_request(subject, given, kwargs.get("tool_call_id"))
    return partial(model_request, subject, public.endswith("stream"))


def _really(real: Function, args: Any, kwargs: Any, request: Request) -> Any:
    args, kwargs = request.arguments or (args, kwargs)
    return real(*args, **kwargs)


def _call(real: Function, describe: Describe) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        request = describe(*args, **kwargs)
        links = chain.links_for(request.kind == "model")
        return chain.call(links, request, partial(_really, real, args, kwargs))

    return call


def _acall(real: Function, describe: Describe) -> Function:
    async def call(*args: Any, **kwargs: Any) -> Any:
        request = describe(*args, **kwargs)
        links = chain.links_for(request.kind == "model")
        return await chain.acall(links, request, partial(_really, real, args, kwargs))

    return call


def _stream(real: Function, describe: Describe) -> Function:
    """A stream is read to its end first, so that a reader who stops early leaves a whole one."""

    def stream(*args: Any, **kwargs: Any) -> Iterator[Any]:
        yield from _call(lambda *a, **k: list(real(*a, **k)), describe)(*args, **kwargs)

    return stream


def _astream(real: Function, describe: Describe) -> Function:
    async def whole(*args: Any, **kwargs: Any) -> list[Any]:
        return [chunk async for chunk in real(*args, **kwargs)]

    async def stream(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        for chunk in await _acall(whole, describe)(*args, **kwargs):
            yield chunk

    return stream
