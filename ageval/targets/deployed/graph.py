"""This module runs a deployed graph: one thread for each attempt, and one run for each turn."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from types import SimpleNamespace
from typing import Any
from urllib.parse import quote

from pydantic_core import PydanticSerializationError, to_jsonable_python

from ageval.core.cases import Case
from ageval.core.diagnostics import Diagnostic, doubt, note
from ageval.core.errors import AgevalError, Unscored
from ageval.core.records import CAPTURE_STREAM, END, START, Edge, Structure
from ageval.core.settings import TargetSettings
from ageval.core.values import safe_copy
from ageval.instrument.recorder.handler import Recorder, current_recorder
from ageval.targets.base import Conversation, Target, TurnReply, refuse_graph_fields
from ageval.targets.deployed.adapter import report_stream
from ageval.targets.deployed.client import REQUEST_ERRORS, ServerClient, StreamPart
from ageval.targets.deployed.stream import RunStream, ServerSpan, deserialize
from ageval.targets.langgraph.config import RunDefaults
from ageval.targets.langgraph.graph import is_paused, resume_command

_PARTLY_SEEN = (
    "A deployed graph shows only the calls that it makes through LangChain, so checks and costs "
    "leave out any other. Its tools' definitions are not compared, and its store is the server's "
    "own, which attempts share."
)
_NOT_DRAWN = "The server did not draw {}, so its nodes and edges are known only as they ran."
_CONTEXT_NOT_SENT = (
    "A server takes `configurable` or `context`, so both were sent as `configurable`. A graph in "
    "JavaScript may then get no context: use one of the two."
)
_STREAM_OPTIONS = {
    "stream_mode": ["events", "debug"],
    "stream_subgraphs": True,
    "on_disconnect": "cancel",
}


class DeployedTarget(Target):
    """A graph or an assistant on a LangGraph server, written in any language."""

    remote = True
    capture_level = CAPTURE_STREAM

    def __init__(self, server: ServerClient, name: str, defaults: RunDefaults) -> None:
        self._server = server
        self._name = name
        self._defaults = defaults
        self._is_python: bool | None = None  # unknown until the first run

    @classmethod
    def from_settings(cls, settings: TargetSettings, source: str) -> "DeployedTarget":
        defaults = RunDefaults(settings.config, settings.context)
        return cls(ServerClient.from_settings(settings, source), settings.graph or "", defaults)

    @classmethod
    def from_remote_graph(cls, graph: Any, label: str, defaults: RunDefaults) -> "DeployedTarget":
        """Return a target that uses the client and the config of a `RemoteGraph`."""
        if graph.sync_client is None:
            raise AgevalError(f"{label} has no synchronous client. Give it `url` or `sync_client`.")
        graph_config = dict(graph.config or {})
        graph_config.pop("callbacks", None)
        config = RunDefaults(graph_config).merged_config(Case(input={}, config=defaults.config))
        name = getattr(graph, "assistant_id", None) or graph.name
        server = ServerClient.from_httpx_client(graph.sync_client.http.client)
        return cls(server, name, replace(defaults, config=config))

    def close(self) -> None:
        self._server.close()

    def secrets(self) -> tuple[str, ...]:
        return self._server.secrets

    def structure(self) -> Structure:
        return self._structure

    def input_schema(self) -> dict[str, Any]:
        return dict(self._schemas.get("input_schema") or {})

    def diagnostics(self, case: Case) -> list[Diagnostic]:
        diagnostics = [note("deployed", _PARTLY_SEEN)]
        if not self._structure.nodes:
            diagnostics.append(note("graph_not_drawn", _NOT_DRAWN.format(self._name)))
        if not (self._defaults.context or case.context) or self._is_python is None:
            return diagnostics
        if self._is_python:
            context_fields = self._schema_keys("context_schema")
            diagnostics += self._defaults.dropped_context_diagnostics(case, context_fields)
        elif "context" not in self._run_request(case):
            diagnostics.append(doubt("context_not_sent", _CONTEXT_NOT_SENT))
        return diagnostics

    def start(self, case: Case) -> Conversation:
        refuse_graph_fields(case, sends_config=True)
        thread = _ServerThread(
            self._server,
            self._run_request(case),
            answers=safe_copy(list(case.resume)),
            thread_id=self._defaults.settings_for(case).get("thread_id"),
            read_output=self._read_output,
        )
        return Conversation(thread.send, thread.close)

    def _run_request(self, case: Case) -> dict[str, Any]:
        """Return what every run of a case asks for, apart from its input."""
        config = self._defaults.merged_config(case)
        settings = self._defaults.settings_for(case)
        settings.pop("thread_id", None)
        request = {"assistant_id": self._name, "config": config}
        # The server takes the settings in one form only, and derives the other from it.
        configurable = config.pop("configurable", {})
        if configurable.keys() - {"thread_id"}:
            config["configurable"] = settings
        elif settings:
            request["context"] = settings
        return request

    def _read_output(self, root: ServerSpan) -> Any:
        """Return what a caller of the graph would get.

        A Python server's stream ends with the whole state, of which a caller gets only a part.
        """
        self._is_python = root.is_from_python
        output = deserialize(root.output)
        output_keys = self._schema_keys("output_schema") if root.is_from_python else []
        if not (output_keys and isinstance(output, dict)):
            return output
        return {key: value for key, value in output.items() if key in output_keys}

    def _schema_keys(self, schema_name: str) -> list[str]:
        return list((self._schemas.get(schema_name) or {}).get("properties", ()))

    @cached_property
    def _structure(self) -> Structure:
        with suppress(*REQUEST_ERRORS, LookupError, TypeError):
            path = f"/assistants/{quote(self._name, safe='')}/graph"
            drawing = self._server.request_json("GET", path, params={"xray": "true"})
            return _structure_from_drawing(drawing)
        return Structure()

    @cached_property
    def _schemas(self) -> dict[str, Any]:
        """Fetch the schemas when first needed. A JavaScript server must compile the source."""
        with suppress(*REQUEST_ERRORS, LookupError, TypeError):
            path = f"/assistants/{quote(self._assistant_id(), safe='')}/schemas"
            return dict(self._server.request_json("GET", path))
        return {}

    def _assistant_id(self) -> str:
        """Return the id of an assistant that has this graph, unless the name is itself an id."""
        with suppress(Unscored, IndexError):
            query = {"graph_id": self._name}
            assistants = self._server.request_json("POST", "/assistants/search", json=query)
            return str(assistants[0]["assistant_id"])
        return self._name


class _ServerThread:
    """One attempt's thread on the server. It is deleted afterwards, unless a config named it."""

    def __init__(
        self,
        server: ServerClient,
        run_request: dict[str, Any],
        answers: list[Any],
        thread_id: Any,
        read_output: Callable[[ServerSpan], Any],
    ) -> None:
        self._server = server
        self._run_request = _to_json(run_request) | _STREAM_OPTIONS
        self._answers = answers  # for interrupts; each is removed as it is used
        self._read_output = read_output
        self._is_temporary = not thread_id
        request: dict[str, Any] = {"metadata": {"source": "ageval"}}
        if thread_id:
            request |= {"thread_id": str(thread_id), "if_exists": "do_nothing"}
        thread = server.request_json("POST", "/threads", json=request)
        if not isinstance(thread, dict) or "thread_id" not in thread:
            raise AgevalError(f"{server.name} made no thread. Is it a LangGraph server?")
        self._path = f"/threads/{quote(str(thread['thread_id']), safe='')}"

    def close(self) -> None:
        if self._is_temporary:
            with suppress(*REQUEST_ERRORS):
                self._server.request_json("DELETE", self._path, timeout=5)

    def send(self, turn_input: Any) -> TurnReply:
        """Run one turn, and resume it for as long as it pauses and answers are left."""
        answers_before = len(self._answers)
        output = self._run({"input": turn_input}, is_resumption=False)
        state = self._fetch_state()
        while self._answers and is_paused(state):
            command = resume_command(state, self._answers)
            request = {"command": {"resume": command.resume}} if command else {}
            output = self._run(request, is_resumption=True)
            state = self._fetch_state()
        open_questions = []
        for task in state.tasks:
            if task.result is None:
                open_questions += [interrupt.value for interrupt in task.interrupts]
        if open_questions:
            if not isinstance(output, dict):
                output = {}
            output = output | {"__interrupt__": open_questions}
        paused_at = min(state.next, default=None)
        return TurnReply(output, paused_at, answers_before - len(self._answers))

    def _run(self, request: dict[str, Any], is_resumption: bool) -> Any:
        """Make one run, record what its stream shows, and return its output."""
        recorder = current_recorder() or Recorder()
        parts: list[StreamPart] = []
        try:
            for part in self._server.stream_run(self._path, self._run_request | _to_json(request)):
                parts.append(part)
        finally:
            stream = RunStream(parts, self._thread_errors(parts))
            if parts and not stream.is_complete:
                # Tools may have run unseen, so the attempt must not be made again.
                recorder.called_tool = True
            if not recorder.abandoned:
                report_stream(stream, recorder, is_resumption)
        if stream.error:
            raise stream.error
        if not stream.root:
            raise Unscored("the server streamed no events, so nothing shows what the graph did")
        if not stream.root.end_event:
            raise ConnectionError("the server's stream was cut off before the run had ended")
        return self._read_output(stream.root)

    def _fetch_state(self) -> SimpleNamespace:
        """Return as much of LangGraph's `StateSnapshot` as answering an interrupt takes."""
        state = self._server.request_json("GET", f"{self._path}/state")
        tasks = []
        for fields in state["tasks"]:
            task = SimpleNamespace(**({"result": None, "error": None} | fields))
            task.interrupts = [
                SimpleNamespace(**({"ns": ()} | interrupt)) for interrupt in task.interrupts
            ]
            tasks.append(task)
        return SimpleNamespace(next=state["next"], tasks=tasks)

    def _thread_errors(self, parts: list[StreamPart]) -> list[str]:
        """Return the errors in the thread's state, if the stream reported that the run failed."""
        if any(part.mode == "error" for part in parts):
            with suppress(*REQUEST_ERRORS):
                return [str(task.error) for task in self._fetch_state().tasks if task.error]
        return []


