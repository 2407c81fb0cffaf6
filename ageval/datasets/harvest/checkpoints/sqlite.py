"""The file of a `SqliteSaver`."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from ageval.core.errors import AgevalError
from ageval.datasets.harvest.checkpoints.decoding import decode, decode_outline
from ageval.datasets.harvest.checkpoints.reading import thread_of
from ageval.datasets.harvest.checkpoints.rows import Checkpoint
from ageval.datasets.harvest.threads import Thread, Traffic

_CHECKPOINTS = """
SELECT checkpoint_ns, checkpoint_id, parent_checkpoint_id, metadata, type, checkpoint
FROM checkpoints WHERE thread_id = ?"""
_WRITES = """
SELECT checkpoint_ns, checkpoint_id, task_id, {path} AS path, idx, channel, type, value
FROM writes WHERE thread_id = ? ORDER BY checkpoint_ns, checkpoint_id, path, task_id, idx"""


@contextmanager
def open_sqlite(path: Path) -> Iterator[Traffic]:
    # Even a reader leaves files beside a database, unless it says that nobody else has it open.
    is_in_use = Path(f"{path.resolve()}-wal").exists()
    address = f"{path.resolve().as_uri()}?{'mode=ro' if is_in_use else 'immutable=1'}"
    try:
        with closing(sqlite3.connect(address, uri=True)) as database:
            database.execute("BEGIN")  # one snapshot, while the application goes on writing
            writes = _WRITES.format(path="task_path" if _keeps_paths(database, path) else "''")
            ids = [row[0] for row in database.execute("SELECT DISTINCT thread_id FROM checkpoints")]
            yield Traffic(path.name, ids, partial(_read, database, writes))
    except sqlite3.Error as error:
        raise AgevalError(
            f"{path} cannot be read: {error}. Copy the database again, with sqlite3's .backup."
        ) from None


def _keeps_paths(database: sqlite3.Connection, path: Path) -> bool:
    columns = {row[1] for row in database.execute("PRAGMA table_info(writes)")}
    if "checkpoint_ns" not in columns:
        raise AgevalError(
            f"{path} is a SQLite database without LangGraph's checkpoints. "
            "Name the file that your SqliteSaver writes."
        )
    return "task_path" in columns


def _read(database: sqlite3.Connection, writes: str, name: str) -> Thread:
    rows = []
    for namespace, own, parent, text, kind, data in database.execute(_CHECKPOINTS, [name]):
        metadata = json.loads(text)
        is_input = metadata.get("source") == "input" and not namespace
        stored = (decode if is_input else decode_outline)((kind, data))
        given = stored["channel_values"]["__start__"] if is_input else None
        rows.append(Checkpoint(namespace, own, parent, metadata, stored["versions_seen"], given))
    return thread_of(name, rows, database.execute(writes, [name]))
