"""Choosing few threads that show every behaviour which the golden set does not cover yet.

Each thread is read once, and added to a `Census`, a `GoldenCoverage` and perhaps a `ValueSurvey`.
The choice is then a pure function of what they counted.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ageval.core.cases import Case, derive_case_id
from ageval.core.values import as_list, canonical_json, digest, to_plain
from ageval.datasets.harvest.cases import build_stubs
from ageval.datasets.harvest.threads import Behaviour, TrafficThread


@dataclass(frozen=True, slots=True)
class CandidateThread:
    """A thread, as far as the choice depends on it."""

    id: str
    turns: int
    behaviours: tuple[str, ...]  # their keys


@dataclass
class Census:
    """Counts the behaviours of some traffic, and keeps the shortest thread for each set of them."""

    turns: Counter[str] = field(default_factory=Counter)  # by the behaviour's key
    errors: set[str] = field(default_factory=set)
    candidates: dict[tuple[str, ...], CandidateThread] = field(default_factory=dict)

    def add(self, thread_id: str, behaviours: Sequence[Behaviour]) -> None:
        keys = set()
        for behaviour in behaviours:
            key = behaviour.key
            keys.add(key)
            self.turns[key] += 1
            if behaviour.is_error:
                self.errors.add(key)
        candidate = CandidateThread(thread_id, len(behaviours), tuple(sorted(keys)))
        shortest = self.candidates.get(candidate.behaviours)
        if shortest is None or candidate.turns < shortest.turns:
            self.candidates[candidate.behaviours] = candidate

    def priority(self, key: str) -> tuple[bool, int, str]:
        """Return a sort key that puts errors first, and then the rarest behaviours."""
        return key not in self.errors, self.turns[key], key

    def share(self, keys: Collection[str]) -> float:
        """Return the share of all turns that have one of these behaviours."""
        return sum(self.turns[key] for key in keys) / self.turns.total()


def select_threads(census: Census, covered: set[str]) -> list[CandidateThread]:
    """Return threads that show all that is not covered, the most urgent first, with none to spare.

    This is a greedy set cover: each behaviour in turn takes the thread that adds the most.
    """
    candidates_by_key = defaultdict(list)
    for candidate in census.candidates.values():
        for key in candidate.behaviours:
            candidates_by_key[key].append(candidate)
    uncovered = census.turns.keys() - covered

    def gain(candidate: CandidateThread) -> tuple[int, int]:
        return len(uncovered.intersection(candidate.behaviours)), -candidate.turns

    def top_priority(candidate: CandidateThread) -> tuple[bool, int, str]:
        return min(map(census.priority, set(candidate.behaviours) - covered))

    chosen = []
    for key in sorted(uncovered, key=census.priority):
        if key in uncovered:
            best = max(candidates_by_key[key], key=gain)
            chosen.append(best)
            uncovered.difference_update(best.behaviours)
    return sorted(_drop_redundant(chosen, covered), key=top_priority)


def _drop_redundant(chosen: list[CandidateThread], covered: set[str]) -> list[CandidateThread]:
    """Drop each thread whose behaviours are all shown by others, such as later choices."""
    times_shown = Counter(covered)
    for candidate in chosen:
        times_shown.update(candidate.behaviours)
    needed = []
    for candidate in chosen:
        if all(times_shown[key] > 1 for key in candidate.behaviours):
            times_shown.subtract(candidate.behaviours)
        else:
            needed.append(candidate)
    return needed


_ToolSequence = tuple[bool, tuple[str, ...]]  # whether a turn is a follow-up, and its tools


class GoldenCoverage:
    """Tells which behaviours a golden set covers already, without running it.

    A harvested case names its behaviours in `meta`. Any other case is matched with the traffic by
    its inputs, or by its `tools` check.
    """

    def __init__(self, cases: Sequence[Case]) -> None:
        self._named_keys: set[str] = set()
        # For the inputs of each other case: how often they led to each sequence of behaviours.
        self._outcomes: dict[str, Counter[tuple[str, ...]]] = {}
        # For each `tools` check: the behaviours that would pass it.
        self._keys_by_tools: dict[_ToolSequence, set[str]] = {}
        for case in cases:
            named = as_list(case.meta.get("behaviours")) if isinstance(case.meta, dict) else []
            if named:
                self._named_keys.update(map(str, named))
                continue
            self._outcomes[_inputs_key(case.inputs, case.resume)] = Counter()
            for tools in _checked_tool_sequences(case):
                self._keys_by_tools[tools] = set()

    def add(self, thread: TrafficThread, behaviours: Sequence[Behaviour]) -> None:
        if not self._outcomes:
            return
        inputs = _inputs_key([turn.input for turn in thread.turns], thread.answers)
        if inputs in self._outcomes and not any(behaviour.is_error for behaviour in behaviours):
            self._outcomes[inputs][tuple(behaviour.key for behaviour in behaviours)] += 1
        for behaviour in behaviours:
            tools = (behaviour.is_follow_up, behaviour.tools)
            went_well = behaviour.ending == "done" and not behaviour.failed_tools
            if went_well and tools in self._keys_by_tools:
                self._keys_by_tools[tools].add(behaviour.key)

    def covered_keys(self) -> set[str]:
        """Return the keys of the covered behaviours.

        Inputs cover what they usually led to. Tools cover a behaviour if no other calls the same.
        """
        covered = set(self._named_keys)
        for outcomes in self._outcomes.values():
            for usual_keys, _ in outcomes.most_common(1):
                covered.update(usual_keys)
        for keys in self._keys_by_tools.values():
            if len(keys) == 1:
                covered.update(keys)
        return covered


def _inputs_key(inputs: list[Any], answers: Sequence[Any]) -> str:
    return derive_case_id(inputs) + canonical_json(to_plain(answers))


def _checked_tool_sequences(case: Case) -> Iterator[_ToolSequence]:
    checks_by_turn = [turn.checks for turn in case.turns] or [case.checks]
    for position, checks in enumerate(checks_by_turn):
        for check in checks:
            calls = check.get("tools")
            if isinstance(calls, list):
                names = tuple(call if isinstance(call, str) else call["name"] for call in calls)
                yield position > 0, names


# `--values`: what tells turns of one behaviour apart, such as an order's status

_MAX_VALUES = 12  # a field with more holds ids or amounts, each of which is much like another

_StubField = tuple[str, str, str]  # a tool, `when` or `returns`, and a key of that
StubValue = tuple[_StubField, str]  # with the digest of its value


def list_stub_values(stubs: Mapping[str, Any]) -> Iterator[StubValue]:
    """Yield the arguments that stubs match, and the fields of what they return."""
    for tool, rules in stubs.items():
        for rule in as_list(rules):
            for part in rule.keys() & {"when", "returns"}:
                fields = rule[part] if isinstance(rule[part], dict) else {"": rule[part]}
                for key, value in fields.items():
                    yield (tool, part, key), digest(value)


class ValueSurvey:
    """Finds the fields of tool calls that take few values, and the shortest thread for each."""

    def __init__(self) -> None:
        # By field and value: the number of turns and the id of the shortest thread.
        self._shortest: dict[_StubField, dict[str, tuple[int, str]]] = {}

    def add(self, thread_id: str, thread: TrafficThread) -> None:
        turns = len(thread.turns)
        for stub_field, value in list_stub_values(build_stubs(thread.made_calls)):
            seen = self._shortest.setdefault(stub_field, {})
            if len(seen) <= _MAX_VALUES and (value not in seen or turns < seen[value][0]):
                seen[value] = turns, thread_id

    def threads_by_value(self) -> dict[StubValue, str]:
        """Return a thread for each value. Fields with fewer values mean more, so come first."""
        threads = {}
        for stub_field in sorted(self._shortest, key=lambda key: (len(self._shortest[key]), key)):
            seen = self._shortest[stub_field]
            if 1 < len(seen) <= _MAX_VALUES:
                for value, (_, thread_id) in seen.items():
                    threads[stub_field, value] = thread_id
        return threads
