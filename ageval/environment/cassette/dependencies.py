"""What a tool's recorded result depends on, and whether that is still as it was.

Dependencies are observed as a call is recorded, and stored as labels with digests. A replay
observes nothing: it takes each label's digest again, and any difference is a miss.

A label is a kind and a name, such as `function tools.py:refund`, `file prices.csv` or
`package httpx`. Labels and digests are stored, so neither may change.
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
from importlib import metadata
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import BaseTool
from langchain_core.vectorstores import VectorStore

from ageval.core import git
from ageval.core.compat import mcp_connection, tool_function
from ageval.core.file_stamps import ABSENT, file_digest, file_stamp
from ageval.core.references import Reference, is_users_file
from ageval.core.values import digest, to_plain
from ageval.environment.cassette.code import (
    CallFacts,
    CodeSelection,
    CodeUnit,
    CodeUsed,
    ProjectCode,
)
from ageval.environment.cassette.encoding import loaded_subclasses
from ageval.environment.cassette.observer import (
    TOP_LEVEL,
    Activity,
    CodeSite,
    Observer,
    StartedCommand,
    files_named,
)
from ageval.environment.cassette.recording import REMOTE_SERVER, Recording, rewrite_line
from ageval.environment.cassette.tool_state import injected_state, state_keys_read
from ageval.instrument.opened_files import OpenedFiles
from ageval.instrument.requests import Request

DependencyDigests = dict[str, str]  # by label

# Secrets and addresses say how a service is reached. They differ from machine to machine.
_MACHINE_VARIABLE = re.compile(
    r"(?i)(^|_)(key|token|secret|password|url|uri|host|port|dsn|endpoint)$"
)
# These carry every call, and a replay runs them. So it can test an upgrade of them.
_FRAMEWORK = {"langchain", "langchain_core", "langgraph", "pydantic", "typing_extensions"}
_ALWAYS = ("target module", "target config", "target variables", "tool identity")
_NO_WIRING = "wiring left out"  # among the labels of a call that no graph's layout bears on
_DESCRIPTIONS = {
    "function": "{}",
    "module": "the top level of {}",
    "writers": "the code that writes to {}",
    "state": "the state's {}",
}

_is_ignored_by_git = lru_cache(maxsize=1024)(git.is_ignored)


@dataclass(frozen=True)
class TargetVersion:
    """The settings that pick one version of a target out of the project's code."""

    reference: Reference | None = None  # None for an object, a prompt or a service
    config: Any = None
    variables: Mapping[str, str] = field(default_factory=dict)  # those that are committed


@dataclass(frozen=True)
class CallInputs:
    """A call, with what its dependencies must know of its attempt."""

    request: Request
    case_digest: str
    digest_data: Callable[[Any], str]  # without secrets, masks and volatile values


