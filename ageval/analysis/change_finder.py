"""Finding the changes of a whole diff, and telling them from a model's noise.

It takes two passes. First each case yields its evidence: the differences between a new attempt and
the closest old one, and the topics on which a side disagrees with itself. Then each topic is
weighed over all cases, so that what varies anyway in some of them is not reported in the others.
A choice of tools or an argument that a model had a say in must also be confirmed (`traits.py`).
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from ageval.analysis.alignment import CallDifference, Topic, call_differences
from ageval.analysis.changes import (
    CALL_KINDS,
    AnsweringModels,
    Change,
    change_in_call,
    generalize_prompt_changes,
    model_input_changes,
    offered_choices,
)
from ageval.analysis.comparability import at_common_capture_level
from ageval.analysis.explanation import Explainer
from ageval.analysis.paths import NodeRenames
from ageval.analysis.run import Run
from ageval.analysis.traits import CALL_TRAITS, TraitVerdicts
from ageval.analysis.trajectory import (
    Trajectory,
    lacks_records,
    never_run_label,
)
from ageval.analysis.value_diff import as_text, may_be_equal
from ageval.core.records import Attempt, CaseResult
from ageval.core.text import is_free_text, normalized_sentences
from ageval.core.tools import is_look_up
from ageval.core.values import MISSING, canonical_json
from ageval.core.volatile import mask_random_ids

_MOST_CASES_TO_REPEAT = 3  # to learn whether some differences hold still
_AFTER_ALL_CALLS = 1e9  # a position


@dataclass(slots=True)
class CandidateChange:
    """A difference from every old attempt, which other cases may yet show to be noise."""

    difference: CallDifference
    # It is in free text or a random id, so it counts only where repeats show it to hold still.
    may_be_rewording: bool
    is_steady: bool  # every new attempt has it


@dataclass
class CaseEvidence:
    """What one case's attempts say has changed."""

    repeats: int  # attempts on the side that has fewer
    candidates: list[CandidateChange] = field(default_factory=list)
    input_changes: list[Change] = field(default_factory=list)  # in what a model was given
    varied: set[Topic] = field(default_factory=set)  # on which a side disagrees with itself


@dataclass(frozen=True)
class CaseChanges:
    """By case: what changed beyond noise, and what explains each case that has a cause."""

    found: dict[str, list[Change]]
    explaining: dict[str, list[Change]]

    @property
    def calling_differently(self) -> list[str]:
        """The cases that chose other tools, or gave them other arguments."""
        case_ids = []
        for case_id, changes in self.found.items():
            if any(change.kind in CALL_KINDS for change in changes):
                case_ids.append(case_id)
        return sorted(case_ids)


