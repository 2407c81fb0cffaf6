"""What a side says of the calls that were made in none of its attempts."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from ageval.checks.metrics import written_checks
from ageval.diagnostics import doubt, note
from ageval.values import canonical, nfc, plain

if TYPE_CHECKING:
    from ageval.running.side import Side

_OF_TRACES = {"tools", "forbidden_tools", "nodes", "forbidden_nodes"}


def tell_of_unseen(side: "Side", names: Iterable[str]) -> None:
    """What ran in no attempt is a doubt where a check could have objected, and else a warning."""
    for name in sorted(names):
        checks = (each for case in side.run.cases.values() for each in written_checks(case))
        text = (
            f"A thread called {name} outside any attempt, where it is neither counted nor checked. "
            "Have the node that needs it start that thread or task, and wait for it."
        )
        may_object = any(_may_object(each, name) for each in checks)
        side.report(doubt("unattributed_call", text) if may_object else note("stray_call", text))


def _may_object(written: dict[str, Any], name: str) -> bool:
    names_it = re.search(rf'["/]{re.escape(nfc(name))}["/]', canonical(plain(written)))
    return "budget" in written or bool(names_it and written.keys() & _OF_TRACES)
