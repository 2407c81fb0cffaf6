"""The `[targets.NAME]` tables."""

from typing import Any, Literal

from pydantic import Field, model_validator

from ageval.core.settings.base import Table

# The key that names each kind of target, and the keys that go with it.
_KINDS = {
    "graph": {"config", "context"},
    "server": {"graph", "config", "context", "headers"},
    "prompt": {"model", "base_url", "options"},
    "url": {"headers", "body", "answer", "sources", "outputs", "session", "done"}
    | {"setup", "teardown"},
}


class TargetSettings(Table):
    """A `[targets.NAME]` table: a graph, a deployed graph, a prompt or a service."""

    env: dict[str, str] | str = Field(default_factory=dict)  # variables, or the path of a file

    graph: str | None = None
    server: str | None = None  # the address of a LangGraph server, on which `graph` is a name
    config: dict[str, Any] = Field(default_factory=dict)
    context: dict[str, Any] = Field(default_factory=dict)

    prompt: str | None = None  # a template's file, or `file.py:name`
    model: str | None = None
    base_url: str | None = None
    options: dict[str, Any] = Field(default_factory=dict)

    url: str | None = None
    headers: dict[str, str] = Field(default_factory=dict)
    body: Any = None
    answer: str = "answer"  # this and the next three are dotted paths into the reply
    sources: str = "sources"
    outputs: dict[str, str] = Field(default_factory=dict)
    session: str | None = None
    done: str | Literal[False] | None = None  # the event that ends a stream
    setup: str | None = None
    teardown: str | None = None

    @property
    def is_local_graph(self) -> bool:
        return bool(self.graph and not self.server)

    @model_validator(mode="after")
    def _one_kind(self) -> "TargetSettings":
        # With none, the name may be a graph's in langgraph.json.
        named = [each for each in _KINDS if getattr(self, each)] or ["graph"]
        kind, *others = [each for each in named if each != "graph" or not self.server]
        if others:
            hint = " A deployed graph's address is its `server`." * (named == ["graph", "url"])
            raise ValueError(f"it has both {kind} and {others[0]}. Keep one of them.{hint}")
        for key in sorted(self.model_fields_set - _KINDS[kind] - _KINDS.keys() - {"env"}):
            owner = next(each for each in ("graph", "prompt", "url") if key in _KINDS[each])
            raise ValueError(f"{key} goes only with {owner}. Remove it, or set {owner}.")
        if kind == "server" and not self.graph:
            raise ValueError('a server needs the name of one of its graphs. Add graph = "agent"')
        if kind == "prompt" and not self.model:
            raise ValueError('a prompt needs a model. Add one: model = "openai:gpt-4o-mini"')
        return self
