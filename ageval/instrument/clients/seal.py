"""Under `--replay`, stopping the calls to a model that no recording can answer."""

import http.client
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any
from urllib.parse import unquote, urlsplit

from ageval.core.errors import Unscored
from ageval.instrument.clients.endpoints import is_models_path
from ageval.instrument.clients.imports import when_imported
from ageval.instrument.following import AttemptVar

Miss = Callable[[str], Unscored]  # notes the reason for a miss, and makes its error

_OTHER_WAY = (
    "a model is called at {} in a way that cannot be recorded, so it was not sent. Call it "
    "through LangChain or the provider's client, or run without --replay."
)
_OTHER_THREAD = (
    "a model is called at {} from a thread that belongs to no attempt, so it was not sent. Have "
    "the node that needs it start that thread or task and wait for it, and record again."
)
_sealed: list[Miss] = []  # of all the attempts that are running
_own: AttemptVar[Miss | None] = AttemptVar("ageval_seal", None)
exempt = AttemptVar("ageval_exempt", False)


@contextmanager
def sealed(miss: Miss) -> Iterator[None]:
    """In this block, and in any thread meanwhile, `stop` raises."""
    _guard_other_libraries()
    _sealed.append(miss)
    token = _own.set(miss)
    try:
        yield
    finally:
        _own.reset(token)
        _sealed.remove(miss)


@contextmanager
def exempted() -> Iterator[None]:
    """The requests in this block are ageval's own, to a target that is a service."""
    token = exempt.set(True)
    try:
        yield
    finally:
        exempt.reset(token)


def stop(path: str) -> None:
    """For a call that is about to be sent. One from an unknown thread may be any attempt's."""
    if exempt.get():
        return
    if miss := _own.get():
        raise miss(_OTHER_WAY.format(path))
    if errors := [miss(_OTHER_THREAD.format(path)) for miss in tuple(_sealed)]:
        raise errors[0]


@cache
def _guard_other_libraries() -> None:
    _guard(http.client.HTTPConnection, "putrequest")  # under urllib, requests and boto3
    when_imported({"aiohttp": lambda module: _guard(module.ClientRequest, "__init__")})


def _guard(kind: type, name: str) -> None:
    original = getattr(kind, name)

    @wraps(original)
    def guarded(self: Any, method: str, url: Any, *args: Any, **kwargs: Any) -> Any:
        if method.upper() == "POST" and is_models_path(path := _path_of(url)):
            stop(path)
        return original(self, method, url, *args, **kwargs)

    setattr(kind, name, guarded)


def _path_of(url: Any) -> str:
    return unquote(urlsplit(str(url)).path)
