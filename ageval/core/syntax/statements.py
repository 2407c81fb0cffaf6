"""Which statements of a module or a function may give a variable its value."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
DEFINITIONS = (*FUNCTIONS, ast.ClassDef)


def setters_in(scope: Any) -> dict[str, list[ast.stmt]]:
    """For each name, the statements that assign it, or call something that may fill it."""
    functions = {each.name: each for each in scope.body if isinstance(each, FUNCTIONS)}
    found: dict[str, list[ast.stmt]] = defaultdict(list)
    for statement in scope.body:
        names = set(_names_set_by(statement))
        for function in [functions[name] for name in names if name in functions]:  # `set_up()`
            inner = {name for each in function.body for name in _names_set_by(each)}
            names |= inner - locals_of(function)
        if isinstance(scope, FUNCTIONS):  # a module's own are at hand, as values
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
