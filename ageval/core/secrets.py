"""Telling passwords and their like: by a field's name, by its class, or by the text around them."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

from ageval.core.values import HiddenKey

_NAMES = (
    r"(?:pass(?:word|wd|phrase|code)|pwd|secret|(?:private|secret(?:[_-]?access)?)[_-]?key"
    r"|(?:access|auth|refresh|api|session|bot)[_-]?token)"
    r"(?:s|\d|[_-]?(?:hash|confirm(?:ation)?|value|string|token))?"
)
_NAME = re.compile(rf"{_NAMES}\Z", re.I)
# `reset_password` is a tool or an intent, `has_password` a flag and `n_access_tokens` a count.
_ABOUT_ONE = re.compile(
    r"(?:\A|\.)(?:has|is|needs?|requires?|forgot(?:ten)?|lost|reset|change|update|rotate|get|set"
    r"|show|check|verify|validate|ask|n|num|max|min)(?:[_ -]|(?-i:[A-Z]))[^.]*\Z",
    re.I,
)
_SCHEMA_TYPES = ("string", "integer", "number", "boolean", "array", "object")

_KEYS = {  # how one starts → how it goes on
    r"[sr]k_(?:live|test)_|whsec_|sq0(?:atp|csp)-|shp(?:at|ss)_": r"[\w-]{16,}",
    r"access_token\$(?:production|sandbox)\$": r"[\w$]{16,}",
    r"BEGIN [A-Z ]*PRIVATE KEY-----": r"(?:[\w+/=\s\\:,]|-(?!-))+",
}
_IN_ADDRESS = r"://[^\s/:@\"'\\]*:(?P<value>[^\s/\"'\\]+)@"
_SHAPES = [re.compile(_IN_ADDRESS)] + [
    re.compile(rf"\b(?P<value>(?:{start}){rest})") for start, rest in _KEYS.items()
]
_QUOTE = r"\\*[\"']"  # JSON inside JSON escapes its quotes
_LABEL = re.compile(rf"(?<![\w-])(?P<name>[\w-]+)(?:(?P<quote>{_QUOTE}) ?[:=] ?| ?=(?!=) ?|: )")
_QUOTED = re.compile(rf"(?P<quote>{_QUOTE})(?P<value>(?:\\.|[^\\\n])*?)(?:(?P=quote)|…|\Z)")
_NUMBER = re.compile(r"(?P<value>-?\d+(?:\.\d+)?)(?=[,}\s]|\Z)")
_BARE = re.compile(r"(?<=\S=)(?!(?i:none|null|true|false)\b)(?P<value>[^\s;&\"'\\]*[^\s;&\"'\\,)])")
_PLAIN_LABEL = re.compile(r"[a-z_]+")
_SHORTEST_ECHO = 6

# Any JSON that holds a password matches this, or has one of `HiddenKey.names`.
HINT = "|".join([rf"(?i-u:{_NAMES}) ?[\\\"':=.]", _IN_ADDRESS, *_KEYS])


class Password(str):
    """A value that these rules found, as against one that an API key's or the user's rules did."""

    __slots__ = ()


@lru_cache(maxsize=1024)
def names_password(key: str) -> bool:
    return bool(_NAME.search(key)) and not _ABOUT_ONE.search(key)


def is_password(key: str, value: Any) -> bool:
    """Whether a field holds one. A flag, an empty value and a tool's schema for one do not."""
    if not (type(key) is HiddenKey or names_password(key)) or isinstance(value, bool) or not value:
        return False
    if isinstance(value, dict):
        return not (value.get("type") in _SCHEMA_TYPES or value.keys() & {"anyOf", "$ref"})
    return not (key.lower() == "pwd" and str(value).startswith("/"))  # a working directory


def may_be_secret(hidden: Any) -> bool:
    """A class also hides what is merely long, such as messages, or internal, such as a label."""
    return not (isinstance(hidden, dict | list) or _PLAIN_LABEL.fullmatch(str(hidden)))


def is_worth_hunting(value: str) -> bool:
    """Whether to mask it wherever it is echoed: "1234" and "password" turn up by chance."""
    return len(value) >= _SHORTEST_ECHO and not _NAME.fullmatch(value)


def in_text(text: str, is_chosen: Callable[[str], bool]) -> Iterator[re.Match[str]]:
    """Each as the group `value` of a match, in an address, a key, JSON, a `repr` or `a=b`."""
    for shape in _SHAPES:
        yield from shape.finditer(text)
    for label in _LABEL.finditer(text):
        if names_password(name := label["name"]) or is_chosen(name):
            unquoted = _NUMBER if label["quote"] else _BARE
            found = _QUOTED.match(text, label.end()) or unquoted.match(text, label.end())
            if found and found["value"] and (is_chosen(name) or is_password(name, found["value"])):
                yield found


def without(matches: list[re.Match[str]], text: str, mask: str) -> str:
    """The text with a mask for each match that `in_text` found."""
    kept, done = [], 0
    for found in sorted(matches, key=lambda each: each.start("value")):
        start, end = found.span("value")
        if start >= done:
            # A number gets its name's quotes, so that JSON stays JSON.
            name_end = found.re is _NUMBER and re.search(rf"({_QUOTE}) ?[:=] ?\Z", text[done:start])
            quote = name_end[1] if name_end else ""
            kept += [text[done:start], quote, mask, quote]
        done = max(done, end)
    return "".join([*kept, text[done:]])
