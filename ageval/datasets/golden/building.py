"""From a case's fields to the case, or to everything that is wrong with them."""

import unicodedata
from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ageval.core.cases import CASE_FIELDS, Case
from ageval.core.diagnostics import note
from ageval.core.errors import AgevalError, suggest
from ageval.core.settings import world_problems
from ageval.core.values import brief
from ageval.datasets.golden.source import Source

_KNOWN = frozenset(CASE_FIELDS)
_SHAPES = {
    "dict_type": 'a mapping, such as {"key": "value"}',
    "dataclass_type": 'a mapping, such as {"input": ...}',
    "tuple_type": "a list, in [ ]",
    "string_type": "text",
    "int_type": "a whole number, such as 5",
    "bool_type": "true or false",
}
_DECOMPOSED = (
    "the input is decomposed Unicode (NFD). It is passed on unaltered, so the target will not "
    "see the text that a keyboard types. If that is not meant, save the file as NFC."
)


class CaseBuilder:
    """Builds the cases of one file, and notes each problem at its line."""

    def __init__(self, source: Source, root: Path | None) -> None:
        self._source = source
        self._given_root = root

    def build(self, line: int, fields: dict[str, Any]) -> Case | None:
        """The case, even if its checks have problems, so that its id can still be compared."""
        if not fields.keys() <= _KNOWN:
            for problem in _unknown_fields(fields):
                self._source.problem(line, problem)
            if "input" not in fields and "turns" not in fields:
                return None
        try:
            case = Case(**{k: v for k, v in fields.items() if v is not None and k in _KNOWN})
        except ValidationError as error:
            for each in error.errors():
                self._source.problem(line, _explain(each))
            return None
        for check in chain(case.checks, *[turn.checks for turn in case.turns]):
            for problem in self._problems_of(check):
                self._source.problem(line, problem)
        for problem in world_problems(case):
            self._source.problem(line, problem)
        if _decomposed(case.inputs if case.turns else case.input):
            self._source.report(line, note("decomposed_input", _DECOMPOSED))
        return case

    def _problems_of(self, check: dict[str, Any]) -> list[str]:
        from ageval import checks

        return checks.problems(check, self._root)

    @cached_property
    def _root(self) -> Path:
        from ageval.core.settings import find_project

        return self._given_root or find_project().root


def _unknown_fields(fields: dict[str, Any]) -> Iterator[str]:
    from ageval import checks

    flat = "input" not in fields and "turns" not in fields
    for name in (name for name in fields if name not in _KNOWN):
        fix = suggest(name, CASE_FIELDS)
        if name in checks.names():
            fix = "It is a check: put it in the list 'checks'."
        elif not fix.endswith("?"):
            fix = "Map it with --input or --expect." if flat else f"Put it under 'meta'. {fix}"
        yield f"unknown field {brief(name)!r}. {fix}"


def _explain(error: Any) -> str:
    where = ".".join(map(str, error["loc"]))
    if isinstance(cause := error.get("ctx", {}).get("error"), AgevalError):
        return f"{where}: {cause}" if where else str(cause)
    if shape := _SHAPES.get(error["type"]):
        return f"{where!r} is {brief(error['input'], 40)}. Make it {shape}."
    if error["type"] == "missing":
        return f"{where!r} is missing. Add it."
    return f"{where!r}: {error['msg']}."


def _decomposed(value: Any) -> bool:
    if isinstance(value, str):
        return not unicodedata.is_normalized("NFC", value)
    if isinstance(value, dict):
        return any(map(_decomposed, value.values()))
    return isinstance(value, list) and any(map(_decomposed, value))
