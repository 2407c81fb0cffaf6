"""The verdict on effects: telling a changed effect from chance, over the whole golden set.

Real models look things up in ever new ways, and yet do the same things. So an effect that changed
blocks even where no check noticed it. But a model also does something unusual now and then, so one
attempt with another effect is only a `SuspectedChange`, which these rules decide, in this order:

1. It is chance if the old attempts all differed among themselves, or if few new ones repeat it.
   Nothing is left to suspect once an old attempt does the same, which keeps common whims cheap.
2. It is approved if the working tree's baseline holds the new behaviour.
3. It is real at once if the target is steady, or if its case is broken anyway. Only an id needs a
   second attempt first, to show that it is not new every time.
4. It is real when luck cannot explain it, by the statistics that judge a flip: "doing the usual"
   stands for passing, so a set whose effects often vary asks for more attempts.
5. Changes to the same argument in several cases need less evidence each, as flips with one cause
   do. Once that argument is known to have changed, a suspected change needs only to repeat itself.

Any other is unconfirmed, and `execution/reruns.py` gives its case more attempts.

A change is *intermittent* if a quarter or more of the new attempts did as an old one did. It may be
a fault that strikes now and then, or a whim that the old attempts happened to miss. Only many old
attempts tell those apart, so with a live old side, one that recurs is pursued on both sides until
rule 1 or 4 decides. A stored side has only its trials. There, one that recurs stays unconfirmed if
the old side's effects never varied in such a way, or if it shows in more cases than their variation
accounts for, and it is real if it shows in far more. Any other is `occasional`: an unchanged agent
gives those all the time, so it blocks nothing, and a report that has other news names its case.

A baseline may not know whether a tool's rare effect is gone (`storage/staleness.py`). A change that
may be that effect is real only if every attempt shows it, up to the last that a case can get.

Invariants:

- A suspected change is dropped only on the evidence of attempts. One that is still unconfirmed
  when reruns end makes the verdict inconclusive, and never a pass.
- A case whose effects were not recorded well enough to compare is `unrecorded`, and not unchanged.
- The set's reliability is estimated from trials alone. Reruns go to the cases that look changed,
  so counting them would bias it.
- Only the two sides' attempts and the baseline count, so stored runs give the same decisions.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal

from ageval.analysis.changes import Change, offered_choices
from ageval.analysis.comparability import at_common_capture_level, never_parted
from ageval.analysis.effects.calls import Effect
from ageval.analysis.effects.differences import (
    CaseEffects,
    EffectTopic,
    KnownArguments,
    SuspectedChange,
)
from ageval.analysis.flips import FALSE_ALARMS, MAX_ATTEMPTS, Flip, broken_together
from ageval.analysis.policy import Policy
from ageval.analysis.statistics import (
    FALSE_NEWS,
    MIN_REPEATS,
    PassCount,
    Reliability,
    TrialCounts,
    chance_of_at_least,
)
from ageval.analysis.value_diff import FieldDiff, summarize_fields
from ageval.core.records import CAPTURE_NONE, Attempt, CaseResult
from ageval.core.tools import is_effect

EffectDecision = Literal["real", "approved", "unconfirmed", "occasional", "chance"]

_EFFECT_FALSE_ALARMS = 0.001  # expected in a diff of two equal versions, beside those of flips
# A few trials understate how many cases have a rare way of acting, once some are seen to vary.
_BAR_IF_OTHERS_VARY = 0.0001
_USUAL_SHARE = 0.25  # of the new attempts, from which a suspected change is intermittent
_RARE_SHARE = 1 / 8  # of the new attempts, up to which it is chance
_SEVERAL_CASES = 4
_BAR_TO_DOUBT = 0.02  # for an intermittent change that its last attempt leaves open
# The chance that luck shows a change in so many cases, for it to be pursued, and to be real.
# They are low because each argument of each tool is a chance for luck.
_SPREAD_TO_DOUBT = 0.0003
_SPREAD_TO_CONVICT = 0.00002


@dataclass(frozen=True, eq=False)
class ChangedEffect:
    """A suspected change in one case, with what was decided about it."""

    case: str
    suspected: SuspectedChange
    decision: EffectDecision
    is_corroborated: bool = False  # a change to the same argument is real
    is_evident: bool = False  # it blocks nothing, and has the evidence that it takes to be listed
    deserves_a_look: bool = False  # it is occasional, and would matter if it recurred


@dataclass
class _DifferingCase:
    """A case whose attempts did not all make the very same calls."""

    effects: CaseEffects
    new: CaseResult
    never_parted: bool
    old_was_rerun: bool
    share_of_trials: float  # the new side's


@dataclass
class _CaseFindings:
    """What was found in such a case, given what was known of the tools' arguments."""

    suspected: list[SuspectedChange]
    agreement: PassCount  # of its trials
    varying_tools: set[str]  # on the old side
    old_passes_vary_in_values: bool
    odd_in_old: set[EffectTopic]
    odd_in_new: set[EffectTopic]


