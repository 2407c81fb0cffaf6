"""A deployed graph as a target: what is asked of its server, and what cannot be."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any
from urllib.parse import quote

from ageval.core.cases import Case
from ageval.core.diagnostics import Diagnostic, doubt, note
from ageval.core.errors import AgevalError, Unscored
from ageval.core.records import CAPTURE_STREAM, Structure
from ageval.core.settings import TargetSettings
from ageval.core.values import safe_copy
from ageval.targets.base import Conversation, Target, refuse_graph_fields
from ageval.targets.deployed.client import FAILURES, Server
from ageval.targets.deployed.drawing import structure_in
from ageval.targets.deployed.revival import revived
from ageval.targets.deployed.stream import Span
from ageval.targets.deployed.thread import Thread
from ageval.targets.langgraph.config import Defaults

_UNSEEN = (
    "A deployed graph shows only the calls that it makes through LangChain, so checks and costs "
    "leave out any other. Its tools' definitions are not compared, and its store is the server's "
    "own, which attempts share."
)
_UNDRAWN = "The server did not draw {}, so its nodes and edges are known only as they ran."
_BOTH_FORMS = (
    "A server takes `configurable` or `context`, so both were sent as `configurable`. A graph in "
    "JavaScript may then get no context: use one of the two."
)


class DeployedTarget(Target):
    """A graph or an assistant on a LangGraph server, in any language."""

    remote, sight = True, CAPTURE_STREAM

    def __init__(self, server: Server, name: str, defaults: Defaults) -> None:
        self._server, self._name, self._defaults = server, name, defaults
        self._is_python: bool | None = None  # its first run tells

    @classmethod
    def at(cls, settings: TargetSettings, place: str) -> "DeployedTarget":
        defaults = Defaults(settings.config, settings.context)
        return cls(Server.at(settings, place), settings.graph or "", defaults)

    @classmethod
    def of(cls, graph: Any, label: str, defaults: Defaults) -> "DeployedTarget":
        """A `RemoteGraph` lends its client and its config."""
        if graph.sync_client is None:
            raise AgevalError(f"{label} has no synchronous client. Give it `url` or `sync_client`.")
        own = {key: value for key, value in (graph.config or {}).items() if key != "callbacks"}
        config = Defaults(own).merged_config(Case(input={}, config=defaults.config))
        name = getattr(graph, "assistant_id", None) or graph.name
        server = Server.borrowing(graph.sync_client.http.client)
        return cls(server, name, replace(defaults, config=config))

    def close(self) -> None:
        self._server.close()

    def secrets(self) -> tuple[str, ...]:
        return self._server.secrets

    def structure(self) -> Structure:
        return self._drawn

    def input_schema(self) -> dict[str, Any]:
        return dict(self._schemas.get("input_schema") or {})

    def diagnostics(self, case: Case) -> list[Diagnostic]:
        found = [note("deployed", _UNSEEN)]
        if not self._drawn.nodes:
            found.append(note("graph_not_drawn", _UNDRAWN.format(self._name)))
        if not (self._defaults.context or case.context) or self._is_python is None:
            return found
        if self._is_python:
            return found + self._defaults.dropped(case, self._keys_of("context_schema"))
        if "context" not in self._run_for(case):
            found.append(doubt("context_not_sent", _BOTH_FORMS))
        return found

    def start(self, case: Case) -> Conversation:
        refuse_graph_fields(case, sends_config=True)
        named = self._defaults.settings_for(case).get("thread_id")
        answers = safe_copy(list(case.resume))
        thread = Thread(self._server, self._run_for(case), answers, named, self._output)
        return Conversation(thread.send, thread.close)

    def _run_for(self, case: Case) -> dict[str, Any]:
        """The server takes the settings in one form only, and makes the other of it."""
        config, settings = self._defaults.merged_config(case), self._defaults.settings_for(case)
        settings.pop("thread_id", None)
        run = {"assistant_id": self._name, "config": config}
        if config.pop("configurable", {}).keys() - {"thread_id"}:
            config["configurable"] = settings
        elif settings:
            run["context"] = settings
        return run

    def _output(self, root: Span) -> Any:
        """In Python, the stream ends with the whole state, of which a caller gets only a part."""
        self._is_python = root.is_from_python
        output = revived(root.output)
        keys = self._keys_of("output_schema") if root.is_from_python else []
        if not (keys and isinstance(output, dict)):
            return output
        return {key: value for key, value in output.items() if key in keys}

    def _keys_of(self, schema: str) -> list[str]:
        return list((self._schemas.get(schema) or {}).get("properties", ()))

    @cached_property
    def _drawn(self) -> Structure:
        with suppress(*FAILURES, LookupError, TypeError):
            path = f"/assistants/{quote(self._name, safe='')}/graph"
            return structure_in(self._server.ask("GET", path, params={"xray": "true"}))
        return Structure()

    @cached_property
    def _schemas(self) -> dict[str, Any]:
        """Asked for only when needed: for JavaScript, the server must compile the source."""
        with suppress(*FAILURES, LookupError, TypeError):
            path = f"/assistants/{quote(self._assistant(), safe='')}/schemas"
            return dict(self._server.ask("GET", path))
        return {}

    def _assistant(self) -> str:
        """The id of one with this graph, unless the name is itself an id."""
        with suppress(Unscored, IndexError):
            found = self._server.ask("POST", "/assistants/search", json={"graph_id": self._name})
            return str(found[0]["assistant_id"])
        return self._name
