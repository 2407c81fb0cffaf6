"""Keeping a replay from running the plain functions that answer a model's tool calls.

A replay cannot answer for a plain function, so it must stop at the reply that asks for one. Nothing
in that reply tells such a call from one that code only reads, as a router does. So each recorded
attempt says what became of the calls that its models asked for.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ageval.core.records import Attempt, Call
from ageval.core.settings import Stubs
from ageval.core.tools import read_only_setting_line
from ageval.environment.cassette.file import Handling, handling_line
from ageval.environment.cassette.tape import Cassette
from ageval.environment.guard import is_allowed
from ageval.environment.model_tools import calls_asked_in, is_served_by_langchain
from ageval.environment.plan import Inventory
from ageval.instrument.requests import Request


def stop_plain_functions(tape: Cassette, reply: Any, stubs: Stubs) -> None:
    """Raise a miss if a replayed reply asks for an effect that a plain function would carry out."""
    read_only_tools = tape.replay.read_only_tools
    for call in calls_asked_in(reply):
        request = Request("tool", call.name, {"arguments": call.args})
        if tape.leaves_live(request) or is_allowed(request, stubs, read_only_tools):
            continue
        if reason := _why_stopped(tape, call.name):
            line = read_only_setting_line([call.name], read_only_tools)
            raise tape.missed(f"{reason}, or if it only reads, list it in ageval.toml: {line}")


def _why_stopped(tape: Cassette, name: str) -> str | None:
    recording = tape.replay.recording
    if known := recording.handling.get(name):
        handlings = [known[tape.owner]] if tape.owner in known else list(known.values())
        if "function" in handlings:
            return (
                f"a plain function answers {name}, so it would really run. Make it a LangChain "
                "tool and run with --record"
            )
    elif not recording.knows_plain_functions:
        recorded = (request.get("name") for request in recording.requests.values())
        if name not in recorded and not _is_langchains(name):
            return (
                f"an earlier ageval did not record whether a plain function answers {name}. Run "
                "once with --record and the same trials"
            )
    return None


def handling_lines(tape: Cassette, attempt: Attempt) -> Iterator[str]:
    """Yield the lines of a recording that say what became of an attempt's tool calls."""
    recording = tape.replay.recording
    for name, handling in _handling_in(attempt, tape.tools.functions_run).items():
        is_assumed = recording.knows_plain_functions and name not in recording.handling
        if handling == "function" or not is_assumed:
            yield handling_line(name, tape.owner, handling)


def _handling_in(attempt: Attempt, functions_run: Callable[[], set[str]]) -> dict[str, Handling]:
    """Return how the attempt handled each tool. `functions_run` names the user's own."""
    tools = [call for call in attempt.calls if call.kind == "tool"]
    found: dict[str, Handling] = {call.name: "tool" for call in tools}
    # A router may well call its choices after the nodes that they lead to.
    nodes = {step.node.rpartition("/")[2] for step in attempt.steps}
    answered = set(_answered_in_loop(attempt, [call for call in attempt.calls if call.direct]))
    for calls in (attempt.outside, *(step.calls for step in attempt.steps)):
        answered.update(_answered_in_loop(attempt, calls))
    for name in set(_asked_in(map(attempt.reply_to, attempt.calls))) - found.keys():
        has_namesake = name not in nodes and name in functions_run()
        if name in answered or (has_namesake and not _is_langchains(name)):
            found[name] = "function"
        else:
            found[name] = "read"
    found.update((call.name, "function") for call in tools if call.ran_as == "function")
    return found


def _is_langchains(name: str) -> bool:
    """Return whether this process has a LangChain tool or a structured output of that name."""
    return is_served_by_langchain(name, Inventory(is_open=True))


def _answered_in_loop(attempt: Attempt, calls: Iterable[Call]) -> Iterator[str]:
    """Yield the tools whose calls went back to the model, which takes none without its result."""
    asked: set[str] = set()
    for call in calls:
        if asked:
            yield from asked.intersection(_asked_in(attempt.messages_given_to(call)))
        asked.update(_asked_in([attempt.reply_to(call)]))


def _asked_in(messages: Iterable[Any]) -> Iterator[str]:
    for message in messages:
        if isinstance(message, dict):
            yield from (call["name"] for call in message.get("tool_calls", ()))
