"""Every private name of LangGraph and LangChain that ageval relies on.

`tests/test_compat.py` fails, and names it, when one of them moves. Nothing here imports either
library until it is called.
"""

import copy
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from pkgutil import resolve_name
from types import FrameType
from typing import Any

# Module, class, public method → the private method with which it makes the real call.
REAL_CALLS = {
    ("language_models", "BaseChatModel", "generate"): "_generate_with_cache",
    ("language_models", "BaseChatModel", "agenerate"): "_agenerate_with_cache",
    ("language_models", "BaseChatModel", "stream"): "_stream",
    ("language_models", "BaseChatModel", "astream"): "_astream",
    ("language_models", "BaseLLM", "generate"): "_generate",
    ("language_models", "BaseLLM", "agenerate"): "_agenerate",
    ("language_models", "BaseLLM", "stream"): "_stream",
    ("language_models", "BaseLLM", "astream"): "_astream",
    ("tools", "BaseTool", "run"): "_run",
    ("tools", "BaseTool", "arun"): "_arun",
    ("retrievers", "BaseRetriever", "invoke"): "_get_relevant_documents",
    ("retrievers", "BaseRetriever", "ainvoke"): "_aget_relevant_documents",
}
# The fields in which a part of a graph holds a coroutine, each with that of its plain twin.
ASYNC_TWINS = (("afunc", "func"), ("coroutine", "func"), ("_awrap_tool_call", "_wrap_tool_call"))
# The same, for the methods of a tool's class.
ASYNC_METHODS = (("_arun", "_run"),)
_RECOVERING_MODULES = (
    "langchain_core.runnables.retry",
    "langchain_core.runnables.fallbacks",
    "langchain.agents.middleware.model_retry",
    "langchain.agents.middleware.model_fallback",
)
# The module, class and method by which google-genai chooses aiohttp over httpx.
GENAI_USES_AIOHTTP = ("google.genai._api_client", "BaseApiClient", "_use_aiohttp")


def model_entries() -> list[tuple[type, str]]:
    """The methods, each with its class, inside one of which any call by a model is made."""
    module = import_module("langchain_core.language_models")
    names = ("generate", "agenerate", "stream", "astream", "_iter_v2_events", "_aiter_v2_events")
    kinds = (module.BaseChatModel, module.BaseLLM)
    return [(kind, name) for kind in kinds for name in names if name in vars(kind)]


def default_recursion_limit() -> int:
    try:
        return int(import_module("langgraph._internal._config").DEFAULT_RECURSION_LIMIT)
    except (ImportError, AttributeError):
        return 25  # before LangGraph 0.6


def tools_of(node: Any) -> list[Any]:
    """The tools of a `ToolNode`, and none for anything else."""
    fields = getattr(node, "__dict__", {})
    return list((fields.get("tools_by_name") or fields.get("_tools_by_name") or {}).values())


def function_of(tool: Any) -> Any:
    """What a tool or a retriever runs."""
    if hasattr(type(tool), "_get_relevant_documents"):
        return tool._get_relevant_documents
    return getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool._run


def functions_of(tool: Any) -> list[Any]:
    """Return all that a tool may run, whether it is invoked or awaited."""
    functions = [function_of(tool), getattr(tool, "coroutine", None), type(tool)._arun]
    return [each for each in functions if each]


def with_plain_method_from(tool: Any, make: Callable[[Any, Any], Any]) -> Any:
    """Return a copy of a tool whose `_run` is made from its own `_run` and `_arun`."""
    replacement = make(tool._run, tool._arun)
    tool = copy.copy(tool)
    vars(tool)["_run"] = replacement
    return tool


