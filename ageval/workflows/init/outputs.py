"""Telling a state's outputs from its inputs, by reading the graph's source."""

import ast
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from ageval.workflows.init.finding import statements_in

_TYPED_DICTS = ("TypedDict", "MessagesState", "AgentState")


def only_written(files: Iterable[Path]) -> set[str]:
    """The keys that the code writes and never reads. In doubt, a key is not among them."""
    nodes = [node for file in files for each in statements_in(file) for node in ast.walk(each)]
    written = {key for node in nodes for key in _writes(node)}
    read = {key for node in nodes for key in _reads(node)}
    read.add("messages")  # as prebuilt nodes do
    return {key for key in _optional(nodes) if key in written and key not in read}


def _optional(nodes: list[ast.AST]) -> set[str]:
    """A pydantic or dataclass state refuses an input that lacks a field. A TypedDict does not."""
    classes = [node for node in nodes if isinstance(node, ast.ClassDef)]
    bases, keys = set(_TYPED_DICTS), set()
    for each in classes:
        if any(ast.unparse(base).rpartition(".")[2] in bases for base in each.bases):
            bases.add(each.name)
            keys |= {ast.unparse(x.target) for x in each.body if isinstance(x, ast.AnnAssign)}
    return keys


def _writes(node: ast.AST) -> list[object]:
    match node:
        case ast.Dict(keys=keys):
            return [key.value for key in keys if isinstance(key, ast.Constant)]
        case ast.Call(func=ast.Name("dict"), keywords=keywords):
            return [keyword.arg for keyword in keywords]
        case ast.Subscript(slice=ast.Constant(key), ctx=ast.Store()):
            return [key]
    return []


def _reads(node: ast.AST) -> Iterator[object]:
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
            for inner in ast.walk(node):
                yield from _looked_up(inner)
        case ast.Constant(str(text)):  # a template, which may be given the whole state
            yield from re.findall(r"\{\s*(\w+)", text)
        case ast.Call(func=ast.Name("itemgetter" | "InjectedState"), args=arguments):
            yield from (each.value for each in arguments if isinstance(each, ast.Constant))


def _looked_up(node: ast.AST) -> list[object]:
    match node:
        case (
            ast.Subscript(slice=ast.Constant(key), ctx=ast.Load())
            | ast.AugAssign(target=ast.Subscript(slice=ast.Constant(key)))
            | ast.Call(func=ast.Attribute(attr="get" | "pop"), args=[ast.Constant(key), *_])
        ):
            return [key]
    return []
