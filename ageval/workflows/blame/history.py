"""What git knows of two versions: the files that differ, and the commit that made an edit."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path

from ageval.core import git
from ageval.targets.checkout.checkout import Checkout, checkout
from ageval.targets.checkout.files import GitFile
from ageval.workflows.blame.edits import Edit, Edits


class History:
    """A repository, from an old commit to a new one, or to the working tree."""

    def __init__(self, root: Path, old: str, new: str | None) -> None:
        self.top = Path(git.output(root, "rev-parse", "--show-toplevel")).resolve()
        self._old, self._new = old, new
        self._text, self._authors = cache(self._read), cache(self._blame)
        self._commits, self._content = cache(self._log), cache(self._content_at)

    def edits(self, but: Collection[Path]) -> Edits:
        """The files are compared as checked out, so filters and submodules need no thought."""
        with ExitStack() as stack:
            old = stack.enter_context(checkout(self._old, self.top))
            new = stack.enter_context(checkout(self._new, self.top)) if self._new else None
            names = {*self._names(old), *self._names(new)}
            names -= {
                os.path.relpath(each.resolve(), self.top).replace(os.sep, "/") for each in but
            }
            pairs = ((name, self._file(old, name), self._file(new, name)) for name in names)
            differing = [each for each in pairs if each[1] != each[2]]
        return Edits(
            {name: file for name, file, _ in differing if file},
            {name: file for name, _, file in differing if file},
        )

    def _names(self, version: Checkout | None) -> Iterator[str]:
        if version is None:
            yield from git.list_names(self.top, "ls-files", "--recurse-submodules")
            untracked = git.list_names(self.top, "ls-files", "--others", "--exclude-standard")
            yield from (name for name in untracked if "__pycache__/" not in name)
            return
        for folder, folders, files in os.walk(version.copy):
            paths = (Path(folder, name) for name in (*folders, *files))
            yield from (each.relative_to(version.copy).as_posix() for each in paths)

    def _file(self, version: Checkout | None, name: str) -> GitFile | None:
        """With what git ignores, which a copy links to, as it is in the working tree."""
        if version is None:
            return GitFile.at(self.top / name)
        path = version.copy / name
        if not path.is_symlink():
            return GitFile.at(path)
        target = path.readlink()
        if target == self.top / name:
            return GitFile.at(target)
        return GitFile(os.fsencode(str(target).replace(str(version.copy), str(self.top))), "link")

    def commit_of(self, edit: Edit) -> str | None:
        """None if it is not committed."""
        head = self._new or "HEAD"
        if edit.kind == "text" and edit.new:
            author, line = self._authors(edit.file).get(edit.line, (None, ""))
            if line.strip() == edit.new and (not author or author in self._commits(edit.file)):
                return author
        if not self._new and self._makes(edit, head, None):
            return None
        made = (each for each in self._commits(edit.file) if self._makes(edit, f"{each}^", each))
        # The old version may have gone on since the two parted, and the edit be the lack of that.
        undoing = replace(edit, old=edit.new, new=edit.old)
        theirs = self._commits(edit.file, f"{head}..{self._old}")
        undone = (each for each in theirs if self._makes(undoing, f"{each}^", each))
        return next(made, None) or next(undone, None)

    def _makes(self, edit: Edit, before: str, after: str | None) -> bool:
        """Whether a step between two versions takes out its old text, or brings its new."""
        one, other = self._text(before, edit.file), self._text(after, edit.file)
        if edit.kind in ("added", "deleted", "renamed"):
            return (one is None) != (other is None)
        if edit.kind == "replaced" or not (edit.old or edit.new) or one is None or other is None:
            return one != other
        old, new = (" ".join(text.split()) for text in (edit.old, edit.new))
        brings = new and other.count(new) > one.count(new)
        return bool(brings or (old and other.count(old) < one.count(old)))

    def versions_of(self, name: str) -> Iterator[bytes]:
        """Yield what a file holds in the working tree, and after each commit that changed it."""
        for commit in (None, *self._commits(name)):
            if (content := self._content(commit, name)) is not None:
                yield content

    def _content_at(self, commit: str | None, name: str) -> bytes | None:
        if commit is None:
            return file.content if (file := GitFile.at(self.top / name)) else None
        done = git.run_git(self.top, "cat-file", "--filters", f"{commit}:{name}")
        return None if done.returncode else done.stdout

    def _read(self, commit: str | None, name: str) -> str | None:
        content = self._content(commit, name)
        text = (content or b"").decode(errors="surrogateescape")
        return None if content is None else " ".join(text.split())

    def _log(self, name: str, span: str | None = None) -> list[str]:
        """The latest first."""
        span = span or f"{self._old}..{self._new or 'HEAD'}"
        log = ("log", "--format=%H", "--no-merges", span, "--", f":(literal){name}")
        return git.output(self.top, *log).split()

    def _blame(self, name: str) -> dict[int, tuple[str | None, str]]:
        """Each line of the new version, with the commit that last changed it."""
        version = [self._new] if self._new else []
        done = git.run_git(self.top, "blame", "--line-porcelain", "-M", *version, "--", name)
        text = done.stdout.decode(errors="surrogateescape")
        entries = re.findall(r"^([0-9a-f]{40,}) \d+ (\d+).*\n(?:[^\t].*\n)*\t(.*)", text, re.M)
        return {
            int(n): (commit if commit.strip("0") else None, line) for commit, n, line in entries
        }


def commits_of(path: Path, root: Path, until: str | None) -> list[str]:
    """Those that changed a file, the latest first."""
    done = git.run_git(root, "log", "--format=%H", until or "HEAD", "--", f":(literal){path}")
    return done.stdout.decode().split()


def subject_of(commit: str, root: Path) -> str:
    return git.output(root, "log", "-1", "--format=%s", commit)
