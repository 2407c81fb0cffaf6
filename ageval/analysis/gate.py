"""The verdict: which changes block, and which are only noise."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, get_args

from ageval.analysis.causes import Cause
from ageval.analysis.comparison import Comparison
from ageval.analysis.flips import MOST_ATTEMPTS, Decision, Flip, broken_together
from ageval.analysis.movements import COSTS, REPEATS, Movement
from ageval.analysis.statistics import Reliability, chance_of_fall, mean
from ageval.analysis.summary import tidy
from ageval.analysis.warnings import some_cases
from ageval.errors import AgevalError, suggest
from ageval.settings import DEFAULT_FAIL_ON, Kind, Settings
from ageval.values import dollars, plural

Verdict = Literal["pass", "regression", "inconclusive"]
_BROAD = 6  # a loss in fewer cases is for their own reruns to judge
_BROAD_LUCK = 0.025  # of a bound that is several times the true chance
_RUN_IT_ANEW = (
    "Compare with its code, as in `ageval diff TARGET@REF`, or run `ageval accept` on that code"
)
_THIN_OLD_SIDE = (
    "The old side has too few attempts for reruns to confirm a break. "
    f"{_RUN_IT_ANEW}, which takes three trials."
)


@dataclass(frozen=True)
class Finding:
    """One thing that decides the verdict."""

    kind: str
    text: str
    cases: tuple[str, ...] = ()  # the worst first


@dataclass(frozen=True)
class Policy:
    """The kinds of change that block, and how far each metric and cost may move."""

    fail_on: Collection[str] = DEFAULT_FAIL_ON
    thresholds: Mapping[Any, float] = field(default_factory=dict)

    @classmethod
    def of(cls, settings: Settings, fail_on: Collection[str] | None = None) -> "Policy":
        """`fail_on`, which may be separated by commas, outranks the settings."""
        if fail_on is None:
            return cls(settings.fail_on, settings.thresholds)
        given = fail_on if isinstance(fail_on, str) else ",".join(fail_on)
        kinds = given.replace(",", " ").split()
        if not kinds and (fail_on or isinstance(fail_on, str)):  # an unset variable, most likely
            raise AgevalError(f"--fail-on is empty. Name some of {', '.join(get_args(Kind))}.")
        for kind in kinds:
            if kind not in get_args(Kind):
                raise AgevalError(f"Cannot fail on {kind!r}. {suggest(kind, get_args(Kind))}")
        return cls(tuple(kinds), settings.thresholds)

    def warnings(self) -> Iterator[str]:
        """About what lets nearly anything pass, and so is most likely a slip."""
        if not self.fail_on:
            yield "fail_on is empty, so nothing can block. Remove it, or name the kinds that do."
        for name, share in self.thresholds.items():
            if name in COSTS and share > 1:
                yield (
                    f"The threshold {name} = {share:g} allows a rise of {share:,.0%}. "
                    f"For {share:g}%, write {share / 100:g}."
                )


class Gate:
    """Weighs a comparison against a policy and against noise, to reach the verdict."""

    def __init__(self, comparison: Comparison, policy: Policy) -> None:
        self.comparison, self.policy = comparison, policy
        decided: dict[Decision, set[str]] = defaultdict(set)
        together = self.broken_together(comparison.flips)
        for case_id, flip in comparison.flips.items():
            is_sure = case_id in together or self._is_exact(case_id)
            decided["broken" if is_sure else flip.decide(self._reliability)].add(case_id)
        self.real_flips, self.open_flips = decided["broken"], decided["unconfirmed"]
        self.broken = self.real_flips - comparison.edited
        self.changes = comparison.changes.conclude(self.real_flips, comparison.changed)
        self.flaky = decided["flaky"] | comparison.wavering
        self.unconfirmed = set(self.open_flips)  # and, once weighed, the cases of an open movement
        self.warnings = [_THIN_OLD_SIDE] if self._old_side_is_thin() else []
        self.warnings += policy.warnings()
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

    def _old_side_is_thin(self) -> bool:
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
            self.warnings.append(f"{self._describe(movement)}. Too few attempts to confirm it.")
        elif state == "noise" and movement.name != "exact_match":
            self.warnings.append(f"{self._describe(movement)}, which is within its noise.")
        return state

    def conclude(self) -> tuple[Verdict, list[Finding]]:
        kinds = set(self.policy.fail_on)
        if "broken" in kinds:
            kinds.add("critical")
        if blocking := [each for each in self._regressions() if each.kind in kinds]:
            self.warnings += [each.text for each in self._mismatches()]
            return "regression", blocking
        doubts = [*self._mismatches(), *self._doubts()]
        return "inconclusive" if doubts else "pass", doubts

    def _regressions(self) -> list[Finding]:
        edited = self.real_flips & self.comparison.edited
        return [
            *_about("broken", self.broken, "passed before and failed now"),
            *self._broad_loss(),
            *self._unaccepted(),
            *_about("edited", edited, "passed before being edited, and failed now"),
            *(
                Finding(_kind_of(each), self._describe(each), tuple(each.worst_cases))
                for each in self.regressed
            ),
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
        cases = self.comparison.unaccepted
        text = f"newly critical and failing: {some_cases(cases)}. Mend it, or accept it as known"
        return [Finding("critical", text, tuple(cases))] if cases else []

    def _mismatches(self) -> Iterator[Finding]:
        """Why the sides may differ in more than their versions, or in less."""
        old, new = self.comparison.old.manifest, self.comparison.new.manifest
        for each in dict.fromkeys(old.diagnostics + new.diagnostics):
            if each.reason:
                yield Finding(each.reason, each.text)
        for setting, cases in self.comparison.swayed.items():
            ids = sorted(cases)
            text = (
                f"The setting {setting} has changed since the old side was scored, so the scores "
                f"of {some_cases(ids)} cannot be compared. {_RUN_IT_ANEW}."
            )
            yield Finding("settings", text, tuple(ids))

    def _doubts(self) -> list[Finding]:
        comparison = self.comparison
        unconfirmed = set(self.unconfirmed)
        if "broken" not in self.policy.fail_on:
            unconfirmed -= self.open_flips - comparison.edited
        doubts = [
            *_about("unscored", comparison.unscored, "could not be scored"),
            *_about("unconfirmed", unconfirmed, "got worse, but reruns are needed to confirm it"),
        ]
        if "tools" in self.policy.fail_on:
            changes = comparison.changes
            unrecorded = "cannot show a changed tool call, as a side was stored without them"
            undecided = "gave a tool other free text or ids, but reruns are needed to confirm it"
            doubts += _about("unrecorded", changes.unrecorded, unrecorded)
            redacted = "gave a tool a redacted value, in which only a `tools` check sees a change"
            for cases, why in ((changes.undecided(), undecided), (changes.redacted, redacted)):
                self.warnings += [each.text for each in _about("tools", cases, why)]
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
                fix = "Add the model to [prices]" if totals.bill.unpriced else _RUN_IT_ANEW
                text = f"Dollars have a threshold, and the {side} side's are unknown. {fix}."
                yield Finding("unpriced", text)

    def _describe(self, movement: Movement) -> str:
        if movement.is_cost:
            rise = f" (+{movement.new / movement.old - 1:.0%})" if movement.old else ""
            name = movement.name.replace("_", " ")
            show = dollars if name == "dollars" else lambda count: f"{tidy(count):,}"
            return f"{name} rose from {show(movement.old)} to {show(movement.new)}{rise}"
        old, new = (side.overall.means[movement.name] for side in self.comparison.totals)
        verb = "rose" if movement.new > movement.old else "fell"
        return f"{movement.name} {verb} from {old:.3f} to {new:.3f}"


def _kind_of(movement: Movement) -> Kind:
    return "cost" if movement.is_cost else "metric"


def _about(kind: str, cases: Collection[str], text: str) -> list[Finding]:
    subject = plural(len(cases), "case")
    return [Finding(kind, f"{subject} {text}", tuple(sorted(cases)))] if cases else []
