"""The settings that scores depend on, and the cases in which a change to one may show."""

from collections import Counter
from collections.abc import Collection, Iterator

from ageval.core.cases import Case
from ageval.core.records import Attempt, CaseResult, Manifest, Score

Slot = tuple[str, int | None, int]  # a kind of check, its turn, and which of that kind it is there

_CHECKS_OF = {"refusal_markers": {"refuses", "no_refusal"}, "judge": {"judge"}}


def changed_settings(old: Manifest, new: Manifest) -> list[str]:
    """By their names in `ageval.toml`. Of an earlier release's run, only the judge is known."""
    changed = {"judge"} if old.judge != new.judge else set()
    if old.scoring is not None and new.scoring is not None:
        changed |= {name for name, _ in old.scoring.items() ^ new.scoring.items()}
    if not (old.judge and new.judge):  # then one side has no grades to compare
        changed.discard("judge")
    return sorted(changed)


def of_the_world(manifest: Manifest) -> dict[str, str]:
    """The settings that its attempts were made under, which no rescoring changes."""
    return {name: each for name, each in (manifest.scoring or {}).items() if is_of_world(name)}


def is_of_world(setting: str) -> bool:
    return setting.partition(".")[0] in ("stubs", "unstubbed", "fixture", "user")


def applies(setting: str, result: CaseResult) -> bool:
    """Whether a case was scored with a setting."""
    if setting == "user":
        return is_played_by_model(result.case)
    scores = (score for attempt in result.trials for score in attempt.scores)
    return setting != "judge" or any(score.check == "judge" for score in scores)


def sways(setting: str, old: CaseResult, new: CaseResult) -> bool:
    """Whether a changed setting may have made a difference between the sides, or hidden one."""
    if setting == "refusal_markers":
        return any(map(_turns_on_refusal, old.attempts + new.attempts))
    if setting == "checks":
        return old.fingerprint != new.fingerprint and old.case.checks != new.case.checks
    if is_of_world(setting) and setting != "user":
        return any(_met(setting, attempt) for attempt in old.attempts + new.attempts)
    return applies(setting, old) and applies(setting, new)


def is_played_by_model(case: Case) -> bool:
    """Whether a model plays its user."""
    return bool(case.user and case.user.get("goal"))


def _met(setting: str, attempt: Attempt) -> bool:
    """Whether a setting of the world had a part in an attempt."""
    kind, _, tool = setting.partition(".")
    if kind == "stubs":
        return any(call.name == tool and call.kind != "model" for call in attempt.calls)
    return kind == "fixture" or any(call.stub == "refused" for call in attempt.calls)


def fails_regardless(settings: Collection[str], old: CaseResult, new: CaseResult) -> bool:
    """Whether each new attempt that failed would have failed under the old settings too."""
    if any(map(is_of_world, settings)):
        return False
    swayed = {check for setting in settings for check in _CHECKS_OF.get(setting, ())}
    if "checks" in settings:
        swayed.update(*(each for each in new.case.checks if each not in old.case.checks))
    failures = (attempt for attempt in new.attempts if attempt.status == "fail")
    return all(set(failed_checks(attempt)) - swayed for attempt in failures)


def redefined_checks(old: CaseResult, new: CaseResult) -> set[Slot]:
    """The checks whose function or schema was edited, though no fingerprint shows it."""
    if not (after := _definitions(new)):
        return set()
    before = _definitions(old)
    return {slot for slot in before.keys() & after.keys() if before[slot] != after[slot]}


def _definitions(result: CaseResult) -> dict[Slot, str]:
    named = (trial for trial in result.trials if any(each.definition for each in trial.scores))
    slots = (pair for trial in named for pair in _in_slots(trial))
    return {slot: score.definition for slot, score in slots if score.definition}


def _in_slots(attempt: Attempt) -> Iterator[tuple[Slot, Score]]:
    seen: Counter[tuple[str, int | None]] = Counter()
    for score in attempt.scores:
        seen[score.check, score.turn] += 1
        yield (score.check, score.turn, seen[score.check, score.turn]), score


def failed_slots(attempt: Attempt) -> set[Slot]:
    return {slot for slot, score in _in_slots(attempt) if score.passed is False}


def failed_checks(attempt: Attempt) -> list[str]:
    return [score.check for score in attempt.scores if score.passed is False]


def _turns_on_refusal(attempt: Attempt) -> bool:
    failed = _CHECKS_OF["refusal_markers"].intersection(failed_checks(attempt))
    return bool(failed or attempt.metrics.get("refusal_rate"))
