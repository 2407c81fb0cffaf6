"""Putting the chain between an httpx client and a model's provider.

The clients of OpenAI, Anthropic, Google and Ollama, and litellm, all send with `httpx` or `httpx2`.
`send` is above any transport, so a client that brings its own is seen too.
"""

import sys
from collections.abc import Sequence
from datetime import timedelta
from functools import cache, partial, wraps
from typing import Any

from ageval.core.compat import GENAI_USES_AIOHTTP
from ageval.instrument import chain
from ageval.instrument.clients import seal
from ageval.instrument.clients.endpoints import may_call_model, request_to
from ageval.instrument.clients.imports import when_imported
from ageval.instrument.clients.inside import in_model, mark_models
from ageval.instrument.clients.replies import Reply, ServiceError
from ageval.instrument.outages.kinds import kind_of_reply
from ageval.instrument.requests import Request

# An audit event for a request that is to no model, since httpx raises none of its own.
SENDING_EVENT = "ageval.httpx.send"


@cache
def watch_clients(counter: chain.Link) -> None:
    """From now on, other clients' calls pass through `counter`, and then through the chain."""
    mark_models()
    patch, genai = partial(_patch, counter), GENAI_USES_AIOHTTP[0]
    when_imported({"httpx": patch, "httpx2": patch, genai: _keep_genai_on_httpx})


class _Sending:
    """One request to a model, on its way through the links."""

    def __init__(self, links: Sequence[chain.Link], request: Request) -> None:
        self.links, self.request = links, request
        self.response: Any = None

    def received(self, response: Any) -> Reply:
        self.response, status = response, response.status_code
        reply = Reply.of(status, response.headers.get("content-type", ""), response.text)
        if kind := kind_of_reply(status, reply.events):
            raise ServiceError(reply, kind, response)
        return reply


def _sending(counter: chain.Link, sent: Any) -> _Sending | None:
    """None for a request that is sent as it is."""
    if sent.method != "POST" or seal.exempt.get():
        return None
    links, request = chain.links.get(), request_to(sent)
    if not (links and request) and (request or may_call_model(sent)):
        seal.stop(sent.url.path)
    links = links if in_model.get() else [counter, *links]
    return _Sending(links, request) if links and request else None


def _audit(sent: Any) -> None:
    if not in_model.get():
        sys.audit(SENDING_EVENT, f"{sent.method} ".encode())


def _patch(counter: chain.Link, httpx: Any) -> None:
    httpx.Client.send = _send(counter, httpx)
    httpx.AsyncClient.send = _asend(counter, httpx)


def _replayed(httpx: Any, reply: Reply, sent: Any) -> Any:
    headers = {"content-type": reply.content_type, "retry-after-ms": "1"}  # no need to wait
    response = httpx.Response(reply.status, headers=headers, text=reply.body, request=sent)
    response.elapsed = timedelta()
    return response


def _send(counter: chain.Link, httpx: Any) -> Any:
    real_send = httpx.Client.send

    @wraps(real_send)
    def send(self: Any, request: Any, **options: Any) -> Any:
        if (sending := _sending(counter, request)) is None:
            _audit(request)
            return real_send(self, request, **options)

        def real(_: Request) -> Reply:
            return sending.received(real_send(self, request, **options | {"stream": False}))

        try:
            reply = chain.call(sending.links, sending.request, real)
        except ServiceError as error:
            return error.response or _replayed(httpx, error.reply, request)
        return sending.response or _replayed(httpx, reply, request)

    return send


def _asend(counter: chain.Link, httpx: Any) -> Any:
    real_asend = httpx.AsyncClient.send

    @wraps(real_asend)
    async def asend(self: Any, request: Any, **options: Any) -> Any:
        if (sending := _sending(counter, request)) is None:
            _audit(request)
            return await real_asend(self, request, **options)

        async def real(_: Request) -> Reply:
            return sending.received(await real_asend(self, request, **options | {"stream": False}))

        if "x-goog-api-client" in request.headers:  # unlike aiohttp's, it would outlive its loop
            request.headers["connection"] = "close"
        try:
            reply = await chain.acall(sending.links, sending.request, real)
        except ServiceError as error:
            return error.response or _replayed(httpx, error.reply, request)
        return sending.response or _replayed(httpx, reply, request)

    return asend


def _keep_genai_on_httpx(module: Any) -> None:
    """Google's async client prefers aiohttp where that is installed, and would go unseen."""
    _, name, method = GENAI_USES_AIOHTTP
    kind = getattr(module, name)
    if original := getattr(kind, method, None):
        setattr(kind, method, lambda client: in_model.get() and original(client))
