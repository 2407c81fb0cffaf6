"""Checks of what the answer says."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, StrictBool

from ageval.checks.reading import data_at, difference, json_in
from ageval.checks.registry import Count, On, Text, Texts, check, no_answer, outcome, text_check
from ageval.checks.subject import Subject
from ageval.core.answers import find_answer
from ageval.core.records import Score
from ageval.core.values import MISSING, brief, plural, to_plain, values_match

_CALL_NAME = r"""["'](?:name|tool|tool_name|function|action)["']\s*:\s*["'][\w.\- ]+["']"""
_CALL_ARGUMENTS = r"""["'](?:arguments|args|parameters|tool_input|action_input)["']\s*:"""
_CALL_INPUT = r"""["']input["']\s*:\s*\{"""  # as Anthropic writes the arguments
_LEAK = re.compile(
    r"</?(?:think|thinking|thought|reasoning|scratchpad|tool_calls?|tool_use|tool_response"
    r"|function_calls?)>|<function=|<invoke name=|<[|｜][\w▁]+[|｜]>"
    r"|\[/?(?:TOOL_CALLS|INST|THINK)\]"
    r"""|["'](?:tool_calls|function_call)["']\s*:|["']type["']\s*:\s*["']tool_(?:use|call)["']"""
    rf"|```tool_(?:code|call)|{_CALL_NAME}\s*,[^{{}}]{{0,200}}?(?:{_CALL_ARGUMENTS}|{_CALL_INPUT})"
    rf"|{_CALL_ARGUMENTS}[\s\S]{{0,500}}?,\s*{_CALL_NAME}"
    r"|^(?-i:Thought|Action Input):",
    re.IGNORECASE | re.MULTILINE,
)


@check(is_value=lambda mapping: True)
def equals(subject: Subject, value: Any) -> Score:
    actual = subject.output if isinstance(value, dict) else data_at(subject.output, None)
    if isinstance(value, dict | list) and not isinstance(actual, type(value)):
        parsed = json_in(find_answer(subject.output) or "")
        actual = actual if parsed is MISSING else parsed
    if isinstance(actual, str) and not actual.strip():
        return no_answer(subject, None)
    fault = None if values_match(value, actual) else difference(to_plain(value), actual)
    return outcome(fault, expected=to_plain(value), actual=actual)


def _quoted(texts: list[str]) -> str:
    return ", ".join(f'"{brief(text)}"' if brief(text)[0] != '"' else brief(text) for text in texts)


def _has(answer: str, text: str, ignore_case: bool) -> bool:
    return text.casefold() in answer.casefold() if ignore_case else text in answer


@text_check(finding_means=True)
def contains(answer: str, text: Texts, ignore_case: StrictBool = False) -> str | None:
    absent = [each for each in text if not _has(answer, each, ignore_case)]
    return f"{_quoted(absent)} is not in the answer: {brief(answer)}" if absent else None


@text_check(finding_means=False)
def not_contains(answer: str, text: Texts, ignore_case: StrictBool = False) -> str | None:
    present = [each for each in text if _has(answer, each, ignore_case)]
    return f"{_quoted(present)} is in the answer: {brief(answer)}" if present else None


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, OverflowError) as error:
        raise ValueError(f"{pattern} is not a regular expression: {error}. Mend it.") from None
    return pattern


@text_check()
def regex(answer: str, pattern: Annotated[Text, AfterValidator(_compiles)]) -> str | None:
    found = re.search(pattern, answer)
    return None if found else f"{brief(pattern)} matches nothing in the answer: {brief(answer)}"


def _has_bounds(max: int | None = None, min: int | None = None, **others: Any) -> None:
    if min is None and max is None:
        raise ValueError("it needs 'min' or 'max'. Add one.")
    if min is not None and max is not None and min > max:
        raise ValueError(f"min {min} is above max {max}. Swap them.")


@text_check(verify=_has_bounds, by_name=True)
def length(answer: str, max: Count | None = None, min: Count | None = None) -> str | None:
    size = plural(len(answer), "character")
    if max is not None and len(answer) > max:
        return f"the answer has {size}, over the most allowed, {max:,}"
    if min is not None and len(answer) < min:
        return f"the answer has {size}, under the fewest allowed, {min:,}"
    return None


@check(finding_means=False)
def no_refusal(subject: Subject, on: On = True, key: Text | None = None) -> Score:
    return _refusal_score(subject, key, is_wanted=False)


@check(finding_means=True)
def refuses(subject: Subject, on: On = True, key: Text | None = None) -> Score:
    return _refusal_score(subject, key, is_wanted=True)


def _refusal_score(subject: Subject, key: str | None, is_wanted: bool) -> Score:
    """Unlike other text checks, these can read an empty answer that its provider marked."""
    answer = find_answer(subject.output, key) or ""
    words = subject.refusals.in_output(subject.output, key)
    if not (words or answer.strip()):
        return no_answer(subject, key)
    found = f'refuses ("{brief(words)}")' if words else "is no refusal"
    fault = None if bool(words) == is_wanted else f"the answer {found}: {brief(answer)}"
    return outcome(fault, key=key, actual=answer)


def _every_answer(subject: Subject, score: Score) -> list[str | None]:
    return [find_answer(reply.output, score.key) for reply in subject.attempt.replies]


@text_check(every_turn=True, finding_means=False, also_reads=_every_answer)
def no_leak(answer: str, on: On = True) -> str | None:
    leak = _LEAK.search(answer)
    if leak is None:
        return None
    return f"the answer shows a tool call or reasoning: {brief(answer[leak.start() :])}"
