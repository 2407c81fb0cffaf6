"""Cutting Python files into edits by their definitions and statements, and following what moved.

This module is pure. Lines that merely look alike are poor partners in a refactor, so the top-level
definitions of the two versions are matched first, by name and across files. Then their statements
are, by their syntax trees, and only within a changed statement are lines and sentences compared.

Three kinds of change are kept apart from whatever else happened to the same text, so that a mix
can have one without the other: the move of a definition, a new indent, and a renaming.
"""

import keyword
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, groupby, product
from operator import itemgetter

from ageval.workflows.blame.statements import Program, Statement
from ageval.workflows.blame.texts import (
    MAX_PAIRS,
    MIN_SIMILARITY,
    Alternative,
    Edit,
    Piece,
    Trimmed,
    align,
    cut_text,
    edits_in,
    is_unbalanced,
    pair_up,
    similarity,
    tokens,
    words,
)

Block = list[Statement]  # a top-level statement, with all that belongs to it
_Row = tuple[Block | None, Block | None]  # a block of the old version, and what it became there

_MIN_LIKENESS_OF_NAMESAKES = 0.3  # for two definitions of one name to be one that has moved
_MIN_LIKENESS_OF_OTHERS = 0.7  # and for two of different names


@dataclass(frozen=True)
class ProgramPair:
    """The two versions of a Python file. One is empty if the file was added or deleted."""

    old: Program
    new: Program
    file_edit: Edit | None  # that adds, deletes or renames it


@dataclass(frozen=True)
class StatementChange:
    """A statement that came, went or changed, with the edits that make that happen."""

    old: Statement | None
    new: Statement | None
    edits: list[Edit]
    is_move: bool = False  # it comes or goes with the whole of its definition or its file


@dataclass
class CutPrograms:
    """Some programs as pieces, with what was learned of their edits on the way."""

    pairs: Sequence[ProgramPair]
    pieces: dict[str, Piece] = field(default_factory=dict)  # by each file's new name
    changes: list[StatementChange] = field(default_factory=list)
    groups: list[list[Edit]] = field(default_factory=list)  # of edits that seldom run apart
    moves: list[set[str]] = field(default_factory=list)  # the files that each move is between
    renamings: dict[tuple[str, str], list[Edit]] = field(default_factory=dict)  # by their words


def cut_programs(pairs: Sequence[ProgramPair]) -> CutPrograms:
    """Cut the changed Python files of a repository, all together."""
    rows = _match_blocks(pairs)
    moves = _find_moves(rows)
    cut = _ProgramCutter(pairs, moves, renamed={}).cut(rows)
    # Which words were renamed shows only in all the edits together.
    renamed = _find_renamed_words([edit for change in cut.changes for edit in change.edits])
    return _ProgramCutter(pairs, moves, renamed).cut(rows) if renamed else cut


# Which definition became which


def _match_blocks(pairs: Sequence[ProgramPair]) -> dict[str, list[_Row]]:
    """Return the blocks of each file side by side, with those paired that stayed in place."""
    old_names = {block[0].name for pair in pairs for block in pair.old.blocks} - {""}
    new_names = {block[0].name for pair in pairs for block in pair.new.blocks} - {""}

    def likeness(old: Block, new: Block) -> float:
        if old[0].name in new_names and new[0].name in old_names:
            return float(old[0].name == new[0].name)  # each is still there, so neither was renamed
        if len(old) == len(new) == 1:
            return similarity(old[0].text, new[0].text)
        return _block_likeness(old, new)

    rows: dict[str, list[_Row]] = defaultdict(list)
    for pair in pairs:
        stretches = align(pair.old.blocks, pair.new.blocks, lambda top: top[0].name or top[0].key)
        for is_equal, old, new in stretches:
            if is_equal:
                rows[pair.new.name] += zip(old, new, strict=True)
            else:
                rows[pair.new.name] += pair_up(old, new, likeness, pair_unlike=False)
    return rows


