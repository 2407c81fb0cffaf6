"""A temporary copy of a repository at one commit, as whole as it can be made."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ageval.core import git
from ageval.core.errors import AgevalError
from ageval.targets.checkout import mirror
from ageval.targets.checkout.files import Overrides, override
from ageval.targets.checkout.ignored import copy_small_files
from ageval.targets.checkout.mirror import holds_packages
from ageval.targets.checkout.scratch import scratch_folder

_NEVER_SHARED = re.compile(r"(^|/)(__pycache__|\.ageval)/|\.pyc$")
_OF_VARIABLES = re.compile(r"^\.env|\.env$")
_SUBMODULE, _SYMLINK = "160000", "120000"
_FOLDERS_ABOVE = 3
_MOST_NEIGHBOURS = 1000  # a folder with more entries is no workspace


@dataclass(frozen=True)
class Checkout:
    """A commit's files, in a temporary folder."""

    original: Path  # the top of the working tree
    copy: Path
    site: Path  # the mirror's folder
    commit: str
    overrides: Overrides | None = None
    missing: tuple[str, ...] = ()  # submodules whose commit this clone lacks
    ignored: frozenset[Path] = frozenset()  # the files and folders of the working tree that it got
    committed: float = 0.0  # when, in seconds since the epoch

    def twin_of(self, path: Path) -> Path:
        """Where a path of the working tree is in the copy. Any other path is itself."""
        path = path.resolve()
        inside = path.is_relative_to(self.original)
        return self.copy / path.relative_to(self.original) if inside else path

    @cached_property
    def tracked(self) -> frozenset[Path]:
        """The files of the working tree that git tracks now."""
        listed = git.list_names(self.original, "ls-files", "--recurse-submodules")
        return frozenset(self.original / name for name in listed)

    def lacks(self, path: Path) -> bool:
        """Whether a path of the working tree is in no version, and so not in the copy."""
        if path.is_relative_to(self.original) and os.path.lexists(self.twin_of(path)):
            return False
        if path.is_dir():
            return not any(each.is_relative_to(path) for each in self.tracked)
        return path.exists() and path not in self.tracked

    def is_ignored(self, path: Path) -> bool:
        """Return whether git ignores a path of the working tree, which the copy therefore got."""
        return not self.ignored.isdisjoint((path, *path.parents))

    def is_newer(self, path: Path) -> bool:
        """Return whether an ignored file may have been built by a later version than this one."""
        if not (self.is_ignored(path) and path.is_file()):
            return False
        folders = (each for each in path.parents if self.original in each.parents)
        if _OF_VARIABLES.search(path.name) or any(map(holds_packages, folders)):
            return False
        return path.stat().st_mtime >= self.committed

    @contextmanager
    def in_errors(self) -> Iterator[None]:
        """An error in this block names the commit, in place of the temporary folder."""
        try:
            yield
        except AgevalError as error:
            cause = str(error).replace(f"{self.copy}{os.sep}", "")
            raise AgevalError(f"At commit {self.commit[:12]}: {cause}") from error


@contextmanager
def checkout(ref: str, folder: Path, overrides: Overrides | None = None) -> Iterator[Checkout]:
    commit = git.resolve(ref, folder)
    top = Path(git.output(folder, "rev-parse", "--show-toplevel")).resolve()
    with scratch_folder() as scratch:
        # It has the folders above it too, so that `../shared` leads where it does in the original.
        copy, site = scratch / "tree" / top.relative_to(top.anchor), scratch / "site"
        site.mkdir()
        (site / mirror.SETTINGS).write_text(json.dumps([str(top), str(copy), bool(overrides)]))
        shutil.copy(mirror.__file__, site / "sitecustomize.py")
        ignored: list[Path] = []
        lacking = _copy_commit(top, commit, copy, site, ignored)
        missing = tuple(os.path.relpath(submodule, top) for submodule in lacking)
        if overrides:
            _make_mix(overrides, ignored, site)
        _link_neighbours(top, copy)
        committed = float(
            git.output(top, "log", "-1", "--no-show-signature", "--format=%ct", commit)
        )
        yield Checkout(top, copy, site, commit, overrides, missing, frozenset(ignored), committed)


