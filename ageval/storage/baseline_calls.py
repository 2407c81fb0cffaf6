"""What a baseline keeps of calls: enough to say later what changed, with no clock and no bulk."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from ageval.analysis.changes.masks import abridged, without_clock
from ageval.analysis.changes.parts import parsed
from ageval.analysis.effects.moments import without_readings
from ageval.core.answers import text_of_content
from ageval.core.records import Attempt, Call, Given
from ageval.core.values import digest

_LONGEST = 2000  # characters of a result or a reply
_GIST = 80  # of a tool's message, whose content is its call's result


class CallKeeper:
    """Cuts down one run's calls. `texts` gathers, by new digests, those that they still name."""

    def __init__(self, texts: Mapping[str, Any]) -> None:
        self._stored = texts
        self.texts: dict[str, Any] = {}

    def calls(self, calls: tuple[Call, ...], started: float) -> tuple[Call, ...]:
        return tuple(
            replace(
                call,
                args=without_readings(call.args, started),
                result=abridged(without_clock(parsed(call.result), started), _LONGEST),
                error=without_clock(call.error, started),
                given=call.given and self._given(call.given, started),
                batch=None,
            )
            for call in calls
        )

    def _given(self, given: Given, started: float) -> Given:
        tools = sorted(self._keep(self._stored.get(d)) for d in self._stored.get(given.tools, ()))
        return replace(
            given,
            instructions=self._keep(without_clock(self._stored.get(given.instructions), started)),
            tools=self._keep(tools),
            settings=self._keep(without_clock(self._stored.get(given.settings), started)),
        )

    def _keep(self, value: Any) -> str:
        """Under the digest of what is left after redaction, which gives no secret away."""
        if not value:
            return ""
        self.texts[name := digest(value)] = value
        return name


def kept_transcript(attempt: Attempt) -> tuple[Any, ...]:
    """The messages' text and tool calls. A user's is kept whole, as it may hold the prompt."""

    def kept(message: dict[str, Any]) -> dict[str, Any]:
        role, text = message.get("role"), text_of_content(message.get("content"))
        text = without_clock(text, attempt.started)
        if role != "user":
            text = abridged(text, _GIST if role == "tool" else _LONGEST)
        asked = without_clock(message.get("tool_calls"), attempt.started)
        fields = {"role": role, "content": text, "tool_calls": asked}
        return {name: value for name, value in fields.items() if value}

    return tuple(map(kept, attempt.transcript))


def texts_named(attempt: Attempt, texts: Mapping[str, Any]) -> Iterator[str]:
    """The digests of what its models were given."""
    for given in (call.given for call in attempt.calls if call.given):
        tools = texts.get(given.tools, ())
        yield from filter(None, (given.instructions, given.settings, given.tools, *tools))