def starting_tool() -> Any:
    """Return the tool whose start a callback is hearing of, which LangChain does not hand over."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        is_entry = frame.f_code.co_name in ("run", "arun")
        if is_entry and frame.f_globals.get("__name__") == "langchain_core.tools.base":
            return frame.f_locals.get("self")
    return None


def mcp_connection(tool: Any) -> dict[str, Any] | None:
    """How an MCP tool reaches its server: empty if by an open session, None for other tools."""
    function = getattr(tool, "coroutine", None)
    if not str(getattr(function, "__module__", "")).startswith("langchain_mcp_adapters"):
        return None
    return dict(inspect.getclosurevars(tool.coroutine).nonlocals.get("connection") or {})


def mcp_error(tool: Any, text: str) -> Exception | None:
    """What an MCP tool raises when its server reports a failure. None for other tools."""
    if mcp_connection(tool) is None:
        return None
    kind = getattr(import_module("langchain_mcp_adapters.tools"), "_MCPToolExecutionError", None)
    return kind([{"type": "text", "text": text}]) if kind else None


def writes_so_far() -> int:
    """How many writes the running node has sent to the state, other than by returning them."""
    send = current_config().get("configurable", {}).get("__pregel_send")
    return sum(not channel.startswith("__") for channel, _ in tuple(getattr(send, "__self__", ())))


def read_input_as(builder: Any, channels: Any) -> None:
    """Have a `StateGraph` take its input into these channels, whatever its input schema."""
    schema = type("Input", (), {})
    builder.schemas = builder.schemas | {schema: dict(channels)}
    setattr(builder, "input" if "input" in vars(builder) else "input_schema", schema)


def reported_settings(model: Any) -> dict[str, Any]:
    """The settings that a model tells tracers about."""
    return dict(model._identifying_params)


def hear_handled_tool_errors(listener: Any) -> None:
    """Give it each error that `handle_tool_error` keeps from callbacks, with its tool's run id."""
    tools: Any = import_module("langchain_core.tools.base")
    if not (handle := getattr(tools, "_handle_tool_error", None)):
        return

    def heard(error: Any, **settings: Any) -> Any:
        if manager := error.__traceback__ and error.__traceback__.tb_frame.f_locals.get(
            "run_manager"
        ):
            listener(error, manager.run_id)
        return handle(error, **settings)

    tools._handle_tool_error = heard


def recovers_by_itself(frame: FrameType) -> bool:
    """Return whether a frame is one that retries what fails inside it, or falls back."""
    module = str(frame.f_globals.get("__name__"))
    if frame.f_code.co_name == "run_with_retry":  # around every node
        return bool(frame.f_locals.get("retry_policy"))
    return module in _RECOVERING_MODULES


def type_of(model: Any) -> str:
    """The name of a kind of model, such as `openai-chat`."""
    return str(model._llm_type)


def is_lent_no_checkpointer(config: Any) -> bool:
    """Whether a graph that is invoked with this config runs inside one that has no checkpointer."""
    own = (config or {}).get("configurable") or {}
    around = {} if own.get("thread_id") else current_config().get("configurable", {})
    return {**around, **own}.get("__pregel_checkpointer", True) is None


def lending(store: Any) -> dict[str, Any]:
    """The entries of `configurable` in which `get_store()` finds a store."""
    try:
        return {"__pregel_runtime": import_module("langgraph.runtime").Runtime(store=store)}
    except ImportError:
        return {"__pregel_store": store}  # before LangGraph 0.6


@cache
def _config_variable() -> Any:
    return import_module("langchain_core.runnables.config").var_child_runnable_config


@contextmanager
def running_under(config: Any) -> Iterator[None]:
    """In this block, `get_config()` finds this config."""
    token = _config_variable().set(config)
    try:
        yield
    finally:
        _config_variable().reset(token)


def forget_current_config() -> None:
    """Make the current context one in which no Runnable is running."""
    _config_variable().set(None)


def current_config() -> dict[str, Any]:
    """The config of the Runnable that is running, or an empty one."""
    return dict(_config_variable().get() or {})


def intercept_results(change: Callable[[Any, Any], Any]) -> None:
    """From now on, each node's result passes through `change`, with its config, to be written."""
    writer = _moved("langgraph.pregel._write.ChannelWrite", "langgraph.pregel.write.ChannelWrite")

    def through(real: Any) -> Any:
        return lambda self, result, config=None, **more: real(
            self, change(result, config or {}), config, **more
        )

    writer.invoke, writer.ainvoke = through(writer.invoke), through(writer.ainvoke)


def intercept_routes(change: Callable[[Any, Any], Any]) -> None:
    """From now on, the nodes that a router chose pass through `change`, with its config."""
    branch = _moved(
        "langgraph.graph._branch.BranchSpec",
        "langgraph.graph.branch.Branch",
        "langgraph.graph.graph.Branch",
    )
    real = branch._finish

    def finish(self: Any, writer: Any, given: Any, result: Any, config: Any) -> Any:
        return real(
            self, lambda nodes, more: writer(change(nodes, config), more), given, result, config
        )

    branch._finish = finish


def _moved(*places: str) -> Any:
    """A class, from the first of the places where some version keeps it."""
    for place in places[:-1]:
        with suppress(ImportError, AttributeError):
            return resolve_name(place)
    return resolve_name(places[-1])
