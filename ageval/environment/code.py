"""The files of a world's code: those of a fixture, a simulated user, or that user's model."""

import ast
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from ageval.core import git
from ageval.core.errors import AgevalError
from ageval.core.references import parse_reference
from ageval.core.syntax import (
    FUNCTION_NODES,
    CodeFragment,
    SourceFile,
    find_source_file,
    parse_source_file,
)


def sources_of(texts: Iterable[str], root: Path) -> dict[str, bytes]:
    """Those files as they are today, by their paths from the root."""
    files = filter(None, (find_source_file(text, root) for text in texts))
    inside = (file for file in files if file.resolve().is_relative_to(root.resolve()))
    return {str(file.resolve().relative_to(root.resolve())): file.read_bytes() for file in inside}


def bring_up_to_date(
    sources: Mapping[str, bytes], root: Path, loaded: Collection[Path]
) -> list[str]:
    """Put today's files in a commit's copy, but for the target's own. Returns their names."""
    its_own = _with_late_imports(loaded, root) if sources else set()
    names = [name for name in sources if (root / name).resolve() not in its_own]
    for name in names:
        file = root / name
        if not (file.is_file() and file.read_bytes() == sources[name]):
            file.parent.mkdir(parents=True, exist_ok=True)
            draft = file.with_name(uuid4().hex)  # another worker may be reading it
            draft.write_bytes(sources[name])
            draft.replace(file)
    return names


def _with_late_imports(loaded: Collection[Path], root: Path) -> set[Path]:
    """The target's files, with those that it imports only as it runs."""
    found = [file.resolve() for file in loaded]
    for file in found:  # it grows as it is read
        source = parse_source_file(str(file)) if file.suffix == ".py" else None
        imported = source.whole.imports([root, root / "src", file.parent]) if source else ()
        found += {each.resolve() for each in imported}.difference(found)
    return set(found)


def displaced(
    sources: Mapping[str, bytes], root: Path, commit: str, texts: Collection[str]
) -> dict[str, bool]:
    """Today's files that a commit had otherwise, and whether more than the world differs there."""
    found = {}
    for name, today in sources.items():
        with suppress(AgevalError, SyntaxError, ValueError):  # the commit had none, or a broken one
            file = root / name
            then, now = (SourceFile(str(file), each) for each in (git.file_at(file, commit), today))
            if then.whole.digest != now.whole.digest:
                kept = {each.digest for each in now.statements}
                found[name] = any(each.digest not in kept for each in _other_code(then, texts))
    return found


def _other_code(source: SourceFile, texts: Collection[str]) -> list[CodeFragment]:
    """The functions and classes beside those named, with the values that they use.

    That may be the target's, which the fixture hands to it or which it imports as it runs.
    """
    named = {parse_reference(text).name for text in texts}
    found = [
        each
        for each in source.statements
        if getattr(each.node, "name", None) not in named and _holds_code(each)
    ]
    for code in found:  # it grows as it is read
        used = (each for name in code.outer_names - named for each in source.setting(name))
        found += set(used).difference(found)
    return found


def _holds_code(statement: CodeFragment) -> bool:
    return any(
        isinstance(node, (*FUNCTION_NODES, ast.Lambda, ast.ClassDef))
        for node in ast.walk(statement.node)
    )
