"""Loading a `World` in the process that holds the target, and setting it up for each attempt.

`SharedEnvironment` is loaded once, beside the target. `AttemptEnvironment` is made from it for each
attempt that has a world, and is all that the code which runs one needs to know of this package.
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cached_property, partial
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple

from ageval.core.cases import OBSERVED, Case
from ageval.core.compat import tool_function
from ageval.core.diagnostics import Diagnostic, doubt, note
from ageval.core.errors import AgevalError, Unscored
from ageval.core.models import load_model
from ageval.core.records import Call, TurnResult
from ageval.core.settings import CaseWorld, ModelSettings, UserSettings
from ageval.core.tools import ToolCode, is_effect, is_look_up
from ageval.core.values import to_plain
from ageval.environment.fixtures import Caller, Fixture, FixtureIsolation, load_fixture
from ageval.environment.guard import AttemptGuard
from ageval.environment.indirect_calls import (
    LeftoverThreadGuard,
    guard_shared_threads,
    guard_tool_functions,
    guard_unattributed_calls,
)
from ageval.environment.inventory import take_inventory, tools_reachable_from
from ageval.environment.messages import input_with_text, template_from_schema
from ageval.environment.sources import Seeds
from ageval.environment.stubs import AttemptStubs
from ageval.environment.tool_code import read_tool_code
from ageval.environment.users import FinalMessage, ask_function, ask_model, load_user, run_as_user
from ageval.environment.world import Inventory, World
from ageval.instrument.chain import Interceptor
from ageval.instrument.opened_files import OpenedFiles
from ageval.instrument.pairing import AttemptReplies
from ageval.instrument.patches import intercepting
from ageval.instrument.recorder.handler import Recorder
from ageval.instrument.recorder.harness import take_model_calls
from ageval.instrument.requests import Request
from ageval.targets.base import Target

# A run with no recording starts sooner without the cassette's modules.
if TYPE_CHECKING:
    from ageval.environment.cassette.player import Cassette

_HOW_IT_RAN = {"function": "a node answered the model itself", "hosted": "the provider ran it"}
_RAN_IN_REPLAY = (
    "{} really ran: no plain function answered it when it was recorded, so the replay did not "
    "stop it. Make it a LangChain tool, or run with --record."
)


class _Cleanup(NamedTuple):
    """The two steps that end an attempt which has a fixture."""

    stop_attempt: Callable[[], None]
    tear_down: Callable[[], None]


class SharedEnvironment:
    """Holds what all attempts at one loaded target share: the world's code, and its tools."""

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
        """Load the world's code. `has_peers` says that other processes run attempts meanwhile."""
        self.world = world
        self.is_serial = is_serial
        self.is_replay = is_replay
        self._target = target
        self.seeds = Seeds(root, files, world.judge_as_user)
        self.isolation = FixtureIsolation(is_serial, has_peers)
        self.inventory = take_inventory(target) if world.intercepts else Inventory()
        self.fixture = load_fixture(world.fixture, root) if world.fixture else None
        self._user_functions = {reference: load_user(reference, root) for reference in world.users}
        self._user_model = _load_user_model(world.model, root)
        self.stops_effects = (is_replay and not world.fixture) or world.guard is not None
        self.leftover_threads = LeftoverThreadGuard(self.stops_effects)
        self._inner_tools: dict[str, Inventory] = {}
        self._tool_code: dict[tuple[str, Any], ToolCode] = {}
        self._cleanups: list[_Cleanup] = []  # of the fixtures that are active
        self._is_closed = False
        self._lock = threading.Lock()

    def for_attempt(
        self, case: Case, cassette: "Cassette | None", warn: Callable[[Diagnostic], None]
    ) -> "AttemptEnvironment | None":
        """Return the world of one attempt, or None if there is nothing around its target."""
        world = self.world
        is_for_all = world.intercepts or world.stubs or self.fixture or self.stops_effects
        if is_for_all or cassette or case.stubs or case.user or world.refuses(case):
            return AttemptEnvironment(self, case, cassette, warn)
        return None

    def tools_inside(self, request: Request) -> Inventory:
        """Return the tools that the requested tool may itself call."""
        if request.name not in self._inner_tools:
            self._inner_tools[request.name] = tools_reachable_from(request.callee)
        return self._inner_tools[request.name]

    def read_code(self, request: Request) -> ToolCode:
        """Return what the requested tool's code may do. Two agents' tools may share a name."""
        if request.kind != "tool":
            return ToolCode()
        key = request.name, getattr(tool_function(request.callee), "__code__", None)
        if key not in self._tool_code:
            self._tool_code[key] = read_tool_code(request.callee)
        return self._tool_code[key]

    def next_input(
        self, user: UserSettings, inputs: Sequence[Any], outputs: Sequence[Any]
    ) -> tuple[Any, bool]:
        """Return what a user sends next, or None, and whether that is its last message."""
        if user.python:
            said = ask_function(self._user_functions[user.python], outputs)
        else:
            said = ask_model(self._user_model, user, inputs, outputs)
        if not isinstance(said, str):
            return said, False
        template = inputs[0] if inputs else self._input_template
        return input_with_text(template, str(said), self._has_state), isinstance(said, FinalMessage)

    @cached_property
    def _input_template(self) -> Any:
        return template_from_schema(self._target.input_schema())

    @cached_property
    def _has_state(self) -> bool:
        return bool(self._target.structure().state_keys)

    @contextmanager
    def cleaning_up(self, cleanup: _Cleanup) -> Iterator[None]:
        """Run a cleanup after this block, or during it if the environment is closed first."""
        with self._lock:
            if self._is_closed:
                raise KeyboardInterrupt
            self._cleanups.append(cleanup)
        try:
            yield
        finally:
            cleanup.stop_attempt()
            cleanup.tear_down()
            self._cleanups.remove(cleanup)

    def close(self) -> None:
        """Stop every attempt that still has a fixture, and then tear those fixtures down.

        After Ctrl-C, their threads would die with the process before they got that far.
        """
        with self._lock:
            cleanups = [] if self._is_closed else list(self._cleanups)
            self._is_closed = True
        steps = [cleanup.stop_attempt for cleanup in cleanups]
        steps += [cleanup.tear_down for cleanup in cleanups]
        with ExitStack() as stack:  # so that each step runs, even if an earlier one raises
            for step in reversed(steps):
                stack.callback(step)


