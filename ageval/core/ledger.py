"""The ledger: how often each node was called, how much it wrote, and what it spent."""

import dataclasses
import functools
import inspect
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from time import perf_counter
from typing import Any, TypeVar, cast

from pydantic import BaseModel

from ageval.core.records import Step, total_tokens

_Node = TypeVar("_Node")
_Row = dict[str, Any]
_Function = Callable[..., Any]
# Opens the measurement of one call to a node. The context manager yields a function, which is
# given the node's result and returns it unchanged.
_Measure = Callable[[], AbstractContextManager[Callable[[Any], Any]]]


class Ledger(Mapping[str, _Row]):
    """A mapping from the name of each node that ran to its `calls`, `written` and `ms`.

    A node that called a model or a tool also has `model_calls`, `tool_calls` and `tokens`.

    A ledger is filled from recorded steps with `add`, or by nodes that were wrapped with
    `instrument`. Several threads may fill it at once.
    """

    def __init__(self) -> None:
        self.nodes: dict[str, _Row] = {}
        self._lock = threading.Lock()

    def __getitem__(self, node: str) -> _Row:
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
        """Return each node's calls, their total, and the busiest node.

        A tie for the busiest goes to the name that sorts first.
        """
        with self._lock:
            calls = {node: self.nodes[node]["calls"] for node in sorted(self.nodes)}
        return {
            "calls": calls,
            "total_calls": sum(calls.values()),
            "busiest": max(calls, key=lambda node: calls[node], default=""),
            "timed": list(calls),
        }

    def add(self, steps: Iterable[Step], weight: float = 1) -> None:
        """Count these steps, each multiplied by `weight`."""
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

    def instrument(self, name: str, fn: _Node) -> _Node:
        """Wrap a node so that it is counted here. It keeps its signature and its results."""
        if hasattr(fn, "invoke") and hasattr(fn, "ainvoke"):
            return cast(_Node, self._instrument_runnable(name, fn))
        function = cast(_Function, fn)
        wrapper = _wrap(function, lambda: self._measure(name))
        return cast(_Node, functools.wraps(function, updated=())(wrapper))

    def _instrument_runnable(self, name: str, runnable: Any) -> Any:
        from langchain_core.runnables import RunnableLambda

        invoke = self.instrument(name, runnable.invoke)
        ainvoke = self.instrument(name, runnable.ainvoke)
        return RunnableLambda(invoke, ainvoke, name=name)

    @contextmanager
    def _measure(self, name: str) -> Iterator[Callable[[Any], Any]]:
        step = Step(name)
        start = perf_counter()

        def count_writes(result: Any) -> Any:
            step.written = len(state_updates(result))
            return result

        try:
            yield count_writes
        finally:
            step.ms = (perf_counter() - start) * 1000
            self.add([step])


def _add_calls(row: _Row, step: Step, weight: float) -> None:
    """Add a step's calls and tokens to its node's row. Tokens that are unknown once stay so."""
    model_calls = sum(call.kind == "model" for call in step.calls)
    tool_calls = sum(call.counts_as_tool for call in step.calls)
    row["model_calls"] = row.get("model_calls", 0) + model_calls * weight
    row["tool_calls"] = row.get("tool_calls", 0) + tool_calls * weight
    tokens_so_far = row.get("tokens", 0)
    tokens = total_tokens(step.calls)
    if tokens_so_far is None or tokens is None:
        row["tokens"] = None
    else:
        row["tokens"] = tokens_so_far + tokens * weight


def state_updates(result: Any) -> list[tuple[str, Any]]:
    """Return the keys and values that a node's result writes to the state."""
    if isinstance(result, dict):
        return list(result.items())
    if _is_command(result):
        update = result.update
        return list(update) if _is_list_of_pairs(update) else state_updates(update)
    if isinstance(result, list | tuple) and any(map(_is_command, result)):
        updates = []
        for item in result:
            updates += state_updates(item)
        return updates
    # A message is a pydantic model too, but its fields are no keys of the state.
    if isinstance(result, BaseModel) and not hasattr(result, "additional_kwargs"):
        set_fields = result.model_fields_set
        return [(key, value) for key, value in result if value is not None or key in set_fields]
    if dataclasses.is_dataclass(result) and not isinstance(result, type):
        return [(field.name, getattr(result, field.name)) for field in dataclasses.fields(result)]
    return []


def _is_command(value: Any) -> bool:
    # Recognized by its fields, so that the ledger of a stored run never imports LangGraph.
    return hasattr(value, "goto") and hasattr(value, "update") and hasattr(value, "resume")


def _is_list_of_pairs(value: Any) -> bool:
    if not isinstance(value, list | tuple):
        return False
    return all(isinstance(item, tuple) and len(item) == 2 for item in value)


def _wrap(node: _Function, measure: _Measure) -> _Function:
    """Return a wrapper that measures each call to a node.

    LangGraph looks at what kind of function a node is, so the wrapper must be of the same kind.
    """

    async def coroutine_wrapper(*args: Any, **kwargs: Any) -> Any:
        with measure() as count_writes:
            return count_writes(await node(*args, **kwargs))

    async def async_generator_wrapper(*args: Any, **kwargs: Any) -> Any:
        with measure() as count_writes:
            async for chunk in node(*args, **kwargs):
                yield count_writes(chunk)

    def generator_wrapper(*args: Any, **kwargs: Any) -> Any:
        with measure() as count_writes:
            for chunk in node(*args, **kwargs):
                yield count_writes(chunk)

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with measure() as count_writes:
            return count_writes(node(*args, **kwargs))

    if _is_of_kind(node, inspect.iscoroutinefunction):
        return coroutine_wrapper
    if _is_of_kind(node, inspect.isasyncgenfunction):
        return async_generator_wrapper
    if _is_of_kind(node, inspect.isgeneratorfunction):
        return generator_wrapper
    return wrapper


def _is_of_kind(node: _Function, test: Callable[[Any], bool]) -> bool:
    """Apply one of `inspect`'s tests to a function, or to the `__call__` of an object."""
    return test(node) or test(type(node).__call__)
