"""The sentences of a model's instructions, and the instructions without one of them."""

import re
from collections.abc import Iterator
from itertools import pairwise

from ageval.analysis.changes.masks import alike

_BULLET = r"[ \t]*(?:[-*+•]|\d+[.)])[ \t]+"
_TAG = r"[ \t]*</?[\w -]+>[ \t]*"
_BREAK = re.compile(
    rf"^{_BULLET}|^{_TAG}$"
    r"|(?<=[.!?])(?<!e\.g\.)(?<!i\.e\.)(?<!\bvs\.)(?<!\b[MD]r\.)(?<!\bM[r]s\.)[ \t]+"
    r"|(?<=[.!?][\"')\]])[ \t]+(?![a-z])|(?<=[。！？])|\n",
    re.MULTILINE,
)
_WRAPPED = 50  # characters from which a line may have been broken only for its width
_TITLE = re.compile(r"#+ \S+( \S+){0,3}(?<![.!?])|(\S+ ){0,3}\S+:")


def sentences(text: str) -> list[str]:
    """Each on one line. A short title instructs nothing, and is none."""
    found = (" ".join(text[start:stop].split()) for start, stop in _spans(text))
    return [each for each in found if re.search(r"\w", each) and not _TITLE.fullmatch(each)]


def without(text: str, sentence: str) -> str:
    """A mask in the sentence stands for any filling."""
    for start, stop in reversed(list(_spans(text))):
        if alike(sentence, " ".join(text[start:stop].split())):
            text = text[:start] + text[stop:].lstrip(" ")
    return text


def _spans(text: str) -> Iterator[tuple[int, int]]:
    breaks = [each.span() for each in _BREAK.finditer(text) if not _is_wrap(each)]
    for (_, start), (stop, _) in pairwise([(0, 0), *breaks, (len(text), 0)]):
        if text[start:stop].strip():
            yield start, stop


def _is_wrap(found: re.Match[str]) -> bool:
    """Whether it is only the end of a line, in a sentence that goes on."""
    if found[0] != "\n":
        return False
    text, at = found.string, found.start()
    line = text[text.rfind("\n", 0, at) + 1 : at].strip()
    following = text[at + 1 : at + 40].partition("\n")[0]
    ends = not line or line.startswith("#") or re.search(r"[.!?:>。！？][\"')\]]?$", line)
    begins = not following.strip() or re.match(rf"{_BULLET}|\s*[#<]", following)
    is_item = re.match(_BULLET, line) and not following[:1].isspace()
    goes_on = following.lstrip()[:1].islower() or (len(line) >= _WRAPPED and not is_item)
    return goes_on and not (ends or begins)
