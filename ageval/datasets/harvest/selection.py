"""Choosing few threads that show every behaviour which the golden set does not cover yet.

Each thread is read once, and added to a `TrafficSummary` and a `GoldenCoverage`. The choice is then
a pure function of a `Census` of the usual threads.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ageval.core.cases import Case, derive_case_id
from ageval.core.nested import leaves
from ageval.core.values import as_list, canonical_json, digest, to_plain
from ageval.core.volatile import has_clock_reading
from ageval.datasets.harvest.behaviours import (
    AlikeThreads,
    TurnSummary,
    digest_wording,
    merge_behaviours,
    tools_in_order,
)
from ageval.datasets.harvest.stub_rules import RulesByTool
from ageval.datasets.harvest.threads import TrafficThread

VARIED = "varied"  # the tag of a case that was made from two others, and not from a thread


@dataclass(frozen=True, slots=True)
class CandidateThread:
    """A thread, as far as the choice depends on it."""

    id: str
    turns: int
    behaviours: tuple[str, ...]  # their keys
    support: tuple[int, int]  # how many turns took its rarest route, and how many threads all

    @property
    def merit(self) -> tuple[int, tuple[int, int]]:
        """A sort key by which a shorter thread is better, and then a more usual one."""
        return -self.turns, self.support


class Census:
    """Counts the behaviours of the usual threads, and keeps the best thread for each set."""

    def __init__(self, usual: list[AlikeThreads]) -> None:
        self._merged = merge_behaviours(usual)
        self.turns: Counter[str] = Counter()  # by the behaviour's key
        self.errors = {each.key for each in self._merged.values() if each.is_error}
        self.candidates: dict[tuple[str, ...], CandidateThread] = {}
        routes: Counter[str] = Counter()
        for threads in usual:
            for turn in threads.turns:
                routes[turn.route] += threads.count
                self.turns[self.key_of(turn.behaviour.key)] += threads.count
        for threads in usual:
            keys = tuple(sorted({self.key_of(turn.behaviour.key) for turn in threads.turns}))
            support = min(routes[turn.route] for turn in threads.turns), threads.count
            candidate = CandidateThread(threads.id, len(threads.turns), keys, support)
            if keys not in self.candidates or candidate.merit > self.candidates[keys].merit:
                self.candidates[keys] = candidate

    def key_of(self, key: str) -> str:
        """Return the key of the behaviour that this one counts as."""
        return self._merged[key].key if key in self._merged else key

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

    def gain(candidate: CandidateThread) -> tuple[int, object]:
        return len(uncovered.intersection(candidate.behaviours)), candidate.merit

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

    A harvested case names its behaviours and routes in `meta`. Any other case is matched with the
    traffic by its inputs, or by its `tools` check.
    """

    def __init__(self, cases: Sequence[Case]) -> None:
        self._named_keys: set[str] = set()
        # For the inputs of each other case: how often they led to each sequence of behaviours.
        self._outcomes: dict[str, Counter[tuple[str, ...]]] = {}
        # For each `tools` check: the behaviours that would pass it.
        self._keys_by_tools: dict[_ToolSequence, set[str]] = {}
        for case in cases:
            if VARIED in case.tags:  # it has no checks, so a real thread is still wanted
                continue
            named = [*as_list(case_meta(case, "behaviours")), *as_list(case_meta(case, "routes"))]
            if named:
                self._named_keys.update(map(str, named))
                continue
            self._outcomes[_inputs_key(case.inputs, case.resume)] = Counter()
            for tools in _checked_tool_sequences(case):
                self._keys_by_tools[tools] = set()

    def add(self, thread: TrafficThread, summaries: Sequence[TurnSummary]) -> None:
        behaviours = [summary.behaviour for summary in summaries]
        for summary in summaries:
            if summary.route in self._named_keys:
                self._named_keys.add(summary.behaviour.key)
        if not self._outcomes:
            return
        inputs = _inputs_key([turn.input for turn in thread.turns], thread.answers)
        if inputs in self._outcomes and not any(behaviour.is_error for behaviour in behaviours):
            self._outcomes[inputs][tuple(behaviour.key for behaviour in behaviours)] += 1
        for turn, behaviour in zip(thread.turns, behaviours, strict=True):
            tools = (behaviour.is_follow_up, tools_in_order(turn))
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


