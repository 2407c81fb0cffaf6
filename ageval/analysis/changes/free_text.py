"""Telling a value that means one thing from one that a model may put in other words."""

import re
from collections.abc import Collection
from typing import Any

from ageval.analysis.changes.parts import leaves, parsed

_FREE_NAME = re.compile(
    r"(?:^|[._])(?:q|query|queries|search|keywords?|terms?|question|reason|reasoning|rationale"
    r"|thoughts?|explanation|message|text|body|content|notes?|comment|summary|description"
    r"|subject|title|topic|prompt|task|request|answer|response|feedback|details)(?:\.\d+)?$",
    re.IGNORECASE,
)
_UNSPACED_SCRIPT = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]{4}")
_LONGEST_NAME = 3  # words
_LONGEST_UNSPACED_NAME = 12  # characters


def _named(names: str) -> re.Pattern[str]:
    """Match a path that ends in one of the names, alone or as the last word of its key."""
    return re.compile(rf"(?:^|[._]|(?<=[a-z])(?=[A-Z]))(?i:{names})(?:\.\d+)*$")


_EXACT_NAME = _named(
    r"id|name|address\d?|street|city|path|url|date|time|status|to|cc|bcc|recipients?"
    "|command|cmd|sql|statement|code|script|expression"
)
_SQL = re.compile(
    r"\s*(select\s.+\sfrom|insert\s+into|update\s+\S+\s+set|delete\s+from"
    r"|(create|alter|drop|truncate)\s+(table|index|view|database))\s",
    re.IGNORECASE | re.DOTALL,
)
_TITLE_NAME = _named("title|topic")
_WORDING_NAME = _named(
    "message|msg|text|body|html|content|notes?|memo|remarks?|comments?|why|reason|justification"
    "|summary|description|subject|instructions?|caption|reply|issue|problem"
)


def without_free_text(arguments: Any) -> dict[str, Any]:
    """The arguments of a tool call that another attempt should repeat."""
    given = arguments if isinstance(arguments, dict) else {}
    return {name: value for name, value in given.items() if not is_free_text(name, value)}


def is_free_text(path: str, value: Any) -> bool:
    """Whether an argument reads as prose, or is named as prose is. A proper name is none."""
    texts = [leaf for leaf in leaves(value) if isinstance(leaf, str)]
    return bool(texts) and (bool(_FREE_NAME.search(path)) or any(map(_is_prose, texts)))


def _is_prose(text: str) -> bool:
    words = text.split()
    is_name = len(words) <= _LONGEST_NAME and not any(word[0].islower() for word in words)
    return (len(words) > 1 and not is_name) or bool(_UNSPACED_SCRIPT.search(text))


def is_wording(path: str, value: Any, choices: Collection[str] = ()) -> bool:
    """Return whether one value among an effect's arguments is free text, which may be reworded.

    This is stricter than `is_free_text`, because a wrong effect that passes costs more than a
    rerun. One word is never wording, whatever its argument is called. Nor is one of the `choices`
    that the tool's schema enumerates, a short phrase, a proper name, an address or code.
    """
    if not isinstance(value, str) or value in choices:
        return False
    words = value.split()
    is_unspaced = bool(_UNSPACED_SCRIPT.search(value))
    if (len(words) < 2 and not is_unspaced) or _EXACT_NAME.search(path):
        return False
    if _SQL.match(value) or parsed(value) is not value:
        return False
    in_lower_case = sum(_is_lower_case_word(word) for word in words)
    is_proper_name = not is_unspaced and 2 * in_lower_case < len(words)
    if is_title(path):
        return not is_proper_name
    if is_named_as_prose(path):
        return True
    if is_unspaced:
        return len(value) > _LONGEST_UNSPACED_NAME
    is_sentence = value.rstrip().endswith((".", "!", "?")) and in_lower_case > 0
    return is_sentence or (len(words) > _LONGEST_NAME and not is_proper_name)


def is_named_as_prose(path: str) -> bool:
    """Return whether an argument's name says that it takes free text, and not a name or a title."""
    if _EXACT_NAME.search(path) or is_title(path):
        return False
    return bool(_FREE_NAME.search(path) or _WORDING_NAME.search(path))


def is_title(path: str) -> bool:
    """Return whether an argument is a title, which a model may either copy or make up."""
    return bool(_TITLE_NAME.search(path))


def _is_lower_case_word(word: str) -> bool:
    return word[0].isalpha() and not word[0].isupper() and "@" not in word
