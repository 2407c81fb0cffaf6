"""Checking the stubs' names against the sides, before a run and after it."""

from typing import TYPE_CHECKING, Any

from ageval.analysis.run import Run
from ageval.datasets.golden.selection import GoldenSet
from ageval.environment.names import StubValidator, tools_seen_in

if TYPE_CHECKING:
    from ageval.execution.side import Side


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
