"""Which HTTP requests are calls to a model, and what each one asks."""

import json
import re
from typing import Any

from ageval.core.values import digest, to_plain
from ageval.instrument.requests import Request

UNNAMED = "unnamed"  # the model of a request that leaves the choice to the provider

_ENDPOINT = re.compile(
    r"(/deployments/(?P<deployment>[^/]+))?/(chat/completions|completions|responses|embeddings)$"
    r"|/(messages(/count_tokens)?|chat|generate|embed|rerank|moderations|images/generations)$"
    r"|/(decisions|interactions)$"
    r"|/models/(?P<google>[^/]+):\w+$"
    r"|/model/(?P<bedrock>.+)/(converse|invoke)[\w-]*$"
)
# Those that no other kind of service has, so that the path alone tells.
_SURELY = re.compile(
    r"/(chat/completions|embeddings|v1/(completions|responses|messages))$"
    r"|/(v[12]/(embed|rerank)|api/embed)$"
    r"|/v1/(audio/(speech|transcriptions|translations)|images/(generations|edits))$"
    r"|/models/[^/]+:\w*([gG]enerateContent|[eE]mbed|[pP]redict)\w*$"
    r"|/model/.+/(converse|invoke)[\w-]*$"
)
# Providers add endpoints all the time, so their own clients are known by name too.
_CLIENT = re.compile(r"(?i)openai|anthropic|genai|ollama|groq|cohere|mistral")
_LAST_PART = re.compile(r"/[^/]*$")
_WRITES_NO_REPLY = re.compile(r"(?i)(embed\w*|rerank|tokens|moderations|:predict|/show)$")
_MESSAGES = (
    *("system", "instructions", "systemInstruction"),
    *("messages", "input", "contents", "prompt"),
)


def is_models_path(path: str) -> bool:
    """Whether a POST to it calls a model, whatever its body."""
    return bool(_SURELY.search(path))


def may_call_model(sent: Any) -> bool:
    """The same for an httpx request, whose sender may tell."""
    return is_models_path(sent.url.path) or _is_by_client(sent)


def _is_by_client(sent: Any) -> bool:
    is_login = sent.url.path.endswith("/token")
    return not is_login and bool(_CLIENT.search(sent.headers.get("user-agent", "")))


def request_to(sent: Any) -> Request | None:
    """The call that an httpx request makes, if any. Its host, query and keys are left out."""
    path = sent.url.path
    found = _ENDPOINT.search(path) or (_LAST_PART.search(path) if _is_by_client(sent) else None)
    body = _body_of(sent) if found else None
    if found is None or body is None:
        return None
    name = next(filter(None, found.groupdict().values()), body.get("model"))
    if name is None and _needs_no_model(sent, body):
        name = UNNAMED
    if not isinstance(name, str):
        return None
    messages = {key: _readable(body.pop(key)) for key in _MESSAGES if key in body}
    if features := sent.headers.get("anthropic-beta"):
        body["betas"] = sorted(features.split(","))
    content = {"endpoint": found[0], **messages, "parameters": body}
    return Request("model", name, to_plain(content), direct=True)


def _needs_no_model(sent: Any, body: dict[str, Any]) -> bool:
    """A stored prompt or agent names its own model, and a local server may have only one."""
    if sent.url.path.endswith("/responses") and isinstance(body.get("prompt"), dict):
        return True
    is_turn = sent.url.path.endswith(("/responses", "/chat/completions", "/interactions"))
    return is_turn and _is_by_client(sent)


def writes_reply(request: Request) -> bool:
    """False for an embedding and its like, which are recorded but are no turn of a model."""
    return not _WRITES_NO_REPLY.search(request.content.get("endpoint", ""))


def _body_of(sent: Any) -> dict[str, Any] | None:
    try:
        body = json.loads(sent.content)
    except (ValueError, RuntimeError):  # the second is for a body that is streamed
        return None
    return body if isinstance(body, dict) else None


def _readable(given: Any) -> Any:
    """Text that is sent as token numbers could not be redacted, so its digest stands for it."""
    if not isinstance(given, list) or not given:
        return given
    return digest(given, 10) if isinstance(given[0], int) else [_readable(each) for each in given]
