"""A source file, cut into the pieces that run on their own: its top level, and each function."""

import ast
import copy
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from ageval.core.syntax import FUNCTION_NODES, CodeFragment, SourceFile, globals_of, locals_of

# An expression with none of these runs nobody's code.
_RUNS_CODE = (ast.Call, ast.Lambda, ast.comprehension, ast.NamedExpr, ast.Await)
# These calls do nothing but make a constant.
_CONSTANT_MAKERS = ("re.compile", "frozenset", "set", "tuple", "logging.getLogger")
# Importing one of these changes nothing for the code that does not use the name.
_INERT_PACKAGES = sys.stdlib_module_names - {"__future__"} | {
    *("langchain", "langchain_core", "langgraph", "pydantic", "typing_extensions")
}
_MUTATORS = ("set", "setdefault", "pop", "popleft", "update", "append", "add")
_LOGGING = ("debug", "info", "warning", "error", "exception", "critical", "log")


@dataclass(frozen=True)
class FunctionOutline:
    """The definitions of one qualified name, without the bodies of the functions inside them."""

    name: str
    definitions: list[CodeFragment]

    @cached_property
    def names(self) -> set[str]:
        """Return the variables of its module and the attributes that it mentions."""
        found = {name for each in self.definitions for name in each.outer_names}
        return found | {node.attr for node in self._nodes() if isinstance(node, ast.Attribute)}

    @cached_property
    def calls(self) -> set[str]:
        """Return the last name of everything that it calls."""
        called = (node.func for node in self._nodes() if isinstance(node, ast.Call))
        return {getattr(each, "attr", None) or getattr(each, "id", "") for each in called}

    @cached_property
    def writes(self) -> set[str]:
        """Return the names of the things outside it that it assigns or changes in place.

        What a function `get` returns, which may be shared, is named `get()`.
        """
        found: set[str] = set()
        for definition in self.definitions:
            declared = (n for n in ast.walk(definition.node) if isinstance(n, ast.Nonlocal))
            found |= globals_of(definition.node).union(*(each.names for each in declared))
            own, aliases = locals_of(definition.node), _aliases_in(definition.node)
            for changed in _changed_in(definition.node):
                path = _path_of(changed)
                for each in (path, *aliases[path[0]]) if path else ():
                    found.update(each if each[0] not in own else ())
        return found

    @property
    def is_decorated(self) -> bool:
        return any(each.node.decorator_list for each in self.definitions)

    def _nodes(self) -> Iterator[ast.AST]:
        return (node for each in self.definitions for node in ast.walk(each.node))


@dataclass(frozen=True)
class StatementOutline:
    """A statement of the top level, without the bodies of its functions."""

    code: CodeFragment

    @cached_property
    def binds(self) -> set[str]:
        """Return the names that it gives a value."""
        if isinstance(self.code.node, (*FUNCTION_NODES, ast.ClassDef)):
            return {self.code.node.name}
        nodes = ast.walk(self.code.node)
        assigned = (n for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))
        return {each.id for each in assigned} | imported_names(self.code).keys()

    @cached_property
    def only_binds(self) -> bool:
        """Return whether it does nothing but name a constant, a function or an inert import."""
        node = self.code.node
        if any(map(_runs_code, ast.walk(node))):
            return False
        if any(name.startswith("__") or name == "*" for name in self.binds):
            return False
        if isinstance(node, ast.Import | ast.ImportFrom):
            packages = {each.partition(".")[0] for each in imported_names(self.code).values()}
            return packages <= _INERT_PACKAGES
        if isinstance(node, ast.Assign):
            return all(isinstance(each, ast.Name) for each in node.targets)
        if isinstance(node, ast.AnnAssign):
            return isinstance(node.target, ast.Name)
        return isinstance(node, FUNCTION_NODES) and not node.decorator_list


