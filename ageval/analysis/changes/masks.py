"""What two records of the same behaviour need not share: clocks, random ids, and cut-out parts."""

import re
from typing import Any

from ageval.core.redaction import MASK
from ageval.core.values import canonical_json, digest
from ageval.core.volatile import NOW, mask_random_ids

_UNKNOWN = re.compile(f"{NOW}|{re.escape(MASK)}")
_ABRIDGED = re.compile(r"… #([0-9a-f]{8})\Z")


def abridged(value: Any, limit: int) -> Any:
    """A long value as its beginning and a digest, which still tells whether it changes."""
    text = as_text(value)
    if len(text) <= limit + 12 or is_abridged(value):
        return value
    return f"{text[:limit]}… #{_digest_of(value)}"


def is_abridged(value: Any) -> bool:
    return isinstance(value, str) and bool(_ABRIDGED.search(value[-12:]))


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else canonical_json(value)


def _digest_of(value: Any) -> str:
    return str(value[-8:]) if is_abridged(value) else digest(mask_random_ids(as_text(value)), 4)


def alike(old: Any, new: Any) -> bool:
    """Whether two values may be the same one, for all that their masks and cuts let us see."""
    if old == new:
        return isinstance(old, bool) == isinstance(new, bool)
    if is_abridged(old) or is_abridged(new):
        return _digest_of(old) == _digest_of(new)
    if not (isinstance(old, str) or isinstance(new, str)):
        return False
    fewer, more = sorted((_UNKNOWN.split(as_text(each)) for each in (old, new)), key=len)
    return len(more) > len(fewer) and _fits(more, MASK.join(fewer))


def _fits(pieces: list[str], text: str) -> bool:
    """Whether the text is those pieces, with anything between them."""
    first, *middle, last = pieces
    at = len(first)
    for piece in middle:
        if (at := text.find(piece, at)) < 0:
            return False
        at += len(piece)
    return text.startswith(first) and text[at:].endswith(last)
