"""What a tool's recorded result depends on, and whether that is still as it was."""

import os
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from ageval import git
from ageval.calls.recording.commands import Command, files_named
from ageval.calls.recording.file import Recording, rewrite_line
from ageval.calls.recording.reach import OF_THE_MACHINE, Part, Reach
from ageval.calls.recording.session import REMOTE
from ageval.calls.recording.state import state_read
from ageval.calls.requests import Request
from ageval.compat import mcp_connection
from ageval.opened_files import ABSENT, OpenedFiles, digest_of, stamp_of
from ageval.references import is_users_file
from ageval.syntax.source import Code, source_of
from ageval.values import digest

Depends = dict[str, str]  # what it is called in a message → its digest
_FILE = "file "
_READS_CONFIG = {"get_config", "get_runtime", "ensure_config"}
_reach = Reach()


class Dependencies:
    """What the tools and retrievers of one loaded target depend on. Make it before any attempt."""

    def __init__(
        self,
        recording: Recording,
        files: OpenedFiles,
        config: Any,
        variables: Mapping[str, str],
        servers: Collection[Command] = (),
    ) -> None:
        """`servers` are the commands that were started as the target was loaded."""
        self._servers = servers
        self._recording, self._files = recording, files
        self._config = config
        self._at_load = set(files.readers)
        self._folders = [Path(each) for each in sys.path if is_users_file(each)]
        self._digests: dict[str, str] = {}  # of files, before the target changed them
        self._stamps: dict[str, str] = {}
        self._code_of = lru_cache(maxsize=256)(self._read_code)
        recorded = (name for each in recording.depends.values() for name in each)
        for name in {name.removeprefix(_FILE) for name in recorded if name.startswith(_FILE)}:
            self._digest(name)
        for name in files.mutable & self._at_load:
            self._digest(name)
        files.before_reading = self._digest
        _reach.folders = files.tops
        modules = [each for each in list(sys.modules.values()) if self._is_projects(each)]
        _reach.see_modules(modules)
        self._variables = {**variables, **_variables_set_by(modules)}

    def _is_projects(self, module: Any) -> bool:
        file = getattr(module, "__dict__", {}).get("__file__")
        return isinstance(file, str) and self._files.name_of(file) is not None

    def of(
        self, request: Request, opened: Collection[str], started: Collection[Command]
    ) -> Depends:
        """For a call that has ended, and read those files and started those commands."""
        depends, code, holds_unknown = self._code(request)
        readers = dict(self._files.readers)
        # A file that is read once and then kept was read by code that the tool names.
        read = {
            name
            for name, lines in readers.items()
            if any(each.holds(*line) for line in tuple(lines) for each in code)
        }
        read |= self._at_load if holds_unknown else set()
        # A module counts whole if it was imported as the tool ran, and found by no statement.
        modules = {name for name in self._at_load.union(depends) if name.endswith(".py")}
        data = sorted({*read, *opened, *self._unseen_files(code)} - modules)
        if mcp_connection(request.callee) == {}:  # its session may be with any of them
            started = [*started, *self._servers]
        named = (self._files.name_of(file) for each in started for file in each.files())
        data += sorted(filter(None, named))
        return depends | {_FILE + name: self._digest(name) for name in data}

    def _unseen_files(self, code: list[Code]) -> Iterator[str]:
        """Those that it names and Python did not open. Native code may have, as DuckDB does."""
        for each in code:
            for folder in {self._files.root, Path(each.file).parent}:
                names = map(self._files.name_of, files_named(each.words, folder))
                for name in filter(None, names):
                    if not name.endswith(".py") and self._files.is_only_named(name):
                        yield name

    def state_of(self, request: Request) -> dict[str, Any]:
        """What a tool reads of the graph's state, by the keys that its code names."""
        code = self._code(request)[1] if request.injected else ()
        return state_read(request, {word for each in code for word in each.words})

    def changed(self, request: Request, recorded: Depends) -> list[str]:
        """Those of a recorded call's dependencies that are no longer as they were."""
        now = self._code(request)[0]
        files = {name for name in recorded if name.startswith(_FILE)}
        names = sorted((now.keys() | recorded.keys()) - files)
        return [name for name in names if now.get(name) != recorded.get(name)] + [
            name for name in sorted(files) if not self._holds(name[len(_FILE) :], recorded[name])
        ]

    def _holds(self, name: str, then: str) -> bool:
        now, root = self._digest(name), self._files.root
        if self._recording.same_data(name, then, now):
            return True
        return now == ABSENT and _is_ignored(root / name, root)  # as an index is in CI

    def rewrites(self) -> Iterator[str]:
        """Lines that say what the target itself has made of a file, which is no edit."""
        for name in self._files.mutable.intersection(self._digests):
            path = self._files.root / name
            if self._stamps.get(name) != (stamp := stamp_of(path)):
                self._stamps[name] = stamp
                if (now := digest_of(path)) != self._digests[name]:
                    yield rewrite_line(name, self._digests[name], now)

    def _digest(self, name: str) -> str:
        if name not in self._digests:
            self._digests.setdefault(name, digest_of(self._files.root / name))
        return self._digests[name]

    def _code(self, request: Request) -> tuple[Depends, list[Code], bool]:
        callee = _reach.part_of(request.callee, request.name)
        depends, code, holds_unknown = self._code_of(callee, request.sees_case)
        return depends | self._server_of(request), code, holds_unknown

    def _server_of(self, request: Request) -> Depends:
        """How an MCP tool's server is started, without what differs between machines."""
        connection = mcp_connection(request.callee)
        if connection is None:
            return {}
        if "url" in connection or not (connection or self._servers):
            return {REMOTE: digest(None)}
        arguments = [
            (self._files.name_of(each) if Path(each).is_absolute() else None) or each
            for each in map(str, connection.get("args", ()))
        ]
        variables = {
            name: value
            for name, value in (connection.get("env") or {}).items()
            if not OF_THE_MACHINE.search(name) and os.environ.get(name) != value
        }
        return {"its server's command": digest([arguments, variables])}

    def _read_code(self, callee: Part, sees_case: bool) -> tuple[Depends, list[Code], bool]:
        parts = callee.reached()
        digests: dict[str, set[str]] = defaultdict(set)
        for part in parts:
            digests[part.label].update(each.digest for each in part.code)
            digests[part.label].update([part.value] if part.value and part.is_steady else ())
        code = [each for part in parts for each in part.code]
        for module in self._imported_by(code):
            digests[self._files.name_of(module.file) or module.file].add(module.digest)
            code.append(module)
        words = {word for each in code for word in each.words}
        if any(self._config) and (sees_case or words & _READS_CONFIG):
            digests["the target's config"].add(digest(self._config))
        for name in words.intersection(self._variables):
            if not OF_THE_MACHINE.search(name):
                digests[f"${name}"].add(digest(self._variables[name]))
        depends = {label: digest(sorted(each)) for label, each in digests.items() if each}
        return depends, code, any(part.unknown for part in parts)

    def _imported_by(self, code: list[Code]) -> list[Code]:
        """A module that is imported inside a function counts whole: a replay never loads it."""
        found: dict[Path, Code] = {}
        waiting = list(code)
        while waiting:
            for file in waiting.pop().imports(self._folders):
                is_new = file not in found and self._files.name_of(file)
                if is_new and (source := source_of(str(file))):
                    found[file] = source.whole
                    waiting.append(source.whole)
        return list(found.values())


def _variables_set_by(modules: list[Any]) -> dict[str, str]:
    """Those of the environment that a statement such as `os.environ["ZONE"] = "eu"` names."""
    sources = filter(None, (source_of(each.__file__) for each in modules))
    code = (each for source in sources for n in ("os", "environ") for each in source.setting(n))
    names = {word for each in code if "environ" in each.words for word in each.words}
    return {name: _reach.without_folders(os.environ[name]) for name in names & os.environ.keys()}


_is_ignored = lru_cache(maxsize=1024)(git.is_ignored)
