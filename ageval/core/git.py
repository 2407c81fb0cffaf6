"""Asking git about a repository, without touching its working tree, index or stash."""

import os
import re
import shlex
import subprocess
from pathlib import Path

from ageval.core.errors import AgevalError, error_code
from ageval.core.scratch import scratch_folder

# Git sets these for a hook, relative to the top of the repository. In any other folder they would
# point to the wrong place.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
_COMMAND_NOT_FOUND = 127  # the exit status that a shell would give
_OUTSIDE_SPARSE_CHECKOUT = "S"  # as `git ls-files -t` marks a file
_PARTIAL_CLONE_SETTINGS = r"^remote\..*\.promisor$|^extensions\.partialclone$"
# Where GitHub Actions, GitLab and Jenkins name the branch, since they check out a bare commit.
_CI_BRANCH_VARIABLES = ("GITHUB_HEAD_REF", "CI_COMMIT_REF_NAME", "BRANCH_NAME")

DETACHED = "HEAD"  # stands for the branch where none is checked out

# The options for writing a throwaway index, which must leave nothing in the repository.
OWN_INDEX = ("-c", "core.splitIndex=false", "-c", "core.fsmonitor=")

Entries = dict[str, tuple[str, str]]  # the mode and the object's id of each file, by its name


def own_object_store(folder: Path, repository_objects: Path) -> dict[str, str]:
    """Return the variable that has git write new objects in a folder, and still read the others."""
    (folder / "objects/info").mkdir(parents=True)
    (folder / "objects/info/alternates").write_bytes(bytes(repository_objects))
    return {"GIT_OBJECT_DIRECTORY": str(folder / "objects")}


def split_ref(text: str) -> tuple[str, str | None]:
    """Split `TARGET@REF` into the target and the ref, which is None if there is none.

    An `@` in a target's arguments, or in the name of a folder, does not start a ref.
    """
    search_from = max(text.rfind(")"), text.find(".py:"), 0)
    at = text.find("@", search_from)
    if at < 0 or Path(text).exists():
        return text, None
    target, ref = text[:at], text[at + 1 :]
    if not ref:
        raise AgevalError(f"{text} names no ref. Write one after the @, as in {text}main.")
    return target, ref


def run_git(
    folder: Path, *arguments: str, stdin: str = "", **variables: str
) -> subprocess.CompletedProcess[bytes]:
    """Run git in a folder, with these extra environment variables. A failure does not raise."""
    environment = dict(os.environ)
    if _has_git_folder(folder):
        for name in _HOOK_VARIABLES:
            environment.pop(name, None)
    try:
        return subprocess.run(
            ["git", *arguments],
            cwd=folder,
            env=environment | variables,
            input=os.fsencode(stdin),
            capture_output=True,
        )
    except FileNotFoundError:
        message = b"git is not installed"
        return subprocess.CompletedProcess(arguments, _COMMAND_NOT_FOUND, b"", message)


def _has_git_folder(folder: Path) -> bool:
    return any((parent / ".git").exists() for parent in (folder, *folder.parents))


@error_code("git")
def output(folder: Path, *arguments: str, stdin: str = "", **variables: str) -> str:
    """Run git and return what it printed, or raise if it fails."""
    result = run_git(folder, *arguments, stdin=stdin, **variables)
    if result.returncode:
        message = os.fsdecode(result.stderr).strip()
        command = next(word for word in arguments if word not in OWN_INDEX)
        raise AgevalError(f"git {command} failed in {folder}: {message}")
    return os.fsdecode(result.stdout).rstrip("\n")


def list_names(folder: Path, command: str, *arguments: str, **variables: str) -> list[str]:
    """Return the names that a command such as `ls-files` lists, whatever characters they hold."""
    listing = output(folder, command, "-z", *arguments, **variables)
    return [name for name in listing.split("\0") if name]


def commit_entries(folder: Path, commit: str) -> Entries:
    """Return every file of a commit."""
    entries = {}
    for line in list_names(folder, "ls-tree", "-r", commit):
        details, _, name = line.partition("\t")
        mode, _, object_id = details.split()
        entries[name] = mode, object_id
    return entries


def index_entries(folder: Path, **variables: str) -> Entries:
    """Return every file in the index."""
    entries = {}
    for line in list_names(folder, "ls-files", "--stage", **variables):
        details, _, name = line.partition("\t")
        mode, object_id, _ = details.split()
        entries[name] = mode, object_id
    return entries


def names_outside_sparse_checkout(folder: Path, **variables: str) -> set[str]:
    lines = list_names(folder, "ls-files", "-t", **variables)
    return {line[2:] for line in lines if line[0] == _OUTSIDE_SPARSE_CHECKOUT}