def _to_json(data: dict[str, Any]) -> dict[str, Any]:
    try:
        return dict(to_jsonable_python(data))
    except PydanticSerializationError as error:
        raise Unscored(f"only JSON data can be sent to a server: {error}") from None


def _structure_from_drawing(drawing: dict[str, Any]) -> Structure:
    """Return a graph's structure from the server's drawing.

    The drawing has no node for a subgraph. It names the nodes inside one `outer:inner`, and its
    edges lead straight to them.
    """
    nodes: dict[str, None] = {}  # an ordered set
    for node in drawing["nodes"]:
        path = str(node["id"]).split(":")
        for depth, name in enumerate(path):
            if name not in (START, END):
                nodes["/".join(path[: depth + 1])] = None
    fixed_edges: set[Edge] = set()
    routed_edges: set[Edge] = set()
    for edge in drawing["edges"]:
        source, target = str(edge["source"]).split(":"), str(edge["target"]).split(":")
        outer_edge, *inner_edges = _split_edge(source, target)
        if edge.get("conditional"):
            routed_edges.add(outer_edge)
        else:
            fixed_edges.add(outer_edge)
        fixed_edges.update(inner_edges)
    open_routers = _find_open_routers(set(nodes), fixed_edges | routed_edges)
    edges = sorted(edge for edge in fixed_edges | routed_edges if edge[0] not in open_routers)
    conditional = [edge for edge in edges if edge not in fixed_edges]
    return Structure(tuple(nodes), tuple(edges), tuple(conditional), tuple(sorted(open_routers)))


def _find_open_routers(nodes: set[str], edges: set[Edge]) -> set[str]:
    """Return the nodes whose routers may have declared no targets.

    Such a router is drawn as leading only to the end, and its real targets as unreachable.
    """
    if nodes <= {target for _, target in edges}:
        return set()
    leading_further = {source for source, target in edges if not target.endswith(END)}
    return {source for source, _ in edges} - leading_further


def _split_edge(source: list[str], target: list[str]) -> Iterator[Edge]:
    """Yield the edge in the graph that holds both ends, then those out of and into subgraphs."""
    shared = 0
    while shared < min(len(source), len(target)) - 1 and source[shared] == target[shared]:
        shared += 1
    yield "/".join(source[: shared + 1]), "/".join(target[: shared + 1])
    for depth in range(shared + 1, len(source)):
        if source[depth] != END:
            yield "/".join(source[: depth + 1]), "/".join([*source[:depth], END])
    for depth in range(shared + 1, len(target)):
        if target[depth] != START:
            yield "/".join([*target[:depth], START]), "/".join(target[: depth + 1])
