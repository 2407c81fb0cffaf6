"""Which kind of outage an error is, if it is one."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from ageval.core.errors import Unscored, describe_error
from ageval.core.records import Failure
from ageval.core.values import to_plain
from ageval.instrument.outages.errors import chains, field, related, text_of
from ageval.instrument.outages.providers import (
    is_providers,
    reports_error,
    statuses_in,
    statuses_meant,
)

Kind = Literal["connection", "quota", "login", "other"]

PLANTED = "ageval_planted"  # an error with this attribute true belongs to the case: it is no outage
KNOWN_KIND = "ageval_outage"  # the attribute of an error whose kind is settled, as a replayed one's

_BY_STATUS: dict[Any, Kind] = {
    **dict.fromkeys((401, 403, 407), "login"),
    **dict.fromkeys((402, 429), "quota"),
    **dict.fromkeys((408, 502, 503, 504, 529), "connection"),
    **dict.fromkeys((*range(520, 528), 530), "connection"),  # Cloudflare cannot reach the origin
}
# By name, since every client library has its own classes, and none of them need be installed.
_BY_NAME: dict[str, Kind] = {
    **dict.fromkeys(
        (
            *("ModelAuthenticationError", "ModelPermissionDeniedError"),  # LangChain
            *("AuthenticationError", "PermissionDeniedError", "Unauthenticated"),
            *("NoCredentialsError", "PartialCredentialsError", "CredentialRetrievalError"),  # AWS
            *("NoAuthTokenError", "TokenRetrievalError", "SSOError", "DefaultCredentialsError"),
        ),
        "login",
    ),
    **dict.fromkeys(
        ("ModelRateLimitError", "RateLimitError", "ResourceExhausted", "ThrottlingException"),
        "quota",
    ),
    **dict.fromkeys(
        (
            *("ModelAPIError", "ModelConnectionError", "ModelTimeoutError"),  # LangChain
            *("IncompleteStreamError", "IncompleteRead", "ChunkedEncodingError"),  # a cut reply
            *("ClientPayloadError", "ConnectionClosedError", "ResponseStreamingError"),
            *("ConnectionError", "TimeoutError", "gaierror", "URLError"),  # the standard library
            *("NetworkError", "TimeoutException", "RemoteProtocolError", "ProxyError"),  # httpx
            *("Timeout", "ClientConnectionError", "EndpointConnectionError"),
            *("APIConnectionError", "InternalServerError", "ServiceUnavailable"),  # model providers
        ),
        "connection",
    ),
}
_UNREACHED_STATUSES = (408, 502, 503, 521, 522, 523, 525, 526, 529, 530)
_UNREACHED_ERRORS = (
    *("ConnectionRefusedError", "gaierror", "ConnectError", "ConnectTimeout", "PoolTimeout"),
    *("ProxyError", "NewConnectionError", "ClientConnectorError", "EndpointConnectionError"),
)
# A client that has no key sends nothing, and raises an error of no special class.
_NO_KEY = re.compile(
    r"Missing credentials\. Please pass|api_key client option must be set|API key required for"
    r"|Could not resolve authentication method|Did not find \w*api_key|^KeyError: '\w+_API_KEY'"
)
_TOO_LONG = re.compile(
    "context_length_exceeded|exceeds the context window|maximum context length|prompt is too long"
)
_STATUS_PLACES = (
    ("status_code",),
    ("status",),
    ("response", "status_code"),
    ("response", "status"),
    ("response", "ResponseMetadata", "HTTPStatusCode"),
)


def failure_of(
    error: BaseException, node: str | None, recovered: Sequence[BaseException] = ()
) -> Failure:
    message = str(error) if isinstance(error, Unscored) else describe_error(error)
    return Failure(to_plain(message), node, kind_of(error, recovered) or "raised")


def is_outage(error: BaseException) -> bool:
    """Whether a service failed. A replay miss is no outage, though it leaves a case unscored."""
    return kind_of(error) not in (None, "other")


def was_turned_away(error: BaseException) -> bool:
    """Return whether an outage met its request before the service could act on it."""
    if kind_of(error) == "quota":
        return True
    for each in related(error):
        names = {kind.__name__ for kind in type(each).__mro__}
        if _status_of(each) in _UNREACHED_STATUSES or not names.isdisjoint(_UNREACHED_ERRORS):
            return True
    return False


def kind_of(error: BaseException, recovered: Sequence[BaseException] = ()) -> Kind | None:
    """None for the target's own error. An outage that it `recovered` from explains no later one."""
    found = chains(error)
    if any(isinstance(each, Unscored) for chain in found for each in chain):
        return "other"
    for chain in found:
        for each in _not_planted(chain):
            if _is_agents_doing(each) or (
                each is not error and any(each is one for one in recovered)
            ):
                break
            if kind := _own_kind(each):
                return kind
    return None


def kind_of_reply(status: int, bodies: Iterable[dict[str, Any]]) -> Kind | None:
    """Of a provider's reply, by its status and by its body or the events of its stream."""
    errors = [body for body in bodies if status >= 400 or reports_error(body)]
    if _TOO_LONG.search(str(errors)):
        return None
    return _providers_kind(status, [each for body in errors for each in statuses_in(body)])


def _not_planted(chain: list[BaseException]) -> list[BaseException]:
    """What is raised in handling a planted error may only reword it, unless a provider failed."""
    for index, each in enumerate(chain):
        if field(each, PLANTED) is True:
            later = chain[:index]
            if later and later[-1].__cause__ is each:
                return []
            return [one for one in later if is_providers(one) or field(one, KNOWN_KIND)]
    return chain


def _is_agents_doing(error: BaseException) -> bool:
    """Some servers answer 500 to a prompt that does not fit, and a node sets its own timeout."""
    if is_providers(error) and _TOO_LONG.search(text_of(error)):
        return True
    names = (kind.__name__ for kind in type(error).__mro__)
    return any(name in ("ContextOverflowError", "NodeTimeoutError") for name in names)


def _own_kind(error: BaseException) -> Kind | None:
    known: Kind | None = field(error, KNOWN_KIND)
    if isinstance(known, str):
        return known
    names = [kind.__name__ for kind in type(error).__mro__]
    status = _status_of(error)
    if is_providers(error) and (kind := _providers_kind(status, statuses_meant(error))):
        return kind
    if status in _BY_STATUS:
        return _BY_STATUS[status]
    if status is not None and "HTTPError" in names:  # urllib's is a URLError, though it connected
        return None
    if _NO_KEY.search(f"{names[0]}: {text_of(error)}"):
        return "login"
    return next((_BY_NAME[name] for name in names if name in _BY_NAME), None)


def _providers_kind(status: int | None, meant: Iterable[int]) -> Kind | None:
    """Any 5xx is an outage here, unlike a 500 from a service that is itself under test."""
    was_refused = status is not None and 400 <= status < 500  # whatever a gateway calls it
    for each in (status or 0, *(one for one in meant if one < 500 or not was_refused)):
        if each in _BY_STATUS or each >= 500:
            return _BY_STATUS.get(each, "connection")
    return None


def _status_of(error: BaseException) -> int | None:
    found = (field(error, *path) for path in _STATUS_PLACES)
    return next((status for status in found if isinstance(status, int)), None)
