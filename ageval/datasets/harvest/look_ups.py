"""What a harvest knows about the agent's tools: which only read, and what else they may do."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from ageval.core.tools import ToolCode, is_listed
from ageval.datasets.harvest.threads import ObservedCall


@dataclass(frozen=True)
class LookUps:
    """The read-only tools. With the defaults, every tool is taken to have effects."""

    patterns: Collection[str] = ()  # the setting `read_only_tools`
    names: Collection[str] = ()  # those of the loaded target, also if only their library says so
    may_run: bool = True  # or a case answers every look-up itself
    # Makes a call again with a thread's config, and returns whether it gives what it gave then.
    answers_alike: Callable[[ObservedCall, dict[str, Any]], bool] = lambda call, config: False
    # The tools that a case must answer whatever their arguments, since they cannot run here.
    # `answers_alike` adds to it.
    unavailable: set[str] = field(default_factory=set)
    code: Mapping[str, ToolCode] = field(default_factory=dict)  # of the loaded target's tools
    answered_by_project: Collection[str] = ()  # the tools that have a stub in its settings
    constant_ids: Collection[str] = ()  # the UUIDs in the target's code and texts
    drawn_names: Collection[str] = ()  # those under which the target makes up a new UUID

    def include(self, call: ObservedCall) -> bool:
        if call.runs and self.may_run and self.only_delegates(call.name):
            return True
        return call.is_retriever or self.lists(call.name)

    def lists(self, name: str) -> bool:
        return name in self.names or is_listed(name, self.patterns)

    def only_delegates(self, name: str) -> bool:
        """Return whether a tool is known to have no effects but those of its sub-agent."""
        return name in self.code and self.code[name].only_delegates

    def hide_effects(self, name: str) -> bool:
        """Return whether a tool is known to hold a sub-agent that has effects."""
        return name in self.code and self.code[name].hides_effects(self.patterns)
