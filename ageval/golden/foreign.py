"""Records of pydantic-evals, deepeval, inspect-ai and LangSmith, as the fields of a case."""

import re
from collections.abc import Callable
from difflib import get_close_matches
from typing import Any, NamedTuple

from ageval.cases import FIELDS
from ageval.golden.columns import Columns, add_check, expect_whole
from ageval.golden.conversations import is_scenario, scenario_fields
from ageval.values import Cell, as_list, brief

Warn = Callable[[str], None]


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
_LAYOUTS = [(each, each.names) for each in (PYDANTIC_EVALS, LANGSMITH, DEEPEVAL, INSPECT)]
_ALSO_OURS = {"id", "input", "context"}

# What a tool would act on and no case can hold.
UNUSED = {
    "expected_tools": "'expected_tools' is not checked. Write it as a check of the tool calls.",
    "expectations": "'expectations' is not checked. Write it as a judge check.",
    "choices": "'choices' is not passed to the target. Map it with --input.",
}


def translate(
    record: dict[str, Any], warn: Warn, mapped: Columns | None = None
) -> dict[str, Any] | None:
    """The case that another tool's record describes, or None if it is in no such layout."""
    if mapped is None and is_scenario(record):
        return scenario_fields(record)
    layout = _layout_of(record)
    if layout is None:
        return None
    fields = {
        "id": record.get("id") if record.get(layout.id) is None else record[layout.id],
        "input": record[layout.input],
        "meta": record.get(layout.meta),
    }
    if mapped is None:
        _add_extras(fields, {key: record[key] for key in record if key not in layout.names})
    if not (mapped and mapped.expect) and record.get(layout.output) is not None:
        (_add_target if layout is INSPECT else expect_whole)(fields, record[layout.output])
    for name, warning in UNUSED.items():
        if record.get(name) and not (mapped and name in mapped.names):
            warn(warning)
    for evaluator in as_list(record.get("evaluators")):
        _add_evaluator(fields, evaluator, warn)
    return fields


def _layout_of(record: dict[str, Any]) -> Layout | None:
    if "expect" in record or "checks" in record or record.keys() <= _ALSO_OURS:
        return None
    for layout, names in _LAYOUTS:
        if layout.input in record and (record.keys() <= names or layout.output in record):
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
    return name in FIELDS or name in checks.names() or bool(misspelt)


def _add_target(fields: dict[str, Any], target: Any) -> None:
    """inspect-ai reads a target as text, and a list as several right answers."""
    match [each for each in as_list(target) if each != ""]:
        case []:
            pass
        case [int() | float() as number]:
            expect_whole(fields, Cell(number))
        case [answer]:
            expect_whole(fields, answer)
        case answers:
            either = "|".join(re.escape(str(each)) for each in answers)
            add_check(fields, {"regex": rf"\A(?:{either})\Z"})


def _add_evaluator(fields: dict[str, Any], evaluator: Any, warn: Warn) -> None:
    match evaluator:
        case "EqualsExpected" | {"EqualsExpected": _}:
            pass
        case {"Equals": {"value": value}} | {"Equals": value}:
            add_check(fields, {"equals": value})
        case {"Contains": {"value": str(text), "case_sensitive": False}}:
            add_check(fields, {"contains": {"text": text, "ignore_case": True}})
        case {"Contains": {"value": str(text)} | str(text)}:
            add_check(fields, {"contains": text})
        case _:
            name = next(iter(evaluator), "") if isinstance(evaluator, dict) else evaluator
            warn(f"the evaluator {brief(name)} is not run. Write it as a check.")
