"""What may really run in code that nobody wrote, such as a mix of two versions or a mutant."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

from ageval.calls.chain import Passing
from ageval.calls.requests import Request
from ageval.cases import Case

if TYPE_CHECKING:
    from ageval.world.scenery import Scenery


class AttemptGuard(Protocol):
    """The guard of one try. Its link stands after the stubs' and before the recording's."""

    @property
    def refused(self) -> Sequence[BaseException]:
        """What it raised in place of calls. With any, the attempt ends as `refused`."""

    def link(self, request: Request) -> Passing: ...


class Guard(Protocol):
    """The rules of a side, which travel to its workers in the `World`."""

    def for_attempt(self, scenery: "Scenery", case: Case) -> AttemptGuard: ...
