"""Finding the functions of a mix that are in no commit, and so that nobody wrote."""

import ast
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

from ageval.targets.checkout.files import FileChanges

_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


def unwritten_functions(
    files: FileChanges, versions_of: Callable[[str], Iterable[bytes]]
) -> dict[str, frozenset[int]]:
    """Return, for each file that has any, the first lines of the functions that no version has."""
    found = {}
    for name, file in files:
        if not (file and name.endswith(".py")):
            continue
        unknown = set(_functions_in(file.content))
        for version in versions_of(name):
            written = {code for _, code in _functions_in(version)}
            unknown = {(line, code) for line, code in unknown if code not in written}
            if not unknown:
                break
        if unknown:
            found[name] = frozenset(line for line, _ in unknown)
    return found


@lru_cache(maxsize=256)
def _functions_in(source: bytes) -> tuple[tuple[int, str], ...]:
    """Return each function's first line, as its code object has it, and a text of what it does."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return ()
    functions = [node for node in ast.walk(tree) if isinstance(node, _Function)]
    for function in functions:
        # A tool's docstring is part of the prompt, and a mix of two of them runs the same code.
        if not isinstance(function, ast.Lambda) and ast.get_docstring(function) is not None:
            del function.body[0]
    return tuple((min(_first_lines(function)), ast.dump(function)) for function in functions)


def _first_lines(function: _Function) -> Iterator[int]:
    yield function.lineno
    yield from (decorator.lineno for decorator in getattr(function, "decorator_list", ()))
