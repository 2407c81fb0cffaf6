"""Adding cases to the end of a golden file, only where that provably changes nothing else."""

import re
import tempfile
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path

from ageval.core.cases import CASE_FIELDS, Case
from ageval.core.errors import AgevalError
from ageval.datasets.files import DataFile
from ageval.datasets.golden.json_files import read_jsonl
from ageval.datasets.golden.loading import GoldenContents
from ageval.storage.files import json_line, report_write_errors

_JSONL, _YAML = (".jsonl", ".ndjson"), (".yaml", ".yml")
SUFFIXES = _JSONL + _YAML


def as_jsonl(cases: Sequence[Case]) -> str:
    return "".join(json_line(case.to_dict()) + "\n" for case in cases)


def append(
    path: Path,
    encoding: str,
    old: GoldenContents,
    new: Sequence[Case],
    read: Callable[[Path], GoldenContents],
) -> bool:
    """Whether it was safe, and so was done. `read` loads a file as the project would."""
    if path.suffix.lower() not in SUFFIXES:
        return False
    before = path.read_bytes() if path.exists() else b""
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, path.name)
        try:
            if old.cases and not _in_our_layout(DataFile(path, encoding)):
                return False
            addition = _addition(before.decode(encoding), path, old, new)
            tail = addition.encode(encoding).removeprefix("".encode(encoding))  # no second mark
            draft.write_bytes(before + tail)
            reloaded = read(draft).cases
        except (AgevalError, UnicodeError):
            return False
    if as_jsonl(reloaded) != as_jsonl([*old.cases, *new]):
        return False
    _write(path, len(before), tail)
    return True


def _in_our_layout(source: DataFile) -> bool:
    """Another tool could no longer read its own file with one of our cases in it."""
    from ageval.datasets.golden.yaml_files import read_yaml

    records = read_yaml if source.path.suffix.lower() in _YAML else read_jsonl
    return all(
        isinstance(each, dict) and each.keys() <= set(CASE_FIELDS) for _, each in records(source)
    )


def _addition(text: str, path: Path, old: GoldenContents, new: Sequence[Case]) -> str:
    lines = text.removeprefix("\ufeff").replace("\r\n", "\n").split("\n")
    added = _as_yaml(new, lines, old) if path.suffix.lower() in _YAML else as_jsonl(new)
    ending = "\r\n" if "\r\n" in text else "\n"
    return (("\n" if lines[-1] else "") + added).replace("\n", ending)


def _as_yaml(new: Sequence[Case], lines: list[str], old: GoldenContents) -> str:
    """As items of a list, indented like the last one."""
    import yaml

    upwards = reversed(lines[: old.lines[-1]] if old.lines else [])
    dashes = (re.match(r"( *)-(\s|$)", line) for line in upwards)
    indent = next((dash[1] for dash in dashes if dash), "")
    records = [case.to_dict() for case in new]
    text = yaml.safe_dump(records, allow_unicode=True, sort_keys=False, width=10_000)
    return textwrap.indent(text, indent)


def _write(path: Path, size: int, tail: bytes) -> None:
    """In place, so that links and permissions stay. A full disk leaves no half of a case."""
    with report_write_errors(path), path.open("ab", buffering=0) as file:
        if file.write(tail) != len(tail):
            file.truncate(size)
            raise OSError("the disk is full")
