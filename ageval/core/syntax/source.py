"""Users' source files, parsed: the definitions in them, and what each one names."""

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from ageval.core.syntax.statements import FUNCTIONS, globals_of, setters_in
from ageval.core.values import digest


@dataclass(frozen=True)
class Code:
    """A function, a class or a statement of a file."""

    file: str
    node: Any

    @cached_property
    def digest(self) -> str:
        """Comments, docstrings and layout make no difference to it. Baselines hold it."""
        return digest(_outline(self.node, repr))

    @cached_property
    def portable_digest(self) -> str:
        """Unlike `digest`, this does not depend on which characters Python's Unicode knows."""
        return digest(_outline(self.node, ascii))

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

    def setting(self, name: str) -> list["Code"]:
        """The statements of this function that may give a variable its value."""
        found = setters_in(self.node).get(name, ())
        return [Code(self.file, each) for each in found]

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


def files_of_module(name: str, folder: Path) -> Iterator[Path]:
    """Those that importing it would run."""
    for part in filter(None, name.split(".")):
        folder /= part
        yield from filter(Path.is_file, (folder.with_name(f"{part}.py"), folder / "__init__.py"))


class Source:
    """One file."""

    def __init__(self, file: str, text: bytes) -> None:
        self.whole = Code(file, ast.parse(text))
        self._setting = {
            name: [Code(file, each) for each in statements]
            for name, statements in setters_in(self.whole.node).items()
        }
        for node in ast.walk(self.whole.node):
            for name in globals_of(node) if isinstance(node, FUNCTIONS) else ():
                self._setting.setdefault(name, []).extend(Code(file, node).setting(name))

    @property
    def statements(self) -> list[Code]:
        """Those of the module itself, without its docstring."""
        nodes = (each for each in self.whole.node.body if not _is_docstring(each))
        return [Code(self.whole.file, each) for each in nodes]

    def setting(self, name: str) -> list[Code]:
        """The statements that may give a variable of the module its value."""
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


def _outline(node: Any, show: Callable[[Any], str]) -> Any:
    if isinstance(node, list):
        return [_outline(each, show) for each in node if not _is_docstring(each)]
    if not isinstance(node, ast.AST):
        return show(node)
    # Newer versions of Python add fields, which are empty in code that older ones can run.
    fields = {
        name: _outline(value, show)
        for name, value in ast.iter_fields(node)
        if value is not None and value != [] and (name, value) != ("is_lazy", 0)
    }
    return [type(node).__name__, fields]


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
