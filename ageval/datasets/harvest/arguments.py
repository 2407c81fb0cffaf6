"""Telling the arguments that another attempt will repeat from those that it will make up anew."""

import re
from collections.abc import Collection, Iterator
from datetime import datetime, timezone
from typing import Any

from ageval.analysis.effects.calls import flatten_arguments
from ageval.checks.effects import ANY
from ageval.core.nested import leaves
from ageval.core.redaction import MASK
from ageval.core.text import is_free_text, without_free_text
from ageval.core.values import canonical_json, to_plain
from ageval.core.volatile import UUID, find_clock_readings, has_clock_reading
from ageval.datasets.harvest.look_ups import LookUps
from ageval.datasets.harvest.threads import ObservedCall, ThreadTurn, TrafficThread

_ONE_TIME_KEY = re.compile("idempoten|nonce|(request|correlation|trace)_?id", re.IGNORECASE)
_MONTH = 31 * 86_400  # a date this near to its turn may have been counted from the day


class ThreadArguments:
    """Finds the values in a thread's calls that came from a clock or a random source.

    Such a value is in no input, config or earlier result of the thread. But nor is an order's id
    that a node read from a database, and a wrong one must fail. So an id is *fresh* only if
    something shows that it was made up, and is otherwise *unexplained*.
    """

    def __init__(self, thread: TrafficThread, look_ups: LookUps) -> None:
        # Each id, with the argument that has it, as `tool.name`.
        self.fresh_ids: dict[str, str] = {}
        self.unexplained_ids: dict[str, str] = {}
        self._dates: set[str] = set()
        self._said = [[turn.input, turn.answers] for turn in thread.turns]
        given: list[Any] = [thread.metadata]
        for turn in thread.turns:
            given += [turn.input, turn.answers]
            for call in turn.calls:
                self._sort_ids(call, given, thread.id, look_ups)
                for _, text in _named_texts(call.args):
                    is_date = _is_near(text, turn.started) and text not in self.fresh_ids
                    if is_date and not _is_given(text, given):
                        self._dates.add(text)
                if not (call.runs and call.sub_agent):  # whose calls come next, and may be echoed
                    given += [call.result, call.artifact, call.update]

    def _sort_ids(
        self, call: ObservedCall, given: list[Any], thread_id: str, look_ups: LookUps
    ) -> None:
        """File each id that is first seen in this call as fresh or as unexplained."""
        fresh, unexplained = {}, {}
        for name, text in _named_texts(call.args):
            ids = UUID.findall(text)
            is_key = bool(_ONE_TIME_KEY.search(name))
            if not (ids or is_key) or " " in text or _is_known(text, look_ups.constant_ids):
                continue
            is_sorted = text in self.fresh_ids or text in self.unexplained_ids
            if is_sorted or _is_id_given([text] if is_key else ids, given):
                continue
            is_made_up = is_key or name in look_ups.drawn_names
            if is_made_up or all(each == thread_id or each in self.fresh_ids for each in ids):
                fresh[text] = f"{call.name}.{name}"
            else:
                unexplained[text] = f"{call.name}.{name}"
        self.unexplained_ids |= unexplained
        self.fresh_ids |= {text: place for text, place in fresh.items() if text not in unexplained}

    def stable(self, call: ObservedCall) -> dict[str, Any]:
        """Return the arguments that another attempt should repeat exactly."""
        return {
            name: value
            for name, value in without_free_text(call.args).items()
            if value is not None and not any(map(self._is_volatile, leaves(value)))
        }

    def unexplained(self, call: ObservedCall) -> dict[str, Any]:
        """Return the unexplained ids of a call, by their dotted paths."""
        values = flatten_arguments(call.args, open_json=False)
        return {path: value for path, value in values if str(value) in self.unexplained_ids}

    def uses_the_clock(self, call: ObservedCall) -> bool:
        return any(str(leaf) in self._dates for leaf in leaves(call.args))

    def dated(self, call: ObservedCall) -> dict[str, Any]:
        """Return the single values that hold a date or a time, by their dotted paths.

        Free text counts only if its date is near, since no other wording will match it.
        """
        return {
            path: value
            for path, value in flatten_arguments(call.args, open_json=False)
            if has_clock_reading(value)
            and self.expected(value) == value
            and (value in self._dates or not is_free_text(path, value))
        }

    def counted_from(self, turn: ThreadTurn, values: Any) -> dict[str, str]:
        """Return the key `recorded`, if these have a date or a time which the user did not name."""
        readings = [each for leaf in leaves(values) for each in find_clock_readings(str(leaf))]
        if not turn.started or all(_is_given(each.text, self._said) for each in readings):
            return {}
        return {"recorded": datetime.fromtimestamp(int(turn.started), timezone.utc).isoformat()}

    def expected(self, value: Any) -> Any:
        """Return arguments for the check `effects`, with `ANY` for those that cannot repeat."""
        if isinstance(value, dict):
            return {name: self.expected(item) for name, item in value.items()}
        if isinstance(value, list):
            return [self.expected(item) for item in value]
        is_unrepeatable = isinstance(value, str) and (MASK in value or value in self.fresh_ids)
        return ANY if is_unrepeatable else value

    def _is_volatile(self, leaf: Any) -> bool:
        text = str(leaf)
        is_id = text in self.fresh_ids or text in self.unexplained_ids
        return MASK in text or is_id or text in self._dates


def _named_texts(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Yield each single value as text, with the nearest key above it."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _named_texts(item, str(key))
    elif isinstance(value, list):
        for item in value:
            yield from _named_texts(item, name)
    elif value:
        yield name, str(value)


def _is_near(text: str, started: float) -> bool:
    readings = find_clock_readings(text) if started else []
    return any(each.may_lie_between(started - _MONTH, started + _MONTH) for each in readings)


def _is_known(text: str, known_ids: Collection[str]) -> bool:
    inside = [match[0] for match in UUID.finditer(text)]
    return text in known_ids or (bool(inside) and all(each in known_ids for each in inside))


def _is_given(text: str, given: list[Any]) -> bool:
    return text in canonical_json(to_plain(given))


def _is_id_given(ids: list[str], given: list[Any]) -> bool:
    """Return whether each id was given, perhaps in another case or without its dashes."""
    text = canonical_json(to_plain(given)).lower().replace("-", "")
    return all(each.lower().replace("-", "") in text for each in ids)
