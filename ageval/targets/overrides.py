"""Noticing that a variable of the environment may outrank one of a target's settings.

Many graphs read a setting as `os.environ.get(name.upper(), config.get(name))`. If the variable is
set, two targets that differ in that setting are one version, and their diff would pass.
"""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from ageval.core.diagnostics import Diagnostic, doubt, note
from ageval.core.records import Attempt
from ageval.core.references import is_users_file
from ageval.targets.spec import Spec
from ageval.targets.variables import target_variables

_ACCESSORS = ("get", "getenv")  # of the standard library, between a reader and the variable
_watching: list["Overrides"] = []


class Overrides:
    """The settings of a target for which a variable of the same name has another value."""

    def __init__(self, spec: Spec | None) -> None:
        self._target = spec.text if spec else ""
        self._values = _given(spec) if spec and not spec.settings.server else {}
        self._variables = {**os.environ, **target_variables(spec)} if spec and self._values else {}
        self._settings = _contradicted(self._values, self._variables)
        self._obeyed: set[str] = set()  # the settings that were seen to outrank their variables
        self.read: set[str] = set()  # the variables that the project's code has asked for

    @contextmanager
    def watching(self) -> Iterator[None]:
        if self._settings:
            _patch_environ()
        _watching.append(self)
        try:
            yield
        finally:
            _watching.remove(self)

    def diagnostics(self, attempt: Attempt) -> Iterator[Diagnostic]:
        for variable, key in self._settings.items():
            if self._chose_the_model(key, variable, attempt):
                self._obeyed.add(key)
            if key in self._obeyed:
                continue
            text = f"The target {self._target} sets {key}, and the environment sets {variable}"
            remedy = f"the setting has no effect: unset {variable}."
            if variable in self.read:
                text += f", which its code reads. If it prefers the variable, {remedy}"
                yield doubt("setting_overridden", text)
            elif key not in ("user", "path"):
                text += f". If a library prefers the variable, {remedy}"
                yield note("namesake_variable", text)

    def _chose_the_model(self, key: str, variable: str, attempt: Attempt) -> bool:
        """Return whether the attempt called the model that the setting names, and not the other."""
        called = {_model_in(call.name) for call in attempt.calls if call.kind == "model"}
        if _model_in(str(self._values[key])) not in called:
            return False
        return _model_in(self._variables[variable]) not in called


def _model_in(text: str) -> str:
    """Return a model's name without its provider, as in `openai:gpt-4o` or `openai/gpt-4o`."""
    return re.sub(r"^[a-z_]+[:/]", "", text)


def _given(spec: Spec) -> dict[str, Any]:
    settings = spec.settings
    nested: dict[str, Any] = settings.config.get("configurable", {})
    return settings.config | nested | settings.context


def _contradicted(given: dict[str, Any], variables: dict[str, str]) -> dict[str, str]:
    """Return the variables that contradict a setting, each with that setting's name."""
    return {
        key.upper(): key
        for key, value in given.items()
        if variables.get(key.upper(), str(value)) != str(value)
    }


@cache
def _patch_environ() -> None:
    kind: Any = type(os.environ)
    get_item = kind.__getitem__

    def reading(environ: Any, name: Any) -> Any:
        reader = sys._getframe(1)
        while reader.f_back and reader.f_code.co_name in _ACCESSORS:
            if is_users_file(reader.f_code.co_filename):
                break
            reader = reader.f_back
        if _watching and is_users_file(reader.f_code.co_filename):
            for each in _watching:
                each.read.add(name)
        return get_item(environ, name)

    kind.__getitem__ = reading
