"""Stamps and digests, which tell whether a file that a target uses has changed.

A *digest* is a hash of the content, and is the same on every machine. Recordings hold digests.
A *stamp* is quick to take, but is only valid on this machine. A run holds stamps, so that
`--resume` can refuse to continue after a file has changed.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from hashlib import blake2b
from pathlib import Path

# These stand in place of a stamp.
CHANGED = "changed"  # the target read the file, and also wrote to it
WRITTEN = "written"  # the target wrote the file without reading what it held before
ABSENT = "absent"  # the file does not exist, or cannot be read

_DATABASE_SUFFIXES = (".db", ".sqlite", ".sqlite3")
_SMALL_FILE_BYTES = 1 << 20


def file_stamp(path: Path) -> str:
    """Return the digest of a small file, or the size and time of a large file or a database."""
    try:
        status = path.stat()
        write_ahead_log = path.with_name(path.name + "-wal")
        if status.st_size < _SMALL_FILE_BYTES and path.suffix not in _DATABASE_SUFFIXES:
            return file_digest(path)
        log_size = write_ahead_log.stat().st_size if write_ahead_log.exists() else 0
        return f"{status.st_size} {status.st_mtime_ns} {log_size}"
    except OSError:
        return ABSENT


def file_digest(path: Path) -> str:
    """Return a digest of what a file holds, or of the names that a folder lists."""
    hasher = blake2b(digest_size=6)
    try:
        for chunk in _content_chunks(path):
            hasher.update(chunk)
    except OSError:
        return ABSENT
    return hasher.hexdigest()


def _content_chunks(path: Path) -> Iterator[bytes]:
    """Yield a file's content in a form that does not depend on the machine."""
    if path.is_dir():
        names = [entry.name for entry in path.iterdir() if not entry.name.startswith((".", "_"))]
        yield from sorted(os.fsencode(name) + b"/" for name in names)
        return
    if path.suffix in _DATABASE_SUFFIXES and path.exists():
        # A database is read through SQLite. Its bytes vary where its rows do not, and closing
        # it as an ordinary file would drop the locks that this process holds on it.
        with suppress(sqlite3.Error):
            address = f"{path.resolve().as_uri()}?mode=ro"
            with closing(sqlite3.connect(address, uri=True)) as connection:
                for statement in connection.iterdump():
                    yield statement.encode(errors="replace")
            return
    if path.is_fifo() or path.is_char_device():
        return  # reading it would consume what the target is waiting for
    with path.open("rb") as file:
        for line in file:
            yield line.replace(b"\r\n", b"\n")
