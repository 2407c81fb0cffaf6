"""A case as a run or a baseline holds it."""

from typing import Any

from ageval.core.cases import Case
from ageval.core.values import Cell


def case_record(case: Case, fingerprint: str) -> dict[str, Any]:
    record: dict[str, Any] = {"case": case.to_dict(), "fingerprint": fingerprint}
    expected = (*case.expect.values(), *(check.get("equals") for check in case.checks))
    return record | {"cells": True} if Cell in map(type, expected) else record


def case_from(record: dict[str, Any], **more: Any) -> Case:
    """Expectations that were a table's cells match as loosely as they did."""
    fields = record["case"] | more
    if record.get("cells"):
        fields["expect"] = {key: _cell(value) for key, value in fields.get("expect", {}).items()}
        fields["checks"] = [
            {"equals": _cell(check["equals"])} if "equals" in check else check
            for check in fields.get("checks", ())
        ]
    return Case(**fields)


def _cell(value: Any) -> Any:
    return Cell(value) if isinstance(value, str) else value
