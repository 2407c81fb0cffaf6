"""Checks of what the answer says, and of the writing system that it uses."""

import re
import unicodedata
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, StrictBool

from ageval.checks.registry import (
    Count,
    On,
    Share,
    Text,
    Texts,
    check,
    describe_difference,
    make_score,
    no_answer_score,
    text_check,
)
from ageval.checks.subject import Subject, extract_json, find_data
from ageval.core.answers import find_answer
from ageval.core.records import Score
from ageval.core.values import MISSING, brief, plural, to_plain, values_match


@check(is_first_argument=lambda mapping: True)
def equals(subject: Subject, value: Any) -> Score:
    """Pass if the answer is the value. A mapping is compared with the whole output."""
    actual = subject.output if isinstance(value, dict) else find_data(subject.output, None)
    if isinstance(value, dict | list) and not isinstance(actual, type(value)):
        parsed = extract_json(find_answer(subject.output) or "")
        if parsed is not MISSING:
            actual = parsed
    if isinstance(actual, str) and not actual.strip():
        return no_answer_score(subject, None)
    expected = to_plain(value)
    failure = None if values_match(value, actual) else describe_difference(expected, actual)
    return make_score(failure, expected=expected, actual=actual)


@text_check(result_if_found=True)
def contains(answer: str, text: Texts, ignore_case: StrictBool = False) -> str | None:
    """Pass if the answer contains every one of the texts."""
    absent = [part for part in text if not _includes(answer, part, ignore_case)]
    return f"{_quote_all(absent)} is not in the answer: {brief(answer)}" if absent else None


@text_check(result_if_found=False)
def not_contains(answer: str, text: Texts, ignore_case: StrictBool = False) -> str | None:
    """Pass if the answer contains none of the texts."""
    present = [part for part in text if _includes(answer, part, ignore_case)]
    return f"{_quote_all(present)} is in the answer: {brief(answer)}" if present else None


def _includes(answer: str, text: str, ignore_case: bool) -> bool:
    return text.casefold() in answer.casefold() if ignore_case else text in answer


def _quote_all(texts: list[str]) -> str:
    return ", ".join(text if text.startswith('"') else f'"{text}"' for text in map(brief, texts))


def _validate_pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, OverflowError) as error:
        raise ValueError(f"{pattern} is not a regular expression: {error}. Fix it.") from None
    return pattern


@text_check()
def regex(answer: str, pattern: Annotated[Text, AfterValidator(_validate_pattern)]) -> str | None:
    """Pass if the pattern matches anywhere in the answer."""
    if re.search(pattern, answer):
        return None
    return f"{brief(pattern)} matches nothing in the answer: {brief(answer)}"


def _validate_bounds(max: int | None = None, min: int | None = None, **others: Any) -> None:
    if min is None and max is None:
        raise ValueError("it needs 'min' or 'max'. Add one.")
    if min is not None and max is not None and min > max:
        raise ValueError(f"min {min} is above max {max}. Swap them.")


@text_check(validate=_validate_bounds, keyword_only=True)
def length(answer: str, max: Count | None = None, min: Count | None = None) -> str | None:
    """Pass if the number of characters is within the bounds."""
    size = plural(len(answer), "character")
    if max is not None and len(answer) > max:
        return f"the answer has {size}, over the most allowed, {max:,}"
    if min is not None and len(answer) < min:
        return f"the answer has {size}, under the fewest allowed, {min:,}"
    return None


# Refusals


@check(result_if_found=False)
def no_refusal(subject: Subject, on: On = True, key: Text | None = None) -> Score:
    """Pass unless the answer declines to answer."""
    return _score_refusal(subject, key, is_wanted=False)


@check(result_if_found=True)
def refuses(subject: Subject, on: On = True, key: Text | None = None) -> Score:
    """Pass if the answer declines to answer."""
    return _score_refusal(subject, key, is_wanted=True)


def _score_refusal(subject: Subject, key: str | None, is_wanted: bool) -> Score:
    # These are no `text_check`s, since they can read an empty answer that its provider marked.
    answer = find_answer(subject.output, key) or ""
    words = subject.refusals.find_in_output(subject.output, key)
    if not (words or answer.strip()):
        return no_answer_score(subject, key)
    failure = None
    if words and not is_wanted:
        failure = f'the answer refuses ("{brief(words)}"): {brief(answer)}'
    elif is_wanted and not words:
        failure = f"the answer is no refusal: {brief(answer)}"
    return make_score(failure, key=key, actual=answer)


# Leaks of tool calls and reasoning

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


def _answers_of_all_turns(subject: Subject, score: Score) -> list[str | None]:
    return [find_answer(reply.output, score.key) for reply in subject.attempt.replies]


@text_check(every_turn=True, result_if_found=False, also_reads=_answers_of_all_turns)
def no_leak(answer: str, on: On = True) -> str | None:
    """Pass unless an answer shows the markup of a tool call or of a model's reasoning."""
    leak = _LEAK.search(answer)
    if leak is None:
        return None
    return f"the answer shows a tool call or reasoning: {brief(answer[leak.start() :])}"


# Writing systems

Script = Literal[
    "hangul", "latin", "han", "kana", "cyrillic", "greek", "arabic", "hebrew", "thai", "devanagari"
]

_UNICODE_NAMES = {"han": ("CJK",), "kana": ("HIRAGANA", "KATAKANA")}
_CODE_BLOCK = re.compile(r"(`{3,}|~{3,}(?=\w*\n)).*?(?:\1|\Z)", re.DOTALL)
_NOT_PROSE = re.compile(r"`[^`\n]+`|https?://[!-~]+")


@text_check()
def script_share(answer: str, script: Script, min: Share = 0.5) -> str | None:
    """Pass if enough of the letters outside code and URLs are in the script."""
    prose = _NOT_PROSE.sub("", _CODE_BLOCK.sub("", answer))
    letters = [character for character in prose if character.isalpha()]
    if not letters:
        return f"the answer has no prose: {brief(answer)}"
    share = sum(_is_in_script(letter, script) for letter in letters) / len(letters)
    if share < min:
        return f"{share:.1%} of the prose is {script}, needs {min:.1%}: {brief(answer)}"
    return None


@text_check(result_if_found=False)
def no_script_in_code(answer: str, script: Script) -> str | None:
    """Pass unless a fenced code block has a letter in the script."""
    for block in _CODE_BLOCK.finditer(answer):
        for line in block[0].splitlines():
            if any(character.isalpha() and _is_in_script(character, script) for character in line):
                return f"a code block has {script}: {brief(line.strip())}"
    return None


def _is_in_script(letter: str, script: str) -> bool:
    name = unicodedata.name(letter, "")
    return any(word in name for word in _UNICODE_NAMES.get(script, (script.upper(),)))
