"""What two records of the same behaviour need not share: clocks, random ids, and cut-out parts."""

import re
from datetime import datetime, timedelta, timezone
from functools import lru_cache
from typing import Any

from ageval.analysis.writes import without_timestamps
from ageval.core.redaction import MASK
from ageval.core.values import canonical_json, digest

NOW = "<now>"
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"
_TIME = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AP]M)?"
_DATE = re.compile(
    r"\b(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? )?"
    rf"(\d{{4}}-\d\d-\d\d|\d\d?[/.]\d\d?[/.]\d{{4}}"
    rf"|{_MONTH} \d\d?,? \d{{4}}|\d\d? {_MONTH},? \d{{4}})"
    rf"(?:(?:T|,? (?:at )?){_TIME})?"
)
_DATE_ORDERS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%b %d %Y", "%d %b %Y")
_TIME_OF_DAY = re.compile(r"(?<![\d:T])(?<!\d )\d\d:\d\d:\d\d(\.\d+)?")
_DIGITS = re.compile(r"\d\d")
_RANDOM = re.compile(
    r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"
    r"|(?<![a-z0-9])(?=[a-z]*\d)(?=\d*[a-z])[a-z0-9]{6,}",
    re.IGNORECASE,
)
_UNKNOWN = re.compile(f"{NOW}|{re.escape(MASK)}")
_ABRIDGED = re.compile(r"… #([0-9a-f]{8})\Z")


def without_clock(value: Any, started: float) -> Any:
    """Plain data with `<now>` for each date and time from around the attempt's start."""
    if isinstance(value, dict):
        return {key: without_clock(item, started) for key, item in value.items()}
    if isinstance(value, list):
        return [without_clock(item, started) for item in value]
    if isinstance(value, str):
        return _without_clock(value, int(started // 3600)) if _DIGITS.search(value) else value
    is_large = isinstance(value, int | float) and value > 1e9
    return NOW if is_large and without_timestamps(str(value), started) == NOW else value


@lru_cache(maxsize=1024)
def _without_clock(text: str, hour: int) -> str:
    def mask(match: re.Match[str]) -> str:
        parts = re.findall(r"[A-Z][a-z]{2}|\d+", match[1])
        return NOW if " ".join(part.zfill(2) for part in parts) in _today(hour) else match[0]

    return _TIME_OF_DAY.sub(NOW, without_timestamps(_DATE.sub(mask, text), hour * 3600))


@lru_cache(maxsize=16)
def _today(hour: int) -> set[str]:
    """The dates that it is somewhere on earth."""
    moment = datetime.fromtimestamp(hour * 3600, timezone.utc)
    days = (moment + timedelta(hours=offset) for offset in (-12, 0, 15))
    return {day.strftime(order) for day in days for order in _DATE_ORDERS}


def without_ids(text: str) -> str:
    return _RANDOM.sub("<id>", text)


def abridged(value: Any, limit: int) -> Any:
    """A long value as its beginning and a digest, which still tells whether it changes."""
    text = as_text(value)
    if len(text) <= limit + 12 or is_abridged(value):
        return value
    return f"{text[:limit]}… #{_digest_of(value)}"


def is_abridged(value: Any) -> bool:
    return isinstance(value, str) and bool(_ABRIDGED.search(value[-12:]))


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else canonical_json(value)


def _digest_of(value: Any) -> str:
    return str(value[-8:]) if is_abridged(value) else digest(without_ids(as_text(value)), 4)


def alike(old: Any, new: Any) -> bool:
    """Whether two values may be the same one, for all that their masks and cuts let us see."""
    if old == new:
        return isinstance(old, bool) == isinstance(new, bool)
    if is_abridged(old) or is_abridged(new):
        return _digest_of(old) == _digest_of(new)
    if not (isinstance(old, str) or isinstance(new, str)):
        return False
    fewer, more = sorted((_UNKNOWN.split(as_text(each)) for each in (old, new)), key=len)
    return len(more) > len(fewer) and _fits(more, MASK.join(fewer))


def _fits(pieces: list[str], text: str) -> bool:
    """Whether the text is those pieces, with anything between them."""
    first, *middle, last = pieces
    at = len(first)
    for piece in middle:
        if (at := text.find(piece, at)) < 0:
            return False
        at += len(piece)
    return text.startswith(first) and text[at:].endswith(last)