def _load_user_model(model: Any, root: Path) -> Any:
    if not isinstance(model, ModelSettings):
        return model
    try:
        return load_model(model, root)
    except AgevalError as error:
        raise AgevalError(f"[user] {error}") from error


class AttemptEnvironment:
    """The world of one attempt. Its stubs' rules count from zero, and its fixture starts anew.

    To run the attempt, enter `with_fixture`, enter `under_rules` with the `interceptors`, and send
    the target each of the `inputs`. Then `review` its calls.
    """

    def __init__(
        self,
        shared: SharedEnvironment,
        case: Case,
        cassette: "Cassette | None",
        warn: Callable[[Diagnostic], None],
    ) -> None:
        world = shared.world
        self._shared = shared
        self._case = case
        self._cassette = cassette
        self._warn = warn
        self._rules = world.stubs_for(case)
        self._stubs = AttemptStubs(
            self._rules,
            world.refuses(case),
            warn,
            world.read_only_tools,
            world.spares_look_ups(case),
            shared.read_code,
            case.stubs.keys() - world.stubs.keys() if OBSERVED in case.tags else (),
            shared.is_replay,
        )
        self._guard: AttemptGuard | None = None
        if world.guard:
            self._guard = AttemptGuard(world.guard, world, shared.inventory, case)
        self._fixture: Fixture | None = None
        self._fixture_seeds: dict[str, str] = {}
        self._user_inputs: list[Any] = []
        self._user_calls: tuple[Call, ...] = ()
        self._is_out_of_turns = False
        self.users_seconds = 0.0  # spent by the simulated user, which is not the target's time
        # Whether a fixture or a simulated user adds time that is not the target's.
        self.takes_time = bool(shared.fixture or case.user)

    def interceptors(self) -> list[Interceptor]:
        """Return its interceptors. Stubs come first, so that their answers are never recorded."""
        shared = self._shared
        interceptors: list[Interceptor] = []
        if self._rules or self._stubs.refuses:
            interceptors.append(self._stubs.intercept)
        if shared.world.intercepts and not shared.is_serial:
            interceptors.append(guard_shared_threads)
        if self._guard:
            interceptors.append(self._guard.intercept)
        if self._cassette:
            from ageval.environment.cassette.policy import CassettePolicy

            policy = CassettePolicy(
                cassette=self._cassette,
                stubs=self._rules,
                fixture=shared.fixture,
                fixture_seeds=lambda: self._fixture_seeds,
                tools_inside=shared.tools_inside,
                warn=self._warn,
            )
            interceptors.append(policy.intercept)
        return interceptors

    def keep_secret(self, writes: dict[str, Any]) -> None:
        """Keep what a state hides out of the recording, wherever a later call repeats it."""
        if self._cassette:
            self._cassette.matcher.redact(writes)  # it remembers the secrets that it meets

    def with_fixture(
        self, make_caller: Callable[[], Caller], stop: Callable[[], None]
    ) -> AbstractContextManager[Case | None]:
        """Keep the fixture up for a block. Yield the case for the target, or None if that failed.

        `stop` ends the attempt before the teardown, so that no tool starts once its world is gone.
        """
        if self._shared.fixture is None:
            return nullcontext(self._case)
        self._fixture = Fixture(self._shared.fixture, self._case, make_caller())
        return self._run_fixture(self._fixture, stop)

    @contextmanager
    def _run_fixture(self, fixture: Fixture, stop: Callable[[], None]) -> Iterator[Case | None]:
        shared = self._shared
        with ExitStack() as stack:
            after_set_up = stack.enter_context(shared.isolation.isolate(fixture, self._warn))
            stack.enter_context(shared.cleaning_up(_Cleanup(stop, fixture.tear_down)))
            case = fixture.set_up()
            after_set_up()
            self._fixture_seeds = shared.seeds.for_fixture(
                fixture.function, self._case, fixture.files_read
            )
            for variable, value in fixture.context_values:
                stack.callback(variable.reset, variable.set(value))
            yield case

    @contextmanager
    def under_rules(self, interceptors: Sequence[Interceptor]) -> Iterator[None]:
        """Put interceptors in place, and the stubs also before `tool.func` and stray threads."""
        shared = self._shared
        has_rules = shared.world.intercepts or shared.stops_effects
        every_tool = bool(self._guard or (self._cassette and self._cassette.replay.covers_tools))
        with intercepting(interceptors), ExitStack() as stack:
            if has_rules:
                shared.leftover_threads.add_rules(self._stubs)
                stack.enter_context(guard_unattributed_calls(self._stubs, shared.is_serial))
            if has_rules or every_tool:
                stack.enter_context(guard_tool_functions(self._stubs, every_tool))
            yield

    def inputs(self, replies: Sequence[TurnResult], paired: AttemptReplies | None) -> Iterator[Any]:
        """Yield the case's inputs, and then the user's. The caller adds to `replies` after each."""
        yield from self._case.inputs
        user = CaseWorld.from_case(self._case).user if self._case.user else None
        if user:
            yield from self._simulate_user(user, replies, paired)

    def _simulate_user(
        self, user: UserSettings, replies: Sequence[TurnResult], paired: AttemptReplies | None
    ) -> Iterator[Any]:
        """Yield the user's inputs, until it ends the conversation or the target pauses."""
        interceptors = [self._cassette.intercept] if self._cassette else []
        while not (replies and replies[-1].paused_at):
            if len(replies) >= user.max_turns:
                self._is_out_of_turns = True
                return
            inputs = [*self._case.inputs, *self._user_inputs]
            outputs = [reply.output for reply in replies]
            speak = partial(self._shared.next_input, user, inputs, outputs)
            started = perf_counter()
            recorder = Recorder()
            try:
                next_input, is_last = run_as_user(speak, interceptors, recorder, paired)
            finally:
                self._user_calls += take_model_calls(recorder)
            self.users_seconds += perf_counter() - started
            if next_input is None and not replies:
                raise Unscored("the simulated user ended the conversation before its first message")
            if next_input is None:
                return
            self._user_inputs.append(to_plain(next_input))
            yield next_input
            if is_last:
                return

    @property
    def refusal(self) -> BaseException | None:
        """The error of the first call that was refused, which the target may have caught."""
        if self._stubs.refusals:
            return self._stubs.refusals[0]
        if self._guard and self._guard.refusals:
            return self._guard.refusals[0]
        return None

    @property
    def fixture_error(self) -> BaseException | None:
        """The error that says why the fixture failed, if it did."""
        return self._fixture.error if self._fixture else None

    def attempt_fields(self) -> dict[str, Any]:
        """Return the fields of the `Attempt` that come from its fixture and its user."""
        fixture = self._fixture
        if not (fixture or self._case.user):
            return {}
        seeds = self._fixture_seeds | self._shared.seeds.for_user(self._case)
        if fixture:
            provided = fixture.provided or ()
            seeds = self._shared.seeds.without_target_code(seeds, fixture.function, provided)
        return {
            "world": fixture.world if fixture else None,
            "seeds": seeds,
            "said": tuple(self._user_inputs),
            "harness": self._user_calls,
            "out_of_turns": self._is_out_of_turns,
        }

    def review(self, calls: Iterable[Call]) -> None:
        """Report the tools that ran against the rules, where no interceptor could stop them.

        Raise if such a tool has a stub, since every later attempt would run it too.
        """
        for call in calls:
            if call.ran_as == "function" and self._should_have_been_replayed(call):
                self._warn(note("ran_in_replay", _RAN_IN_REPLAY.format(call.name)))
            if not call.ran_as or self._stubs.always_runs(call.name):
                continue
            ran = f"{call.name} ran as no LangChain tool: {_HOW_IT_RAN[call.ran_as]}"
            if self._stubs.has_stub(call.name):
                raise AgevalError(
                    f"The stub for {call.name} cannot be used, so the run was stopped. {ran}. Call "
                    "it with `invoke`, or remove the stub. A node that turns a call down should "
                    'give its tool message status="error".'
                )
            text = (
                f'{ran}, which unstubbed = "refuse" cannot stop. If that is safe, give it the '
                'rule {"runs": true}.'
            )
            if is_look_up(call, self._shared.world.read_only_tools):
                self._warn(note("look_up_not_refused", text))
            else:
                self._warn(doubt("not_refused", text))

    def _should_have_been_replayed(self, call: Call) -> bool:
        if not self._cassette or self._cassette.replay.records or self._shared.fixture:
            return False
        if self._stubs.has_stub(call.name) and self._stubs.always_runs(call.name):
            return False
        is_live = self._cassette.replay.is_live(call.name)
        return not is_live and is_effect(call, self._shared.world.read_only_tools)
