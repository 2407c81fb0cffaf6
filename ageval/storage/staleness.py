"""When a case's old entry may stay in the baseline, and when it has become stale.

A noisy target's attempts all differ, so an entry stays for as long as it could have come from the
new version too. It is stale if it would let a regression pass, block an innocent change, or make a
diff report a change that has been accepted. A diff of the run against the baseline finds most of
that. This module finds the rest, which is what a diff tolerates:

- an effect that the new version no longer makes;
- a cost or a metric that has moved by less than its threshold, in either direction;
- a text that the new version no longer gives its models, in whichever attempt.

An effect is *rare* if only some of an entry's attempts made it. A short run that lacks it cannot
show whether it is gone, so its tool becomes *unsettled*, and a later diff that meets the effect
neither allows it nor calls it a regression. An entry that stays has that mark on the attempts which
made the effect. One that is replaced has it on all of them, since it holds the effect no longer.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from ageval.analysis.comparability import (
    changed_seeds,
    changed_settings,
    has_same_input,
    redefined_checks,
    setting_affects,
)
from ageval.analysis.comparison import Comparison
from ageval.analysis.diff import Diff
from ageval.analysis.effects.differences import CaseEffects, KnownArguments, SuspectedChange
from ageval.analysis.flips import lost_check
from ageval.analysis.hotspots.clocks import has_unclear_clock
from ageval.analysis.metrics import MetricDelta
from ageval.analysis.policy import Policy
from ageval.analysis.run import Run
from ageval.analysis.statistics import mean
from ageval.analysis.trajectory import lacks_records
from ageval.analysis.value_diff import world_changes
from ageval.core.records import Attempt, CaseResult, NodePath, majority_status
from ageval.storage.passages import GivenText, label_kind, texts_of_attempt

# A way of acting that a third of the attempts take is missed by so many in 1 of 130 cases.
MAX_ATTEMPTS_TO_ACCEPT = 12
_FEW_CASES = 3  # more than so many do not change in all their attempts by chance
_DRIFT_SHARE = 0.1  # of a threshold: how far a kept cost or metric may be from the run's

_Answerer = tuple[str | None, str | None]  # the model that a reply names, and its provider


class EntryJudge:
    """Says whether old entries still hold, given the new entries of a run and their `texts`."""

    def __init__(
        self,
        old: Run,
        run: Run,
        entries: Mapping[str, CaseResult],
        texts: Mapping[str, Any],
        policy: Policy,
    ) -> None:
        self._old, self._run = old, run
        self._policy = policy
        self._settings = changed_settings(old.manifest, run.manifest)
        self._paths_vary = _paths_vary(entries.values()) or _paths_vary(old.results())
        self._replaced_texts = _replaced_texts(
            _texts_by_label(old.results(), old.texts), _texts_by_label(entries.values(), texts)
        )
        self._new_models: dict[str, set[_Answerer]] = defaultdict(set)
        for entry in entries.values():
            for name, answerer in _models_in(entry):
                self._new_models[name].add(answerer)
        self._rid_of_whims = _tools_rid_of_whims(old, entries.values(), policy)

    def still_holds(self, old: CaseResult, new: CaseResult) -> bool:
        """Return whether an old entry describes a case as well as its new one does."""
        return (
            self._was_made_alike(old, new)
            and _has_same_outcome(old, new)
            and not self._has_other_path(old, new)
            and not world_changes(old.trials, new.trials)
            and not self._has_stale_input(old)
            and not self._has_lost_an_effect(old, new)
        )

    def mark_unsettled(self, entry: CaseResult, is_kept: bool) -> CaseResult:
        """Return a case's new entry, or its old one if that `is_kept`, with its unsettled tools."""
        old = self._old.result(entry.case.id)
        if not has_same_input(old, entry):
            return entry
        lost = _lost_effects(old, entry, self._policy)
        unsettled = [effect for effect in lost if not self._is_gone(effect, entry)]
        from_earlier = set() if _is_long_enough(entry) else _tools_left_unsettled(old)
        marked = replace(old, case=entry.case) if is_kept else entry
        trials = []
        for attempt in marked.trials:
            tools = {each.tool for each in unsettled if not is_kept or attempt.trial in each.trials}
            trials.append(replace(attempt, unsettled=tuple(sorted(tools | from_earlier))))
        return replace(marked, trials=trials)

    def _has_lost_an_effect(self, old: CaseResult, new: CaseResult) -> bool:
        return any(self._is_gone(effect, new) for effect in _lost_effects(old, new, self._policy))

    def _is_gone(self, lost: SuspectedChange, new: CaseResult) -> bool:
        """Return whether an effect is known to be gone. Few attempts miss a rare one by chance."""
        return not _is_rare(lost) or _is_long_enough(new) or lost.tool in self._rid_of_whims

    def _was_made_alike(self, old: CaseResult, new: CaseResult) -> bool:
        """Return whether it is of the same case, world and checks, with as much recorded."""
        if old.fingerprint != new.fingerprint or redefined_checks(old, new):
            return False
        if any(setting_affects(setting, old, new) for setting in self._settings):
            return False
        if lacks_records(old.typical) or changed_seeds(old, new):
            return False
        if has_unclear_clock(old.typical, self._old.texts):
            return False
        is_captured_alike = old.typical.capture_level == new.typical.capture_level
        if not is_captured_alike and CaseEffects(old, new, self._policy.read_only_tools).tools:
            return False
        if new.case.critical and len(old.trials) < len(self._run.result(new.case.id).trials):
            return False
        return len(old.trials) >= self._run.manifest.required_trials(new.case)

    def _has_other_path(self, old: CaseResult, new: CaseResult) -> bool:
        """Return whether the path has changed. Where paths vary anyway, only a diff can say."""
        return not self._paths_vary and new.typical.path not in _paths(old)

    def _has_stale_input(self, old: CaseResult) -> bool:
        """Return whether it has a model that no longer answers, or a constant text that is gone.

        A diff compares only the calls that both sides made, and so overlooks a rare node.
        """
        for name, answerer in _models_in(old):
            if name in self._new_models and answerer not in self._new_models[name]:
                return True
        if not self._replaced_texts:
            return False
        return any(
            self._replaced_texts.intersection(texts_of_attempt(attempt, self._old.texts))
            for attempt in old.trials
        )


