"""What tells one turn of traffic from another."""

from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter

from ageval.core.values import digest
from ageval.datasets.harvest.errors import class_of
from ageval.datasets.harvest.threads import Thread, Turn


@dataclass(frozen=True, slots=True)
class Behaviour:
    """The nodes and tools of a turn, with its ending. A follow-up relies on memory, so differs."""

    nodes: tuple[str, ...]
    tools: tuple[str, ...]
    failed: tuple[str, ...]  # of the tools
    ending: str
    is_follow_up: bool

    @property
    def key(self) -> str:
        """Golden sets hold it: keep it stable."""
        return digest([self.nodes, self.tools, self.failed, self.ending, self.is_follow_up])

    @property
    def is_error(self) -> bool:
        return bool(self.failed) or self.ending not in ("done", "paused")


def behaviours_of(thread: Thread) -> list[Behaviour]:
    return [_behaviour(turn, at > 0) for at, turn in enumerate(thread.turns)]


def _behaviour(turn: Turn, is_follow_up: bool) -> Behaviour:
    batches = groupby(turn.made, attrgetter("batch"))
    tools = tuple(name for _, batch in batches for name in sorted(call.name for call in batch))
    failed = tuple(sorted(call.name for call in turn.made if call.failed))
    ending = f"{turn.ending} {class_of(turn.error)}".strip()
    return Behaviour(tuple(turn.nodes), tools, failed, ending, is_follow_up)
