"""Applying an attempt's rules to the tool calls that would otherwise escape them.

There are two kinds. A queue worker, or a thread that has outlived its attempt, may be doing the
work of any attempt so far. Its call really runs only if the rules of all those attempts allow it.

A call to `tool.func` or `tool.coroutine` bypasses LangChain's `run`, and so the interceptors. Those
attributes are therefore replaced, to hand the target's own code a wrapper wherever a rule applies.
"""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, NamedTuple

from ageval.core.references import is_users_file
from ageval.environment.guard import record_tool_start
from ageval.environment.stubs import AttemptStubs, Refused
from ageval.instrument import chain, patches
from ageval.instrument.chain import Interception
from ageval.instrument.context import current_context, is_attributed, is_on_started_thread, scoped
from ageval.instrument.recorder.handler import current_recorder
from ageval.instrument.requests import Request, tool_request

_AMBIGUOUS_THREAD = (
    "{} was refused: it was called from a thread that may work for any of the attempts that were "
    "running. Run with --concurrency 1"
)
_LEFTOVER_THREAD = (
    "{} was refused: it was called from a thread that belongs to no attempt. Have the node that "
    "needs it start that thread or task, and wait for it"
)

# The stubs of the attempts that are running in this process.
_running_attempts: list[AttemptStubs] = []


# Calls from threads


@contextmanager
def guard_unattributed_calls(stubs: AttemptStubs, is_serial: bool) -> Iterator[None]:
    """Apply an attempt's rules to the threads of no attempt, for the length of this block.

    An attempt that runs alone answers their calls as its own. Among several attempts, each one
    that a call may concern refuses it.
    """
    interceptor = stubs.intercept if is_serial else _refuse_unless_all_allow
    _running_attempts.append(stubs)
    chain.unattributed_interceptors.append(interceptor)
    try:
        yield
    finally:
        chain.unattributed_interceptors.remove(interceptor)
        _running_attempts.remove(stubs)


def guard_shared_threads(request: Request) -> Interception:
    """Refuse what another attempt has stubbed, in a thread that may serve that one from a queue."""
    if request.kind != "model" and is_on_started_thread():
        return (yield from _refuse_unless_all_allow(request))
    return (yield None)


def _refuse_unless_all_allow(request: Request) -> Interception:
    objecting = [stubs for stubs in tuple(_running_attempts) if not stubs.always_runs(request.name)]
    refusals = [stubs.refuse(_AMBIGUOUS_THREAD.format(request.name)) for stubs in objecting]
    if refusals:
        raise refusals[0]
    return (yield None)


class LeftoverThreadGuard:
    """Refuses the calls of threads that earlier attempts may have left behind.

    With `stops_effects`, as in a replay, a mix or a mutant, such a thread may only look things up.
    `SharedEnvironment` holds one, which stays in force between attempts until it is released.
    """

    def __init__(self, stops_effects: bool) -> None:
        self._stops_effects = stops_effects
        self._refuses_all = False
        self._stubbed_tools: set[str] = set()
        self._latest: AttemptStubs | None = None

    def add_rules(self, stubs: AttemptStubs) -> None:
        """From now on, also refuse what this attempt's rules would not let run."""
        self._refuses_all |= stubs.refuses
        self._stubbed_tools.update(stubs.stubbed_tools())
        self._latest = stubs
        if self._intercept not in chain.unattributed_interceptors:
            chain.unattributed_interceptors.append(self._intercept)

    def release(self) -> None:
        """Stop guarding."""
        # Two attempts may have added it at once.
        while self._intercept in chain.unattributed_interceptors:
            chain.unattributed_interceptors.remove(self._intercept)

    def _intercept(self, request: Request) -> Interception:
        running = tuple(_running_attempts)
        # The interceptor of a running attempt that has a stub for the tool comes next, and decides.
        if any(stubs.has_stub(request.name) for stubs in running) or not self._forbids(request):
            return (yield None)
        reason = _LEFTOVER_THREAD.format(request.name)
        refusals = [stubs.refuse(reason) for stubs in running]
        raise refusals[0] if refusals else Refused(reason)

    def _forbids(self, request: Request) -> bool:
        if self._refuses_all or request.name in self._stubbed_tools:
            return True
        return self._stops_effects and not (self._latest and self._latest.only_reads(request))


# Calls to a tool's function


class _ToolRules(NamedTuple):
    """Says which tools' functions are intercepted in an attempt. Its context holds one."""

    stubs: AttemptStubs
    every_tool: bool  # a guard or a cassette also needs the tools that have no rule


@contextmanager
def guard_tool_functions(stubs: AttemptStubs, every_tool: bool) -> Iterator[None]:
    """Pass calls to `tool.func` and `tool.coroutine` through the interceptors in this block."""
    patches.TOOL_FUNCTIONS.install(lambda _original, name: _ToolFunctionField(name))
    with scoped(tool_rules=_ToolRules(stubs, every_tool)):
        yield


class _ToolFunctionField:
    """A descriptor for a tool's `func` or `coroutine`. To libraries, it is an ordinary field."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, tool: Any, owner: Any = None) -> Any:
        if tool is None or self._name not in vars(tool):
            raise AttributeError(self._name)  # or pydantic would take this for a default
        function = vars(tool)[self._name]
        if not (function and _needs_interception(tool.name)):
            return function
        reader = sys._getframe(1)
        is_tools_own_method = reader.f_locals.get("self") is tool
        if is_tools_own_method or not is_users_file(reader.f_code.co_filename):
            return function
        return _intercepted(tool, function, is_async=self._name == "coroutine")

    def __set__(self, tool: Any, function: Any) -> None:
        vars(tool)[self._name] = function


def _needs_interception(name: str) -> bool:
    if not is_attributed():
        return bool(chain.unattributed_interceptors)
    rules = current_context().tool_rules
    return rules is not None and (rules.every_tool or not rules.stubs.always_runs(name))


def _intercepted(tool: Any, function: Callable[..., Any], is_async: bool) -> Callable[..., Any]:
    """Return a wrapper of a tool's function that passes each call through the interceptors."""

    def make_request(args: Any, kwargs: Any) -> Request:
        bound = inspect.signature(function).bind(*args, **kwargs)
        named = dict(bound.arguments)
        for name, parameter in bound.signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                named.update(named.pop(name, {}))
        return tool_request(tool, named, None)

    def call(*args: Any, **kwargs: Any) -> Any:
        request = make_request(args, kwargs)
        with _record_call(request) as record_result:
            interceptors = chain.interceptors_for(is_model=False)
            result = chain.call(interceptors, request, lambda _: function(*args, **kwargs))
            record_result(result)
            return result

    async def acall(*args: Any, **kwargs: Any) -> Any:
        request = make_request(args, kwargs)
        with _record_call(request) as record_result:
            interceptors = chain.interceptors_for(is_model=False)
            result = await chain.acall(interceptors, request, lambda _: function(*args, **kwargs))
            record_result(result)
            return result

    return wraps(function)(acall if is_async else call)


@contextmanager
def _record_call(request: Request) -> Iterator[Callable[[Any], None]]:
    """Record the call if it has a stub or is refused. Call what this yields with its result."""
    recorder, rules = current_recorder(), current_context().tool_rules
    if recorder is None or rules is None or rules.stubs.always_runs(request.name):
        yield lambda _result: None
        return
    run_id = record_tool_start(recorder, request.name, request.content["arguments"])
    try:
        yield lambda result: recorder.on_tool_end(result, run_id=run_id)
    except Exception as error:
        recorder.on_tool_error(error, run_id=run_id)
        raise
