"""The registry of checks: from a check as a case writes it to the function that runs it.

A check is a function of a `Subject` and its arguments, which are validated against its
annotations. `{name: value}` gives the first argument; `{name: {...}}` gives them by name.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError

from ageval.checks.subject import Subject
from ageval.core.answers import find_answer
from ageval.core.errors import AgevalError, suggest
from ageval.core.records import Score
from ageval.core.values import MISSING, as_list, brief, lookup, nfc

_Function = TypeVar("_Function", bound=Callable[..., Any])
_REMEMBERED = 10_000


def _as_text(value: Any) -> Any:
    return nfc(str(value)) if isinstance(value, str) or type(value) in (int, float) else value


def _only_true(value: Any) -> Any:
    if value is not True:
        raise ValueError("write true, or remove the check")
    return value


# A null is an item, to be refused: as an empty list it would ask for nothing.
ONE_OR_MORE = BeforeValidator(lambda value: [None] if value is None else as_list(value))
On = Annotated[Literal[True], BeforeValidator(_only_true)]
Text = Annotated[str, Field(min_length=1), BeforeValidator(_as_text)]
Texts = Annotated[list[Text], Field(min_length=1), ONE_OR_MORE]
Count = Annotated[int, Field(ge=0, strict=True)]
Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Share = Annotated[Number, Field(ge=0, le=1)]


@dataclass
class Definition:
    """A kind of check: its function, and how to read its arguments and its result."""

    function: Callable[..., Any]
    reads_answer: bool = False
    every_turn: bool = False  # as a case's own check, it also reads the answers before the last
    # Whether a mapping is the first argument itself, as a schema is, and not arguments by name.
    is_value: Callable[[dict[str, Any]], bool] | None = None
    by_name: bool = False  # no argument is the obvious first one
    verify: Callable[..., object] | None = None  # raises ValueError if arguments clash
    # A digest of what its first argument names outside the case, given that text and the root.
    digest_of_named: Callable[[str, Path], str] | None = None
    # Where values may be masks: the result that rests on finding something, which no mask undoes,
    # and what a score depends on beside its `actual`.
    finding_means: bool | None = None
    also_reads: Callable[[Subject, Score], Any] = lambda subject, score: None

    @cached_property
    def parameters(self) -> dict[str, tuple[TypeAdapter[Any], bool]]:
        """Each argument's validator, and whether it is required."""
        found = {
            name: (TypeAdapter(each.annotation), each.default is each.empty)
            for name, each in inspect.signature(self.function).parameters.items()
            if name not in ("subject", "answer")
        }
        return {**found, "key": (TypeAdapter(Text), False)} if self.reads_answer else found

    @cached_property
    def takes_subject(self) -> bool:
        return "subject" in inspect.signature(self.function).parameters


_DEFINITIONS: dict[str, Definition] = {}


def check(**options: Any) -> Callable[[_Function], _Function]:
    """Register `function(subject, ...) -> Score` under the function's name."""

    def register(function: _Function) -> _Function:
        _DEFINITIONS[function.__name__] = Definition(function, **options)
        return function

    return register


def text_check(**options: Any) -> Callable[[_Function], _Function]:
    """Register `function(answer, ...) -> why it fails, or None`. It also takes a `key`."""
    return check(reads_answer=True, **options)


def outcome(fault: str | None, **details: Any) -> Score:
    """A check's score: a pass unless there is a fault. The scorer fills in the check's name."""
    return Score("", fault is None, fault or "", **details)


def no_answer(subject: Subject, key: str | None) -> Score:
    answer = find_answer(subject.output, key)
    missing = answer is None and (key is None or lookup(subject.output, key) is MISSING)
    if answer is not None:
        fault = f"{key or 'the answer'} is empty"
    elif key is not None:
        fault = f"the output has no key {key}" if missing else f"{key} is not text"
    else:
        fault = "there is no answer (text, a key `answer` or an AI message); name one with `key`"
    return outcome(fault, key=key, actual=answer, missing=missing and key is not None)


