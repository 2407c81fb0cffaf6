"""Files that git ignores, and that may have been built from the new version, as an index is."""

import mmap
from collections.abc import Collection, Iterator
from pathlib import Path

from ageval import git
from ageval.trees.checkout import Checkout

_SHORTEST = 16  # bytes of a line that would not be in another file by chance
_MOST_LINES = 50


def unread_changes(checkout: Checkout, read: Collection[Path]) -> list[Path]:
    """The tracked files that differ from the commit's, apart from code and those that were read."""
    names = git.names(checkout.original, "diff", "--name-only", "--no-renames", checkout.commit)
    paths = (checkout.original / name for name in names if not name.endswith(".py"))
    return [path for path in paths if path not in read]


def source_of_built(built: Path, changed: list[Path], checkout: Checkout) -> Path | None:
    """One of the changed files, if a line that only its new version has is in the built one."""
    if not (built.is_file() and built.stat().st_size):
        return None
    with built.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        for path in changed:
            lines = list(_new_lines(checkout.twin_of(path), path))[:_MOST_LINES]
            if any(data.find(line) >= 0 for line in lines):
                return path
    return None


def _new_lines(old: Path, new: Path) -> Iterator[bytes]:
    before, after = (path.read_bytes() if path.is_file() else b"" for path in (old, new))
    known = {line.strip() for line in before.splitlines()}
    lines = (line.strip() for line in after.splitlines())
    return (each for each in lines if len(each) >= _SHORTEST and each not in known)
