"""Sorting a file's spans into threads, on disk: they come in any order, and may be millions."""

import pickle
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter, itemgetter

from ageval.datasets.harvest.traces.inputs import key_of
from ageval.datasets.harvest.traces.invocations import Invocation, invocations_in
from ageval.datasets.harvest.traces.spans import Span


class Spool:
    """A temporary database, which SQLite removes when it is closed."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("")
        self._database.executescript("""
            CREATE TABLE spans (trace TEXT, span BLOB);
            CREATE INDEX by_trace ON spans (trace);
            CREATE TABLE invocations (owner TEXT, start TEXT, is_first INTEGER, invocation BLOB);
            CREATE INDEX by_owner ON invocations (owner, start, is_first);""")
        self.threads: dict[str, list[int]] = {}  # the rows of each
        self.input_keys: Counter[str] = Counter()  # those that the tracer dropped
        self.with_nodes = False  # whether any trace shows some

    def close(self) -> None:
        self._database.close()

    def fill(self, spans: Iterable[Span]) -> None:
        rows = ((span.trace, pickle.dumps(span)) for span in spans)
        self._database.executemany("INSERT INTO spans VALUES (?, ?)", rows)

    def sort(self, cut_trace: str | None) -> None:
        rows = self._invocations(cut_trace)
        self._database.executemany("INSERT INTO invocations VALUES (?, ?, ?, ?)", rows)
        listed = "SELECT owner, is_first, rowid FROM invocations ORDER BY owner, start"
        for owner, found in groupby(self._database.execute(listed), itemgetter(0)):
            # Without a checkpointer, each call starts afresh, whatever its session.
            count, name = 0, owner
            for _, is_first, row in found:
                if is_first or not count:
                    count += 1
                    name = f"{owner} ({count})" if count > 1 else owner
                self.threads.setdefault(name, []).append(row)

    def _invocations(self, cut_trace: str | None) -> Iterator[tuple[str, str, bool, bytes]]:
        rows = self._database.execute("SELECT span FROM spans ORDER BY trace, rowid")
        for _, spans in groupby((pickle.loads(row[0]) for row in rows), attrgetter("trace")):
            for each in invocations_in(spans):
                each.is_whole &= each.root.trace != cut_trace
                self.with_nodes |= bool(each.steps or each.root.namespace)
                self.input_keys.update(filter(None, [key_of(each.root.input, [each.root.output])]))
                yield each.owner, each.root.start, each.is_first, pickle.dumps(each)

    def read(self, thread: str) -> list[Invocation]:
        query = "SELECT invocation FROM invocations WHERE rowid = ?"
        found = (self._database.execute(query, [row]).fetchone() for row in self.threads[thread])
        return [pickle.loads(row[0]) for row in found]
