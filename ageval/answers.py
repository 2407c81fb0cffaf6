"""Finding the answer in a target's output."""

import re
from typing import Any

from ageval.values import lookup

# How an object with no text of its own is stored, such as a coroutine that nobody awaited.
_OPAQUE = re.compile(r"<(\S+ object|(async_generator|generator|coroutine) object \S+)>")


def answer_of(output: Any, key: str | None = None) -> str | None:
    """The output if it is text, else its `answer`, else the turn's last AI message."""
    if key is not None:
        return _text_of(lookup(output, key))
    if isinstance(output, dict) and "answer" in output:
        return _text_of(output["answer"])
    if isinstance(output, dict) and "messages" in output:
        return _text_of(output["messages"])
    return _text_of(output)


def _text_of(value: Any) -> str | None:
    if isinstance(value, str):
        return None if _OPAQUE.fullmatch(value) else value
    for message in reversed(value if isinstance(value, list) else [value]):
        role, content = _role_and_content(message)
        if role in ("assistant", "ai"):
            return text_of_content(content)
        if role in ("user", "human"):
            break  # what lies before it answered an earlier turn
    return None


def _role_and_content(message: Any) -> tuple[Any, Any]:
    if isinstance(message, dict):
        return message.get("role") or message.get("type"), message.get("content")
    if isinstance(message, list) and len(message) == 2:
        return message[0], message[1]
    return None, None


def text_of_content(content: Any) -> str:
    """A message's text, without its reasoning, image and tool blocks."""
    if not isinstance(content, list):
        return content if isinstance(content, str) else ""
    return "".join(
        block if isinstance(block, str) else block.get("text", "")
        for block in content
        if isinstance(block, str) or (isinstance(block, dict) and block.get("type") == "text")
    )
