"""This module makes a temporary copy of a repository at one commit, as complete as it can be.

The copy has the commit's files and submodules. It links to what git ignores in the working tree,
such as `.env` or a search index, and to the folders beside the repository.
"""

import json
import os
import re
import shutil
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path

from ageval.core import git
from ageval.core.errors import AgevalError
from ageval.core.scratch import scratch_folder
from ageval.targets.checkout import mirror
from ageval.targets.checkout.files import (
    SUBMODULE_MODE,
    SYMLINK_MODE,
    FileOverrides,
    GitFile,
    replace_file,
)
from ageval.targets.checkout.mirror import Mirror, holds_packages, is_worth_copying
from ageval.targets.checkout.spares import SpareCopies

# A mix gets its own copy of this much of the ignored files at once. The mirror copies the rest
# only when they are about to be changed.
MAX_COPIED_BYTES = 64 * 1024 * 1024
MAX_COPIED_ENTRIES = 2000

_NEVER_LINKED = re.compile(r"(^|/)(__pycache__|\.ageval)/|\.pyc$")
_ENV_FILE_NAME = re.compile(r"^\.env|\.env$")
_LINKED_PARENT_LEVELS = 3
_MAX_NEIGHBOURS = 1000  # a folder with more entries is no workspace


@dataclass(frozen=True)
class Checkout:
    """A commit's files in a temporary folder, and how they relate to the working tree."""

    original: Path  # the top of the working tree
    copy: Path  # the top of the copy
    site: Path  # the folder with the mirror's code, settings and notes
    commit: str
    overrides: FileOverrides | None = None  # set for a mix of two versions
    missing: tuple[str, ...] = ()  # the submodules whose commit this clone does not have
    ignored: frozenset[Path] = frozenset()  # the ignored files and folders that the copy was given
    commit_time: float = 0.0  # in seconds since the epoch
    adapter: str | None = None  # today's file that the copy was given, from the top

    def with_adapter(self, name: str | None) -> "Checkout":
        """Copy the working tree's adapter into the copy, and return the checkout that has it."""
        if name:
            replace_file(self.copy, name, GitFile((self.original / name).read_bytes()))
        return replace(self, adapter=name)

    def path_in_version(self, path: Path) -> Path:
        """Return where a path of the working tree is in the copy. Any other path stays as it is."""
        path = path.resolve()
        if path.is_relative_to(self.original):
            return self.copy / path.relative_to(self.original)
        return path

    @cached_property
    def _tracked_files(self) -> frozenset[Path]:
        names = git.list_names(self.original, "ls-files", "--recurse-submodules")
        return frozenset(self.original / name for name in names)

    def lacks(self, path: Path) -> bool:
        """Return whether a path of the working tree is untracked, and so missing from the copy."""
        if path.is_relative_to(self.original) and os.path.lexists(self.path_in_version(path)):
            return False
        if path.is_dir():
            return not any(file.is_relative_to(path) for file in self._tracked_files)
        return path.exists() and path not in self._tracked_files

    def is_ignored(self, path: Path) -> bool:
        """Return whether git ignores a path of the working tree, which the copy therefore got."""
        return not self.ignored.isdisjoint((path, *path.parents))

    def is_newer(self, path: Path) -> bool:
        """Return whether an ignored file may have been built by a later version than this one."""
        if not (self.is_ignored(path) and path.is_file()):
            return False
        folders = [folder for folder in path.parents if self.original in folder.parents]
        if _ENV_FILE_NAME.search(path.name) or any(map(holds_packages, folders)):
            return False
        return path.stat().st_mtime >= self.commit_time

    @contextmanager
    def naming_commit_in_errors(self) -> Iterator[None]:
        """Make an error in this block name the commit, and not the temporary folder."""
        try:
            yield
        except AgevalError as error:
            cause = str(error).replace(f"{self.copy}{os.sep}", "")
            raise AgevalError(f"At commit {self.commit[:12]}: {cause}") from error


