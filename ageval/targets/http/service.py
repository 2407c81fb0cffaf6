"""An HTTP chat service as a target."""

import json
import logging
import ssl
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

import httpx

from ageval.core.cases import Case
from ageval.core.errors import AgevalError, Unscored, describe_error
from ageval.core.records import CAPTURE_NONE
from ageval.core.redaction import MASK
from ageval.core.settings import TargetSettings
from ageval.core.values import MISSING, brief, lookup, to_plain
from ageval.instrument.outages import check_proxies, statuses_in_body, was_turned_away
from ageval.targets.base import Conversation, Ending, Target, refuse_graph_fields
from ageval.targets.http.events import Event, joined, read_events
from ageval.targets.http.hooks import Hooks
from ageval.targets.http.request import RequestTemplate
from ageval.targets.templates import as_text

_TIMEOUT = httpx.Timeout(600, connect=10)  # only a last resort: the run has its own
# A proxy could not reach this machine's own services, and has no need to see their headers.
_DIRECT = dict.fromkeys(("all://localhost", "all://127.0.0.1", "all://[::1]"))


class BadReply(Exception):
    """With a status, it may turn out to be the service's failure and not the target's error."""

    def __init__(
        self, message: str, response: httpx.Response | None = None, status: int | None = None
    ) -> None:
        super().__init__(message)
        self.response, self.status = response, status  # a stream's error may stand for a status


class HttpTarget(Target):
    """A service that is sent a request for each turn, and replies with JSON or a stream."""

    remote, sight = True, CAPTURE_NONE

    def __init__(self, name: str, settings: TargetSettings, root: Path) -> None:
        self._settings, self._place = settings, f"[targets.{name}]"
        self._request = RequestTemplate(settings, self._place)
        self._hooks = Hooks(settings.setup, settings.teardown, root)
        self._connect = client_maker()

    def secrets(self) -> tuple[str, ...]:
        return self._request.secrets(self._hooks.made)

    def open(self) -> None:
        try:
            self._hooks.set_up()
        except AgevalError as error:
            raise AgevalError(self._masked(str(error))) from None
        self._request.check(self._hooks.made)

    def close(self) -> None:
        try:
            self._hooks.tear_down()
        except AgevalError as error:  # raising would cost the user the results, or hide an error
            logging.getLogger("ageval").warning("Warning: %s", self._masked(str(error)))

    def start(self, case: Case) -> Conversation:
        refuse_graph_fields(case)
        client = self._connect()  # with cookies of its own
        session = None if self._settings.session else str(uuid4())
        thread = {"session": session, "setup": to_plain(self._hooks.made), "history": []}
        return Conversation(partial(self._send, client, thread), client.close)

    def may_send_again(self, error: Exception) -> bool:
        return was_turned_away(error) or self._settings.body is None  # a GET changes nothing

    def _send(self, client: httpx.Client, thread: dict[str, Any], given: Any) -> Ending:
        issuer, given = self._settings.session, to_plain(given)
        if thread["history"] and thread["session"] is None:
            raise BadReply(f"the reply has no {issuer!r}, which the next turn needs")
        messages = [*thread["history"], {"role": "user", "content": _said(given)}]
        reply = self._ask(client, {**thread, "input": given, "messages": messages})
        output = self._output(reply)
        if issuer and (issued := _last(reply, issuer)) not in (MISSING, None):
            thread["session"] = issued
        thread["history"] = [*messages, {"role": "assistant", "content": as_text(output["answer"])}]
        return Ending(output)

    def _ask(self, client: httpx.Client, values: dict[str, Any]) -> "Reply":
        try:
            with client.stream(**self._request.fill(values)) as response:
                return self._read(response)
        except httpx.InvalidURL as error:
            cause = self._masked(str(error))
            raise AgevalError(f"{self._place} has a bad url: {cause}. Mend it.") from None
        except httpx.TransportError as error:
            cause = self._masked(describe_error(error))
            raise ConnectionError(f"no reply from {self._settings.url}: {cause}") from None

    def _read(self, response: httpx.Response) -> "Reply":
        if response.has_redirect_location:
            where = self._shown(response.headers["location"].partition("?")[0])
            raise Unscored(f"the service redirects to {where}. If you trust that, make it the url")
        if not response.is_success:
            response.read()
            raise BadReply(f"HTTP {response.status_code}: {self._shown(response.text)}", response)
        if response.headers.get("content-type", "").lower().startswith("text/event-stream"):
            events = read_events(response.iter_bytes(), self._settings.done)
            if events and events[-1].is_error:
                error = events[-1].data
                status = next(statuses_in_body(error), None)
                raise BadReply(f"the stream reports an error: {self._shown(error)}", status=status)
            return tuple(events)
        try:
            return json.loads(response.read())
        except ValueError:
            raise BadReply(f"the reply is no JSON: {self._shown(response.text)}") from None

    def _output(self, reply: "Reply") -> dict[str, Any]:
        """What the reply lacks, the output lacks: a misspelt path must not pass `not_cites`."""
        settings = self._settings
        answer = _answer(reply, settings)
        if answer in (MISSING, None):
            seen = [{e.name: e.data} for e in reply[:3]] if isinstance(reply, tuple) else reply
            raise BadReply(f"the reply has no answer at {settings.answer!r}: {self._shown(seen)}")
        output = {key: _last(reply, path) for key, path in settings.outputs.items()}
        output = {"answer": answer, "sources": _sources(reply, settings.sources), **output}
        return {key: value for key, value in output.items() if value is not MISSING}

    def _shown(self, data: Any) -> str:
        """Masked before it is cut short, since half a secret could no longer be found."""
        return brief(" ".join(self._masked(as_text(data)).split()), 300)

    def _masked(self, text: str) -> str:
        return masked(text, self.secrets())


