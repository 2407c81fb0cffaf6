"""Cutting two versions of a text into the lines and sentences that can be changed one by one.

This module is pure. The result is a list of pieces, which `render` turns into the text of any mix.
With no edit chosen that is exactly the old text, and with all of them exactly the new.
"""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import product, zip_longest
from typing import TypeVar

from ageval.core.sequences import LongSequenceMatcher
from ageval.core.text import split_sentences

T = TypeVar("T")

MIN_SIMILARITY = 0.5  # for a file to count as renamed, or a line or sentence as rewritten
MAX_PAIRS = 2500  # of an old and a new line; beyond that, lines are paired in their order

_PROSE_SUFFIXES = (".md", ".txt", ".rst", ".prompt", ".j2", ".jinja", ".jinja2")
_MANY_LINES = 500  # beyond which difflib may skip very common lines, to stay fast
_MANY_TOKENS = 400  # beyond which two texts are compared without regard to their order
_WRAP_WIDTH = 50  # characters beyond which a line may have been broken only for its width
_MAX_SUFFIX_LENGTH = 200  # characters

_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_WORD = re.compile(r"\w+")
_TOKEN = re.compile(r"\w+|\S")
# What surrounds a line's sentences: a quote in code, the mark of a comment or a list, a newline.
_LINE_PREFIX = re.compile(
    r"""\s*(?:[\w\s.\[\]"']{0,80}?[=:(]\s*\(?[rfb]?["']+|[rfb]?["']+|#+ |// |[-*] |\d+\. )?"""
)
_LINE_SUFFIX = re.compile(r"""(?:\\n| )*(?:["']+[),;\]}]*)?\s*\Z""")
_SENTENCE_ENDINGS = (".", "!", "?", "。")
_SETTING_NAME = re.compile(r"""\s*["']?[\w.-]+["']?\s*[:=]""")
_OPERATOR_ENDINGS = (" .", " ?", " !")


@dataclass(frozen=True, eq=False)
class Edit:
    """A changed line or sentence, or a file that was added, deleted, renamed or replaced.

    Edits compare by identity, since two of them may read the same.
    """

    file: str  # from the top of the repository
    line: int  # in the new version; for a removal, the line that follows it
    old: str
    new: str
    hunk: int = -1  # a number that it shares with its neighbours; -1 for a whole file
    kind: str = "text"  # or added, deleted, renamed, replaced
    old_file: str = ""  # where the old text is, which differs if a file or a function has moved
    old_line: int = 1
    definition: str = ""  # the name of the Python function, class or constant that it is in
    statement: int = 0  # a number that the edits of one Python statement share; else 0
    is_sentence: bool = False  # it is only a part of its line
    is_cosmetic: bool = False  # it leaves a program's syntax tree as it was
    is_renaming: bool = False  # it only replaces a word, as other edits do elsewhere
    is_indent: bool = False  # it moves a statement into a block, or out of one

    @property
    def end_line(self) -> int:
        """The last line of its new text."""
        return self.line + self.new.count("\n")

    @property
    def swaps_sentences(self) -> bool:
        """Whether it puts a sentence in the place of one that has little to do with it."""
        is_prose = all(text.endswith(_SENTENCE_ENDINGS) for text in (self.old, self.new))
        return is_prose and similarity(self.old, self.new) < MIN_SIMILARITY

    @cached_property
    def addition(self) -> "Edit":
        """The half of it that adds the new text. A mix with only that keeps the old text too."""
        return replace(self, old="")


@dataclass(frozen=True)
class Alternative:
    """A stretch of text that reads `new` where its edit is applied, and `old` elsewhere."""

    edit: Edit
    old: "Piece"
    new: "Piece"


@dataclass(frozen=True)
class _Sentences:
    """The sentences of a line. If it came or went, what surrounds them stays while any does."""

    prefix: str
    pieces: list["Piece"]
    suffix: str
    old: Sequence[str]
    new: Sequence[str]
    is_in_both: bool

    def joined(self, sentences: list[str]) -> str:
        """Return the line with some of its sentences, and with a space between any two."""
        sentences = list(filter(None, sentences))
        if not sentences and not self.is_in_both:
            return ""
        text = "".join(sentences)
        if sentences and text not in ("".join(self.old), "".join(self.new)):
            openers = {*self.old[:1], *self.new[:1]}
            first, *others = sentences
            text = first if first in openers else first.lstrip(" ")
            for sentence in others:
                is_glued = sentence in openers and text[-1:].isascii() and sentence[:1].strip()
                text += f" {sentence}" if is_glued else sentence
        return self.prefix + text + self.suffix


