"""Asking git, without touching the working tree, index or stash."""

import os
import re
import shlex
import subprocess
from pathlib import Path

from ageval.core.errors import AgevalError

# A hook is given these, relative to the top of the repository that it serves.
_OF_A_HOOK = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")


def split_ref(text: str) -> tuple[str, str | None]:
    """`TARGET@REF`. An `@` in a target's arguments, or in a folder's name, starts no ref."""
    start = max(text.rfind(")"), text.find(".py:"), 0)
    name, at, ref = text[start:].partition("@")
    if not at or Path(text).exists():
        return text, None
    if not ref:
        raise AgevalError(f"{text} names no ref. Write one after the @, as in {text}main.")
    return text[:start] + name, ref


def run_git(folder: Path, *arguments: str, **variables: str) -> subprocess.CompletedProcess[bytes]:
    inherited = dict(os.environ)
    if any((each / ".git").exists() for each in (folder, *folder.parents)):
        inherited = {name: value for name, value in inherited.items() if name not in _OF_A_HOOK}
    try:
        return subprocess.run(
            ["git", *arguments], cwd=folder, env=inherited | variables, capture_output=True
        )
    except FileNotFoundError:
        return subprocess.CompletedProcess(arguments, 127, b"", b"git is not installed")


def output(folder: Path, *arguments: str, **variables: str) -> str:
    done = run_git(folder, *arguments, **variables)
    if done.returncode:
        raise AgevalError(
            f"git {arguments[0]} failed in {folder}: {os.fsdecode(done.stderr).strip()}"
        )
    return os.fsdecode(done.stdout).rstrip("\n")


def names(folder: Path, command: str, *arguments: str, **variables: str) -> list[str]:
    """What a command lists, whatever characters the names hold."""
    return list(filter(None, output(folder, command, "-z", *arguments, **variables).split("\0")))


def is_ignored(path: Path, folder: Path) -> bool:
    return not run_git(folder, "check-ignore", "--quiet", "--", str(path)).returncode


def is_tracked(name: str, folder: Path) -> bool:
    return not run_git(folder, "ls-files", "--error-unmatch", "--", name).returncode


def current_commit(folder: Path) -> str | None:
    done = run_git(folder, "rev-parse", "--short=12", "HEAD")
    return None if done.returncode else done.stdout.decode().strip()


def resolve(ref: str, folder: Path) -> str:
    """The commit of a ref, or an error with the command that would bring it."""
    if run_git(folder, "rev-parse", "--git-dir").returncode:
        raise AgevalError(
            f"@{ref} needs git and a repository, and {folder} is in none. Run: git init"
        )
    done = run_git(
        folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}"
    )
    if not done.returncode:
        return done.stdout.decode().strip()
    name = re.split(r"[~^]", ref.removeprefix("origin/"))[0]
    local = f"refs/remotes/origin/{name}" if ref.startswith("origin/") else name
    fetch = f"git fetch origin {shlex.quote(f'{name}:{local}')}"
    if output(folder, "rev-parse", "--is-shallow-repository") == "true":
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
    done = run_git(folder, "cat-file", "--filters", f"{resolve(ref, folder)}:./{relative}")
    if done.returncode:
        raise AgevalError(f"{path} is not in {ref}. Commit it there, or name another ref.")
    return done.stdout
