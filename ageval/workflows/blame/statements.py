"""Reading a Python file as a flat list of statements, with the names that each binds and uses.

This module is pure. A statement is a simple one, or the header of a compound one, such as the line
of an `if` or a `def` with its decorators. Joined, the statements give back the file's very text.
"""

import ast
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple

from ageval.workflows.blame.texts import split_lines, words

VARIABLE = "<variable>"
MEMBER = "<member>"  # an attribute, a method, a key of a dictionary, or a keyword argument

_BODIES = ("body", "handlers", "cases", "orelse", "finalbody")
_LATER_CLAUSE = re.compile(r"except *\*|(elif|else|except|finally)\b")
_CLAUSE_WITHOUT_NODE = re.compile(r"\s*(else|finally)\s*:")
_LONE_CARRIAGE_RETURN = re.compile(r"\r(?!\n)")  # which ends a line for Python, and not for git
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)

Scope = tuple[str, ...]  # the names of the enclosing functions and classes, the outermost first


class Identifier(NamedTuple):
    """A name that a statement uses or binds."""

    kind: str  # `VARIABLE`, `MEMBER`, or the module from which the name is imported
    name: str
    scope: Scope = ()  # in which a variable is bound


@dataclass(eq=False)
class Statement:
    """One statement of a file, with the comments and blank lines that come before it."""

    file: str
    line: int
    leading: str
    indent: str
    text: str  # without its first line's indent, and with its last newline
    scope: Scope = ()
    nodes: list[ast.AST] = field(default_factory=list)  # several, if they share a line

    @property
    def source(self) -> str:
        return self.leading + self.indent + self.text

    @cached_property
    def words(self) -> set[str]:
        return words(self.text)

    @cached_property
    def key(self) -> str:
        """A text that is equal for two statements if they differ only in their formatting."""
        nodes = [(type(node).__name__, _dump_own_fields(node)) for node in self.nodes]
        return repr([self.clause, nodes])

    @cached_property
    def clause(self) -> str:
        """The keyword with which it continues an earlier statement, if any.

        Its nodes do not show that: an `elif` has the same one as an `if`.
        """
        found = _LATER_CLAUSE.match(self.text)
        return found[0].replace(" ", "") if found else ""

    @cached_property
    def name(self) -> str:
        """The name of the function, class or variable that it defines, if any."""
        match self.nodes:
            case [ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name), *_]:
                return name
            case [ast.ClassDef(name=name), *_]:
                return name
            case [ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(ast.Name(id=name))]:
                return name
        return ""

    @property
    def is_class(self) -> bool:
        return any(isinstance(node, ast.ClassDef) for node in self.nodes)

    @property
    def definition(self) -> str:
        """The dotted name of the innermost function or class that it is part of, or its own."""
        if self.nodes and (isinstance(self.nodes[0], _DEFINITIONS) or not self.indent):
            return ".".join([*self.scope, self.name])
        return ".".join(self.scope)

    @cached_property
    def binds(self) -> set[Identifier]:
        found: set[Identifier] = set()
        for node in self.nodes:
            inner = (*self.scope, node.name) if isinstance(node, _DEFINITIONS) else self.scope
            for part in _own_nodes(node):
                found.update(_bindings(part, self.scope, inner))
        return found

    @cached_property
    def uses(self) -> set[Identifier]:
        parts = (part for node in self.nodes for part in _own_nodes(node))
        return {reference for part in parts for reference in _uses(part)}


@dataclass(frozen=True)
class Program:
    """A Python file. Its statements read as if it ended with a newline."""

    name: str
    statements: list[Statement]
    trailing: str  # the comments and blank lines after the last statement
    lacks_newline: bool

    @cached_property
    def blocks(self) -> list[list[Statement]]:
        """Each top-level statement, with all that belongs to it."""
        blocks: list[list[Statement]] = []
        for statement in self.statements:
            if blocks and (statement.indent or statement.clause):
                blocks[-1].append(statement)
            else:
                blocks.append([statement])
        return blocks


