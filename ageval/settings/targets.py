"""The `[targets.NAME]` tables."""

from typing import Any, Literal

from pydantic import Field, model_validator

from ageval.settings.base import Table

# The key that names each kind of target, and the keys that go with it.
_KINDS = {
    "graph": {"config", "context"},
    "prompt": {"model", "base_url", "options"},
    "url": {"headers", "body", "answer", "sources", "outputs", "session", "done"}
    | {"setup", "teardown"},
}


class TargetSettings(Table):
    env: dict[str, str] | str = Field(default_factory=dict)  # variables, or the path of a file

    graph: str | None = None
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

    @model_validator(mode="after")
    def _one_kind(self) -> "TargetSettings":
        # With none, the name may be a graph's in langgraph.json.
        kind, *others = [each for each in _KINDS if getattr(self, each)] or ["graph"]
        if others:
            raise ValueError(f"it has both {kind} and {others[0]}. Keep one of them.")
        for owner, keys in _KINDS.items():
            if owner != kind and (stray := sorted(keys & self.model_fields_set)):
                raise ValueError(f"{stray[0]} goes only with {owner}. Remove it, or set {owner}.")
        if kind == "prompt" and not self.model:
            raise ValueError('a prompt needs a model. Add one: model = "openai:gpt-4o-mini"')
        return self
