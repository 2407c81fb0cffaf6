"""Translating records of pydantic-evals, deepeval, inspect-ai, LangSmith and promptfoo to cases.

Whatever such a record asserts becomes a check, or else a doubt. Nothing is dropped in silence.
The functions here fill `fields`, the keyword arguments of the `Case` that is being read.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from typing import Any

from ageval.core.cases import CASE_FIELDS
from ageval.core.diagnostics import Diagnostic, doubt, note
from ageval.core.errors import AgevalError
from ageval.core.values import TableCell, as_list, brief, canonical_json, lookup
from ageval.datasets.files import ReportDiagnostic
from ageval.datasets.golden.columns import (
    WHOLE,
    ColumnMapping,
    add_check,
    expect_cell,
    expect_whole,
    normalize_name,
)
from ageval.datasets.golden.json_files import parse_json


@dataclass(frozen=True)
class RecordLayout:
    """The names that a tool gives to the parts of a record."""

    id: str
    input: str
    output: str
    meta: str
    others: list[str]

    @cached_property
    def names(self) -> set[str]:
        return {self.id, self.input, self.output, self.meta, *self.others}


PYDANTIC_EVALS = RecordLayout("name", "inputs", "expected_output", "metadata", ["evaluators"])
LANGSMITH = RecordLayout(
    id="id",
    input="inputs",
    output="outputs",
    meta="metadata",
    others=[
        "dataset_id", "created_at", "modified_at", "source_run_id", "attachments",
        "attachment_urls", "name", "split", "runs",
    ],
)  # fmt: skip
DEEPEVAL = RecordLayout(
    id="name",
    input="input",
    output="expected_output",
    meta="additional_metadata",
    others=[
        "actual_output", "retrieval_context", "context", "comments", "source_file", "tools_called",
        "expected_tools", "token_cost", "input_token_count", "output_token_count",
        "custom_column_key_values", "expectations", "id",
    ],
)  # fmt: skip
INSPECT = RecordLayout(
    id="id",
    input="input",
    output="target",
    meta="metadata",
    others=["choices", "description", "sandbox", "files", "setup", "checkpoint"],
)
PROMPTFOO = RecordLayout(
    id="id",
    input="vars",
    output="assert",
    meta="metadata",
    others=[
        "description", "options", "threshold", "provider", "providers", "prompts",
        "providerOutput", "assertScoringFunction",
    ],
)  # fmt: skip
_LAYOUTS = (PYDANTIC_EVALS, LANGSMITH, DEEPEVAL, INSPECT, PROMPTFOO)
_KNOWN_FIELDS = frozenset(CASE_FIELDS)

# The fields that `add_assertions` reads. No check can stand for the untranslatable ones.
_UNTRANSLATABLE_FIELDS = ("expectations", "expected_outcome", "reference_outputs")
ASSERTION_FIELDS = ("assert", "evaluators", "expected_tools", *_UNTRANSLATABLE_FIELDS)


def _assertion_dropped(subject: str) -> Diagnostic:
    text = f"{subject} is not run. Write it under 'checks' instead, or remove it."
    return doubt("assertion_dropped", text, "unchecked")


def _input_incomplete(text: str) -> Diagnostic:
    return doubt("input_incomplete", text, "unchecked")


CHOICES_DROPPED = _input_incomplete("'choices' is not passed to the target. Map it with --input.")


def translate_record(
    record: dict[str, Any], report: ReportDiagnostic, mapping: ColumnMapping | None = None
) -> dict[str, Any] | None:
    """Return the fields of the case that another tool's record describes, or None if it is none.

    `mapping` holds the user's flags, if there are any. The caller applies them to the result.
    """
    if mapping is None and _is_scenario(record):
        fields = _translate_scenario(record)
        add_assertions(fields, record, report, handled=["expected_outcome"])
        return fields
    layout = _detect_layout(record)
    if layout is None:
        return None
    case_id = record.get(layout.id)
    if case_id is None:
        case_id = record.get("id")
    fields = {"id": case_id, "input": record[layout.input], "meta": record.get(layout.meta)}
    if mapping is None:
        known = layout.names.union(ASSERTION_FIELDS)
        _add_extra_fields(fields, {key: record[key] for key in record if key not in known})
    else:
        fields = mapping.standard_fields(record) | fields

    expected = record.get(layout.output)
    is_overridden = mapping is not None and bool(mapping.expect)
    if expected is not None and not is_overridden:
        if layout is INSPECT:
            _add_inspect_target(fields, expected)
        elif layout is not PROMPTFOO:  # whose `assert` is read with the other assertions
            expect_whole(fields, expected)
    mapped_names = mapping.names if mapping else []
    if record.get("choices") and not any(name.startswith("choices") for name in mapped_names):
        report(CHOICES_DROPPED)
    add_assertions(fields, record, report, handled=mapped_names)
    return fields


def add_assertions(
    fields: dict[str, Any],
    record: dict[str, Any],
    report: ReportDiagnostic,
    handled: Collection[str] = (),
) -> None:
    """Add what a record of any layout asserts beside its expected output.

    The `handled` fields of the record are in the case already.
    """
    given = {name: value for name, value in record.items() if value and name not in handled}
    for name, value in given.items():
        if name in _UNTRANSLATABLE_FIELDS:
            report(_assertion_dropped(repr(name)))
        elif name.startswith("__") and is_promptfoo_assertion_column(name):
            add_promptfoo_cell(fields, WHOLE, str(value), report)
    for evaluator in as_list(given.get("evaluators")):
        _add_pydantic_evaluator(fields, evaluator, record.get(PYDANTIC_EVALS.output), report)
    if "expected_tools" in given:
        _add_deepeval_tools(fields, given["expected_tools"], report)
    if "assert" in given:
        _add_promptfoo_test(fields, record, report)


def _detect_layout(record: dict[str, Any]) -> RecordLayout | None:
    if "expect" in record or record.keys() <= _KNOWN_FIELDS:
        return None
    for layout in _LAYOUTS:
        if layout.input not in record:
            continue
        keys = set(record)
        # Checks may be added to a record that could not be one of ours with a misspelt field.
        if layout.input not in _KNOWN_FIELDS:
            keys.discard("checks")
        if keys <= layout.names or layout.output in record:
            return layout
    return None


def _add_extra_fields(fields: dict[str, Any], extras: dict[str, Any]) -> None:
    """Put fields beyond the tool's own under `meta`, unless they seem to be meant for ageval."""
    for_meta = {}
    for name, value in extras.items():
        if _is_meant_for_ageval(name, value):
            fields[name] = value  # where a misspelt one is rejected, as in any case
        else:
            for_meta[name] = value
    if for_meta:
        meta = fields["meta"] or {}
        if not isinstance(meta, dict):
            meta = {"metadata": meta}
        fields["meta"] = for_meta | meta


