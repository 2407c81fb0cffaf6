"""Whether an attempt fails in the same way as the new version does. This module is pure.

Blame runs one case on many versions, and shrink runs many forms of a case. Turns are numbered anew
as others go, so in a form a check is known by what it asks, and not by its place.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from ageval.analysis.scored_checks import list_checks, scored_checks
from ageval.core.cases import Case, Turn
from ageval.core.records import Attempt, Score
from ageval.core.text import is_free_text
from ageval.core.values import canonical_json, to_plain

_CaseOrTurn = TypeVar("_CaseOrTurn", Case, Turn)

_UNUSED_ANSWER = "resume"  # the check that every case with answers to interrupts has


@dataclass(frozen=True)
class FailureMode:
    """The way in which an attempt failed: by an error, or else by some checks."""

    error: tuple[str, str | None] | None  # its class and its node
    checks: frozenset[Hashable] = frozenset()
    # In a form, for a check in `expect`: the wrong label that every failing attempt gave, if any.
    labels: frozenset[tuple[str, str]] = frozenset()

    @classmethod
    def of(cls, attempt: Attempt, form: Case | None = None) -> "FailureMode":
        if attempt.error:
            return cls((attempt.error.message.partition(":")[0], attempt.error.node))
        if form is None:
            scores = [score for score in attempt.scores if score.passed is False]
            return cls(None, frozenset((score.check, score.key, score.turn) for score in scores))
        failed = {
            _name(check.kind, check.written) if check else _UNUSED_ANSWER: score
            for score, check in scored_checks(form, attempt)
            if score.passed is False
        }
        labels = {(check, score.actual) for check, score in failed.items() if _has_label(score)}
        return cls(None, frozenset(failed), frozenset(labels))

    @classmethod
    def usual(cls, attempts: Sequence[Attempt], form: Case | None = None) -> "FailureMode":
        """Return the most common failure among attempts, of which at least one failed."""
        modes = [cls.of(item, form) for item in attempts if item.status in ("fail", "error")]
        [((error, checks), _)] = Counter((mode.error, mode.checks) for mode in modes).most_common(1)
        labels = [mode.labels for mode in modes if mode.checks == checks]
        return cls(error, checks, frozenset.intersection(*labels))

    def can_occur_in(self, form: Case) -> bool:
        """Return False if a form has lost every check that failed, and so need not be run."""
        if self.error or (form.resume and _UNUSED_ANSWER in self.checks):
            return True
        return any(_name(check.kind, check.written) in self.checks for check in list_checks(form))

    def occurs_in(self, attempt: Attempt, form: Case | None = None) -> bool:
        """Return whether an attempt fails so. Of several checks, some are enough."""
        if attempt.status not in ("fail", "error"):
            return False
        other = FailureMode.of(attempt, form)
        if self.error or other.error:
            return self.error == other.error
        expected_labels = {label for label in self.labels if label[0] in other.checks}
        return other.checks <= self.checks and expected_labels <= other.labels

    def without(self, checks: frozenset[Hashable]) -> "FailureMode":
        return replace(self, checks=self.checks - checks)


def without_checks(case: Case, checks: frozenset[Hashable]) -> Case:
    """Return a case without some of the checks that a `FailureMode` names."""

    def cleared(part: _CaseOrTurn) -> _CaseOrTurn:
        expect = {
            key: value
            for key, value in part.expect.items()
            if _name("expect", {key: value}) not in checks
        }
        staying = [check for check in part.checks if _name(next(iter(check)), check) not in checks]
        return replace(part, expect=expect, checks=tuple(staying))

    return replace(cleared(case), turns=tuple(map(cleared, case.turns)))


def _name(kind: str, written: dict[str, Any]) -> str:
    return canonical_json([kind, to_plain(written)])


def _has_label(score: Score) -> bool:
    """Return whether a score found a label, which does not follow the input as prose would."""
    is_text = score.check == "expect" and isinstance(score.actual, str)
    return is_text and not is_free_text(score.key or "", score.actual)
