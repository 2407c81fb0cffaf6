"""All that a LangChain model is set up with. What it reports to tracers is often only a part."""

import copy
import re
import sys
import weakref
from collections.abc import Mapping
from enum import Enum
from typing import Any

from langchain_core.language_models import BaseChatModel, BaseLanguageModel, BaseLLM
from pydantic import BaseModel

from ageval.core.references import is_users_file

# They say how a model is reached, and differ from machine to machine.
_OF_THE_ROUTE = re.compile(
    r"(^|_)(key|key_id|token|secret|password|credentials|url|base|host|port|endpoint|proxy|headers"
    r"|timeout|retries|region|region_name|location|project|organization|profile_name|transport"
    r"|client|client_\w+|socket_options|default_metadata|streaming|stream_usage)$"
)
_OF_LANGCHAIN = {*BaseChatModel.model_fields, *BaseLLM.model_fields}
_first_seen: dict[int, dict[str, Any]] = {}


def fields_of(model: Any) -> dict[str, Any]:
    """Those that hold data and are not at their default, so that a new field changes nothing."""
    if not is_users(model) and not type(model).__module__.startswith("langchain_core"):
        return _fields_now(model)
    # A scripted model may count its calls in a field, and in a replay it makes none.
    if id(model) not in _first_seen:
        _first_seen.setdefault(id(model), copy.deepcopy(_fields_now(model)))
        weakref.finalize(model, _first_seen.pop, id(model), None)
    return _first_seen[id(model)]


def is_users(model: Any) -> bool:
    """Whether the project wrote its class, whose code may then add anything to a request."""
    return is_users_file(getattr(sys.modules.get(type(model).__module__), "__file__", None) or ".")


def _fields_now(model: Any) -> dict[str, Any]:
    declared = type(model).model_fields
    return {
        name: value
        for name, value in model
        if name not in _OF_LANGCHAIN and not _OF_THE_ROUTE.search(name) and is_data(value)
        if name not in declared or value != declared[name].default
        if value not in (None, {}, []) or (name in declared and _is_set(declared[name].default))
    } | betas_in(getattr(model, "default_headers", None))


def _is_set(default: Any) -> bool:
    return is_data(default) and default not in (None, {}, [])


def betas_in(headers: Any) -> dict[str, Any]:
    """Those of some headers that switch on a provider's features. The others may hold keys."""
    named = headers.items() if isinstance(headers, Mapping) else ()
    return {name.lower(): value for name, value in named if name.lower().endswith("-beta")}


def is_data(value: Any) -> bool:
    """Whether it could be sent to a provider: JSON, or a typed form of it, or a schema."""
    if isinstance(value, dict):
        return all(map(is_data, value.values()))
    if isinstance(value, list | tuple):
        return all(map(is_data, value))
    if isinstance(value, BaseModel) and not isinstance(value, BaseLanguageModel):
        return is_data(dict(value))
    is_schema = isinstance(value, type) and issubclass(value, BaseModel)
    return is_schema or isinstance(value, str | int | float | Enum | None)
