"""Finding the names in `forbidden_tools` that are misspelt, so that the check could never fail."""

import re
from collections.abc import Collection, Iterable
from difflib import SequenceMatcher
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ageval.analysis.run import Run
from ageval.core.cases import Case
from ageval.core.diagnostics import doubt
from ageval.core.values import nfc
from ageval.datasets.golden.loading import GoldenSet
from ageval.environment.validation import StubValidator, tools_seen_in

if TYPE_CHECKING:
    from ageval.execution.side import Side

_UNMATCHED_IN_A_TYPO = 2  # characters, as where one is replaced or two are swapped


def report_misspelt_tools(golden: GoldenSet, *sides: "Side | Run") -> None:
    """Raise a doubt on the last live side for each forbidden name that just misses a real tool.

    A name that either side has is no misspelling. Nor is one that resembles no tool: it may guard
    against a tool that was removed.
    """
    live = [side for side in sides if not isinstance(side, Run)]
    known = {nfc(name) for side in live for name in side.inventory.tools}
    if not live or not (unknown := _forbidden_in(golden.required()) - known):
        return
    for side in sides:  # this reads every attempt, so it is left until there is a need
        known.update(map(nfc, tools_seen_in(side if isinstance(side, Run) else side.run).tools))
    for name in sorted(unknown - known):
        if meant := _meant_by(name, known):
            text = (
                f"Cases forbid the tool {name!r}, but none has that name, so the check cannot "
                f"fail. Write {', '.join(map(repr, meant))} instead, or remove the name."
            )
            live[-1].report(doubt("misspelt_tool", text, "unchecked"))


def _forbidden_in(cases: Iterable[Case]) -> set[str]:
    # A diff of stored runs needs no checks, and starts sooner without them.
    from ageval.checks.registry import parse_check, written_checks

    checks = (written for case in cases for written in written_checks(case))
    distinct = {repr(written): written for written in checks if "forbidden_tools" in written}
    return {
        name for each in distinct.values() for name in parse_check(each, Path()).arguments["names"]
    }


def _meant_by(name: str, tools: Collection[str]) -> list[str]:
    """Return the tools that the name misspells, or that it would fit if it could be a pattern."""
    return sorted(tool for tool in tools if fnmatchcase(tool, name) or _is_typo(name, tool))


def _is_typo(name: str, tool: str) -> bool:
    first, second = (re.sub(r"[\W_]", "", each.casefold()) for each in (name, tool))
    # `get_user` and `set_user` are two tools, and so are `pay_v1` and `pay_v2`.
    if first[:1] != second[:1] or re.findall(r"\d", first) != re.findall(r"\d", second):
        return False
    matched = sum(
        block.size for block in SequenceMatcher(None, first, second).get_matching_blocks()
    )
    return len(first) + len(second) - 2 * matched <= _UNMATCHED_IN_A_TYPO


def require_stubs_to_fit(golden: GoldenSet, *sides: Any) -> None:
    """Of the one or two sides, any may be a stored run."""
    for side in reversed(_intercepted(sides)):
        others = (
            tools_seen_in(s) if isinstance(s, Run) else s.inventory for s in sides if s is not side
        )
        names = StubValidator(side.world, golden.required(), is_object=side.spec is None)
        names.require(side.run.manifest.target, side.inventory, next(others, None))


def warn_of_unseen_stubs(golden: GoldenSet, *sides: Any) -> None:
    if live := _intercepted(sides):
        names, known = (
            StubValidator(live[-1].world, golden.required()),
            [side.inventory for side in live],
        )
        if any(names.unseen(known)):  # reading the runs takes time
            known += [tools_seen_in(side if isinstance(side, Run) else side.run) for side in sides]
            live[-1].report(*names.unseen(known))


def _intercepted(sides: tuple[Any, ...]) -> list["Side"]:
    return [side for side in sides if not isinstance(side, Run) and side.world.intercepts]
