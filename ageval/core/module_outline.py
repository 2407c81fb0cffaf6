"""A source file, cut into the pieces that run on their own: top-level statements and functions.

A recording keeps a tool's result for as long as the code that it depends on is unchanged. It
observes which functions ran, and this module tells it what each piece of a file mentions, binds
and may change. A piece never includes the body of a function inside it, so an edit to a function
changes the digest of that function alone.
"""

import ast
import copy
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from ageval.core.syntax import (
    DEFINITION_NODES,
    FUNCTION_NODES,
    CodeFragment,
    SourceFile,
    bound_name,
    call_made_for_effect,
    global_names,
    is_assigned_name,
    local_names,
    split_import,
)

# An expression with none of these nodes runs nobody's code.
_NODES_THAT_RUN_CODE = (ast.Call, ast.Lambda, ast.comprehension, ast.NamedExpr, ast.Await)
# These calls do nothing but make a constant.
_CONSTANT_MAKERS = ("re.compile", "frozenset", "set", "tuple", "logging.getLogger")
# Importing one of these changes nothing for the code that does not use the name.
_INERT_PACKAGES = (sys.stdlib_module_names - {"__future__"}).union(
    ["langchain", "langchain_core", "langgraph", "pydantic", "typing_extensions"]
)
_MUTATING_METHODS = ("set", "setdefault", "pop", "popleft", "update", "append", "add")
_LOGGING_METHODS = ("debug", "info", "warning", "error", "exception", "critical", "log")

# The methods of a graph's builder that only lay out its nodes and edges.
_WIRING_METHODS = frozenset(
    {"add_node", "add_edge", "add_conditional_edges", "add_sequence"}
    | {"set_entry_point", "set_conditional_entry_point", "set_finish_point"}
)
# What a router that is written as a lambda may call, and still be known to change nothing.
_PURE_FUNCTIONS = frozenset(
    {"len", "bool", "any", "all", "isinstance", "getattr", "get", "lower", "startswith"}
)


@dataclass(frozen=True)
class FunctionOutline:
    """The definitions of one qualified name, without the bodies of the functions inside them."""

    name: str  # such as `Shop.refund` or `build.look_up`
    definitions: list[
        CodeFragment
    ]  # usually one, but a name can be defined in each of two branches

    @cached_property
    def names(self) -> set[str]:
        """The variables of its module, and the attributes, that it mentions."""
        names = {node.attr for node in self._walk() if isinstance(node, ast.Attribute)}
        for definition in self.definitions:
            names |= definition.outer_names
        return names

    @cached_property
    def calls(self) -> set[str]:
        """The last name of everything that it calls, such as `c` for `a.b.c()`."""
        return {_called_name(node) for node in self._walk() if isinstance(node, ast.Call)}

    @cached_property
    def writes(self) -> set[str]:
        """The names of the things outside it that it assigns or changes in place.

        What a function `get` returns, which may be shared, is named `get()`.
        """
        names: set[str] = set()
        for definition in self.definitions:
            names |= _outer_names_written(definition.node)
        return names

    @property
    def is_decorated(self) -> bool:
        return any(definition.node.decorator_list for definition in self.definitions)

    def _walk(self) -> Iterator[ast.AST]:
        for definition in self.definitions:
            yield from ast.walk(definition.node)


@dataclass(frozen=True)
class StatementOutline:
    """A statement, without the bodies of the functions that it defines."""

    code: CodeFragment

    @cached_property
    def binds(self) -> set[str]:
        """The names that it gives a value."""
        statement = self.code.node
        if isinstance(statement, DEFINITION_NODES):
            return {statement.name}
        assigned = {node.id for node in ast.walk(statement) if is_assigned_name(node)}
        return assigned | imported_names(self.code).keys()

    @cached_property
    def only_binds(self) -> bool:
        """Whether it does nothing but name a constant, a function or an inert import."""
        statement = self.code.node
        if any(_runs_code(node) for node in ast.walk(statement)):
            return False
        if any(name.startswith("__") or name == "*" for name in self.binds):
            return False
        if isinstance(statement, ast.Import | ast.ImportFrom):
            packages = {name.partition(".")[0] for name in imported_names(self.code).values()}
            return packages <= _INERT_PACKAGES
        if isinstance(statement, ast.Assign):
            return all(isinstance(target, ast.Name) for target in statement.targets)
        if isinstance(statement, ast.AnnAssign):
            return isinstance(statement.target, ast.Name)
        return isinstance(statement, FUNCTION_NODES) and not statement.decorator_list


