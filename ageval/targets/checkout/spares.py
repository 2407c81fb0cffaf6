"""This module hands the files of a finished copy on to the next one.

A search opens dozens of versions that differ in a few files, and writing a large repository takes
far longer than running a case. So a copy starts from one that is done with, if there is any. Only
the files that are just as git wrote them stay. Whatever a version changed or added is removed.
"""

import os
import shutil
import stat
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

from ageval.core import git

# It decides how git writes the other files, but only if it is written along with them.
_ATTRIBUTES = ".gitattributes"

_Stamp = tuple[int, ...]  # it changes when a file does, and begins with the time of that


@dataclass(frozen=True)
class _WrittenFiles:
    """What a copy held before any version ran in it."""

    entries: git.Entries
    stamps: dict[str, _Stamp]  # of its plain files and its folders, by name


class SpareCopies:
    """Finished copies of one repository. They are kept in a folder that the caller removes."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._in_use: dict[Path, _WrittenFiles] = {}
        self._spares: list[tuple[Path, _WrittenFiles]] = []
        self._tops: dict[tuple[str, Path], Path] = {}  # by a commit's id and a folder

    def locate(self, ref: str, folder: Path) -> tuple[Path, str]:
        """Answer as `git.locate` does, without asking git about one commit's id again."""
        if top := self._tops.get((ref, folder)):
            return top, ref
        top, commit = git.locate(ref, folder)
        self._tops[commit, folder] = top
        return top, commit

    def write_files(self, repository: Path, entries: git.Entries, copy: Path) -> None:
        """Fill an empty folder as `git.write_files` does, with a spare's files where they fit."""
        kept = self._take_spare(entries, copy)
        missing = {name: entry for name, entry in entries.items() if name not in kept}
        git.write_files(repository, missing, copy)
        self._in_use[copy] = _WrittenFiles(
            entries, _without_latest(kept | _stamp_files(copy, missing))
        )

    def keep(self, copy: Path) -> None:
        """Take away a copy in which nothing runs any more."""
        contents = self._in_use.pop(copy)
        with suppress(OSError):  # Windows moves no folder in which a file is open
            spare = copy.rename(Path(mkdtemp(dir=self._folder), "copy"))
            self._spares.append((spare, contents))

    def _take_spare(self, entries: git.Entries, copy: Path) -> dict[str, _Stamp]:
        """Put the usable part of a spare in the place of an empty folder, and return its stamps."""
        try:
            spare, contents = self._spares.pop()
            differing = {name for name, _ in entries.items() ^ contents.entries.items()}
            if spare.is_symlink() or any(name.endswith(_ATTRIBUTES) for name in differing):
                return {}
            usable = {name: each for name, each in contents.stamps.items() if name not in differing}
            kept = _remove_all_but(usable, str(spare), "")
            copy.rmdir()
            spare.rename(copy)
        except (IndexError, OSError):  # there is none, or a version left what cannot be removed
            copy.mkdir(exist_ok=True)
            return {}
        return kept


def _stamp(status: os.stat_result) -> _Stamp:
    if stat.S_ISDIR(status.st_mode):
        return 0, status.st_mode  # its times only follow what is in it
    return status.st_mtime_ns, status.st_mode, status.st_ctime_ns, status.st_size


def _stamp_files(copy: Path, entries: git.Entries) -> dict[str, _Stamp]:
    """Return the stamps of files that have just been written, and of their folders."""
    names = {name for name in entries if not name.endswith(_ATTRIBUTES)}
    folders = {name.rpartition("/")[0] for name in names}
    names.update(parent.as_posix() for name in folders for parent in Path(name, "_").parents[:-1])
    stamps = {}
    for name in names:
        with suppress(OSError):  # then it is written anew each time
            status = os.lstat(f"{copy}/{name}")
            if not stat.S_ISLNK(status.st_mode):  # a link may be redirected for its copy
                stamps[name] = _stamp(status)
    return stamps


def _without_latest(stamps: dict[str, _Stamp]) -> dict[str, _Stamp]:
    """Leave out the files of the clock's latest tick, which could change and keep their stamps."""
    latest = max((stamp[0] for stamp in stamps.values()), default=0)
    return {name: stamp for name, stamp in stamps.items() if stamp[0] < latest}


def _remove_all_but(stamps: dict[str, _Stamp], folder: str, prefix: str) -> dict[str, _Stamp]:
    """Empty a folder of all that lacks its stamp, and return the stamps of what is left."""
    kept: dict[str, _Stamp] = {}
    for entry in list(os.scandir(folder)):
        name = prefix + entry.name
        is_unchanged = stamps.get(name) == _stamp(os.lstat(entry))
        if entry.is_dir(follow_symlinks=False):
            inside = _remove_all_but(stamps, entry.path, f"{name}/") if is_unchanged else {}
            if inside:
                kept |= inside | {name: stamps[name]}
            else:
                shutil.rmtree(entry)
        elif is_unchanged:
            kept[name] = stamps[name]
        else:
            Path(entry).unlink()
    return kept
