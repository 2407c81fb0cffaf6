"""Loading a user's check, fixture or simulated user, and holding it to what it is offered."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ageval.core.errors import AgevalError, suggest
from ageval.core.references import import_object, parse_reference


@dataclass(frozen=True)
class Function:
    """A user's function, which asks for what it needs by naming its parameters."""

    text: str  # as the user wrote it
    name: str
    found: partial[Any]
    wants: tuple[str, ...]
    read: frozenset[str] = frozenset()  # the project's files, as it was imported

    @property
    def bare(self) -> Callable[..., Any]:
        return self.found.func

    def __call__(self, **offered: Any) -> Any:
        return self.found(**{name: offered[name] for name in self.wants})


def load_function(text: str, root: Path, offered: Collection[str]) -> Function:
    reference = parse_reference(text)
    found = import_object(reference, root)
    arguments, keywords = reference.arguments or ([], {})
    if not callable(found):
        raise AgevalError(f"{text} is no function. Name one.")
    if arguments:
        raise AgevalError(f"give the arguments of {text} by name, as in f(limit=3).")
    signature = inspect.signature(found)
    for name, each in signature.parameters.items():
        is_required = each.default is each.empty and each.kind is not each.VAR_KEYWORD
        if is_required and name not in offered and name not in keywords:
            raise AgevalError(f"{text} has a parameter {name!r}. {suggest(name, offered)}")
    wants = tuple(name for name in signature.parameters if name in {*offered} - {*keywords})
    try:
        signature.bind(**keywords, **dict.fromkeys(wants))
    except TypeError as error:
        raise AgevalError(f"{text} cannot be called: {error}. Mend the call.") from None
    return Function(text, reference.name, partial(found, **keywords), wants)
