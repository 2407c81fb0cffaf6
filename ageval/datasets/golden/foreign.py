"""Records of pydantic-evals, deepeval, inspect-ai, LangSmith and promptfoo, as a case's fields.

Whatever such a record asserts becomes a check, or else a doubt. Nothing is dropped in silence.
"""

import re
from collections.abc import Collection
from difflib import get_close_matches
from typing import Any, NamedTuple

from ageval.core.cases import CASE_FIELDS
from ageval.core.values import TableCell, as_list, brief, canonical_json, lookup
from ageval.datasets.golden import promptfoo
from ageval.datasets.golden.columns import WHOLE, Columns, add_check, expect_whole
from ageval.datasets.golden.conversations import is_scenario, scenario_fields
from ageval.datasets.golden.promptfoo import assertion_dropped, input_incomplete
from ageval.datasets.golden.source import Report


class Layout(NamedTuple):
    """The names that a tool gives to the parts of a record."""

    id: str
    input: str
    output: str
    meta: str
    others: str

    @property
    def names(self) -> set[str]:
        return {self.id, self.input, self.output, self.meta, *self.others.split()}


PYDANTIC_EVALS = Layout("name", "inputs", "expected_output", "metadata", "evaluators")
LANGSMITH = Layout(
    "id",
    "inputs",
    "outputs",
    "metadata",
    "dataset_id created_at modified_at source_run_id attachments attachment_urls name split runs",
)
DEEPEVAL = Layout(
    "name",
    "input",
    "expected_output",
    "additional_metadata",
    "actual_output retrieval_context context comments source_file tools_called expected_tools "
    "token_cost input_token_count output_token_count custom_column_key_values expectations id",
)
INSPECT = Layout(
    "id", "input", "target", "metadata", "choices description sandbox files setup checkpoint"
)
PROMPTFOO = Layout(
    "id",
    "vars",
    "assert",
    "metadata",
    "description options threshold provider providers prompts providerOutput assertScoringFunction",
)
_LAYOUTS = [
    (each, each.names) for each in (PYDANTIC_EVALS, LANGSMITH, DEEPEVAL, INSPECT, PROMPTFOO)
]
_OURS = frozenset(CASE_FIELDS)

# The fields that `add_assertions` reads, and those of them that no check can stand for.
_UNTRANSLATED = ("expectations", "expected_outcome", "reference_outputs")
ASSERTING = ("assert", "evaluators", "expected_tools", *_UNTRANSLATED)
CHOICES_DROPPED = input_incomplete("'choices' is not passed to the target. Map it with --input.")


def translate(
    record: dict[str, Any], report: Report, mapped: Columns | None = None
) -> dict[str, Any] | None:
    """Return the case that another tool's record describes, or None if it is in no such layout."""
    taken = mapped.names if mapped else ()
    if mapped is None and is_scenario(record):
        fields = scenario_fields(record)
        add_assertions(fields, record, report, taken=["expected_outcome"])
        return fields
    layout = _layout_of(record)
    if layout is None:
        return None
    fields = {
        "id": record.get("id") if record.get(layout.id) is None else record[layout.id],
        "input": record[layout.input],
        "meta": record.get(layout.meta),
    }
    if mapped is None:
        extras = record.keys() - layout.names - set(ASSERTING)
        _add_extras(fields, {key: record[key] for key in record if key in extras})
    else:
        fields = mapped.own_fields(record) | fields
    is_replaced = layout is PROMPTFOO or (mapped and mapped.expect)
    if not is_replaced and record.get(layout.output) is not None:
        (_add_target if layout is INSPECT else expect_whole)(fields, record[layout.output])
    if record.get("choices") and not any(name.startswith("choices") for name in taken):
        report(CHOICES_DROPPED)
    add_assertions(fields, record, report, taken)
    return fields


