"""The parts in which two values differ: fields of data, sentences of text."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import product
from typing import Any

from ageval.analysis.changes.masks import alike, as_text, is_abridged
from ageval.core.text import normalized_sentences
from ageval.core.values import MISSING
from ageval.core.volatile import mask_random_ids

LONGEST = 300  # characters of a value in a change
_LEAD = 40  # of them before the difference
_MOST_PAIRS = 900  # of sentences that are compared in one edited passage

Field = tuple[str, Any, Any]  # its dotted path, and its value on each side or `MISSING`


def differing_fields(old: Any, new: Any, path: str = "") -> Iterator[Field]:
    if isinstance(old, dict) and isinstance(new, dict):
        keys = list(old | new)
        pairs = [(old.get(key, MISSING), new.get(key, MISSING)) for key in keys]
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        keys, pairs = list(range(len(old))), list(zip(old, new, strict=True))
    else:
        if MISSING in (old, new) or not alike(old, new):
            yield path, old, new
        return
    for key, pair in zip(keys, pairs, strict=True):
        yield from differing_fields(*pair, f"{path}.{key}" if path else str(key))


def shown(fields: list[Field]) -> tuple[Any, Any]:
    """Each side's values by their paths, or the value itself where it has no fields."""
    cut = {path: excerpts(old, new) for path, old, new in fields[:8]}
    if "" in cut:
        old, new = (None if each is MISSING else each for each in cut[""])
        return old, new
    old, new = (
        {path: pair[side] for path, pair in cut.items() if pair[side] is not MISSING}
        for side in (0, 1)
    )
    return old, new


def excerpts(old: Any, new: Any) -> tuple[Any, Any]:
    """Two values, each cut to the surroundings of their first difference if it is long."""
    texts = ["" if each is MISSING else as_text(each) for each in (old, new)]
    if max(map(len, texts)) <= LONGEST:
        return old, new
    start = max(0, shared_length(*texts) - _LEAD)
    before, after = (
        value if not start and len(text) <= LONGEST else _window(text, start)
        for value, text in zip((old, new), texts, strict=True)
    )
    return before, after


def shared_length(one: str, other: str) -> int:
    """Of the beginning that two texts have in common."""
    differing = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def _window(text: str, start: int) -> str:
    stop = start + LONGEST - 2
    return "…" * (start > 0) + text[start:stop] + "…" * (stop < len(text))


@lru_cache(maxsize=256)
def edits(old: str, new: str) -> list[tuple[str, str]]:
    """The sentences that were replaced, lost or gained, in runs. A random id is no edit."""
    before, after = normalized_sentences(old), normalized_sentences(new)
    matcher = SequenceMatcher(None, [*map(mask_random_ids, before)], [*map(mask_random_ids, after)])
    runs = (run for tag, *run in matcher.get_opcodes() if tag != "equal")
    found = (pair for i, j, k, m in runs for pair in _paired(before[i:j], after[k:m]))
    return [pair for pair in found if not alike(*map(mask_random_ids, pair))]


def _paired(old: list[str], new: list[str]) -> list[tuple[str, str]]:
    """Each sentence with its rewording, so that one which was lost among them stands alone."""
    if len(old) == len(new):
        return list(zip(old, new, strict=True))
    if old and new and len(old) * len(new) <= _MOST_PAIRS:
        places = product(range(len(old)), range(len(new)))
        likeness, i, k = max((_likeness(old[i], new[k]), i, k) for i, k in places)
        if likeness >= 0.3:
            rest = _paired(old[i + 1 :], new[k + 1 :])
            return [*_paired(old[:i], new[:k]), (old[i], new[k]), *rest]
    return [(" ".join(old), " ".join(new))]


def _likeness(one: str, other: str) -> float:
    words, other_words = (re.findall(r"\w+|#", each) for each in (one, other))
    return SequenceMatcher(None, words, other_words).ratio()


def differing_text(old: Any, new: Any) -> tuple[Any, Any]:
    """Of two texts, only the sentences that differ. Other values stay whole."""
    is_text = all(isinstance(each, str) and not is_abridged(each) for each in (old, new))
    if not (is_text and (found := edits(old, new))):
        return old, new
    before, after = (" ".join(filter(None, side)) for side in zip(*found, strict=True))
    return before, after
