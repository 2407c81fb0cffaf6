"""Telling a changed effect from chance, over the whole golden set.

A real model does something unusual now and then, so one attempt with another effect is only a
lead. The rules, in the order in which they apply:

1. A lead is chance once a quarter of the new attempts did as an old one did. Usually the first
   rerun settles that, which keeps noise cheap.
2. It is approved if the working tree's baseline holds the new behaviour.
3. It is real at once if the target is steady, or if its case is broken anyway.
4. It is real when luck cannot explain it, by the statistics that judge a flip: "doing the usual"
   stands for passing, so a set whose effects often waver asks for more attempts.
5. Leads about the same argument in several cases need less evidence each, as flips with one
   cause do. Once that argument is known to have changed, a lead needs only to repeat itself.

Any other lead is unconfirmed, and `running/reruns.py` gives its case more attempts.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

from ageval.analysis.changes.given import choices_in
from ageval.analysis.effects.differences import Arguments, CaseEffects, Lead
from ageval.analysis.flips import FALSE_ALARMS, MOST_ATTEMPTS, Flip, broken_together
from ageval.analysis.movements import REPEATS
from ageval.analysis.policy import Policy
from ageval.analysis.sight import seen_alike
from ageval.analysis.statistics import Count, Reliability
from ageval.core.records import CAPTURE_NONE, Attempt, CaseResult
from ageval.core.tools import is_effect

Decision = Literal["real", "approved", "unconfirmed", "chance"]
_FALSE_ALARMS = 0.001  # expected in a diff of two equal versions, beside those of flips
# A few trials understate how many cases have a rare way of acting, once some are seen to waver.
_IF_OTHERS_WAVER = 0.0001
_USUAL_SHARE = 0.25  # of the new attempts, from which a lead is chance


@dataclass(frozen=True, eq=False)
class ChangedEffect:
    """A lead in one case, with what was decided about it."""

    case: str
    lead: Lead
    decision: Decision
    is_supported: bool = False  # a lead about the same argument is real


class EffectVerdicts:
    """The effects of a diff. Cases are added one by one, and again as reruns add attempts."""

    def __init__(self, policy: Policy, noisy: bool, texts: Mapping[str, Any]) -> None:
        """`texts` are what the models of both sides were given."""
        self._read_only_tools, self._baseline = policy.read_only_tools, policy.baseline
        self._noisy, self._texts = noisy, texts
        self._alike: Counter[Count] = Counter()  # the cases whose attempts all did the same
        self._differing: dict[str, CaseEffects] = {}
        self._results: dict[str, CaseResult] = {}  # of those, on the new side
        self._arguments = Arguments()
        self._leads: dict[str, list[Lead]] = {}
        self._agreement: dict[str, Count] = {}
        self._wavering: set[str] = set()
        self.is_steady = not noisy  # as far as the last weighing could tell
        self.unrecorded: set[str] = set()  # a side holds too little to compare their effects

    def add(self, old: CaseResult, new: CaseResult) -> None:
        case_id = new.case.id
        calls = (call for attempt in old.attempts + new.attempts for call in attempt.calls)
        if not any(is_effect(call, self._read_only_tools) for call in calls):
            return
        for attempt in old.attempts + new.attempts:
            self._note_choices(attempt)
        effects = CaseEffects(old, new, self._read_only_tools)
        if not effects.tools:
            return
        if effects.lacks_arguments or self._could_not_see(old, new):
            self.unrecorded.add(case_id)
            return
        if self._arguments.learn_from(effects):
            self._leads.clear()
        if effects.are_all_alike:
            trials = len(old.trials) + len(new.trials)
            self._alike[trials, trials] += 1
        else:
            self._differing[case_id], self._results[case_id] = effects, new
            self._leads.pop(case_id, None)

    def _note_choices(self, attempt: Attempt) -> None:
        """A call that was no LangChain tool has no schema but the one that its model was shown."""
        calls = attempt.calls
        if not (plain_calls := [call for call in calls if call.ran_as]):
            return
        offers = {call.given.tools for call in calls if call.given}
        digests = sorted({digest for offer in offers for digest in self._texts.get(offer, ())})
        choices = choices_in(tuple(self._texts.get(digest) or "" for digest in digests))
        for call in plain_calls:
            call.choices = tuple(choices)

    def _could_not_see(self, old: CaseResult, new: CaseResult) -> bool:
        """Return whether one side has an effect of a kind that the other could not record."""
        if len({attempt.sight == CAPTURE_NONE for attempt in (old.typical, new.typical)}) > 1:
            return True
        return self._count((old, new)) != self._count(seen_alike(old, new))

    def _count(self, results: tuple[CaseResult, CaseResult]) -> int:
        calls = (call for result in results for each in result.trials for call in each.calls)
        return sum(is_effect(call, self._read_only_tools) for call in calls)

    def weigh(self, broken: Collection[str]) -> list[ChangedEffect]:
        """Decide every lead, and return those that are not chance, sorted by case."""
        for case_id in self._differing.keys() - self._leads.keys():
            self._leads[case_id] = self._differing[case_id].leads(self._arguments)
            self._agreement[case_id] = self._differing[case_id].agreement(self._arguments)
        leads = [(case, lead) for case in sorted(self._leads) for lead in self._leads[case]]
        if not leads:
            return []
        self.is_steady = not self._noisy and all(_is_exact(lead) for _, lead in leads)
        # A case that only differs between the sides may well have changed, and is no sign of noise.
        shifted = {case for case, lead in leads if _is_exact(lead)}
        self._wavering = {
            case for case, (alike, trials) in self._agreement.items() if alike < trials
        } - shifted
        self._wavering.update(case for case, lead in leads if not _is_exact(lead))
        reliability = _reliability(
            frozenset((self._alike + Counter(self._agreement.values())).items())
        )
        findings = [
            ChangedEffect(case, lead, self._decide(case, lead, case in broken, reliability))
            for case, lead in leads
        ]
        findings = [each for each in findings if each.decision != "chance"]
        return list(_with_support(findings, reliability))

    def _decide(self, case: str, lead: Lead, is_broken: bool, reliability: Reliability) -> Decision:
        if _is_chance(lead):
            return "chance"
        if self._is_approved(case, lead.tool):
            return "approved"
        if lead.may_be_fresh_id and lead.new_attempts == 1:
            return "unconfirmed"
        if self.is_steady or (is_broken and not lead.agreeing and not lead.never_repeats):
            return "real"
        flip = _as_flip(lead)
        is_repeated = lead.new_attempts > 1 and lead.old_evidence
        if is_repeated and reliability.lucky_drops(flip.old, flip.new) <= self._bar(case, lead):
            return "real"
        return "chance" if lead.agreeing and lead.new_attempts >= MOST_ATTEMPTS else "unconfirmed"

    def _bar(self, case: str, lead: Lead) -> float:
        """Return how many cases may show such a lead by luck, for it to count as real."""
        is_last = lead.new_attempts >= MOST_ATTEMPTS and not lead.agreeing
        if lead.old_attempts == 1 or is_last:  # no more reruns could reach a stricter bar
            return FALSE_ALARMS
        others_waver = any(other != case for other in self._wavering)
        return _IF_OTHERS_WAVER if others_waver else _FALSE_ALARMS

    def _is_approved(self, case: str, tool: str) -> bool:
        baseline, new = self._baseline(), self._results[case]
        if not baseline or case not in baseline.cases:
            return False
        accepted = baseline.result(case)
        if accepted.case.input_digest() != new.case.input_digest():
            return False
        effects = CaseEffects(accepted, new, self._read_only_tools)
        if effects.lacks_arguments or self._could_not_see(accepted, new):
            return False
        leads = effects.leads(self._arguments)
        # Most of the new attempts must be the baseline's, or agreeing with the old side would do.
        return all(2 * lead.agreeing > lead.new_attempts for lead in leads if lead.tool == tool)


@lru_cache(maxsize=8)
def _reliability(counts: frozenset[tuple[Count, int]]) -> Reliability:
    """Reruns add no trials, so each round of them asks for the same estimate."""
    return Reliability(dict(sorted(counts)))


def _is_exact(lead: Lead) -> bool:
    return lead.is_steady and not lead.agreeing


def _is_chance(lead: Lead) -> bool:
    always_varied = lead.old_attempts >= REPEATS and not lead.old_evidence
    return always_varied or lead.agreeing >= _USUAL_SHARE * lead.new_attempts


def _as_flip(lead: Lead) -> Flip:
    old, new = (lead.old_evidence, lead.old_evidence), (lead.agreeing, lead.new_attempts)
    return Flip(old, new, old_was_rerun=False, new_was_rerun=True)


def _with_support(
    findings: list[ChangedEffect], reliability: Reliability
) -> Iterator[ChangedEffect]:
    real = {topic for each in findings if each.decision == "real" for topic in each.lead.topics}
    flips: dict[tuple[Any, ...], dict[str, Flip]] = defaultdict(dict)
    for each in findings:
        if each.decision == "unconfirmed" and not each.lead.never_repeats:
            for topic in each.lead.topics:
                flips[topic][each.case] = _as_flip(each.lead)
    real.update(topic for topic in flips if broken_together(flips[topic], reliability))
    for finding in findings:
        lead = finding.lead
        if finding.decision == "unconfirmed" and not lead.agreeing and lead.topics & real:
            decision: Decision = "real" if lead.new_attempts >= REPEATS else "unconfirmed"
            yield ChangedEffect(finding.case, lead, decision, is_supported=True)
        else:
            yield finding