class ModuleOutline:
    """The top-level statements and the functions of one file. Get one from `outline_module`."""

    def __init__(self, source: SourceFile) -> None:
        self.whole = source.whole
        self.statements = list(_outline_statements(source))
        self.functions: dict[str, FunctionOutline] = {}  # by qualified name
        # The lines and the name of each function. A function comes after those around it.
        self._function_lines: list[tuple[range, str]] = []
        self._add_functions(source.whole.node, prefix="")

    def _add_functions(self, parent: ast.AST, prefix: str) -> None:
        for node in ast.iter_child_nodes(parent):
            if not isinstance(node, DEFINITION_NODES):
                self._add_functions(node, prefix)
                continue
            name = prefix + node.name
            if isinstance(node, FUNCTION_NODES):
                self._add_function(node, name)
            self._add_functions(node, f"{name}.")

    def _add_function(self, node: ast.FunctionDef | ast.AsyncFunctionDef, name: str) -> None:
        # `generic_visit` starts at the children, so the function keeps its own body.
        outline = _BodyRemover().generic_visit(copy.deepcopy(node))
        function = self.functions.setdefault(name, FunctionOutline(name, []))
        function.definitions.append(CodeFragment(self.whole.file, outline))
        first_line = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
        last_line = node.end_lineno or first_line
        self._function_lines.append((range(first_line, last_line + 1), name))

    @cached_property
    def assignments_in_factories(self) -> list[StatementOutline]:
        """The assignments in functions that define other functions, which may share the values."""
        assignments = []
        for function in self.functions.values():
            for definition in function.definitions:
                _, *inner_nodes = ast.walk(definition.node)
                if not any(isinstance(node, FUNCTION_NODES) for node in inner_nodes):
                    continue
                for node in inner_nodes:
                    if isinstance(node, ast.Assign | ast.AnnAssign):
                        assignments.append(StatementOutline(CodeFragment(definition.file, node)))
        return assignments

    def function_at(self, line: int) -> str:
        """Return the name of the innermost function around a line, or "" if there is none."""
        for lines, name in reversed(self._function_lines):
            if line in lines:
                return name
        return ""


@lru_cache(maxsize=1024)
def outline_module(source: SourceFile) -> ModuleOutline:
    """Return the outline of a parsed file, which is made only once."""
    return ModuleOutline(source)


def _outline_statements(source: SourceFile) -> Iterator[StatementOutline]:
    for statement in source.statements:
        if _is_script_block(statement.node):
            continue
        nodes = [statement.node]
        if isinstance(statement.node, ast.Import | ast.ImportFrom):
            # Adding a name to an import then leaves the statements of the other names as they are.
            nodes = list(split_import(statement.node))
        for node in nodes:
            outline = _BodyRemover().visit(copy.deepcopy(node))
            yield StatementOutline(CodeFragment(statement.file, outline))


def _is_script_block(node: ast.AST) -> bool:
    if not isinstance(node, ast.If) or node.orelse:
        return False
    return ast.unparse(node.test) == "__name__ == '__main__'"


class _BodyRemover(ast.NodeTransformer):
    """Removes the bodies of functions, and what differs between versions of Python."""

    def visit_FunctionDef(self, node: Any) -> Any:
        node.body = []
        return self.generic_visit(node)

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_JoinedStr(self, node: ast.JoinedStr) -> Any:
        # Some versions put empty texts among the parts of an f-string.
        node.values = [part for part in node.values if getattr(part, "value", None) != ""]
        return self.generic_visit(node)


# What code imports and mentions


def imported_names(code: CodeFragment) -> dict[str, str]:
    """Return each name that the code's imports bind, with the dotted name of what it stands for."""
    names: dict[str, str] = {}
    for node in ast.walk(code.node):
        if isinstance(node, ast.Import):
            for alias in node.names:
                names[bound_name(alias)] = alias.name
        elif isinstance(node, ast.ImportFrom):
            module = "." * node.level + (node.module or "")
            for alias in node.names:
                names[bound_name(alias)] = f"{module}.{alias.name}"
    return names


def names_used_whole(code: CodeFragment, imported: Collection[str]) -> set[str]:
    """Return the imported names, attributes and dotted texts that the code passes on as they are.

    If one of them is a module, any of its names may be read, as in `getattr(settings, name)`.
    """
    nodes = list(ast.walk(code.node))
    before_a_dot = {node.value for node in nodes if isinstance(node, ast.Attribute)}
    names = set()
    for node in nodes:
        if node in before_a_dot:
            continue
        if isinstance(node, ast.Attribute):
            names.add(node.attr)
        elif isinstance(node, ast.Name) and node.id in imported:
            names.add(node.id)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and "." in node.value:
            names.add(node.value.rpartition(".")[2])
    return names


