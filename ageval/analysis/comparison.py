"""One pass over the cases of two runs, gathering the evidence that the gate weighs."""

from collections import ChainMap, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from ageval.analysis.causes import Cause, CauseFinder
from ageval.analysis.change_finder import ChangeFinder
from ageval.analysis.comparability import (
    at_common_capture_level,
    changed_packages,
    changed_requirements,
    changed_seeds,
    changed_settings,
    failed_slots,
    fails_regardless,
    has_same_input,
    has_same_route,
    is_world_setting,
    never_parted,
    redefined_checks,
    setting_affects,
    without_refused_trials,
)
from ageval.analysis.costs import CostBreakdown, Usage, missing_price_notes
from ageval.analysis.effects.verdicts import EffectVerdicts
from ageval.analysis.flips import (
    Flip,
    PairCounts,
    check_holds,
    count_checks,
    count_passes,
    lost_check,
)
from ageval.analysis.hotspots.shift import CostShift
from ageval.analysis.metrics import (
    COSTS,
    METRIC_READERS,
    Averages,
    MetricDelta,
    case_metrics,
    cost_reader,
    if_finished,
    if_finished_or_overrun,
    is_checked,
)
from ageval.analysis.policy import Policy
from ageval.analysis.prices import Prices, Source
from ageval.analysis.run import Run
from ageval.analysis.statistics import PairedValues, PassCount, TrialCounts
from ageval.analysis.summary import NO_CHECKS, describe_cases
from ageval.analysis.traits import TraitEvidence
from ageval.analysis.unknown_names import name_diagnostics
from ageval.analysis.value_diff import FieldDiff, world_changes
from ageval.core.cases import Case
from ageval.core.diagnostics import Diagnostic, doubt, note
from ageval.core.ledger import Ledger
from ageval.core.records import Attempt, CaseResult, Manifest, NodePath, Status, majority_status
from ageval.core.text import join_shortened
from ageval.core.values import brief_pair

_NAMED_PACKAGES = 12

RERUN_OLD_SIDE = (
    "Compare with its code, as in `ageval diff TARGET@REF`, or run `ageval accept` on that code"
)


@dataclass
class SideTotals:
    """One side's cost over the cases on both sides, and its metrics over the judged ones."""

    dollars: CostBreakdown
    ledger: Ledger = field(default_factory=Ledger)
    usage: Usage = field(default_factory=Usage)
    overall: Averages = field(default_factory=Averages)
    tags: dict[str, Averages] = field(default_factory=lambda: defaultdict(Averages))

    def add_cost(self, result: CaseResult) -> None:
        weight = result.weight
        for trial in result.trials:
            self.ledger.add(trial.steps, weight)
            self.usage.add(trial.calls, weight)
            self.dollars.add(trial, weight)

    def add_metrics(self, result: CaseResult, tags: Iterable[str]) -> None:
        metrics, checked = case_metrics(result), is_checked(result)
        self.overall.add(metrics, checked)
        for tag in tags:
            self.tags[tag].add(metrics, checked)


