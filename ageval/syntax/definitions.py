"""Where something that a user names is defined, and a digest that tells when it was edited."""

import ast
from pathlib import Path

from ageval.errors import AgevalError
from ageval.references import parse_reference
from ageval.syntax.source import Code, source_of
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
