"""Checks that the answer rests on what the target was given or found."""

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Annotated, Any

from pydantic import WrapValidator

from ageval.checks.reading import json_in, listing, value_at
from ageval.checks.registry import On, Text, Texts, check, outcome, text_check
from ageval.checks.subject import Subject
from ageval.core.nested import leaves
from ageval.core.records import Score
from ageval.core.values import MISSING, as_list, nfc, to_plain

_DIGITS = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?"
_UNITS = {"백": 100, "천": 1000, "만": 10**4, "억": 10**8}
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


@text_check(also_reads=lambda subject, score: None if score.passed else subject.evidence)
def numbers_grounded(answer: str, subject: Subject, on: On = True) -> str | None:
    known = set(_values_in([subject.inputs, to_plain(subject.case.resume), subject.evidence]))
    known |= {abs(value) for value in known}  # a balance of -20 is told as "you owe 20"
    stated = _numbers(_without_numbering(answer))
    invented = dict.fromkeys(text for text, value in stated if value not in known)
    if not invented:
        return None
    verb = "is" if len(invented) == 1 else "are"
    return f"{listing(invented)} {verb} not in the input, a tool's result or retrieved text"


def _without_numbering(answer: str) -> str:
    """Drop the numbers of lists. Each counts on from another, which tells it from an amount."""
    markers = {int(marker) for marker in _LINE_MARKER.findall(answer)}

    def line_marker(match: re.Match[str]) -> str:
        number = int(match[1])
        return " " if number == 1 or markers & {number - 1, number + 1} else match[0]

    inline = [int(marker) for marker in _INLINE_MARKER.findall(answer)]
    if len(inline) > 1 and inline == list(range(1, len(inline) + 1)):
        answer = _INLINE_MARKER.sub(" ", answer)
    return _FOOTNOTE.sub(" ", _LINE_MARKER.sub(line_marker, answer))


def _numbers(text: str) -> Iterator[tuple[str, Decimal]]:
    for match in _NUMBER.finditer(text):
        if match["dotted"]:
            yield from ((part, Decimal(part)) for part in match[0].split("."))
        else:
            value = _value(match["digits"].replace(",", ""))
            yield ("-" + match["digits"], -value) if match["minus"] else (match[0], value)


def _value(digits: str) -> Decimal:
    """Digits, perhaps with Korean units: `3만 5천` is 35,000."""
    if digits[-1].isdigit() and not _UNITS.keys() & set(digits):
        return Decimal(digits)  # exact, however long
    total = section = number = Decimal(0)
    for token in re.findall(r"[\d.]+|\S", digits):
        if token in "만억":
            total += (section + number) * _UNITS[token]
            section = number = Decimal(0)
        elif token in _UNITS:
            section, number = section + number * _UNITS[token], Decimal(0)
        else:
            number = Decimal(token)
    return total + section + number


def _values_in(data: Any) -> Iterator[Decimal]:
    if isinstance(data, dict | list):
        for item in [*data, *data.values()] if isinstance(data, dict) else data:
            yield from _values_in(item)
    elif isinstance(data, str):
        # In JSON, [100,200] is two numbers.
        parsed = json_in(data) if data.startswith(("[", "{")) and "```" not in data else MISSING
        if parsed is MISSING:
            yield from (value for _, value in _numbers(nfc(data)))
        else:
            yield from _values_in(parsed)
    elif type(data) in (int, float):
        yield Decimal(json.dumps(data))


_AnyOrNamed = Annotated[Texts, WrapValidator(lambda value, go: [] if value is True else go(value))]


def _all_sources(subject: Subject, score: Score) -> Any:
    return value_at(subject.output, score.key or "")


@check(finding_means=True, also_reads=_all_sources)
def cites(subject: Subject, sources: _AnyOrNamed, key: Text = "sources") -> Score:
    found = value_at(subject.output, key)
    if found is MISSING:
        return outcome(f"the output has no key {key}", key=key, missing=True)
    cited = _cited(found)
    absent = [name for name in sources if not any(_names(name, each) for each in cited)]
    labels = [_label(each) for each in cited]
    fault = None if cited else "no source is cited"
    if absent:
        fault = f"{listing(absent)} is not cited; the answer cites {listing(labels) or 'nothing'}"
    return outcome(fault, key=key, expected=sources or None, actual=labels)


@check(finding_means=False, also_reads=_all_sources)
def not_cites(subject: Subject, sources: Texts, key: Text = "sources") -> Score:
    found = value_at(subject.output, key)
    if found is MISSING:
        return outcome(f"the output has no key {key}", key=key, missing=True)
    cited = _cited(found)
    present = [name for name in sources if any(_names(name, each) for each in cited)]
    fault = f"{listing(present)} is cited" if present else None
    return outcome(fault, key=key, actual=[_label(each) for each in cited])


def _cited(found: Any) -> list[Any]:
    return [each for each in as_list(found) if any(leaf not in (None, "") for leaf in leaves(each))]


def _names(name: str, source: Any) -> bool:
    """Whether a field of the source is the name, or a path that ends in it."""
    fields = (nfc(str(leaf)).replace("\\", "/") for leaf in leaves(source) if leaf is not None)
    return any(field == name or field.endswith(f"/{name}") for field in fields)


def _label(source: Any) -> Any:
    if not isinstance(source, dict):
        return source
    keys = ("source", "metadata.source", "name", "title", "filename", "file", "url", "id")
    named = (value_at(source, key) for key in keys)
    return next((each for each in named if each not in (MISSING, None)), source)
