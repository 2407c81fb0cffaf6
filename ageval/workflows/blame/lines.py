"""Two versions of a text, cut into the lines and sentences that can be mixed. It is pure."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from itertools import zip_longest

_SENTENCE_END = re.compile(
    r"(?<=[^\d\s][.!?])(?=\s+\S)|(?<=\d[.!?])(?=\s+[A-Z])|(?<=[。！？])(?=\w)"
)
# What holds a line's sentences: a quote in code, the mark of a comment or a list, the line's end.
_HEAD = re.compile(
    r"""\s*(?:[\w\s.\[\]"']{0,80}?[=:(]\s*\(?[rfb]?["']+|[rfb]?["']+|#+ |// |[-*] |\d+\. )?"""
)
_TAIL = re.compile(r"""(?:\\n| )*(?:["']+[),;\]}]*)?\s*\Z""")
_ALIKE = 0.5
_MOST_PAIRS = 2500  # in one hunk; beyond that, lines are paired in their order


@dataclass(eq=False)
class Choice:
    """A stretch of text that differs between the versions."""

    old: str
    new: str
    line: int  # in the new version; of a removal, the line that follows
    hunk: int


@dataclass
class Line:
    """One line of either version, or of both."""

    # Text that both have, or a choice, or spacing that goes with a choice: (it, old, new).
    pieces: list[str | tuple[Choice, str, str]] = field(default_factory=list)
    # Around the sentences of a line that only one version has. They stay while any of those does.
    frame: tuple[str, str] = ("", "")

    def mixed(self, is_new: Callable[[Choice], bool]) -> str:
        text = "".join(
            p if isinstance(p, str) else p[2] if is_new(p[0]) else p[1] for p in self.pieces
        )
        return text and self.frame[0] + text + self.frame[1]


class Cut:
    """The lines of two texts, and the choices among them."""

    def __init__(self, old: str, new: str, is_prose: bool = False) -> None:
        self.lines: list[Line] = []
        self.choices: list[Choice] = []
        before, after = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (old, new))
        matcher = SequenceMatcher(None, before, after, autojunk=len(after) > 5000)
        for self._hunk, (tag, a, b, c, d) in enumerate(matcher.get_opcodes()):
            self._line = c + 1
            if tag == "equal":
                self.lines.append(Line(["".join(before[a:b])]))
                continue
            join = _unwrapped if is_prose and min(b - a, d - c) > 1 else list
            for one, other in _paired(join(before[a:b]), join(after[c:d])):
                self._add(one, other)
                self._line += other.count("\n")

    def mixed(self, is_new: Callable[[Choice], bool]) -> str:
        return "".join(line.mixed(is_new) for line in self.lines)

    def _choice(self, old: str, new: str, lines_before: int = 0) -> tuple[Choice, str, str]:
        self.choices.append(Choice(old, new, self._line + lines_before, self._hunk))
        return self.choices[-1], old, new

    def _add(self, old: str, new: str) -> None:
        (head, before, tail), (new_head, after, new_tail) = _sentences(old), _sentences(new)
        if old and new and (head, tail) != (new_head, new_tail):
            head, tail, before, after = "", "", split_sentences(old), split_sentences(new)
        if old == new or max(len(before), len(after)) < 2:
            self.lines.append(Line([old if old == new else self._choice(old, new)]))
        elif old and new:
            self.lines.append(Line([head, *self._by_sentence(before, after), tail]))
        else:
            frame = (head, tail) if old else (new_head, new_tail)
            self.lines.append(Line([*self._by_sentence(before, after)], frame))

    def _by_sentence(self, old: list[str], new: list[str]) -> list[str | tuple[Choice, str, str]]:
        pairs, choices, seen = _paired(old, new), {}, 0
        for place, (one, other) in enumerate(pairs):
            if one.split() != other.split():
                start = seen + other[: len(other) - len(other.lstrip())].count("\n")
                choices[place] = self._choice(one, other, start)[0]
            seen += other.count("\n")
        if not choices:  # only the spacing differs
            return [self._choice("".join(old), "".join(new))]
        nearest = (choices[min(choices, key=lambda n: abs(n - p))] for p in range(len(pairs)))
        return [a if a == b else (each, a, b) for each, (a, b) in zip(nearest, pairs, strict=True)]


def _sentences(line: str) -> tuple[str, list[str], str]:
    head = match[0] if (match := _HEAD.match(line)) else ""
    tail = match[0] if (match := _TAIL.search(line, max(len(head), len(line) - 200))) else ""
    return head, split_sentences(line[len(head) : len(line) - len(tail)]), tail


def split_sentences(text: str) -> list[str]:
    return list(filter(None, _SENTENCE_END.split(text)))


def _unwrapped(lines: Sequence[str]) -> list[str]:
    """Each paragraph as one line, or wrapping it anew would tear its sentences."""
    joined: list[str] = []
    for last, line in zip(["", *lines], lines, strict=False):
        goes_on = len(last) > 50 and line[:1].isalnum() and not re.match(r"\d+\. ", line)
        joined += [joined.pop() + line] if goes_on else [line]
    return joined


def _paired(old: Sequence[str], new: Sequence[str]) -> list[tuple[str, str]]:
    """In order, each with the one that it became, or with "". The most alike are paired first."""
    pairs: list[tuple[str, str]] = []
    done = (0, 0)
    for i, j in [*sorted(_anchors(old, new)), (len(old), len(new))]:
        pairs += _in_order(old[done[0] : i], new[done[1] : j])
        pairs += zip(old[i : i + 1], new[j : j + 1], strict=True)
        done = (i + 1, j + 1)
    return pairs


def _anchors(old: Sequence[str], new: Sequence[str]) -> list[tuple[int, int]]:
    if len(old) * len(new) > _MOST_PAIRS:
        return []
    before, after = ([re.findall(r"\w+|\S", each) for each in side] for side in (old, new))
    scores = (
        (-SequenceMatcher(None, one, other).ratio(), abs(i - j), i, j)
        for i, one in enumerate(before)
        for j, other in enumerate(after)
    )
    anchors: list[tuple[int, int]] = []
    for score, _, i, j in sorted(scores):
        if -score >= _ALIKE and all((i - a) * (j - b) > 0 for a, b in anchors):
            anchors.append((i, j))
    return anchors


def _in_order(old: Sequence[str], new: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Where as many came as went, each was rewritten. Otherwise they are edits of their own."""
    if len(old) == len(new) or len(old) * len(new) > _MOST_PAIRS:
        return zip_longest(old, new, fillvalue="")
    return iter([*((each, "") for each in old), *(("", each) for each in new)])
