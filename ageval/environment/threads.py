"""Guarding the tools that a thread calls when it is not certain whom that thread works for.

A queue worker, or a thread that has outlived its attempt, may be doing the work of any attempt so
far. So its call really runs only if the rules of all those attempts would have let it.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from ageval.environment.stubs import Refused, Stubbing
from ageval.instrument import chain
from ageval.instrument.context import is_on_started_thread
from ageval.instrument.requests import Request

_WHOSE = (
    "{} was refused: it was called from a thread that may work for any of the attempts that were "
    "running. Run with --concurrency 1"
)
_TOO_LATE = (
    "{} was refused: it was called from a thread that belongs to no attempt. Have the node that "
    "needs it start that thread or task, and wait for it"
)
_running: list[Stubbing] = []


@contextmanager
def guarding(stubbing: Stubbing, is_alone: bool) -> Iterator[None]:
    """Apply an attempt's rules to the threads of no attempt, for the length of this block.

    A lone attempt answers their calls as its own. Among several, all that a call may concern
    refuse it.
    """
    link = stubbing.link if is_alone else _refuse_if_any_would
    _running.append(stubbing)
    chain.unattributed_interceptors.append(link)
    try:
        yield
    finally:
        chain.unattributed_interceptors.remove(link)
        _running.remove(stubbing)


def guard_shared_threads(request: Request) -> chain.Interception:
    """Refuse what another attempt has stubbed, in a thread that may serve that one from a queue."""
    if request.kind != "model" and is_on_started_thread():
        return (yield from _refuse_if_any_would(request))
    return (yield None)


def _refuse_if_any_would(request: Request) -> chain.Interception:
    concerned = [each for each in tuple(_running) if not each.allows(request.name)]
    if refusals := [each.refuse(_WHOSE.format(request.name)) for each in concerned]:
        raise refusals[0]
    return (yield None)


class Stragglers:
    """A guard against the threads that earlier attempts may have left behind.

    With `stops_effects`, as in a replay, a mix or a mutant, such a thread may only look things up.
    """

    def __init__(self, stops_effects: bool) -> None:
        self._stops_effects = stops_effects
        self._refuses = False
        self._stubbed: set[str] = set()
        self._latest: Stubbing | None = None

    def expect(self, stubbing: Stubbing) -> None:
        """From now on, refuse what this attempt's rules would not let run."""
        self._refuses |= stubbing.refuses
        self._stubbed.update(stubbing.stubbed)
        self._latest = stubbing
        if self._link not in chain.unattributed_interceptors:
            chain.unattributed_interceptors.append(self._link)

    def release(self) -> None:
        while self._link in chain.unattributed_interceptors:
            chain.unattributed_interceptors.remove(self._link)

    def _link(self, request: Request) -> chain.Interception:
        running = tuple(_running)
        if any(each.has_stub(request.name) for each in running) or not self._forbids(request):
            return (yield None)
        reason = _TOO_LATE.format(request.name)
        refusals = [each.refuse(reason) for each in running]
        raise refusals[0] if refusals else Refused(reason)

    def _forbids(self, request: Request) -> bool:
        if self._refuses or request.name in self._stubbed:
            return True
        return self._stops_effects and not (self._latest and self._latest.only_reads(request))
