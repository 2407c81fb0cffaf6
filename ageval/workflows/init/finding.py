"""Finding graphs in a project's source by reading it, never by running it."""

import ast
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

_SKIPPED = {"node_modules", "site-packages", "build", "dist", "test", "tests", "__pycache__"}
_AGENT_MAKERS = {"create_agent", "create_react_agent", "create_deep_agent"}
_USUAL_NAMES = ("graph", "agent", "app")
_ABOUT_GRAPHS = rb"langgraph|create_agent|create_deep_agent"
_COMPILED, _FACTORY, _BUILDER = range(3)  # in order of preference


def find_graphs(root: Path) -> list[str]:
    """Each graph as `path/file.py:name`, the likeliest main one first."""
    ranked = [
        ((kind, name not in _USUAL_NAMES, len(path.parts), path, -line), name)
        for path in _python_files(root)
        for kind, name, line in _graphs_in(statements_in(root / path, _ABOUT_GRAPHS))
    ]
    return list(dict.fromkeys(f"{rank[3].as_posix()}:{name}" for rank, name in sorted(ranked)))


def _python_files(root: Path) -> Iterator[Path]:
    for folder, folders, files in os.walk(root):
        folders[:] = [name for name in folders if _holds_source(Path(folder, name))]
        for name in files:
            if name.endswith(".py") and not name.startswith(("test_", "conftest")):
                yield Path(folder, name).relative_to(root)


def _holds_source(folder: Path) -> bool:
    if folder.name.startswith(".") or folder.name in _SKIPPED or not os.access(folder, os.X_OK):
        return False
    return not any((folder / mark).exists() for mark in ("pyvenv.cfg", "conda-meta"))


def statements_in(path: Path, mentioning: bytes = b"") -> list[ast.stmt]:
    """Nothing for a file that cannot be parsed, or that does not match the pattern."""
    try:
        source = path.read_bytes()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about the style of the user's code
            return ast.parse(source).body if re.search(mentioning, source) else []
    except (OSError, SyntaxError, ValueError, RecursionError):
        return []


def _graphs_in(statements: list[ast.stmt]) -> list[tuple[int, str, int]]:
    """A module's graphs of its best kind: a builder is beside the point once it is compiled."""
    makers = set(_AGENT_MAKERS)
    found = []
    for statement in statements:
        match statement:
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                if any(_called(each) == "entrypoint" for each in statement.decorator_list):
                    found.append((_COMPILED, statement.name, statement.lineno))
                elif _returns_graph(statement, makers):
                    makers.add(statement.name)
                    if _is_factory(statement.args):
                        found.append((_FACTORY, statement.name, statement.lineno))
            case (
                ast.Assign(targets=[ast.Name(name)], value=value)
                | ast.AnnAssign(target=ast.Name(name), value=value)
            ):
                if (kind := _kind(value, makers)) is not None:
                    found.append((kind, name, statement.lineno))
    public = [each for each in found if not each[1].startswith("_")]
    return [each for each in public if each[0] == min(public)[0]]


def _kind(value: ast.expr | None, makers: set[str]) -> int | None:
    match value:
        case ast.Call(func=ast.Attribute(value=ast.Name("re" | "regex" | "torch"))):
            return None
        case ast.Call(func=ast.Attribute(attr="compile")):
            return _COMPILED
        case ast.Call(func=ast.Attribute(value=inner, attr="with_config")):
            return _kind(inner, makers)
    name = _called(value)
    return _COMPILED if name in makers else _BUILDER if name == "StateGraph" else None


def _called(value: ast.expr | None) -> str | None:
    match value:
        case ast.Call(func=ast.Name(name) | ast.Attribute(attr=name)):
            return name
    return None


def _returns_graph(function: ast.AST, makers: set[str]) -> bool:
    nodes = list(ast.walk(function))
    graphs = {
        ast.unparse(node.targets[0])
        for node in nodes
        if isinstance(node, ast.Assign) and _kind(node.value, makers) is not None
    }
    results = (node.value for node in nodes if isinstance(node, ast.Return | ast.Yield))
    return any(
        each and (_kind(each, makers) is not None or ast.unparse(each) in graphs)
        for each in results
    )


def _is_factory(parameters: ast.arguments) -> bool:
    positional = [*parameters.posonlyargs, *parameters.args]
    required = [each.arg for each in positional[: len(positional) - len(parameters.defaults)]]
    return required in ([], ["config"], ["runtime"]) and all(parameters.kw_defaults)
