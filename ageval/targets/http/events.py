"""Reading a reply that arrives as server-sent events."""

import codecs
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ageval.values import MISSING, lookup

_USUAL_ENDS = ("done", "end", "message_end", "message_stop", "response.completed")


@dataclass(frozen=True)
class Event:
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
        return self.name == "error" or (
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
    # httpx's own lines also end at U+2028 and the like, which an answer may hold.
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8-sig")(), True)
    pending = ""
    for chunk in chunks:
        *blocks, pending = (pending + decoder.decode(chunk)).split("\n\n")
        yield from ((event, True) for event in map(_event_of, blocks) if event)
    if last := _event_of(pending):
        yield last, False


def _event_of(block: str) -> Event | None:
    fields = [line.partition(":")[::2] for line in block.split("\n")]
    names = [value.strip() for field, value in fields if field == "event"]
    lines = [value.removeprefix(" ") for field, value in fields if field == "data"]
    if not names and not lines:
        return None
    text = "\n".join(lines)
    try:
        data = json.loads(text)
    except ValueError:
        data = text
    if isinstance(data, dict):
        names += [data[key] for key in ("type", "event") if isinstance(data.get(key), str)]
    return Event(next((name for name in names if name != "message"), "message"), text, data)
