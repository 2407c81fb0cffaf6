"""Opening the files that users hand in: golden sets, labels, logs and traces.

All of them are decoded by `open_text`, as UTF-8 unless `--encoding` names another encoding. The
encoding is never guessed. `DataFile` collects what is wrong with a file, line by line, and
`detect_kind` tells what a file holds, so that a command can refuse one that is meant for another.
"""

import io
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from enum import Enum
from operator import itemgetter
from pathlib import Path
from typing import NoReturn, TextIO

from ageval.core.diagnostics import Diagnostic
from ageval.core.errors import AgevalError, suggest
from ageval.core.text import join_shortened

# How much a file may hold. docs/reference/golden-sets.md states each limit.
MB = 1024 * 1024
MAX_FILE_BYTES = 256 * MB
MAX_LINE_CHARACTERS = 8 * MB
MAX_NESTING = 50

BYTE_ORDER_MARK = "\ufeff"
WHOLE_FILE = 0  # in place of a line number

_LINES_SHOWN = 10
_REPEATS_SHOWN = 100
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")  # as the error handler "surrogateescape" keeps one

ReportDiagnostic = Callable[[Diagnostic], None]  # for the line that is being read


@contextmanager
def open_text(path: Path, encoding: str, errors: str = "strict") -> Iterator[TextIO]:
    """Open a user's file as text, positioned after any byte-order mark.

    A `UnicodeError` in the block becomes an error that names the line and `--encoding`.
    """
    try:
        file = path.open(encoding=encoding, errors=errors)
    except LookupError:
        raise AgevalError(
            f"--encoding {encoding} names no text encoding. "
            "Use a name such as utf-8, utf-16, cp1252 or cp949."
        ) from None
    try:
        with file:
            start = file.read(4)
            if "\0" in start:  # UTF-16 can pass for UTF-8 that is full of zeros
                raise UnicodeError
            file.seek(0)
            if start.startswith(BYTE_ORDER_MARK):
                file.read(1)
            yield file
    except UnicodeError:
        location = format_location(path, [_first_undecodable_line(path, encoding)])
        raise AgevalError(
            f"{location}: the text is not {encoding.upper()}. Save the file as UTF-8, or name its "
            "encoding with --encoding (such as cp1252, cp949 or utf-16)."
        ) from None


def _first_undecodable_line(path: Path, encoding: str) -> int:
    """Return the line to name in the error, which is 1 if no single line is at fault."""
    with suppress(UnicodeError), path.open(encoding=encoding, errors="surrogateescape") as file:
        for number, line in enumerate(file, 1):
            if _UNDECODED_BYTE.search(line):
                return number
    return 1


@contextmanager
def _explain_os_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = error.strerror or error
        raise AgevalError(f"{path} cannot be read: {reason}. Check the path.") from None


def _require_file(path: Path) -> None:
    """Raise unless the path is a file, suggesting a neighbour with the same stem or suffix."""
    if not path.exists():
        neighbours = [other for other in path.parent.glob("*.*") if other.is_file()]
        similar = [other.name for other in neighbours if other.stem == path.stem]
        if not similar:
            similar = [other.name for other in neighbours if other.suffix == path.suffix]
        fix = suggest(path.name, similar) or "Check the path."
        raise AgevalError(f"There is no file {path}. {fix}")
    if not path.is_file():
        raise AgevalError(f"{path} is not a file. Name one file.")


class _StopReading(Exception):
    """Raised by `DataFile.give_up` to leave the `reading` block."""


