"""Reading a reply that arrives as server-sent events."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import httpx
from httpx_sse import EventSource, ServerSentEvent

from ageval.core.values import MISSING, lookup

_USUAL_ENDS = (
    "done",
    "end",
    "message_end",
    "message_stop",
    "response.completed",
    "response.incomplete",
)


@dataclass(frozen=True)
class Event:
    """One server-sent event."""

    name: str
    text: str
    data: Any  # the text read as JSON, where it is JSON

    def at(self, path: str) -> Any:
        """A path may start with the event's name, which tells apart events of the same shape."""
        if path.startswith(f"{self.name}."):
            named = lookup(self.data, path.removeprefix(f"{self.name}."))
            if named is not MISSING:
                return named
        found = lookup(self.data, path)
        return self.data if found is MISSING and path == self.name else found

    def piece(self, path: str) -> Any:
        """Its part of the answer. A bare token such as `14` or `[1]` is text, though it parses."""
        found = self.at(path)
        return self.text if found is self.data and not isinstance(found, str | dict) else found

    @property
    def is_error(self) -> bool:
        return self.name in ("error", "response.failed") or (
            isinstance(self.data, dict) and bool(self.data.get("error"))
        )

    def ends(self, done: str | None) -> bool:
        if done:
            return done in (self.name, self.text)
        return self.text == "[DONE]" or self.name in _USUAL_ENDS or self.at("done") is True


def joined(events: Sequence[Event], path: str, other_paths: Sequence[str]) -> Any:
    """The answer, or `MISSING`. Among plain text, JSON that no path reads is text too."""
    is_plain = any(each.name == path and each.text and each.data == each.text for each in events)
    paths = (path, "done", *other_paths)

    def piece(event: Event) -> Any:
        if is_plain and event.name == path and all(lookup(event.data, p) is MISSING for p in paths):
            return event.text  # such as a word in quotes, or a leaked tool call
        return event.piece(path)

    pieces = [each for each in map(piece, events) if isinstance(each, str)]
    return "".join(pieces) if pieces else MISSING


def read_events(chunks: Iterable[bytes], done: str | Literal[False] | None) -> list[Event]:
    """The events up to the last. Half an answer may pass a check, so a cut stream raises."""
    events: list[Event] = []
    for event, is_whole in _events(chunks):
        if event.name == "message" and event.text == (done or "[DONE]"):
            return events  # a bare marker, which is no part of the answer
        if not (is_whole or isinstance(event.data, dict)):
            raise ConnectionError("the event stream was cut off in the middle of an event")
        events.append(event)
        if event.is_error or (done is not False and event.ends(done)):
            return events
    if done is False:
        return events
    raise ConnectionError(
        f"the event stream was cut off before {done or '[DONE]'}. If this service ends its "
        'streams with another event, set done = "its name"; if with none, done = false'
    )


def _events(chunks: Iterable[bytes]) -> Iterator[tuple[Event, bool]]:
    """Each with whether it is whole. The library alone would drop, unseen, one that is cut off."""
    is_whole = True

    def closed() -> Iterator[bytes]:
        nonlocal is_whole
        last = b""
        for last in filter(None, chunks):
            yield last
        if last.endswith(b"\r"):  # or the library waits to see whether a line feed follows
            yield b"\n"
        is_whole = False
        yield b"\n\n"

    stream = httpx.Response(200, headers={"content-type": "text/event-stream"}, content=closed())
    stream.encoding = "utf-8-sig"  # whatever the service declares, as the spec has it
    for sent in EventSource(stream).iter_sse():
        only_resumes = (sent.id or sent.retry is not None) and not sent.data
        if sent.event != "message" or not only_resumes:
            yield _event_of(sent), is_whole


def _event_of(sent: ServerSentEvent) -> Event:
    try:
        data = sent.json()
    except ValueError:
        data = sent.data
    names = [sent.event.strip()]
    if isinstance(data, dict):
        names += [data[key] for key in ("type", "event") if isinstance(data.get(key), str)]
    return Event(next((name for name in names if name != "message"), "message"), sent.data, data)
