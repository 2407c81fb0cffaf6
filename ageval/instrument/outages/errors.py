"""Reading other people's errors, whose properties may raise and whose causes may form a cycle."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from traceback import walk_tb
from typing import Any

_MOST = 100


def field(holder: object, *path: str) -> Any:
    """What is at a path of attributes or keys, or else None."""
    with suppress(Exception):
        for name in path:
            holder = holder[name] if isinstance(holder, dict) else getattr(holder, name)
        return holder
    return None


def text_of(error: BaseException) -> str:
    with suppress(Exception):
        return str(error)
    return ""


def chains(error: BaseException) -> list[list[BaseException]]:
    """The error with those that it was raised from or while handling; the same for each member."""
    found = [list(_causes(error))]
    for chain in islice(found, _MOST):  # it grows as it is read
        groups = (field(each, "exceptions") for each in chain)
        members = (member for group in groups if isinstance(group, tuple) for member in group)
        found += [list(_causes(each)) for each in members if isinstance(each, BaseException)]
    return found


def related(error: BaseException) -> list[BaseException]:
    return [each for chain in chains(error) for each in chain]


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen: set[int] = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def passed_through(error: BaseException) -> list[tuple[str, str]]:
    """The module and function of each frame of its traceback, the innermost last."""
    frames = (frame for frame, _ in walk_tb(error.__traceback__))
    return [(str(frame.f_globals.get("__name__")), frame.f_code.co_name) for frame in frames]
