"""What every kind of target offers to the code that runs it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ageval.core.cases import Case
from ageval.core.diagnostics import Diagnostic
from ageval.core.errors import Unscored
from ageval.core.records import CAPTURE_FULL, Structure
from ageval.core.values import SharedValue


@dataclass(slots=True)
class Ending:
    """How a turn ended."""

    output: Any
    paused_at: str | None = None
    answered: int = 0  # how many of the case's `resume` answers the turn used


@dataclass(slots=True)
class Conversation:
    """One attempt's thread with a target. It is sent one input at a time, and then closed."""

    send: Callable[[Any], Ending]
    close: Callable[[], None] = lambda: None


def refuse_graph_fields(case: Case, sends_config: bool = False) -> None:
    """For a target that is no local graph, and would run as if the case had not asked for these."""
    config = case.config or {}
    given = (config, config.get("configurable") or {}, case.context or {})
    yielded = [
        each.value for table in given for each in table.values() if type(each) is SharedValue
    ]
    # A copy serves as well as a name or a number itself, but not as a list that is to be filled.
    unsent = [
        each for each in yielded if not (sends_config and isinstance(each, str | int | float))
    ]
    asked = {
        "`node`": case.node,
        "`store`": case.store,
        "`new_thread`": case.new_threads,
        "what the fixture yields": unsent,
    }
    for name in filter(asked.get, asked):
        raise Unscored(
            f"{name} can reach only a graph that runs here. Make such a graph the target"
        )


class Target(ABC):
    """What is under test, once it is loaded."""

    remote = False  # True where the models behind it cannot be seen, so it may be noisy
    sight = CAPTURE_FULL  # how much of what it does can be seen

    @abstractmethod
    def start(self, case: Case) -> Conversation:
        """A conversation that shares nothing with another. Many threads may call this at once."""

    def structure(self) -> Structure:
        return Structure()

    def input_schema(self) -> dict[str, Any]:
        """The JSON Schema of its input, or nothing where that is unknown."""
        return {}

    def hidden_fields(self) -> Mapping[str, str]:
        """Those of its state that the state's class hides, each with its `HiddenKey`."""
        return {}

    def held(self) -> Any:
        """What it runs, in which its tools are looked for."""
        return self

    def diagnostics(self, case: Case) -> list[Diagnostic]:
        """What its user should know of how it ran this case."""
        return []

    def may_send_again(self, error: Exception) -> bool:
        """Return whether an input that failed with this error never reached the target."""
        return False

    def secrets(self) -> tuple[str, ...]:
        """What it sends that must never be stored, once it is open."""
        return ()

    def open(self) -> None:  # noqa: B027
        """Called once before the first attempt in a process."""

    def close(self) -> None:  # noqa: B027
        """Called once after the last, also when `open` failed, and after Ctrl-C."""
