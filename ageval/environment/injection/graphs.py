"""Planting a fault in a graph's own workings: a router's choice, or a node's update.

Both are caught on their way to the graph's channels, so a factory's graph and one that a tool
invokes are reached too. A fault strikes once in an attempt, or it could keep a loop from ending.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from langgraph.types import Command

from ageval.analysis.paths import within
from ageval.core.ledger import state_updates
from ageval.core.values import as_list
from ageval.environment.injection.fault import InjectedFault
from ageval.instrument.following import AttemptVar, intercept_results, intercept_routes, recording


@dataclass
class _Planted:
    """A fault in one try."""

    fault: InjectedFault
    has_struck: bool = False


_planted: AttemptVar[_Planted | None] = AttemptVar("ageval_planted", None)
_patching = threading.Lock()


@contextmanager
def inject_into_graphs(fault: InjectedFault | None) -> Iterator[None]:
    """The graphs that run in this block have the fault, if it is one of theirs."""
    if not fault or fault.kind not in ("route", "node"):
        yield
        return
    with _patching:
        _intercept()
    token = _planted.set(_Planted(fault))
    try:
        yield
    finally:
        _planted.reset(token)


@cache
def _intercept() -> None:
    intercept_results(_result)
    intercept_routes(_route)


def node_of(config: Any) -> str | None:
    """The node that a config belongs to, as paths name it."""
    recorder, leaf = recording.get(), config.get("metadata", {}).get("langgraph_node")
    if not (recorder and leaf):
        return None
    around = recorder.node_under(getattr(config.get("callbacks"), "parent_run_id", None))
    # A graph's start is no step, nor are the writes that follow `Command.PARENT`.
    return around if around.rpartition("/")[2] == leaf else within(around, leaf)


def _waiting(config: Any) -> _Planted | None:
    planted = _planted.get()
    is_due = planted and not planted.has_struck and planted.fault.node == node_of(config)
    return planted if is_due else None


def _result(result: Any, config: Any) -> Any:
    if (planted := _waiting(config)) is None:
        return result
    if planted.fault.kind == "route":
        return _commands(result, lambda each: replace(each, goto=_route(each.goto, config)))
    if not state_updates(result):
        return result
    planted.has_struck = True
    dropped = _commands(result, lambda each: replace(each, update=None))
    commands = [each for each in as_list(dropped) if isinstance(each, Command)]
    return commands or None


def _commands(result: Any, change: Any) -> Any:
    if isinstance(result, list):
        return [_commands(each, change) for each in result]
    return change(result) if isinstance(result, Command) else result


def _route(targets: Any, config: Any) -> Any:
    planted = _waiting(config)
    if not (planted and planted.fault.turn):
        return targets
    old, new = (each.rpartition("/")[2] for each in planted.fault.turn)
    others = [each for each in as_list(targets) if getattr(each, "node", each) != old]
    if len(others) == len(as_list(targets)):
        return targets
    planted.has_struck = True
    return [*others, new]
