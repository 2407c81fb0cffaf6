"""The verdict on effects: telling a changed effect from chance, over the whole golden set.

Real models look things up in ever new ways, and yet do the same things. So an effect that changed
blocks even where no check noticed it. But a model also does something unusual now and then, so one
attempt with another effect is only a `SuspectedChange`, which these rules decide, in this order:

1. It is chance once a quarter of the new attempts did as an old one did, or if the old attempts
   all differed among themselves. Usually the first rerun settles that, which keeps noise cheap.
2. It is approved if the working tree's baseline holds the new behaviour.
3. It is real at once if the target is steady, or if its case is broken anyway. Only an id needs a
   second attempt first, to show that it is not new every time.
4. It is real when luck cannot explain it, by the statistics that judge a flip: "doing the usual"
   stands for passing, so a set whose effects often vary asks for more attempts.
5. Changes to the same argument in several cases need less evidence each, as flips with one cause
   do. Once that argument is known to have changed, a suspected change needs only to repeat itself.

Any other is unconfirmed, and `execution/reruns.py` gives its case more attempts.

Invariants:

- A suspected change is dropped only on the evidence of attempts. One that is still unconfirmed
  when reruns end makes the verdict inconclusive, and never a pass.
- A case whose effects were not recorded well enough to compare is `unrecorded`, and not unchanged.
- The set's reliability is estimated from trials alone. Reruns go to the cases that look changed,
  so counting them would bias it.
- Only the two sides' attempts and the baseline count, so stored runs give the same decisions.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal

from ageval.analysis.changes import Change, offered_choices
from ageval.analysis.comparability import at_common_capture_level
from ageval.analysis.effects.calls import Effect
from ageval.analysis.effects.differences import CaseEffects, KnownArguments, SuspectedChange
from ageval.analysis.flips import FALSE_ALARMS, MAX_ATTEMPTS, Flip, broken_together
from ageval.analysis.policy import Policy
from ageval.analysis.statistics import MIN_REPEATS, PassCount, Reliability
from ageval.analysis.value_diff import FieldDiff, summarize_fields
from ageval.core.records import CAPTURE_NONE, Attempt, CaseResult
from ageval.core.tools import is_effect

EffectDecision = Literal["real", "approved", "unconfirmed", "chance"]

_EFFECT_FALSE_ALARMS = 0.001  # expected in a diff of two equal versions, beside those of flips
# A few trials understate how many cases have a rare way of acting, once some are seen to vary.
_BAR_IF_OTHERS_VARY = 0.0001
_USUAL_SHARE = 0.25  # of the new attempts, from which a suspected change is chance


@dataclass(frozen=True, eq=False)
class ChangedEffect:
    """A suspected change in one case, with what was decided about it."""

    case: str
    suspected: SuspectedChange
    decision: EffectDecision
    is_corroborated: bool = False  # a change to the same argument is real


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
        self._alike: Counter[PassCount] = Counter()  # the cases whose attempts all did the same
        # The other cases, by id. `_suspected` and `_agreement` are filled in by `weigh`.
        self._differing: dict[str, CaseEffects] = {}
        self._new_results: dict[str, CaseResult] = {}
        self._suspected: dict[str, list[SuspectedChange]] = {}
        self._agreement: dict[str, PassCount] = {}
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
            self._suspected.clear()
        if effects.are_all_alike:
            trials = len(old.trials) + len(new.trials)
            self._alike[trials, trials] += 1
        else:
            self._differing[case_id] = effects
            self._new_results[case_id] = new
            self._suspected.pop(case_id, None)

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
        disagreeing = {case for case, (alike, trials) in self._agreement.items() if alike < trials}
        # A case that only differs between the sides may well have changed, and is no sign of noise.
        self._varying = (disagreeing - exact) | inexact
        counts = self._alike + Counter(self._agreement.values())
        reliability = _estimate_reliability(frozenset(counts.items()))
        effects = []
        for case_id, suspected in suspects:
            decision = self._decide(case_id, suspected, case_id in broken, reliability)
            if decision != "chance":
                effects.append(ChangedEffect(case_id, suspected, decision))
        return _corroborate(effects, reliability)

    def _all_suspected(self) -> list[tuple[str, SuspectedChange]]:
        """Return each suspected change with its case, comparing only the cases that need it."""
        for case_id in self._differing.keys() - self._suspected.keys():
            effects = self._differing[case_id]
            self._suspected[case_id] = effects.suspected_changes(self._arguments)
            self._agreement[case_id] = effects.agreement(self._arguments)
        suspects = []
        for case_id in sorted(self._suspected):
            suspects += [(case_id, suspected) for suspected in self._suspected[case_id]]
        return suspects

    def _decide(
        self, case_id: str, suspected: SuspectedChange, is_broken: bool, reliability: Reliability
    ) -> EffectDecision:
        """Apply rules 1 to 4."""
        if _is_chance(suspected):
            return "chance"
        if self._is_approved(case_id, suspected.tool):
            return "approved"
        if suspected.may_be_fresh_id and suspected.new_attempts == 1:
            return "unconfirmed"
        goes_with_a_break = is_broken and not suspected.agreeing and not suspected.never_repeats
        if self.is_steady or goes_with_a_break:
            return "real"
        if suspected.new_attempts > 1 and suspected.old_evidence:
            flip = _as_flip(suspected)
            if reliability.lucky_drops(flip.old, flip.new) <= self._allowed_luck(
                case_id, suspected
            ):
                return "real"
        if suspected.agreeing and suspected.new_attempts >= MAX_ATTEMPTS:
            return "chance"
        return "unconfirmed"

    def _allowed_luck(self, case_id: str, suspected: SuspectedChange) -> float:
        """Return how many cases may show such a change by luck, for it to count as real."""
        is_last_attempt = suspected.new_attempts >= MAX_ATTEMPTS and not suspected.agreeing
        if suspected.old_attempts == 1 or is_last_attempt:
            return FALSE_ALARMS  # no more reruns could reach a stricter bar
        others_vary = any(other != case_id for other in self._varying)
        return _BAR_IF_OTHERS_VARY if others_vary else _EFFECT_FALSE_ALARMS

    def _is_approved(self, case_id: str, tool: str) -> bool:
        """Return whether the working tree's baseline holds the new side's use of a tool."""
        baseline, new = self._baseline(), self._new_results[case_id]
        if not baseline or case_id not in baseline.cases:
            return False
        accepted = baseline.result(case_id)
        if accepted.case.input_digest() != new.case.input_digest():
            return False
        effects = CaseEffects(accepted, new, self._read_only_tools)
        if effects.lacks_arguments or self._only_one_side_could_record(accepted, new):
            return False
        # Most of the new attempts must be the baseline's, or agreeing with the old side would do.
        return all(
            2 * suspected.agreeing > suspected.new_attempts
            for suspected in effects.suspected_changes(self._arguments)
            if suspected.tool == tool
        )


@lru_cache(maxsize=8)
def _estimate_reliability(counts: frozenset[tuple[PassCount, int]]) -> Reliability:
    """Return the estimate, cached because reruns add no trials, so each round asks for the same."""
    return Reliability(dict(sorted(counts)))


def _is_exact(suspected: SuspectedChange) -> bool:
    """Return whether all old attempts did one thing, and all new ones another."""
    return suspected.is_steady and not suspected.agreeing


def _is_chance(suspected: SuspectedChange) -> bool:
    always_varied = suspected.old_attempts >= MIN_REPEATS and not suspected.old_evidence
    return always_varied or suspected.agreeing >= _USUAL_SHARE * suspected.new_attempts


def _as_flip(suspected: SuspectedChange) -> Flip:
    """Return the evidence as a flip, in which an attempt passes if it does the usual."""
    old = (suspected.old_evidence, suspected.old_evidence)
    new = (suspected.agreeing, suspected.new_attempts)
    return Flip(old, new, old_was_rerun=False, new_was_rerun=True)


def _corroborate(effects: list[ChangedEffect], reliability: Reliability) -> list[ChangedEffect]:
    """Apply rule 5 to the unconfirmed effects, and return all of them in the same order."""
    real_topics = set()
    flips_by_topic: dict[tuple[Any, ...], dict[str, Flip]] = defaultdict(dict)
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
        is_open = effect.decision == "unconfirmed" and not suspected.agreeing
        if is_open and suspected.topics & real_topics:
            effect = replace(effect, is_corroborated=True)
            if suspected.new_attempts >= MIN_REPEATS:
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
