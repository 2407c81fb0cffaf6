"""How the worlds that two sides leave behind differ, ids and clocks apart."""

from typing import Any

from ageval.analysis.changes.parts import Field, differing_fields
from ageval.core.records import Attempt, CaseResult
from ageval.core.volatile import mask_clock, mask_uuids


def steady_world(attempt: Attempt) -> Any:
    """Its world, without what is new in every attempt."""
    return _without_uuids(mask_clock(attempt.world, attempt.started))


def _without_uuids(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_uuids(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_uuids(item) for item in value]
    return mask_uuids(value) if isinstance(value, str) else value


def world_changes(old: list[Attempt], new: list[Attempt]) -> list[Field]:
    """What already varied between the attempts of one side is no change."""
    sides = [[steady_world(a) for a in side if a.world is not None] for side in (old, new)]
    if not all(sides):
        return []
    varied = {path for s in sides for each in s[1:] for path, *_ in differing_fields(s[0], each)}
    fields = differing_fields(sides[0][0], sides[1][0])
    return [each for each in fields if not any(_overlap(each[0], path) for path in varied)]


def _overlap(one: str, other: str) -> bool:
    shorter, longer = sorted((one, other), key=len)
    return not shorter or f"{longer}.".startswith(f"{shorter}.")


def changed_seeds(old: CaseResult, new: CaseResult) -> list[str]:
    """What a case's world is built from, and was edited, though no fingerprint shows it."""
    if not new.typical.seeds:
        return []
    before, after = ({k: v for each in s.trials for k, v in each.seeds.items()} for s in (old, new))
    return sorted(name for name in before.keys() & after.keys() if before[name] != after[name])
