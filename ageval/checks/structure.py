"""Checks of the output's data: its shape, its sets and its numbers."""

import re
from decimal import Decimal
from typing import Annotated, Any

from pydantic import Field, PlainValidator

from ageval.checks.reading import data_at, json_in, listing
from ageval.checks.registry import Number, Share, Text, check, outcome
from ageval.checks.schemas import Validator, digest_of_schema, load_validator
from ageval.checks.subject import Subject
from ageval.core.records import Score
from ageval.core.values import MISSING, brief, canonical_json, to_plain

_NUMERAL = re.compile(r"[+-]?(\d{1,3}(,\d{3})+|\d+)(\.\d+)?([eE][+-]?\d{1,3})?")


def _unreadable(found: Any, kind: str, key: str | None, **details: Any) -> Score:
    if found is MISSING:
        return outcome(f"the output has no key {key}", key=key, missing=True, **details)
    fault = f"{key or 'the answer'} is not {kind}: {brief(found)}"
    return outcome(fault, key=key, actual=found, **details)


def _parsed(found: Any) -> Any:
    return json_in(found) if isinstance(found, str) else found


@check(
    is_value=lambda mapping: not mapping.keys() & {"schema", "key"},
    digest_of_named=digest_of_schema,
)
def json_schema(
    subject: Subject,
    schema: Annotated[Validator, PlainValidator(load_validator)],
    key: Text | None = None,
) -> Score:
    found = data_at(subject.output, key)
    data = _parsed(found)
    # The schema may describe the text itself, as a vocabulary does. One without a type lets
    # any text or number through, so it is held to the JSON inside.
    if key and isinstance(found, str) and not schema(found) and schema(0.5):
        data = found
    if data is MISSING or (found is None and key is None):
        return _unreadable(found, "JSON", key)
    faults = schema(data)
    more = f" (and {len(faults) - 3} more)" if len(faults) > 3 else ""
    return outcome("; ".join(faults[:3]) + more if faults else None, key=key, actual=found)


@check()
def set_equals(subject: Subject, values: list[Any], key: Text | None = None) -> Score:
    return set_f1(subject, values, 1, key)


@check()
def set_f1(subject: Subject, values: list[Any], min: Share = 1, key: Text | None = None) -> Score:
    found = data_at(subject.output, key)
    items = _parsed(found)
    values = to_plain(values)
    if not isinstance(items, list):
        return _unreadable(found, "a list", key, expected=values, value=0.0)
    wanted, got = _members(values), _members(items)
    lacking = [item for name, item in wanted.items() if name not in got]
    extra = [item for name, item in got.items() if name not in wanted]
    f1 = 2 * (len(wanted) - len(lacking)) / (len(wanted) + len(got)) if wanted or got else 1.0
    parts = [f"lacks {listing(lacking)}"] * bool(lacking)
    parts += [f"should not have {listing(extra)}"] * bool(extra)
    short = f" (F1 {f1:.2f}, needs {min:g})" if min < 1 else ""
    fault = f"{key or 'the answer'} {' and '.join(parts)}{short}" if f1 < min else None
    return outcome(fault, key=key, expected=values, actual=[got[n] for n in sorted(got)], value=f1)


def _members(items: list[Any]) -> dict[str, Any]:
    whole = (int(each) if isinstance(each, float) and each.is_integer() else each for each in items)
    return {canonical_json(each): each for each in whole}


_Tolerance = Annotated[Number, Field(ge=0)]


def _has_tolerance(within: float | None = None, relative: float | None = None, **_: Any) -> None:
    if within is None and relative is None:
        raise ValueError("it needs 'within' or 'relative'. Add one, or use `expect`.")


@check(verify=_has_tolerance)
def close_to(
    subject: Subject,
    value: Number,
    within: _Tolerance = 0,
    relative: _Tolerance = 0,
    key: Text | None = None,
) -> Score:
    found = data_at(subject.output, key)
    text = str(found).strip() if type(found) in (int, float, str) else ""
    if not _NUMERAL.fullmatch(text):
        return _unreadable(found, "a number", key, expected=value)
    # In decimals, 1.1 is within 0.1 of 1.
    wanted = Decimal(str(value))
    allowed = max(Decimal(str(within)), Decimal(str(relative)) * abs(wanted))
    near = abs(Decimal(text.replace(",", "")) - wanted) <= allowed
    fault = f"{key or 'the answer'} is {text}, not within {float(allowed):g} of {value:.15g}"
    return outcome(None if near else fault, key=key, expected=value, actual=found)
