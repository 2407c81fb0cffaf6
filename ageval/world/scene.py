"""The world as a process has it loaded, and one try's own part of it."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import partial

from ageval.calls.chain import Link, Passing
from ageval.calls.requests import Request
from ageval.cases import Case
from ageval.errors import AgevalError
from ageval.records import Call
from ageval.targets.base import Target
from ageval.values import digest
from ageval.world.inventory import inventory_of, reached_from
from ageval.world.plan import Inventory, World, digest_of
from ageval.world.stubs import Stubbing
from ageval.world.threads import guarding

_HOW = {"function": "a node answered the model itself", "hosted": "the provider ran it"}


class Scenery:
    """What all the attempts at one loaded target share of their worlds."""

    def __init__(self, world: World, target: Target, concurrency: int) -> None:
        self.world, self.is_serial = world, concurrency == 1
        self.inventory = inventory_of(target) if world.intercepts else Inventory()
        self._inside: dict[str, Inventory] = {}

    def inside(self, request: Request) -> Inventory:
        """The tools that a tool may call."""
        if request.name not in self._inside:
            self._inside[request.name] = reached_from(request.callee)
        return self._inside[request.name]


class Scene:
    """The world of one try. Its rules count from zero."""

    def __init__(self, scenery: Scenery, case: Case, warn: Callable[[str], None]) -> None:
        self._scenery, self._warn = scenery, warn
        self._stubs, refuses = scenery.world.stubs_for(case), scenery.world.refuses(case)
        self._stubbing = Stubbing(self._stubs, refuses, warn) if self._stubs or refuses else None

    def links(self) -> list[Link]:
        """They stand before the tape, so that what they answer is never recorded."""
        return [self._stubbing.link] if self._stubbing else []

    def guarding(self) -> AbstractContextManager[None]:
        """In this block, the rules also hold in threads that lack the attempt's context."""
        stubbing = self._stubbing
        return guarding(stubbing, self._scenery.is_serial) if stubbing else nullcontext()

    def taped(self, tape: Link) -> Link:
        """The tape, as far as its answers hold in this world."""
        return partial(self._taped, tape)

    def _taped(self, tape: Link, request: Request) -> Passing:
        """A tool's recorded result holds only with the stubs that were inside it."""
        if request.kind != "model" and self._stubs:
            inside = self._scenery.inside(request)
            names = (name for name in self._stubs if inside.is_open or name in inside.tools)
            if rules := {n: digest_of(self._stubs[n]) for n in names if n != request.name}:
                request.content["stubs"] = digest(rules)
        return (yield from tape(request))

    @property
    def refusal(self) -> BaseException | None:
        """The first, which the target may have caught."""
        return next(iter(self._stubbing.refused), None) if self._stubbing else None

    def review(self, calls: Iterable[Call]) -> None:
        """Speak up about the tools that ran outside the chain, against the rules."""
        for call in calls:
            if not (call.ran_as and self._stubbing) or self._stubbing.allows(call.name):
                continue
            ran = f"{call.name} ran as no LangChain tool: {_HOW[call.ran_as]}"
            if call.name in self._stubs:
                raise AgevalError(
                    f"The stub for {call.name} cannot be used, so the run was stopped. {ran}. Call "
                    "it with `invoke`, or remove the stub. A node that turns a call down should "
                    'give its tool message status="error".'
                )
            self._warn(
                f'{ran}, which unstubbed = "refuse" cannot stop. If that is safe, give it the '
                'rule {"runs": true}.'
            )