@dataclass(frozen=True, slots=True)
class Check:
    """One check with its validated arguments."""

    name: str
    definition: Definition
    arguments: dict[str, Any]
    digest: str | None = None  # of a function or schema, which may be edited while its case is not

    def run(self, subject: Subject) -> Score:
        if self.definition.reads_answer:
            return self._run_on_answer(subject)
        score: Score = self.definition.function(subject, **self.arguments)
        return score

    def _run_on_answer(self, subject: Subject) -> Score:
        arguments = dict(self.arguments)
        key = arguments.pop("key", None)
        answer = find_answer(subject.output, key)
        if answer is None or not answer.strip():
            return no_answer(subject, key)
        if self.definition.takes_subject:
            arguments["subject"] = subject
        if self.definition.every_turn:
            for turn, reply in enumerate(subject.attempt.replies[:-1], 1):
                earlier = find_answer(reply.output, key) or ""
                if fault := self.definition.function(nfc(earlier), **arguments):
                    return outcome(f"in turn {turn}, {fault}", key=key, actual=earlier)
        return outcome(self.definition.function(nfc(answer), **arguments), key=key, actual=answer)


def names() -> list[str]:
    return sorted(_DEFINITIONS)


def parse(written: Any, root: Path) -> Check:
    """The check, ready to run. The error has one line for each thing that is wrong with it."""
    if not isinstance(written, dict) or len(written) != 1:
        raise AgevalError(
            f'a check is a mapping with one key, such as {{"contains": "14 days"}}, '
            f"but this is {brief(written)}. Put a check's options inside its value."
        )
    ((name, value),) = written.items()
    if name not in _DEFINITIONS:
        raise AgevalError(f"unknown check {name!r}. {suggest(str(name), _DEFINITIONS)}")
    definition = _DEFINITIONS[name]
    if definition.by_name and not isinstance(value, dict):
        raise AgevalError(f"check {name!r} takes a mapping of {', '.join(definition.parameters)}.")
    given = _by_name(definition, value)
    arguments, faults = _validate(definition, given, root)
    if faults:
        lines = (f"check {name!r}: {' '.join(fault.split())}" for fault in faults)
        raise AgevalError("\n".join(lines))
    return Check(name, definition, arguments, digest_in(root, written))


def digest_in(root: Path, written: dict[str, Any]) -> str | None:
    """Of the function or schema that a sound check names, as it is under that root."""
    ((name, value),) = written.items()
    if (definition := _DEFINITIONS[name]).digest_of_named is None:
        return None
    text = _by_name(definition, value).get(next(iter(definition.parameters)))
    return definition.digest_of_named(text, root) if isinstance(text, str) else None


def _by_name(definition: Definition, value: Any) -> dict[str, Any]:
    if isinstance(value, dict) and not (definition.is_value and definition.is_value(value)):
        return value
    return {next(iter(definition.parameters)): value}


def _validate(
    definition: Definition, given: dict[str, Any], root: Path
) -> tuple[dict[str, Any], list[str]]:
    known = definition.parameters
    faults = [f"unknown option {n!r}. {suggest(str(n), known)}" for n in given if n not in known]
    arguments = {}
    for name, (adapter, required) in known.items():
        if name in given:
            try:
                arguments[name] = adapter.validate_python(given[name], context=root)
            except ValidationError as error:
                faults.append(_explain(name, given[name], error))
        elif required and not faults:
            faults.append(f"it needs {name!r}. Add it.")
    if definition.verify and not faults:
        try:
            definition.verify(**arguments)
        except ValueError as error:
            faults.append(str(error))
    return arguments, faults


def _explain(name: str, value: Any, error: ValidationError) -> str:
    first = error.errors()[0]
    if first["type"] == "value_error":
        return first["msg"].removeprefix("Value error, ")
    return f"{name} cannot be {brief(value)}. {first['msg']}."


_sound: set[tuple[str, Path]] = set()


def problems(check: dict[str, Any], root: Path) -> list[str]:
    """What is wrong with one check as written."""
    key = (repr(check), root)
    if key not in _sound:
        try:
            parse(check, root)
        except AgevalError as error:
            return str(error).splitlines()
        if len(_sound) >= _REMEMBERED:
            _sound.clear()
        _sound.add(key)
    return []