def _find_moves(rows: Mapping[str, list[_Row]]) -> list[tuple[Block, Block]]:
    """Pair the definitions that left one place with those that appeared in another."""
    all_rows = [row for file_rows in rows.values() for row in file_rows]
    removed = [old for old, new in all_rows if old and not new and old[0].name]
    added = [new for old, new in all_rows if new and not old and new[0].name]
    candidates = []
    for old, new in _possible_moves(removed, added):
        is_namesake = old[0].name == new[0].name
        # A function that became a class shares its words, but no mix of the two would run.
        is_same_kind = len(old) > 1 and old[0].is_class == new[0].is_class
        if is_namesake or is_same_kind:
            likeness = _block_likeness(old, new)
            if likeness >= (_MIN_LIKENESS_OF_NAMESAKES if is_namesake else _MIN_LIKENESS_OF_OTHERS):
                candidates.append(((is_namesake, likeness), old, new))

    moves = []
    taken: set[Statement] = set()
    for _, old, new in sorted(candidates, key=itemgetter(0), reverse=True):  # namesakes first
        if taken.isdisjoint((old[0], new[0])):
            taken.update((old[0], new[0]))
            moves.append((old, new))
    return moves


def _possible_moves(removed: list[Block], added: list[Block]) -> Iterator[tuple[Block, Block]]:
    """Return every pair of a removed and an added definition or, of many, only the namesakes."""
    if len(removed) * len(added) <= MAX_PAIRS:
        return product(removed, added)
    added_by_name = defaultdict(list)
    for new in added:
        added_by_name[new[0].name].append(new)
    return ((old, new) for old in removed for new in added_by_name[old[0].name])


def _block_likeness(old: Block, new: Block) -> float:
    """Return the share of their words that two blocks have in common."""
    old_words, new_words = (set().union(*(part.words for part in block)) for block in (old, new))
    return 2 * len(old_words & new_words) / max(1, len(old_words) + len(new_words))


def _statement_likeness(old: Statement, new: Statement) -> float:
    """Return how alike two statements are. Two returns, or two values of one name, are alike."""
    likeness = similarity(old.text, new.text)
    if old.name and old.name == new.name:  # it outranks any that only has a similar value
        return 1 + likeness
    if old.text.split()[:1] == new.text.split()[:1]:
        return max(likeness, MIN_SIMILARITY)
    return likeness


def _source(block: Block) -> str:
    return "".join(statement.source for statement in block)


def _syntax(block: Block) -> list[tuple[int, str]]:
    """Return what is equal for two blocks if they differ only in their formatting."""
    syntax = []
    indents: list[int] = []
    for statement in block:
        width = len(statement.indent)
        indents = [*(outer for outer in indents if outer < width), width]
        syntax.append((len(indents), statement.key))
    return syntax


# Renamed words


def _find_renamed_words(edits: Sequence[Edit]) -> dict[str, str]:
    """Return the new word for each that several edits replace in the same way."""
    counts = Counter(swap for edit in edits for swap in _swapped_words(edit))
    old_words = set().union(*(words(edit.old) for edit in edits))
    new_words = set().union(*(words(edit.new) for edit in edits))
    renamed: dict[str, str] = {}
    for (old, new), times in counts.most_common():
        is_thorough = old not in new_words or new not in old_words
        if times > 1 and is_thorough and old not in renamed and new not in renamed.values():
            renamed[old] = new
    return renamed


def _swapped_words(edit: Edit) -> list[tuple[str, str]]:
    """Return the names that an edit replaces with others, in otherwise similar text."""
    if edit.is_sentence or edit.is_cosmetic or not (edit.old and edit.new):
        return []
    swaps = []
    for is_equal, old, new in align(tokens(edit.old), tokens(edit.new)):
        if not is_equal and len(old) == len(new):
            for swap in zip(old, new, strict=True):
                if all(word.isidentifier() and not keyword.iskeyword(word) for word in swap):
                    swaps.append(swap)
    return list(dict.fromkeys(swaps))


def _replace_words(text: str, replacements: Mapping[str, str]) -> str:
    return re.sub(r"\w+", lambda word: replacements.get(word[0], word[0]), text)


# From matched blocks to pieces