class EffectVerdicts:
    """Decides the effects of a diff.

    A `Comparison` adds the cases one by one, and reruns add them again with more attempts. The
    `Gate` calls `weigh`, and so does each round of reruns.
    """

    def __init__(self, policy: Policy, noisy: bool, texts: Mapping[str, Any]) -> None:
        """`texts` are what the models of both sides were given."""
        self._read_only_tools = policy.read_only_tools
        self._baseline = policy.baseline
        self._noisy = noisy
        self._texts = texts
        self._arguments = KnownArguments()
        self._alike = TrialCounts()  # of the cases whose attempts all did the same
        self._differing: dict[str, _DifferingCase] = {}
        self._findings: dict[str, _CaseFindings] = {}  # of those, filled in by `weigh`
        self._varying: set[str] = set()  # the cases whose effects are seen to vary by chance
        self.is_steady = not noisy  # as far as the last weighing could tell
        self.unrecorded: set[str] = set()  # a side holds too little to compare their effects

    def add(self, old: CaseResult, new: CaseResult) -> None:
        """Add a case, or replace what is known about one that differs."""
        case_id, attempts = new.case.id, old.attempts + new.attempts
        if not any(self._count_effects(attempt) for attempt in attempts):
            return
        for attempt in attempts:
            self._fill_in_choices(attempt)
        effects = CaseEffects(old, new, self._read_only_tools)
        if not effects.tools:
            return
        if effects.lacks_arguments or self._only_one_side_could_record(old, new):
            self.unrecorded.add(case_id)
            return
        if self._arguments.learn_from(effects):
            self._findings.clear()
        trials = len(old.trials) + len(new.trials)
        if effects.are_all_alike:
            self._alike.add((trials, trials), never_parted(old, new), sides_differ=False)
        else:
            self._differing[case_id] = _DifferingCase(
                effects, new, never_parted(old, new), bool(old.reruns), len(new.trials) / trials
            )
            self._findings.pop(case_id, None)

    def _fill_in_choices(self, attempt: Attempt) -> None:
        """Give each call that was no LangChain tool the enums of the schemas that models saw."""
        plain_calls = [call for call in attempt.calls if call.ran_as]
        if not plain_calls:
            return
        choices = tuple(sorted(offered_choices(attempt, self._texts)))
        for call in plain_calls:
            call.choices = choices

    def _only_one_side_could_record(self, old: CaseResult, new: CaseResult) -> bool:
        """Return whether one side has an effect of a kind that the other could not record."""
        if (old.typical.capture_level == CAPTURE_NONE) != (
            new.typical.capture_level == CAPTURE_NONE
        ):
            return True
        reduced_old, reduced_new = at_common_capture_level(old, new)
        recorded = sum(map(self._count_effects, old.trials + new.trials))
        comparable = sum(map(self._count_effects, reduced_old.trials + reduced_new.trials))
        return recorded != comparable

    def _count_effects(self, attempt: Attempt) -> int:
        return sum(is_effect(call, self._read_only_tools) for call in attempt.calls)

    def weigh(self, broken: Collection[str]) -> list[ChangedEffect]:
        """Decide every suspected change, and return those that are not chance, sorted by case."""
        suspects = self._all_suspected()
        if not suspects:
            return []
        exact = {case_id for case_id, suspected in suspects if _is_exact(suspected)}
        inexact = {case_id for case_id, suspected in suspects if not _is_exact(suspected)}
        self.is_steady = not self._noisy and not inexact
        self._varying = set(inexact)
        cases = []
        for case_id, findings in self._findings.items():
            alike, trials = findings.agreement
            # A case that only differs between the sides may have changed, and is no sign of noise.
            if alike < trials and case_id not in exact:
                self._varying.add(case_id)
            is_paired = self._differing[case_id].never_parted
            cases.append((findings.agreement, is_paired, bool(findings.suspected)))
        counts = self._alike.with_cases(cases).counts
        reliability = _estimate_reliability(frozenset(counts.items()))
        effects = []
        for case_id, suspected in suspects:
            decision = self._decide(case_id, suspected, case_id in broken, reliability)
            if decision == "real" and case_id not in broken and _may_be_an_old_whim(suspected):
                decision = "unconfirmed"
            if decision != "chance":
                is_notable = decision == "occasional" and self._stands_out(case_id, suspected)
                effects.append(
                    ChangedEffect(case_id, suspected, decision, deserves_a_look=is_notable)
                )
        return _mark_evident(_corroborate(effects, reliability, self._whims()), reliability)

    @property
    def whims_are_common(self) -> bool:
        """Whether the effects of several cases vary by chance, as far as the last weighing saw."""
        return len(self._varying) >= _SEVERAL_CASES

    def _whims(self) -> set[str]:
        """Return the tools whose effects vary among the old attempts of some case."""
        return set().union(*(case.varying_tools for case in self._findings.values()))

    def _all_suspected(self) -> list[tuple[str, SuspectedChange]]:
        """Return each suspected change with its case, comparing only the cases that need it."""
        known = self._arguments
        for case_id in self._differing.keys() - self._findings.keys():
            effects = self._differing[case_id].effects
            self._findings[case_id] = _CaseFindings(
                effects.suspected_changes(known),
                effects.agreement(known),
                effects.tools_that_vary_on_old_side(known),
                effects.old_passes_vary_in_values(known),
                *effects.odd_trials(known),
            )
        suspects = []
        for case_id in sorted(self._findings):
            suspects += [(case_id, suspected) for suspected in self._findings[case_id].suspected]
        return suspects

    def _decide(
        self, case_id: str, suspected: SuspectedChange, is_broken: bool, reliability: Reliability
    ) -> EffectDecision:
        """Apply rules 1 to 4."""
        if _is_chance(suspected):
            return "chance"
        if self._is_approved(case_id, suspected):
            return "chance" if _is_intermittent(suspected) else "approved"
        if suspected.is_unsettled and self.whims_are_common:
            # Among so many whims, only a rare effect that has become constant can stand out.
            was_the_usual = 1 / 2 < suspected.unsettled_share < 1
            if suspected.agreeing or was_the_usual:
                return "occasional"
        if _is_intermittent(suspected):
            return self._decide_intermittent(case_id, suspected, reliability)
        if suspected.may_be_fresh_id and suspected.new_attempts == 1:
            return "unconfirmed"
        goes_with_a_break = is_broken and not suspected.agreeing and not suspected.never_repeats
        if self.is_steady or goes_with_a_break:
            return "real"
        can_be_weighed = suspected.new_attempts > 1 and suspected.old_evidence
        if can_be_weighed and _luck(suspected, reliability) <= self._allowed_luck(
            case_id, suspected
        ):
            return "real"
        if suspected.agreeing and suspected.new_attempts >= MAX_ATTEMPTS:
            return self._decide_intermittent(case_id, suspected, reliability)
        return "unconfirmed"

    def _decide_intermittent(
        self, case_id: str, suspected: SuspectedChange, reliability: Reliability
    ) -> EffectDecision:
        if suspected.differing == 1:
            return "occasional"
        luck = _luck(suspected, reliability)
        # It is weighed after every attempt, so the bar is stricter until the last one.
        is_last_attempt = min(suspected.old_attempts, suspected.new_attempts) >= MAX_ATTEMPTS
        if luck <= (_EFFECT_FALSE_ALARMS if is_last_attempt else _BAR_IF_OTHERS_VARY):
            return "real"
        if self._luck_of_spread(case_id, suspected) <= _SPREAD_TO_CONVICT:
            return "real"
        if self._differing[case_id].old_was_rerun:
            return "chance" if is_last_attempt and luck > _BAR_TO_DOUBT else "unconfirmed"
        return "unconfirmed" if self._stands_out(case_id, suspected) else "occasional"

    def _stands_out(self, case_id: str, suspected: SuspectedChange) -> bool:
        """Return whether the old side's trials give no reason to expect such a whim."""
        if self._luck_of_spread(case_id, suspected) <= _SPREAD_TO_DOUBT:
            return True
        if suspected.is_unsettled:
            return not self.whims_are_common
        if self._whims() and not self._is_unheard_of_value(case_id, suspected):
            return False
        # A single trial cannot vary, but then a set that wavers differs in other tools too.
        tools = {other.tool for case in self._findings.values() for other in case.suspected}
        return suspected.old_attempts > 1 or len(tools) == 1

    def _is_unheard_of_value(self, case_id: str, suspected: SuspectedChange) -> bool:
        """Return whether a call has another value in a case that passes, as no old call ever had.

        A model that succeeds often makes a call more or fewer, but seldom acts on other values.
        """
        attempts = self._differing[case_id].new.attempts
        if suspected.difference.has_other_count or any(
            attempt.status != "pass" for attempt in attempts
        ):
            return False
        return not any(case.old_passes_vary_in_values for case in self._findings.values())

    def _luck_of_spread(self, case_id: str, suspected: SuspectedChange) -> float:
        """Return the chance that so many of the trials which are odd in this way are new ones."""
        share = self._differing[case_id].share_of_trials
        luck = 1.0
        for topic in suspected.topics:
            in_old = sum(topic in case.odd_in_old for case in self._findings.values())
            in_new = sum(topic in case.odd_in_new for case in self._findings.values())
            luck = min(luck, chance_of_at_least(in_new, in_new + in_old, share))
        return luck

    def _allowed_luck(self, case_id: str, suspected: SuspectedChange) -> float:
        """Return how many cases may show such a change by luck, for it to count as real."""
        is_last_attempt = suspected.new_attempts >= MAX_ATTEMPTS and not suspected.agreeing
        if suspected.old_attempts == 1 or is_last_attempt:
            return FALSE_ALARMS  # no more reruns could reach a stricter bar
        others_vary = any(other != case_id for other in self._varying)
        return _BAR_IF_OTHERS_VARY if others_vary else _EFFECT_FALSE_ALARMS

    def _is_approved(self, case_id: str, change: SuspectedChange) -> bool:
        """Return whether the working tree's baseline holds the new side's use of a tool."""
        baseline, new = self._baseline(), self._differing[case_id].new
        if not baseline or case_id not in baseline.cases:
            return False
        accepted = baseline.result(case_id)
        if accepted.case.input_digest() != new.case.input_digest():
            return False
        effects = CaseEffects(accepted, new, self._read_only_tools)
        if effects.lacks_arguments or self._only_one_side_could_record(accepted, new):
            return False
        # Most of the attempts that differ must be the baseline's. The others agree with the old
        # side, which approves nothing.
        return all(
            2 * suspected.differing < change.differing
            for suspected in effects.suspected_changes(self._arguments)
            if suspected.tool == change.tool
        )


