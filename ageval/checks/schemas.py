"""Validators: functions that list what breaks a JSON Schema or a pydantic model."""

import json
from collections.abc import Callable
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError, ValidationInfo

from ageval.core.errors import AgevalError, describe_error
from ageval.core.references import import_object, parse_reference
from ageval.core.syntax import digest_with_imports
from ageval.core.values import brief, canonical_json, digest, to_plain

Validator = Callable[[Any], list[str]]

_UNASSERTED = frozenset(
    {"$schema", "$id", "$defs", "$comment", "$anchor", "id", "definitions", "title", "description"}
    | {"default", "examples", "example", "then", "else", "minContains", "maxContains"}
)


def load_validator(schema: Any, info: ValidationInfo) -> Validator:
    root: Path = info.context or Path()
    if isinstance(schema, str):
        is_file = schema.endswith(".json")
        schema = _read(root / schema) if is_file else import_object(parse_reference(schema), root)
    if isinstance(schema, type) and issubclass(schema, BaseModel):
        return _of_model(schema)
    if not isinstance(schema, dict):
        raise AgevalError(
            f"{brief(to_plain(schema))} is no schema. Give a JSON Schema, the path of a .json file, "
            "or a pydantic model as file.py:Model."
        )
    return _of_schema(json.loads(canonical_json(to_plain(schema))))


def digest_of_schema(text: str, root: Path) -> str:
    return digest(_read(root / text)) if text.endswith(".json") else digest_with_imports(text, root)


def _read(path: Path) -> Any:
    try:
        return json.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise AgevalError(f"cannot read {path.name}: {describe_error(error)}. Mend it.") from None


def _of_model(model: type[BaseModel]) -> Validator:
    def faults(data: Any) -> list[str]:
        try:
            # Strict, as a JSON Schema is: "3" is no integer, and "yes" no boolean.
            model.model_validate_json(canonical_json(data), strict=True)
        except ValidationError as error:
            return [_at(each["loc"], each["msg"] + _got(each)) for each in error.errors()]
        return []

    return faults


def _got(error: Any) -> str:
    return "" if error["type"] == "missing" else f", got {brief(to_plain(error['input']), 40)}"


def _of_schema(schema: dict[str, Any]) -> Validator:
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for
    from referencing import Registry

    named = isinstance(schema.get("$schema"), str)
    kind = validator_for(schema, Draft202012Validator) if named else Draft202012Validator
    try:
        kind.check_schema(schema)
    except SchemaError as error:
        raise AgevalError(f"bad JSON Schema: {_at(error.path, error.message)}. Mend it.") from None
    _refuse_misspelt(schema, set(kind.VALIDATORS))
    if schema and not schema.keys() & kind.VALIDATORS.keys():
        raise AgevalError('this JSON Schema accepts anything. Add "type" or "properties".')
    # With a registry of its own, it never fetches a `$ref` from the network.
    validator = kind(schema, registry=Registry())

    def faults(data: Any) -> list[str]:
        errors = validator.iter_errors(json.loads(canonical_json(data)))
        return [_at(error.absolute_path, brief(error.message, 160)) for error in errors]

    return faults


def _refuse_misspelt(schema: Any, keywords: set[str]) -> None:
    """JSON Schema ignores a keyword that it does not know, so `requried` would pass anything."""
    if not isinstance(schema, dict):
        return
    for word in sorted(schema.keys() - keywords - _UNASSERTED):
        if nearest := get_close_matches(word, keywords, n=1, cutoff=0.75):
            raise AgevalError(f"{word!r} is no JSON Schema keyword. Did you mean {nearest[0]!r}?")
    for inner in (schema.get("items"), *schema.get("properties", {}).values()):
        _refuse_misspelt(inner, keywords)


def _at(path: Any, message: str) -> str:
    return f"{'.'.join(map(str, path))}: {message}" if path else message
