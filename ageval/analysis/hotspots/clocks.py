"""Readings of the clock in what a model is given, as a provider's cache meets them.

A *tick* is a time that the next conversation will not send again. Whether two attempts did is luck,
since it depends on the speed of the run. So a tick is taken to be its attempt's own. These are
ticks:

- A time to the second or finer, if it was read while its attempt ran.
- A time of today to the minute, if its attempt ran in that minute. It is taken to last for the
  attempt.

A date is no tick. Nor is a time that the target read once and then *held*, which is taken to be the
same in every process. A time on the hour is *unclear* during that very minute, since the clock may
be to the hour or to the minute.

A baseline masks all of these alike. So it also keeps a `ClockMark` for each masked text, which says
where its tick is, or that it has none. A masked text with no mark is unclear too.
"""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from ageval.core.answers import content_text
from ageval.core.records import Attempt, ClockMark
from ageval.core.values import digest
from ageval.core.volatile import (
    NOW,
    ClockReading,
    find_clock_readings,
    find_times_of_day,
    mask_clock,
)

_NO_TICK: ClockMark = (-1, 0)
_WITH_SECONDS = re.compile(r"\d:\d\d:\d\d|\d{10}")
_WITH_MINUTES = re.compile(r"\d:\d\d|\d{10}")
_EPOCH_DIGITS = 10
_MINUTE = 60
_HOUR = 3600
_ZONE_STEP = 900  # seconds; any two time zones differ by a multiple of it
_MILLISECOND = 0.001
_SETUP_SECONDS = 1  # what an attempt may take beyond the time that it records


