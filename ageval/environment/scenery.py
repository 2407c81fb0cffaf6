"""The world as a process has it loaded, beside its target."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from ageval.core.errors import AgevalError
from ageval.core.models import load_model
from ageval.core.settings import ModelSettings, UserSettings
from ageval.environment.fixtures import load_fixture
from ageval.environment.inventory import inventory_of, reached_from
from ageval.environment.messages import blank_for, like
from ageval.environment.plan import Inventory, World
from ageval.environment.seeds import Seeds
from ageval.environment.sharing import Sharing
from ageval.environment.threads import Stragglers
from ageval.environment.users import LastWords, by_function, by_model, load_user
from ageval.instrument.opened_files import OpenedFiles
from ageval.instrument.requests import Request
from ageval.targets.base import Target

_Ending = tuple[Callable[[], None], ...]


class SharedEnvironment:
    """What all the attempts at one loaded target share of their worlds."""

    def __init__(
        self,
        world: World,
        target: Target,
        root: Path,
        files: OpenedFiles,
        is_serial: bool,
        has_peers: bool,
        is_replay: bool = False,
    ) -> None:
        """`has_peers` says that other processes make attempts at the same time."""
        self.world, self.is_serial, self._target = world, is_serial, target
        self.seeds, self.sharing = Seeds(world, root, files), Sharing(is_serial, has_peers)
        self.inventory = inventory_of(target) if world.intercepts else Inventory()
        self.fixture = load_fixture(world.fixture, root) if world.fixture else None
        self._users = {text: load_user(text, root) for text in world.users}
        self._model = _users_model(world.model, root)
        self.stops_effects = (is_replay and not world.fixture) or world.guard is not None
        self.leftover_threads = Stragglers(self.stops_effects)
        self._inside: dict[str, Inventory] = {}
        self._endings: list[_Ending] | None = []  # of the fixtures that stand. None once closed
        self._lock = threading.Lock()

    def inside(self, request: Request) -> Inventory:
        """The tools that a tool may call."""
        if request.name not in self._inside:
            self._inside[request.name] = reached_from(request.callee)
        return self._inside[request.name]

    def next_input(
        self, user: UserSettings, inputs: Sequence[Any], outputs: Sequence[Any]
    ) -> tuple[Any, bool]:
        """Return what a user sends next, or None, and whether those are its last words."""
        speak = (
            by_function(self._users[user.python]) if user.python else by_model(self._model, user)
        )
        if not isinstance(said := speak(inputs, outputs), str):
            return said, False
        given = like(inputs[0] if inputs else self._blank, str(said), self._has_state)
        return given, isinstance(said, LastWords)

    @cached_property
    def _blank(self) -> Any:
        return blank_for(self._target.input_schema())

    @cached_property
    def _has_state(self) -> bool:
        return bool(self._target.structure().state_keys)

    @contextmanager
    def ending_with(self, *steps: Callable[[], None]) -> Iterator[None]:
        """The steps follow this block, or cut it short when the run is stopped."""
        with self._lock:
            if (endings := self._endings) is None:
                raise KeyboardInterrupt
            endings.append(steps)
        try:
            yield
        finally:
            for step in steps:
                step()
            endings.remove(steps)

    def close(self) -> None:
        """After Ctrl-C, the threads of the attempts in flight would die with the process."""
        with self._lock:
            endings, self._endings = list(self._endings or ()), None
        with ExitStack() as stack:
            for step in reversed([step for steps in zip(*endings, strict=True) for step in steps]):
                stack.callback(step)


def _users_model(model: Any, root: Path) -> Any:
    try:
        return load_model(model, root) if isinstance(model, ModelSettings) else model
    except AgevalError as error:
        raise AgevalError(f"[user] {error}") from error
