"""Cutting the difference between two versions into edits, and building any mix of them.

This module is pure. `EditSet` covers all the files, and a `_FileEdits` one file. With no edit
applied a file has exactly its old bytes, and with all of them exactly its new ones. Python is cut
by `python_edits.py`, and any other text by `texts.py`.
"""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from difflib import SequenceMatcher
from functools import cached_property, lru_cache
from itertools import groupby, product

from ageval.targets.checkout.files import FileChanges, GitFile
from ageval.workflows.blame.python_edits import ProgramPair, cut_programs
from ageval.workflows.blame.relations import EditRelations, find_relations
from ageval.workflows.blame.statements import parse_python, read_program
from ageval.workflows.blame.texts import (
    MIN_SIMILARITY,
    Edit,
    Piece,
    cut_text,
    edits_in,
    is_unbalanced,
    render,
    split_lines,
    words,
)

_BOM = "\ufeff"
_MAX_TEXT_BYTES = 2_000_000  # a larger file is one edit
_MAX_RENAME_PAIRS = 400  # of a deleted and an added file; beyond that, only exact moves are found
# Every mix runs with the packages that are installed, so a lock file's lines are not worth cutting.
_LOCK_FILE = re.compile(r"(\.lock|-lock\.json|-lock\.yaml)$")
# Tests are often most of a project's code, and seldom run as part of it. They are cut as text.
_TEST_FILE = re.compile(r"(^|/)(tests/|test_[^/]*$)")


class EditSet:
    """All the edits between two versions, in the order of files and lines."""

    def __init__(self, old: Mapping[str, GitFile], new: Mapping[str, GitFile]) -> None:
        """Take each version's files by name. Those that are the same in both may be left out."""
        old_names = _find_renames(old, new)
        self.old_files = old
        self._new_files = new
        self._files: list[_FileEdits] = []
        for name in sorted({*old, *new} - set(old_names.values())):
            old_name = old_names.get(name, name)
            self._files.append(_FileEdits(old_name, name, old.get(old_name), new.get(name)))

        # Programs are cut together, since a function may have moved from one to another.
        self._cut = cut_programs([file.programs for file in self._files if file.programs])
        for file in self._files:
            if file.programs:
                file.pieces = self._cut.pieces[file.new_name]

        edits = dict.fromkeys(edit for file in self._files for edit in file.edits)
        self.all = sorted(edits, key=lambda edit: (edit.file, edit.kind == "text", edit.line))

    @cached_property
    def relations(self) -> EditRelations:
        """Which of the edits cannot run without which others."""
        return find_relations(self.all, self._cut, self.is_well_formed)

    @property
    def significant(self) -> list[Edit]:
        """The edits that do more than reformat a program."""
        return [edit for edit in self.all if not edit.is_cosmetic]

    def lines_of_statement(self, edit: Edit) -> range:
        """Return the new version's lines of the statement that an edit is in, or else its own."""
        return self._statement_lines.get(edit, range(edit.line, edit.end_line + 1))

    @cached_property
    def _statement_lines(self) -> dict[Edit, range]:
        lines = {}
        for change in self._cut.changes:
            if (new := change.new) and not change.is_move:
                span = range(new.line, new.line + new.text.count("\n"))
                lines.update(dict.fromkeys(change.edits, span))
        return lines

    def versions_of(self, name: str) -> list[bytes]:
        """Return what a file holds in each version that has it, under its old name or its new.

        The files with which it has exchanged a definition follow.
        """
        own = [file for file in self._files if name in (file.old_name, file.new_name)]
        names = {file.new_name for file in own}
        partners = {other for move in self._cut.moves if move & names for other in move} - names
        contents = []
        for file in own + [file for file in self._files if file.new_name in partners]:
            contents += [version.content for version in (file.old, file.new) if version]
        return contents

    def mix(self, chosen: Collection[Edit]) -> FileChanges:
        """Return the files that the chosen edits change in the old version."""
        files: list[tuple[str, GitFile | None]] = []
        for file in self._touched_by(chosen):
            files += file.overrides(chosen)
        return tuple(files)

    def is_well_formed(self, chosen: Collection[Edit]) -> bool:
        """Return whether a mix parses. One that leaves half of a statement need not be run."""
        return all(file.is_well_formed(chosen) for file in self._touched_by(chosen))

    def _touched_by(self, chosen: Collection[Edit]) -> Iterator["_FileEdits"]:
        for file in self._files:
            if any(edit in chosen or edit.addition in chosen for edit in file.edits):
                yield file

    # Edits as a reader wants them

    def readable(self, chosen: Collection[Edit], are_needs: bool = False) -> dict[Edit, Edit]:
        """Return some edits for a report, each with the first of the edits that it stands for.

        The lines of a statement that make no sense apart become one edit, and so does all of an
        added file. Of needs, so do any neighbouring lines. A lone bracket is left out.
        """
        significant = {edit for edit in chosen if not edit.is_cosmetic}
        if significant or are_needs:
            chosen = significant
        by_file = defaultdict(list)
        for edit in self.all:
            if edit in chosen or not edit.is_cosmetic:
                by_file[edit.file].append(edit)

        def joining_key(edit: Edit) -> object:
            if edit not in chosen or edit.kind != "text" or edit.is_sentence:
                return edit
            return (edit.old_file, edit.hunk) if are_needs else edit.statement or edit

        shown = {}
        for edits in by_file.values():
            if edits[0].kind == "added" and any(edit in chosen for edit in edits[1:]):
                edits = edits[:1] if all(edit in chosen for edit in edits) else edits[1:]
            for _, group in groupby(edits, joining_key):
                run = [edit for edit in group if edit in chosen]
                is_one_line = len({(edit.line, edit.old_line) for edit in run}) == 1
                if len(run) > 1 and (are_needs or is_one_line or any(map(is_unbalanced, run))):
                    shown[self._joined(run)] = run[0]
                else:
                    shown.update(zip(run, run, strict=True))
        telling = {edit: first for edit, first in shown.items() if not _is_lone_bracket(edit)}
        return telling if telling or are_needs else shown

    def _joined(self, run: list[Edit]) -> Edit:
        """Return one edit that spans the lines of several."""
        first = run[0]
        old_spans = [(edit.old_line, edit.old) for edit in run if edit.old]
        new_spans = [(edit.line, edit.new) for edit in run if edit.new]
        old_line, old = _spanned_text(self.old_files.get(first.old_file), old_spans)
        line, new = _spanned_text(self._new_files.get(first.file), new_spans)
        return replace(first, old=old, new=new, old_line=old_line, line=line or first.line)


