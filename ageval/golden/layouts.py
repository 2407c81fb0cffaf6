"""Records as cases: ageval's own layout, other tools' layouts, and fields mapped by flags."""

from collections.abc import Iterator
from typing import Any

from ageval.errors import AgevalError, suggest
from ageval.golden.columns import NOTES, WHOLE, Columns, expect_whole, folded, input_from
from ageval.golden.documents import Records
from ageval.golden.foreign import Warn, translate
from ageval.golden.source import Source
from ageval.values import MISSING, brief, lookup

_UNMAPPED = (*NOTES, "input", "expect")


def is_case(record: dict[str, Any], columns: Columns) -> bool:
    """Whether it has an input, or a field that a flag names."""
    names = set(map(folded, record))
    if columns.input:
        return any(folded(x) in names or lookup(record, x) is not MISSING for x in columns.names)
    return not names.isdisjoint(("input", "inputs", "turns", "scenario"))


def fields_of_records(
    source: Source, records: Records, columns: Columns
) -> Iterator[tuple[int, dict[str, Any]]]:
    taken = {folded(name) for name in columns.names}
    line = 0

    def warn(message: str) -> None:
        source.warn(line, message)

    for line, record in records:
        try:
            if isinstance(record, list) and taken:
                record = {str(position): each for position, each in enumerate(record)}
            if not isinstance(record, dict):
                raise AgevalError(_no_case(record))
            if taken:
                yield line, _mapped(record, columns, taken, warn)
            else:
                yield line, translate(record, warn) or record
        except AgevalError as error:
            source.problem(line, str(error))


def _no_case(record: Any) -> str:
    fix = 'Write a mapping, such as {"input": ..., "expect": ...}'
    if isinstance(record, list):
        fix += ", or take its items by position: --input .=0 --expect .=1"
    return f"{brief(record, 40)} is not a case. {fix}."


def _mapped(
    record: dict[str, Any], columns: Columns, taken: set[str], warn: Warn
) -> dict[str, Any]:
    fields = translate(record, warn, mapped=columns) or {
        name: record[name]
        for name in _UNMAPPED
        if name in record and (name in ("id", "input") or name not in taken)
    }
    if columns.input:
        fields["input"] = input_from(_values(record, columns.input, "--input"))
    if columns.expect:
        fields["expect"] = expect = _values(record, columns.expect, "--expect")
        if WHOLE in expect:
            expect_whole(fields, expect.pop(WHOLE))
    return fields


def _values(record: dict[str, Any], columns: dict[str, str], flag: str) -> dict[str, Any]:
    return {
        key: record[name] if name in record else _field(record, name, flag)
        for key, name in columns.items()
    }


def _field(record: dict[str, Any], name: str, flag: str) -> Any:
    if (value := lookup(record, name)) is not MISSING:
        return value
    alike = [key for key in record if folded(key) == folded(name)]
    if len(alike) != 1:
        raise AgevalError(f"no field {name!r}, which {flag} names. {suggest(name, record)}")
    return record[alike[0]]
