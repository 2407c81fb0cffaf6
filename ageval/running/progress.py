"""How a run keeps in touch with whoever waits for it."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Progress:
    """What a run tells how far it has come, and what tells it to stop."""

    report: Callable[[str, int, int], None] | None = None  # what, done, total
    cancelled: threading.Event = field(default_factory=threading.Event)
