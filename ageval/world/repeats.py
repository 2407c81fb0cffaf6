"""The effects that written versions made, and whether another call merely repeats one of them."""

import re
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from ageval.analysis.changes.free_text import is_wording
from ageval.analysis.changes.masks import without_clock
from ageval.analysis.changes.parts import differing_fields, leaves
from ageval.records import Attempt, Call, decode
from ageval.redaction import MASK, Redactor
from ageval.settings import RedactSettings

_UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")


def repeatable_calls(*sides: Sequence[Attempt]) -> list[Call]:
    """Return the tool calls of one case, each as often as any one of its attempts made it."""
    found: list[Call] = []
    for attempts in sides:
        made = [list(_calls_made(attempt)) for attempt in attempts]
        random_ids = _random_ids(made)
        for attempt, calls in zip(attempts, made, strict=True):
            unmatched = list(found)
            for call in calls:
                args = without_clock(_without(call.args, random_ids), attempt.started)
                kept = Call("tool", call.name, args, choices=call.choices, masked=call.masked)
                twins = (e for e in unmatched if e.masked == kept.masked and _is_alike(e, kept))
                if twin := next(twins, None):
                    unmatched.remove(twin)
                else:
                    found.append(kept)
    return found


def _calls_made(attempt: Attempt) -> Iterator[Call]:
    """Yield the tool calls that really ran.

    Code that asks a model and deals with its tool calls on the spot leaves no record of them but
    the model's reply. Those count too, unless they may have been waiting for a person.
    """
    recorded = [call for call in attempt.calls if call.kind == "tool"]
    yield from (call for call in recorded if not call.stub)
    if attempt.paused_at or any(step.order == "resumed" for step in attempt.steps):
        return
    accounted_for = {call.name for call in recorded}
    accounted_for.update(_asked_in([step.writes for step in attempt.steps]))
    # A baseline has only digests of what was written, so nothing shows that these were dealt with.
    for call in () if any(step.digests for step in attempt.steps) else attempt.calls:
        for asked in (attempt.reply_to(call) or {}).get("tool_calls") or ():
            if isinstance(asked, dict) and asked.get("name") not in accounted_for:
                yield Call("tool", str(asked.get("name")), asked.get("args"))


def _asked_in(written: Any) -> Iterator[str]:
    """Yield the names of the tool calls in the messages that nodes handed on to their graph."""
    if isinstance(written, dict):
        if isinstance(calls := written.get("tool_calls"), list):
            yield from (str(call.get("name")) for call in calls if isinstance(call, dict))
        written = list(written.values())
    for item in written if isinstance(written, list) else ():
        yield from _asked_in(item)


def _random_ids(attempts: list[list[Call]]) -> set[str]:
    """Return the UUIDs that only one of several attempts used, as it does an idempotency key."""
    uses: Counter[str] = Counter()
    for calls in attempts if len(attempts) > 1 else ():
        texts = (leaf for call in calls for leaf in leaves(call.args) if isinstance(leaf, str))
        uses.update(set(filter(_UUID.fullmatch, texts)))
    return {text for text, count in uses.items() if count == 1}


def _without(value: Any, random_ids: set[str]) -> Any:
    if isinstance(value, dict):
        return {key: _without(item, random_ids) for key, item in value.items()}
    if isinstance(value, list):
        return [_without(item, random_ids) for item in value]
    return MASK if isinstance(value, str) and value in random_ids else value


def _is_alike(made: Call, call: Call) -> bool:
    """Return whether two calls differ in nothing but free text, and what a mask stands for."""
    return made.name == call.name and all(
        is_wording(path, old, made.choices) and is_wording(path, new, call.choices)
        for path, old, new in differing_fields(made.args, call.args)
    )


class Repeats:
    """The calls that one attempt may still repeat. It is safe to share between threads."""

    def __init__(self, repeatable: Sequence[Call], redact: RedactSettings) -> None:
        self._left, self._redact = list(repeatable), redact
        self._taken: dict[object, Call] = {}
        self._lock = threading.Lock()

    def take(self, call: Call, identity: object) -> bool:
        """Use up a call that this one repeats, if there is one. One identity uses up only one."""
        with self._lock:
            if identity in self._taken:
                self._left.append(self._taken.pop(identity))
            for made in self._left:
                if self._is_repeat(made, call):
                    self._left.remove(made)
                    self._taken[identity] = made
                    return True
        return False

    def _is_repeat(self, made: Call, call: Call) -> bool:
        if not _is_alike(made, replace(call, args=without_clock(call.args, time.time()))):
            return False
        if not any(made.masked):
            return True
        # A redacted argument would match any value, so its digest must agree.
        line = Redactor(self._redact).line(Attempt("", "unscored", outside=(replace(call),)))
        return decode(line).outside[0].masked == made.masked