class ModuleOutline:
    """The top-level statements and the functions of one file."""

    def __init__(self, source: SourceFile) -> None:
        self.whole = source.whole
        self.statements = [
            StatementOutline(CodeFragment(each.file, _Headers().visit(copy.deepcopy(node))))
            for each in source.statements
            if not _is_for_scripts(each.node)
            for node in _one_name_each(each.node)
        ]
        self.functions: dict[str, FunctionOutline] = {}
        self._lines: list[tuple[range, str]] = []  # a function comes after those around it
        self._add_functions(source.whole.node, "")

    def _add_functions(self, parent: ast.AST, prefix: str) -> None:
        for node in ast.iter_child_nodes(parent):
            is_named = isinstance(node, (*FUNCTION_NODES, ast.ClassDef))
            name = prefix + getattr(node, "name", "") if is_named else ""
            if isinstance(node, FUNCTION_NODES):
                alone = _Headers().generic_visit(copy.deepcopy(node))
                function = self.functions.setdefault(name, FunctionOutline(name, []))
                function.definitions.append(CodeFragment(self.whole.file, alone))
                first = min(each.lineno for each in (node, *node.decorator_list))
                self._lines.append((range(first, (node.end_lineno or first) + 1), name))
            self._add_functions(node, f"{name}." if is_named else prefix)

    @cached_property
    def assignments_in_factories(self) -> list[StatementOutline]:
        """Return the assignments of the functions that define others, which may share them."""
        found = []
        for function in self.functions.values():
            for code in function.definitions:
                nodes = list(ast.walk(code.node))[1:]
                if any(isinstance(each, FUNCTION_NODES) for each in nodes):
                    assignments = (n for n in nodes if isinstance(n, ast.Assign | ast.AnnAssign))
                    found += [
                        StatementOutline(CodeFragment(code.file, each)) for each in assignments
                    ]
        return found

    def function_at(self, line: int) -> str:
        """Return the name of the innermost function around a line, or "" if there is none."""
        return next((name for lines, name in reversed(self._lines) if line in lines), "")


@lru_cache(maxsize=1024)
def outline_module(source: SourceFile) -> ModuleOutline:
    return ModuleOutline(source)


def imported_names(code: CodeFragment) -> dict[str, str]:
    """Return each name that the code's imports bind, with the dotted name of what it stands for."""
    found: dict[str, str] = {}
    for node in ast.walk(code.node):
        if isinstance(node, ast.Import):
            found |= {each.asname or each.name.partition(".")[0]: each.name for each in node.names}
        elif isinstance(node, ast.ImportFrom):
            module = "." * node.level + (node.module or "")
            found |= {each.asname or each.name: f"{module}.{each.name}" for each in node.names}
    return found


def names_used_whole(code: CodeFragment, imported: Collection[str]) -> set[str]:
    """Return the imported names, attributes and dotted texts that the code hands on as they are.

    A module among them may be read by any name, as in `getattr(settings, name)`.
    """
    nodes = list(ast.walk(code.node))
    owners = {node.value for node in nodes if isinstance(node, ast.Attribute)}
    found = set()
    for node in (each for each in nodes if each not in owners):
        if isinstance(node, ast.Attribute):
            found.add(node.attr)
        elif isinstance(node, ast.Name) and node.id in imported:
            found.add(node.id)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and "." in node.value:
            found.add(node.value.rpartition(".")[2])
    return found


def _changed_in(function: Any) -> Iterator[ast.expr]:
    """Yield the expressions whose values a function may change, as `rates` in `rates[a] = 1`."""
    for node in ast.walk(function):
        is_assigned = isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)
        if isinstance(node, ast.Attribute) and (is_assigned or node.attr in _MUTATORS):
            yield node
        elif isinstance(node, ast.Subscript) and is_assigned:
            yield node.value
        elif isinstance(node, ast.Expr):  # a call whose result is dropped is made for its effect
            call = node.value.value if isinstance(node.value, ast.Await) else node.value
            if isinstance(call, ast.Call) and getattr(call.func, "attr", "") not in _LOGGING:
                yield call.func
                yield from (each for each in call.args if isinstance(each, ast.Name))


