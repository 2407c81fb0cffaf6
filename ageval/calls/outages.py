"""Telling a service's failure, which says nothing about a case, from the target's own error."""

import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from itertools import islice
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
    **dict.fromkeys(("NoCredentialsError", "DefaultCredentialsError"), "login"),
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
# A client that has no key sends nothing, and raises an error of no special class.
_NO_KEY = re.compile(
    r"Missing credentials\. Please pass|api_key client option must be set|API key required for"
    r"|Could not resolve authentication method|Did not find \w*api_key|^KeyError: '\w+_API_KEY'"
)


def failure_of(error: BaseException, node: str | None) -> Failure:
    kind = next(filter(None, map(_kind_of, _chain(error))), None)
    message = str(error) if isinstance(error, Unscored) else describe(error)
    return Failure(plain(message), node, kind or "raised")


def is_outage(error: BaseException) -> bool:
    return any(map(_kind_of, _chain(error)))


def _chain(error: BaseException) -> list[BaseException]:
    """The error, those in its group, and those that it was raised from or while handling."""
    found = [error]
    for each in islice(found, 100):  # it grows as it is read, and may hold a cycle
        group = _field(each, "exceptions")
        inner = (*(group if isinstance(group, tuple) else ()), each.__cause__ or each.__context__)
        found += [one for one in inner if isinstance(one, BaseException)]
    return found


def _field(holder: object, name: str) -> Any:
    """Other people's errors have properties that raise."""
    with suppress(Exception):
        return getattr(holder, name)
    return None


def _kind_of(error: BaseException) -> Kind | None:
    if isinstance(error, Unscored):
        return "other"
    names = [kind.__name__ for kind in type(error).__mro__]
    status = _status_of(error)
    if status in _BY_STATUS:
        return _BY_STATUS[status]
    if status is not None and "HTTPError" in names:  # urllib's is a URLError, though it connected
        return None
    with suppress(Exception):  # its `__str__` may raise
        if _NO_KEY.search(describe(error)):
            return "login"
    return next((_BY_NAME[name] for name in names if name in _BY_NAME), None)


def _status_of(error: BaseException) -> int | None:
    places = (error, _field(error, "response"))
    found = (_field(place, name) for place in places for name in ("status_code", "status"))
    return next((status for status in found if isinstance(status, int)), None)


def retry_after(error: BaseException) -> float | None:
    """The seconds that a `Retry-After` header asks for."""
    for each in _chain(error):
        headers = _field(_field(each, "response"), "headers") or _field(each, "headers")
        if hasattr(headers, "get") and (
            value := headers.get("Retry-After") or headers.get("retry-after")
        ):
            return _seconds(str(value))
    return None


def _seconds(value: str) -> float | None:
    try:
        if value.replace(".", "", 1).isdigit():
            return float(value)
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    except ValueError:
        return None
