"""What a side says of the calls that none of its attempts saw."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from ageval.checks.registry import written_checks
from ageval.core.diagnostics import Diagnostic, doubt, note
from ageval.core.tools import is_listed, read_only_setting_line
from ageval.core.values import canonical_json, nfc, to_plain

if TYPE_CHECKING:
    from ageval.execution.side import Side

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


def in_other_process(tool: str) -> Diagnostic:
    text = (
        f"The target handed code that can call {tool} to another process, where calls are not "
        "seen and stubs may not hold. Call the tool from the node, or from a thread."
    )
    return doubt("other_process", text, "unseen")


def of_remote_graphs(names: Iterable[str], read_only_tools: Sequence[str]) -> Iterator[Diagnostic]:
    """Report the remote graphs that an attempt called. One that only reads can hide no effect."""
    for name in names:
        text = f"The target calls a RemoteGraph, {name}, whose nodes and calls are not seen."
        if is_listed(name, read_only_tools):
            yield note("remote_look_up", text)
        else:
            line = read_only_setting_line([name], read_only_tools)
            remedy = f" Make it the target, or if it only reads, put this in ageval.toml: {line}"
            yield doubt("remote_graph", text + remedy, "unseen")


def _may_object(written: dict[str, Any], name: str) -> bool:
    names_it = re.search(rf'["/]{re.escape(nfc(name))}["/]', canonical_json(to_plain(written)))
    return bool(names_it) or not written.keys().isdisjoint(("budget", "tools"))
