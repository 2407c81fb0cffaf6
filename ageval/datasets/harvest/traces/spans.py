"""One run of a graph, node or tool, as any tracer saw it."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from ageval.datasets.harvest.messages import Message, message_in, requests_in

Kind = Literal["tool", "retriever", "model", "chain"]
KINDS: dict[str, Kind] = {
    "tool": "tool",
    "retriever": "retriever",
    **dict.fromkeys(("llm", "generation", "embedding"), "model"),
}


class Unnamed(str):
    """The text of an input's only key, where the tracer dropped the key."""

    __slots__ = ()


@dataclass(slots=True)
class Span:
    """What a format's reader makes of one record."""

    trace: str
    id: str
    parent: str | None
    start: str  # sorts by time
    name: str
    kind: Kind
    metadata: dict[str, Any]
    input: Any = None
    output: Any = None
    error: str = ""  # as `Class: message`. An interrupt is one too
    session: str | None = None
    has_ended: bool = True
    children: list["Span"] = field(default_factory=list)

    @property
    def namespace(self) -> str:
        """That of the node's execution which it is, or is part of."""
        return str(self.metadata.get("langgraph_checkpoint_ns") or "")

    @property
    def step(self) -> int:
        return int(self.metadata.get("langgraph_step", 0))

    @property
    def is_call(self) -> bool:
        return self.kind in ("tool", "retriever")

    @property
    def was_interrupted(self) -> bool:
        return self.error.lstrip("([").startswith(("GraphInterrupt", "NodeInterrupt", "Interrupt("))

    def walk(self) -> Iterator["Span"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def shrink(self) -> None:
        """Drop the copies of the state that every span in a graph holds."""
        if self.kind == "model":
            self.input = self.output = None
        elif self.namespace and not self.is_call:
            self.input, self.output = None, [*map(_about_tools, messages_within(self.output))]


def messages_within(value: Any) -> Iterator[Message]:
    """However a node wrapped them: in an update, a `Command` or a list of those."""
    if message := message_in(value):
        yield message
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from messages_within(item)


def _about_tools(message: Message) -> Message:
    if message["role"] == "tool":
        return message
    kept = {
        "tool_calls": requests_in(message),
        "response_metadata": message.get("response_metadata"),
    }
    return {"role": message["role"], "content": "", **kept}


def parsed(value: Any) -> Any:
    """Tracers and exports keep most values as JSON in a text."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError:
        return value
