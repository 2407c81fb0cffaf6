"""This module notices where a side at a commit did not run that commit, or not all of it.

It may have read the working tree, gone without an untracked file, or imported an installed copy of
the project. Each of these could make two versions look alike.
"""

import filecmp
import json
import os
import stat
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from importlib.metadata import PathDistribution
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from ageval.core.diagnostics import Diagnostic, doubt
from ageval.core.errors import AgevalError
from ageval.instrument import audit
from ageval.instrument.opened_files import repository_top
from ageval.targets.checkout import mirror
from ageval.targets.checkout.checkout import Checkout


def enter_checkout(checkout: Checkout) -> None:
    """Keep this process inside the copy from now on, and move to the same folder there."""
    mirror.Mirror(checkout.site).enter(audit.add_listener)
    folder = checkout.path_in_version(Path.cwd())
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    if checkout.overrides:
        _discard_output()


def _discard_output() -> None:
    """Drop all that this process prints. A mix only repeats the warnings of the two versions."""
    with Path(os.devnull).open("wb") as nowhere:
        for descriptor in (1, 2):
            os.dup2(nowhere.fileno(), descriptor)


def require_code_from_checkout(checkout: Checkout, text: str, sources: Collection[Path]) -> None:
    """Raise if none of a target's code came from the copy. It would be compared with itself."""
    from_copy = {file.resolve() for file in sources if file.resolve().is_relative_to(checkout.copy)}
    if checkout.adapter and from_copy <= {checkout.copy / checkout.adapter}:
        raise AgevalError(
            f"There is no file {checkout.adapter}, and today's imports none of that commit's code. "
            "If it is an adapter, import that code at its top. Or compare with a baseline."
        )
    if not from_copy:
        raise AgevalError(
            f"{text} is loaded from outside the repository, or from a file that git ignores, so "
            "it has no version at this ref. Commit it, and name it by a relative path."
        )


class MirrorNotes:
    """Reads the notes that the processes of a side leave in their mirror, as they come."""

    def __init__(self, checkout: Checkout) -> None:
        self._checkout = checkout
        self._bytes_read = 0
        self._seen_open: set[Path] = set()
        self._lock = threading.Lock()

    def take(self) -> tuple[list[Diagnostic], list[str]]:
        """Return what is new since the last call: doubts, and the paths that the copy lacked.

        Those are the untracked paths that it went without, and the newer ignored ones that it read.
        """
        checkout = self._checkout
        doubts = []
        lacked = []
        for kind, subject in self._read_new_notes():
            path = Path(subject)
            is_untracked = kind == mirror.LACKED and checkout.lacks(path)
            is_newer = kind == mirror.REACHED and checkout.is_newer(path)
            if is_untracked or is_newer:
                lacked.append(self._relative(path))
            elif diagnostic := self._doubt_for(kind, subject):
                doubts.append(diagnostic)
        if checkout.ignored:
            newly_open = set(_files_open_for_reading()) - self._seen_open
            self._seen_open |= newly_open
            lacked += [self._relative(path) for path in newly_open if checkout.is_newer(path)]
        return doubts, lacked

    def _doubt_for(self, kind: str, subject: str) -> Diagnostic | None:
        side = f"The side at commit {self._checkout.commit[:12]}"
        if kind == mirror.REACHED and self._differs_from_copy(Path(subject)):
            return doubt(
                "read_working_tree",
                f"{side} read {self._relative(Path(subject))} from the working tree, where it "
                "differs. Name that file by a relative path, or compare with a baseline.",
            )
        if kind == mirror.ESCAPED:
            return doubt(
                "isolated_command",
                f"{side} ran `{subject}`, which ignores PYTHONPATH and so may have imported the "
                "working tree. Leave out -I and -E, or compare with a baseline.",
            )
        if kind == mirror.BARRED:
            return doubt(
                "mix_wrote_working_tree",
                f"A mix was kept from changing {self._relative(Path(subject))} in the working "
                "tree. Name that file by a relative path, and do not resolve it.",
            )
        if kind == mirror.TOO_LARGE:
            return doubt(
                "mix_too_large",
                f"A mix was kept from running {subject}, which could change files that git "
                "ignores and that are too large to copy. Move those out of the repository.",
            )
        return None

    def _relative(self, path: Path) -> str:
        return os.path.relpath(path, self._checkout.original)

    def _read_new_notes(self) -> list[list[str]]:
        path = self._checkout.site / mirror.NOTES_FILE
        if not path.exists():
            return []
        with self._lock, path.open("rb") as file:
            file.seek(self._bytes_read)
            # Another process may be in the middle of the last line.
            lines = [line for line in file if line.endswith(b"\n")]
            self._bytes_read += sum(map(len, lines))
        return [json.loads(line) for line in lines]

    def _differs_from_copy(self, path: Path) -> bool:
        """Return whether a path differs between the two. What neither tracks belongs to both."""
        if self._checkout.is_ignored(path):
            return False
        copied = self._checkout.path_in_version(path)
        if path.is_dir() and copied.is_dir():
            names = {entry.name for entry in path.iterdir()}
            copied_names = {entry.name for entry in copied.iterdir()}
            in_only_one = (names ^ copied_names) - {"__pycache__"}
            return any(self._differs_from_copy(path / name) for name in in_only_one)
        if path.is_file() and copied.is_file():
            return not filecmp.cmp(path, copied, shallow=False)
        return copied.exists() or (path.exists() and not self._checkout.lacks(path))


