"""Differences between two runs that are no change to the target, and so limit what is comparable.

The sides may have been scored under other settings, a check or a world may have been edited without
the case's fingerprint showing it, and one recorder may have captured more than the other.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace

from ageval.core.cases import Case
from ageval.core.records import (
    CAPTURE_STREAM,
    STORE_KEY,
    Attempt,
    Call,
    CaseResult,
    Manifest,
    Score,
    Step,
    Structure,
)
from ageval.core.text import package_name

CheckSlot = tuple[str, int | None, int]  # a kind of check, its turn, and its number in that turn

_CHECKS_BY_SETTING = {"refusal_markers": {"refuses", "no_refusal"}, "judge": {"judge"}}
_WORLD_SETTINGS = ("stubs", "unstubbed", "fixture", "user")

_CAPTURE_BASIC = 0  # only the calls that LangChain reported
_CAPTURE_ALL_CALLS = 1  # higher levels see the same calls, and only say more about each


# Settings that scores depend on


def changed_settings(old: Manifest, new: Manifest) -> list[str]:
    """Return the settings in which two runs differ, by their names in `ageval.toml`.

    Of a run that was stored without its settings, only the judge is known.
    """
    changed = {"judge"} if old.judge != new.judge else set()
    if old.scoring is not None and new.scoring is not None:
        changed |= {name for name, _ in old.scoring.items() ^ new.scoring.items()}
    if not (old.judge and new.judge):  # then one side has no grades to compare
        changed.discard("judge")
    return sorted(changed)


def world_settings(manifest: Manifest) -> dict[str, str]:
    """Return the digests of the settings that attempts were made under. Rescoring keeps them."""
    digests = manifest.scoring or {}
    return {name: digest for name, digest in digests.items() if is_world_setting(name)}


def is_world_setting(setting: str) -> bool:
    return setting.partition(".")[0] in _WORLD_SETTINGS


def has_model_as_user(case: Case) -> bool:
    """Return whether a model plays the simulated user of a case."""
    return bool(case.user and case.user.get("goal"))


def never_parted(old: CaseResult, new: CaseResult) -> bool:
    """Return whether each new trial got all of its models' replies from an old one."""
    if len(old.trials) != len(new.trials):
        return False
    return all(
        before.is_paired_with(after) and not after.has_parted
        for before, after in zip(old.trials, new.trials, strict=True)
    )


def was_refused(attempt: Attempt) -> bool:
    """Return whether a refused call ended an attempt, which may have meant to do more."""
    return bool(attempt.error and attempt.error.kind == "refused")


def has_same_route(old: Attempt, new: Attempt) -> bool:
    """Return whether two attempts took one path, as far as a refused call let either go."""
    before, after = old.path, new.path
    if was_refused(old):
        after = after[: len(before)]
    if was_refused(new):
        before = before[: len(after)]
    return before == after


def without_refused_trials(result: CaseResult) -> CaseResult:
    """Return a case with only the trials whose cost is the target's own doing."""
    if not any(map(was_refused, result.trials)):
        return result
    return replace(result, trials=[trial for trial in result.trials if not was_refused(trial)])


def setting_applies(setting: str, result: CaseResult) -> bool:
    """Return whether a case was scored with a setting."""
    if setting == "user":
        return has_model_as_user(result.case)
    if setting == "judge":
        return any(score.check == "judge" for trial in result.trials for score in trial.scores)
    return True


def setting_affects(setting: str, old: CaseResult, new: CaseResult) -> bool:
    """Return whether a changed setting may have made a difference in a case, or hidden one."""
    if setting == "refusal_markers":
        return any(map(_depends_on_refusal, old.attempts + new.attempts))
    if setting == "checks":
        return old.fingerprint != new.fingerprint and old.case.checks != new.case.checks
    if is_world_setting(setting) and setting != "user":
        return any(_used_world_setting(attempt, setting) for attempt in old.attempts + new.attempts)
    return setting_applies(setting, old) and setting_applies(setting, new)


def _depends_on_refusal(attempt: Attempt) -> bool:
    failed = _CHECKS_BY_SETTING["refusal_markers"] & _failed_checks(attempt)
    return bool(failed or attempt.metrics.get("refusal_rate"))


def _used_world_setting(attempt: Attempt, setting: str) -> bool:
    kind, _, tool = setting.partition(".")
    if kind == "stubs":
        return any(call.name == tool and call.kind != "model" for call in attempt.calls)
    return kind == "fixture" or any(call.stub == "refused" for call in attempt.calls)


def fails_regardless(settings: Collection[str], old: CaseResult, new: CaseResult) -> bool:
    """Return whether each new attempt that failed would have failed under the old settings too."""
    if any(map(is_world_setting, settings)):
        return False
    affected_checks: set[str] = set()
    for setting in settings:
        affected_checks.update(_CHECKS_BY_SETTING.get(setting, ()))
    if "checks" in settings:
        for check in new.case.checks:
            if check not in old.case.checks:
                affected_checks.update(check)
    failures = [attempt for attempt in new.attempts if attempt.status == "fail"]
    return all(_failed_checks(attempt) - affected_checks for attempt in failures)


def _failed_checks(attempt: Attempt) -> set[str]:
    return {score.check for score in attempt.scores if score.passed is False}


# Edits that no fingerprint shows


def redefined_checks(old: CaseResult, new: CaseResult) -> set[CheckSlot]:
    """Return the checks whose function or schema was edited."""
    after = _check_definitions(new)
    if not after:
        return set()
    before = _check_definitions(old)
    return {slot for slot in before.keys() & after.keys() if before[slot] != after[slot]}


