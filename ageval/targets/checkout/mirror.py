"""Keeping a process, and the processes that it starts, to a commit's copy of the repository.

A child may be any Python, so this file uses only the standard library. It is copied beside the
copy, where children import it as `sitecustomize`.
"""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

SETTINGS, NOTES = "mirror.json", "notes.jsonl"
LINKED = "linked.json"  # the ignored paths that a mix has no copy of yet, packages apart
_READS = frozenset({"open", "os.listdir", "os.scandir", "sqlite3.connect"})
# The events that change or remove a name, and those that change what it holds: where the path is.
_CHANGES_NAME = {
    "os.remove": 0,
    "os.rmdir": 0,
    "os.mkdir": 0,
    "os.rename": 1,
    "os.symlink": 1,
    "os.link": 1,
}
_CHANGES_CONTENT = (
    "os.truncate",
    "os.chmod",
    "os.chown",
    "os.utime",
    "os.rename",
    "os.link",
    "shutil.rmtree",
)
# After these events, code runs whose writes raise none.
_STARTS = frozenset({"subprocess.Popen", "os.system", "os.exec", "os.spawn", "os.posix_spawn"})
_CALLS_NATIVE = "ctypes.dlsym"
# These libraries change or delete files in native code.
_NATIVE_WRITERS = frozenset(
    {"apsw", "chromadb", "duckdb", "faiss", "h5py", "hnswlib", "kuzu", "lancedb", "lmdb"}
    | {"milvus_lite", "plyvel", "polars", "pyarrow", "rocksdict", "tantivy", "_dbm", "_gdbm"}
)
_ASKS_ABOUT_THE_MACHINE = ("platform", "ctypes.util", "uuid")
# A mix that has more than this left to copy is stopped.
_MOST_BYTES, _MOST_ENTRIES = 2 << 30, 100_000
_WATCHED = frozenset({*_READS, *_CHANGES_NAME, *_CHANGES_CONTENT, *_STARTS, _CALLS_NATIVE})
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_READ_ONLY_DATABASE = re.compile(r"^file:.*[?&](mode=ro|immutable=1)")
_NEVER_THE_USERS = frozenset({"__pycache__", ".ageval"})
_INSTALLED = re.compile(r"(site|dist)-packages")
_PACKAGE_FOLDERS = ("node_modules", "site-packages", "dist-packages", ".egg-info", ".dist-info")
_OF_THE_MACHINE = ("HOME", "TMPDIR", "OLDPWD")


