"""What the LangGraph server hands to a function that builds a graph."""

import re
from inspect import Parameter, unwrap
from types import SimpleNamespace
from typing import Any

from langgraph.store.base import BaseStore

from ageval.core.compat import store_config

_LIKE_CONFIG = re.compile(r"^_|^c$|conf|cfg|setting|option|ctx|context")
_BUILDING = re.compile(r"graph|pregel|compile|agent|build|workflow", re.IGNORECASE)


def wanted_by(parameters: list[Parameter], served: bool) -> list[tuple[Parameter, str]] | None:
    """Each parameter to fill, with `config` or `runtime`. None if this is no such factory.

    The server takes whatever is no runtime for the config. Elsewhere it could be the input.
    """
    required = [each for each in parameters if each.default is each.empty]
    for chosen in (parameters, required):
        wants = [_wants(each) or ("config" if served else "") for each in chosen]
        if sorted(wants) in (["config"], ["runtime"], ["config", "runtime"]):
            return list(zip(chosen, wants, strict=True))
    return [] if served and not parameters else None


def builds_a_graph(function: Any, parameters: list[Parameter]) -> bool:
    """A langgraph.json may also name a function of the input, and a trial call could cost money."""
    required = [each.name for each in parameters if each.default is each.empty]
    if len(required) != 1 or _LIKE_CONFIG.search(required[0]):
        return True
    code = getattr(unwrap(function), "__code__", None)
    returns = getattr(function, "__annotations__", {}).get("return")
    names = " ".join([str(returns), *(code.co_names + code.co_freevars if code else ())])
    return bool(_BUILDING.search(names)) and not re.search(r"\ba?(invoke|stream)\b", names)


def _wants(parameter: Parameter) -> str | None:
    annotation = str(parameter.annotation)
    if "Runtime" in annotation or parameter.name.lstrip("_") == "runtime":
        return "runtime"
    is_config = "RunnableConfig" in annotation or parameter.name.lstrip("_") == "config"
    return "config" if is_config else None


class Ambient(dict[str, Any]):
    """The config that `get_config()` and `get_store()` find in a factory."""

    was_read = False

    def __init__(self, config: dict[str, Any], store: BaseStore) -> None:
        super().__init__(config, configurable=config["configurable"] | store_config(store))

    def __bool__(self) -> bool:  # whoever looks it up asks first whether there is one
        self.was_read = True
        return True


class _Context(dict[str, Any]):
    """A context that reads as a mapping or an object: its schema is not known yet."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


def server_runtime(context: dict[str, Any], store: BaseStore) -> SimpleNamespace:
    """A `ServerRuntime`, whose own classes are private. The config may name its user."""
    user = context.get("langgraph_auth_user")

    def ensure_user() -> Any:
        if user is None:
            raise PermissionError("No user is signed in. Set langgraph_auth_user in the config.")
        return user

    runtime = SimpleNamespace(access_context="threads.create_run", user=user, store=store)
    runtime.context, runtime.ensure_user = _Context(context), ensure_user
    runtime.execution_runtime = runtime
    return runtime