class CaseTrajectories:
    """The trajectories of one case's attempts, on both sides.

    `new` is the first new one, which is to be explained, and `old` is the old one closest to it.
    The others show what varies anyway.
    """

    def __init__(self, old: Sequence[Trajectory], new: Sequence[Trajectory]) -> None:
        self.all_old, self.all_new = old, new
        self.new = new[0]
        differences = [list(call_differences(trajectory, self.new)) for trajectory in old]
        closest = max(range(len(old)), key=lambda index: _closeness(differences[index]))
        self.old = old[closest]
        self._differences = differences[closest]

    def evidence(self, case_input: str) -> CaseEvidence:
        """Return the case's evidence. `case_input` is the JSON of its inputs."""
        within_old = _differences_within(self.old, self.all_old)
        within_new = _differences_within(self.new, self.all_new)
        varied_places = {found.place for found in within_old if found.kind != "decision"}
        varied_in_new = {found.topic for found in within_new}
        candidates = []
        asked_otherwise = set()  # the tools that have had other arguments so far
        for difference in self._differences:
            if difference.kind == "arguments":
                asked_otherwise.add(difference.tool)
            elif difference.tool in asked_otherwise and self._is_an_old_result(difference):
                continue  # a tool with state, or a stub, may then answer in another order
            if difference.place not in varied_places:
                may_be_rewording = self.may_be_rewording(difference, case_input)
                is_steady = self._is_steady(difference, varied_in_new)
                candidates.append(CandidateChange(difference, may_be_rewording, is_steady))
        repeats = min(len(self.all_old), len(self.all_new))
        varied = varied_in_new | {found.topic for found in within_old}
        return CaseEvidence(repeats, candidates, self.input_changes(with_prompts=True), varied)

    def _is_an_old_result(self, difference: CallDifference) -> bool:
        """Return whether it is in a result that its tool also gave to some old call."""
        if difference.kind != "tool_result":
            return False
        [new] = difference.new_uses
        old_uses = (use for trajectory in self.all_old for use in trajectory.uses)
        return any(
            use.name == new.name and may_be_equal(use.result, new.result) for use in old_uses
        )

    def _is_steady(self, difference: CallDifference, varied_in_new: set[Topic]) -> bool:
        if difference.kind != "decision":
            return difference.topic not in varied_in_new
        return all(
            _choose_differently(old, new) for old in self.all_old for new in self.all_new[1:]
        )

    def may_be_rewording(self, difference: CallDifference, case_input: str) -> bool:
        if difference.after_rewording:
            return True
        if difference.kind == "decision":
            return False
        path, old, new = difference.field
        present = [value for value in (old, new) if value is not MISSING]
        if len(present) == 2 and mask_random_ids(as_text(old)) == mask_random_ids(as_text(new)):
            # An id that the case itself supplied is not random.
            return difference.kind == "tool_result" or as_text(old) not in case_input
        if difference.kind == "tool_result" or not self.new.turns:  # no model worded it
            return False
        choices = offered_choices(self.old.attempt, self.old.texts)
        if isinstance(present[0], str) and present[0] in choices:
            return False
        return any(is_free_text(path, value) for value in present)

    def input_changes(self, with_prompts: bool) -> list[Change]:
        """Return what the new side's models were always given, and the old side's never."""
        changes = list(model_input_changes(self.old, self.new, with_prompts))
        if not changes:
            return []
        varied_in_old = _varied_input_parts(self.old, self.all_old, with_prompts)
        varied_in_new = _varied_input_parts(self.new, self.all_new, with_prompts)
        return [
            change
            for change in changes
            if varied_in_old.isdisjoint(_touched_parts(change, change.old))
            and varied_in_new.isdisjoint(_touched_parts(change, change.new))
        ]


def _closeness(differences: list[CallDifference]) -> tuple[float, int]:
    """Return how far two attempts chose the same tools, and then how little else differs."""
    for difference in differences:
        if difference.kind == "decision":
            _, new_position = difference.chosen_at  # 0 where the new side called no more tools
            return new_position or _AFTER_ALL_CALLS, -len(differences)
    return math.inf, -len(differences)


def _differences_within(chosen: Trajectory, side: Sequence[Trajectory]) -> list[CallDifference]:
    differences: list[CallDifference] = []
    for other in side:
        if other is not chosen:
            differences += call_differences(chosen, other)
    return differences


def _choose_differently(old: Trajectory, new: Trajectory) -> bool:
    return any(difference.kind == "decision" for difference in call_differences(old, new))


def _varied_input_parts(
    chosen: Trajectory, side: Sequence[Trajectory], with_prompts: bool
) -> set[tuple[Any, ...]]:
    """Return the parts of one attempt's model inputs that others of its side do not share."""
    parts = set()
    for other in side:
        if other is not chosen:
            for change in model_input_changes(chosen, other, with_prompts):
                parts |= _touched_parts(change, change.old)
    return parts


