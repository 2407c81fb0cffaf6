"""The world of one try: its stubs, its fixture and its user."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, Any

from ageval.core.cases import Case
from ageval.core.diagnostics import Diagnostic, doubt, note
from ageval.core.errors import AgevalError, Unscored
from ageval.core.records import Call, TurnResult
from ageval.core.settings import CaseWorld, UserSettings
from ageval.core.tools import is_effect, is_look_up
from ageval.core.values import to_plain
from ageval.environment.fixtures import Caller, Fixture
from ageval.environment.scenery import SharedEnvironment
from ageval.environment.stubs import Stubbing
from ageval.environment.taping import TapeInWorld
from ageval.environment.threads import guard_shared_threads, guarding
from ageval.environment.tool_functions import guarding_tool_functions
from ageval.environment.users import unseen
from ageval.instrument.chain import Interceptor

if TYPE_CHECKING:
    from ageval.environment.cassette.tape import Cassette

_HOW = {"function": "a node answered the model itself", "hosted": "the provider ran it"}
_RAN_IN_REPLAY = (
    "{} really ran: no plain function answered it when it was recorded, so the replay did not "
    "stop it. Make it a LangChain tool, or run with --record."
)


class AttemptEnvironment:
    """The world of one try. Its rules count from zero, and its fixture starts anew."""

    def __init__(
        self,
        scenery: SharedEnvironment,
        case: Case,
        tape: "Cassette | None",
        warn: Callable[[Diagnostic], None],
    ) -> None:
        self._scenery, self._case, self._tape, self._warn = scenery, case, tape, warn
        self._stubs, refuses = scenery.world.stubs_for(case), scenery.world.refuses(case)
        self._stubbing = Stubbing(self._stubs, refuses, warn, scenery.world.read_only_tools)
        guard = scenery.world.guard
        self._guard = guard.for_attempt(scenery, case) if guard else None
        self._fixture: Fixture | None = None
        self._said: list[Any] = []
        self._out_of_turns = False
        self._seeds: dict[str, str] = {}  # of its fixture
        self.users_seconds = 0.0
        self.takes_time = bool(scenery.fixture or case.user)

    def interceptors(self) -> list[Interceptor]:
        """Stubs stand before the tape, so that what they answer is never recorded."""
        links: list[Interceptor] = []
        if self._stubs or self._stubbing.refuses:
            links.append(self._stubbing.link)
        if self._scenery.world.intercepts and not self._scenery.is_serial:
            links.append(guard_shared_threads)
        if self._guard:
            links.append(self._guard.link)
        if self._tape:
            taped = TapeInWorld(
                self._tape, self._scenery, self._case, self._stubs, lambda: self._seeds, self._warn
            )
            links.append(taped.link)
        return links

    def keep_secret(self, writes: dict[str, Any]) -> None:
        """Keep what a state hides out of the recording, wherever a later call repeats it."""
        if self._tape:
            self._tape.identities.redacted(writes)

    def with_fixture(
        self, caller: Callable[[], Caller], stop: Callable[[], None]
    ) -> AbstractContextManager[Case | None]:
        """Gives the case as the target is to get it, or None if the fixture failed.

        `stop` ends the attempt, so that no tool starts once its world is gone.
        """
        if self._scenery.fixture is None:
            return nullcontext(self._case)
        self._fixture = Fixture(self._scenery.fixture, self._case, caller())
        return self._standing(self._fixture, stop)

    @contextmanager
    def _standing(self, fixture: Fixture, stop: Callable[[], None]) -> Iterator[Case | None]:
        scenery = self._scenery
        with ExitStack() as stack:
            is_up = stack.enter_context(scenery.sharing.place_for(fixture, self._warn))
            stack.enter_context(scenery.ending_with(stop, fixture.tear_down))
            case = fixture.set_up()
            is_up()
            self._seeds = scenery.seeds.of_fixture(fixture.function, self._case, fixture.read)
            for variable, value in fixture.variables:
                stack.callback(variable.reset, variable.set(value))
            yield case

    @contextmanager
    def guard_indirect_calls(self) -> Iterator[None]:
        """In this block, the rules also hold for `tool.func`, and in the threads of no attempt."""
        scenery = self._scenery
        has_rules = scenery.world.intercepts or scenery.stops_effects
        every_tool = bool(self._guard or (self._tape and self._tape.replay.covers_tools))
        with ExitStack() as stack:
            if has_rules:
                scenery.leftover_threads.expect(self._stubbing)
                stack.enter_context(guarding(self._stubbing, scenery.is_serial))
            if has_rules or every_tool:
                stack.enter_context(guarding_tool_functions(self._stubbing, every_tool))
            yield

    def inputs(self, replies: Sequence[TurnResult]) -> Iterator[Any]:
        """The case's inputs, and then the user's. `replies` must grow by one for each."""
        yield from self._case.inputs
        if self._case.user and (user := CaseWorld.of(self._case).user):
            yield from self._users_inputs(user, replies)

    def _users_inputs(self, user: UserSettings, replies: Sequence[TurnResult]) -> Iterator[Any]:
        while not (replies and replies[-1].paused_at):
            if len(replies) >= user.max_turns:
                self._out_of_turns = True
                return
            so_far = [*self._case.inputs, *self._said], [each.output for each in replies]
            speak, clock = partial(self._scenery.next_input, user, *so_far), perf_counter()
            given, is_last = unseen(speak, [self._tape.link] if self._tape else [])
            self.users_seconds += perf_counter() - clock
            if given is None and not replies:
                raise Unscored("the simulated user ended the conversation before its first message")
            if given is None:
                return
            self._said.append(to_plain(given))
            yield given
            if is_last:
                return

    @property
    def refusal(self) -> BaseException | None:
        """The first, which the target may have caught."""
        refusers = (each for each in (self._stubbing, self._guard) if each)
        return next((error for each in refusers for error in each.refused), None)

    @property
    def fixture_error(self) -> BaseException | None:
        """Why its fixture failed."""
        return self._fixture.fault if self._fixture else None

    def attempt_fields(self) -> dict[str, Any]:
        """Its fields of the attempt."""
        if not (self._fixture or self._case.user):
            return {}
        world = self._fixture.world if self._fixture else None
        said, ran_out = tuple(self._said), self._out_of_turns
        seeds = self._seeds | self._scenery.seeds.of_user(self._case)
        if fixture := self._fixture:
            handed = fixture.given or ()
            seeds = self._scenery.seeds.without_the_targets(seeds, fixture.function.text, handed)
        return {"world": world, "seeds": seeds, "said": said, "out_of_turns": ran_out}

    def _should_have_been_replayed(self, call: Call) -> bool:
        if not self._tape or self._tape.replay.records or self._scenery.fixture:
            return False
        if self._stubbing.has_stub(call.name) and self._stubbing.allows(call.name):
            return False
        is_live = self._tape.replay.is_live(call.name)
        return not is_live and is_effect(call, self._scenery.world.read_only_tools)

    def review(self, calls: Iterable[Call]) -> None:
        """Speak up about the tools that ran outside the chain, against the rules."""
        for call in calls:
            if call.ran_as == "function" and self._should_have_been_replayed(call):
                self._warn(note("ran_in_replay", _RAN_IN_REPLAY.format(call.name)))
            if not call.ran_as or self._stubbing.allows(call.name):
                continue
            ran = f"{call.name} ran as no LangChain tool: {_HOW[call.ran_as]}"
            if call.name in self._stubs:
                raise AgevalError(
                    f"The stub for {call.name} cannot be used, so the run was stopped. {ran}. Call "
                    "it with `invoke`, or remove the stub. A node that turns a call down should "
                    'give its tool message status="error".'
                )
            text = (
                f'{ran}, which unstubbed = "refuse" cannot stop. If that is safe, give it the '
                'rule {"runs": true}.'
            )
            if is_look_up(call, self._scenery.world.read_only_tools):
                self._warn(note("look_up_not_refused", text))
            else:
                self._warn(doubt("not_refused", text))

    links, fault, recorded = interceptors, fixture_error, attempt_fields
