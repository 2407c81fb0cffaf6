"""The arguments of a call to a tool or retriever: their names, what fits them, and their faults."""

import json
from contextlib import suppress
from typing import Any

from langchain_core.tools import BaseTool
from pydantic import BaseModel

from ageval.core.values import MISSING, lookup, to_plain, values_match
from ageval.instrument.requests import Request


def argument_names(callee: Any) -> set[str] | None:
    """None where it may take any."""
    if not isinstance(callee, BaseTool):
        return {"query"}
    with suppress(Exception):  # pydantic cannot describe every type
        schema: Any = callee.args_schema or callee.get_input_schema()
        if isinstance(schema, dict):
            is_open = schema.get("additionalProperties") or "properties" not in schema
            return None if is_open else set(schema["properties"])
        names = {*callee.args, *getattr(schema, "model_fields", ())}
        is_open = getattr(schema, "model_config", {}).get("extra") == "allow" or "kwargs" in names
        return None if is_open else names
    return None


def arguments_of(request: Request) -> dict[str, Any]:
    """By name, as the caller gave them."""
    if request.kind == "retriever":
        return {"query": request.content["query"]}
    given = request.content["arguments"]
    return given if isinstance(given, dict) else dict.fromkeys(list(request.callee.args)[:1], given)


def fits(when: dict[str, Any], request: Request) -> bool:
    """A value fits as it was given, or as the tool gets it: converted, or by default."""
    given = arguments_of(request)
    rest = {key: value for key, value in when.items() if not _holds(given, key, value)}
    taken = _as_taken(given, request.callee) if rest else {}
    return all(_holds(taken, key, value) for key, value in rest.items())


def _holds(arguments: dict[str, Any], key: str, expected: Any) -> bool:
    actual = lookup(arguments, key)
    return actual is not MISSING and values_match(expected, actual)


def _as_taken(given: dict[str, Any], callee: Any) -> Any:
    with suppress(Exception):
        schema = callee.tool_call_schema
        if isinstance(schema, dict):
            return _converted(given, schema)
        return to_plain(
            schema(**given) if issubclass(schema, BaseModel) else schema(**given).dict()
        )
    return {}


def _converted(given: dict[str, Any], schema: dict[str, Any]) -> dict[str, Any]:
    """As a lenient server reads them, to which "7" is a number."""
    parts = {k: part for k, part in schema.get("properties", {}).items() if isinstance(part, dict)}
    taken = {name: part["default"] for name, part in parts.items() if "default" in part} | given
    for name, value in given.items():
        if isinstance(value, str) and name in parts and '"string"' not in _types_in(parts[name]):
            with suppress(ValueError):
                taken[name] = json.loads(value)
    return taken


def _types_in(part: dict[str, Any]) -> str:
    kinds = [each.get("type") for each in (part, *part.get("anyOf", ())) if isinstance(each, dict)]
    return json.dumps(kinds if any(kinds) else "string")


def fault_in(request: Request) -> str | None:
    """LangChain leaves a JSON Schema, as an MCP tool's, to the code that a stub replaces."""
    schema = getattr(request.callee, "args_schema", None)
    if not isinstance(schema, dict):
        return None
    from jsonschema import Draft202012Validator
    from jsonschema.validators import validator_for
    from referencing import Registry

    given = arguments_of(request)
    with suppress(Exception):  # a schema that is broken, or refers to one elsewhere, says nothing
        validator = validator_for(schema, Draft202012Validator)(schema, registry=Registry())
        taken = {name: value for name, value in _converted(given, schema).items() if name in given}
        if error := next(validator.iter_errors(taken), None):
            place = "".join(f"{part}: " for part in error.absolute_path)
            return f"Invalid arguments for {request.name}: {place}{error.message}"
    return None
