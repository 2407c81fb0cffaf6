"""Records as cases: ageval's own layout, other tools' layouts, and fields mapped by flags."""

from collections.abc import Iterator
from typing import Any

from ageval.core.diagnostics import Diagnostic
from ageval.core.errors import AgevalError, suggest
from ageval.core.values import MISSING, brief, lookup
from ageval.datasets.golden.columns import WHOLE, Columns, expect_whole, folded, input_from
from ageval.datasets.golden.documents import Records
from ageval.datasets.golden.foreign import DEEPEVAL, add_assertions, translate
from ageval.datasets.golden.source import Report, Source


def is_case(record: dict[str, Any], columns: Columns) -> bool:
    """Whether it has an input, or a field that a flag names."""
    names = set(map(folded, record))
    if columns.input:
        return any(folded(x) in names or lookup(record, x) is not MISSING for x in columns.names)
    return not names.isdisjoint(("input", "inputs", "turns", "scenario", "vars"))


def fields_of_records(
    source: Source, records: Records, columns: Columns
) -> Iterator[tuple[int, dict[str, Any]]]:
    is_mapped = bool(columns.names)
    line = 0

    def report(diagnostic: Diagnostic) -> None:
        source.report(line, diagnostic)

    for line, record in records:
        try:
            if isinstance(record, list) and is_mapped:
                record = {str(position): each for position, each in enumerate(record)}
            if not isinstance(record, dict):
                raise AgevalError(_no_case(record))
            if is_mapped:
                yield line, _mapped(record, columns, report)
            else:
                yield line, translate(record, report) or record
        except AgevalError as error:
            source.problem(line, str(error))


def _no_case(record: Any) -> str:
    fix = 'Write a mapping, such as {"input": ..., "expect": ...}'
    if isinstance(record, list):
        fix += ", or take its items by position: --input .=0 --expect .=1"
    return f"{brief(record, 40)} is not a case. {fix}."


def _mapped(record: dict[str, Any], columns: Columns, report: Report) -> dict[str, Any]:
    fields = translate(record, report, mapped=columns)
    if fields is None:
        fields = columns.own_fields(record)
        expected = record.get(DEEPEVAL.output)
        if expected is not None and not (columns.expect or DEEPEVAL.output in columns.names):
            expect_whole(fields, expected)
        add_assertions(fields, record, report, columns.names)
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