def _files_open_for_reading() -> Iterator[Path]:
    """Yield the files that this process has open for reading, on Linux.

    A vector store opens its files in native code, which raises no audit event, and keeps them open.
    """
    for link in Path("/proc/self/fd").glob("*"):
        with suppress(OSError):  # it has been closed since
            is_standard_stream = int(link.name) <= 2
            if not is_standard_stream and link.lstat().st_mode & stat.S_IRUSR:
                yield link.readlink()


@dataclass(frozen=True)
class StaleInstall:
    """A package of the repository that was installed as a copy, and differs from its source.

    Every version that imports it runs the same code.
    """

    package: Path  # its folder or module, among the installed packages
    source: str  # the folder that it was installed from
    file: str  # one file that differs

    @property
    def is_imported(self) -> bool:
        module = sys.modules.get(self.package.stem)
        locations = getattr(module, "__path__", None) or [getattr(module, "__file__", None)]
        return str(self.package) in locations

    @property
    def doubt(self) -> Diagnostic:
        return doubt(
            "stale_install",
            f"A side imported the installed copy of {self.package.stem}, whose {self.file} is not "
            f"that of its own version. Install it in editable mode: pip install -e {self.source}",
        )


def find_stale_installs(
    root: Path, path_in_version: Callable[[Path], Path]
) -> Iterator[StaleInstall]:
    """Yield the repository's installed packages that differ from the version under test."""
    top = repository_top(root)
    for dist_info, source in installed_copies():
        if not source.is_relative_to(top):
            continue
        # With "./" in front, pip takes it for a folder and not for a name.
        shown_source = f".{os.sep}{os.path.relpath(source, root)}"
        for package, file in _differing_files(dist_info, source, path_in_version).items():
            yield StaleInstall(package, shown_source, file)


def installed_copies() -> list[tuple[Path, Path]]:
    """Return each package that was copied from a folder: its `.dist-info`, and that folder."""
    copies = []
    for folder in map(Path, sys.path):
        if folder.is_dir():
            copies += _copies_in(folder.absolute(), folder.stat().st_mtime_ns)
    return copies


@lru_cache(maxsize=32)
def _copies_in(folder: Path, modified: int) -> list[tuple[Path, Path]]:
    """Answer for one folder of the import path. `modified` makes a later install miss the cache."""
    copies = []
    # An installer writes this file for a package that came from a folder or a URL.
    for record in folder.glob("*-info/direct_url.json"):
        origin = json.loads(record.read_bytes())
        if "dir_info" in origin and not origin["dir_info"].get("editable"):
            source = Path(url2pathname(urlsplit(origin["url"]).path)).resolve()
            copies.append((record.parent, source))
    return copies


def _differing_files(
    dist_info: Path, source: Path, path_in_version: Callable[[Path], Path]
) -> dict[Path, str]:
    """Return one differing file for each top-level package of an installed distribution."""
    site_packages = dist_info.parent
    differing = {}
    for file in PathDistribution(dist_info).files or ():
        installed = site_packages / file
        if "__pycache__" in file.parts or file.parts[0] in ("..", "ageval"):
            continue
        if not installed.exists():
            continue
        for working_file in (source / file, source / "src" / file):
            versioned = path_in_version(working_file)
            if versioned.is_file():
                differs = not filecmp.cmp(installed, versioned, shallow=False)
            else:  # a file that neither tree has was made by the build
                differs = working_file.is_file()
            if differs:
                differing[site_packages / file.parts[0]] = file.as_posix()
    return differing
