"""One attempt's thread on a LangGraph server."""

from collections.abc import Callable
from contextlib import suppress
from types import SimpleNamespace
from typing import Any
from urllib.parse import quote

from pydantic_core import PydanticSerializationError, to_jsonable_python

from ageval.core.errors import AgevalError, Unscored
from ageval.instrument.following import recording
from ageval.instrument.recorder.handler import Recorder
from ageval.targets.base import Ending
from ageval.targets.deployed.client import FAILURES, Part, Server
from ageval.targets.deployed.errors import Errors
from ageval.targets.deployed.retelling import retell
from ageval.targets.deployed.stream import Span, Stream
from ageval.targets.langgraph.graph import is_paused, resumption

_STREAMING = {
    "stream_mode": ["events", "debug"],
    "stream_subgraphs": True,
    "on_disconnect": "cancel",
}


class Thread:
    """A thread on the server, with a run for each turn. It is deleted, unless a config named it."""

    def __init__(
        self,
        server: Server,
        run: dict[str, Any],
        answers: list[Any],
        named: Any,
        output_of: Callable[[Span], Any],
    ) -> None:
        self._server, self._run, self._answers = server, _as_json(run) | _STREAMING, answers
        self._is_ours, self._output_of = not named, output_of
        wanted = {"thread_id": str(named), "if_exists": "do_nothing"} if named else {}
        made = server.ask("POST", "/threads", json={"metadata": {"source": "ageval"}, **wanted})
        if not isinstance(made, dict) or "thread_id" not in made:
            raise AgevalError(f"{server.name} made no thread. Is it a LangGraph server?")
        self._path = f"/threads/{quote(str(made['thread_id']), safe='')}"

    def close(self) -> None:
        if self._is_ours:
            with suppress(*FAILURES):
                self._server.ask("DELETE", self._path, timeout=5)

    def send(self, given: Any) -> Ending:
        unused = len(self._answers)
        output, state = self._invoke({"input": given}, resumes=False), self._state()
        while self._answers and is_paused(state):
            command = resumption(state, self._answers)
            asked = {"command": {"resume": command.resume}} if command else {}
            output, state = self._invoke(asked, resumes=True), self._state()
        unanswered = (task for task in state.tasks if task.result is None)
        if waiting := [each.value for task in unanswered for each in task.interrupts]:
            output = (output if isinstance(output, dict) else {}) | {"__interrupt__": waiting}
        return Ending(output, min(state.next, default=None), unused - len(self._answers))

    def _invoke(self, asked: dict[str, Any], resumes: bool) -> Any:
        recorder, parts = recording.get() or Recorder(), list[Part]()
        try:
            for part in self._server.stream(self._path, self._run | _as_json(asked)):
                parts.append(part)
        finally:
            stream = Stream(parts, Errors(self._kept_errors(parts)))
            # Tools may have run unseen, and then the attempt must not be made again.
            recorder.called_tool |= bool(parts) and not stream.is_whole
            if not recorder.abandoned:
                retell(stream, recorder, resumes)
        if stream.error:
            raise stream.error
        if not stream.root:
            raise Unscored("the server streamed no events, so nothing shows what the graph did")
        if not stream.root.ended:
            raise ConnectionError("the server's stream was cut off before the run had ended")
        return self._output_of(stream.root)

    def _state(self) -> SimpleNamespace:
        """As much of a `StateSnapshot` as answering its interrupts takes."""
        state = self._server.ask("GET", f"{self._path}/state")
        tasks = [SimpleNamespace(**{"result": None, "error": None} | t) for t in state["tasks"]]
        for task in tasks:
            task.interrupts = [SimpleNamespace(**{"ns": ()} | each) for each in task.interrupts]
        return SimpleNamespace(next=state["next"], tasks=tasks)

    def _kept_errors(self, parts: list[Part]) -> list[str]:
        if any(part.mode == "error" for part in parts):
            with suppress(*FAILURES):
                return [str(task.error) for task in self._state().tasks if task.error]
        return []


def _as_json(data: dict[str, Any]) -> dict[str, Any]:
    try:
        return dict(to_jsonable_python(data))
    except PydanticSerializationError as error:
        raise Unscored(f"only JSON data can be sent to a server: {error}") from None
