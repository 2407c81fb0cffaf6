"""Guarding the tools that a target calls from a plain thread, which belongs to no attempt."""

from collections.abc import Iterator
from contextlib import contextmanager

from ageval.calls import chain
from ageval.calls.requests import Request
from ageval.world.stubs import Stubbing

_WHOSE = (
    "{} was refused: it was called from a thread that belongs to no attempt, while several ran. "
    "Start threads with langchain_core.runnables.config.ContextThreadPoolExecutor, or run with "
    "--concurrency 1"
)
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
