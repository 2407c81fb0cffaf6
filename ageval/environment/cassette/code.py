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
from itertools import accumulate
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
from ageval.environment.cassette.observer import MODULE, Observer, Site
from ageval.instrument.opened_files import OpenedFiles

T = TypeVar("T")

_ELSEWHERE = "<path>/"  # begins the name of a file that is outside the project, on `sys.path`
# Code that mentions one of these may read any variable of a module, or any docstring.
_REFLECTION = {"globals", "locals", "vars", "eval", "exec", "import_module", "__import__"}
_REFLECTION |= {"modules", "__globals__"}
_READS_DOCSTRINGS = {"__doc__", "getdoc", "getsource"}


class Place(NamedTuple):
    """A function, by its file and its qualified name. An empty name stands for the top level."""

    file: str
    name: str


class ProjectCode:
    """The user's source files, each as it was when it was first needed."""

    def __init__(self, files: OpenedFiles) -> None:
        self._files = files
        self._paths: dict[str, Path] = {}
        self.name_of = cache(self._name_of)
        self.module = cache(self._module)
        self.place_at = cache(self._place_at)
        self.needed_for = cache(self._needed_for)
        self.selection = cache(self._selection)

    def _name_of(self, file: str) -> str | None:
        """Return a file's path from the project's folder, or else from its import folder."""
        path = Path(os.path.realpath(file))
        if not (is_users_file(file) and path.is_file()):
            return None
        if name := self._files.name_of(file):
            return name
        homes = [home for home in _import_folders() if path.is_relative_to(home)]
        home = max(homes, key=lambda each: len(each.parts), default=path.parent)
        name = _ELSEWHERE + path.relative_to(home).as_posix()
        self._paths[name] = path
        return name

    def path_of(self, name: str) -> Path:
        if not name.startswith(_ELSEWHERE):
            return self._files.root / name
        paths = (home / name.removeprefix(_ELSEWHERE) for home in _import_folders())
        return self._paths.get(name) or next(filter(Path.is_file, paths), Path(name))

    def _module(self, name: str) -> ModuleOutline | None:
        """Return None for a file that is gone, or that is no Python, as a compiled template."""
        path = self.path_of(name)
        source = parse_source_file(str(path)) if path.suffix == ".py" else None
        return outline_module(source) if source else None

    def function(self, place: Place) -> FunctionOutline | None:
        module = self.module(place.file)
        return module.functions.get(place.name) if module else None

    def _place_at(self, file: str, line: int) -> Place | None:
        """Return the innermost function around a line, or else the file's top level."""
        if (name := self.name_of(file)) is None:
            return None
        module = self.module(name)
        return Place(name, module.function_at(line) if module else "")

    def places_of(self, sites: Iterable[Site]) -> set[Place]:
        lines = ((each.file, 0 if each.name == MODULE else each.line) for each in sites)
        return {place for line in lines if (place := self.place_at(*line))}

    def _needed_for(self, place: Place) -> set[Place]:
        """Return what surrounds a function, and the top levels of what it imports."""
        names = list(accumulate(place.name.split("."), "{}.{}".format))
        around = (Place(place.file, name) for name in names)
        return {Place(place.file, ""), *filter(self.function, around), *self._imports(place)}

    def _imports(self, place: Place) -> set[Place]:
        """Return the top levels that it imports, which may have been loaded long before."""
        module, function = self.module(place.file), self.function(place)
        if function:
            pieces = function.definitions
        else:
            pieces = [each.code for each in module.statements] if module else []
        folders = [each for each in _import_folders() if is_users_file(str(each))]
        names = (self.name_of(str(file)) for each in pieces for file in each.imports(folders))
        return {Place(name, "") for name in names if name}

    def _selection(self, places: frozenset[Place], has_wiring: bool = True) -> "Selection":
        return Selection(self, places, has_wiring)

    def reached(self, observer: Observer, start: "Start") -> "Reach":
        """Return the code that a call depended on."""
        seen = {site: called.copy() for site, called in observer.callees.copy().items()}
        callees: dict[Place, set[Place]] = defaultdict(set)
        for caller, called in seen.items():
            for place in self.places_of([caller]):
                callees[place] |= self.places_of(called)
        imported = _closure(observer.late_imports.copy(), lambda site: seen.get(site, ()))
        own = start.ran
        shared = {Place(name, "") for name in start.modules}
        shared |= self.places_of(observer.shared.sites | imported)
        while True:
            everything = _closure(own | shared, self.needed_for)
            selection = self.selection(frozenset(each for each in everything if not each.name))
            variables = selection.variables_in(own, start.variables)
            more = selection.behind(own, callees).union(*map(selection.writers_of, variables))
            if observer.is_blind:
                more |= selection.functions.keys()
            if start.is_built_late:
                more |= callees.keys() & selection.functions.keys()
            if more <= own:
                return Reach(frozenset(own), frozenset(everything), frozenset(variables))
            own = own | more