def _touched_parts(change: Change, value: Any) -> set[tuple[Any, ...]]:
    """Return the sentences or the fields that a change touches. `value` is one of its sides."""
    parts = []
    if change.kind == "prompt":
        parts = normalized_sentences(value)
    elif isinstance(value, dict):
        parts = list(value)
    if not parts:  # what one side lacks is known by what the other has in its place
        parts = [as_text(value or change.old or change.new)]
    return {(change.node, change.kind, change.tool, part) for part in parts}


class ChangeFinder:
    """Gathers evidence as a `Comparison` adds cases, and concludes when the `Gate` asks.

    It keeps only the evidence of the cases that differ. Reruns ask it which are worth repeating.
    """

    def __init__(
        self, old: Run, new: Run, renames: NodeRenames, read_only_tools: Collection[str]
    ) -> None:
        self._old, self._new = old, new
        self._renames = renames
        self._calls_a_model = bool(old.summary.models or new.summary.models)
        self._evidence: dict[str, CaseEvidence] = {}
        self._varied: Counter[Topic] = Counter()  # in how many cases
        self._cases_with_calls = 0
        self._repeated_cases = 0  # those of them with several attempts on a side
        self._read_only_tools = read_only_tools
        self._models = AnsweringModels()
        self.unrecorded: list[str] = []  # a side holds too little to compare their calls

    def add(self, old: CaseResult, new: CaseResult, same_input: bool) -> None:
        attempts = old.attempts + new.attempts
        if not any(attempt.calls for attempt in attempts):
            return
        if lacks_records(old.typical) or lacks_records(new.typical):
            self.unrecorded.append(new.case.id)
            return
        self._models.add(old, new)
        self._cases_with_calls += 1
        if len(attempts) > 2:
            self._repeated_cases += 1
        first, *others = map(_calls_and_messages, attempts)
        if all(other == first for other in others):
            return
        trajectories = self._trajectories(old, new, new.typical)
        if same_input:
            evidence = trajectories.evidence(canonical_json(new.case.inputs))
        else:
            input_changes = trajectories.input_changes(with_prompts=False)
            evidence = CaseEvidence(repeats=1, input_changes=input_changes)
        self._varied.update(evidence.varied)
        if evidence.candidates or evidence.input_changes:
            self._evidence[new.case.id] = evidence

    def _trajectories(self, old: CaseResult, new: CaseResult, shown: Attempt) -> CaseTrajectories:
        """Return a case's trajectories. `shown` is the new attempt that is to be explained."""
        old_attempts = map(self._renames.apply_to_attempt, _scored_attempts(old, old.typical))
        new_attempts = _scored_attempts(new, shown)
        with_replies = not (lacks_records(old.typical) or lacks_records(shown))
        if shown.has_turn_ends and not (old.typical.has_turn_ends or old.typical.error):
            # An earlier baseline may not say where turns end, so both are read as one turn.
            new_attempts = [replace(attempt, replies=()) for attempt in new_attempts]
        return CaseTrajectories(
            [Trajectory(attempt, self._old.texts, with_replies) for attempt in old_attempts],
            [Trajectory(attempt, self._new.texts, with_replies) for attempt in new_attempts],
        )

    def conclude(
        self,
        broken: Collection[str],
        to_explain: Mapping[str, int],
        traits: TraitVerdicts,
        effects: Mapping[str, Collection[str]],
    ) -> CaseChanges:
        """Return the changes that are not noise.

        `to_explain` maps a case to one of its trials, and `effects` to the tools whose effects are
        reported for it, on evidence of their own.
        """
        real_topics = {
            topic
            for topic, candidates in self._steady_candidates().items()
            if self._is_real(topic, candidates)
        }
        explaining = {
            case_id: self._explain(case_id, trial, real_topics)
            for case_id, trial in to_explain.items()
        }
        found = {}
        for case_id, evidence in self._evidence.items():
            kept = []
            for candidate in evidence.candidates:
                difference = candidate.difference
                is_real = candidate.is_steady and difference.topic in real_topics
                # A break is no noise, so neither is the difference that leads to it.
                explains_a_break = (
                    case_id in broken
                    and not candidate.may_be_rewording
                    and not self._is_aside(difference, explaining.get(case_id, ()))
                )
                is_effect = difference.tool in effects.get(case_id, ())
                is_confirmed = is_effect or _is_confirmed(difference, case_id, traits)
                if (is_real and is_confirmed) or explains_a_break:
                    kept.append(difference)
            outcomes = list(_outcome_changes(kept))
            if not any(change.kind in CALL_KINDS for change in outcomes):
                # The attempts may have parted by chance, before the call that really changed.
                outcomes += islice(traits.changes(case_id), 1)
            if changes := [*outcomes, *evidence.input_changes]:
                found[case_id] = changes
        for case_id, change in self._models.moved():
            found.setdefault(case_id, []).append(change)
        _generalize_prompts(found, explaining)
        return CaseChanges(found, explaining)

    def _is_aside(self, difference: CallDifference, explanation: Sequence[Change]) -> bool:
        """Return whether a model chose other look-ups, which play no part in the explanation."""
        uses = [*difference.old_uses, *difference.new_uses]
        if difference.kind not in CALL_KINDS or not uses:
            return False
        if not all(use.call and is_look_up(use.call, self._read_only_tools) for use in uses):
            return False
        named = {change.tool for change in explanation}
        for change in explanation:
            if change.kind == "decision":
                named.update(change.old, change.new)
        return named.isdisjoint(use.name for use in uses)

    def _steady_candidates(self) -> dict[Topic, dict[str, CandidateChange]]:
        """Return the differences that every new attempt of a case has, by topic and by case."""
        by_topic: dict[Topic, dict[str, CandidateChange]] = defaultdict(dict)
        for case_id, evidence in self._evidence.items():
            for candidate in evidence.candidates:
                if candidate.is_steady:
                    by_topic[candidate.difference.topic][case_id] = candidate
        return by_topic

    def _is_real(self, topic: Topic, candidates: Mapping[str, CandidateChange]) -> bool:
        """Return whether more cases show a difference than those that vary in it account for."""
        repeats = [self._evidence[case_id].repeats for case_id in candidates]
        varied = self._varied[topic]
        rewordings = sum(candidate.may_be_rewording for candidate in candidates.values())
        if 2 * rewordings > len(candidates):
            return not varied and max(repeats) > 1
        # Each repeat in which a difference held doubles its weight.
        weight = sum(2 ** (count - 1) for count in repeats if count > 1)
        if weight > varied:
            return True
        # Does a larger share of all cases differ than the share of the repeated ones that vary?
        return len(candidates) * max(self._repeated_cases, 1) > varied * self._cases_with_calls

    def undecided(self) -> list[str]:
        """Return the cases whose free text differs in a call, and that had no repeat."""
        case_ids: set[str] = set()
        for topic, candidates in self._steady_candidates().items():
            is_decided = self._varied[topic] or self._is_real(topic, candidates)
            if _is_about_a_call(topic) and not is_decided:
                case_ids.update(candidates)
        return sorted(case_ids)

    @property
    def cases_with_candidates(self) -> set[str]:
        """The cases in which a tool call differs from that of every old attempt."""
        return {case_id for case_id, evidence in self._evidence.items() if evidence.candidates}

    def worth_repeating(self, traits: TraitVerdicts) -> list[str]:
        """Return a case for each difference that counts once a repeat shows it to hold still.

        Those are ids and free text that are no trait's to confirm, and any difference in a target
        that seems to call no model, since it may call one out of sight.
        """
        case_ids = []
        for topic, candidates in self._steady_candidates().items():
            if self._varied[topic] or any(self._evidence[case].repeats > 1 for case in candidates):
                continue
            case_id, candidate = next(iter(candidates.items()))
            is_doubtful = candidate.may_be_rewording or not self._calls_a_model
            if is_doubtful and _is_confirmed(candidate.difference, case_id, traits):
                case_ids.append(case_id)
        return list(dict.fromkeys(case_ids))[:_MOST_CASES_TO_REPEAT]

    def _explain(self, case_id: str, trial: int, real_topics: Collection[Topic]) -> list[Change]:
        """Return what led to a case's change, the likeliest cause first."""
        old, new = at_common_capture_level(self._old.result(case_id), self._new.result(case_id))
        attempt = {attempt.trial: attempt for attempt in new.attempts}.get(trial)
        if attempt is None or "unscored" in (old.status, new.status):
            return []
        if not (attempt.calls or old.typical.calls):
            return []
        trajectories = self._trajectories(old, new, attempt)
        if old.case.input_digest() != new.case.input_digest():
            return trajectories.input_changes(with_prompts=False)
        case_input = canonical_json(new.case.inputs)

        def is_believable(difference: CallDifference) -> bool:
            is_real = difference.topic in real_topics
            return is_real or not trajectories.may_be_rewording(difference, case_input)

        explainer = Explainer(
            new.case,
            sorted(trajectories.all_old, key=lambda other: other is not trajectories.old),
            trajectories.all_new,
            [*self._models.new_in(attempt), *trajectories.input_changes(with_prompts=True)],
            is_believable,
            self._read_only_tools,
        )
        return explainer.explain()


