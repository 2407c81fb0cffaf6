"""Reading a project's source, never running it, to find its graphs and their output keys."""

import ast
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

_SKIPPED_FOLDERS = {
    "node_modules",
    "site-packages",
    "build",
    "dist",
    "test",
    "tests",
    "__pycache__",
}
_ENVIRONMENT_MARKERS = ("pyvenv.cfg", "conda-meta")
_AGENT_CONSTRUCTORS = {"create_agent", "create_react_agent", "create_deep_agent"}
_USUAL_NAMES = ("graph", "agent", "app")
_MENTIONS_GRAPHS = rb"langgraph|create_agent|create_deep_agent"
_TYPED_DICT_BASES = ("TypedDict", "MessagesState", "AgentState")
_TEMPLATE_FIELD = re.compile(r"\{\s*(\w+)")


def _parse_file(path: Path, required_pattern: bytes = b"") -> list[ast.stmt]:
    """Return a file's statements, or none if it cannot be parsed or does not match the pattern."""
    try:
        source = path.read_bytes()
        if not re.search(required_pattern, source):
            return []
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # they are about the style of the user's code
            return ast.parse(source).body
    except (OSError, SyntaxError, ValueError, RecursionError):
        return []


# Finding graphs


class _GraphKind(Enum):
    """The forms in which a module may offer a graph. A lower value is preferred."""

    COMPILED = 0
    FACTORY = 1
    BUILDER = 2


@dataclass(frozen=True)
class _GraphDefinition:
    """A top-level name that holds a graph, or a function that makes one."""

    kind: _GraphKind
    name: str
    line: int


def find_graphs(root: Path) -> list[str]:
    """Return each graph under a folder as `path/file.py:name`, the likeliest main one first."""
    ranked = []
    for path in _python_files(root):
        for graph in _module_graphs(_parse_file(root / path, _MENTIONS_GRAPHS)):
            is_unusual = graph.name not in _USUAL_NAMES
            # Within a file, a later graph is likely to be built from the earlier ones.
            rank = (graph.kind.value, is_unusual, len(path.parts), path, -graph.line)
            ranked.append((rank, f"{path.as_posix()}:{graph.name}"))
    return list(dict.fromkeys(reference for _, reference in sorted(ranked)))


def _python_files(root: Path) -> Iterator[Path]:
    """Yield the project's own source files, without tests, relative to its root."""
    for folder, subfolders, files in os.walk(root):
        subfolders[:] = [name for name in subfolders if _may_hold_source(Path(folder, name))]
        for name in files:
            if name.endswith(".py") and not name.startswith(("test_", "conftest")):
                yield Path(folder, name).relative_to(root)


def _may_hold_source(folder: Path) -> bool:
    if folder.name.startswith(".") or folder.name in _SKIPPED_FOLDERS:
        return False
    if not os.access(folder, os.X_OK):
        return False
    return not any((folder / marker).exists() for marker in _ENVIRONMENT_MARKERS)


def _module_graphs(statements: list[ast.stmt]) -> list[_GraphDefinition]:
    """Return a module's public graphs of its best kind: a builder is no use once it is compiled."""
    public = [graph for graph in _iter_definitions(statements) if not graph.name.startswith("_")]
    if not public:
        return []
    best = min(graph.kind.value for graph in public)
    return [graph for graph in public if graph.kind.value == best]


def _iter_definitions(statements: list[ast.stmt]) -> Iterator[_GraphDefinition]:
    constructors = set(_AGENT_CONSTRUCTORS)  # the module's own are added as they are met
    for statement in statements:
        match statement:
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name):
                if "entrypoint" in map(_called_name, statement.decorator_list):
                    yield _GraphDefinition(_GraphKind.COMPILED, name, statement.lineno)
                elif _returns_graph(statement, constructors):
                    constructors.add(name)
                    if _is_factory_signature(statement.args):
                        yield _GraphDefinition(_GraphKind.FACTORY, name, statement.lineno)
            case (
                ast.Assign(targets=[ast.Name(name)], value=value)
                | ast.AnnAssign(target=ast.Name(name), value=value)
            ):
                if kind := _graph_kind(value, constructors):
                    yield _GraphDefinition(kind, name, statement.lineno)