class Mirror:
    """The way from the working tree to the copy. Where a process strays, it leaves a note.

    `reached`: it read this in the working tree. `lacked`: it looked for this in the copy, and only
    the working tree has it. `escaped`: it started this program, which ignores the mirror.
    `barred`: it is a mix, and was kept from changing this in the working tree. `too_large`: it
    is a mix, and was kept from running this, which could change ignored files too large to copy.

    The copy links to what git ignores. Before a process changes anything behind such a link, the
    link is replaced by a copy of its own, so that the change stays in this version.
    """

    def __init__(self, site: Path) -> None:
        self._site = site
        original, copy, self._is_mix = json.loads((site / SETTINGS).read_text())
        self.original, self.copy = Path(original), Path(copy)
        self._detaching = threading.local()
        self._noted: set[tuple[str, str]] = set()

    def twin(self, path: str) -> str:
        """Where a path of the working tree is in the copy. An installed package has no twin."""
        real = Path(os.path.realpath(path))
        if _INSTALLED.search(path) or not self._is_original(real):
            return path
        twin = self.copy / real.relative_to(self.original)
        if twin.resolve() != real:
            return str(twin)
        # Git ignores it. A program must stay in its environment, and a socket's path must be short.
        in_environment = any((each / "pyvenv.cfg").exists() for each in (real, *real.parents))
        return path if in_environment or real.is_socket() else str(twin)

    def _is_original(self, real: Path) -> bool:
        return real.is_relative_to(self.original) and not real.is_relative_to(self._site.parent)

    def moved(self, text: str) -> str:
        """A variable's value or a command, with each absolute path that has a twin changed."""

        def move(match: re.Match[str]) -> str:
            return twin if os.path.lexists(twin := self.twin(match[0])) else match[0]

        whole = self.twin(text) if os.path.isabs(text) and os.path.lexists(text) else text  # noqa: PTH117
        if whole != text and os.path.lexists(whole):
            return whole
        return re.sub(rf"{re.escape(str(self.original))}[^\s\"'{os.pathsep}]*", move, text)

    def variables(self, given: Any) -> dict[str, str]:
        named = {os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}
        return {k: v if k in _OF_THE_MACHINE else self.moved(v) for k, v in named.items()}

    def enter(self) -> None:
        """For the rest of this process."""
        folders = [each for each in sys.path if Path(each).is_dir() and each != str(self._site)]
        sys.path[:] = [self.twin(each or ".") if each in folders else each for each in sys.path]
        os.environ.update(self._for_a_child(os.environ))
        sys.meta_path.insert(0, self)
        sys.addaudithook(self._audit)
        self._steer_children()

    def _for_a_child(self, given: Any) -> dict[str, str]:
        variables = self.variables(given)
        path = filter(None, variables.get("PYTHONPATH", "").split(os.pathsep))
        variables["PYTHONPATH"] = os.pathsep.join(dict.fromkeys([str(self._site), *path]))
        # `uv run` would install the copy into the environment that both versions share.
        return {**variables, "UV_NO_SYNC": "1"}

    def _steer_children(self) -> None:
        """An MCP client, for one, gives its server an environment of its own choosing."""
        start = subprocess.Popen.__init__

        @wraps(start)
        def steered(process: Any, args: Any, *rest: Any, **options: Any) -> None:
            if self._is_ours("open"):
                return start(process, args, *rest, **options)
            is_text = isinstance(args, (str, bytes, os.PathLike))
            words = [self.moved(os.fsdecode(each)) for each in ([args] if is_text else args)]
            if options.get("env") is not None:
                options["env"] = self._for_a_child(options["env"])
            if options.get("cwd"):
                options["cwd"] = self.moved(os.fsdecode(options["cwd"]))
            if words and "python" in Path(words[0]).name and {"-I", "-E"} & set(words[1:3]):
                self._note("escaped", shlex.join(words))
            return start(process, words[0] if is_text else words, *rest, **options)

        subprocess.Popen.__init__ = steered  # type: ignore[method-assign, assignment]

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        """An editable install may use a finder of its own, which `sys.path` does not steer."""
        if name.partition(".")[0] == "ageval":
            return None
        if name in _NATIVE_WRITERS and self._is_mix and PathFinder.find_spec(name):
            self._copy_the_rest(name)
        path = path and [self.twin(each) for each in path]
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        found = (each.find_spec(name, path, target) for each in later if hasattr(each, "find_spec"))
        spec = next(filter(None, found), None)
        if not (spec and spec.has_location and spec.origin):
            return spec
        if (twin := self.twin(spec.origin)) == spec.origin:
            return spec
        if not Path(twin).is_file():
            raise ModuleNotFoundError(f"No module named {name!r} at this ref", name=name)
        return spec_from_file_location(name, twin)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _WATCHED or getattr(self._detaching, "is_on", False):
            return
        if event in _STARTS or event == _CALLS_NATIVE:
            if self._is_mix and (code := self._unseen_code(event, arguments)):
                self._copy_the_rest(code)
            return
        is_read = event in _READS and not (event == "open" and arguments[2] & os.O_WRONLY)
        given = _path_in(arguments[0]) if is_read else None
        if given and not (_INSTALLED.search(given) or self._is_ours(event)):
            self._note_read(given)
        for path, with_content in _changes(event, arguments):
            if _NEVER_THE_USERS.isdisjoint(path.parts):
                self._before_change(path, with_content, event)

    def _unseen_code(self, event: str, arguments: tuple[Any, ...]) -> str | None:
        """Return the program or native function that is about to run without the mirror."""
        frame = sys._getframe(2)
        while frame.f_back and (module := frame.f_globals.get("__name__", "")):
            if module in _ASKS_ABOUT_THE_MACHINE:
                return None
            if module.split(".")[0] not in _STANDARD and module != __name__:
                break
            frame = frame.f_back
        if event == _CALLS_NATIVE:  # many libraries load native code that writes nothing
            is_users = Path(frame.f_code.co_filename).is_relative_to(self.copy)
            return str(arguments[1]) if is_users else None
        if frame.f_globals.get("__name__", "").startswith(_OWN_READERS):
            return None
        program = os.fsdecode(arguments[event == "os.spawn"])
        is_mirrored = event != "os.system" and Path(program).name.startswith("python")
        return None if is_mirrored else program

    def _copy_the_rest(self, code: str) -> None:
        """Give a mix its own copy of every ignored file, or stop it if they are too large."""
        if not (listing := self._site / LINKED).exists():
            return
        with self._alone():
            paths = _all_behind(map(Path, json.loads(listing.read_text())), self.copy)
        if paths is None:
            self._note("too_large", code)
            raise PermissionError(f"A mix of two versions may not run {code}")
        for path in paths:
            self.detach(path, with_content=True)
        with self._alone():
            listing.write_text("[]")

    def _before_change(self, path: Path, with_content: bool, event: str) -> None:
        if event == "os.mkdir" and path.exists():
            return  # it will fail, as `makedirs` expects
        if event == "open" and not with_content:
            self.detach(path, with_content=False)
            if path.is_relative_to(self.copy) and self._leads_out(path) and path.is_file():
                path.unlink()  # it is about to be emptied, so there is nothing to copy
        # SQLite keeps part of a database in files beside it.
        for ending in ("-wal", "-shm", "-journal") if event == "sqlite3.connect" else ():
            self.detach(Path(f"{path}{ending}"), with_content=True)
        self.detach(path, with_content)
        is_followed = with_content or event == "open"
        real = (
            Path(os.path.realpath(path))
            if is_followed
            else Path(os.path.realpath(path.parent), path.name)
        )
        if self._is_mix and self._is_original(real) and not self._is_temporary(real):
            self._note("barred", str(real))
            raise PermissionError(f"A mix of two versions may not change {real}")

    def _is_temporary(self, real: Path) -> bool:
        """Return whether a path is under TMPDIR, where that lies in the working tree."""
        folder = self._site.parent.parent
        return self.original in folder.parents and real.is_relative_to(folder)

    def _leads_out(self, path: Path) -> bool:
        return path.is_symlink() and not Path(os.path.realpath(path)).is_relative_to(self.copy)

    def detach(self, path: Path, with_content: bool) -> None:
        """Give the copy its own folders down to a path, and its own content there if asked to."""
        if not path.is_relative_to(self.copy):
            return
        parts = path.relative_to(self.copy).parts
        place = self.copy
        for part in parts if with_content else parts[:-1]:
            place = place / part
            if self._leads_out(place):  # perhaps by way of another link, whose copy it must share
                self.detach(Path(os.path.normpath(place.parent / place.readlink())), True)
            if self._leads_out(place):
                with self._alone():
                    self._replace_link(place)

    def _replace_link(self, link: Path) -> None:
        """Turn a link to a file into a copy, and one to a folder into a folder of links."""
        if not self._leads_out(link):
            return  # another thread or process was first
        real, draft = link.resolve(), self._site / "draft"
        if real.is_dir():
            draft.mkdir()
            for entry in real.iterdir():
                target = self.twin(str(entry)) if entry.is_symlink() else str(entry)
                (draft / entry.name).symlink_to(target)
            link.unlink()
            draft.rename(link)
        elif real.is_file():
            shutil.copy2(real, draft)
            draft.replace(link)

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Keep other threads and processes out of this block, and our own hook quiet in it."""
        self._detaching.is_on = True
        try:
            with (self._site / "lock").open("w") as lock:
                with suppress(ImportError):  # Windows has no such lock
                    import fcntl

                    fcntl.flock(lock, fcntl.LOCK_EX)
                yield
        finally:
            self._detaching.is_on = False

    def _note_read(self, given: str) -> None:
        real, mirrored = Path(os.path.realpath(given)), self._site.with_name("tree")
        if self._is_original(real):
            self._note("reached", str(real))
        elif real.is_relative_to(mirrored) and not real.exists():
            original = Path(self.original.anchor) / real.relative_to(mirrored)
            if original.exists():
                self._note("lacked", str(original))

    def _is_ours(self, event: str) -> bool:
        """Whether the importer is only searching, or ageval is comparing the two."""
        frame = sys._getframe(1).f_back
        while frame and frame.f_globals.get("__name__", "").split(".")[0] in _STANDARD:
            if event != "open" and "importlib" in frame.f_code.co_filename:
                return True
            frame = frame.f_back
        return frame is not None and frame.f_globals.get("__name__", "").startswith(_OWN_READERS)

    def _note(self, kind: str, subject: str) -> None:
        if (kind, subject) not in self._noted:
            self._noted.add((kind, subject))
            with (self._site / NOTES).open("a") as notes:
                notes.write(json.dumps([kind, subject]) + "\n")


def holds_packages(folder: Path) -> bool:
    """Return whether a folder is an environment, or is written by an installer of packages."""
    is_environment = (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()
    return is_environment or folder.name.endswith(_PACKAGE_FOLDERS)


def is_worth_copying(path: Path) -> bool:
    """The caches of linters and test runners carry this tag, and would use up the limits."""
    if path.is_dir():
        return not (holds_packages(path) or (path / "CACHEDIR.TAG").exists())
    return path.is_file()


def _all_behind(links: Iterable[Path], copy: Path) -> list[Path] | None:
    """Return these paths and those inside them, or None if they are too many or too large."""
    paths, size = list(links), 0
    folders: set[Path] = set()  # a link may lead back to one
    for path in paths:  # it grows as it is read
        with suppress(OSError):  # it is gone, or cannot be read
            real = path.resolve()
            if real.is_file():
                size += 0 if real.is_relative_to(copy) else real.stat().st_size
            elif real not in folders:
                folders.add(real)
                paths += filter(is_worth_copying, path.iterdir())
        if size > _MOST_BYTES or len(paths) > _MOST_ENTRIES:
            return None
    return paths


def _path_in(argument: Any) -> str | None:
    """Return the path that an event's argument names, unless it is a descriptor or no file."""
    if not isinstance(argument, (str, bytes, os.PathLike)):
        return None
    path = re.sub(r"^file:(.*?)(\?.*)?$", r"\1", os.fsdecode(argument))
    return None if "\0" in path or path == ":memory:" else path or "."