@contextmanager
def checkout(
    ref: str,
    folder: Path,
    overrides: FileOverrides | None = None,
    spares: SpareCopies | None = None,
) -> Iterator[Checkout]:
    """Yield a copy, at a ref, of the repository that holds a folder.

    Afterwards it is removed, or else it becomes one of the `spares`.
    """
    top, commit = spares.locate(ref, folder) if spares else git.locate(ref, folder)
    with scratch_folder() as scratch:
        # The copy has the same parent folders, so that `../shared` leads where it does in the
        # working tree.
        copy = scratch / "tree" / top.relative_to(top.anchor)
        site = scratch / "site"
        site.mkdir()
        settings = json.dumps([str(top), str(copy), bool(overrides)])
        (site / mirror.SETTINGS_FILE).write_text(settings, "utf-8")
        shutil.copy(mirror.__file__, site / "sitecustomize.py")
        builder = _CopyBuilder(site)
        builder.copy_commit(top, commit, copy, spares)
        if overrides:
            builder.apply_overrides(overrides)
        _link_neighbours(top, copy)
        yield Checkout(
            original=top,
            copy=copy,
            site=site,
            commit=commit,
            overrides=overrides,
            missing=tuple(os.path.relpath(path, top) for path in builder.missing_submodules),
            ignored=frozenset(builder.ignored),
            commit_time=_commit_time(top, commit),
        )
        if spares:
            spares.keep(copy)


# A search copies one commit many times, and what a commit's id stands for never changes.
_commit_entries = lru_cache(maxsize=4)(git.commit_entries)


@lru_cache(maxsize=4)
def _commit_time(top: Path, commit: str) -> float:
    return float(git.output(top, "log", "-1", "--no-show-signature", "--format=%ct", commit))


