"""What may really run in code that nobody wrote, such as a mix of two versions or a mutant.

A look-up may run. An effect runs only by a stub's `runs`, in a fixture's world, or as the repeat
of an effect that a written version made. Each kind of tool is stopped at the last moment at which
that is possible: a LangChain tool as it is called, a plain function at the model's reply that asks
for it, and a provider's own tool at the request that offers it.
"""

import gc
import inspect
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from ageval.core.cases import Case
from ageval.core.compat import all_tool_functions, current_config
from ageval.core.records import Attempt, Call
from ageval.core.settings import RedactSettings, Stubs
from ageval.core.tools import is_known_read_only, is_listed, is_look_up, read_only_setting_line
from ageval.environment.arguments import fits
from ageval.environment.model_tools import calls_asked_in, hosted_effects_in, is_served_by_langchain
from ageval.environment.plan import Inventory, World
from ageval.environment.repeats import Repeatable, Repeats
from ageval.environment.stubs import Refused
from ageval.instrument.chain import Interception
from ageval.instrument.following import in_model, recording
from ageval.instrument.requests import Request

if TYPE_CHECKING:
    from ageval.environment.scenery import SharedEnvironment


@dataclass(frozen=True)
class Guard:
    """The rules of a side, which travel to its workers in the `World`."""

    # By the id of a case: the calls that it may repeat, each as often as it is listed.
    repeatable: Mapping[str, Sequence[Repeatable]] = field(default_factory=dict)
    # By file, from the top of the repository: the first lines of functions that nobody wrote.
    unwritten: Mapping[str, frozenset[int]] = field(default_factory=dict)
    # The tools that a plain function was seen to answer, even if a LangChain tool has their name.
    plain_functions: frozenset[str] = frozenset()
    redact: RedactSettings = field(default_factory=RedactSettings)  # as `repeatable` was redacted

    def for_attempt(self, scenery: "SharedEnvironment", case: Case) -> "AttemptGuard":
        return AttemptGuard(self, scenery, case)


class AttemptGuard:
    """The guard of one try. Its link stands after the stubs' and before the recording's."""

    def __init__(self, guard: Guard, scenery: "SharedEnvironment", case: Case) -> None:
        self._guard, self._scenery = guard, scenery
        self._stubs = scenery.world.stubs_for(case)
        self._repeats = Repeats(guard.repeatable.get(case.id, ()), guard.redact)
        # The requests that were let through at a reply, and may yet reach a LangChain tool.
        self._let_through: dict[str, deque[object]] = defaultdict(deque)
        self._refused_reply: Refused | None = None
        # What it raised in place of calls. With any, the attempt ends as `refused`.
        self.refused: list[Refused] = []

    def link(self, request: Request) -> Interception:
        if request.kind == "tool":
            self._check_tool(request)
        if request.kind != "model" or (request.direct and in_model.get()):
            return (yield None)  # a LangChain model's own request has passed here already
        if self._refused_reply:  # or a client's retries would pay for the same reply again
            raise self._refused_reply
        for name in hosted_effects_in(request):
            if not self._is_allowed(Request("tool", name, {"arguments": {}})):
                raise self._refuse_at_model(Call("tool", name, {}))
        result = yield None
        for call in calls_asked_in(result):
            self._check_asked(call)
        return result

    def _check_tool(self, request: Request) -> None:
        if self._scenery.fixture or is_known_read_only(request.callee) or self._is_allowed(request):
            return
        recorder = recording.get()
        run = recorder.running_call(request.name) if recorder else None
        call = run.call if run else Call("tool", request.name, request.content["arguments"])
        is_written = not any(map(self._is_unwritten, _own_functions(request.callee)))
        # After an interrupt, a node enters its tools again, and each is still one call.
        identity = (run.first or run) if run else object()
        if waiting := self._let_through[request.name]:
            identity = waiting.popleft()
        if is_written and self._repeats.take(call, identity):
            return
        refusal = self._refuse(request.name)
        if run:
            call.stub = "refused"
        else:
            _record_refused(call, refusal)
        raise refusal

    def _check_asked(self, call: Call) -> None:
        """Refuse a model's tool call that a plain function would answer, unless it may run."""
        request = Request("tool", call.name, {"arguments": call.args})
        if self._scenery.fixture or self._is_allowed(request):
            return
        is_plain = call.name in self._guard.plain_functions
        if not is_plain and is_served_by_langchain(call.name, self._scenery.inventory):
            return
        # Which function will answer cannot be seen, so none may be unwritten.
        if self._guard.unwritten or not self._repeats.take(call, identity := object()):
            raise self._refuse_at_model(call)
        self._let_through[call.name].append(identity)

    def _is_allowed(self, request: Request) -> bool:
        return is_allowed(request, self._stubs, self._scenery.world.read_only_tools)

    def _is_unwritten(self, function: Any) -> bool:
        code = function.__code__
        path = Path(code.co_filename).as_posix()
        return any(
            path.endswith(f"/{name}") and code.co_firstlineno in lines
            for name, lines in self._guard.unwritten.items()
        )

    def _refuse(self, name: str) -> Refused:
        refusal = Refused(f"{name} was refused, as it may have effects that nobody asked for")
        self.refused.append(refusal)
        return refusal

    def _refuse_at_model(self, call: Call) -> Refused:
        self._refused_reply = self._refuse(call.name)
        _record_refused(call, self._refused_reply)
        return self._refused_reply


