"""Checks that the answer rests on what the target was given or found: its numbers and sources."""

import json
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Annotated, Any

from pydantic import WrapValidator

from ageval.checks.registry import (
    On,
    Text,
    Texts,
    check,
    list_values,
    make_score,
    missing_key_score,
    text_check,
)
from ageval.checks.subject import Subject, extract_json, find_value
from ageval.core.nested import leaves
from ageval.core.records import Score
from ageval.core.values import MISSING, as_list, nfc, to_plain

_DIGITS = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?"
_KOREAN_UNITS = {"백": 100, "천": 1000, "만": 10**4, "억": 10**8}
# A dash is a sign where nothing but Markdown, a quote or a currency parts it from a word's start.
_MINUS = r"""(?<![^\s(\[{|>=:,≈])[*_`~"'“‘]{0,4}\\?[$€£₩]?[-−–][*_`]{0,3}[$€£₩]?"""
_NUMBER = re.compile(
    r"(?P<dotted>\d+(?:\.\d+){2,})"  # a date or a version: each part is a number
    rf"|(?P<minus>{_MINUS})?"
    rf"(?P<digits>(?:{_DIGITS}[백천만억]+(?: (?={_DIGITS}[백천만억]))?)+(?:{_DIGITS})?"
    rf"|{_DIGITS}|(?<![\w.)])\.\d+)"
)
_LINE_MARKER = re.compile(
    r"^[ \t>#*(-]*(?:step )?(\d{1,3})(?:단계)?[.):]\**[ \t]+(?=\S)", re.M | re.I
)
_INLINE_MARKER = re.compile(r"(?<!\S)\(?(\d{1,2})[.)] (?=\S)")
_FOOTNOTE = re.compile(r"\[\^?\d\]")


def _evidence_if_failed(subject: Subject, score: Score) -> Any:
    return None if score.passed else subject.evidence


@text_check(also_reads=_evidence_if_failed)
def numbers_grounded(answer: str, subject: Subject, on: On = True) -> str | None:
    """Pass if every number in the answer is in the input, a tool's result or retrieved text."""
    known = set(_numbers_in_data([subject.inputs, to_plain(subject.case.resume), subject.evidence]))
    known |= {abs(value) for value in known}  # a balance of -20 is told as "you owe 20"
    stated = _numbers_in_text(_strip_numbering(answer))
    invented = dict.fromkeys(text for text, value in stated if value not in known)
    if not invented:
        return None
    verb = "is" if len(invented) == 1 else "are"
    return f"{list_values(invented)} {verb} not in the input, a tool's result or retrieved text"


def _strip_numbering(answer: str) -> str:
    """Remove the numbers of list items and footnotes.

    An item's number counts on from another, which tells it from an amount at the start of a line.
    """
    line_numbers = {int(marker) for marker in _LINE_MARKER.findall(answer)}

    def strip_if_counting(match: re.Match[str]) -> str:
        number = int(match[1])
        is_counting = number == 1 or number - 1 in line_numbers or number + 1 in line_numbers
        return " " if is_counting else match[0]

    inline_numbers = [int(marker) for marker in _INLINE_MARKER.findall(answer)]
    if len(inline_numbers) > 1 and inline_numbers == list(range(1, len(inline_numbers) + 1)):
        answer = _INLINE_MARKER.sub(" ", answer)
    return _FOOTNOTE.sub(" ", _LINE_MARKER.sub(strip_if_counting, answer))


def _numbers_in_text(text: str) -> Iterator[tuple[str, Decimal]]:
    """Yield each number as it is written, with its value."""
    for match in _NUMBER.finditer(text):
        if match["dotted"]:
            for part in match[0].split("."):
                yield part, Decimal(part)
            continue
        value = _parse_number(match["digits"].replace(",", ""))
        if match["minus"]:
            yield "-" + match["digits"], -value
        else:
            yield match[0], value