def _spanned_text(file: GitFile | None, spans: list[tuple[int, str]]) -> tuple[int, str]:
    """Return the first line and the text of the stretch of a file that holds some excerpts."""
    if not spans:
        return 0, ""
    start = min(line for line, _ in spans)
    stop = max(line + text.count("\n") for line, text in spans)
    return start, "".join(split_lines(_decode(file) or "")[start - 1 : stop]).strip()


def _is_lone_bracket(edit: Edit) -> bool:
    return edit.kind == "text" and not words(edit.old + edit.new)


# Files


class _FileEdits:
    """The edits of one file: its renaming, and the changes to its text or else to all of it."""

    def __init__(
        self, old_name: str, new_name: str, old: GitFile | None, new: GitFile | None
    ) -> None:
        self.old_name = old_name
        self.new_name = new_name
        self.old = old
        self.new = new
        self.pieces: Piece | None = None  # of its text, if that is cut
        self.programs: ProgramPair | None = None  # if it is Python, which `EditSet` then cuts
        self._byte_order_mark = ""  # of both versions; it stays first, whichever line is
        self._rename: Edit | None = None
        self._whole_file: Edit | None = None

        start = Edit(new_name, 1, "", "", old_file=old_name)
        if old_name != new_name:
            self._rename = replace(start, old=old_name, new=new_name, kind="renamed")
        old_text, new_text = _decode(old), _decode(new)
        is_same_kind = old and new and old.kind == new.kind and not _LOCK_FILE.search(new_name)
        if is_same_kind and old_text is not None and new_text is not None:
            if old_text.startswith(_BOM) and new_text.startswith(_BOM):
                self._byte_order_mark, old_text, new_text = _BOM, old_text[1:], new_text[1:]
            self.programs = self._read_programs(old_text, new_text)
            if not self.programs:
                self.pieces = cut_text(old_text, new_text, start)
        elif old != new:
            before, after = (old_text or "").strip(), (new_text or "").strip()
            kind = _whole_file_kind(old, new)
            self._whole_file = replace(start, old=before, new=after, kind=kind)
            if kind != "replaced" and (before or after):
                self.programs = self._read_programs(old_text or "", new_text or "")

    def _read_programs(self, old_text: str, new_text: str) -> ProgramPair | None:
        if not self.new_name.endswith(".py") or _TEST_FILE.search(self.new_name):
            return None
        old, new = read_program(self.old_name, old_text), read_program(self.new_name, new_text)
        if old is None or new is None:
            return None
        return ProgramPair(old, new, self._rename or self._whole_file)

    @cached_property
    def edits(self) -> list[Edit]:
        """All that bear on it, also those within a function that has moved to another file."""
        own = [edit for edit in (self._rename, self._whole_file) if edit]
        return own + edits_in(self.pieces or "")

    def overrides(self, chosen: Collection[Edit]) -> FileChanges:
        """Return what to write over the old version, where None deletes a file."""
        if self._rename in chosen:
            return (self.old_name, None), (self.new_name, self.mixed(chosen))
        return ((self.old_name, self.mixed(chosen)),)

    def mixed(self, chosen: Collection[Edit]) -> GitFile | None:
        """Return the file with the chosen edits applied, or None if it then does not exist."""
        file = self.new if self._whole_file in chosen else self.old
        if file is None or self.pieces is None:
            return file
        text = self._byte_order_mark + render(self.pieces, chosen)
        return replace(file, content=text.encode(errors="surrogateescape"))

    def is_well_formed(self, chosen: Collection[Edit]) -> bool:
        name = self.new_name
        if not name.endswith((".py", ".json")):
            return True
        if not (_parses(name, self.old) and _parses(name, self.new)):
            return True  # the file is not what its name says, so a mix need not parse either
        return _parses(name, self.mixed(chosen))


