"""The check that calls the user's own function."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from pydantic import PlainValidator, ValidationInfo

from ageval.checks.registry import check, outcome
from ageval.checks.subject import Subject
from ageval.core.answers import find_answer
from ageval.core.errors import AgevalError, describe_error
from ageval.core.records import Score
from ageval.core.references import UserFunction, load_function
from ageval.core.syntax import digest_with_imports
from ageval.core.values import brief, to_plain

# A function asks for what it needs by naming its parameters.
_OFFERED: dict[str, Callable[[Subject], Any]] = {
    "input": lambda subject: subject.inputs[-1],
    "output": lambda subject: subject.output,
    "answer": lambda subject: find_answer(subject.output),
    "expect": lambda subject: subject.expect,
    "meta": lambda subject: subject.case.meta,
    "path": lambda subject: subject.watched.path,
    "world": lambda subject: subject.world,
    "evidence": lambda subject: subject.evidence,
    "tool_calls": lambda subject: [
        {"name": call.name, "args": call.args, "result": call.result}
        for call in subject.watched.calls
        if call.kind == "tool"
    ],
}


def _load(written: Any, info: ValidationInfo) -> UserFunction:
    if not isinstance(written, str):
        raise AgevalError('name the function as text, such as "checks.py:is_polite".')
    function = load_function(written, info.context or Path(), _OFFERED)
    if inspect.iscoroutinefunction(function.bare):
        raise AgevalError(f"{written} is not a plain function. Write it with `def`.")
    return function


@check(digest_of_named=digest_with_imports)
def python(subject: Subject, function: Annotated[Any, PlainValidator(_load)]) -> Score:
    # `plain` copies, so the function cannot change the record.
    given = {name: to_plain(_OFFERED[name](subject)) for name in function.wants}
    if "answer" in given and not (given["answer"] or "").strip():
        return outcome(f"{function.name} reads the answer, and there is none")
    read = {name: to_plain(given[name]) for name in given.keys() - {"input", "expect", "meta"}}
    actual = next(iter(read.values())) if len(read) == 1 else dict(sorted(read.items()))
    try:
        result = function(**given)
    except AssertionError as error:
        result = False, str(error) or "an assertion failed"
    except (Exception, SystemExit) as error:
        return Score("", None, f"{function.name} broke: {describe_error(error)}", actual=actual)
    passed, reason = result if isinstance(result, tuple) and len(result) == 2 else (result, "")
    if not isinstance(passed := to_plain(passed), bool):
        fault = f"{function.name} returned {brief(passed)}. Return True, False or (False, reason)"
        return Score("", None, fault, actual=actual)
    fault = f"{function.name}: {reason}" if reason else f"{function.name} returned False"
    return outcome(None if passed else fault, actual=actual)
