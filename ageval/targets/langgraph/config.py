"""The config and context of a run, as the LangGraph server makes them."""

import inspect
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cache
from itertools import count
from typing import Any
from uuid import UUID, uuid4, uuid5

from langgraph.pregel import Pregel
from langgraph.store.base import BaseStore
from pydantic import BaseModel
from typing_extensions import is_typeddict

from ageval.core.cases import Case
from ageval.core.compat import default_recursion_limit
from ageval.core.diagnostics import Diagnostic, doubt, note
from ageval.core.values import safe_copy

RECURSION_LIMIT = 250
# Never above LangGraph's own, or a case could pass here and hit the limit in production.
DEFAULT_LIMIT = min(default_recursion_limit(), RECURSION_LIMIT)
TAKES_CONTEXT = "context" in inspect.signature(Pregel.invoke).parameters

_ASSISTANTS = UUID("6ba7b821-9dad-11d1-80b4-00c04fd430c8")  # the server's namespace for their ids
_NOBODY = {"user_id": "", "langgraph_auth_user_id": "", "langgraph_auth_user": None}
# A plain `ToolRuntime` expects no context, so pydantic prints the one that mirrors `configurable`.
_UNTYPED_CONTEXT = r"Pydantic serializer warnings:\s+\w+\(Expected `none`.*field_name='context'"
_DROPPED = (
    "The graph's context has no field {!r}, so that setting was dropped, as the LangGraph server "
    "drops it. Its fields are: {}."
)


@dataclass(frozen=True)
class Defaults:
    """What a target's attempts are given. Each case's config and context are merged into these."""

    config: dict[str, Any] = field(default_factory=dict)
    context: dict[str, Any] = field(default_factory=dict)
    served_as: str | None = None  # the graph's name in langgraph.json
    index: Any = None  # of the store, from langgraph.json
    # These two are set for a single attempt, whose factory has already seen them.
    thread_id: str | None = None
    store: BaseStore | None = None

    def config_for(self, case: Case, limit: int = DEFAULT_LIMIT, graph: Any = None) -> Any:
        """Its `configurable` holds the context too, but for what the graph's schema drops."""
        config = {"recursion_limit": limit} | self.merged_config(case)
        return config | {"configurable": self._ids() | self.settings_for(case, graph)}

    def merged_config(self, case: Case) -> dict[str, Any]:
        config: dict[str, Any] = {}
        for given in filter(None, (self.config, case.config)):
            for key, value in safe_copy(given).items():
                both = isinstance(value, dict) and isinstance(config.get(key), dict)
                config[key] = config[key] | value if both else value
        return config

    def settings_for(self, case: Case, graph: Any = None) -> dict[str, Any]:
        """`configurable` and `context` as one. The case's outrank the target's, in either form."""
        settings: dict[str, Any] = {}
        for config, context in ((self.config, self.context), (case.config, case.context)):
            settings |= (config or {}).get("configurable") or {}
            settings |= _declared(context, graph) if context else {}
        return safe_copy(settings) if settings else settings

    def context_option(self, case: Case, graph: Any) -> dict[str, Any]:
        """The keyword by which a graph takes its context, if it takes one."""
        if not TAKES_CONTEXT:
            return {}
        context = _declared(self.settings_for(case, graph), graph)
        schema = graph.context_schema
        if schema is None and context and not (self.context or case.context):
            warnings.filterwarnings("ignore", _UNTYPED_CONTEXT)
        if schema is None or self.context or case.context:
            return {"context": context} if context or schema else {}
        with suppress(TypeError, ValueError):  # a field is missing, and the graph may not need it
            schema(**context)
            return {"context": context}
        return {}

    def diagnostics(self, case: Case, graph: Any) -> list[Diagnostic]:
        return self.dropped(case, _fields(graph)) if self.context or case.context else []

    def dropped(self, case: Case, names: list[str]) -> list[Diagnostic]:
        """Report each key that is not among the fields of the graph's context, if it has any.

        A target that loses a setting of its own is not the version that it names. A case's may be
        meant for another version.
        """
        given = self.context | (case.context or {})
        found = []
        for key in sorted(given.keys() - names) if names else ():
            text = _DROPPED.format(key, ", ".join(names))
            if key in self.context:
                remedy = " Correct it in the target's `context`, or take it out."
                found.append(doubt("target_context_dropped", text + remedy))
            else:
                found.append(note("context_dropped", text))
        return found

    def for_run(self, config: Any) -> Any:
        """Each turn and resumption is a run. One with the last one's id would ignore its input."""
        if not self.served_as:
            return config
        return config | {"configurable": config["configurable"] | {"run_id": str(uuid4())}}

    def _ids(self) -> dict[str, Any]:
        name = self.served_as or "agent"
        thread = self.thread_id or str(uuid4())
        ids = {"thread_id": thread, "graph_id": name, "assistant_id": _assistant_id(name)}
        return ids | _NOBODY | {"langgraph_auth_permissions": []} if self.served_as else ids


@cache
def _assistant_id(name: str) -> str:
    return str(uuid5(_ASSISTANTS, name))


def by_turn(config: Any, case: Case) -> Iterator[Any]:
    """The config of each turn. One with `new_thread` and those after it have another thread."""
    for turn in count():
        if turn in case.new_threads:
            thread = {"thread_id": str(uuid4())}
            tables = (name for name in ("configurable", "metadata") if name in config)
            config = config | {name: config[name] | thread for name in tables}
        yield config


def _declared(settings: dict[str, Any], graph: Any) -> dict[str, Any]:
    names = _fields(graph) if settings else ()
    return {key: value for key, value in settings.items() if key in names} if names else settings


def _fields(graph: Any) -> list[str]:
    """Those of a graph's context. With none, it takes any."""
    schema: Any = getattr(graph, "context_schema", None)
    if is_dataclass(schema):
        return [each.name for each in fields(schema) if each.init]
    if isinstance(schema, type) and issubclass(schema, BaseModel):
        aliases = {name: each.validation_alias for name, each in schema.model_fields.items()}
        return [alias if isinstance(alias, str) else name for name, alias in aliases.items()]
    return list(schema.__annotations__) if is_typeddict(schema) else []