def parse_python(source: bytes) -> ast.Module | None:
    """Return a program's syntax tree, or None if it has none. Its warnings are not shown."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return None


@lru_cache(maxsize=256)
def read_program(name: str, text: str) -> Program | None:
    """Return a file's statements, or None if it is not valid Python."""
    tree = parse_python(text.encode(errors="surrogateescape"))
    if tree is None or _LONE_CARRIAGE_RETURN.search(text):
        return None
    lacks_newline = bool(text) and not text.endswith("\n")
    lines = split_lines(text + "\n" if lacks_newline else text)

    starts: dict[int, Statement] = {}  # by their first lines
    covered: set[int] = set()  # the lines that hold some of a node
    for node, scope in _walk_statements(tree, ()):
        first, last = _own_lines(node)
        if first not in covered:
            starts[first] = Statement(name, first, "", "", "", scope)
        next(reversed(starts.values())).nodes.append(node)
        covered.update(range(first, last + 1))
    scope = ()
    for number, line in enumerate(lines, 1):
        if number in starts:
            scope = starts[number].scope
        elif number not in covered and _CLAUSE_WITHOUT_NODE.match(line):
            starts[number] = Statement(name, number, "", "", "", scope)

    numbers = [*sorted(starts), len(lines) + 1]
    leading = "".join(lines[: numbers[0] - 1])
    for first, following in pairwise(numbers):
        last = following - 1
        while last > first and last not in covered and lines[last - 1].strip()[:1] in ("", "#"):
            last -= 1
        source = "".join(lines[first - 1 : last])
        statement = starts[first]
        statement.leading, statement.text = leading, source.lstrip(" \t")
        statement.indent = source.removesuffix(statement.text)
        leading = "".join(lines[last : following - 1])
    return Program(name, [starts[number] for number in numbers[:-1]], leading, lacks_newline)


def _walk_statements(parent: ast.AST, scope: Scope) -> Iterator[tuple[ast.AST, Scope]]:
    """Yield the statements and clauses within a node, in the order of the text."""
    for body in _BODIES:
        for node in getattr(parent, body, ()):
            yield node, scope
            inner = (*scope, node.name) if isinstance(node, _DEFINITIONS) else scope
            yield from _walk_statements(node, inner)


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """Yield a statement and its expressions, without the statements in its body."""
    yield node
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.stmt | ast.ExceptHandler | ast.match_case):
            yield from ast.walk(child)


def _own_lines(node: ast.AST) -> tuple[int, int]:
    """Return the first and the last line of a simple statement, or of a compound one's header."""
    if isinstance(node, ast.stmt) and not (hasattr(node, "body") or hasattr(node, "cases")):
        return node.lineno, node.end_lineno or node.lineno
    numbers = [getattr(node, "lineno", 0)]
    for part in _own_nodes(node):
        if part is not node:
            numbers += [getattr(part, "lineno", 0), getattr(part, "end_lineno", 0)]
    return min(filter(None, numbers)), max(numbers)


def _dump_own_fields(node: ast.AST) -> list[list[object]]:
    dumps: list[list[object]] = []
    for name, value in ast.iter_fields(node):
        if name not in _BODIES:
            items = value if isinstance(value, list) else [value]
            dumps.append([ast.dump(item) if isinstance(item, ast.AST) else item for item in items])
    return dumps


def _bindings(node: ast.AST, scope: Scope, inner: Scope) -> Iterator[Identifier]:
    """Yield what one node of a statement binds. Its parameters are bound in the `inner` scope."""
    match node:
        case ast.Name(name, ast.Store()):
            yield from (Identifier(VARIABLE, name, scope), Identifier(MEMBER, name))
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
            yield from (Identifier(VARIABLE, name, scope), Identifier(MEMBER, name))
        case ast.arg(name):
            yield from (Identifier(VARIABLE, name, inner), Identifier(MEMBER, name))
        case ast.alias(module, alias):
            yield Identifier(VARIABLE, alias or module.partition(".")[0], scope)
        case ast.ExceptHandler(name=str(name)):
            yield Identifier(VARIABLE, name, scope)
        case ast.Attribute(_, name, ast.Store()):
            yield Identifier(MEMBER, name)
        case ast.Subscript(_, ast.Constant(str(name)), ast.Store()):
            yield Identifier(MEMBER, name)


def _uses(node: ast.AST) -> Iterator[Identifier]:
    match node:
        case ast.Name(name, ast.Load()) | ast.AugAssign(ast.Name(name)):
            yield Identifier(VARIABLE, name)
        case ast.Attribute(_, name, ast.Load()) | ast.keyword(str(name)):
            yield Identifier(MEMBER, name)
        case ast.Constant(str(name)) if name.isidentifier():
            yield Identifier(MEMBER, name)
        case ast.Import(aliases):
            yield from (Identifier(alias.name, "") for alias in aliases)
        case ast.ImportFrom(module, aliases, level):
            source = "." * (level or 0) + (module or "")
            yield from (Identifier(source, alias.name) for alias in aliases)
