"""JSONL and JSON files, as records with their line numbers."""

import json
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn

from ageval.core.cases import CASE_FIELDS
from ageval.core.errors import AgevalError, suggest
from ageval.core.values import as_list
from ageval.datasets.golden import limits
from ageval.datasets.golden.source import Source

Records = Iterable[tuple[int, Any]]
IsRecord = Callable[[dict[str, Any]], bool]  # whether a file's outer mapping is its only record

NAMING = ("id", "name", "ticket", "tags")  # fields in which 1.10 is not 1.1

_GAP = re.compile(r"[\s,:]*")
_BESIDE_CASES = ("cases", "name", "$schema", "evaluators", "report_evaluators")
_PROMPTFOO_LISTS = ("providers", "targets", "prompts", "derivedMetrics")  # beside its `tests`
_MEANT_FOR_CASES = set(CASE_FIELDS) - {"id", "meta", "tags"}


def repeated_key(key: str) -> str:
    return f"the key {key!r} is given twice, so one value would be lost. Keep one."


def _mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = {sys.intern(key): value for key, value in pairs}  # all cases share their keys
    if len(mapping) < len(pairs):
        raise AgevalError(repeated_key(Counter(key for key, _ in pairs).most_common(1)[0][0]))
    return mapping


def _refuse_constant(name: str) -> NoReturn:
    raise AgevalError(f"{name} is not valid JSON. Write null, or put it in quotes.")


_strict = json.JSONDecoder(object_pairs_hook=_mapping, parse_constant=_refuse_constant)
_lenient = json.JSONDecoder()


def parse_json(text: str) -> Any:
    try:
        value = _strict.decode(text)
    except AgevalError:
        raise
    except (ValueError, RecursionError) as error:
        raise AgevalError(_malformed(error)) from None
    if text.count("[") + text.count("{") > limits.NESTING:
        limits.refuse_deep(value)
    return value


def _record(text: str) -> Any:
    record = parse_json(text)
    for key in NAMING if isinstance(record, dict) else ():
        if key in record and float in map(type, as_list(record[key])):
            typed = json.loads(text, parse_float=str)[key]
            record[key] = record[key] if typed == str(record[key]) else typed
    return record


def _malformed(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return limits.TOO_DEEP
    if isinstance(error, json.JSONDecodeError):
        cause = error.msg.removesuffix(" at")
        return (
            f"not valid JSON: {cause} at column {error.colno}. Check quotes, commas and brackets."
        )
    return "a number has too many digits. Put it in quotes."


def read_jsonl(source: Source) -> Records:
    for number, line in enumerate(source.lines(), 1):
        if line.isspace():
            continue
        try:
            yield number, _record(line.rstrip())
        except AgevalError as error:
            if number == 1 and line.strip() in ("[", "{"):
                source.give_up(
                    1, "JSONL has one whole case on each line. Rename the file to .json."
                )
            source.problem(number, str(error))


def read_json(source: Source, is_record: IsRecord = bool) -> Records:
    text = source.text()
    if not text.strip():
        return []
    try:
        document = _lenient.decode(text)
    except (ValueError, RecursionError) as error:
        message = _malformed(error)
        if "Extra data" in message:
            message += " If each line is a case, rename the file to .jsonl."
        source.give_up(getattr(error, "lineno", 1), message)
    start = _skip_gap(text, 0)
    if isinstance(document, list):
        return _parsed(source, text, _members(text, start))
    if (key := key_of_records(source, document, is_record)) is None:
        return _parsed(source, text, [(start, len(text))])
    members = list(_members(text, start))
    keys = [json.loads(text[begin:end]) for begin, end in members[::2]]
    if keys.count(key) > 1:
        source.give_up(1, repeated_key(key))
    spans = _members(text, members[2 * keys.index(key) + 1][0])
    return within_dataset(source, document, key, _parsed(source, text, spans))


def _skip_gap(text: str, position: int) -> int:
    gap = _GAP.match(text, position)
    return gap.end() if gap else position


def _members(text: str, bracket: int) -> Iterator[tuple[int, int]]:
    """In valid JSON, the spans of a list's items, or of an object's keys and values in turn."""
    start = _skip_gap(text, bracket + 1)
    while text[start] not in "]}":
        end = _lenient.raw_decode(text, start)[1]
        yield start, end
        start = _skip_gap(text, end)


def _parsed(source: Source, text: str, spans: Iterable[tuple[int, int]]) -> Records:
    line, counted = 1, 0
    for start, end in spans:
        line, counted = line + text.count("\n", counted, start), start
        try:
            yield line, _record(text[start:end])
        except AgevalError as error:
            source.problem(line, str(error))


def key_of_records(source: Source, document: Any, is_record: IsRecord) -> str | None:
    """Where a file's outer mapping keeps the records: under `cases`, or in its one list of them."""
    if not isinstance(document, dict):
        return None
    if isinstance(document.get("cases"), list):
        return "cases"
    if is_record(document):
        return None
    keys = [
        key
        for key, value in document.items()
        if not (key in CASE_FIELDS or _belongs_beside_cases(key))
        and isinstance(value, list)
        and any(isinstance(each, dict | list) for each in value)
    ]
    if "tests" in keys:
        keys = [key for key in keys if key not in _PROMPTFOO_LISTS]
    if keys[1:]:
        named = ", ".join(map(repr, keys))
        source.give_up(0, f"there are several lists of records: {named}. Keep one in each file.")
    return keys[0] if keys else None


def _belongs_beside_cases(key: str) -> bool:
    return key in _BESIDE_CASES or key.startswith("x-")


def within_dataset(
    source: Source, dataset: dict[str, Any], under: str, records: Records
) -> Records:
    """Yield the records under one key of a file, each with what the file says of them all."""
    for key in dataset:
        # Another tool's wrapper may describe itself freely, but not hold what a case would.
        if not _belongs_beside_cases(key) and (under == "cases" or key in _MEANT_FOR_CASES):
            fix = "Move it into each case; checks for every case go in ageval.toml."
            near = suggest(key, _BESIDE_CASES)
            near = f" {near}" if near.endswith("?") else ""
            source.problem(0, f"unknown field {key!r} beside {under!r}.{near} {fix}")
    if not isinstance(default_test := dataset.get("defaultTest") or {}, dict):
        source.give_up(0, "'defaultTest' is in another file, which is not read. Write it here.")
    # These are promptfoo's and pydantic-evals' ways to assert something of every case.
    common = {"evaluators": dataset.get("evaluators"), **default_test}
    common = {key: value for key, value in common.items() if value}
    for line, record in records:
        yield line, _merged(record, common) if common and isinstance(record, dict) else record


def _merged(record: dict[str, Any], common: dict[str, Any]) -> dict[str, Any]:
    merged = common | record
    for key, value in common.items():
        if key in ("assert", "evaluators"):
            merged[key] = [*as_list(record.get(key)), *as_list(value)]
        elif isinstance(value, dict) and isinstance(record.get(key), dict):
            merged[key] = value | record[key]
    return merged