def write_files(folder: Path, entries: Entries, destination: Path, **variables: str) -> None:
    """Write files into another folder as a checkout would, through git's filters."""
    lines = [f"{mode} {object_id}\t{name}\0" for name, (mode, object_id) in entries.items()]
    with scratch_folder() as scratch:
        variables["GIT_INDEX_FILE"] = f"{scratch}/index"
        arguments = (*OWN_INDEX, "update-index", "-z", "--index-info")
        output(folder, *arguments, stdin="".join(lines), **variables)
        if run_git(folder, "config", "--get-regexp", _PARTIAL_CLONE_SETTINGS).stdout:
            # A diff fetches the missing files all at once, and `checkout-index` one by one.
            empty_tree = output(folder, "hash-object", "-t", "tree", "--stdin")
            output(folder, "diff-index", "--cached", "--shortstat", empty_tree, **variables)
        output(folder, "checkout-index", "--all", f"--prefix={destination}/", **variables)


def has_object(object_id: str, folder: Path) -> bool:
    return run_git(folder, "cat-file", "-e", object_id).returncode == 0


def is_ignored(path: Path, folder: Path) -> bool:
    return run_git(folder, "check-ignore", "--quiet", "--", str(path)).returncode == 0


def is_tracked(name: str, folder: Path) -> bool:
    return run_git(folder, "ls-files", "--error-unmatch", "--", name).returncode == 0


def current_commit(folder: Path) -> str | None:
    """Return the short hash of HEAD, or None if there is no repository or no commit."""
    result = run_git(folder, "rev-parse", "--short=12", "HEAD")
    return None if result.returncode else result.stdout.decode().strip()


def branch_of(ref: str, folder: Path) -> str | None:
    """Return the branch that a ref names, or None if it names a tag, a commit or nothing."""
    result = run_git(
        folder, "rev-parse", "--verify", "--symbolic-full-name", "--end-of-options", ref
    )
    name = "" if result.returncode else result.stdout.decode(errors="replace").strip()
    if name == DETACHED:
        return next(filter(None, map(os.environ.get, _CI_BRANCH_VARIABLES)), DETACHED)
    branch = re.fullmatch("refs/(?:heads|remotes)/(.+)", name)
    return branch[1] if branch else None


def has_uncommitted_edits(folder: Path) -> bool:
    """Return whether a tracked file differs from HEAD. Reports and logs are seldom tracked."""
    arguments = ("--no-optional-locks", "status", "--porcelain", "--untracked-files=no")
    return bool(run_git(folder, *arguments).stdout)


def own_commits(branch: str, folder: Path) -> list[str]:
    """Return a branch's commits, newest first, without those that were merged into it."""
    result = run_git(folder, "rev-list", "--first-parent", "--end-of-options", branch, "--")
    return result.stdout.decode().split()


@error_code("git")
def resolve(ref: str, folder: Path) -> str:
    """Return the commit that a ref names, or raise with the command that would fetch it."""
    result = run_git(
        folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}"
    )
    if not result.returncode:
        return result.stdout.decode().strip()
    found = run_git(folder, "rev-parse", "--git-dir")
    if found.returncode and _has_git_folder(folder):
        # As when another user owns it. Git's own words name the cause and the fix.
        cause = os.fsdecode(found.stderr).strip().expandtabs(4)
        raise AgevalError(f"@{ref} needs git, which cannot open the repository:\n{cause}")
    if found.returncode:
        raise AgevalError(
            f"@{ref} needs git and a repository, and {folder} is in none. Run: git init"
        )
    raise _missing_ref_error(ref, folder)


def locate(ref: str, folder: Path) -> tuple[Path, str]:
    """Return the top of the repository that holds a folder, and the commit that a ref names."""
    commit = resolve(ref, folder)
    return Path(output(folder, "rev-parse", "--show-toplevel")).resolve(), commit


def _missing_ref_error(ref: str, folder: Path) -> AgevalError:
    without_remote = ref.removeprefix("origin/")
    name = re.split(r"[~^]", without_remote)[0]  # `main` for `origin/main~2`
    destination = f"refs/remotes/origin/{name}" if ref.startswith("origin/") else name
    refspec = shlex.quote(f"{name}:{destination}")
    if output(folder, "rev-parse", "--is-shallow-repository") != "true":
        return AgevalError(
            f"There is no git ref {ref!r}. See those there are with `git branch --all`, "
            f"or run: git fetch origin {refspec}"
        )
    is_ancestor_or_hash = name != without_remote or re.fullmatch(r"[0-9a-f]{7,}", name)
    fix = "git fetch --unshallow"
    if not is_ancestor_or_hash:
        fix += f" origin {refspec}"
    return AgevalError(f"This clone is shallow, and lacks the git ref {ref!r}. Run: {fix}")


def file_at(path: Path, ref: str) -> bytes:
    """Return what a file holds at a ref, as a checkout would write it."""
    absolute = path.resolve()
    folder = absolute.parent
    while not folder.is_dir():  # the file's folder may exist only at the ref
        folder = folder.parent
    relative = absolute.relative_to(folder).as_posix()
    result = run_git(folder, "cat-file", "--filters", f"{resolve(ref, folder)}:./{relative}")
    if result.returncode:
        raise AgevalError(f"{path} is not in {ref}. Commit it there, or name another ref.")
    return result.stdout
