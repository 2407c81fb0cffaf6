"""Which edits cannot run without which others, as far as the text of the two versions tells.

This module is pure. What it finds only decides which mixes are tried first: a dependency that is
missed shows as a mix that does not run, and the search then finds it by trial.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, product
from pathlib import PurePosixPath

from ageval.workflows.blame.minimize import Requirements
from ageval.workflows.blame.python_edits import CutPrograms, StatementChange
from ageval.workflows.blame.statements import MEMBER, VARIABLE, Identifier, Program, Statement
from ageval.workflows.blame.texts import MIN_SIMILARITY, Edit, similarity, words

_ENTRY_NAME = re.compile(r"""\w+=(?!=)|["']\w+["']:""")  # with which a line starts

_Symbol = tuple[str, Identifier]  # a binding, after the new name of its file; a member has no file


@dataclass(frozen=True)
class EditRelations:
    """What is known of some edits before any mix of them has run."""

    # A variable or a module must exist wherever it is used.
    strict: Requirements[Edit] = field(default_factory=Requirements)
    # These also hold together a renaming, a rewritten block, and an attribute with its uses.
    loose: Requirements[Edit] = field(default_factory=Requirements)
    is_well_formed: Callable[[Collection[Edit]], bool] = lambda mix: True


def find_relations(
    edits: Sequence[Edit], cut: CutPrograms, is_well_formed: Callable[[Collection[Edit]], bool]
) -> EditRelations:
    """Return the relations among all the edits between two versions.

    In each pair that is made or yielded in this module, the first edit needs the second.
    """
    old, new = _Bindings(cut, is_new=False), _Bindings(cut, is_new=True)
    strict = [*_edits_of_added_files(edits), *_replaced_bindings(old, new)]
    for removal, addition in (*_replaced_assignments(cut), *_replaced_arguments(cut)):
        strict += [(removal, addition), (addition, removal)]
    loose = list(_renamed_words(cut))
    # A member is known only by its name, so a use of it may well mean another object's.
    for user, binder, kind in new.uses_of_what_is_not_in(old):
        (loose if kind == MEMBER else strict).append((user, binder))
    # What the new version has removed can go only once its uses have gone.
    for user, binder, kind in old.uses_of_what_is_not_in(new):
        (loose if kind == MEMBER else strict).append((binder, user))
    for group in (*cut.groups, *cut.renamings.values(), *_moved_folders(edits)):
        for first, second in pairwise(group):
            loose += [(first, second), (second, first)]
    return EditRelations(Requirements(strict), Requirements(strict + loose), is_well_formed)


def _edits_of_added_files(edits: Sequence[Edit]) -> Iterator[tuple[Edit, Edit]]:
    """Pair each edit in a new file with the one that adds the file."""
    additions = {edit.file: edit for edit in edits if edit.kind == "added"}
    for edit in edits:
        if edit.file in additions and edit.old_file == edit.file:  # and not in a moved function
            yield edit, additions[edit.file]


def _moved_folders(edits: Sequence[Edit]) -> Iterable[list[Edit]]:
    """Return the renamings of files, grouped by the folders that they are between."""
    by_folders = defaultdict(list)
    for edit in edits:
        if edit.kind == "renamed":
            folders = PurePosixPath(edit.old).parent, PurePosixPath(edit.new).parent
            if folders[0] != folders[1]:
                by_folders[folders].append(edit)
    return by_folders.values()


def _renamed_words(cut: CutPrograms) -> Iterator[tuple[Edit, Edit]]:
    """Pair new code with a renaming whose new word it has, and that with removals of the old."""
    for (old_word, new_word), sites in cut.renamings.items():
        for change in cut.changes:
            if change.is_move:
                continue
            for edit in change.edits:
                if not edit.old and new_word in words(edit.new):
                    yield edit, sites[0]
                elif not edit.new and old_word in words(edit.old):
                    yield sites[0], edit


def _replaced_bindings(old: "_Bindings", new: "_Bindings") -> Iterator[tuple[Edit, Edit]]:
    """Pair the removal of a definition with the import or the like that takes its place."""
    for symbol in old.first_binders:
        if symbol[1].kind == VARIABLE and symbol in new.first_binders:
            for removal in old.edits_that_bind(symbol):
                for addition in new.edits_that_bind(symbol):
                    yield removal, addition


def _replaced_assignments(cut: CutPrograms) -> Iterator[tuple[Edit, Edit]]:
    """Pair each removed assignment with a new one, next to it, that sets the same variable.

    The removal alone would break a case too, and so take the blame for a mistake in the new code.
    """
    removed: dict[object, list[Edit]] = defaultdict(list)
    added: dict[object, list[Edit]] = defaultdict(list)
    for change in cut.changes:
        if change.is_move or not change.edits:
            continue
        old, new, hunk = change.old, change.new, change.edits[0].hunk
        if old and not new:
            for bound in _local_variables(old):
                removed[hunk, bound] += change.edits
        elif new and not (old and similarity(old.text, new.text) >= MIN_SIMILARITY):
            for bound in _local_variables(new):
                added[hunk, bound] += change.edits
    for place, removals in removed.items():
        yield from product(removals, added[place])


def _local_variables(statement: Statement) -> list[Identifier]:
    return [bound for bound in statement.binds if bound.kind == VARIABLE and bound.scope]


def _replaced_arguments(cut: CutPrograms) -> Iterator[tuple[Edit, Edit]]:
    """Pair a removed argument or entry with the one that its statement gains under that name."""
    for change in cut.changes:
        removed = {_entry_name(edit.old): edit for edit in change.edits if not edit.new}
        for edit in change.edits:
            name = _entry_name(edit.new)
            if name and not edit.old and name in removed:
                yield removed[name], edit


def _entry_name(line: str) -> str:
    found = _ENTRY_NAME.match(line)
    return found[0] if found else ""


class _Bindings:
    """Where each name is first bound in one version of the changed programs, and by which edits."""

    def __init__(self, cut: CutPrograms, is_new: bool) -> None:
        self._is_new = is_new
        self._programs: dict[str, Program] = {}  # by the file's new name
        self._file_edits: dict[str, Edit] = {}  # without which the other version lacks the file
        for pair in cut.pairs:
            self._programs[pair.new.name] = pair.new if is_new else pair.old
            if pair.file_edit and pair.file_edit.kind == ("deleted" if is_new else "added"):
                del self._programs[pair.new.name]
            elif pair.file_edit:
                self._file_edits[pair.new.name] = pair.file_edit
        self._new_names = {program.name: name for name, program in self._programs.items()}
        self._modules = _index_modules(self._programs)
        self._renamings = {  # by this version's word
            new if is_new else old: set(sites) for (old, new), sites in cut.renamings.items()
        }

        self.first_binders: dict[_Symbol, Statement] = {}
        for name, program in self._programs.items():
            for statement in program.statements:
                for bound in sorted(statement.binds):
                    symbol = (name if bound.kind == VARIABLE else "", bound)
                    self.first_binders.setdefault(symbol, statement)

        self._changes: dict[Statement, list[StatementChange]] = defaultdict(list)
        for change in cut.changes:
            if own := change.new if is_new else change.old:
                self._changes[own].append(change)

    def uses_of_what_is_not_in(self, other: "_Bindings") -> Iterator[tuple[Edit, Edit, str]]:
        """Yield each edit that uses what only this version has, with one that binds that."""
        for statement, changes in self._changes.items():
            for change in changes:
                counterpart = self._counterpart(change)
                for use in sorted(statement.uses - (counterpart.uses if counterpart else set())):
                    if change.is_move and self._is_local(use, statement):
                        continue  # a definition takes its own variables along
                    for binder in self._binders_for(use, statement, other):
                        for user in self._mentioning(use.name, change.edits):
                            yield user, binder, use.kind

    def edits_that_bind(self, symbol: _Symbol) -> Iterator[Edit]:
        """Yield the edits without which the other version lacks a name's first binding."""
        _, bound = symbol
        for change in self._changes.get(self.first_binders[symbol], ()):
            counterpart = self._counterpart(change)
            is_kept = counterpart and any(kept[:2] == bound[:2] for kept in counterpart.binds)
            if not is_kept and not (change.is_move and bound.scope):
                yield from self._mentioning(bound.name, change.edits)

    def _binders_for(
        self, use: Identifier, statement: Statement, other: "_Bindings"
    ) -> Iterator[Edit]:
        """Yield the edits that bring a used name or its module, if the other version lacks it."""
        symbols: list[_Symbol] = []
        if use.kind == MEMBER:
            symbols = [("", use)]
        elif use.kind == VARIABLE:
            symbols = self._in_each_scope(use, statement)
        else:
            module = _absolute_module(use.kind, statement.file)
            for imported in (self._modules.get(module), self._modules.get(f"{module}.{use.name}")):
                if imported in self._file_edits:
                    yield self._file_edits[imported]
            symbols = [(self._modules.get(module, ""), Identifier(VARIABLE, use.name))]

        symbol = next((symbol for symbol in symbols if symbol in self.first_binders), None)
        if symbol and symbol not in other.first_binders:
            yield from self.edits_that_bind(symbol)

    def _in_each_scope(self, use: Identifier, statement: Statement) -> list[_Symbol]:
        """Return the symbols that a variable may mean, from the innermost to the module's."""
        file, scope = self._new_names[statement.file], statement.scope
        return [(file, use._replace(scope=scope[:depth])) for depth in range(len(scope), -1, -1)]

    def _is_local(self, use: Identifier, statement: Statement) -> bool:
        *inner, _ = self._in_each_scope(use, statement)
        return any(symbol in self.first_binders for symbol in inner)

    def _counterpart(self, change: StatementChange) -> Statement | None:
        return change.old if self._is_new else change.new

    def _mentioning(self, name: str, edits: list[Edit]) -> list[Edit]:
        """Return those of a statement's edits that have a name, or else all of them."""
        if len(edits) == 1:
            return edits
        found = [edit for edit in edits if name in words(edit.new if self._is_new else edit.old)]
        # A line that renames and does more is two edits, and only one of them brings the name.
        renamings = self._renamings.get(name, set())
        by_renaming = [edit for edit in found if edit in renamings]
        return by_renaming or [edit for edit in found if not edit.is_renaming] or found or edits


def _index_modules(programs: Mapping[str, Program]) -> dict[str, str]:
    """Return each file's new name under every dotted name by which it might be imported."""
    modules: dict[str, str] = {}
    for name, program in sorted(programs.items(), key=lambda item: item[1].name.count("/")):
        parts = program.name.removesuffix(".py").removesuffix("/__init__").split("/")
        for start in range(len(parts)):
            modules.setdefault(".".join(parts[start:]), name)
    return modules


def _absolute_module(module: str, importer: str) -> str:
    """Return the dotted name of an imported module, from the top of the repository if relative."""
    name = module.lstrip(".")
    dots = len(module) - len(name)
    if not dots:
        return name
    return ".".join(filter(None, [*importer.split("/")[:-dots], name]))
