"""The chain of links that an attempt's calls to models, tools and retrievers pass through.

A link is a generator function of a `Request`. It answers the call by returning. Or it passes the
call on with `result = yield`, which raises if the call does, and then returns a result. So one
link serves both plain and async calls. It may yield an `amended` request, to be made instead.
"""

from collections.abc import Awaitable, Callable, Generator, Sequence
from typing import Any

from ageval.instrument.clients.inside import in_model
from ageval.instrument.following import AttemptVar, is_left_over, is_placed
from ageval.instrument.outages.retries import retried, retried_async
from ageval.instrument.requests import Request

Passing = Generator[Request | None, Any, Any]
Link = Callable[[Request], Passing]

links: AttemptVar[Sequence[Link]] = AttemptVar("ageval_links", ())
strays: list[Link] = []  # for the tools and retrievers of a thread that belongs to no attempt
# The calls under way that want to hear of each operation on the attempt's store, with its result.
store_listeners: AttemptVar[Sequence[Callable[[Any, Any], None]]] = AttemptVar("ageval_store", ())


def links_for(is_model: bool) -> Sequence[Link]:
    """Return the links for a call that is made here and now."""
    if is_model:
        return links.get()
    if is_left_over():  # it may now work for a later attempt, which has other rules
        return tuple(strays) or links.get()
    return links.get() or (() if is_placed() else tuple(strays))


def _is_retried_here(request: Request) -> bool:
    """LangChain's own calls are retried in `patches`, also those that pass through no chain."""
    return request.direct and not in_model.get()


def call(chain: Sequence[Link], request: Request, real: Callable[[Request], Any]) -> Any:
    """The result of a call, from the first link that answers it, or else from `real`."""
    if not chain:
        return (retried(real) if _is_retried_here(request) else real)(request)
    link = chain[0](request)
    try:
        request = next(link) or request
        try:
            result = call(chain[1:], request, real)
        except BaseException as error:
            link.throw(error)
        else:
            link.send(result)
    except StopIteration as answer:
        return answer.value
    raise RuntimeError(f"{chain[0]} yielded twice")


async def acall(
    chain: Sequence[Link], request: Request, real: Callable[[Request], Awaitable[Any]]
) -> Any:
    """`call`, for a real call that is awaited."""
    if not chain:
        return await (retried_async(real) if _is_retried_here(request) else real)(request)
    link = chain[0](request)
    try:
        request = next(link) or request
        try:
            result = await acall(chain[1:], request, real)
        except BaseException as error:
            link.throw(error)
        else:
            link.send(result)
    except StopIteration as answer:
        return answer.value
    raise RuntimeError(f"{chain[0]} yielded twice")
