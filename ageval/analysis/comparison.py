"""One pass over the cases of two runs, gathering the evidence that the gate weighs."""

from collections import ChainMap, Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

from ageval.analysis.bill import Bill
from ageval.analysis.causes import Cause, CauseFinder
from ageval.analysis.changes import ChangeFinder
from ageval.analysis.changes.parts import Field
from ageval.analysis.effects.verdicts import EffectVerdicts
from ageval.analysis.flips import Flip, count
from ageval.analysis.known_failures import lost_check, records_of_checks
from ageval.analysis.metrics import Averages, case_metrics, is_checked
from ageval.analysis.movements import (
    COSTS,
    METRIC_READERS,
    Movement,
    cost_with_overruns,
    finished_cost,
    spending,
)
from ageval.analysis.policy import Policy
from ageval.analysis.prices import Prices
from ageval.analysis.run import Run
from ageval.analysis.scoring import (
    changed_settings,
    failed_slots,
    fails_regardless,
    is_of_world,
    redefined_checks,
    sways,
)
from ageval.analysis.sight import seen_alike
from ageval.analysis.statistics import Count, Pair
from ageval.analysis.summary import Usage
from ageval.analysis.worlds import changed_seeds, world_changes
from ageval.core.cases import Case
from ageval.core.ledger import Ledger
from ageval.core.records import Attempt, CaseResult, NodePath, Status, majority_status


@dataclass
class SideTotals:
    """One side's cost over the cases on both sides, and its metrics over the judged ones."""

    bill: Bill
    ledger: Ledger = field(default_factory=Ledger)
    usage: Usage = field(default_factory=Usage)
    overall: Averages = field(default_factory=Averages)
    tags: dict[str, Averages] = field(default_factory=lambda: defaultdict(Averages))

    def add_cost(self, result: CaseResult) -> None:
        weight = result.weight
        for trial in result.trials:
            self.ledger.add(trial.steps, weight)
            self.usage.add(trial.calls, weight)
            self.bill.add(trial, weight)

    def add_metrics(self, result: CaseResult, tags: Iterable[str]) -> None:
        metrics, checked = case_metrics(result), is_checked(result)
        for averages in (self.overall, *(self.tags[tag] for tag in tags)):
            averages.add(metrics, checked)