def _changes(event: str, arguments: tuple[Any, ...]) -> Iterator[tuple[Path, bool]]:
    """Yield each path that an event is about to change, and whether what it holds is needed."""
    changed = []
    if event == "open" and arguments[2] & _WRITING:
        changed.append((arguments[0], not arguments[2] & os.O_TRUNC))
    elif event == "sqlite3.connect" and not _READ_ONLY_DATABASE.search(str(arguments[0])):
        changed.append((arguments[0], True))
    elif event in ("os.remove", "os.rmdir") and arguments[1] not in (None, -1):
        return  # as in `rmtree`, whose own event came first: the path is not from this folder
    if event in _CHANGES_CONTENT:
        changed.append((arguments[0], True))
    if event in _CHANGES_NAME:
        changed.append((arguments[_CHANGES_NAME[event]], False))
    for argument, with_content in changed:
        if path := _path_in(argument):
            yield Path(os.path.abspath(path)), with_content  # noqa: PTH100


_STANDARD = getattr(sys, "stdlib_module_names", {"importlib", "_frozen_importlib_external"})
_OWN_READERS = (
    "ageval.core.file_stamps",
    "ageval.core.git",
    "ageval.targets.checkout",
    "ageval.instrument.opened_files",
    "ageval.targets.spec",
)


def _customize() -> None:
    """Enter the mirror, and then run the `sitecustomize` that this file hides."""
    site = Path(__file__).parent
    Mirror(site).enter()
    spec = PathFinder.find_spec(__name__, [each for each in sys.path if each != str(site)])
    if spec and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))


if __name__ == "sitecustomize":
    _customize()
