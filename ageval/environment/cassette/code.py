"""The project's code that a call depended on, by names that are the same on every machine.

Everything that was seen to run counts. Code that did not run during a call can still have shaped
its result, and three rules add that. They only ever add, so a wrong guess costs a miss.

- A cache may have answered in its place. So whatever a function was ever seen to call counts with
  it, and so does any function that it mentions and that has run or is decorated.
- It may have set a variable that the call reads, as a node may. So the functions that write to
  such a variable count, with their callers.
- It may have run at import. So a module's top level counts, apart from the constants and plain
  functions that none of the counted code mentions.

The calls that lay out a graph are left out, unless a call may depend on which nodes have run.
"""

import os
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple, TypeVar

from ageval.core.file_stamps import ABSENT, file_digest
from ageval.core.module_outline import (
    FunctionOutline,
    ModuleOutline,
    StatementOutline,
    imported_names,
    names_used_whole,
    outline_module,
    without_wiring,
)
from ageval.core.references import is_users_file
from ageval.core.syntax import CodeFragment, parse_source_file
from ageval.core.values import digest
from ageval.environment.cassette.observer import TOP_LEVEL, CodeSite, Observer
from ageval.instrument.opened_files import OpenedFiles

T = TypeVar("T")

_OUTSIDE_PREFIX = "<path>/"  # begins the name of a file that is outside the project, on `sys.path`
# Code that mentions one of these may read any variable of a module.
_REFLECTION = {"globals", "locals", "vars", "eval", "exec", "import_module", "__import__"}
_REFLECTION |= {"modules", "__globals__"}
# Code that mentions one of these may read any docstring.
_DOCSTRING_READERS = {"__doc__", "getdoc", "getsource"}


class CodeUnit(NamedTuple):
    """A function, by its file and its qualified name. An empty name stands for the top level."""

    file: str
    name: str


@dataclass(frozen=True)
class CallFacts:
    """What is known of a call before its dependencies are followed."""

    ran: set[CodeUnit]
    modules: Collection[str]  # the files that were imported as the target loaded
    variables: Collection[str]  # the top-level names that hold the tool
    is_built_late: bool  # an attempt built the tool, so it may hold anything computed so far


@dataclass(frozen=True)
class CodeUsed:
    """The code that one call depended on."""

    own: frozenset[CodeUnit]  # what ran for it, during the call or earlier
    everything: frozenset[CodeUnit]  # with what loading ran, and all the top levels
    variables: frozenset[str]  # the shared variables that it may read