def _replaced_texts(old: Mapping[str, set[str]], new: Mapping[str, set[str]]) -> set[GivenText]:
    """Return each old text that was the only one with its label, where the run has one other."""
    replaced = set()
    for label in old.keys() & new.keys():
        gone = old[label] - new[label]
        if len(gone) == len(new[label]) == 1:
            replaced.add(GivenText(label, gone.pop()))
    return replaced


def _texts_by_label(results: Iterable[CaseResult], texts: Mapping[str, Any]) -> dict[str, set[str]]:
    """Return the distinct prompts, tool definitions and settings of some trimmed entries."""
    by_label: dict[str, set[str]] = defaultdict(set)
    if not texts:
        return by_label
    for result in results:
        for attempt in result.trials:
            for label, text in texts_of_attempt(attempt, texts):
                if label_kind(label) != "message":
                    by_label[label].add(text)
    return by_label


def _models_in(entry: CaseResult) -> Iterator[tuple[str, _Answerer]]:
    """Yield the name of each model that replied, with who answered for it."""
    for attempt in entry.trials:
        for call in attempt.calls:
            if call.kind == "model" and not call.error:
                yield call.name, (call.answered_by, call.provider)


def _has_same_outcome(old: CaseResult, new: CaseResult) -> bool:
    if (old.status, old.typical.paused_at) != (new.status, new.typical.paused_at):
        return False
    before, after = old.typical.scores, new.typical.scores
    if [(score.check, score.key) for score in before] != [
        (score.check, score.key) for score in after
    ]:
        return False
    if lost_check(new, old) is not None:  # a check that is now passed must not be lost unseen
        return False
    return _passed_checks(new.typical) in map(_passed_checks, old.trials)


def _passed_checks(attempt: Attempt) -> list[bool | None]:
    return [score.passed for score in attempt.scores]


def _paths(result: CaseResult) -> set[NodePath]:
    return {attempt.path for attempt in result.attempts if attempt.status != "unscored"}


def _paths_vary(results: Iterable[CaseResult]) -> bool:
    return any(len(_paths(result)) > 1 for result in results)


def _lost_effects(old: CaseResult, new: CaseResult, policy: Policy) -> list[SuspectedChange]:
    """Return the effects that an old entry holds, and that no new attempt made.

    Whatever an entry holds is allowed in every later diff, even if it happened only once.
    """
    if not any(attempt.tool_calls for attempt in old.attempts + new.attempts):
        return []
    effects = CaseEffects(new, old, policy.read_only_tools)
    if not effects.tools:
        return []
    arguments = KnownArguments()
    arguments.learn_from(effects)
    return effects.suspected_changes(arguments)


def _is_rare(lost: SuspectedChange) -> bool:
    """Return whether some of an old entry's attempts did without an effect that it holds."""
    return lost.agreeing > 0  # the sides are swapped, so these are the old attempts


def _is_long_enough(entry: CaseResult) -> bool:
    return len(entry.attempts) >= MAX_ATTEMPTS_TO_ACCEPT


def unsettled_tools(entry: CaseResult) -> set[str]:
    """Return the tools that had a rare effect in a case, which may be gone."""
    return {tool for attempt in entry.trials for tool in attempt.unsettled}


