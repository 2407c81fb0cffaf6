"""An attempt's effects, and whether two calls to a tool did the same thing."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from functools import cached_property
from typing import Any

from ageval.analysis.comparability import was_refused
from ageval.analysis.value_diff import as_text
from ageval.core.nested import parse_if_json
from ageval.core.records import Attempt, Call
from ageval.core.redaction import MASK
from ageval.core.text import is_named_as_prose, is_set, is_wording
from ageval.core.tools import is_effect
from ageval.core.values import MISSING, canonical_json, nfc
from ageval.core.volatile import (
    NOW,
    find_times_of_day,
    has_date,
    have_dates_moved,
    mask_clock,
    mask_random_ids,
    parse_exact_timestamp,
)

_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?")
_RANDOM_NUMBER = re.compile(r"[0-9a-f]{6,}|0\.\d{8,}")  # in decimal or hexadecimal
_SECOND_ITEM = re.compile(r"(.+?)\.1(?:\.|$)")  # a path into a list, and the path of that list
_QUANTITY_PATH = re.compile("amount|price|total|cost|cents|quantity|balance|limit", re.IGNORECASE)

_START_UNCERTAINTY = 4200  # seconds: a baseline knows only the hour in which an attempt started
_MINUTES_AFTER_START = 10  # within which a time of day may be the clock's
_LOCAL_AND_UTC = (None, timezone.utc)


class Effect:
    """One call that changed something, or would have without ageval.

    Its arguments are single values by their dotted paths, such as `flights.0.date`.
    """

    def __init__(self, call: Call, node: str | None, started: float, utc_offset: int = 0) -> None:
        self.call = call
        self.node = node
        self._started = started
        self._zone = timezone(timedelta(seconds=utc_offset))

    @cached_property
    def arguments(self) -> dict[str, Any]:
        """Every value at any depth. A null is left out, as a model may or may not send it."""
        values = (*flatten_arguments(self.call.defaults), *flatten_arguments(self.call.args))
        return {path: value for path, value in values if value is not None}

    def leaves_out(self, path: str) -> bool:
        """Return whether the call gave no value for an argument, though it may have a default."""
        return path not in self.arguments or is_within(path, self.call.defaults or ())

    @cached_property
    def digests(self) -> dict[str, str | None]:
        """The digest of each redacted argument, or None where none was recorded."""
        values = flatten_arguments(self.call.args, open_json=False)
        paths = [path for path, value in values if isinstance(value, str) and MASK in value]
        if len(paths) != len(self.call.masked):
            return dict.fromkeys(paths)
        return dict(zip(paths, self.call.masked, strict=True))

    def is_free_text(self, path: str) -> bool:
        return is_wording(path, self.arguments.get(path), self.call.choices)

    def value(self, path: str) -> str | None:
        """Return an argument in a form that is equal for equal values, or None if it is absent."""
        return self._comparable_values.get(path)

    @cached_property
    def _comparable_values(self) -> dict[str, str]:
        values = {}
        for path, argument in self.arguments.items():
            value = mask_clock_readings(argument, self._started)
            # A tool gets the same number from 79, 79.0 and "79".
            if isinstance(value, float) and value.is_integer():
                value = int(value)
            values[path] = nfc(as_text(value)) + (self.digests.get(path) or "")
        return values

    @cached_property
    def key(self) -> str:
        """A text that is equal for two calls that did the same, and is quick to compare."""
        paths = [path for path in self.arguments if not self.is_free_text(path)]
        return canonical_json({path: self.value(path) for path in paths})

    def differs_from(self, old: "Effect") -> list[str]:
        """Return the paths of the arguments that are neither the same nor free text."""
        paths = old.arguments | self.arguments
        if "" in paths and len(paths) == 2:  # a tool takes its only argument with or without a name
            values = [*old._comparable_values.values(), *self._comparable_values.values()]
            if len(values) == 2 and values[0] == values[1]:
                return []
        differing = [path for path in paths if not self._has_same_argument(old, path)]
        if differing and self._set and self._set == old._set:
            name, _ = self._set
            return [path for path in differing if not is_within(path, [name])]
        return differing

    @cached_property
    def _set(self) -> tuple[str, list[str]] | None:
        """The path and the sorted items of a list whose order means nothing, if it has one.

        It must be the call's only list of several items: `recipients` may line up with `amounts`.
        """
        lists = {match[1] for path in self.arguments if (match := _SECOND_ITEM.match(path))}
        if len(lists) != 1:
            return None
        [name] = lists
        paths = [path for path in self.arguments if is_within(path, [name])]
        if any(path.rpartition(".")[0] != name for path in paths):  # its items are no single values
            return None
        items = sorted(self._comparable_values[path] for path in paths)
        return (name, items) if is_set(name, items) else None

    def _has_same_argument(self, old: "Effect", path: str) -> bool:
        if old.value(path) == self.value(path):
            return True
        if old.is_free_text(path) or self.is_free_text(path):
            return old._may_be_free_text(path) and self._may_be_free_text(path)
        if path not in old.arguments or path not in self.arguments:
            # An argument with a default that the tool gained or lost is no change.
            return old.leaves_out(path) and self.leaves_out(path)
        before, after = old.arguments[path], self.arguments[path]
        if isinstance(before, str) != isinstance(after, str) and _are_one_number(before, after):
            return True
        if path in old.digests and path in self.digests:
            # Without both digests, only what is around the masks can be compared.
            return before == after and not (old.digests[path] and self.digests[path])
        if old.digests.get(path) == "" or self.digests.get(path) == "":
            return True  # a recording gave the mask in place of the value
        return before == after or self._moved_with_the_clock(old, path)

    def _moved_with_the_clock(self, old: "Effect", path: str) -> bool:
        """Return whether an argument differs only because the attempts ran at different times.

        A due date that is always 14 days away is no change. A start is 0 where it is unknown.
        """
        before = mask_clock_readings(old.arguments[path], old._started)
        after = mask_clock_readings(self.arguments[path], self._started)
        if NOW in str(before) and before == mask_clock(after, self._started):
            return True
        if NOW in str(after) and after == mask_clock(before, old._started):
            return True
        are_texts = isinstance(before, str) and isinstance(after, str)
        if not (old._started and self._started and are_texts):
            return False
        first, second = parse_exact_timestamp(before), parse_exact_timestamp(after)
        if first is not None and second is not None:
            return abs((second - first) - (self._started - old._started)) < _START_UNCERTAINTY
        zones = [(zone, zone) for zone in _LOCAL_AND_UTC]
        for old_zone, new_zone in [*zones, (old._zone, self._zone)]:
            old_day = datetime.fromtimestamp(old._started, old_zone).date()
            new_day = datetime.fromtimestamp(self._started, new_zone).date()
            if have_dates_moved(before, after, new_day - old_day):
                return True
        return False

    def _may_be_free_text(self, path: str) -> bool:
        """Return whether an argument may stand where another call has free text.

        A text may be left out, and one that is named as prose may be a single word.
        """
        value = self.arguments.get(path, MISSING)
        if value is MISSING or self.is_free_text(path):
            return True
        is_enumerated = value in self.call.choices
        return isinstance(value, str) and not is_enumerated and is_named_as_prose(path)

    def has_id_at(self, path: str) -> bool:
        """Return whether an argument looks like an id, whether a random or a chosen one."""
        value = self.arguments.get(path)
        if isinstance(value, str) and mask_random_ids(value) != value:
            return True
        return bool(_RANDOM_NUMBER.fullmatch(str(value))) and not _QUANTITY_PATH.search(path)


def is_within(path: str, others: Collection[str]) -> bool:
    """Return whether a dotted path is one of the others, or leads into one."""
    return any(f"{path}.".startswith(f"{other}.") for other in others)


def _are_one_number(first: Any, second: Any) -> bool:
    """Return whether a text such as "79.00" is the number that the other value is."""
    if not (_NUMBER.fullmatch(str(first)) and _NUMBER.fullmatch(str(second))):
        return False
    return Decimal(str(first)) == Decimal(str(second))


def flatten_arguments(
    value: Any, path: str = "", open_json: bool = True
) -> Iterator[tuple[str, Any]]:
    """Yield the values inside plain data by sorted path, and perhaps those of JSON in a string."""
    if open_json and isinstance(value, str) and MASK not in value:
        value = parse_if_json(value)
    prefix = f"{path}." if path else ""
    if path and value in ([], {}):  # an empty argument counts, since it may clear something
        yield path, value
    elif isinstance(value, dict):
        for key in sorted(value):
            yield from flatten_arguments(value[key], f"{prefix}{key}", open_json)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from flatten_arguments(item, f"{prefix}{index}", open_json)
    else:
        yield path, value


@dataclass
class AttemptEffects:
    """The effects of one attempt, by tool."""

    attempt: Attempt
    by_tool: dict[str, list[Effect]]

    @classmethod
    def from_attempt(
        cls, attempt: Attempt, read_only_tools: Collection[str], with_repeats: bool
    ) -> "AttemptEffects":
        """Collect them. `with_repeats` counts a call again for each time a resumed node ran it."""
        by_tool: dict[str, list[Effect]] = defaultdict(list)
        calls_by_node = [(step.node, step.calls) for step in attempt.steps]
        for node, calls in (*calls_by_node, (None, attempt.outside)):
            for call in calls:
                if is_effect(call, read_only_tools):
                    times = 1 + call.repeats if with_repeats else 1
                    by_tool[call.name] += [
                        Effect(call, node, attempt.started, attempt.utc_offset)
                        for _ in range(times)
                    ]
        return cls(attempt, dict(by_tool))

    def __iter__(self) -> Iterator[Effect]:
        for effects in self.by_tool.values():
            yield from effects

    @property
    def is_cut_short(self) -> bool:
        """Whether ageval refused a call, so that the attempt may not have done all it meant to."""
        return was_refused(self.attempt)

    def is_evidence_about(self, tool: str) -> bool:
        """Return whether the attempt shows how a tool is used, even if that is not at all."""
        if self.is_cut_short:
            return any(effect.call.stub == "refused" for effect in self.by_tool.get(tool, ()))
        return self.attempt.status != "unscored"

    def tool_returned(self, text: str, before: Effect | None = None) -> bool:
        """Return whether a tool returned a value, as a word of its own, `before` an effect.

        Later results may merely echo what that effect was given.
        """
        word = re.compile(rf"(?<!\w){re.escape(text)}(?!\w)")
        for call, result in self._results:
            if before and call is before.call:
                return False
            if text in result and word.search(result):
                return True
        return False

    @cached_property
    def _results(self) -> list[tuple[Call, str]]:
        return [(call, as_text(call.result)) for call in self.attempt.calls if call.kind != "model"]


# Dates and times among the arguments, which may move with the day of the run


def mask_clock_readings(value: Any, started: float) -> Any:
    """Mask the readings of the clock in plain data, and keep the days and times that were chosen.

    "Today at 14:00" is an appointment, which must not look like one at 16:00.
    """
    if isinstance(value, dict):
        return {key: mask_clock_readings(item, started) for key, item in value.items()}
    if isinstance(value, list):
        return [mask_clock_readings(item, started) for item in value]
    if isinstance(value, str) and _has_only_chosen_times(value, started):
        return value
    return mask_clock(value, started)


def _has_only_chosen_times(text: str, started: float) -> bool:
    """Return whether a text names a day or a time, and none of its times looks like the clock's."""
    times = find_times_of_day(text)
    if not times:
        return has_date(text)
    clocks = [datetime.fromtimestamp(started, zone) for zone in _LOCAL_AND_UTC]
    local_now, utc_now = [clock.hour * 60 + clock.minute for clock in clocks]
    for hour, minute, second in times:
        minutes = hour * 60 + minute
        is_now = any(0 <= minutes - now <= _MINUTES_AFTER_START for now in (local_now, utc_now))
        # People choose multiples of five minutes, and time zones differ by multiples of thirty.
        is_now_in_another_zone = minute % 5 != 0 and (minutes - local_now) % 30 <= 1
        if second or is_now or is_now_in_another_zone:
            return False
    return True


def may_move_with_the_day(value: Any) -> bool:
    """Return whether comparing this value later needs to know when its attempt ran."""
    return isinstance(value, str) and has_date(value)
