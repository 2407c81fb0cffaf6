"""Dates and times among an effect's arguments, which may move with the day of the run."""

import re
from datetime import date, datetime, timedelta, timezone
from typing import Any

from ageval.core.volatile import NOW, mask_clock

_DAY = re.compile(r"(?<!\d)\d{4}-\d\d-\d\d(?!\d)")
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d")
_TIME = re.compile(r"(?<![\d:+-])(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))?")
_SLACK = 4200  # seconds: a baseline knows only the hour in which an attempt started
_SAME_MINUTE = 10  # minutes from an attempt's start, within which a time may be the clock's


def without_readings(value: Any, started: float) -> Any:
    """Mask the readings of the clock in plain data, and keep the days and times that were chosen.

    "Today at 14:00" is an appointment, which must not look like one at 16:00.
    """
    if isinstance(value, dict):
        return {key: without_readings(item, started) for key, item in value.items()}
    if isinstance(value, list):
        return [without_readings(item, started) for item in value]
    if isinstance(value, str) and not _has_reading(value, started):
        return value
    return mask_clock(value, started)


def _has_reading(text: str, started: float) -> bool:
    if not (times := _TIME.findall(text)):
        return not _DAY.search(text)
    clocks = [datetime.fromtimestamp(started, zone) for zone in (None, timezone.utc)]
    minutes_now = [clock.hour * 60 + clock.minute for clock in clocks]
    for hour, minute, seconds in times:
        minutes = int(hour) * 60 + int(minute)
        is_now = any(0 <= minutes - now <= _SAME_MINUTE for now in minutes_now)
        is_now_elsewhere = int(minute) % 5 and (minutes - minutes_now[0]) % 30 <= 1
        if float(seconds or 0) or is_now or is_now_elsewhere:
            return True
    return False


def may_move_with_the_day(value: Any) -> bool:
    """Return whether comparing this value later needs to know when its attempt ran."""
    return isinstance(value, str) and bool(_DAY.search(value))


def is_same_moment(old: Any, old_started: float, new: Any, new_started: float) -> bool:
    """Return whether two values differ only because their attempts ran at different times.

    A due date that is always 14 days away is no change. `old_started` is 0 where it is unknown.
    """
    if NOW in str(old) and old == mask_clock(new, new_started):
        return True
    if NOW in str(new) and new == mask_clock(old, old_started):
        return True
    if not (old_started and new_started):
        return False
    before, after = _instant(old), _instant(new)
    if before is not None and after is not None:
        return abs((after - before) - (new_started - old_started)) < _SLACK
    if not (isinstance(old, str) and isinstance(new, str)):
        return False
    for zone in (None, timezone.utc):
        first, last = (datetime.fromtimestamp(each, zone) for each in (old_started, new_started))
        if _moved(old, last.date() - first.date()) == new:
            return True
    return False


def _instant(value: Any) -> float | None:
    """Return the seconds of a timestamp that is too exact for anyone to have chosen it."""
    if not (isinstance(value, str) and (match := _TIMESTAMP.match(value))):
        return None
    try:
        moment = datetime.fromisoformat(match[0])
    except ValueError:
        return None
    is_exact = moment.second or value[match.end() :].strip(".0Z")[:1].isdigit()
    return moment.replace(tzinfo=timezone.utc).timestamp() if is_exact else None


def _moved(text: str, days: timedelta) -> str:
    def move(match: re.Match[str]) -> str:
        try:
            return (date.fromisoformat(match[0]) + days).isoformat()
        except (ValueError, OverflowError):
            return match[0]

    return _DAY.sub(move, text)
