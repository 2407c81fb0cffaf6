"""The scorer, which applies a case's checks to an attempt."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from threading import RLock
from typing import TYPE_CHECKING, Any

from ageval.checks.judge.model import Judge
from ageval.checks.judge.rubrics import rubric_of
from ageval.checks.masks import leads_into_mask, unless_masked
from ageval.checks.metrics import measure, worst, written_checks
from ageval.checks.reading import difference, listing, value_at, without_bulk
from ageval.checks.refusals import Refusals
from ageval.checks.refused import against_refused, turn_of_refusal
from ageval.checks.registry import Check, parse
from ageval.checks.subject import Subject, turns_of
from ageval.core.cases import Case, Turn
from ageval.core.errors import AgevalError, Unscored, describe_error
from ageval.core.records import Attempt, Score, Status
from ageval.core.redaction import MASK
from ageval.core.settings import ModelSettings
from ageval.core.values import MISSING, brief, plural, to_plain, values_match

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel


class Scorer:
    """Scores an attempt against its case's checks. Safe to share between threads."""

    def __init__(
        self,
        root: Path,
        judge: "ModelSettings | BaseChatModel | None" = None,
        refusal_markers: Sequence[str] = (),
    ) -> None:
        self._root = root
        self._judge = None if judge is None else Judge(judge, root)
        self._refusals = Refusals(refusal_markers)
        self._checks: dict[str, Check] = {}
        self._lock = RLock()
        self.judge_name: str | None = self._judge.name if self._judge else None

    def prepare(self, cases: Iterable[Case]) -> None:
        """Load all that the cases need, so that a bad setting is found before anything runs."""
        for case in cases:
            for written in written_checks(case):
                try:
                    name = self._parsed(written).name
                except AgevalError as error:
                    raise AgevalError(f"case {case.id!r}: {error}") from error
                if name == "judge" and self._judge:
                    self._judge.load()

    def score(
        self, case: Case, attempt: Attempt, earlier: Sequence[Score] = (), masked: bool = False
    ) -> None:
        """Set the attempt's scores, metrics and status.

        `earlier` may spare a call to the judge. `masked` says that the attempt's values were
        stored or recorded, so that a check which reads a mask cannot decide.
        """
        if attempt.error is not None:
            raised = attempt.error.kind == "raised"
            attempt.status = "error" if raised else "unscored"
            attempt.scores = self._lowest_grades(case) if raised else ()
            if attempt.error.kind == "refused" and (failed := self._of_refusal(case, attempt)):
                attempt.status, attempt.scores = "fail", failed
            attempt.metrics = worst(case, attempt.scores)
            return
        subject = Subject(
            case, attempt, attempt, self._refusals, self._judge, earlier, None, masked
        )
        scores = self._turn_scores(subject) if case.turns else []
        scores += self._scores(case, subject)
        if attempt.unasked:
            scores.append(_unasked(case, attempt.unasked))
        attempt.scores = tuple(scores)
        attempt.status = _status(scores)
        attempt.metrics = measure(case, attempt, self._refusals)

    def _of_refusal(self, case: Case, attempt: Attempt) -> tuple[Score, ...]:
        asked = [(written, attempt, None) for written in case.checks]
        number, part = turn_of_refusal(attempt)
        asked_then = case.turns[number - 1].checks if number <= len(case.turns) else ()
        return tuple(
            replace(score, turn=turn)
            for written, calls, turn in [*asked, *((each, part, number) for each in asked_then)]
            for score in against_refused(self._parsed(written), calls)
        )

    def _scores(self, asked: Case | Turn, subject: Subject) -> list[Score]:
        scores = [_expected(subject, key, value) for key, value in asked.expect.items()]
        return scores + [self._run(written, subject) for written in asked.checks]

    def _turn_scores(self, whole: Subject) -> list[Score]:
        parts = turns_of(whole.attempt)
        scores = []
        for number, turn in enumerate(whole.case.turns, 1):
            if (part := next(parts, None)) is None:
                found = _never_reached(turn)
            else:
                found = self._scores(turn, replace(whole, attempt=part, turn=number))
            for score in found:
                score.turn = number
                score.reason = score.reason and f"turn {number}: {score.reason}"
            scores += found
        return scores

    def _run(self, written: dict[str, Any], subject: Subject) -> Score:
        check = self._parsed(written)
        if check.name == "judge" and self._judge:
            self._judge.load()  # a bad setting stops the run; it is no fault of one case
        try:
            score = check.run(subject)
        except Unscored as error:
            score = Score(check.name, None, str(error))
        except (Exception, SystemExit) as error:
            score = Score(check.name, None, f"{check.name} broke: {describe_error(error)}")
        else:
            score = unless_masked(score, subject, check) if subject.masked else score
            score.check = check.name
            score.reason = score.reason and f"{check.name}: {score.reason}"
        score.actual, score.reason = without_bulk(score.actual), to_plain(score.reason)
        score.definition = check.digest
        return score

    def _parsed(self, written: dict[str, Any]) -> Check:
        key = repr(written)
        if key not in self._checks:
            with self._lock:  # importing users' files changes sys.path
                self._checks[key] = parse(written, self._root)
        return self._checks[key]

    def _lowest_grades(self, case: Case) -> tuple[Score, ...]:
        judged = [self._parsed(each) for each in written_checks(case) if "judge" in each]
        scales = [rubric_of(**check.arguments).scale for check in judged] if self._judge else []
        reason = "judge: there is no answer, which counts as the lowest score"
        return tuple(Score("judge", False, reason, value=each[0], scale=each) for each in scales)


def _expected(subject: Subject, key: str, expected: Any) -> Score:
    output, shown = subject.output, to_plain(expected)
    actual = value_at(output, key)
    if actual is MISSING and leads_into_mask(output, key):
        actual = MASK
    if actual is MISSING:
        keys = f" (it has {listing(output)})" if isinstance(output, dict) and output else ""
        reason = f"expected {brief(shown)}, but the output has no such key{keys}"
        score = Score("expect", False, reason, key, shown, missing=True)
    else:
        passed = values_match(expected, actual)
        reason = "" if passed else difference(shown, actual)
        score = Score("expect", passed, reason, key, shown, actual)
    score = unless_masked(score, subject) if subject.masked else score
    score.actual, score.reason = (
        without_bulk(score.actual),
        score.reason and f"{key}: {score.reason}",
    )
    return score


def _never_reached(turn: Turn) -> list[Score]:
    names = ["expect"] * bool(turn.expect) + [name for written in turn.checks for name in written]
    return [Score(name, False, f"{name}: the conversation ended before it") for name in names]


def _unasked(case: Case, count: int) -> Score:
    given = len(case.resume)
    fault = f"resume: {count} of {plural(given, 'answer')} never asked for; an interrupt has gone"
    return Score("resume", False, fault, expected=given, actual=given - count)


def _status(scores: list[Score]) -> Status:
    results = [score.passed for score in scores]
    return "fail" if False in results else "unscored" if None in results else "pass"
