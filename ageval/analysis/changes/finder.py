"""The changes of a whole diff: each case's evidence, weighed against the noise in all of them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ageval.analysis.changes.change import CALLS, Change
from ageval.analysis.changes.conduct import Conduct, lacks_records
from ageval.analysis.changes.evidence import Evidence, Lead, Sides
from ageval.analysis.changes.outcomes import Topic
from ageval.analysis.changes.parts import differing_text, shown
from ageval.analysis.changes.templates import without_fillings
from ageval.analysis.renames import Renames
from ageval.analysis.run import Run
from ageval.analysis.sight import seen_alike
from ageval.core.records import Attempt, CaseResult
from ageval.core.values import canonical_json

_SAMPLE = 3  # cases that are repeated to learn whether a topic is noise
_TOPICS = 5  # that are looked into at a time


@dataclass(frozen=True)
class Changes:
    """By case: what changed beyond noise, and what explains each case that has a cause."""

    found: dict[str, list[Change]]
    explaining: dict[str, list[Change]]

    @property
    def calling_differently(self) -> list[str]:
        found = self.found.items()
        return sorted(case for case, own in found if any(each.kind in CALLS for each in own))


class ChangeFinder:
    """Gathers evidence case by case, and keeps only that of the cases that differ."""

    def __init__(self, old: Run, new: Run, renames: Renames) -> None:
        self._old, self._new, self._renames = old, new, renames
        self._evidence: dict[str, Evidence] = {}
        self._varied: Counter[Topic] = Counter()  # in how many cases
        self._cases = self._repeated = 0  # with calls; of those, with repeats on a side
        self.unrecorded: list[str] = []  # stored by a release that kept too little to compare

    def add(self, old: CaseResult, new: CaseResult, same_input: bool) -> None:
        attempts = old.attempts + new.attempts
        if not any(each.calls for each in attempts):
            return
        if lacks_records(old.typical) or lacks_records(new.typical):
            self.unrecorded.append(new.case.id)
            return
        self._cases += 1
        self._repeated += len(attempts) > 2
        first, *others = map(_records, attempts)
        if all(each == first for each in others):
            return
        sides = self._sides(old, new, new.typical)
        if same_input:
            evidence = sides.evidence(canonical_json(new.case.inputs))
        else:
            evidence = Evidence(1, given=sides.given(prompts=False))
        self._varied.update(evidence.varied)
        if evidence.leads or evidence.given:
            self._evidence[new.case.id] = evidence

    def _sides(self, old: CaseResult, new: CaseResult, shown: Attempt) -> Sides:
        before = map(self._renames.applied, _scored(old, old.typical))
        replies = not (lacks_records(old.typical) or lacks_records(shown))
        return Sides(
            [Conduct(each, self._old.texts, replies) for each in before],
            [Conduct(each, self._new.texts, replies) for each in _scored(new, shown)],
        )

    def conclude(self, broken: Collection[str], with_cause: Mapping[str, int]) -> Changes:
        """`with_cause` gives the trial to explain. A break is no noise, so nor is its lead."""
        real = {topic for topic, cases in self._topics().items() if self._is_real(topic, cases)}
        found = {}
        for case_id, evidence in self._evidence.items():
            leads = [
                lead
                for lead in evidence.leads
                if (lead.steady and lead.difference.topic in real)
                or (case_id in broken and not lead.loose)
            ]
            if changes := [*_outcomes(leads), *evidence.given]:
                found[case_id] = changes
        explaining = {case: self._explain(case, trial, real) for case, trial in with_cause.items()}
        stand_in = without_fillings(explaining | found)
        for changes in (*found.values(), *explaining.values()):
            changes[:] = [stand_in.get(c, c) if c.kind == "prompt" else c for c in changes]
        return Changes(found, explaining)

    def _topics(self) -> dict[Topic, dict[str, Lead]]:
        topics: dict[Topic, dict[str, Lead]] = defaultdict(dict)
        for case_id, evidence in self._evidence.items():
            for lead in evidence.leads:
                if lead.steady:
                    topics[lead.difference.topic][case_id] = lead
        return topics

    def _is_real(self, topic: Topic, leads: Mapping[str, Lead]) -> bool:
        """Whether more cases hold a difference than those that waver in it can account for."""
        repeats = [self._evidence[case_id].repeats for case_id in leads]
        varied = self._varied[topic]
        if 2 * sum(lead.loose for lead in leads.values()) > len(leads):
            return not varied and max(repeats) > 1
        held = sum(2 ** (count - 1) for count in repeats if count > 1)
        return held > varied or len(leads) * max(self._repeated, 1) > varied * self._cases

    def undecided(self) -> list[str]:
        """Cases whose free text differs in a call, with no repeat to tell if it always does."""
        topics = self._topics().items()
        return sorted(
            {
                case_id
                for topic, leads in topics
                if topic[0] in CALLS and not (self._varied[topic] or self._is_real(topic, leads))
                for case_id in leads
            }
        )

    def worth_repeating(self, attempts: int) -> list[str]:
        """A few cases for each difference that more attempts could show to be noise, or real."""
        samples = []
        for topic, leads in self._topics().items():
            is_noise = self._varied[topic] and all(lead.loose for lead in leads.values())
            thin = [case for case in leads if self._evidence[case].repeats < attempts]
            if not is_noise and (sample := thin[: max(0, _SAMPLE - len(leads) + len(thin))]):
                samples.append((topic[0] not in CALLS, sample))
        samples.sort(key=lambda each: each[0])
        return list(dict.fromkeys(case for _, sample in samples[:_TOPICS] for case in sample))

    def _explain(self, case_id: str, trial: int, real: Collection[Topic]) -> list[Change]:
        """The first outcome that differs, then what differed in what that call was given."""
        old, new = seen_alike(self._old.result(case_id), self._new.result(case_id))
        attempt = next((each for each in new.attempts if each.trial == trial), None)
        if not attempt or "unscored" in (old.status, new.status):
            return []
        if not (attempt.calls or old.typical.calls):
            return []
        sides = self._sides(old, new, attempt)
        if old.case.input_digest() != new.case.input_digest():
            return sides.given(prompts=False)
        evidence = sides.evidence(canonical_json(new.case.inputs))
        outcome, reach = self._first_outcome(sides, evidence.leads, real)
        if outcome and outcome[0].kind == "tool_result":
            return outcome
        own = [each for each in evidence.given if outcome and each.node == outcome[0].node]
        return [*outcome, *(own or evidence.given), *sides.history(reach)]

    def _first_outcome(
        self, sides: Sides, leads: list[Lead], real: Collection[Topic]
    ) -> tuple[list[Change], tuple[int, int] | None]:
        leads = [
            lead
            for lead in leads
            if lead.difference.topic in real
            or not (lead.loose or (lead.difference.kind != "decision" and not lead.steady))
            or (not lead.loose and len(sides.olds) > 1)
        ]
        if leads:
            return [_change(leads)], leads[0].difference.reach
        answer = sides.answer()
        return ([answer[0]], answer[1]) if answer else ([], None)


def _scored(result: CaseResult, first: Attempt) -> list[Attempt]:
    others = (each for each in result.attempts if each.trial != first.trial)
    return [first, *(each for each in others if each.status != "unscored")]


def _records(attempt: Attempt) -> tuple[Any, ...]:
    calls = [(c.name, c.args, c.result, c.error, c.given) for c in attempt.calls]
    return calls, attempt.transcript


def _outcomes(leads: list[Lead]) -> Iterator[Change]:
    """The first. A result that differs, perhaps harmlessly, must not hide a call that does."""
    if leads:
        yield (first := _change(leads))
        calls = [lead for lead in leads if lead.difference.kind in CALLS]
        if calls and first.kind not in CALLS:
            yield _change(calls)


def _change(leads: Iterable[Lead]) -> Change:
    """That of the first lead, with the other fields of its call."""
    first, *others = (lead.difference for lead in leads)
    fields = [each.field for each in (first, *others) if each.place[:3] == first.place[:3]]
    if first.kind == "tool_result":
        fields = [(path, *differing_text(old, new)) for path, old, new in fields]
    return Change(first.kind, first.node, first.tool, *shown(fields))