@dataclass(frozen=True)
class _TextLines:
    """The lines of a text. A line that lacks its newline gets one if a mix puts another next."""

    pieces: list["Piece"]
    newline: str

    def joined(self, lines: list[str]) -> str:
        lines = list(filter(None, lines))
        ended = [line if line.endswith("\n") else line + self.newline for line in lines[:-1]]
        return "".join(ended + lines[-1:])


@dataclass(frozen=True)
class Trimmed:
    """A text without some ending, such as the newline that a file's last line lacks."""

    text: "Piece"
    ending: "Piece"


# A part of a text that has two versions. A plain string is the same in both.
Piece = str | Alternative | _Sentences | _TextLines | Trimmed | list["Piece"]


def render(piece: Piece, chosen: Collection[Edit]) -> str:
    """Return the old text with the chosen edits applied."""
    if isinstance(piece, str):
        return piece
    if isinstance(piece, Alternative):
        if piece.edit in chosen:
            return render(piece.new, chosen)
        old = render(piece.old, chosen)
        if piece.edit.addition not in chosen:
            return old
        new = render(piece.new, chosen)
        return old + new if old.endswith("\n") or new[:1].isspace() else f"{old} {new}"
    if isinstance(piece, _Sentences | _TextLines):
        return piece.joined([render(part, chosen) for part in piece.pieces])
    if isinstance(piece, Trimmed):
        return render(piece.text, chosen).removesuffix(render(piece.ending, chosen))
    return "".join(render(part, chosen) for part in piece)


def edits_in(piece: Piece) -> list[Edit]:
    """Return the edits that bear on a text, each once and in order."""

    def walk(piece: Piece) -> Iterator[Edit]:
        if isinstance(piece, Alternative):
            yield piece.edit
            yield from walk([piece.old, piece.new])
        elif isinstance(piece, _Sentences | _TextLines):
            yield from walk(piece.pieces)
        elif isinstance(piece, Trimmed):
            yield from walk([piece.text, piece.ending])
        elif isinstance(piece, list):
            for part in piece:
                yield from walk(part)

    return list(dict.fromkeys(walk(piece)))


def cut_text(old: str, new: str, start: Edit) -> Piece:
    """Cut two versions of a text. Each edit is a copy of `start`, which says where they begin."""
    pieces = _TextCutter(start).cut(split_lines(old), split_lines(new))
    if all(text.endswith("\n") for text in (old, new) if text):
        return pieces
    return _TextLines(pieces, "\r\n" if "\r\n" in old + new else "\n")


