"""The database of a `PostgresSaver`."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from ageval.core.errors import AgevalError, import_extra
from ageval.datasets.harvest.checkpoints.decoding import decode
from ageval.datasets.harvest.checkpoints.reading import thread_of
from ageval.datasets.harvest.checkpoints.rows import Checkpoint
from ageval.datasets.harvest.threads import Thread, Traffic

# An input is kept within its checkpoint if it is a text or a number, and else as a blob.
_CHECKPOINTS = """
SELECT c.checkpoint_ns, c.checkpoint_id, c.parent_checkpoint_id, c.metadata,
       c.checkpoint -> 'versions_seen', c.checkpoint -> 'channel_values' -> '__start__',
       b.type, b.blob
FROM checkpoints c LEFT JOIN checkpoint_blobs b
  ON b.thread_id = c.thread_id AND b.checkpoint_ns = '' AND b.channel = '__start__'
  AND b.version = c.checkpoint -> 'channel_versions' ->> '__start__'
  AND c.checkpoint_ns = '' AND c.metadata ->> 'source' = 'input'
WHERE c.thread_id = %s"""
_WRITES = """
SELECT checkpoint_ns, checkpoint_id, task_id, {path} AS path, idx, channel, type, blob
FROM checkpoint_writes WHERE thread_id = %s
ORDER BY checkpoint_ns, checkpoint_id, path, task_id, idx"""
_COLUMNS = "SELECT attname FROM pg_attribute WHERE attrelid = to_regclass('checkpoint_writes')"


@contextmanager
def open_postgres(address: str) -> Iterator[Traffic]:
    psycopg = import_extra("psycopg", "postgres", "Reading Postgres")
    try:
        psycopg.conninfo.conninfo_to_dict(address)
    except psycopg.Error:  # its message would quote the password
        raise AgevalError(
            "The Postgres address is malformed. Write postgresql://USER:PASSWORD@HOST/DATABASE, "
            "with any @, / or % in the password percent-encoded."
        ) from None
    try:
        with psycopg.connect(address) as database:
            database.read_only = True
            database.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
            name = f"Postgres database {database.info.dbname}"
            writes = _WRITES.format(path="task_path" if _keeps_paths(database, name) else "''")
            listed = database.execute("SELECT DISTINCT thread_id FROM checkpoints ORDER BY 1")
            yield Traffic(name, [row[0] for row in listed], partial(_read, database, writes))
    except psycopg.Error as error:
        raise AgevalError(
            f"Postgres cannot be read: {str(error).splitlines()[0]}. Check the address, and that "
            "its user may SELECT from the checkpoint tables."
        ) from None


def _keeps_paths(database: Any, name: str) -> bool:
    columns = {row[0] for row in database.execute(_COLUMNS)}
    if not columns:
        raise AgevalError(
            f"The {name} has no LangGraph checkpoints. Name the one that your PostgresSaver "
            "writes. For another schema, end the address with ?options=-csearch_path%3DSCHEMA"
        )
    return "task_path" in columns


def _read(database: Any, writes: str, name: str) -> Thread:
    rows = []
    for *columns, inline, kind, blob in database.execute(_CHECKPOINTS, [name]):
        rows.append(row := Checkpoint(*columns))
        row.input = decode((kind, blob)) if kind and inline is None else inline
    return thread_of(name, rows, database.execute(writes, [name], binary=True))