def case_meta(case: Case, key: str) -> Any:
    return case.meta.get(key) if isinstance(case.meta, dict) else None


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

MAX_VALUES = 12  # a field with more holds ids or amounts, each of which is much like another

_WORD = re.compile(r"[A-Z]?[^\W\d_A-Z]+|[A-Z]+(?![a-z])")

# A tool, `when` or `returns`, and a key of that; or the verb of an effect, `unmet`, and no key.
_Field = tuple[str, str, str]
FieldValue = tuple[_Field, str]  # with a digest of its value


class ValueSurvey:
    """Finds the fields of tool calls that take few values, and the shortest thread for each.

    It also finds the turns whose user asks for an effect that the agent then does not make, such as
    a refund. Their tools may be those of any question, yet they alone show that a rule holds. A
    user asks for an effect by its verb, or in words that led to it in another thread.
    """

    def __init__(self, census: Census, usual: list[AlikeThreads]) -> None:
        self._census = census
        self._verbs_by_wording: dict[str, set[str]] = defaultdict(set)  # of the effects it led to
        for threads in usual:
            for turn in threads.turns:
                for name in turn.behaviour.effects:
                    self._verbs_by_wording[turn.wording].update(_words(name)[:1])
        self._verbs = {verb for verbs in self._verbs_by_wording.values() for verb in verbs}
        # By field and value: the number of turns and the id of the shortest thread.
        self._shortest: dict[_Field, dict[str, tuple[int, str]]] = {}
        self._verbs_by_key: dict[str, set[str]] = {}  # those of each behaviour's own effects

    def add(self, threads: AlikeThreads, thread: TrafficThread, stubs: RulesByTool) -> None:
        for summary in threads.turns:
            effects = summary.behaviour.effects
            self._verbs_by_key[summary.behaviour.key] = {
                word for name in effects for word in _words(name)
            }
        keys = [summary.behaviour.key for summary in threads.turns]
        turns = len(thread.turns)
        for field, value in self._list_values(stubs, [turn.input for turn in thread.turns], keys):
            seen = self._shortest.setdefault(field, {})
            if len(seen) <= MAX_VALUES and (value not in seen or turns < seen[value][0]):
                seen[value] = turns, threads.id

    def values_in(self, case: Case) -> set[FieldValue]:
        """Return the values that a case has."""
        look_ups = case_meta(case, "look_ups")
        stubs = case.stubs | (look_ups if isinstance(look_ups, dict) else {})
        return set(self._list_values(stubs, case.inputs, as_list(case_meta(case, "behaviours"))))

    def threads_by_value(self) -> dict[FieldValue, str]:
        """Return a thread for each value. Fields with fewer values mean more, so come first."""
        threads = {}
        for field in sorted(self._shortest, key=lambda key: (len(self._shortest[key]), key)):
            seen = self._shortest[field]
            if field[1] == "unmet" or 1 < len(seen) <= MAX_VALUES:
                for value, (_, thread_id) in seen.items():
                    threads[field, value] = thread_id
        return threads

    def _list_values(
        self, stubs: Mapping[str, Any], inputs: list[Any], keys: list[Any]
    ) -> Iterator[FieldValue]:
        for tool, rules in stubs.items():
            for rule in as_list(rules):
                for part in sorted(rule.keys() & {"when", "returns"}):
                    fields = rule[part] if isinstance(rule[part], dict) else {"": rule[part]}
                    for name, value in fields.items():
                        if not ("recorded" in rule and has_clock_reading(value)):
                            yield (tool, part, name), digest(value)
        for given, key in zip(inputs, map(str, keys), strict=False):
            said = {word for leaf in leaves(to_plain(given)) for word in _words(str(leaf))}
            asked = said & self._verbs | self._verbs_by_wording.get(digest_wording(given), set())
            for verb in sorted(asked - self._verbs_by_key.get(key, set())):
                yield (verb, "unmet", ""), self._census.key_of(key)


def _words(text: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(text)]