def _tools_left_unsettled(entry: CaseResult) -> set[str]:
    """Return the tools whose rare effect an entry no longer holds, and that may not be gone."""
    return set.intersection(*(set(attempt.unsettled) for attempt in entry.trials))


def _tools_rid_of_whims(old: Run, entries: Iterable[CaseResult], policy: Policy) -> set[str]:
    """Return the tools whose rare effects no case shows, in enough attempts of those with one."""
    attempts_without: Counter[str] = Counter()
    still_varying: set[str] = set()
    for entry in entries:
        if entry.case.id not in old.cases or not has_same_input(old.result(entry.case.id), entry):
            continue
        for effect in _lost_effects(old.result(entry.case.id), entry, policy):
            if effect.differing <= effect.agreeing:
                attempts_without[effect.tool] += len(entry.trials)
            else:  # it is the usual way that the run lacks
                still_varying.add(effect.tool)
        first = replace(entry, trials=entry.trials[:1])
        still_varying.update(effect.tool for effect in _lost_effects(entry, first, policy))
    tools = {tool for tool, count in attempts_without.items() if count >= MAX_ATTEMPTS_TO_ACCEPT}
    return tools - still_varying


# Telling chance from change


def cases_to_repeat(old: Run, run: Run, policy: Policy) -> list[str]:
    """Return the cases of which more attempts would show whether their old entries still hold.

    A status or an effect that differs in every attempt is taken as changed, which costs no rerun,
    unless only a few cases have one and the target's calls are known to vary.
    """
    gate = Diff(old, run, policy).gate
    open_cases = gate.unconfirmed | gate.open_calls
    if _paths_vary(old.results()):
        open_cases |= gate.open_paths
    undecided, plainly_changed = [], []
    for after in run.results():
        case_id = after.case.id
        if case_id not in old.cases:
            continue
        before = old.result(case_id)
        if not _may_be_repeated(before, after):
            continue
        lost = _lost_effects(before, after, policy)
        if any(map(_is_rare, lost)) or _tools_left_unsettled(before):
            undecided.append(case_id)  # whatever else has changed in it
            continue
        if before.fingerprint != after.fingerprint:
            continue
        steadiness = _steadiness_of_differences(before, after, lost)
        if any(steadiness):
            plainly_changed.append(case_id)
        elif steadiness or case_id in open_cases:
            undecided.append(case_id)
    if 0 < len(plainly_changed) <= _FEW_CASES and any(map(_calls_vary, old.results())):
        undecided += plainly_changed
    return undecided


def _may_be_repeated(old: CaseResult, new: CaseResult) -> bool:
    if _is_long_enough(new) or changed_seeds(old, new) or not has_same_input(old, new):
        return False
    if new.case.critical and new.status != old.status:  # it has no allowance for luck
        return False
    return all(attempt.status != "unscored" for attempt in new.attempts)


def _steadiness_of_differences(
    old: CaseResult, new: CaseResult, lost: list[SuspectedChange]
) -> list[bool]:
    """Return, for another status and for each lost effect, whether every attempt shows it."""
    steadiness = [effect.is_steady for effect in lost]
    if old.status != majority_status(new.attempts, new.case.critical):
        statuses = [{attempt.status for attempt in side.attempts} for side in (old, new)]
        steadiness.append(all(len(side) == 1 for side in statuses))
    return steadiness


def _calls_vary(entry: CaseResult) -> bool:
    return len({tuple(call.name for call in attempt.calls) for attempt in entry.trials}) > 1


# Costs and metrics


def drifted_cases(comparison: Comparison) -> set[str]:
    """Return the cases whose costs or metrics in a baseline are no longer those of the run.

    Moves that are each too small to block add up. A baseline that kept its old figures through them
    would in the end block an innocent change, or have room for a regression.
    """
    cases: set[str] = set()
    for delta in comparison.deltas.values():
        threshold = delta.threshold(comparison.policy.thresholds)
        is_repeated = all(len(old) > 1 for old, _ in delta.varied.values())
        is_exact = delta.steady and (is_repeated or not comparison.noisy)
        if is_exact:  # a diff of one case would see these
            cases.update(case for case in delta.varied if _has_moved(delta, case, threshold))
        scale = delta.old if delta.is_cost else delta.cases
        if abs(delta.new - delta.old) <= _DRIFT_SHARE * threshold * scale:
            continue
        # All of them, as replacing only those that moved the most would pick out their luck.
        if is_exact or delta.is_beyond_noise:
            cases.update(delta.varied)
    return cases


def _has_moved(delta: MetricDelta, case_id: str, threshold: float) -> bool:
    old, new = map(mean, delta.varied[case_id])
    return abs(new - old) > threshold * (min(old, new) if delta.is_cost else 1)