def _is_meant_for_ageval(name: str, value: Any) -> bool:
    from ageval import checks

    if name == "meta":
        return False
    if name == "context":  # other tools keep a passage of text there
        return isinstance(value, dict)
    if name in CASE_FIELDS or name in checks.names():
        return True
    expectation_fields = ["expect", "checks", *(layout.output for layout in _LAYOUTS)]
    return bool(get_close_matches(name.lower(), expectation_fields, cutoff=0.8))


# inspect-ai and pydantic-evals


def _add_inspect_target(fields: dict[str, Any], target: Any) -> None:
    """Expect a target, which inspect-ai reads as text, or as several right answers if a list."""
    answers = [answer for answer in as_list(target) if answer != ""]
    if len(answers) > 1:
        alternatives = "|".join(re.escape(str(answer)) for answer in answers)
        add_check(fields, {"regex": rf"\A(?:{alternatives})\Z"})
    elif answers and isinstance(answers[0], int | float):
        expect_whole(fields, TableCell(answers[0]))
    elif answers:
        expect_whole(fields, answers[0])


def _add_pydantic_evaluator(
    fields: dict[str, Any], evaluator: Any, expected: Any, report: ReportDiagnostic
) -> None:
    match evaluator:
        case "EqualsExpected" | {"EqualsExpected": _}:
            pass  # every case does that with its expected output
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
            report(_assertion_dropped(f"the evaluator {brief(name)}"))


# deepeval

_SCENARIO_FIELDS = (
    "name",
    "scenario",
    "user_description",
    "expected_outcome",
    "turns",
    "additional_metadata",
)
_OUTCOME_RUBRIC = "The conversation as a whole reaches the outcome that the reference describes."


def _add_deepeval_tools(fields: dict[str, Any], tools: Any, report: ReportDiagnostic) -> None:
    """Expect each of the tools to be called, in any order and among others, as deepeval does."""
    calls = []
    for tool in as_list(tools):
        name = lookup(tool, "name")
        if not isinstance(name, str):
            report(_assertion_dropped("an item of 'expected_tools' with no 'name'"))
        elif arguments := tool.get("input_parameters") or tool.get("inputParameters"):
            calls.append({"name": name, "args": arguments})
        else:
            calls.append({"name": name})
    if calls:
        add_check(fields, {"tools": {"calls": calls, "match": "superset"}})


