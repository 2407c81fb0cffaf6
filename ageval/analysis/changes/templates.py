"""One edit to a templated prompt, out of each case's filling of it."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher

from ageval.analysis.changes.change import Change

_WORD = re.compile(r"\w+|\W")
_MOST = 20  # templates of one node that a change is tried against
_BLANK = "…"


@dataclass
class _Template:
    """A change with blanks where its cases differ."""

    change: Change
    cases: set[str]

    def take(self, change: Change, cases: set[str]) -> bool:
        """Two changes in one case are two edits, however alike."""
        own = self.change
        if not cases.isdisjoint(self.cases):
            return False
        old, new = _shared(own.old, change.old), _shared(own.new, change.new)
        is_same_edit = bool(own.old and own.new) and _edit(own) == _edit(change)
        is_mostly_same = _is_most(old, own.old, change.old) and _is_most(new, own.new, change.new)
        if old == new or not (is_same_edit or is_mostly_same):
            return False
        self.change = replace(own, old=old, new=new)
        self.cases |= cases
        return True


def without_fillings(changes: Mapping[str, Sequence[Change]]) -> dict[Change, Change]:
    """For each change to a prompt, by case, the one that stands for all that are like it."""
    cases: dict[Change, set[str]] = defaultdict(set)
    for case_id, own in changes.items():
        for change in own:
            if change.kind == "prompt":
                cases[change].add(case_id)
    templates: dict[str | None, list[_Template]] = defaultdict(list)
    chosen = {}
    for change, ids in cases.items():
        known = templates[change.node]
        if not (template := next((each for each in known if each.take(change, ids)), None)):
            template = _Template(change, ids)
            known += [template] * (len(known) < _MOST)
        chosen[change] = template
    return {change: template.change for change, template in chosen.items()}


def _shared(one: str, other: str) -> str:
    words = _WORD.findall(one)
    opcodes = SequenceMatcher(None, words, _WORD.findall(other), False).get_opcodes()
    text = "".join("".join(words[i:j]) if tag == "equal" else _BLANK for tag, i, j, *_ in opcodes)
    return re.sub(rf"{_BLANK}(?:\W*{_BLANK})+", _BLANK, text)


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text))


def _edit(change: Change) -> tuple[set[str], set[str]]:
    return _words(change.old) - _words(change.new), _words(change.new) - _words(change.old)


def _is_most(shared: str, one: str, other: str) -> bool:
    """A filling may be far longer than its template, but then they begin alike."""
    if not (one and other):
        return one == other
    begins_alike = len(_words(shared.partition(_BLANK)[0])) >= 2
    return begins_alike or 2 * len(_words(shared)) >= min(len(_words(one)), len(_words(other)))
