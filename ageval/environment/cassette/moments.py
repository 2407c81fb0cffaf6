"""Readings of the clock and fresh UUIDs in a request, which differ in every run of the same code.

Only a text that is known to be one is left out of the match. Any other date or UUID is data.
"""

import json
import os
import re
import time
import uuid
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timezone
from functools import cache
from typing import Any

HIDDEN = "[current "  # how each stand-in begins
_DAY = r"(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*"
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"
_MOMENT = re.compile(
    r"(?<![0-9a-f])(?P<uuid>[0-9a-f]{8}-?[0-9a-f]{4}-?4[0-9a-f]{3}-?[0-9a-f]{4}-?[0-9a-f]{12})"
    r"|(?<![\d.])(?P<epoch>\d{10})(?:\d{3}|\.\d+)?(?!\d)"
    rf"|(?P<ctime>{_DAY} {_MONTH} [ \d]?\d \d\d:\d\d:\d\d \d{{4}})"
    r"|(?<![\d:])(?P<hour>\d\d:\d\d:\d\d)(?:\.\d+)?(?![\d:])"
    rf"|(?P<weekday>{_DAY},? )?(?<!\d)"
    r"(?P<date>\d{4}[-/.]\d\d[-/.]\d\d|\d\d?[/.]\d\d?[/.]\d{4}"
    rf"|{_MONTH} \d\d?,? \d{{4}}|\d\d? {_MONTH},? \d{{4}})"
    r"(?:(?:T|,? | at )(?P<time>\d\d?:\d\d)(?::\d\d(?:\.\d+)?)?(?: ?(?P<half>[AP]M))?"
    r"(?P<zone>Z|[+-]\d\d:?\d\d)?)?"
)
_FRACTION = re.compile(r"(:\d\d|\d{10})\.\d|\d{13}")  # of a second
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
    """The clock readings and random ids of one attempt, which are new in every run."""

    def __init__(self, recorded: Collection[str], records: bool) -> None:
        """`recorded` were moments when the recording was made, and its replies may repeat them."""
        self._recorded, self._records = recorded, records
        self._data: set[str] = set()
        self.seen: set[str] = set()

    def learn(self, text: str) -> bool:
        """Whether a case or a result holds a moment. What else it holds is data in every replay."""
        matches = list(_MOMENT.finditer(text))
        if self._records:  # the target may yet read the same text off the clock
            self.seen.update(m[0] for m in matches if not _is_unique(m) and _is_of_now(m))
        found = {match[0] for match in matches}
        data = {each for each in found if each not in self.seen and each not in self._recorded}
        self._data |= data
        return data != found

    def fresh_uuids(self, text: str) -> tuple[str, ...]:
        """Those that were hidden in it, in order."""
        return tuple(m[0] for m in _MOMENT.finditer(text) if m["uuid"] and m[0] in self.seen)

    def hidden(self, text: str) -> str:
        return _MOMENT.sub(self._stand_in, text)

    def _stand_in(self, match: re.Match[str]) -> str:
        if match[0] in self._data or not (match[0] in self._recorded or _is_of_now(match)):
            return match[0]
        self.seen.add(match[0])
        parts = (name for name, text in match.groupdict().items() if text)
        return f"{HIDDEN}{' '.join(parts)}]"


def renewed(value: Any, then: Sequence[str], now: Sequence[str]) -> Any:
    """Plain data, with the UUIDs of the recorded request replaced by those of today's."""
    twins = dict(zip(then, now, strict=False))
    return json.loads(_MOMENT.sub(lambda match: twins.get(match[0], match[0]), json.dumps(value)))


def _is_unique(match: re.Match[str]) -> bool:
    return bool(match["uuid"] or _FRACTION.search(match[0]))


def _is_of_now(match: re.Match[str]) -> bool:
    now = time.time()
    if match["uuid"]:
        return match["uuid"][-12:] in _drawn
    if match["epoch"]:
        return _SINCE <= int(match["epoch"]) <= now
    length = 86_400 if match["date"] and not match["time"] else 60
    return any(_SINCE - length < start <= now for start in _starts(match, now))


def _starts(match: re.Match[str], now: float) -> Iterator[float]:
    """When it may begin. With no zone, it is either local or UTC."""
    for text, form in _readings(match, now):
        with suppress(ValueError, OverflowError, OSError):
            start = datetime.strptime(text, form)
            yield start.timestamp()
            yield start.replace(tzinfo=start.tzinfo or timezone.utc).timestamp()


def _readings(match: re.Match[str], now: float) -> list[tuple[str, str]]:
    """Texts for `strptime`, each with a form that it may have."""
    if match["ctime"]:
        return [(match["ctime"], "%a %b %d %H:%M:%S %Y")]
    if match["hour"]:
        days = {datetime.fromtimestamp(now + days * 86_400).date() for days in (-1, 0, 1)}
        return [(f"{day} {match['hour']}", "%Y-%m-%d %H:%M:%S") for day in days]
    fields = {"time": " %I:%M" if match["half"] else " %H:%M", "half": " %p", "zone": " %z"}
    given = [name for name in fields if match[name]]
    text = " ".join([*re.findall(r"\w+", match["date"]), *(match[name] for name in given)])
    return [(text, date + "".join(fields[name] for name in given)) for date in _DATES]
