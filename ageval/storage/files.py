"""What the stored formats share: a version number, and writes that never leave half a file."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ageval.core.cases import Case
from ageval.core.errors import AgevalError
from ageval.core.values import TableCell

json_line = json.JSONEncoder(ensure_ascii=False).encode


def check_format(data: Any, newest: int, place: object) -> None:
    version = data.get("format") if isinstance(data, dict) else None
    if not isinstance(version, int):
        raise AgevalError(f'{place} was not written by ageval: it starts with no "format".')
    if version > newest:
        raise AgevalError(
            f"{place} has format {version}, which is newer than this ageval reads ({newest}). "
            "Upgrade ageval."
        )


@contextmanager
def report_damage(place: object, fix: str) -> Iterator[None]:
    """Report what cannot be read as damage, with the place."""
    try:
        yield
    except AgevalError:
        raise
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc']))} {first['msg']}".strip()
        raise AgevalError(f"{place} is damaged ({cause}). {fix}") from error
    except (ValueError, KeyError, TypeError, AttributeError, OSError, RecursionError) as error:
        raise AgevalError(f"{place} is damaged ({error}). {fix}") from error


@contextmanager
def report_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        raise AgevalError(f"Cannot write {path}: {cause}. Mend that and run again.") from error


def write_atomically(path: Path, lines: Iterable[str]) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    with report_write_errors(path):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("w", encoding="utf-8", newline="\n") as file:
                file.writelines(line + "\n" for line in lines)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def case_record(case: Case, fingerprint: str) -> dict[str, Any]:
    record: dict[str, Any] = {"case": case.to_dict(), "fingerprint": fingerprint}
    expected = (*case.expect.values(), *(check.get("equals") for check in case.checks))
    return record | {"cells": True} if TableCell in map(type, expected) else record


def case_from_record(record: dict[str, Any], **more: Any) -> Case:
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
    return TableCell(value) if isinstance(value, str) else value
