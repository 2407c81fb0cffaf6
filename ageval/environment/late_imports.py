"""Finding what a function imports only as it runs, without importing anything.

An import runs code, which may have the very effects that a stub is there to prevent. So a module of
the project that is not yet loaded is only compiled.
"""

import dis
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from ageval.core.references import is_users_file
from ageval.instrument.reach import names_in

_IMPORT_FUNCTIONS = {"import_module", "__import__"}
_LOADS_OF_NAMES = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FAST", "LOAD_ATTR", "LOAD_METHOD")


@dataclass
class LateImports:
    """What some functions get from their imports, and from the imports of those modules."""

    objects: list[Any] = field(default_factory=list)  # from modules that are loaded
    # By the name of each module of the project that is not loaded: the names that its code uses.
    unloaded: dict[str, set[str]] = field(default_factory=dict)
    is_computed: bool = False  # a module's name is an expression, so it may be any

    def add(self, function: FunctionType) -> None:
        self._follow(function.__code__, function.__globals__.get("__package__"))

    def _follow(self, code: CodeType, package: str | None) -> None:
        names = set(names_in(code))
        for module in _imported_by(code, package):
            if module is None:
                self.is_computed = True
            elif module in sys.modules:
                namespace = getattr(sys.modules[module], "__dict__", {})
                self.objects += [namespace[name] for name in names if name in namespace]
            elif module not in self.unloaded and (file := _users_file(module)):
                with suppress(OSError, SyntaxError, ValueError):  # its import would fail too
                    compiled = compile(file.read_bytes(), file, "exec", dont_inherit=True)
                    self.unloaded[module] = set(names_in(compiled))
                    is_package = file.stem == "__init__"
                    self._follow(compiled, module if is_package else module.rpartition(".")[0])


def _imported_by(code: CodeType, package: str | None) -> Iterator[str | None]:
    """Yield the name of each module that some code may import, or None for a computed name."""
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from _imported_by(constant, package)
    ignored = ("EXTENDED_ARG", "PUSH_NULL", "PRECALL")
    steps = [step for step in dis.get_instructions(code) if step.opname not in ignored]
    for index, step in enumerate(steps):
        if step.opname == "IMPORT_NAME":
            level, members = steps[index - 2].argval, steps[index - 1].argval
            with suppress(ImportError):  # a relative import outside any package
                module = resolve_name("." * level + step.argval, package)
                yield from (module, *(f"{module}.{member}" for member in members or ()))
        elif step.opname.startswith(_LOADS_OF_NAMES) and step.argval in _IMPORT_FUNCTIONS:
            argument, *following = steps[index + 1 : index + 3]
            is_literal = argument.opname == "LOAD_CONST" and following[0].opname.startswith("CALL")
            yield str(argument.argval) if is_literal else None


def _users_file(module: str) -> Path | None:
    """Return a module's source, if it is the project's. Asking Python would import its package."""
    top, *inner = module.split(".")
    try:
        spec = find_spec(top)
    except (ImportError, ValueError):
        return None
    if spec is None:
        return None
    files = [] if inner else [Path(spec.origin or "")]
    for folder in spec.submodule_search_locations or ():
        path = Path(folder, *inner)
        files += [path / "__init__.py", path.with_suffix(".py")]
    sources = (file for file in files if file.suffix == ".py" and is_users_file(str(file)))
    return next((file for file in sources if file.is_file()), None)