class ProjectCode:
    """The user's source files, each as it was when it was first needed."""

    def __init__(self, files: OpenedFiles) -> None:
        self._files = files
        self._outside_paths: dict[str, Path] = {}
        self.file_name = cache(self._file_name)
        self.module = cache(self._module)
        self.unit_at = cache(self._unit_at)
        self.prerequisites = cache(self._prerequisites)
        self.select = cache(self._select)

    def _file_name(self, file: str) -> str | None:
        """Return a file's path from the project's folder, or else from its import folder."""
        path = Path(os.path.realpath(file))
        if not (is_users_file(file) and path.is_file()):
            return None
        if name := self._files.project_name(file):
            return name
        folders = [folder for folder in _import_folders() if path.is_relative_to(folder)]
        deepest = max(folders, key=lambda folder: len(folder.parts), default=path.parent)
        name = _OUTSIDE_PREFIX + path.relative_to(deepest).as_posix()
        self._outside_paths[name] = path
        return name

    def path(self, name: str) -> Path:
        """Return where the file with this name is on this machine."""
        if not name.startswith(_OUTSIDE_PREFIX):
            return self._files.root / name
        if name in self._outside_paths:
            return self._outside_paths[name]
        for folder in _import_folders():
            path = folder / name.removeprefix(_OUTSIDE_PREFIX)
            if path.is_file():
                return path
        return Path(name)

    def _module(self, name: str) -> ModuleOutline | None:
        """Parse a file. Return None if it is gone, or is no Python, as a compiled template."""
        path = self.path(name)
        source = parse_source_file(str(path)) if path.suffix == ".py" else None
        return outline_module(source) if source else None

    def _function(self, unit: CodeUnit) -> FunctionOutline | None:
        module = self.module(unit.file)
        return module.functions.get(unit.name) if module else None

    def _unit_at(self, file: str, line: int) -> CodeUnit | None:
        """Return the innermost function around a line, or else the file's top level."""
        name = self.file_name(file)
        if name is None:
            return None
        module = self.module(name)
        return CodeUnit(name, module.function_at(line) if module else "")

    def units(self, sites: Iterable[CodeSite]) -> set[CodeUnit]:
        """Return the functions and top levels that hold the code which was seen to run."""
        found = set()
        for site in sites:
            if unit := self.unit_at(site.file, 0 if site.name == TOP_LEVEL else site.line):
                found.add(unit)
        return found

    def _prerequisites(self, unit: CodeUnit) -> set[CodeUnit]:
        """Return what surrounds a function, and the top levels of what it imports."""
        found = {CodeUnit(unit.file, ""), *self._imports(unit)}
        parts = unit.name.split(".")
        for depth in range(1, len(parts) + 1):
            enclosing = CodeUnit(unit.file, ".".join(parts[:depth]))
            if self._function(enclosing):
                found.add(enclosing)
        return found

    def _imports(self, unit: CodeUnit) -> Iterator[CodeUnit]:
        """Yield the top levels that a unit imports, which may have been loaded long before."""
        module, function = self.module(unit.file), self._function(unit)
        if function:
            pieces = function.definitions
        elif module:
            pieces = [statement.code for statement in module.statements]
        else:
            return
        folders = [folder for folder in _import_folders() if is_users_file(str(folder))]
        for piece in pieces:
            for file in piece.imports(folders):
                if name := self.file_name(str(file)):
                    yield CodeUnit(name, "")

    def _select(self, units: frozenset[CodeUnit], has_wiring: bool = True) -> "CodeSelection":
        return CodeSelection(self, units, has_wiring)

    def used_by(self, call: CallFacts, observer: Observer) -> CodeUsed:
        """Return the code that a call depended on, by applying the rules until they add nothing."""
        # Other threads may still be adding to what the observer has seen, so it is copied.
        seen = {site: called.copy() for site, called in observer.callees.copy().items()}
        callees: dict[CodeUnit, set[CodeUnit]] = defaultdict(set)
        for caller, called in seen.items():
            for unit in self.units([caller]):
                callees[unit] |= self.units(called)
        imported_late = _closure(observer.late_imports.copy(), lambda site: seen.get(site, ()))
        shared = {CodeUnit(name, "") for name in call.modules}
        shared |= self.units(observer.shared.sites | imported_late)

        own = call.ran
        while True:
            everything = _closure(own | shared, self.prerequisites)
            selection = self.select(frozenset(unit for unit in everything if not unit.name))
            variables = selection.variables_in(own, call.variables)
            more = selection.possibly_cached(own, callees)
            for variable in variables:
                more |= selection.writers(variable)
            if observer.is_blind:
                more.update(selection.functions)
            if call.is_built_late:
                more |= callees.keys() & selection.functions.keys()
            if more <= own:
                return CodeUsed(frozenset(own), frozenset(everything), frozenset(variables))
            own = own | more


