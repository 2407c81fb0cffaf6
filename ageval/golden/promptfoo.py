"""promptfoo's CSV files: the assertions in their `__expected` columns, as checks."""

import re
from typing import Any

from ageval.errors import AgevalError
from ageval.golden.columns import folded
from ageval.values import Cell, brief

# Columns that change what promptfoo sends or how it scores, and that no case can hold.
UNUSED = ("__prefix", "__suffix", "__threshold", "__provideroutput", "__config")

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


class NoTwin(AgevalError):
    """An assertion that no check can stand for."""


def holds_assertions(column: str) -> bool:
    return bool(re.fullmatch(r"__expected\d*", folded(column)))


def expectation(text: str) -> Cell | tuple[str, dict[str, Any]]:
    """The value that the answer must equal, or else a check's name and arguments."""
    found = _ASSERTION.fullmatch(text)
    kind, value = (found["kind"], (found["value"] or "").strip()) if found else ("equals", text)
    if re.search(r"\{\{.+\}\}|^file://", value) and not value.startswith('{"'):
        raise NoTwin(f"{brief(text, 40)} names a variable or a file, and is not run. Spell it out.")
    if kind == "equals":
        return Cell(value or text)
    if twin := (_with_value(kind, value) if value else _BARE.get(kind)):
        return twin
    raise NoTwin(f"the assertion {kind} has no twin among the checks, and is not run. Write one.")


_BARE: dict[str, tuple[str, dict[str, Any]]] = {
    "is-json": ("json_schema", {"schema": {}}),
    "is-refusal": ("refuses", {}),
    "not-is-refusal": ("no_refusal", {}),
}


def _with_value(kind: str, value: str) -> tuple[str, dict[str, Any]] | None:
    items = [each.strip() for each in value.split(",") if each.strip()]
    case = {"ignore_case": True} if "icontains" in kind else {}
    match kind.replace("icontains", "contains"):
        case "contains":
            return "contains", {"text": value, **case}
        case "contains-all":
            return "contains", {"text": items, **case}
        case "contains-any":
            return "regex", {"pattern": ("(?i)" if case else "") + "|".join(map(re.escape, items))}
        case "not-contains":
            return "not_contains", {"text": value, **case}
        case "not-contains-any":
            return "not_contains", {"text": items, **case}
        case "starts-with":
            return "regex", {"pattern": rf"\A{re.escape(value)}"}
        case "regex":
            return "regex", {"pattern": value}
        case "llm-rubric" | "grade":
            return "judge", {"rubric": value}
    return None