class Dependencies:
    """Works out what the tools and retrievers of one target depend on, for all its cassettes.

    Call `start` before the target is loaded, `loaded` after that, and `close` at the end.
    """

    def __init__(self, recording: Recording, files: OpenedFiles, target: TargetVersion) -> None:
        self._recording = recording
        self._files = files
        self._target = target
        self._code = ProjectCode(files)
        self._observer = Observer()
        self._modules_before: set[str] = set()
        self._modules_loaded: dict[str, dict[str, Any]] = {}  # by file: its variables
        self._files_loaded: set[str] | None = None  # None until loading has ended
        self._objects_loaded: dict[int, Any] = {}  # tools and vector stores, by their ids
        self._file_digests: dict[str, str] = {}  # from before the target changed the files
        self._file_stamps: dict[str, str] = {}
        self._package_version = cache(_package_version)
        self._command_files = cache(StartedCommand.files)

    def start(self, observes: bool) -> None:
        """Call this just before the target loads. Only making a recording needs to observe."""
        self._modules_before = set(sys.modules)
        self._files.before_reading = self._digest_file
        if observes:
            self._observer.start()

    def loaded(self) -> None:
        """Note what loading left, before any attempt can change it."""
        self._observer.is_loading = False
        self._files_loaded = set(self._files.readers)
        for module in set(sys.modules) - self._modules_before:
            variables = getattr(sys.modules.get(module), "__dict__", {})
            file = variables.get("__file__")
            name = self._code.file_name(file) if isinstance(file, str) else None
            if name:
                self._modules_loaded[name] = variables
                self._code.module(name)  # a later edit must not pass for the code that runs

        data_files = self._files.mutable & self._files_loaded
        for labels in self._recording.depends.values():
            data_files |= {name for kind, name in map(_split_label, labels) if kind == "file"}
        for name in data_files:
            self._digest_file(name)

        if self._observer.is_running:
            classes: set[type] = set()
            for base in (BaseTool, BaseRetriever, VectorStore):
                classes.update(loaded_subclasses(base))
            objects = [value for value in gc.get_objects() if type(value) in classes]
            self._objects_loaded = {id(value): value for value in objects}

    def close(self) -> None:
        """Stop observing."""
        self._observer.stop()

    def observe(self, activity: Activity) -> AbstractContextManager[None]:
        """Add what runs in this block to a call's activity."""
        return self._observer.observe(activity)

    def functions_run(self) -> set[str]:
        """Return the names of the user's functions that have been seen to run."""
        units = self._code.units(self._observer.callees.copy())  # a class's body is no function
        return {unit.name.rpartition(".")[2] for unit in units}

    def collect(self, call: CallInputs, activity: Activity, made_calls: bool) -> DependencyDigests:
        """Return what a call that has ended depended on. It `made_calls` to a model or a graph."""
        request, callee = call.request, call.request.callee
        observed = CallFacts(
            ran=self._code.units(activity.sites.copy()) | self._tool_units(callee),
            modules=self._modules_loaded,
            variables=self._variables_holding(callee),
            is_built_late=id(_data_holder(callee)) not in self._objects_loaded,
        )
        used = self._code.used_by(observed, self._observer)
        selection = self._code.select(used.everything)
        own_functions = [unit for unit in used.own if unit.name]
        packages = {*selection.packages_in(own_functions), _defining_package(callee)}

        labels = list(_ALWAYS)
        labels += map(_unit_label, used.everything)
        labels += [f"writers {name}" for name in used.variables]
        labels += [f"package {name}" for name in packages if _is_installed_package(name)]
        labels += [f"file {name}" for name in self._data_files(activity, used, selection)]
        if request.injected:
            keys = state_keys_read(request, selection.words_in(own_functions))
            labels += [f"state {key}" for key in keys]
        if observed.is_built_late:
            labels.append("case input")
        if self._is_remote(request):
            labels.append(REMOTE_SERVER)

        # Another graph of the module gets the same from a tool of its own, unless it sets it up.
        other_writers = set().union(*map(selection.writers, used.variables)) - observed.ran
        if observed.is_built_late or not observed.variables or other_writers:
            labels.append("target name")

        # The graph's layout counts if the tool may run a graph itself, or read what a node left.
        runs_graph = made_calls or "StateGraph" in selection.names_in(own_functions)
        writing_nodes = other_writers - self._code.units(self._observer.shared.sites.copy())
        if not (runs_graph or observed.is_built_late or writing_nodes):
            labels.append(_NO_WIRING)
            selection = self._code.select(used.everything, has_wiring=False)
        return {label: self._digest(label, call, selection) for label in sorted(labels)}

    def changes(self, call: CallInputs, recorded: DependencyDigests) -> list[str]:
        """Return a description of each recorded dependency that is no longer as it was."""
        units = frozenset(filter(None, map(_labelled_unit, recorded)))
        selection = self._code.select(units, has_wiring=_NO_WIRING not in recorded)
        changed = []
        for label, recorded_digest in recorded.items():
            if not self._is_unchanged(label, recorded_digest, self._digest(label, call, selection)):
                changed.append(label)
        new_modules = self._modules_loaded.keys() - selection.files
        changed += [f"module {name}" for name in sorted(new_modules)]
        return [_describe_label(label) for label in changed]

    def rewrite_lines(self) -> Iterator[str]:
        """Yield lines that say what the target itself has made of a file, which is no edit."""
        for name in self._files.mutable.intersection(self._file_digests):
            path = self._files.root / name
            stamp = file_stamp(path)
            if self._file_stamps.get(name) == stamp:
                continue
            self._file_stamps[name] = stamp
            current = file_digest(path)
            if current != self._file_digests[name]:
                yield rewrite_line(name, self._file_digests[name], current)

    def _is_unchanged(self, label: str, recorded: str, current: str) -> bool:
        kind, name = _split_label(label)
        if kind != "file":
            return current == recorded
        if self._recording.is_same_data(name, recorded, current):
            return True
        # A file that is never committed, such as an index, is rightly absent in CI.
        root = self._files.root
        return current == ABSENT and _is_ignored_by_git(root / name, root)

    def _digest(self, label: str, call: CallInputs, selection: CodeSelection) -> str:
        """Return the current digest of what a label names. That of a mere marker is empty."""
        if unit := _labelled_unit(label):
            return selection.digests[unit]
        kind, name = _split_label(label)
        match kind:
            case "writers":
                return digest(sorted(map(_unit_label, selection.writers(name))))
            case "package":
                return self._package_version(name)
            case "file":
                return self._digest_file(name)
            case "state":
                return call.digest_data(to_plain(injected_state(call.request).get(name)))
            case "case":
                return call.case_digest
            case "target":
                return digest(self._target_setting(name))
            case "tool":
                return digest(to_plain(self._tool_identity(call.request.callee)))
        return ""

    def _digest_file(self, name: str) -> str:
        """Return a file's digest from when it was first asked for."""
        if name not in self._file_digests:  # another thread may get there first
            self._file_digests.setdefault(name, file_digest(self._files.root / name))
        return self._file_digests[name]

    def _target_setting(self, name: str) -> Any:
        reference = self._target.reference
        if name == "config":
            return self._target.config
        if name == "variables":
            return _portable_variables(self._target.variables)
        if reference is None:
            return None
        if name == "module":  # which may be typed as a file or as a module, from any folder
            return re.split(r"[./\\]", reference.module.removesuffix(".py"))[-1]
        return to_plain([reference.name, reference.arguments])

    def _tool_identity(self, callee: Any) -> list[Any]:
        """Return what tells a tool from others of its name, and how its MCP server is started."""
        connection = mcp_connection(callee) or {}
        server_arguments = [
            self._files.project_name(argument) if Path(argument).is_absolute() else argument
            for argument in map(str, connection.get("args", ()))
        ]
        variables = _portable_variables(connection.get("env") or {})
        return [
            type(callee).__name__,
            getattr(_unwrapped_function(callee), "__name__", None),
            sorted(map(_unit_label, self._tool_units(callee))),
            *server_arguments,
            {name: value for name, value in variables.items() if os.environ.get(name) != value},
            self._variables_holding(callee),
        ]

    def _variables_holding(self, callee: Any) -> list[str]:
        """Return the top-level names of a tool in the modules that loading imported."""
        holder = _data_holder(callee)
        names = set()
        for variables in self._modules_loaded.values():
            names |= {name for name, value in variables.copy().items() if value is holder}
        return sorted(names)

    def _is_remote(self, request: Request) -> bool:
        """Return whether a tool is served by an MCP server that the target did not start."""
        connection = mcp_connection(request.callee)
        if connection is None:
            return False
        if connection:
            return "url" in connection
        return not self._observer.shared.commands  # an open session does not say where it leads

    def _tool_units(self, callee: Any) -> set[CodeUnit]:
        """Return the tool's own function, if that is the user's."""
        function = _unwrapped_function(callee)
        if not inspect.isfunction(function):
            return set()
        return self._code.units([CodeSite.from_code(function.__code__)])

    def _data_files(self, activity: Activity, used: CodeUsed, selection: CodeSelection) -> set[str]:
        """Return the files that the call read, or that were read earlier on its behalf."""
        names = self._files_read_earlier(used) - selection.files
        root = self._files.root
        env_files = [name for name in names if name.endswith(".env")]
        names -= {name for name in env_files if _is_ignored_by_git(root / name, root)}
        imported = [site.file for site in activity.sites.copy() if site.name == TOP_LEVEL]
        names |= activity.files - set(map(self._code.file_name, imported))
        names.update(self._files_only_named(selection))
        names.update(self._files_of_commands(activity, used))
        return names

    def _files_read_earlier(self, used: CodeUsed) -> set[str]:
        """Return the files that were read during loading, or at any time by the code in use."""
        readers = self._files.readers.copy()
        names = set(readers if self._files_loaded is None else self._files_loaded)
        for name, lines in readers.items():
            if any(
                self._code.unit_at(file, line) in used.everything for file, line in lines.copy()
            ):
                names.add(name)
        return names

    def _files_only_named(self, selection: CodeSelection) -> Iterator[str]:
        """Yield the files that code names and Python did not open. Native code may, as DuckDB."""
        paths_by_folder: dict[Path, set[str]] = defaultdict(set)
        for code in selection.counted_code:
            paths = {word for word in code.words if "." in word or "/" in word}
            for folder in (self._files.root, Path(code.file).parent):
                paths_by_folder[folder] |= paths
        for folder, paths in paths_by_folder.items():
            for file in files_named(paths, folder):
                name = self._files.project_name(file)
                if name and not name.endswith(".py") and self._files.is_only_named(name):
                    yield name

    def _files_of_commands(self, activity: Activity, used: CodeUsed) -> Iterator[str]:
        """Yield the files of the programs that the call, loading or the code in use started."""
        commands = activity.commands | self._observer.shared.commands
        for command, starters in self._observer.starters.copy().items():
            if self._code.units(starters.copy()) & used.everything:
                commands.add(command)
        for command in commands:
            yield from filter(None, map(self._files.project_name, self._command_files(command)))


