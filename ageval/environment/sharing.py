"""Keeping attempts that run at once out of each other's worlds."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import PurePath
from typing import Any

from ageval.core.diagnostics import Diagnostic, doubt, note
from ageval.core.errors import Unscored
from ageval.environment.fixtures import Fixture

_FIX = 'Have it build a new world each time, and yield that as {"config": ..., "context": ...}'
_IN_TURN = "The fixture yields nothing, so its attempts ran one at a time. " + _FIX + "."
_WORKERS = (
    "The fixture yields nothing. If its world is in a file or on a server, then the workers "
    "shared it, and the results cannot be trusted. " + _FIX + ", or leave out --workers."
)
_SAME = "the fixture yielded the same to two attempts at once. " + _FIX + ", or run one at a time"


class Sharing:
    """The fixtures that stand in one process.

    One that hands the target nothing can only have changed what all attempts share, so such
    attempts take turns. The first set-up shows which kind it is.
    """

    def __init__(self, is_serial: bool, has_peers: bool) -> None:
        self._warnings = []
        if not is_serial:
            self._warnings.append(note("fixture_in_turn", _IN_TURN))
        if has_peers:
            self._warnings.append(doubt("fixture_shared", _WORKERS))
        self._gives = False
        self._turn, self._lock = threading.Lock(), threading.Lock()
        self._standing: dict[Fixture, list[Fixture]] = {}  # → those that stood at the same time

    @contextmanager
    def place_for(
        self, fixture: Fixture, warn: Callable[[Diagnostic], None]
    ) -> Iterator[Callable[[], None]]:
        """For all the life of a fixture. Call what it gives once that is set up."""

        def is_up() -> None:
            self._gives |= bool(fixture.given)
            if self._gives:
                turn.close()
            for warning in () if fixture.given or fixture.fault else self._warnings:
                warn(warning)

        with ExitStack() as turn:
            turn.enter_context(self._turn)
            if self._gives:
                turn.close()
            with self._beside_others(fixture):
                yield is_up

    @contextmanager
    def _beside_others(self, fixture: Fixture) -> Iterator[None]:
        with self._lock:
            for met in self._standing.values():
                met.append(fixture)
            self._standing[fixture] = list(self._standing)
        try:
            yield
        finally:
            with self._lock:
                met = self._standing.pop(fixture)
        if fixture.world is not None and any(_alike(fixture.given, each.given) for each in met):
            fixture.fault = fixture.fault or Unscored(_SAME)


def _alike(one: list[Any] | None, other: list[Any] | None) -> bool:
    """Two empty lists are two worlds, and two equal paths are one."""
    if one is None or other is None or len(one) != len(other):
        return False
    pairs = zip(one, other, strict=True)
    return all(a is b or (isinstance(a, str | int | PurePath) and a == b) for a, b in pairs)