def _is_scenario(record: dict[str, Any]) -> bool:
    """Return whether a record is one of deepeval's simulated conversations."""
    return bool(record.get("scenario")) and record.keys().isdisjoint(("input", "inputs", "user"))


def _translate_scenario(record: dict[str, Any]) -> dict[str, Any]:
    """Return a case with a simulated user, who speaks first unless the record has turns.

    Only the judge is told the expected outcome.
    """
    given = {name: value for name, value in record.items() if value not in (None, "", [])}
    same_meaning = _KNOWN_FIELDS - {"turns", "context"}
    fields = {name: value for name, value in given.items() if name in same_meaning}
    fields["user"] = {"goal": given["scenario"]}
    if "user_description" in given:
        fields["user"]["persona"] = given["user_description"]
    if "name" in given:
        fields.setdefault("id", given["name"])
    if "expected_outcome" in given:
        judge = {"judge": {"rubric": _OUTCOME_RUBRIC, "reference": given["expected_outcome"]}}
        fields["checks"] = [*fields.get("checks", ()), judge]
    if messages := _scenario_messages(given.get("turns", [])):
        fields["input"] = {"messages": messages}
    used = {*_SCENARIO_FIELDS, *fields}
    meta = {name: value for name, value in given.items() if name not in used}
    if isinstance(given.get("additional_metadata"), dict):
        meta |= given["additional_metadata"]
    fields.setdefault("meta", meta or None)
    return fields


def _scenario_messages(turns: Any) -> list[dict[str, Any]]:
    """Return the messages up to the user's last, which the target is to answer."""
    if isinstance(turns, str):  # deepeval saves them as JSON text
        turns = parse_json(turns)
    if not isinstance(turns, list) or not all(
        isinstance(turn, dict) and "role" in turn for turn in turns
    ):
        raise AgevalError("the turns of a scenario need a role and a content each. Fix them.")
    messages = [{"role": turn["role"], "content": turn.get("content", "")} for turn in turns]
    while messages and messages[-1]["role"] != "user":
        messages.pop()
    return messages


# promptfoo: a test's `assert` list, or a table's `__expected` columns

_CheckSpec = tuple[str, dict[str, Any]]  # a check's name, and its arguments

_INPUT_COLUMNS = ("__prefix", "__suffix")  # these change what promptfoo sends
_SCORING_COLUMNS = ("__threshold", "__provideroutput", "__config")  # and these how it scores
_TRANSFORM_OPTIONS = ("transform", "postprocess", "contextTransform")

# Any other word before a colon is part of the expected text, as it is to promptfoo.
_ASSERTION_CELL = re.compile(
    r"(?P<kind>(not-)?(equals|i?contains(-[a-z]+)?|starts-with|regex|is-[a-z-]+|llm-rubric"
    r"|answer-relevance|bleu|classifier|context-[a-z]+|conversation-relevance|cost|factuality"
    r"|finish-reason|g-eval|gleu|guardrails|javascript|latency|levenshtein|meteor|moderation"
    r"|model-graded-[a-z]+|perplexity(-score)?|python|rouge-n|ruby|search-rubric|similar"
    r"|tool-call-f1|trace-[a-z-]+|trajectory|webhook|word-count)|(grade|fn|eval|file)(?=:))"
    r"(\([\d.]+\))?(:(?P<value>.*))?",
    re.DOTALL,
)
_CHECKS_WITHOUT_VALUE: dict[str, _CheckSpec] = {
    "is-json": ("json_schema", {"schema": {}}),
    "is-refusal": ("refuses", {}),
    "not-is-refusal": ("no_refusal", {}),
}


def is_promptfoo_assertion_column(name: str) -> bool:
    return bool(re.fullmatch(r"__expected\d*", normalize_name(name)))


def diagnose_promptfoo_column(name: str) -> Diagnostic | None:
    """Return what there is to say of a column that promptfoo acts on, and no case can hold."""
    if name.startswith(_INPUT_COLUMNS):
        text = f"{name!r} is not added to the input. Write it there, and remove it."
        return _input_incomplete(text)
    if name.startswith(_SCORING_COLUMNS):
        text = f"{name!r} has no effect: every check must hold, on the target's own answer."
        return note("column_not_used", text)
    return None


def add_promptfoo_cell(
    fields: dict[str, Any], key: str, text: str, report: ReportDiagnostic
) -> None:
    """Add an assertion as a table writes it, such as `contains: 14 days`, on the given key."""
    match = _ASSERTION_CELL.fullmatch(text)
    if match is None:
        _add_promptfoo_check(fields, key, "equals", text, report)
        return
    value = (match["value"] or "").strip() or None
    if value is None and match["kind"] == "equals":  # the word itself is the expected text
        value = text
    _add_promptfoo_check(fields, key, match["kind"], value, report)


