"""A change, and the grouping of equal ones."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from ageval.core.values import canonical_json

ChangeKind = Literal[
    "decision",
    "arguments",
    "tool_result",
    "answer",
    "prompt",
    "tool_definition",
    "model",
    "history",
]
OUTCOMES = ("decision", "arguments", "tool_result", "answer")
CALLS = ("decision", "arguments")  # what `--fail-on tools` blocks on


@dataclass(frozen=True)
class Change:
    """One difference in the outcome of a call, or in what a model was given."""

    kind: ChangeKind
    node: str | None
    tool: str | None
    old: Any
    new: Any
    # It is a changed effect, and not a look-up or free text.
    effect: bool = field(default=False, kw_only=True)

    @property
    def key(self) -> str:
        return canonical_json(vars(self))


@dataclass
class ChangeGroup:
    """One change, and the sorted ids of the cases that have it."""

    change: Change
    cases: list[str]

    def to_dict(self) -> dict[str, Any]:
        fields = vars(self.change) | {"cases": self.cases}
        if self.change.kind not in CALLS:
            del fields["effect"]
        return fields


def group_changes(changes: Mapping[str, Iterable[Change]]) -> list[ChangeGroup]:
    """Outcomes before what was given, and of each kind the most widespread first."""
    groups: dict[str, ChangeGroup] = {}
    for case_id in sorted(changes):
        for key, change in {each.key: each for each in changes[case_id]}.items():
            groups.setdefault(key, ChangeGroup(change, [])).cases.append(case_id)
    kinds = get_args(ChangeKind)
    return sorted(groups.values(), key=lambda g: (kinds.index(g.change.kind), -len(g.cases)))
