"""YAML files, with JSON's types: `007`, `no`, `1:30` and dates stay text.

Values are built from the parser's events. That gives each case its line, finds repeated keys,
and stops deep nesting and alias bombs before they cost anything. No tag ever runs code.
"""

import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

import yaml

from ageval.core.errors import AgevalError
from ageval.datasets.golden import limits
from ageval.datasets.golden.documents import (
    NAMING,
    IsRecord,
    Records,
    key_of_records,
    repeated_key,
    within_dataset,
)
from ageval.datasets.golden.source import Source

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_STANDARD_TAG = "tag:yaml.org,2002:"
_TYPED_TAGS = {_STANDARD_TAG + name for name in ("int", "float", "bool", "null")}
_TAGS = {None, "!", *_TYPED_TAGS, *(_STANDARD_TAG + name for name in ("str", "seq", "map"))}
_INTEGER = re.compile(r"-?(0|[1-9][0-9]{0,99})")
_DECIMAL = re.compile(
    r"-?((0|[1-9][0-9]*)\.[0-9]+|\.[0-9]+)([eE][+-]?[0-9]+)?|-?[1-9][eE][+-][0-9]+"
)
_WORDS = {"": None, "~": None} | {
    spelling: value
    for word, value in (("null", None), ("true", True), ("false", False))
    for spelling in (word, word.title(), word.upper())
}


class _Anchored(NamedTuple):
    """The value of an anchor, with how much each alias of it adds to the file."""

    value: Any
    weight: int


class _Builder:
    """Makes records from the parser's events."""

    def __init__(self, source: Source, events: Iterator[Any]) -> None:
        self._source = source
        self._events = events
        self._anchors: dict[str, _Anchored] = {}
        self._weight = 0  # values so far, with aliases written out and long texts as several
        self._aliased = 0
        self._lines: dict[int, list[int]] = {}  # of each outer list's items, by the list's id
        self._typed: dict[int, tuple[float, str]] = {}  # such as 1.10, by the id of its number

    def records(self, is_record: IsRecord) -> Records:
        for event in self._events:
            if not isinstance(event, yaml.DocumentStartEvent):
                continue
            self._lines.clear()
            first = next(self._events)
            document = self._value(first, 0)
            if isinstance(document, list):
                yield from self._items(document, _line(first))
            elif (key := key_of_records(self._source, document, is_record)) is not None:
                items = self._items(document[key], _line(first))
                yield from within_dataset(self._source, document, key, items)
            elif document is not None:
                yield from self._items([document], _line(first))

    def _items(self, items: list[Any], start: int) -> Records:
        for line, item in zip(self._lines.get(id(items), [start] * len(items)), items, strict=True):
            try:
                limits.refuse_deep(item)  # aliases nest further than the text does
            except AgevalError as error:
                self._source.problem(line, str(error))
            else:
                yield line, self._named_as_typed(item)

    def _named_as_typed(self, record: Any) -> Any:
        if not (self._typed and isinstance(record, dict)):
            return record
        return record | {key: self._as_typed(record[key]) for key in NAMING if key in record}

    def _as_typed(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._as_typed(each) if isinstance(each, float) else each for each in value]
        return self._typed[id(value)][1] if id(value) in self._typed else value

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        if depth > limits.NESTING + 2:
            self._refuse(event, limits.TOO_DEEP)
        if event.tag not in _TAGS:
            self._refuse(event, f"the YAML tag {event.tag!r} is not read. Write a plain value.")
        before = self._weight
        self._weight += 1
        if isinstance(event, yaml.ScalarEvent):
            self._weight += len(event.value) // 100
            value = _scalar(event)
            if isinstance(value, float) and str(value) != event.value:
                self._typed[id(value)] = value, event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._list(depth)
        else:
            value = self._mapping(depth)
        if event.anchor:
            self._anchors[event.anchor] = _Anchored(value, self._weight - before)
        return value

    def _alias(self, event: Any) -> Any:
        if (anchored := self._anchors.get(event.anchor)) is None:
            self._refuse(event, f"the alias *{event.anchor} has no finished anchor above. Add one.")
        self._weight += anchored.weight
        self._aliased += anchored.weight
        if self._aliased > limits.ALIASED_VALUES:
            limit = f"{limits.ALIASED_VALUES:,} values"
            self._refuse(event, f"aliases expand beyond the limit of {limit}. Use fewer.")
        return anchored.value

    def _list(self, depth: int) -> list[Any]:
        items, lines = [], []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.append(self._value(event, depth + 1))
            lines.append(_line(event))
        if depth < 2:
            self._lines[id(items)] = lines
        return items

    def _mapping(self, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key = self._value(event, depth + 1)
            key = event.value if isinstance(event, yaml.ScalarEvent) else key
            if not isinstance(key, str):
                self._refuse(
                    event, "a key is not text. Put text that starts with { or [ in quotes."
                )
            value = self._value(next(self._events), depth + 1)
            if key == "<<" and not getattr(event, "style", None):
                merged = {**self._merged(event, value), **merged}
                continue
            if key in own:
                self._source.problem(_line(event), repeated_key(key))
            own[key] = value
        return {**merged, **own}

    def _merged(self, event: Any, value: Any) -> dict[str, Any]:
        mappings = value if isinstance(value, list) else [value]
        if not all(isinstance(each, dict) for each in mappings):
            self._refuse(event, "<< merges only mappings. Give it an alias of one.")
        return {key: item for each in reversed(mappings) for key, item in each.items()}

    def _refuse(self, event: Any, message: str) -> NoReturn:
        self._source.give_up(_line(event), message)


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _scalar(event: Any) -> Any:
    text = event.value
    if event.tag not in _TYPED_TAGS and (event.tag or event.style):
        return text
    if _INTEGER.fullmatch(text):
        return int(text)
    if _DECIMAL.fullmatch(text) and math.isfinite(float(text)):
        return float(text)
    return _WORDS.get(text, text)


def read_yaml(source: Source, is_record: IsRecord = bool) -> Records:
    text = "".join(source.lines())
    try:
        yield from _Builder(source, yaml.parse(text, _LOADER)).records(is_record)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 0
        if "nesting" in str(error.problem):  # newer parsers have a limit of their own
            source.give_up(line, limits.TOO_DEEP)
        fix = "Check the indentation, and put text that holds : or # in quotes."
        source.give_up(line, f"not valid YAML: {error.problem}. {fix}")
    except yaml.YAMLError:
        control = yaml.reader.Reader.NON_PRINTABLE.search(text)
        line = text.count("\n", 0, control.start()) + 1 if control else 0
        source.give_up(line, "YAML cannot hold this control character. Remove or escape it.")