class Comparison:
    """The evidence about two runs, case by case. It decides nothing: the `Gate` does that.

    A case is judged if both sides scored it in the same way, and it is not quarantined. Only judged
    cases count in the metrics. Cases are read one at a time, and only those that differ are kept.
    """

    def __init__(self, old: Run, new: Run, policy: Policy) -> None:
        self.old, self.new = old, new
        self.policy = policy
        self.noisy = old.summary.noisy or new.summary.noisy
        # A model of its own, of a simulated user, or behind a service. Other noise is a surprise.
        self.involves_a_model = any(
            run.manifest.remote or run.summary.models or run.summary.simulates for run in (old, new)
        )
        self.prices = Prices(
            old.manifest.prices | new.manifest.prices,
            old.summary.dollars.sources | new.summary.dollars.sources,
            judges_paid="dollars" in policy.thresholds,
        )

        # What became of each case.
        self.compared = 0  # how many were judged
        self.flips: dict[str, Flip] = {}
        self.lost_checks: dict[str, str] = {}  # a case that was failing → a check that it now fails
        self.fixes: dict[str, Flip] = {}  # they failed and now pass, as flips from new to old
        self.still_failing: set[str] = set()
        self.unstable: set[str] = set()  # their attempts disagree, but they did not flip to failing
        self.unscored = set(new.summary.unscored)
        self.pass_counts = TrialCounts()  # of both sides' trials together
        self.pass_pairs: dict[str, PairedValues] = {}  # the cases in which those disagree

        # What differs between the sides, apart from the target.
        self.edited: set[str] = set()
        self._scored_differently: set[str] = set()  # those whose edit may affect their scores
        self._reseeded: dict[str, list[str]] = defaultdict(list)  # a world's seed → its cases
        self._redefined: dict[str, list[str]] = defaultdict(list)  # a kind of check → its cases
        self._changed_settings = changed_settings(old.manifest, new.manifest)
        self.cases_by_setting: dict[str, set[str]] = defaultdict(set)  # those that it may affect

        # What the target did differently.
        self.changed: dict[str, int] = {}  # the cases that have a cause → the trial that shows it
        self.path_changes: dict[str, tuple[NodePath, NodePath]] = {}
        self._pause_changes: dict[tuple[str, bool], list[str]] = {}  # (node, waits now) → cases
        self._world_changes: dict[str, FieldDiff] = {}  # the first, where the status is the same
        self._cause_finder = CauseFinder(old.manifest.structure, new.manifest.structure)
        self.changes = ChangeFinder(old, new, self._cause_finder.renames, policy.read_only_tools)
        self.traits = TraitEvidence(old.manifest, new.manifest, self._cause_finder.renames)
        self.effects = EffectVerdicts(policy, self.noisy, ChainMap(new.texts, old.texts))

        # Metrics and cost.
        self.totals = (
            SideTotals(CostBreakdown(self.prices, old.manifest.remote)),
            SideTotals(CostBreakdown(self.prices, new.manifest.remote)),
        )
        self.uncosted: set[str] = set()  # the cases that those leave out, for a refused call
        self.deltas = {name: MetricDelta(name) for name in self._measure_names()}
        self.shift = CostShift(old, new, self.prices)
        if "dollars" in self.deltas and not self.prices.judges_paid:
            # With the same models, dollars are only the tokens again, with more weight on output.
            self.deltas["dollars"].is_strict = _models_of(old) == _models_of(new)
        self.overruns: list[MetricDelta] = []  # costs again, with the attempts that ran away
        self._raised: list[str] = []  # cases that raised in some attempt, whose cost is added last

        for case_id in new.cases:
            if case_id in old.cases:
                results = old.result(case_id), new.result(case_id)
                self._add_case(*at_common_capture_level(*results))
                self._add_effects(*results)
        for delta in self.deltas.values():
            if delta.is_cost:
                self._add_cost_of_raised(delta)

    @cached_property
    def causes(self) -> dict[str, Cause]:
        """The cause of each changed case. It needs what all the unchanged ones have shown."""
        causes = {}
        for case_id in self.changed:
            old, new = self._results(case_id)
            causes[case_id] = self._cause_finder.find(old.typical, _attempt_to_explain(old, new))
        return causes

    def _results(self, case_id: str) -> tuple[CaseResult, CaseResult]:
        return at_common_capture_level(self.old.result(case_id), self.new.result(case_id))

    @property
    def under_other_settings(self) -> set[str]:
        """The cases whose scores a changed setting may have affected."""
        return set().union(*self.cases_by_setting.values())

    @cached_property
    def critical_failures(self) -> dict[str, bool]:
        """The critical cases that fail and are no flip, each with whether it is accepted."""
        flipped = self.flips.keys() - self.lost_checks.keys()
        accounted_for = self.unscored | flipped | self.under_other_settings
        failing = self.new.summary.not_passing.keys() - accounted_for
        critical = sorted(case_id for case_id in failing if _must_pass(self.new.cases[case_id]))
        return {case_id: self._is_accepted_failure(case_id) for case_id in critical}

    def _is_accepted_failure(self, case_id: str) -> bool:
        """Return whether a baseline holds this very case as critical and failing."""
        for run in (self.old if self.old.is_baseline else None, self.policy.baseline()):
            if run and run.fingerprints.get(case_id) == self.new.fingerprints[case_id]:
                result = run.result(case_id)
                if _must_pass(result.case) and result.status != "pass":
                    return True
        return False

    @property
    def calls_a_model(self) -> bool:
        """Whether a model is called in a case whose cost counts, or one that was not selected."""
        model_calls = self.deltas.get("model_calls")
        if model_calls and model_calls.cases:
            return True
        return any(
            run.whole and run.whole.summary.models - run.summary.models
            for run in (self.old, self.new)
        )

    def flip_between(self, old: CaseResult, new: CaseResult) -> Flip:
        """Return the counts of a flipped case, or those of its lost check if it was failing."""
        flip = Flip.between(old, new)
        check = self.lost_checks.get(new.case.id)
        if check is None:
            return flip
        by_check = {counts.check: counts for counts in count_checks(old, new, trials_only=False)}
        pairs = PairCounts.between(old, new, lambda attempt: check_holds(check, attempt, new.case))
        return replace(flip, old=by_check[check].old, new=by_check[check].new, pairs=pairs)

    def _measure_names(self) -> list[str]:
        """Return the metrics and the costs that these runs have."""
        old, new = self.old.summary, self.new.summary
        costs = ["node_calls"]
        if old.models or new.models:
            costs += ["model_calls", "tokens"]
        if old.spent.tool_calls or new.spent.tool_calls:
            costs.append("tool_calls")
        if old.models or new.models or "dollars" in self.policy.thresholds:
            costs.append("dollars")
        names = (*METRIC_READERS, *COSTS)
        return [name for name in names if name in costs or name in new.overall.counts]

    def _add_case(self, old: CaseResult, new: CaseResult) -> None:
        case = new.case
        self._add_to_totals(old, new)
        is_edited = self._add_edits(old, new)
        if case.quarantine:
            return
        before, after = self._statuses(old, new)
        if "unscored" in (before, after):
            self._add_unscored(old, new)
            return
        same_input = not is_edited or has_same_input(old, new)
        self.changes.add(old, new, same_input)
        if same_input:
            self._add_costs(old, new)
            self._add_path_change(old, new)
            self.traits.add(old, new)
        if case.id in self.path_changes or before != after:
            self.changed[case.id] = _attempt_to_explain(old, new).trial
            self._cause_finder.writes.learn_from_repeats(new.attempts)
        elif not is_edited and old.typical.path == new.typical.path:
            self._cause_finder.writes.learn(old.typical, new.typical)
            self._add_pause_change(old, new)
        if same_input and before == after and new.typical.world is not None:
            self._add_world_change(old, new)
        self._add_outcome(old, new, passed=before == "pass", passes=after == "pass")

    def _add_to_totals(self, old: CaseResult, new: CaseResult) -> None:
        """Add a case's cost on both sides, unless refused calls ended all the trials of one."""
        results = without_refused_trials(old), without_refused_trials(new)
        if (old.trials and not results[0].trials) or (new.trials and not results[1].trials):
            self.uncosted.add(new.case.id)
            return
        for totals, result in zip(self.totals, results, strict=True):
            totals.add_cost(result)

    def _add_edits(self, old: CaseResult, new: CaseResult) -> bool:
        """Note how the case itself was edited, and return whether it was."""
        case_id = new.case.id
        seeds = changed_seeds(old, new)
        for seed in seeds:
            self._reseeded[seed].append(case_id)
        is_edited = old.fingerprint != new.fingerprint or bool(seeds)
        if is_edited:
            self._scored_differently.add(case_id)
        if redefined := redefined_checks(old, new):
            for kind in {kind for kind, _, _ in redefined}:
                self._redefined[kind].append(case_id)
            failed_before, failed_now = failed_slots(old.typical), failed_slots(new.typical)
            # One that fails another check too was broken by the target all the same.
            if failed_now <= redefined and not new.typical.error:
                is_edited = True
                if redefined & (failed_before | failed_now):
                    self._scored_differently.add(case_id)
        if is_edited:
            self.edited.add(case_id)
        return is_edited

    def _statuses(self, old: CaseResult, new: CaseResult) -> tuple[Status, Status]:
        """Return each side's status.

        A critical case needs every attempt to pass, and also flips where any other case would.
        """
        usual = _status(old, self.old, critical=False), _status(new, self.new, critical=False)
        if not new.case.critical or usual in (("pass", "fail"), ("pass", "error")):
            return usual
        return _status(old, self.old, critical=True), _status(new, self.new, critical=True)

    def _add_unscored(self, old: CaseResult, new: CaseResult) -> None:
        self.unscored.add(new.case.id)
        both_ran = old.trials and new.trials
        if both_ran and (old.status == "unscored") != (new.status == "unscored"):
            self.changed[new.case.id] = new.typical.trial

    def _add_path_change(self, old: CaseResult, new: CaseResult) -> None:
        if trial := _trial_on_new_path(old, new):
            self.path_changes[new.case.id] = (old.typical.path, trial.path)

    def _add_pause_change(self, old: CaseResult, new: CaseResult) -> None:
        """Note an interrupt that came or went. In the last node, it changes no path."""
        before = {trial.paused_at for trial in old.trials}
        after = {trial.paused_at for trial in new.trials}
        if not before.isdisjoint(after):
            return
        if node := new.typical.paused_at or old.typical.paused_at:
            self._pause_changes.setdefault((node, node in after), []).append(new.case.id)

    def _add_world_change(self, old: CaseResult, new: CaseResult) -> None:
        if "fixture" in self._changed_settings:
            return
        if fields := world_changes(old.attempts, new.attempts):
            self._world_changes[new.case.id] = fields[0]

    def _add_outcome(self, old: CaseResult, new: CaseResult, passed: bool, passes: bool) -> None:
        case_id = new.case.id
        settings = [name for name in self._changed_settings if setting_affects(name, old, new)]
        for setting in settings:
            self.cases_by_setting[setting].add(case_id)
        if passed and not passes and (not settings or fails_regardless(settings, old, new)):
            self.flips[case_id] = Flip.between(old, new)
        if settings:
            return
        if not passed and not passes:
            self._add_known_failure(old, new)
        if case_id not in self._scored_differently:
            self._add_judged(old, new, passed, passes)

    def _add_known_failure(self, old: CaseResult, new: CaseResult) -> None:
        """Count a check that held and now fails as a flip, though its case was failing another."""
        case_id = new.case.id
        if len(old.trials) + len(new.trials) > 2 or old.typical.scores != new.typical.scores:
            for counts in count_checks(old, new, trials_only=True):
                passes, trials = _add_counts(counts.old, counts.new)
                if 0 < passes < trials:  # so luck may fail this check, as it may a shaky case
                    differs = counts.old != counts.new
                    self.pass_counts.add((passes, trials), never_parted(old, new), differs)
        check = lost_check(old, new)
        if check is not None:
            self.lost_checks[case_id] = check
            self.flips[case_id] = self.flip_between(old, new)
            self.changed.setdefault(case_id, new.typical.trial)

    def _add_judged(self, old: CaseResult, new: CaseResult, passed: bool, passes: bool) -> None:
        case = new.case
        self.compared += 1
        for totals, result in zip(self.totals, (old, new), strict=True):
            totals.add_metrics(result, case.tags)
        for name, delta in self.deltas.items():
            if not delta.is_cost:
                delta.add(old, new, METRIC_READERS[name])
        old_count, new_count = count_passes(old.trials), count_passes(new.trials)
        all_passes, all_trials = _add_counts(old_count, new_count)
        differs = old_count != new_count
        self.pass_counts.add((all_passes, all_trials), never_parted(old, new), differs)
        if 0 < all_passes < all_trials:
            self.pass_pairs[case.id] = (_as_values(old_count), _as_values(new_count))
        (old_passes, _), (new_passes, new_trials) = old_count, new_count
        if passed:
            if passes and new_passes < new_trials:
                self.unstable.add(case.id)
        elif not passes:
            self.still_failing.add(case.id)
        elif old_passes and not case.critical:  # it could pass before, so nothing was fixed
            self.unstable.add(case.id)
        else:
            self.fixes[case.id] = Flip.between(new, old)

    def _add_effects(self, old: CaseResult, new: CaseResult) -> None:
        """Compare a case's effects, unless another input or world is reason enough for others."""
        if new.case.quarantine or not any(attempt.calls for attempt in old.attempts + new.attempts):
            return
        settings = filter(is_world_setting, self._changed_settings)
        has_other_world = any(setting_affects(setting, old, new) for setting in settings)
        if has_same_input(old, new) and not has_other_world:
            self.effects.add(old, new)

    def _add_costs(self, old: CaseResult, new: CaseResult) -> None:
        if new.case.id not in self.uncosted:
            self.shift.add(old, new)
        if any(attempt.error for attempt in old.attempts + new.attempts):
            self._raised.append(new.case.id)
            return
        for name, delta in self.deltas.items():
            if delta.is_cost:
                delta.add(old, new, if_finished(cost_reader(name, self.prices)))

    def _add_cost_of_raised(self, cost: MetricDelta) -> None:
        """Complete a cost, and keep a copy that also counts overruns, such as a runaway loop.

        They are weighed apart, or a known runaway would dwarf a rise in all the other cases.
        """
        with_overruns = replace(cost, varied=dict(cost.varied))
        read_cost = cost_reader(cost.name, self.prices)
        for case_id in self._raised:
            old, new = self._results(case_id)
            attempts = old.attempts + new.attempts
            cost.add(old, new, if_finished(read_cost))
            with_overruns.add(old, new, if_finished_or_overrun(read_cost, attempts))
        if with_overruns != cost:
            self.overruns.append(with_overruns)

    def diagnostics(self) -> Iterator[Diagnostic]:
        """Yield the diagnostics of both runs that bear on a diff, and those of comparing them."""
        old, new = self.old.summary, self.new.summary
        yield from old.manifest.diagnostics
        yield from new.manifest.diagnostics
        yield from new.notes_on_quarantine
        yield from self._setting_doubts()
        if not (old.overall.checked or new.overall.checked):
            yield NO_CHECKS
        if None in (old.usage.tokens, new.usage.tokens):
            text = "Tokens were not judged in the cases where a model reported none."
            yield note("no_tokens", text)
        old_totals, new_totals = self.totals
        yield from missing_price_notes(old_totals.dollars.unpriced | new_totals.dollars.unpriced)
        only_billed = old_totals.dollars.only_billed | new_totals.dollars.only_billed
        if only_billed and not self.prices.judges_paid:
            text = (
                f"Dollars were not judged for {', '.join(sorted(only_billed))}: no list price is "
                "known. To judge what the provider charged, set `dollars` under [thresholds]."
            )
            yield note("no_price", text)
        if self.changes.unrecorded:
            text = (
                "A side was stored without its prompts and its tools' arguments, so changes to "
                "them cannot be seen. Once you accept again, with `ageval accept`, diffs will "
                "explain more."
            )
            yield note("prompts_unrecorded", text)
        yield from _manifest_notes(old.manifest, new.manifest)
        yield from name_diagnostics(old.name_usage, new.name_usage)
        yield from self._pause_notes()
        yield from self._edit_notes()
        yield from self._world_notes()
        yield from new.notes_on_turns

    def _setting_doubts(self) -> Iterator[Diagnostic]:
        for setting, cases in self.cases_by_setting.items():
            case_ids = sorted(cases)
            text = (
                f"The setting {setting} has changed since the old side was scored, so the scores "
                f"of {describe_cases(case_ids)} cannot be compared. {RERUN_OLD_SIDE}."
            )
            yield replace(doubt("setting_changed", text, "settings"), cases=tuple(case_ids))

    def _pause_notes(self) -> Iterator[Diagnostic]:
        for (node, waits), cases in self._pause_changes.items():
            change = "now waits" if waits else "no longer waits"
            text = (
                f"The target {change} at an interrupt in {node}, in {describe_cases(cases)}. "
                "To block on that, add a `paused_at` check."
            )
            yield note("interrupt_changed", text)

    def _edit_notes(self) -> Iterator[Diagnostic]:
        for kind, cases in sorted(self._redefined.items()):
            text = f"The sides differ in what a `{kind}` check names, in {describe_cases(cases)}."
            yield note("check_redefined", text)
        for seed, cases in sorted(self._reseeded.items()):
            text = f"The sides differ in {seed}, which makes the world of {describe_cases(cases)}."
            yield note("world_reseeded", text)

    def _world_notes(self) -> Iterator[Diagnostic]:
        if not self._world_changes:
            return
        case_ids = sorted(self._world_changes)
        path, *values = self._world_changes[case_ids[0]]
        old, new = brief_pair(*values)
        text = (
            f"The world changed in {describe_cases(case_ids)}, as in {path or 'all of it'}: "
            f"{old} → {new}. To block on that, add a `world` check."
        )
        yield note("world_changed", text)


