"""promptfoo's assertions as checks: a test's `assert` list, or a table's `__expected` columns."""

import re
from typing import Any

from ageval.core.diagnostics import Diagnostic, doubt, note
from ageval.core.values import TableCell, as_list, brief, canonical_json, lookup
from ageval.datasets.golden.columns import WHOLE, add_check, expect_cell, folded
from ageval.datasets.golden.source import Report

Check = tuple[str, dict[str, Any]]  # its name, and its arguments

# Columns that change what promptfoo sends, and those that change how it scores.
_AFFIXES = ("__prefix", "__suffix")
_SCORING = ("__threshold", "__provideroutput", "__config")
_TRANSFORMS = ("transform", "postprocess", "contextTransform")

# Any other word before a colon is part of the expected text, as it is to promptfoo.
_ASSERTION = re.compile(
    r"(?P<kind>(not-)?(equals|i?contains(-[a-z]+)?|starts-with|regex|is-[a-z-]+|llm-rubric"
    r"|answer-relevance|bleu|classifier|context-[a-z]+|conversation-relevance|cost|factuality"
    r"|finish-reason|g-eval|gleu|guardrails|javascript|latency|levenshtein|meteor|moderation"
    r"|model-graded-[a-z]+|perplexity(-score)?|python|rouge-n|ruby|search-rubric|similar"
    r"|tool-call-f1|trace-[a-z-]+|trajectory|webhook|word-count)|(grade|fn|eval|file)(?=:))"
    r"(\([\d.]+\))?(:(?P<value>.*))?",
    re.DOTALL,
)


_WITHOUT_VALUE: dict[str, Check] = {
    "is-json": ("json_schema", {"schema": {}}),
    "is-refusal": ("refuses", {}),
    "not-is-refusal": ("no_refusal", {}),
}


def holds_assertions(column: str) -> bool:
    return bool(re.fullmatch(r"__expected\d*", folded(column)))


def about_column(name: str) -> Diagnostic | None:
    """Return what there is to say of a column that promptfoo acts on, and no case can hold."""
    if name.startswith(_AFFIXES):
        return input_incomplete(
            f"{name!r} is not added to the input. Write it there, and remove it."
        )
    if name.startswith(_SCORING):
        text = f"{name!r} has no effect: every check must hold, on the target's own answer."
        return note("column_not_used", text)
    return None


def assertion_dropped(what: str) -> Diagnostic:
    text = f"{what} is not run. Write it under 'checks' instead, or remove it."
    return doubt("assertion_dropped", text, "unchecked")


def input_incomplete(text: str) -> Diagnostic:
    return doubt("input_incomplete", text, "unchecked")


def add_test(fields: dict[str, Any], test: dict[str, Any], report: Report) -> None:
    """Add the assertions of a test in JSON or YAML, and report what it has that no case can."""
    options = test["options"] if isinstance(test.get("options"), dict) else {}
    if any(options.get(name) for name in ("prefix", "suffix", "transformVars")):
        report(
            input_incomplete("'options' is not applied to the input. Write the result in 'vars'.")
        )
    if '"file://' in canonical_json(test.get("vars")):
        report(input_incomplete("a file:// in 'vars' is not loaded. Write its text there."))
    if test.get("assertScoringFunction"):
        report(assertion_dropped("'assertScoringFunction'"))
    is_transformed = any(options.get(name) for name in _TRANSFORMS)
    for assertion in as_list(test.get("assert")):
        _add_assertion(fields, assertion, is_transformed, report)


def add_cell(fields: dict[str, Any], key: str, text: str, report: Report) -> None:
    """Add an assertion as a table writes it, such as `contains: 14 days`."""
    found = _ASSERTION.fullmatch(text)
    kind, value = (found["kind"], (found["value"] or "").strip()) if found else ("equals", text)
    _add(fields, key, kind, (value or text) if kind == "equals" else (value or None), report)


def _add_assertion(
    fields: dict[str, Any], assertion: Any, is_transformed: bool, report: Report
) -> None:
    if not isinstance(kind := lookup(assertion, "type"), str):
        report(assertion_dropped("an item of 'assert' with no 'type'"))
    elif is_transformed or any(assertion.get(name) for name in _TRANSFORMS):
        report(assertion_dropped(f"the assertion {brief(kind)} reads a 'transform', and"))
    elif kind == "assert-set":
        for inner in as_list(assertion.get("assert")):
            _add_assertion(fields, inner, is_transformed, report)
    else:
        _add(fields, WHOLE, kind, assertion.get("value"), report)


def _add(fields: dict[str, Any], key: str, kind: str, value: Any, report: Report) -> None:
    if any(map(_is_filled_in_later, as_list(value))):
        report(assertion_dropped(f"the assertion {brief(kind)} names a variable or a file, and"))
    elif kind == "equals" and isinstance(value, dict | list):
        add_check(fields, {"equals": value})
    elif kind == "equals" and value is not None:
        expect_cell(fields, key, TableCell(_as_text(value)))
    elif check := (_WITHOUT_VALUE.get(kind) if value is None else _with_value(kind, value)):
        name, arguments = check
        add_check(fields, {name: (arguments if key == WHOLE else arguments | {"key": key}) or True})
    else:
        report(assertion_dropped(f"the assertion {brief(kind)} has no twin among the checks, and"))


def _is_filled_in_later(value: Any) -> bool:
    text = str(value)
    return bool(re.search(r"\{\{.+\}\}|^file://|^package:", text)) and not text.startswith('{"')


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else brief(value)


def _with_value(kind: str, value: Any) -> Check | None:
    if isinstance(value, dict):
        return ("json_schema", {"schema": value}) if kind == "is-json" else None
    if isinstance(value, list):
        return _with_items(kind, list(map(_as_text, value)))
    text = _as_text(value)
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
    return _with_items(kind, [each.strip() for each in text.split(",") if each.strip()])


def _with_items(kind: str, items: list[str]) -> Check | None:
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
