"""Where something that a user names is defined, and a digest that tells when it was edited."""

import ast
import copy
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from ageval.core.errors import AgevalError
from ageval.core.references import parse_reference
from ageval.core.syntax.source import Code, Source, source_of
from ageval.core.values import digest

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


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
    return _digest(text, root, follows_imports=False)


def digest_with_imports(text: str, root: Path) -> str:
    """Of a function or class, with all that it names anywhere in the project."""
    return _digest(text, root, follows_imports=True)


def _digest(text: str, root: Path, follows_imports: bool) -> str:
    file = file_of(text, root)
    if file is None or source_of(str(file)) is None:
        return digest(text)
    named, digests = [(file, parse_reference(text).name.partition(".")[0])], set()
    for home, name in named:  # it grows as it is read
        if (source := source_of(str(home))) is None:
            continue
        defined = {e.node.name: e for e in source.statements if isinstance(e.node, _DEFINITIONS)}
        for code in filter(None, (defined.get(name), *source.setting(name))):
            digests.add(code.digest)
            found = {(home, each) for each in code.outer_names}
            if follows_imports:  # as `helper.brief`, or imported inside the function
                found |= set(_attributes_of_modules(source, code, root))
            named += sorted(found.difference(named))
        for code in _imports_of(source, name) if follows_imports else ():
            original = code.node.names[0].name
            digests.add(code.digest)
            named += sorted({(each, original) for each in _files(code, root)}.difference(named))
    return digest([text, sorted(digests)])


def _imports_of(source: Source, name: str) -> Iterator[Code]:
    """The statements that import a name, each as if it imported nothing else."""
    for each in source.statements:
        for alias in each.node.names if isinstance(each.node, ast.Import | ast.ImportFrom) else ():
            if (alias.asname or alias.name.partition(".")[0]) == name:
                alone = copy.copy(each.node)
                alone.names = [alias]
                yield Code(each.file, alone)


def _attributes_of_modules(source: Source, code: Code, root: Path) -> Iterator[tuple[Path, str]]:
    imports = (each for name in code.outer_names for each in _imports_of(source, name))
    aliases = (each.name for each in ast.walk(code.node) if isinstance(each, ast.alias))
    attributes = (each.attr for each in ast.walk(code.node) if isinstance(each, ast.Attribute))
    files = {file for each in (code, *imports) for file in _files(each, root)}
    return product(files, {*aliases, *attributes})


def _files(code: Code, root: Path) -> Iterator[Path]:
    return code.imports([root, root / "src", Path(code.file).parent])
