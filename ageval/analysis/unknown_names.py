"""Keys and nodes that cases name, and that the target does not seem to have."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from ageval.analysis.paths import is_or_holds
from ageval.cases import Case
from ageval.errors import AgevalError, suggest
from ageval.records import Attempt, Result, Score
from ageval.values import MISSING, lookup


@dataclass
class Spelling:
    """The names that a run's cases use, beside those that its target turned out to have."""

    found_keys: set[str] = field(default_factory=set)
    missing_keys: dict[str, set[str]] = field(default_factory=dict)  # → the keys that there were
    forbidden_nodes: set[str] = field(default_factory=set)
    held_tools: set[str] = field(default_factory=set)  # forbidden, asked for, and not run
    nodes: set[str] = field(default_factory=set)  # declared, or seen to run
    input_keys: set[str] = field(default_factory=set)
    state_keys: tuple[str, ...] = ()  # none where the target declares none

    def add_inputs(self, case: Case) -> None:
        if "/" in (case.node or ""):  # it is given its subgraph's state
            return
        for given in case.inputs:
            if isinstance(given, dict):
                self.input_keys.update(given)

    def add(self, attempt: Attempt) -> None:
        self.nodes.update([step.agent for step in attempt.steps if step.agent])
        for score in attempt.scores:
            if score.check == "expect" and score.key is not None:
                self._add_key(score.key, score, attempt)
            elif score.check == "forbidden_nodes":
                self.forbidden_nodes.update(score.expected or ())
            elif score.check == "forbidden_tools" and score.passed and score.expected:
                self.held_tools.update(score.expected)

    def _add_key(self, key: str, score: Score, attempt: Attempt) -> None:
        if not score.missing:
            self.found_keys.add(key)
        elif attempt.paused_at is None and key not in self.found_keys:
            output = attempt.output
            if score.turn and attempt.replies:
                output = attempt.replies[score.turn - 1].output
            self.missing_keys.setdefault(key, set()).update(_dotted(output, key.count(".") + 1))

    def look_for_missing_keys(self, results: Iterable[Result]) -> None:
        """A case that does not expect a key may still show that it is spelt right."""
        if missing := self.missing_keys.keys() - self.found_keys:
            for trial in (trial for result in results for trial in result.trials):
                for output in (trial.output, *(reply.output for reply in trial.replies)):
                    self.found_keys |= {k for k in missing if lookup(output, k) is not MISSING}


def _dotted(value: Any, depth: int) -> list[str]:
    if not isinstance(value, dict) or not depth:
        return []
    inner = [f"{key}.{rest}" for key in value for rest in _dotted(value[key], depth - 1)]
    return [*value, *inner]


def unknown_keys(*runs: Spelling) -> list[str]:
    """A message for each expected key that no finished output of these runs has."""
    found = set().union(*(run.found_keys for run in runs))
    missing: dict[str, set[str]] = defaultdict(set)
    for run in runs:
        for key, others in run.missing_keys.items():
            missing[key] |= others
    return [
        f"Cases expect the key {key!r}, but no output has it. "
        + (suggest(key, others) or 'The output has no keys: use the check {"equals": ...}.')
        for key, others in missing.items()
        if key not in found
    ]


def refuse_unknown_keys(*runs: Spelling) -> None:
    if unknown := unknown_keys(*runs):
        raise AgevalError("\n".join(unknown))


def doubtful_names(*runs: Spelling) -> list[str]:
    """Warnings about the last run's cases. A node of an earlier run is no misspelling either."""
    return _unknown_nodes(*runs) + _dropped_inputs(runs[-1]) + _held_tools(runs[-1])


def _held_tools(run: Spelling) -> list[str]:
    return [
        f"A model asked for the forbidden tool {name!r}. It was not seen to run, so "
        "`forbidden_tools` passes. To fail on the request, give the check `asked: true`."
        for name in sorted(run.held_tools)
    ]


def _unknown_nodes(*runs: Spelling) -> list[str]:
    """Only warnings: a graph that a node invokes declares nothing, and may just not have run."""
    nodes = set().union(*(run.nodes for run in runs))
    return [
        f"Cases forbid the node {name!r}, but none of that name is declared or ran. "
        + (suggest(name, nodes) or "The target shows no nodes, so the check cannot fail.")
        for name in sorted(runs[-1].forbidden_nodes)
        if not any(is_or_holds(node, name) for node in nodes)
    ]


def _dropped_inputs(run: Spelling) -> list[str]:
    if not run.state_keys or "__root__" in run.state_keys:
        return []
    return [
        f"Cases give the input key {key!r}, which LangGraph drops, since the state has none. "
        + suggest(key, run.state_keys)
        for key in sorted(map(str, run.input_keys.difference(run.state_keys)))
    ]
