"""The values that tell turns of one behaviour apart: an order's status, a ticket's class."""

from collections.abc import Iterator, Mapping
from typing import Any

from ageval.core.values import as_list, digest
from ageval.datasets.harvest.stubs import stubs_for
from ageval.datasets.harvest.threads import Thread

FEW = 12  # a field with more values holds ids or amounts, each of which is much like another
Field = tuple[str, str, str]  # a tool, `when` or `returns`, and a key of that
Value = tuple[Field, str]


def values_in(stubs: Mapping[str, Any]) -> Iterator[Value]:
    """The arguments that stubs match, and the fields of what they return."""
    for tool, rules in stubs.items():
        for rule in as_list(rules):
            for part in rule.keys() & {"when", "returns"}:
                fields = rule[part] if isinstance(rule[part], dict) else {"": rule[part]}
                yield from (((tool, part, key), digest(item)) for key, item in fields.items())


class Variety:
    """The fields of some traffic that take few values, with the shortest thread for each value."""

    def __init__(self) -> None:
        self._fields: dict[Field, dict[str, tuple[int, str]]] = {}

    def add(self, name: str, thread: Thread) -> None:
        stubs = stubs_for(thread.made)
        for field, value in values_in(stubs):
            seen = self._fields.setdefault(field, {})
            if len(seen) <= FEW and (value not in seen or len(thread.turns) < seen[value][0]):
                seen[value] = len(thread.turns), name

    def threads(self) -> dict[Value, str]:
        """The fields with the fewest values come first, since each of those means most."""
        fields = sorted(self._fields.items(), key=lambda item: (len(item[1]), item[0]))
        return {
            (field, value): name
            for field, seen in fields
            if 1 < len(seen) <= FEW
            for value, (_, name) in seen.items()
        }