def _whole_file_kind(old: GitFile | None, new: GitFile | None) -> str:
    if old is None:
        return "added"
    return "deleted" if new is None else "replaced"


@lru_cache(maxsize=256)
def _parses(name: str, file: GitFile | None) -> bool:
    """Return whether a Python or JSON file is valid. One that does not exist is."""
    if file is None:
        return True
    if name.endswith(".py"):
        return parse_python(file.content) is not None
    try:
        json.loads(file.content)
    except (ValueError, RecursionError):
        return False
    return True


def is_text(content: bytes) -> bool:
    """Return whether a file is cut into lines and quoted, and is not one edit as a whole."""
    return b"\0" not in content and len(content) <= _MAX_TEXT_BYTES


def _decode(file: GitFile | None) -> str | None:
    """Return a file's text, or None if it is binary. It encodes back to the very same bytes."""
    if file is None or not is_text(file.content):
        return None
    return file.content.decode(errors="surrogateescape")


def _find_renames(old: Mapping[str, GitFile], new: Mapping[str, GitFile]) -> dict[str, str]:
    """Return the old name of each added file that has at least half the lines of a deleted one."""
    deleted = sorted(old.keys() - new.keys())
    added = sorted(new.keys() - old.keys())
    old_names = {}
    if len(deleted) * len(added) > _MAX_RENAME_PAIRS:
        deleted_by_content = {old[name]: name for name in deleted}
        for name in added:
            if new[name] in deleted_by_content:
                old_names[name] = deleted_by_content.pop(new[name])
        return old_names

    candidates = []
    for old_name, new_name in product(deleted, added):
        old_lines = old[old_name].content.splitlines()
        new_lines = new[new_name].content.splitlines()
        similarity = SequenceMatcher(None, old_lines, new_lines).quick_ratio()
        if similarity >= MIN_SIMILARITY:
            candidates.append((-similarity, old_name, new_name))
    for _, old_name, new_name in sorted(candidates):  # the most similar first
        if new_name not in old_names and old_name not in old_names.values():
            old_names[new_name] = old_name
    return old_names
