"""The project's files that a target opens, as Python's audit events show them."""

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

_EVENTS = frozenset({"open", "os.listdir", "os.scandir", "sqlite3.connect", "os.rename"})
_NEVER = re.compile(r"(^|/)(\.git|\.ageval|__pycache__)(/|$)|(^|/)\.env[^/]*$")
_GO_BETWEENS = {*sys.stdlib_module_names, "locket"}  # which open files for ageval too
_watching: list["OpenedFiles"] = []


class OpenedFiles:
    """The files that one loaded target opened, each by its path from the project's folder."""

    def __init__(self, root: Path, original: Path | None = None) -> None:
        """`original` is that folder in the working tree, where `root` is in a copy of it."""
        self.root = root
        self._places = [
            (each, _top_above(original or root, each)) for each in (root, original) if each
        ]
        # Name → the lines of users' code (file, number) that were running as it was read.
        self.readers: dict[str, set[tuple[str, int]]] = defaultdict(set)
        self.tops = [top for _, top in self._places]
        self.before_reading: Callable[[str], object] = lambda _: None
        self.mutable: set[str] = set()  # databases, and what it opened for writing
        self._named: set[str] = set()  # by a tool's code, before Python opened them
        self._made: set[str] = set()  # afresh, so that what they held before cannot matter
        self._stamps: dict[str, str] = {}
        self._news: dict[str, str] = {}
        self._lock = threading.RLock()

    @contextmanager
    def watching(self) -> Iterator["OpenedFiles"]:
        if not _watching:
            audit.add_listener(_EVENTS, _note_event)
        _watching.append(self)
        try:
            yield self
        finally:
            _watching.remove(self)
            if not _watching:
                audit.remove_listener(_note_event)

    def name_of(self, given: Any) -> str | None:
        """None for what is not the project's."""
        text = re.sub(r"^file:(.*?)(\?.*)?$", r"\1", os.fsdecode(given))
        if text == ":memory:" or "\0" in text or not is_users_file(text or "."):
            return None
        for path in (Path(os.path.abspath(text)), Path(os.path.realpath(text))):  # noqa: PTH100
            for root, top in self._places:
                if path.is_relative_to(top):
                    name = Path(os.path.relpath(path, root)).as_posix()
                    return None if _NEVER.search(name) else name
        return None

    def is_only_named(self, name: str) -> bool:
        """Whether Python has not opened it. From now on, a change to it is the target's own."""
        with self._lock:
            if name not in self._stamps:
                self._set(name, file_stamp(self.root / name))
                self._named.add(name)
                self.mutable.add(name)
        return name in self._named and self._stamps[name] != WRITTEN

    def take_news(self) -> dict[str, str]:
        """The stamps of the files that are new, or newly written to, since the last call."""
        if not (self._news or self.mutable):
            return {}
        with self._lock:
            for name in self.mutable:
                if self._stamps[name] not in (CHANGED, WRITTEN, file_stamp(self.root / name)):
                    self._set(name, CHANGED)
            news, self._news = self._news, {}
        return news

    def _set(self, name: str, stamp: str) -> None:
        if self._stamps.get(name) != stamp:
            self._stamps[name] = self._news[name] = stamp

    def note(self, event: str, arguments: tuple[Any, ...], frame: FrameType) -> None:
        path = arguments[1 if event == "os.rename" else 0]
        name = self.name_of(path) if isinstance(path, str | bytes | os.PathLike) else None
        if name is None or is_not_the_targets(frame):
            return
        flags = {"open": arguments[-1], "os.rename": os.O_WRONLY}.get(event, os.O_RDONLY)
        with self._lock:
            if flags & os.O_TRUNC and name not in self._stamps:
                self._made.add(name)
            if not flags & os.O_WRONLY:
                self.read(name, frame)
            if flags & (os.O_WRONLY | os.O_RDWR) or event == "sqlite3.connect":
                self.mutable.add(name)
            if name in self._made:
                self._set(name, WRITTEN)
            elif flags & (os.O_WRONLY | os.O_RDWR) or self._stamps[name] == WRITTEN:
                self._set(name, CHANGED if name in self.readers else WRITTEN)

    def read(self, name: str, frame: FrameType | None) -> None:
        if (names := current_context().files_read) is not None:
            names.add(name)
            self.before_reading(name)
        self.readers[name].update(_users_lines(frame))
        if name not in self._stamps:
            self._set(name, file_stamp(self.root / name))


def _note_event(event: str, arguments: tuple[Any, ...], frame: FrameType) -> None:
    for files in _watching[-1:]:
        with suppress(OSError, ValueError):  # its own call will raise that, or do without
            files.note(event, arguments, frame)


def top_of(root: Path) -> Path:
    """The top of the repository, or else the project's folder."""
    return _top_above(root, root)


def _top_above(original: Path, root: Path) -> Path:
    folders = enumerate((original, *original.parents))
    height = next((n for n, each in folders if (each / ".git").exists()), 0)
    return (root, *root.parents)[height]


def _frames(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def is_not_the_targets(frame: FrameType) -> bool:
    """Whether ageval opens it, or the importer in its search."""
    if frame.f_code.co_name == "get_data":  # a module is being imported
        return False
    for each in _frames(frame):
        module = str(each.f_globals.get("__name__"))
        if (package := module.partition(".")[0]) not in _GO_BETWEENS:
            return package in ("ageval", "importlib_metadata")  # which lists all of `sys.path`
        if "importlib" in module and not module.startswith("importlib.resources"):
            return True
    return False


def _users_lines(frame: FrameType | None) -> Iterator[tuple[str, int]]:
    lines = ((each.f_code.co_filename, each.f_lineno) for each in _frames(frame))
    return (line for line in lines if is_users_file(line[0]))
