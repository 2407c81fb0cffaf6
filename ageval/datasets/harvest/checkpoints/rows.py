"""What a checkpointer keeps of one thread, arranged as supersteps and their tasks."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from typing import Any

from ageval.core.values import as_list
from ageval.datasets.harvest.checkpoints.decoding import decode
from ageval.datasets.harvest.threads import Unusable

_SENDS = "__pregel_tasks"
_PULLED = "~__pregel_pull, "
_NO_TASK = "00000000-0000-0000-0000-000000000000"
_TRIGGERS = ("branch:", "start:")

# The namespace, the checkpoint, the task's id and path, an index, the channel, and the value.
Write = tuple[str, str, str, str, int, str, str, bytes]


@dataclass(slots=True)
class Task:
    """One execution of a node."""

    id: str
    node: str = ""  # empty where the saver keeps no path, and several nodes ran at once
    writes: list[tuple[str, Any]] = field(default_factory=list)
    first_index: int | None = None  # of its writes, but for interrupts and errors
    answers: list[Any] = field(default_factory=list)  # to its interrupts

    def wrote(self, channel: str) -> list[Any]:
        return [value for name, value in self.writes if name == channel]


@dataclass(slots=True)
class Checkpoint:
    """A checkpoint, with the tasks that started from it."""

    namespace: str
    id: str
    parent: str | None
    metadata: dict[str, Any]
    seen: dict[str, Any]  # by node, the versions of the channels that it has read
    input: Any = None
    tasks: list[Task] = field(default_factory=list)
    nodes: list[str] = field(default_factory=list)  # that were due to run from it
    was_resumed: bool = False


def histories(rows: list[Checkpoint], writes: Iterable[Write]) -> dict[str, list[Checkpoint]]:
    """By namespace, the checkpoints that led to the latest. Abandoned forks are left out."""
    spaces: dict[str, dict[str, Checkpoint]] = defaultdict(dict)
    for row in rows:
        spaces[row.namespace][row.id] = row
    for (namespace, checkpoint), written in groupby(writes, itemgetter(0, 1)):
        if owner := spaces.get(namespace, {}).get(checkpoint):
            owner.tasks = _tasks(written)
    return {namespace: _named(list(_ancestry(each))[::-1]) for namespace, each in spaces.items()}


def _tasks(writes: Iterable[Write]) -> list[Task]:
    tasks: dict[str, Task] = {}
    for _, _, name, path, index, channel, kind, data in writes:
        task = tasks.setdefault(name, Task(name))
        task.node = path.removeprefix(_PULLED) if path.startswith(_PULLED) else task.node
        task.writes.append((channel, decode((kind, data))))
        if index >= 0 and task.first_index is None:
            task.first_index = index
    outside = tasks.pop(_NO_TASK, Task(_NO_TASK))
    resumed = [task for task in tasks.values() if task.wrote("__resume__")]
    for task in resumed:
        task.answers = _answers(task, [] if resumed[1:] else outside.wrote("__resume__"))
    return list(tasks.values())


def _answers(task: Task, latest: list[Any]) -> list[Any]:
    """A saver never replaces a task's list as the task ends, so the list may lack its last answer.

    Each answer took an index before the task's own writes, and the latest is also kept apart.
    """
    answers = as_list(task.wrote("__resume__")[0])
    if (task.first_index or 0) <= len(answers) and latest in ([], answers[-1:]):
        return answers
    if not latest:
        raise Unusable("one of its answers to an interrupt is not stored")
    return answers + latest


def _ancestry(by_id: dict[str, Checkpoint]) -> Iterator[Checkpoint]:
    latest: str | None = max(by_id)  # the ids sort by time
    while latest in by_id:
        yield (checkpoint := by_id.pop(latest))
        latest = checkpoint.parent


def _named(history: list[Checkpoint]) -> list[Checkpoint]:
    """No table has the names of all nodes: they follow from what was written and read."""
    for before, this, after in zip([None, *history], history, [*history[1:], None], strict=False):
        if this.metadata.get("source") == "input":
            continue
        writes = [write for task in (before.tasks if before else ()) for write in task.writes]
        sent = [value[0] for channel, value in writes if channel == _SENDS]
        # A node that only a `Send` has run is listed too, with nothing read.
        read = [n for n, new in after.seen.items() if new != this.seen.get(n, {})] if after else []
        due = [name.rpartition(":")[2] for name, _ in writes if name.startswith(_TRIGGERS)]
        if after and after.metadata.get("source") == "update":  # it poses as a node's task
            read, this.tasks = [], []
        pulled = {*(read or due), *(task.node for task in this.tasks)}
        this.nodes = sorted([*sent, *(n for n in pulled if n and not n.startswith("__"))])
        this.was_resumed = "__interrupt__" in read
        unclaimed = set(this.nodes) - {task.node for task in this.tasks} or set(this.nodes)
        for task in this.tasks:
            task.node = task.node or (min(unclaimed) if len(unclaimed) == 1 else "")
    return history