Reply = tuple[Event, ...] | Any  # a stream's events, or JSON data


def masked(text: str, secrets: Iterable[str]) -> str:
    """Without the secrets, also as JSON writes them. The longest go first: one may hold another."""
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, MASK).replace(as_text([secret])[2:-2], MASK)
    return text


def client_maker() -> Callable[..., httpx.Client]:
    """Its clients share the certificates, which are slow to load. Bad set-up is raised here."""
    certificates = _certificates()
    check_proxies(httpx)
    return partial(httpx.Client, verify=certificates, timeout=_TIMEOUT, mounts=_DIRECT)


def _certificates() -> ssl.SSLContext:
    try:
        return httpx.create_ssl_context()
    except OSError as error:
        raise AgevalError(
            f"The certificates cannot be loaded ({describe_error(error)}). "
            "Mend SSL_CERT_FILE or SSL_CERT_DIR, or unset it."
        ) from None


def _said(given: Any) -> str:
    """An input such as {"text": "Hi"} is the message "Hi"."""
    only = isinstance(given, dict) and len(given) == 1
    return as_text(next(iter(given.values())) if only else given)


def _answer(reply: Reply, settings: TargetSettings) -> Any:
    if not isinstance(reply, tuple):
        return lookup(reply, settings.answer)
    others = [settings.sources, settings.session, *settings.outputs.values()]
    return joined(reply, settings.answer, [path for path in others if path])


def _all(reply: Reply, path: str) -> list[Any]:
    found = (
        [event.at(path) for event in reply] if isinstance(reply, tuple) else [lookup(reply, path)]
    )
    return [each for each in found if each is not MISSING]


def _last(reply: Reply, path: str) -> Any:
    found = _all(reply, path)
    return next((each for each in reversed(found) if each is not None), None) if found else MISSING


def _sources(reply: Reply, path: str) -> Any:
    """A stream may send them one at a time, or repeat them."""
    if not (found := _all(reply, path)):
        return MISSING
    each = (source for part in found for source in (part if isinstance(part, list) else [part]))
    return list({as_text(source): source for source in each if source is not None}.values())