@lru_cache(maxsize=8)
def _estimate_reliability(counts: frozenset[tuple[PassCount, int]]) -> Reliability:
    """Return the estimate, cached because reruns add no trials, so each round asks for the same."""
    return Reliability(dict(sorted(counts)))


def _is_exact(suspected: SuspectedChange) -> bool:
    """Return whether all old attempts did one thing, and all new ones another."""
    return suspected.is_steady and not suspected.agreeing


def _is_intermittent(suspected: SuspectedChange) -> bool:
    return suspected.agreeing >= _USUAL_SHARE * suspected.new_attempts


def _may_be_an_old_whim(suspected: SuspectedChange) -> bool:
    """Return whether it may be a rare effect that the baseline's version still had."""
    is_constant = not suspected.agreeing and suspected.new_attempts >= MAX_ATTEMPTS
    return suspected.is_unsettled and not is_constant


def _is_chance(suspected: SuspectedChange) -> bool:
    """Apply rule 1."""
    if suspected.old_attempts >= MIN_REPEATS and not suspected.old_evidence:
        return True
    new_share = suspected.differing / suspected.new_attempts
    # An old attempt that is like no other shows how often the old side does something new.
    old_share = 1 - suspected.old_evidence / suspected.old_attempts
    return _is_intermittent(suspected) and new_share <= max(_RARE_SHARE, 2 * old_share)