def is_allowed(request: Request, stubs: Stubs, read_only_tools: Sequence[str]) -> bool:
    """Return whether the user has listed a tool as read-only, or has a rule that runs this call."""
    if is_listed(request.name, read_only_tools):
        return True
    return any(rule.runs and fits(rule.when, request) for rule in stubs.get(request.name, ()))


def _record_refused(call: Call, refusal: Refused) -> None:
    """Record a call that LangChain will never report, so that checks see it."""
    if (recorder := recording.get()) is None:
        return
    run_id = uuid4()
    parent = getattr(current_config().get("callbacks"), "parent_run_id", None)
    recorder.on_tool_start(
        {"name": call.name}, "", run_id=run_id, parent_run_id=parent, inputs=call.args
    )
    if run := recorder.running_call(call.name):
        run.call.stub, run.call.read_only, run.call.nested = "refused", False, False
    recorder.on_tool_error(refusal, run_id=run_id)


def _own_functions(tool: Any) -> Iterator[Any]:
    """Yield the Python functions that are a tool's own, with those that they wrap."""
    waiting = list(all_tool_functions(tool))
    seen: set[int] = set()
    while waiting:
        part = waiting.pop()
        if id(part) in seen or not callable(part):
            continue
        seen.add(id(part))
        waiting.append(getattr(part, "__wrapped__", None))
        if inspect.isfunction(part):
            yield part
            # A decorator that does not use `wraps` still holds its function in a closure.
            waiting += gc.get_referents(*part.__closure__ or ())
        elif inspect.ismethod(part):
            waiting.append(part.__func__)
        elif isinstance(part, partial):
            waiting.append(part.func)
        else:
            waiting.append(inspect.getattr_static(type(part), "__call__", None))


def _is_free_to_run(name: str, world: World, case: Case) -> bool:
    rules = world.stubs_for(case).get(name, ())
    return is_listed(name, world.read_only_tools) or any(rule.runs for rule in rules)


def why_unguardable(world: World, inventory: Inventory, cases: Sequence[Case]) -> str | None:
    """Say what in a loaded target could have effects that no guard can stop, if anything could."""
    if world.fixture:
        return None
    if inventory.is_remote:
        return "It runs tools in another process, where nothing can stop them."
    for name in sorted(inventory.opaque):
        if not all(_is_free_to_run(name, world, case) for case in cases):
            return (
                f"Nothing can stop its tool {name}, whose class replaces `invoke` or `run`, or "
                "whose `run` is kept in a variable."
            )
    return None


def refused_by_guard(attempt: Attempt, world: World, case: Case) -> set[str]:
    """Return the names of the tools that were refused, but for those that the user's rules bar."""
    if world.refuses(case):
        return set()
    names = {call.name for call in attempt.calls if call.stub == "refused"}
    return names.difference(world.stubs_for(case))


def ran_past_guard(attempt: Attempt, world: World, case: Case) -> set[str]:
    """Return the names of the effects that ran as no LangChain tool, with no rule to allow them."""
    calls = (call for call in attempt.calls if call.ran_as and not world.fixture)
    names = {call.name for call in calls if not is_look_up(call, world.read_only_tools)}
    return {name for name in names if not _is_free_to_run(name, world, case)}


def advice_on_read_only(names: Sequence[str], read_only_tools: Sequence[str]) -> str:
    """Return the sentence that tells how to let refused tools run, if they only read."""
    line = read_only_setting_line(names, read_only_tools)
    return f"If a tool only reads, list it at the top of ageval.toml: {line}"
