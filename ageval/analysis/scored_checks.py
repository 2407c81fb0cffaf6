"""Which of a case's checks each score of an attempt is about. A score names only its kind."""

from collections import Counter, defaultdict
from typing import Any, NamedTuple

from ageval.core.cases import Case, Turn
from ageval.core.records import Attempt, Score


class WrittenCheck(NamedTuple):
    """One check of a case or of one of its turns."""

    turn: int | None  # counted from 1
    kind: str
    written: dict[str, Any]  # for `expect`, one key with its value


def list_checks(case: Case) -> list[WrittenCheck]:
    """Return a case's checks in the order in which they are scored."""
    parts: list[tuple[int | None, Case | Turn]] = [*enumerate(case.turns, 1), (None, case)]
    checks = []
    for turn, part in parts:
        checks += [WrittenCheck(turn, "expect", {key: value}) for key, value in part.expect.items()]
        checks += [WrittenCheck(turn, kind, check) for check in part.checks for kind in check]
    return checks


def scored_checks(case: Case, attempt: Attempt) -> list[tuple[Score, WrittenCheck | None]]:
    """Return each of an attempt's scores with its check, or with None if that is not known."""
    checks_by_kind = defaultdict(list)
    for check in list_checks(case):
        checks_by_kind[check.kind].append(check)
    totals = Counter(score.check for score in attempt.scores)
    in_order = {kind: iter(checks) for kind, checks in checks_by_kind.items()}

    pairs: list[tuple[Score, WrittenCheck | None]] = []
    for score in attempt.scores:
        checks = checks_by_kind[score.check]
        found = next(in_order[score.check]) if totals[score.check] == len(checks) else None
        # After a refused call, only the checks that it fails are scored, and in another order.
        # Their turns then tell, unless a baseline has dropped those along with the reasons.
        if attempt.error and attempt.error.kind == "refused" and score.reason:
            in_turn = [check for check in checks if check.turn == score.turn]
            found = in_turn[0] if len(in_turn) == 1 else found
        pairs.append((score, found))
    return pairs
