"""A function of the input as a target."""

import inspect
from collections.abc import Callable
from typing import Any

from langgraph.graph import StateGraph
from langgraph.pregel import Pregel

from ageval.core.cases import Case
from ageval.core.errors import AgevalError
from ageval.targets.base import Conversation, Ending, Target, refuse_graph_fields
from ageval.targets.event_loop import wait_for


class FunctionTarget(Target):
    """A function that is called with each input. It may be async, or a generator."""

    def __init__(self, function: Callable[[Any], Any], label: str, parameter: str) -> None:
        self._function, self._label, self._parameter = function, label, parameter

    def start(self, case: Case) -> Conversation:
        refuse_graph_fields(case)
        return Conversation(self._send)

    def _send(self, given: Any) -> Ending:
        output = self._function(given)
        if inspect.isawaitable(output):
            output = wait_for(output)
        if inspect.isgenerator(output) or inspect.isasyncgen(output):
            output = _streamed(output)
        if isinstance(output, Pregel | StateGraph):
            raise needs_arguments(self._label, self._parameter)
        return Ending(output)


def needs_arguments(label: str, name: str) -> AgevalError:
    return AgevalError(
        f"{label} needs arguments. Give them as literals: '{label}({name}=...)'. If {name} is the "
        "run's config, call it `config`."
    )


def _streamed(stream: Any) -> Any:
    """All that a generator yields: one text if it streams text, or else a list."""

    async def gathered() -> list[Any]:
        return [chunk async for chunk in stream]

    chunks = wait_for(gathered()) if inspect.isasyncgen(stream) else list(stream)
    return "".join(chunks) if all(isinstance(chunk, str) for chunk in chunks) else chunks