def _graph_kind(value: ast.expr | None, constructors: set[str]) -> _GraphKind | None:
    """Return the kind of graph that an expression makes, or None if it makes none."""
    match value:
        case ast.Call(func=ast.Attribute(value=ast.Name("re" | "regex" | "torch"))):
            return None  # these have a `compile` too
        case ast.Call(func=ast.Attribute(attr="compile")):
            return _GraphKind.COMPILED
        case ast.Call(func=ast.Attribute(value=inner, attr="with_config")):
            return _graph_kind(inner, constructors)
    name = _called_name(value)
    if name in constructors:
        return _GraphKind.COMPILED
    if name == "StateGraph":
        return _GraphKind.BUILDER
    return None


def _called_name(value: ast.expr | None) -> str | None:
    match value:
        case ast.Call(func=ast.Name(name) | ast.Attribute(attr=name)):
            return name
    return None


def _returns_graph(function: ast.AST, constructors: set[str]) -> bool:
    """Return whether a function returns or yields a graph, directly or through a variable."""
    graph_variables = set()
    results = []
    for node in ast.walk(function):
        if isinstance(node, ast.Assign) and _graph_kind(node.value, constructors):
            graph_variables.add(ast.unparse(node.targets[0]))
        elif isinstance(node, ast.Return | ast.Yield) and node.value:
            results.append(node.value)
    return any(
        _graph_kind(result, constructors) or ast.unparse(result) in graph_variables
        for result in results
    )


def _is_factory_signature(parameters: ast.arguments) -> bool:
    """Return whether a function needs no argument but one that ageval can supply."""
    positional = [*parameters.posonlyargs, *parameters.args]
    required_count = len(positional) - len(parameters.defaults)
    required = [parameter.arg for parameter in positional[:required_count]]
    return required in ([], ["config"], ["runtime"]) and all(parameters.kw_defaults)


# Telling a state's outputs from its inputs


def find_output_keys(files: Iterable[Path]) -> set[str]:
    """Return the state's keys that the code writes and never reads. A doubtful key is left out."""
    nodes: list[ast.AST] = []
    for file in files:
        for statement in _parse_file(file):
            nodes += ast.walk(statement)
    written: set[object] = set()
    read: set[object] = {"messages"}  # which prebuilt nodes read
    for node in nodes:
        written.update(_keys_written(node))
        read.update(_keys_read(node))
    return {key for key in _typed_dict_keys(nodes) if key in written and key not in read}


def _typed_dict_keys(nodes: list[ast.AST]) -> set[str]:
    """Return the keys that an input may lack. A pydantic or dataclass state would refuse that."""
    typed_dicts = set(_TYPED_DICT_BASES)
    keys = set()
    for node in nodes:
        if not isinstance(node, ast.ClassDef):
            continue
        base_names = {ast.unparse(base).rpartition(".")[2] for base in node.bases}
        if base_names & typed_dicts:
            typed_dicts.add(node.name)
            fields = [field for field in node.body if isinstance(field, ast.AnnAssign)]
            keys.update([ast.unparse(field.target) for field in fields])
    return keys


def _keys_written(node: ast.AST) -> list[object]:
    match node:
        case ast.Dict(keys=keys):
            return [key.value for key in keys if isinstance(key, ast.Constant)]
        case ast.Call(func=ast.Name("dict"), keywords=keywords):
            return [keyword.arg for keyword in keywords]
        case ast.Subscript(slice=ast.Constant(key), ctx=ast.Store()):
            return [key]
    return []


def _keys_read(node: ast.AST) -> Iterator[object]:
    match node:
        # A lookup outside a function reads a script's result, and not the state.
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
            for inner in ast.walk(node):
                yield from _keys_looked_up(inner)
        case ast.Constant(str(text)):  # a template, which may be given the whole state
            yield from _TEMPLATE_FIELD.findall(text)
        case ast.Call(func=ast.Name("itemgetter" | "InjectedState"), args=arguments):
            for argument in arguments:
                if isinstance(argument, ast.Constant):
                    yield argument.value


def _keys_looked_up(node: ast.AST) -> list[object]:
    match node:
        case (
            ast.Subscript(slice=ast.Constant(key), ctx=ast.Load())
            | ast.AugAssign(target=ast.Subscript(slice=ast.Constant(key)))
            | ast.Call(func=ast.Attribute(attr="get" | "pop"), args=[ast.Constant(key), *_])
        ):
            return [key]
    return []
