"""Users' source files, parsed: the definitions in them, and what each one names."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from ageval.syntax.statements import (
    FUNCTIONS,
    argument_for,
    globals_of,
    locals_of,
    setters_in,
)
from ageval.values import digest


@dataclass(frozen=True)
class Code:
    """A function, a class or a statement of a file."""

    file: str
    node: Any
    within: tuple[Any, ...] = ()  # the functions around it, the innermost last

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

    def owner_of(self, name: str) -> "Code | None":
        """The function around it that has a variable of that name."""
        for depth in reversed(range(len(self.within))):
            if name in locals_of(self.within[depth]):
                return Code(self.file, self.within[depth], self.within[:depth])
        return None

    def setting(self, name: str) -> list["Code"]:
        """The statements of this function that may give a variable its value."""
        found = setters_in(self.node).get(name, ())
        return [Code(self.file, each, (*self.within, self.node)) for each in found]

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
        self._calls: list[Code] = []
        self._setting = {
            name: [Code(file, each) for each in statements]
            for name, statements in setters_in(self.whole.node).items()
        }
        waiting = [self.whole]
        for code in waiting:  # it grows as it is read
            self._index(code)
            within = (*code.within, code.node) if isinstance(code.node, FUNCTIONS) else code.within
            waiting += [Code(file, each, within) for each in ast.iter_child_nodes(code.node)]

    def _index(self, code: Code) -> None:
        node = code.node
        if isinstance(node, ast.Call):
            self._calls.append(code)
        elif isinstance(node, ast.ClassDef):
            self._defined.setdefault(node.name, []).append(code)
        elif isinstance(node, (*FUNCTIONS, ast.Lambda)):
            line = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
            self._defined.setdefault(line, []).append(code)
        for name in globals_of(node) if isinstance(node, FUNCTIONS) else ():
            self._setting.setdefault(name, []).extend(code.setting(name))

    @property
    def statements(self) -> list[Code]:
        """Those of the module itself, without its docstring."""
        nodes = (each for each in self.whole.node.body if not _is_docstring(each))
        return [Code(self.whole.file, each) for each in nodes]

    def defined(self, key: int | str) -> list[Code]:
        """The functions that start on a line, or the classes of a name."""
        return self._defined.get(key, [])

    def setting(self, name: str) -> list[Code]:
        """The statements that may give a variable of the module its value."""
        return self._setting.get(name, [])

    def passing(self, function: Code, parameter: str) -> list[Code]:
        """What the calls in this file give a function for a parameter."""
        return [
            Code(call.file, each, call.within)
            for call in self._calls
            for each in argument_for(call.node, function.node, parameter)
        ]


def source_of(file: str) -> Source | None:
    try:
        status = Path(file).stat()
        return _parsed(file, status.st_size, status.st_mtime_ns)
    except (OSError, SyntaxError, ValueError):
        return None


@lru_cache(maxsize=1024)
def _parsed(file: str, *_stamp: int) -> Source:
    return Source(file, Path(file).read_bytes())


def _outline(node: Any) -> Any:
    if isinstance(node, list):
        return [_outline(each) for each in node if not _is_docstring(each)]
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = {name: _outline(v) for name, v in ast.iter_fields(node) if v is not None and v != []}
    return [type(node).__name__, fields]


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
