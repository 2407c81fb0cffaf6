"""This module makes the few requests that ageval sends to a LangGraph server."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import httpx
from httpx_sse import EventSource

from ageval.core.errors import AgevalError, Unscored, describe_error
from ageval.core.settings import TargetSettings
from ageval.targets.http.request import MIN_SECRET_LENGTH, RequestTemplate
from ageval.targets.http.service import BadReply, client_factory, mask_secrets, safe_excerpt
from ageval.targets.templates import PLACEHOLDER, placeholder

# Every error that a request may raise.
REQUEST_ERRORS = (ConnectionError, BadReply, Unscored, AgevalError)
_NOT_A_SERVER = (
    "{} does not answer as a LangGraph server ({}). Give the address under which /threads lies."
)


@dataclass(slots=True)
class StreamPart:
    """One event of a run's stream."""

    mode: str  # `events`, `debug` or `error`, without the name of its subgraph
    data: Any
    arrived: float  # on the clock of `time.perf_counter`


@dataclass
class ServerClient:
    """A connection to a LangGraph server.

    A failed request is the server's outage. The graph's own errors arrive inside the stream.
    """

    client: httpx.Client
    name: str  # the address, as it may be shown
    secrets: tuple[str, ...]
    close: Callable[[], None] = lambda: None

    @classmethod
    def from_settings(cls, settings: TargetSettings, source: str) -> "ServerClient":
        """Connect with only the headers that the settings name, and no key from the environment."""
        address = settings.server or ""
        if PLACEHOLDER.search(" ".join([address, *settings.headers.values()])):
            raise AgevalError(f"{source} has a placeholder. A server takes only ${{VARIABLE}}.")
        # A service's template already knows how to fill in variables and to find secrets.
        service = TargetSettings(url=address, headers=settings.headers, body=placeholder("input"))
        template = RequestTemplate(service, source)
        template.check({})
        request = template.fill({"input": None})
        try:
            client = client_factory()(base_url=request["url"], headers=request["headers"])
        except httpx.InvalidURL:
            raise AgevalError(
                f"{source} has a bad server. Write it like http://host:2024."
            ) from None
        return cls(client, address, template.secrets({}), client.close)

    @classmethod
    def from_httpx_client(cls, client: httpx.Client) -> "ServerClient":
        """Use the user's own client, which ageval will not close."""
        words = []
        for header in ("x-api-key", "authorization"):
            words += client.headers.get(header, "").split()
        secrets = tuple(word for word in words if len(word) >= MIN_SECRET_LENGTH)
        return cls(client, str(client.base_url.copy_with(userinfo=b"")), secrets)

    def request_json(self, method: str, path: str, **options: Any) -> Any:
        """Send a request, and return the data of its reply, or None for an empty one."""
        with self._request(method, path, **options) as response:
            if not response.read():
                return None
            try:
                return response.json()
            except ValueError:
                raise AgevalError(_NOT_A_SERVER.format(self.name, "its reply is no JSON")) from None

    def stream_run(self, thread_path: str, run: dict[str, Any]) -> Iterator[StreamPart]:
        """Start a run, and yield its events. Chunks are left out, since each also ends whole."""
        with self._request("POST", f"{thread_path}/runs/stream", json=run) as response:
            for event in EventSource(response).iter_sse():
                try:
                    data: Any = event.json() if event.data else None
                    is_chunk = event.event == "events" and data["event"].endswith("stream")
                except (ValueError, LookupError, TypeError) as error:
                    raise Unscored(f"the stream cannot be read: {describe_error(error)}") from None
                if data is not None and not is_chunk:
                    yield StreamPart(event.event.partition("|")[0], data, time.perf_counter())

    @contextmanager
    def _request(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        try:
            with self.client.stream(method, path, **options) as response:
                if not response.is_success:
                    raise self._error_for(path, response)
                yield response
        except httpx.RequestError as error:
            cause = mask_secrets(describe_error(error), self.secrets)
            raise ConnectionError(f"no reply from {self.name}: {cause}") from None

    def _error_for(self, path: str, response: httpx.Response) -> Exception:
        """Return the error for a failed request: an outage, bad settings, or an unscored case."""
        response.read()
        status = response.status_code
        reply = f"HTTP {status}: {safe_excerpt(response.text, self.secrets)}"
        if status in (401, 403, 429):
            return BadReply(reply, response)
        if status >= 500:
            return ConnectionError(f"{self.name} failed, with {reply}")
        if path == "/threads" and (status in (404, 405) or response.is_redirect):
            return AgevalError(_NOT_A_SERVER.format(self.name, f"HTTP {status}"))
        is_run = path.endswith("/stream")
        if is_run and status in (400, 404, 422) and "assistant" in reply.lower():
            return AgevalError(f"{self.name} has no such graph ({reply}). Check the graph's name.")
        return Unscored(f"the server refused the request, with {reply}")