class _TextCutter:
    """Goes through two versions of a text once, and counts the lines that it has passed."""

    def __init__(self, start: Edit) -> None:
        self._place = start  # of the next edit

    def cut(self, old_lines: list[str], new_lines: list[str]) -> list[Piece]:
        pieces: list[Piece] = []
        for is_equal, old, new in align(old_lines, new_lines):
            if is_equal:
                pieces.append(self._pass_over("".join(old), "".join(new)))
                continue
            if not self._place.statement:  # all the edits of a statement share one hunk
                self._place = replace(self._place, hunk=self._place.hunk + 1)
            if self._place.file.endswith(_PROSE_SUFFIXES) and len(old) > 1 and len(new) > 1:
                old, new = _join_paragraphs(old), _join_paragraphs(new)
            for old_line, new_line in _pair_texts(old, new):
                pieces.append(self._cut_line(old_line, new_line))
                self._pass_over(old_line, new_line)
        return pieces

    def _pass_over(self, old: str, new: str) -> str:
        line, old_line = self._place.line + new.count("\n"), self._place.old_line + old.count("\n")
        self._place = replace(self._place, line=line, old_line=old_line)
        return new

    def _cut_line(self, old: str, new: str) -> Piece:
        """Make one edit of a changed line, or one of each changed sentence if it has several."""
        if old == new:
            return old
        prefix, old_sentences, suffix = _split_line(old)
        new_prefix, new_sentences, new_suffix = _split_line(new)
        if not old:
            prefix, suffix = new_prefix, new_suffix
        elif new and (prefix, suffix) != (new_prefix, new_suffix):
            # What surrounds the sentences has changed too, so it must be part of their edits.
            prefix = suffix = ""
            old_sentences, new_sentences = editable_sentences(old), editable_sentences(new)

        if len(old_sentences) < 2 and len(new_sentences) < 2:
            return Alternative(replace(self._place, old=old.strip(), new=new.strip()), old, new)
        pieces = self._cut_sentences(old_sentences, new_sentences)
        return _Sentences(prefix, pieces, suffix, old_sentences, new_sentences, bool(old and new))

    def _cut_sentences(self, old_sentences: list[str], new_sentences: list[str]) -> list[Piece]:
        """Make an edit of each sentence whose words changed. Spacing goes with the nearest edit."""
        pairs = _pair_texts(old_sentences, new_sentences)
        edit_at = {}
        lines_passed = 0
        for position, (old, new) in enumerate(pairs):
            if old.split() != new.split():
                leading_space = new.removesuffix(new.lstrip())
                line_offset = lines_passed + leading_space.count("\n")
                edit_at[position] = self._sentence_edit(old, new, line_offset)
            lines_passed += new.count("\n")
        if not edit_at:  # only the spacing differs
            old, new = "".join(old_sentences), "".join(new_sentences)
            return [Alternative(self._sentence_edit(old, new), old, new)]

        pieces: list[Piece] = []
        for position, (old, new) in enumerate(pairs):
            if old == new:
                pieces.append(old)
            else:
                _, nearest = min((abs(edited - position), edited) for edited in edit_at)
                pieces.append(Alternative(edit_at[nearest], old, new))
        return pieces

    def _sentence_edit(self, old: str, new: str, line_offset: int = 0) -> Edit:
        line = self._place.line + line_offset
        return replace(self._place, line=line, old=old.strip(), new=new.strip(), is_sentence=True)


# Lines, sentences and words


def split_lines(text: str) -> list[str]:
    """Split a text after each newline, and nowhere else, as git does."""
    return _LINE.findall(text)


@lru_cache(maxsize=4096)
def tokens(text: str) -> tuple[str, ...]:
    """Return a text's words and marks, in order."""
    return tuple(_TOKEN.findall(text))


def words(text: str) -> set[str]:
    return set(_WORD.findall(text))


def is_unbalanced(edit: Edit) -> bool:
    """Return whether an edit opens or closes a bracket or a string that goes on elsewhere."""

    def depths(text: str) -> tuple[int, int]:
        brackets = sum(map(text.count, "([{")) - sum(map(text.count, ")]}"))
        return brackets, (text.count('"""') + text.count("'''")) % 2

    return depths(edit.old) != depths(edit.new)


def editable_sentences(text: str) -> list[str]:
    """Split a text into the sentences that may each be an edit. Joined, they give back the text.

    The text may be code, where a mark that stands alone ends no sentence: `from . import tools`.
    """
    sentences: list[str] = []
    for sentence in split_sentences(text, join_wrapped=True, leading_space=True):
        if sentences and sentences[-1].endswith(_OPERATOR_ENDINGS):
            sentences[-1] += sentence
        else:
            sentences.append(sentence)
    return sentences


def _split_line(line: str) -> tuple[str, list[str], str]:
    """Return what comes before a line's sentences, the sentences, and what comes after them."""
    prefix = _LINE_PREFIX.match(line)
    start = prefix.end() if prefix else 0
    suffix = _LINE_SUFFIX.search(line, max(start, len(line) - _MAX_SUFFIX_LENGTH))
    stop = suffix.start() if suffix else len(line)
    return line[:start], editable_sentences(line[start:stop]), line[stop:]


