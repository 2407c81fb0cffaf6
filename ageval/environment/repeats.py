"""The effects that written versions made, and whether another call merely repeats one of them."""

import re
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ageval.analysis.effects.calls import Effect
from ageval.core.records import Attempt, Call, decode_attempt
from ageval.core.redaction import Redactor
from ageval.core.settings import RedactSettings

_UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")


@dataclass(frozen=True, eq=False)
class Repeatable:
    """A call that a written version made, and that may therefore be made again."""

    effect: Effect
    random_paths: frozenset[str]  # of the arguments that hold a new UUID in every attempt

    def allows(self, other: Effect) -> bool:
        is_same_tool = other.call.name == self.effect.call.name
        return is_same_tool and self.random_paths.issuperset(other.differs_from(self.effect))


def repeatable_calls(*sides: Sequence[Attempt]) -> list[Repeatable]:
    """Return the tool calls of one case, each as often as any one of its attempts made it."""
    found: list[Repeatable] = []
    for attempts in sides:
        made = [list(_effects_of(attempt)) for attempt in attempts]
        random_ids = _random_ids(made)
        for effects in made:
            unmatched = list(found)
            for effect in effects:
                if twin := next((each for each in unmatched if each.allows(effect)), None):
                    unmatched.remove(twin)
                else:
                    paths = (
                        path for path, value in effect.arguments.items() if value in random_ids
                    )
                    found.append(Repeatable(effect, frozenset(paths)))
    return found


def _effects_of(attempt: Attempt) -> Iterator[Effect]:
    """Yield the calls whose arguments are known: a mask with no digest could hide any value."""
    for call in _calls_made(attempt):
        effect = Effect(replace(call, result=None), None, attempt.started)
        if call.args is not None and all(effect.digests.values()):
            yield effect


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


def _random_ids(attempts: list[list[Effect]]) -> set[str]:
    """Return the UUIDs that only one of several attempts used, as it does an idempotency key."""
    uses: Counter[str] = Counter()
    for effects in attempts if len(attempts) > 1 else ():
        values = {str(value) for effect in effects for value in effect.arguments.values()}
        uses.update(filter(_UUID.fullmatch, values))
    return {text for text, count in uses.items() if count == 1}


class Repeats:
    """The calls that one attempt may still repeat. It is safe to share between threads."""

    def __init__(self, repeatable: Sequence[Repeatable], redact: RedactSettings) -> None:
        self._left, self._redact = list(repeatable), redact
        self._has_masks = any(each.effect.digests for each in repeatable)
        self._started = time.time()
        self._taken: dict[object, Repeatable] = {}
        self._lock = threading.Lock()

    def take(self, call: Call, identity: object) -> bool:
        """Use up a call that this one repeats, if there is one. One identity uses up only one."""
        if self._has_masks:  # then only the digests of two redacted calls can be compared
            attempt = Attempt("", "unscored", outside=(replace(call),))
            (call,) = decode_attempt(Redactor(self._redact).line(attempt)).outside
        effect = Effect(call, None, self._started)
        with self._lock:
            if identity in self._taken:
                self._left.append(self._taken.pop(identity))
            made = next((each for each in self._left if each.allows(effect)), None)
            if made:
                self._left.remove(made)
                self._taken[identity] = made
        return made is not None
