"""Paired runs: the new side's attempt gets the old side's reply to each identical request.

The method
----------
A model's reply is a random draw that depends only on the request. So where both sides send the same
request, one draw can serve both. Each side alone behaves just as it would have, the two differ only
where their code does, and the new side pays only from there on. This is the method of common random
numbers. `instrument/pairing.py` does it inside an attempt, and `instrument/pairable.py` says which
requests are the same.

Invariants
----------
- A reply goes to one attempt of a new side: that of the same case and trial, or the matching rerun.
  It goes there once, and in order. So a side's attempts stay independent of each other.
- No reply is chosen by what came of it. Which attempts are a pair is settled before either is made,
  and the old one gives its replies whether it passed, failed or timed out. If it had to start again
  after an outage, it gives those of its first try, and the two do not count as a pair.
- Only an attempt that this command made gives replies: no baseline, stored run or resumed attempt.
- Replies are not redacted, so they are never stored. They wait in a temporary file that has no
  name, which keeps memory bounded and ends with the process.
"""

import os
import pickle
import tempfile
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import IO, TYPE_CHECKING, Protocol

if TYPE_CHECKING:  # a diff of stored runs imports this module, and needs no jobs
    from ageval.execution.jobs import Job, PairedReplies


class ReplyStore:
    """Holds the replies of the old side's attempts until the new side's have had them."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        # Where each attempt's replies begin in the file, by `_key`, in the order of the attempts.
        self._offsets: dict[tuple[str, int | None], tuple[int | None, ...]] = {}
        self._lock = threading.Lock()

    def put(self, job: "Job", replies: "PairedReplies") -> None:
        """Keep the replies that an old side's job got."""
        if not (replies or job.rerun):  # a rerun with none must still hold its place in the order
            return
        with self._lock:
            offset = self._write(replies) if replies else None
            self._offsets[_key(job)] = (*self._offsets.get(_key(job), ()), offset)

    def _write(self, replies: "PairedReplies") -> int | None:
        """Return where the replies were written, or None if the disk is full."""
        try:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            offset = self._file.seek(0, os.SEEK_END)
            pickle.dump(replies, self._file)
            self._file.flush()
        except OSError:
            return None
        return offset

    def take(self, job: "Job") -> "PairedReplies | None":
        """Return the replies for a new side's job, if there are any.

        A trial's stay here, for `compare` has several new sides. Each makes that trial only once.
        """
        with self._lock:
            offset, *later = self._offsets.get(_key(job)) or (None,)
            if job.rerun:
                self._offsets[_key(job)] = tuple(later)
            if offset is None or self._file is None:
                return None
            with suppress(OSError):
                self._file.seek(offset)
                replies: PairedReplies = pickle.load(self._file)
                return replies
            return None

    def close(self) -> None:
        with self._lock, suppress(OSError):
            self._offsets.clear()
            if self._file:
                self._file.close()


def _key(job: "Job") -> tuple[str, int | None]:
    """Return what two jobs of a pair share. The sides may have different numbers of reruns."""
    return job.case.id, None if job.rerun else job.trial


class PairableSide(Protocol):
    """What pairing needs of a `Side`, which consults its store for each job that it runs."""

    reuses: bool
    gives_to: ReplyStore | None
    takes_from: ReplyStore | None


def can_pair(old: PairableSide | None, new: PairableSide | None) -> bool:
    """Return whether both sides run, and the user allows reuse. A stored side is None."""
    return bool(old and new and old.reuses and new.reuses)


@contextmanager
def paired(old: PairableSide | None, new: PairableSide | None) -> Iterator[None]:
    """Pair the attempts that are made in this block, if the sides can be paired.

    Run the old side's jobs first. The caller must have chosen both sides' jobs before the block.
    """
    if not (old and new and can_pair(old, new)):
        yield
        return
    with closing(ReplyStore()) as store, giving_replies(old, store), taking_replies(new, store):
        yield


@contextmanager
def giving_replies(old: PairableSide, store: ReplyStore | None) -> Iterator[None]:
    """Have the attempts that the old side makes in this block put their replies in a store."""
    old.gives_to = store
    try:
        yield
    finally:
        old.gives_to = None


@contextmanager
def taking_replies(new: PairableSide, store: ReplyStore | None) -> Iterator[None]:
    """Offer the attempts that a new side makes in this block the replies in a store."""
    new.takes_from = store
    try:
        yield
    finally:
        new.takes_from = None
