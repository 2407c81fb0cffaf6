"""Volatile values: the dates, times and random ids that differ between runs of the same code.

This module alone knows how they are written, and `ClockReading` says which moment one may mean.
Whether a value is ignored is the caller's policy. A replay hides only what was read off the clock
or drawn during the run. An effect keeps a time that someone chose. Comparisons and baselines use
the `mask_` functions.

Masked text goes into the digests of baselines, and `ClockReading.parts` into the keys of
recordings. So a change in what a pattern matches makes stored files differ from new runs.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone
from functools import cache, lru_cache
from typing import Any

from pydantic_core import SchemaValidator, core_schema

from ageval.core.nested import leaves

NOW = "<now>"
RANDOM_ID = "<id>"

# Random ids

UUID = re.compile(r"[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE)
# Exactly what `str(uuid4())` and `uuid4().hex` give.
UUID4 = re.compile(
    r"(?<![0-9a-f])[0-9a-f]{8}-?[0-9a-f]{4}-?4[0-9a-f]{3}-?[0-9a-f]{4}-?[0-9a-f]{12}"
)
_ID_LIKE = re.compile(
    r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"
    r"|(?<![a-z0-9])(?=[a-z]*\d)(?=\d*[a-z])[a-z0-9]{6,}",
    re.IGNORECASE,
)


def mask_uuids(text: str) -> str:
    """Return the text with `<id>` in place of each UUID."""
    return UUID.sub(RANDOM_ID, text)


def mask_random_ids(text: str) -> str:
    """Return the text with `<id>` in place of each UUID, and each long mix of letters and digits.

    That also hides ids that were chosen, so it must not by itself excuse a changed effect.
    """
    return _ID_LIKE.sub(RANDOM_ID, text)


# Dates and times

_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-z]*"
_WEEKDAY = r"(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*"
_ISO_DATE = r"\d{4}-\d\d-\d\d"
_YEAR_FIRST = r"\d{4}[-/.]\d\d[-/.]\d\d"
_YEAR_LAST = rf"\d\d?[/.]\d\d?[/.]\d{{4}}|{_MONTH} \d\d?,? \d{{4}}|\d\d? {_MONTH},? \d{{4}}"
_TIME = r"(?P<time>\d\d?:\d\d)(?::\d\d(?:\.\d+)?)?(?: ?(?P<half>[AP]M))?"
_EXACT_TIME = r"\d\d:\d\d:\d\d"
_FRACTION = r"(?:\.\d+)?"
_EPOCH = r"(?<![\d.])(?P<epoch>\d{10})"

# Every form that is read. The names of the groups are the `parts` of a reading.
_ANY_READING = re.compile(
    rf"{_EPOCH}(?:\d{{3}}|\.\d+)?(?!\d)"
    rf"|(?P<ctime>{_WEEKDAY} {_MONTH} [ \d]?\d {_EXACT_TIME} \d{{4}})"
    rf"|(?<![\d:])(?P<hour>{_EXACT_TIME}){_FRACTION}(?![\d:])"
    rf"|(?P<weekday>{_WEEKDAY},? )?(?<!\d)(?P<date>{_YEAR_FIRST}|{_YEAR_LAST})"
    rf"(?:(?:T|,? | at ){_TIME}(?P<zone>Z|[+-]\d\d:?\d\d)?)?"
)
# The forms that the masks replace, one after another. They leave a time zone in place.
_DATE = re.compile(
    rf"\b(?:{_WEEKDAY},? )?(?P<date>{_ISO_DATE}|{_YEAR_LAST})(?:(?:T|,? (?:at )?){_TIME})?"
)
_TIMESTAMP = re.compile(
    rf"(?P<iso>{_ISO_DATE}[T ]{_EXACT_TIME}){_FRACTION}|{_EPOCH}(?:\d{{3}}){{0,3}}{_FRACTION}(?!\d)"
)
_TIME_WITHOUT_DATE = re.compile(rf"(?<![\d:T])(?<!\d ){_EXACT_TIME}{_FRACTION}")

_WHOLE_DATE = re.compile(rf"(?:{_WEEKDAY},? )?(?<!\d)(?P<date>{_YEAR_FIRST}|{_YEAR_LAST})(?!\d)")
_TIME_OF_DAY = re.compile(r"(?<![\d:+-])(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))?")
_SUBSECOND = re.compile(r"(?::\d\d|\d{10})\.\d|\d{13}")
_DATE_FIELD = re.compile(r"[A-Z][a-z]{2}|\d+")
_TWO_DIGITS = re.compile(r"\d\d")

_MINUTE = 60
_HOUR = 3600
_DAY = 86_400
_MAX_ZONE_OFFSET = 15 * _HOUR
_MIN_EPOCH = 1e9


class ClockReading:
    """A date or time that was found in a text, and so may have been read off a clock."""

    def __init__(self, match: re.Match[str]) -> None:
        self.text = match[0]
        self._parts = {name: text for name, text in match.groupdict().items() if text}

    @property
    def parts(self) -> list[str]:
        """The names of what it consists of, such as `["weekday", "date", "time"]`."""
        return list(self._parts)

    @property
    def has_subseconds(self) -> bool:
        """Whether it is so exact that no other reading of the clock would give the same text."""
        return bool(_SUBSECOND.search(self.text))

    def may_lie_between(self, earliest: float, latest: float) -> bool:
        """Return whether a clock, local or in UTC, may have shown this during that period."""
        if "epoch" in self._parts:
            return earliest <= int(self._parts["epoch"]) <= latest
        is_whole_day = "date" in self._parts and "time" not in self._parts
        length = _DAY if is_whole_day else _MINUTE
        return any(earliest - length < start <= latest for start in self._starts(latest))

    def dates(self) -> list[date]:
        """Return the dates that it may name. In 01/02/2026, either number may be the month."""
        first, second, third = _DATE_FIELD.findall(self._parts["date"])
        if first in _MONTHS:
            candidates = [(int(third), _MONTHS.index(first) + 1, int(second))]
        elif second in _MONTHS:
            candidates = [(int(third), _MONTHS.index(second) + 1, int(first))]
        elif len(first) == len("YYYY"):
            candidates = [(int(first), int(second), int(third))]
        else:
            year = int(third)
            candidates = [(year, int(first), int(second)), (year, int(second), int(first))]
        valid = []
        for year, month, day in candidates:
            with suppress(ValueError):
                valid.append(date(year, month, day))
        return valid

    def _starts(self, now: float) -> Iterator[float]:
        """Yield the timestamps at which it may begin. With no zone, it is either local or UTC."""
        with suppress(ValueError):  # such as 25:00
            for start in self._datetimes(now):
                with suppress(ValueError, OverflowError, OSError):
                    yield start.timestamp()
                    yield start.replace(tzinfo=start.tzinfo or timezone.utc).timestamp()

    def _datetimes(self, now: float) -> list[datetime]:
        if "ctime" in self._parts:
            return [datetime.strptime(self._parts["ctime"], "%a %b %d %H:%M:%S %Y")]
        if "hour" in self._parts:  # a time with no date
            days = [datetime.fromtimestamp(now + shift).date() for shift in (-_DAY, 0, _DAY)]
            time_of_day = datetime.strptime(self._parts["hour"], "%H:%M:%S").time()
        else:
            days, time_of_day = self.dates(), self._time_of_day()
        return [datetime.combine(day, time_of_day) for day in days]

    def _time_of_day(self) -> time:
        hours = "%I" if "half" in self._parts else "%H"
        formats = {"time": f"{hours}:%M", "half": "%p", "zone": "%z"}
        present = [name for name in formats if name in self._parts]
        text = " ".join(self._parts[name] for name in present)
        return datetime.strptime(text, " ".join(formats[name] for name in present)).timetz()


def find_clock_readings(text: str) -> list[ClockReading]:
    """Return every date and time in a text, in order, however far from now it is."""
    if not _may_hold_reading(text):
        return []
    return [ClockReading(match) for match in _ANY_READING.finditer(text)]


def has_clock_reading(value: Any) -> bool:
    return any(find_clock_readings(str(leaf)) for leaf in leaves(value))


def replace_clock_readings(text: str, replace: Callable[[ClockReading], str]) -> str:
    """Return the text with each date and time replaced by what `replace` returns for it."""
    if not _may_hold_reading(text):
        return text
    return _ANY_READING.sub(lambda match: replace(ClockReading(match)), text)


def _may_hold_reading(text: str) -> bool:
    """Return False if a text surely has no reading. Every request to a model is searched whole."""
    return _hint_of_reading().isinstance_python(text.encode(errors="replace"))


@cache
def _hint_of_reading() -> SchemaValidator:
    """Return a test for what every reading contains. It is many times quicker than `re`."""
    hints = (r"\d{10}", _EXACT_TIME, _YEAR_FIRST, _YEAR_LAST)
    return SchemaValidator(core_schema.str_schema(pattern="|".join(hints)))


def find_times_of_day(text: str) -> list[tuple[int, int, float]]:
    """Return the hour, minute and second of each time in a text, even of one as bare as 9:30."""
    found = _TIME_OF_DAY.findall(text)
    return [(int(hour), int(minute), float(second or 0)) for hour, minute, second in found]


def has_date(text: str) -> bool:
    return bool(_WHOLE_DATE.search(text))


def find_dates(text: str) -> list[date]:
    """Return every date that a text may name."""
    return [day for match in _WHOLE_DATE.finditer(text) for day in ClockReading(match).dates()]


def move_dates(text: str, days: timedelta, earliest: date, latest: date) -> str:
    """Return the text with each date of that period so many days later, written as it was."""

    def move(match: re.Match[str]) -> str:
        dates = ClockReading(match).dates()
        if "." in match[0]:  # in which form the day comes first
            dates.reverse()
        old = next((day for day in dates if earliest <= day <= latest), None)
        return _respell_date(match[0], old, old + days) if old else match[0]

    return _WHOLE_DATE.sub(move, text)


def _respell_date(text: str, old: date, new: date) -> str:
    """Return a date in the form in which a text has another."""
    is_day_first = bool(re.search(r"(?<!\d)\d\d?\.\d\d?\.", text))
    parts = ["day", "month"] if is_day_first else ["month", "day"]
    if re.search(_MONTH, text):
        parts = ["day"]
    is_padded = not re.search(r"(?<!\d)\d(?!\d)", text)

    def respell(match: re.Match[str]) -> str:
        field = match[0]
        if field.isalpha():
            name = f"{new:%B}" if field.startswith(_MONTHS) else f"{new:%A}"
            return name if field in (f"{old:%B}", f"{old:%A}") else name[:3]
        if len(field) == len("YYYY"):
            return str(new.year)
        part = next(part for part in parts if getattr(old, part) == int(field))
        parts.remove(part)
        return str(getattr(new, part)).zfill(2 if is_padded else 1)

    return re.sub(r"[A-Za-z]+|\d+", respell, text)


def have_dates_moved(before: str, after: str, days: timedelta) -> bool:
    """Return whether two texts differ only in that each valid date is so many days later."""
    if _WHOLE_DATE.sub("\0", before) != _WHOLE_DATE.sub("\0", after):
        return False
    for old, new in zip(_WHOLE_DATE.finditer(before), _WHOLE_DATE.finditer(after), strict=False):
        old_dates, new_dates = ClockReading(old).dates(), ClockReading(new).dates()
        has_moved = any(second - first == days for first in old_dates for second in new_dates)
        if not (has_moved if old_dates else old[0] == new[0]):
            return False
    return True


def parse_exact_timestamp(text: str) -> float | None:
    """Return the seconds of the ISO timestamp that starts a text, unless it is a round minute.

    A round minute may have been chosen, whereas anything more exact came from a clock.
    """
    match = _TIMESTAMP.match(text)
    if not (match and match["iso"]):
        return None
    seconds = _timestamp_seconds(match)
    if seconds is None:
        return None
    has_fraction = text[match.end("iso") :].strip(".0Z")[:1].isdigit()
    return seconds if seconds % _MINUTE or has_fraction else None


def _timestamp_seconds(match: re.Match[str]) -> float | None:
    """Return the seconds since the epoch of a `_TIMESTAMP`, taken as UTC, or None if invalid."""
    if match["epoch"]:
        return int(match["epoch"])
    try:
        return datetime.fromisoformat(match["iso"]).replace(tzinfo=timezone.utc).timestamp()
    except ValueError:
        return None


def mask_timestamps(text: str, started: float) -> str:
    """Return the text with `<now>` for each timestamp that is near `started` in some time zone."""

    def mask(match: re.Match[str]) -> str:
        seconds = _timestamp_seconds(match)
        is_near = seconds is not None and abs(seconds - started) < _MAX_ZONE_OFFSET
        return NOW if is_near else match[0]

    return _TIMESTAMP.sub(mask, text)


def mask_clock(value: Any, started: float) -> Any:
    """Return plain data with `<now>` for each date and time from around an attempt's start."""
    if isinstance(value, dict):
        return {key: mask_clock(item, started) for key, item in value.items()}
    if isinstance(value, list):
        return [mask_clock(item, started) for item in value]
    if isinstance(value, str):
        if not _TWO_DIGITS.search(value):
            return value
        return _mask_clock_in_text(value, int(started // _HOUR))
    is_large_number = isinstance(value, int | float) and value > _MIN_EPOCH
    if is_large_number and mask_timestamps(str(value), started) == NOW:
        return NOW
    return value


@lru_cache(maxsize=1024)
def _mask_clock_in_text(text: str, hour: int) -> str:
    """Mask one text. It takes the hour since the epoch, so that attempts share the cache."""

    def mask_if_today(match: re.Match[str]) -> str:
        is_today = not _dates_on_earth(hour).isdisjoint(ClockReading(match).dates())
        return NOW if is_today else match[0]

    text = _DATE.sub(mask_if_today, text)
    text = mask_timestamps(text, hour * _HOUR)
    return _TIME_WITHOUT_DATE.sub(NOW, text)


@lru_cache(maxsize=16)
def _dates_on_earth(hour: int) -> frozenset[date]:
    """Return each date that it is in some time zone during that hour."""
    moment = datetime.fromtimestamp(hour * _HOUR, timezone.utc)
    return frozenset((moment + timedelta(hours=offset)).date() for offset in (-12, 0, 15))
