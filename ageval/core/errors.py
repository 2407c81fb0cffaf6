"""The errors that users see. Each names the cause and the fix."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType


class AgevalError(ValueError):
    """Bad usage or bad input. The command line prints it, with no traceback, and exits 2."""


class Unscored(Exception):
    """Raised inside an attempt when nothing can be known about it, such as on a replay miss."""

    cause: str | None = None


def suggest(name: str, known: Iterable[str]) -> str:
    """The fix for a misspelt name: the nearest known one, or else the choices."""
    choices = sorted(known)
    if nearest := get_close_matches(name, choices, n=1):
        return f"Did you mean {nearest[0]!r}?"
    more = ", …" if len(choices) > 20 else "."
    return f"Choose from: {', '.join(choices[:20])}{more}" if choices else ""


def describe_error(error: BaseException) -> str:
    """An exception as the last line of its traceback would show it."""
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or name the command that installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise AgevalError(
            f"{purpose} needs the {extra!r} extra ({error}). "
            f"In ageval's checkout, run: pip install '.[{extra}]'"
        ) from error