# Labels


def _split_label(label: str) -> tuple[str, str]:
    kind, _, name = label.partition(" ")
    return kind, name


def _unit_label(unit: CodeUnit) -> str:
    return f"function {unit.file}:{unit.name}" if unit.name else f"module {unit.file}"


def _labelled_unit(label: str) -> CodeUnit | None:
    """Return the function or top level that a label names, or None if it names something else."""
    kind, name = _split_label(label)
    if kind == "function":
        return CodeUnit(*name.rsplit(":", 1))
    return CodeUnit(name, "") if kind == "module" else None


def _describe_label(label: str) -> str:
    kind, name = _split_label(label)
    return _DESCRIPTIONS[kind].format(name) if kind in _DESCRIPTIONS else f"the {kind} {name}"


# Tools


def _unwrapped_function(callee: Any) -> Any:
    """Return the function behind a tool's or a retriever's wrappers."""
    function = tool_function(callee)
    function = inspect.unwrap(function.func if isinstance(function, partial) else function)
    return getattr(function, "__func__", function)


def _data_holder(callee: Any) -> Any:
    """Return a tool itself, or a retriever's vector store: a node often makes a retriever anew."""
    return getattr(callee, "vectorstore", callee)


def _defining_package(callee: Any) -> str:
    holder = _data_holder(callee)
    definition = _unwrapped_function(callee) if holder is callee else type(holder)
    return str(getattr(definition, "__module__", "")).partition(".")[0]


