"""Graphs that do one thing each: loop, wait or compute."""

import operator
import time
from collections.abc import Callable
from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage
from langgraph.graph import END, START, StateGraph


class State(TypedDict, total=False):
    amount: int
    label: str
    messages: list[AIMessage]


# Not `add_messages`: it reads the whole list at each step, and that time would drown ageval's.
class AppendingState(TypedDict, total=False):
    amount: int
    label: str
    messages: Annotated[list[AIMessage], operator.add]


def appending() -> Any:
    """Takes `amount` steps, each of which returns one new message."""
    return _loop(AppendingState, lambda state: [])


def rewriting() -> Any:
    """Takes `amount` steps, each of which returns the whole list with one new message."""
    return _loop(State, lambda state: state.get("messages", []))


def _loop(schema: Any, kept: Callable[[Any], list[AIMessage]]) -> Any:
    def speak(state: Any) -> dict[str, Any]:
        message = AIMessage(f"Step {len(state.get('messages', ())):05} of the plan has been made.")
        return {"messages": [*kept(state), message], "label": "done"}

    def route(state: Any) -> str:
        return END if len(state["messages"]) == state["amount"] else "speak"

    builder = StateGraph(schema)
    builder.add_node("speak", speak)
    builder.add_edge(START, "speak")
    builder.add_conditional_edges("speak", route, ["speak", END])
    return builder.compile().with_config(recursion_limit=5000)


def waiting() -> Any:
    """Waits `amount` milliseconds."""
    return _one_node(lambda amount: time.sleep(amount / 1000))


def computing() -> Any:
    """Adds up `amount` squares, holding the GIL."""
    return _one_node(lambda amount: sum(n * n for n in range(amount)))


def _one_node(spend: Callable[[int], object]) -> Any:
    def work(state: State) -> State:
        spend(state["amount"])
        return {"label": "done"}

    builder = StateGraph(State)
    builder.add_node("work", work)
    builder.add_edge(START, "work")
    return builder.compile()
