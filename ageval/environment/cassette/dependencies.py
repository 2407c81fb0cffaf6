"""What a tool's recorded result depends on, and whether that is still as it was.

Dependencies are observed as a call is recorded, and stored as labels with digests. A replay
observes nothing: it takes each label's digest again, and any difference is a miss.
"""

import gc
import inspect
import os
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import BaseTool
from langchain_core.vectorstores import VectorStore

from ageval.core import git
from ageval.core.compat import mcp_connection, tool_function
from ageval.core.file_stamps import ABSENT, file_digest, file_stamp
from ageval.core.references import Reference
from ageval.core.values import digest, to_plain
from ageval.environment.cassette.code import Place, ProjectCode, Reach, Selection, Start
from ageval.environment.cassette.commands import files_named
from ageval.environment.cassette.encoding import subclasses_of
from ageval.environment.cassette.file import Recording, rewrite_line
from ageval.environment.cassette.observer import MODULE, Activity, Observer, site_of
from ageval.environment.cassette.packages import is_package, version_of
from ageval.environment.cassette.session import REMOTE
from ageval.environment.cassette.state import keys_read, state_given
from ageval.instrument.opened_files import OpenedFiles
from ageval.instrument.requests import Request

Depends = dict[str, str]  # a label, which is a kind and a name → its digest

# Secrets and addresses say how a service is reached. They differ from machine to machine.
_OF_THE_MACHINE = re.compile(
    r"(?i)(^|_)(key|token|secret|password|url|uri|host|port|dsn|endpoint)$"
)
_NO_WIRING = "wiring left out"  # among the labels of a call that no graph's layout bears on
_DESCRIPTIONS = {
    "function": "{}",
    "module": "the top level of {}",
    "writers": "the code that writes to {}",
    "state": "the state's {}",
}


@dataclass(frozen=True)
class TargetVersion:
    """What picks one version of a target out of the project's code."""

    reference: Reference | None = None  # None for an object, a prompt or a service
    config: Any = None
    variables: Mapping[str, str] = field(default_factory=dict)  # those that are committed


@dataclass(frozen=True)
class CallInputs:
    """A call, with what its dependencies must know of its attempt."""

    request: Request
    case_digest: str
    digest_data: Callable[[Any], str]  # without secrets, masks and moments


