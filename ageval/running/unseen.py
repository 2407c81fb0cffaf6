"""What a side says of the calls that were made in none of its attempts."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from ageval.checks.metrics import written_checks
from ageval.diagnostics import Diagnostic, doubt, note
from ageval.read_only import is_listed
from ageval.values import canonical, nfc, plain

if TYPE_CHECKING:
    from ageval.running.side import Side

_REMEDY = "Have the node that needs it start that thread or task, and wait for it."


def tell_of_unseen(side: "Side", names: Iterable[str]) -> None:
    """Report what ran in no attempt. Only a look-up that no check is about can leave a pass."""
    for name in sorted(names):
        text = (
            f"A thread called {name} outside any attempt, where it is neither counted nor checked. "
            + _REMEDY
        )
        checks = (each for case in side.run.cases.values() for each in written_checks(case))
        is_look_up = name in side.inventory.read_only or is_listed(name, side.world.read_only_tools)
        if is_look_up and not any(_may_object(each, name) for each in checks):
            side.report(note("stray_look_up", text))
        else:
            side.report(doubt("unattributed_call", text, "unseen"))


def still_running(tool: str) -> Diagnostic:
    text = f"A thread or task that can call {tool} was still busy when its attempt ended. "
    return doubt("left_running", text + _REMEDY, "unseen")


def _may_object(written: dict[str, Any], name: str) -> bool:
    names_it = re.search(rf'["/]{re.escape(nfc(name))}["/]', canonical(plain(written)))
    return bool(names_it) or not written.keys().isdisjoint(("budget", "tools"))
