"""A file of a version, as git would keep it: its bytes, and what kind of file it is."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class File:
    """A file's bytes and its kind."""

    content: bytes  # of a link, where it leads
    kind: Literal["plain", "program", "link"] = "plain"

    @classmethod
    def at(cls, path: Path) -> "File | None":
        if path.is_symlink():
            return cls(os.fsencode(path.readlink()), "link")
        if not path.is_file():
            return None
        return cls(path.read_bytes(), "program" if path.stat().st_mode & 0o100 else "plain")


# Path from the top of the repository → what is there in place of the commit's file, if anything.
Files = tuple[tuple[str, File | None], ...]


@dataclass(frozen=True)
class Overrides:
    """What turns a commit's copy into a mix of two versions."""

    files: Files = ()
    withheld: frozenset[str] = frozenset()  # ignored files that the mix must build for itself


def override(top: Path, name: str, file: File | None) -> None:
    path = top / name
    # A link above it may lead to the working tree, which is never written to.
    for folder in reversed(Path(name).parents[:-1]):
        if file and ((top / folder).is_symlink() or (top / folder).is_file()):
            (top / folder).unlink()
    if not path.parent.resolve().is_relative_to(top):
        return
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    elif os.path.lexists(path):
        path.unlink()
    if file is None:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    if file.kind == "link":
        path.symlink_to(os.fsdecode(file.content))
    else:
        path.write_bytes(file.content)
        path.chmod(0o755 if file.kind == "program" else 0o644)
