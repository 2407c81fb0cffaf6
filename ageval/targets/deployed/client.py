"""The few requests that are made of a LangGraph server."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import httpx
from httpx_sse import EventSource

from ageval.core.errors import AgevalError, Unscored, describe_error
from ageval.core.settings import TargetSettings
from ageval.core.values import brief
from ageval.targets.http.request import RequestTemplate
from ageval.targets.http.service import BadReply, client_maker, masked
from ageval.targets.templates import PLACEHOLDER, written

FAILURES = (ConnectionError, BadReply, Unscored, AgevalError)  # all that a request may raise
_NO_SERVER = (
    "{} does not answer as a LangGraph server ({}). Give the address under which /threads lies."
)


@dataclass(slots=True)
class Part:
    """One event of a run's stream."""

    mode: str  # `events`, `debug` or `error`, without its subgraph
    data: Any
    arrived: float


@dataclass
class Server:
    """A LangGraph server. Its failures are outages: those of a graph arrive in the stream."""

    client: httpx.Client
    name: str
    secrets: tuple[str, ...]
    close: Callable[[], None] = lambda: None

    @classmethod
    def at(cls, settings: TargetSettings, place: str) -> "Server":
        """Only the headers that the settings name are sent, and no key from the environment."""
        address = settings.server or ""
        service = TargetSettings(url=address, headers=settings.headers, body=written("input"))
        if PLACEHOLDER.search(" ".join([address, *settings.headers.values()])):
            raise AgevalError(f"{place} has a placeholder. A server takes only ${{VARIABLE}}.")
        template = RequestTemplate(service, place)
        template.check({})
        request = template.fill({"input": None})
        try:
            client = client_maker()(base_url=request["url"], headers=request["headers"])
        except httpx.InvalidURL:
            raise AgevalError(
                f"{place} has a bad server. Write it like http://host:2024."
            ) from None
        return cls(client, address, template.secrets({}), client.close)

    @classmethod
    def borrowing(cls, client: httpx.Client) -> "Server":
        keys = (client.headers.get(name, "") for name in ("x-api-key", "authorization"))
        secrets = tuple(word for key in keys for word in key.split() if len(word) >= 8)
        return cls(client, str(client.base_url.copy_with(userinfo=b"")), secrets)

    def ask(self, method: str, path: str, **options: Any) -> Any:
        with self._request(method, path, **options) as response:
            try:
                return response.json() if response.read() else None
            except ValueError:
                raise AgevalError(_NO_SERVER.format(self.name, "its reply is no JSON")) from None

    def stream(self, thread: str, run: dict[str, Any]) -> Iterator[Part]:
        """All but the chunks of what is streamed, since each also ends as a whole."""
        with self._request("POST", f"{thread}/runs/stream", json=run) as response:
            for sent in EventSource(response).iter_sse():
                try:
                    data: Any = sent.json() if sent.data else None
                    is_chunk = sent.event == "events" and data["event"].endswith("stream")
                except (ValueError, LookupError, TypeError) as error:
                    raise Unscored(f"the stream cannot be read: {describe_error(error)}") from None
                if data is not None and not is_chunk:
                    yield Part(sent.event.partition("|")[0], data, time.perf_counter())

    @contextmanager
    def _request(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        try:
            with self.client.stream(method, path, **options) as response:
                if not response.is_success:
                    raise self._refusal(path, response)
                yield response
        except httpx.RequestError as error:
            cause = masked(describe_error(error), self.secrets)
            raise ConnectionError(f"no reply from {self.name}: {cause}") from None

    def _refusal(self, path: str, response: httpx.Response) -> Exception:
        response.read()
        status, text = response.status_code, masked(response.text, self.secrets)
        said = f"HTTP {status}: {brief(' '.join(text.split()), 300)}"
        if status in (401, 403, 429):
            return BadReply(said, response)
        if status >= 500:
            return ConnectionError(f"{self.name} failed, with {said}")
        if path == "/threads" and (status in (404, 405) or response.is_redirect):
            return AgevalError(_NO_SERVER.format(self.name, f"HTTP {status}"))
        is_run = path.endswith("/stream")
        if is_run and status in (400, 404, 422) and "assistant" in said.lower():
            return AgevalError(f"{self.name} has no such graph ({said}). Check the graph's name.")
        return Unscored(f"the server refused the request, with {said}")
