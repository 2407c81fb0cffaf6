"""Reading a project as it is at a git ref, without touching the working tree, index or stash."""

import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ageval.errors import AgevalError

_NEVER_LINKED = re.compile(r"(^|/)(__pycache__|\.ageval)/|\.pyc$")


def split_ref(text: str) -> tuple[str, str | None]:
    """`TARGET@REF`. An `@` in a target's arguments, or in a folder's name, starts no ref."""
    start = max(text.rfind(")"), text.find(".py:"), 0)
    name, at, ref = text[start:].partition("@")
    if not at or Path(text).exists():
        return text, None
    if not ref:
        raise AgevalError(f"{text} names no ref. Write one after the @, as in {text}main.")
    return text[:start] + name, ref


def _git(folder: Path, *arguments: str, **variables: str) -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(
            ["git", *arguments], cwd=folder, env=os.environ | variables, capture_output=True
        )
    except FileNotFoundError:
        return subprocess.CompletedProcess(arguments, 127, b"", b"git is not installed")


def _output(folder: Path, *arguments: str, **variables: str) -> str:
    done = _git(folder, *arguments, **variables)
    if done.returncode:
        raise AgevalError(
            f"git {arguments[0]} failed in {folder}: {os.fsdecode(done.stderr).strip()}"
        )
    return os.fsdecode(done.stdout).rstrip("\n")


def current_commit(folder: Path) -> str | None:
    done = _git(folder, "rev-parse", "--short=12", "HEAD")
    return None if done.returncode else done.stdout.decode().strip()


def resolve(ref: str, folder: Path) -> str:
    """The commit of a ref, or an error with the command that would bring it."""
    if _git(folder, "rev-parse", "--git-dir").returncode:
        raise AgevalError(
            f"@{ref} needs git and a repository, and {folder} is in none. Run: git init"
        )
    done = _git(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
    if not done.returncode:
        return done.stdout.decode().strip()
    name = re.split(r"[~^]", ref.removeprefix("origin/"))[0]
    local = f"refs/remotes/origin/{name}" if ref.startswith("origin/") else name
    fetch = f"git fetch origin {shlex.quote(f'{name}:{local}')}"
    if _output(folder, "rev-parse", "--is-shallow-repository") == "true":
        is_history = name != ref.removeprefix("origin/") or re.fullmatch(r"[0-9a-f]{7,}", name)
        fix = (
            "git fetch --unshallow"
            if is_history
            else fetch.replace("fetch", "fetch --unshallow", 1)
        )
        raise AgevalError(f"This clone is shallow, and lacks the git ref {ref!r}. Run: {fix}")
    raise AgevalError(
        f"There is no git ref {ref!r}. See those there are with `git branch --all`, or run: {fetch}"
    )


def file_at(path: Path, ref: str) -> bytes:
    folder = next(each for each in path.resolve().parents if each.is_dir())
    relative = path.resolve().relative_to(folder).as_posix()
    done = _git(folder, "cat-file", "blob", f"{resolve(ref, folder)}:./{relative}")
    if done.returncode:
        raise AgevalError(f"{path} is not in {ref}. Commit it there, or name another ref.")
    return done.stdout


@dataclass(frozen=True)
class Checkout:
    """A temporary copy of a repository at one commit."""

    original: Path
    copy: Path
    commit: str

    def twin_of(self, path: Path) -> Path:
        """Where a path of the working tree is in the copy. Any other path is itself."""
        path = path.resolve()
        inside = path.is_relative_to(self.original)
        return self.copy / path.relative_to(self.original) if inside else path

    @contextmanager
    def in_errors(self) -> Iterator[None]:
        """An error in this block names the commit, in place of the temporary folder."""
        try:
            yield
        except AgevalError as error:
            cause = str(error).replace(f"{self.copy}{os.sep}", "")
            raise AgevalError(f"At commit {self.commit[:12]}: {cause}") from error


@contextmanager
def checkout(ref: str, folder: Path) -> Iterator[Checkout]:
    commit = resolve(ref, folder)
    top = Path(_output(folder, "rev-parse", "--show-toplevel")).resolve()
    with tempfile.TemporaryDirectory(prefix="ageval-") as scratch:
        # An index of our own; `git archive` would leave out export-ignored files.
        index, copy = f"{scratch}/index", Path(scratch).resolve() / "tree" / top.name
        _output(top, "read-tree", commit, GIT_INDEX_FILE=index)
        _output(top, "checkout-index", "--all", f"--prefix={copy}/", GIT_INDEX_FILE=index)
        _link_ignored(top, copy)
        yield Checkout(top, copy, commit)


def _link_ignored(top: Path, copy: Path) -> None:
    """What git ignores, such as `.env` or a search index, belongs to no version: share it."""
    listing = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    for name in filter(None, _output(top, *listing).split("\0")):
        link = copy / name
        if not _NEVER_LINKED.search(name) and link.parent.is_dir() and not os.path.lexists(link):
            link.symlink_to(top / name)
