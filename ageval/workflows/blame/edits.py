"""The edits between two versions of a repository's files, and any mix of them. It is pure."""

import ast
import json
import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from functools import lru_cache

from ageval.targets.checkout.files import FileChanges, GitFile
from ageval.workflows.blame.lines import Choice, Cut

_PROSE = (".md", ".txt", ".rst", ".prompt", ".j2", ".jinja", ".jinja2")
_LARGEST = 2_000_000  # bytes; a larger file is one edit
_MOST_RENAMES = 400  # pairs of a deleted and an added file that are compared


@dataclass(frozen=True, eq=False)
class Edit:
    """A changed line or sentence, or a file that came, went, moved or changed as a whole."""

    file: str  # from the top of the repository
    line: int
    old: str
    new: str
    hunk: int = -1  # which it shares with its neighbours; -1 for a whole file
    kind: str = "text"  # or added, deleted, renamed, replaced


class Edits:
    """All of them, in the order of files and lines."""

    def __init__(self, old: Mapping[str, GitFile], new: Mapping[str, GitFile]) -> None:
        """Each mapping has that version's files, of those that differ."""
        moves = _renames(old, new)
        names = [(moves.get(n, n), n) for n in sorted({*old, *new} - {*moves.values()})]
        self._patches = [_Patch(a, b, old.get(a), new.get(b)) for a, b in names]
        self.all = [edit for patch in self._patches for edit in patch.edits]

    def versions_of(self, name: str) -> list[bytes]:
        """Return what a file holds in each version that has it, under its old name or its new."""
        patches = (patch for patch in self._patches if name in patch.names)
        return [file.content for patch in patches for file in patch.versions]

    def mix(self, chosen: Collection[Edit]) -> FileChanges:
        """The files in which the old version with these edits differs from the old version."""
        patches = (each for each in self._patches if any(edit in chosen for edit in each.edits))
        return tuple(file for patch in patches for file in patch.mixed(chosen))

    def is_well_formed(self, chosen: Collection[Edit]) -> bool:
        """A mix that leaves half of a statement need not be run."""
        return all(each.is_well_formed(chosen) for each in self._patches)


class _Patch:
    """The edits of one file."""

    def __init__(self, old_name: str, name: str, old: GitFile | None, new: GitFile | None) -> None:
        self.names, self._old, self._new = (old_name, name), old, new
        self.versions = [file for file in (old, new) if file]
        self._move = Edit(name, 1, old_name, name, kind="renamed") if old_name != name else None
        self._of_choice: dict[Choice, Edit] = {}
        self._cut = self._whole = None
        before, after = _text_of(old), _text_of(new)
        if old and new and old.kind == new.kind and before is not None and after is not None:
            self._cut = Cut(before, after, name.endswith(_PROSE))
            self._of_choice = {
                each: Edit(name, each.line, each.old.strip(), each.new.strip(), each.hunk)
                for each in self._cut.choices
            }
        elif old != new:
            kind = "replaced" if old and new else "added" if new else "deleted"
            self._whole = Edit(name, 1, (before or "").strip(), (after or "").strip(), kind=kind)
        self.edits = [*filter(None, (self._move, self._whole)), *self._of_choice.values()]

    def mixed(self, chosen: Collection[Edit]) -> Iterator[tuple[str, GitFile | None]]:
        if is_moved := self._move in chosen:
            yield self.names[0], None
        yield self.names[is_moved], self._file(chosen)

    def _file(self, chosen: Collection[Edit]) -> GitFile | None:
        if self._cut and self._old:
            text = self._cut.mixed(lambda choice: self._of_choice[choice] in chosen)
            return replace(self._old, content=text.encode(errors="surrogateescape"))
        return self._new if self._whole in chosen else self._old

    def is_well_formed(self, chosen: Collection[Edit]) -> bool:
        """Or else one of the two versions is not, and so the file is not what its name says."""
        name = self.names[1]
        if not (name.endswith((".py", ".json")) and any(edit in chosen for edit in self.edits)):
            return True
        both = _parses(name, self._old) and _parses(name, self._new)
        return not both or _parses(name, self._file(chosen))


@lru_cache(maxsize=256)
def _parses(name: str, file: GitFile | None) -> bool:
    with suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if file:
            (ast.parse if name.endswith(".py") else json.loads)(file.content)
        return True
    return False


def is_text(content: bytes) -> bool:
    """Return whether a file is cut into lines and quoted, and is not one edit as a whole."""
    return b"\0" not in content and len(content) <= _LARGEST


def _text_of(file: GitFile | None) -> str | None:
    """None for what is binary. Any other bytes come back as they were, whatever their encoding."""
    if file is None or not is_text(file.content):
        return None
    return file.content.decode(errors="surrogateescape")


def _renames(old: Mapping[str, GitFile], new: Mapping[str, GitFile]) -> dict[str, str]:
    """New name → old name, where at least half of a file's lines moved with it."""
    gone, came = sorted(old.keys() - new.keys()), sorted(new.keys() - old.keys())
    if len(gone) * len(came) > _MOST_RENAMES:
        places = {old[name]: name for name in gone}
        return {name: places.pop(new[name]) for name in came if new[name] in places}
    moves: dict[str, str] = {}
    for score, a, b in sorted((-_likeness(old[a], new[b]), a, b) for a in gone for b in came):
        if -score >= 0.5 and b not in moves and a not in moves.values():
            moves[b] = a
    return moves


def _likeness(one: GitFile, other: GitFile) -> float:
    return SequenceMatcher(None, one.content.splitlines(), other.content.splitlines()).quick_ratio()