def _join_paragraphs(lines: Sequence[str]) -> list[str]:
    """Return each paragraph as one string, so that wrapping it anew tears none of its sentences."""
    paragraphs: list[str] = []
    previous = ""
    for line in lines:
        starts_with_word = line[:1].isalnum() and not re.match(r"\d+\. ", line)
        if len(previous) > _WRAP_WIDTH and starts_with_word:
            paragraphs[-1] += line
        else:
            paragraphs.append(line)
        previous = line
    return paragraphs


# Which part of the old version became which of the new


def align(
    old: Sequence[T], new: Sequence[T], key: Callable[[T], str] = str
) -> Iterator[tuple[bool, Sequence[T], Sequence[T]]]:
    """Yield the stretches of two sequences side by side, with whether their keys are equal."""
    old_keys, new_keys = [key(item) for item in old], [key(item) for item in new]
    matcher = LongSequenceMatcher(old_keys, new_keys, autojunk=len(new) > _MANY_LINES)
    for tag, old_start, old_stop, new_start, new_stop in matcher.get_opcodes():
        yield tag == "equal", old[old_start:old_stop], new[new_start:new_stop]


def similarity(old: str, new: str) -> float:
    """Return the share of their tokens that two texts have in common, from 0 to 1."""
    old_tokens, new_tokens = tokens(old), tokens(new)
    matcher = LongSequenceMatcher(old_tokens, new_tokens)
    at_most = matcher.quick_ratio()
    if at_most < MIN_SIMILARITY or len(old_tokens) + len(new_tokens) > _MANY_TOKENS:
        return at_most
    return matcher.ratio()


def pair_up(
    old: Sequence[T],
    new: Sequence[T],
    likeness: Callable[[T, T], float],
    pair_unlike: bool = True,
) -> list[tuple[T | None, T | None]]:
    """Pair each old item with the one that it became, keeping their order.

    One that was added or removed is paired with None. With `pair_unlike`, where as many items came
    as went between two similar pairs, each is taken to have been rewritten.
    """
    pairs: list[tuple[T | None, T | None]] = []

    def add_unlike(removed: Sequence[T], added: Sequence[T]) -> None:
        if pair_unlike and (len(removed) == len(added) or len(removed) * len(added) > MAX_PAIRS):
            pairs.extend(zip_longest(removed, added))
        else:
            pairs.extend((item, None) for item in removed)
            pairs.extend((None, item) for item in added)

    old_start = new_start = 0
    for old_index, new_index in sorted(_match_similar(old, new, likeness)):
        add_unlike(old[old_start:old_index], new[new_start:new_index])
        pairs.append((old[old_index], new[new_index]))
        old_start, new_start = old_index + 1, new_index + 1
    add_unlike(old[old_start:], new[new_start:])
    return pairs


def _pair_texts(old: Sequence[str], new: Sequence[str]) -> list[tuple[str, str]]:
    return [(before or "", after or "") for before, after in pair_up(old, new, _likeness)]


def _likeness(old: str, new: str) -> float:
    """Return two texts' similarity, or more if both set one name, which a mix must set once."""
    old_name, new_name = _SETTING_NAME.match(old), _SETTING_NAME.match(new)
    if old_name and new_name and old_name[0] == new_name[0]:
        return 1 + similarity(old, new)
    return similarity(old, new)


def _match_similar(
    old: Sequence[T], new: Sequence[T], likeness: Callable[[T, T], float]
) -> list[tuple[int, int]]:
    """Return the indexes of pairs of similar items, such that no two pairs cross."""
    if len(old) * len(new) > MAX_PAIRS:
        return []
    candidates = []
    for old_index, new_index in product(range(len(old)), range(len(new))):
        score = likeness(old[old_index], new[new_index])
        if score >= MIN_SIMILARITY:
            candidates.append((-score, abs(old_index - new_index), old_index, new_index))

    matches: list[tuple[int, int]] = []
    for _, _, old_index, new_index in sorted(candidates):  # the most similar, then the nearest
        if all(_keeps_order((old_index, new_index), match) for match in matches):
            matches.append((old_index, new_index))
    return matches


def _keeps_order(pair: tuple[int, int], other: tuple[int, int]) -> bool:
    """Return whether one pair of indexes lies wholly before or wholly after another."""
    is_before = pair[0] < other[0] and pair[1] < other[1]
    is_after = pair[0] > other[0] and pair[1] > other[1]
    return is_before or is_after
