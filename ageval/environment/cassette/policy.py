"""Which calls a cassette may answer: in an attempt with stubs or a fixture, and during loading.

A replay cannot answer for a plain function, so it must stop at the model's reply that asks for one.
Nothing in that reply tells such a call from one that code only reads, as a router does. So each
recorded attempt also says what became of the tool calls that its models asked for.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ageval.core.cases import Case
from ageval.core.diagnostics import Diagnostic, note
from ageval.core.errors import AgevalError
from ageval.core.read_only_names import advice_on_read_only
from ageval.core.records import Attempt, Call
from ageval.core.redaction import Redactor
from ageval.core.references import UserFunction
from ageval.core.secrets import known_secrets
from ageval.core.settings import Stubs
from ageval.core.values import digest, to_plain
from ageval.environment.cassette.dependencies import Dependencies
from ageval.environment.cassette.matching import watch_fresh_uuids
from ageval.environment.cassette.player import Cassette, watch_nested_graphs
from ageval.environment.cassette.recording import (
    Handling,
    Replay,
    handling_line,
    keys_in_use,
    keys_lines,
)
from ageval.environment.guard import is_handled_by_langchain, requested_tool_calls, user_allows_call
from ageval.environment.world import Inventory, digest_rules
from ageval.instrument.chain import Interception
from ageval.instrument.context import current_context
from ageval.instrument.patches import intercepting
from ageval.instrument.requests import Request

_LOADING_CASE = Case(id="(loading)", input={})
_RAN_IN_FIXTURE = (
    "{} may use the fixture's world, so it is neither recorded nor replayed: it really ran. Stub "
    'it, confirm that with the rule {{"runs": true}}, or name it in [replay] recorded_tools.'
)


@dataclass
class CassettePolicy:
    """The last interceptor of an attempt. It hands the cassette the calls that it may answer."""

    cassette: Cassette
    stubs: Stubs
    fixture: UserFunction | None
    fixture_seeds: Callable[[], dict[str, str]]  # which are known once the fixture is set up
    tools_inside: Callable[[Request], Inventory]
    warn: Callable[[Diagnostic], None]

    def intercept(self, request: Request) -> Interception:
        """Pass a call to the cassette, unless it is a tool's that needs the fixture's world."""
        cassette, replay = self.cassette, self.cassette.replay
        if request.kind == "model":
            return (yield from self._intercept_model(request))
        if cassette.leaves_live(request):
            return (yield from cassette.intercept(request))
        # A replayed call would neither read the world as it now is, nor write to it.
        if self.fixture and request.name not in replay.settings.recorded_tools:
            if not replay.records and request.name not in self.stubs:
                self.warn(note("ran_in_fixture", _RAN_IN_FIXTURE.format(request.name)))
            return (yield None)
        request.content.update(self._world_digests(request))
        return (yield from cassette.intercept(request))

    def _world_digests(self, request: Request) -> dict[str, str]:
        """Return what to add to a tool's request: its fixture, and the stubs of tools inside it."""
        digests = {}
        if self.stubs:
            inside = self.tools_inside(request)
            inner_stubs = {}
            for name, rules in self.stubs.items():
                if name != request.name and (inside.is_open or name in inside.tools):
                    inner_stubs[name] = digest_rules(rules)
            if inner_stubs:
                digests["stubs"] = digest(inner_stubs)
        if self.fixture:
            takes_input = "input" in self.fixture.requested
            first_input = to_plain(self.cassette.case.inputs[:1]) if takes_input else None
            digests["fixture"] = digest([self.fixture_seeds(), first_input])
        return digests

    def _intercept_model(self, request: Request) -> Interception:
        reply = yield from self.cassette.intercept(request)
        # The LangChain model that sends such a request passes here too.
        is_inner = request.direct and current_context().in_model
        if not (self.cassette.replay.records or self.fixture or is_inner):
            self._stop_plain_functions(reply)
        return reply

    def _stop_plain_functions(self, reply: Any) -> None:
        """Raise a miss if a replayed reply asks for an effect that a plain function would make."""
        read_only_tools = self.cassette.replay.read_only_tools
        for call in requested_tool_calls(reply):
            request = Request("tool", call.name, {"arguments": call.args})
            if self.cassette.leaves_live(request):
                continue
            if user_allows_call(request, self.stubs, read_only_tools):
                continue
            if reason := self._reason_to_stop(call.name):
                advice = advice_on_read_only([call.name], read_only_tools)
                raise self.cassette.missed(f"{reason}. {advice}")

    def _reason_to_stop(self, name: str) -> str | None:
        """Return why a plain function may answer this tool, or None if none does."""
        recording, owner = self.cassette.replay.recording, self.cassette.owner
        if by_owner := recording.handling.get(name):
            handlings = [by_owner[owner]] if owner in by_owner else list(by_owner.values())
            if "function" in handlings:
                return (
                    f"a plain function answers {name}, so it would really run. Make it a LangChain "
                    "tool and run with --record"
                )
        elif not recording.origin.knows_plain_functions:
            is_recorded = any(asked.get("name") == name for asked in recording.requests.values())
            if not is_recorded and not _exists_in_langchain(name):
                return (
                    f"an earlier ageval did not record whether a plain function answers {name}. "
                    "Run once with --record and the same trials"
                )
        return None


