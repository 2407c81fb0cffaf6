"""Telling a service's failure, which says nothing about a case, from the target's own error."""

import time
from collections.abc import Iterator
from email.utils import parsedate_to_datetime
from typing import Any, Literal

from ageval.errors import Unscored, describe
from ageval.records import Failure
from ageval.values import plain

Kind = Literal["connection", "quota", "login", "other"]

_BY_STATUS: dict[Any, Kind] = {
    **dict.fromkeys((401, 403, 407), "login"),
    **dict.fromkeys((402, 429), "quota"),
    **dict.fromkeys((408, 502, 503, 504, 529), "connection"),
}
# By name, since every client library has its own classes, and none of them need be installed.
_BY_NAME: dict[str, Kind] = {
    **dict.fromkeys(("AuthenticationError", "PermissionDeniedError", "Unauthenticated"), "login"),
    **dict.fromkeys(("RateLimitError", "ResourceExhausted", "ThrottlingException"), "quota"),
    **dict.fromkeys(
        (
            *("ConnectionError", "TimeoutError", "gaierror", "URLError"),  # the standard library
            *("NetworkError", "TimeoutException", "RemoteProtocolError", "ProxyError"),  # httpx
            *("Timeout", "ClientConnectionError", "EndpointConnectionError"),
            *("APIConnectionError", "InternalServerError", "ServiceUnavailable"),  # model providers
        ),
        "connection",
    ),
}


def failure_of(error: BaseException, node: str | None) -> Failure:
    kind = next(filter(None, map(_kind_of, _chain(error))), None)
    message = str(error) if isinstance(error, Unscored) else describe(error)
    return Failure(plain(message), node, kind or "raised")


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """The error and those that it was raised from or while handling."""
    for _ in range(20):
        if error is None:
            return
        yield error
        inner = getattr(error, "exceptions", None)  # a task group's
        first = inner[0] if isinstance(inner, tuple) and inner else None
        error = first or error.__cause__ or error.__context__


def _kind_of(error: BaseException) -> Kind | None:
    if isinstance(error, Unscored):
        return "other"
    names = [kind.__name__ for kind in type(error).__mro__]
    status = _status_of(error)
    if status in _BY_STATUS:
        return _BY_STATUS[status]
    if status is not None and "HTTPError" in names:  # urllib's is a URLError, though it connected
        return None
    return next((_BY_NAME[name] for name in names if name in _BY_NAME), None)


def _status_of(error: BaseException) -> int | None:
    places = (error, getattr(error, "response", None))
    found = (getattr(place, name, None) for place in places for name in ("status_code", "status"))
    return next((status for status in found if isinstance(status, int)), None)


def retry_after(error: BaseException) -> float | None:
    """The seconds that a `Retry-After` header asks for."""
    for each in _chain(error):
        headers = getattr(getattr(each, "response", each), "headers", None)
        if headers and (value := headers.get("Retry-After") or headers.get("retry-after")):
            return _seconds(str(value))
    return None


def _seconds(value: str) -> float | None:
    try:
        if value.replace(".", "", 1).isdigit():
            return float(value)
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    except ValueError:
        return None
