"""An attempt's effects, each with its arguments as plain values by their dotted paths."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

from ageval.analysis.changes.masks import as_text
from ageval.analysis.effects.moments import is_same_moment, without_readings
from ageval.core.nested import parse_if_json
from ageval.core.records import Attempt, Call
from ageval.core.redaction import MASK
from ageval.core.text import is_named_as_prose, is_wording
from ageval.core.tools import is_effect
from ageval.core.values import MISSING, canonical_json, nfc
from ageval.core.volatile import mask_random_ids

_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?")
_KEY = re.compile(r"[0-9a-f]{6,}|0\.\d{8,}")  # a random number, in decimal or hexadecimal
_QUANTITY = re.compile("amount|price|total|cost|cents|quantity|balance|limit", re.IGNORECASE)


class Effect:
    """One call that changed something, or would have without ageval."""

    def __init__(self, call: Call, node: str | None, started: float) -> None:
        self.call, self.node, self._started = call, node, started

    @cached_property
    def arguments(self) -> dict[str, Any]:
        """Every value at any depth. A null is left out, as a model may or may not send it."""
        values = (*_flattened(self.call.defaults), *_flattened(self.call.args))
        return {path: value for path, value in values if value is not None}

    def leaves_out(self, path: str) -> bool:
        """Return whether the call gave no value for an argument, though it may have a default."""
        return path not in self.arguments or path.partition(".")[0] in (self.call.defaults or ())

    @cached_property
    def digests(self) -> dict[str, str | None]:
        """The digest of each redacted argument: None where its release kept none."""
        values = _flattened(self.call.args, parse=False)
        paths = [path for path, value in values if isinstance(value, str) and MASK in value]
        if len(paths) != len(self.call.masked):
            return dict.fromkeys(paths)
        return dict(zip(paths, self.call.masked, strict=True))

    def is_free_text(self, path: str) -> bool:
        return is_wording(path, self.arguments.get(path), self.call.choices)

    def value(self, path: str) -> str | None:
        """Return an argument in a form that is equal for equal values, or None if it is absent."""
        return self._values.get(path)

    @cached_property
    def _values(self) -> dict[str, str]:
        return {path: self._comparable(path) for path in self.arguments}

    def _comparable(self, path: str) -> str:
        value = without_readings(self.arguments[path], self._started)
        # A tool gets the same number from 79, 79.0 and "79".
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        return nfc(as_text(value)) + (self.digests.get(path) or "")

    @cached_property
    def key(self) -> str:
        """What is equal for two calls that did the same, and is quick to compare."""
        firm = (path for path in self.arguments if not self.is_free_text(path))
        return canonical_json({path: self.value(path) for path in firm})

    def differs_from(self, old: "Effect") -> list[str]:
        """Return the paths of the arguments that are neither the same nor free text."""
        paths = old.arguments | self.arguments
        if "" in paths and len(paths) == 2:  # a tool takes its only argument with or without a name
            values = [side.value(path) for side in (old, self) for path in side.arguments]
            if len(values) == 2 and values[0] == values[1]:
                return []
        return [path for path in paths if not self._is_same(old, path)]

    def _is_same(self, old: "Effect", path: str) -> bool:
        before, after = (side.arguments.get(path, MISSING) for side in (old, self))
        if old.value(path) == self.value(path):
            return True
        if old.is_free_text(path) or self.is_free_text(path):
            return old._may_be_free_text(path) and self._may_be_free_text(path)
        if MISSING in (before, after):  # an argument that the tool gained or lost is no change
            return old.leaves_out(path) and self.leaves_out(path)
        if isinstance(before, str) != isinstance(after, str) and _are_one_number(before, after):
            return True
        if path in old.digests and path in self.digests:
            # Without both digests, only what is around the masks can be compared.
            return before == after and not (old.digests[path] and self.digests[path])
        if old.digests.get(path) == "" or self.digests.get(path) == "":
            return True  # a recording gave the mask in place of the value
        return before == after or is_same_moment(
            without_readings(before, old._started),
            old._started,
            without_readings(after, self._started),
            self._started,
        )

    def _may_be_free_text(self, path: str) -> bool:
        """A text may be left out, and one that is named as prose may be a single word."""
        value = self.arguments.get(path, MISSING)
        if value is MISSING or self.is_free_text(path):
            return True
        is_chosen = value in self.call.choices
        return isinstance(value, str) and not is_chosen and is_named_as_prose(path)

    def has_id_at(self, path: str) -> bool:
        value = self.arguments.get(path)
        if isinstance(value, str) and mask_random_ids(value) != value:
            return True
        return bool(_KEY.fullmatch(str(value))) and not _QUANTITY.search(path)


def _are_one_number(one: Any, other: Any) -> bool:
    """Return whether a text such as "79.00" is the number that the other value is."""
    texts = [str(one), str(other)]
    return all(map(_NUMBER.fullmatch, texts)) and Decimal(texts[0]) == Decimal(texts[1])


def _flattened(value: Any, path: str = "", parse: bool = True) -> Iterator[tuple[str, Any]]:
    """Yield the values inside plain data, by sorted path. `parse` also opens JSON in a text."""
    if parse and isinstance(value, str) and MASK not in value:
        value = parse_if_json(value)
    if path and value in ([], {}):  # which may clear something
        yield path, value
        return
    if isinstance(value, dict):
        items = [(key, value[key]) for key in sorted(value)]
    elif isinstance(value, list):
        items = [(str(index), item) for index, item in enumerate(value)]
    else:
        yield path, value
        return
    for key, item in items:
        yield from _flattened(item, f"{path}.{key}" if path else key, parse)


@dataclass
class AttemptEffects:
    """The effects of one attempt, by tool."""

    attempt: Attempt
    by_tool: dict[str, list[Effect]]

    @classmethod
    def of(
        cls, attempt: Attempt, read_only_tools: Collection[str], with_repeats: bool
    ) -> "AttemptEffects":
        """`with_repeats` counts a call once more for each time that a resumed node ran it."""
        by_tool: dict[str, list[Effect]] = defaultdict(list)
        placed = [(step.node, step.calls) for step in attempt.steps]
        for node, calls in (*placed, (None, attempt.outside)):
            for call in calls:
                if is_effect(call, read_only_tools):
                    times = 1 + call.repeats if with_repeats else 1
                    by_tool[call.name] += (
                        Effect(call, node, attempt.started) for _ in range(times)
                    )
        return cls(attempt, dict(by_tool))

    def __iter__(self) -> Iterator[Effect]:
        return (effect for effects in self.by_tool.values() for effect in effects)

    @property
    def is_cut_short(self) -> bool:
        """Whether ageval refused a call, so that the attempt may not have done all it meant to."""
        return bool(self.attempt.error and self.attempt.error.kind == "refused")

    def tells_of(self, tool: str) -> bool:
        """Return whether the attempt is evidence about a tool."""
        if self.is_cut_short:
            return any(effect.call.stub == "refused" for effect in self.by_tool.get(tool, ()))
        return self.attempt.status != "unscored"

    def was_told(self, text: str, before: Effect | None = None) -> bool:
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
