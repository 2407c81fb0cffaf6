"""A user's words, to and from the shape of input that the target takes."""

from typing import Any

from ageval.core.answers import content_text, find_answer, role_and_content
from ageval.core.values import as_list, canonical_json, to_plain

_TEXT_KEYS = ("message", "question", "query", "text", "input", "prompt", "content")
_SPEAKERS = {"user": "user", "human": "user", "assistant": "agent", "ai": "agent"}
NO_PLACE = (
    "the input has no clear place for the user's next message. Give it `messages` or one key "
    "with text, or have a `python` user return whole inputs"
)

Line = tuple[str, str]  # "user" or "agent", and what was said


def place_in(given: Any) -> str | None:
    """The key under which an input holds the user's words: empty if it has no keys."""
    if not isinstance(given, dict):
        return "" if isinstance(given, str | list | tuple) else None
    texts = [key for key, value in given.items() if isinstance(value, str)]
    known = [key for key in _TEXT_KEYS if key in texts] or texts
    return "messages" if "messages" in given else known[0] if len(known) == 1 else None


def like(model: Any, text: str, remembers: bool) -> Any:
    """The text in an input like the `model`. A state `remembers` the other keys by itself."""
    place, messages = place_in(model), [{"role": "user", "content": text}]
    if place is None:
        raise ValueError(NO_PLACE)
    if not place:
        return text if isinstance(model, str) else messages
    return ({} if remembers else model) | {place: messages if place == "messages" else text}


def blank_for(schema: dict[str, Any]) -> Any:
    """An input to be like, where the user speaks first."""
    parts = schema.get("properties", {})
    texts = {key: "" for key, part in parts.items() if part.get("type") == "string"}
    place = "messages" if "messages" in parts else place_in(texts)
    return {place: ""} if place else ""


def lines_in(given: Any) -> list[Line]:
    """What an input says. A user never sees the agent's instructions or its tools' results."""
    given = to_plain(given)
    place = place_in(given)
    if place is None:
        return [("user", canonical_json(given))]
    messages = as_list(given[place] if place else given)
    pairs = (
        ("user", each) if isinstance(each, str) else role_and_content(each) for each in messages
    )
    lines = ((_SPEAKERS.get(role), content_text(content)) for role, content in pairs)
    return [(speaker, text) for speaker, text in lines if speaker and text]


def heard_in(output: Any) -> str:
    """The answer. Of an output with neither that nor messages, the user sees all."""
    answer = find_answer(output)
    is_silent = output is None or (isinstance(output, dict) and "messages" in output)
    return answer if answer is not None else "" if is_silent else canonical_json(output)
