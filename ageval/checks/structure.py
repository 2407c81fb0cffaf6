"""Checks of data: the output's shape, sets and numbers, and the world that a fixture reports."""

import json
import re
from collections.abc import Callable
from decimal import Decimal
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, PlainValidator, ValidationError, ValidationInfo

from ageval.checks.registry import (
    Number,
    Share,
    Text,
    check,
    describe_difference,
    list_values,
    make_score,
    missing_key_score,
)
from ageval.checks.subject import Subject, extract_json, find_data
from ageval.core.errors import AgevalError, describe_error
from ageval.core.records import Score
from ageval.core.references import import_object, parse_reference
from ageval.core.syntax import digest_with_imports
from ageval.core.text import and_more, take_first
from ageval.core.values import (
    MISSING,
    brief,
    canonical_json,
    digest,
    lookup,
    to_plain,
    values_match,
)


def _wrong_type_score(found: Any, wanted: str, key: str | None, **details: Any) -> Score:
    """Return the failure for a value that is missing, or is not what `wanted` describes."""
    if found is MISSING:
        return missing_key_score(key, **details)
    failure = f"{key or 'the answer'} is not {wanted}: {brief(found)}"
    return make_score(failure, key=key, actual=found, **details)


def _parse_if_text(found: Any) -> Any:
    return extract_json(found) if isinstance(found, str) else found


# Schemas

SchemaValidator = Callable[[Any], list[str]]  # returns a message for each violation

_VIOLATIONS_SHOWN = 3
# These are valid in a schema, though jsonschema has no validator of that name.
_OTHER_KEYWORDS = frozenset(
    {"$schema", "$id", "$defs", "$comment", "$anchor", "id", "definitions", "title", "description"}
    | {"default", "examples", "example", "then", "else", "minContains", "maxContains"}
)


def _load_validator(schema: Any, info: ValidationInfo) -> SchemaValidator:
    """Return a validator for a JSON Schema or a pydantic model, given as it is or by reference."""
    root: Path = info.context or Path()
    if isinstance(schema, str) and schema.endswith(".json"):
        schema = _read_schema_file(root / schema)
    elif isinstance(schema, str):
        schema = import_object(parse_reference(schema), root)
    if isinstance(schema, type) and issubclass(schema, BaseModel):
        return _model_validator(schema)
    if not isinstance(schema, dict):
        raise AgevalError(
            f"{brief(to_plain(schema))} is no schema. Give a JSON Schema, the path of a .json "
            "file, or a pydantic model as file.py:Model."
        )
    return _json_schema_validator(json.loads(canonical_json(to_plain(schema))))


def _digest_schema(reference: str, root: Path) -> str:
    if reference.endswith(".json"):
        return digest(_read_schema_file(root / reference))
    return digest_with_imports(reference, root)