class Comparison:
    """The evidence about two runs, case by case.

    A case is judged if both sides scored it in the same way, and it is not quarantined.
    """

    def __init__(self, old: Run, new: Run, policy: Policy) -> None:
        self.old, self.new, self.policy = old, new, policy
        self.noisy = old.summary.noisy or new.summary.noisy
        self.prices = prices = Prices(old.manifest.prices | new.manifest.prices)
        bills = Bill(prices, old.manifest.remote), Bill(prices, new.manifest.remote)
        self.totals = (SideTotals(bills[0]), SideTotals(bills[1]))
        self.compared = 0  # judged cases
        self.edited: set[str] = set()
        self._rescored: set[str] = set()  # of those, the ones whose edit may sway their scores
        self.unscored = set(new.summary.unscored)
        self.fixed: set[str] = set()
        self.still_failing: set[str] = set()
        self.lost_checks: dict[str, str] = {}  # a case that was failing → a check that it now fails
        self.wavering: set[str] = set()  # their attempts disagree, but they did not flip to failing
        self.flips: dict[str, Flip] = {}
        self.path_changes: dict[str, tuple[NodePath, NodePath]] = {}
        self.pause_changes: dict[tuple[str, bool], list[str]] = {}  # (node, waits now) → cases
        self.world_changes: dict[str, Field] = {}  # the first, where the status is the same
        self.reseeded: dict[str, list[str]] = defaultdict(list)  # what a world is built from
        self.redefined: dict[str, list[str]] = defaultdict(list)  # a kind of check → its cases
        self.pass_counts: Counter[Count] = Counter()  # of both sides' trials together
        self.pass_pairs: dict[str, Pair] = {}  # where those disagree
        self.movements = {name: Movement(name) for name in self._measures()}
        self.swayed: dict[str, set[str]] = defaultdict(set)  # a changed setting → its cases
        self._settings = changed_settings(old.manifest, new.manifest)
        self._raised: list[str] = []  # in some attempt, so their cost is added last
        self.changed: dict[str, int] = {}  # the cases that have a cause → the trial that shows it
        self._finder = CauseFinder(old.manifest.structure, new.manifest.structure)
        self.changes = ChangeFinder(old, new, self._finder.renames)
        self.effects = EffectVerdicts(policy, self.noisy, ChainMap(new.texts, old.texts))
        for case_id in new.cases:
            if case_id in old.cases:
                results = old.result(case_id), new.result(case_id)
                self._add(*seen_alike(*results))
                self._add_effects(*results)
        self.overruns = [
            overrun
            for movement in self.movements.values()
            if movement.is_cost and (overrun := self._add_raised(movement)) != movement
        ]

    @cached_property
    def causes(self) -> dict[str, Cause]:
        return {case_id: self._cause(case_id) for case_id in self.changed}

    def _results(self, case_id: str) -> tuple[CaseResult, CaseResult]:
        return seen_alike(self.old.result(case_id), self.new.result(case_id))

    def _cause(self, case_id: str) -> Cause:
        old, new = self._results(case_id)
        return self._finder.cause(old.typical, _telling(old, new))

    @cached_property
    def critical_failures(self) -> dict[str, bool]:
        """The critical cases that fail and are no flip, each with whether it is accepted."""
        accounted = self.unscored.union(self.flips.keys() - self.lost_checks, *self.swayed.values())
        failing = self.new.summary.not_passing.keys() - accounted
        critical = sorted(each for each in failing if _is_guarded(self.new.cases[each]))
        return {case_id: self._is_accepted(case_id) for case_id in critical}

    def _is_accepted(self, case_id: str) -> bool:
        """Return whether a baseline holds this very case as critical and failing."""
        for run in (self.old if self.old.is_baseline else None, self.policy.baseline()):
            if run and run.fingerprints.get(case_id) == self.new.fingerprints[case_id]:
                result = run.result(case_id)
                if _is_guarded(result.case) and result.status != "pass":
                    return True
        return False

    @property
    def calls_a_model(self) -> bool:
        """In a case whose cost counts, or in one that a selection left out."""
        model_calls = self.movements.get("model_calls")
        return bool(model_calls and model_calls.cases) or any(
            run.whole and run.whole.summary.models - run.summary.models
            for run in (self.old, self.new)
        )

    def _measures(self) -> list[str]:
        old, new = self.old.summary, self.new.summary
        costs = (
            ["node_calls", "model_calls", "tokens"] if old.models or new.models else ["node_calls"]
        )
        if old.spent.tool_calls or new.spent.tool_calls:
            costs.append("tool_calls")
        if "dollars" in self.policy.thresholds:
            costs.append("dollars")
        names = (*METRIC_READERS, *COSTS)
        return [name for name in names if name in costs or name in new.overall.counts]

    def _add(self, old: CaseResult, new: CaseResult) -> None:
        case = new.case
        for totals, result in zip(self.totals, (old, new), strict=True):
            totals.add_cost(result)
        edited = self._add_edits(old, new)
        if case.quarantine:
            return
        before, after = self._statuses(old, new)
        if "unscored" in (before, after):
            self.unscored.add(case.id)
            if old.trials and new.trials and (old.status, new.status).count("unscored") == 1:
                self.changed[case.id] = new.typical.trial
            return
        same_input = not edited or _same_input(old, new)
        self.changes.add(old, new, same_input)
        if same_input:
            self._add_spending(old, new)
        if (same_input and self._path_changed(old, new)) or before != after:
            self.changed[case.id] = _telling(old, new).trial
            self._finder.writes.learn_from_repeats(new.attempts)
        elif not edited and old.typical.path == new.typical.path:
            self._finder.writes.learn(old.typical, new.typical)
            self._add_pause(old, new)
        if same_input and before == after and new.typical.world is not None:
            self._add_world(old, new)
        self._add_outcome(old, new, before == "pass", after == "pass")

    def _add_edits(self, old: CaseResult, new: CaseResult) -> bool:
        for name in (seeds := changed_seeds(old, new)):
            self.reseeded[name].append(new.case.id)
        is_rewritten = old.fingerprint != new.fingerprint or bool(seeds)
        is_edited, is_rescored = is_rewritten, is_rewritten
        if checks := redefined_checks(old, new):
            for name in {name for name, *_ in checks}:
                self.redefined[name].append(new.case.id)
            before, after = failed_slots(old.typical), failed_slots(new.typical)
            # One that fails another check too was broken by the target all the same.
            is_edited |= after <= checks and not new.typical.error
            is_rescored |= is_edited and not checks.isdisjoint(before | after)
        self.edited.update([new.case.id] * is_edited)
        self._rescored.update([new.case.id] * is_rescored)
        return is_edited

    def _add_world(self, old: CaseResult, new: CaseResult) -> None:
        if "fixture" not in self._settings and (
            fields := world_changes(old.attempts, new.attempts)
        ):
            self.world_changes[new.case.id] = fields[0]

    def _add_outcome(self, old: CaseResult, new: CaseResult, passed: bool, passes: bool) -> None:
        case_id = new.case.id
        settings = [setting for setting in self._settings if sways(setting, old, new)]
        for setting in settings:
            self.swayed[setting].add(case_id)
        if passed and not passes and (not settings or fails_regardless(settings, old, new)):
            self.flips[case_id] = Flip.between(old, new)
        if not (passed or passes or settings):
            self._add_known_failure(old, new)
        if not settings and case_id not in self._rescored:
            self._add_judged(old, new, passed, passes)

    def _add_known_failure(self, old: CaseResult, new: CaseResult) -> None:
        """A check that held and now fails is a flip, though its case was failing another."""
        case_id = new.case.id
        if len(old.trials) + len(new.trials) > 2 or old.typical.scores != new.typical.scores:
            for record in records_of_checks(old, new, trials_only=True):
                held, trials = (sum(each) for each in zip(record.old, record.new, strict=True))
                if 0 < held < trials:  # so luck may fail this check, as it may a shaky case
                    self.pass_counts[held, trials] += 1
        if (check := lost_check(old, new)) is not None:
            self.lost_checks[case_id] = check
            self.flips[case_id] = self.flip_between(old, new)
            self.changed.setdefault(case_id, new.typical.trial)

    def flip_between(self, old: CaseResult, new: CaseResult) -> Flip:
        """Return the record of a flipped case, or that of its lost check if it was failing."""
        flip = Flip.between(old, new)
        if (check := self.lost_checks.get(new.case.id)) is None:
            return flip
        records = records_of_checks(old, new, trials_only=False)
        record = next(each for each in records if each.check == check)
        return replace(flip, old=record.old, new=record.new)

    def _add_effects(self, old: CaseResult, new: CaseResult) -> None:
        """Another input, or another world, is reason enough for other effects."""
        if new.case.quarantine or not any(each.calls for each in old.attempts + new.attempts):
            return
        world = (setting for setting in self._settings if is_of_world(setting))
        if _same_input(old, new) and not any(sways(setting, old, new) for setting in world):
            self.effects.add(old, new)

    def _add_spending(self, old: CaseResult, new: CaseResult) -> None:
        if any(attempt.error for attempt in old.attempts + new.attempts):
            self._raised.append(new.case.id)
            return
        for name, movement in self.movements.items():
            if movement.is_cost:
                movement.add(old, new, finished_cost(spending(name, self.prices)))

    def _add_raised(self, cost: Movement) -> Movement:
        """Complete a cost, and return its twin that also counts overruns, such as a runaway loop.

        They are weighed apart, or a known runaway would dwarf a rise in all the other cases.
        """
        twin, spent = replace(cost, varied=dict(cost.varied)), spending(cost.name, self.prices)
        for case_id in self._raised:
            old, new = self._results(case_id)
            cost.add(old, new, finished_cost(spent))
            twin.add(old, new, cost_with_overruns(spent, old.attempts + new.attempts))
        return twin

    def _statuses(self, old: CaseResult, new: CaseResult) -> tuple[Status, Status]:
        """A critical case needs every attempt to pass, and also flips where any other would."""
        usual = _status(old, self.old, False), _status(new, self.new, False)
        if not new.case.critical or usual in (("pass", "fail"), ("pass", "error")):
            return usual
        return _status(old, self.old, True), _status(new, self.new, True)

    def _path_changed(self, old: CaseResult, new: CaseResult) -> bool:
        if strayed := _on_a_new_path(old, new):
            self.path_changes[new.case.id] = (old.typical.path, strayed.path)
        return bool(strayed)

    def _add_pause(self, old: CaseResult, new: CaseResult) -> None:
        """An interrupt in the last node changes no path, and perhaps no status."""
        before, after = ({trial.paused_at for trial in side.trials} for side in (old, new))
        if before.isdisjoint(after) and (node := new.typical.paused_at or old.typical.paused_at):
            self.pause_changes.setdefault((node, node in after), []).append(new.case.id)

    def _add_judged(self, old: CaseResult, new: CaseResult, passed: bool, passes: bool) -> None:
        case_id = new.case.id
        self.compared += 1
        for totals, result in zip(self.totals, (old, new), strict=True):
            totals.add_metrics(result, new.case.tags)
        for name, movement in self.movements.items():
            if not movement.is_cost:
                movement.add(old, new, METRIC_READERS[name])
        before, after = count(old.trials), count(new.trials)
        together = (before[0] + after[0], before[1] + after[1])
        self.pass_counts[together] += 1
        if 0 < together[0] < together[1]:
            self.pass_pairs[case_id] = (_as_values(before), _as_values(after))
        if not passed and not passes:
            self.still_failing.add(case_id)
        elif not passed:
            (self.wavering if before[0] and not new.case.critical else self.fixed).add(case_id)
        elif passes and after[0] < after[1]:
            self.wavering.add(case_id)


def _status(result: CaseResult, run: Run, critical: bool) -> Status:
    if len(result.trials) < run.manifest.required_trials(result.case):
        return "unscored"
    return majority_status(result.deciding_attempts if critical else result.trials, critical)


def _same_input(old: CaseResult, new: CaseResult) -> bool:
    return old.case.input_digest() == new.case.input_digest() and not changed_seeds(old, new)


def _is_guarded(case: Case) -> bool:
    return case.critical and not case.quarantine


def _telling(old: CaseResult, new: CaseResult) -> Attempt:
    """The new attempt that shows how a case changed."""
    return (_on_a_new_path(old, new) if old.status == new.status else None) or new.typical


def _on_a_new_path(old: CaseResult, new: CaseResult) -> Attempt | None:
    """A trial on a path that the old side never took: the typical one, if that is such."""
    taken = {attempt.path for attempt in old.attempts if attempt.status != "unscored"}
    trials = (each for each in (new.typical, *new.trials) if each.status != "unscored")
    return next((trial for trial in trials if trial.path not in taken), None)


def _as_values(passes: Count) -> tuple[float, ...]:
    return (1.0,) * passes[0] + (0.0,) * (passes[1] - passes[0])
