"""The records in a file of JSON or JSONL, read without holding the file in memory."""

import codecs
import json
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, BinaryIO

import ijson

_LONGEST_LINE = 1 << 23  # characters; a file that starts with a longer one is streamed
_IDS = {"id", "run_id", "spanId", "span_id"}
_WRAPPERS = {
    *("resourceSpans", "resource_spans", "batches", "scopeSpans", "scope_spans", "spans"),
    *("runs", "data", "traces", "observations"),
}


def records_in(file: BinaryIO, encoding: str) -> Iterator[dict[str, Any] | None]:
    """`None` stands for a line, or the rest of a document, that is not JSON."""
    with open(file.fileno(), encoding=encoding, errors="replace", closefd=False) as text:
        opening = [text.readline(_LONGEST_LINE) for _ in range(3)]
        if not opening[0].startswith("[") and any(map(_is_whole_line, opening)):
            text.seek(0)
            for line in filter(str.strip, text):
                yield from _in_line(line)
            return
    try:
        place = _place_of_records(_as_utf8(file, encoding))
        yield from ijson.items(
            _as_utf8(file, encoding), place, multiple_values=True, use_float=True
        )
    except (ijson.JSONError, UnicodeError):
        yield None


def _is_whole_line(line: str) -> bool:
    return line.startswith("{") and line.rstrip().endswith("}") and len(line) < _LONGEST_LINE


def _in_line(line: str) -> list[dict[str, Any] | None]:
    try:
        return [*_unwrapped(json.loads(line.lstrip("\ufeff")))]
    except (ValueError, RecursionError):
        return [None]


def _unwrapped(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, list):
        for item in value:
            yield from _unwrapped(item)
    elif isinstance(value, dict) and value.keys() & _IDS:
        yield value
    elif isinstance(value, dict):
        yield from _unwrapped([item for key, item in value.items() if key in _WRAPPERS])


def _place_of_records(file: Any) -> str:
    """Such as `runs.item`, in ijson's notation."""
    around = {*_WRAPPERS, "item", ""}
    events = ijson.parse(file, multiple_values=True)
    places = (place for place, event, key in events if event == "map_key" and key in _IDS)
    return next((place for place in places if around.issuperset(place.split("."))), "item")


def _as_utf8(file: BinaryIO, encoding: str) -> Any:
    file.seek(0)
    # Only `read`: ijson would prefer the `readinto` of the file itself, which does not decode.
    return SimpleNamespace(read=codecs.EncodedFile(file, "utf-8", encoding).read)
