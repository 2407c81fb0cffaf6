"""Guarding the tools that are called from a thread that belongs to no attempt."""

from collections.abc import Iterator
from contextlib import contextmanager

from ageval.calls import chain
from ageval.calls.requests import Request
from ageval.world.stubs import Refused, Stubbing

_WHOSE = (
    "{} was refused: it was called from a thread that belongs to no attempt, while several ran. "
    "Run with --concurrency 1"
)
_TOO_LATE = "{} was refused: a thread called it after its attempt had ended"
_running: list[Stubbing] = []


@contextmanager
def guarding(stubbing: Stubbing, is_alone: bool) -> Iterator[None]:
    """Such a call is a lone attempt's own. Among several, all that it may concern refuse it."""
    link = stubbing.link if is_alone else _refuse
    _running.append(stubbing)
    chain.strays.append(link)
    try:
        yield
    finally:
        chain.strays.remove(link)
        _running.remove(stubbing)


def _refuse(request: Request) -> chain.Passing:
    concerned = [each for each in tuple(_running) if not each.allows(request.name)]
    if refusals := [each.refuse(_WHOSE.format(request.name)) for each in concerned]:
        raise refusals[0]
    return (yield None)


class Stragglers:
    """A guard for when no attempt runs, against the threads that earlier ones left behind."""

    def __init__(self) -> None:
        self._refuses = False
        self._stubbed: set[str] = set()

    def expect(self, stubbing: Stubbing) -> None:
        """From now on, refuse what this attempt's rules would not let run."""
        self._refuses |= stubbing.refuses
        self._stubbed.update(stubbing.stubbed)
        if self._link not in chain.strays:
            chain.strays.append(self._link)

    def release(self) -> None:
        while self._link in chain.strays:
            chain.strays.remove(self._link)

    def _link(self, request: Request) -> chain.Passing:
        if not _running and (self._refuses or request.name in self._stubbed):
            raise Refused(_TOO_LATE.format(request.name))
        return (yield None)
