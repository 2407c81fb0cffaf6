"""What git knows about two versions: the edits between them, and the commits between them."""

from collections.abc import Collection, Iterator
from functools import cache
from pathlib import Path

from ageval.core import git
from ageval.core.relative_paths import relative_path
from ageval.targets.checkout.files import GitFile
from ageval.workflows.blame.changed_files import changed_files
from ageval.workflows.blame.edits import EditSet


class GitHistory:
    """A repository's history from an old commit to a new one.

    Wherever a commit may be None here, None stands for the working tree.
    """

    def __init__(self, root: Path, old_commit: str, new_commit: str | None) -> None:
        self.top = Path(git.output(root, "rev-parse", "--show-toplevel")).resolve()
        self.old_commit = old_commit
        self.new_commit = new_commit
        # Many edits ask the same of one file, and each answer takes a git process.
        self.content = cache(self._read_content)
        self.commits_changing = cache(self._read_log)

    # The edits

    def find_edits(self, excluded: Collection[Path]) -> EditSet:
        """Return the edits between the two versions, in all files but the excluded ones."""
        inside = [path for path in map(Path.resolve, excluded) if self.top in path.parents]
        names = [path.relative_to(self.top).as_posix() for path in inside]
        return EditSet(*changed_files(self.top, self.old_commit, self.new_commit, names))

    # The commits

    def subject(self, commit: str) -> str:
        """Return the first line of a commit's message."""
        return git.output(self.top, "log", "-1", "--format=%s", commit)

    def versions_of(self, name: str) -> Iterator[bytes]:
        """Yield what a file holds in the working tree, and after each commit that changed it."""
        for commit in (None, *self.commits_changing((name,))):
            content = self.content(commit, name)
            if content is not None:
                yield content

    def _read_content(self, commit: str | None, name: str) -> bytes | None:
        if commit is None:
            file = GitFile.at(self.top / name)
            return file.content if file else None
        process = git.run_git(self.top, "cat-file", "--filters", f"{commit}:{name}")
        return None if process.returncode else process.stdout

    def _read_log(self, names: tuple[str, ...], revisions: str | None = None) -> list[str]:
        """Return the commits that changed files, by default since the old one, latest first."""
        revisions = revisions or f"{self.old_commit}..{self.new_commit or 'HEAD'}"
        paths = [f":(literal){name}" for name in names]
        arguments = ("--format=%H", "--topo-order", revisions, "--", *paths)
        return git.output(self.top, "log", *arguments).split()


def commits_of_baseline(path: Path, root: Path, ref: str | None) -> list[str]:
    """Return the commits up to a ref at which a baseline was accepted, the latest first.

    A change to its spacing alone is no acceptance. One that is not committed yet was made at HEAD,
    unless it already passed with all the uncommitted edits, and then no commit holds its version.
    """
    log = git.run_git(root, "log", "--format=%H", ref or "HEAD", "--", f":(literal){path}")
    commits = log.stdout.decode().split()
    if commits and not ref and path.read_bytes().split() != _words_at(path, root, "HEAD"):
        return [] if _is_newer_than_all_edits(path, root) else [git.resolve("HEAD", root), *commits]
    while len(commits) > 1 and _words_at(path, root, commits[0]) == _words_at(
        path, root, commits[1]
    ):
        del commits[0]
    return commits


def _is_newer_than_all_edits(path: Path, root: Path) -> bool:
    top = GitHistory(root, "HEAD", None).top
    old_files, new_files = changed_files(top, "HEAD", None)
    edited = {top / name for name in (*old_files, *new_files)} - {path}
    written = path.stat().st_mtime_ns
    return bool(edited) and all(
        file.exists() and file.stat().st_mtime_ns < written for file in edited
    )


def _words_at(path: Path, root: Path, commit: str) -> list[bytes]:
    name = Path(relative_path(path, root)).as_posix()
    return git.run_git(root, "cat-file", "blob", f"{commit}:./{name}").stdout.split()
