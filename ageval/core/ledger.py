"""The ledger: what each node was called, wrote and spent."""

import dataclasses
import functools
import inspect
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from time import perf_counter
from typing import Any, TypeVar, cast

from pydantic import BaseModel

from ageval.core.records import Step, total_tokens

Node = TypeVar("Node")
Row = dict[str, Any]


class Ledger(Mapping[str, Row]):
    """Node name → `calls`, `written` and `ms`, for the nodes that ran.

    A node that called a model or a tool also has `model_calls`, `tool_calls` and `tokens`.
    """

    def __init__(self) -> None:
        self.nodes: dict[str, Row] = {}
        self._lock = threading.Lock()

    def __getitem__(self, node: str) -> Row:
        return self.nodes[node]

    def __iter__(self) -> Iterator[str]:
        return iter(self.nodes)

    def __len__(self) -> int:
        return len(self.nodes)

    def __repr__(self) -> str:
        return f"Ledger({self.nodes})"

    def reset(self) -> None:
        """Empty the ledger in place."""
        with self._lock:
            self.nodes.clear()

    def hotspots(self) -> dict[str, Any]:
        """Calls per node, and the busiest. A tie goes to the name that sorts first."""
        with self._lock:
            calls = {node: self.nodes[node]["calls"] for node in sorted(self.nodes)}
        return {
            "calls": calls,
            "total_calls": sum(calls.values()),
            "busiest": max(calls, key=calls.__getitem__, default=""),
            "timed": list(calls),
        }

    def add(self, steps: Iterable[Step], weight: float = 1) -> None:
        with self._lock:
            for step in steps:
                row = self.nodes.get(step.node)
                if row is None:
                    row = self.nodes[step.node] = {"calls": 0, "written": 0, "ms": 0.0}
                row["calls"] += step.entries * weight
                row["written"] += step.written * weight
                row["ms"] += step.ms * weight
                if step.calls:
                    _add_calls(row, step, weight)

    def instrument(self, name: str, fn: Node) -> Node:
        """Wrap a node so that it counts here. It keeps its signature and returns the same."""
        if hasattr(fn, "invoke") and hasattr(fn, "ainvoke"):
            return cast(Node, self._instrument_runnable(name, fn))
        function = cast(Callable[..., Any], fn)
        wrap = next(wrap for fits, wrap in _WRAPPERS if fits(fn) or fits(type(fn).__call__))
        wrapper = wrap(function, lambda: self._entry(name))
        return cast(Node, functools.wraps(function, updated=())(wrapper))

    def _instrument_runnable(self, name: str, runnable: Any) -> Any:
        from langchain_core.runnables import RunnableLambda

        invoke = self.instrument(name, runnable.invoke)
        return RunnableLambda(invoke, self.instrument(name, runnable.ainvoke), name=name)

    @contextmanager
    def _entry(self, name: str) -> Iterator[Callable[[Any], Any]]:
        step, start = Step(name), perf_counter()

        def returned(result: Any) -> Any:
            step.written = len(state_updates(result))
            return result

        try:
            yield returned
        finally:
            step.ms = (perf_counter() - start) * 1000
            self.add([step])


def _add_calls(row: Row, step: Step, weight: float) -> None:
    models = sum(call.kind == "model" for call in step.calls)
    tools = sum(call.counts_as_tool for call in step.calls)
    row["model_calls"] = row.get("model_calls", 0) + models * weight
    row["tool_calls"] = row.get("tool_calls", 0) + tools * weight
    known, tokens = row.get("tokens", 0), total_tokens(step.calls)
    row["tokens"] = None if known is None or tokens is None else known + tokens * weight


def state_updates(result: Any) -> list[tuple[str, Any]]:
    """The keys and values that a node's result writes to the state."""
    if isinstance(result, dict):
        return list(result.items())
    if _is_command(result):
        update = result.update
        return list(update) if _is_pairs(update) else state_updates(update)
    if isinstance(result, list | tuple) and any(map(_is_command, result)):
        return [pair for item in result for pair in state_updates(item)]
    if isinstance(result, BaseModel) and not hasattr(result, "additional_kwargs"):
        given = result.model_fields_set
        return [(key, value) for key, value in result if value is not None or key in given]
    if dataclasses.is_dataclass(result) and not isinstance(result, type):
        return [(each.name, getattr(result, each.name)) for each in dataclasses.fields(result)]
    return []


def _is_command(value: Any) -> bool:
    # Told by its fields, so that the ledger of a stored run never imports LangGraph.
    return hasattr(value, "goto") and hasattr(value, "update") and hasattr(value, "resume")


def _is_pairs(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(
        isinstance(item, tuple) and len(item) == 2 for item in value
    )


# LangGraph looks at what kind of function a node is, so its wrapper must be of the same kind.
Function = Callable[..., Any]


def _wrap_plain(fn: Function, entry: Function) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with entry() as returned:
            return returned(fn(*args, **kwargs))

    return wrapper


def _wrap_coroutine(fn: Function, entry: Function) -> Function:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        with entry() as returned:
            return returned(await fn(*args, **kwargs))

    return wrapper


def _wrap_generator(fn: Function, entry: Function) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with entry() as returned:
            yield from map(returned, fn(*args, **kwargs))

    return wrapper


def _wrap_async_generator(fn: Function, entry: Function) -> Function:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        with entry() as returned:
            async for chunk in fn(*args, **kwargs):
                yield returned(chunk)

    return wrapper


_WRAPPERS: tuple[tuple[Callable[[Any], bool], Callable[[Function, Function], Function]], ...] = (
    (inspect.iscoroutinefunction, _wrap_coroutine),
    (inspect.isasyncgenfunction, _wrap_async_generator),
    (inspect.isgeneratorfunction, _wrap_generator),
    (lambda _: True, _wrap_plain),
)
