"""Finding the answer in a target's output."""

import re
from typing import Any

from ageval.core.values import as_list, lookup

# How an object with no text of its own is stored, such as a coroutine that nobody awaited.
_OPAQUE = re.compile(r"<(\S+ object|(async_generator|generator|coroutine) object \S+)>")


def find_answer(output: Any, key: str | None = None) -> str | None:
    """Return the output if it is text, else its `answer`, else what ended the turn.

    That is the last AI message, or the results of the tools that it called if nothing follows
    them, as with `return_direct`.
    """
    value = _holder(output, key)
    if isinstance(value, str):
        return None if _OPAQUE.fullmatch(value) else value
    if _may_end_in_tools(output) and (results := _closing_results(value)):
        return "\n\n".join(map(content_text, results))
    message = _last_reply(value)
    return None if message is None else final_text(role_and_content(message)[1])


def find_refusal(output: Any, key: str | None = None) -> str | None:
    """What the provider gave as a refusal, in a field or a block of the answer's message."""
    value = _holder(output, key)
    message = None if isinstance(value, str) else _last_reply(value)
    if not isinstance(message, dict):
        return None
    blocks = [block for block in as_list(message.get("content")) if isinstance(block, dict)]
    # LangChain's standard blocks keep a provider's own under `value`.
    parts = [message, message.get("additional_kwargs"), *blocks, *(b.get("value") for b in blocks)]
    found = (part.get("refusal") for part in parts if isinstance(part, dict))
    return next((each for each in found if each and isinstance(each, str)), None)


def _holder(output: Any, key: str | None) -> Any:
    if key is not None:
        return lookup(output, key)
    if isinstance(output, dict):
        return output.get("answer", output.get("messages", output))
    return output


def _may_end_in_tools(output: Any) -> bool:
    """A paused turn has not ended, and structured output ends in a tool's mere confirmation."""
    if not isinstance(output, dict):
        return True
    return not output.get("__interrupt__") and output.get("structured_response") is None


def _closing_results(value: Any) -> list[Any]:
    """Return the content of the tool messages at the end, if they answer every call."""
    results: list[Any] = []
    for message in reversed(value if isinstance(value, list) else [value]):
        role, content = role_and_content(message)
        if role != "tool" or content is None:
            calls = message.get("tool_calls") if isinstance(message, dict) else None
            return results if len(results) >= len(as_list(calls)) else []
        results.insert(0, content)
    return results


def _last_reply(value: Any) -> Any:
    for message in reversed(value if isinstance(value, list) else [value]):
        role, _ = role_and_content(message)
        if role in ("assistant", "ai"):
            return message
        if role in ("user", "human"):
            break  # what lies before it answered an earlier turn
    return None


def role_and_content(message: Any) -> tuple[Any, Any]:
    if isinstance(message, dict):
        return message.get("role") or message.get("type"), message.get("content")
    if isinstance(message, list) and len(message) == 2:
        return message[0], message[1]
    return None, None


def final_text(content: Any) -> str:
    """Return the text of a model's reply, without the commentary that led up to it."""
    if isinstance(content, list):
        content = [block for block in content if not _is_commentary(block)]
    return content_text(content)


def _is_commentary(block: Any) -> bool:
    return "commentary" in (lookup(block, "phase"), lookup(block, "extras.phase"))


def content_text(content: Any) -> str:
    """A message's text, without its reasoning, image and tool blocks."""
    if not isinstance(content, list):
        return content if isinstance(content, str) else ""
    return "".join(
        block if isinstance(block, str) else block.get("text", "")
        for block in content
        if isinstance(block, str) or (isinstance(block, dict) and block.get("type") == "text")
    )
