"""deepeval's simulated conversations, as the fields of a case."""

from typing import Any

from ageval.core.cases import CASE_FIELDS
from ageval.core.errors import AgevalError
from ageval.datasets.golden.documents import parse_json

_TAKEN = (
    "name",
    "scenario",
    "user_description",
    "expected_outcome",
    "turns",
    "additional_metadata",
)
_RUBRIC = "The conversation as a whole reaches the outcome that the reference describes."


def is_scenario(record: dict[str, Any]) -> bool:
    return bool(record.get("scenario")) and record.keys().isdisjoint(("input", "inputs", "user"))


def scenario_fields(record: dict[str, Any]) -> dict[str, Any]:
    """The user speaks first, unless there are turns. The expected outcome is for the judge only."""
    given = {name: value for name, value in record.items() if value not in (None, "", [])}
    fields = {
        name: given[name]
        for name in given
        if name in CASE_FIELDS and name not in ("turns", "context")
    }
    fields["user"] = {"goal": given["scenario"]}
    if "user_description" in given:
        fields["user"]["persona"] = given["user_description"]
    if "name" in given:
        fields.setdefault("id", given["name"])
    if "expected_outcome" in given:
        judge = {"judge": {"rubric": _RUBRIC, "reference": given["expected_outcome"]}}
        fields["checks"] = [*fields.get("checks", ()), judge]
    if messages := _messages(given.get("turns", [])):
        fields["input"] = {"messages": messages}
    rest = {name: value for name, value in given.items() if name not in (*_TAKEN, *fields)}
    meta = given.get("additional_metadata")
    fields.setdefault("meta", rest | (meta if isinstance(meta, dict) else {}) or None)
    return fields


def _messages(turns: Any) -> list[dict[str, Any]]:
    """Up to the user's last, which the target is to answer. deepeval saves them as JSON text."""
    turns = parse_json(turns) if isinstance(turns, str) else turns
    if not (isinstance(turns, list) and all(isinstance(t, dict) and "role" in t for t in turns)):
        raise AgevalError("the turns of a scenario need a role and a content each. Mend them.")
    last = max((at for at, turn in enumerate(turns) if turn["role"] == "user"), default=-1)
    return [
        {"role": turn["role"], "content": turn.get("content", "")} for turn in turns[: last + 1]
    ]
