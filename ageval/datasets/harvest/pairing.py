"""Pairing the tool calls that models asked for with the messages that answer them."""

import re
from collections.abc import Iterator
from typing import Any

from ageval.core.values import canonical_json
from ageval.datasets.harvest.messages import Message, messages_in, requests_in
from ageval.datasets.harvest.threads import ToolCall

_Request = dict[str, Any]

# How `HumanInTheLoopMiddleware` keeps a reviewer's edits, and tells the model of them.
_EDITS = "hitl_edited_tool_calls"
_NOTICE = re.compile(r"\A.* Executed instead: \S+ with arguments .*\n\nTool response:\s")


class Pairing:
    """The requests of one thread. A node may write the whole history again, and ids may repeat."""

    def __init__(self) -> None:
        self.open: dict[Any, ToolCall] = {}  # by id
        self._asked: list[ToolCall] = []
        self._seen: set[str] = set()
        self._batch = 0

    def skip(self, history: list[Message]) -> None:
        """Calls that came with the input were not made by the graph."""
        self._seen.update(canonical_json(call) for each in history for call in requests_in(each))

    def begin_turn(self) -> list[ToolCall]:
        """The list that gets each call from now on."""
        self._asked, self.open = [], {}
        return self._asked

    def claim(
        self, name: str, args: dict[str, Any] | None, call_id: Any, retried: ToolCall | None
    ) -> ToolCall:
        """The call of a tool that was seen to run: that which a model asked for, or a new one."""
        waiting = {key: call for key, call in self.open.items() if call.fate == "asked"}
        alike = sorted(
            (c for c in waiting.values() if c.name == name), key=lambda c: c.args != args
        )
        if call := waiting.get(call_id) or next(iter(alike), None):
            if args is not None:  # those that were injected are left out
                call.args = {key: item for key, item in args.items() if key in call.args}
            call.name = name
            return call
        call = ToolCall(name, retried.args if retried else args or {}, -len(self._asked) - 1)
        self._asked.append(call)
        return call

    def read(self, key: str, value: Any) -> Iterator[tuple[ToolCall, Message]]:
        """Take in what a node wrote to a key of the state, and yield each call that it answers."""
        if key == _EDITS:
            self._edit(value)
        written = messages_in(value)
        requests = [requests_in(each) for each in written]
        last_asked = {call["id"]: at for at, calls in enumerate(requests) for call in calls}
        for at, message in enumerate(written):
            if (message.get("response_metadata") or {}).get("__is_handoff_back"):
                continue  # a supervisor makes these up
            self._batch += bool(requests[at])
            for request in requests[at]:
                self._ask(request, is_latest=at == len(written) - 1)
            call_id = message.get("tool_call_id")
            if message["role"] == "tool" and (call := self.open.get(call_id)):
                is_history = at < last_asked.get(call_id, -1) and call.batch < self._batch
                if not is_history:
                    yield self.open.pop(call_id), _without_notice(message)

    def _edit(self, edits: dict[str, _Request]) -> None:
        for call_id in edits.keys() & self.open.keys():
            call = self.open[call_id]
            call.name, call.args = edits[call_id]["name"], edits[call_id]["args"]

    def _ask(self, request: _Request, is_latest: bool) -> None:
        key, waiting = canonical_json(request), self.open.get(request["id"])
        if key in self._seen and (waiting or not is_latest):
            return
        self._seen.add(key)
        if waiting:  # a reviewer edited it
            waiting.name, waiting.args = request["name"], request["args"]
        else:
            call = self.open[request["id"]] = ToolCall(
                request["name"], request["args"], self._batch
            )
            self._asked.append(call)


def _without_notice(message: Message) -> Message:
    text = message["content"]
    return message | {"content": _NOTICE.sub("", text)} if isinstance(text, str) else message