def handling_lines(cassette: Cassette, attempt: Attempt) -> Iterator[str]:
    """Yield the lines of a recording that say what became of an attempt's tool calls."""
    recording = cassette.replay.recording
    for name, handling in _handling_by_tool(attempt, cassette.dependencies).items():
        is_assumed = recording.origin.knows_plain_functions and name not in recording.handling
        if handling == "function" or not is_assumed:
            yield handling_line(name, cassette.owner, handling)


def _handling_by_tool(attempt: Attempt, dependencies: Dependencies) -> dict[str, Handling]:
    """Return how an attempt handled each tool that it called, or that its models asked for."""
    tool_calls = [call for call in attempt.calls if call.kind == "tool"]
    handlings: dict[str, Handling] = {call.name: "tool" for call in tool_calls}

    direct_calls = [call for call in attempt.calls if call.direct]
    answered: set[str] = set()
    for calls in (direct_calls, attempt.outside, *(step.calls for step in attempt.steps)):
        answered.update(_answered_in_loop(attempt, calls))
    # A router may well call its choices after the nodes that they lead to.
    nodes = {step.node.rpartition("/")[2] for step in attempt.steps}
    requested = set(_requested_tools(map(attempt.reply_to, attempt.calls)))
    for name in requested - handlings.keys():
        function_ran = name not in nodes and name in dependencies.functions_run()
        if name in answered or (function_ran and not _exists_in_langchain(name)):
            handlings[name] = "function"
        else:
            handlings[name] = "read"
    for call in tool_calls:
        if call.ran_as == "function":
            handlings[call.name] = "function"
    return handlings


def _exists_in_langchain(name: str) -> bool:
    """Return whether this process has a LangChain tool or a structured output of that name."""
    return is_handled_by_langchain(name, Inventory(is_open=True))


def _answered_in_loop(attempt: Attempt, calls: Iterable[Call]) -> Iterator[str]:
    """Yield the tools whose calls went back to the model, which takes none without its result."""
    requested: set[str] = set()
    for call in calls:
        if requested:
            yield from requested.intersection(_requested_tools(attempt.messages_given_to(call)))
        requested.update(_requested_tools([attempt.reply_to(call)]))


def _requested_tools(messages: Iterable[Any]) -> Iterator[str]:
    for message in messages:
        if isinstance(message, dict):
            yield from (call["name"] for call in message.get("tool_calls", ()))


@contextmanager
def intercept_loading(
    replay: Replay, dependencies: Dependencies, lines: list[str]
) -> Iterator[None]:
    """Record or replay the models and effects that a target calls as it is loaded in this block.

    Such calls, as those that embed its documents, count as a case of their own. What they add to
    the recording is appended to `lines`.
    """
    watch_fresh_uuids()
    watch_nested_graphs()
    redactor = Redactor(replay.redact, known_secrets())
    cassette = Cassette(replay, redactor, _LOADING_CASE, 0, dependencies)

    def intercept(request: Request) -> Interception:
        if request.kind == "model" or cassette.is_effect(request):
            return (yield from cassette.intercept(request))
        return (yield None)

    try:
        with intercepting([intercept]), cassette.block_network():
            yield
    except Exception:
        if cassette.miss is None:  # or else a client has wrapped the miss in an error of its own
            raise
    if cassette.miss:
        raise AgevalError(f"As the target was loaded, there was a {cassette.miss}")
    if replay.records:
        cassette.settle_outages(is_scored=True)
        lines += [*cassette.lines(), *keys_lines(keys_in_use())]