class _CopyBuilder:
    """Fills a copy's folder, and keeps track of what it linked and what it could not get."""

    def __init__(self, site: Path) -> None:
        self._site = site
        self._mirror = Mirror(site)
        self.ignored: list[Path] = []  # as paths of the working tree
        self.missing_submodules: list[Path] = []

    def copy_commit(
        self, repository: Path, commit: str, copy: Path, spares: SpareCopies | None = None
    ) -> None:
        """Write a commit of the repository, or of a submodule, into a folder."""
        copy.mkdir(parents=True, exist_ok=True)
        entries = self._entries_to_copy(repository, commit, copy)
        write_files = spares.write_files if spares else git.write_files
        write_files(repository, entries, copy)  # `git archive` omits export-ignored files
        for name, (mode, object_id) in entries.items():
            if mode == SYMLINK_MODE and (copy / name).is_symlink():
                self._keep_link_inside(copy / name)
            elif mode == SUBMODULE_MODE:
                self._copy_submodule(repository / name, object_id, copy / name)
        self._link_ignored(repository, copy)

    def _entries_to_copy(self, repository: Path, commit: str, copy: Path) -> git.Entries:
        """Return a commit's files, without those that the working tree's sparse checkout omits."""
        entries = _commit_entries(repository, commit)
        if git.run_git(repository, "config", "--bool", "core.sparseCheckout").stdout != b"true\n":
            return entries
        # Git applies the patterns, to an index of our own and a folder that is still empty.
        variables = {"GIT_INDEX_FILE": str(self._site / "index"), "GIT_WORK_TREE": str(copy)}
        git.output(repository, *git.OWN_INDEX, "read-tree", commit, **variables)
        git.output(repository, *git.OWN_INDEX, "sparse-checkout", "reapply", **variables)
        omitted = git.names_outside_sparse_checkout(repository, **variables)
        return {name: entry for name, entry in entries.items() if name not in omitted}

    def _copy_submodule(self, submodule: Path, commit: str, copy: Path) -> None:
        is_fetched = (submodule / ".git").exists()
        if is_fetched and git.has_object(commit, submodule):
            self.copy_commit(submodule, commit, copy)
            return
        is_empty_in_both = submodule.is_dir() and not any(submodule.iterdir())
        if not is_empty_in_both:
            self.missing_submodules.append(submodule)

    def _keep_link_inside(self, link: Path) -> None:
        """Redirect a link with an absolute path, which would lead back to the working tree."""
        target = mirror.read_link(link)
        if target.is_absolute():
            link.unlink()
            link.symlink_to(self._mirror.redirect(str(target)))

    def _link_ignored(self, repository: Path, copy: Path) -> None:
        options = ("--others", "--ignored", "--exclude-standard", "--directory")
        for name in git.list_names(repository, "ls-files", *options):
            link, real = copy / name, repository / name
            if _NEVER_LINKED.search(name) or not link.parent.is_dir() or os.path.lexists(link):
                continue
            try:
                link.symlink_to(self._mirror.redirect(str(real)) if real.is_symlink() else real)
            except OSError:  # Windows allows links only in its developer mode
                _copy_unless_packages(real, link)
            self.ignored.append(real)

    def apply_overrides(self, overrides: FileOverrides) -> None:
        """Turn the copy into a mix, which must not change the working tree's ignored files."""
        copy = self._mirror.copy
        # Deletions come first, since a new file may take the place of a deleted folder.
        for name, file in sorted(overrides.files, key=lambda change: change[1] is not None):
            replace_file(copy, name, file)
            if file and file.kind == "link":
                self._keep_link_inside(copy / name)
        if any(file is None for _, file in overrides.files):
            # To git, a file that it has stopped tracking and now ignores is deleted.
            self._link_ignored(self._mirror.original, copy)
        for name in overrides.withheld:
            self._mirror.detach(copy / name, with_content=False)
            (copy / name).unlink(missing_ok=True)
        links = [copy / real.relative_to(self._mirror.original) for real in self.ignored]
        still_linked = self._copy_small_files(links)
        if still_linked:
            listing = json.dumps([str(path) for path in still_linked])
            (self._site / mirror.STILL_LINKED_FILE).write_text(listing, "utf-8")

    def _copy_small_files(self, links: Iterable[Path]) -> list[Path]:
        """Replace links by copies, the shallowest first, and return those that are over a limit."""
        queue = deque(links)
        bytes_left = MAX_COPIED_BYTES
        entries_left = MAX_COPIED_ENTRIES
        too_large = []
        while queue:
            path = queue.popleft()
            with suppress(OSError):  # what cannot be read stays a link
                if not is_worth_copying(path):
                    continue
                size = 0
                names = []
                if path.is_dir():
                    with os.scandir(path) as entries:
                        names = sorted(entry.name for entry in islice(entries, entries_left + 1))
                else:
                    size = path.stat().st_size
                if size > bytes_left or len(names) > entries_left:
                    too_large.append(path)
                    continue
                self._mirror.detach(path, with_content=True)
                bytes_left -= size
                entries_left -= len(names)
                queue.extend(path / name for name in names)
        return too_large


def _copy_unless_packages(real: Path, copy: Path) -> None:
    if holds_packages(real):
        return
    with suppress(OSError):  # a side that needs it will say so
        if real.is_dir():
            shutil.copytree(real, copy)
        else:
            shutil.copy2(real, copy)


def _link_neighbours(top: Path, copy: Path) -> None:
    """Link to what lies beside the repository, and beside its nearest parent folders."""
    real_parents = top.parents[:_LINKED_PARENT_LEVELS]
    for real_parent, copied_parent in zip(real_parents, copy.parents, strict=False):
        way_to_top = real_parent / top.relative_to(real_parent).parts[0]
        with suppress(OSError):  # a side that needs it will say so
            neighbours = [path for path in real_parent.iterdir() if path != way_to_top]
            if len(neighbours) > _MAX_NEIGHBOURS:
                continue
            for neighbour in neighbours:
                (copied_parent / neighbour.name).symlink_to(neighbour)
