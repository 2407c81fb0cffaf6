"""A target's set-up and teardown functions."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from ageval.core.errors import AgevalError
from ageval.core.references import import_object, loading_error, parse_reference
from ageval.targets.event_loop import wait_for


class Hooks:
    """A set-up and a teardown. Both may take `made`, so one that fails half way can be undone."""

    def __init__(self, setup: str | None, teardown: str | None, root: Path) -> None:
        self.made: dict[str, Any] = {}
        # Both are loaded first: nothing is made that a misspelt teardown could not remove.
        self._setup, self._teardown = (self._load(text, root) for text in (setup, teardown))
        self._begun = False

    def set_up(self) -> None:
        self._begun = True
        returned = self._setup()
        if not isinstance(returned, Mapping | None):
            raise AgevalError(
                f"The set-up returned a {type(returned).__name__}. Return a dict, or nothing."
            )
        self.made.update(returned or {})

    def tear_down(self) -> None:
        if self._begun:
            self._begun = False
            self._teardown()

    def _load(self, text: str | None, root: Path) -> Callable[[], Any]:
        if text is None:
            return lambda: None
        reference = parse_reference(text)
        found = import_object(reference, root)
        if not callable(found):
            raise AgevalError(f"{text} is no function. Name one, as file.py:name.")
        arguments, keywords = reference.arguments or ([], {})
        return partial(self._call, text, partial(found, *arguments, **keywords))

    def _call(self, text: str, hook: Callable[..., Any]) -> Any:
        try:
            parameters = inspect.signature(hook).parameters.values()
            takes_made = any(each.default is each.empty for each in parameters)
            result = hook(self.made) if takes_made else hook()
            return wait_for(result) if inspect.isawaitable(result) else result
        except (Exception, SystemExit) as error:
            raise loading_error(f"Calling {text} failed", error) from error
