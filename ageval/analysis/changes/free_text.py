"""Telling a value that means one thing from one that a model may put in other words."""

import re
from typing import Any

from ageval.analysis.changes.parts import leaves

_FREE_NAME = re.compile(
    r"(?:^|[._])(?:q|query|queries|search|keywords?|terms?|question|reason|reasoning|rationale"
    r"|thoughts?|explanation|message|text|body|content|notes?|comment|summary|description"
    r"|subject|title|topic|prompt|task|request|answer|response|feedback|details)(?:\.\d+)?$",
    re.IGNORECASE,
)
_UNSPACED_SCRIPT = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]{4}")
_LONGEST_NAME = 3  # words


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