class DataFile:
    """A file that is being read, with the problems and diagnostics found on its lines.

    Readers add a problem and go on, so that `raise_problems` can list all of them in one error.
    A `draft` is read in place of the file, to try a text out before it is written.
    """

    def __init__(self, path: Path, encoding: str, draft: str | None = None) -> None:
        self.path = path
        self._draft = draft
        self._encoding = encoding
        self._problems: dict[str, list[int]] = {}
        self._diagnostics: dict[Diagnostic, list[int]] = {}

    def add_problem(self, line: int, message: str) -> None:
        self._problems.setdefault(message, []).append(line)

    def report(self, line: int, diagnostic: Diagnostic) -> None:
        """Record a note or a doubt, which does not make the file invalid."""
        self._diagnostics.setdefault(diagnostic, []).append(line)

    def give_up(self, line: int, message: str) -> NoReturn:
        """Add a problem that makes the rest unreadable, and leave the `reading` block."""
        self.add_problem(line, message)
        raise _StopReading

    def diagnostics(self) -> list[Diagnostic]:
        """Return each diagnostic once, with all of its lines in front of its text."""
        return [
            replace(diagnostic, text=f"{format_location(self.path, lines)}: {diagnostic.text}")
            for diagnostic, lines in self._diagnostics.items()
        ]

    def warnings(self) -> list[str]:
        """Return the texts of the diagnostics."""
        return [diagnostic.text for diagnostic in self.diagnostics()]

    def raise_problems(self) -> None:
        """Raise one error that lists every problem in the order of the lines, if there is any."""
        messages = []
        for text, found_on in self._problems.items():
            lines = sorted(set(found_on))
            if len(lines) > _REPEATS_SHOWN:  # said once, so that it buries no other problem
                messages.append((lines[0], f"{self.path}, lines {_format_ranges(lines)}: {text}"))
            else:
                for line in lines:
                    messages.append((line, f"{format_location(self.path, [line])}: {text}"))
        if messages:
            messages.sort(key=itemgetter(0))
            raise AgevalError("\n".join(text for _, text in messages))

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Check that the file can be read, and run the block that reads it until it gives up."""
        with _explain_os_errors(self.path), suppress(_StopReading):
            if self._size() > MAX_FILE_BYTES:
                size = MAX_FILE_BYTES // MB
                raise AgevalError(f"{self.path} is over the limit of {size} MB. Split it.")
            yield

    def _size(self) -> int:
        if self._draft is not None:
            return len(self._draft.encode(self._encoding))
        _require_file(self.path)
        return self.path.stat().st_size

    def _open(self) -> AbstractContextManager[TextIO]:
        if self._draft is not None:
            return io.StringIO(self._draft.removeprefix(BYTE_ORDER_MARK), newline=None)
        return open_text(self.path, self._encoding)

    def lines(self) -> Iterator[str]:
        """Yield the text line by line, with every kind of line ending as a line feed."""
        with self._open() as file:
            number = 1
            while line := file.readline(MAX_LINE_CHARACTERS + 1):
                if len(line) > MAX_LINE_CHARACTERS:
                    size = MAX_LINE_CHARACTERS // MB
                    self.give_up(number, f"the line is over the limit of {size} MB. Shorten it.")
                yield line
                number += 1

    def text(self) -> str:
        with self._open() as file:
            return file.read()


def _format_ranges(lines: list[int]) -> str:
    """Return sorted line numbers as ranges, such as `2-40, 45`."""
    ranges: list[list[int]] = []
    for line in lines:
        if ranges and ranges[-1][1] == line - 1:
            ranges[-1][1] = line
        else:
            ranges.append([line, line])
    return ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in ranges)


def format_location(path: Path, lines: list[int]) -> str:
    """Return a location such as `golden.csv, line 3` or `golden.csv, lines 3, 4`."""
    lines = sorted(set(lines))
    if lines == [WHOLE_FILE]:
        return str(path)
    noun = "line" if len(lines) == 1 else "lines"
    return f"{path}, {noun} {join_shortened(map(str, lines), _LINES_SHOWN)}"


class FileKind(Enum):
    """What a file holds. The value completes the sentence "The file is ..."."""

    SQLITE = "a SQLite database"
    OTLP = "OTLP JSON"
    LANGSMITH = "an export of LangSmith"
    LANGFUSE = "an export of Langfuse"
    PHOENIX = "an export of Phoenix"
    CHAT_LOG = "a log of chat messages"
    GOLDEN_SET = "a golden set"
    COMPRESSED = "compressed"
    ZIP = "a zip archive or a workbook"
    PARQUET = "a Parquet file"
    POSTGRES_DUMP = "a dump of a Postgres database"
    BINARY = "binary data, such as OTLP's protobuf"
    JSON = "JSON of no kind that ageval knows"
    TEXT = "text that is not JSON, such as CSV"
    EMPTY = "empty"

    @property
    def advice(self) -> str:
        """What to do with such a file, or an empty text if that depends on the command."""
        match self:
            case (
                FileKind.SQLITE
                | FileKind.OTLP
                | FileKind.LANGSMITH
                | FileKind.LANGFUSE
                | FileKind.PHOENIX
            ):
                return "To make cases of its threads, use `ageval harvest`."
            case FileKind.COMPRESSED | FileKind.ZIP:
                return "Unpack it, or save it as JSON."
            case FileKind.PARQUET | FileKind.BINARY:
                return "Export the data as JSON."
            case FileKind.CHAT_LOG:
                return "To make a run of it, use `ageval import`."
            case FileKind.GOLDEN_SET:
                return "Pass it as --cases."
            case FileKind.POSTGRES_DUMP:
                return "Restore it, and give `ageval harvest` the database's address."
        return ""


_SIGNATURES = {
    FileKind.SQLITE: (b"SQLite format 3\0",),
    FileKind.COMPRESSED: (b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"BZh9", b"\xfd7zXZ"),
    FileKind.ZIP: (b"PK\x03\x04",),
    FileKind.PARQUET: (b"PAR1",),
    FileKind.POSTGRES_DUMP: (b"PGDMP", b"--\n-- PostgreSQL database dump"),
}
# JSON is of the first kind for which every pattern matches one of its keys.
_KEY_PATTERNS = {
    FileKind.OTLP: ("resourceSpans|resource_spans|scopeSpans|instrumentationLibrarySpans",),
    FileKind.PHOENIX: (r"context(\.span_id)?", "span_kind", "parent_id|status_code"),
    FileKind.LANGSMITH: ("run_type", "trace_id|dotted_order|parent_run_id"),
    FileKind.LANGFUSE: (
        "traceId|trace_id|timestamp",
        "parent_?[oO]bservation_?[iI]d|htmlPath|bookmarked",
    ),
    FileKind.GOLDEN_SET: ("input|turns", "checks|expect"),
    FileKind.CHAT_LOG: ("role", "content"),
}
_OPENING_LENGTH = 1000
_MAX_SKIPPED_MB = 32


def detect_kind(path: Path, encoding: str) -> FileKind:
    """Return what a file holds, judging by how it starts and not by its name."""
    with _explain_os_errors(path):
        _require_file(path)
        with path.open("rb") as binary:
            first_bytes = binary.read(_OPENING_LENGTH)
        for kind, signatures in _SIGNATURES.items():
            if first_bytes.startswith(signatures):
                return kind
        with open_text(path, encoding, errors="replace") as file:
            text = file.read(MB)
            for _ in range(_MAX_SKIPPED_MB):  # one value, such as an image, may hide all the keys
                if len(text) < MB or '"' in text[-_OPENING_LENGTH:]:
                    break
                text += file.read(MB)
            return _kind_of_text(text.strip())


def _kind_of_text(text: str) -> FileKind:
    if not text:
        return FileKind.EMPTY
    if re.search(r"[\x00-\x08]", text[:_OPENING_LENGTH]):
        return FileKind.BINARY
    # JSONL that lost its start is still known by a whole line further down.
    if not text.startswith(("[", "{")) and not re.search(r"^\{.*\}\s*$", text, re.MULTILINE):
        is_golden_yaml = re.search(r"^[ -]*(input|turns):", text, re.MULTILINE)
        return FileKind.GOLDEN_SET if is_golden_yaml else FileKind.TEXT
    keys = set(re.findall(r'(?<!\\)"([\w.]+)"\s*:', text))
    for kind, patterns in _KEY_PATTERNS.items():
        if all(_matches_any(pattern, keys) for pattern in patterns):
            return kind
    return FileKind.JSON


def _matches_any(pattern: str, keys: set[str]) -> bool:
    return any(re.fullmatch(pattern, key) for key in keys)
