"""Giving a mix its own copy of the files that git ignores, as far as that is cheap.

The mirror copies any other when Python is about to change it, and all of them before the mix starts
another program or loads a library that writes in native code.
"""

import os
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from ageval.targets.checkout.mirror import Mirror, is_worth_copying

MOST_BYTES = 64 << 20
MOST_ENTRIES = 2000


def copy_small_files(links: Iterable[Path], mirror: Mirror) -> list[Path]:
    """Replace links by copies, the shallowest first, and return those that are over a limit."""
    waiting, bytes_left, entries_left = deque(links), MOST_BYTES, MOST_ENTRIES
    too_large = []
    while waiting:
        path = waiting.popleft()
        with suppress(OSError):  # what cannot be read stays a link
            if not is_worth_copying(path):
                continue
            size, names = 0, []
            if path.is_dir():
                with os.scandir(path) as listing:
                    names = sorted(entry.name for entry in islice(listing, entries_left + 1))
            else:
                size = path.stat().st_size
            if size > bytes_left or len(names) > entries_left:
                too_large.append(path)
                continue
            mirror.detach(path, with_content=True)
            bytes_left -= size
            entries_left -= len(names)
            waiting += (path / name for name in names)
    return too_large
