"""Finding the names under which a target makes up a new UUID, in its code or through its model.

An argument with such a name may have any value in a harvested case, so a name that is found by
mistake could let a wrong effect pass. One that is missed only leaves a note, and a case that fails.
"""

import ast
import linecache
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from types import CodeType
from typing import Any

from langchain_core.tools import BaseTool

from ageval.instrument.reach import reachable_objects

_ID_FUNCTIONS = {"uuid1", "uuid4", "uuid6", "uuid7", "token_hex"}
_NEW_UUID = r"(?:new|fresh|random)(?: \w+)? uuid\w*"
_REQUEST = re.compile(
    rf"\b(\w+)\W?(?: is| be| to|:) an? {_NEW_UUID}|{_NEW_UUID} (?:as|for|in)(?: the)? \W?(\w+)",
    re.IGNORECASE,
)


def find_drawn_names(root: Any, texts: Iterable[str]) -> set[str]:
    """Return the names, from the code around a target's tools and from its texts.

    The tools are not entered: an id that one draws is that of a record, which others then refer to.
    """
    objects = reachable_objects((), [root], lambda value: issubclass(type(value), BaseTool))
    codes = [value for value in objects if type(value) is CodeType]
    helpers = {code.co_name for code in codes if _ID_FUNCTIONS.intersection(code.co_names)}
    functions = _ID_FUNCTIONS | {name for name in helpers if name.endswith(("id", "key"))}
    lines_by_file: dict[str, set[int | None]] = defaultdict(set)
    for code in codes:
        if functions.intersection(code.co_names):
            lines_by_file[code.co_filename].update(line for _, _, line in code.co_lines())
    requests = [text for text in texts if "uuid" in text.lower()]
    names = {
        name for text in requests for found in _REQUEST.findall(text) for name in found if name
    }
    for file, lines in lines_by_file.items():
        with suppress(SyntaxError):  # it was edited since it was loaded
            for name, value in _named_values(ast.parse("".join(linecache.getlines(file)))):
                if value.lineno in lines and _is_drawn(value, functions):
                    names.add(name)
    return names - {"id"}  # which every message and tool call has


def _named_values(tree: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    """Yield each expression that is given a name, as a variable, a keyword or a key."""
    for node in ast.walk(tree):
        pairs: list[tuple[ast.expr | None, ast.expr]] = []
        if isinstance(node, ast.keyword) and node.arg:
            yield node.arg, node.value
        elif isinstance(node, ast.Dict):
            pairs += zip(node.keys, node.values, strict=True)
        elif isinstance(node, ast.Assign):
            pairs += [(target, node.value) for target in node.targets]
        for key, value in pairs:
            yield _last_name(key), value


def _last_name(node: ast.expr | None) -> str:
    """Return `name` from `name`, `"name"`, `owner.name` or `owner["name"]`."""
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.Constant(value=str(name)):
            return name
        case ast.Subscript(slice=key):
            return _last_name(key)
    return ""


def _is_drawn(value: ast.expr, functions: Collection[str]) -> bool:
    """Return whether an expression is always a new id, perhaps as text or with a prefix."""
    match value:
        case ast.Call(func=ast.Name(id="str"), args=[inner]) | ast.Attribute(value=inner):
            return _is_drawn(inner, functions)
        case ast.JoinedStr(values=parts):
            filled = [part.value for part in parts if isinstance(part, ast.FormattedValue)]
            return any(_is_drawn(each, functions) for each in filled)
        case ast.Call(func=function):
            return _last_name(function) in functions
    return False
