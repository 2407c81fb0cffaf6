"""What the stored formats share: a version number, and writes that never leave half a file."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ageval.core.errors import AgevalError

json_line = json.JSONEncoder(ensure_ascii=False).encode


@cache
def codec(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def to_data(record: Any) -> dict[str, Any]:
    kind: Any = type(record)
    data: dict[str, Any] = codec(kind).dump_python(record, mode="json", exclude_defaults=True)
    return data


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
def reading(place: object, fix: str) -> Iterator[None]:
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
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        raise AgevalError(f"Cannot write {path}: {cause}. Mend that and run again.") from error


def write_atomically(path: Path, lines: Iterable[str]) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    with writing(path):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("w", encoding="utf-8", newline="\n") as file:
                file.writelines(line + "\n" for line in lines)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
