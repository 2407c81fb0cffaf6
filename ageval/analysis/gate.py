"""The gate: which changes between two runs block, and which are only noise.

The verdict is `regression` if something that the policy names got worse, and that is established.
Otherwise it is `inconclusive` if anything is unknown or unconfirmed, and only then `pass`.

The method
----------

A steady target gives the same result every time, so its verdict is exact: one flip from passing to
failing blocks, and so does any move past a threshold. A noisy target, such as one that calls a
model, fails some cases by luck in every run. For such a target the gate asks of each change how
often luck alone would produce it anywhere in the set:

1. One case. `Reliability` estimates, from the passes of the whole set, how many of its cases are
   sure and how many are shaky. A flip is a break if at most `FALSE_ALARMS` cases would drop so far
   by luck. It is flaky if no number of attempts could show that, and else unconfirmed (`flips.py`).
   So a reliable set confirms a break in a few attempts, while a large or shaky one asks for more.
2. Cases with one cause. Luck seldom fails several cases again and again in the same way, so they
   need less evidence each (`broken_together`).
3. Many cases. A change can make every case a little less reliable, and break none. A permutation
   test weighs those together (`_broad_loss`).
4. Metrics and costs. A move past its threshold must also pass that test, or else repeat itself in
   the few cases that have it (`MetricDelta`).
5. Effects. A changed action is judged as a flip is (`effects/verdicts.py`).

What blocks nothing is held to evidence too, since a report that cries wolf is not read. A fix is a
flip the other way (`confirmed_fixes`), and a path or a look-up must be confirmed (`traits.py`).
Their bars are lower, and what misses them is left out of the report instead of forbidding a pass.

Where the sides are paired, a pair that got the same replies cannot differ by a model's luck, so it
is left out of the estimate of luck (`TrialCounts`). A case that keeps failing on replies which the
old side passes is broken, even if it passes on others (`broken_on_same_replies`). A pair that
parted agrees at least as often as two independent attempts would, so the tests above stay valid.

The gate makes no attempts. `execution/reruns.py` asks it what is still open, adds attempts to the
runs, and compares them again. docs/reference/verdict.md gives the measured error rates.

Invariants
----------

- The verdict is a pure function of the two runs and the policy. It uses no random numbers and no
  timings, so stored runs give the same verdict on any machine.
- A pass is a claim that ageval saw everything. An unscored case, an unconfirmed change, an
  incomplete run or any doubt forbids it.
- A doubt never hides a regression that is established, and a fix never cancels a break.
- A critical case has no allowance for luck: one failing attempt blocks.
- Luck is counted over the whole set, and estimated from trials alone. So it does not matter that
  the cases which are rerun were picked for failing.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from ageval.analysis.causes import Cause
from ageval.analysis.change_finder import CaseChanges
from ageval.analysis.changes import OUTCOME_KINDS
from ageval.analysis.comparison import RERUN_OLD_SIDE, Comparison
from ageval.analysis.costs import format_count
from ageval.analysis.effects.differences import SuspectedChange
from ageval.analysis.effects.verdicts import (
    ChangedEffect,
    EffectDecision,
    add_effects,
    mark_effects,
)
from ageval.analysis.flips import (
    MAX_ATTEMPTS,
    Flip,
    FlipDecision,
    broken_on_same_replies,
    broken_together,
    confirmed_fixes,
)
from ageval.analysis.hotspots.shift import CacheDelta
from ageval.analysis.metrics import DeltaDecision, MetricDelta
from ageval.analysis.statistics import FALSE_NEWS, MIN_REPEATS, Reliability, chance_of_fall, mean
from ageval.analysis.summary import describe_cases
from ageval.analysis.traits import CALL_TRAITS, PATH_TRAITS
from ageval.core.diagnostics import Diagnostic, note
from ageval.core.settings import FindingKind
from ageval.core.values import format_dollars, plural

Verdict = Literal["pass", "regression", "inconclusive"]

_BROAD_LOSS_CASES = 6  # a loss in fewer cases is for their own reruns to judge
_BROAD_LOSS_LUCK = 0.025  # the limit on `chance_of_fall`, which overstates it several times
_LEFT_BY_A_STOP = ("unscored", "unconfirmed", "incomplete", "unfinished", "uncompared", "unpriced")
_LOST_A_CHECK = "failed before, and now raised or failed a check that had held"
_UNRECORDED = (
    "cannot show a changed tool call, as a side was stored without its calls. "
    "Run `ageval accept` on the old code"
)
_THIN_OLD_SIDE = (
    "The old side has too few attempts for reruns to confirm a break. "
    f"{RERUN_OLD_SIDE}, with --trials 3."
)
_INTERMITTENT_EFFECT = (
    "An effect differs in only some attempts, and a stored side cannot show whether it always did. "
    "Compare with its code, as in `ageval diff TARGET@REF`."
)
_UNSETTLED_EFFECT = (
    "The baseline had a rare effect in {}, and the run that was last accepted was too short to "
    "show whether it had gone. If you removed it, it is back. If not, run `ageval accept`."
)


@dataclass(frozen=True)
class Finding:
    """One thing that decides the verdict: a regression, or a reason that it is inconclusive."""

    kind: str
    text: str
    cases: tuple[str, ...] = ()  # the worst first


class Gate:
    """Weighs a `Comparison` against its policy and against noise.

    Making one decides each flip, effect and delta. `conclude` then gives the verdict, and a `Diff`
    presents it all.
    """

    def __init__(self, comparison: Comparison) -> None:
        self.comparison = comparison
        self.policy = comparison.policy

        flips = self._decide_flips()
        self.real_flips = flips["broken"]  # confirmed, whether or not the case was edited
        self.open_flips = flips["unconfirmed"]
        self.broken = self.real_flips - comparison.edited  # those for which the target is to blame
        self.fixed = self.decide_fixes(comparison.fixes)
        self.open_fixes = self.undecided_fixes(comparison.fixes)
        lucky_fixes = comparison.fixes.keys() - self.fixed - self.open_fixes
        self.flaky = flips["flaky"] | comparison.unstable | lucky_fixes

        self.traits = comparison.traits.weigh()
        self.path_changes = {
            case_id: paths
            for case_id, paths in comparison.path_changes.items()
            if self.traits.is_exact(case_id) or self.traits.confirmed(case_id, PATH_TRAITS)
        }

        all_effects = comparison.effects.weigh(self.real_flips)
        judged = self.judged(all_effects)
        self.effects = [effect for effect in judged if effect.decision != "occasional"]
        self.occasional_effects = [effect for effect in judged if effect.decision == "occasional"]
        self.changes = self._changes_with_effects(all_effects)

        # Weighing the deltas adds to both of these.
        self.unconfirmed = self._unconfirmed_flips_and_effects() | self._unconfirmed_traits()
        self.diagnostics = list(self._diagnostics())

        # The metrics and costs that are past their thresholds, and those that are not noise.
        self.moved = [
            delta
            for delta in (
                *comparison.deltas.values(),
                *comparison.overruns,
                *comparison.shift.deltas,
            )
            if delta.exceeds_threshold(self.policy.thresholds) and self._is_watched(delta)
        ]
        real = {delta.name: delta for delta in self.moved if self._weigh_delta(delta) == "real"}
        self.regressed = list(real.values())  # a cost once, with its overruns if they count

    # Flips

    @cached_property
    def reliability(self) -> Reliability:
        return Reliability(self.comparison.pass_counts.counts)

    def _decide_flips(self) -> dict[FlipDecision, set[str]]:
        cases_by_decision: dict[FlipDecision, set[str]] = defaultdict(set)
        together = self.broken_together(self.comparison.flips)
        for case_id, flip in self.comparison.flips.items():
            if case_id in together or self._one_flip_is_a_break(case_id):
                cases_by_decision["broken"].add(case_id)
                continue
            decision = flip.decide(self.reliability)
            if decision == "flaky" and flip.keeps_losing_pairs:
                decision = "unconfirmed"
            cases_by_decision[decision].add(case_id)
        return cases_by_decision

    def _one_flip_is_a_break(self, case_id: str) -> bool:
        return not self.comparison.noisy or self.comparison.new.cases[case_id].critical

    def is_worth_rerunning(self, case_id: str, flip: Flip) -> bool:
        if self._one_flip_is_a_break(case_id):
            return False
        _, old_attempts = flip.old
        can_make_a_pair = old_attempts < MAX_ATTEMPTS
        if can_make_a_pair and flip.keeps_losing_pairs and flip.decide(self.reliability) == "flaky":
            return True
        return flip.is_worth_rerunning(self.reliability)

    def broken_together(self, flips: Mapping[str, Flip]) -> set[str]:
        """Return the flips that their lost pairs confirm, or others with the same cause.

        An edited case is left out, since its own edit may be why it flipped.
        """
        if not self.comparison.noisy:
            return set()
        flips_by_cause: dict[Cause, dict[str, Flip]] = defaultdict(dict)
        for case_id, flip in flips.items():
            if case_id not in self.comparison.edited:
                flips_by_cause[self.comparison.causes[case_id]][case_id] = flip
        broken = broken_on_same_replies(flips, self._cases_that_lost_a_trial)
        for group in flips_by_cause.values():
            broken.update(broken_together(group, self.reliability))
        return broken

    @cached_property
    def _cases_that_lost_a_trial(self) -> int:
        return sum(bool(flip.pairs.lost_trials) for flip in self.comparison.flips.values())

    @property
    def less_reliable(self) -> set[str]:
        """The flaky cases that fell further than luck is likely to take any."""
        flips = self.comparison.flips
        return {
            case_id
            for case_id in self.flaky & flips.keys()
            if self.reliability.lucky_drops(flips[case_id].old, flips[case_id].new) <= FALSE_NEWS
        }

    def critical_failures(self, *, accepted: bool) -> list[str]:
        """Return the critical cases that fail without being broken."""
        return [
            case_id
            for case_id, is_accepted in self.comparison.critical_failures.items()
            if is_accepted == accepted and case_id not in self.real_flips
        ]

    # Fixes

    def decide_fixes(self, fixes: Mapping[str, Flip]) -> set[str]:
        """Return those of the fixes that are no luck."""
        if not (fixes and self.comparison.noisy):
            return set(fixes)
        return confirmed_fixes(fixes, len(self.comparison.flips), self.reliability)

    def undecided_fixes(self, fixes: Mapping[str, Flip]) -> set[str]:
        """Return those of the fixes that more attempts could confirm."""
        return {
            case_id
            for case_id in fixes.keys() - self.decide_fixes(fixes)
            if fixes[case_id].decide(self.reliability) != "flaky"
        }

    # Paths and look-ups

    @cached_property
    def open_paths(self) -> set[str]:
        """The cases on another path, which more attempts could confirm."""
        paths = self.comparison.path_changes
        return {case_id for case_id in paths if self.traits.is_open(case_id, PATH_TRAITS)}

    @cached_property
    def open_calls(self) -> set[str]:
        """The cases with other tool calls, which more attempts could confirm."""
        case_ids = self.comparison.changes.cases_with_candidates
        case_ids -= set(self.changes.calling_differently)
        return {case_id for case_id in case_ids if self.traits.is_open(case_id, CALL_TRAITS)}

    def _unconfirmed_traits(self) -> set[str]:
        """Return the cases whose open path or calls would block."""
        case_ids: set[str] = set()
        if "path" in self.policy.fail_on:
            case_ids |= self.open_paths
        if "tools" in self.policy.fail_on:
            case_ids |= self.open_calls
        return case_ids - self.real_flips - self.cases_with_effects("real")

    # Causes

    @cached_property
    def _to_explain(self) -> dict[str, int]:
        """The cases whose change is more than chance, each with the trial that shows it."""
        comparison = self.comparison
        changed = self.real_flips | self.open_flips | self.fixed | self.less_reliable
        changed |= comparison.unscored | comparison.edited | comparison.under_other_settings
        changed |= self.path_changes.keys()
        return {
            case_id: trial
            for case_id, trial in comparison.changed.items()
            if case_id in changed or not comparison.involves_a_model
        }

    @property
    def causes(self) -> dict[str, Cause]:
        """The cause of each case whose change is more than chance."""
        return {case_id: self.comparison.causes[case_id] for case_id in self._to_explain}

    # Effects

    def judged(self, effects: list[ChangedEffect]) -> list[ChangedEffect]:
        """Return the effects that can block. A case that was fixed or edited is meant to differ."""
        return [effect for effect in effects if effect.case not in self._free_to_differ]

    @cached_property
    def _free_to_differ(self) -> set[str]:
        comparison = self.comparison
        # A failing case that a refused call cut short may be fixed too, and is left unscored.
        maybe_fixed = comparison.unscored & comparison.old.summary.not_passing.keys()
        return comparison.fixes.keys() | comparison.edited | maybe_fixed

    @cached_property
    def effects_by_case(self) -> dict[str, list[ChangedEffect]]:
        """The effects to report: the decided ones, and the open ones of unconfirmed cases."""
        by_case: dict[str, list[ChangedEffect]] = defaultdict(list)
        for effect in self.effects:
            if effect.decision != "unconfirmed" or effect.case in self.unconfirmed:
                by_case[effect.case].append(effect)
        return dict(by_case)

    def cases_with_effects(self, decision: EffectDecision) -> set[str]:
        return {effect.case for effect in self.effects if effect.decision == decision}

    def _changes_with_effects(self, effects: list[ChangedEffect]) -> CaseChanges:
        """Return each case's first difference, with all of its changed effects."""
        comparison = self.comparison
        not_fixed = comparison.fixes.keys() - self.fixed
        suspects_by_case: dict[str, list[SuspectedChange]] = defaultdict(list)
        for effect in effects:
            may_be_chance = effect.suspected.may_be_fresh_id or effect.case in not_fixed
            if effect.decision in ("real", "approved") or (
                effect.decision == "unconfirmed" and not may_be_chance
            ):
                suspects_by_case[effect.case].append(effect.suspected)
        tools = {
            case_id: {suspected.tool for suspected in suspects}
            for case_id, suspects in suspects_by_case.items()
        }
        changes = comparison.changes.conclude(self.real_flips, self._to_explain, self.traits, tools)
        self._drop_chance_explanations(changes)
        for case_id, suspects in suspects_by_case.items():
            found = changes.found.get(case_id, [])
            changes.found[case_id] = add_effects(found, suspects, comparison.effects.is_steady)
            if case_id in changes.explaining:
                changes.explaining[case_id] = mark_effects(changes.explaining[case_id], suspects)
        return changes

    def _drop_chance_explanations(self, changes: CaseChanges) -> None:
        """Explain a case that only took another path by what is confirmed, and no earlier whim."""
        has_other_status = self.real_flips | self.open_flips | self.fixed
        for case_id in self.path_changes.keys() - has_other_status:
            if self.traits.is_exact(case_id) or case_id not in changes.explaining:
                continue
            found, explaining = changes.found.get(case_id, []), changes.explaining[case_id]
            if any(change.kind in OUTCOME_KINDS and change not in found for change in explaining):
                changes.explaining[case_id] = list(found)

    def _unconfirmed_flips_and_effects(self) -> set[str]:
        if not self.policy.watches_effects:
            return set(self.open_flips)
        already_decided = self.real_flips | self.cases_with_effects("real")
        return self.open_flips | (self.cases_with_effects("unconfirmed") - already_decided)

    # Metrics and costs

    def _is_watched(self, delta: MetricDelta) -> bool:
        """Return whether a move is weighed. Node calls need a threshold if a model is called."""
        if delta.name != "node_calls" or "node_calls" in self.policy.thresholds:
            return True
        return not self.comparison.calls_a_model

    def blocks_on(self, delta: MetricDelta) -> bool:
        return _finding_kind(delta) in self.policy.fail_on

    def _weigh_delta(self, delta: MetricDelta) -> DeltaDecision:
        """Decide a move. One that is not real leaves a note, and perhaps cases to confirm."""
        if not self.comparison.noisy and delta.steady:
            return "real"
        unsure = self.flaky | self.open_flips
        decision, cases = delta.weigh_against_noise(unsure, self.policy.thresholds)
        if decision == "real" and self._may_be_chance_look_ups(delta, cases):
            decision = "unconfirmed"
        if decision == "unconfirmed" and self.blocks_on(delta):
            self.unconfirmed.update(set(cases) - self.broken)
            text = f"{self.describe(delta)}. Too few attempts to confirm it."
            self.diagnostics.append(note("move_unconfirmed", text))
        # Where nothing else changed, nobody wonders whether this did.
        elif decision == "noise" and delta.name != "exact_match" and self.changes.found:
            text = f"{self.describe(delta)}, which is within its noise."
            self.diagnostics.append(note("move_within_noise", text))
        return decision

    def _may_be_chance_look_ups(self, delta: MetricDelta, cases: Collection[str]) -> bool:
        """Return whether a cost rose in a few cases, only by tool calls that are unconfirmed."""
        tool_calls = self.comparison.deltas.get("tool_calls")
        if not (delta.is_cost and tool_calls and cases) or delta.significant:
            return False
        return self.open_calls.intersection(tool_calls.worst_cases).issuperset(cases)

    def describe(self, delta: MetricDelta) -> str:
        """Return a move in words, such as "tokens rose from 100 to 150 (+50%)"."""
        if isinstance(delta, CacheDelta):
            return delta.describe()
        if delta.is_cost:
            show = format_dollars if delta.name == "dollars" else format_count
            name = delta.name.replace("_", " ")
            if name == "dollars" and self._judges_other_dollars():
                name = "dollars at list price with no cache"
            rise = f" (+{delta.new / delta.old - 1:.0%})" if delta.old else ""
            return f"{name} rose from {show(delta.old)} to {show(delta.new)}{rise}"
        old, new = [totals.overall.means[delta.name] for totals in self.comparison.totals]
        verb = "rose" if delta.new > delta.old else "fell"
        return f"{delta.name} {verb} from {old:.3f} to {new:.3f}"

    def _judges_other_dollars(self) -> bool:
        """Return whether the judged dollars are not those that the report gives for a pass."""
        if self.comparison.prices.judges_paid:
            return False
        return any(totals.dollars.differs_from_list for totals in self.comparison.totals)

    # Diagnostics

    def _diagnostics(self) -> Iterator[Diagnostic]:
        yield from self.comparison.diagnostics()
        yield from self.policy.diagnostics()
        if "tools" in self.policy.fail_on and (cases := self.comparison.changes.undecided()):
            text = f"{describe_cases(cases)} gave a tool other free text or ids, and had no rerun."
            yield note("free_text_differs", text)
        if cases := self._cases_with_unsettled_effects():
            yield note("unsettled_effect", _UNSETTLED_EFFECT.format(describe_cases(cases)))
        elif self._old_side_is_too_thin():
            yield note("thin_old_side", _THIN_OLD_SIDE)
        elif self._needs_old_reruns():
            yield note("intermittent_effect", _INTERMITTENT_EFFECT)

    def _cases_with_unsettled_effects(self) -> list[str]:
        """Return the cases whose open effect may be a rare one that the baseline is unsure of."""
        case_ids = {
            effect.case
            for effect in self.effects
            if effect.decision == "unconfirmed" and effect.suspected.is_unsettled
        }
        return sorted(case_ids & self.unconfirmed)

    def _needs_old_reruns(self) -> bool:
        """Return whether an effect that comes and goes is open, and the old side made no rerun."""
        return self.policy.watches_effects and any(
            effect.decision == "unconfirmed"
            and effect.suspected.agreeing
            and not self.comparison.old.result(effect.case).reruns
            for effect in self.effects
        )

    def _old_side_is_too_thin(self) -> bool:
        """Return whether something stays unconfirmed because the old side has too few attempts."""
        for effect in self.effects:
            suspected = effect.suspected
            is_thin = suspected.old_attempts == 1 and suspected.new_attempts >= MIN_REPEATS
            if effect.decision == "unconfirmed" and is_thin:
                return self.policy.watches_effects
        for case_id in self.open_flips:
            flip = self.comparison.flips[case_id]
            (_, old_attempts), (_, new_attempts) = flip.old, flip.new
            if old_attempts < MIN_REPEATS and new_attempts >= MAX_ATTEMPTS:
                return True
        return False

    # The verdict

    def conclude(self) -> tuple[Verdict, list[Finding]]:
        """Return the verdict, and the findings that decide it."""
        blocking_kinds = set(self.policy.fail_on)
        if "broken" in blocking_kinds:
            blocking_kinds.add("critical")
        regressions = [finding for finding in self._regressions() if finding.kind in blocking_kinds]
        if regressions:
            return "regression", regressions
        doubts = [*self._diagnostic_doubts(), *self._case_doubts(), *self._run_doubts()]
        if any(finding.kind == "budget" for finding in doubts):  # which explains what is missing
            doubts = [finding for finding in doubts if finding.kind not in _LEFT_BY_A_STOP]
        if doubts:
            return "inconclusive", doubts
        return "pass", []

    def _regressions(self) -> Iterator[Finding]:
        """Yield all that got worse, whether or not the policy blocks on it."""
        comparison = self.comparison
        lost_a_check = self.broken & comparison.lost_checks.keys()
        yield from _if_any("broken", self.broken - lost_a_check, "passed before and failed now")
        yield from _if_any("broken", lost_a_check, _LOST_A_CHECK)
        yield from self._broad_loss()
        if critical := self.critical_failures(accepted=False):
            text = (
                f"critical and failing: {describe_cases(critical)}. Fix it, or run `ageval accept` "
                "to hold it as a known failure"
            )
            yield Finding("critical", text, tuple(critical))
        edited = self.real_flips & comparison.edited
        yield from _if_any("edited", edited, "passed before being edited, and failed now")
        for delta in self.regressed:
            yield Finding(_finding_kind(delta), self.describe(delta), tuple(delta.worst_cases))
        yield from _if_any("effects", self.cases_with_effects("real"), "had other effects")
        yield from _if_any("path", self.path_changes, "took another path")
        yield from _if_any("tools", self.changes.calling_differently, "called tools differently")

    def _broad_loss(self) -> Iterator[Finding]:
        """Yield a finding if many cases are a little less reliable, which no rerun can show."""
        if not self.comparison.noisy:
            return
        pairs = self.comparison.pass_pairs
        falls = {
            case_id: mean(old) - mean(new)
            for case_id, (old, new) in pairs.items()
            if case_id not in self.broken
        }
        fell = sorted(case_id for case_id, fall in falls.items() if fall > 0)
        if len(fell) < _BROAD_LOSS_CASES or chance_of_fall(pairs.values()) > _BROAD_LOSS_LUCK:
            return
        rose = sum(fall < 0 for fall in falls.values())
        text = f"{len(fell):,} cases pass less often and {rose:,} more often: too many to be luck"
        yield Finding("broken", text, tuple(fell))

    def _diagnostic_doubts(self) -> list[Finding]:
        """Return a finding for each distinct diagnostic that forbids a pass."""
        findings = [
            Finding(diagnostic.reason, diagnostic.text, diagnostic.cases)
            for diagnostic in self.diagnostics
            if diagnostic.reason
        ]
        return list(dict.fromkeys(findings))

    def _case_doubts(self) -> Iterator[Finding]:
        """Yield the cases about which too little is known, as far as the policy cares."""
        comparison, policy = self.comparison, self.policy
        unconfirmed = set(self.unconfirmed)
        unrecorded: set[str] = set()
        if "broken" not in policy.fail_on:
            unconfirmed -= self.open_flips - comparison.edited
        if policy.watches_effects:
            unconfirmed |= self.cases_with_effects("unconfirmed")
            unrecorded |= comparison.effects.unrecorded
        if "tools" in policy.fail_on:
            unrecorded.update(comparison.changes.unrecorded)
        yield from _if_any("unscored", comparison.unscored, "could not be scored")
        text = "got worse, but reruns are needed to confirm it"
        yield from _if_any("unconfirmed", unconfirmed, text)
        yield from _if_any("unrecorded", unrecorded, _UNRECORDED)

    def _run_doubts(self) -> Iterator[Finding]:
        """Yield what is unknown about a whole side."""
        comparison = self.comparison
        if "cost" in self.policy.fail_on and "dollars" in self.policy.thresholds:
            for side, totals in zip(("old", "new"), comparison.totals, strict=True):
                if totals.dollars.total is None:
                    fix = "Add the model to [prices]" if totals.dollars.unpriced else RERUN_OLD_SIDE
                    text = f"Dollars have a threshold, and the {side} side's are unknown. {fix}."
                    yield Finding("unpriced", text)
        for side, run in (("old", comparison.old), ("new", comparison.new)):
            if run.summary.incomplete:
                yield Finding("incomplete", f"the {side} run is incomplete")
            elif run.total and run.summary.unfinished:
                yield Finding("unfinished", f"no case ran to its end on the {side} side")
        if not (comparison.compared or comparison.cases_by_setting):
            yield Finding("uncompared", "no case could be compared")


def _finding_kind(delta: MetricDelta) -> FindingKind:
    return "cost" if delta.is_cost else "metric"


def _if_any(kind: str, cases: Collection[str], predicate: str) -> Iterator[Finding]:
    """Yield a finding such as "2 cases took another path", if there are any cases."""
    if cases:
        yield Finding(kind, f"{plural(len(cases), 'case')} {predicate}", tuple(sorted(cases)))
