"""How a run keeps in touch with whoever waits for it."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field

_FEW = 4  # attempts
_LONG, _EACH = 2.0, 0.05  # seconds of waiting: in all, and for each attempt
_MOST = 0.85  # a busy machine alone can account for less


@dataclass
class WaitingTime:
    """How the time of attempts that were made one at a time was spent. It decides nothing."""

    attempts: int = 0
    seconds: float = 0.0
    cpu: float = 0.0

    def add(self, seconds: float, cpu: float) -> None:
        self.attempts += 1
        if self.attempts > 1:  # the first one also imports what the target loads lazily
            self.seconds += seconds
            self.cpu += cpu

    @property
    def advice(self) -> str | None:
        waited = self.seconds - self.cpu
        if self.attempts < _FEW or waited < max(_LONG, _MOST * self.seconds, _EACH * self.attempts):
            return None
        return (
            f"{waited / self.seconds:.0%} of this run was spent waiting. "
            "--concurrency 8 makes eight attempts at once."
        )


@dataclass(frozen=True)
class Progress:
    """What a run tells how far it has come, and what tells it to stop."""

    report: Callable[[str, int, int], None] | None = None  # what, done, total
    cancelled: threading.Event = field(default_factory=threading.Event)
    waiting: WaitingTime = field(default_factory=WaitingTime)
