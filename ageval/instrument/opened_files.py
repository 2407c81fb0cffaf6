"""The project's files that a target opens, as Python's audit events show them.

A run keeps a stamp of each file as it was first read, so that a later command can tell whether the
run is stale. A file that the target itself writes to has a mark in place of its stamp: `CHANGED` if
the target also read what it held before, and else `WRITTEN`.
"""

import os
import re
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import Any

from ageval.core.file_stamps import CHANGED, WRITTEN, file_stamp
from ageval.core.references import is_users_file
from ageval.instrument import audit
from ageval.instrument.context import current_context

_EVENTS = ("open", "os.listdir", "os.scandir", "sqlite3.connect", "os.rename")
_IGNORED = re.compile(r"(^|/)(\.git|\.ageval|__pycache__)(/|$)|(^|/)\.env[^/]*$")
_FILE_URI = re.compile(r"^file:(.*?)(\?.*)?$")  # as SQLite takes
# These open files on behalf of their callers, among which is ageval.
_INTERMEDIARIES = {*sys.stdlib_module_names, "locket"}

_watching: list["OpenedFiles"] = []  # only the last of them hears of events


class OpenedFiles:
    """The files that one loaded target opened, each named by its path from the project's folder.

    `root` is that folder. Where it is in a commit's copy, `original` is its working tree's twin.
    """

    def __init__(self, root: Path, original: Path | None = None) -> None:
        self.root = root
        self._roots = [root, original] if original else [root]
        height = _height_in_repository(original or root)
        self.tops = [(folder, *folder.parents)[height] for folder in self._roots]
        # Name → the lines of the user's code, as (file, number), that were running as it was read.
        self.readers: dict[str, set[tuple[str, int]]] = defaultdict(set)
        # It is called with the name of each file that is about to be added to `files_read`.
        self.before_reading: Callable[[str], object] = lambda _: None
        self.mutable: set[str] = set()  # databases, and the files that were opened for writing
        self._only_named: set[str] = set()  # by a tool's code, before Python opened them
        self._created: set[str] = set()  # or emptied, so that what they held before cannot matter
        self._stamps: dict[str, str] = {}
        self._new_stamps: dict[str, str] = {}
        self._lock = threading.RLock()

    @contextmanager
    def watching(self) -> Iterator["OpenedFiles"]:
        """Note the files that any thread opens during this block."""
        _watching.append(self)
        try:
            with audit.listening(_EVENTS, self._on_event):
                yield self
        finally:
            _watching.remove(self)

    def project_name(self, path: Any) -> str | None:
        """Return the name of a file, or None if it is not the project's."""
        text = _FILE_URI.sub(r"\1", os.fsdecode(path))
        if text == ":memory:" or "\0" in text or not is_users_file(text or "."):
            return None
        for absolute in (Path(os.path.abspath(text)), Path(os.path.realpath(text))):  # noqa: PTH100
            for root, top in zip(self._roots, self.tops, strict=True):
                if absolute.is_relative_to(top):
                    name = Path(os.path.relpath(absolute, root)).as_posix()
                    return None if _IGNORED.search(name) else name
        return None

    def is_only_named(self, name: str) -> bool:
        """Return whether a file that a tool's code names had not been opened by Python before.

        From now on, a change to such a file counts as the target's own.
        """
        with self._lock:
            if name not in self._stamps:
                self._set_stamp(name, file_stamp(self.root / name))
                self._only_named.add(name)
                self.mutable.add(name)
        return name in self._only_named and self._stamps[name] != WRITTEN

    def take_new_stamps(self) -> dict[str, str]:
        """Return the stamps of the files that are new, or newly written to, since the last call."""
        if not (self._new_stamps or self.mutable):
            return {}
        with self._lock:
            for name in self.mutable:
                if self._stamps[name] not in (CHANGED, WRITTEN, file_stamp(self.root / name)):
                    self._set_stamp(name, CHANGED)
            new_stamps, self._new_stamps = self._new_stamps, {}
        return new_stamps

    def read(self, name: str, frame: FrameType | None) -> None:
        """Note that the code in a frame is about to read a file."""
        files_read = current_context().files_read
        if files_read is not None:
            files_read.add(name)
            self.before_reading(name)
        self.readers[name].update(_users_lines(frame))
        if name not in self._stamps:
            self._set_stamp(name, file_stamp(self.root / name))

    def _on_event(self, event: str, arguments: tuple[Any, ...], frame: FrameType) -> None:
        if _watching[-1:] != [self]:
            return
        if event == "os.rename":
            path, flags = arguments[1], os.O_WRONLY
        elif event == "open":
            path, flags = arguments[0], arguments[-1]
        else:
            path, flags = arguments[0], os.O_RDONLY
        if not isinstance(path, str | bytes | os.PathLike):
            return
        with suppress(OSError, ValueError):  # the target's own call will raise that, or do without
            name = self.project_name(path)
            if name is not None and not is_not_the_targets(frame):
                self._note_opened(name, flags, frame, is_database=event == "sqlite3.connect")

    def _note_opened(self, name: str, flags: int, frame: FrameType, is_database: bool) -> None:
        is_writing = flags & (os.O_WRONLY | os.O_RDWR)
        with self._lock:
            if flags & os.O_TRUNC and name not in self._stamps:
                self._created.add(name)
            if not flags & os.O_WRONLY:
                self.read(name, frame)
            if is_writing or is_database:
                self.mutable.add(name)
            if name in self._created:
                self._set_stamp(name, WRITTEN)
            elif is_writing or self._stamps[name] == WRITTEN:
                self._set_stamp(name, CHANGED if name in self.readers else WRITTEN)

    def _set_stamp(self, name: str, stamp: str) -> None:
        if self._stamps.get(name) != stamp:
            self._stamps[name] = self._new_stamps[name] = stamp


def repository_top(root: Path) -> Path:
    """Return the top of the repository that holds a project's folder, or else that folder."""
    return (root, *root.parents)[_height_in_repository(root)]


def is_not_the_targets(frame: FrameType) -> bool:
    """Return whether a frame's audit event is ageval's doing, or the importer's in its search."""
    if frame.f_code.co_name == "get_data":  # a module is being imported
        return False
    for caller in _stack(frame):
        module = str(caller.f_globals.get("__name__"))
        package = module.partition(".")[0]
        if package not in _INTERMEDIARIES:
            return package in ("ageval", "importlib_metadata")  # which lists all of `sys.path`
        if "importlib" in module and not module.startswith("importlib.resources"):
            return True
    return False


def _height_in_repository(folder: Path) -> int:
    """Return how many levels a folder lies below the top of its repository, or 0 with none."""
    for height, ancestor in enumerate((folder, *folder.parents)):
        if (ancestor / ".git").exists():
            return height
    return 0


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _users_lines(frame: FrameType | None) -> Iterator[tuple[str, int]]:
    for caller in _stack(frame):
        if is_users_file(caller.f_code.co_filename):
            yield caller.f_code.co_filename, caller.f_lineno