def _aliases_in(function: Any) -> dict[str, list[list[str]]]:
    """Return the paths for which each local variable may stand, as after `rates = RATES`."""
    found: dict[str, list[list[str]]] = defaultdict(list)
    for node in ast.walk(function):
        if isinstance(node, ast.Assign):
            target, value = node.targets[0], node.value
        elif isinstance(node, ast.For):
            target, value = node.target, node.iter
        elif isinstance(node, ast.withitem) and node.optional_vars:
            target, value = node.optional_vars, node.context_expr
        else:
            continue
        if isinstance(target, ast.Name) and (path := _path_of(value)):
            found[target.id].append(path)
    return found


def _path_of(node: ast.expr) -> list[str]:
    """Return the names along `a.b[0].c()`, or none if it does not start with a name."""
    if isinstance(node, ast.Attribute):
        before = _path_of(node.value)
        return [*before, node.attr] if before else []
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
        return [f"{node.func.id}()"]
    if isinstance(node, ast.Subscript | ast.Call):
        return _path_of(node.func if isinstance(node, ast.Call) else node.value)
    return [node.id] if isinstance(node, ast.Name) else []


def _runs_code(node: ast.AST) -> bool:
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name | ast.Attribute):
        return ".".join(_path_of(node.func)) not in _CONSTANT_MAKERS
    return isinstance(node, _RUNS_CODE)


def _one_name_each(node: ast.AST) -> Iterator[ast.AST]:
    """Split an import, so that a name which is added to it is a statement of its own."""
    if not isinstance(node, ast.Import | ast.ImportFrom):
        yield node
        return
    for alias in node.names:
        single = copy.copy(node)
        single.names = [alias]
        yield single


def _is_for_scripts(node: ast.AST) -> bool:
    if not isinstance(node, ast.If) or node.orelse:
        return False
    return ast.unparse(node.test) == "__name__ == '__main__'"


class _Headers(ast.NodeTransformer):
    """Drops the bodies of functions, and whatever else differs between versions of Python."""

    def visit_FunctionDef(self, node: Any) -> Any:
        node.body = []
        return self.generic_visit(node)

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_JoinedStr(self, node: ast.JoinedStr) -> Any:
        node.values = [each for each in node.values if getattr(each, "value", None) != ""]
        return self.generic_visit(node)


_WIRING = frozenset(
    {"add_node", "add_edge", "add_conditional_edges", "add_sequence"}
    | {"set_entry_point", "set_conditional_entry_point", "set_finish_point"}
)
# What a router that is written as a lambda may call, and still be known to change nothing.
_ONLY_READS = frozenset(
    {"len", "bool", "any", "all", "isinstance", "getattr", "get", "lower", "startswith"}
)


def without_wiring(code: CodeFragment) -> CodeFragment | None:
    """Return the code without those calls, or None if it is nothing else."""
    if not any(map(_is_wiring, ast.walk(code.node))):
        return code
    node = _Unwire().visit(copy.deepcopy(code.node))
    return CodeFragment(code.file, node) if node else None


def _is_wiring(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call) or getattr(node.func, "attr", None) not in _WIRING:
        return False
    inside = (each for given in (*node.args, *node.keywords) for each in ast.walk(given))
    called = (each.func for each in inside if isinstance(each, ast.Call))
    return all(getattr(each, "attr", getattr(each, "id", None)) in _ONLY_READS for each in called)


class _Unwire(ast.NodeTransformer):
    def visit_Call(self, node: Any) -> Any:
        self.generic_visit(node)
        return node.func.value if _is_wiring(node) else node  # it returns its builder

    def visit_Expr(self, node: ast.Expr) -> Any:
        self.generic_visit(node)
        return None if isinstance(node.value, ast.Name) else node
