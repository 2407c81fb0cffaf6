"""Leaving out of a piece of code the calls that only lay out a graph's nodes and edges."""

import ast
import copy
from typing import Any

from ageval.core.syntax.source import Code

_WIRING = frozenset(
    {"add_node", "add_edge", "add_conditional_edges", "add_sequence"}
    | {"set_entry_point", "set_conditional_entry_point", "set_finish_point"}
)
# What a router that is written as a lambda may call, and still be known to change nothing.
_ONLY_READS = frozenset(
    {"len", "bool", "any", "all", "isinstance", "getattr", "get", "lower", "startswith"}
)


def without_wiring(code: Code) -> Code | None:
    """Return the code without those calls, or None if it is nothing else."""
    if not any(map(_is_wiring, ast.walk(code.node))):
        return code
    node = _Unwire().visit(copy.deepcopy(code.node))
    return Code(code.file, node) if node else None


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
