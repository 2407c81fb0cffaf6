"""What the errors of model providers mean, each as the HTTP status that says the same.

A stream that has begun has status 200 whatever follows, and some providers answer 400 to a bad key
or an empty account. So the codes in the body count too.
"""

import re
from collections.abc import Iterator
from typing import Any

from ageval.instrument.outages.errors import field, passed_through, text_of

_PACKAGES = re.compile(
    r"(openai|anthropic|google\.(genai|api_core)|botocore|ollama|litellm"
    r"|langchain_(openai|anthropic|google_genai|aws|ollama))(\.|$)"
)
# Each status has a line for OpenAI and Anthropic, one for Google, and those for Bedrock.
_CODES = {
    401: "authentication_error permission_error invalid_api_key "
    "unauthenticated permission_denied api_key_invalid "
    "expiredtoken expiredtokenexception unrecognizedclientexception accessdeniedexception",
    429: "rate_limit_error rate_limit_exceeded insufficient_quota billing_error "
    "resource_exhausted "
    "throttlingexception servicequotaexceededexception",
    500: "server_error api_error internal internalserverexception modelstreamerrorexception",
    503: "overloaded_error timeout_error server_is_overloaded vector_store_timeout "
    "unavailable deadline_exceeded "
    "serviceunavailableexception modeltimeoutexception modelnotreadyexception",
}
_BY_CODE = {code: status for status, codes in _CODES.items() for code in codes.split()}
# These have no code of their own.
_BY_MESSAGE = {
    "credit balance is too low": 402,
    "You have reached your specified": 402,  # Anthropic's limit on spending
    "API key not valid": 401,
    "API key expired": 401,
    "No data received from Ollama stream": 503,
}
# LangChain turns some events of a stream into a `ValueError`, with the code in its text.
_CODE_IN_TEXT = re.compile(r"(?:Received AWS exception |\w*\(?\{?'?code'?[=:] ?')?(\w+)[:']")


def is_providers(error: BaseException) -> bool:
    """Whether a provider's client, or LangChain's wrapper of it, defines or raised the error."""
    raiser = [module for module, _ in passed_through(error)[-1:]]
    return any(map(_PACKAGES.match, [*(kind.__module__ for kind in type(error).__mro__), *raiser]))


def statuses_meant(error: BaseException) -> Iterator[int]:
    """By all that a provider's error holds."""
    for body in (field(error, "body"), field(error, "details"), *error.args[:1], error):
        yield from statuses_in(body)
    yield from statuses_in({"code": field(error, "response", "Error", "Code")})
    text = text_of(error)
    code = _CODE_IN_TEXT.match(text)
    yield from statuses_in({"code": code and code[1], "message": text})
    if field(error, "status_code") == -1:  # Ollama's, in mid-stream
        yield 500


def statuses_in(body: Any) -> Iterator[int]:
    """By an error's body, or by an event of a stream that holds one."""
    error = field(body, "error") or field(body, "response", "error") or body
    for name in ("code", "type", "status"):
        code = str(field(error, name)).lower()
        if code in _BY_CODE or re.fullmatch(r"[45]\d\d", code):
            yield _BY_CODE.get(code) or int(code)
    message = str(field(error, "message"))
    yield from (status for words, status in _BY_MESSAGE.items() if words in message)


def reports_error(event: dict[str, Any]) -> bool:
    """Whether a reply's body, or an event of its stream, is an error and no answer."""
    return bool(event.get("error")) or event.get("type") in ("error", "response.failed")