def _as_flip(suspected: SuspectedChange) -> Flip:
    """Return the evidence as a flip, in which an attempt passes if it does the usual."""
    old_attempts = suspected.old_attempts if _is_intermittent(suspected) else suspected.old_evidence
    old = (suspected.old_evidence, old_attempts)
    new = (suspected.agreeing, suspected.new_attempts)
    return Flip(old, new, old_was_rerun=False, new_was_rerun=True)


def _luck(suspected: SuspectedChange, reliability: Reliability) -> float:
    """Return how many cases would show such a change if nothing had changed."""
    flip = _as_flip(suspected)
    return reliability.lucky_drops(flip.old, flip.new)


def _mark_evident(effects: list[ChangedEffect], reliability: Reliability) -> list[ChangedEffect]:
    """Mark the changes to each argument for which some case has the evidence to be listed."""
    topics: set[EffectTopic] = set()
    for effect in effects:
        suspected = effect.suspected
        if suspected.new_attempts > 1 and _luck(suspected, reliability) <= FALSE_NEWS:
            topics |= suspected.topics
    return [
        replace(effect, is_evident=bool(effect.suspected.topics & topics)) for effect in effects
    ]


def _corroborate(
    effects: list[ChangedEffect], reliability: Reliability, whims: Collection[str]
) -> list[ChangedEffect]:
    """Apply rule 5 to the open effects, and return all of them in the same order.

    `whims` are the tools whose effects varied before, so that an intermittent change may be one.
    """
    real_topics = set()
    flips_by_topic: dict[EffectTopic, dict[str, Flip]] = defaultdict(dict)
    for effect in effects:
        if effect.decision == "real":
            real_topics |= effect.suspected.topics
        elif effect.decision == "unconfirmed" and not effect.suspected.never_repeats:
            for topic in effect.suspected.topics:
                flips_by_topic[topic][effect.case] = _as_flip(effect.suspected)
    for topic, flips in flips_by_topic.items():
        if broken_together(flips, reliability):
            real_topics.add(topic)
    decided = []
    for effect in effects:
        suspected = effect.suspected
        is_open = effect.decision in ("unconfirmed", "occasional")
        may_be_a_whim = suspected.agreeing and suspected.tool in whims
        may_be_a_whim = may_be_a_whim or _may_be_an_old_whim(suspected)
        if is_open and not may_be_a_whim and suspected.topics & real_topics:
            effect = replace(effect, is_corroborated=True, deserves_a_look=True)
            if suspected.differing >= MIN_REPEATS:
                effect = replace(effect, decision="real")
        decided.append(effect)
    return decided


