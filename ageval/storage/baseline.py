"""What a baseline keeps of a run: no times, no outputs, and digests in place of writes."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from ageval.analysis.changes.masks import abridged
from ageval.analysis.effects.moments import may_move_with_the_day, without_readings
from ageval.analysis.worlds import steady_world
from ageval.analysis.writes import write_digest
from ageval.core.answers import content_text, find_answer
from ageval.core.nested import leaves, parse_if_json
from ageval.core.records import (
    Attempt,
    Call,
    CaseResult,
    Manifest,
    ModelInput,
    Score,
    Step,
    TurnResult,
)
from ageval.core.values import digest
from ageval.core.volatile import mask_clock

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
                result=abridged(mask_clock(parse_if_json(call.result), started), _LONGEST),
                error=mask_clock(call.error, started),
                given=call.given and self._given(call.given, started),
                batch=None,
            )
            for call in calls
        )

    def _given(self, given: ModelInput, started: float) -> ModelInput:
        tools = sorted(self._keep(self._stored.get(d)) for d in self._stored.get(given.tools, ()))
        return replace(
            given,
            instructions=self._keep(mask_clock(self._stored.get(given.instructions), started)),
            tools=self._keep(tools),
            settings=self._keep(mask_clock(self._stored.get(given.settings), started)),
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
        role, text = message.get("role"), content_text(message.get("content"))
        text = mask_clock(text, attempt.started)
        if role != "user":
            text = abridged(text, _GIST if role == "tool" else _LONGEST)
        asked = mask_clock(message.get("tool_calls"), attempt.started)
        fields = {"role": role, "content": text, "tool_calls": asked}
        return {name: value for name, value in fields.items() if value}

    return tuple(map(kept, attempt.transcript))


def texts_named(attempt: Attempt, texts: Mapping[str, Any]) -> Iterator[str]:
    """The digests of what its models were given."""
    for given in (call.given for call in attempt.calls if call.given):
        tools = texts.get(given.tools, ())
        yield from filter(None, (given.instructions, given.settings, given.tools, *tools))


def baseline_manifest(manifest: Manifest) -> Manifest:
    """Without times, ids, or anything else of the moment."""
    kept = ("structure", "remote", "judge", "langgraph", "scoring", "hash_seed")
    return Manifest(manifest.target, **{name: getattr(manifest, name) for name in kept})


def baseline_attempts(result: CaseResult, keeper: CallKeeper) -> list[Attempt]:
    """The typical attempt with digests of its writes, then the others, which show what varies."""
    scored = [attempt for attempt in result.attempts if attempt.status != "unscored"]
    everything = replace(result, trials=scored or result.trials[:1], reruns=[])
    typical = everything.typical
    others = [attempt for attempt in everything.trials if attempt is not typical]
    attempts = [_cut_down(each, each is typical, keeper) for each in (typical, *others)]
    for other in attempts[1:]:
        other.world = None if other.world == attempts[0].world else other.world
    return [replace(attempt, trial=trial) for trial, attempt in enumerate(attempts)]


def _cut_down(attempt: Attempt, is_typical: bool, keeper: CallKeeper) -> Attempt:
    def step(each: Step) -> Step:
        digests = {key: write_digest(each.writes[key], attempt.started) for key in each.writes}
        digests = dict(sorted((each.digests | digests).items())) if is_typical else {}
        calls = keeper.calls(each.calls, attempt.started)
        return replace(each, writes={}, ms=0.0, calls=calls, digests=digests)

    def score(each: Score) -> Score:
        return each if is_typical else Score(each.check, each.passed, scale=each.scale)

    return Attempt(
        attempt.case,
        attempt.status,
        steps=tuple(step(each) for each in attempt.steps if not each.aside),
        outside=keeper.calls(attempt.outside, attempt.started),
        scores=tuple(map(score, attempt.scores)),
        metrics=attempt.metrics,
        # Line numbers move with any edit, and the baseline should not.
        error=attempt.error and replace(attempt.error, file=None, line=None, traceback=()),
        sight=attempt.sight,
        started=_hour_for_dates(attempt),
        paused_at=attempt.paused_at,
        transcript=kept_transcript(attempt),
        world=steady_world(attempt),
        seeds=attempt.seeds,
        out_of_turns=attempt.out_of_turns,
        **(_conversation(attempt) if is_typical and attempt.said else {}),
    )


def _hour_for_dates(attempt: Attempt) -> float:
    """Return the hour in which an attempt started, if a date that it gave a tool needs it.

    "In 14 days" is another date tomorrow. Any other attempt keeps no time, and so never changes.
    """
    arguments = [call.args for call in attempt.calls if call.kind == "tool"]
    if any(map(may_move_with_the_day, leaves(without_readings(arguments, attempt.started)))):
        return attempt.started // 3600 * 3600
    return 0.0


def _conversation(attempt: Attempt) -> dict[str, Any]:
    """What a simulated user said is in no case, so it is kept, with the answers."""
    answers = (mask_clock(find_answer(each.output), attempt.started) for each in attempt.replies)
    said = mask_clock(list(attempt.said), attempt.started)
    return {"said": tuple(said), "replies": tuple(map(TurnResult, answers))}
