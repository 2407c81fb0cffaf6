"""Checking the tools that stubs and checks name against those that the sides have.

A misspelt stub would let the real tool run, and a misspelt `forbidden_tools` or `at_most` could
never fail. Each function takes the one or two sides of a command, of which any may be a stored run.
"""

import re
from collections.abc import Collection, Iterable
from difflib import SequenceMatcher
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING

from ageval.analysis.run import Run
from ageval.core.cases import Case
from ageval.core.diagnostics import doubt
from ageval.core.values import nfc
from ageval.datasets.golden.loading import GoldenSet
from ageval.environment.validation import StubValidator, tools_seen_in
from ageval.environment.world import Inventory

if TYPE_CHECKING:  # a diff of stored runs imports this module, and needs no side
    from ageval.execution.side import Side

_UNMATCHED_IN_A_TYPO = 2  # characters, as where one is replaced or two are swapped


def require_stubs_to_fit(golden: GoldenSet, *sides: "Side | Run") -> None:
    """Before anything runs, raise if a stub fits no tool of a live side or of the other side."""
    for side in reversed(_sides_with_stubs(sides)):
        tools_of_other = None
        for other in sides:
            if other is not side:
                tools_of_other = tools_seen_in(other) if isinstance(other, Run) else other.inventory
        validator = StubValidator(side.world, golden.required(), is_object=side.spec is None)
        validator.require(side.run.manifest.target, side.inventory, tools_of_other)
        if any(isinstance(other, Run) for other in sides):
            side.report(*validator.outdated_stubs(side.run.manifest.target, side.inventory))


def warn_of_unseen_stubs(golden: GoldenSet, *sides: "Side | Run") -> None:
    """After the attempts, report the stubs whose tool no side has or called."""
    live = _sides_with_stubs(sides)
    if not live:
        return
    validator = StubValidator(live[-1].world, golden.required())
    known = [side.inventory for side in live]
    if any(validator.unused_stubs(known)):
        known += map(_tools_called, sides)
        live[-1].report(*validator.unused_stubs(known))


def _sides_with_stubs(sides: Iterable["Side | Run"]) -> list["Side"]:
    return [side for side in sides if not isinstance(side, Run) and side.world.intercepts]


def _tools_called(side: "Side | Run") -> Inventory:
    """Return the tools that a side's attempts show. It reads them all, so call it only at need."""
    return tools_seen_in(side if isinstance(side, Run) else side.run)


def report_misspelt_tools(golden: GoldenSet, *sides: "Side | Run") -> None:
    """Raise a doubt on the last live side for each forbidden name that just misses a real tool.

    A name that either side has is no misspelling. Nor is one that resembles no tool: it may guard
    against a tool that was removed.
    """
    live = [side for side in sides if not isinstance(side, Run)]
    if not live:
        return
    forbidden = _forbidden_tools(golden.required())
    known: set[str] = set()
    for live_side in live:
        known.update(map(nfc, live_side.inventory.tools))
    if forbidden <= known:
        return
    for side in sides:
        known.update(map(nfc, _tools_called(side).tools))
    for name in sorted(forbidden - known):
        if meant := _tools_meant(name, known):
            text = (
                f"Cases forbid the tool {name!r}, but none has that name, so the check cannot "
                f"fail. Write {', '.join(map(repr, meant))} instead, or remove the name."
            )
            live[-1].report(doubt("misspelt_tool", text, "unchecked"))


def _forbidden_tools(cases: Iterable[Case]) -> set[str]:
    """Return the tools that cases forbid, altogether or beyond a limit."""
    # A diff of stored runs needs no checks, and starts sooner without them.
    from ageval.checks.registry import parse_check, written_checks

    distinct_checks = {}
    for case in cases:
        for check in written_checks(case):
            if "forbidden_tools" in check or "at_most" in check:
                distinct_checks[repr(check)] = check
    names: set[str] = set()
    for check in distinct_checks.values():
        arguments = parse_check(check, Path()).arguments
        names.update(arguments.get("names") or [nfc(call["name"]) for call in arguments["calls"]])
    return names


def _tools_meant(name: str, tools: Collection[str]) -> list[str]:
    """Return the tools that the name misspells, or that it would fit if it could be a pattern."""
    return sorted(tool for tool in tools if fnmatchcase(tool, name) or _is_typo(name, tool))


def _is_typo(name: str, tool: str) -> bool:
    first, second = (re.sub(r"[\W_]", "", text.casefold()) for text in (name, tool))
    # `get_user` and `set_user` are two tools, and so are `pay_v1` and `pay_v2`.
    if first[:1] != second[:1] or re.findall(r"\d", first) != re.findall(r"\d", second):
        return False
    blocks = SequenceMatcher(None, first, second).get_matching_blocks()
    matched = sum(block.size for block in blocks)
    return len(first) + len(second) - 2 * matched <= _UNMATCHED_IN_A_TYPO
