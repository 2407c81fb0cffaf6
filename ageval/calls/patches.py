"""Putting a tape between LangChain and the code that really calls a model, tool or retriever.

Each public method runs on a shallow copy of its object, whose inner method asks the tape. So
callbacks, validation and error handling all run as usual, and the recorder counts one call.
LangChain's cache is no use here: streams and `cache=False` bypass it, and tools have none.
"""

import copy
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any

from langchain_core.language_models import BaseChatModel, BaseLLM
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import BaseTool
from langgraph.pregel import Pregel

from ageval.calls.recording.tape import Exchange, Tape, note_inner_call, playing
from ageval.calls.requests import Request, model_request, retriever_request, tool_request
from ageval.values import MISSING

Function = Callable[..., Any]
Begin = Callable[..., Exchange]  # takes the inner method's arguments


@contextmanager
def using(tape: Tape) -> Iterator[None]:
    """Outside this block, and in other threads and tasks, the patches do nothing."""
    tape.rewind()
    token = playing.set(tape)
    try:
        yield
    finally:
        playing.reset(token)


def _call(inner: Function, begin: Begin) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        exchange = begin(*args, **kwargs)
        if (answer := exchange.answer()) is not MISSING:
            return answer
        with exchange.live():
            result = inner(*args, **kwargs)
        return exchange.returned(result)

    return call


def _acall(inner: Function, begin: Begin) -> Function:
    async def call(*args: Any, **kwargs: Any) -> Any:
        exchange = begin(*args, **kwargs)
        if (answer := exchange.answer()) is not MISSING:
            return answer
        with exchange.live():
            result = await inner(*args, **kwargs)
        return exchange.returned(result)

    return call


def _stream(inner: Function, begin: Begin) -> Function:
    """A stream is read to its end first, so that a reader who stops early leaves a whole one."""

    def stream(*args: Any, **kwargs: Any) -> Iterator[Any]:
        yield from _call(lambda *a, **k: list(inner(*a, **k)), begin)(*args, **kwargs)

    return stream


def _astream(inner: Function, begin: Begin) -> Function:
    async def whole(*args: Any, **kwargs: Any) -> list[Any]:
        return [chunk async for chunk in inner(*args, **kwargs)]

    async def stream(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        for chunk in await _acall(whole, begin)(*args, **kwargs):
            yield chunk

    return stream


def _describer(subject: Any, public: str, args: Any, kwargs: Any) -> Callable[..., Request]:
    if isinstance(subject, BaseRetriever):
        return partial(retriever_request, subject)
    if isinstance(subject, BaseTool):
        given = args[0] if args else kwargs["tool_input"]
        return lambda *_, **__: tool_request(subject, given, kwargs.get("tool_call_id"))
    return partial(model_request, subject, public.endswith("stream"))


def _patch(
    kind: type, public: str, inner: str, wrap: Callable[[Function, Begin], Function]
) -> None:
    original = getattr(kind, public)

    def stand_in(subject: Any, args: Any, kwargs: Any) -> Any:
        tape = playing.get()
        if tape is None:
            return subject
        if kind in (BaseTool, BaseRetriever) and tape.leaves_live(subject.get_name()):
            note_inner_call()
            return subject
        describe, real = _describer(subject, public, args, kwargs), getattr(subject, inner)
        twin = copy.copy(subject)
        # LangChain reads the inner method's signature, to know what to hand it.
        vars(twin)[inner] = wraps(real)(
            wrap(real, lambda *a, **k: Exchange(tape, describe(*a, **k)))
        )
        return twin

    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return original(stand_in(self, args, kwargs), *args, **kwargs)

    async def coroutine(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return await method(self, *args, **kwargs)

    setattr(kind, public, wraps(original)(coroutine if wrap is _acall else method))


def _watch_graphs(public: str) -> None:
    original = getattr(Pregel, public)

    @wraps(original)
    def method(*args: Any, **kwargs: Any) -> Any:
        note_inner_call()
        return original(*args, **kwargs)

    setattr(Pregel, public, method)


def _patch_all() -> None:
    for kind, generate in ((BaseChatModel, "generate_with_cache"), (BaseLLM, "generate")):
        _patch(kind, "generate", f"_{generate}", _call)
        _patch(kind, "agenerate", f"_a{generate}", _acall)
        _patch(kind, "stream", "_stream", _stream)
        _patch(kind, "astream", "_astream", _astream)
    _patch(BaseTool, "run", "_run", _call)
    _patch(BaseTool, "arun", "_arun", _acall)
    _patch(BaseRetriever, "invoke", "_get_relevant_documents", _call)
    _patch(BaseRetriever, "ainvoke", "_aget_relevant_documents", _acall)
    _watch_graphs("stream")
    _watch_graphs("astream")


_patch_all()  # on import, which happens once, and only for a run that records or replays
