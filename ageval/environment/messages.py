"""Converting between a simulated user's words and the shape of input that a target takes."""

from typing import Any

from ageval.core.answers import content_text, find_answer, role_and_content
from ageval.core.values import as_list, canonical_json, to_plain

_TEXT_KEYS = ("message", "question", "query", "text", "input", "prompt", "content")
_SPEAKERS = {"user": "user", "human": "user", "assistant": "agent", "ai": "agent"}
NO_MESSAGE_KEY = (
    "the input has no clear place for the user's next message. Give it `messages` or one key "
    "with text, or have a `python` user return whole inputs"
)

Utterance = tuple[str, str]  # "user" or "agent", and what was said


def message_key(target_input: Any) -> str | None:
    """Return the key under which an input holds the user's words, or None if that is unclear.

    The key is empty for an input that is itself a text or a list of messages.
    """
    if isinstance(target_input, str | list | tuple):
        return ""
    if not isinstance(target_input, dict):
        return None
    if "messages" in target_input:
        return "messages"
    text_keys = [key for key, value in target_input.items() if isinstance(value, str)]
    usual_keys = [key for key in _TEXT_KEYS if key in text_keys]
    candidates = usual_keys or text_keys
    return candidates[0] if len(candidates) == 1 else None


def input_with_text(template: Any, text: str, has_state: bool) -> Any:
    """Return an input in the shape of `template` that holds the user's text.

    A target that `has_state` remembers the template's other keys, so they are not sent again.
    """
    key = message_key(template)
    if key is None:
        raise ValueError(NO_MESSAGE_KEY)
    messages = [{"role": "user", "content": text}]
    if not key:
        return text if isinstance(template, str) else messages
    update = {key: messages if key == "messages" else text}
    return update if has_state else template | update


def template_from_schema(schema: dict[str, Any]) -> Any:
    """Return an empty input that fits a JSON Schema, for a case in which the user speaks first."""
    properties = schema.get("properties", {})
    texts = {key: "" for key, part in properties.items() if part.get("type") == "string"}
    key = "messages" if "messages" in properties else message_key(texts)
    return {key: ""} if key else ""


def utterances_in(target_input: Any) -> list[Utterance]:
    """Return what was said in an input. A user never sees instructions or the results of tools."""
    target_input = to_plain(target_input)
    key = message_key(target_input)
    if key is None:
        return [("user", canonical_json(target_input))]
    utterances = []
    for message in as_list(target_input[key] if key else target_input):
        role, content = ("user", message) if isinstance(message, str) else role_and_content(message)
        speaker, text = _SPEAKERS.get(role), content_text(content)
        if speaker and text:
            utterances.append((speaker, text))
    return utterances


def visible_answer(output: Any) -> str:
    """Return what the user sees of an output: its answer, or all of it if it has no messages."""
    answer = find_answer(output)
    if answer is not None:
        return answer
    if output is None or (isinstance(output, dict) and "messages" in output):
        return ""
    return canonical_json(output)
