"""The stream of one run, read as a tree of what began and how each part of it ended.

A server reports an error as a name and at best a message, and some report none at all: what
raised then merely never ends. The results of the graph's tasks tell the rest.
"""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

from langgraph.errors import GraphInterrupt, ParentCommand
from langgraph.types import Command

from ageval.targets.deployed.client import Part
from ageval.targets.deployed.errors import Errors, as_a_models
from ageval.targets.deployed.revival import revived

_UNTOLD = "a call failed on the server, which does not say why"


@dataclass(eq=False)
class Span:
    """A graph, a node, a call or anything else that the stream shows to begin."""

    began: dict[str, Any]
    parent: "Span | None"
    ended: dict[str, Any] | None = None
    last: int = 0  # the place of the last event inside it
    children: list["Span"] = field(default_factory=list)

    @property
    def kind(self) -> str:
        return str(self.began["event"]).removeprefix("on_").removesuffix("_start")

    @property
    def is_model(self) -> bool:
        return self.kind in ("chat_model", "llm")

    @property
    def is_from_python(self) -> bool:
        """JavaScript names no parents."""
        return "parent_ids" in self.began

    @property
    def outcome(self) -> dict[str, Any]:
        return (self.ended or {}).get("data") or {}

    @property
    def output(self) -> Any:
        return self.outcome.get("output")

    @property
    def namespace(self) -> str:
        return str((self.began.get("metadata") or {}).get("langgraph_checkpoint_ns") or "")

    @property
    def is_node(self) -> bool:
        return self.kind == "chain" and bool(
            self.parent and self.parent.namespace != self.namespace
        )

    def outwards(self) -> Iterator["Span"]:
        yield self
        if self.parent:
            yield from self.parent.outwards()


class Stream:
    """What a server said of one run."""

    def __init__(self, parts: list[Part], errors: Errors) -> None:
        self._events = [part for part in parts if part.mode == "events"]
        debugged = (part.data for part in parts if part.mode == "debug")
        results = (each["payload"] for each in debugged if each.get("type") == "task_result")
        self._results = {result["id"]: result for result in results}
        self._errors = errors
        self._spans: dict[str, Span] = {}
        for place, part in enumerate(self._events):
            self._note(place, part.data)
        self.root = next(iter(self._spans.values()), None)
        said = next((part.data for part in parts if part.mode == "error"), None)
        self.error = None if said is None else self._errors.of(said)

    def _note(self, place: int, event: dict[str, Any]) -> None:
        if event["event"].endswith("_start"):
            self._spans[event["run_id"]] = span = Span(event, self._parent_of(event))
            if span.parent:
                span.parent.children.append(span)
        elif event["event"].endswith(("_end", "_error")) and event["run_id"] in self._spans:
            (span := self._spans[event["run_id"]]).ended = event
        else:
            return
        for each in span.outwards():
            each.last = place

    def _parent_of(self, event: dict[str, Any]) -> Span | None:
        """Where none is named, it is the innermost of what is open around it."""
        if Span(event, None).is_from_python:
            named = (self._spans.get(each) for each in reversed(event["parent_ids"]))
            return next(filter(None, named), None)
        own = Span(event, None).namespace
        around = [
            span
            for span in reversed(self._spans.values())
            if not span.ended and span.kind in ("chain", "tool") and own.startswith(span.namespace)
        ]
        if any(tag.startswith("graph:step") for tag in event.get("tags") or ()):
            around = [span for span in around if span.namespace != own]  # its own earlier try
        elif event["event"] == "on_tool_start":
            around = [span for span in around if span.kind != "tool"]  # those run side by side
        return max(around, key=lambda span: len(span.namespace), default=None)

    @property
    def is_whole(self) -> bool:
        return self.error is not None or bool(self.root and self.root.ended)

    def happenings(self) -> Iterator[tuple[Span, bool, float]]:
        """Each span as it begins (true) and ends, with when. One that never ends, ends early."""
        silent: dict[int, list[Span]] = {}
        for span in reversed(self._spans.values()):
            if not span.ended:
                silent.setdefault(span.last, []).append(span)
        for place, part in enumerate(self._events):
            own = self._spans.get(part.data.get("run_id"))
            if own and (part.data is own.began or part.data is own.ended):
                yield own, part.data is own.began, part.arrived
            yield from ((each, False, part.arrived) for each in silent.get(place, ()))

    def error_of(self, span: Span) -> BaseException | None:
        """What it raised, as LangChain would have reported it."""
        if span.ended and span.ended["event"].endswith("_end"):
            return None
        error = self._errors.of(span.outcome.get("error")) if span.ended else self._guess(span)
        name = type(error).__name__
        if name in ("GraphInterrupt", "NodeInterrupt"):
            waiting = self._result_around(span).get("interrupts") or ()
            return GraphInterrupt([SimpleNamespace(id=each.get("id")) for each in waiting])  # type: ignore[misc]
        if name == "ParentCommand":
            update = revived(self._result_around(span).get("result"))
            return ParentCommand(Command(update=dict(update or {})))
        if name == "CancelledError":
            return asyncio.CancelledError()
        return as_a_models(error) if span.is_model else error

    def _guess(self, span: Span) -> BaseException:
        """Why something never ended."""
        node = next((each for each in span.outwards() if each.is_node), None)
        if node is None or not self.is_whole:
            return self.error or asyncio.CancelledError()
        if any(each.ended for each in span.outwards() if each.namespace == span.namespace):
            return self._untold(span)  # its node caught the error
        result = self._results.get(node.namespace.rpartition(":")[2], {})
        if self._is_tried_again(node):
            return self._untold(span)
        if result.get("interrupts") or result.get("error"):
            return self._errors.of(result.get("error") or {"error": "GraphInterrupt"})
        if self.error and not self._result_around(span):
            is_told = any(each.get("error") for each in self._results.values())
            return asyncio.CancelledError() if is_told else self.error
        around = self._result_around(span)
        if around.get("error"):
            return self._errors.of(around["error"])
        return self._errors.of(
            {"error": "GraphInterrupt" if around.get("interrupts") else "ParentCommand"}
        )

    def _is_tried_again(self, node: Span) -> bool:
        """After `Command.PARENT`, a node's routers also begin under its name."""
        siblings = node.parent.children if node.parent else []
        later = siblings[siblings.index(node) + 1 :]
        inner = (each for each in self._spans.values() if each.is_node and not each.ended)
        hands_over = any(
            node in each.outwards()
            and each is not node
            and not self._result_around(each).get("error")
            for each in inner
        )
        return not hands_over and any(each.namespace == node.namespace for each in later)

    def _untold(self, span: Span) -> BaseException:
        """A model that fails for no known reason may have had an outage."""
        return ConnectionError(_UNTOLD) if span.is_model else RuntimeError(_UNTOLD)

    def _result_around(self, span: Span) -> dict[str, Any]:
        tasks = (level.rpartition(":")[2] for level in reversed(span.namespace.split("|")))
        return next((self._results[task] for task in tasks if task in self._results), {})
