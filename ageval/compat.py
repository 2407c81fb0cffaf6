"""Every private name of LangGraph and LangChain that ageval relies on.

`tests/test_compat.py` fails, and names it, when one of them moves. Nothing here imports either
library until it is called.
"""

from importlib import import_module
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
    """What a tool runs."""
    return getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool._run


def reported_settings(model: Any) -> dict[str, Any]:
    """The settings that a model tells tracers about."""
    return dict(model._identifying_params)


def type_of(model: Any) -> str:
    """The name of a kind of model, such as `openai-chat`."""
    return str(model._llm_type)


def current_config() -> dict[str, Any]:
    """The config of the Runnable that is running, or an empty one."""
    from langchain_core.runnables.config import var_child_runnable_config

    return dict(var_child_runnable_config.get() or {})
