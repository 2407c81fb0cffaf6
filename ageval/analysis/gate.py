"""The verdict: which changes block, and which are only noise."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from ageval.analysis.causes import Cause
from ageval.analysis.changes import Changes
from ageval.analysis.comparison import Comparison
from ageval.analysis.effects.changes import marked, merged
from ageval.analysis.effects.differences import Lead
from ageval.analysis.effects.verdicts import ChangedEffect
from ageval.analysis.effects.verdicts import Decision as EffectDecision
from ageval.analysis.flips import MOST_ATTEMPTS, Decision, Flip, broken_together
from ageval.analysis.movements import REPEATS, Movement
from ageval.analysis.statistics import Reliability, chance_of_fall, mean
from ageval.analysis.summary import tidy
from ageval.analysis.warnings import RUN_IT_ANEW, diagnostics_of, some_cases
from ageval.core.diagnostics import note
from ageval.core.settings import FindingKind
from ageval.core.values import format_dollars, plural

Verdict = Literal["pass", "regression", "inconclusive"]
_BROAD = 6  # a loss in fewer cases is for their own reruns to judge
_BROAD_LUCK = 0.025  # of a bound that is several times the true chance
_LOST_A_CHECK = "failed before, and now raised or failed a check that had held"
_UNRECORDED = (
    "cannot show a changed tool call, as a side was stored without its calls. "
    "Run `ageval accept` on the old code"
)
_THIN_OLD_SIDE = (
    "The old side has too few attempts for reruns to confirm a break. "
    f"{RUN_IT_ANEW}, with --trials 3."
)


@dataclass(frozen=True)
class Finding:
    """One thing that decides the verdict."""

    kind: str
    text: str
    cases: tuple[str, ...] = ()  # the worst first


class Gate:
    """Weighs a comparison against a policy and against noise, to reach the verdict."""

    def __init__(self, comparison: Comparison) -> None:
        self.comparison, self.policy = comparison, comparison.policy
        policy = self.policy
        decided: dict[Decision, set[str]] = defaultdict(set)
        together = self.broken_together(comparison.flips)
        for case_id, flip in comparison.flips.items():
            is_sure = case_id in together or self._is_exact(case_id)
            decided["broken" if is_sure else flip.decide(self._reliability)].add(case_id)
        self.real_flips, self.open_flips = decided["broken"], decided["unconfirmed"]
        self.broken = self.real_flips - comparison.edited
        self._all_effects = comparison.effects.weigh(self.real_flips)
        self.effects = self.judged(self._all_effects)
        self.changes = self._changes()
        self.flaky = decided["flaky"] | comparison.wavering
        self.unconfirmed = set(self.open_flips)  # and, once weighed, the cases of an open movement
        if policy.watches_effects:
            self.unconfirmed |= self.cases_with_effects("unconfirmed") - self.real_flips
            self.unconfirmed -= self.cases_with_effects("real") - self.open_flips
        self.diagnostics = [*diagnostics_of(comparison), *policy.diagnostics()]
        if "tools" in policy.fail_on and (cases := comparison.changes.undecided()):
            text = f"{some_cases(cases)} gave a tool other free text or ids, and had no rerun."
            self.diagnostics.append(note("free_text_differs", text))
        if self._old_side_is_thin():
            self.diagnostics.append(note("thin_old_side", _THIN_OLD_SIDE))
        self.moved = [
            movement
            for movement in (*comparison.movements.values(), *comparison.overruns)
            if movement.passes_threshold(policy.thresholds) and self._counts(movement)
        ]
        real = {each.name: each for each in self.moved if self._weigh(each) == "real"}
        self.regressed = list(real.values())  # a cost once, with its overruns if they count

    @cached_property
    def _reliability(self) -> Reliability:
        return Reliability(self.comparison.pass_counts)

    def judged(self, effects: list[ChangedEffect]) -> list[ChangedEffect]:
        """Return those that can block. A case that was fixed or edited is meant to differ."""
        comparison = self.comparison
        # A failing case that a refused call cut short may be fixed too, and is left unscored.
        maybe_fixed = comparison.unscored & comparison.old.summary.not_passing.keys()
        exempt = comparison.fixed | comparison.edited | maybe_fixed
        return [each for each in effects if each.case not in exempt]

    @cached_property
    def effects_by_case(self) -> dict[str, list[ChangedEffect]]:
        by_case: dict[str, list[ChangedEffect]] = defaultdict(list)
        for each in self.effects:
            if each.decision != "unconfirmed" or each.case in self.unconfirmed:
                by_case[each.case].append(each)
        return dict(by_case)

    def critical_failures(self, *, accepted: bool) -> list[str]:
        """Return the critical cases that fail without being broken."""
        failures = self.comparison.critical_failures.items()
        return [case for case, held in failures if held == accepted and case not in self.real_flips]

    def cases_with_effects(self, decision: EffectDecision) -> set[str]:
        return {each.case for each in self.effects if each.decision == decision}

    def _changes(self) -> Changes:
        """Return each case's first difference, with all of its changed effects."""
        changes = self.comparison.changes.conclude(self.real_flips, self.comparison.changed)
        leads: dict[str, list[Lead]] = defaultdict(list)
        for each in self._all_effects:
            if not (each.decision == "unconfirmed" and each.lead.may_be_fresh_id):
                leads[each.case].append(each.lead)
        for case_id, own in leads.items():
            found = changes.found.get(case_id, [])
            changes.found[case_id] = merged(found, own, self.comparison.effects.is_steady)
            if case_id in changes.explaining:
                changes.explaining[case_id] = marked(changes.explaining[case_id], own)
        return changes

    def _old_side_is_thin(self) -> bool:
        leads = (each.lead for each in self.effects if each.decision == "unconfirmed")
        if any(lead.old_attempts == 1 and lead.new_attempts >= REPEATS for lead in leads):
            return self.policy.watches_effects
        flips = (self.comparison.flips[case_id] for case_id in self.open_flips)
        return any(flip.old[1] < REPEATS and flip.new[1] >= MOST_ATTEMPTS for flip in flips)

    def _is_exact(self, case_id: str) -> bool:
        """Whether one flip of this case is a break."""
        return not self.comparison.noisy or self.comparison.new.cases[case_id].critical

    def is_worth_rerunning(self, case_id: str, flip: Flip) -> bool:
        return not self._is_exact(case_id) and flip.is_worth_rerunning(self._reliability)

    def broken_together(self, flips: Mapping[str, Flip]) -> set[str]:
        """Those that others with the same cause help to convict. An edited case has its own."""
        groups: dict[Cause, dict[str, Flip]] = defaultdict(dict)
        for case_id, flip in flips.items():
            if self.comparison.noisy and case_id not in self.comparison.edited:
                groups[self.comparison.causes[case_id]][case_id] = flip
        return {
            case for each in groups.values() for case in broken_together(each, self._reliability)
        }

    def _counts(self, movement: Movement) -> bool:
        """Node calls stand in for cost where no model is called, or where the user asks."""
        if movement.name != "node_calls" or "node_calls" in self.policy.thresholds:
            return True
        return not self.comparison.calls_a_model

    def blocks_on(self, movement: Movement) -> bool:
        return _kind_of(movement) in self.policy.fail_on

    def _weigh(self, movement: Movement) -> str:
        """Whether a move is real. One that is not leaves a warning, or cases to confirm."""
        if not self.comparison.noisy and movement.steady:
            return "real"
        state, cases = movement.against_noise(self.flaky | self.open_flips, self.policy.thresholds)
        if state == "unconfirmed" and self.blocks_on(movement):
            self.unconfirmed.update(set(cases) - self.broken)
            text = f"{self.describe(movement)}. Too few attempts to confirm it."
            self.diagnostics.append(note("move_unconfirmed", text))
        elif state == "noise" and movement.name != "exact_match":
            text = f"{self.describe(movement)}, which is within its noise."
            self.diagnostics.append(note("move_within_noise", text))
        return state

    def conclude(self) -> tuple[Verdict, list[Finding]]:
        kinds = set(self.policy.fail_on)
        if "broken" in kinds:
            kinds.add("critical")
        if blocking := [each for each in self._regressions() if each.kind in kinds]:
            return "regression", blocking
        doubts = [
            Finding(each.reason, each.text, each.cases) for each in self.diagnostics if each.reason
        ]
        doubts = [*dict.fromkeys(doubts), *self._doubts()]
        return "inconclusive" if doubts else "pass", doubts

    def _regressions(self) -> list[Finding]:
        edited, lost = self.real_flips & self.comparison.edited, self.comparison.lost_checks.keys()
        return [
            *_about("broken", self.broken - lost, "passed before and failed now"),
            *_about("broken", self.broken & lost, _LOST_A_CHECK),
            *self._broad_loss(),
            *self._unaccepted(),
            *_about("edited", edited, "passed before being edited, and failed now"),
            *(
                Finding(_kind_of(each), self.describe(each), tuple(each.worst_cases))
                for each in self.regressed
            ),
            *_about("effects", self.cases_with_effects("real"), "had other effects"),
            *_about("path", self.comparison.path_changes, "took another path"),
            *_about("tools", self.changes.calling_differently, "called tools differently"),
        ]

    def _broad_loss(self) -> list[Finding]:
        """Many cases each a little less reliable, which no single case's reruns can show."""
        if not self.comparison.noisy:
            return []
        pairs = {k: v for k, v in self.comparison.pass_pairs.items() if k not in self.broken}
        falls = {case_id: mean(old) - mean(new) for case_id, (old, new) in pairs.items()}
        fell = sorted(case_id for case_id, fall in falls.items() if fall > 0)
        if len(fell) < _BROAD or chance_of_fall(self.comparison.pass_pairs.values()) > _BROAD_LUCK:
            return []
        rose = sum(fall < 0 for fall in falls.values())
        text = f"{len(fell):,} cases pass less often and {rose:,} more often: too many to be luck"
        return [Finding("broken", text, tuple(fell))]

    def _unaccepted(self) -> list[Finding]:
        cases = self.critical_failures(accepted=False)
        text = (
            f"critical and failing: {some_cases(cases)}. Fix it, or run `ageval accept` to hold "
            "it as a known failure"
        )
        return [Finding("critical", text, tuple(cases))] if cases else []

    def _doubts(self) -> list[Finding]:
        comparison = self.comparison
        unconfirmed = set(self.unconfirmed)
        if "broken" not in self.policy.fail_on:
            unconfirmed -= self.open_flips - comparison.edited
        if self.policy.watches_effects:
            unconfirmed |= self.cases_with_effects("unconfirmed")
        doubts = [
            *_about("unscored", comparison.unscored, "could not be scored"),
            *_about("unconfirmed", unconfirmed, "got worse, but reruns are needed to confirm it"),
        ]
        unrecorded = set(comparison.effects.unrecorded if self.policy.watches_effects else ())
        if "tools" in self.policy.fail_on:
            unrecorded.update(comparison.changes.unrecorded)
        doubts += _about("unrecorded", unrecorded, _UNRECORDED)
        if "cost" in self.policy.fail_on and "dollars" in self.policy.thresholds:
            doubts += self._unpriced()
        for side, run in (("old", comparison.old), ("new", comparison.new)):
            if run.summary.incomplete:
                doubts.append(Finding("incomplete", f"the {side} run is incomplete"))
            elif run.total and run.summary.unfinished:
                doubts.append(Finding("unfinished", f"no case ran to its end on the {side} side"))
        if not (comparison.compared or comparison.swayed):
            doubts.append(Finding("uncompared", "no case could be compared"))
        return doubts

    def _unpriced(self) -> Iterator[Finding]:
        for side, totals in zip(("old", "new"), self.comparison.totals, strict=True):
            if totals.bill.total is None:
                fix = "Add the model to [prices]" if totals.bill.unpriced else RUN_IT_ANEW
                text = f"Dollars have a threshold, and the {side} side's are unknown. {fix}."
                yield Finding("unpriced", text)

    def describe(self, movement: Movement) -> str:
        if movement.is_cost:
            rise = f" (+{movement.new / movement.old - 1:.0%})" if movement.old else ""
            name = movement.name.replace("_", " ")
            show = format_dollars if name == "dollars" else lambda count: f"{tidy(count):,}"
            return f"{name} rose from {show(movement.old)} to {show(movement.new)}{rise}"
        old, new = (side.overall.means[movement.name] for side in self.comparison.totals)
        verb = "rose" if movement.new > movement.old else "fell"
        return f"{movement.name} {verb} from {old:.3f} to {new:.3f}"


def _kind_of(movement: Movement) -> FindingKind:
    return "cost" if movement.is_cost else "metric"


def _about(kind: str, cases: Collection[str], text: str) -> list[Finding]:
    subject = plural(len(cases), "case")
    return [Finding(kind, f"{subject} {text}", tuple(sorted(cases)))] if cases else []
