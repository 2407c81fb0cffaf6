"""Stubs whose dates move with the day of the run.

A rule with `recorded` says what a tool answered at that time. An agent that asked about tomorrow
then asks about another date now, and must get an answer about that date. Whether a date has moved
with the clock is decided as it is for the check `effects`, so the two agree.
"""

import time
from datetime import date, timedelta
from typing import Any

from ageval.analysis.effects.calls import Effect, flatten_arguments
from ageval.core.nested import leaves
from ageval.core.records import Call
from ageval.core.settings import StubRule
from ageval.core.volatile import find_dates, has_clock_reading, move_dates

_NEAR = timedelta(days=31)  # a date further from those that were asked about is a fixed fact
_ANSWER_FIELDS = {"returns", "raises", "artifact", "update"}


def dated_arguments(rule: StubRule) -> dict[str, Any]:
    """Return the part of a rule's `when` that may move."""
    when = rule.when if rule.recorded else {}
    return {path: value for path, value in when.items() if has_clock_reading(value)}


def move_rule(
    rule: StubRule, asked: dict[str, Any], started: float, is_replay: bool
) -> StubRule | None:
    """Return the rule for an attempt's call, or None unless its dates moved with the clock."""
    assert rule.recorded
    dated, then = dated_arguments(rule), rule.recorded.timestamp()
    elapsed = date.fromtimestamp(started) - date.fromtimestamp(then)
    changed = {path: old for path, old in dated.items() if old != asked[path]}
    old_dates, new_dates = _dates_in(changed), _dates_in([asked[path] for path in changed])
    shifts = [new - old for old in old_dates for new in new_dates]
    days = min(shifts, key=lambda shift: abs(shift - elapsed), default=elapsed)
    starts = [started]
    if is_replay and timedelta() < days < elapsed:  # the model's replies are from a day between
        starts.append(then + days.total_seconds())
    old_call, offset = _as_call(dated, then, 0), time.localtime(started).tm_gmtoff
    if all(_as_call(asked, start, offset).differs_from(old_call) for start in starts):
        return None

    anchors = [date.fromtimestamp(then), *old_dates]
    period = min(anchors) - _NEAR, max(anchors) + _NEAR
    answer = rule.model_dump(include=_ANSWER_FIELDS, exclude_unset=True)
    return rule.model_copy(update=_move(answer, days, period))


def _as_call(arguments: dict[str, Any], started: float, utc_offset: int) -> Effect:
    """Return a call in which each value is named as a date, so that none counts as free text."""
    values = {f"{path}.date": value for path, value in flatten_arguments(arguments)}
    return Effect(Call("tool", "", values), None, started, utc_offset)


def _dates_in(value: Any) -> list[date]:
    return [day for leaf in leaves(value) for day in find_dates(str(leaf))]


def _move(value: Any, days: timedelta, period: tuple[date, date]) -> Any:
    if isinstance(value, dict):
        return {_move(key, days, period): _move(item, days, period) for key, item in value.items()}
    if isinstance(value, list):
        return [_move(item, days, period) for item in value]
    return move_dates(value, days, *period) if isinstance(value, str) else value
