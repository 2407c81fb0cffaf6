"""A provider's HTTP reply as plain data, which can be redacted, recorded and sent again."""

import copy
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from http.client import responses
from typing import Any

from ageval.instrument.outages.kinds import KNOWN_KIND

_FIELD = "data: "
# The fields whose text a stream sends in pieces.
_IN_PIECES = ("content", "text", "delta", "arguments", "partial_json", "thinking", "response")


@dataclass(frozen=True)
class Reply:
    """A status and a body. Each part of the body is a JSON object, or a line that is none."""

    status: int
    content_type: str
    parts: list[Any]

    @classmethod
    def of(cls, status: int, content_type: str, body: str) -> "Reply":
        if isinstance(whole := _parsed(body), dict):
            return cls(status, content_type, [whole])
        lines = body.replace("\r\n", "\n").split("\n")
        return cls(status, content_type, [_parsed(line) for line in lines])

    @property
    def events(self) -> list[dict[str, Any]]:
        """The objects of a stream, or the only one of a plain reply."""
        return [part for part in self.parts if isinstance(part, dict)]

    @property
    def is_binary(self) -> bool:
        """As speech or Bedrock's stream is. It could be neither redacted nor kept as text."""
        return bool(
            re.match(r"audio/|image/|video/|.*(octet-stream|\.eventstream)", self.content_type)
        )

    @property
    def body(self) -> str:
        field = _FIELD if "event-stream" in self.content_type else ""
        return "\n".join(
            field + json.dumps(part) if isinstance(part, dict) else part for part in self.parts
        )

    def joined(self) -> "Reply":
        """The same stream, with each text whole in its first piece, and the others empty."""
        result = replace(self, parts=copy.deepcopy(self.parts))
        firsts: dict[tuple[Any, ...], dict[str, Any]] = {}
        for event in result.events:
            for place, holder in _pieces(event, (event.get("type"), event.get("item_id"))):
                if (first := firsts.setdefault(place, holder)) is not holder:
                    first[place[-1]] += holder[place[-1]]
                    holder[place[-1]] = ""
        return result


class ServiceError(ConnectionError):
    """A reply that says nothing about the request, as links see it. The client gets the reply."""

    def __init__(self, reply: Reply, kind: str, response: Any = None) -> None:
        said = f"{reply.status} {responses.get(reply.status, '')}".strip()
        said += "" if reply.status >= 400 else ", and then reported a failure"
        super().__init__(f"the provider answered {said}")
        self.reply, self.response = reply, response  # a replayed one has no response
        setattr(self, KNOWN_KIND, kind)


def _parsed(text: str) -> Any:
    try:
        data = json.loads(text.removeprefix(_FIELD.strip()))
    except ValueError:
        return text
    return data if isinstance(data, dict) else text


def _pieces(data: Any, place: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], dict[str, Any]]]:
    """Each object that holds a piece of text, with what tells that text from the others."""
    if isinstance(data, list):
        for item in data:
            yield from _pieces(item, place)
    elif isinstance(data, dict):
        for key, item in data.items():
            inner = (*place, data.get("index"), data.get("thought"), key)
            if key in _IN_PIECES and isinstance(item, str):
                yield inner, data
            elif key not in ("args", "input"):  # a tool's arguments that come whole
                yield from _pieces(item, inner)