def _read_schema_file(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise AgevalError(f"cannot read {path.name}: {describe_error(error)}. Fix it.") from None


def _model_validator(model: type[BaseModel]) -> SchemaValidator:
    def find_violations(data: Any) -> list[str]:
        try:
            # Strict, as a JSON Schema is: "3" is no integer, and "yes" no boolean.
            model.model_validate_json(canonical_json(data), strict=True)
        except ValidationError as error:
            return [_describe_model_error(details) for details in error.errors()]
        return []

    return find_violations


def _describe_model_error(details: Any) -> str:
    message = details["msg"]
    if details["type"] != "missing":
        message += f", got {brief(to_plain(details['input']), 40)}"
    return _prefix_path(details["loc"], message)


def _json_schema_validator(schema: dict[str, Any]) -> SchemaValidator:
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for
    from referencing import Registry

    names_draft = isinstance(schema.get("$schema"), str)
    draft = validator_for(schema, Draft202012Validator) if names_draft else Draft202012Validator
    try:
        draft.check_schema(schema)
    except SchemaError as error:
        problem = _prefix_path(error.path, error.message)
        raise AgevalError(f"bad JSON Schema: {problem}. Fix it.") from None
    _reject_misspelt_keywords(schema, set(draft.VALIDATORS))
    if schema and schema.keys().isdisjoint(draft.VALIDATORS):
        raise AgevalError('this JSON Schema accepts anything. Add "type" or "properties".')
    # With a registry of its own, it never fetches a `$ref` from the network.
    validator = draft(schema, registry=Registry())

    def find_violations(data: Any) -> list[str]:
        errors = validator.iter_errors(json.loads(canonical_json(data)))
        return [_prefix_path(error.absolute_path, brief(error.message, 160)) for error in errors]

    return find_violations


def _reject_misspelt_keywords(schema: Any, keywords: set[str]) -> None:
    """Raise for a keyword such as `requried`, which JSON Schema would ignore in silence."""
    if not isinstance(schema, dict):
        return
    for word in sorted(schema.keys() - keywords - _OTHER_KEYWORDS):
        if nearest := get_close_matches(word, keywords, n=1, cutoff=0.75):
            raise AgevalError(f"{word!r} is no JSON Schema keyword. Did you mean {nearest[0]!r}?")
    for inner in (schema.get("items"), *schema.get("properties", {}).values()):
        _reject_misspelt_keywords(inner, keywords)


def _prefix_path(path: Any, message: str) -> str:
    return f"{'.'.join(map(str, path))}: {message}" if path else message


@check(
    is_first_argument=lambda mapping: mapping.keys().isdisjoint(("schema", "key")),
    digest_reference=_digest_schema,
)
def json_schema(
    subject: Subject,
    schema: Annotated[SchemaValidator, PlainValidator(_load_validator)],
    key: Text | None = None,
) -> Score:
    """Pass if the data, or the JSON in the text, fits a JSON Schema or a pydantic model."""
    found = find_data(subject.output, key)
    data = _parse_if_text(found)
    if key and isinstance(found, str) and _describes_text(schema, found):
        data = found
    if data is MISSING or (found is None and key is None):
        return _wrong_type_score(found, "JSON", key)
    violations, left_out = take_first(schema(data), _VIOLATIONS_SHOWN)
    failure = "; ".join(violations)
    if left_out:
        failure += f" ({and_more(left_out)})"
    return make_score(failure or None, key=key, actual=found)


def _describes_text(find_violations: SchemaValidator, text: str) -> bool:
    """Return whether a schema is about the text itself, as a vocabulary is.

    One without a type lets any text or number through, so it is held to the JSON inside.
    """
    any_number = 0.5
    return not find_violations(text) and bool(find_violations(any_number))


# Sets


@check()
def set_equals(subject: Subject, values: list[Any], key: Text | None = None) -> Score:
    """Pass if a list has exactly these values, in any order."""
    return set_f1(subject, values, min=1, key=key)


@check()
def set_f1(subject: Subject, values: list[Any], min: Share = 1, key: Text | None = None) -> Score:
    """Pass if the F1 score of a list against these values reaches the minimum."""
    found = find_data(subject.output, key)
    items = _parse_if_text(found)
    values = to_plain(values)
    if not isinstance(items, list):
        return _wrong_type_score(found, "a list", key, expected=values, value=0.0)
    expected, actual = _index_members(values), _index_members(items)
    missing = [item for text, item in expected.items() if text not in actual]
    extra = [item for text, item in actual.items() if text not in expected]
    total = len(expected) + len(actual)
    f1 = 2 * (len(expected) - len(missing)) / total if total else 1.0

    failure = None
    if f1 < min:
        differences = []
        if missing:
            differences.append(f"lacks {list_values(missing)}")
        if extra:
            differences.append(f"should not have {list_values(extra)}")
        failure = f"{key or 'the answer'} {' and '.join(differences)}"
        if min < 1:
            failure += f" (F1 {f1:.2f}, needs {min:g})"
    in_order = [actual[text] for text in sorted(actual)]
    return make_score(failure, key=key, expected=values, actual=in_order, value=f1)


def _index_members(items: list[Any]) -> dict[str, Any]:
    """Return the distinct items by their JSON, with 2.0 and 2 as one."""
    members = {}
    for item in items:
        member = int(item) if isinstance(item, float) and item.is_integer() else item
        members[canonical_json(member)] = member
    return members


# Numbers

_NUMERAL = re.compile(r"[+-]?(\d{1,3}(,\d{3})+|\d+)(\.\d+)?([eE][+-]?\d{1,3})?")
_Tolerance = Annotated[Number, Field(ge=0)]


def _validate_tolerance(
    within: float | None = None, relative: float | None = None, **others: Any
) -> None:
    if within is None and relative is None:
        raise ValueError("it needs 'within' or 'relative'. Add one, or use `expect`.")


@check(validate=_validate_tolerance)
def close_to(
    subject: Subject,
    value: Number,
    within: _Tolerance = 0,
    relative: _Tolerance = 0,
    key: Text | None = None,
) -> Score:
    """Pass if a number is within the larger of an absolute and a relative tolerance."""
    found = find_data(subject.output, key)
    text = str(found).strip() if type(found) in (int, float, str) else ""
    if not _NUMERAL.fullmatch(text):
        return _wrong_type_score(found, "a number", key, expected=value)
    # In decimals, unlike in floats, 1.1 is within 0.1 of 1.
    expected = Decimal(str(value))
    allowed = max(Decimal(str(within)), Decimal(str(relative)) * abs(expected))
    failure = None
    if abs(Decimal(text.replace(",", "")) - expected) > allowed:
        failure = f"{key or 'the answer'} is {text}, not within {float(allowed):g} of {value:.15g}"
    return make_score(failure, key=key, expected=value, actual=found)


# The world


@check(is_first_argument=lambda mapping: True)
def world(subject: Subject, values: Annotated[dict[str, Any], Field(min_length=1)]) -> Score:
    """Pass if the state that the fixture reports has these values, at dotted paths."""
    state = subject.world
    actual, failures = {}, []
    for key, expected in values.items():
        found = lookup(state, key)
        if found is MISSING:
            instead = _describe_nearest_parent(state, key)
            failures.append(f"{key}: expected {brief(to_plain(expected))}, but {instead}")
            continue
        actual[key] = found
        if not values_match(expected, found):
            failures.append(f"{key}: {describe_difference(to_plain(expected), found)}")
    return make_score("; ".join(failures) or None, expected=to_plain(values), actual=actual)


def _describe_nearest_parent(state: Any, key: str) -> str:
    """Say what there is at the longest part of a path that exists."""
    while key and lookup(state, key) is MISSING:
        key = key.rpartition(".")[0]
    parent = lookup(state, key) if key else state
    if isinstance(parent, dict) and parent:
        return f"{key or 'the world'} has only {list_values(parent)}"
    return f"{key or 'the world'} is {brief(parent)}"
