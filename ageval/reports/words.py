"""How the texts of an output changed, word by word."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any

from ageval.core.answers import find_answer
from ageval.core.records import Attempt

Piece = tuple[str, str]  # kept (=), removed (-) or added (+), and its text
# Comparing is quadratic at worst, so words are compared only inside the sentences that differ.
_SENTENCES = re.compile(r".*?(?:[.!?。！？]\s|\n|\Z)", re.DOTALL)
_WORDS = re.compile(r"\w+\s*|\s+|[^\w\s]\s*")
_MOST_PAIRS = 4_000_000  # of words, up to which common ones are matched too
_CONTEXT = 200  # characters that are kept on each side of a change


def word_diffs(old: Attempt, new: Attempt) -> list[tuple[str, list[Piece]]]:
    """For the answer, and for each other key that holds more than a word."""
    before, after = _texts(old), _texts(new)
    return [
        (key, list(_pieces(before[key], text)))
        for key, text in after.items()
        if before.get(key, text) != text and (key == "answer" or " " in text + before[key])
    ]


def _texts(attempt: Attempt) -> dict[str, str]:
    # A baseline has no output, but its checks hold what they read.
    read = {score.key or "answer": score.actual for score in attempt.scores}
    answer = find_answer(attempt.output) if attempt.output is not None else None
    fields = {key: text for key, text in _fields(attempt.output) if text != answer}
    texts = (read if attempt.output is None else {"answer": answer}) | fields
    return {key: text for key, text in texts.items() if isinstance(text, str)}


def _fields(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    for key, item in value.items() if isinstance(value, dict) else ():
        yield from (
            _fields(item, f"{path}{key}.") if isinstance(item, dict) else [(path + key, item)]
        )


def _pieces(old: str, new: str) -> Iterator[Piece]:
    for kept, removed, added in _stretches(_SENTENCES.findall(old), _SENTENCES.findall(new)):
        words = _stretches(_WORDS.findall(removed), _WORDS.findall(added))
        for same, gone, come in [(kept, "", "")] if kept else words:
            space = " " if gone.endswith(" ") and come.endswith(" ") else ""
            pieces = ("-", gone.removesuffix(space)), ("+", come.removesuffix(space))
            yield from (each for each in (*pieces, ("=", _shortened(same) + space)) if each[1])


def _stretches(old: list[str], new: list[str]) -> Iterator[tuple[str, str, str]]:
    """What is kept, or else what is removed and what is added."""
    start = _shared(old, new)
    end = _shared(old[start:][::-1], new[start:][::-1])
    yield "".join(old[:start]), "", ""
    one, other = old[start : len(old) - end], new[start : len(new) - end]
    matcher = SequenceMatcher(None, one, other, autojunk=len(one) * len(other) > _MOST_PAIRS)
    for tag, a, b, c, d in matcher.get_opcodes():
        removed, added = "".join(one[a:b]), "".join(other[c:d])
        yield (added, "", "") if tag == "equal" else ("", removed, added)
    yield "".join(old[len(old) - end :]), "", ""


def _shared(old: list[str], new: list[str]) -> int:
    differing = (at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    return next(differing, min(len(old), len(new)))


def _shortened(text: str) -> str:
    return text if len(text) < 3 * _CONTEXT else f"{text[:_CONTEXT]} … {text[-_CONTEXT:]}"