def _make_mix(overrides: Overrides, ignored: list[Path], site: Path) -> None:
    paths = mirror.Mirror(site)
    for name, file in sorted(overrides.files, key=lambda each: each[1] is not None):
        override(paths.copy, name, file)
        if file and file.kind == "link":
            _keep_inside(paths.copy / name, paths)
    for name in overrides.withheld:
        paths.detach(paths.copy / name, with_content=False)
        (paths.copy / name).unlink(missing_ok=True)
    links = [paths.copy / real.relative_to(paths.original) for real in ignored]
    if linked := copy_small_files(links, paths):
        (site / mirror.LINKED).write_text(json.dumps([str(path) for path in linked]))


def _copy_commit(
    top: Path, commit: str, copy: Path, site: Path, ignored: list[Path]
) -> Iterator[Path]:
    """Copy it with its submodules, yield those that cannot be had, and add to `ignored`."""
    # An index of our own; `git archive` would leave out export-ignored files.
    index = {"GIT_INDEX_FILE": str(site / "index")}
    copy.mkdir(parents=True, exist_ok=True)
    git.output(top, "read-tree", commit, **index)
    git.output(top, "checkout-index", "--all", f"--prefix={copy}/", **index)
    for entry in git.list_names(top, "ls-files", "--stage", **index):
        about, _, name = entry.partition("\t")
        mode, content, _ = about.split()
        if mode == _SYMLINK and (copy / name).is_symlink():
            _keep_inside(copy / name, mirror.Mirror(site))
        elif mode == _SUBMODULE:
            yield from _copy_submodule(top / name, content, copy / name, site, ignored)
    ignored += _share_ignored(top, copy, mirror.Mirror(site))


def _copy_submodule(
    top: Path, commit: str, copy: Path, site: Path, ignored: list[Path]
) -> Iterator[Path]:
    if (top / ".git").exists() and not git.run_git(top, "cat-file", "-e", commit).returncode:
        yield from _copy_commit(top, commit, copy, site, ignored)
    elif not top.is_dir() or any(top.iterdir()):  # one that was never fetched is empty in both
        yield top


def _keep_inside(link: Path, paths: mirror.Mirror) -> None:
    """A link by an absolute path would lead back to the working tree."""
    if (target := link.readlink()).is_absolute():
        link.unlink()
        link.symlink_to(paths.twin(str(target)))


def _share_ignored(top: Path, copy: Path, paths: mirror.Mirror) -> Iterator[Path]:
    """Link to what git ignores, such as `.env` or a search index, and yield each such path."""
    listing = ("--others", "--ignored", "--exclude-standard", "--directory")
    for name in git.list_names(top, "ls-files", *listing):
        link, real = copy / name, top / name
        if _NEVER_SHARED.search(name) or not link.parent.is_dir() or os.path.lexists(link):
            continue
        try:
            link.symlink_to(paths.twin(str(real)) if real.is_symlink() else real)
        except OSError:  # Windows allows links only in its developer mode
            _copy_unless_installed(real, link)
        yield real


def _copy_unless_installed(real: Path, copy: Path) -> None:
    if not holds_packages(real):
        with suppress(OSError):  # a side that wants it will say so
            shutil.copytree(real, copy) if real.is_dir() else shutil.copy2(real, copy)


def _link_neighbours(top: Path, copy: Path) -> None:
    for real, mirrored in zip(top.parents[:_FOLDERS_ABOVE], copy.parents, strict=False):
        with suppress(OSError):  # as above
            neighbours = [each for each in real.iterdir() if not top.is_relative_to(each)]
            for each in neighbours if len(neighbours) <= _MOST_NEIGHBOURS else ():
                (mirrored / each.name).symlink_to(each)
