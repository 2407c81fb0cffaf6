"""Users' code, read without running it."""

import ast
import copy
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product
from pathlib import Path
from typing import Any

from ageval.core.errors import AgevalError
from ageval.core.references import parse_reference
from ageval.core.values import digest

FUNCTION_NODES = (ast.FunctionDef, ast.AsyncFunctionDef)
DEFINITIONS = (*FUNCTION_NODES, ast.ClassDef)


def setters_in(scope: Any) -> dict[str, list[ast.stmt]]:
    """For each name, the statements that assign it, or call something that may fill it."""
    functions = {each.name: each for each in scope.body if isinstance(each, FUNCTION_NODES)}
    found: dict[str, list[ast.stmt]] = defaultdict(list)
    for statement in scope.body:
        names = set(_names_set_by(statement))
        for function in [functions[name] for name in names if name in functions]:  # `set_up()`
            inner = {name for each in function.body for name in _names_set_by(each)}
            names |= inner - locals_of(function)
        if isinstance(scope, FUNCTION_NODES):  # a module's own are at hand, as values
            names.update(_names_defined_by(statement))
        for name in names:
            found[name].append(statement)
    for handle, owner in (pair for each in scope.body for pair in _handles_in(each)):
        uses = [each for each in found.get(handle, ()) if not isinstance(each, ast.Assign)]
        found[owner] += [each for each in uses if each not in found[owner]]
    return dict(found)


def parameters_of(function: Any) -> list[str]:
    given = function.args
    return [each.arg for each in (*given.posonlyargs, *given.args, *given.kwonlyargs)]


def locals_of(function: Any) -> set[str]:
    nodes = [node for each in function.body for node in _run_with(each)]
    names = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    names.update(parameters_of(function), *map(_names_defined_by, function.body))
    return names - globals_of(function)


def globals_of(function: Any) -> set[str]:
    nodes = (node for each in function.body for node in _run_with(each))
    return {name for node in nodes if isinstance(node, ast.Global) for name in node.names}


def _run_with(node: ast.AST) -> Iterator[ast.AST]:
    """It, and what is inside it and in the same scope. A script's own part is never run."""
    is_script = isinstance(node, ast.If) and "__name__" in ast.unparse(node.test)
    if not (is_script or isinstance(node, (*DEFINITIONS, ast.Lambda, ast.comprehension))):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from _run_with(child)


def _names_set_by(statement: ast.AST) -> Iterator[str]:
    for node in _run_with(statement):
        if isinstance(node, ast.Expr) or isinstance(getattr(node, "ctx", None), ast.Store):
            yield from _root_of(node)
        call = node.value if isinstance(node, ast.Expr) else None
        call = call.value if isinstance(call, ast.Await) else call
        # `fill(rows)` may write to `rows`. `builder.add_node(rows)` only takes it.
        if isinstance(call, ast.Call) and not getattr(call.func, "attr", "").startswith("add_"):
            given = (*call.args, *(each.value for each in call.keywords))
            yield from (each.id for each in given if isinstance(each, ast.Name))


def _names_defined_by(statement: ast.AST) -> list[str]:
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return [each.asname or each.name.partition(".")[0] for each in statement.names]
    return [statement.name] if isinstance(statement, DEFINITIONS) else []


def _handles_in(statement: ast.AST) -> Iterator[tuple[str, str]]:
    """As in `cursor = rows.cursor()`: what is done with the first may be done to the second."""
    for node in _run_with(statement):
        if isinstance(node, ast.Assign):
            handle, made = node.targets[0], node.value
        elif isinstance(node, ast.withitem) and node.optional_vars:
            handle, made = node.optional_vars, node.context_expr
        else:
            continue
        is_method = isinstance(made, ast.Call) and isinstance(made.func, ast.Attribute)
        if is_method and isinstance(handle, ast.Name):
            yield from ((handle.id, owner) for owner in _root_of(made))


def _root_of(node: Any) -> list[str]:
    """The name that `a.b[0].c()` starts with, if any."""
    while isinstance(node, ast.Expr | ast.Await | ast.Call | ast.Attribute | ast.Subscript):
        node = node.func if isinstance(node, ast.Call) else node.value
    return [node.id] if isinstance(node, ast.Name) else []