def _parse_number(digits: str) -> Decimal:
    """Return the value of digits that may have Korean units: `3만 5천` is 35,000."""
    if _KOREAN_UNITS.keys().isdisjoint(digits):
        return Decimal(digits)  # exact, however long
    total = Decimal(0)
    group = Decimal(0)  # the thousands and hundreds that the next 만 or 억 multiplies
    number = Decimal(0)
    for token in re.findall(r"[\d.]+|\S", digits):
        if token in ("만", "억"):
            total += (group + number) * _KOREAN_UNITS[token]
            group = number = Decimal(0)
        elif token in _KOREAN_UNITS:
            group += number * _KOREAN_UNITS[token]
            number = Decimal(0)
        else:
            number = Decimal(token)
    return total + group + number


def _numbers_in_data(data: Any) -> Iterator[Decimal]:
    """Yield every number in plain data, in its keys and texts too."""
    if isinstance(data, dict):
        yield from _numbers_in_data([*data.keys(), *data.values()])
    elif isinstance(data, list):
        for item in data:
            yield from _numbers_in_data(item)
    elif isinstance(data, str):
        # In JSON, [100,200] is two numbers.
        may_be_json = data.startswith(("[", "{")) and "```" not in data
        parsed = extract_json(data) if may_be_json else MISSING
        if parsed is MISSING:
            yield from (value for _, value in _numbers_in_text(nfc(data)))
        else:
            yield from _numbers_in_data(parsed)
    elif type(data) in (int, float):
        yield Decimal(json.dumps(data))


# Citations

_LABEL_KEYS = ("source", "metadata.source", "name", "title", "filename", "file", "url", "id")


def _allow_any_source(value: Any, validate: Callable[[Any], Any]) -> Any:
    """Read `cites: true` as naming no source in particular."""
    return [] if value is True else validate(value)


def _whole_sources(subject: Subject, score: Score) -> Any:
    return find_value(subject.output, score.key or "")


@check(result_if_found=True, also_reads=_whole_sources)
def cites(
    subject: Subject,
    sources: Annotated[Texts, WrapValidator(_allow_any_source)],
    key: Text = "sources",
) -> Score:
    """Pass if the output cites all of these sources, or with `true` any source."""
    found = find_value(subject.output, key)
    if found is MISSING:
        return missing_key_score(key)
    cited = _non_empty_sources(found)
    absent = [name for name in sources if not _is_cited(name, cited)]
    labels = [_source_label(source) for source in cited]
    failure = None
    if absent:
        instead = list_values(labels) or "nothing"
        failure = f"{list_values(absent)} is not cited; the answer cites {instead}"
    elif not cited:
        failure = "no source is cited"
    return make_score(failure, key=key, expected=sources or None, actual=labels)


@check(result_if_found=False, also_reads=_whole_sources)
def not_cites(subject: Subject, sources: Texts, key: Text = "sources") -> Score:
    """Pass if the output cites none of these sources."""
    found = find_value(subject.output, key)
    if found is MISSING:
        return missing_key_score(key)
    cited = _non_empty_sources(found)
    present = [name for name in sources if _is_cited(name, cited)]
    failure = f"{list_values(present)} is cited" if present else None
    return make_score(failure, key=key, actual=[_source_label(source) for source in cited])


def _non_empty_sources(found: Any) -> list[Any]:
    sources = []
    for source in as_list(found):
        if any(leaf not in (None, "") for leaf in leaves(source)):
            sources.append(source)
    return sources


def _is_cited(name: str, sources: list[Any]) -> bool:
    """Return whether any field of a source is the name, or a path that ends in it."""
    for leaf in leaves(sources):
        if leaf is not None:
            field = nfc(str(leaf)).replace("\\", "/")
            if field == name or field.endswith(f"/{name}"):
                return True
    return False


def _source_label(source: Any) -> Any:
    """Return the field that best names a source, or else the source itself."""
    if isinstance(source, dict):
        for key in _LABEL_KEYS:
            label = find_value(source, key)
            if label is not MISSING and label is not None:
                return label
    return source