class AttemptClock:
    """Finds the ticks in the texts of one attempt."""

    def __init__(self, attempt: Attempt) -> None:
        self.started = attempt.started
        self._held_times = attempt.held_times
        self._name = attempt.case, attempt.trial
        self._seconds = max(attempt.lasted, attempt.ms) / 1000
        self._numbers: dict[str, int] = {}  # of its distinct ticks

    def mark(self, text: str) -> ClockMark | None:
        """Return what a baseline keeps of a text's clocks, unless it has none or is unclear."""
        if not self._seconds or self.is_unclear(text, None):
            return None
        tick = self._first_tick(text)
        if tick is None:
            return _NO_TICK if NOW in mask_clock(text, self.started) else None
        masked_before = mask_clock(text.partition(tick)[0], self.started)
        reading = tick if _WITH_SECONDS.search(tick) else NOW
        return masked_before.count(NOW), self._numbers.setdefault(reading, len(self._numbers))

    def is_unclear(self, text: str, mark: ClockMark | None) -> bool:
        """Return whether there is no telling if a text has a tick. `mark` is a baseline's."""
        if not self._seconds:
            return mark is None and NOW in text
        return not self._first_tick(text) and any(
            map(self._is_this_full_hour, self._not_held(text))
        )

    def as_compared(self, text: str, mark: ClockMark | None, masks: bool) -> str:
        """Return a text that parts from those of all other attempts at its first tick.

        `mark` is the text's, if it is from a baseline. With `masks`, any other text is first cut
        down as a baseline's is, so that the two sides of a diff are measured alike.
        """
        if masks and self._seconds:
            text, mark = mask_clock(text, self.started), self.mark(text)
        if mark:
            masks_before, number = mark
            pieces = text.split(NOW)
            if 0 <= masks_before < len(pieces) - 1:  # or an edit has removed the clock since
                pieces[masks_before] += self._unique_word(number)
            return NOW.join(pieces)
        for held in filter(self._is_held, _times_in(text)) if self._held_times else ():
            text = text.replace(held.text, NOW)
        if tick := self._first_tick(text):
            reading = tick if _WITH_SECONDS.search(tick) else NOW
            return text.replace(tick, self._unique_word(0) + reading, 1)
        return text

    def _unique_word(self, number: int) -> str:
        return digest([*self._name, number])

    def _first_tick(self, text: str) -> str | None:
        if not self._seconds:  # a baseline or a log does not say when its attempt ran
            return None
        return next((found.text for found in self._not_held(text) if self._is_tick(found)), None)

    def _not_held(self, text: str) -> list[ClockReading]:
        return [found for found in _times_in(text) if not self._is_held(found)]

    def _is_held(self, reading: ClockReading) -> bool:
        return any(
            reading.text == held or _is_minute_of(reading, held) for held in self._held_times
        )

    def _is_tick(self, reading: ClockReading) -> bool:
        if _WITH_SECONDS.search(reading.text):
            return self._was_read_now(reading)
        return self._is_today(reading) and not _is_on_the_hour(reading) and self._ran_in(reading)

    def _ran_in(self, reading: ClockReading) -> bool:
        """Return whether the attempt ran in that minute of the hour, in some time zone."""
        (_, minute, _), *_ = find_times_of_day(reading.text)
        earliest = self.started - self.started % _MINUTE
        latest = self.started + self._seconds + _SETUP_SECONDS
        return (minute * _MINUTE - earliest) % _ZONE_STEP <= latest - earliest

    def _is_today(self, reading: ClockReading) -> bool:
        return "date" in reading.parts and NOW in mask_clock(reading.text, self.started)

    def _is_this_full_hour(self, reading: ClockReading) -> bool:
        """Return whether it is on the hour, and a clock to the minute would have said the same."""
        if _WITH_SECONDS.search(reading.text) or not _is_on_the_hour(reading):
            return False
        earliest = self.started - self.started % _MINUTE
        latest = self.started + self._seconds + _SETUP_SECONDS
        in_other_zone = self._is_today(reading) and -earliest % _HOUR <= latest - earliest
        return in_other_zone or reading.may_lie_between(earliest, latest)

    def _was_read_now(self, reading: ClockReading) -> bool:
        started = self.started
        earliest = started - (_MILLISECOND if reading.has_subseconds else started % 1)
        latest = started + self._seconds + _SETUP_SECONDS
        if "epoch" in reading.parts:
            whole, fraction = reading.text[:_EPOCH_DIGITS], reading.text[_EPOCH_DIGITS:]
            return earliest <= float(f"{whole}.{fraction.lstrip('.')}") <= latest
        (_, minute, second), *_ = find_times_of_day(reading.text)
        if (minute * _MINUTE + second - earliest) % _ZONE_STEP > latest - earliest:
            return False
        if reading.may_lie_between(earliest, latest):
            return True
        # It may be the time in another zone, unless it is so round that someone chose it.
        is_round = not (minute * _MINUTE + second) % _ZONE_STEP
        return not is_round and (self._is_today(reading) or reading.has_subseconds)


def has_unclear_clock(attempt: Attempt, texts: Mapping[str, Any]) -> bool:
    """Return whether any of an attempt's prompts or user's messages is unclear."""
    clock = AttemptClock(attempt)
    prompts = {(call.given.instructions, call.given.clock) for call in attempt.calls if call.given}
    return any(clock.is_unclear(texts.get(name) or "", mark) for name, mark in prompts) or any(
        clock.is_unclear(content_text(message.get("content")), message.get("clock"))
        for message in attempt.transcript
        if message.get("role") == "user"
    )


def _is_minute_of(reading: ClockReading, minute: str) -> bool:
    return any(f":{found:02}" == minute for _, found, _ in find_times_of_day(reading.text))


def _is_on_the_hour(reading: ClockReading) -> bool:
    (_, minute, _), *_ = find_times_of_day(reading.text)
    return not minute


@lru_cache(maxsize=256)
def _times_in(text: str) -> list[ClockReading]:
    if not _WITH_MINUTES.search(text):
        return []
    return [
        found
        for found in find_clock_readings(text)
        if "epoch" in found.parts or find_times_of_day(found.text)
    ]
