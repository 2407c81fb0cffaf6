"""Cases that failed before and still do, in which a check that held may have been lost."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from ageval.analysis.statistics import Count
from ageval.core.cases import Case, Turn
from ageval.core.records import Attempt, CaseResult
from ageval.core.values import canonical_json, to_plain

_FINISHES = ""  # stands for running to the end without raising, which every case asks for


@dataclass(frozen=True)
class CheckRecord:
    """How often one check held on each side of a case, as passes and attempts."""

    check: str
    old: Count
    new: Count


def records_of_checks(old: CaseResult, new: CaseResult, trials_only: bool) -> list[CheckRecord]:
    """Return a record for each check that both versions of the case have."""
    old_checks, new_checks = _checks_of(old.case), _checks_of(new.case)
    before = [_held(attempt, old_checks) for attempt in _scored(old, trials_only)]
    after = [_held(attempt, new_checks) for attempt in _scored(new, trials_only)]
    shared = [name for name in new_checks if name in old_checks]
    records = (
        CheckRecord(name, _count(before, name), _count(after, name))
        for name in (_FINISHES, *shared)
    )
    return [record for record in records if record.old[1] and record.new[1]]


def lost_check(old: CaseResult, new: CaseResult) -> str | None:
    """Return the check that usually held and now usually fails, or the worst of several.

    In a critical case it is one that always held, and has failed once.
    """
    is_critical = new.case.critical
    lost = []
    for record in records_of_checks(old, new, trials_only=not is_critical):
        held, holds = record.old[0] / record.old[1], record.new[0] / record.new[1]
        if (held > 0.5 >= holds) or (is_critical and held == 1 > holds):
            lost.append((holds - held, record.check))
    return min(lost)[1] if lost else None


def check_holds(check: str, attempt: Attempt, case: Case) -> bool | None:
    """Return whether a check of `lost_check` held in an attempt, or None if that is unknown."""
    return None if attempt.status == "unscored" else _held(attempt, _checks_of(case)).get(check)


def _scored(result: CaseResult, trials_only: bool) -> list[Attempt]:
    attempts = result.trials if trials_only else result.attempts
    return [attempt for attempt in attempts if attempt.status != "unscored"]


def _count(attempts: list[dict[str, bool]], check: str) -> Count:
    known = [held[check] for held in attempts if check in held]
    return sum(known), len(known)


def _checks_of(case: Case) -> dict[str, tuple[str, int]]:
    """Name each check by all that it asks, and give its kind and its place among that kind."""
    seen: Counter[str] = Counter()
    checks = {}
    parts: list[Case | Turn] = [*case.turns, case]
    for number, part in enumerate(parts):
        for kind, asked in _written(part):
            turn = number if isinstance(part, Turn) else None
            checks[canonical_json([turn, kind, to_plain(asked)])] = kind, seen[kind]
            seen[kind] += 1
    return checks


def _written(part: Case | Turn) -> Iterator[tuple[str, object]]:
    yield from (("expect", pair) for pair in part.expect.items())
    yield from (pair for written in part.checks for pair in written.items())


def _held(attempt: Attempt, checks: dict[str, tuple[str, int]]) -> dict[str, bool]:
    """Say which checks held. An attempt that stopped early has only some of their scores."""
    if attempt.error and attempt.error.kind == "raised":
        return {_FINISHES: False}
    results: dict[str, list[bool | None]] = {}
    for score in attempt.scores:
        results.setdefault(score.check, []).append(score.passed)
    expected = Counter(kind for kind, _ in checks.values())
    held = {_FINISHES: "resume" not in results}  # that score says that an interrupt has gone
    for name, (kind, place) in checks.items():
        scores = results.get(kind, [])
        if len(scores) == expected[kind] and scores[place] is not None:
            held[name] = bool(scores[place])
    return held
