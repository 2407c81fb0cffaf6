"""Finding the changes of a whole diff, and telling them from a model's noise.

It takes two passes. First each case yields its evidence: the differences between a new attempt and
the closest old one, and the topics on which a side disagrees with itself. Then each topic is
weighed over all cases, so that what varies anyway in some of them is not reported in the others.
A choice of tools or an argument that a model had a say in must also be confirmed (`traits.py`).
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from ageval.analysis.changes import (
    CALL_KINDS,
    Change,
    generalize_prompt_changes,
    history_change,
    model_input_changes,
    offered_choices,
)
from ageval.analysis.comparability import at_common_capture_level
from ageval.analysis.paths import NodeRenames
from ageval.analysis.run import Run
from ageval.analysis.traits import CALL_TRAITS, TraitVerdicts
from ageval.analysis.trajectory import (
    CallDifference,
    Positions,
    Topic,
    Trajectory,
    call_differences,
    lacks_records,
    never_run_label,
    paired_turns,
)
from ageval.analysis.value_diff import (
    as_text,
    differing_fields,
    may_be_equal,
    narrow_to_sentences,
    summarize_fields,
)
from ageval.core.nested import parse_if_json
from ageval.core.records import Attempt, CaseResult
from ageval.core.text import is_free_text, normalized_sentences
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
        for difference in self._differences:
            if difference.place not in varied_places:
                may_be_rewording = self._may_be_rewording(difference, case_input)
                is_steady = self._is_steady(difference, varied_in_new)
                candidates.append(CandidateChange(difference, may_be_rewording, is_steady))
        repeats = min(len(self.all_old), len(self.all_new))
        varied = varied_in_new | {found.topic for found in within_old}
        return CaseEvidence(repeats, candidates, self.input_changes(with_prompts=True), varied)

    def _is_steady(self, difference: CallDifference, varied_in_new: set[Topic]) -> bool:
        if difference.kind != "decision":
            return difference.topic not in varied_in_new
        return all(
            _choose_differently(old, new) for old in self.all_old for new in self.all_new[1:]
        )

    def _may_be_rewording(self, difference: CallDifference, case_input: str) -> bool:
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

    def answer_change(self) -> tuple[Change, Positions] | None:
        """Return the first reply that differs, unless it always did, with its two positions."""
        for key, old_turn, new_turn in paired_turns(self.old, self.new):
            before, after = parse_if_json(old_turn.text), parse_if_json(new_turn.text)
            fields = list(differing_fields(before, after))
            old_texts = [old.turns[key].text for old in self.all_old if key in old.turns]
            if fields and all(may_be_equal(old_turn.text, text) for text in old_texts):
                node, _ = key
                values = summarize_fields(narrow_to_sentences(fields))
                return Change("answer", node, None, *values), (old_turn.position, new_turn.position)
        return None

    def history_changes(self, up_to: Positions | None) -> list[Change]:
        """Return the change of the last model call whose history is like no old attempt's."""
        for key, old_turn, new_turn in reversed(list(paired_turns(self.old, self.new))):
            if up_to and old_turn.position > up_to[0] and new_turn.position > up_to[1]:
                continue
            node, _ = key
            new_history = self.new.attempt.messages_given_to(new_turn.call)
            changes = [
                history_change(
                    node, old.attempt.messages_given_to(old.turns[key].call), new_history
                )
                for old in (self.old, *self.all_old)
                if key in old.turns
            ]
            if changes[0] and all(changes):
                return [changes[0]]
        return []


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

    def __init__(self, old: Run, new: Run, renames: NodeRenames) -> None:
        self._old, self._new = old, new
        self._renames = renames
        self._calls_a_model = bool(old.summary.models or new.summary.models)
        self._evidence: dict[str, CaseEvidence] = {}
        self._varied: Counter[Topic] = Counter()  # in how many cases
        self._cases_with_calls = 0
        self._repeated_cases = 0  # those of them with several attempts on a side
        self.unrecorded: list[str] = []  # a side holds too little to compare their calls

    def add(self, old: CaseResult, new: CaseResult, same_input: bool) -> None:
        attempts = old.attempts + new.attempts
        if not any(attempt.calls for attempt in attempts):
            return
        if lacks_records(old.typical) or lacks_records(new.typical):
            self.unrecorded.append(new.case.id)
            return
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
        found = {}
        for case_id, evidence in self._evidence.items():
            kept = []
            for candidate in evidence.candidates:
                is_real = candidate.is_steady and candidate.difference.topic in real_topics
                # A break is no noise, so neither is the difference that leads to it.
                explains_a_break = case_id in broken and not candidate.may_be_rewording
                is_effect = candidate.difference.tool in effects.get(case_id, ())
                is_confirmed = is_effect or _is_confirmed(candidate.difference, case_id, traits)
                if (is_real and is_confirmed) or explains_a_break:
                    kept.append(candidate.difference)
            outcomes = list(_outcome_changes(kept))
            if not any(change.kind in CALL_KINDS for change in outcomes):
                # The attempts may have parted by chance, before the call that really changed.
                outcomes += islice(traits.changes(case_id), 1)
            if changes := [*outcomes, *evidence.input_changes]:
                found[case_id] = changes
        explaining = {
            case_id: self._explain(case_id, trial, real_topics)
            for case_id, trial in to_explain.items()
        }
        general = generalize_prompt_changes(explaining | found)
        for changes in (*found.values(), *explaining.values()):
            for index, change in enumerate(changes):
                if change.kind == "prompt":
                    changes[index] = general.get(change, change)
        return CaseChanges(found, explaining)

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
        """Return the first outcome that differs, then what differed in what that call was given."""
        old, new = at_common_capture_level(self._old.result(case_id), self._new.result(case_id))
        attempt = {attempt.trial: attempt for attempt in new.attempts}.get(trial)
        if attempt is None or "unscored" in (old.status, new.status):
            return []
        if not (attempt.calls or old.typical.calls):
            return []
        trajectories = self._trajectories(old, new, attempt)
        if old.case.input_digest() != new.case.input_digest():
            return trajectories.input_changes(with_prompts=False)
        evidence = trajectories.evidence(canonical_json(new.case.inputs))
        first = _first_outcome(trajectories, evidence.candidates, real_topics)
        if first is None:
            return [*evidence.input_changes, *trajectories.history_changes(up_to=None)]
        outcome, positions = first
        if outcome.kind == "tool_result":  # no model's input explains that
            return [outcome]
        in_same_node = [change for change in evidence.input_changes if change.node == outcome.node]
        input_changes = in_same_node or evidence.input_changes
        return [outcome, *input_changes, *trajectories.history_changes(up_to=positions)]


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
        return any(tool in labels or never_run_label(tool) in labels for tool in tools)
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


def _first_outcome(
    trajectories: CaseTrajectories, candidates: list[CandidateChange], real: Collection[Topic]
) -> tuple[Change, Positions] | None:
    """Return the first believable difference in a tool call, or else the first in a reply."""
    old_was_repeated = len(trajectories.all_old) > 1
    differences = []
    for candidate in candidates:
        difference = candidate.difference
        is_firm = difference.kind == "decision" or candidate.is_steady or old_was_repeated
        if difference.topic in real or (is_firm and not candidate.may_be_rewording):
            differences.append(difference)
    if differences:
        return _first_change(differences), differences[0].chosen_at
    return trajectories.answer_change()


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
    first = _first_change(differences)
    yield first
    in_calls = [difference for difference in differences if difference.kind in CALL_KINDS]
    if in_calls and first.kind not in CALL_KINDS:
        yield _first_change(in_calls)


def _first_change(differences: list[CallDifference]) -> Change:
    """Return the first difference as a change, together with the other fields of its call."""
    first = differences[0]
    fields = [difference.field for difference in differences if difference.call == first.call]
    if first.kind == "tool_result":
        fields = narrow_to_sentences(fields)
    return Change(first.kind, first.node, first.tool, *summarize_fields(fields))
