"""What a workflow asks before and after it runs code under the guard of `guard.py`.

These run in the command's process, so this module does not import LangChain.
"""

from collections.abc import Sequence

from ageval.core.cases import Case
from ageval.core.records import Attempt
from ageval.core.tools import is_listed, is_look_up
from ageval.environment.world import Inventory, World


def why_unguardable(world: World, inventory: Inventory, cases: Sequence[Case]) -> str | None:
    """Return what in a loaded target could have effects that no guard can stop, if anything."""
    if world.fixture:
        return None
    if inventory.is_remote:
        return "It runs tools in another process, where nothing can stop them."
    for name in sorted(inventory.opaque):
        if not all(_user_allows_some_call(name, world, case) for case in cases):
            return (
                f"Nothing can stop its tool {name}, whose class replaces `invoke` or `run`, or "
                "whose `run` is kept in a variable."
            )
    return None


def refused_by_guard(attempt: Attempt, world: World, case: Case) -> set[str]:
    """Return the names of the refused tools, except those that the user's own rules refuse."""
    if world.refuses(case):
        return set()
    names = {call.name for call in attempt.calls if call.stub == "refused"}
    return names.difference(world.stubs_for(case))


def ran_past_guard(attempt: Attempt, world: World, case: Case) -> set[str]:
    """Return the names of the effects that ran as no LangChain tool, with no rule to allow them."""
    if world.fixture:
        return set()
    calls = [call for call in attempt.calls if call.ran_as]
    names = {call.name for call in calls if not is_look_up(call, world.read_only_tools)}
    return {name for name in names if not _user_allows_some_call(name, world, case)}


def _user_allows_some_call(name: str, world: World, case: Case) -> bool:
    """Return whether the user has listed a tool as read-only, or has a rule that may run it."""
    if is_listed(name, world.read_only_tools):
        return True
    return any(rule.runs for rule in world.stubs_for(case).get(name, ()))
