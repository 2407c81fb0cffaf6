"""Users' source files, parsed: the definitions in them, and what each one names."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from ageval.values import digest

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


@dataclass(frozen=True)
class Code:
    """A function, a class or a statement of a file."""

    file: str
    node: Any

    @cached_property
    def digest(self) -> str:
        """Comments, docstrings, layout and Python's version make no difference to it."""
        return digest(_outline(self.node))

    @cached_property
    def words(self) -> frozenset[str]:
        """Every name, attribute and short text in it."""
        fields = ("id", "attr", "value")
        found = (getattr(node, field, None) for node in ast.walk(self.node) for field in fields)
        return frozenset(word for word in found if isinstance(word, str) and len(word) < 80)

    @property
    def outer_names(self) -> set[str]:
        """The names that it takes from its module."""
        nodes = list(ast.walk(self.node))
        names = [node for node in nodes if isinstance(node, ast.Name)]
        own = {node.arg for node in nodes if isinstance(node, ast.arg)}
        if isinstance(self.node, ast.FunctionDef | ast.AsyncFunctionDef):
            own |= {name.id for name in names if isinstance(name.ctx, ast.Store)}
        shared = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
        return {name.id for name in names if isinstance(name.ctx, ast.Load)} - (own - shared)

    def imports(self, folders: list[Path]) -> Iterator[Path]:
        """The files under those folders that it imports, found without running them."""
        for node in ast.walk(self.node):
            if isinstance(node, ast.Import):
                modules = [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                modules = [f"{node.module or ''}.{alias.name}" for alias in node.names]
            else:
                continue
            level = getattr(node, "level", 0)
            for module in modules:
                homes = Path(self.file).parents[level - 1 : level] if level else folders
                yield from (file for home in homes for file in files_of_module(module, home))

    def holds(self, file: str, line: int) -> bool:
        first, last = getattr(self.node, "lineno", 0), getattr(self.node, "end_lineno", line)
        return file == self.file and first <= line <= last


def files_of_module(name: str, folder: Path) -> Iterator[Path]:
    """Those that importing it would run."""
    for part in filter(None, name.split(".")):
        folder /= part
        yield from filter(Path.is_file, (folder.with_name(f"{part}.py"), folder / "__init__.py"))


class Source:
    """One file."""

    def __init__(self, file: str, text: bytes) -> None:
        self.whole = Code(file, ast.parse(text))
        self._defined: dict[int | str, list[Code]] = {}  # by first line, and classes by name
        self._setting: dict[str, list[Code]] = {}
        for node in ast.walk(self.whole.node):
            if isinstance(node, ast.ClassDef):
                self._defined.setdefault(node.name, []).append(Code(file, node))
            elif isinstance(node, (*_DEFINITIONS, ast.Lambda)):
                line = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
                self._defined.setdefault(line, []).append(Code(file, node))
        for statement in self.whole.node.body:
            for name in set(_names_set_by(statement)):
                self._setting.setdefault(name, []).append(Code(file, statement))

    def defined(self, key: int | str) -> list[Code]:
        """The functions that start on a line, or the classes of a name."""
        return self._defined.get(key, [])

    def setting(self, name: str) -> list[Code]:
        """The statements of the module that assign a variable, or call a method on it."""
        return self._setting.get(name, [])


def source_of(file: str) -> Source | None:
    try:
        status = Path(file).stat()
        return _parsed(file, status.st_size, status.st_mtime_ns)
    except (OSError, SyntaxError, ValueError):
        return None


@lru_cache(maxsize=1024)
def _parsed(file: str, *_stamp: int) -> Source:
    return Source(file, Path(file).read_bytes())


def _names_set_by(node: ast.AST) -> Iterator[str]:
    is_script = isinstance(node, ast.If) and "__name__" in ast.unparse(node.test)
    if is_script or isinstance(node, (*_DEFINITIONS, ast.Lambda, ast.comprehension)):
        return
    if isinstance(node, ast.Expr) or isinstance(getattr(node, "ctx", None), ast.Store):
        inner: Any = node
        while isinstance(inner, ast.Expr | ast.Call | ast.Attribute | ast.Subscript):
            inner = inner.func if isinstance(inner, ast.Call) else inner.value
        if isinstance(inner, ast.Name):
            yield inner.id
    for child in ast.iter_child_nodes(node):
        yield from _names_set_by(child)


def _outline(node: Any) -> Any:
    if isinstance(node, list):
        return [_outline(each) for each in node if not _is_docstring(each)]
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = {name: _outline(v) for name, v in ast.iter_fields(node) if v is not None and v != []}
    return [type(node).__name__, fields]


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