def _manifest_notes(old: Manifest, new: Manifest) -> Iterator[Diagnostic]:
    """Point out differences between the sides that are no change to the target."""
    if old.scoring is None and "refusal_markers" in (new.scoring or ()):
        text = (
            "The old side does not say which settings it was scored with. If refusal_markers "
            "has changed since, that alone can move scores. `ageval accept` records them."
        )
        yield note("settings_unrecorded", text)
    if old.langgraph and new.langgraph and old.langgraph != new.langgraph:
        text = (
            f"The sides ran on different versions of langgraph ({old.langgraph}, then "
            f"{new.langgraph}), which alone can change paths and calls."
        )
        yield note("langgraph_changed", text)
    if packages := changed_packages(old, new):
        text = (
            f"The sides ran on different versions of {join_shortened(packages, _NAMED_PACKAGES)}, "
            "which alone can change what the target does."
        )
        yield note("packages_changed", text)
    if old.dependencies is None or new.dependencies is None:
        return
    if differing := changed_requirements(old.dependencies, new.dependencies):
        text = (
            f"The sides declare different dependencies ({', '.join(differing)}), but each ran "
            "on the installed ones."
        )
        yield note("dependencies_differ", text)


def _models_of(run: Run) -> dict[str, Source | None]:
    return {name: run.summary.dollars.sources.get(name) for name in run.summary.models}


