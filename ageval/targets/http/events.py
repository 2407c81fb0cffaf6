"""This module reads a service's reply when it arrives as server-sent events."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import httpx
from httpx_sse import EventSource, ServerSentEvent

from ageval.core.values import MISSING, lookup

_DONE_MARKER = "[DONE]"
_UNNAMED = "message"  # the name of an event that gives none
_USUAL_LAST_EVENTS = (
    "done",
    "end",
    "message_end",
    "message_stop",
    "response.completed",
    "response.incomplete",
)


@dataclass(frozen=True)
class ServiceEvent:
    """One server-sent event."""

    name: str
    text: str
    data: Any  # the text parsed as JSON, or the text itself if it is not JSON

    def value_at(self, path: str) -> Any:
        """Return the value at a path in the event's data, or `MISSING`.

        A path may start with the event's name, which tells apart events of the same shape.
        """
        prefix = f"{self.name}."
        if path.startswith(prefix):
            value = lookup(self.data, path.removeprefix(prefix))
            if value is not MISSING:
                return value
        value = lookup(self.data, path)
        if value is MISSING and path == self.name:
            return self.data
        return value

    def answer_piece(self, path: str) -> Any:
        """Return this event's part of the answer."""
        value = self.value_at(path)
        if value is self.data and not isinstance(value, str | dict):
            return self.text  # a bare token such as `14` or `[1]` is text, although it parses
        return value

    @property
    def is_error(self) -> bool:
        if self.name in ("error", "response.failed"):
            return True
        return isinstance(self.data, dict) and bool(self.data.get("error"))

    def ends_stream(self, done: str | None) -> bool:
        """Return whether this is the last event. `done` is the user's name for that event."""
        if done:
            return done in (self.name, self.text)
        if self.text == _DONE_MARKER or self.name in _USUAL_LAST_EVENTS:
            return True
        return self.value_at("done") is True


def join_answer(events: Sequence[ServiceEvent], path: str, other_paths: Sequence[str]) -> Any:
    """Return the answer that the events spell out, or `MISSING`.

    In a stream of plain text, an event that happens to parse as JSON is text too, unless one of
    the paths reads it. It may be a word in quotes, or a tool call that leaked into the answer.
    """
    streams_plain_text = any(
        event.name == path and event.text and event.data == event.text for event in events
    )
    paths = (path, "done", *other_paths)
    pieces = []
    for event in events:
        if streams_plain_text and event.name == path and not _has_any_path(event, paths):
            piece = event.text
        else:
            piece = event.answer_piece(path)
        if isinstance(piece, str):
            pieces.append(piece)
    return "".join(pieces) if pieces else MISSING


def _has_any_path(event: ServiceEvent, paths: Iterable[str]) -> bool:
    return any(lookup(event.data, path) is not MISSING for path in paths)


def read_events(chunks: Iterable[bytes], done: str | Literal[False] | None) -> list[ServiceEvent]:
    """Return the events up to the last one. `done` is False for a stream that marks no end.

    Half an answer may pass a check, so a stream that is cut off raises `ConnectionError`.
    """
    events: list[ServiceEvent] = []
    for event, is_complete in _parse_events(chunks):
        if event.name == _UNNAMED and event.text == (done or _DONE_MARKER):
            return events  # a bare marker is no part of the answer
        if not (is_complete or isinstance(event.data, dict)):
            raise ConnectionError("the event stream was cut off in the middle of an event")
        events.append(event)
        if event.is_error or (done is not False and event.ends_stream(done)):
            return events
    if done is False:
        return events
    raise ConnectionError(
        f"the event stream was cut off before {done or _DONE_MARKER}. If this service ends its "
        'streams with another event, set done = "its name"; if with none, done = false'
    )


def _parse_events(chunks: Iterable[bytes]) -> Iterator[tuple[ServiceEvent, bool]]:
    """Yield each event, and whether the service sent the blank line that completes it.

    Left alone, the library would silently drop an incomplete last event. So a blank line is added.
    """
    is_complete = True

    def chunks_with_blank_line() -> Iterator[bytes]:
        nonlocal is_complete
        last_chunk = b""
        for chunk in chunks:
            if chunk:
                last_chunk = chunk
                yield chunk
        if last_chunk.endswith(b"\r"):  # or the library waits to see whether a line feed follows
            yield b"\n"
        is_complete = False
        yield b"\n\n"

    headers = {"content-type": "text/event-stream"}
    response = httpx.Response(200, headers=headers, content=chunks_with_blank_line())
    response.encoding = "utf-8-sig"  # the standard says so, whatever the service declares
    for raw_event in EventSource(response).iter_sse():
        only_aids_resuming = (raw_event.id or raw_event.retry is not None) and not raw_event.data
        if raw_event.event != _UNNAMED or not only_aids_resuming:
            yield _to_event(raw_event), is_complete


def _to_event(raw_event: ServerSentEvent) -> ServiceEvent:
    try:
        data = raw_event.json()
    except ValueError:
        data = raw_event.data
    name = raw_event.event.strip()
    if isinstance(data, dict):
        # Many services name the event inside its data.
        for key in ("type", "event"):
            if name == _UNNAMED and isinstance(data.get(key), str):
                name = data[key]
    return ServiceEvent(name, raw_event.data, data)
