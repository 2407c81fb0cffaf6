"""Listing a target's tools, so that the user can confirm which of them only read.

A name is only a hint: `get_ticket` may open one. So the suggestion is written as a comment, and
every tool counts as having effects until the user uncomments it.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass

from ageval.core.tools import is_listed, read_only_setting_line
from ageval.environment.world import Inventory

_READING_VERBS = {
    *("calculate", "count", "describe", "fetch", "find", "get", "list", "look"),
    *("lookup", "read", "retrieve", "search", "show", "view"),
}
_CONJUNCTIONS = {"and", "or", "then"}  # as in get_or_create_user


@dataclass(frozen=True)
class SortedTools:
    """The names of a target's tools, by what is known or guessed about their effects."""

    read_only: list[str]  # by their library's word, or by the settings
    guessed: list[str]
    others: list[str]
    listed: Collection[str]

    @property
    def names(self) -> list[str]:
        return sorted([*self.read_only, *self.guessed, *self.others])

    @property
    def suggestion(self) -> str:
        return read_only_setting_line(self.guessed, self.listed)

    @property
    def needs_confirming(self) -> bool:
        return bool(self.guessed or self.others)

    def describe(self) -> list[str]:
        groups = {
            "Known to be read-only": self.read_only,
            "Read-only, to judge by the name": self.guessed,
            "Taken to have effects": self.others,
        }
        return [f"  {label}: {', '.join(names)}" for label, names in groups.items() if names]


def sort_tools(inventory: Inventory, listed: Collection[str]) -> SortedTools:
    tools = SortedTools([], [], [], listed)
    for name in sorted(inventory.tools):
        if name in inventory.read_only or is_listed(name, listed):
            tools.read_only.append(name)
        elif sounds_read_only(name):
            tools.guessed.append(name)
        else:
            tools.others.append(name)
    return tools


def sounds_read_only(name: str) -> bool:
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    if not words or _CONJUNCTIONS.intersection(words):
        return False
    return words[0] in _READING_VERBS
