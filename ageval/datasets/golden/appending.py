"""Adding cases to the end of a golden file, only where that provably changes nothing else.

The proof is a trial: a copy of the file, with the new cases at its end, must load as exactly the
old cases followed by the new ones.
"""

import re
import tempfile
import textwrap
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from ageval.core.cases import CASE_FIELDS, Case
from ageval.core.errors import AgevalError
from ageval.core.settings import SETTINGS_FILE, Project, Settings
from ageval.datasets.files import DataFile
from ageval.datasets.golden.json_files import read_jsonl
from ageval.datasets.golden.loading import GoldenContents, read_golden
from ageval.storage.files import json_line, report_write_errors

_YAML_SUFFIXES = (".yaml", ".yml")
APPENDABLE_SUFFIXES = (".jsonl", ".ndjson", *_YAML_SUFFIXES)

_YAML_ITEM = re.compile(r"(?P<indent> *)-(\s|$)")
_YAML_WIDTH = 10_000  # so that long texts are not folded


class GoldenFile:
    """A golden file to add cases to: the one that was named, or else the project's.

    It need not exist yet. The project's own file is read with the project's columns and encoding.
    """

    def __init__(self, named: Path | None, project: Project) -> None:
        project_file = project.root / project.settings.cases if project.settings.cases else None
        path = named or project_file
        if path is None:
            raise AgevalError(
                f"No golden set. Pass --cases FILE, or set `cases` in {SETTINGS_FILE}."
            )
        is_another_file = project_file is not None and project_file.resolve() != path.resolve()
        settings = Settings() if is_another_file else project.settings
        self.path = path
        self._encoding = settings.encoding
        self._read = partial(
            read_golden,
            input=settings.input,
            expect=settings.expect,
            encoding=settings.encoding,
            root=project.root,
        )
        is_blank = not path.exists() or (path.is_file() and not path.read_bytes().strip())
        self.golden = GoldenContents([], [], []) if is_blank else self._read(path)

    def append(self, cases: Sequence[Case]) -> bool:
        """Add the cases if that is safe, and return whether it was."""
        return append_cases(self.path, self._encoding, self.golden, cases, self._read)


def as_jsonl(cases: Sequence[Case]) -> str:
    return "".join(json_line(case.to_dict()) + "\n" for case in cases)


def append_cases(
    path: Path,
    encoding: str,
    old: GoldenContents,
    new: Sequence[Case],
    read: Callable[[Path], GoldenContents],
) -> bool:
    """Add the cases if that is safe, and return whether it was.

    `read` loads a file as the project would, and `old` is what it gave for this one.
    """
    if path.suffix.lower() not in APPENDABLE_SUFFIXES:
        return False
    old_bytes = path.read_bytes() if path.exists() else b""
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, path.name)
        try:
            # Another tool could no longer read its own file with one of our cases in it.
            if old.cases and not _has_only_our_fields(DataFile(path, encoding)):
                return False
            new_text = _text_to_append(old_bytes.decode(encoding), path, old, new)
            byte_order_mark = "".encode(encoding)
            new_bytes = new_text.encode(encoding).removeprefix(byte_order_mark)
            draft.write_bytes(old_bytes + new_bytes)
            reloaded = read(draft).cases
        except (AgevalError, UnicodeError):
            return False
    if as_jsonl(reloaded) != as_jsonl([*old.cases, *new]):
        return False
    _append_bytes(path, len(old_bytes), new_bytes)
    return True


def _is_yaml(path: Path) -> bool:
    return path.suffix.lower() in _YAML_SUFFIXES


def _has_only_our_fields(source: DataFile) -> bool:
    from ageval.datasets.golden.yaml_files import read_yaml

    records = read_yaml(source) if _is_yaml(source.path) else read_jsonl(source)
    fields = set(CASE_FIELDS)
    return all(isinstance(record, dict) and record.keys() <= fields for _, record in records)


def _text_to_append(old_text: str, path: Path, old: GoldenContents, new: Sequence[Case]) -> str:
    """Return the new cases in the file's format and with its line endings, on a new line."""
    lines = old_text.removeprefix("\ufeff").replace("\r\n", "\n").split("\n")
    text = _as_yaml_items(new, _last_item_indent(lines, old)) if _is_yaml(path) else as_jsonl(new)
    if lines[-1]:
        text = "\n" + text
    if "\r\n" in old_text:
        text = text.replace("\n", "\r\n")
    return text


def _last_item_indent(lines: list[str], old: GoldenContents) -> str:
    """Return the indent of the dash that begins the last case, which may be on a line above it."""
    if not old.lines:
        return ""
    for line in reversed(lines[: old.lines[-1]]):
        if item := _YAML_ITEM.match(line):
            return item["indent"]
    return ""


def _as_yaml_items(cases: Sequence[Case], indent: str) -> str:
    import yaml

    records = [case.to_dict() for case in cases]
    text = yaml.safe_dump(records, allow_unicode=True, sort_keys=False, width=_YAML_WIDTH)
    return textwrap.indent(text, indent)


def _append_bytes(path: Path, old_size: int, data: bytes) -> None:
    """Append in place, so that links and permissions stay. A full disk leaves no half of a case."""
    with report_write_errors(path), path.open("ab", buffering=0) as file:
        if file.write(data) != len(data):
            file.truncate(old_size)
            raise OSError("the disk is full")
