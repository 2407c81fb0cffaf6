"""The errors that `raises` plants."""

import builtins
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from ageval.core.errors import suggest
from ageval.core.references import is_users_file
from ageval.instrument.outages import INJECTED

_NAMED = re.compile(r"((?:\w+\.)*[A-Z]\w*|(?:\w+\.)+\w+)(?::\s*(.*))?", re.DOTALL)


def planted(text: str) -> Exception:
    """The error of `Class: message`, `module.Class: message` or a bare message."""
    name, message = _parts(text)
    kind = _class_named(name) or _made_up(name)
    return marked(_instance(kind, message))


def marked(error: Exception) -> Exception:
    """An error that belongs to the case, and so is never taken for an outage."""
    vars(error)[INJECTED] = True
    return error


def doubt_about(text: str) -> str | None:
    """No `except` can name a class that the target does not have."""
    name, _ = _parts(text)
    if _class_named(name):
        return None
    known = (each.__name__ for each in _subclasses(Exception))
    nearest = suggest(name.rpartition(".")[2], {*known} - {name.rpartition(".")[2]})
    return (
        f"A stub raises {name}, and the target has loaded no exception of that name, so only "
        f"`except Exception` catches it. {nearest * nearest.endswith('?')}"
    ).strip()


def _parts(text: str) -> tuple[str, str]:
    match = _NAMED.fullmatch(text.strip())
    return (match[1], match[2] or "") if match else ("RuntimeError", text)


def _class_named(name: str) -> type[Exception] | None:
    """Only among what is loaded: a golden file imports nothing."""
    module, _, own = name.rpartition(".")
    found = getattr(sys.modules.get(module) if module else builtins, own, None)
    if isinstance(found, type) and issubclass(found, Exception):
        return found
    namesakes = (each for each in _subclasses(Exception) if each.__name__ == own)
    within = {each for each in namesakes if each.__module__.startswith(module)}
    # Ours stand in for one error each, as a replayed one does, and keep its message.
    kinds = sorted((e for e in within if not e.__module__.startswith("ageval.")), key=_rank)
    return _all_of(tuple(kinds)) if kinds else None


def _rank(kind: type) -> tuple[bool, int, str]:
    """The user's before a library's, and a class before its bases."""
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return not is_users_file(file or "<"), -len(kind.__mro__), kind.__module__


def _all_of(kinds: tuple[type[Exception], ...]) -> type[Exception]:
    """Several libraries have a `ReadTimeout`, and whichever the target names should catch it."""
    with suppress(TypeError):  # not all classes can be joined
        return type(kinds[0].__name__, kinds, {"__module__": __name__}) if kinds[1:] else kinds[0]
    return kinds[0]


def _subclasses(base: type[Exception]) -> Iterator[type[Exception]]:
    kind: type[Exception]
    for kind in type.__subclasses__(base):
        yield kind
        yield from _subclasses(kind)


@lru_cache(maxsize=256)
def _made_up(name: str) -> type[Exception]:
    return type(name.rpartition(".")[2], (Exception,), {"__module__": __name__})


def _instance(kind: type[Exception], message: str) -> Exception:
    with suppress(Exception):
        return kind(message) if message else kind()
    # It wants more than a message, as a client's error wants its response.
    kind = type(kind.__name__, (kind,), {"__str__": lambda _: message, "__module__": __name__})
    error = kind.__new__(kind)
    error.args = (message,)
    return error
