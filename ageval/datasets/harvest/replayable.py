"""The part of a thread that a case can play again."""

import re
from collections import Counter
from dataclasses import replace
from typing import Any

from ageval.datasets.harvest.messages import as_input, messages_in
from ageval.datasets.harvest.threads import Thread, Turn, Unusable

_ROUNDS = 4  # of one node, after which an unfinished turn is taken for a runaway loop


def replayable(thread: Thread) -> Thread:
    """Its turns up to the first that did not reach its end, since a case stops there."""
    turns: list[Turn] = []
    for turn in thread.turns:
        if turn.input is None or (turn.ending == "unfinished" and not _loops(turn)):
            break
        _mark_hand_offs(turn)
        given = as_input(turn.input)
        turns.append(replace(turn, input=_news(given, turns[0].input) if turns else given))
        if turn.ending != "done":
            break
    if not turns:
        raise Unusable(
            "its first turn is unfinished: it still runs, was stopped, or waits inside a tool "
            "or at a breakpoint"
        )
    return replace(thread, turns=turns)


def _loops(turn: Turn) -> bool:
    return max(Counter(turn.nodes).values(), default=0) >= _ROUNDS


def _mark_hand_offs(turn: Turn) -> None:
    """Only a tool that is named after an agent of this turn, and steered the graph, is one."""
    for call in turn.made:
        names = (re.sub(r"\s+", "_", node.rpartition("/")[2]).lower() for node in turn.nodes)
        if call.steers and any(call.name == f"transfer_to_{name}" for name in names):
            call.fate = "handed_off"


def _news(given: Any, first: Any) -> Any:
    """Some clients send the whole conversation with each turn. A case's thread remembers it."""
    if isinstance(given, dict) and isinstance(first, dict):
        return {key: _news(item, first.get(key)) for key, item in given.items()}
    said, opening = messages_in(given), messages_in(first)
    if opening and len(said) > len(opening) and said[: len(opening)] == opening:
        replies = [at for at, each in enumerate(said) if each["role"] == "assistant"]
        return given[replies[-1] + 1 :] if replies and len(said) == len(given) else given
    return given
