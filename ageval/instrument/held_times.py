"""Finding the times that a target read once and then kept, at its import or in a cache.

In a run that is over within a minute, a prompt with such a time looks just like one that reads the
clock for each request. Only the second keeps a provider from caching it.

Nothing is searched until an attempt sends a time. Whatever holds a time then may also be a mere
copy of the last prompt, or an entry in a log. So it must stay in place through a later attempt.
"""

import re
import threading
import time
from collections import deque
from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from types import CodeType
from typing import Any

from ageval.core.records import Attempt
from ageval.core.volatile import NOW, find_clock_readings, find_times_of_day, mask_clock
from ageval.instrument.reach import parts_of

_MAX_OBJECTS = 50_000
_MAX_PARTS = 1000  # of one object; a longer list is data, and no prompt
_CLOCK_FUNCTIONS = {"now", "utcnow", "today", "localtime", "gmtime", "fromtimestamp"}
_TIME_OF_DAY = re.compile(r":(?<=\d:)\d\d")  # it starts with the colon, which is quick to find


class HeldTimes:
    """The times of today that one loaded target holds. It is thread-safe."""

    def __init__(self, root: Any) -> None:
        self._root = root
        self._loaded = time.time()
        self._first_search: float | None = None
        self._holders: list[tuple[Any, str]] = []  # each text or `datetime`, with a time in it
        self._sizes: dict[int, tuple[Any, int]] = {}  # each object, with its first count of parts
        self._is_settled = False
        self._lock = threading.Lock()

    def after(self, attempt: Attempt) -> tuple[str, ...]:
        """Return the times that were held during an attempt that has ended, each as it is written.

        A `datetime` is not yet written, so it stands as its minute, such as `:49`.
        """
        if not self._is_settled and _sends_a_time(attempt):
            with self._lock:
                self._search(attempt.started)
        return tuple(sorted({text for _, text in self._holders})) if self._holders else ()

    def _search(self, attempt_started: float) -> None:
        objects = list(islice(self._nearest_first(), _MAX_OBJECTS))
        if self._first_search is None:
            self._first_search = time.time()
            self._holders = list(self._find_holders(objects))
        else:
            in_place = set(map(id, objects))
            self._holders = [holder for holder in self._holders if id(holder[0]) in in_place]
        if not self._holders or attempt_started > self._first_search:
            self._is_settled, self._sizes = True, {}

    def _find_holders(self, objects: list[Any]) -> Iterator[tuple[Any, str]]:
        """Yield each holder with its time. A `datetime` counts unless other code reads a clock."""
        now = time.time()
        decade = time.strftime("%Y")[:-1]  # a quick test for a date
        codes = [value for value in objects if type(value) is CodeType]
        readers = sum(not _CLOCK_FUNCTIONS.isdisjoint(code.co_names) for code in codes)
        for value in objects:
            if type(value) is str and decade in value and ":" in value:
                texts = [reading.text for reading in find_clock_readings(value)]
                yield from ((value, text) for text in texts if _is_time_today(text, now))
            elif type(value) is datetime and _is_time_today(str(value), now):
                is_from_one_reader = readers == 1 and self._loaded <= value.timestamp() <= now
                if not readers or is_from_one_reader:
                    yield value, f":{value:%M}"

    def _nearest_first(self) -> Iterator[Any]:
        """Yield what the target can reach, but not through what has grown, as a log does."""
        waiting = deque([self._root])
        seen = {id(self._root)}
        while waiting:
            value = waiting.popleft()
            yield value
            parts = list(islice(parts_of(value), _MAX_PARTS))
            # This holds the objects too, so that no id is used again.
            _, first_size = self._sizes.setdefault(id(value), (value, len(parts)))
            for part in parts if len(parts) <= first_size else ():
                if id(part) not in seen:
                    seen.add(id(part))
                    waiting.append(part)


def _sends_a_time(attempt: Attempt) -> bool:
    texts = [text.value for text in attempt.texts]
    texts += [one.get("content") for one in attempt.transcript if one.get("role") == "user"]
    return any(_TIME_OF_DAY.search(str(text)) for text in texts)


def _is_time_today(text: str, now: float) -> bool:
    return bool(find_times_of_day(text)) and NOW in mask_clock(text, now)
