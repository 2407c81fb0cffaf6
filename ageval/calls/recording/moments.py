"""Readings of the clock and fresh UUIDs in a request, which differ in every run of the same code.

Only a text that is known to be one is left out of the match. Any other date or UUID is data.
"""

import os
import re
import time
import uuid
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from functools import cache
from typing import Any

_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"
_MOMENT = re.compile(
    r"(?<![0-9a-f])(?P<uuid>[0-9a-f]{8}-?[0-9a-f]{4}-?4[0-9a-f]{3}-?[0-9a-f]{4}-?[0-9a-f]{12})"
    r"|(?<![\d.])(?P<epoch>\d{10})(?:\d{3}|\.\d+)?(?!\d)"
    r"|(?P<weekday>(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? )?(?<!\d)"
    r"(?P<date>\d{4}[-/.]\d\d[-/.]\d\d|\d\d?[/.]\d\d?[/.]\d{4}"
    rf"|{_MONTH} \d\d?,? \d{{4}}|\d\d? {_MONTH},? \d{{4}})"
    r"(?:(?:T|,? | at )(?P<time>\d\d?:\d\d)(?::\d\d(?:\.\d+)?)?(?: ?(?P<half>[AP]M))?"
    r"(?P<zone>Z|[+-]\d\d:?\d\d)?)?"
)
_DATES = ("%Y %m %d", "%m %d %Y", "%d %m %Y", "%B %d %Y", "%b %d %Y", "%d %B %Y", "%d %b %Y")
_SINCE = time.time() - 120  # a target may read the clock as it is imported, and round it down
_drawn: deque[str] = deque(maxlen=100_000)  # the last 12 digits of the UUIDs of this process


class _NotingOs:
    """`os`, as the `uuid` module sees it. So `uuid4` is seen however it was imported."""

    def __getattr__(self, name: str) -> Any:
        return getattr(os, name)

    def urandom(self, size: int) -> bytes:
        data = os.urandom(size)
        _drawn.append(data[-6:].hex())
        return data


@cache
def note_fresh_uuids() -> None:
    vars(uuid)["os"] = _NotingOs()


class Moments:
    """Those of one attempt."""

    def __init__(self, recorded: Collection[str]) -> None:
        """`recorded` were moments when the recording was made, and its replies may repeat them."""
        self._recorded = recorded
        self._data: set[str] = set()
        self.seen: set[str] = set()

    def learn(self, text: str) -> None:
        """A case or a result brings the same text in every replay, so what is new in it is data."""
        self._data |= {match[0] for match in _MOMENT.finditer(text)} - self.seen

    def hidden(self, text: str) -> str:
        return _MOMENT.sub(self._stand_in, text)

    def _stand_in(self, match: re.Match[str]) -> str:
        if match[0] in self._data or not (match[0] in self._recorded or _is_of_now(match)):
            return match[0]
        self.seen.add(match[0])
        parts = (name for name, text in match.groupdict().items() if text)
        return f"[current {' '.join(parts)}]"


def _is_of_now(match: re.Match[str]) -> bool:
    now = time.time()
    if match["uuid"]:
        return match["uuid"][-12:] in _drawn
    if match["epoch"]:
        return _SINCE <= int(match["epoch"]) <= now
    length = timedelta(minutes=1) if match["time"] else timedelta(days=1)
    return any(_SINCE - length.total_seconds() < start <= now for start in _readings(match))


def _readings(match: re.Match[str]) -> Iterator[float]:
    """When it may begin. With no zone, it is either local or UTC."""
    fields = {"time": " %I:%M" if match["half"] else " %H:%M", "half": " %p", "zone": " %z"}
    given = [name for name in fields if match[name]]
    text = " ".join([*re.findall(r"\w+", match["date"]), *(match[name] for name in given)])
    for date in _DATES:
        with suppress(ValueError, OverflowError, OSError):
            start = datetime.strptime(text, date + "".join(fields[name] for name in given))
            yield start.timestamp()
            yield start.replace(tzinfo=start.tzinfo or timezone.utc).timestamp()
