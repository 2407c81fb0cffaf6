"""The way from a folder to a path, which may be on another drive of Windows."""

import os
from pathlib import Path


def relative_path(path: str | Path, start: str | Path = os.curdir) -> str:
    """Return a path from the folder `start`, or in full if no relative path leads to it."""
    try:
        return os.path.relpath(path, start)
    except ValueError:
        return str(Path(path).absolute())