def _add_promptfoo_test(
    fields: dict[str, Any], test: dict[str, Any], report: ReportDiagnostic
) -> None:
    """Add the assertions of a test in JSON or YAML, and report what it has that no case can."""
    options = test["options"] if isinstance(test.get("options"), dict) else {}
    if any(options.get(name) for name in ("prefix", "suffix", "transformVars")):
        text = "'options' is not applied to the input. Write the result in 'vars'."
        report(_input_incomplete(text))
    if '"file://' in canonical_json(test.get("vars")):
        report(_input_incomplete("a file:// in 'vars' is not loaded. Write its text there."))
    if test.get("assertScoringFunction"):
        report(_assertion_dropped("'assertScoringFunction'"))
    is_transformed = any(options.get(name) for name in _TRANSFORM_OPTIONS)
    for assertion in as_list(test.get("assert")):
        _add_promptfoo_assertion(fields, assertion, is_transformed, report)


def _add_promptfoo_assertion(
    fields: dict[str, Any], assertion: Any, is_transformed: bool, report: ReportDiagnostic
) -> None:
    kind = lookup(assertion, "type")
    if not isinstance(kind, str):
        report(_assertion_dropped("an item of 'assert' with no 'type'"))
    elif is_transformed or any(assertion.get(name) for name in _TRANSFORM_OPTIONS):
        report(_assertion_dropped(f"the assertion {brief(kind)} reads a 'transform', and"))
    elif kind == "assert-set":
        for inner in as_list(assertion.get("assert")):
            _add_promptfoo_assertion(fields, inner, is_transformed, report)
    else:
        _add_promptfoo_check(fields, WHOLE, kind, assertion.get("value"), report)


def _add_promptfoo_check(
    fields: dict[str, Any], key: str, kind: str, value: Any, report: ReportDiagnostic
) -> None:
    """Add the check that stands for one assertion, or report that there is none."""
    if any(map(_is_template, as_list(value))):
        report(_assertion_dropped(f"the assertion {brief(kind)} names a variable or a file, and"))
    elif kind == "equals" and isinstance(value, dict | list):
        add_check(fields, {"equals": value})
    elif kind == "equals" and value is not None:
        expect_cell(fields, key, TableCell(_as_text(value)))
    elif check := _translate_assertion(kind, value):
        name, arguments = check
        if key != WHOLE:
            arguments = arguments | {"key": key}
        add_check(fields, {name: arguments or True})
    else:
        report(_assertion_dropped(f"the assertion {brief(kind)} has no equivalent check, and"))


def _is_template(value: Any) -> bool:
    """Return whether promptfoo would replace the value with a variable, a file or code."""
    text = str(value)
    return bool(re.search(r"\{\{.+\}\}|^file://|^package:", text)) and not text.startswith('{"')


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else brief(value)


def _translate_assertion(kind: str, value: Any) -> _CheckSpec | None:
    if value is None:
        return _CHECKS_WITHOUT_VALUE.get(kind)
    if isinstance(value, dict):
        return ("json_schema", {"schema": value}) if kind == "is-json" else None
    if isinstance(value, list):
        return _translate_list_assertion(kind, [_as_text(item) for item in value])
    return _translate_text_assertion(kind, _as_text(value))


def _translate_text_assertion(kind: str, text: str) -> _CheckSpec | None:
    match kind.replace("icontains", "contains"):
        case "contains":
            return "contains", {"text": text, **_case_option(kind)}
        case "not-contains":
            return "not_contains", {"text": text, **_case_option(kind)}
        case "starts-with":
            return "regex", {"pattern": rf"\A{re.escape(text)}"}
        case "regex":
            return "regex", {"pattern": text}
        case "llm-rubric" | "grade":
            return "judge", {"rubric": text}
    items = [item.strip() for item in text.split(",") if item.strip()]
    return _translate_list_assertion(kind, items)


def _translate_list_assertion(kind: str, items: list[str]) -> _CheckSpec | None:
    match kind.replace("icontains", "contains"):
        case "contains-all":
            return "contains", {"text": items, **_case_option(kind)}
        case "not-contains-any":
            return "not_contains", {"text": items, **_case_option(kind)}
        case "contains-any":
            flags = "(?i)" if _case_option(kind) else ""
            return "regex", {"pattern": flags + "|".join(map(re.escape, items))}
    return None


def _case_option(kind: str) -> dict[str, bool]:
    return {"ignore_case": True} if "icontains" in kind else {}
