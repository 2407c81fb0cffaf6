"""What a graph was called with: an input, or a `Command` that resumes it."""

import ast
import re
from typing import Any

from ageval.datasets.harvest.traces.spans import Unnamed, messages_within

_INTERRUPT_ID = re.compile(r"[0-9a-f]{32}")
_WRITTEN = re.compile(r"Command\(resume=(.*)\)", re.DOTALL)


def is_resumption(given: Any) -> bool:
    return _unwrapped(given) is None or _command(given) is not None


def answers_in(given: Any) -> list[Any] | None:
    """Of a resumption. None if it did more than answer, which a case cannot."""
    if (command := _command(given)) is None:
        return [True]  # `interrupt_before` asks nothing: any answer goes on
    if command.get("update") or command.get("goto"):
        return None
    answer = command["resume"]
    is_by_id = answer and isinstance(answer, dict) and all(map(_INTERRUPT_ID.fullmatch, answer))
    return list(answer.values()) if is_by_id else [answer]


def _unwrapped(given: Any) -> Any:
    """LangChain's tracers put what is no mapping under the key `input`."""
    return given["input"] if isinstance(given, dict) and list(given) == ["input"] else given


def _command(given: Any) -> dict[str, Any] | None:
    given = _unwrapped(given)
    if isinstance(given, str) and (written := _WRITTEN.fullmatch(given)):
        try:
            return {"resume": ast.literal_eval(written[1])}
        except (ValueError, SyntaxError):
            return {"update": given}
    return given if isinstance(given, dict) and given.keys() >= {"resume", "goto"} else None


def key_of(given: Any, outputs: list[Any]) -> str | None:
    """The key that the tracer dropped from an input, if an output still has the text under it."""
    states = (each for each in outputs if isinstance(given, Unnamed) and isinstance(each, dict))
    for key, value in (item for state in states for item in state.items()):
        if given in (value, *(each["content"] for each in messages_within(value))):
            return str(key)
    return None