def _status(result: CaseResult, run: Run, critical: bool) -> Status:
    """Return a case's status, which is unknown until all of its trials are made."""
    if len(result.trials) < run.manifest.required_trials(result.case):
        return "unscored"
    return majority_status(result.deciding_attempts if critical else result.trials, critical)


def _must_pass(case: Case) -> bool:
    return case.critical and not case.quarantine


def _attempt_to_explain(old: CaseResult, new: CaseResult) -> Attempt:
    """Return the new attempt that shows how a case changed."""
    if old.status == new.status:
        return _trial_on_new_path(old, new) or new.typical
    return new.typical


def _trial_on_new_path(old: CaseResult, new: CaseResult) -> Attempt | None:
    """Return a trial on a path that the old side never took: the typical one, if that is such."""
    scored = [attempt for attempt in old.attempts if attempt.status != "unscored"]
    for trial in (new.typical, *new.trials):
        if trial.status != "unscored" and not any(has_same_route(each, trial) for each in scored):
            return trial
    return None


def _add_counts(old: PassCount, new: PassCount) -> PassCount:
    return old[0] + new[0], old[1] + new[1]


def _as_values(count: PassCount) -> tuple[float, ...]:
    """Return 1 for each pass and 0 for each failure."""
    passes, attempts = count
    return (1.0,) * passes + (0.0,) * (attempts - passes)