def _portable_variables(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if not _MACHINE_VARIABLE.search(name)}


# Packages


def _is_installed_package(name: str) -> bool:
    """Return whether a top-level module is an installed one, whose version a tool depends on."""
    if name in _FRAMEWORK or name in sys.stdlib_module_names:
        return False
    location = _package_location(name)
    return location is not None and not is_users_file(str(location))


def _package_version(name: str) -> str:
    """Return a package's version, or a digest of its code if no distribution lists it."""
    location = _package_location(name)
    if location is None:
        return ABSENT
    prefixes = (f"{location.name}/", f"{location.name},")  # of a line of RECORD, which is CSV
    versions = set()
    for distribution in metadata.distributions(path=[str(location.parent)]):
        installed = (distribution.read_text("RECORD") or "").split("\n")
        if any(line.startswith(prefixes) for line in installed):
            # A local part names a build, as in 2.1+cpu.
            versions.add(distribution.version.partition("+")[0])
    if versions:
        return " ".join(sorted(versions))
    files = sorted(location.rglob("*.py")) if location.is_dir() else [location]
    return digest([file_digest(file) for file in files])


def _package_location(name: str) -> Path | None:
    """Return a top-level package's folder, or a top-level module's file."""
    spec = PathFinder.find_spec(name)
    if spec is None:
        return None
    folders = list(spec.submodule_search_locations or ())
    location = folders[0] if folders else spec.origin
    return Path(location) if location else None
