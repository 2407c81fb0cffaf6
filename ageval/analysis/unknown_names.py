"""Keys and nodes that cases name, and that the target does not seem to have.

A misspelt name makes a check fail for the wrong reason, or leaves it unable to fail at all.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any

from ageval.analysis.paths import matches_node
from ageval.core.cases import Case
from ageval.core.diagnostics import Diagnostic, doubt, note
from ageval.core.errors import AgevalError, suggest
from ageval.core.records import Attempt, CaseResult, Score
from ageval.core.values import MISSING, lookup

_TYPO_SIMILARITY = 0.75  # by difflib: `txet` is that similar to `text`


@dataclass
class NameUsage:
    """The names that a run's cases use, beside those that its target turned out to have.

    A `Summary` fills it in. The functions below take one for each side of a diff, the new one last.
    """

    found_keys: set[str] = field(default_factory=set)  # expected, and seen in some output
    # Each expected key that an output lacked → the keys that such outputs had.
    missing_keys: dict[str, set[str]] = field(default_factory=dict)
    forbidden_nodes: set[str] = field(default_factory=set)
    requested_forbidden_tools: set[str] = field(default_factory=set)  # which did not run
    nodes: set[str] = field(default_factory=set)  # declared, or seen to run
    input_keys: set[str] = field(default_factory=set)
    state_keys: tuple[str, ...] = ()  # empty where the target declares none

    def add_inputs(self, case: Case) -> None:
        if "/" in (case.node or ""):  # a node in a subgraph is given that subgraph's state
            return
        for case_input in case.inputs:
            if isinstance(case_input, dict):
                self.input_keys.update(case_input)

    def add(self, attempt: Attempt) -> None:
        self.nodes.update([step.agent for step in attempt.steps if step.agent])
        for score in attempt.scores:
            if score.check == "expect" and score.key is not None:
                self._add_expected_key(score.key, score, attempt)
            elif score.check == "forbidden_nodes":
                self.forbidden_nodes.update(score.expected or ())
            elif score.check == "forbidden_tools" and score.passed and score.expected:
                self.requested_forbidden_tools.update(score.expected)

    def _add_expected_key(self, key: str, score: Score, attempt: Attempt) -> None:
        if not score.missing:
            self.found_keys.add(key)
        elif attempt.paused_at is None and key not in self.found_keys:
            output = attempt.output
            if score.turn and attempt.replies:
                output = attempt.replies[score.turn - 1].output
            present = _dotted_keys(output, depth=key.count(".") + 1)
            self.missing_keys.setdefault(key, set()).update(present)

    def look_for_missing_keys(self, results: Iterable[CaseResult]) -> None:
        """Search every output: a case that does not expect a key may still show that it exists."""
        missing = self.missing_keys.keys() - self.found_keys
        if not missing:
            return
        for result in results:
            for trial in result.trials:
                outputs = [trial.output, *(reply.output for reply in trial.replies)]
                for output in outputs:
                    found = {key for key in missing if lookup(output, key) is not MISSING}
                    self.found_keys |= found


def _dotted_keys(value: Any, depth: int) -> list[str]:
    """Return the dotted path of every key in nested dictionaries, down to a depth."""
    if not isinstance(value, dict) or not depth:
        return []
    paths = list(value)
    for key, item in value.items():
        paths += [f"{key}.{inner}" for inner in _dotted_keys(item, depth - 1)]
    return paths


def unknown_key_messages(*runs: NameUsage) -> list[str]:
    """Return a message for each expected key that no finished output of these runs has."""
    found = set().union(*(run.found_keys for run in runs))
    missing: dict[str, set[str]] = defaultdict(set)
    for run in runs:
        for key, present in run.missing_keys.items():
            missing[key] |= present
    messages = []
    for key, present in missing.items():
        if key not in found:
            fix = suggest(key, present) or 'The output has no keys: use the check {"equals": ...}.'
            messages.append(f"Cases expect the key {key!r}, but no output has it. {fix}")
    return messages


def refuse_unknown_keys(*runs: NameUsage) -> None:
    """Raise if cases expect a key that no output of these runs has."""
    if messages := unknown_key_messages(*runs):
        raise AgevalError("\n".join(messages))


def name_diagnostics(*runs: NameUsage) -> list[Diagnostic]:
    """Check the names in the last run's cases. A node of an earlier run is no misspelling."""
    return [*_unknown_nodes(*runs), *_dropped_inputs(*runs), *_requested_forbidden_tools(runs[-1])]


def _is_misspelt(name: str, known: Collection[str]) -> bool:
    return bool(get_close_matches(name, known, n=1, cutoff=_TYPO_SIMILARITY))


def _requested_forbidden_tools(run: NameUsage) -> Iterator[Diagnostic]:
    for name in sorted(run.requested_forbidden_tools):
        text = (
            f"A model asked for the forbidden tool {name!r}. It was not seen to run, so "
            "`forbidden_tools` passes. To fail on the request, give the check `asked: true`."
        )
        yield note("forbidden_tool_asked", text)


def _unknown_nodes(*runs: NameUsage) -> Iterator[Diagnostic]:
    """Yield a diagnostic for each forbidden node that the target is not known to have.

    A graph that a node invokes declares nothing, so a name that resembles no other may just not
    have run, and is only a note.
    """
    nodes = set().union(*(run.nodes for run in runs))
    short_names = {node.rpartition("/")[2] for node in nodes}
    for name in sorted(runs[-1].forbidden_nodes):
        if any(matches_node(node, name) for node in nodes):
            continue
        text = f"Cases forbid the node {name!r}, but none of that name is declared or ran. "
        if not nodes:
            text += "The target shows no nodes, so the check cannot fail: remove it."
        else:
            text += suggest(name, nodes)
        if not nodes or _is_misspelt(name, nodes | short_names):
            yield doubt("misspelt_node", text, "unchecked")
        else:
            yield note("unknown_node", text)


def _dropped_inputs(*runs: NameUsage) -> Iterator[Diagnostic]:
    """Yield a diagnostic for each input key that is not in the graph's state.

    A misspelt key leaves the one that was meant empty, so the case tests something else.
    """
    last = runs[-1]
    if not last.state_keys or "__root__" in last.state_keys:
        return
    unfilled = set(last.state_keys) - last.input_keys
    for key in sorted(map(str, last.input_keys.difference(last.state_keys))):
        text = f"Cases give the input key {key!r}, which LangGraph drops, since the state has none."
        text += f" {suggest(key, last.state_keys)}"
        if _is_misspelt(key, unfilled) and not any(key in run.state_keys for run in runs):
            yield doubt("misspelt_input", text, "unchecked")
        else:
            yield note("input_dropped", text)
