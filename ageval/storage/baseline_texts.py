"""Long texts as their passages, so that a template filled for many cases is written once."""

import re
from collections.abc import Mapping
from typing import Any

from ageval.core.values import digest

_LONG = 200  # characters of a text that is worth splitting, and of a line
_SHORT = 30  # of a passage that costs less in place than by name
_SENTENCE_END = re.compile(r"(?<=[.!?] )")


def packed(text: str, passages: dict[str, Any]) -> str | list[str]:
    """A list of short passages and the `#digest`s of the others, which go into `passages`."""
    if len(text) <= _LONG:
        return text
    parts = []
    for line in text.splitlines(keepends=True):
        for passage in filter(None, _SENTENCE_END.split(line) if len(line) > _LONG else [line]):
            if len(passage) > _SHORT or passage.startswith("#"):
                passages[name := f"#{digest(passage.encode().hex())}"] = passage
                parts.append(name)
            else:
                parts.append(passage)
    return parts


def unpacked(text: str | list[str], passages: Mapping[str, Any]) -> str:
    if isinstance(text, str):
        return text
    return "".join(passages.get(part, "…") if part.startswith("#") else part for part in text)
