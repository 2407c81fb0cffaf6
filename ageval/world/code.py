"""The files of a world's code: those of a fixture, a simulated user, or that user's model."""

import ast
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from uuid import uuid4

from ageval.calls.recording.source import Code, source_of
from ageval.errors import AgevalError
from ageval.references import parse_reference
from ageval.values import digest


def file_of(text: str, root: Path) -> Path | None:
    """The project's file in which a reference names something."""
    try:
        reference = parse_reference(text)
    except AgevalError:
        return None
    module = reference.module.replace(".", "/")
    names = [f"{top}{module}{end}" for top in ("", "src/") for end in (".py", "/__init__.py")]
    files = (root / name for name in ([reference.module] if reference.is_file else names))
    return next((file for file in files if file.is_file()), None)


def sources_of(texts: Iterable[str], root: Path) -> dict[str, bytes]:
    """Those files as they are today, by their paths from the root."""
    files = filter(None, (file_of(text, root) for text in texts))
    inside = (file for file in files if file.resolve().is_relative_to(root.resolve()))
    return {str(file.resolve().relative_to(root.resolve())): file.read_bytes() for file in inside}


def bring_up_to_date(sources: Mapping[str, bytes], root: Path, loaded: Collection[Path]) -> None:
    """Put today's files in a commit's copy, but for those that the target itself is made of."""
    its_own = {file.resolve() for file in loaded}
    for name, text in sources.items():
        file = root / name
        if file.resolve() not in its_own and not (file.is_file() and file.read_bytes() == text):
            file.parent.mkdir(parents=True, exist_ok=True)
            draft = file.with_name(uuid4().hex)  # another worker may be reading it
            draft.write_bytes(text)
            draft.replace(file)


def digest_of_code(text: str, root: Path) -> str:
    """Of a function, with all that it names in its own file. The target may be in there too."""
    file = file_of(text, root)
    source = source_of(str(file)) if file else None
    if source is None:
        return digest(text)
    statements = (Code(str(file), each) for each in source.whole.node.body)
    kinds = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
    defined = {each.node.name: each for each in statements if isinstance(each.node, kinds)}
    names, digests = [parse_reference(text).name.partition(".")[0]], set()
    for name in names:  # it grows as it is read
        for code in filter(None, (defined.get(name), *source.setting(name))):
            digests.add(code.digest)
            names += sorted(code.outer_names.difference(names))
    return digest([text, sorted(digests)])
