"""What a baseline keeps of a run: no times, no outputs, and digests in place of writes."""

from dataclasses import replace
from typing import Any

from ageval.analysis.changes.masks import without_clock
from ageval.analysis.changes.parts import leaves
from ageval.analysis.effects.moments import may_move_with_the_day, without_readings
from ageval.analysis.worlds import steady_world
from ageval.analysis.writes import write_digest
from ageval.core.answers import answer_of
from ageval.core.records import Attempt, Manifest, Reply, Result, Score, Step
from ageval.storage.baseline_calls import CallKeeper, kept_transcript


def baseline_manifest(manifest: Manifest) -> Manifest:
    """Without times, ids, or anything else of the moment."""
    kept = ("structure", "remote", "judge", "langgraph", "scoring", "hash_seed")
    return Manifest(manifest.target, **{name: getattr(manifest, name) for name in kept})


def baseline_attempts(result: Result, keeper: CallKeeper) -> list[Attempt]:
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
    answers = (without_clock(answer_of(each.output), attempt.started) for each in attempt.replies)
    said = without_clock(list(attempt.said), attempt.started)
    return {"said": tuple(said), "replies": tuple(map(Reply, answers))}