class CodeSelection:
    """Some of the project's modules and functions as they are now, with their digests.

    Names are matched across all of its modules without regard to scope, which can only add code.
    """

    def __init__(self, project: ProjectCode, units: frozenset[CodeUnit], has_wiring: bool) -> None:
        self._project = project
        self._units = units
        self._has_wiring = has_wiring
        self.files = {unit.file for unit in units}
        self._modules: dict[str, ModuleOutline] = {}
        self._statements: list[StatementOutline] = []
        for name in sorted(self.files):
            if module := project.module(name):
                self._modules[name] = module
                self._statements += module.statements
        self.writers = cache(self._writers)
        self._without_wiring = cache(without_wiring)  # so that each piece stays one object

    @cached_property
    def functions(self) -> dict[CodeUnit, FunctionOutline]:
        """Every function of its modules, whether or not it is selected."""
        found = {}
        for file, module in self._modules.items():
            for name, function in module.functions.items():
                found[CodeUnit(file, name)] = function
        return found

    @cached_property
    def _imported(self) -> dict[str, set[str]]:
        """The dotted names that each imported name stands for."""
        found = defaultdict(set)
        for module in self._modules.values():
            for name, dotted in imported_names(module.whole).items():
                found[name].add(dotted)
        return dict(found)

    def _original_names(self, name: str) -> set[str]:
        """Return what an imported name is called where it comes from."""
        return {dotted.rpartition(".")[2] for dotted in self._imported.get(name, ())}

    def _with_original_names(self, names: set[str]) -> set[str]:
        return names.union(*map(self._original_names, names))

    @cached_property
    def _bindings(self) -> dict[str, list[StatementOutline]]:
        """The statements that bind each name, at a top level or in a factory."""
        statements = list(self._statements)
        for module in self._modules.values():
            statements += module.assignments_in_factories
        found = defaultdict(list)
        for statement in statements:
            for name in statement.binds:
                found[name].append(statement)
        return dict(found)

    def _functions_among(self, units: Iterable[CodeUnit]) -> list[FunctionOutline]:
        return [self.functions[unit] for unit in units if unit in self.functions]

    def _definitions(self, units: Iterable[CodeUnit]) -> list[CodeFragment]:
        return [code for function in self._functions_among(units) for code in function.definitions]

    def names_in(self, units: Iterable[CodeUnit]) -> set[str]:
        """Return the names that these functions mention, also by way of a variable or an import."""

        def names_behind(name: str) -> Iterator[str]:
            yield from self._original_names(name)
            for statement in self._bindings.get(name, ()):
                yield from statement.code.outer_names

        mentioned = {name for function in self._functions_among(units) for name in function.names}
        return _closure(mentioned, names_behind)

    def words_in(self, units: Collection[CodeUnit]) -> set[str]:
        """Return those names, with the short texts in these functions and in their constants."""
        names = self.names_in(units)
        pieces = self._definitions(units)
        for name in names:
            pieces += [statement.code for statement in self._bindings.get(name, ())]
        return names.union(*(piece.words for piece in pieces))

    def packages_in(self, units: Collection[CodeUnit]) -> set[str]:
        """Return the top-level names of what these functions use by way of an import."""
        packages = set()
        for name in self.names_in(units):
            packages |= {dotted.partition(".")[0] for dotted in self._imported.get(name, ())}
        return packages - {""}  # which a relative import gives

    def variables_in(self, units: Iterable[CodeUnit], extra: Iterable[str]) -> set[str]:
        """Return the shared variables and classes that these functions mention, or `extra` names.

        What a function returns may be shared too, and goes by the name `function()`.
        """
        names = self.names_in(units).union(extra)
        getters = {f"{unit.name}()" for unit in self.functions if unit.name in names}
        return (names & self._variables) | getters

    @cached_property
    def _variables(self) -> set[str]:
        """The names that are bound by anything but an import or a function's definition."""
        found = {"environ"}
        for name, statements in self._bindings.items():
            if any(name not in imported_names(statement.code) for statement in statements):
                found.add(name)
        return found - {unit.name for unit in self.functions}

    def _writers(self, variable: str) -> set[CodeUnit]:
        """Return the functions that change a variable, and those that call them."""

        def callers(callee: CodeUnit) -> list[CodeUnit]:
            name = callee.name.rpartition(".")[2]
            return [unit for unit, function in self.functions.items() if name in function.calls]

        aliases = {name for name in self._imported if variable in self._original_names(name)}
        names = {variable, *aliases}
        writers = {unit for unit, function in self.functions.items() if function.writes & names}
        return _closure(writers, callers)

    def possibly_cached(
        self, own: set[CodeUnit], callees: dict[CodeUnit, set[CodeUnit]]
    ) -> set[CodeUnit]:
        """Return the functions whose results the `own` ones may have had from a cache."""
        found: set[CodeUnit] = set()
        for unit in own:
            if unit.name:
                found.update(callees.get(unit, ()))
        mentioned = self.names_in(own)
        # A cache on disk, or a compiler, may stand in for a function that never ran here.
        mentioned_by_unseen = self.names_in(unit for unit in own if unit not in callees)
        for unit, function in self.functions.items():
            name = unit.name.removesuffix(".__init__").rpartition(".")[2]
            may_be_cached = unit in callees or function.is_decorated
            if name in mentioned_by_unseen or (name in mentioned and may_be_cached):
                found.add(unit)
        return found

    @cached_property
    def counted_code(self) -> list[CodeFragment]:
        """Its functions, and the top-level statements that can bear on them."""
        only_binding = {statement for statement in self._statements if statement.only_binds}
        acting = [statement.code for statement in self._statements if not statement.only_binds]
        found = self._as_counted([*self._definitions(self._units), *acting])
        while needed := self._statements_needed(found, only_binding):
            found += [statement.code for statement in needed]
            only_binding -= needed
        return found

    def _as_counted(self, pieces: Iterable[CodeFragment]) -> list[CodeFragment]:
        """Return the pieces, without the calls that lay out a graph if those do not count."""
        if self._has_wiring:
            return list(pieces)
        return list(filter(None, map(self._without_wiring, pieces)))

    def _statements_needed(
        self, pieces: list[CodeFragment], candidates: set[StatementOutline]
    ) -> set[StatementOutline]:
        """Return the candidates that bind a name which these pieces of code may read."""
        words = self._with_original_names({word for piece in pieces for word in piece.words})
        if words & _REFLECTION:
            return set(candidates)
        # A module that is passed around as an object may have any of its variables read.
        modules = {name for piece in pieces for name in names_used_whole(piece, self._imported)}
        modules = self._with_original_names(modules)
        return {
            statement
            for statement in candidates
            if statement.binds & words or _module_name(statement.code.file) in modules
        }

    @cached_property
    def digests(self) -> dict[CodeUnit, str]:
        """A digest of the counted code in each selected function and top level."""
        counted = set(self.counted_code)
        reads_docstrings = any(piece.words & _DOCSTRING_READERS for piece in counted)
        found = {}
        for unit in self._units:
            module = self._modules.get(unit.file)
            if unit.name:
                pieces = self._as_counted(self._definitions([unit]))
                found[unit] = _digest_code(pieces) if pieces else ABSENT
            elif module and not reads_docstrings:
                pieces = self._as_counted(statement.code for statement in module.statements)
                found[unit] = _digest_code(piece for piece in pieces if piece in counted)
            else:
                found[unit] = file_digest(self._project.path(unit.file))
        return found


def _digest_code(pieces: Iterable[CodeFragment]) -> str:
    return digest([piece.portable_digest for piece in pieces])


def _import_folders() -> list[Path]:
    return [Path(os.path.realpath(folder)) for folder in sys.path]


def _module_name(file: str) -> str:
    path = Path(file)
    return path.parent.name if path.stem == "__init__" else path.stem


def _closure(start: Iterable[T], successors: Callable[[T], Iterable[T]]) -> set[T]:
    """Return the starting items, with all that can be reached from them."""
    found = set(start)
    pending = list(found)
    while pending:
        new = set(successors(pending.pop())) - found
        found |= new
        pending += new
    return found
