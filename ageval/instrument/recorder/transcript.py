"""What an attempt's models were given and wrote, with each message and text kept once."""

import threading
from typing import Any

from ageval.core.answers import content_text
from ageval.core.records import ModelInput, SharedText
from ageval.core.values import as_list, canonical_json, digest, to_plain
from ageval.instrument.recorder.asked import malformed_calls
from ageval.instrument.requests import parameters_in

_INSTRUCTING = ("system", "developer")


class Transcript:
    """The messages of one attempt. A history is mostly the last one and more, so it is a slice."""

    def __init__(self) -> None:
        self.messages: list[Any] = []
        self.texts: dict[str, SharedText] = {}
        self._keys: list[Any] = []  # of the messages
        self._places: dict[Any, int] = {}  # key → where it first stands
        self._lock = threading.Lock()

    def given(self, messages: list[Any], settings: dict[str, Any]) -> ModelInput:
        """The messages are LangChain's, or plain ones with a role."""
        instructions: list[str] = []
        history: list[list[int]] = []
        with self._lock:
            for message in messages:
                key = _key_of(message)
                if key[0] in _INSTRUCTING:
                    instructions.append(content_text(to_plain(message)["content"]))
                else:
                    self._follow(history, key, message)
        parameters = to_plain(parameters_in(settings))
        tools = parameters.pop("tools", None) or parameters.pop("functions", None) or ()
        return ModelInput(
            self._text("\n\n".join(instructions)),
            self._text(sorted(self._text(canonical_json(tool)) for tool in as_list(tools))),
            self._text({name: _schema_as_text(value) for name, value in parameters.items()}),
            tuple((start, stop) for start, stop in history),
        )

    def reply(self, message: Any) -> int:
        with self._lock:
            return self._add(_key_of(message), message)

    def _follow(self, history: list[list[int]], key: Any, message: Any) -> None:
        """Lengthen the last slice if the message comes next, and else begin another."""
        following = history[-1][1] if history else -1
        if following == len(self._keys):
            history[-1][1] = self._add(key, message) + 1
            return
        if history and self._keys[following] == key:
            history[-1][1] += 1
            return
        place = self._places[key] if key in self._places else self._add(key, message)
        history.append([place, place + 1])

    def _add(self, key: Any, message: Any) -> int:
        self._places.setdefault(key, len(self._keys))
        self._keys.append(key)
        self.messages.append(_snapshot(message))
        return len(self._keys) - 1

    def _text(self, value: Any) -> str:
        if not value:
            return ""
        name = digest(value)
        self.texts[name] = SharedText(name, value)
        return name


def _snapshot(message: Any) -> Any:
    """Add the malformed calls that `plain` leaves out. Stored digests keep it from changing."""
    data = to_plain(message)
    if malformed := malformed_calls(message):
        requests = [{"name": call["name"], "args": call["args"]} for call in malformed]
        data["tool_calls"] = [*data.get("tool_calls", ()), *to_plain(requests)]
    return data


def _key_of(message: Any) -> tuple[Any, ...]:
    """The role, and what tells the message from others. Most are only text, which is quick."""
    fields = getattr(message, "__dict__", None)
    has_calls = fields and (fields.get("tool_calls") or fields.get("invalid_tool_calls"))
    if fields and type(fields["content"]) is str and not has_calls:
        role = fields.get("role") or fields["type"]
        return "ai" if role == "AIMessageChunk" else role, fields["content"], fields["name"]
    data = _snapshot(message)
    return data.get("role"), canonical_json(data)


def _schema_as_text(value: Any) -> Any:
    """What a schema says under a key such as "password" is no secret, and must not seem one."""
    text = canonical_json(value) if isinstance(value, dict | list) else ""
    return text if '"properties"' in text else value
