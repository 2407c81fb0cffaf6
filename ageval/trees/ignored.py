"""Giving a mix its own copy of the files that git ignores, as far as that is cheap.

The mirror copies any other when Python is about to change it. It cannot see native code or another
program do so, which is why as much as possible is copied beforehand.
"""

import os
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from ageval.trees.mirror import Mirror

MOST_BYTES = 64 << 20
MOST_ENTRIES = 2000
_PACKAGE_FOLDERS = ("node_modules", "site-packages", "dist-packages", ".egg-info", ".dist-info")


def holds_packages(folder: Path) -> bool:
    """Return whether a folder is an environment, or is written by an installer of packages."""
    is_environment = (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()
    return is_environment or folder.name.endswith(_PACKAGE_FOLDERS)


def copy_small_files(links: Iterable[Path], mirror: Mirror) -> None:
    """Replace links by copies, the shallowest first, until either limit is reached."""
    waiting, bytes_left, entries_left = deque(links), MOST_BYTES, MOST_ENTRIES
    while waiting:
        path = waiting.popleft()
        with suppress(OSError):  # what cannot be read stays a link
            if path.is_file() and (size := path.stat().st_size) <= bytes_left:
                mirror.detach(path, with_content=True)
                bytes_left -= size
            elif _is_worth_copying(path):
                with os.scandir(path) as listing:
                    names = sorted(entry.name for entry in islice(listing, entries_left + 1))
                if len(names) <= entries_left:
                    mirror.detach(path, with_content=True)
                    entries_left -= len(names)
                    waiting += (path / name for name in names)


def _is_worth_copying(folder: Path) -> bool:
    """The caches of linters and test runners carry this tag, and would use up the limits."""
    return folder.is_dir() and not (holds_packages(folder) or (folder / "CACHEDIR.TAG").exists())
