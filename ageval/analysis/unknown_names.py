"""Keys and nodes that cases name, and that the target does not seem to have."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any

from ageval.analysis.paths import is_or_holds
from ageval.core.cases import Case
from ageval.core.diagnostics import Diagnostic, doubt, note
from ageval.core.errors import AgevalError, suggest
from ageval.core.records import Attempt, CaseResult, Score
from ageval.core.values import MISSING, lookup

_LIKENESS_OF_A_TYPO = 0.75  # by difflib: `txet` is that like `text`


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

    def look_for_missing_keys(self, results: Iterable[CaseResult]) -> None:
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


def doubtful_names(*runs: Spelling) -> list[Diagnostic]:
    """Check the names in the last run's cases. A node of an earlier run is no misspelling."""
    return [*_unknown_nodes(*runs), *_dropped_inputs(*runs), *_held_tools(runs[-1])]


def _is_misspelt(name: str, known: Collection[str]) -> bool:
    return bool(get_close_matches(name, known, n=1, cutoff=_LIKENESS_OF_A_TYPO))


def _held_tools(run: Spelling) -> Iterator[Diagnostic]:
    for name in sorted(run.held_tools):
        text = (
            f"A model asked for the forbidden tool {name!r}. It was not seen to run, so "
            "`forbidden_tools` passes. To fail on the request, give the check `asked: true`."
        )
        yield note("forbidden_tool_asked", text)


def _unknown_nodes(*runs: Spelling) -> Iterator[Diagnostic]:
    """A graph that a node invokes declares nothing, so an unknown name may just not have run."""
    nodes = set().union(*(run.nodes for run in runs))
    own_names = {node.rpartition("/")[2] for node in nodes}
    for name in sorted(runs[-1].forbidden_nodes):
        if any(is_or_holds(node, name) for node in nodes):
            continue
        text = f"Cases forbid the node {name!r}, but none of that name is declared or ran. "
        if not nodes:
            text += "The target shows no nodes, so the check cannot fail: remove it."
        else:
            text += suggest(name, nodes)
        if not nodes or _is_misspelt(name, nodes | own_names):
            yield doubt("misspelt_node", text, "unchecked")
        else:
            yield note("unknown_node", text)


def _dropped_inputs(*runs: Spelling) -> Iterator[Diagnostic]:
    """A misspelt key leaves the one that was meant empty, so the case tests something else."""
    run = runs[-1]
    if not run.state_keys or "__root__" in run.state_keys:
        return
    unfilled = set(run.state_keys) - run.input_keys
    for key in sorted(map(str, run.input_keys.difference(run.state_keys))):
        text = f"Cases give the input key {key!r}, which LangGraph drops, since the state has none."
        text += f" {suggest(key, run.state_keys)}"
        if _is_misspelt(key, unfilled) and not any(key in each.state_keys for each in runs):
            yield doubt("misspelt_input", text, "unchecked")
        else:
            yield note("input_dropped", text)