def add_assertions(
    fields: dict[str, Any], record: dict[str, Any], report: Report, taken: Collection[str] = ()
) -> None:
    """Add what a record of any layout asserts beside its expected output.

    The `taken` fields are in the case already.
    """
    given = {name: value for name, value in record.items() if value and name not in taken}
    for name, value in given.items():
        if name in _UNTRANSLATED:
            report(assertion_dropped(repr(name)))
        elif name.startswith("__") and promptfoo.holds_assertions(name):
            promptfoo.add_cell(fields, WHOLE, str(value), report)
    for evaluator in as_list(given.get("evaluators")):
        _add_evaluator(fields, evaluator, record.get(PYDANTIC_EVALS.output), report)
    if "expected_tools" in given:
        _add_expected_tools(fields, given["expected_tools"], report)
    if "assert" in given:
        promptfoo.add_test(fields, record, report)


def _layout_of(record: dict[str, Any]) -> Layout | None:
    if "expect" in record or record.keys() <= _OURS:
        return None
    for layout, names in _LAYOUTS:
        # Checks may be added to a record that could not be one of ours with a misspelt field.
        keys = record.keys() if layout.input in _OURS else record.keys() - {"checks"}
        if layout.input in record and (keys <= names or layout.output in record):
            return layout
    return None


def _add_extras(fields: dict[str, Any], extras: dict[str, Any]) -> None:
    """Fields beyond the tool's own go to `meta`, unless they seem to be meant for us."""
    ours = {name: value for name, value in extras.items() if _is_for_us(name, value)}
    fields.update(ours)  # where a misspelt one is refused, as in any case
    if rest := {name: value for name, value in extras.items() if name not in ours}:
        meta = fields["meta"] or {}
        fields["meta"] = rest | (meta if isinstance(meta, dict) else {"metadata": meta})


def _is_for_us(name: str, value: Any) -> bool:
    from ageval import checks

    if name in ("context", "meta"):  # other tools keep a passage of text in `context`
        return name == "context" and isinstance(value, dict)
    expectations = ["expect", "checks", *(layout.output for layout, _ in _LAYOUTS)]
    misspelt = get_close_matches(name.lower(), expectations, cutoff=0.8)
    return name in CASE_FIELDS or name in checks.names() or bool(misspelt)


def _add_target(fields: dict[str, Any], target: Any) -> None:
    """inspect-ai reads a target as text, and a list as several right answers."""
    match [each for each in as_list(target) if each != ""]:
        case []:
            pass
        case [int() | float() as number]:
            expect_whole(fields, TableCell(number))
        case [answer]:
            expect_whole(fields, answer)
        case answers:
            either = "|".join(re.escape(str(each)) for each in answers)
            add_check(fields, {"regex": rf"\A(?:{either})\Z"})


def _add_expected_tools(fields: dict[str, Any], tools: Any, report: Report) -> None:
    """deepeval wants each of them called, in any order, and allows others."""
    calls = []
    for tool in as_list(tools):
        if not isinstance(name := lookup(tool, "name"), str):
            report(assertion_dropped("an item of 'expected_tools' with no 'name'"))
        elif arguments := tool.get("input_parameters") or tool.get("inputParameters"):
            calls.append({"name": name, "args": arguments})
        else:
            calls.append({"name": name})
    if calls:
        add_check(fields, {"tools": {"calls": calls, "match": "superset"}})


def _add_evaluator(fields: dict[str, Any], evaluator: Any, expected: Any, report: Report) -> None:
    match evaluator:
        case "EqualsExpected" | {"EqualsExpected": _}:
            pass
        case {"Equals": {"value": value}} | {"Equals": value}:
            add_check(fields, {"equals": value})
        case {"Contains": {"value": str(text), "case_sensitive": False}}:
            add_check(fields, {"contains": {"text": text, "ignore_case": True}})
        case {"Contains": {"value": str(text)} | str(text)}:
            add_check(fields, {"contains": text})
        case {"LLMJudge": {"rubric": str(rubric), "include_expected_output": True}} if expected:
            reference = expected if isinstance(expected, str) else canonical_json(expected)
            add_check(fields, {"judge": {"rubric": rubric, "reference": reference}})
        case {"LLMJudge": {"rubric": str(rubric)} | str(rubric)}:
            add_check(fields, {"judge": {"rubric": rubric}})
        case _:
            name = next(iter(evaluator), "") if isinstance(evaluator, dict) else evaluator
            report(assertion_dropped(f"the evaluator {brief(name)}"))