@dataclass(frozen=True)
class CodeFragment:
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

    def setting(self, name: str) -> list["CodeFragment"]:
        """The statements of this function that may give a variable its value."""
        found = setters_in(self.node).get(name, ())
        return [CodeFragment(self.file, each) for each in found]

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
                yield from (file for home in homes for file in module_files(module, home))


def module_files(name: str, folder: Path) -> Iterator[Path]:
    """Those that importing it would run."""
    for part in filter(None, name.split(".")):
        folder /= part
        yield from filter(Path.is_file, (folder.with_name(f"{part}.py"), folder / "__init__.py"))


class SourceFile:
    """One file."""

    def __init__(self, file: str, text: bytes) -> None:
        self.whole = CodeFragment(file, ast.parse(text))
        self._setting = {
            name: [CodeFragment(file, each) for each in statements]
            for name, statements in setters_in(self.whole.node).items()
        }
        for node in ast.walk(self.whole.node):
            for name in globals_of(node) if isinstance(node, FUNCTION_NODES) else ():
                self._setting.setdefault(name, []).extend(CodeFragment(file, node).setting(name))

    @property
    def statements(self) -> list[CodeFragment]:
        """Those of the module itself, without its docstring."""
        nodes = (each for each in self.whole.node.body if not _is_docstring(each))
        return [CodeFragment(self.whole.file, each) for each in nodes]

    def setting(self, name: str) -> list[CodeFragment]:
        """The statements that may give a variable of the module its value."""
        return self._setting.get(name, [])


def parse_source_file(file: str) -> SourceFile | None:
    try:
        status = Path(file).stat()
        return _parsed(file, status.st_size, status.st_mtime_ns)
    except (OSError, SyntaxError, ValueError):
        return None


@lru_cache(maxsize=1024)
def _parsed(file: str, *_stamp: int) -> SourceFile:
    return SourceFile(file, Path(file).read_bytes())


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


_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def find_source_file(text: str, root: Path) -> Path | None:
    """The project's file in which a reference names something."""
    try:
        reference = parse_reference(text)
    except AgevalError:
        return None
    module = reference.module.replace(".", "/")
    names = [f"{top}{module}{end}" for top in ("", "src/") for end in (".py", "/__init__.py")]
    files = (root / name for name in ([reference.module] if reference.is_file else names))
    return next((file for file in files if file.is_file()), None)


def digest_definition(text: str, root: Path) -> str:
    """Of a function, with all that it names in its own file. The target may be in there too."""
    return _digest(text, root, follows_imports=False)


def digest_with_imports(text: str, root: Path) -> str:
    """Of a function or class, with all that it names anywhere in the project."""
    return _digest(text, root, follows_imports=True)


def _digest(text: str, root: Path, follows_imports: bool) -> str:
    file = find_source_file(text, root)
    if file is None or parse_source_file(str(file)) is None:
        return digest(text)
    named, digests = [(file, parse_reference(text).name.partition(".")[0])], set()
    for home, name in named:  # it grows as it is read
        if (source := parse_source_file(str(home))) is None:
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


def _imports_of(source: SourceFile, name: str) -> Iterator[CodeFragment]:
    """The statements that import a name, each as if it imported nothing else."""
    for each in source.statements:
        for alias in each.node.names if isinstance(each.node, ast.Import | ast.ImportFrom) else ():
            if (alias.asname or alias.name.partition(".")[0]) == name:
                alone = copy.copy(each.node)
                alone.names = [alias]
                yield CodeFragment(each.file, alone)


def _attributes_of_modules(
    source: SourceFile, code: CodeFragment, root: Path
) -> Iterator[tuple[Path, str]]:
    imports = (each for name in code.outer_names for each in _imports_of(source, name))
    aliases = (each.name for each in ast.walk(code.node) if isinstance(each, ast.alias))
    attributes = (each.attr for each in ast.walk(code.node) if isinstance(each, ast.Attribute))
    files = {file for each in (code, *imports) for file in _files(each, root)}
    return product(files, {*aliases, *attributes})


def _files(code: CodeFragment, root: Path) -> Iterator[Path]:
    return code.imports([root, root / "src", Path(code.file).parent])