# Changed effects as entries among a diff's changes


def mark_effects(changes: Sequence[Change], suspects: Sequence[SuspectedChange]) -> list[Change]:
    """Return a case's changes, with `effect` set on those that are about a changed effect."""
    effects = [change for suspected in suspects for change in _as_changes(suspected)]
    marked = []
    for change in changes:
        is_about_one = any(_is_about(change, effect) for effect in effects)
        marked.append(replace(change, effect=True) if is_about_one else change)
    return marked


def add_effects(
    changes: Sequence[Change], suspects: Sequence[SuspectedChange], is_steady: bool
) -> list[Change]:
    """Return a case's changes, which stop at its first difference, with every changed effect."""
    merged = mark_effects(changes, suspects)
    for suspected in suspects:
        # One attempt cannot tell which of a call's arguments a model merely words in other ways.
        covers = _says_all_of if suspected.new_attempts > 1 or is_steady else _is_about
        already_listed = list(merged)
        for effect in _as_changes(suspected):
            if not any(covers(change, effect) for change in already_listed):
                merged.append(effect)
    return merged


def _as_changes(suspected: SuspectedChange) -> Iterator[Change]:
    """Yield a `decision` for another number of calls, and `arguments` for each changed call."""
    tool, difference = suspected.tool, suspected.difference
    if difference.has_other_count:
        calls = difference.unpaired or difference.new or difference.old
        old_calls = [effect.call.name for effect in difference.old]
        new_calls = [effect.call.name for effect in difference.new]
        yield Change("decision", calls[0].node, tool, old_calls, new_calls, effect=True)
    fields_by_call: dict[Effect, list[FieldDiff]] = defaultdict(list)
    for argument in difference.arguments:
        fields_by_call[argument.new].append((argument.path, *argument.values))
    for call, fields in fields_by_call.items():
        yield Change("arguments", call.node, tool, *summarize_fields(fields), effect=True)


def _is_about(change: Change, effect: Change) -> bool:
    """Return whether both change one tool's arguments, or its number of calls the same way."""
    if change.kind != effect.kind:
        return False
    if change.kind == "arguments":
        return change.tool == effect.tool
    gained_in_change: int = change.new.count(effect.tool) - change.old.count(effect.tool)
    gained_in_effect = len(effect.new) - len(effect.old)
    return gained_in_change * gained_in_effect > 0


def _says_all_of(change: Change, effect: Change) -> bool:
    """Return whether a change already holds all that an effect would add."""
    if not _is_about(change, effect):
        return False
    if change.kind == "decision":
        return change.tool == effect.tool
    if not (isinstance(change.new, dict) and isinstance(effect.new, dict)):
        return bool(change.new == effect.new)
    return all(
        (path in change.old or path in change.new) and change.new.get(path) == effect.new.get(path)
        for path in effect.old | effect.new
    )
