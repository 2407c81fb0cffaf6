"""What makes two calls the same: all that is asked, and nothing of the moment, such as ids."""

import inspect
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel

from ageval.core.compat import model_type_name, reported_settings, tool_function
from ageval.core.values import to_plain
from ageval.instrument.model_settings import betas_in, fields_of, is_data

# They say how a model is reached, not what it is asked.
_TRANSPORT = frozenset(
    {"run_manager", "stream", "streaming", "stream_usage", "ls_structured_output_format"}
    | {"base_url", "api_base", "timeout", "request_timeout", "default_request_timeout"}
    | {"max_retries", "headers", "default_headers", "extra_headers", "api_key"}
)
MODEL_NAMES = ("model", "model_name", "model_id", "azure_deployment")
_SENT_EXTRAS = ("function_call", "cache_control", "__openai_role__")
_COMMON_SETTINGS = (*MODEL_NAMES, "temperature", "max_tokens", "top_p")


@dataclass(frozen=True)
class Request:
    """One call, as a link of the chain sees it."""

    kind: Literal["model", "tool", "retriever"]
    name: str
    # A model's `messages` and `parameters`, a tool's `arguments`, or a retriever's `query`.
    content: dict[str, Any]
    callee: Any = None  # the model, tool or retriever itself
    call_id: str | None = None
    sees_case: bool = False  # it is handed the graph's state or config, which is not in `content`
    direct: bool = False  # by another client than LangChain's: the result is an HTTP `Reply`
    unreported: dict[str, Any] = field(default_factory=dict)  # what else reaches the provider
    arguments: tuple[tuple[Any, ...], dict[str, Any]] | None = None  # of a LangChain model's call
    injected: dict[str, Any] = field(default_factory=dict)  # a tool's arguments not in `content`


def model_request(model: Any, streamed: bool, prompt: Any, /, *rest: Any, **given: Any) -> Request:
    common = {name: getattr(model, name, None) for name in _COMMON_SETTINGS}
    settings = {name: value for name, value in common.items() if _is_scalar(value)}
    settings |= {**reported_settings(model), **dict(zip(["stop"], rest, strict=False)), **given}
    parameters = parameters_in(settings)
    name = settings.get("model") or settings.get("model_name") or model_type_name(model)
    content = {"messages": prompt, "parameters": parameters, "streamed": streamed}
    unreported = {key: item for key, item in fields_of(model).items() if key not in parameters}
    unreported = _with_schemas(unreported) | _marks_on(prompt)
    unreported |= betas_in(settings.get("extra_headers"))
    return Request(
        "model",
        str(name),
        to_plain(content),
        model,
        unreported=to_plain(unreported),
        arguments=((prompt, *rest), given),
    )


def amend_request(request: Request, prompt: Any, options: dict[str, Any]) -> Request:
    """A call to the same model, with other messages or options."""
    assert request.arguments
    rest = request.arguments[0][1:]
    return model_request(request.callee, request.content["streamed"], prompt, *rest, **options)


def _marks_on(messages: Any) -> dict[str, Any]:
    """What providers are told of a message, beside its plain form."""
    marks: dict[str, Any] = {}
    for number, message in enumerate(messages if isinstance(messages, list) else ()):
        more = getattr(message, "additional_kwargs", {})
        marks |= {f"message {number} {key}": more[key] for key in _SENT_EXTRAS if key in more}
        if getattr(message, "status", None) == "error":
            marks[f"message {number} status"] = "error"
    return marks


def parameters_in(settings: dict[str, Any]) -> dict[str, Any]:
    """Those of a model's settings that say what it is asked."""
    return {
        name: _with_schemas(value)
        for name, value in settings.items()
        if name not in _TRANSPORT and value is not None
    }


def _with_schemas(value: Any) -> Any:
    """A class, a function or a tool stands for the schema that the model is shown."""
    if isinstance(value, dict):
        return {key: _with_schemas(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_schemas(item) for item in value]
    if isinstance(value, type) and issubclass(value, BaseModel):
        return value.model_json_schema()
    if isinstance(value, type | BaseTool) or inspect.isfunction(value):
        with suppress(ValueError, TypeError):
            return convert_to_openai_tool(value)
    return value


def tool_request(tool: BaseTool, given: Any, call_id: str | None) -> Request:
    """Injected arguments, but for text and numbers, are kept apart: a state changes too easily."""
    sees_case, hidden = _takes_config(tool_function(tool)), {}
    if isinstance(given, dict):
        asked = getattr(tool.tool_call_schema, "model_fields", given)
        # An MCP tool's schema allows any name, and that of LangChain's shell lists this one.
        asked = [name for name in asked if name != "runtime" or is_data(given.get(name))]
        hidden = {k: v for k, v in given.items() if k not in asked and not _is_scalar(v)}
        sees_case = sees_case or bool(hidden)
        given = {
            name: value
            for name, value in given.items()
            if name not in hidden and not (isinstance(value, str) and value == call_id)
        }
    content = {"arguments": to_plain(given)}
    return Request("tool", tool.name, content, tool, call_id, sees_case, injected=hidden)


def _takes_config(function: Any) -> bool:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # a built-in function
        return False
    return any("RunnableConfig" in str(each.annotation) for each in parameters)


def retriever_request(retriever: Any, query: Any, /, **given: Any) -> Request:
    names = ("k", "top_k", "search_type", "search_kwargs")
    settings = {name: getattr(retriever, name) for name in names if hasattr(retriever, name)}
    given.pop("run_manager", None)
    content = {"query": query, "parameters": settings | given}
    return Request("retriever", retriever.get_name(), to_plain(content), retriever)


def _is_scalar(value: Any) -> bool:
    return isinstance(value, str | int | float)