def _generalize_prompts(
    found: dict[str, list[Change]], explaining: dict[str, list[Change]]
) -> None:
    """Replace each change to a prompt by the one that stands for all that are like it."""
    general = generalize_prompt_changes(explaining | found)
    for changes in (*found.values(), *explaining.values()):
        for index, change in enumerate(changes):
            if change.kind == "prompt":
                changes[index] = general.get(change, change)


def _is_confirmed(difference: CallDifference, case_id: str, traits: TraitVerdicts) -> bool:
    """Return whether a difference needs no confirming, or is about a trait that has changed."""
    if traits.is_exact(case_id):
        return True
    if difference.kind == "tool_result" and not difference.after_rewording:
        return True
    confirmed = traits.confirmed(case_id, CALL_TRAITS)
    path, old, new = difference.field
    if difference.kind == "decision":
        labels = {label for label in (*old, *new) if old.count(label) != new.count(label)}
        tools = [trait.name for trait in confirmed if trait.kind != "argument"]
        # "X instead of Y" says something of both, so both must be confirmed.
        return labels <= {*tools, *map(never_run_label, tools)}
    arguments = {
        trait.detail.partition(".")[0]
        for trait in confirmed
        if trait.kind == "argument" and trait.name == difference.tool
    }
    if difference.kind == "tool_result" or not path:
        return bool(arguments)
    return path.partition(".")[0] in arguments


def _is_about_a_call(topic: Topic) -> bool:
    return topic[0] in CALL_KINDS


def _scored_attempts(result: CaseResult, first: Attempt) -> list[Attempt]:
    """Return `first`, followed by the case's other scored attempts."""
    attempts = [first]
    for attempt in result.attempts:
        if attempt.trial != first.trial and attempt.status != "unscored":
            attempts.append(attempt)
    return attempts


def _calls_and_messages(attempt: Attempt) -> tuple[Any, ...]:
    """Return all that a change could be in, for a quick test that two attempts have none."""
    calls = [(call.name, call.args, call.result, call.error, call.given) for call in attempt.calls]
    return calls, attempt.transcript


def _outcome_changes(differences: list[CallDifference]) -> Iterator[Change]:
    """Yield the first change. If that is a result, perhaps harmless, also the first in a call."""
    if not differences:
        return
    first = change_in_call(differences[0], differences)
    yield first
    in_calls = [difference for difference in differences if difference.kind in CALL_KINDS]
    if in_calls and first.kind not in CALL_KINDS:
        yield change_in_call(in_calls[0], in_calls)