class Dependencies:
    """What the tools and retrievers of one target depend on. Make it before that is loaded."""

    def __init__(self, recording: Recording, files: OpenedFiles, target: TargetVersion) -> None:
        self._recording, self._files, self._target = recording, files, target
        self._code = ProjectCode(files)
        self._observer = Observer()
        self._modules_before: set[str] = set()
        self._modules_loaded: dict[str, dict[str, Any]] = {}  # with their variables
        self._files_loaded: set[str] | None = None  # None until loading has ended
        self._objects_loaded: dict[int, Any] = {}
        self._digests: dict[str, str] = {}  # of files, before the target changed them
        self._stamps: dict[str, str] = {}
        self._version_of = cache(version_of)
        self._files_of_command = cache(lambda command: command.files())

    def start(self, observes: bool) -> None:
        """Call this just before the target loads. Only a recording needs to observe."""
        self._modules_before = set(sys.modules)
        self._files.before_reading = self._digest_of_file
        if observes:
            self._observer.start()

    def close(self) -> None:
        self._observer.stop()

    def loaded(self) -> None:
        """Note what loading left, before any attempt can change it."""
        self._observer.is_loading = False
        self._files_loaded = set(self._files.readers)
        for name in set(sys.modules) - self._modules_before:
            variables = getattr(sys.modules.get(name), "__dict__", {})
            file = variables.get("__file__")
            if isinstance(file, str) and (module := self._code.name_of(file)):
                self._modules_loaded[module] = variables
                self._code.module(module)  # a later edit must not pass for the code that runs
        labels = {label for each in self._recording.depends.values() for label in each}
        recorded = {name for kind, name in map(_split, labels) if kind == "file"}
        for name in recorded | (self._files.mutable & self._files_loaded):
            self._digest_of_file(name)
        if self._observer.is_running:
            bases = (BaseTool, BaseRetriever, VectorStore)
            kinds = {kind for base in bases for kind in subclasses_of(base)}
            self._objects_loaded = {
                id(each): each for each in gc.get_objects() if type(each) in kinds
            }

    def observing(self, activity: Activity) -> AbstractContextManager[None]:
        return self._observer.call(activity)

    def functions_run(self) -> set[str]:
        """Return the names of the user's functions that have been seen to run."""
        places = self._code.places_of(self._observer.callees.copy())  # a class's body is none
        return {place.name.rpartition(".")[2] for place in places}

    def of(self, call: CallInputs, activity: Activity, made_calls: bool) -> Depends:
        """Return what a call that has ended depended on. It `made_calls` to a graph, for one."""
        request = call.request
        start = Start(
            self._code.places_of(activity.sites.copy()) | self._places_of_tool(request.callee),
            self._modules_loaded,
            self._variables_holding(request.callee),
            is_built_late=id(_holder_of_data(request.callee)) not in self._objects_loaded,
        )
        reach = self._code.reached(self._observer, start)
        selection = self._code.selection(reach.everything)
        own = [place for place in reach.own if place.name]
        packages = {*selection.packages_in(own), _package_of(request.callee)}
        keys = keys_read(request, selection.words_in(own)) if request.injected else ()
        labels = [
            "target module",
            "target config",
            "target variables",
            "tool identity",
            *(_label_of(place) for place in reach.everything),
            *(f"writers {name}" for name in reach.variables),
            *(f"package {name}" for name in packages if is_package(name)),
            *(f"file {name}" for name in self._data_files(activity, reach, selection)),
            *(f"state {key}" for key in keys),
        ]
        if start.is_built_late:
            labels.append("case input")
        # Another graph of the module gets the same from a tool of its own, unless it sets it up.
        writers = set().union(*map(selection.writers_of, reach.variables))
        if start.is_built_late or not start.variables or writers - start.ran:
            labels.append("target name")
        # It may run a graph itself, or read what a node has left.
        names_graph = "StateGraph" in selection.names_in(own)
        nodes = writers - start.ran - self._code.places_of(self._observer.shared.sites.copy())
        if not (made_calls or names_graph or start.is_built_late or nodes):
            labels.append(_NO_WIRING)
            selection = self._code.selection(reach.everything, has_wiring=False)
        if self._is_remote(request):
            labels.append(REMOTE)
        return {label: self._digest(label, call, selection) for label in sorted(labels)}

    def changed(self, call: CallInputs, recorded: Depends) -> list[str]:
        """Return a description of each recorded dependency that is no longer as it was."""
        places = frozenset(filter(None, map(_place_of, recorded)))
        selection = self._code.selection(places, has_wiring=_NO_WIRING not in recorded)
        labels = [
            label
            for label, then in recorded.items()
            if not self._holds(label, then, call, selection)
        ]
        labels += [
            f"module {name}" for name in sorted(self._modules_loaded.keys() - selection.files)
        ]
        return [
            _DESCRIPTIONS[kind].format(name) if kind in _DESCRIPTIONS else f"the {kind} {name}"
            for kind, name in map(_split, labels)
        ]

    def _holds(self, label: str, then: str, call: CallInputs, selection: Selection) -> bool:
        now, (kind, name) = self._digest(label, call, selection), _split(label)
        if kind != "file":
            return now == then
        if self._recording.same_data(name, then, now):
            return True
        root = self._files.root
        return now == ABSENT and _is_ignored(root / name, root)  # as an index is in CI

    def _digest(self, label: str, call: CallInputs, selection: Selection) -> str:
        if place := _place_of(label):
            return selection.digests[place]
        kind, name = _split(label)
        digests: dict[str, Callable[[], str]] = {
            "writers": lambda: digest(sorted(map(_label_of, selection.writers_of(name)))),
            "package": lambda: self._version_of(name),
            "file": lambda: self._digest_of_file(name),
            "state": lambda: call.digest_data(to_plain(state_given(call.request).get(name))),
            "case": lambda: call.case_digest,
            "target": lambda: digest(self._of_target(name)),
            "tool": lambda: digest(to_plain(self._identity_of(call.request.callee))),
        }
        return digests[kind]() if kind in digests else ""

    def _of_target(self, part: str) -> Any:
        reference = self._target.reference
        if part == "config":
            return self._target.config
        if part == "variables":
            return _without_the_machines(self._target.variables)
        if reference is None:
            return None
        if part == "module":  # which may be typed as a file or as a module, from any folder
            return re.split(r"[./\\]", reference.module.removesuffix(".py"))[-1]
        return to_plain([reference.name, reference.arguments])

    def _identity_of(self, callee: Any) -> list[Any]:
        """Return which of several namesakes a tool is, and how its MCP server is started."""
        function = _function_of(callee)
        found: list[Any] = [type(callee).__name__, getattr(function, "__name__", None)]
        found.append(sorted(map(_label_of, self._places_of_tool(callee))))
        connection = mcp_connection(callee) or {}
        for argument in map(str, connection.get("args", ())):
            found.append(
                self._files.name_of(argument) if Path(argument).is_absolute() else argument
            )
        variables = _without_the_machines(connection.get("env") or {})
        found.append({name: v for name, v in variables.items() if os.environ.get(name) != v})
        return [*found, self._variables_holding(callee)]

    def _variables_holding(self, callee: Any) -> list[str]:
        """Return the top-level names of a tool in the modules that loading brought."""
        holder = _holder_of_data(callee)
        variables = (pair for each in self._modules_loaded.values() for pair in each.copy().items())
        return sorted({name for name, value in variables if value is holder})

    def _is_remote(self, request: Request) -> bool:
        if (connection := mcp_connection(request.callee)) is None:
            return False
        return "url" in connection or not (connection or self._observer.shared.commands)

    def _places_of_tool(self, callee: Any) -> set[Place]:
        function = _function_of(callee)
        sites = [site_of(function.__code__)] if inspect.isfunction(function) else []
        return self._code.places_of(sites)

    def _data_files(self, activity: Activity, reach: Reach, selection: Selection) -> set[str]:
        """Return the files that the call read, or that were read earlier on its behalf."""
        readers = self._files.readers.copy()
        names = set(readers if self._files_loaded is None else self._files_loaded)
        for name, lines in readers.items():
            if any(self._code.place_at(*line) in reach.everything for line in lines.copy()):
                names.add(name)
        names -= selection.files
        root = self._files.root
        names -= {
            name for name in names if name.endswith(".env") and _is_ignored(root / name, root)
        }
        imported = (site.file for site in activity.sites.copy() if site.name == MODULE)
        names |= activity.files - set(map(self._code.name_of, imported))
        names.update(self._files_only_named(selection))
        commands = activity.commands | self._observer.shared.commands
        for command, starters in self._observer.starters.copy().items():
            if self._code.places_of(starters.copy()) & reach.everything:
                commands.add(command)
        started = (file for each in commands for file in self._files_of_command(each))
        return names.union(filter(None, map(self._files.name_of, started)))

    def _files_only_named(self, selection: Selection) -> Iterator[str]:
        """Yield those that Python did not open. Native code may have, as DuckDB does."""
        words: dict[Path, set[str]] = defaultdict(set)
        for code in selection.counted_code:
            for folder in (self._files.root, Path(code.file).parent):
                words[folder] |= {word for word in code.words if "." in word or "/" in word}
        for folder, texts in words.items():
            for name in filter(None, map(self._files.name_of, files_named(texts, folder))):
                if not name.endswith(".py") and self._files.is_only_named(name):
                    yield name

    def rewrites(self) -> Iterator[str]:
        """Yield lines that say what the target itself has made of a file, which is no edit."""
        for name in self._files.mutable.intersection(self._digests):
            path = self._files.root / name
            if self._stamps.get(name) != (stamp := file_stamp(path)):
                self._stamps[name] = stamp
                if (now := file_digest(path)) != self._digests[name]:
                    yield rewrite_line(name, self._digests[name], now)

    def _digest_of_file(self, name: str) -> str:
        if name not in self._digests:
            self._digests.setdefault(name, file_digest(self._files.root / name))
        return self._digests[name]


def _split(label: str) -> tuple[str, str]:
    kind, _, name = label.partition(" ")
    return kind, name


def _label_of(place: Place) -> str:
    return f"function {place.file}:{place.name}" if place.name else f"module {place.file}"


def _place_of(label: str) -> Place | None:
    kind, name = _split(label)
    if kind == "function":
        return Place(*name.rsplit(":", 1))
    return Place(name, "") if kind == "module" else None


def _function_of(callee: Any) -> Any:
    """Return the function behind a tool's or a retriever's wrappers."""
    function = tool_function(callee)
    function = inspect.unwrap(function.func if isinstance(function, partial) else function)
    return getattr(function, "__func__", function)


def _holder_of_data(callee: Any) -> Any:
    """Return a retriever's vector store, since a node often makes the retriever anew."""
    return getattr(callee, "vectorstore", callee)


def _package_of(callee: Any) -> str:
    holder = _holder_of_data(callee)
    definition = _function_of(callee) if holder is callee else type(holder)
    return str(getattr(definition, "__module__", "")).partition(".")[0]


def _without_the_machines(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if not _OF_THE_MACHINE.search(name)}


_is_ignored = lru_cache(maxsize=1024)(git.is_ignored)