def _check_definitions(result: CaseResult) -> dict[CheckSlot, str]:
    definitions = {}
    for trial in result.trials:
        if not any(score.definition for score in trial.scores):  # spares most cases the numbering
            continue
        for slot, score in _scores_by_slot(trial):
            if score.definition:
                definitions[slot] = score.definition
    return definitions


def _scores_by_slot(attempt: Attempt) -> Iterator[tuple[CheckSlot, Score]]:
    seen: Counter[tuple[str, int | None]] = Counter()
    for score in attempt.scores:
        seen[score.check, score.turn] += 1
        yield (score.check, score.turn, seen[score.check, score.turn]), score


def failed_slots(attempt: Attempt) -> set[CheckSlot]:
    """Return the checks that an attempt failed, in the form that `redefined_checks` gives."""
    return {slot for slot, score in _scores_by_slot(attempt) if score.passed is False}


def changed_seeds(old: CaseResult, new: CaseResult) -> list[str]:
    """Return the names of what a case's world is built from, where that was edited."""
    if not new.typical.seeds:
        return []
    before, after = _seed_digests(old), _seed_digests(new)
    return sorted(name for name in before.keys() & after.keys() if before[name] != after[name])


def _seed_digests(result: CaseResult) -> dict[str, str]:
    digests: dict[str, str] = {}
    for trial in result.trials:
        digests.update(trial.seeds)
    return digests


def has_same_input(old: CaseResult, new: CaseResult) -> bool:
    """Return whether both sides gave the target the same input, in the same world."""
    return old.case.input_digest() == new.case.input_digest() and not changed_seeds(old, new)


# Installed packages


def changed_packages(old: Manifest, new: Manifest) -> list[str]:
    """Return each of the `differing_packages` in words, as in "openai 1.0 → 2.0"."""
    return [f"{name} {was} → {now}" for name, was, now in differing_packages(old, new)]


def differing_packages(old: Manifest, new: Manifest) -> list[tuple[str, str, str]]:
    """Return the name and both versions of each package that the sides imported in two versions.

    Those that the project declares come first. LangGraph is left out, as a manifest has it apart,
    and so is genai-prices, which ageval itself imports.
    """
    declared = set(map(_required_package, new.dependencies or ()))
    names = (old.packages.keys() & new.packages.keys()) - {"langgraph", "genai-prices"}
    return [
        (name, old.packages[name], new.packages[name])
        for name in sorted(names, key=lambda name: (name not in declared, name))
        if old.packages[name] != new.packages[name]
    ]


def changed_requirements(old: Collection[str], new: Collection[str]) -> list[str]:
    """Return each declared requirement that differs, as in "openai>=1 → openai>=2"."""
    dropped, added = sorted(set(old) - set(new)), sorted(set(new) - set(old))
    changes = []
    for package in sorted(set(map(_required_package, dropped + added))):
        before = " and ".join(text for text in dropped if _required_package(text) == package)
        after = " and ".join(text for text in added if _required_package(text) == package)
        if before and after:
            changes.append(f"{before} → {after}")
        else:
            changes.append(f"{before} removed" if before else f"{after} added")
    return changes


def _required_package(requirement: str) -> str:
    return package_name(re.split(r"[^\w.-]", requirement)[0])


# Capture levels


def at_common_capture_level(old: CaseResult, new: CaseResult) -> tuple[CaseResult, CaseResult]:
    """Return both results without what only one side could record: it is no new cost or cause."""
    levels = {_capture_level(old), _capture_level(new)}
    if len(levels) == 1:
        return old, new
    return _reduce_result(old, levels), _reduce_result(new, levels)


def comparable_structures(old: Manifest, new: Manifest) -> tuple[Structure, Structure]:
    """Return both structures, without edges if only one is a server's, which lists other ones."""
    if old.remote == new.remote or not (old.structure.nodes and new.structure.nodes):
        return old.structure, new.structure
    return Structure(old.structure.nodes), Structure(new.structure.nodes)


def _capture_level(result: CaseResult) -> int:
    for trial in result.trials:
        if trial.capture_level != _CAPTURE_BASIC:
            return min(trial.capture_level, _CAPTURE_ALL_CALLS)
    return _CAPTURE_BASIC


def _reduce_result(result: CaseResult, levels: set[int]) -> CaseResult:
    trials = [_reduce_attempt(trial, levels) for trial in result.trials]
    reruns = [_reduce_attempt(rerun, levels) for rerun in result.reruns]
    return replace(result, trials=trials, reruns=reruns)


def _reduce_attempt(attempt: Attempt, levels: set[int]) -> Attempt:
    steps = tuple(_reduce_step(step, levels) for step in attempt.steps if not step.threaded)
    return replace(attempt, steps=steps, outside=_reduce_calls(attempt.outside, levels))


def _reduce_step(step: Step, levels: set[int]) -> Step:
    writes = {key: value for key, value in step.writes.items() if key != STORE_KEY}
    digests = {key: value for key, value in step.digests.items() if key != STORE_KEY}
    return replace(step, calls=_reduce_calls(step.calls, levels), writes=writes, digests=digests)


def _reduce_calls(calls: tuple[Call, ...], levels: set[int]) -> tuple[Call, ...]:
    kept = []
    for call in calls:
        if call.direct or call.threaded:
            continue
        if _CAPTURE_BASIC in levels:
            if call.ran_as:
                continue
            call = replace(call, nested=False)
        if CAPTURE_STREAM in levels and call.given:
            call = replace(call, given=replace(call.given, tools="", settings=""))
        kept.append(call)
    return tuple(kept)