@dataclass(frozen=True)
class Start:
    """What is known of a call before its dependencies are followed."""

    ran: set[Place]
    modules: Collection[str]  # that loading brought
    variables: Collection[str]  # that hold the tool
    is_built_late: bool  # by an attempt, so it may hold anything that has been computed so far


@dataclass(frozen=True)
class Reach:
    """The code that one call depended on."""

    own: frozenset[Place]  # what ran for it, now or earlier
    everything: frozenset[Place]  # with what loading ran, and all the top levels
    variables: frozenset[str]  # the shared ones that it may read


class Selection:
    """Some of the project's modules and functions, as they are now."""

    def __init__(self, project: ProjectCode, places: frozenset[Place], has_wiring: bool) -> None:
        self._project, self._places, self._has_wiring = project, places, has_wiring
        self.files = {each.file for each in places}
        found = {name: project.module(name) for name in sorted(self.files)}
        self._modules = {name: module for name, module in found.items() if module}
        self.writers_of = cache(self._writers_of)
        self._without_wiring = cache(without_wiring)  # so that each piece stays one object
        self._statements = [each for m in self._modules.values() for each in m.statements]

    @cached_property
    def functions(self) -> dict[Place, FunctionOutline]:
        """Return every function of its modules, whether or not that counts."""
        return {
            Place(file, name): function
            for file, module in self._modules.items()
            for name, function in module.functions.items()
        }

    @cached_property
    def _imported(self) -> dict[str, set[str]]:
        found = defaultdict(set)
        for module in self._modules.values():
            for name, dotted in imported_names(module.whole).items():
                found[name].add(dotted)
        return dict(found)

    def _originals(self, name: str) -> set[str]:
        """Return what an imported name is called where it comes from."""
        return {each.rpartition(".")[2] for each in self._imported.get(name, ())}

    @cached_property
    def _bindings(self) -> dict[str, list[StatementOutline]]:
        found = defaultdict(list)
        inner = (each for m in self._modules.values() for each in m.assignments_in_factories)
        for statement in (*self._statements, *inner):
            for name in statement.binds:
                found[name].append(statement)
        return dict(found)

    def names_in(self, places: Iterable[Place]) -> set[str]:
        """Return what these functions mention, also by way of a variable or an import."""

        def behind(name: str) -> Iterator[str]:
            yield from self._originals(name)
            for statement in self._bindings.get(name, ()):
                yield from statement.code.outer_names

        functions = filter(None, map(self.functions.get, places))
        return _closure({name for each in functions for name in each.names}, behind)

    def words_in(self, places: Iterable[Place]) -> set[str]:
        """Return those names, with the short texts in these functions and in their constants."""
        places = list(places)
        names = self.names_in(places)
        pieces = [each.code for name in names for each in self._bindings.get(name, ())]
        pieces += self._definitions(places)
        return names.union(*(each.words for each in pieces))

    def _definitions(self, places: Iterable[Place]) -> list[CodeFragment]:
        functions = filter(None, map(self.functions.get, places))
        return [code for each in functions for code in each.definitions]

    def packages_in(self, places: Collection[Place]) -> set[str]:
        """Return the top-level names of what these functions use by way of an import."""
        dotted = (each for name in self.names_in(places) for each in self._imported.get(name, ()))
        return {each.partition(".")[0] for each in dotted} - {""}

    def variables_in(self, places: Iterable[Place], more: Iterable[str]) -> set[str]:
        """Return the shared variables and the classes that these functions mention, or `more`."""
        names = self.names_in(places).union(more)
        getters = {f"{each.name}()" for each in self.functions if each.name in names}
        return (names & self._variables) | getters

    @cached_property
    def _variables(self) -> set[str]:
        found = {"environ"}
        for name, statements in self._bindings.items():
            if any(name not in imported_names(each.code) for each in statements):
                found.add(name)
        return found - {place.name for place in self.functions}

    def _writers_of(self, variable: str) -> set[Place]:
        """Return the functions that change a variable, and those that call them."""

        def callers(place: Place) -> Iterator[Place]:
            name = place.name.rpartition(".")[2]
            return (other for other, each in self.functions.items() if name in each.calls)

        names = {variable, *(each for each in self._imported if variable in self._originals(each))}
        writers = {place for place, each in self.functions.items() if each.writes & names}
        return _closure(writers, callers)

    def behind(self, own: set[Place], callees: dict[Place, set[Place]]) -> set[Place]:
        """Return the functions whose results these may have had from a cache."""
        found = {each for place in own if place.name for each in callees.get(place, ())}
        mentioned = self.names_in(own)
        # A cache on disk, or a compiler, may stand in for a function that never ran here.
        needed = self.names_in(place for place in own if place not in callees)
        for place, function in self.functions.items():
            parts = place.name.removesuffix(".__init__").split(".")
            may_be_cached = place in callees or function.is_decorated
            if parts[-1] in needed or (parts[-1] in mentioned and may_be_cached):
                found.add(place)
        return found

    @cached_property
    def counted_code(self) -> list[CodeFragment]:
        """Return its functions, and the top-level statements that can bear on them."""
        found = self._as_counted(self._definitions(self._places))
        found += self._as_counted(each.code for each in self._statements if not each.only_binds)
        waiting = {each for each in self._statements if each.only_binds}
        while needed := self._needed_by(found, waiting):
            found += [each.code for each in needed]
            waiting -= needed
        return found

    def _as_counted(self, pieces: Iterable[CodeFragment]) -> list[CodeFragment]:
        if self._has_wiring:
            return list(pieces)
        return list(filter(None, map(self._without_wiring, pieces)))

    def _needed_by(
        self, pieces: list[CodeFragment], waiting: set[StatementOutline]
    ) -> set[StatementOutline]:
        words = {word for each in pieces for word in each.words}
        words = words.union(*map(self._originals, words))
        if words & _REFLECTION:
            return set(waiting)
        whole = {name for each in pieces for name in names_used_whole(each, self._imported)}
        whole = whole.union(*map(self._originals, whole))
        return {
            statement
            for statement in waiting
            if statement.binds & words or _module_name(statement.code.file) in whole
        }

    @cached_property
    def digests(self) -> dict[Place, str]:
        counted = set(self.counted_code)
        reads_docstrings = any(each.words & _READS_DOCSTRINGS for each in counted)
        found = {}
        for place in self._places:
            module = self._modules.get(place.file)
            if place.name:
                pieces = self._as_counted(self._definitions([place]))
                found[place] = _digest_of_code(pieces) if pieces else ABSENT
            elif module and not reads_docstrings:
                pieces = self._as_counted(each.code for each in module.statements)
                found[place] = _digest_of_code(each for each in pieces if each in counted)
            else:
                found[place] = file_digest(self._project.path_of(place.file))
        return found


def _digest_of_code(pieces: Iterable[CodeFragment]) -> str:
    return digest([each.portable_digest for each in pieces])


def _import_folders() -> list[Path]:
    return [Path(os.path.realpath(each)) for each in sys.path]


def _module_name(file: str) -> str:
    path = Path(file)
    return path.parent.name if path.stem == "__init__" else path.stem


def _closure(start: Iterable[T], successors: Callable[[T], Iterable[T]]) -> set[T]:
    found = set(start)
    waiting = list(found)
    while waiting:
        new = set(successors(waiting.pop())) - found
        found |= new
        waiting += new
    return found