class _ProgramCutter:
    """Makes the pieces and the edits of programs whose blocks have been matched."""

    def __init__(
        self,
        pairs: Sequence[ProgramPair],
        moves: Sequence[tuple[Block, Block]],
        renamed: Mapping[str, str],
    ) -> None:
        self._result = CutPrograms(pairs)
        self._moves = moves
        self._renamed = renamed
        self._hunks = count()
        self._statements = count(1)
        self._place = Edit("", 1, "", "")  # of the next edit
        self._moved: dict[Statement, Piece] = {}  # the text of each moved block, by both its heads

    def cut(self, rows: Mapping[str, list[_Row]]) -> CutPrograms:
        new_names = {pair.old.name: pair.new.name for pair in self._result.pairs}
        for old, new in self._moves:
            self._result.moves.append({new_names[old[0].file], new[0].file})
            self._place = Edit(new[0].file, new[0].line, "", "", old_file=old[0].file)
            self._moved[old[0]] = self._moved[new[0]] = self._cut_block(old, new)
        for pair in self._result.pairs:
            self._result.pieces[pair.new.name] = self._cut_file(pair, rows.get(pair.new.name, []))
        return self._result

    def _cut_file(self, pair: ProgramPair, rows: list[_Row]) -> Piece:
        self._place = Edit(pair.new.name, 1, "", "", old_file=pair.old.name)
        pieces = []
        deletion = pair.file_edit if pair.file_edit and pair.file_edit.kind == "deleted" else None
        for (old, new), line in zip(rows, _following_lines(rows), strict=True):
            self._place = replace(self._place, line=line)
            block = old or new or []
            if old and deletion:
                self._result.changes += _moving(old, None, deletion)
                pieces.append(self._moved.get(old[0], _source(old)))
            elif block[0] in self._moved:
                pieces.append(self._cut_move(old, new))
            else:
                pieces.append(self._cut_block(old or [], new or []))
        if deletion:
            return Trimmed([*pieces, pair.old.trailing], _lacking_ending(pair.old))

        last_line = 1 + _source(pair.new.statements).count("\n")
        self._place = replace(self._place, line=last_line)
        pieces.append(self._cosmetic(pair.old.trailing, pair.new.trailing))
        return Trimmed(pieces, self._cosmetic(_lacking_ending(pair.old), _lacking_ending(pair.new)))

    def _cut_move(self, old: Block | None, new: Block | None) -> Piece:
        """Return the place that a definition left or came to. Its own edits apply in both."""
        block = old or new or []
        head = block[0]
        text = _source(block).removeprefix(head.leading).strip()
        edit = replace(
            self._next_statement(head if old else None, head if new else None),
            hunk=next(self._hunks),
            old=text if old else "",
            new=text if new else "",
        )
        self._result.changes += _moving(old, new, edit)
        body = self._moved[head]
        return Alternative(edit, body, "") if old else Alternative(edit, "", body)

    def _cut_block(self, old: Block, new: Block) -> Piece:
        self._place = replace(self._place, hunk=next(self._hunks))
        if _source(old) == _source(new) or _syntax(old) == _syntax(new):
            return self._cosmetic(_source(old), _source(new))

        rows: list[tuple[Statement | None, Statement | None]] = []
        for is_equal, before, after in align(old, new, lambda statement: statement.key):
            if is_equal:
                rows += zip(before, after, strict=True)
            else:
                rows += pair_up(before, after, _statement_likeness)

        pieces = []
        # Statements that come, go or shift side by side are one change, such as a new `try`.
        for is_structural, run in groupby(rows, _is_structural):
            together = []
            for old_statement, new_statement in run:
                piece, shift = self._cut_statement(old_statement, new_statement)
                pieces.append(piece)
                together += shift
            if is_structural:
                self._result.groups.append(together)
        return pieces

    def _cut_statement(
        self, old: Statement | None, new: Statement | None
    ) -> tuple[Piece, list[Edit]]:
        """Return a statement's piece, and those of its edits that add, remove or indent it."""
        start = self._next_statement(old, new)
        if new:
            self._place = replace(self._place, line=new.line + new.text.count("\n"))
        if not (old and new):
            return self._cut_unpaired(old, new, start)

        shift = []
        indent: Piece = old.indent
        if old.indent != new.indent:
            old_line, new_line = (part.indent + part.text.splitlines()[0] for part in (old, new))
            shift.append(replace(start, old=old_line, new=new_line, is_indent=True))
            indent = Alternative(shift[0], old.indent, new.indent)
        if old.key == new.key:
            text = self._cosmetic(old.text, new.text, start)
            if not shift:
                self._place = replace(self._place, hunk=next(self._hunks))
        else:
            text = self._split_renamings(cut_text(old.text, new.text, start))
            edits = edits_in(text)
            self._result.changes.append(StatementChange(old, new, edits))
            if any(map(is_unbalanced, edits)):
                self._result.groups.append(edits)
        return [self._cosmetic(old.leading, new.leading, start), indent, text], shift

    def _cut_unpaired(
        self, old: Statement | None, new: Statement | None, start: Edit
    ) -> tuple[Piece, list[Edit]]:
        """Cut a statement that came or went. The comments above it go with its first edit."""
        old_text, new_text = (part.indent + part.text if part else "" for part in (old, new))
        text = cut_text(old_text, new_text, start)
        edits = edits_in(text)
        self._result.changes.append(StatementChange(old, new, edits))
        leading = Alternative(edits[0], old.leading if old else "", new.leading if new else "")
        return [leading, text], edits

    def _next_statement(self, old: Statement | None, new: Statement | None) -> Edit:
        """Return the pattern for the edits of a statement."""
        either = new or old
        assert either
        return replace(
            self._place,
            line=new.line if new else self._place.line,
            old_line=old.line if old else 0,
            definition=either.definition,
            statement=next(self._statements),
        )

    def _cosmetic(self, old: str, new: str, start: Edit | None = None) -> Piece:
        """Return a piece for text that may differ without changing the program."""
        if old == new:
            return old
        edit = replace(start or self._place, old=old.strip(), new=new.strip(), is_cosmetic=True)
        return Alternative(edit, old, new)

    def _split_renamings(self, piece: Piece) -> Piece:
        """Mark the edits that only rename, and make two of each that renames and does more."""
        if isinstance(piece, list):
            return [self._split_renamings(part) for part in piece]
        if not (self._renamed and isinstance(piece, Alternative)):
            return piece
        swaps = {
            old: new for old, new in _swapped_words(piece.edit) if self._renamed.get(old) == new
        }
        if not (swaps and isinstance(piece.old, str) and isinstance(piece.new, str)):
            return piece

        renaming = replace(piece.edit, is_renaming=True)
        for swap in swaps.items():
            self._result.renamings.setdefault(swap, []).append(renaming)
        only_renamed = _replace_words(piece.old, swaps)
        if tokens(only_renamed) == tokens(piece.new):
            return Alternative(renaming, piece.old, piece.new)
        not_renamed = _replace_words(piece.new, {new: old for old, new in swaps.items()})
        without = Alternative(piece.edit, piece.old, not_renamed)
        return Alternative(renaming, without, Alternative(piece.edit, only_renamed, piece.new))


def _is_structural(row: tuple[Statement | None, Statement | None]) -> bool:
    """Return whether a statement came, went or has another indent."""
    old, new = row
    return not (old and new) or old.indent != new.indent


def _moving(old: Block | None, new: Block | None, edit: Edit) -> Iterator[StatementChange]:
    """Yield the changes of the statements that one edit takes away or brings with their block."""
    for statement in old or ():
        yield StatementChange(statement, None, [edit], is_move=True)
    for statement in new or ():
        yield StatementChange(None, statement, [edit], is_move=True)


def _following_lines(rows: Sequence[_Row]) -> Iterator[int]:
    """Yield the line of the new version at which each row stands, or would have stood."""
    line = 1
    for _, new in rows:
        yield new[0].line if new else line
        if new:
            line = new[-1].line + new[-1].text.count("\n")


def _lacking_ending(program: Program) -> str:
    return "\n" if program.lacks_newline else ""