def _called_name(call: ast.Call) -> str:
    """Return `c` for `a.b.c()` or `c()`, and "" if what is called has no name."""
    if isinstance(call.func, ast.Attribute):
        return call.func.attr
    if isinstance(call.func, ast.Name):
        return call.func.id
    return ""


def _name_chain(node: ast.expr) -> list[str]:
    """Return the names along `a.b[0].c()`, or none if it does not start with a name."""
    if isinstance(node, ast.Name):
        return [node.id]
    if isinstance(node, ast.Attribute):
        chain = _name_chain(node.value)
        return [*chain, node.attr] if chain else []
    if isinstance(node, ast.Subscript):
        return _name_chain(node.value)
    if isinstance(node, ast.Call):
        if isinstance(node.func, ast.Name):
            return [f"{node.func.id}()"]
        return _name_chain(node.func)
    return []


def _runs_code(node: ast.AST) -> bool:
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name | ast.Attribute):
        return ".".join(_name_chain(node.func)) not in _CONSTANT_MAKERS
    return isinstance(node, _NODES_THAT_RUN_CODE)


# What a function changes


def _outer_names_written(function: Any) -> set[str]:
    """Return the names along everything outside a function that it may assign or change."""
    names = global_names(function)
    for node in ast.walk(function):
        if isinstance(node, ast.Nonlocal):
            names.update(node.names)

    local = local_names(function)
    aliases = _find_aliases(function)
    for expression in _changed_expressions(function):
        direct_chain = _name_chain(expression)
        if not direct_chain:
            continue
        for chain in (direct_chain, *aliases[direct_chain[0]]):
            if chain[0] not in local:
                names.update(chain)
    return names


def _changed_expressions(function: Any) -> Iterator[ast.expr]:
    """Yield the expressions whose values a function may change, as `rates` in `rates[a] = 1`."""
    for node in ast.walk(function):
        is_assigned = isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)
        if isinstance(node, ast.Attribute) and (is_assigned or node.attr in _MUTATING_METHODS):
            yield node
        elif isinstance(node, ast.Subscript) and is_assigned:
            yield node.value
        elif call := call_made_for_effect(node):
            if getattr(call.func, "attr", "") in _LOGGING_METHODS:
                continue
            yield call.func
            yield from (argument for argument in call.args if isinstance(argument, ast.Name))


def _find_aliases(function: Any) -> dict[str, list[list[str]]]:
    """Return the chains of names that each local variable may stand for, as in `rates = RATES`."""
    aliases: dict[str, list[list[str]]] = defaultdict(list)
    for node in ast.walk(function):
        if isinstance(node, ast.Assign):
            target, value = node.targets[0], node.value
        elif isinstance(node, ast.For):
            target, value = node.target, node.iter
        elif isinstance(node, ast.withitem) and node.optional_vars:
            target, value = node.optional_vars, node.context_expr
        else:
            continue
        if isinstance(target, ast.Name) and (chain := _name_chain(value)):
            aliases[target.id].append(chain)
    return aliases


# A graph's wiring


def without_wiring(code: CodeFragment) -> CodeFragment | None:
    """Return the code without the calls that only lay out a graph, or None if nothing is left.

    Moving an edge cannot change what a tool returns, so it should not invalidate a recording.
    """
    if not any(_is_wiring(node) for node in ast.walk(code.node)):
        return code
    remainder = _WiringRemover().visit(copy.deepcopy(code.node))
    return CodeFragment(code.file, remainder) if remainder else None


def _is_wiring(node: ast.AST) -> bool:
    """Return whether a node is a call that lays out a graph, with arguments that change nothing."""
    if not isinstance(node, ast.Call) or getattr(node.func, "attr", None) not in _WIRING_METHODS:
        return False
    for argument in (*node.args, *node.keywords):
        for inner in ast.walk(argument):
            if isinstance(inner, ast.Call) and _called_name(inner) not in _PURE_FUNCTIONS:
                return False
    return True


class _WiringRemover(ast.NodeTransformer):
    """Replaces each wiring call with the builder that it returns, and drops what is then idle."""

    def visit_Call(self, node: Any) -> Any:
        self.generic_visit(node)
        return node.func.value if _is_wiring(node) else node

    def visit_Expr(self, node: ast.Expr) -> Any:
        self.generic_visit(node)
        return None if isinstance(node.value, ast.Name) else node
